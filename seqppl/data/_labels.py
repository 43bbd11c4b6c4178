"""What cells say of the states: as integer codes, with -1 for unknown, or as masks.

A cell that names a set of states has no code, so whatever needs one true state takes it as unknown.
"""

from collections.abc import Hashable
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int, Shaped

from seqppl.data._sample import derived
from seqppl.data._sequences import Sequences
from seqppl.data._sets import StateSet, in_order, with_state_sets
from seqppl.data._values import go_by_position, recode, to_codes
from seqppl.runtime._arguments import listing, plain, within_memory

Names = tuple[Hashable, ...]

SEPARATOR = "."
"""Joins the name of a mixture's component to that of one of its states."""


class StateCells(NamedTuple):
    """A column of states. `codes` are places among the sorted `names`, and -1 for a set or a null.

    `set_codes` are places among the `sets`, or None if there are none.
    """

    codes: Int[np.ndarray, " N"]
    names: Names
    set_codes: Int[np.ndarray, " N"] | None = None
    sets: tuple[StateSet, ...] = ()

    @classmethod
    def of(cls, cells: Shaped[np.ndarray, " N"]) -> Self:
        codes, found = to_codes(cells)
        if not (sets := tuple(x for x in found if isinstance(x, StateSet))):
            return cls(codes, found)
        names = tuple(x for x in found if not isinstance(x, StateSet))
        single, several = (recode(codes, found, x).clip(-1) for x in (names, sets))
        return cls(single, names, several, sets)

    @property
    def mentioned(self) -> Names:
        """Every state that occurs, alone or in a set, sorted."""
        return in_order(set(self.names).union(*self.sets)) if self.sets else self.names

    @property
    def known_rows(self) -> Int[np.ndarray, " n"]:
        """Those that hold a state or a set."""
        codes = self.codes if self.set_codes is None else np.maximum(self.codes, self.set_codes)
        return np.flatnonzero(codes >= 0)

    def among(self, states: Names) -> Int[np.ndarray, " N"]:
        """Each cell's place among `states`: -1 for a set or a null, and -2 for what is no state.

        A set is -2 too if it is empty, or if it holds something that is no state.
        """
        codes = recode(self.codes, self.names, states)
        if self.set_codes is None:
            return codes
        wrong = np.array([*(not x or not x.issubset(states) for x in self.sets), False])
        return np.where(wrong[self.set_codes], -2, codes)

    def mask(self, states: Names) -> Bool[np.ndarray, "N K"]:
        """The states that each cell leaves possible."""
        within_memory(f"Sets among {len(states):,} states", len(self.codes) * len(states))
        codes = self.among(states)[:, None]
        possible = (codes < 0) | (codes == np.arange(len(states)))
        if self.set_codes is None:
            return possible
        table = np.array([[x in own for x in states] for own in (*self.sets, states)])
        return possible & table[self.set_codes]


def label_cells(data: Sequences) -> StateCells:
    labels = np.zeros(0) if data._labels is None else data._labels
    return data.cached("labels", lambda: StateCells.of(labels))


def labels_found(data: Sequences) -> tuple[Int[np.ndarray, " N"], Names]:
    """Each step's place among the distinct labels of one state, and those labels, sorted."""
    return label_cells(data)[:2]


def label_codes(states: Names, data: Sequences) -> Int[np.ndarray, " N"] | None:
    """Each step's place among `states`, or None if no step is labelled.

    Labels are the states' names or, where every name is a string, their positions.
    """
    cells = _cells_for(states, data)
    if not (cells.names or cells.sets):
        return None
    known = cells.among(_as_written(states, cells))
    for row in np.flatnonzero(known == -2)[:1]:
        label = plain(data._labels[row]) if cells.codes[row] < 0 else cells.names[cells.codes[row]]  # type: ignore[index]
        raise ValueError(
            f"The label {label!r} at {data.locate(row)} is not "
            f"{'a set' if isinstance(label, StateSet) else 'one'} of the states: "
            f"{listing(states)}. An unknown label is None or NaN, and a name for several states "
            "goes in sets=."
        )
    return known


def label_constraints(
    states: Names, data: Sequences
) -> Int[np.ndarray, " N"] | Bool[np.ndarray, "N K"] | None:
    """`label_codes` or, if some label is a set, the states that are possible at each step."""
    codes, cells = label_codes(states, data), _cells_for(states, data)
    return cells.mask(_as_written(states, cells)) if cells.sets else codes


def renamed_labels(data: Sequences, old: Names, new: Names) -> Sequences:
    """Each label goes by its state's new name, even if it went by position."""
    if (codes := label_codes(old, data)) is None:
        return data
    cells, labels = _cells_for(old, data), np.fromiter([*new, None], object)[codes]
    if cells.set_codes is not None:
        name = dict(zip(_as_written(old, cells), new, strict=True))
        sets = np.fromiter((StateSet(map(name.get, x)) for x in cells.sets), object)
        labels = np.where(cells.set_codes < 0, labels, sets[cells.set_codes])
    return data._with(_labels=labels)


def without_labels(data: Sequences) -> Sequences:
    if data._labels is None:
        return data
    return data.cached("unlabelled", lambda: derived(data, lambda x: x._with(_labels=None)))


def _cells_for(states: Names, data: Sequences) -> StateCells:
    """The labels, in which the name of a mixture's component is the set of its states."""
    cells, members = label_cells(data), dict[Hashable, list[Hashable]]()
    if others := set(cells.mentioned).difference(states):
        for state in (x for x in states if isinstance(x, str) and SEPARATOR in x):
            members.setdefault(state.partition(SEPARATOR)[0], []).append(state)
    if not (groups := others & members.keys()):
        return cells

    def meaning(label: Hashable) -> set[Hashable]:
        named = label if isinstance(label, StateSet) else [label]
        return {state for x in named for state in (members[x] if x in groups else [x])}

    def make() -> StateCells:
        codes, found = to_codes(data._labels)  # type: ignore[arg-type]
        meanings = with_state_sets(np.fromiter([*map(meaning, found), None], object))
        return StateCells.of(meanings[codes])

    return data.cached(("labels", states), make)


def _as_written(states: Names, cells: StateCells) -> Names:
    """What these labels call the states."""
    return tuple(range(len(states))) if go_by_position(cells.mentioned, states) else states
