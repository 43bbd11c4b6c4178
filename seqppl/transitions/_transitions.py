"""`Transitions`: the base of every part that takes a chain from one state to the next."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, Protocol, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, PyTree

from seqppl.chain._histories import potentials_shape
from seqppl.chain._lanes import Steps
from seqppl.chain._sparse import is_sparse
from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import compiled_only, host_only
from seqppl.parameters._overrides import is_overridden
from seqppl.parameters._precision import compiled_form
from seqppl.runtime._compiled import compiled
from seqppl.transitions._distribution import (
    StateDistribution,
    StepInputs,
    has_concrete_values,
    step_arguments,
    step_potentials,
)
from seqppl.transitions._intervals import Interval
from seqppl.transitions._probabilities import stationary
from seqppl.transitions._structure import Structure, plain_structure
from seqppl.transitions._successors import Successors, Table, narrowed, require_dense, widened

Possible = Any
"""A matrix `[K, K]` of booleans: an array or, for a compact part, a `csr_array`."""


class Pilot(Protocol):
    """Fits the model with simpler `transitions`, and sums `measure(path, data)` over the chunks."""

    def __call__(
        self, transitions: "Transitions", measure: Callable[[Int[np.ndarray, " N"], Sequences], Any]
    ) -> Any: ...


class Transitions(StateDistribution):
    """The base of transitions of your own. Declare the fields, and write `potentials` and `init`.

    `potentials(inputs)` gives the log-probabilities `[K, K]` of the transition into one step, from
    row to column. It gets that step's inputs `[F]` if the part was built with `inputs=`, which
    names columns, and otherwise None. `init(start)` gives starting values by name. For a
    closed-form EM step, write `m_step` too, and `statistics` if it needs more than the counts.

    If few transitions are possible, write `successors` too. Then nothing is of size K by K. To
    depend on more states than the last, write `markov_order`.

    A class that sets `reads_time = True` writes `potentials(inputs, elapsed)`. It gets the time
    since the step before, and that earlier step's inputs. Dates are counted in its field `unit`.

    >>> import seqppl as sp
    >>> from numpyro.distributions import constraints
    >>> class Switch(Transitions):
    ...     chance: float = sp.parameter(constraints.unit_interval)
    ...     def potentials(self, inputs):
    ...         return jnp.log(jnp.where(jnp.eye(2), 1 - self.chance, self.chance))
    ...     def init(self, start):
    ...         return {"chance": 0.1}
    >>> model = sp.HMM(2, sp.emissions.Poisson([2, 10]), transition=Switch(chance=0.25))
    >>> model.transition, list(model.parameters())
    (Switch(chance=0.25), ['emission.rate', 'initial', 'transition.chance'])
    """

    can_end: bool = eqx.field(static=True, default=False, init=False)
    """Whether sequences end by chance. The potentials then have a last column for ending."""
    left_to_right: bool = host_only(False, init=False)
    """Whether every sequence starts in the first state and goes through the rest in order."""
    _structure: Structure | None = compiled_only()

    _role = "transition"
    required_methods: ClassVar[dict[str, str]] = {
        "potentials": "(self, inputs), which returns the log-probabilities [K, K] of one step"
    }
    shortcuts: ClassVar[dict[str, tuple[str, ...]]] = dict.fromkeys(
        ["m_step", "constant_matrix"], ("potentials",)
    )

    def successors(self, states: int) -> Table | None:
        """The states that may follow each state, `[K, W]`, with -1 to pad a short row.

        `potentials` then gives `[K, W]` too: the log-probability of each, and `-inf` for a -1. The
        counts of `statistics` and `m_step` have that shape. This runs on the host, and may read
        settings but no parameters.
        """
        return None

    @property
    def is_compact(self) -> bool:
        """Whether the potentials' columns are each state's `successors`, and not all the states."""
        return is_overridden(self, "successors")

    @property
    def substates(self) -> int:
        """How many of the chain's states each of the model's is, to count how long it has lasted.

        The potentials are then over K times so many. A sojourn begins in its state's first substate
        and goes through the others in order, and the last stands for any longer time.
        """
        return 1

    @property
    def time_unit(self) -> Any:
        """For a part that reads time: the `unit` in which it counts dates, if it has one."""
        return getattr(self, "unit", None) if self.reads_time else None

    def many_potentials(self, intervals: Interval) -> Float[Array, "K K n"]:
        """The `potentials` of a part that reads time, for many steps. It may have a faster form."""
        return jax.vmap(step_potentials, (None, 0), -1)(self, intervals)

    @property
    def reads_evidence(self) -> bool:
        """Whether the model must pass the edges through `given_evidence`."""
        return False

    def given_evidence(self, edge: Array, node: Array, intervals: Interval, steps: Steps) -> Array:
        """The edges `[T, K, K, B]`, where they depend on what the nodes `[T, K, B]` record."""
        return edge

    def with_state_names(self, names: tuple[Hashable, ...]) -> Self:
        """The part for a model with these states, if one of its settings names any."""
        return self

    def markov_order(self) -> int:
        """How many states the next depends on. It may read settings, but no parameters.

        For 2, `potentials` gives `[K + 1, K, K]`: the log-probability of k after i and then j at
        `[i, j, k]`, with i = K for a sequence's second state. Each further order adds such an axis
        in front. The counts of `statistics` and `m_step` have that shape.
        """
        return 1

    def with_stationary_start(self) -> Self:
        """The part for a model whose first state has the stationary distribution."""
        if self.markov_order() > 1:
            raise ValueError(
                f"{type(self).__name__} gives the second state's probabilities itself, so the "
                "start cannot be stationary. Give initial as probabilities, or leave it out."
            )
        return self

    def between_visits(self) -> "Transitions":
        """The part that chooses the next state. It is this one, unless it only adds durations."""
        return self

    def num_chain_states(self) -> int:
        """The number of states, substates included, once the part is in a model."""
        return self._num_states * self.substates

    def with_shapes(self, states: int) -> Self:
        if not self.is_compact:
            require_dense(states)
        return super().with_shapes(states)

    def constant_matrix(self) -> Float[Any, "K K"]:
        """The probabilities where no input acts, laid out as the potentials are.

        A stationary start is worked out from them.
        """
        if self.reads_inputs:
            raise ValueError(
                f"{type(self).__name__} reads inputs, so it has no one stationary distribution. "
                "Give initial as probabilities or leave it out, or define constant_matrix."
            )
        return jnp.exp(step_potentials(self, None))

    def stationary_start(self) -> Float[Array, " K"]:
        """The first state's probabilities, where they are to follow from the transitions."""
        return stationary(square_matrix(self))

    def possible_transitions(self) -> Possible:
        """False for each transition that is known to be impossible. Sparse, if the part is."""
        shape = self._potentials_shape()
        if self.reads_inputs or self.reads_time or not has_concrete_values(self):
            return self.rows_by_state(np.ones(shape, bool))
        with jax.core.eval_context():
            return self.rows_by_state(np.asarray(_constant_matrix(compiled_form(self))) > 0)

    def rows_by_state(self, rows: np.ndarray) -> Any:
        """From the layout of the potentials to a matrix `[K, K]`, sparse if the part is compact."""
        rows = rows if rows.ndim == 2 else rows.reshape(-1, *rows.shape[-2:]).max(0)
        rows = rows[:, : rows.shape[1] - self.can_end]
        return Successors(self.successor_table()).sparse(rows) if self.is_compact else rows

    def successor_table(self) -> Table:
        """The successors of a compact part, in compiled code too."""
        return (self._structure or self.possible_successors()).table  # type: ignore[union-attr]

    def possible_successors(self) -> Successors | None:
        """All that may follow each state, whatever the free values. None may stand for all."""
        if not self.is_compact:
            return None
        states = self.num_chain_states()
        name = f"{type(self).__name__}.successors"
        return Successors.checked(name, self.successors(states), states)

    def chain_structure(self) -> Structure | None:
        """What lets the chain skip the impossible transitions, if that pays."""
        found = self._sparse_successors()
        return plain_structure(found, self.can_end) if found else None

    def num_transitions(self) -> int:
        """The number of entries in one step's edge."""
        is_compiled = self.input_encoder is None  # Then it has whatever structure it will get.
        structure = self._structure if is_compiled else self.chain_structure()
        return structure.pattern.source.shape[-1] if structure else self.num_chain_states() ** 2

    def scores_per_state(self) -> int:
        """How many numbers it holds on the way, for each step and substate, to foresee memory."""
        return 1

    def narrowed(self, table: Table) -> Self:
        """A compact part with these successors and the same potentials, if there is one."""
        return self

    def compacted(self) -> Self:
        """A compact part that is the same model, if there is one and it pays."""
        return self

    def entry_potentials(self, inputs: StepInputs) -> Float[Array, " E"]:
        """The potentials of the entries of the structure, and then of any endings."""
        assert self._structure is not None
        return table_potentials(self, self._structure.table, inputs).ravel()[self._structure.places]

    def entry_statistics(self, counts: Float[Array, " E"], inputs: StepInputs) -> PyTree:
        """`statistics`, from counts that are laid out as `entry_potentials` are."""
        assert self._structure is not None
        return table_statistics(self, self._structure, counts, inputs)

    def permuted_states(self, order: Int[np.ndarray, " K"]) -> Self:
        """The part with its settings in a new order of the states. The model moves the values."""
        return self

    def sized_for_fit(
        self, pilot: Pilot, fixed: Mapping[str, Any], priors: Mapping[str, Any]
    ) -> Self:
        """The part with any sizes that a pilot fit must choose, such as the number of substates.

        `fixed` and `priors` are the fitter's, by the part's own paths.
        """
        return self

    def summary_tables(self, states: tuple[Hashable, ...]) -> dict[str, pd.DataFrame]:
        """Further tables for a fit's summary, by title."""
        return {}

    def describe(self) -> str:
        return f"{type(self).__name__} transitions"

    def _sparse_successors(self) -> Successors | None:
        """Those of a compact part, or of one that has so few that the chain gains by them."""
        if self.is_compact:
            return self.possible_successors()
        states = self.num_chain_states()
        found = self.possible_successors() if is_sparse(states, states) else None
        return found if found and found.entries and is_sparse(states, found.entries) else None

    def _potentials_shape(self) -> tuple[int, ...]:
        earlier = potentials_shape(self._num_states, self.markov_order())[:-2]
        return *earlier, self.num_chain_states(), self._row_length() + self.can_end

    def _row_length(self) -> int:
        return self.successor_table().shape[-1] if self.is_compact else self.num_chain_states()

    def _require_probabilities(self, probabilities: Float[np.ndarray, "n K W"]) -> None:
        super()._require_probabilities(probabilities)
        if not self.is_compact:
            return
        padding = self.successor_table() < 0
        for _, row, column in np.argwhere(probabilities[..., : padding.shape[1]] * padding)[:1]:
            raise ValueError(
                f"{type(self).__name__}.potentials must give -inf at [{row}, {column}], where "
                "successors has -1."
            )


def table_potentials(part: Transitions, table: Table, inputs: StepInputs) -> Float[Array, "K W"]:
    """One step's potentials, laid out by a table that covers the part's possible transitions."""
    part = part.narrowed(table)
    found = step_potentials(part, inputs)
    return found if part.is_compact else narrowed(found, table, -jnp.inf)


def table_statistics(
    part: Transitions, structure: Structure, counts: Float[Array, " n"], inputs: StepInputs
) -> PyTree:
    """The part's statistics, from the counts at the structure's `places`."""
    states, width = structure.table.shape
    rows = jnp.zeros(states * (width + part.can_end), counts.dtype).at[structure.places].set(counts)
    rows = rows.reshape(states, -1)
    if not part.is_compact:
        rows = jnp.concatenate([widened(rows[:, :width], structure.table), rows[:, width:]], 1)
    return part.statistics(rows, *step_arguments(part, inputs))


def square_matrix(part: Transitions) -> Float[Array, "K K"]:
    """The `constant_matrix` of a part that cannot end, with a column for every state."""
    rows = part.constant_matrix()
    return widened(rows, part.successor_table()) if part.is_compact else rows


@compiled
def _constant_matrix(part: Transitions) -> Float[Any, "K K"]:
    return part.constant_matrix()
