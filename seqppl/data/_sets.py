"""Cells that say only that the state is one of several."""

from collections.abc import Hashable, Iterable, Mapping, Set
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from seqppl.runtime._arguments import plain

COLLECTIONS = Set, list, np.ndarray
"""The cells that can stand for a set. A tuple cannot, since it may be a state's name."""


class StateSet(frozenset):
    """A set of states' names. It reads the same in every process, so digests may use its text."""

    def __repr__(self) -> str:
        return "{" + ", ".join(map(repr, in_order(self))) + "}"


def in_order(names: Iterable[Hashable]) -> tuple[Hashable, ...]:
    """Numbers by their size, and then everything else by its text."""
    return tuple(sorted(names, key=lambda x: (0, x) if isinstance(x, Real) else (1, str(x))))


def as_name(cell: Any) -> Hashable:
    """A whole number is an int, even from a column that NaN has turned into floats."""
    cell = plain(cell)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def with_state_sets(cells: np.ndarray, kinds: tuple[type, ...] = COLLECTIONS) -> np.ndarray:
    """Each cell of these kinds becomes a `StateSet` or, if it holds one state, that state."""
    if cells.dtype != object or not any(issubclass(x, kinds) for x in set(map(type, cells.flat))):
        return cells
    each = (_as_set(x) if isinstance(x, kinds) else x for x in cells.flat)
    return np.fromiter(each, object, cells.size).reshape(cells.shape)


def with_named_sets(cells: np.ndarray | None, sets: Any) -> np.ndarray:
    """With each name in `sets` replaced by its states."""
    if not isinstance(sets, Mapping) or not all(
        isinstance(x, (*COLLECTIONS, tuple, range)) and len(x) for x in sets.values()
    ):
        raise TypeError(
            f'sets must map names to lists of states, as {{"alive": [1, 2, 3]}}, got {sets!r:.80}.'
        )
    if cells is None:
        raise ValueError("sets names labels or observations, and the data has neither.")
    meanings = {as_name(name): _as_set(states) for name, states in sets.items()}
    members = [as_name(x) for states in sets.values() for x in states]
    for name in meanings.keys() & members:
        raise ValueError(f"{name!r} is the name of a set, so it cannot also be a state in one.")
    codes, found = pd.factorize(cells.ravel())
    words = list(map(as_name, found))
    if all(isinstance(x, Real) for x in members):  # One name makes text of a CSV's whole column.
        words = [x if x in meanings else _as_number(x) for x in words]
    words = [meanings.get(x, x) for x in words]
    return np.fromiter([*words, None], object)[codes].reshape(cells.shape)


def _as_set(states: Any) -> Hashable:
    try:
        found = StateSet(map(as_name, states))
    except TypeError:
        raise TypeError(f"A set of states must hold their names, got {states!r:.80}.") from None
    return next(iter(found)) if len(found) == 1 else found


def _as_number(word: Hashable) -> Hashable:
    try:
        return as_name(float(word)) if isinstance(word, str) else word
    except ValueError:
        return word
