"""A file of any format as named columns."""

import io
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from seqppl.data._text import decoded, unpacked
from seqppl.data._values import to_pandas
from seqppl.data.tables._arrays import Cells, cells_of, is_filled
from seqppl.data.tables._body import body_rows
from seqppl.data.tables._delimited import read_delimited
from seqppl.data.tables._header import INDEX, as_wanted
from seqppl.data.tables._numerals import Numerals
from seqppl.data.tables._spelling import Spelling
from seqppl.data.tables._workbooks import WORKBOOKS, read_workbook

_PARQUET = ".parquet", ".pq"


class Columns(NamedTuple):
    """Each column's cells are text or, where the format has types, a Series of that type."""

    names: list[str]
    cells: list[Cells | pd.Series]
    lines: pd.Index
    numerals: Numerals
    blank_line: int | None = None


def read_columns(path: Path, wanted: Collection[str], spelling: Spelling) -> Columns:
    """The file's extension tells its format. Any that is not a workbook's or Parquet's is text."""
    content, extension = unpacked(path)
    if spelling.sheet is not None and extension not in WORKBOOKS:
        sheet = spelling.option("sheet", spelling.sheet)
        raise ValueError(f"{path} is not a workbook, so it has no sheets. Leave out {sheet}.")
    if extension in _PARQUET:
        return _parquet(content, path, wanted, spelling)
    if extension in WORKBOOKS:
        found = read_workbook(content, path, wanted, spelling)
    else:
        found = read_delimited(_as_utf8(content, path, spelling), wanted, spelling)
    del content  # The cells take as much memory again.
    if found is None:
        raise ValueError(f"{path} is empty.")
    header, rows, numerals = found
    rows, blank_line = body_rows(rows, header, numerals)
    if not len(rows.lines):
        raise ValueError(f"{path} has no rows below its header on line {header.line}.")
    kept = [i for i, name in enumerate(header.names) if name or is_filled(rows.columns[i]).any()]
    names, cells = [header.names[i] for i in kept], [rows.columns[i] for i in kept]
    return Columns(names, cells, pd.Index(rows.lines, copy=False), numerals, blank_line)


def _as_utf8(content: bytes, path: Path, spelling: Spelling) -> bytes:
    """Arrow reads UTF-8, so a file that is in it already needs no copy."""
    is_utf8 = spelling.encoding == "utf-8"
    if is_utf8 and content.isascii():
        return content
    option = f"{spelling.option('encoding', 'cp1252')} or utf-16"
    text = decoded(content, path, spelling.encoding, option)
    return content if is_utf8 else text.encode()


def _parquet(content: bytes, path: Path, wanted: Collection[str], spelling: Spelling) -> Columns:
    """An index that pandas saved becomes the first columns. Rows are counted from 1."""
    try:
        frame = to_pandas(pd.read_parquet(io.BytesIO(content), engine="pyarrow"))
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet ({error}).") from None
    if frame.empty:
        raise ValueError(f"{path} is empty.")
    names, cells = _flat_names(frame.columns), [column for _, column in frame.items()]
    index = frame.index
    for level in reversed(range(index.nlevels)):
        name, values = index.names[level], index.get_level_values(level)
        only_counts = name is None and values.dtype.kind in "iu" and INDEX not in wanted
        if not only_counts and name not in names:
            names.insert(0, "" if name is None else str(name))
            cells.insert(0, pd.Series(values))
    lines = pd.Index(np.arange(1, len(frame) + 1))
    cells = [_typed_or_text(column.set_axis(lines)) for column in cells]
    return Columns(as_wanted(names, wanted), cells, lines, Numerals(spelling))


def _flat_names(columns: pd.Index) -> list[str]:
    """As for a header of several rows: one level if that tells the columns apart, or else all."""
    levels = [list(map(str, columns.get_level_values(i))) for i in range(columns.nlevels)]
    joined = ["_".join(filter(None, parts)) for parts in zip(*levels, strict=True)]
    return next((x for x in levels if all(x) and len(set(x)) == len(x)), joined)


def _typed_or_text(column: pd.Series) -> Cells | pd.Series:
    kind = pd.api.types.infer_dtype(column)
    if kind == "string":
        return cells_of(column.to_numpy(object, na_value=""))
    if kind == "date":
        return pd.to_datetime(column)
    return column.astype(float) if kind == "decimal" else column
