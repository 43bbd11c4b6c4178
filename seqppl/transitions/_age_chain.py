"""The half of `Durations` that the engine calls: a chain over each state and its sojourn's age."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from seqppl.chain._lanes import sum_substates
from seqppl.chain._sparse import is_sparse
from seqppl.emissions import Regression
from seqppl.parameters._declaration import (
    Values,
    inline,
    static,
)
from seqppl.parameters._overrides import is_overridden
from seqppl.runtime._arguments import within_memory
from seqppl.transitions import _driven_durations as driven
from seqppl.transitions._distribution import (
    StepInputs,
    step_potentials,
)
from seqppl.transitions._driven_durations import Duration
from seqppl.transitions._hazards import (
    hazards,
    step_ages,
    step_hazards,
)
from seqppl.transitions._structure import Structure, sojourn_structure
from seqppl.transitions._successors import (
    MOST_DENSE_STATES,
    Successors,
    every_successor,
    narrowed,
    require_sparse,
    widened,
)
from seqppl.transitions._transitions import (
    Transitions,
    table_potentials,
    table_statistics,
)

_MOST_DENSE_AGES = 4  # With more, edges that vary by step list only the possible transitions.


class AgeChain(Transitions):
    """Each state has `longest` substates. A sojourn grows older or, by its hazard, ends."""

    between: Transitions = inline()
    duration: Duration = None  # type: ignore[assignment]
    longest: int = static()

    @property
    def substates(self) -> int:
        return self.longest

    def between_visits(self) -> Transitions:
        return self.between

    def scores_per_state(self) -> int:
        if not isinstance(self.duration, Regression):
            return 1
        return 4 * len(step_ages(self.duration.family, self.longest)) // self.longest

    # These are traced.

    def potentials(self, inputs: StepInputs) -> Float[Array, "S S"]:
        within_memory(f"longest={self.longest:,}", 64 * self.num_chain_states() ** 2)
        choosing, lasting = driven.split(self.between, self.duration, inputs)
        edge = step_potentials(self.between, choosing)
        edge = (
            widened(edge, self.between.successor_table(), -jnp.inf)
            if self.between.is_compact
            else edge
        )
        stay, leave = self._hazards(jnp.diag(edge) > -jnp.inf, lasting)
        state, age = np.divmod(np.arange(len(edge) * self.longest), self.longest)
        older = (state[:, None] == state) & (np.minimum(age + 1, self.longest - 1)[:, None] == age)
        entered = jnp.where(age == 0, leave.reshape(-1, 1) + edge[state][:, state], -jnp.inf)
        return jnp.where(older, stay.reshape(-1, 1), entered)

    def statistics(self, counts: Float[Array, "S S"], inputs: StepInputs) -> PyTree:
        entries = sum_substates(counts[:, :: self.longest], self.longest, 0)
        entries *= 1 - np.eye(len(entries))
        entries = (
            narrowed(entries, self.between.successor_table())
            if self.between.is_compact
            else entries
        )
        return self.between.statistics(
            entries, driven.split(self.between, self.duration, inputs)[0]
        )

    def entry_potentials(self, inputs: StepInputs) -> Float[Array, " E"]:
        assert self._structure is not None
        table, places, _ = self._structure
        choosing, lasting = driven.split(self.between, self.duration, inputs)
        rows = table_potentials(self.between, table, choosing)
        staying = table == np.arange(len(table))[:, None]
        stay, leave = self._hazards((staying & (rows > -jnp.inf)).any(1), lasting)
        return jnp.append(stay, leave[places // table.shape[1]] + rows.ravel()[places, None])

    def entry_statistics(self, counts: Float[Array, " E"], inputs: StepInputs) -> PyTree:
        assert self._structure is not None
        changes = counts[self.num_chain_states() :].reshape(-1, self.longest).sum(1)
        return table_statistics(
            self.between,
            self._structure,
            changes,
            driven.split(self.between, self.duration, inputs)[0],
        )

    def m_step(self, statistics: PyTree, current: Self) -> Values:
        return self.between.m_step(statistics, current.between)

    def _hazards(
        self, absorbing: Bool[Array, " K"], inputs: StepInputs
    ) -> tuple[Float[Array, "K L"], ...]:
        """At each age, the log-probabilities of staying and of leaving."""
        if isinstance(self.duration, Regression):
            stay, leave = step_hazards(self.duration.family_at(inputs), self.longest)
        else:
            stay, leave = hazards(self.duration, self.longest)
        absorbing = absorbing[:, None]
        return jnp.where(absorbing, 0, stay), jnp.where(absorbing, -jnp.inf, leave)

    # The size of the chain, on the host.

    def chain_structure(self) -> Structure | None:
        if is_overridden(self, "potentials", "statistics") or not self._num_states:
            return None
        successors, count = self._successors(), self.num_chain_states()
        if self.reads_inputs and self.longest > _MOST_DENSE_AGES:
            return sojourn_structure(successors, self.longest)
        if count > MOST_DENSE_STATES or is_sparse(count, self._entries(successors, self.longest)):
            return sojourn_structure(successors, self.longest)
        return None

    def _successors(self) -> Successors:
        return self.between.possible_successors() or every_successor(self._num_states)

    def _entries(self, successors: Successors, longest: int) -> int:
        """The chain's transitions: from each substate to the next, and to each other state."""
        changes = successors.entries - int(successors.staying().sum())
        return longest * (self._num_states + changes)

    def _require_room(self, longest: int) -> None:
        request, count = f"longest={longest:,}", self._num_states * longest
        if is_overridden(self, "potentials", "statistics"):
            within_memory(request, 64 * count**2)
        require_sparse(request, count)
        within_memory(request, 64 * self._entries(self._successors(), longest))
