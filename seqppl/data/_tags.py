"""Tagging schemes: which tag may follow which, and the spans that tags mark.

A letter means the same in every scheme, so the spans of a path can be read without knowing its
scheme. Schemes differ only in when the first and the last step of a span must be marked as such.
"""

from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from seqppl.runtime._arguments import listing, one_of, plain

Marking = Literal["always", "touching", "never"]
"""When an end of a span is marked. "touching" is only where it meets a span of the same type."""


class Scheme(NamedTuple):
    letters: str
    first: Marking
    last: Marking


SCHEMES = {
    "IO": Scheme("I", "never", "never"),
    "BIO": Scheme("BI", "always", "never"),
    "IOB1": Scheme("BI", "touching", "never"),
    "IOE2": Scheme("IE", "never", "always"),
    "IOE1": Scheme("IE", "never", "touching"),
    "BILOU": Scheme("BILUES", "always", "always"),
    "BMES": Scheme("BMESW", "always", "always"),
}
_ALIASES = {"IOB2": "BIO", "IOE": "IOE2"}
_ALIASES |= dict.fromkeys(["BILUO", "BIOUL", "BIOES", "IOBES", "BIES"], "BILOU")
_ALIASES |= dict.fromkeys(["BMESO", "BMEOS", "BMEWO", "BMEOW"], "BMES")

LETTERS = "BIMELSUW"
_FIRST_LETTERS, _LAST_LETTERS = list("BSUW"), list("ELSUW")
_NEARLY_ALL = 0.9  # Paths follow a scheme if it finds more than this share of spans well formed.


class Spans(NamedTuple):
    """Each span's first and last row, its tags there, and the tags beside it or else -1."""

    starts: Int[np.ndarray, " R"]
    ends: Int[np.ndarray, " R"]
    before: Int[np.ndarray, " R"]
    first: Int[np.ndarray, " R"]
    last: Int[np.ndarray, " R"]
    after: Int[np.ndarray, " R"]


class Tags:
    """Tags such as `B-NP`, `I-NP` and `O`. A bare `B` or `I` marks a span with no type.

    `joins[a, b]` says that b after a carries a's span on: a is `open`, b `continues`, and both have
    one type. Given a `scheme`, a tag with another scheme's letter is an error.
    """

    def __init__(self, tags: Sequence[Hashable], scheme: str | None = None) -> None:
        letters = LETTERS if scheme is None else scheme_named(scheme).letters
        for tag in tags:
            if tag != "O" and not is_tag(tag, letters):
                wanted = f"a {scheme} tag" if scheme else "a BIO tag, nor one of another scheme"
                raise ValueError(
                    f"{plain(tag)!r} is not {wanted}. Each must be 'O', or one of "
                    f"{listing(letters)}, alone or with a type as in '{letters[0]}-NP'."
                )
        self.letters = np.array([str(tag)[0] for tag in tags], str)
        self.types = np.array([str(tag)[2:] for tag in tags], str)
        self.inside = self.letters != "O"
        self.continues = self.inside & ~np.isin(self.letters, _FIRST_LETTERS)
        self.open = self.inside & ~np.isin(self.letters, _LAST_LETTERS)
        self._alike = self.inside[:, None] & self.inside & (self.types[:, None] == self.types)
        self.joins = self._alike & self.open[:, None] & self.continues

    def limits(
        self, scheme: str
    ) -> tuple[Bool[np.ndarray, " K"], Bool[np.ndarray, "K K"], Bool[np.ndarray, " K"]]:
        """The tags that may come first, the legal transitions, and the tags that may come last."""
        may_begin, may_end = self._boundaries(scheme)
        return may_begin[-1], self.joins | (may_begin[:-1] & may_end[:, :-1]), may_end[:, -1]

    def spans(self, codes: Int[np.ndarray, " N"], first: Bool[np.ndarray, " N"]) -> Spans:
        """The spans, well formed or not, of paths laid end to end that begin where `first` is."""
        before = np.where(first, -1, np.roll(codes, 1))
        after = np.where(np.roll(first, -1), -1, np.roll(codes, -1))
        joined = self.joins[before, codes] & ~first
        starts = np.flatnonzero(self.inside[codes] & ~joined)
        ends = np.flatnonzero(self.inside[codes] & ~np.roll(joined, -1))
        return Spans(starts, ends, before[starts], codes[starts], codes[ends], after[ends])

    def well_formed(self, spans: Spans, scheme: str) -> Bool[np.ndarray, " R"]:
        may_begin, may_end = self._boundaries(scheme)
        return may_begin[spans.before, spans.first] & may_end[spans.last, spans.after]

    def possible_schemes(self) -> list[str]:
        """The schemes that have all the letters of these tags, the simplest first."""
        used = set(self.letters[self.inside].tolist())
        return [name for name, scheme in SCHEMES.items() if used <= set(scheme.letters)]

    def scheme_followed(self, spans: Spans) -> str | None:
        """The scheme under which all or nearly all of the spans are well formed, if any is."""
        kept = {name: self.well_formed(spans, name).sum() for name in self.possible_schemes()}
        best = max(kept, key=kept.__getitem__, default=None)
        total = len(spans.starts)
        return best if best and (not total or kept[best] > _NEARLY_ALL * total) else None

    def _boundaries(self, name: str) -> tuple[Bool[np.ndarray, "K+1 K"], Bool[np.ndarray, "K K+1"]]:
        """Where a's span does not go on to b: whether b may begin one, and whether a may end one.

        The extra row and column stand for the start and the end of a sequence.
        """
        scheme, touching = scheme_named(name), np.pad(self._alike, (0, 1))
        marked = {"always": np.ones_like(touching), "touching": touching}
        marked["never"] = np.zeros_like(touching)
        # A tag marks a span's first step by not continuing one, and its last by not being open.
        may_begin = ~self.inside | (marked[scheme.first][:, :-1] != self.continues)
        may_end = ~self.inside[:, None] | (marked[scheme.last][:-1] != self.open[:, None])
        return may_begin, may_end


def scheme_named(name: str) -> Scheme:
    known = _ALIASES.get(name, name) if isinstance(name, str) else name
    one_of("The scheme", known, SCHEMES)
    return SCHEMES[known]


def is_tag(tag: Hashable, letters: str = LETTERS) -> bool:
    """Whether it marks a part of a span, which "O" does not."""
    return isinstance(tag, str) and tag[:1] in tuple(letters) and tag[1:2] in ("", "-")
