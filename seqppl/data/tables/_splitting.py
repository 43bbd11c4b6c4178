"""Delimited text cut into cells. The text is in UTF-8, and ends with a newline."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int
from pyarrow import csv as arrow_csv

from seqppl.data.tables._arrays import TEXT, Bytes, Cells, Starts, chunks, ends, holds, matches
from seqppl.data.tables._rows import Rows

_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)")
_BLOCK_BYTES = 2**20
_THREADED_BYTES = 4 * _BLOCK_BYTES
_BYTES_PER_CELL = 64  # A block must hold a whole row.


def lines_of(text: bytes) -> Iterator[str]:
    """One at a time, so that the head of a long text costs little."""
    return io.TextIOWrapper(io.BytesIO(text), "utf-8")


def first_rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line that it starts on, for as long as the separator makes sense of it."""
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    with suppress(csv.Error):
        for row in reader:
            yield start, [cell.strip() for cell in row]
            start = reader.line_num + 1


def split_body(text: bytes, separator: str, first: int, usual: int, width: int) -> Rows:
    """The rows from line `first` on, in `width` columns. Most have the `usual` length."""
    columns, others = _parsed(text, separator, first, usual)
    if b'"' in text and _has_quote_after_space(columns, others.values(), separator):
        # Arrow takes such a quote for part of its cell.
        padding = rf'([{separator}\r\n]) +"(?!"[^{separator}\r\n])'
        text = re.sub(padding.encode(), rb'\1"', text)
        columns, others = _parsed(text, separator, first, usual)
    lines = np.arange(first, first + len(columns[0]) + len(others))
    if b'"' in text and _spans_lines(columns, others.values()):
        lines = _starting_lines(text, separator, first)
        columns = [pc.replace_substring(column, "\r\n", "\n") for column in columns]
    regular = np.delete(lines, list(others)) if others else lines
    rows = Rows.of_columns(list(map(_trimmed, columns)), regular, width)
    if not others:
        return rows
    cells = {lines[i]: _cells(row, lines[i], separator) for i, row in others.items()}
    return rows.merged(Rows.of_lists(cells, width))


def _parsed(
    text: bytes, separator: str, first: int, usual: int
) -> tuple[list[Cells], dict[int, str]]:
    """The columns of the rows that have the usual length, and the other rows by their places."""
    others: dict[int, str] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        others[row.number - 1] = row.text
        return "skip"

    start = sum(len(line[0]) for line in islice(_LINE.finditer(text), first - 1))
    names, block = [str(i) for i in range(usual)], max(_BLOCK_BYTES, _BYTES_PER_CELL * usual)

    def parse(handler: Callable[[arrow_csv.InvalidRow], str] | None) -> list[Cells]:
        return arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)[start:]),
            arrow_csv.ReadOptions(use_threads=not handler, block_size=block, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=b'"' in text,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
        ).columns

    if len(text) > _THREADED_BYTES:
        # Threads cannot number the rows, so they serve only if no row must be set aside.
        with suppress(pa.ArrowInvalid):
            return parse(None), {}
    try:
        return parse(set_aside), others
    except pa.ArrowInvalid as error:
        _starting_lines(text, separator, first)
        raise ValueError(f"The file is not CSV ({error}).") from None


def _has_quote_after_space(columns: list[Cells], others: Iterable[str], separator: str) -> bool:
    in_cells = any(holds(x, b'"') and matches(x, '^ +"').any() for x in columns)
    return in_cells or any(re.search(f'(^|[{separator}]) +"', row) for row in others)


def _spans_lines(columns: list[Cells], others: Iterable[str]) -> bool:
    """Arrow gives a row that it sets aside without its newline, even if a quote is still open."""
    in_cells = any(holds(column, b"\n\r") for column in columns)
    return in_cells or any("\n" in row or "\r" in row or row.count('"') % 2 for row in others)


def _trimmed(cells: Cells) -> Cells:
    is_padded = any(_may_be_padded(*chunk) for chunk in chunks(cells))
    return pc.utf8_trim_whitespace(cells) if is_padded else cells


def _may_be_padded(characters: Bytes, starts: Starts) -> bool:
    """Read as signed, the bytes of every kind of space are at most the plain space's."""

    def has_space(some: Bytes) -> bool:
        return bool(some.view(np.int8).min(initial=127) <= ord(" "))

    return has_space(characters) and any(map(has_space, ends(characters, starts)))


def _cells(row: str, line: int, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([row], delimiter=separator))
    except csv.Error as error:
        raise ValueError(f"Line {line} is not CSV ({error}).") from None
    return [cell.strip().replace("\r\n", "\n") for cell in cells]


def _starting_lines(text: bytes, separator: str, first: int) -> Int[np.ndarray, " N"]:
    """Where each row starts, if some cells span several lines.

    A stray quote makes such a cell too, of the rows that follow it. So quotes must be strict here.
    """
    body = islice(lines_of(text), first - 1, None)
    reader, starts = csv.reader(body, delimiter=separator, strict=True), [first]
    try:
        starts.extend(first + reader.line_num for _ in reader)
    except csv.Error as error:
        raise ValueError(
            f"Line {starts[-1]} is not CSV ({error}). Look for a stray quote."
        ) from None
    return np.array(starts[:-1])
