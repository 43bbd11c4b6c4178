"""A frame as rows of text, cut to a size that a page can hold."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from seqppl.parameters._given import digits_for

MOST_ROWS = 30
MOST_COLUMNS = 12
_LONGEST_CELL = 300


class Table(NamedTuple):
    """`styles` says of each column whether it holds a "number" or "text"."""

    caption: str
    headings: list[str]
    rows: Sequence[tuple[str, ...]]
    styles: list[str]
    remark: str
    kind: str = "table"


def table(
    frame: pd.DataFrame,
    caption: str = "",
    *,
    index: bool = True,
    rows: int = MOST_ROWS,
    total: int | None = None,
    exact: Collection[Hashable] = (),
) -> Table:
    """The first `rows` of `frame`, which may itself be the beginning of a `total` of rows.

    Numbers are rounded, except in the index and in the columns named in `exact`, such as times.
    """
    shown, total = frame.iloc[:rows, :MOST_COLUMNS], total or len(frame)
    headings, columns, styles = [], [], []
    for level, name in enumerate(shown.index.names if index else []):
        headings.append("" if name is None else name)
        columns.append(as_written(shown.index.get_level_values(level).to_series()))
        styles.append("text")
    for name, column in shown.items():
        is_rounded = column.dtype.kind in "fiu" and name not in exact
        headings.append(name)
        columns.append(_rounded(column) if is_rounded else as_written(column))
        styles.append("number" if is_rounded or _holds_figures(columns[-1]) else "text")
    cuts = [
        f"the first {kept:,} of {whole:,} {unit}"
        for kept, whole, unit in zip(
            shown.shape, (total, frame.shape[1]), ("rows", "columns"), strict=True
        )
        if kept < whole
    ]
    remark = f"The table shows {' and '.join(cuts)}." if cuts else ""
    cells = list(zip(*columns, strict=True))
    return Table(
        _shortened(caption, 80), [_shortened(str(x)) for x in headings], cells, styles, remark
    )


def facts_table(facts: Mapping[str, str]) -> Table:
    rows = [(name, _shortened(fact)) for name, fact in facts.items()]
    return Table("", ["", ""], rows, ["text", "text"], "")


def with_intervals(estimates: Any, lower: Any, upper: Any) -> list[str]:
    """Such as "15.4 (13.9 to 17.1)". An interval that is unknown, or has no width, is left out."""
    cells = []
    for estimate, low, high in zip(*map(np.ravel, (estimates, lower, upper)), strict=True):
        if high > low and not np.isclose(low, high, 1e-9, 0):
            digits = digits_for(np.array([low, high], float), 3) if np.isfinite(high) else 3
            middle, low, high = (number(x, digits) for x in (estimate, low, high))
            cells.append(f"{middle} ({low} to {high})")
        else:
            cells.append(number(estimate, 3))
    return cells


def number(value: float, digits: int = 4) -> str:
    """To so many significant digits, but with every digit before the point."""
    if not np.isfinite(value):
        return "" if np.isnan(value) else "∞" if value > 0 else "-∞"
    if value == 0:
        return "0"
    if not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits - 1}e}"
    rounded = float(f"{value:.{digits}g}")
    magnitude = int(np.floor(np.log10(abs(rounded))))
    return f"{value:,.{max(digits - 1 - magnitude, 0)}f}"


def _rounded(column: pd.Series) -> list[str]:
    """Probabilities and other small numbers share their places, so that they line up."""
    values = column.to_numpy(float, na_value=np.nan)
    finite = values[np.isfinite(values)]
    if (finite == finite.round()).all() and (np.abs(finite) < 1e15).all():
        return [f"{x:,.0f}" if np.isfinite(x) else number(x) for x in values]
    if 0.05 < np.abs(finite).max() < 10:
        return [f"{x:z.3f}" if np.isfinite(x) else number(x) for x in values]
    digits = min(digits_for(finite, 4), 9)
    return [number(x, digits) for x in values]


def as_written(column: pd.Series) -> list[str]:
    """Names, ids and times. pandas leaves the hour out of dates that are all at midnight."""
    if column.dtype.kind == "M" and (column.dropna() == column.dropna().dt.normalize()).all():
        column = column.dt.tz_localize(None)
    if column.dtype.kind == "f":
        texts = column.map(_with_six_more_digits, na_action="ignore")
    else:
        texts = column.astype(str) if column.dtype.kind in "Mm" else column.astype(object)
    pairs = zip(texts, column.isna(), strict=True)
    return ["" if missing else _shortened(str(text)) for text, missing in pairs]


def _with_six_more_digits(value: float) -> str:
    """Beyond those before the point, so that a year or a Unix time keeps its fraction."""
    whole = f"{abs(value):.0f}"
    return f"{value:.{len(whole) + 6}g}"


def _holds_figures(cells: list[str]) -> bool:
    return all(cell[:1] in "0123456789-∞" and len(cell) < 50 for cell in cells)


def _shortened(text: str, longest: int = _LONGEST_CELL) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"
