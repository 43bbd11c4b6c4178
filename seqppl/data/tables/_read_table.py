"""The public reader."""

from collections import Counter
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import pandas as pd

from seqppl.data.tables._header import INDEX
from seqppl.data.tables._spelling import Spelling
from seqppl.data.tables._table import Table
from seqppl.runtime._arguments import one_of


def read_table(
    path: str | PathLike,
    *,
    columns: str | Iterable[str] | None = None,
    time: str | None = None,
    time_format: str | None = None,
    text: str | Iterable[str] | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    sheet: str | int | None = None,
) -> pd.DataFrame:
    """Read a table from a file, into a frame that is ready for `Sequences.from_frame`.

    The file is delimited or aligned text, an Excel or OpenDocument workbook, or Parquet, and may
    be compressed. Its separator and its header are found below any titles. Numbers become numbers,
    dates become dates, missing marks become NaN, and ids such as `007` stay as they are written.
    The command reads its files in the same way.

    The keywords settle what a file leaves open. `columns` keeps only those columns, beside any
    that `time` and `text` name. `time` names a column that must hold times, and `time_format`
    gives the `strptime` format of the dates. The columns in `text` stay as they are written.
    `decimal` is `"."` or `","`. `sheet` is a workbook's sheet, by name or by its number from 1.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "sales.csv")
    ...     _ = path.write_text("shop;day;sold\\n007;13.01.2024;1.250,5\\n007;14.01.2024;-")
    ...     read_table(path)
      shop        day    sold
    0  007 2024-01-13  1250.5
    1  007 2024-01-14     NaN
    """
    one_of("decimal", decimal, (None, ".", ","))
    if not isinstance(path, str | PathLike):
        raise TypeError(f"path must be the path of a file, got {type(path).__name__}.")
    roles = {"time": _listed(time), "text": _listed(text), "columns": _listed(columns)}
    if len(roles["time"]) > 1:
        raise ValueError(f"time must be one column, got {time!r}.")
    named = list(dict.fromkeys(name for names in roles.values() for name in names))
    table = Table(Path(path), named, Spelling(time_format, decimal, encoding, sheet))
    for role, names in roles.items():
        table.require(names, role)
    names = [name for name in table.names if columns is None or name in named]
    for name in [name for name, count in Counter(names).items() if count > 1][:1]:
        raise ValueError(
            f"Several columns {f'are named {name!r}' if name else 'have no name'}. Rename them, "
            "or choose other columns with columns=."
        )
    found = {}
    for name in names:
        if name in roles["time"]:
            found[name] = table.times(name)
        else:
            found[name] = table.text(name) if name in roles["text"] else table.column(name)
    frame = _with_index_named(pd.DataFrame(found, copy=False))
    if time is None and not any(dtype.kind == "M" for dtype in frame.dtypes):
        if time_format:
            raise ValueError("No column was found for time_format. Name it with time=.")
        table.warn_of_blank_lines()
    return frame.reset_index(drop=True)


def _listed(names: str | Iterable[str] | None) -> list[str]:
    """A name is text, though it may be given as the number that it spells."""
    if names is None:
        return []
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    return [str(names)] if is_one else list(map(str, names))


def _with_index_named(frame: pd.DataFrame) -> pd.DataFrame:
    """pandas and R write their index without a name. One that only counts the rows is dropped."""
    if "" not in frame.columns:
        return frame
    index = frame[""]
    is_whole = index.dtype.kind == "i" and frame.shape[1] > 1
    if is_whole and index.iloc[0] in (0, 1) and (index.diff().iloc[1:] == 1).all():
        return frame.drop(columns="")
    name = INDEX if frame.columns[0] == "" else "unnamed"
    while name in frame.columns:
        name += "_"
    return frame.rename(columns={"": name})
