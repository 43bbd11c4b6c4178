"""A table on a sheet of an Excel or OpenDocument workbook, as text like a CSV file's."""

import io
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from seqppl.data.tables._head import Head
from seqppl.data.tables._header import Header, read_header
from seqppl.data.tables._numerals import Numerals
from seqppl.data.tables._rows import Lines, Rows
from seqppl.data.tables._spelling import Spelling
from seqppl.runtime._arguments import listing

WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"


def read_workbook(
    content: bytes, path: Path, wanted: Collection[str], spelling: Spelling
) -> tuple[Header, Rows, Numerals] | None:
    """None if it is empty. A row's line is its number on the sheet."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {name: _rows(book, name, spelling) for name in _candidates(book, path, spelling)}
    except CalamineError as error:
        raise ValueError(
            f"{path} cannot be read as a workbook ({error}). If it is text, rename it to .csv."
        ) from None
    heads = {name: Head(rows.items(), wanted) for name, rows in sheets.items()}
    merits = {name: _merit(head) for name, head in heads.items() if head.rows}
    if not merits:
        return None
    name, *others = (name for name in merits if merits[name] == max(merits.values()))
    if others:
        raise ValueError(
            f"{path} has a table on each of the sheets {listing([name, *others])}. Choose one, "
            f"such as {spelling.option('sheet', name)}."
        )
    header = read_header(heads[name], wanted, spelling)
    body = {line: row for line, row in sheets[name].items() if line > header.end}
    return header, Rows.of_lists(body, len(header.names)), Numerals(spelling)


def _candidates(book: CalamineWorkbook, path: Path, spelling: Spelling) -> list[str]:
    """The sheet that the user chose, or else all that are not hidden."""
    sheets = [x for x in book.sheets_metadata if x.typ == SheetTypeEnum.WorkSheet]
    shown = [x.name for x in sheets if x.visible == SheetVisibleEnum.Visible]
    if spelling.sheet is None:
        return shown
    by_name = {x.name.casefold(): x.name for x in sheets}
    by_number = {str(number): name for number, name in enumerate(shown, 1)}
    if (name := (by_number | by_name).get(str(spelling.sheet).casefold())) is None:
        raise ValueError(
            f"{path} has no sheet {spelling.sheet!r}. Its sheets, from number 1, are "
            f"{listing(shown)}."
        )
    return [name]


def _merit(head: Head) -> tuple[int, bool]:
    """A sheet of notes has neither the wanted names nor several rows of values."""
    line = head.header_lines()[0]
    return head.named(line), sum(n > line for n in head.steps) > 1


def _rows(book: CalamineWorkbook, name: str, spelling: Spelling) -> Lines:
    sheet, mark = book.get_sheet_by_name(name, load_merged_cells=False), spelling.decimal or "."
    cells: list[Any] = sheet.to_python(preserve_errors=True)
    rows = enumerate(cells, sheet.start[0] + 1 if sheet.start else 1)
    return {line: [_text(cell, mark) for cell in row] for line, row in rows}


def _text(cell: Any, mark: str) -> str:
    """A cell that holds a number must read as that number, whatever text stands beside it."""
    if isinstance(cell, CellError):
        return cell.value
    if not isinstance(cell, float):
        return str(cell).strip()
    if cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    text = repr(cell)
    if re.search(r"\.\d{3}(?!\d)", text):  # Three decimals could pass for thousands.
        text = re.sub(r"\.\d{3}", r"\g<0>0", text)
    return text.replace(".", mark)
