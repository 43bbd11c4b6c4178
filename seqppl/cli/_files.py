"""The one way in which the commands open a table."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from seqppl.data.tables._spelling import Spelling
from seqppl.data.tables._table import Table


def open_table(path: Path, options: argparse.Namespace, named: Iterable[str | None]) -> Table:
    """The file as the spelling flags describe it. `named` are the columns that other flags name.

    Check the names with `require`. Then take each column by what it is for, as `numbers`,
    `symbols`, `ids` or `times`, or by what it holds, as `column`.
    """
    spelling = Spelling(
        options.time_format, options.decimal, options.encoding, options.sheet, flags=True
    )
    return Table(path, [name for name in named if name], spelling)
