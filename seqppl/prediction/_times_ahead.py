"""The times of a forecast in continuous time, as data with nothing observed."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.data._arguments import at_own_times
from seqppl.data._asked_times import Asked, asked_after, asked_at, own_times, with_rows_at
from seqppl.data._elapsed import later_times
from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.models._inference import require_no_lags
from seqppl.prediction._future import blank_future, inputs_ahead
from seqppl.runtime._arguments import counted, whole_number, within_memory

_POINTS = 200


def timed_future(
    model: Any, data: Sequences, steps: Any, at: Any, after: Any, inputs: Any
) -> Sequences:
    """The arguments are those of `forecast`. Without `inputs`, the last row's hold."""
    require_no_lags(model, "A forecast")
    if sum(x is not None for x in (steps, at, after)) != 1:
        raise TypeError("Say when to forecast, with one of at=, after= and steps.")
    for i in np.flatnonzero(data.lengths == 0)[:1]:
        raise ValueError(f"Sequence {i} has no rows, so there is no time to forecast from.")
    if steps is not None:
        within_memory("This forecast", 32 * len(data) * whole_number("steps", steps))
        after = np.arange(1, steps + 1)
    unit = model.time_unit
    asked = asked_after(data, after, unit) if at is None else asked_at(data, at, unit)
    layout = Layout(np.bincount(asked.sequence, minlength=len(data)))
    last = data.layout.ends[layout.sequence] - 1
    _require_rising(data, asked.times, layout, unit)
    known = data._inputs and data._inputs.rows(last)
    if inputs is not None:
        if not (designs := model.input_designs()):
            raise ValueError(
                "This model reads no inputs, so it would ignore these. Leave them out."
            )
        given = inputs_ahead(data, int(layout.lengths.max(initial=0)), inputs, designs)
        given = at_own_times(given)
        for i in np.flatnonzero(given.lengths < layout.lengths)[:1]:
            raise ValueError(
                f"Sequence {i} has inputs for {counted(given.lengths[i], 'row')}, and the forecast "
                f"has {counted(layout.lengths[i], 'time')}."
            )
        known = given._features(True).rows(given.layout.starts[layout.sequence] + layout.step)
    return blank_future(data, layout, known, asked.times.reset_index(drop=True))


def up_to_future(data: Sequences, future: Sequences, unit: Any) -> Sequences:
    """With one more row in each sequence, at the time when its forecast begins."""
    first = own_times(future, unit).take(future.layout.starts)
    return with_rows_at(data, Asked(np.arange(len(data)), first), unit, repeats=True)


def time_ahead(data: Sequences, future: Sequences, unit: Any) -> Float[np.ndarray, " N"]:
    """How long after its sequence's last row each row of the future is."""
    longer, layout = up_to_future(data, future, unit), future.layout
    first = longer.elapsed(unit)[longer.layout.ends - 1]
    return first[layout.sequence] + layout.running(future.elapsed(unit))


def even_times(data: Sequences, start: int, end: int, unit: Any) -> pd.Series:
    """Enough of them for a smooth curve over these rows."""
    first = own_times(data, unit).take(np.full(_POINTS, start)).reset_index(drop=True)
    span = data.elapsed(unit)[start + 1 : end].sum()
    return later_times(first, np.linspace(0, span, _POINTS, endpoint=False), unit)


def _require_rising(data: Sequences, times: pd.Series, layout: Layout, unit: Any) -> None:
    for i in np.flatnonzero(layout.lengths == 0)[:1]:
        raise ValueError(f"There is no time to forecast sequence {i} at.")
    last, times = data.layout.ends[layout.sequence] - 1, times.reset_index(drop=True)
    ends = own_times(data, unit).take(last).reset_index(drop=True)
    for row in np.flatnonzero(times < ends)[:1]:
        raise ValueError(
            f"{times[row]} comes before the last row, at {data.locate(last[row])}. For the states "
            "within a sequence, use infer(data, at=...)."
        )
    for row in np.flatnonzero((times < times.shift()) & (layout.step > 0))[:1]:
        raise ValueError(
            f"The times of a forecast must rise: {times[row]} follows {times[row - 1]}."
        )
