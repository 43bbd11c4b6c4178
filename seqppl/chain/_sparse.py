"""`Sparse`: an edge that lists only the transitions that its `Pattern` allows.

A pattern keeps, for each state, a table of the transitions into it and one of those out of it. So a
product in either direction gathers rows and never scatters, which XLA does slowly. Nothing here
is static: two patterns with tables of the same shapes share their compiled code.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from seqppl.runtime._arguments import within_memory

_MOST_DENSE_STATES = 32
_GATHER_COST = 8  # In entries of a dense product.


def is_sparse(states: int, entries: int) -> bool:
    """Whether a chain with so many possible transitions is faster without its dense matrix.

    It is with more than 32 states, if at most an eighth of the transitions are possible.
    """
    return states > _MOST_DENSE_STATES and _GATHER_COST * entries <= states**2


class Table(NamedTuple):
    """A column for each of n states, which lists its neighbours in rising order.

    `entry` is the place of each transition among the E, and E itself pads a column. A table of
    states with very many neighbours has no `neighbour`, and a row for every state.
    `column` has each state's column, or -1. It is None if state k has column k.
    """

    entry: Int[Any, "D n"]
    neighbour: Int[Any, "D n"] | None
    column: Int[Any, " K"] | None


class Pattern(NamedTuple):
    """Entry e is the transition from `source[e]` to `target[e]`.

    The first table in each direction has a column for every state. The few states with many more
    neighbours than the rest, such as an absorbing one, are listed in further tables instead.
    """

    source: Int[Any, " E"]
    target: Int[Any, " E"]
    incoming: tuple[Table, ...]
    outgoing: tuple[Table, ...]

    @classmethod
    def of(cls, source: Any, target: Any, states: int) -> Self:
        """Built on the host, from at least one transition. They may be in any order."""
        source, target = np.asarray(source, np.int32), np.asarray(target, np.int32)
        distinct = np.unique(source.astype(np.int64) * states + target)
        if not 0 < len(distinct) == len(source):
            raise ValueError("A pattern needs at least one transition, and lists each only once.")
        return cls(source, target, _tables(target, source, states), _tables(source, target, states))

    @property
    def states(self) -> int:
        return self.incoming[0].entry.shape[-1]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sparse:
    """An edge whose two axes of states are one axis of entries: `[E]` for `[K, K]`, and so on.

    A transition that is not listed is impossible, and a listed one may still be `-inf`.
    """

    values: Float[Any, "..."]
    pattern: Pattern

    def dense(self, axis: int = 0, fill: Any = -np.inf) -> Any:
        """With `[K, K]` in place of the entries, which are at `axis`. NumPy stays NumPy."""
        values, (source, target, *_), states = self.values, self.pattern, self.pattern.states
        shape = *values.shape[:axis], states, states, *values.shape[axis + 1 :]
        within_memory(f"A matrix of transitions among {states:,} states", int(np.prod(shape)))
        index = (*[slice(None)] * axis, source, target)
        if not (isinstance(values, np.ndarray) and isinstance(source, np.ndarray)):
            return jnp.full(shape, fill, values.dtype).at[index].set(values, unique_indices=True)
        matrix = np.full(shape, fill, values.dtype)
        matrix[index] = values
        return matrix

    def block_diagonal(self) -> csr_array:
        """On the host, from probabilities `[E, D]`: a matrix with a block for each of D chains."""
        states, count = self.pattern.states, self.values.shape[1]
        rows, columns = (np.add.outer(x, states * np.arange(count)) for x in self.pattern[:2])
        return csr_array(
            (self.values.ravel(), (rows.ravel(), columns.ravel())), [count * states] * 2
        )


def _tables(
    own: Int[np.ndarray, " E"], other: Int[np.ndarray, " E"], states: int
) -> tuple[Table, ...]:
    """The entries by their `own` state, in tables whose sizes add up to a few times E."""
    degree = np.bincount(own, minlength=states)
    order = np.lexsort((other, own))
    rank = np.empty(len(own), int)
    rank[order] = np.arange(len(own)) - (np.cumsum(degree) - degree)[own[order]]

    def table(members: np.ndarray, column: np.ndarray | None) -> Table:
        listed = np.flatnonzero(members[own])
        depth = max(degree[members].max(initial=0), 1)
        full = 2 * depth >= states
        rows = (other if full else rank)[listed]
        columns = own[listed] if column is None else column[own[listed]]
        shape = states if full else depth, states if column is None else members.sum()
        entry, neighbour = np.full(shape, len(own), np.int32), np.zeros(shape, np.int32)
        entry[rows, columns], neighbour[rows, columns] = listed, other[listed]
        return Table(entry, None if full else neighbour, column)

    left, further = np.ones(states, bool), []
    while (most := degree[left].max(initial=0)) > max(2 * len(own) / states, 1):
        members = left & (2 * degree > most)
        column = np.where(members, np.cumsum(members) - 1, -1).astype(np.int32)
        further.append(table(members, column))
        left &= ~members
    return table(left, None), *further
