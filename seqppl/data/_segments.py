"""How a path falls into spans: runs of a state or, where the states are tags, whole entities."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from numpy.lib.stride_tricks import sliding_window_view

from seqppl.data._tags import LETTERS, Tags, is_tag


class Segments(NamedTuple):
    """`kinds` holds the kind of span that each state belongs to, or -1 for none that counts.

    `joins[a, b]` says that b after a carries a's span on. `tags` is there if the states are tags.
    """

    kinds: Int[np.ndarray, " K"]
    joins: Bool[np.ndarray, "K K"]
    tags: Tags | None = None

    @classmethod
    def of(cls, states: Sequence[Hashable], named: Sequence[int]) -> "Segments":
        """The spans of the `named` states. A tag stands for every entity of its type."""
        codes = np.arange(len(states))
        tags = as_tags(states)
        if tags is None or not tags.inside[list(named)].all():
            # The identity matrix as windows on one row, which takes no room for many states.
            same = sliding_window_view(np.arange(1 - len(codes), len(codes)) == 0, len(codes))[::-1]
            return cls(np.where(np.isin(codes, named), codes, -1), same)
        counted = tags.inside & np.isin(tags.types, tags.types[list(named)])
        kinds = np.unique(tags.types, return_inverse=True)[1]
        return cls(np.where(counted, kinds, -1), tags.joins, tags)

    def spans(
        self, paths: Int[np.ndarray, "n T"]
    ) -> tuple[Int[np.ndarray, " R"], Int[np.ndarray, "R 3"]]:
        """The path that each span is in, and the span's stop, start and kind."""
        inside = (self.kinds >= 0)[paths]
        cuts = np.ones((len(paths), paths.shape[1] + 1), bool)
        cuts[:, 1:-1] = ~self.joins[paths[:, :-1], paths[:, 1:]]
        path, start = np.nonzero(inside & cuts[:, :-1])
        stop = np.nonzero(inside & cuts[:, 1:])[1] + 1
        return path, np.column_stack([stop, start, self.kinds[paths[path, start]]])

    def can_touch(self, kind: int) -> bool:
        """Whether one span of this kind can begin where another ends."""
        own = self.kinds == kind
        return not self.joins[np.ix_(own, own)].all()


class Onsets(NamedTuple):
    """Where the spans of one kind begin: the runs of a state, or the entities of a tag's type.

    A step that is `inside` begins one, unless it `continues` from a step that is `open`.
    """

    inside: Bool[np.ndarray, " K"]
    open: Bool[np.ndarray, " K"]
    continues: Bool[np.ndarray, " K"]

    @classmethod
    def of(cls, states: Sequence[Hashable], state: int) -> "Onsets":
        kinds, _, tags = Segments.of(states, [state])
        inside = kinds >= 0
        if tags is None:
            return cls(inside, inside, inside)
        return cls(inside, inside & tags.open, inside & tags.continues)

    def along(
        self, paths: Int[np.ndarray, "N *n"], first: Bool[np.ndarray, "N *#n"]
    ) -> Bool[np.ndarray, "N *n"]:
        """Whether a span begins at each step. `first` is True where a sequence does."""
        joined = np.roll(self.open[paths], 1, axis=0) & self.continues[paths] & ~first
        return self.inside[paths] & ~joined


def as_tags(states: Sequence[Hashable]) -> Tags | None:
    """The states as tags, unless they only look like some, as "U-turn" or "S" and "I" do.

    Among tags, a name that is no tag is outside every entity, as "O" is.
    """
    used = {str(state)[0] for state in states if is_tag(state)}
    if not used:
        return None
    # M and W are tags only beside B and E. Alone, "B" and "M" are benign and malignant.
    letters = LETTERS if {"B", "E"} <= used else LETTERS.replace("M", "").replace("W", "")
    names = [str(state) if is_tag(state, letters) else "O" for state in states]
    tags = Tags(names)
    typed = tags.types != ""
    begins, ends = tags.open & ~tags.continues, tags.continues & ~tags.open
    in_longer_span = (begins & tags.joins.any(1)) | (ends & tags.joins.any(0))
    if (typed & in_longer_span).any():
        return tags
    if names != list(states):
        return None
    if typed.any() and ("O" in names or (typed.all() and begins.any())):
        return tags
    return tags if _spell_a_scheme({name for name in names if len(name) == 1}) else None


def _spell_a_scheme(letters: set[str]) -> bool:
    """Whether bare letters are a tag set. Many are also the initials of ordinary states.

    "O" and "S" are open and shut, and "B", "M" and "E" are beginning, middle and end.
    """
    has_single = not letters.isdisjoint("SUW")
    if "O" in letters:
        return "B" in letters or ("I" in letters and not has_single)
    if letters.isdisjoint("EL"):
        return {"B", "I"} <= letters
    return "B" in letters and has_single  # Without it, a span of one step could not be written.
