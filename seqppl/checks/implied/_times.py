"""Horizons as a user gives them."""

from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.data._elapsed import checked_unit, unit_length


def checked_times(name: str, given: Any, model: Any) -> Float[np.ndarray, " H"]:
    """One time or several, in steps or in the model's unit. With a unit, they may be durations."""
    times = np.atleast_1d(given)
    if times.size and all(isinstance(x, timedelta | np.timedelta64) for x in times.flat):
        if model.time_unit is None:
            raise TypeError(f"{name} must be a number, since this model's time has no unit.")
        times = np.array([pd.Timedelta(x) / unit_length(model.time_unit) for x in times.flat])
    if times.ndim > 1 or not times.size or times.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a number or a list of numbers, got {given!r:.60}.")
    for time in times[~(np.isfinite(times) & (times >= 0))][:1]:
        raise ValueError(f"{name} must be finite and not negative, got {time}.")
    for time in () if model.reads_time else times[times % 1 != 0][:1]:
        raise ValueError(f"This model counts steps, so {name} must be whole, got {time}.")
    return times.astype(float)


def time_name(model: Any) -> str:
    """What time is counted in."""
    if not model.reads_time:
        return "steps"
    unit = checked_unit(model.time_unit)
    return "time" if unit is None else f"{unit}s" if unit.isalpha() else f"units of {unit}"


def even_times(last: float, points: int, continuous: bool) -> Float[np.ndarray, " H"]:
    """At most so many round times, evenly spaced from 0 to about `last`."""
    if not last:
        return np.zeros(1)
    least = last / (points - 1) if continuous else max(last / (points - 1), 1)
    gaps = 10.0 ** np.floor(np.log10(least)) * np.array([1, 2, 5, 10])
    gap = gaps[gaps >= least * (1 - 1e-9)][0]
    return np.array([float(f"{gap * i:.12g}") for i in range(int(last / gap + 1e-9) + 1)])


def as_labels(times: Float[np.ndarray, " H"], continuous: bool) -> np.ndarray:
    return times if continuous or times.max() > 2**62 else times.astype(np.int64)
