"""A file's column of times, by the rules of `Sequences` and the user's format."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from seqppl.data._times import FORMAT_ADVICE, read_formatted, read_times
from seqppl.data.tables._arrays import Cells, converted, encoded, matches, sample
from seqppl.data.tables._spelling import Spelling
from seqppl.runtime._arguments import warn

_CLOCK = r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d)?"
_SERIAL_FORMAT = "excel"
_SERIALS = 30_000, 60_000  # A spreadsheet's numbers for the days from 1982 to 2064.
_SERIAL_ORIGIN = pd.Timestamp(1899, 12, 30)
_LAST_SERIAL = 100_000


def as_times(cells: Cells, lines: pd.Index, name: str, spelling: Spelling) -> pd.Series:
    """Dates, periods or numbers. Nulls stay null."""
    text, layout = cells.to_pandas().set_axis(lines).rename(name), spelling.time_format
    if layout == _SERIAL_FORMAT:
        return _from_serials(text)
    if layout:
        return read_formatted(text, layout)
    if cells.null_count == len(cells):
        return text
    if (dates := _iso_dates(cells)) is not None:
        return dates.set_axis(lines).rename(name)
    known = text.dropna() if text.hasnans else text
    try:
        times = _by_day_and_clock(cells.drop_null())
        times = read_times(known) if times is None else pd.Series(times, known.index, name=name)
    except ValueError as error:
        option = spelling.option("time_format", "%d/%m/%Y")
        advice = f"Write dates as 2024-01-31 13:00, or give their format, such as {option}."
        raise ValueError(str(error).replace(FORMAT_ADVICE, advice)) from None
    if times.dtype.kind in "if" and times.between(*_SERIALS).all():
        warn(
            f"The times in {text.name!r}, such as {times.iloc[0]}, are read as plain numbers. If "
            f"they are a spreadsheet's dates, give {spelling.option('time_format', 'excel')}."
        )
    return times.reindex(text.index)


def _iso_dates(cells: Cells) -> pd.Series | None:
    """The dates, if all are in the strict ISO 8601 that Arrow reads ten times as fast as pandas."""
    for kind in pa.timestamp("us"), pa.timestamp("us", "UTC"):
        with suppress(pa.ArrowInvalid):
            sample(cells).cast(kind)  # Arrow is slow to refuse a whole column.
            dates = pd.Series(converted(cells, kind), copy=False)
            return dates.dt.tz_localize(kind.tz) if kind.tz else dates
    return None


def _by_day_and_clock(cells: Cells) -> np.ndarray | None:
    """Many moments share few days and few times of day, so each of those is read only once."""
    if not matches(sample(cells), f"^[^:]+ {_CLOCK}$").all():
        return None
    parts = pc.list_flatten(pc.split_pattern(cells, " ", max_splits=1, reverse=True))
    if len(parts) != 2 * len(cells):
        return None
    different_parts, codes = encoded(parts)
    day, clock = codes.reshape(-1, 2).T
    is_clock = matches(different_parts, f"^{_CLOCK}$")
    if not is_clock[clock].all() or is_clock[day].any():
        return None
    different = different_parts.to_pandas()
    try:
        days = read_times(different[~is_clock])
    except ValueError:
        return None  # The whole column gives the message, with the right row.
    if days.dtype.kind != "M":
        return None
    clocks = different[is_clock].str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
    hours = pd.to_timedelta(clocks).dt.as_unit(days.dt.unit)
    starts, spans = (x.reindex(different.index).to_numpy() for x in (days, hours))
    return starts[day] + spans[clock]


def _from_serials(text: pd.Series) -> pd.Series:
    """To the second, since the fractions of a day are rounded."""
    days = pd.to_numeric(text.astype("string").str.replace(",", "."), errors="coerce").astype(float)
    for row in text.index[text.notna() & ~days.between(0, _LAST_SERIAL)][:1]:
        raise ValueError(
            f"The time {text[row]!r} in column {text.name!r}, row {row}, is not a spreadsheet's "
            "number for a date, such as 45322."
        )
    return _SERIAL_ORIGIN + pd.to_timedelta((days * 86_400).round(), unit="s")
