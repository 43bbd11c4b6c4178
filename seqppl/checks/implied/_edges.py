"""From a model or a fit to its `Process` under each draw of the parameters."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.sparse import csr_array, diags_array

from seqppl.chain._sparse import Sparse
from seqppl.checks.implied._process import Process
from seqppl.checks.implied._settings import Setting, input_row, read_by
from seqppl.data._sequences import Sequences
from seqppl.models._fitted import Fitted
from seqppl.models._held import has_rates
from seqppl.parameters._precision import compiled_form
from seqppl.runtime._arguments import within_memory
from seqppl.runtime._compiled import compiled
from seqppl.transitions._intervals import Interval
from seqppl.transitions._lanes import ChainInputs

ENDED = "(ended)"
"""The further, absorbing state of a chain whose sequences end by chance."""


@dataclass(frozen=True)
class Edges:
    """The chain's probabilities or rates, under D draws and at n settings of the inputs."""

    source: Int[np.ndarray, " E"]
    target: Int[np.ndarray, " E"]
    values: Float[np.ndarray, "D n E"]
    initial: Float[np.ndarray, "D n S"]
    state: Int[np.ndarray, " S"]
    continuous: bool = False

    def processes(self) -> list[Process]:
        """One for each draw, at the first setting."""
        return list(map(self._process, self.values[:, 0], self.initial[:, 0]))

    def between_states(self) -> Float[np.ndarray, "D n K K"]:
        """Summed over the substates of both states."""
        states = self.state[-1] + 1
        shape = *self.values.shape[:2], states, states
        within_memory(f"The transitions among {states:,} states", 4 * int(np.prod(shape)))
        places: Any = ..., self.state[self.source], self.state[self.target]
        np.add.at(found := np.zeros(shape), places, self.values)
        return found

    def _process(self, values: np.ndarray, initial: np.ndarray) -> Process:
        size, kept = len(self.state), values > 0
        matrix = csr_array((values[kept], (self.source[kept], self.target[kept])), (size, size))
        totals = matrix.sum(1)
        if self.continuous:
            matrix = matrix - diags_array(totals)
        else:  # Values that were fitted in float32 do not quite sum to 1.
            empty = 1.0 * (totals == 0)
            matrix = diags_array(1 / (totals + empty)) @ matrix + diags_array(empty)
        return Process(csr_array(matrix), initial / initial.sum(), self.state, self.continuous)


def state_names(model: Any) -> tuple[Hashable, ...]:
    return (*model.state_names, *[ENDED] * model.can_end)


def edges_of(
    found: Fitted, settings: Sequence[Setting | None], data: Sequences | None = None
) -> Edges:
    """An input that a setting leaves out is held at its centre, or else at its mean in `data`."""
    model, size = found.model, found.model.num_chain_states()
    require_rates(model)
    entries = 8 * found.count * len(settings) * model.num_transitions()
    within_memory(f"The transitions among {len(model.state_names):,} states", entries)
    with jax.enable_x64():
        draws, inputs = compiled_form(found.stacked().draws), _inputs(model, settings, data)
        start, edge, stop = jax.device_get(_potentials(draws, inputs))
    if isinstance(edge, Sparse):
        source, target, edge = edge.pattern.source[0], edge.pattern.target[0], edge.values
    else:
        source, target = np.indices((size, size)).reshape(2, -1)

    def shaped(logs: np.ndarray, width: int) -> np.ndarray:
        values = np.exp(logs).reshape(found.count, -1, width)
        return np.broadcast_to(values, (found.count, len(settings), width))

    values, initial = shaped(edge, len(source)), shaped(start, size)
    if not (np.isfinite(values).all() and np.isfinite(initial).all()):
        raise ValueError("The transitions are not finite at these values of the inputs.")
    state = np.arange(size) // model.substates_per_state()
    if stop is None:
        return Edges(source, target, values, initial, state, model.reads_time)
    return Edges(
        np.append(source, np.arange(size)),
        np.append(target, np.full(size, size)),
        np.concatenate([values, shaped(stop, size)], -1),
        np.pad(initial, ((0, 0), (0, 0), (0, 1))),
        np.append(state, state[-1] + 1),
    )


def require_rates(model: Any) -> None:
    part = model.transitions
    if model.reads_time and not has_rates(model):
        raise TypeError(
            f"This needs the rates of a chain in continuous time, and {type(part).__name__} writes "
            "its own potentials. Subclass transitions.Continuous, and write generator instead."
        )


@compiled
def _potentials(draws: Any, inputs: Any) -> tuple[Array, Any, Array | None]:
    """Under each draw: the logs of the start, of the probabilities or rates, and of the stop."""

    def of_one(model: Any) -> tuple[Array, Any, Array | None]:
        start, edge, stop = model.transition_potentials(inputs)
        if not model.transitions.reads_time:
            return start, edge, stop
        rows = inputs.transition.inputs
        rates = model.transitions.rates_at(None if rows is None else rows[..., 0])
        rates = jnp.broadcast_to(rates, (*rates.shape[:2], len(edge)))
        return start, jnp.log(jnp.moveaxis(rates, -1, 0)), None

    return jax.vmap(of_one)(draws)


def _inputs(model: Any, settings: Sequence[Setting | None], data: Sequences | None) -> Any:
    """What the model's `transition_potentials` takes, with a step for each setting."""
    for setting in settings:
        if not isinstance(setting, Mapping | None):
            raise TypeError(f"inputs must be a dict from names to values, got {setting!r:.60}.")
    given = [dict(setting or {}) for setting in settings]
    start, part = model.initial_part, model.transitions
    first = [read_by(start, x) for x in given]
    later = [
        {name: x for name, x in both.items() if name not in own} | dict(read_by(part, both))
        for both, own in zip(given, first, strict=True)
    ]
    if later[0] and not part.reads_inputs:
        raise ValueError("No input drives this model's transitions. Leave inputs out.")
    inputs = None
    if part.reads_inputs:
        inputs = model.transition_inputs_at(np.array([input_row(part, x, data) for x in later]))
    if model.reads_time:
        inputs = ChainInputs(Interval(inputs and inputs.transition, np.zeros((len(given), 1))))
    if first[0]:
        rows = start.input_encoder.standardised(
            np.array([input_row(start, x, data) for x in first])
        )
        inputs = (inputs or ChainInputs())._replace(initial=rows[..., None])
    return inputs
