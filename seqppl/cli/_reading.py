"""The sequences that the flags describe."""

import argparse
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from seqppl import datasets
from seqppl.data._arguments import as_steps
from seqppl.data._chronology import only_dates, ranks_within
from seqppl.data._csv import read_table
from seqppl.data._frames import order, select
from seqppl.data._numerals import MISSING, Numerals
from seqppl.data._sequences import Sequences
from seqppl.data._times import read_formatted
from seqppl.runtime._arguments import listing, warn


def read(options: argparse.Namespace, family: str) -> Sequences:
    observe, time, by = options.observe, options.time, options.by
    if family in ("categorical", "ordinal") and len(observe or ()) > 1:
        raise ValueError(f"--family {family} takes one --observe column.")
    if options.file is None:
        frame, observe, time = datasets.earthquakes(), observe or ["count"], time or "year"
        numerals = Numerals(".", ",", False)
    else:
        frame, observe, numerals = _file(options, family)
    if time is not None:
        select(frame, time, "--time")
        frame[time] = spelled_times(frame[time], options.time_format, numerals)
    elif options.time_format:
        raise ValueError("--time-format needs --time COLUMN.")
    else:
        data = Sequences.from_frame(
            _by_its_dates(frame, by or [], observe), observations=observe, by=by
        )
        lines = frame.index[order(len(frame), select(frame, by, "--by"), None, False).source]
        return data._with(_rows=data._in_time(lines.to_numpy(object)))
    data = Sequences.from_frame(frame, observations=observe, by=by, time=time, gaps=options.gaps)
    return as_steps(data)


def _by_its_dates(frame: pd.DataFrame, by: list[str], observe: list[str]) -> pd.DataFrame:
    """The file's one column of dates as its index, if the rows are not in that order.

    Dates that repeat and go both ways, as in sites listed one after another, order nothing.
    """
    dates = only_dates(frame.drop(columns=[*by, *observe]))
    sequences = [frame[x].to_numpy() for x in by] or np.zeros(len(frame))
    if dates is None or (ranks := ranks_within(dates, sequences)) is None:
        return frame
    rows = frame.set_axis(pd.to_timedelta(ranks))  # Only their order matters.
    own = rows.index.to_series().groupby(sequences)
    if own.is_monotonic_increasing.all():
        return frame
    one_way = own.is_monotonic_increasing | own.is_monotonic_decreasing
    return rows if (one_way | (own.nunique() == own.size())).all() else frame


def _file(options: argparse.Namespace, family: str) -> tuple[pd.DataFrame, list[str], Numerals]:
    time, by, decimal = options.time, options.by or [], options.decimal
    keys = [*by, *filter(None, [time])]
    frame, numerals = read_table(
        options.file, options.encoding, [*(options.observe or ()), *keys], decimal
    )
    blank = frame.isna().all(axis=1)
    if blank.any() and time is None:
        warn(f"Line {blank.idxmax()} is blank, and was skipped. For a missing step, write NA.")
    frame = frame[~blank].copy()
    select(frame, options.by, "--by")
    select(frame, time, "--time")
    observe = options.observe or _only_column(frame, [*keys, ""], family)
    select(frame, observe, "--observe")
    for name in by:
        warn_of_lookalikes(frame[name])
    for name in observe:
        frame[name] = (_symbols if family == "categorical" else numerals.plain)(frame[name])
    return frame, observe, numerals


def _only_column(frame: pd.DataFrame, taken: list[Any], family: str) -> list[str]:
    left = [name for name in frame.columns if name not in taken]
    if left and all_numbers(left):
        raise ValueError(f"The first line holds {left[0]}, not a name. Add a header above it.")
    if len(left) != 1:
        raise ValueError(f"Say which column to model with --observe: {listing(frame.columns)}.")
    if frame.shape[1] == 1 and family != "categorical":
        cells = frame[left[0]][~frame[left[0]].isin(MISSING)]
        above = cells[~cells.str.match(r"\W?[.,]?\d").astype(bool).cummax()]
        if 0 < len(above) < len(cells) and above.iloc[-1][0].isalpha():
            raise ValueError(
                f"Line {above.index[-1]} holds {above.iloc[-1]!r}, which is not a number. If it is "
                "the header, below a title, name it with --observe."
            )
    return left


def all_numbers(names: Iterable[str]) -> bool:
    return bool(pd.to_numeric(pd.Series(names, dtype=object), errors="coerce").notna().all())


def spelled_times(column: pd.Series, layout: str | None, numerals: Numerals) -> pd.Series:
    """Dates in the given format, or numbers with commas made plain. The rest is `read_times`'s."""
    if layout:
        return read_formatted(column, layout)
    text = column.dropna().astype(str)
    commas = text.str.contains(",").any() and text.str.fullmatch(r"[+-]?[\d.,]+").all()
    return numerals.plain(column) if commas else column


def warn_of_lookalikes(column: pd.Series) -> None:
    ids = column.dropna().drop_duplicates().astype(str)
    keys = ids.str.normalize("NFKC").str.casefold().str.rstrip(".")
    for row in keys.index[keys.duplicated()][:1]:
        first = (keys == keys[row]).idxmax()
        warn(
            f"The ids {ids[first]!r} (row {first}) and {ids[row]!r} (row {row}) in column "
            f"{column.name!r} are spelled differently, and so are different sequences."
        )


def _symbols(column: pd.Series) -> pd.Series:
    """Whole numbers, if that is all they are, so that 10 sorts after 9."""
    known = column.mask(column.isin(MISSING))
    if known.dropna().astype(str).str.fullmatch(r"0|-?[1-9]\d{0,14}").all():
        return pd.to_numeric(known)
    return known.mask(column == "None", "None")  # Among words, it is one: None, Mild, Severe.
