"""The engine's side of `Initial` and `Transitions`: their one-step methods, at every step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from seqppl.chain._lanes import Potentials, Steps, sum_substates
from seqppl.chain._numerics import safe_log, sum_steps
from seqppl.chain._smoothing import Expectations
from seqppl.chain._sparse import Sparse
from seqppl.parameters._precision import with_structure
from seqppl.transitions._cycle import Cycles, cycle_starts, cycles_in
from seqppl.transitions._distribution import (
    StateDistribution,
    is_built_in,
    step_arguments,
    step_potentials,
)
from seqppl.transitions._first_step import stationary_starts
from seqppl.transitions._initial import Initial
from seqppl.transitions._intervals import Interval, lane_intervals
from seqppl.transitions._transitions import Transitions

Lanes = Float[Array, "T F B"] | Interval | None
Mask = Bool[Array, "T B"]


class ChainInputs(NamedTuple):
    """The encoded inputs of the two parts. Those of a part that reads none are None.

    Transitions that read time have an `Interval`, and a periodic start has `Cycles`.
    """

    transition: Any = None
    initial: Any = None


def with_intervals(transitions: Transitions, inputs: ChainInputs | None, source: Any) -> Any:
    """The inputs of `Sequences` or `Arrays`, as transitions that read time take them."""
    if not transitions.reads_time:
        return inputs
    return ChainInputs(lane_intervals(transitions, source), inputs and inputs.initial)


def with_cycles(initial: Initial, transitions: Transitions, inputs: Any, source: Any) -> Any:
    """The inputs of `Sequences` or `Arrays`, with those of a periodic start."""
    if not (initial.cycle and transitions.reads_inputs):
        return inputs
    return inputs._replace(initial=cycles_in(source, initial.cycle, transitions))


def given_evidence(transitions: Transitions, inputs: ChainInputs, chain: Potentials) -> Potentials:
    if not transitions.reads_evidence:
        return chain
    edge = transitions.given_evidence(chain.edge, chain.node, inputs.transition, chain.steps)  # type: ignore[arg-type]
    return chain._replace(edge=edge)


def chain_potentials(
    initial: Initial, transitions: Transitions, inputs: ChainInputs | None, steps: Steps | None
) -> tuple[Array, Array | Sparse, Array | None]:
    """The start `[S]` or `[T, S, B]`, the edge `[S, S]` or `[T, S, S, B]`, and the stop `[S]`.

    The edge is `Sparse` if the transitions have a structure.
    """
    inputs = inputs or ChainInputs()
    transitions = with_structure(transitions) if transitions.is_compact else transitions
    if isinstance(inputs.initial, Cycles):
        start = cycle_starts(transitions, inputs.initial)
    elif initial.at_first_step and transitions.reads_inputs and inputs.transition is not None:
        start = stationary_starts(
            transitions, inputs.transition, steps and steps.first & steps.real
        )
    elif initial.is_stationary:
        start = safe_log(transitions.stationary_start())
    else:
        start = _potentials(initial, inputs.initial, steps and steps.first & steps.real)
    if (substates := transitions.substates) > 1:
        axis = 0 if start.ndim == 1 else 1
        first_age = jnp.arange(transitions.num_chain_states()) % substates == 0
        start = jnp.repeat(start, substates, axis)
        start = jnp.where(first_age[:, None] if axis else first_age, start, -jnp.inf)
    edge = _potentials(transitions, inputs.transition, steps and ~steps.first)
    if (structure := transitions._structure) is None:
        return (start, edge[:, :-1], edge[:, -1]) if transitions.can_end else (start, edge, None)
    if not transitions.can_end:
        return start, Sparse(edge, structure.pattern), None
    entries = len(structure.pattern.source)
    return start, Sparse(edge[:entries], structure.pattern), edge[entries:]


def chain_statistics(
    initial: Initial,
    transitions: Transitions,
    inputs: ChainInputs | None,
    steps: Steps,
    expected: Expectations,
) -> tuple[PyTree, PyTree]:
    """The statistics of the two parts, summed over the steps."""
    inputs, counts = inputs or ChainInputs(), expected.edge
    starts = sum_substates(jnp.where(steps.first[:, None], expected.node, 0), transitions.substates)
    starts = sum_steps(starts) if inputs.initial is None else starts
    if transitions.can_end:
        endings = sum_steps(jnp.where(steps.last[:, None], expected.node, 0))
        counts = (jnp.column_stack if counts.ndim == 2 else jnp.concatenate)([counts, endings])
    return (
        _statistics(initial, starts, inputs.initial, steps.first & steps.real),
        _statistics(transitions, counts, inputs.transition, ~steps.first),
    )


def _at_every_step(function: Callable[..., Any]) -> Callable[..., Any]:
    """From a function of one step to one of arrays `[T, ..., B]`."""
    return jax.vmap(jax.vmap(function, -1, -1))


def _potentials(part: StateDistribution, inputs: Lanes, driving: Mask | None) -> Array:
    """`driving` marks the steps whose potentials enter the likelihood."""
    if inputs is None:
        return _one_step(part, None)
    if driving is None or is_built_in(part):
        return _mapped(part, inputs)
    # The other steps have no gradient. But their inputs, such as padding or a first step's gap of
    # 0, may give an infinite slope, and 0 times that is NaN. So derivatives use a driving input.
    t, lane = jnp.unravel_index(driving.argmax(), driving.shape)

    def stand_ins(x: Array) -> Array:
        return jnp.where(driving if x.ndim == 2 else driving[:, None], x, x[t, ..., lane, None])

    return _mapped_safely(part, inputs, jax.tree.map(stand_ins, inputs))


def _is_structured(part: Any) -> bool:
    return isinstance(part, Transitions) and part._structure is not None


def _one_step(part: Any, inputs: Array | None) -> Array:
    return part.entry_potentials(inputs) if _is_structured(part) else step_potentials(part, inputs)


def _mapped(part: Any, inputs: Lanes) -> Array:
    if not isinstance(inputs, Interval) or _is_structured(part):
        return _at_every_step(lambda step: _one_step(part, step))(inputs)
    rows = jax.tree.map(lambda x: jax.lax.collapse(jnp.moveaxis(x, -1, 1), 0, 2), inputs)
    edges = part.many_potentials(rows)
    return jnp.moveaxis(edges.reshape(*edges.shape[:2], *inputs.elapsed.shape), 2, 0)


@jax.custom_jvp
def _mapped_safely(part: StateDistribution, inputs: Lanes, stand_ins: Lanes) -> Array:
    return _mapped(part, inputs)


@_mapped_safely.defjvp
def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return jax.jvp(_mapped, primals[::2], tangents[::2])


def _statistics(part: Any, counts: Array, inputs: Lanes, driving: Mask) -> PyTree:
    def statistics(counts: Array, step: Any) -> PyTree:
        if _is_structured(part):
            return part.entry_statistics(counts, step)
        return part.statistics(counts, *step_arguments(part, step))

    if inputs is None:
        return statistics(counts, None)

    def counted(counts: Array, step: Array, counts_here: Array) -> PyTree:
        return jax.tree.map(lambda x: jnp.where(counts_here, x, 0), statistics(counts, step))

    return jax.tree.map(sum_steps, _at_every_step(counted)(counts, inputs, driving))
