"""Rows that carry dates, but are listed newest first or shuffled, put in order of time."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from seqppl.data._packing import Layout
from seqppl.data._times import read_times

_KINDS = "date", "datetime", "datetime64", "period", "timedelta", "timedelta64"
_NAMES = "year", "time", "date", "timestamp"  # Other numbers in an index only label the rows.
_DATE = re.compile(r"\d{4}([-/]\d|[- ]?Q)|\d\d?[-/. ](\w+[-/. ])?\d{4}|[A-Za-z]{3}[\w ,]* \d{4}")
_GLANCE = 1000
Ranks = Int[np.ndarray, " N"]
"""Each row's place among the different times, and -1 where it has none."""


def dates_in(values: pd.Index | pd.Series) -> pd.Series | None:
    """The values, if they are dates or durations, as such or as text."""
    if not len(values) or values.dtype.kind in "biuf":
        return None
    known = pd.Series(values.array, name=values.name).dropna()
    spelled = len(known) and isinstance(known.iloc[0], str) and _DATE.match(known.iloc[0])
    if spelled or pd.api.types.infer_dtype(values) in _KINDS:
        with suppress(ValueError):
            times = read_times(known)  # 1.2024 may be a number.
            return None if times.dtype.kind in "iuf" else times.reindex(range(len(values)))
    return None


def ranks_of_index(index: pd.Index) -> Ranks | None:
    """If the index, or just one of its levels, holds times."""
    levels = map(index.get_level_values, range(index.nlevels))
    found = [times for level in levels if (times := _times_in(level)) is not None]
    return pd.factorize(found[0], sort=True)[0] if len(found) == 1 else None


def _times_in(level: pd.Index) -> pd.Series | None:
    if level.dtype.kind in "iuf" and str(level.name).lower() in _NAMES and level.is_unique:
        return pd.Series(level)
    return dates_in(level)


def order_of_entries(given: dict[str, list[Any]], layout: Layout) -> Int[np.ndarray, " N"] | None:
    """The row of each step, by the first index of times that its sequence has. None if in order."""
    labels: dict[int, pd.Index] = {}
    own_ranks: dict[int, Ranks] = {}
    # Labels are absent when a model predicts, so they must not order the steps that it learns from.
    parts = [x for name, x in given.items() if name != "labels"] or list(given.values())
    for i, indexes in enumerate(zip(*map(_indexes, parts), strict=True)):
        for index in (x for x in indexes if x is not None):
            if isinstance(index, pd.DatetimeIndex) and index.is_monotonic_increasing:
                break
            if (own := ranks_of_index(index)) is not None:
                own_ranks[i], labels[i] = own, index
                break
    if not labels:
        return None
    ranks = layout.step.copy()
    for i, own in own_ranks.items():
        ranks[layout.starts[i] : layout.ends[i]] = own
    return time_order(ranks, layout, lambda row: labels[layout.sequence[row]][layout.step[row]])


def _indexes(entries: list[Any]) -> list[Any]:
    """Dates as text are read all at once, which is quicker, and shows which number is the day."""
    found: list[Any] = [
        x.index if isinstance(x, pd.Series | pd.DataFrame) else None for x in entries
    ]
    if len(found) < 2 or any(x is None or x.inferred_type != "string" for x in found):
        return found
    if (dates := dates_in(found[0].append(found[1:]))) is None:
        return found
    whole, ends = pd.Index(dates), np.cumsum([len(x) for x in found])
    return [whole[end - len(x) : end] for x, end in zip(found, ends, strict=True)]


