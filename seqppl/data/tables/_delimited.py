"""A table in a text file: what parts its cells, where its header is, and the rows below."""

import io
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Collection
from itertools import chain, islice
from typing import NamedTuple

from seqppl.data.tables._aligned import ways_to_tabs
from seqppl.data.tables._cells import NUMBER
from seqppl.data.tables._head import Head
from seqppl.data.tables._header import Header, read_header
from seqppl.data.tables._numerals import Numerals
from seqppl.data.tables._rows import Rows
from seqppl.data.tables._spelling import Spelling
from seqppl.data.tables._splitting import first_rows, lines_of, split_body

_HEAD_LINES = 2000


class _Dialect(NamedTuple):
    """One way to cut the text. `to_tabs` first rewrites a text whose columns spaces part."""

    separator: str
    head: Head
    line: int
    row_names: bool
    to_tabs: Callable[[str], str] | None

    @property
    def width(self) -> int:
        return len(self.head.rows[self.line]) + self.row_names

    @property
    def is_tabular(self) -> bool:
        """Whether several names stand above rows that are as long, and have numbers or dates."""
        steps = [self.head.rows[n] for n in self.head.steps if n > self.line]
        alike = sum(len(row) == self.width for row in steps)
        return self.width > 1 and 2 * alike > len(steps) and not self.head.is_data(self.line)

    @property
    def named(self) -> int:
        return self.head.named(self.line)


def read_delimited(
    text: bytes, wanted: Collection[str], spelling: Spelling
) -> tuple[Header, Rows, Numerals] | None:
    """None if the text is empty. Cells are parted by commas, semicolons, tabs, bars or spaces."""
    text = _unwrapped(text)
    separators = ";,\t|" if spelling.decimal == "," else ",;\t|"
    if declared := re.match(rb'"?sep=([,;\t|])[^\r\n]*', text):  # Excel's convention.
        text, separators = text[declared.end() :], declared[1].decode()
    start = "".join(islice(lines_of(text), _HEAD_LINES))
    if (dialect := _delimited(start, separators, wanted)) is None:
        return None
    if not declared and _splits_numbers(dialect):
        dialect = _dialect(start, ";", wanted) or dialect
    if not dialect.is_tabular and not declared:
        dialect = _spaced(start, wanted, dialect)
    if dialect.width == 1 and (marked := _with_empty_cells_marked(text, dialect.line)) != text:
        return read_delimited(marked, wanted, spelling)
    head, separator = dialect.head, dialect.separator
    header = read_header(head, wanted, spelling, dialect.row_names, bool(dialect.to_tabs))
    if dialect.to_tabs:
        text = dialect.to_tabs("".join(lines_of(text))).encode()
    below = {line: row for line, row in head.rows.items() if line > header.end}
    numerals = Numerals.of(chain(*below.values()), " " if dialect.to_tabs else separator, spelling)
    if not below:
        return header, Rows.of_lists({}, dialect.width), numerals
    usual = Counter(map(len, below.values())).most_common(1)[0][0]
    return header, split_body(text, separator, min(below), usual, dialect.width), numerals


def _unwrapped(text: bytes) -> bytes:
    """Without byte-order marks, a Markdown code fence, or the NULs that pad some exports."""
    if BOM_UTF8[0] in text:  # Joined files have several.
        text = text.replace(BOM_UTF8, b"")
    if fence := re.match(rb"\s*(```[^\r\n]*)", text):
        text = text.replace(fence[1], b"", 1).rstrip().removesuffix(b"```")
    if 0 in text:
        text = text.replace(b"\0", b" ")
    return text if text.endswith((b"\n", b"\r")) else text + b"\n"


def _with_empty_cells_marked(text: bytes, header_line: int) -> bytes:
    """In a single column, pandas and Python's csv write a missing value as "", not a blank line."""
    if b'""' not in text:
        return text
    lines = text.splitlines(keepends=True)
    below = (b"NA" + x[2:] if x.rstrip() == b'""' else x for x in lines[header_line:])
    return b"".join([*lines[:header_line], *below])


def _dialect(
    text: str, separator: str, wanted: Collection[str], to_tabs: Callable[[str], str] | None = None
) -> _Dialect | None:
    lines = io.StringIO(to_tabs(text) if to_tabs else text).readlines()
    head = Head(first_rows(lines, separator), wanted)
    if not head.rows:
        return None
    line = head.header_lines()[0]
    return _Dialect(separator, head, line, _has_row_names(lines, head, line, separator), to_tabs)


def _delimited(start: str, separators: str, wanted: Collection[str]) -> _Dialect | None:
    """By the separator that finds the wanted names, or else the best table."""

    def merit(dialect: _Dialect) -> tuple[int, ...]:
        tabular, width = dialect.is_tabular, dialect.width
        # Commas also stand in titles and in numbers, where the other separators seldom do.
        not_commas = tabular and dialect.separator != ","
        order = separators.index(dialect.separator)
        return dialect.named, tabular, not_commas, width > 1, -dialect.line, width, -order

    found = [_dialect(start, x, wanted) for x in separators if x in start]
    if not any(x and x.is_tabular and x.named == len(x.head.wanted) for x in found):
        found += [_dialect(start, x, wanted) for x in [x for x in separators if x not in start][:1]]
    return max(filter(None, found), key=merit, default=None)


def _splits_numbers(dialect: _Dialect) -> bool:
    """Whether it is one column of numbers, whose commas a spreadsheet saw no need to quote."""
    rows = [dialect.head.rows[n] for n in dialect.head.steps if n > dialect.line]
    if dialect.separator != "," or dialect.width > 1 or all(len(row) == 1 for row in rows):
        return False
    firsts = [row[0] for row in rows]
    counts_rows = firsts in ([str(i + start) for i in range(len(rows))] for start in (0, 1))
    return not counts_rows and all(NUMBER.fullmatch(",".join(row)) for row in rows)


def _spaced(start: str, wanted: Collection[str], delimited: _Dialect) -> _Dialect:
    """Spaces part the columns only if that finds more of the wanted names, or a table."""
    if " " not in start and "\t\t" not in start:
        return delimited

    def merit(dialect: _Dialect) -> tuple[int, ...]:
        lengths = {len(dialect.head.rows[n]) for n in dialect.head.steps if n > dialect.line}
        tabular = dialect.is_tabular
        names = sum(map(bool, dialect.head.rows[dialect.line]))
        return dialect.named, tabular, tabular and len(lengths) == 1, tabular * names

    found = [_dialect(start, "\t", wanted, way) for way in ways_to_tabs(start.split("\n"))]
    return max([delimited, *filter(None, found)], key=merit)


def _has_row_names(text: list[str], head: Head, line: int, separator: str) -> bool:
    """R writes each row's name or number before it, with nothing above it in the header."""
    lines = [n for n in head.steps or head.rows if n > line]
    rows = [head.rows[n] for n in lines]
    if not rows or any(len(row) != len(head.rows[line]) + 1 for row in rows):
        return False
    names = [row[0] for row in rows]
    if len(set(names)) < len(names) or not any(row[-1] for row in rows):
        return False
    is_quoted = text[lines[0] - 1].startswith('"')
    if separator == ",":  # The extra cell may come from a decimal comma.
        return is_quoted and all(map(str.isdigit, names))
    if len(rows[0]) == 2 and all(re.match(r"\d{3}\b", row[1]) for row in rows):
        return is_quoted  # The space may group thousands.
    return is_quoted or names == [str(i + 1) for i in range(len(names))]
