"""Delimited text cut into cells."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int
from pyarrow import csv as arrow_csv

from seqppl.data.tables._rows import TEXT, Rows

_LINE = re.compile(r".*\n")
_BLOCK_BYTES = 2**22


def lines_of(text: str) -> Iterator[str]:
    """One at a time, so that the head of a long text costs little. The text ends with a newline."""
    return (found[0] for found in _LINE.finditer(text))


def first_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line that it starts on, for as long as the separator makes sense of it."""
    reader, start = csv.reader(lines_of(text), delimiter=separator, skipinitialspace=True), 1
    with suppress(csv.Error):
        for row in reader:
            yield start, [cell.strip() for cell in row]
            start = reader.line_num + 1


def split_body(text: str, separator: str, after: int, usual: int, width: int) -> Rows:
    """The rows below the one that starts on line `after`, in `width` columns.

    Arrow splits the rows of the `usual` length, and sets the few others aside.
    """
    if '"' in text and ' "' in text:  # Arrow takes a quote after a space for part of the cell.
        text = re.sub(rf'([{separator}\n]) +"(?!"[^{separator}\n])', r'\1"', text)
    others: dict[int, str] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        others[row.number - 1] = row.text
        return "skip"

    names = [str(i) for i in range(usual)]
    try:
        # One more blank line shows a quote that the last line leaves open.
        table = arrow_csv.read_csv(
            pa.BufferReader(text.encode() + b"\n"),
            arrow_csv.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
        )
    except pa.ArrowInvalid as error:
        _starting_lines(text, separator)
        raise ValueError(f"The file is not CSV ({error}).") from None
    lines = np.arange(1, text.count("\n") + 2)
    if len(table) + len(others) != len(lines):
        lines = _starting_lines(text, separator)
    regular = np.delete(lines, list(others))
    start, stop = np.searchsorted(regular, [after + 1, lines[-1]])
    columns = [pc.utf8_trim_whitespace(x[start:stop]).combine_chunks() for x in table.columns]
    rows = Rows.of_columns(columns, regular[start:stop], width)
    irregular = {lines[i]: row for i, row in others.items() if lines[i] > after}
    if not irregular:
        return rows
    cells = {line: _cells(row, line, separator) for line, row in irregular.items()}
    return rows.merged(Rows.of_lists(cells, width))


def _cells(row: str, line: int, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([row], delimiter=separator))]
    except csv.Error as error:
        raise ValueError(f"Line {line} is not CSV ({error}).") from None


def _starting_lines(text: str, separator: str) -> Int[np.ndarray, " N"]:
    """Where each row starts, and the line after the last, if some cells span several lines.

    A stray quote makes such a cell too, of the rows that follow it. So quotes must be strict here.
    """
    reader, starts = csv.reader(lines_of(text), delimiter=separator, strict=True), [1]
    try:
        starts.extend(reader.line_num + 1 for _ in reader)
    except csv.Error as error:
        raise ValueError(
            f"Line {starts[-1]} is not CSV ({error}). Look for a stray quote."
        ) from None
    return np.array(starts)
