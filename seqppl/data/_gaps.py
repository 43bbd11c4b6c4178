"""The steps that a column of times skips, and those that follow its last."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Real

from seqppl.data._clocks import Clock, First, Rows, clock_of
from seqppl.data._frequency import Frequency, as_offset, dates_after
from seqppl.data._packing import Layout
from seqppl.data._times import IGNORE_GAPS

_JITTER = 0.1  # How far a reading may lie from its place on the grid, in steps.
_FEWEST_ROWS = 4  # A shorter sequence is no evidence of a step of its own.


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
        raise ValueError(f"A time in {times.name!r} is repeated: {_neighbours(times, row)}.")
    if inner.min() == inner.max():
        return np.arange(len(times)), times, None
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
            f"The times in {times.name!r} are not evenly spaced: {_neighbours(times, row)}. "
            f"Resample them, or use transitions.Continuous, which reads them. {IGNORE_GAPS}"
        )
    warning = None
    if counts.sum() > 2 * len(times) + 50:
        growth = (
            f"Filling the gaps in {times.name!r} turns {len(times):,} rows into "
            f"{counts.sum():,.0f} steps: {_neighbours(times, counts.argmax())}."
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
    rows, counts = layout.ends[future.sequence] - 1, future.step + 1
    first = layout.step == 0
    clock = clock_of(times, first)
    if (ahead := _times_after(times, first, clock, rows, counts)) is None:
        return None
    kinds = _own_calendars(times, clock, layout)
    for kind in np.unique(kinds[kinds > 0]):
        own, asked = kinds[layout.sequence] == kind, kinds[future.sequence] == kind
        own_clock, places = clock_of(times[own], first[own]), own.cumsum()[rows[asked]] - 1
        if (
            found := _times_after(times[own], first[own], own_clock, places, counts[asked])
        ) is None:
            return None
        ahead.iloc[np.flatnonzero(asked)] = found.array
    return ahead


def _times_after(
    times: pd.Series, first: First, clock: Clock, rows: Rows, counts: Int[np.ndarray, " n"]
) -> pd.Series | None:
    """The time so many steps after each of the `rows`. None if the times have no usual step."""
    intervals = np.diff(clock.ticks)[~first[1:]]
    if isinstance(times.dtype, pd.PeriodDtype):
        step = intervals[0] if len(set(intervals)) == 1 and intervals[0] > 0 else times.dt.freq.n
    elif (step := _usual_step(intervals, times.dtype.kind == "M")) is None:
        return None
    return pd.Series(clock.later(rows, counts * step), name=times.name, dtype=times.dtype)


def _own_calendars(times: pd.Series, clock: Clock, layout: Layout) -> Int[np.ndarray, " sequences"]:
    """Numbers the groups of sequences that skip the shared calendar's steps by habit, from 1.

    With `gaps="ignore"`, a weekly series or a share's prices may stand beside a daily series.
    """
    inner = layout.step > 0
    intervals = np.diff(clock.ticks, prepend=0)[inner]
    if times.dtype.kind != "M" or len(layout.lengths) == 1 or not np.ptp(intervals):
        return np.zeros(len(layout.lengths), int)
    shortest = np.full(len(layout.lengths), intervals.max())
    np.minimum.at(shortest, layout.sequence[inner], intervals)
    strides = np.where(layout.lengths >= _FEWEST_ROWS, shortest / intervals.min(), 1).round()
    weekends = np.bincount(layout.sequence, times.dt.day_of_week > 4)
    weekdays_only = (weekends == 0) & (layout.lengths >= 2 * _FEWEST_ROWS) & weekends.any()
    return 2 * (strides.astype(int) - 1) + weekdays_only


def _usual_step(intervals: Real[np.ndarray, " n"], may_skip: bool) -> Any:
    """The median, if all intervals are about that. Dates `may_skip` steps, as holidays do."""
    if not len(intervals) or intervals.min() <= 0:
        return None
    step = np.sort(intervals)[(len(intervals) - 1) // 2 if may_skip else len(intervals) // 2]
    counts = np.maximum((intervals / step).round(), 1) if may_skip else 1
    return step if np.abs(intervals / step - counts).max() <= 2 * _JITTER else None


def _neighbours(times: pd.Series, row: Any) -> str:
    return f"{times.iloc[row - 1]} is followed by {times.iloc[row]} in row {times.index[row]}"
