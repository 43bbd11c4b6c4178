"""Arguments that hold one entry per sequence, checked and joined end to end."""

from collections.abc import Hashable, Mapping, Set
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int, Shaped

from seqppl.data._sets import with_state_sets
from seqppl.data._values import is_frame, to_array, to_pandas
from seqppl.runtime._arguments import counted, listing


def entries_of(name: str, argument: Any) -> list[Any]:
    """An outer list means sequences; anything else is one sequence."""
    entries = list(argument) if isinstance(argument, list | tuple) else [argument]
    if name == "labels" and _holds_paths(argument):
        entries = list(argument)
    for i, entry in enumerate(entries):
        if entry is None and name == "labels":
            continue
        sized = hasattr(entry, "__len__") or hasattr(entry, "nnz")
        if (
            isinstance(entry, str | bytes | Mapping | set)
            or not sized
            or getattr(entry, "ndim", 1) == 0
        ):
            raise TypeError(
                f"{name} must be a list with one entry per sequence, but entry {i} is "
                f"{entry!r:.40}. For a single sequence, wrap it in a list: [[...]]."
                + (
                    " For the letters of a string, use list(text)."
                    if isinstance(entry, str)
                    else ""
                )
            )
    return entries


def _holds_paths(labels: Any) -> bool:
    """A list is no label, so a column of lists can only be one path for each sequence."""
    column = isinstance(labels, pd.Series | np.ndarray) and labels.ndim == 1
    return column and isinstance(next(iter(labels), None), list | np.ndarray)


def length_of(entry: Any) -> int:
    return entry.shape[0] if hasattr(entry, "shape") else len(entry)


def common_lengths(given: dict[str, list[Any]]) -> Int[np.ndarray, " S"]:
    if not given:
        raise ValueError("There is no data: give observations, inputs or labels.")
    (leader, entries), *others = given.items()
    lengths = [0 if entry is None else length_of(entry) for entry in entries]
    for name, entries in others:
        if len(entries) != len(lengths):
            raise ValueError(
                f"{leader} has {counted(len(lengths), 'sequence')}, but {name} has {len(entries)}."
            )
        for i, entry in enumerate(entries):
            if entry is not None and length_of(entry) != lengths[i]:
                raise ValueError(
                    f"Sequence {i} has {counted(lengths[i], 'step')} of {leader}, "
                    f"but {length_of(entry)} of {name}."
                )
    return np.array(lengths, int)


def join_observations(
    entries: list[Any],
) -> tuple[Shaped[np.ndarray, "N D"], tuple[Hashable, ...] | None]:
    """All rows, and the names of the channels where the entries are frames."""
    channels, parts = None, []
    for i, entry in enumerate(entries):
        if is_frame(entry):
            entry = to_pandas(entry)
            channels = channels or tuple(entry.columns)
            if set(entry.columns) != set(channels):
                raise ValueError(
                    f"Sequence {i} has the columns {listing(entry.columns)}, "
                    f"but those before it have {listing(channels)}."
                )
            entry = entry[list(channels)]
        array = _with_sets(to_array(entry))
        if ragged := _nested(array):  # A column whose cells are lists of channels.
            array = to_array((array[:, 0] if array.shape[1:] == (1,) else array).tolist())
            ragged = _nested(array)
        if array.ndim > 2 or ragged or array.shape[1:] == (0,):
            found = "steps of different sizes" if ragged else f"shape {array.shape}"
            raise ValueError(
                f"Sequence {i} must have shape (steps,) or (steps, channels), but has {found}. "
                "A missing channel is NaN, and a batch of sequences is a list: list(array)."
            )
        if len(array):
            parts.append(array.reshape(len(array), -1))
            if parts[-1].shape[1] != parts[0].shape[1]:
                raise ValueError(
                    f"Sequence {i} has shape {array.shape}, but those before it have "
                    f"shape (steps, {parts[0].shape[1]})."
                )
    return np.concatenate(parts or [np.zeros((0, len(channels or "1")))]), channels


def _with_sets(array: np.ndarray) -> np.ndarray:
    """A list is a step's channels, unless it stands in one column beside single values or sets."""
    if array.dtype != object:
        return array
    kinds = set(map(type, array.flat))
    if not any(issubclass(kind, (Set, list)) for kind in kinds):
        return array
    single = any(not issubclass(x, list | tuple | np.ndarray | NoneType) for x in kinds)
    return with_state_sets(array, (Set, list) if single and array.size == len(array) else (Set,))


def _nested(array: np.ndarray) -> bool:
    kinds = set(map(type, array.flat)) if array.dtype == object else ()
    if any(issubclass(kind, Mapping) for kind in kinds):
        raise TypeError(
            "Observations are numbers or symbols. Only inputs may be dicts of features."
        )
    return any(issubclass(kind, list | tuple | np.ndarray) for kind in kinds)


def join_labels(entries: list[Any], lengths: np.ndarray) -> Shaped[np.ndarray, " N"]:
    lists = entries and set(map(type, entries)) == {list}
    if lists and set(map(type, chain.from_iterable(entries))) == {str}:  # Nothing to convert.
        return np.fromiter(chain.from_iterable(entries), object, lengths.sum())
    parts = []
    for i, (entry, length) in enumerate(zip(entries, lengths, strict=True)):
        array = np.full(length, None) if entry is None else to_array(entry)
        if array.shape not in ((length,), (length, 1)):
            raise ValueError(f"Sequence {i} needs labels of shape ({length},), got {array.shape}.")
        if length:
            parts.append(array.ravel())
    return with_state_sets(np.concatenate(parts or [np.zeros(0)]))


def check_alignment(given: dict[str, list[Any]]) -> None:
    """Entries pair up by position, which surprises those used to pandas aligning them."""
    for i, entries in enumerate(zip(*given.values(), strict=True)):
        indexes = [x.index for x in entries if isinstance(x, pd.Series | pd.DataFrame)]
        if any(not x.equals(indexes[0]) and set(x) == set(indexes[0]) for x in indexes[1:]):
            raise ValueError(
                f"The {' and '.join(given)} of sequence {i} have the same index in different "
                "orders, and steps are matched by position. Use sort_index() on each."
            )


def join_indexes(entries: list[Any]) -> pd.Series | None:
    """The entries' own pandas indexes, to label results with."""
    indexes: list[Any] = [getattr(entry, "index", None) for entry in entries]
    if not all(isinstance(index, pd.Index) and index.nlevels == 1 for index in indexes):
        return None
    if all(index.name is None and index.equals(pd.RangeIndex(len(index))) for index in indexes):
        return None
    dated = isinstance(indexes[0], pd.DatetimeIndex | pd.PeriodIndex)
    name = indexes[0].name or ("time" if dated else "index")
    return pd.Series(indexes[0].append(indexes[1:]), name=name)
