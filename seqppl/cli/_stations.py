"""A CSV of sensor readings, long or wide, as a frame with a column for each station."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from seqppl.cli._files import open_table
from seqppl.data._frames import require_values, select
from seqppl.data._times import read_formatted, read_times
from seqppl.data.tables._numerals import MISSING
from seqppl.data.tables._table import all_numbers
from seqppl.runtime._arguments import listing, warn

_CLOCK = r"\d\d?:\d\d(:\d\d)?( ?[AaPp][Mm])?"
_SERIALS = 30_000, 60_000  # A spreadsheet's numbers for the days from 1982 to 2064.


def read_stations(path: Path, options: argparse.Namespace) -> pd.DataFrame:
    flags = {"--time": options.time, "--by": options.by, "--observe": options.observe}
    named = [x for x in (options.time, options.by, *(options.observe or ())) if x]
    file = open_table(path, options, named)
    table, joined = file.written(), False
    for flag, names in flags.items():
        select(table, names, flag)
    if table.columns[0][:1].isdigit() and all_numbers(table.columns[1:]):
        raise ValueError(f"The first line holds {table.columns[0]}, not a name. Add a header.")
    time, by = options.time, options.by
    rest = [name for name in dict.fromkeys(table.columns) if name not in named]
    if time is None:
        time, rest = _time_column(table, rest)
        for name in [name for name in rest if _all_match(table[name], _CLOCK)][:1]:
            if _all_match(table[time], r"[^:]*"):  # The date and the hour, apart.
                table = table.assign(**{time: table[time] + " " + table[name]})
                rest.remove(name)
                joined = True
    rest = [name for name in rest if name]
    words = [name for name in rest if _all_words(table[name])]
    if by is None and table[time].duplicated().mean() > 0.25:
        by = _names_column(table, time, words, rest)
    elif by is None and words and len(options.observe or set(rest) - set(words)) == 1:
        by = words[0]  # Each station keeps its own times.
    observe = options.observe or [name for name in rest if name not in (by, *words)]
    if not observe:
        raise ValueError(f"No column holds readings. The columns are {listing(table.columns)}.")
    if not options.observe and (unread := [name for name in words if name != by]):
        warn(f"Left out, as it holds no numbers: {listing(unread)}.")
    if by is not None and len(observe) != 1:
        raise ValueError(
            f"Say which one column holds the readings with --observe: {listing(observe)}."
        )
    require_values(table[[time]], "a time")
    advice = "Name the stations' columns with --observe or, in a long file, their ids with --by."
    numbers = pd.DataFrame(index=table.index)
    file.require(observe, "--observe")
    for name in observe:
        numbers[name] = file.numbers(name, advice).astype(float)
    times = table[time] if joined else file.times(time)
    if joined and options.time_format:
        times = read_formatted(times, options.time_format)
    times = read_times(times.rename(time or "time"))
    if times.dtype.kind in "if" and times.between(*_SERIALS).all():
        warn(
            f"The times in {times.name!r}, such as {times.iloc[0]}, are read as plain numbers. If "
            "they are a spreadsheet's dates, save them as dates, so that hours and seasons count."
        )
    keys = [times] if by is None else [times, table[by]]
    if by is not None:
        require_values(table[[by]], "a station's name")
        file.ids(by)
    if options.resample:
        numbers = numbers.groupby([_rounded(times, options.resample), *keys[1:]]).mean()
    else:
        numbers = numbers.set_index(keys)
        for row in table.index[numbers.index.duplicated()][:1]:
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


def _all_match(column: pd.Series, pattern: str) -> bool:
    return bool(column.count() and column.dropna().str.fullmatch(pattern).all())


def _time_column(table: pd.DataFrame, names: list[str]) -> tuple[str, list[str]]:
    """The first that looks like dates, or else the first of all; and the others."""
    if not names:
        raise ValueError("There is no column left for the times. Name it with --time.")
    cells = pd.DataFrame(select(table, names, "--time")).head(20).fillna("").astype(str)
    pattern = r"\d[-/.]\d\d?[-/.]\d|\d:\d\d"
    dated = [name for name in names if cells[name].str.contains(pattern).mean() > 0.5]
    dated.sort(key=lambda name: _all_match(cells[name], _CLOCK))
    time = (dated or [name for name in names if name] or names)[0]
    if not dated and not table[time].is_unique and len(table.columns) > 3:
        raise ValueError(f"Say which column holds the times with --time: {listing(names)}.")
    return time, [name for name in names if name != time]


def _all_words(column: pd.Series) -> bool:
    """But for a unit after a number, such as `3 °C`, which is to be an error."""
    known = column[~column.isin([None, *MISSING])].dropna()
    return bool(len(known) and not known.str.match(r"[+\-\u2212]?[\d.,]").any())


def _names_column(table: pd.DataFrame, time: str, words: list[str], rest: list[str]) -> str | None:
    """The first that tells the rows of one time apart: words, or about as many values as rows."""
    most = table[time].value_counts().max()
    few = [name for name in rest if table[name].nunique() <= 2 * most]
    return next((x for x in [*words, *few] if table.duplicated([time, x]).mean() < 0.25), None)