def order_of_frame(
    frame: pd.DataFrame, rows: Int[np.ndarray, " N"], layout: Layout
) -> Int[np.ndarray, " N"] | None:
    """The same for the frame's `rows`, when no column is named as the time.

    A column of dates may date something other than the steps. So it counts only if it is the one
    column of dates, and never rises within a sequence.
    """
    if (ranks := ranks_of_index(frame.index)) is None:
        # Text is slow to read as dates, and the first rows mostly settle that the order stands.
        for some in rows[:_GLANCE], rows:
            if (found := _ranks_of_column(frame.iloc[some], layout.sequence[: len(some)])) is None:
                continue
            if ((np.diff(found) > 0) & (layout.step[1 : len(some)] > 0)).any():
                return None
        return None if found is None else time_order(found, layout, lambda row: row)
    return time_order(ranks[rows], layout, lambda row: frame.index[rows[row]])


def _ranks_of_column(frame: pd.DataFrame, sequence: Int[np.ndarray, " N"]) -> Ranks | None:
    if (dates := only_dates(frame)) is None:  # In a panel, the index's years repeat.
        dates = only_dates(frame.index.to_frame(index=False))
    return None if dates is None else ranks_within(dates, sequence)


def ranks_within(dates: pd.Series, sequences: Any) -> Ranks | None:
    """A row without a date stays beside its neighbour. None if most rows have no date."""
    ranks = pd.Series(pd.factorize(dates, sort=True)[0]).where(dates.notna().to_numpy())
    if 2 * ranks.count() <= len(ranks):
        return None
    return ranks.groupby(sequences).ffill().groupby(sequences).bfill().fillna(0).to_numpy(int)


def only_dates(frame: pd.DataFrame) -> pd.Series | None:
    """The frame's column of dates, if it has just one."""
    found = (dates_in(column) for _, column in frame.items() if column.dtype.kind != "m")
    columns = [dates for dates in found if dates is not None]
    if not columns:  # Numbers that are named "time" may as well count down to something.
        named = (x for name, x in frame.items() if str(name).lower() in set(_NAMES) - {"time"})
        columns = [pd.to_numeric(column, errors="coerce") for column in named]
    return columns[0] if len(columns) == 1 else None


def time_order(
    ranks: Ranks, layout: Layout, label: Callable[[int], Any]
) -> Int[np.ndarray, " N"] | None:
    """Rows of one time keep their order or, in a sequence that is newest first, are reversed."""
    sequence, dated = layout.sequence, ranks >= 0
    known = Layout(np.bincount(sequence[dated], minlength=len(layout.lengths)))
    falls, rises = (_moves(ranks[dated], known, sign)[sequence] for sign in (-1, 1))
    if not falls.any():
        return None
    steps = np.where(falls, -layout.step, layout.step)
    order = np.lexsort((steps, np.where(falls, ranks, 0), sequence))
    repeated = (np.diff(ranks[order], prepend=-2) == 0) & (layout.step > 0)
    for step in np.flatnonzero(falls & (~dated[order] | (repeated & rises)))[:1]:
        fault = f"{label(order[step])} is repeated" if dated[order[step]] else "one is missing"
        raise ValueError(
            f"The times in the index of sequence {sequence[step]} are out of order, and {fault}, "
            "so the order of the steps is unknown. Mend the times, split the rows into their "
            "sequences or, to take them as they stand, use reset_index(drop=True)."
        )
    return order


def _moves(ranks: Ranks, layout: Layout, sign: int) -> Bool[np.ndarray, " S"]:
    """Whether time ever goes that way from one row of a sequence to the next."""
    return layout.totals((np.sign(np.diff(ranks, prepend=0)) == sign) & (layout.step > 0)) > 0


def time_of_reading(reading: Any, latest: Any) -> Any:
    """The date of a frame's row, or else `latest`. A stream cannot go back in time."""
    time = reading.name if isinstance(reading, pd.Series) else None
    if not isinstance(time, date | pd.Period) or pd.isna(time):
        return latest
    if latest is not None and time < latest:
        raise ValueError(
            f"The reading of {time} comes after that of {latest}. Give the readings oldest first, "
            "as sort_index() lists them, or call reset() to begin another sequence."
        )
    return time
