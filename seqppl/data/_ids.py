"""One sequence among many, by its position or by its id."""

from numbers import Integral
from typing import Any

import numpy as np

from seqppl.data._sequences import Sequences
from seqppl.runtime._arguments import listing, plain, whole_number


def position_of(data: Sequences, sequence: Any, id: Any = None) -> int:
    """A whole number for `sequence` is always a position. Anything else there is an id."""
    is_position = isinstance(sequence, Integral) and not isinstance(sequence, bool)
    if id is not None and not (is_position and sequence == 0):
        raise TypeError("Give a sequence's position or its id, and not both.")
    if id is not None or not is_position:
        return _with_id(data, sequence if id is None else id)
    if whole_number("sequence", sequence, 0) >= len(data):
        is_id = data._ids is not None and _matches(data, sequence).any()
        raise ValueError(
            f"sequence must be a position below {len(data)}, got {sequence}."
            + f" For the sequence with that id, give id={sequence}." * bool(is_id)
        )
    return int(sequence)


def name_of(data: Sequences, position: int) -> str:
    """Its id as text, or else its position."""
    return ", ".join(str(x[0]) for x in data._id_columns(np.array([position])).values())


def title_of(data: Sequences, position: int) -> str:
    """Says which sequence a plot shows. It is empty if the sequences have no ids."""
    ids = {} if data._ids is None else data._id_columns(np.array([position]))
    return ", ".join(f"{name} = {x[0]}" for name, x in ids.items())


def _matches(data: Sequences, id: Any) -> np.ndarray:
    """An id of several columns is a tuple. Without ids, each sequence has its position for one."""
    columns = list(data._id_columns(np.arange(len(data))).values())
    parts = tuple(id) if isinstance(id, tuple | list) else (id,)
    if len(parts) != len(columns) or any(map(np.ndim, parts)):
        return np.zeros(len(data), bool)
    return np.all([np.asarray(x == part, bool) for x, part in zip(columns, parts, strict=True)], 0)


def _with_id(data: Sequences, id: Any) -> int:
    if (found := _matches(data, id)).any():
        return int(found.argmax())
    if data._ids is None:
        raise ValueError(
            f"There is no sequence {plain(id)!r}, as these have no ids. Give a position below "
            f"{len(data)}, or name the ids' column in Sequences.from_frame(frame, by=...)."
        )
    rows = data._ids.itertuples(index=False, name=None)
    known = listing(row if len(row) > 1 else row[0] for row in rows)
    raise ValueError(f"No sequence has the id {plain(id)!r}. The ids are {known}.")
