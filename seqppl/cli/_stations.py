"""A file of sensor readings, long or wide, as a frame with a column for each station."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from seqppl.cli._files import open_table
from seqppl.data._frames import require_values
from seqppl.data._times import read_times
from seqppl.data.tables._cells import Kind
from seqppl.data.tables._table import Table, likeness
from seqppl.runtime._arguments import listing, warn

_ADVICE = "Name the stations' columns with --observe or, in a long file, their ids with --by."
_TIME_NAMES = "time", "timestamp", "date", "datetime"
_MOST_SLIPS = 0.05  # The largest share of a station's rows in which its name may be misspelt.
_COUNTER = "RECORD"  # A TOA5 logger numbers its rows in this column.


def read_stations(path: Path, options: argparse.Namespace) -> pd.DataFrame:
    named = [x for x in (options.time, options.by, *(options.observe or ())) if x]
    table = open_table(path, options, named)
    for flag in "time", "by", "observe":
        table.require(getattr(options, flag), f"--{flag}")
    rest = [name for name in dict.fromkeys(table.names) if name not in named]
    times, rest = _times(table, options.time, rest)
    by, observe = _stations(table, times, [x for x in rest if x not in ("", _COUNTER)], options)
    table.require(observe, "--observe")
    numbers = pd.DataFrame({name: table.numbers(name, _ADVICE).astype(float) for name in observe})
    keys = [times] if by is None else [times, _names(table.text(by), times)]
    if options.resample:
        numbers = numbers.groupby([_rounded(times, options.resample), *keys[1:]]).mean()
    else:
        numbers = numbers.set_index(keys)
        for row in times.index[numbers.index.duplicated()][:1]:
            raise ValueError(
                f"The time {times[row]} in row {row} is a repeat. In a long file, name the "
                "stations' column with --by. If the clocks went back, write the times with their "
                "offsets, or in UTC. To average repeats, give --resample, such as 1h."
            )
    if by is None:
        return numbers.sort_index()
    wide = numbers[observe[0]].unstack().rename_axis(columns=None)
    if wide.shape[1] > 1 and len(numbers) < 1.5 * len(wide) and not options.resample:
        raise ValueError(
            "The stations seldom read at the same time. Give --resample, such as 1h or 10min."
        )
    return wide


def _times(table: Table, time: str | None, rest: list[str]) -> tuple[pd.Series, list[str]]:
    """The times, and the columns that remain. An unnamed date may have its hour apart."""
    clock = None
    if time is None:
        clocks = [name for name in rest if table.holds_clock(name)]
        time = _time_column(table, rest, clocks)
        if clocks and not table.text(time).str.contains(":", na=False).any():
            clock = clocks[0]
    times = table.times(time, clock).rename(time or "time")
    require_values(times.to_frame(), "a time")
    return read_times(times), [name for name in rest if name not in (time, clock)]


def _time_column(table: Table, names: list[str], clocks: list[str]) -> str:
    """The first that holds dates, or else one that is named as times are, or else the first."""
    if not names:
        raise ValueError("There is no column left for the times. Name it with --time.")
    dated = [name for name in names if name not in clocks and table.kind(name) is Kind.DATE]
    if dated or clocks:
        return [*dated, *clocks][0]
    named = [name for name in names if name] or names
    for name in named:
        if name.lower() in _TIME_NAMES:
            return name
    if not table.text(named[0]).is_unique and len(table.names) > 3:
        raise ValueError(f"Say which column holds the times with --time: {listing(names)}.")
    return named[0]


def _stations(
    table: Table, times: pd.Series, rest: list[str], options: argparse.Namespace
) -> tuple[str | None, list[str]]:
    """The column of the stations' names, if the file is long, and the columns of readings."""
    by, words = options.by, [name for name in rest if _all_words(table, name)]
    if by is None and times.duplicated().mean() > 0.25:
        by = _names_column(table, times, words, rest)
    elif by is None and words and len(options.observe or set(rest) - set(words)) == 1:
        by = words[0]  # Each station keeps its own times.
    observe = options.observe or [name for name in rest if name not in (by, *words)]
    if not observe:
        raise ValueError(f"No column holds readings. The columns are {listing(table.names)}.")
    if not options.observe and (unread := [name for name in words if name != by]):
        warn(f"Left out, as it holds no numbers: {listing(unread)}.")
    if by is not None and len(observe) != 1:
        raise ValueError(
            f"Say which one column holds the readings with --observe: {listing(observe)}."
        )
    return by, observe


def _names(names: pd.Series, times: pd.Series) -> pd.Series:
    """A rare spelling that only fills a station's gaps is a slip. Any other is another station."""
    require_values(names.to_frame(), "a station's name")
    counts = names.value_counts()
    spellings = counts.index.to_series()
    for _, (usual, *others) in spellings.groupby(likeness(spellings)):
        if not others:
            continue
        rows = names.isin([usual, *others])
        if counts[others].sum() <= max(1, _MOST_SLIPS * rows.sum()) and times[rows].is_unique:
            warn(f"{listing(others)} in column {names.name!r} is taken to be {usual!r}.")
            names = names.mask(rows, usual)
        else:
            warn(
                f"The names {listing([usual, *others])} in column {names.name!r} are spelled "
                "differently, and so are different stations."
            )
    return names


def _all_words(table: Table, name: str) -> bool:
    """A column with a number among its words is a station's, and those words are errors."""
    if table.kind(name) is not Kind.WORD:
        return False
    return not table.text(name).str.match(r"[+-]?[.,]?\d", na=False).any()


def _names_column(table: Table, times: pd.Series, words: list[str], rest: list[str]) -> str | None:
    """The first that tells the rows of one time apart: words, or about as many values as rows."""
    most = times.value_counts().max()
    few = [name for name in rest if table.text(name).nunique() <= 2 * most]
    for name in [*words, *few]:
        if pd.MultiIndex.from_arrays([times, table.text(name)]).duplicated().mean() < 0.25:
            return name
    return None


def _rounded(times: pd.Series, step: str) -> pd.Series:
    dated = times.dtype.kind == "M"
    try:
        if dated:
            with warnings.catch_warnings(action="ignore"):  # pandas frowns on 1H and 1d.
                if (size := pd.Timedelta(step)) >= pd.Timedelta(1, "ms"):
                    return times.dt.round(size)
        elif times.dtype.kind in "iuf" and float(step) > 0:
            rounded = (times / float(step)).round() * float(step)
            if np.isfinite(rounded).all():
                return rounded
    except (ValueError, OverflowError):
        pass
    example = "such as 1h or 10min" if dated else "above 0, for times that are numbers"
    raise ValueError(f"--resample must be a step {example}, got {step!r}.")
