"""From a model or a fit to its `Process` under each draw of the parameters."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.sparse import csr_array, diags_array

from seqppl.chain._sparse import Sparse
from seqppl.checks.implied._process import Process
from seqppl.checks.implied._settings import Setting, checked_setting, input_row, shared_out
from seqppl.checks.implied._variables import Reader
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

_END = -1  # The target of an ending, until all the substates are counted.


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
        return [self.process(draw, 0) for draw in range(len(self.values))]

    def between_states(self) -> Float[np.ndarray, "D n K K"]:
        """Summed over the substates of both states."""
        states = self.state[-1] + 1
        shape = *self.values.shape[:2], states, states
        within_memory(f"The transitions among {states:,} states", 4 * int(np.prod(shape)))
        places: Any = ..., self.state[self.source], self.state[self.target]
        np.add.at(found := np.zeros(shape), places, self.values)
        return found

    def process(self, draw: int, setting: int) -> Process:
        values, initial = self.values[draw, setting], self.initial[draw, setting]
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


def components_of(found: Fitted) -> list[Fitted]:
    """Those of a mixture, or else the model itself."""
    parts = found.model.component_parts()
    draws = [None] * len(parts) if found.draws is None else found.draws.component_parts()
    pairs = zip(parts, draws, strict=True)
    return [Fitted(x.part, own and own.part, found.progress) for x, own in pairs] or [found]


def chain_readers(model: Any, with_start: bool = True) -> list[Reader]:
    """The inputs of the transitions and, `with_start`, of the start and a mixture's membership."""
    models = [child.part for child in model.component_parts()]
    parts = [x.transitions for x in models or [model]]
    parts += [x.initial_part for x in [model, *models] if with_start]
    driven = (part for part in parts if part.reads_inputs)
    return [Reader(x.input_design, list(x.input_centre.values()) or None) for x in driven]


def edges_of(
    found: Fitted, settings: Sequence[Setting | None], data: Sequences | None = None
) -> Edges:
    """An input that a setting leaves out is held at its centre, or else at its mean in `data`.

    A fit's absorbing states lose their exits, which its model keeps just above 0 for new data.
    """
    given = list(map(checked_setting, settings))
    edges = (_of_mixture if found.model.component_parts() else _of_chain)(found, given, data)
    if not (np.isfinite(edges.values).all() and np.isfinite(edges.initial).all()):
        raise ValueError("The transitions are not finite at these values of the inputs.")
    if found.absorbing:
        source, target = edges.state[edges.source], edges.state[edges.target]
        exits = np.isin(source, found.absorbing) & (source != target)
        edges = replace(edges, values=np.where(exits, 0, edges.values))
    if not found.model.can_end:
        return edges
    return replace(
        edges,
        target=np.where(edges.target == _END, len(edges.state), edges.target),
        initial=np.pad(edges.initial, ((0, 0), (0, 0), (0, 1))),
        state=np.append(edges.state, edges.state[-1] + 1),
    )


def _of_chain(found: Fitted, settings: list[Setting], data: Sequences | None) -> Edges:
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

    values, state = shaped(edge, len(source)), np.arange(size) // model.substates_per_state()
    if stop is not None:
        source, target = np.append(source, np.arange(size)), np.append(target, np.full(size, _END))
        values = np.concatenate([values, shaped(stop, size)], -1)
    return Edges(source, target, values, shaped(start, size), state, model.reads_time)


def _of_mixture(found: Fitted, settings: list[Setting], data: Sequences | None) -> Edges:
    """The components' chains side by side. Each may have its own inputs and substates."""
    membership, components = found.model.initial_part, components_of(found)
    readers = [(x.model.initial_part, x.model.transitions) for x in components]
    shared = [shared_out([(membership,), *readers], x) for x in settings]
    each = [_of_chain(x, [own[c + 1] for own in shared], data) for c, x in enumerate(components)]
    rows = _start_rows(membership, [own[0] for own in shared], data)
    with jax.enable_x64():
        shares = np.asarray(_membership(compiled_form(found.stacked().draws).initial_part, rows))
    before = np.cumsum([(0, 0), *((len(x.state), x.state[-1] + 1) for x in each[:-1])], 0)
    placed = list(zip(each, *before.T, strict=True))
    return Edges(
        np.concatenate([x.source + at for x, at, _ in placed]),
        np.concatenate([np.where(x.target == _END, _END, x.target + at) for x, at, _ in placed]),
        np.concatenate([x.values for x in each], -1),
        np.concatenate([x.initial * shares[..., c, None] for c, x in enumerate(each)], -1),
        np.concatenate([x.state + states for x, _, states in placed]),
        found.model.reads_time,
    )


@compiled
def _membership(draws: Any, rows: Float[Array, "n F"] | None) -> Float[Array, "D #n C"]:
    def of_one(part: Any) -> Array:
        return part.potentials(None)[None] if rows is None else jax.vmap(part.potentials)(rows)

    return jnp.exp(jax.vmap(of_one)(draws))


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


def _inputs(model: Any, settings: list[Setting], data: Sequences | None) -> ChainInputs:
    """What the model's `transition_potentials` takes, with a step for each setting."""
    start, part, driving = model.initial_part, model.transitions, None
    first, later = zip(*(shared_out([(start,), (part,)], x) for x in settings), strict=True)
    if part.reads_inputs:
        rows = np.array([input_row(part, x, data) for x in later])
        driving = part.input_encoder.standardised(rows)[..., None]
    opening = _start_rows(start, first, data)
    return ChainInputs(
        Interval(driving, np.zeros((len(settings), 1))) if model.reads_time else driving,
        None if opening is None else opening[..., None],
    )


def _start_rows(part: Any, settings: Sequence[Setting], data: Sequences | None) -> Any:
    """The encoded inputs of a start, or None for those at its centre."""
    if not settings[0]:
        return None
    return part.input_encoder.standardised(np.array([input_row(part, x, data) for x in settings]))
