"""The sequences that the flags describe."""

import argparse

import numpy as np
import pandas as pd

from seqppl import datasets
from seqppl.cli._files import open_table
from seqppl.data._arguments import as_steps
from seqppl.data._chronology import only_dates, ranks_within
from seqppl.data._frames import order, select
from seqppl.data._sequences import Sequences
from seqppl.runtime._arguments import listing

_ADVICE = "Correct it or, for a column of symbols, give --family categorical."


def read(options: argparse.Namespace, family: str) -> Sequences:
    observe, time, by = options.observe, options.time, options.by
    if family in ("categorical", "ordinal") and len(observe or ()) > 1:
        raise ValueError(f"--family {family} takes one --observe column.")
    if options.time_format and time is None:
        raise ValueError("--time-format needs --time COLUMN.")
    if options.file is None:
        frame, observe, time = datasets.earthquakes(), observe or ["count"], time or "year"
        select(frame, time, "--time")
    else:
        frame, observe = _file(options, family)
    if time is None:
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


def _file(options: argparse.Namespace, family: str) -> tuple[pd.DataFrame, list[str]]:
    """The rows by their lines in the file, and the names of the observed columns."""
    time, by, symbols = options.time, options.by or [], family == "categorical"
    table = open_table(options.file, options, [*(options.observe or ()), *by, time])
    table.require(by, "--by")
    table.require(time, "--time")
    observe = options.observe or [table.only_column([*by, time], symbols)]
    if observe == [None]:
        raise ValueError(f"Say which column to model with --observe: {listing(table.names)}.")
    table.require(observe, "--observe")
    if time is None:
        table.warn_of_blank_lines()
        frame = table.written()  # A column of dates may order the rows.
    else:
        frame = table.times(time).to_frame()
    for name in by:
        frame[name] = table.ids(name)
    for name in observe:
        frame[name] = table.symbols(name) if symbols else table.numbers(name, _ADVICE)
    return frame, observe
