"""Text whose columns are parted by spaces, written again with tabs. Each line keeps its number."""

import math
import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise

from seqppl.data.tables._cells import CLOCK, DAY, Kind, kind_of

_MOST_TITLES = 30
_WORD = r'"(?:[^"]|"")*"(?!\S)|^#+ +\S+|[^ \t]+'
_MOMENT = rf"(?:{DAY.pattern}) {CLOCK}(?: ?(?:[+-]\d\d:?\d\d|UTC|GMT|Z))?(?!\S)"
_TWO_NUMBERS = re.compile(r"(?:^|\t)[-+.\d]+ +[-+.\d]+(?:\t|$)")
_Span = tuple[int, int]


def ways_to_tabs(head: list[str]) -> list[Callable[[str], str]]:
    """The ways in which spaces may part the columns of a text that begins with these lines.

    Position comes first, since it also places blank cells and keeps names of several words whole.
    A date and its time of day may be one column or two.
    """
    by_words = [partial(_by_words, re.compile(x)) for x in (f"{_MOMENT}|{_WORD}", _WORD)]
    by_position = [
        partial(_by_position, cuts, re.compile(f"{_MOMENT}|{_WORD}"))
        for keep_moments in (True, False)
        if (cuts := _cuts(head, keep_moments))
    ]
    sample = "\n".join(head[len(head) // 2 :])
    parted = [
        way for way in by_position if not any(map(_TWO_NUMBERS.search, way(sample).split("\n")))
    ]
    return [*parted, *by_words]


def _by_words(word: re.Pattern, text: str) -> str:
    return "\n".join("\t".join(word.findall(line)) for line in text.split("\n"))


def _by_position(cuts: list[int], word: re.Pattern, text: str) -> str:
    """A line that runs across a gap between columns, as a title may, is cut into its words."""
    spans = list(pairwise([0, *cuts, None]))

    def cells(line: str) -> list[str]:
        if line.startswith("#") or "".join([line[cut : cut + 1] for cut in cuts]).strip():
            return word.findall(line)
        return [line[start:stop].strip() for start, stop in spans]

    return "\n".join("\t".join(cells(line)) for line in text.split("\n"))


def _cuts(head: list[str], keep_moments: bool) -> list[int]:
    """A position between each two columns, under the line that names the most of them."""
    lines = [line for line in head if line.strip() and not line.startswith("#")]
    if any("\t" in line for line in lines):
        return []
    whole = f"{_MOMENT}|{_WORD}" if keep_moments else _WORD
    masks = [_mask(line, re.compile(whole)) for line in lines]
    best: list[_Span] = []
    for place, line in enumerate(lines[: min(_MOST_TITLES, len(lines) - 1)]):
        if kind_of(line.split()[0]).is_value or Kind.WORD not in map(kind_of, line.split()):
            continue
        below = 0
        for mask in masks[place + 1 :]:
            below |= mask
        best = max(best, _columns(masks[place], below), key=len)
        if any(kind_of(word).is_value for word in lines[place + 1].split()[-1:]) and best:
            break
    return [stop for _, stop in best[:-1]]


def _mask(line: str, word: re.Pattern) -> int:
    """A bit for each position that a word takes."""
    return sum((1 << found.end()) - (1 << found.start()) for found in word.finditer(line))


def _columns(header: int, below: int) -> list[_Span]:
    """Stretches between gaps that run down all lines. A column needs both a name and cells.

    A stretch that lacks either is one word of several, and joins its nearer neighbour.
    """
    stretches = [found.span() for found in re.finditer("1+", f"{header | below:b}"[::-1])]
    masks = [(1 << stop) - (1 << start) for start, stop in stretches]
    ends = [stop - 1 for (_, stop), mask in zip(stretches, masks, strict=True) if header & mask]
    is_right_aligned = all(header >> end & 1 for end in ends)
    gaps = [math.inf, *(start - stop for (_, stop), (start, _) in pairwise(stretches)), math.inf]
    spans: list[_Span] = []
    joins_next = False
    for (start, stop), mask, (before, after) in zip(stretches, masks, pairwise(gaps), strict=True):
        lacks_cells = not below & mask and min(before, after) == 1
        lacks_name = not header & mask and bool(spans)  # The first may hold the rows' names.
        is_part = lacks_cells or lacks_name
        goes_right = is_part and (after < before or (after == before and is_right_aligned))
        if joins_next or (is_part and not goes_right):
            start = spans.pop()[0]
        spans.append((start, stop))
        joins_next = goes_right
    return spans
