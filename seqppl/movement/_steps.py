"""Step lengths and turning angles."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from seqppl.data import _frames
from seqppl.data._packing import Layout
from seqppl.data._values import to_pandas
from seqppl.movement._coordinates import read_coordinates, way_between
from seqppl.runtime._arguments import non_negative, one_of


def steps_and_angles(
    frame: Any,
    *,
    x: Any = "x",
    y: Any = "y",
    by: Any = None,
    time: Any = None,
    degrees: bool | None = None,
    unit: float = 1,
    gaps: str = "fill",
    zero_steps: str = "missing",
) -> Any:
    """A copy of a pandas or Polars frame of positions, with the columns `step` and `angle`.

    `step` is the distance from a row's position to the next one of its track. `angle` is the turn
    made at that position, in radians from above -π to π, and is positive to the left. Each is NaN
    where a position that it needs is missing, as at the ends of a track.

    `x` runs east and `y` north. With `degrees` they are longitude and latitude, and steps are
    kilometres along a great circle. That is the default for names such as "lon" and "lat".
    Otherwise steps are in the coordinates' unit. They are divided by `unit`.

    Longitudes run from -180 to 180, or from 0 to 360. The Earth is a sphere of radius 6,371.0088
    km, whose distances are within 0.6% of those on the ellipsoid.

    `by`, `time` and `gaps` are as in `Sequences.from_frame`. So a skipped time is a missing
    position, unless `gaps="ignore"`. The rows keep their order, and none is added.

    A step of length 0 has no direction, so the angles at both its ends are missing. With
    `zero_steps="east"` it counts as heading east, as in older versions of R's moveHMM.

    >>> track = pd.DataFrame({"x": [0, 3000, 3000, 3000], "y": [0, 0, 4000, 6000]})
    >>> steps_and_angles(track, unit=1000)[["step", "angle"]].round(2).values.tolist()
    [[3.0, nan], [4.0, 1.57], [2.0, 0.0], [nan, nan]]
    """
    one_of("gaps", gaps, ("fill", "ignore"))
    one_of("zero_steps", zero_steps, ("missing", "east"))
    if not non_negative("unit", unit):
        raise ValueError("unit must be above 0: it is 1000 for kilometres from metres.")
    table = to_pandas(frame)
    points, degrees = read_coordinates(table, x, y, degrees)
    ids, times = _frames.select(table, by, "by"), _frames.select_one(table, time, "time")
    ordered = _frames.steps_of(table, ids, times, gaps == "fill")
    if ordered.refusal:
        raise ValueError(
            ordered.refusal.replace(", or use transitions.Continuous, which reads them", "")
        )
    layout, rows = Layout(ordered.lengths), ordered.source
    here = np.vstack([points, [np.nan, np.nan]])[rows]
    first = layout.step[:, None] == 0
    before = np.where(first, np.nan, np.roll(here, 1, 0))
    after = np.roll(np.where(first, np.nan, here), -1, 0)
    (step, leaving), (_, back) = (way_between(here, other, degrees) for other in (after, before))
    still = np.nan if zero_steps == "missing" else 1
    arriving, leaving = (np.where(way == 0, still, way) for way in (-back, leaving))
    # Adding 0 turns -0 into 0, so that a reversal is π and never -π.
    cross = arriving.real * leaving.imag - arriving.imag * leaving.real + 0.0
    angle = np.arctan2(cross, arriving.real * leaving.real + arriving.imag * leaving.imag)
    columns = np.empty((2, len(table)))
    columns[:, rows[rows >= 0]] = np.stack([step / unit, angle])[:, rows >= 0]
    return _with_columns(frame, {"step": columns[0], "angle": columns[1]})


def _with_columns(frame: Any, columns: dict[str, np.ndarray]) -> Any:
    """Of the frame's own library. A lazy frame is collected."""
    if isinstance(frame, pd.DataFrame):
        return frame.assign(**columns)
    foreign = nw.from_native(frame)
    eager = foreign.collect() if isinstance(foreign, nw.LazyFrame) else foreign
    new = (nw.new_series(name, x, backend=eager.implementation) for name, x in columns.items())
    return eager.with_columns(*new).to_native()
