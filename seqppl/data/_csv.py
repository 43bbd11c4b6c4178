"""A CSV file as a frame of text, indexed by line number."""

import csv
import io
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from seqppl._arguments import counted

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")
_Table = dict[int, list[str]]


def read_table(path: Path, encoding: str, columns: Collection[str]) -> pd.DataFrame:
    """The header is the first line that names all of `columns`, which skips any title above it.

    Failing that, it is the first line as wide as most. Cells are split by commas, semicolons, tabs
    or bars: whichever finds that header. Blank lines are dropped, and empty cells are null.
    """
    try:
        text = path.read_text(encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text ({error}). Save it as UTF-8 CSV, "
            "or name its encoding, such as cp1252 or utf-16."
        ) from None
    if not text.strip():
        raise ValueError(f"{path} is empty.")
    tables = [_split(text, delimiter) for delimiter in ",;\t|"]
    table, line = max(
        ((x, _header(x, columns)) for x in tables), key=lambda x: _merit(x[0], x[1], columns)
    )
    header = table[line]
    rows = {number: row for number, row in table.items() if number > line}
    if not rows:
        raise ValueError(f"{path} has no rows below its header on line {line}.")
    if (
        len(header) > 1
        and all(len(row) == len(header) + 1 and row[-1] for row in rows.values())
        and _row_names(rows)
    ):
        header = ["", *header]
    for number, row in rows.items():
        if any(row[len(header) :]):
            raise ValueError(
                f"Line {number} of {path} has {counted(len(row), 'cell')}, but the header on line "
                f"{line} has {len(header)}. Put quotes around any cell that holds the separator."
            )
    cells = [
        [cell or None for cell in row[: len(header)]] + [None] * (len(header) - len(row))
        for row in rows.values()
    ]
    return pd.DataFrame(cells, list(rows), header, object)


def numbers_from(column: pd.Series, decimal: str | None) -> pd.Series:
    """Text with its missing marks made null, and its decimal mark made a point."""
    text = column.mask(column.isin(MISSING)).astype("string").str.replace("\N{MINUS SIGN}", "-")
    commas = text.str.fullmatch(r"[+-]?[\d.]*,[\d,.]+([eE][+-]?\d+)?", na=False)
    if decimal is None and commas.any():
        grouped = text.str.fullmatch(r"[+-]?[1-9]\d{0,2}(,\d{3})+", na=False)
        if grouped[commas].all() or text.str.contains(".", regex=False).any():
            raise ValueError(
                f"The number {text[commas].iloc[0]!r} in column {column.name!r}, row "
                f"{commas.idxmax()}, is ambiguous: its comma may mark decimals or thousands. "
                "Give the decimal mark with --decimal."
            )
        decimal = ","
    if decimal is not None:
        thousands = "." if decimal == "," else ","
        grouped = text.str.fullmatch(
            rf"[+-]?\d{{1,3}}([{thousands} ]\d{{3}})+([{decimal}]\d*)?", na=False
        )
        for row in text.index[~grouped & text.str.contains(thousands, regex=False, na=False)][:1]:
            raise ValueError(
                f"{text[row]!r} in column {column.name!r}, row {row}, is not a number with the "
                f"decimal mark {decimal!r}."
            )
        text = text.mask(grouped, text.str.replace(f"[{thousands} ]", "", regex=True))
        text = text.str.replace(",", ".")
    return text.astype(object)


def _split(text: str, delimiter: str) -> _Table:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise ValueError(
            f"Line {reader.line_num} is not CSV ({error}). Look for an open quote."
        ) from None
    return {number: row for number, row in rows if any(row)}


def _header(table: _Table, columns: Collection[str]) -> int:
    if not table:
        return 0
    usual = Counter(sum(map(bool, row)) for row in table.values()).most_common(1)[0][0]
    named = (number for number, row in table.items() if columns and set(columns) <= set(row))
    wide = (number for number, row in table.items() if sum(map(bool, row)) >= min(usual, 2))
    return next(named, None) or next(wide)


def _merit(table: _Table, line: int, columns: Collection[str]) -> tuple[bool, int, int]:
    header = table.get(line, [])
    return set(columns) <= set(header), -line, len(header)


def _row_names(rows: _Table) -> bool:
    """R writes each row's number before it, with nothing above it in the header."""
    firsts = [row[0] for row in rows.values()]
    return all(map(str.isdigit, firsts)) and len(set(firsts)) == len(firsts)
