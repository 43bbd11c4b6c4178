"""The shares of the states over time that a model expects of some sequences, given their starts."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int
from scipy.sparse import csr_array

from seqppl.chain._edges import mapped
from seqppl.chain._forward import predict
from seqppl.checks.implied import _horizons, _limits
from seqppl.checks.implied._edges import components_of, edges_of
from seqppl.checks.implied._process import Process
from seqppl.data._sequences import Sequences
from seqppl.models._fitted import Fitted
from seqppl.parameters._precision import compiled_form
from seqppl.runtime._arguments import within_machine
from seqppl.runtime._compiled import compiled
from seqppl.runtime._progress import tracked
from seqppl.transitions._intervals import Interval
from seqppl.transitions._lanes import ChainInputs


def time_since_start(model: Any, data: Sequences) -> Float[np.ndarray, " N"]:
    """Each row's time since its sequence's first."""
    if not model.reads_time:
        return data.layout.step.astype(float)
    elapsed = pd.Series(data.elapsed(model.time_unit))
    return elapsed.groupby(data.layout.sequence).cumsum().to_numpy()


def expected_shares(
    found: Fitted,
    data: Sequences,
    first: Float[np.ndarray, "B K"],
    times: Float[np.ndarray, " H"],
    at_risk: Callable[[], Float[np.ndarray, "H B"]],
) -> Float[np.ndarray, "D H K"]:
    """The states' shares at rising `times`. `first` has each sequence's weights at its start.

    If there are inputs, each sequence follows its own, and keeps the last of them after its end.
    The shares are then those of the sequences `at_risk`, or of all at a time when none is.
    """
    model = found.model
    if not model.transitions.reads_inputs:
        total = csr_array(np.append(first.sum(0) / first.sum(), [0] * model.can_end)[None])
        each = tracked(edges_of(found, [None]).processes(), "Deriving", found.progress)
        return np.array([_horizons.probabilities(x, total @ _openings(x), times)[0] for x in each])
    first, risk = first[data.layout.lengths > 0], at_risk()[:, data.layout.lengths > 0]
    risk[risk @ first.sum(1) == 0] = 1
    risk /= (risk @ first.sum(1))[:, None]
    components = components_of(found)
    ends = np.cumsum([len(x.model.state_names) for x in components])
    pairs = zip(components, np.split(first, ends[:-1], 1), strict=True)
    return np.concatenate([_followed(x, data, own, times, risk) for x, own in pairs], -1)


def _followed(
    found: Fitted,
    data: Sequences,
    first: Float[np.ndarray, "B K"],
    times: Float[np.ndarray, " H"],
    risk: Float[np.ndarray, "H B"],
) -> Float[np.ndarray, "D H K"]:
    """The total weight in each state of one chain, with each sequence counted by its `risk`."""
    model, processes = found.model, edges_of(found, [None], data).processes()
    if not model.transitions.reads_inputs:
        each = (_horizons.probabilities(x, _openings(x), times) for x in processes)
        return np.array([np.einsum("hi,ihk->hk", risk @ first, x) for x in each])
    rows, elapsed, slot = (_intervals if model.reads_time else _steps)(model, data, times)
    inputs: Any = np.moveaxis(model.transitions.input_encoder.rows(data)[rows], -1, 1)
    inputs = Interval(inputs, elapsed) if model.reads_time else inputs
    within_machine("The expected prevalence", 8 * len(first) * model.num_transitions())
    totals, pairs = [], list(zip(found.each(), processes, strict=True))
    with jax.enable_x64():
        for draw, process in tracked(pairs, "Deriving", found.progress):
            start = (first @ _openings(process)).T
            later = np.array(_totals(compiled_form(draw), start, inputs, slot, risk))
            later[times == 0] = start @ risk[0]
            totals.append(later @ process.membership)
    return np.array(totals)


def _openings(process: Process) -> csr_array:
    """`[K, S]`: the substates of a sequence's first state, which has no history before it."""
    unlikely = (process.initial @ process.membership == 0)[process.state]
    if not unlikely.any():
        return process.by_state(process.initial)
    return process.by_state(
        np.where(unlikely, _limits.sojourn_starts(process).sum(0), process.initial)
    )


