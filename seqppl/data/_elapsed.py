"""Times as a model in continuous time reads them: given beside arrays, and as elapsed times."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.data._packing import Layout
from seqppl.data._times import read_times, spelled_dates
from seqppl.data._values import plain_array
from seqppl.runtime._arguments import listing

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 7 * 86_400}
_SECONDS |= {"month": 31_557_600 // 12, "year": 31_557_600}  # A year is 365.25 days.
_MOST_BY_CHANCE = 31  # So many whole numbers in a row can all spell dates.
_NO_TIMES = (
    "This model reads time, and the data has none. Name its column in "
    "Sequences.from_frame(frame, time=...), or give Sequences, chain or log_prob times=."
)


def checked_unit(unit: Any) -> str | None:
    """A name such as "day", or else the duration as text."""
    if unit is None:
        return None
    if isinstance(unit, str) and (name := unit.lower().removesuffix("s")) in _SECONDS:
        return name
    if isinstance(unit, timedelta | np.timedelta64) or (isinstance(unit, str) and unit):
        with suppress(ValueError):
            if not str(unit).isdigit() and (span := pd.Timedelta(unit)) > pd.Timedelta(0):
                return str(span)
    raise ValueError(
        f'unit must be one of {listing(_SECONDS)}, or a duration such as "6h", got {unit!r}.'
    )


def unit_length(unit: Any) -> pd.Timedelta:
    name = checked_unit(unit)
    return pd.Timedelta(seconds=_SECONDS[name]) if name in _SECONDS else pd.Timedelta(name)


def joined_times(entries: list[Any], layout: Layout) -> pd.Series:
    """The argument `times` of `Sequences`, end to end."""
    for i, entry in enumerate(entries):
        if np.ndim(entry) != 1:
            raise ValueError(f"Sequence {i} needs times of shape (steps,), got {np.shape(entry)}.")
    name = next((x.name for x in entries if getattr(x, "name", None) is not None), "time")
    parts = [_as_column(x) for x in entries if len(x)]
    if all(isinstance(x, np.ndarray) and x.dtype.kind in "iuf" for x in parts):
        times = pd.Series(np.concatenate(parts or [np.zeros(0)]), name=name)
    else:
        times = pd.concat(map(pd.Series, parts), ignore_index=True).rename(name)

    def place(row: int) -> str:
        return f"sequence {layout.sequence[row]}, step {layout.step[row]}"

    _require_known(times, place)
    times = read_times(times)
    _require_order(times, np.diff(pd.factorize(times, sort=True)[0], prepend=0), layout, place)
    return times


def elapsed_times(
    times: pd.Series | None, layout: Layout, unit: Any, locate: Callable[[int], str]
) -> Float[np.ndarray, " N"]:
    """The time since the step before, and 0 at a first step. Whole ticks are subtracted exactly."""
    if not layout.size:
        return np.zeros(0)
    # An unnamed index of whole numbers only counts the rows of a frame.
    if times is None or (times.name == "index" and times.dtype.kind in "iu"):
        raise ValueError(_NO_TIMES)
    _require_known(times, locate)
    ticks, per_unit = _ticks(read_times(times), unit)
    changes = np.diff(ticks, prepend=ticks[0])
    _require_order(times, changes, layout, locate)
    return np.where(layout.step == 0, 0, changes / per_unit)


def signed_elapsed(times: Any, unit: Any) -> Float[np.ndarray, " T"]:
    """The same for one sequence, with no check of the order. A missing time gives NaN."""
    known = pd.Series(_as_column(times)).dropna()
    elapsed = np.full(len(times), np.nan)
    if len(known):
        ticks, per_unit = _ticks(read_times(known), unit)
        elapsed[known.index] = np.diff(ticks, prepend=ticks[0]) / per_unit
    return elapsed


def later_times(times: pd.Series, elapsed: Float[np.ndarray, " n"], unit: Any) -> pd.Series:
    """Each of `times` plus so many units: as floats, or else as dates or durations."""
    times = _as_dates(read_times(times), unit)
    if times.dtype.kind in "iuf":
        return times.astype(float) + elapsed
    spans = pd.to_timedelta(elapsed * unit_length(unit).total_seconds(), "s").round("us")
    return (times + spans).rename(times.name)


def _as_column(times: Any) -> Any:
    """Plain numbers as an array, which is quick to join. pandas reads the rest."""
    if isinstance(times, pd.Series | pd.Index) and times.dtype.kind not in "iuf":
        return plain_array(times)
    array = np.asarray(times)
    return array if array.dtype.kind in "iufmM" else array.tolist()


def _as_dates(times: pd.Series, unit: Any) -> pd.Series:
    """A period counts from its start, and a number such as 20240131 is a date."""
    if isinstance(times.dtype, pd.PeriodDtype):
        return times.dt.to_timestamp()
    if times.dtype.kind not in "iuf" or not len(times) or _may_be_a_clock(times, unit):
        return times
    return times if (dates := spelled_dates(times)) is None else dates


def _may_be_a_clock(numbers: pd.Series, unit: Any) -> bool:
    """Whether they could spell dates only by chance, as the Unix time 1701010101 does.

    A stream or a forecast reads one or two times alone, so their digits are too little evidence.
    """
    largest = float(numbers.max())
    if unit is None:
        plausible = 1e9 <= largest < 1e10
    else:
        plausible = largest * unit_length(unit).total_seconds() < 100 * _SECONDS["year"]
    return plausible and numbers.nunique() <= _MOST_BY_CHANCE


def _ticks(times: pd.Series, unit: Any) -> tuple[np.ndarray, float]:
    """The times as numbers, and how many of these make a unit."""
    read = _as_dates(times, unit)
    if read.dtype.kind in "iuf":
        return read.to_numpy(float if read.dtype.kind == "f" else np.int64), 1
    if read.dtype.kind not in "mM":
        raise TypeError(f"The times in {times.name!r} must be numbers or dates, not {times.dtype}.")
    if unit is None:
        raise ValueError(
            f"The times in {times.name!r}, such as {times.iloc[0]}, are dates or durations, so the "
            'model must say what its rates are per: Continuous(unit="day"), or "year" or the like.'
        )
    return read.astype("int64").to_numpy(), unit_length(unit) / pd.Timedelta(1, read.dt.unit)


def _require_known(times: pd.Series, locate: Callable[[int], str]) -> None:
    for row in np.flatnonzero(times.isna())[:1]:
        raise ValueError(f"The time at {locate(row)} is missing. Fill it in or drop the row.")


def _require_order(
    times: pd.Series, changes: np.ndarray, layout: Layout, locate: Callable[[int], str]
) -> None:
    for row in np.flatnonzero((changes < 0) & (layout.step > 0))[:1]:
        raise ValueError(
            f"The times are out of order at {locate(row)}: {times.iloc[row]} comes after "
            f"{times.iloc[row - 1]}. Sort the steps, or give a frame to Sequences.from_frame."
        )
