"""The steps that a column of times skips, and those that follow its last."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Real

from seqppl.data._clocks import clock_of
from seqppl.data._frequency import Frequency, as_offset, dates_after
from seqppl.data._packing import Layout
from seqppl.data._times import IGNORE_GAPS

_JITTER = 0.1  # How far a reading may lie from its place on the grid, in steps.


def fill_gaps(
    times: pd.Series, first: Bool[np.ndarray, " N"]
) -> tuple[Int[np.ndarray, " N"], pd.Series, str | None]:
    """Each row's place once the skipped steps are put in, all the steps' times, and any warning.

    `times` rises within each sequence, and `first` marks where one begins. The step is the
    shortest interval between rows, and every other interval must be a multiple of it.
    """
    if first.all():
        return np.arange(len(times)), times, None
    ticks, later = clock_of(times, first)
    intervals = np.diff(ticks, prepend=ticks[0])
    inner = intervals[~first]
    if inner.min() <= 0:  # Such as 2024013124 and 2024020100.
        row = np.where(first, np.inf, intervals).argmin()
        raise ValueError(f"A time in {times.name!r} is repeated: {_move(times, row)}.")
    shortest = inner[inner < 1.5 * inner.min()]
    step = shortest.mean()  # Rounding and jitter cancel, so that a long gap is counted right.
    if isinstance(times.dtype, pd.PeriodDtype):
        step = np.gcd.reduce(inner)  # Periods have no jitter, and each may be skipped.
    exact = np.where(first, 1, intervals / step)
    counts = exact.round()
    off = np.abs(exact - counts)
    if (rare := len(shortest) < 0.1 * len(inner)) or off.max() > _JITTER:
        row = np.where(first, np.inf, exact).argmin() if rare else off.argmax()
        raise ValueError(
            f"The times in {times.name!r} are not evenly spaced: {_move(times, row)}. "
            f"Resample them, or use transitions.Continuous, which reads them. {IGNORE_GAPS}"
        )
    warning = None
    if counts.sum() > 2 * len(times) + 50:
        growth = (
            f"Filling the gaps in {times.name!r} turns {len(times):,} rows into "
            f"{counts.sum():,.0f} steps: {_move(times, counts.argmax())}."
        )
        if counts.sum() > 20 * len(times) + 1000:
            raise ValueError(
                f"{growth} Correct that time, or split the sequence there. {IGNORE_GAPS}"
            )
        warning = f"{growth} {IGNORE_GAPS}"
    if counts.max() == 1:
        return np.arange(len(times)), times, None
    places = np.cumsum(counts.astype(int)) - 1
    before = np.searchsorted(places, np.arange(places[-1] + 1), side="right") - 1
    skipped = np.arange(len(before)) - places[before]
    filled = times.iloc[before].reset_index(drop=True)
    new = skipped > 0
    offsets = skipped[new] * (intervals / counts)[before[new] + 1]
    if ticks.dtype.kind == "i":
        resolution = np.gcd.reduce(inner)
        offsets = (offsets / resolution).round().astype(np.int64) * resolution
    filled.iloc[np.flatnonzero(new)] = later(before[new], offsets)
    return places, filled, warning


def times_ahead(
    times: pd.Series, frequency: Frequency | None, layout: Layout, future: Layout
) -> pd.Series | None:
    """The times that follow each sequence's last, if they have a frequency or keep to a grid."""
    periods = isinstance(times.dtype, pd.PeriodDtype)
    if not layout.size or not layout.lengths.all() or times.isna().any():
        return None
    if not periods and times.dtype.kind not in "iufmM":
        return None
    if frequency:
        pairs = zip(times.iloc[layout.ends - 1], future.lengths, strict=True)
        first, *others = (dates_after(last, as_offset(frequency), count) for last, count in pairs)
        return pd.Series(first.append(others), name=times.name)
    ticks, later = clock_of(times, layout.step == 0)
    intervals = np.diff(ticks)[layout.step[1:] > 0]
    if periods:
        step = intervals[0] if len(set(intervals)) == 1 and intervals[0] > 0 else times.dt.freq.n
    elif (step := _usual_step(intervals, times.dtype.kind == "M")) is None:
        return None
    found = later(layout.ends[future.sequence] - 1, (future.step + 1) * step)
    return pd.Series(found, name=times.name, dtype=times.dtype)


def _usual_step(intervals: Real[np.ndarray, " n"], may_skip: bool) -> Any:
    """The median, if all intervals are about that. Dates `may_skip` steps, as holidays do."""
    if not len(intervals) or intervals.min() <= 0:
        return None
    step = np.sort(intervals)[(len(intervals) - 1) // 2 if may_skip else len(intervals) // 2]
    counts = np.maximum((intervals / step).round(), 1) if may_skip else 1
    return step if np.abs(intervals / step - counts).max() <= 2 * _JITTER else None


def _move(times: pd.Series, row: Any) -> str:
    return f"{times.iloc[row - 1]} is followed by {times.iloc[row]} in row {times.index[row]}"
