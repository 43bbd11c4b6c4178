"""A file's column of times, by the rules of `Sequences` and the user's format."""

import pandas as pd

from seqppl.data._times import FORMAT_ADVICE, read_formatted, read_times
from seqppl.data.tables._spelling import Spelling
from seqppl.runtime._arguments import warn

_SERIAL_FORMAT = "excel"
_SERIALS = 30_000, 60_000  # A spreadsheet's numbers for the days from 1982 to 2064.
_SERIAL_ORIGIN = pd.Timestamp(1899, 12, 30)
_LAST_SERIAL = 100_000


def as_times(text: pd.Series, spelling: Spelling) -> pd.Series:
    """Dates, periods or numbers. Nulls stay null."""
    layout = spelling.time_format
    if layout == _SERIAL_FORMAT:
        return _from_serials(text)
    if layout:
        return read_formatted(text, layout)
    if text.isna().all():
        return text
    try:
        times = read_times(text.dropna() if text.hasnans else text)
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


def _from_serials(text: pd.Series) -> pd.Series:
    """To the second, since the fractions of a day are rounded."""
    days = pd.to_numeric(text.astype("string").str.replace(",", "."), errors="coerce").astype(float)
    for row in text.index[text.notna() & ~days.between(0, _LAST_SERIAL)][:1]:
        raise ValueError(
            f"The time {text[row]!r} in column {text.name!r}, row {row}, is not a spreadsheet's "
            "number for a date, such as 45322."
        )
    return _SERIAL_ORIGIN + pd.to_timedelta((days * 86_400).round(), unit="s")