Schedule = tuple[Int[np.ndarray, "T B"], Float[np.ndarray, "T B"] | None, Int[np.ndarray, "T B"]]
"""For each advance of each sequence: the row whose inputs drive it, its length in continuous time,
and the place among the times at which it ends, or the number of times if it ends at none."""


def _steps(model: Any, data: Sequences, times: np.ndarray) -> Schedule:
    layout, some = data.layout, data.layout.lengths > 0
    _require_room(model, int(times[-1]), some.sum())
    steps = np.arange(1, max(int(times[-1]), 1) + 1)[:, None]
    rows = layout.starts[: len(some)][some] + np.minimum(steps, layout.lengths[some] - 1)
    slot = np.where(np.isin(steps, times), times.searchsorted(steps), len(times))
    return rows, None, np.broadcast_to(slot, rows.shape)


def _intervals(model: Any, data: Sequences, times: np.ndarray) -> Schedule:
    """A sequence stops at each of the times, and wherever its inputs change."""
    inputs, when = model.transitions.input_encoder.rows(data), time_since_start(model, data)
    changed = (np.diff(inputs, axis=0, prepend=inputs[:1]) != 0).any(1) & (when < times[-1])
    own, lanes = np.flatnonzero(changed | (data.layout.step == 0)), (data.layout.lengths > 0).sum()
    lane = np.append(np.cumsum(data.layout.step[own] == 0) - 1, np.arange(lanes).repeat(len(times)))
    time = np.append(when[own], np.tile(times, lanes))
    row = np.append(own, np.full(lanes * len(times), -1))
    slot = np.append(np.full(len(own), len(times)), np.tile(np.arange(len(times)), lanes))
    lane, time, row, slot = (x[np.lexsort((time, lane))] for x in (lane, time, row, slot))
    # Each stop but a lane's first ends an advance, under the latest inputs before it.
    position, held = np.arange(len(lane)) - lane.searchsorted(lane), np.maximum.accumulate(row)
    _require_room(model, position.max(), lanes)
    ends, shape = np.flatnonzero(position), (position.max(), lanes)
    rows, elapsed, slots = np.zeros(shape, int), np.zeros(shape), np.full(shape, len(times))
    cells = position[ends] - 1, lane[ends]
    rows[cells], elapsed[cells], slots[cells] = held[ends - 1], np.diff(time)[ends - 1], slot[ends]
    return rows, elapsed, slots


def _require_room(model: Any, steps: int, lanes: int) -> None:
    columns = len(model.transitions.input_names) + 3
    within_machine(
        f"Following {lanes:,} sequences for {steps:,} steps", 4 * int(steps) * int(lanes) * columns
    )


@compiled
def _totals(
    model: Any,
    start: Float[Array, "S B"],
    inputs: Any,
    slot: Int[Array, "T B"],
    risk: Float[Array, "H B"],
) -> Float[Array, "H S"]:
    def advance(carry: tuple[Array, Array], step: tuple) -> tuple[tuple[Array, Array], None]:
        (logs, totals), (driving, place) = carry, step
        one_step = ChainInputs(jax.tree.map(lambda x: x[None], driving))
        logs = predict(logs, mapped(lambda x: x[0], model.transition_potentials(one_step)[1]))
        counted = jnp.exp(logs) * risk.at[place, jnp.arange(len(place))].get(mode="clip")
        return (logs, totals.at[place].add(counted.T, mode="drop")), None

    empty = jnp.zeros((len(risk), len(start)))
    return jax.lax.scan(advance, (jnp.log(start), empty), (inputs, slot))[0][1]
