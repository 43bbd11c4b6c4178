"""A CSV file as a frame of text, indexed by line number."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice, pairwise
from pathlib import Path

import pandas as pd

from seqppl.data._text import read_text
from seqppl.data.tables._numerals import MISSING, Numerals
from seqppl.runtime._arguments import counted, warn

_HEAD = 1000  # The rows that are searched for the header.
_NUMERAL = re.compile(r"[+\-\u2212]?[.,]?\d")  # How a number or most dates begin.
_Table = dict[int, list[str]]


def read_cells(
    path: Path, encoding: str, columns: Collection[str], decimal: str | None
) -> tuple[pd.DataFrame, Numerals]:
    """The rows below the header, with empty cells null, and how to read their numbers.

    The header is the first line that names all of `columns`, which skips any title above it.
    Failing that, it is the first line that is as wide as a table. Cells are split by commas,
    semicolons, tabs or bars: whichever finds that header.
    """
    text = read_text(path, encoding, "--encoding cp1252 or utf-16")
    separators = ";,\t|" if decimal == "," else ",;\t|"
    if declared := re.match(r'"?sep=([,;\t|]).*', text):  # Excel's convention.
        text, separators = text[declared.end() :], declared[1]
    separator, line = _dialect(text, columns, separators)
    if not line:
        raise ValueError(f"{path} is empty.")
    table = dict(_split(text, separator, strict=True))
    header = table[line]
    rows = {n: row for n, row in table.items() if n > line and (row != header or len(row) == 1)}
    filled = {number: row for number, row in rows.items() if any(row)}
    if not filled:
        raise ValueError(f"{path} has no rows below its header on line {line}.")
    _require_one_table(table, line)
    if _has_row_names(text, header, filled):
        header = ["", *header]
    header = [_spelled(name, header, columns) for name in header]
    _check_rows(filled, header, line)
    cells = [
        [cell or None for cell in row[: len(header)]] + [None] * (len(header) - len(row))
        for row in rows.values()
    ]
    frame = pd.DataFrame(cells, list(rows), header, object).loc[min(filled) : max(filled)]
    return frame, Numerals.of(chain(*islice(filled.values(), _HEAD)), separator, decimal)


def _split(text: str, separator: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line that it starts on."""
    lines, start = io.StringIO(text), 1
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for row in reader:
            yield start, [cell.strip() for cell in row]
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Line {start} is not CSV ({error}). Look for a stray quote.") from None


def _dialect(text: str, columns: Collection[str], separators: str) -> tuple[str, int]:
    """The separator and the header's line, which is 0 if there is none."""
    wanted = set(map(_folded, columns))
    candidates = []
    for separator in separators:
        head = {n: row for n, row in islice(_split(text, separator), _HEAD) if any(row)}
        if not head:
            return separator, 0
        named = [n for n, row in head.items() if wanted and wanted <= set(map(_folded, row))]
        line = _header(head, named)
        several = len(head[line]) > 1
        tabular = several and _heads_numbers(head, line)
        # Commas also stand in titles and in numbers, where the other separators seldom do.
        merit = bool(named), tabular, tabular and separator != ",", several, -line, len(head[line])
        candidates.append((merit, separator, line))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _header(head: _Table, named: list[int]) -> int:
    """The line below any titles, notes and names of groups, which fill fewer cells."""
    usual = Counter(sum(map(bool, row)) for row in head.values()).most_common(1)[0][0]
    # pandas leaves the cell above its index empty, so ",name" is as wide as two.
    widths = {n: sum(map(bool, row)) + (not row[0] and all(row[1:])) for n, row in head.items()}
    lines = named or list(head)
    line = next((n for n in lines if widths[n] >= min(usual, 2)), lines[0])
    full = next((n for n in lines if widths[n] >= usual), line)
    if _heads_numbers(head, full):
        return full
    if not named and re.fullmatch(r"[\d.+-]+", "".join(head[line])):
        return min(head)  # Those are data, so what stands above them is no title.
    return line


def _heads_numbers(head: _Table, line: int) -> bool:
    """Whether it holds different words, above rows that are mostly as long and have numbers."""
    names, below = list(filter(None, head[line])), [row for n, row in head.items() if n > line]
    worded = len(set(names)) == len(names) and not any(map(_NUMERAL.match, names))
    alike = [row for row in below if len(row) == len(head[line])]
    return worded and 2 * len(alike) > len(below) and any(map(_NUMERAL.match, chain(*alike)))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def _spelled(name: str, header: list[str], columns: Collection[str]) -> str:
    """A column's name as it was asked for, where the file has it only in another case."""
    return next((x for x in columns if x not in header and _folded(x) == _folded(name)), name)


def _has_row_names(text: str, header: list[str], rows: _Table) -> bool:
    """R writes each row's number before it, in quotes, with nothing above it in the header."""
    if any(len(row) != len(header) + 1 for row in rows.values()):
        return False
    firsts = {row[0] for row in rows.values() if row[0].isdigit()}
    quoted = text.split("\n", min(rows))[min(rows) - 1].startswith('"')
    return quoted and len(firsts) == len(rows) and any(row[-1] for row in rows.values())


def _require_one_table(table: _Table, line: int) -> None:
    """Rows below a title or a header of their own are no further steps of the first table."""
    header, lines = table[line], [n for n, row in table.items() if n > line and any(row)]
    for (before, number), (_, after) in pairwise(pairwise(lines)):
        row = table[number]
        is_apart, is_above_header = not any(table.get(number - 1, "x")), table[after] == header
        if row == header or not (is_apart or is_above_header):
            continue
        has_numbers = [any(map(_NUMERAL.match, table[n])) for n in (before, number, after)]
        is_one_phrase = len(header) > 1 and not any(row[1:]) and any(map(str.isalpha, row[0]))
        is_title = is_one_phrase and is_apart + is_above_header + (len(row) < len(header)) > 1
        is_header = has_numbers == [True, False, True] and set(MISSING).isdisjoint(
            filter(None, row)
        )
        if is_title or (is_header and is_apart and sum(map(bool, row)) > 1):
            raise ValueError(
                f"A second table begins on line {number} ({next(filter(None, row))!r}), below the "
                f"one whose header is on line {line}. Keep one table in the file."
            )


def _check_rows(rows: _Table, header: list[str], line: int) -> None:
    def mismatch(number: int) -> str:
        cells = counted(len(rows[number]), "cell")
        return f"Line {number} has {cells}, but the header on line {line} has {len(header)}."

    for number in [n for n, row in rows.items() if any(row[len(header) :])][:1]:
        hint = " For one column with decimal commas, use --decimal ," if len(header) == 1 else ""
        raise ValueError(
            f"{mismatch(number)} Put quotes around any cell that holds the separator.{hint}"
        )
    *body, last = rows.values()
    label = next(filter(None, last))
    if re.fullmatch(r"(?i)(grand )?(totals?|sum):?", label) and all(label not in x for x in body):
        raise ValueError(f"Line {max(rows)} holds totals ({label!r}), not a step. Remove it.")
    for number in [n for n, row in rows.items() if any(header[len(row) :])][:1]:
        warn(f"{mismatch(number)} The cells that it lacks are taken as missing.")
