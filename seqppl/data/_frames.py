"""A frame's rows put in order, one per step."""

from collections.abc import Hashable
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from seqppl.data._chronology import order_of_frame
from seqppl.data._frequency import Frequency, own_frequency
from seqppl.data._gaps import fill_gaps
from seqppl.data._packing import Layout
from seqppl.data._times import read_times
from seqppl.data._values import plain_array
from seqppl.runtime._arguments import listing


class Ordered(NamedTuple):
    """`source` is each step's position in the frame, or -1 where it fills a gap.

    `Sequences` keeps the last four under the same names.
    """

    source: Int[np.ndarray, " N"]
    lengths: Int[np.ndarray, " S"]
    ids: pd.DataFrame | None
    times: pd.Series | None
    listed: Int[np.ndarray, " N"] | None = None
    frequency: Frequency | None = None
    refusal: str | None = None
    warning: str | None = None

    def take(self, columns: pd.DataFrame) -> pd.DataFrame:
        columns = columns.reset_index(drop=True)
        if np.array_equal(self.source, np.arange(len(columns))):
            return columns
        return columns.reindex(self.source).reset_index(drop=True)


def select(frame: pd.DataFrame, names: Any, role: str, copy: bool = True) -> pd.DataFrame | None:
    """The columns, or levels of the index, that an argument names."""
    if names is None:
        return None
    several = isinstance(names, list | tuple | pd.Index | np.ndarray)
    wanted = list(names) if several else [names]
    if not wanted or not all(isinstance(name, Hashable) for name in wanted):
        raise TypeError(f"{role} must be a column name or a list of them, got {names!r}.")
    if len(set(wanted)) < len(wanted):
        raise ValueError(f"{role} names a column twice: {listing(wanted)}.")
    columns = {}
    for name in wanted:
        if (count := list(frame.columns).count(name)) > 1:
            raise ValueError(f"There are {count} columns named {name!r}. Rename them.")
        if not count and name not in frame.index.names:
            close = get_close_matches(str(name), map(str, frame.columns), 1)
            raise ValueError(
                f"There is no column {name!r} for {role}. The columns are "
                f"{listing(frame.columns)}." + (f" Did you mean {close[0]!r}?" if close else "")
            )
        columns[name] = plain_array(frame[name] if count else frame.index.get_level_values(name))
    return pd.DataFrame(columns, index=frame.index, copy=copy)


def select_one(frame: pd.DataFrame, name: Any, role: str) -> pd.DataFrame | None:
    columns = select(frame, name, role)
    if columns is not None and columns.shape[1] > 1:
        raise ValueError(f"{role} must be one column, got {listing(columns.columns)}.")
    return columns


def require_values(columns: pd.DataFrame, role: str) -> None:
    for row, column in np.argwhere(columns.isna().to_numpy())[:1]:
        raise ValueError(
            f"Column {columns.columns[column]!r} is empty in row {columns.index[row]}, and {role} "
            "cannot be missing. Fill it in or drop the row."
        )


def steps_of(
    frame: pd.DataFrame, by: pd.DataFrame | None, time: pd.DataFrame | None, fill: bool
) -> Ordered:
    """`order`, with what the index knows: its frequency and, if no time is named, its dates."""
    index = frame.index
    if time is not None:
        if time.columns[0] not in frame.columns and own_frequency([index]):
            ordered = order(len(frame), by, time, False)
            if _skips_no_row(ordered):
                return ordered._replace(frequency=own_frequency([index]))
        return order(len(frame), by, time, fill)
    ordered = order(len(frame), by, None, False)
    layout = Layout(ordered.lengths)
    if (by_time := order_of_frame(frame, ordered.source, layout)) is not None:
        ordered = ordered._replace(source=ordered.source[by_time], listed=layout.step[by_time])
    if not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        return ordered
    return ordered._replace(
        times=pd.Series(index[ordered.source], name=index.name or "time"),
        frequency=own_frequency([index]) if _skips_no_row(ordered) else None,
    )


def _skips_no_row(ordered: Ordered) -> bool:
    jumps = np.flatnonzero(np.abs(np.diff(ordered.source)) != 1) + 1
    return bool(np.isin(jumps, ordered.lengths.cumsum()).all())


