"""Any column of times as numbers that regular readings space evenly, and the way back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, Real

from seqppl.data._calendars import calendar_of
from seqppl.data._days_of_month import BUSINESS_DAYS, Days
from seqppl.data._frequency import in_zone
from seqppl.data._times import as_spelled, spelled_dates

First = Bool[np.ndarray, " N"]
"""True for the row that begins each sequence."""
Rows = Int[np.ndarray, " n"]

_HOUR, _DAY = np.timedelta64(1, "h"), np.timedelta64(1, "D")
_TWO_WEEKS = 14 * _DAY
_DRIFT = 3 * _HOUR  # How far a daily reading's time of day may stray, as on a market's half day.
_FEWEST_SESSIONS = 5  # In so many, a time of day that never occurs is a break, and not a gap.


class Clock(NamedTuple):
    """`ticks` has a number for each row. `later(rows, ticks)` gives times so far after them."""

    ticks: Real[np.ndarray, " N"]
    later: Callable[[Rows, np.ndarray], Any]


def clock_of(times: pd.Series, first: First) -> Clock:
    if isinstance(times.dtype, pd.CategoricalDtype):
        codes, kind = times.cat.codes.to_numpy(int), times.dtype
        return Clock(codes, lambda rows, n: pd.Categorical.from_codes(codes[rows] + n, dtype=kind))
    if isinstance(times.dtype, pd.PeriodDtype):
        return _periods(times)
    if times.dtype.kind in "iuf":
        return _compact_dates(times, first) or _numbers(times)
    if times.dtype.kind not in "mM":
        raise TypeError(f"Column {times.name!r} must hold numbers or dates, not {times.dtype}.")
    unit = np.timedelta64(1, times.dt.unit)
    plain = Clock(times.astype("int64").to_numpy(), lambda rows, n: times.array[rows] + n * unit)
    intervals = _intervals(plain.ticks, first)
    if times.dtype.kind == "m" or not len(intervals) or intervals.min() <= 0:
        return plain
    local = (times if times.dt.tz is None else times.dt.tz_localize(None)).to_numpy()
    if intervals.min() * unit >= _DAY - _DRIFT:
        found = _by_day(local, times.dt.tz, first, _are_multiples(intervals))
    else:
        found = _business_hours(local, times.dt.tz, first) if np.ptp(intervals) else None
    if found is None and times.dt.tz is not None and not _are_multiples(intervals):
        found = _wall_clock(local, times.dt.tz, first)
    return found or plain


def _intervals(ticks: np.ndarray, first: First) -> np.ndarray:
    return np.diff(ticks)[~first[1:]]


def _are_multiples(intervals: np.ndarray) -> bool:
    """Whether all are whole multiples of the shortest."""
    return bool(intervals.min() > 0 and not (intervals % intervals.min()).any())


def _periods(periods: pd.Series) -> Clock:
    """Periods of 15 minutes are numbered by the minute, but adding 1 to one adds 15."""
    ordinals, freq = periods.astype("int64").to_numpy(), periods.dt.freq
    return Clock(
        ordinals, lambda rows, n: pd.PeriodIndex.from_ordinals(ordinals[rows] + n, freq=freq).array
    )


def _numbers(times: pd.Series) -> Clock:
    numbers = times.to_numpy(float if times.dtype.kind == "f" else np.int64)
    # Fourteen digits, so that a step after 0.2 is 0.3.
    digits = 13 - int(np.log10(np.abs(numbers).max() or 1)) if times.dtype.kind == "f" else 0

    def later(rows: Rows, ticks: np.ndarray) -> Any:
        return (times.iloc[rows] + ticks).round(max(digits, 0)).astype(times.dtype).array

    return Clock(numbers, later)


def _compact_dates(times: pd.Series, first: First) -> Clock | None:
    """Numbers that spell dates are counted as dates: after 202312 comes 202401."""
    if (dates := spelled_dates(times)) is None:
        return None
    clock = clock_of(dates, first)
    return Clock(clock.ticks, lambda rows, n: as_spelled(clock.later(rows, n), times))


def _in_zone(local: np.ndarray, zone: Any) -> Any:
    return in_zone(pd.DatetimeIndex(local), zone).array


def _by_day(local: np.ndarray, zone: Any, first: First, is_even: bool) -> Clock | None:
    """For readings at one time of day. Months and local days differ in length, so count them."""
    hours = local - local.astype("M8[D]")
    usual = hours[first][first.cumsum() - 1]
    days = (local - usual + 12 * _HOUR).astype("M8[D]")
    drift = np.abs(local - usual - days).max()
    if drift > _DRIFT or (drift and is_even) or _intervals(days.astype(np.int64), first).min() < 1:
        return None
    readings = [days]
    if str(zone) == "UTC" and usual.min() >= 10 * _HOUR:
        readings.append(days + 1)  # East of Greenwich, a local midnight is the day before in UTC.
    found = [(*calendar_of(x, first), x) for x in readings]
    calendar, _, days = min(found, key=lambda x: x[1])

    def later(rows: Rows, counts: np.ndarray) -> Any:
        return _in_zone(local[rows] + (calendar.later(rows, counts) - days[rows]), zone)

    return Clock(calendar.ticks, later)


def _wall_clock(local: np.ndarray, zone: Any, first: First) -> Clock | None:
    """Readings at 0:00, 6:00, 12:00 and 18:00 stay even on the days when the clocks change."""
    ticks = local.astype(np.int64)
    if not _are_multiples(_intervals(ticks, first)):
        return None
    return Clock(ticks, lambda rows, n: _in_zone(local[rows] + n, zone))


def _business_hours(local: np.ndarray, zone: Any, first: First) -> Clock | None:
    """For readings through each business day. Their nights and weekends are no steps."""
    days = local.astype("M8[D]")
    sessions, hours = np.sort(pd.unique(days.view(np.int64))).view("M8[D]"), local - days
    if not _intervals(days, first).any():  # No sequence has a night to skip.
        return None
    if (weekmask := _working_week(sessions, hours)) is None or not _share_hours(days, hours):
        return None
    if not _are_multiples(intervals := _intervals(local.astype(np.int64), first)):
        return None
    winter = np.zeros(len(days), "m8[h]")
    if str(zone) == "UTC" and len(sessions) >= _FEWEST_SESSIONS:
        winter[_in_winter(days, hours)] = _HOUR
    hours = hours - winter
    slots, step = np.unique(hours), intervals.min().astype(hours.dtype)
    if ((slots - slots[0]) % step).any():
        return None
    if len(slots) * step == _DAY and sessions[-1] - sessions[0] < _TWO_WEEKS:
        return None  # One lost weekend among readings round the clock is an outage.
    if len(sessions) < _FEWEST_SESSIONS:
        slots = np.arange(slots[0], slots[-1] + 1, step)
    ticks = np.busday_count(sessions[0], days, weekmask) * len(slots) + slots.searchsorted(hours)

    def later(rows: Rows, counts: np.ndarray) -> Any:
        session, slot = np.divmod(ticks[rows] + counts, len(slots))
        day = np.busday_offset(sessions[0], session, weekmask=weekmask)
        return _in_zone(day + slots[slot] + winter[rows], zone)

    return Clock(ticks, later)


def _share_hours(days: Days, hours: np.ndarray) -> bool:
    """Whether a usual day's readings span most of the hours, unlike recordings at any hour."""
    by_day = pd.Series(hours).groupby(days)
    return bool(2 * (by_day.max() - by_day.min()).median() >= np.ptp(hours))


