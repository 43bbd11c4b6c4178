"""Results as text, as a CSV and as a picture."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import seqppl as sp

MOST_SHOWN = 40
_NUMBER = re.compile(r"[+-](\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def prepare(folder: Path | None, names: list[str], *inputs: Path | None) -> None:
    """Make the folder for the results before the fit, so that no work is lost."""
    if folder is None:
        return
    for path in filter(None, inputs):
        if any(is_same_file(path, folder / name) for name in names):
            raise ValueError(f"--out would overwrite {path}. Choose another folder.")
    if folder.is_file():
        raise ValueError(f"--out must be a folder, but {folder} is a file.")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"--out names {folder}, which cannot be written in.")


def is_same_file(first: Path, second: Path) -> bool:
    """Two names may differ for one file, by a link or where letter case does not matter."""
    first, second = first.expanduser(), second.expanduser()
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def require_free_for_model(path: Path, others: list[Path]) -> None:
    """An earlier model may be replaced. Any other file was named by mistake."""
    for other in (x for x in others if is_same_file(path, x)):
        raise ValueError(f"--save would overwrite {other}. Choose another name.")
    if path.exists():
        try:
            sp.load_metadata(path)
        except (ValueError, OSError) as error:
            raise ValueError(f"--save replaces only a saved model, but {error}") from None


def listed(heading: str, table: pd.DataFrame, rows: int | None = None) -> str:
    """`rows` is how many there are in all, if `table` holds only the first."""
    if table.empty:
        return heading
    text = table.head(MOST_SHOWN).to_string(
        index=False, na_rep="", float_format=_float_format(table)
    )
    if (more := (rows or len(table)) - MOST_SHOWN) > 0:
        text += f"\n... and {more:,} more; --out DIR writes every step"
    return f"{heading}\n{text}"


def _float_format(table: pd.DataFrame) -> Callable[[float], str]:
    """Six digits, and more for values that differ only far down, as Unix times do."""
    numbers = table.select_dtypes("float64")
    spread = numbers.max() - numbers.min()
    ratios = numbers.abs().max() / spread.where(spread > 0, 1)
    digits = min(6 + int(np.log10(np.nanmax([*ratios, 1]))), 15)
    return lambda x: f"{x:.{digits}g}"


def save_table(table: pd.DataFrame, path: Path) -> None:
    safe = table.rename(columns=_as_text)
    for d, dtype in enumerate(table.dtypes):
        if dtype.kind in "OU":
            safe.isetitem(d, table.iloc[:, d].map(_as_text).array)
    safe.to_csv(path, index=False)


def _as_text(cell: Any) -> Any:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    formula = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if formula and not _NUMBER.fullmatch(cell) else cell


def save_figure(draw: Callable[[], np.ndarray], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    figure = draw()[0].figure
    figure.savefig(path, dpi=120)
    plt.close(figure)
