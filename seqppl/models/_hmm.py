"""The hidden Markov model: an initial distribution, transitions and an emission, put together."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int
from numpyro.distributions import constraints
from scipy.sparse import issparse

from seqppl.chain._histories import Histories
from seqppl.chain._lanes import Potentials, Steps, sum_substates
from seqppl.chain._smoothing import Expectations
from seqppl.data._arrays import Arrays
from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.emissions._encoding import encode_arrays, encoded, require_fittable
from seqppl.emissions._lanes import log_densities, summed_statistics
from seqppl.models import _memory, _simulation
from seqppl.models._absorbing import require_absorption
from seqppl.models._batch import Batch, clamped, cut, folded, labelled, require_room
from seqppl.models._hmm_start import at_origins_for_fit, hmm_start, sized_transitions
from seqppl.models._model import Model
from seqppl.models._needed_inputs import require_inputs
from seqppl.models._states import (
    Order,
    checked_states,
    named_by_labels,
    named_by_observations,
    renamed,
)
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._given import require_ties, shown
from seqppl.parameters._origins import Held
from seqppl.parameters._overrides import is_ours
from seqppl.parameters._paths import Child, prefixed, replace, values_of
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import counted, listing
from seqppl.runtime._devices import time_scan
from seqppl.transitions import Initial, Matrix, Transitions
from seqppl.transitions._assembly import chosen_parts, initial_probs
from seqppl.transitions._inputs import InputEncoder
from seqppl.transitions._lanes import (
    ChainInputs,
    chain_potentials,
    chain_statistics,
    given_evidence,
    with_cycles,
    with_intervals,
)
from seqppl.transitions._successors import Successors

_INITIAL_PATHS = {"probs": "initial", "weight": "initial_weight"}
_SHORT_PATHS = {"probs": "transition", "weight": "transition_weight", "network.weights": "network"}


class HMM(Model):
    """A hidden Markov model. `states` is a count or a list of names.

    `initial[K]` is the distribution at the first observation, or "stationary" to tie it to
    `transition[K, K]`. `final[K]` holds the probabilities of ending, so that each row of
    `transition` and its `final` sum to 1; `final=True` leaves them to the fit. `allowed[K, K]` is
    False for a forbidden transition; "left_to_right" starts in the first state and allows only
    staying or going to the next. `sticky` is a prior that adds so many steps of staying in each
    state. A parameter left out gets a starting value from the data; one given is the starting
    value, and a probability given as 0 stays 0.

    With `order=2` or more, a state depends on so many before it, as `transitions.HigherOrder`
    describes.

    The chain skips what is impossible. With a `scipy.sparse` matrix for `transition` or `allowed`,
    the parameter does too: it is then `[K, W]`, with a column for each of a state's `successors`.

    `transition` may instead be a part from `transitions`, with paths such as "transition.weight",
    and `initial` may be an `Initial`. `transitions` and `initial_part` always hold the parts.

    >>> from seqppl.emissions import Poisson
    >>> sticky = [[0.9, 0.1], [0.1, 0.9]]
    >>> model = HMM(["calm", "active"], Poisson([2, 10]), initial="stationary", transition=sticky)
    >>> model.infer([[1, 3, 12, 9]]).best_path()[0].tolist()
    ['calm', 'calm', 'active', 'active']
    """

    emission: Emission = eqx.field(kw_only=True)
    initial_part: Initial = eqx.field(kw_only=True)
    transitions: Transitions = eqx.field(kw_only=True)

    _short_paths: ClassVar[bool] = False
    """Whether the transitions' paths are the model's own even where they are not a `Matrix`."""

    def __init__(
        self,
        states: Any,
        emission: Emission,
        *,
        initial: Any = None,
        transition: Any = None,
        final: Any = None,
        allowed: Any = None,
        sticky: float = 0,
        order: int = 1,
    ) -> None:
        self.state_names = checked_states(states, dense=False)
        if not isinstance(emission, Emission):
            raise TypeError(f"emission must be a family such as Gaussian(), got {emission!r}.")
        self.emission = emission.with_shapes(len(self.state_names)).with_state_names(
            self.state_names
        )
        require_ties(self.emission)
        self.initial_part, self.transitions = chosen_parts(
            self.state_names, initial, transition, final, allowed, sticky, order
        )
        self.histories()  # Refuses too many.

    @property
    def initial(self) -> Any:
        """The distribution at the first observation, also where it is the stationary one."""
        return initial_probs(self.initial_part, self.transitions)

    @property
    def initial_weight(self) -> Any:
        """`[K, inputs]`, or None if no input drives the start."""
        return self.initial_part.weight

    @property
    def transition(self) -> Any:
        """The transition matrix, which may be sparse, or the part that was given in its place."""
        return self.transitions.probs_by_state() if self._has_short_paths() else self.transitions  # type: ignore[attr-defined]

    @property
    def successors(self) -> Int[np.ndarray, "K W"] | None:
        """For compact transitions, the state that each column of a row stands for, or -1."""
        part = self.transitions.between_visits()
        return part.successor_table() if part.is_compact else None

    @property
    def final(self) -> Any:
        """The probability of ending after each state, or None."""
        return getattr(self.transitions, "final", None) if self.can_end else None

    @property
    def allowed(self) -> Any:
        """False for each transition that was forbidden, or None. It may be sparse."""
        part = self.transitions.between_visits()
        return part.allowed_matrix() if isinstance(part, Matrix) else None

    @property
    def can_end(self) -> bool:
        """Whether sequences end by chance, so that their lengths are evidence."""
        return self.transitions.can_end

    def simulate(
        self,
        length: Any = None,
        sequences: int | None = None,
        *,
        inputs: Any = None,
        times: Any = None,
        seed: int = 0,
    ) -> Sequences:
        """Draw sequences, with their states as labels. `length` is one number, or one for each.

        A model that reads inputs takes `inputs` instead: `Sequences`, a frame, or a list with an
        entry per sequence. A model with `final` draws the lengths too or, given them, conditions
        on them. A model that reads time takes `times`: those of one sequence, a list of them, or
        `Sequences`. A transition that is timed exactly gets a row at its time.
        """
        return _simulation.simulate(self, length, sequences, inputs, times, seed)

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        if isinstance(values, Mapping) and (table := self.successors) is not None:
            rows = Successors(table).rows_of
            values = {path: rows(path, x) if issparse(x) else x for path, x in values.items()}
        return super().with_parameters(values)

    def __repr__(self) -> str:
        name = type(self).__name__
        parts = [f"[{listing(self.state_names)}]", repr(self.emission), *shown(self._arguments())]
        if len(line := ", ".join(parts)) < 90:
            return f"{name}({line})"
        return f"{name}(\n    " + ",\n    ".join(parts) + ",\n)"

    def _arguments(self) -> Values:
        """The keywords for a repr."""
        initial = self.initial_part.arguments()
        plain = type(self.initial_part) is Initial and not self.initial_part.reads_inputs
        plain &= not self.initial_part.cycle
        arguments = {"initial": initial["probs"] if plain else self.initial_part}
        if type(self.transitions) is not Matrix:
            return arguments | {"transition": self.transitions}
        return arguments | {
            _SHORT_PATHS.get(k, k): x for k, x in self.transitions.arguments().items()
        }

    def path_of(self, path: str) -> str:
        part, _, own = path.partition(".")
        if part == "initial_part":
            return _INITIAL_PATHS.get(own) or f"initial.{own}"
        if part == "transitions":
            return _SHORT_PATHS.get(own, own) if self._has_short_paths() else f"transition.{own}"
        return path

    def _has_short_paths(self) -> bool:
        return self._short_paths or type(self.transitions) is Matrix

    def _chain_parts(self) -> tuple[Child, Child]:
        initial = Child(self, self.initial_part, "initial_part.")
        return initial, Child(self, self.transitions, "transitions.")

    # These are traced.

    def transition_potentials(
        self, inputs: ChainInputs | None = None, steps: Steps | None = None
    ) -> tuple[Array, Any, Array | None]:
        """The chain's start, edge and stop, over its substates, given a batch's `inputs`."""
        plain = chain_potentials(self.initial_part, self.transitions, inputs, steps)
        return _memory.with_histories(self.histories(), plain)

    def potentials(self, batch: Batch) -> Potentials:
        states, substates = self.num_chain_states(), self.substates_per_state()
        self._require_room(batch, batch.steps)
        start, edge, stop = self.transition_potentials(batch.inputs, batch.steps)
        length, width = batch.steps.real.shape
        node = jnp.zeros((length, states, width), start.dtype)
        read = self.histories() if self.emission.num_state_lags() else None
        chain = Potentials(start, node, edge, stop, batch.steps, substates, histories=read)
        if batch.observed is not None:
            node = chain.repeat_by_case(log_densities(self.emission, batch.observed))
        chain = clamped(chain._replace(node=node), batch.labels)
        return given_evidence(self.transitions, batch.inputs, chain)

    def statistics(self, batch: Batch, expectations: Expectations) -> Values:
        assert batch.observed is not None
        memory = self.histories()
        weights = sum_substates(expectations.node, self.substates_per_state())
        weights = weights if memory is None else memory.to_cases(expectations.node)
        expectations = _memory.without_histories(memory, self.transitions, expectations)
        statistics = {"emission": summed_statistics(self.emission, batch.observed, weights)}
        overridden = type(self).transition_potentials is not HMM.transition_potentials
        if not (self.initial_part.is_stationary or overridden):  # Either leaves no closed form.
            statistics["chain"] = chain_statistics(
                self.initial_part, self.transitions, batch.inputs, batch.steps, expectations
            )
        return statistics

    def m_step(self, statistics: Values, current: Self) -> Values:
        best = prefixed("emission", self.emission.m_step(statistics["emission"], current.emission))
        parts = self._chain_parts(), current._chain_parts(), statistics.get("chain", ())
        for old, new, own in zip(*parts, strict=False):
            best |= old.outward(old.part.m_step(own, new.part))
        return best

    def batch_of_arrays(self, arrays: Arrays) -> Batch:
        inputs = self._inputs(lambda x: x.traced_rows(arrays)[..., None])
        observed = None if arrays.observations is None else encode_arrays(self.emission, arrays)
        inputs = with_cycles(self.initial_part, self.transitions, inputs, arrays)
        inputs = with_intervals(self.transitions, inputs, arrays)
        return Batch(observed, None, arrays.steps, inputs=inputs)

    def histories(self) -> Histories | None:
        """How the substates hold earlier states, if the transitions or the emission read any."""
        return _memory.histories(self.transitions, self.emission)

    def substates_per_state(self) -> int:
        return self.num_chain_states() // self.transitions._num_states

    def num_chain_states(self) -> int:
        memory = self.histories()
        return memory.chain_states if memory else self.transitions.num_chain_states()

    def num_transitions(self) -> int:
        memory = self.histories()
        return memory.num_transitions if memory else self.transitions.num_transitions()

    def chain_order(self, order: Order) -> Order:
        memory = self.histories()
        return memory.permuted(order) if memory else super().chain_order(order)

    def _require_room(self, batch: Batch, steps: Steps) -> None:
        emitted = 1 if batch.observed is None else self.emission.scores_per_state()
        entries = -(-self.num_transitions() // self.num_chain_states())
        by_step = self.transitions.reads_inputs or self.transitions.reads_time
        each = max(emitted, entries if by_step else 1, self.transitions.scores_per_state())
        require_room(steps, self.num_chain_states(), each, entries)

    # These run on the host.

    def compacted(self) -> Self:
        """Neither a stationary start nor a subclass's own methods can do without the matrix."""
        if self.initial_part.is_stationary or not is_ours(type(self)):
            return self
        part = self.transitions.compacted()
        return self if part is self.transitions else replace(self, transitions=part)

    def expanded(self, original: Self) -> Self:
        return replace(self, transitions=self.transitions.expanded(original.transitions))  # type: ignore[attr-defined]

    def batches(self, data: Sequences, clamp: bool) -> tuple[Batch, tuple[Batch, ...]]:
        def make() -> tuple[Batch, tuple[Batch, ...]]:
            observed = encoded(self.emission, data)
            batch = Batch(observed, None, data.layout.steps, inputs=self.packed_inputs(data))
            batch = labelled(batch, self.state_names, data) if clamp else batch
            tiles = cut(folded(self, batch), states, self.num_transitions() < states**2)
            self._require_room(batch, (tiles[0] if tiles else batch).steps)
            return batch, jax.device_put(tiles)

        if not data.layout.size and any(x.names is None for x in self.input_designs()):
            matched = self.matched_to(data)  # Data with no steps has no columns to go by.
            if matched.input_designs() != self.input_designs():
                return matched.batches(data, clamp)
        require_inputs(self, data)
        self._require_valid(data)
        clamp = clamp and (data._labels is not None or data._weights is not None)
        states = self.num_chain_states()
        encoding = self.emission.encoding_key(data), self._inputs(lambda encoder: encoder)
        cycles = tuple(x.part.initial_part.cycle for x in self.component_parts())
        timing = (
            self.reads_time,
            self.time_unit,
            self.has_exact_times,
            self.initial_part.cycle,
            cycles,
        )
        key = "batches", encoding, timing, self.state_names, clamp, states, time_scan.value
        require_absorption(self, data, clamp)
        return data.cached(key, make)

    def packed_inputs(self, data: Sequences) -> ChainInputs | None:
        """What the start and the transitions read of the data, as a batch's `inputs`."""
        self._require_valid(data)
        inputs = self._inputs(lambda encoder: data.layout.pack(encoder.rows(data), 0))
        inputs = with_cycles(self.initial_part, self.transitions, inputs, data)
        return with_intervals(self.transitions, inputs, data)

    def transition_inputs_at(self, rows: Float[np.ndarray, "n F"]) -> ChainInputs:
        """A batch's `inputs` for one lane, in which the transitions' columns have these values."""
        return ChainInputs(self.transitions.input_encoder.standardised(rows)[..., None])

    def _inputs(self, encode: Callable[[InputEncoder], Any]) -> ChainInputs | None:
        parts = self.transitions, self.initial_part
        if not any(part.reads_inputs for part in parts):
            return None
        return ChainInputs(*(encode(x.input_encoder) if x.reads_inputs else None for x in parts))

    def _require_valid(self, data: Sequences | None) -> None:
        self.transitions.require_valid(data)
        self.initial_part.require_valid(data)

    def input_designs(self) -> list[Design]:
        designs = self._inputs(lambda encoder: encoder.design) or ()
        return [*filter(None, designs), *self.emission.input_designs()]

    def matched_to(self, data: Sequences) -> Self:
        """The model with the channels, symbols and inputs of `data`."""
        return replace(
            self,
            transitions=self.transitions.matched_to(data),
            initial_part=self.initial_part.matched_to(data),
            emission=self.emission.adapted_to(len(self.state_names), data),
        )

    def adapted_to(self, data: Sequences) -> Self:
        matched = named_by_observations(self, data).matched_to(data)
        require_fittable(matched.emission, data)
        return renamed(matched, named_by_labels(matched.state_names, data))

    def sized_for_fit(
        self, pilot: Callable[..., Any], fixed: Mapping[str, Any], priors: Mapping[str, Any]
    ) -> Self:
        sized = sized_transitions(self, pilot, fixed, priors, HMM)
        return self if sized is self.transitions else replace(self, transitions=sized)

    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        if data is not None and held is not None:
            return at_origins_for_fit(self, data, held)
        emission = self.emission.with_origins(data)
        return self if emission is self.emission else replace(self, emission=emission)

    def init(self, start: Start) -> Values:
        return hmm_start(self, start, HMM)

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations(data)
        if self.node_emission() is None:  # A subclass's own potentials may use any parameter.
            return declared
        for child, potential in zip(self._chain_parts(), ("start", "edge"), strict=True):
            for path in map(child.path, values_of(child.part)):
                declared[path] = declared[path]._replace(potential=potential)  # type: ignore[arg-type]
        for path in declared:
            if path.startswith("emission."):
                declared[path] = declared[path]._replace(potential="node")
        return declared

    def derived_parameters(self) -> dict[str, tuple[Parameter, Any]]:
        derived = super().derived_parameters()
        if self.initial_part.is_stationary and self.initial is not None:
            derived["initial"] = Parameter(constraints.simplex, ("state",)), self.initial
        return derived

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        if (table := self.successors) is None:
            return self.transitions.summary_tables(self.state_names)
        names = np.fromiter([*self.state_names, ""], object)[table]
        return {"successors": pd.DataFrame(names, pd.Index(self.states, tupleize_cols=False))}

    def permuted_states(self, order: Order) -> Self:
        permuted = super().permuted_states(order)
        return replace(permuted, transitions=permuted.transitions.permuted_states(order))

    def node_emission(self) -> Emission | None:
        return self.emission

    def describe(self) -> str:
        words = [
            type(self).__name__,
            counted(len(self.state_names), "state"),
            self.emission.describe(),
        ]
        if self.transitions.substates > 1 or not self._has_short_paths():
            words.append(self.transitions.describe())
        return ", ".join(words + ["stationary start"] * self.initial_part.is_stationary)
