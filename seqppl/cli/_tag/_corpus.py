"""A CoNLL or CoNLL-U file, whose lines are kept so that it can be written back with tags."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from seqppl.data import _conll
from seqppl.data._text import decoded, normalised, unpacked
from seqppl.runtime._arguments import listing

_CONLLU_TAGS = ("upos", "xpos", "deprel")
_WORD_HEADINGS = {"word", "words", "token", "tokens", "form"}
_TAG_HEADINGS = {"tag", "tags", "label", "labels", "chunk", "ner", "pos", "upos"}


class Columns(NamedTuple):
    """Columns go by their names in CoNLL-U, and otherwise by their numbers from "1"."""

    word: str
    features: list[str]
    tag: str | None


class Corpus:
    """`frame` has a row for each token, under the number of its line."""

    def __init__(self, path: Path, encoding: str, comment: str | None) -> None:
        content, extension = unpacked(path)
        text = normalised(decoded(content, path, encoding, "--encoding cp1252"))
        self.path, self._content, self._encoding = path, content, encoding
        self.is_conllu = extension == ".conllu" or _conll.is_conllu(text)
        self._header: int | None = None
        self._headings: list[str] = []
        if self.is_conllu:
            self.frame = _conll.conllu_frame(text, path)
            return
        tokens = list(_conll.column_tokens(text, comment))
        if tokens and _is_header(tokens[0][2]):
            _, self._header, self._headings = tokens.pop(0)
        widths = Counter(len(cells) for _, _, cells in tokens)
        names = [str(i + 1) for i in range(max(widths, key=widths.__getitem__, default=0))]
        self.frame = _conll.column_frame(tokens, names, path, "--comment '#'")

    @property
    def names(self) -> list[str]:
        return self.frame.columns[1:].tolist()

    def usual_columns(self, word: str | None = None, tag: str | None = None) -> Columns:
        """The given ones, or the defaults. The features are the columns between word and tag.

        A column to the right of the tag is a later layer of annotation, and could give it away.
        """
        if self.is_conllu:
            return Columns(word or "form", [], tag or "upos")
        word = word or self._usual_word()
        tag = tag or (self.names[-1] if self.names[-1] != word else None)
        places = [self.names.index(x) if x in self.names else -1 for x in (word, tag)]
        return Columns(word, self.names[places[0] + 1 : max(places[1], 0)], tag)

    def _usual_word(self) -> str:
        """The column that a header names so, or else the first that does not number the tokens."""
        for name, heading in zip(self.names, self._headings, strict=False):
            if heading.lower() in _WORD_HEADINGS:
                return name
        return "2" if self.is_numbered() else "1"

    def is_numbered(self) -> bool:
        """Whether the first of several columns counts each sentence's tokens, from 0 or 1."""
        places, cells = self.frame.groupby("sentence").cumcount(), self.frame[self.names[0]]
        counts = any((cells == (places + first).astype(str)).all() for first in (0, 1))
        return counts and len(self.names) > 1

    def require(self, flag: str, name: str) -> None:
        choices = _CONLLU_TAGS if self.is_conllu and flag == "--tag" else self.names
        if name not in choices:
            raise ValueError(
                f"{self.path} has no column {name!r} for {flag}. Choose among {listing(choices)}."
            )

    def with_tags(
        self, column: str | None, tags: Sequence[str], probabilities: Sequence[float] | None
    ) -> bytes:
        """The file as it was, down to its spacing and line ends, with the tags added."""
        parts = re.split(r"(\r\n|\r|\n)", self._content.decode(self._encoding))
        lines = dict(enumerate(parts[::2], 1))
        for row, (number, tag) in enumerate(zip(self.frame.index, tags, strict=True)):
            shown = [] if probabilities is None else [f"{probabilities[row]:.4f}"]
            if self.is_conllu:
                lines[number] = _with_conllu_tag(lines[number], column or "upos", tag, shown)
            else:
                lines[number] = _with_cells(lines[number], [tag, *shown])
        if not self.is_conllu:
            self._widen_other_lines(lines, 1 + (probabilities is not None))
        parts[::2] = lines.values()
        return "".join(parts).encode(self._encoding)

    def _widen_other_lines(self, lines: dict[int, str], count: int) -> None:
        """Scoring scripts expect as many columns on a document's first line as on any other."""
        for number, line in lines.items():
            if number == self._header:
                lines[number] = _with_cells(line, ["predicted", "probability"][:count])
            elif line.lstrip("\ufeff \t").startswith(_conll.DOCUMENT_START):
                lines[number] = _with_cells(line, ["O", "_"][:count])


def _is_header(cells: list[str]) -> bool:
    lowered = [cell.lower() for cell in cells]
    return lowered[-1] in _TAG_HEADINGS and not _WORD_HEADINGS.isdisjoint(lowered)


def _with_cells(line: str, cells: list[str]) -> str:
    """A space separates the new cells only if spaces separate the old ones."""
    kept = line.rstrip(" \t")
    separator = "\t" if "\t" in kept.lstrip(" \t") or " " not in kept.lstrip(" \t") else " "
    return separator.join([kept, *cells]) + line[len(kept) :]


def _with_conllu_tag(line: str, column: str, tag: str, probability: list[str]) -> str:
    """The tag takes its own column. What stood there moves to MISC, where `|` is written `\\p`."""
    kept = line.strip("\ufeff \t")
    cells, place = kept.split("\t"), _conll.CONLLU.index(column)
    old, cells[place] = cells[place].strip(" ").replace("|", r"\p"), tag
    notes = [] if cells[-1] == "_" else [cells[-1]]
    if old != "_":
        notes.append(f"Original{column.upper()}={old}")
    notes += [f"Probability{column.upper()}={x}" for x in probability]
    cells[-1] = "|".join(notes) or "_"
    return line.replace(kept, "\t".join(cells))
