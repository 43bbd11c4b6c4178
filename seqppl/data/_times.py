"""Time columns: reading them from text, and finding the steps that they skip."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int
from pandas.tseries.api import guess_datetime_format

_JITTER = 0.1  # How far a reading may lie from its place on the grid, in steps.
_IGNORE = 'To take each row as one step whatever its time, set gaps to "ignore".'


def read_times(column: pd.Series) -> pd.Series:
    """A column that sorts as time does."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.cat.ordered and column.cat.categories.inferred_type == "string":
            return column
        column = column.astype(object)
    if column.dtype != object and not pd.api.types.is_string_dtype(column):
        return column
    if pd.api.types.infer_dtype(column) in ("date", "datetime"):
        return _dates(column, None)
    text = column.astype(str).str.strip()
    numbers = pd.to_numeric(text, errors="coerce")
    if numbers.notna().all():
        return numbers
    best, *others = sorted(_readings(text), key=lambda dates: dates.isna().sum())
    if best.isna().any():
        best = max(best, numbers, key=lambda times: times.count())
        row = best.isna().to_numpy().argmax()
        raise ValueError(
            f"The time {text.iloc[row]!r} in column {column.name!r}, row {column.index[row]}, is "
            "not a number or a date written like the others. Write dates as 2024-01-31 13:00."
        )
    for other in others:
        if other.notna().all() and (other != best).any():
            row = (other != best).to_numpy().argmax()
            raise ValueError(
                f"The date {text.iloc[row]!r} in column {column.name!r}, row {column.index[row]}, "
                "is ambiguous: the day or the month may come first. Write dates as 2024-01-31, "
                "or give their format (pandas.to_datetime, or --time-format on the command line)."
            )
    return best


def _readings(text: pd.Series) -> list[pd.Series]:
    """The column as ISO 8601 dates, or else in each format that its first entries may have."""
    iso = _dates(text, "ISO8601")
    if iso.notna().all():
        return [iso]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        formats = {
            guess_datetime_format(date, dayfirst=day_first and not date[:4].isdigit())
            for date in text.iloc[:: max(len(text) // 20, 1)]
            for day_first in (False, True)
        }
    return [iso, *(_dates(text, layout) for layout in sorted(filter(None, formats)))]


def _dates(column: pd.Series, layout: str | None) -> pd.Series:
    in_utc = pd.to_datetime(column, format=layout, errors="coerce", utc=True)
    known = column[in_utc.notna()].astype(str)
    zoned = known.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)$")
    if zoned.any() and not zoned.all():
        raise ValueError(
            f"Column {column.name!r} mixes times with a zone ({known[zoned].iloc[0]}) and "
            f"without one ({known[~zoned].iloc[0]}). Give all of them a zone, or none."
        )
    return in_utc if zoned.any() else in_utc.dt.tz_localize(None)


def fill_gaps(
    times: pd.Series, first: Bool[np.ndarray, " N"]
) -> tuple[Int[np.ndarray, " N"], pd.Series]:
    """Each row's place once the skipped steps are put in, and the times of all the steps.

    `times` rises within each sequence, and `first` marks where one begins. The step is the
    shortest interval between rows, and every other interval must be a multiple of it.
    """
    if first.all():
        return np.arange(len(times)), times
    ticks, advance = _clock(times)
    intervals = np.diff(ticks, prepend=ticks[0])
    inner = intervals[~first]
    shortest = np.sort(inner[inner < 1.5 * inner.min()])
    step = shortest[len(shortest) // 2]
    counts = np.where(first, 1, intervals / step)
    off = np.abs(counts - counts.round()) > _JITTER
    if off.any() or len(shortest) < 0.1 * len(inner):
        usual = np.median(inner)
        row = np.where(first, -1, np.abs(np.log(np.where(first, usual, intervals) / usual)))
        raise ValueError(
            f"The times in {times.name!r} are not evenly spaced: "
            f"{_move(times, (off if off.any() else row).argmax())}. Resample them. {_IGNORE}"
        )
    if counts.sum() > 20 * len(times) + 1000:
        raise ValueError(
            f"Filling the gaps in {times.name!r} would turn {len(times):,} rows into "
            f"{counts.sum():,.0f} steps: {_move(times, counts.argmax())}. Correct that time, or "
            f"split the sequence there. {_IGNORE}"
        )
    places = np.cumsum(counts.round().astype(int)) - 1
    before = np.searchsorted(places, np.arange(places[-1] + 1), side="right") - 1
    skipped = np.arange(len(before)) - places[before]
    filled = times.iloc[before].reset_index(drop=True)
    if skipped.any():
        filled[skipped > 0] = advance(filled[skipped > 0], skipped[skipped > 0] * step)
    return places, filled


def _move(times: pd.Series, row: Any) -> str:
    return f"{times.iloc[row - 1]} is followed by {times.iloc[row]} in row {times.index[row]}"


def _clock(times: pd.Series) -> tuple[np.ndarray, Callable[[pd.Series, np.ndarray], Any]]:
    """The times as numbers that regular readings space evenly, and how to add such numbers."""
    if isinstance(times.dtype, pd.CategoricalDtype):
        codes, kind = times.cat.codes.to_numpy(int), times.dtype
        return codes, lambda t, n: pd.Categorical.from_codes(t.cat.codes + n, dtype=kind)
    if isinstance(times.dtype, pd.PeriodDtype):
        return times.astype("int64").to_numpy(), lambda t, n: t + n
    if times.dtype.kind in "iuf":
        numbers = times.to_numpy(float if times.dtype.kind == "f" else np.int64)
        return numbers, lambda t, n: (t + n).astype(t.dtype)
    if times.dtype.kind not in "mM":
        raise TypeError(f"Column {times.name!r} must hold numbers or dates, not {times.dtype}.")
    if times.dtype.kind == "M" and times.dt.time.nunique() == 1:
        return _calendar(times)
    unit = np.timedelta64(1, times.dt.unit)
    return times.astype("int64").to_numpy(), lambda t, n: t + n * unit


def _calendar(times: pd.Series) -> tuple[np.ndarray, Callable[[pd.Series, np.ndarray], Any]]:
    """Months and local days differ in length, so count them."""
    month_ends = times.dt.is_month_end.all()
    if month_ends or times.dt.day.nunique() == 1:
        day = 31 if month_ends else int(times.dt.day.iloc[0])
        ticks = times.dt.year * 12 + times.dt.month
        offset = lambda n: pd.DateOffset(months=n, day=day)  # noqa: E731
    else:
        ticks = (times.dt.tz_localize(None) - pd.Timestamp(0).as_unit("s")).dt.days
        offset = lambda n: pd.DateOffset(days=n)  # noqa: E731
    return ticks.to_numpy(), lambda t, n: [a + offset(int(b)) for a, b in zip(t, n, strict=True)]
