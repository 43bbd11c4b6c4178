"""`Histories`: a chain with memory, as a first-order chain whose substates hold earlier states.

Each state of the plain chain gets a run of `slots`, one for each history that it may have. A step
shifts the history, so from any substate each next state leads to just one substate. Hence a path of
states stands for exactly one path of substates, and every query of the chain is exact for it.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from seqppl.chain._edges import Edge
from seqppl.chain._sparse import Pattern, Sparse, is_sparse

MOST_STATES = 2**14
MOST_TRANSITIONS = 2**21

Index = Int[np.ndarray, " S"]
"""Those that compiled code reads are int32, as JAX keeps its copy across a switch to float64."""


@dataclass(frozen=True)
class Histories:
    """The transitions read the last `order` states, and the emission the `lags` before its own.

    The plain chain has `ages` substates to each of its `states`. The first slots hold every history
    of `length` states, the latest first, in which a sequence's first state stands in for any before
    it. Transitions of a higher order must know that those are lacking, so they add opening slots
    for the steps that have 0, 1, ... `order` - 2 states before them.
    """

    states: int
    ages: int
    order: int
    lags: int

    @property
    def length(self) -> int:
        return max(self.order - 1, self.lags)

    @cached_property
    def slots(self) -> int:
        return self.states**self.length + sum(self.states**n for n in range(self.order - 1))

    @property
    def plain_states(self) -> int:
        return self.states * self.ages

    @property
    def chain_states(self) -> int:
        return self.plain_states * self.slots

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.chain_states, self.chain_states * self.plain_states)

    @property
    def num_transitions(self) -> int:
        return self.chain_states * (self.plain_states if self.is_sparse else self.chain_states)

    # From the plain chain's potentials to those with histories. These are traced.

    def start(self, start: Float[Array, " C"] | Float[Array, "T C B"]) -> Array:
        axis = int(start.ndim > 1)
        first = _along(self._first, axis, start.ndim)
        return jnp.where(first, jnp.repeat(start, self.slots, axis), -jnp.inf)

    def stop(self, stop: Float[Array, " C"] | None) -> Float[Array, " S"] | None:
        return None if stop is None else jnp.repeat(stop, self.slots)

    def edge(self, table: Array) -> Edge:
        """From one step's potentials, or from those of each step as `[T, ..., B]`.

        A step's have the shape of `potentials_shape`.
        """
        axis = int(table.ndim > self.order + 1)
        rows = jax.lax.collapse(table, axis, axis + self.order)
        if self.order == 1:
            rows = jnp.repeat(rows, self.slots, axis)
        else:
            rows = jnp.take(rows, self._row, axis, mode="clip")
        if self.is_sparse:
            pattern = jax.tree.map(jnp.asarray, self.pattern)
            return Sparse(jax.lax.collapse(rows, axis, axis + 2), pattern)
        rows = jnp.expand_dims(rows, axis + 2)
        shifted = _along(self._next_slot, axis, rows.ndim)
        is_next = shifted == _along(np.arange(self.slots), axis + 2, rows.ndim)
        return jax.lax.collapse(jnp.where(is_next, rows, -jnp.inf), axis + 1, axis + 3)

    def counts(self, counts: Array) -> Array:
        """The expected counts of an `edge`, as those of the potentials that it was made from."""
        axis = int(counts.ndim > 2 - self.is_sparse)
        before, after = counts.shape[:axis], counts.shape[axis + 2 - self.is_sparse :]
        rows = counts.reshape(*before, self.chain_states, self.plain_states, -1, *after)
        shape = potentials_shape(self.plain_states, self.order)
        sums = jnp.zeros((*before, np.prod(shape[:-1]), shape[-1], *after), counts.dtype)
        sums = sums.at[*[slice(None)] * axis, self._row].add(rows.sum(axis + 2))
        return sums.reshape(*before, *shape, *after)

    # An emission's cases are its state and the `lags` before, as the digits of one number.

    def from_cases(self, x: Float[Array, "T J B"]) -> Float[Array, "T S B"]:
        return x if x.shape[1] == self.chain_states else jnp.take(x, self.case, 1, mode="clip")

    def to_cases(self, x: Float[Array, "T S B"]) -> Float[Array, "T J B"]:
        if (count := self.states ** (1 + self.lags)) == self.chain_states:
            return x
        return jnp.zeros((len(x), count, x.shape[2]), x.dtype).at[:, self.case].add(x)

    @cached_property
    def case(self) -> Index:
        return self._code(self._recent[:, : 1 + self.lags]).astype(np.int32)

    def permuted(self, order: Int[np.ndarray, " K"]) -> Index:
        """For each of the chain's states, the one that it was before the states took `order`."""
        recent, age = order[self._recent], np.arange(self.chain_states) // self.slots % self.ages
        slot = self._slot(recent[:, 1:], self._known)
        return (recent[:, 0] * self.ages + age) * self.slots + slot

    # Tables, with an entry for each of the chain's states.

    @cached_property
    def _known(self) -> Index:
        """How many of the earlier states that the transitions read have happened."""
        known = [self.order - 1, *range(self.order - 1)]
        sizes = [self.states**n for n in (self.length, *known[1:])]
        return np.tile(np.repeat(known, sizes), self.plain_states)

    @cached_property
    def _recent(self) -> Int[np.ndarray, "S 1+length"]:
        """The state, and then those before it."""
        own, slot = np.divmod(np.arange(self.chain_states), self.slots)
        held = np.where(self._known < self.order - 1, self._known, self.length)
        code = own // self.ages * self.states**held + slot - self._offsets[self._known]
        places = (held[:, None] - np.arange(1 + self.length)).clip(0)
        return code[:, None] // self.states**places % self.states

    @cached_property
    def _offsets(self) -> Int[np.ndarray, " order"]:
        """The first slot for each value of `_known`."""
        sizes = [self.states**n for n in (self.length, *range(self.order - 1))]
        return np.append(np.cumsum(sizes)[:-1], 0)

    @cached_property
    def _first(self) -> Any:
        """True where a sequence may begin."""
        return (self._known == 0) & (self._recent == self._recent[:, :1]).all(1)

    @cached_property
    def _next_slot(self) -> Index:
        known = np.minimum(self._known + 1, self.order - 1)
        return self._slot(self._recent[:, :-1], known).astype(np.int32)

    @cached_property
    def _row(self) -> Index:
        """The row of the flattened potentials that gives the transitions out of it."""
        if self.order == 1:
            return np.arange(self.chain_states, dtype=np.int32) // self.slots
        happened = np.arange(self.order) <= self._known[:, None]
        index = np.where(happened, self._recent[:, : self.order], self.states).T[::-1]
        shape = potentials_shape(self.states, self.order)[:-1]
        return np.ravel_multi_index(tuple(index), shape).astype(np.int32)

    @cached_property
    def pattern(self) -> Pattern:
        target = self._next_slot[:, None] + self.slots * np.arange(self.plain_states)
        source = np.arange(self.chain_states).repeat(self.plain_states)
        return Pattern.of(source, target.ravel(), self.chain_states)

    def _slot(self, earlier: Int[np.ndarray, "S length"], known: Index) -> Index:
        dropped = np.where(known < self.order - 1, self.length - known, 0)
        return self._offsets[known] + self._code(earlier) // self.states**dropped

    def _code(self, digits: Int[np.ndarray, "S n"]) -> Index:
        return digits @ self.states ** np.arange(digits.shape[1])[::-1]


