"""The public reader."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import pandas as pd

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
    """Read a file as the command does, into a frame that is ready for `Sequences.from_frame`.

    The header and the separator are found from the file. Numbers become numbers, missing marks
    become NaN, and ids such as `007` stay as they are written.

    `columns` keeps only those columns, beside any that `time` and `text` name. `time` is the
    column of times, and `time_format` its `strptime` format. The columns in `text` stay as they
    are written. `decimal` is `"."` or `","`. `sheet` is a workbook's sheet, by its name or by its
    number from 1.
    """
    one_of("decimal", decimal, (None, ".", ","))
    if time_format and time is None:
        raise ValueError("time_format needs the name of its column: give time=.")
    wanted, written = _listed(columns), _listed(text)
    named = list(dict.fromkeys([*_listed(time), *written, *wanted]))
    table = Table(Path(path), named, Spelling(time_format, decimal, encoding, sheet))
    for role, names in ("columns", wanted), ("time", _listed(time)), ("text", written):
        table.require(names, role)
    found = {}
    for name in table.names:
        if name == time:
            found[name] = table.times(name)
        elif name in written:
            found[name] = table.text(name)
        elif name in wanted or (name and columns is None):
            table.require(name, "columns")
            found[name] = table.column(name)
    return pd.DataFrame(found).reset_index(drop=True)


def _listed(names: str | Iterable[str] | None) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(names)
