"""Time columns, read from text and from numbers that spell dates."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

IGNORE_GAPS = 'To take each row as one step whatever its time, set gaps to "ignore".'
FORMAT_ADVICE = (
    "Write dates as 2024-01-31 13:00, or give their format (pandas.to_datetime, or --time-format "
    "on the command line)."
)
# pandas does not guess the formats of months and weeks.
_MONTHS = {"%b %Y", "%B %Y", "%b-%Y", "%Y %b", "%Y-%b", "%m/%Y", "%m.%Y", "%m-%Y", "%YM%m"}
_STATA = {"%d%b%Y", "%d%b%Y %H:%M:%S"}
_WEEK = r"^([0-9]{4})-?W([0-9]{2})$"
_QUARTER = r"[1-9][0-9]{3}[- :]?[Qq][1-4]|Q[1-4][- ]?[1-9][0-9]{3}"
_SHORT_YEAR = r"^(\d\d?([-/. ])(?:\d\d?|[A-Za-z]{3,9})\2)(\d\d)(?=$|[ ,T])"
_LAST_SHORT_YEAR = 2049  # strptime reads 50 to 68 as 2050 to 2068, which few files mean.
_ZONE = r"(?::|\d[T ])\d{1,6}(?:\.\d*)? ?(?:Z|UTC|GMT|[+-]\d\d?:?\d{0,2})$"
_HOUR_24 = r"([T ])24((?::?00){0,2}(?:\.0*)?(?: ?[A-Z]+| ?[+-][\d:]+)?)$"
_SPACES = "\t-\r\x1c-\x1f\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_SAMPLES = 20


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
        spelled = text.str.replace("[- :]", "", regex=True).str.upper()
        spelled = spelled.str.replace(r"^(Q.)(.+)", r"\2\1", regex=True)
        return pd.Series(pd.PeriodIndex(spelled, freq="Q"), text.index, name=text.name)
    best, *others = sorted(_readings(text), key=lambda dates: dates.isna().sum())
    if best.isna().any():
        best = max(best, _as_numbers(text), key=lambda times: times.count())
        known = "written like the others" if best.count() else "in a known format"
        fault = f"is not a number or a date {known}."
        if best.hasnans and _has_doubtful_century(text.iloc[best.isna().argmax()]):
            fault = "has a year of two digits, which may lie in this century or the last."
        _require_read(text, best, f"{fault} {FORMAT_ADVICE}")
    for other in others:
        if other.notna().all() and (other != best).any():
            row = (other != best).to_numpy().argmax()
            raise ValueError(
                f"The date {text.iloc[row]!r} in column {text.name!r}, row {text.index[row]}, "
                f"is ambiguous: it is {best.iloc[row]:%d %B %Y} or {other.iloc[row]:%d %B %Y}, "
                f"according to whether the day, the month or the year comes first. {FORMAT_ADVICE}"
            )
    return best


def _has_doubtful_century(date: str) -> bool:
    found = re.match(_SHORT_YEAR, date)
    return found is not None and _LAST_SHORT_YEAR % 100 < int(found[3]) < 69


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
    return _without_unlikely_years(readings) or [_dates(text, "ISO8601")]


def _guessed_formats(sample: pd.Series) -> list[str]:
    # pandas makes out a twelve-hour clock only from 1 to 11 in the morning, and no hour 24.
    sample = sample.str.replace(
        r"(?i)\d\d?((?::\d\d){1,2}(?:\.\d+)? ?)[AP]M", r"11\1AM", regex=True
    )
    sample = sample.str.replace(r"(?<![\d:])24(?=:00)", "23", regex=True)
    formats = _MONTHS | _STATA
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
    """A short year must come last. A reading with the year first can only make that ambiguous."""
    year_first = [dates for layout, dates in readings.items() if layout.startswith("%y")]
    others = [dates for layout, dates in readings.items() if not layout.startswith("%y")]
    complete = [dates for dates in others if not dates.hasnans]
    if not complete:
        return others
    return others + [x for x in year_first if not x.hasnans and _is_plausible(x, complete)]


def _is_plausible(year_first: pd.Series, others: list[pd.Series]) -> bool:
    """Whether the dates may begin with their year, although few files write them so.

    That reading is ruled out only by evidence: it spreads the dates over more years, and it either
    disorders the rows or leaves a year between days that each have several readings.
    """
    span = year_first.max() - year_first.min()
    if (
        span <= max(dates.max() - dates.min() for dates in others)
        or year_first.dt.is_month_start.all()
        or year_first.dt.is_month_end.all()
        or 2 * _rows_out_of_order(year_first) < min(map(_rows_out_of_order, others))
    ):
        return True
    if year_first.dt.normalize().nunique() < year_first.nunique():
        return False
    order = year_first.argsort().to_numpy()
    return any(dates.iloc[order].is_monotonic_increasing for dates in others)


def _rows_out_of_order(dates: pd.Series) -> int:
    changes = dates.diff()
    return int(min((changes < pd.Timedelta(0)).sum(), (changes > pd.Timedelta(0)).sum()))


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
        rest, hours = rest.astype(object).str.replace(_HOUR_24, r"\g<1>23\2", regex=True), 1
    elif "%H" in layout:
        layout, hours = layout.replace("%H", "24").replace("%M", "00").replace("%S", "00"), 24
    else:
        return dates
    late = pd.to_datetime(rest, format=layout, errors="coerce", utc=True)
    if not late.count():
        return dates
    places = np.argsort(np.argsort(unread, kind="stable"))
    return pd.concat([dates[~unread], late + np.timedelta64(hours, "h")]).iloc[places]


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
                f"evenly from one year to the next. Write each week's first day. {IGNORE_GAPS}"
            )
        return None
    return dates


def _compact_format(times: pd.Series) -> str:
    return "%Y%m%d%H%M%S"[: len(str(int(times.max()))) - 2]


def _read_compact(numbers: pd.Series, layout: str) -> pd.Series:
    return _dates(_as_text(numbers.astype("int64")), layout)


def as_spelled(dates: Any, numbers: pd.Series) -> Any:
    """The reverse of `spelled_dates(numbers)`, for any dates. Hours may count up to 24."""
    dates, layout = pd.DatetimeIndex(dates), _compact_format(numbers)
    hour = 10 ** (len(layout) - 8) if "%H" in layout else 0
    counts_to_24 = hour and (numbers // hour % 100 == 24).any()
    late = (dates == dates.normalize()) & bool(counts_to_24)
    text = dates.where(~late, dates - pd.Timedelta(days=1)).strftime(layout)
    return (text.astype("int64") + late * 24 * hour).astype(numbers.dtype).array
