"""The order of the values of observations that come as ordered categoricals."""

from collections.abc import Hashable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from seqppl.data._values import is_frame, to_pandas

Levels = tuple[tuple[Hashable, ...] | None, ...]
"""For each column, its categories from lowest to highest, or None if they have no order."""


def levels_of(entries: list[Any]) -> Levels | None:
    """Those on which all the sequences agree, or None if no column has any."""
    if not entries or not any((first := _by_column(entries[0])).values()):
        return None
    others = [_by_column(entry) for entry in entries[1:]]
    return tuple(
        own if all(other.get(name) == own for other in others) else None
        for name, own in first.items()
    )


def _by_column(entry: Any) -> dict[Hashable, tuple[Hashable, ...] | None]:
    if is_frame(entry):
        return {name: _categories(dtype) for name, dtype in to_pandas(entry).dtypes.items()}
    if not isinstance(entry, pd.Series | np.ndarray) and nw.dependencies.is_into_series(entry):
        dtype = nw.from_native(entry, series_only=True).dtype
        return {None: tuple(dtype.categories) if isinstance(dtype, nw.Enum) else None}
    return {None: _categories(getattr(entry, "dtype", None))}


def _categories(dtype: Any) -> tuple[Hashable, ...] | None:
    ordered = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
    return tuple(dtype.categories.tolist()) if ordered else None