def _in_winter(days: Days, hours: np.ndarray) -> Bool[np.ndarray, " N"]:
    """In UTC, a market that keeps summer time opens and closes an hour later in winter."""
    weeks = (days.astype(np.int64) + 4) // 7  # From Sunday, when the clocks change.
    by_week = pd.Series(hours).groupby(weeks)
    opens_late = by_week.min() >= hours.min() + _HOUR
    closes_early = by_week.max() <= hours.max() - _HOUR
    winter, summer = opens_late & ~closes_early, closes_early & ~opens_late
    if not (opens_late | closes_early).all() or not (winter.any() and summer.any()):
        return np.zeros(len(days), bool)
    # A week of only a few readings shows neither, and goes with its neighbour.
    return winter.astype(float).where(winter | summer).ffill().bfill()[weeks].to_numpy() > 0


def _working_week(sessions: Days, hours: np.ndarray) -> str | None:
    """The days of the week that have readings, if the others are skipped.

    Nights alone may be gaps, as in an animal's track, unless the hours are pandas' business hours.
    """
    if weekmask := calendar_of(sessions, np.arange(len(sessions)) == 0)[0].weekmask:
        return weekmask
    nine_to_five = hours.min() == 9 * _HOUR and hours.max() == 16 * _HOUR
    is_hourly = nine_to_five and not (hours % _HOUR).any()
    return BUSINESS_DAYS if is_hourly and np.is_busday(sessions).all() else None