@lru_cache(16)
def histories_of(states: int, order: int = 1, lags: int = 0, ages: int = 1) -> Histories | None:
    """None for a chain with no memory. One that would be too large is refused."""
    if order == 1 and not lags:
        return None
    found = Histories(states, ages, order, lags)
    if (
        found.length >= MOST_STATES.bit_length()
        or found.chain_states > MOST_STATES
        or found.chain_states * found.plain_states > MOST_TRANSITIONS
    ):
        durations = f", each with {ages:,} ages," * (ages > 1)
        raise ValueError(
            f"{states:,} states{durations} with a memory of {found.length + 1:,} steps make too "
            f"large a chain. The limits are {MOST_STATES.bit_length()} steps, {MOST_STATES:,} "
            f"histories and {MOST_TRANSITIONS:,} transitions among them. Lower the order, or use "
            "fewer states."
        )
    return found


def potentials_shape(states: int, order: int) -> tuple[int, ...]:
    """Of one step's transitions: the earlier states from the oldest on, and then the next.

    An axis that reaches back more than one step has a last entry for "before the sequence".
    """
    return (*[states + 1] * (order - 1), states, states)


def _along(values: np.ndarray, axis: int, ndim: int) -> np.ndarray:
    return values.reshape([-1 if i == axis else 1 for i in range(ndim)])
