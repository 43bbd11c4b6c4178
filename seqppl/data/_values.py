"""Users' cells as arrays, numbers and symbols."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import date, timedelta
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped

from seqppl.data._sets import as_name, in_order
from seqppl.runtime._arguments import listing, plain

Locate = Callable[[int], str]
"""Says where a row is, for an error message."""

_READY = np.ndarray, pd.Series, list, tuple
_TIMES = "date", "datetime", "period", "time", "timedelta"


def is_frame(value: Any) -> bool:
    return hasattr(value, "collect_schema") or hasattr(value, "columns")


def to_pandas(frame: Any) -> pd.DataFrame:
    """Column by column, which needs no PyArrow. No column or index is left backed by it."""
    if isinstance(frame, pd.DataFrame):
        return _without_arrow(frame)
    if not is_frame(frame):
        raise TypeError(f"Expected a pandas or Polars data frame, got {type(frame).__name__}.")
    foreign = nw.from_native(frame)
    eager = foreign.collect() if isinstance(foreign, nw.LazyFrame) else foreign
    return pd.DataFrame({name: _column(eager[name]) for name in eager.columns})


def _without_arrow(frame: pd.DataFrame) -> pd.DataFrame:
    """pandas lacks much arithmetic for Arrow's dates, numbers and dictionaries."""
    frame = frame.copy(deep=False)
    for d, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype):
            frame.isetitem(d, plain_array(frame.iloc[:, d]))
    if isinstance(frame.index.dtype, pd.ArrowDtype):
        frame.index = pd.Index(plain_array(frame.index), name=frame.index.name)
    return frame


def plain_array(values: Any) -> Any:
    if not isinstance(values.dtype, pd.ArrowDtype):
        return values.array
    return values.array.__arrow_array__().to_pandas().array


def _column(series: nw.Series) -> Any:
    if isinstance(series.dtype, nw.Datetime) and series.dtype.time_zone:
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.DatetimeIndex(utc, tz="UTC").tz_convert(series.dtype.time_zone)
    if isinstance(series.dtype, nw.Enum):
        return pd.Categorical(series.to_list(), list(series.dtype.categories), ordered=True)
    if series.dtype.is_numeric() or series.dtype.is_temporal():
        return series.to_numpy()
    return pd.Series(series.to_list(), dtype=object).infer_objects()


def to_array(entry: Any) -> np.ndarray:
    """A numeric array where the cells are numbers or null, and an object array otherwise."""
    if is_frame(entry):
        entry = to_pandas(entry)
    elif not isinstance(entry, _READY) and nw.dependencies.is_into_series(entry):
        entry = _column(nw.from_native(entry, series_only=True))
    if isinstance(entry, np.ma.MaskedArray):
        entry = np.where(np.ma.getmaskarray(entry), np.array(None), entry.data)
    if hasattr(entry, "tocoo"):
        raise TypeError("Only inputs may be sparse. Use toarray().")
    array = np.asarray(entry) if hasattr(entry, "__array__") else np.array(entry, dtype=object)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "mMc":
        raise TypeError(f"Values must be real numbers or symbols, got {array.dtype}.")
    array = array.astype(object)
    null = pd.isna(array)
    kind = pd.api.types.infer_dtype(array[~null])
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        exact = kind == "integer" and not null.any() and np.abs(array).max() < 2**63
        return np.where(null, np.nan, array).astype(np.int64 if exact else float)
    return np.where(null, np.array(None), array)


def refuse_times(column: pd.Series, advice: str = "") -> None:
    if column.dtype.kind in "mM" or pd.api.types.infer_dtype(column) in _TIMES:
        advice = advice or "Drop it, or make numbers of it, such as the hour."
        raise TypeError(f"Column {column.name!r} holds times. {advice}")


def to_numbers(
    cells: Shaped[np.ndarray, " N"], locate: Locate, advice: str
) -> Float[np.ndarray, " N"]:
    """Text is read as Python writes numbers. Blank text is missing; other text is an error."""
    if cells.dtype != object:
        return cells.astype(float, copy=False)
    text = pd.Series(cells, dtype=object).map(  # As text, a date cannot pass for a number.
        lambda x: str(x).strip() if isinstance(x, str | date | timedelta) else x
    )
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
    unread = np.flatnonzero(np.isnan(numbers) & ~(text.isna() | text.isin(["", "nan", "NaN"])))
    if len(unread):
        raise ValueError(f"{cells[unread[0]]!r} at {locate(unread[0])} is not a number. {advice}")
    return numbers


def column_numbers(
    cells: Shaped[np.ndarray, " N"], name: Hashable, advice: str, rows: Any = None
) -> Float[np.ndarray, " N"]:
    """`to_numbers` for a frame's column, whose `rows` are labelled or else counted from 0."""
    rows = range(len(cells)) if rows is None else rows
    return to_numbers(cells, lambda row: f"row {rows[row]} of column {name!r}", advice)


def to_codes(cells: Shaped[np.ndarray, " N"]) -> tuple[Int[np.ndarray, " N"], tuple[Hashable, ...]]:
    """Each cell's place in the sorted vocabulary, with -1 for null, and the vocabulary."""
    codes, found = pd.factorize(cells)
    words = list(map(as_name, found))
    vocabulary = in_order(words)
    return recode(codes, words, vocabulary), vocabulary


def recode(
    codes: Int[np.ndarray, " N"], old: Iterable[Hashable], new: Iterable[Hashable]
) -> Int[np.ndarray, " N"]:
    """Codes in another vocabulary. Null stays -1, and a word that `new` lacks becomes -2."""
    place = {word: i for i, word in enumerate(new)}
    return np.array([*(place.get(word, -2) for word in old), -1], np.int32)[codes]


def state_codes(
    codes: Int[np.ndarray, " N"], found: Sequence[Hashable], states: Sequence[Hashable]
) -> Int[np.ndarray, " N"]:
    """`recode` for states, which go by name or, where every name is a string, by position."""
    return recode(codes, found, range(len(states)) if go_by_position(found, states) else states)


def go_by_position(found: Sequence[Hashable], states: Sequence[Hashable]) -> bool:
    return all(isinstance(x, str) for x in states) and all(type(x) is int for x in found)


def state_code(state: Hashable, states: Sequence[Hashable]) -> int:
    if not isinstance(state, Hashable):
        raise TypeError(f"Expected the name of one state, got {state!r}.")
    code = state_codes(np.zeros(1, int), [plain(state)], states)[0]
    if code < 0:
        raise ValueError(f"There is no state {plain(state)!r}. The states are {listing(states)}.")
    return int(code)


def name_array(names: Iterable[Hashable]) -> np.ndarray:
    """Names as an array that codes can index, with none turned into another type."""
    names = list(names)
    if len({type(name) for name in names}) == 1 and isinstance(names[0], str | Real):
        return np.array(names)
    return np.fromiter(names, object, len(names))
