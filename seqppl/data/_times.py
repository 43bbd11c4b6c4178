"""Time columns: reading them from text, and finding the steps that they skip."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int
from pandas.tseries.api import guess_datetime_format

from seqppl.data._frequency import Frequency, as_offset, calendar_offset, dates_after, in_zone
from seqppl.data._packing import Layout

_JITTER = 0.1  # How far a reading may lie from its place on the grid, in steps.
_DAY = np.timedelta64(1, "D")
_IGNORE = 'To take each row as one step whatever its time, set gaps to "ignore".'
FORMAT_ADVICE = (
    "Write dates as 2024-01-31 13:00, or give their format (pandas.to_datetime, or --time-format "
    "on the command line)."
)
# pandas does not guess the formats of months and weeks.
_MONTHS = {"%b %Y", "%B %Y", "%b-%Y", "%Y %b", "%Y-%b", "%m/%Y", "%m.%Y", "%m-%Y", "%YM%m"}
_WEEK = r"^([0-9]{4})-?W([0-9]{2})$"
_QUARTER = r"[1-9][0-9]{3}[- :]?Q[1-4]|Q[1-4][- ]?[1-9][0-9]{3}"
_SHORT_YEAR = r"^(\d\d?([-/. ])(?:\d\d?|[A-Za-z]{3,9})\2)(\d\d)(?=$|[ ,T])"
_LAST_SHORT_YEAR = 2049  # strptime reads 50 to 68 as years to come, which few files mean.
_ZONE = r"(?::|\d[T ])\d{1,6}(?:\.\d*)? ?(?:Z|UTC|GMT|[+-]\d\d?:?\d{0,2})$"
_HOUR_24 = r"([T ])24((?::?00){0,2}(?:\.0*)?(?: ?[A-Z]+| ?[+-][\d:]+)?)$"
_SPACES = "\t-\r\x1c-\x1f\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_SAMPLES = 20
_Clock = tuple[np.ndarray, Callable[[pd.Series, np.ndarray], Any]]


def read_times(column: pd.Series) -> pd.Series:
    """A column that sorts as time does."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.cat.ordered and column.cat.categories.inferred_type == "string":
            return column
        column = column.astype(object).infer_objects()
    if column.dtype.kind == "f":
        _require_read(column, column.where(np.isfinite(column)), "is not finite.")
    if column.dtype != object and not pd.api.types.is_string_dtype(column):
        return column
    if pd.api.types.infer_dtype(column) in ("date", "datetime"):
        return _dates(column, None)
    text = _as_text(column)
    looks_iso = len(text) and _sample(text).str.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}").all()
    if looks_iso and not (dates := _dates(text, "ISO8601")).hasnans:
        return dates  # Most files need no more than this.
    return _read_text(_tidied(text))


def _read_text(text: pd.Series) -> pd.Series:
    looks_numeric = not _as_numbers(_sample(text)).hasnans
    if looks_numeric and not (numbers := _as_numbers(text)).hasnans and not _are_months(text):
        return read_times(numbers)
    if text.str.fullmatch(f"(?:{_QUARTER})").all():
        spelled = text.str.replace("[- :]", "", regex=True)
        spelled = spelled.str.replace(r"^(Q.)(.+)", r"\2\1", regex=True)
        return pd.Series(pd.PeriodIndex(spelled, freq="Q"), text.index, name=text.name)
    best, *others = sorted(_readings(text), key=lambda dates: dates.isna().sum())
    if best.isna().any():
        best = max(best, _as_numbers(text), key=lambda times: times.count())
        known = "written like the others" if best.count() else "in a known format"
        _require_read(text, best, f"is not a number or a date {known}. {FORMAT_ADVICE}")
    for other in others:
        if other.notna().all() and (other != best).any():
            row = (other != best).to_numpy().argmax()
            raise ValueError(
                f"The date {text.iloc[row]!r} in column {text.name!r}, row {text.index[row]}, "
                f"is ambiguous: it is {best.iloc[row]:%d %B %Y} or {other.iloc[row]:%d %B %Y}, "
                f"according to whether the day, the month or the year comes first. {FORMAT_ADVICE}"
            )
    return best


def _as_text(column: pd.Series) -> pd.Series:
    """Arrow searches a column of text many times faster than Python does."""
    return column.astype("string[pyarrow]").fillna("nan")


def _tidied(text: pd.Series) -> pd.Series:
    """Any space is a space, and a comma after the seconds is their decimal mark."""
    if text.str.contains(f"[{_SPACES}]|  |^ | $").any():
        text = text.str.replace(f"[ {_SPACES}]+", " ", regex=True).str.strip()
    if text.str.contains(",", regex=False).any():
        text = text.str.replace(r"(:\d\d:\d\d),(\d)", r"\1.\2", regex=True)
    return text


