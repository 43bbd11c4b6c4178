"""Times that a user asks about, and data that has a row with nothing observed at each of them."""

from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from seqppl.data._elapsed import later_times, unit_length
from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.data._times import read_times
from seqppl.data._values import is_frame, to_pandas
from seqppl.runtime._arguments import counted, listing, within_memory


class Asked(NamedTuple):
    """Times of the same kind as `own_times` gives, each with the position of its sequence."""

    sequence: Int[np.ndarray, " n"]
    times: pd.Series


def own_times(data: Sequences, unit: Any) -> pd.Series:
    """The data's times, as numbers, dates or durations that can be compared with others."""
    data.elapsed(unit)  # Which refuses data without times.
    if data._times is None:
        return pd.Series(np.zeros(0), name="time")
    return _comparable(data._times, unit)


def asked_at(data: Sequences, at: Any, unit: Any) -> Asked:
    """One time or several for every sequence, a list of them for each, or a frame with the ids."""
    own = own_times(data, unit)
    sequence, given = _from_frame(data, at) if is_frame(at) else _by_sequence("at", at, len(data))
    if not len(given):
        return Asked(sequence, own[:0])
    times = _comparable(given.rename("at"), unit)
    kinds = [x.dtype.kind if x.dtype.kind in "mM" else "f" for x in (times, own)]
    if kinds[0] != kinds[1]:
        example = f", such as {own.iloc[0]}" if len(own) else ""
        raise TypeError(f"at must hold times like the data's{example}, got {given.iloc[0]!r}.")
    if kinds[0] == "M" and times.dt.tz != own.dt.tz:
        zoned = times.dt.tz is not None and own.dt.tz is not None
        times = times.dt.tz_convert(own.dt.tz) if zoned else times.dt.tz_localize(own.dt.tz)
    return Asked(sequence, times.rename(own.name))


def asked_after(data: Sequences, after: Any, unit: Any) -> Asked:
    """So long after each sequence's last row: in the model's unit, or as durations."""
    sequence, given = _by_sequence("after", after, len(data))
    last = own_times(data, unit).take(data.layout.ends[sequence] - 1).reset_index(drop=True)
    return Asked(sequence, later_times(last, _in_units(given, unit), unit).rename(last.name))


def with_rows_at(data: Sequences, asked: Asked, unit: Any, repeats: bool = False) -> Sequences:
    """With a row at each time, which observes nothing and has the inputs of the row before it.

    A time before its sequence begins is left out. So is one that it has already, unless `repeats`.
    """
    times = pd.concat([own_times(data, unit), asked.times], ignore_index=True)
    sequence = np.concatenate([data.layout.sequence, asked.sequence])
    rank, size = pd.factorize(times, sort=True)[0], data.layout.size
    order = np.lexsort((rank, sequence))  # Among equal times, the data's own rows come first.
    new, sequence = order >= size, sequence[order]
    source = np.maximum.accumulate(np.where(new, -1, order))
    begun = source >= data.layout.starts[sequence]
    kept = begun & (repeats | ~new | (np.diff(rank[order], prepend=-1) != 0))
    parts = data._taken(source[kept])
    if "_rows" in parts:  # A new step has None for its label.
        parts["_rows"] = parts["_rows"].astype(object)
    for name in parts.keys() & {"_observations", "_labels", "_rows"}:
        parts[name] = _blanked(parts[name], new[kept])
    parts |= {"_times": times.take(order[kept]).reset_index(drop=True), "_listed": None}
    layout = Layout(np.bincount(sequence[kept], minlength=len(data)))
    refusal = "Rows were added to this data for a model in continuous time, so they are not even."
    longer = data._with(layout=layout, _frequency=None, _refusal=refusal, **parts)
    longer._protect()
    return longer


def _blanked(cells: np.ndarray, rows: np.ndarray) -> np.ndarray:
    numeric = cells.dtype.kind in "biuf"
    cells = cells.astype(float if numeric else object)
    cells[rows] = np.nan if numeric else None
    return cells


def _comparable(times: pd.Series, unit: Any) -> pd.Series:
    """Whole numbers stay whole, unless they spell dates."""
    times = read_times(times.reset_index(drop=True))
    moved = later_times(times, np.zeros(len(times)), unit)
    return times if moved.dtype.kind == "f" else moved.rename(times.name)


def _by_sequence(name: str, given: Any, count: int) -> tuple[Int[np.ndarray, " n"], pd.Series]:
    nested = isinstance(given, list | tuple) and any(map(pd.api.types.is_list_like, given))
    if nested and len(given) != count:
        raise ValueError(
            f"The data has {counted(count, 'sequence')}, but {name} has lists for {len(given)}."
        )
    if not nested and getattr(given, "ndim", 1) > 1:
        raise ValueError(f"{name} must be times, or a list that has those of each sequence.")
    parts = [
        list(x) if pd.api.types.is_list_like(x) else [x] for x in (given if nested else [given])
    ]
    values = pd.Series([x for part in parts for x in part], name=name)
    if values.isna().any():
        raise ValueError(f"{name} holds a missing time.")
    if nested:
        return np.repeat(np.arange(count), list(map(len, parts))), values
    within_memory(f"{name} with {len(values):,} times", 32 * count * len(values))
    places = np.tile(np.arange(len(values)), count)
    return np.repeat(np.arange(count), len(values)), values.take(places).reset_index(drop=True)


def _from_frame(data: Sequences, frame: Any) -> tuple[Int[np.ndarray, " n"], pd.Series]:
    frame, time = to_pandas(frame), getattr(data._times, "name", "time")
    ids = [] if data._ids is None else list(data._ids)
    if not {*ids, time} <= set(frame):
        raise ValueError(f"A frame of times needs the columns {listing([*ids, time])}.")
    if data._ids is None:
        return _by_sequence("at", frame[time], len(data))
    known, wanted = (pd.MultiIndex.from_frame(x) for x in (data._ids, frame[ids]))
    sequence = known.get_indexer(wanted)
    for row in np.flatnonzero((sequence < 0) | frame[time].isna().to_numpy())[:1]:
        fault = "names no sequence of the data" if sequence[row] < 0 else "has no time"
        raise ValueError(f"Row {frame.index[row]} of at {fault}.")
    order = np.argsort(sequence, kind="stable")
    return sequence[order], frame[time].take(order)


def _in_units(spans: pd.Series, unit: Any) -> Float[np.ndarray, " n"]:
    if spans.dtype.kind in "iuf" or not len(spans):
        numbers = spans.to_numpy(float)
    elif not isinstance(spans.iloc[0], str | timedelta | np.timedelta64):
        raise TypeError(f"after must hold numbers or durations, got {spans.iloc[0]!r}.")
    elif unit is None:
        raise ValueError('For after to be a duration, the model needs a unit, such as "day".')
    else:
        numbers = (pd.to_timedelta(spans) / unit_length(unit)).to_numpy(float)
    for row in np.flatnonzero(~np.isfinite(numbers) | (numbers < 0))[:1]:
        raise ValueError(f"after must be finite, and not negative, got {spans.iloc[row]}.")
    return numbers
