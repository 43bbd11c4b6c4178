"""The half of `HMM` that the engine calls: data as batches, and batches as potentials."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqppl.chain._histories import Histories
from seqppl.chain._lanes import Potentials, Steps, sum_substates
from seqppl.chain._smoothing import Expectations
from seqppl.data._arrays import Arrays
from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.emissions._encoding import encode_arrays, encoded
from seqppl.emissions._lanes import log_densities, summed_statistics
from seqppl.models import _memory
from seqppl.models._absorbing import require_absorption
from seqppl.models._batch import Batch, clamped, cut, folded, labelled, require_room
from seqppl.models._model import Model
from seqppl.models._needed_inputs import require_inputs
from seqppl.models._states import (
    Order,
)
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import Child, prefixed, replace
from seqppl.runtime._devices import time_scan
from seqppl.transitions import Initial, Transitions
from seqppl.transitions._inputs import InputEncoder
from seqppl.transitions._lanes import (
    ChainInputs,
    chain_potentials,
    chain_statistics,
    given_evidence,
    with_cycles,
    with_intervals,
)


class HMMChain(Model):
    """Three parts as one chain. `HMM` adds the constructor, the paths, and how a fit starts."""

    emission: Emission = eqx.field(kw_only=True)
    initial_part: Initial = eqx.field(kw_only=True)
    transitions: Transitions = eqx.field(kw_only=True)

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
        overridden = type(self).transition_potentials is not HMMChain.transition_potentials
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