def order(rows: int, by: pd.DataFrame | None, time: pd.DataFrame | None, fill: bool) -> Ordered:
    """Sequences in the order that they first appear, and each one's rows in order of time."""
    sequence = _sequence_numbers(rows, by)
    times, rank = None, np.arange(rows)
    if time is not None and rows:
        require_values(time, "a time")
        times = read_times(time.iloc[:, 0])
        rank = _ranks(times)
    first = _begins_run(sequence)
    source = np.arange(rows)
    is_ordered = _rises(sequence[first]) and bool((first[1:] | (rank[1:] > rank[:-1])).all())
    refusal = warning = None
    if not is_ordered:
        source = _sorted_rows(sequence, rank)
        sequence, rank = sequence[source], rank[source]
        first = _begins_run(sequence)
    starts = np.flatnonzero(first)
    ids = None if by is None else by.iloc[source[starts]].reset_index(drop=True)
    if times is not None and not is_ordered:
        if (repeated := ~first & ~_begins_run(rank)).any():
            refusal = _repeats(times.iloc[source], source, repeated, by is not None)
            source = _ties_in_order(source, rank, sequence, repeated)
        times = times.iloc[source]
    if times is not None:
        if fill and refusal is None:
            try:
                places, times, warning = fill_gaps(times, first)
            except ValueError as error:
                refusal = str(error)
        if len(times) > rows:
            spread = np.full(len(times), -1)
            spread[places] = source
            source, starts = spread, places[starts]
        times = times.reset_index(drop=True)
    lengths = np.diff(starts, append=len(source)) if rows else np.zeros(int(by is None), int)
    return Ordered(source, lengths, ids, times, refusal=refusal, warning=warning)


def _sequence_numbers(rows: int, by: pd.DataFrame | None) -> Int[np.ndarray, " N"]:
    """Each row's sequence, counted in the order that they first appear."""
    if by is None:
        return np.zeros(rows, int)
    require_values(by, "the id of a sequence")
    sequence = pd.factorize(by.iloc[:, 0])[0]
    for i in range(1, by.shape[1]):
        codes, found = pd.factorize(by.iloc[:, i])
        sequence = pd.factorize(sequence * len(found) + codes)[0]
    return sequence


def _ranks(times: pd.Series) -> np.ndarray:
    """Numbers that sort as the times do."""
    if times.dtype.kind in "mM":
        return times.astype("int64").to_numpy()
    return times.to_numpy() if times.dtype.kind in "iuf" else pd.factorize(times, sort=True)[0]


def _begins_run(values: np.ndarray) -> Bool[np.ndarray, " N"]:
    """Whether each value differs from the one before it."""
    return np.append(np.ones(len(values[:1]), bool), values[1:] != values[:-1])


def _rises(values: np.ndarray) -> bool:
    return bool((values[1:] > values[:-1]).all())


def _sorted_rows(sequence: Int[np.ndarray, " N"], rank: np.ndarray) -> Int[np.ndarray, " N"]:
    """Most frames list each sequence's rows in order of time, which saves a sort."""
    source = np.argsort(sequence, kind="stable")
    falls = (rank[source[1:]] < rank[source[:-1]]) & (np.diff(sequence[source]) == 0)
    return np.lexsort((rank, sequence)) if falls.any() else source


def _repeats(
    times: pd.Series, source: np.ndarray, repeated: Bool[np.ndarray, " N"], has_ids: bool
) -> str:
    """Why the rows are not steps. Many repeats far apart are several sequences, for any model."""
    row = repeated.argmax()
    message = (
        f"The time {times.iloc[row]} is repeated in column {times.name!r}, in rows "
        f"{times.index[row - 1]} and {times.index[row]}. Drop or merge the repeats, name "
        "the column of ids (`by`, or --by) if they belong to different sequences, or name "
        "no time column, to take the rows as they stand."
    )
    apart = repeated & (np.diff(source, prepend=0) > 1)
    if not has_ids and apart.sum() >= max(10, len(source) / 10):
        raise ValueError(message)
    return message


def _ties_in_order(
    source: np.ndarray, rank: np.ndarray, sequence: np.ndarray, repeated: Bool[np.ndarray, " N"]
) -> Int[np.ndarray, " N"]:
    """Rows of one time keep their order or, in a sequence that is newest first, are reversed."""
    later = ~repeated & (np.diff(sequence, prepend=-1) == 0)
    moves = np.diff(source, prepend=0) * later
    rises, falls = (np.bincount(sequence, x) > 0 for x in (moves > 0, moves < 0))
    return source[
        np.lexsort((np.where((falls & ~rises)[sequence], -source, source), rank, sequence))
    ]


def tidy(*groups: dict[Any, Any]) -> pd.DataFrame:
    """A name that is taken gains an underscore, so that no column of the user's is lost."""
    columns: dict[Hashable, Any] = {}
    for group in groups:
        for name, values in group.items():
            while name in columns:
                name = f"{name}_"
            columns[name] = values
    return pd.DataFrame(columns)
