"""The one way in which the commands open a table."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from seqppl.data.tables._head import folded
from seqppl.data.tables._spelling import Spelling
from seqppl.data.tables._table import Table


def open_table(
    path: Path,
    options: argparse.Namespace,
    named: Iterable[str | None],
    optional: Iterable[str | None] = (),
) -> Table:
    """The file as the spelling flags describe it. `named` are the columns that other flags name.

    The file may lack the `optional` columns. Like the others, they may be in any letter case.
    Check the names with `require`. Then take each column by what it is for, as `numbers`,
    `symbols`, `ids` or `times`, or by what it holds, as `column`.
    """
    spelling = Spelling(
        options.time_format, options.decimal, options.encoding, options.sheet, flags=True
    )
    wanted = [name for name in named if name]
    table = Table(path, wanted, spelling)
    others = {folded(name) for name in table.names if name not in wanted}
    respelled = [x for x in optional if x and x not in table.names and folded(x) in others]
    return Table(path, wanted + respelled, spelling) if respelled else table
