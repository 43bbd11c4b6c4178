"""The states that may follow each state, as a table, and values that are laid out by that table.

Row k of a table `[K, W]` lists the successors of state k, and -1 pads it. W is the most that any
state has. Probabilities in that layout are still rows that sum to 1, so floors, priors and fitters
treat them as they do a whole matrix.
"""

from functools import cached_property, lru_cache
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int
from scipy.sparse import csr_array, eye_array, issparse

from seqppl.parameters._precision import is_traced
from seqppl.runtime._arguments import MAX_ENTRIES, within_memory

Table = Int[Any, "K W"]

MOST_DENSE_STATES = 2**12
MOST_STATES = 2**18
"""The most states of a chain whose transitions are sparse, with its substates."""


class Successors:
    """A table that can be hashed, as a static field must be."""

    def __init__(self, table: Table) -> None:
        self.table = np.array(table, np.int32)
        self.table.flags.writeable = False

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """From a square matrix, dense or sparse, whose entries other than 0 are possible.

        Each row is in rising order. If one is full, every state keeps its own column.
        """
        if issparse(matrix):
            matrix = csr_array(matrix, copy=True)
            matrix.sum_duplicates()
        (source, target), states = matrix.nonzero(), matrix.shape[0]
        counts = np.bincount(source, minlength=states)
        width = max(int(counts.max(initial=0)), 1)
        require_small_table(states, width)
        rank = np.arange(len(source)) - (counts.cumsum() - counts)[source]
        table = np.full((states, width), -1, np.int32)
        table[source, target if width == states else rank] = target
        return cls(table)

    @classmethod
    def checked(cls, name: str, table: Any, states: int) -> Self:
        """From a table that a user's part or a file gives."""
        table = np.asarray(table)
        if table.dtype.kind not in "iu" or table.ndim != 2 or len(table) != states:
            raise ValueError(
                f"{name} must be whole numbers with a row for each of the {states:,} states, got "
                f"{table.dtype} of shape {table.shape}."
            )
        require_small_table(*table.shape)
        if not table.size or table.min() < -1 or not 0 <= table.max() < states:
            raise ValueError(f"{name} must hold states from 0 to {states - 1}, and -1 for none.")
        rows = np.sort(table)
        for row, place in np.argwhere((np.diff(rows) == 0) & (rows[:, 1:] >= 0))[:1]:
            raise ValueError(f"Row {row} of {name} lists state {rows[row, place]} twice.")
        return cls(table)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Successors) and np.array_equal(self.table, other.table)

    def __reduce__(self) -> tuple:
        return Successors, (self.table,)

    @cached_property
    def _hash(self) -> int:
        return hash(self.table.tobytes())

    @cached_property
    def entries(self) -> int:
        return int(np.count_nonzero(self.listed()))

    def listed(self) -> Bool[np.ndarray, "K W"]:
        """False for the padding."""
        return self.table >= 0

    def staying(self) -> Bool[np.ndarray, "K W"]:
        return self.table == np.arange(len(self.table))[:, None]

    def dense(self) -> Bool[np.ndarray, "K K"]:
        return widened(self.listed(), self.table)

    def require_shape(self, name: str, states: int) -> None:
        if len(self.table) != states:
            raise ValueError(
                f"{name} must have shape {(states,) * 2}, got {(len(self.table),) * 2}."
            )

    def sparse(self, rows: Any = None) -> csr_array:
        """The matrix `[K, K]` of values `[K, W]`, without their zeros. By default they are True."""
        rows = self.listed() if rows is None else np.asarray(rows)
        kept, states = self.listed() & (rows != 0), len(self.table)
        return csr_array((rows[kept], (kept.nonzero()[0], self.table[kept])), (states, states))

    def rows_of(self, name: str, matrix: Any) -> np.ndarray:
        """The values `[K, W]` of a matrix `[K, K]`, dense or sparse, that has no others."""
        states, matrix = len(self.table), csr_array(matrix, dtype=float)
        if matrix.shape != (states, states):
            raise ValueError(f"{name} must have shape {(states, states)}, got {matrix.shape}.")
        outside = matrix - matrix.multiply(self.sparse())
        for i, j in np.transpose(outside.nonzero())[:1]:
            raise ValueError(f"{name}[{i}, {j}] is {matrix[i, j]:g}, but allowed forbids it.")
        rows, listed = np.zeros(self.table.shape), self.listed()
        rows[listed] = matrix[listed.nonzero()[0], self.table[listed]]
        return rows

    def permuted(self, order: Int[np.ndarray, " K"]) -> "Successors":
        """With the states in a new order. Each successor keeps its column."""
        return Successors(np.append(np.argsort(order), -1)[self.table[order]])


@lru_cache(8)
def every_successor(states: int) -> Successors:
    return Successors(np.broadcast_to(np.arange(states), (states, states)))


def or_staying(possible: Any) -> Any:
    """A matrix of possible transitions, dense or sparse, in which every state may also stay."""
    staying = eye_array(possible.shape[0], dtype=bool, format="csr")
    return possible + (staying if issparse(possible) else staying.toarray())


def narrowed(matrix: Any, table: Table, fill: Any = 0) -> Any:
    """From `[K, K, ...]` to `[K, W, ...]`, with `fill` for the padding. NumPy stays NumPy."""
    xp = jnp if is_traced((matrix, table)) else np
    listed = (table >= 0).reshape(*table.shape, *[1] * (matrix.ndim - 2))
    taken = xp.asarray(matrix)[np.arange(len(table))[:, None], table]
    return xp.where(listed, taken, xp.asarray(fill, taken.dtype))


def widened(rows: Any, table: Table, fill: Any = 0) -> Any:
    """From `[K, W, ...]` to `[K, K, ...]`, with `fill` for what the table does not list."""
    states = len(table)
    shape = states, states, *rows.shape[2:]
    within_memory(f"A matrix of transitions among {states:,} states", states**2)
    if is_traced((rows, table)):
        index = np.arange(states)[:, None], jnp.where(table < 0, states, table)
        return jnp.full(shape, fill, rows.dtype).at[index].set(rows, mode="drop")
    matrix = np.full(shape, fill, rows.dtype) if fill else np.zeros(shape, rows.dtype)
    listed = np.asarray(table) >= 0
    matrix[listed.nonzero()[0], np.asarray(table)[listed]] = np.asarray(rows)[listed]
    return matrix


def require_dense(states: int) -> None:
    """Refuse transitions that are held as a whole matrix, if a fit could not hold it."""
    try:
        within_memory(f"A whole matrix of transitions among {states:,} states", 64 * states**2)
    except ValueError as error:
        raise ValueError(
            f"{str(error).partition(' Ask for')[0]} Say which transitions are possible: give "
            'allowed as a scipy.sparse matrix or "left_to_right" or, in transitions of your own, '
            "define successors."
        ) from None


def require_sparse(request: str, states: int) -> None:
    within_memory(request, MAX_ENTRIES // MOST_STATES * states)


def require_small_table(states: int, width: int) -> None:
    within_memory(
        f"A table of {states:,} states with up to {width:,} successors each", 64 * states * width
    )
