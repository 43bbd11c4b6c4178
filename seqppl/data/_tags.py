"""Tagging schemes: which tag may follow which, and the spans that tags mark."""

from collections.abc import Hashable, Sequence

import numpy as np
from jaxtyping import Bool, Int

from seqppl.runtime._arguments import listing, one_of, plain

SCHEMES = ("BIO", "BILOU")
_LETTERS = {"BIO": "BI", "BILOU": "BILUES"}  # BIOES writes E and S for L and U.


class Tags:
    """Tags such as `B-NP`, `I-NP` and `O`. A bare `B` or `I` marks a span with no type."""

    def __init__(self, tags: Sequence[Hashable], scheme: str) -> None:
        one_of("The scheme", scheme, SCHEMES)
        for tag in tags:
            if tag != "O" and not is_tag(tag, scheme):
                raise ValueError(
                    f"{plain(tag)!r} is not a {scheme} tag. Each must be 'O', or one of "
                    f"{listing(_LETTERS[scheme])} with a type, as in 'B-NP'."
                )
        letters = np.array([str(tag)[0] for tag in tags], str)
        self.types = np.array([str(tag)[2:] for tag in tags], str)
        self.inside = letters != "O"
        self.continues = np.isin(letters, list("ILE"))
        self.open = np.isin(letters, list("BI"))
        self.unfinished = self.open & (scheme == "BILOU")
        self.joins = self.open[:, None] & self.continues & (self.types[:, None] == self.types)

    def limits(self) -> tuple[Bool[np.ndarray, " K"], Bool[np.ndarray, "K K"], np.ndarray]:
        """The tags that may come first, the moves that are legal, and the tags that may end."""
        apart = ~self.unfinished[:, None] & ~self.continues
        return ~self.continues, self.joins | apart, ~self.unfinished

    def spans(
        self, codes: Int[np.ndarray, " N"], first: Bool[np.ndarray, " N"], strict: bool
    ) -> set[tuple[int, int, str]]:
        """Each span's first and last row, and its type. `strict` drops those that are malformed."""
        joined = self.joins[np.roll(codes, 1), codes] & ~first
        starts = np.flatnonzero(self.inside[codes] & ~joined)
        ends = np.flatnonzero(self.inside[codes] & ~np.roll(joined, -1))
        kept = ~(strict & (self.continues[codes[starts]] | self.unfinished[codes[ends]]))
        parts = starts[kept], ends[kept], self.types[codes[starts[kept]]]
        return set(zip(*(part.tolist() for part in parts), strict=True))


def is_tag(tag: Hashable, scheme: str) -> bool:
    """Whether it marks a part of a span, which "O" does not."""
    return isinstance(tag, str) and tag[:1] in tuple(_LETTERS[scheme]) and tag[1:2] in ("", "-")
