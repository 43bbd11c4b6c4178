"""A CSV file as a frame of text, indexed by line number."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from seqppl._arguments import counted, warn

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")
_HEAD = 1000  # The rows that are searched for the header.
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_Table = dict[int, list[str]]


def read_table(
    path: Path, encoding: str, columns: Collection[str], decimal: str | None
) -> tuple[pd.DataFrame, str]:
    """The rows below the header, with empty cells null, and the separator.

    The header is the first line that names all of `columns`, which skips any title above it.
    Failing that, it is the first line that fills several cells, if most do. Cells are split by
    commas, semicolons, tabs or bars: whichever finds that header.
    """
    try:
        text = unicodedata.normalize("NFC", path.read_text(encoding))
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text ({error}). Save it as UTF-8 CSV, "
            "or name its encoding, such as --encoding cp1252 or utf-16."
        ) from None
    separator, line = _dialect(text, columns, ";,\t|" if decimal == "," else ",;\t|")
    if not line:
        raise ValueError(f"{path} is empty.")
    table = dict(_split(text, separator, strict=True))
    header = table[line]
    rows = {n: row for n, row in table.items() if n > line and (row != header or len(row) == 1)}
    filled = {number: row for number, row in rows.items() if any(row)}
    if not filled:
        raise ValueError(f"{path} has no rows below its header on line {line}.")
    if _has_row_names(text, header, filled):
        header = ["", *header]
    header = [_spelled(name, header, columns) for name in header]
    _check_rows(filled, header, line)
    cells = [
        [cell or None for cell in row[: len(header)]] + [None] * (len(header) - len(row))
        for row in rows.values()
    ]
    return pd.DataFrame(cells, list(rows), header, object).loc[min(filled) : max(filled)], separator


def numbers_from(column: pd.Series, decimal: str | None, separator: str) -> pd.Series:
    """Text with its missing marks made null, and its numbers written as Python writes them."""
    text = column.mask(column.isin(MISSING)).astype("string").str.replace("\N{MINUS SIGN}", "-")
    fits = {mark: text.str.fullmatch(_number(mark), na=False) for mark in ".,"}
    decimal = decimal or _decimal_mark(text, fits["."], fits[","], separator)
    other = "." if decimal == "," else ","
    for row in text.index[fits[other] & ~fits[decimal]][:1]:
        raise ValueError(
            f"{text[row]!r} in column {column.name!r}, row {row}, is not a number with the "
            f"decimal mark {decimal!r}. Use one mark in the whole column."
        )
    plain = text.str.replace(f"[{other}{_SPACES}]", "", regex=True).str.replace(",", ".")
    return text.mask(fits[decimal], plain).astype(object)


def _number(mark: str) -> str:
    thousands = ("." if mark == "," else ",") + _SPACES
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+"
    return rf"[+-]?(?:{whole})(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"


def _decimal_mark(text: pd.Series, point: pd.Series, comma: pd.Series, separator: str) -> str:
    """The mark that the numbers settle. `point` and `comma` say which can be read with each."""
    if (point != comma).any():
        return "." if point.sum() >= comma.sum() else ","
    marked = point & text.str.contains("[.,]", na=False)
    # 1.234 is taken at face value, unless something points to a locale that groups with points.
    foreign = separator == ";" or (separator != "," and (point & ~marked).any())
    for row in text.index[marked & (foreign | text.str.contains(",", na=False))][:1]:
        raise ValueError(
            f"The number {text[row]!r} in column {text.name!r}, row {row}, is ambiguous: its mark "
            "may be for decimals or thousands. Give the decimal mark: --decimal . or --decimal ,"
        )
    return "."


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
        widths = {n: sum(map(bool, row)) for n, row in head.items()}
        usual = Counter(widths.values()).most_common(1)[0][0]
        named = [n for n, row in head.items() if wanted and wanted <= set(map(_folded, row))]
        # pandas leaves the cell above its index empty, so ",name" is as wide as two.
        wide = [n for n, row in head.items() if widths[n] >= min(usual, 2) or row == ["", row[-1]]]
        line = (named or wide)[0]
        if not named and re.fullmatch(r"[\d.+-]+", "".join(head[line])):
            line = min(head)  # Those are data, so what stands above them is no title.
        merit = bool(named), len(head[line]) > 1, -line, len(head[line])
        candidates.append((merit, separator, line))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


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
