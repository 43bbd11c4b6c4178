"""The scales of the fitted data, by which `apply` notices a file that is in other units."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import seqppl as sp
from seqppl.runtime._arguments import warn

_SAME_STEP = 1.25  # Months differ in length, and clocks jitter.
_SAME_SIZE = 20  # A percentage is 100 times its share, and a regime is seldom so far from the rest.
_TIMES = {"seconds": "dates", "units": "plain numbers"}


class Scales(NamedTuple):
    """`step` is the usual time between rows, in "seconds" or in the "units" of a column of numbers.

    `sizes` has the mean absolute value of each column of numbers, without its zeros.
    """

    step: dict[str, float]
    sizes: dict[str, float]


def scales_of(model: sp.HMM, data: sp.Sequences) -> Scales:
    """`model` is fitted. Its name for a single channel counts, whatever the file calls it."""
    names, own = data.channel_names(), model.emission.channel_names or data.channel_names()
    columns: dict[Any, Any] = dict(
        zip(own if len(names) == 1 else names, data.cells().T, strict=True)
    )
    for channel in model.emission.channel_symbols():
        columns.pop(own[channel], None)
    for design in model.input_designs():
        columns |= {name: x for name, x in design.variables_in(data).items() if x.dtype != object}
    sizes = {str(name): _size(values) for name, values in columns.items()}
    return Scales(_step(data), {name: size for name, size in sizes.items() if size})


def require_same_step(fitted: Scales, new: Scales) -> None:
    """A transition matrix is per step, so one for days is wrong for hours."""
    for unit in new.step.keys() & fitted.step.keys():
        if not 1 / _SAME_STEP < new.step[unit] / fitted.step[unit] < _SAME_STEP:
            now, then = (
                pd.Timedelta(seconds=x) if unit == "seconds" else f"{x:g}"
                for x in (new.step[unit], fitted.step[unit])
            )
            raise ValueError(
                f"The file's rows are {now} apart, but the model was fitted to steps of {then}. "
                "To take each row as one of the model's steps all the same, give --gaps ignore."
            )


def warn_of_other_units(model: sp.HMM, fitted: Scales, new: Scales) -> None:
    if fitted.step and new.step and fitted.step.keys() != new.step.keys():
        (then,), (now,) = fitted.step, new.step
        meaning = (
            "They are taken to be in the unit of the model's rates."
            if model.reads_time
            else "Its steps are taken to be as long as the model's."
        )
        warn(f"The fitted times were {_TIMES[then]}, and this file's are {_TIMES[now]}. {meaning}")
    for name, size in new.sizes.items():
        if not 1 / _SAME_SIZE < size / fitted.sizes.get(name, size) < _SAME_SIZE:
            warn(
                f"The values of {name!r} are about {size:g} in size, but were about "
                f"{fitted.sizes[name]:g} in the fit. If they are in another unit, such as 0.45 "
                "for 45%, these results are wrong."
            )


def _step(data: sp.Sequences) -> dict[str, float]:
    times = data._times
    if times is not None and isinstance(times.dtype, pd.PeriodDtype):
        times = times.dt.to_timestamp()
    if times is None or times.dtype.kind not in "iufmM":
        return {}
    steps = times.diff()[data.layout.step > 0]
    if times.dtype.kind in "mM":
        unit, steps = "seconds", steps.dt.total_seconds()
    else:
        unit = "units"
    steps = steps[steps > 0]
    return {unit: float(steps.median())} if len(steps) else {}


def _size(values: np.ndarray) -> float | None:
    """It is rounded to two digits, since the saved file must not give away a reading."""
    sizes = np.abs(pd.to_numeric(values, errors="coerce").astype(float))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(f"{sizes.mean():.2g}") if len(sizes) else None