def _sample(text: pd.Series) -> pd.Series:
    return text.iloc[:: max(len(text) // _SAMPLES, 1)].astype(object)


def _as_numbers(text: pd.Series) -> pd.Series:
    return pd.to_numeric(text.astype(object), errors="coerce")


def read_formatted(column: pd.Series, layout: str) -> pd.Series:
    """Dates in a `strptime` format. Nulls stay null."""
    text = _as_text(column.dropna())
    try:
        pd.to_datetime("0", format=layout, errors="coerce")
    except (ValueError, re.error) as error:
        raise ValueError(f"{layout!r} is not a format such as %d/%m/%Y ({error}).") from None
    dates = _dates(text, layout)
    _require_read(text, dates, f"does not have the format {layout!r}.")
    return dates.reindex(column.index)


def _require_read(column: pd.Series, times: pd.Series, fault: str) -> None:
    for row in np.flatnonzero(times.isna())[:1]:
        raise ValueError(
            f"The time {str(column.iloc[row])!r} in column {column.name!r}, "
            f"row {column.index[row]}, {fault}"
        )


def _are_months(text: pd.Series) -> bool:
    """No number is written as 01.2024."""
    shaped = text.str.fullmatch(r"(?:0[1-9]|1[0-2])\.(?:19|20)\d\d")
    return bool(shaped.all() and text.str.startswith("0").any())


def _readings(text: pd.Series) -> list[pd.Series]:
    """The column as ISO 8601 dates, or else in each format that a sample of it may have."""
    if text.str.contains(r"^[0-9]{4}-?W").all():  # A week is read as its Monday.
        return [_dates(text.str.replace(_WEEK, r"\1-W\2-1", regex=True), "%G-W%V-%u")]
    sample = _sample(text)
    fitting = [x for x in ("ISO8601", *_guessed_formats(sample)) if _parsed(sample, x).count()]
    readings = {}
    for layout in fitting or ["ISO8601"]:
        readings[layout] = dates = _dates(text, layout)
        if layout == "ISO8601" and dates.notna().all():
            return [dates]
        if "%y" in layout:
            readings[layout] = dates.where(dates.dt.year <= _LAST_SHORT_YEAR)
    return _without_unlikely_years(readings)


def _guessed_formats(sample: pd.Series) -> list[str]:
    # pandas makes out a twelve-hour clock only from 1 to 11 in the morning, and no hour 24.
    sample = sample.str.replace(
        r"(?i)\d\d?((?::\d\d){1,2}(?:\.\d+)? ?)[AP]M", r"11\1AM", regex=True
    )
    sample = sample.str.replace(r"(?<![\d:])24(?=:00)", "23", regex=True)
    formats = set(_MONTHS)
    for date in set(sample):
        # Nor does it make out a year of two digits.
        whole = re.sub(_SHORT_YEAR, r"\g<1>2000", date)
        for day_first in (False, not whole[:4].isdigit()):
            with warnings.catch_warnings(action="ignore"):
                layout = guess_datetime_format(whole, dayfirst=day_first)
            if layout and whole != date:
                formats.add(re.sub(r"^%[dm](.)%[dm].%Y", r"%y\1%m\1%d", layout))
                layout = layout.replace("%Y", "%y")
            formats.add(layout or "%b %Y")
    return sorted(formats)


def _without_unlikely_years(readings: dict[str, pd.Series]) -> list[pd.Series]:
    """13/01/24 and 14/01/24 are a day apart, and not a year: the year is what changes least."""
    spans = {k: x.max() - x.min() for k, x in readings.items() if "%y" in k and x.notna().all()}
    year_last = [span for layout, span in spans.items() if not layout.startswith("%y")]
    unlikely = {k for k, span in spans.items() if year_last and span > max(year_last)}
    return [dates for layout, dates in readings.items() if layout not in unlikely]


def _dates(column: pd.Series, layout: str | None) -> pd.Series:
    """Null where an entry does not have the format. With a zone, the dates are in UTC."""
    in_utc = _parsed(column, layout)
    if layout in (None, "ISO8601"):
        known = _as_text(column[in_utc.notna().to_numpy()] if in_utc.hasnans else column)
        zoned = known.str.contains(_ZONE).to_numpy(bool)
        if zoned.any() and not zoned.all():
            raise ValueError(
                f"Column {column.name!r} mixes times with a zone ({known[zoned].iloc[0]}) and "
                f"without one ({known[~zoned].iloc[0]}). Give all of them a zone, or none."
            )
        has_zone = zoned.any()
    else:
        has_zone = "%z" in layout.lower() or _sample(column.dropna()).str.contains(_ZONE).any()
    return in_utc if has_zone else in_utc.dt.tz_localize(None)


def _parsed(column: pd.Series, layout: str | None) -> pd.Series:
    """In UTC. The hour 24:00, which pandas refuses, is the midnight that ends its day."""
    if (clock := column.isin(["now", "today"])).any():  # pandas would read the clock.
        column = column.mask(clock)
    dates = pd.to_datetime(column, format=layout, errors="coerce", utc=True)
    if layout is None or not (unread := dates.isna().to_numpy()).any():
        return dates
    rest = column[unread]
    if layout == "ISO8601":
        rest, hours = rest.str.replace(_HOUR_24, r"\g<1>23\2", regex=True), 1
    elif "%H" in layout:
        layout, hours = layout.replace("%H", "24").replace("%M", "00").replace("%S", "00"), 24
    else:
        return dates
    late = pd.to_datetime(rest, format=layout, errors="coerce", utc=True) + np.timedelta64(
        hours, "h"
    )
    places = np.argsort(np.argsort(unread, kind="stable"))
    return pd.concat([dates[~unread], late]).iloc[places] if late.count() else dates


def fill_gaps(
    times: pd.Series, first: Bool[np.ndarray, " N"]
) -> tuple[Int[np.ndarray, " N"], pd.Series, str | None]:
    """Each row's place once the skipped steps are put in, all the steps' times, and any warning.

    `times` rises within each sequence, and `first` marks where one begins. The step is the
    shortest interval between rows, and every other interval must be a multiple of it.
    """
    if first.all():
        return np.arange(len(times)), times, None
    ticks, advance = _clock(times)
    intervals = np.diff(ticks, prepend=ticks[0])
    inner = intervals[~first]
    shortest = inner[inner < 1.5 * inner.min()]
    step = shortest.mean()  # Rounding and jitter cancel, so that a long gap is counted right.
    if isinstance(times.dtype, pd.PeriodDtype):
        step = np.gcd.reduce(inner)  # Periods have no jitter, and each may be skipped.
    exact = np.where(first, 1, intervals / step)
    counts = exact.round()
    off = np.abs(exact - counts)
    if (rare := len(shortest) < 0.1 * len(inner)) or off.max() > _JITTER:
        offset = calendar_offset(times, first)
        if offset is not None:  # Such as each month's last business day.
            return np.arange(len(times)), times, None
        row = np.where(first, np.inf, exact).argmin() if rare else off.argmax()
        raise ValueError(
            f"The times in {times.name!r} are not evenly spaced: {_move(times, row)}. "
            f"Resample them, or use transitions.Continuous, which reads them. {_IGNORE}"
        )
    warning = None
    if counts.sum() > 2 * len(times) + 50:
        growth = (
            f"Filling the gaps in {times.name!r} turns {len(times):,} rows into "
            f"{counts.sum():,.0f} steps: {_move(times, counts.argmax())}."
        )
        if counts.sum() > 20 * len(times) + 1000:
            raise ValueError(f"{growth} Correct that time, or split the sequence there. {_IGNORE}")
        warning = f"{growth} {_IGNORE}"
    places = np.cumsum(counts.astype(int)) - 1
    before = np.searchsorted(places, np.arange(places[-1] + 1), side="right") - 1
    skipped = np.arange(len(before)) - places[before]
    filled = times.iloc[before].reset_index(drop=True)
    if (new := skipped > 0).any():
        offsets = skipped[new] * (intervals / counts)[before[new] + 1]
        if ticks.dtype.kind == "i":
            resolution = np.gcd.reduce(inner)
            offsets = (offsets / resolution).round().astype(np.int64) * resolution
        filled.iloc[np.flatnonzero(new)] = advance(filled[new], offsets)
    return places, filled, warning


def times_ahead(
    times: pd.Series, frequency: Frequency | None, layout: Layout, future: Layout
) -> pd.Series | None:
    """The times that follow each sequence's last, if they have a frequency or are evenly spaced."""
    periods = isinstance(times.dtype, pd.PeriodDtype)
    if not layout.size or not layout.lengths.all() or times.isna().any():
        return None
    if not periods and times.dtype.kind not in "iufmM":
        return None
    offset = as_offset(frequency) if frequency else calendar_offset(times, layout.step == 0)
    if offset is not None:
        pairs = zip(times.iloc[layout.ends - 1], future.lengths, strict=True)
        first, *others = (dates_after(last, offset, count) for last, count in pairs)
        return pd.Series(first.append(others), name=times.name)
    ticks, advance = _clock(times)
    intervals = np.diff(ticks, prepend=ticks[0])[layout.step > 0]
    step = np.sort(intervals)[len(intervals) // 2] if len(intervals) else 0
    if step <= 0 or np.abs(intervals / step - 1).max() > (0 if periods else 2 * _JITTER):
        if not periods:
            return None
        step = times.dt.freq.n
    last = times.iloc[layout.ends[future.sequence] - 1].reset_index(drop=True)
    return pd.Series(advance(last, (future.step + 1) * step), name=times.name, dtype=times.dtype)


def _move(times: pd.Series, row: Any) -> str:
    return f"{times.iloc[row - 1]} is followed by {times.iloc[row]} in row {times.index[row]}"


def _clock(times: pd.Series) -> _Clock:
    """The times as numbers that regular readings space evenly, and how to add such numbers."""
    if isinstance(times.dtype, pd.CategoricalDtype):
        codes, kind = times.cat.codes.to_numpy(int), times.dtype
        return codes, lambda t, n: pd.Categorical.from_codes(t.cat.codes + n, dtype=kind)
    if isinstance(times.dtype, pd.PeriodDtype):
        return times.astype("int64").to_numpy(), _later_periods
    if times.dtype.kind in "iuf":
        return _compact_dates(times) or _numbers(times)
    if times.dtype.kind not in "mM":
        raise TypeError(f"Column {times.name!r} must hold numbers or dates, not {times.dtype}.")
    if times.dtype.kind == "M":
        local = times.dt.tz_localize(None).to_numpy()
        if not np.ptp(local - local.astype("M8[D]")):
            return _calendar(times)
    unit = np.timedelta64(1, times.dt.unit)
    return times.astype("int64").to_numpy(), lambda t, n: t + n * unit


def _later_periods(periods: pd.Series, ticks: np.ndarray) -> Any:
    """Periods of 15 minutes are numbered by the minute, but adding 1 to one adds 15."""
    ordinals = periods.astype("int64").to_numpy() + ticks
    return pd.PeriodIndex.from_ordinals(ordinals, freq=periods.dt.freq).array


def _numbers(times: pd.Series) -> _Clock:
    numbers = times.to_numpy(float if times.dtype.kind == "f" else np.int64)
    # Fourteen digits, so that a step after 0.2 is 0.3.
    digits = 13 - int(np.log10(np.abs(numbers).max())) if times.dtype.kind == "f" else 0
    return numbers, lambda t, n: (t + n).round(max(digits, 0)).astype(t.dtype)


def spelled_dates(times: pd.Series) -> pd.Series | None:
    """The dates that numbers such as 202312 and 20231231 spell, if they all do."""
    width = len(str(int(times.max())))
    if width not in (6, 8, 10, 12, 14) or (times % 1 != 0).any():
        return None
    years, rest = np.divmod(times.to_numpy(np.int64), 10 ** (width - 4))
    if years.min() < 1700 or years.max() > 2199:
        return None
    dates = _read_compact(times, _compact_format(times))
    if dates.isna().any():
        if width == 6 and np.ptp(years) and rest.min() >= 1 and rest.max() <= 53:
            raise ValueError(
                f"The times in {times.name!r} look like years and weeks, which do not count "
                f"evenly from one year to the next. Write each week's first day. {_IGNORE}"
            )
        return None
    return dates


def _compact_format(times: pd.Series) -> str:
    return "%Y%m%d%H%M%S"[: len(str(int(times.max()))) - 2]


def _read_compact(numbers: pd.Series, layout: str) -> pd.Series:
    return _dates(_as_text(numbers.astype("int64")), layout)


def _compact_dates(times: pd.Series) -> _Clock | None:
    """Numbers that spell dates are counted as dates: after 202312 comes 202401."""
    if (dates := spelled_dates(times)) is None:
        return None
    (ticks, advance), layout = _clock(dates), _compact_format(times)

    def later(numbers: pd.Series, offsets: np.ndarray) -> np.ndarray:
        text = pd.DatetimeIndex(advance(_read_compact(numbers, layout), offsets)).strftime(layout)
        return text.astype("int64").astype(numbers.dtype).array

    return ticks, later


def _calendar(times: pd.Series) -> _Clock:
    """Months and local days differ in length, so count them."""
    month_ends = times.dt.is_month_end.all()
    monthly = month_ends or times.dt.day.nunique() == 1
    day, unit = 31 if month_ends else int(times.dt.day.iloc[0]), "M" if monthly else "D"

    def later(start: pd.Series, counts: np.ndarray) -> Any:
        local, tick = start.dt.tz_localize(None).to_numpy(), np.array(1, f"m8[{unit}]")
        moved = local.astype(f"M8[{unit}]") + counts * tick
        days = moved.astype("M8[D]")
        if monthly:
            days = np.minimum(days + (day - 1) * _DAY, (moved + tick).astype("M8[D]") - _DAY)
        return in_zone(pd.DatetimeIndex(days + (local - local.astype("M8[D]"))), times.dt.tz).array

    return times.dt.tz_localize(None).to_numpy().astype(f"M8[{unit}]").astype(np.int64), later
