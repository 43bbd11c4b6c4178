"""The steps after each sequence, as data: their inputs, their times, and what they follow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from seqppl.data._arguments import as_steps
from seqppl.data._chronology import only_dates
from seqppl.data._design import Design
from seqppl.data._gaps import times_ahead
from seqppl.data._inputs import Inputs, read_inputs
from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.data._times import read_times
from seqppl.data._values import is_frame, to_pandas
from seqppl.models._needed_inputs import require_inputs, roles_of, with_start_inputs
from seqppl.runtime._arguments import counted, listing, whole_number, within_memory


def future_of(data: Sequences, steps: int | None, inputs: Any, designs: list[Design]) -> Sequences:
    """With nothing observed."""
    steps = None if steps is None else whole_number("steps", steps)
    if designs and inputs is None:
        raise ValueError("This model reads inputs, so give forecast those of the steps ahead.")
    if not designs and inputs is not None:
        raise ValueError("This model reads no inputs, so it would ignore these. Leave them out.")
    if steps is None and (inputs is None or _is_constant(inputs)):
        raise ValueError("Say how many steps ahead to forecast.")
    within_memory("This forecast", 32 * len(data) * (steps or 1))
    layout, known = Layout(np.full(len(data), steps or 0)), None
    if inputs is not None:
        given = as_steps(inputs_ahead(data, steps or 0, inputs, designs))
        for i in np.flatnonzero(given.lengths < (steps or 1))[:1]:
            raise ValueError(
                f"Sequence {i} has inputs for {counted(given.lengths[i], 'step')}, and the "
                f"forecast needs {steps or 1}. They begin at the first step ahead."
            )
        layout = layout if steps else given.layout
        known = given._features(True).rows(given.layout.starts[layout.sequence] + layout.step)
    times = (
        None
        if data._times is None
        else times_ahead(data._times, data._frequency, data.layout, layout)
    )
    if times is None:
        times = pd.Series(data.lengths[layout.sequence] + layout.step, name="step")
    return blank_future(data, layout, known, times)


def blank_future(data: Sequences, layout: Layout, known: Inputs | None, times: Any) -> Sequences:
    nothing = np.full((layout.size, data.cells().shape[1]), np.nan)
    blank = {"_labels": None, "_rows": None, "_weights": None, "_listed": None}
    return data._with(layout=layout, _observations=nothing, _inputs=known, _times=times, **blank)


def inputs_or_first(model: Any, data: Sequences, steps: int | None, given: Any) -> Any:
    """Those that were `given`. If only starts or a membership read any, the first step's do."""
    chains = [x.part for x in model.component_parts()] or [model]
    later = any(x.transitions.reads_inputs or x.emission.input_designs() for x in chains)
    idle = model.input_designs() and not later
    if given is not None or steps is None or not idle or not data.lengths.all():
        return with_start_inputs(model, to_pandas(given) if is_frame(given) else given)
    within_memory("This forecast", 32 * len(data) * whole_number("steps", steps))
    layout = Layout(np.full(len(data), steps))
    rows = data._features(True).rows(data.layout.starts[layout.sequence])
    return Sequences(labels=[[None]])._with(layout=layout, _labels=None, _inputs=rows)


def continued(
    model: Any, data: Sequences, future: Sequences, origin: Int[np.ndarray, " S"]
) -> Sequences:
    """What `rewound` gives, once it is found to have every input that is needed."""
    require_inputs(model, data, emitting=data.layout.step >= origin[data.layout.sequence])
    roles = roles_of(model, future, data.lengths == 0)
    require_inputs(model, future._with(_roles=roles), emitting=True)
    steps = rewound(data, future, origin, model.emission.num_lags())
    return steps._with(_roles=roles_of(model, steps, origin == 0))


def rewound(
    data: Sequences, future: Sequences, origin: Int[np.ndarray, " S"], memory: int
) -> Sequences:
    """The steps of `data` from `origin` on and then the future, with the `memory` steps before."""
    cells, old = data.cells(), data.layout
    before = origin[:, None] + np.arange(-memory, 0)
    padded = np.vstack([cells, np.full((1, cells.shape[1]), np.nan)])
    earlier = padded[np.where(before < 0, -1, old.starts[:, None] + before)] if memory else None
    kept = old.lengths - origin
    if not kept.any():
        return future._with(_earlier=earlier)
    layout = Layout(kept + future.lengths)
    sequence, ahead = layout.sequence, layout.step - kept[layout.sequence]
    rows = np.where(ahead < 0, old.ends[sequence] + ahead, -1)
    inputs = None
    if future._inputs is not None:
        past = iter(data._features(True).rows(rows[ahead < 0]).as_dicts())
        later = iter(_named_like(future._inputs, data._features(True)).as_dicts())
        inputs = read_inputs([[next(past if x < 0 else later) for x in ahead]], layout)
    return future._with(
        layout=layout, _observations=padded[rows], _inputs=inputs, _times=None, _earlier=earlier
    )


def _named_like(inputs: Inputs, other: Inputs) -> Inputs:
    numbered = tuple(range(len(other.names)))
    alike = len(inputs.names) == len(numbered) and numbered in (inputs.names, other.names)
    return inputs._replace(names=other.names) if alike else inputs


def _is_constant(inputs: Any) -> bool:
    return isinstance(inputs, Mapping) and all(np.ndim(x) == 0 for x in inputs.values())


def inputs_ahead(data: Sequences, steps: int, inputs: Any, designs: list[Design]) -> Sequences:
    """For each of the data's sequences. A constant fills so many `steps`."""
    if len(given := _as_given(data, steps, inputs, designs)) != len(data):
        raise ValueError(
            f"The data has {counted(len(data), 'sequence')}, but there are inputs for {len(given)}."
        )
    return given


def _as_given(data: Sequences, steps: int, inputs: Any, designs: list[Design]) -> Sequences:
    if isinstance(inputs, Sequences):
        ids = [x._ids.astype(object) for x in (inputs, data) if x._ids is not None]
        if ids and not ids[0].equals(ids[-1]):
            raise ValueError("The inputs must be of the same sequences as the data, in its order.")
        return inputs
    if isinstance(inputs, Mapping):
        inputs = pd.DataFrame(inputs, range(steps) if _is_constant(inputs) else None)
    if not is_frame(inputs):
        return Sequences(inputs=inputs)
    frame = to_pandas(inputs)
    if data._times is not None and data._times.name in frame:
        frame = frame.iloc[read_times(frame[data._times.name]).argsort(kind="stable")]
    elif data._listed is not None and (dates := only_dates(frame)) is not None:
        frame = frame.iloc[dates.argsort(kind="stable")]
    columns = pd.DataFrame({k: x for design in designs for k, x in design.picked(frame).items()})
    if not columns.shape[1]:
        wanted = dict.fromkeys(name for design in designs for name in design.variables)
        raise ValueError(f"The inputs have none of the model's columns: {listing(wanted)}.")
    if data._ids is None or not set(data._ids) <= set(frame):
        return Sequences(inputs=[columns] * len(data))
    ids = pd.MultiIndex.from_frame(data._ids).get_indexer(
        pd.MultiIndex.from_frame(frame[data._ids.columns])
    )
    return Sequences(inputs=[columns[ids == i] for i in range(len(data))])
