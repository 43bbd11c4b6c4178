"""The forms of Python's, NumPy's, JAX's, SciPy's and pandas' values.

Each is made again by its public constructor, so that a file outlives these libraries' versions.
"""

import datetime as dt
from collections import deque
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from seqppl._archive import is_key, on_host
from seqppl.data._sets import StateSet
from seqppl.runtime._arguments import within_memory


class Form(NamedTuple):
    """`take` turns a value of one of `kinds` into fields, and `make` takes those as keywords."""

    kinds: Any
    take: Callable[[Any], dict[str, Any]]
    make: Callable[..., Any]


def _collection(kind: type, order: Callable[[Any], list] = list) -> Form:
    return Form(kind, lambda x: {"items": order(x)}, lambda items: kind(items))


def _as_text(kind: type, write: Callable[[Any], str], read: Callable[[str], Any]) -> Form:
    return Form(kind, lambda x: {"text": write(x)}, lambda text: read(text))


def _attributes(kind: type, *names: str, make: Callable[..., Any] | None = None) -> Form:
    return Form(kind, lambda x: {name: getattr(x, name) for name in names}, make or kind)


def _range(start: int, stop: int, step: int) -> range:
    within_memory("A range", len(found := range(start, stop, step)))
    return found


def _take_objects(cells: np.ndarray) -> dict[str, Any]:
    """Labels and rows' names run to millions, so those of one type go as a column."""
    flat = cells.ravel()
    none = np.fromiter((x is None for x in flat), bool, len(flat))
    kinds, items = set(map(type, flat[~none])), flat[~none].tolist()
    if kinds == {str}:
        places = {text: i for i, text in enumerate(dict.fromkeys(items))}
        codes = np.fromiter(map(places.__getitem__, items), np.min_scalar_type(len(places)))
        return {"none": none.reshape(cells.shape), "items": list(places), "codes": codes}
    if kinds in ({int}, {float}, {pd.Timestamp}, {pd.Period}):
        items = index if (index := pd.Index(items)).dtype != object else items
    return {"none": none.reshape(cells.shape), "items": items}


def _make_objects(none: np.ndarray, items: Any, codes: np.ndarray | None = None) -> np.ndarray:
    cells, found = np.full(none.shape, None), np.fromiter(items, object, len(items))
    cells[~none] = found if codes is None else found[codes]
    return cells


def _take_jax(x: jax.Array) -> dict[str, Any]:
    if is_key(x):
        return {"values": on_host(x), "key": str(jax.random.key_impl(x))}
    return {"values": np.asarray(x), "working": x.dtype == jnp.result_type(float)}


def _make_jax(values: np.ndarray, working: bool = False, key: str | None = None) -> jax.Array:
    array = jnp.asarray(values, float if working else None)
    return jax.random.wrap_key_data(array, impl=key) if key else array


def _sparse(data: Any, indices: Any, indptr: Any, shape: Any) -> csr_array:
    matrix = csr_array((data, indices, indptr), shape)
    matrix.check_format()  # Its kernels trust the indices.
    return matrix


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    (rng := np.random.RandomState()).set_state(state)
    return rng


def _zone(zone: Any) -> str | float | None:
    """By its name, or its seconds from UTC. One that has neither becomes UTC."""
    if zone is None:
        return None
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return name or (zone.utcoffset(None) or dt.timedelta()).total_seconds()


def _zoned(times: Any, zone: str | float | None) -> Any:
    if zone is None:
        return times
    tz = ZoneInfo(zone).key if isinstance(zone, str) else dt.timezone(dt.timedelta(seconds=zone))
    return times.tz_localize("UTC").tz_convert(tz)


def _take_moment(x: dt.datetime) -> dict[str, Any]:
    return {"time": pd.Timestamp(x).to_datetime64(), "zone": _zone(x.tzinfo)}


def _cells(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _take_extension(x: Any) -> dict[str, Any]:
    return {"values": x.to_numpy(object, na_value=None), "dtype": str(x.dtype)}


def _make_extension(values: np.ndarray, dtype: str) -> Any:
    """Where this pandas lacks the type, as without PyArrow, the values stand for themselves."""
    try:
        known = isinstance(pd.api.types.pandas_dtype(dtype), pd.api.extensions.ExtensionDtype)
    except (ImportError, TypeError):
        known = False
    return pd.array(values, dtype) if known else _cells(pd.Series(values).infer_objects())


def _take_index(x: pd.Index) -> dict[str, Any]:
    return {"values": _cells(x), "name": x.name}


def _time_index(values: Any, name: Any, freq: str | None) -> pd.DatetimeIndex:
    """A frequency's name may change with pandas, or leave out its holidays. The times suffice."""
    try:
        return pd.DatetimeIndex(values, freq=freq, name=name)
    except ValueError:
        return pd.DatetimeIndex(values, name=name)


def _take_frame(x: pd.DataFrame) -> dict[str, Any]:
    return {"values": [_cells(c) for _, c in x.items()], "index": x.index, "columns": x.columns}


def _series(values: Any, index: pd.Index | None = None, name: Any = None) -> pd.Series:
    return pd.Series(values, index, values.dtype, name)


def _frame(values: list[Any], index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(map(_series, values))), range(len(index)))
    return frame.set_axis(index, axis=0).set_axis(columns, axis=1)


FORMS = {  # A value takes the first form that it is of.
    "scalar": Form(np.generic, lambda x: {"value": np.array(x)}, lambda value: value[()]),
    "float": _as_text(float, repr, float),
    "bytes": _as_text(bytes, bytes.hex, bytes.fromhex),
    "decimal": _as_text(Decimal, str, Decimal),
    "uuid": _as_text(UUID, str, UUID),
    "partial": _attributes(
        partial,
        "func",
        "args",
        "keywords",
        make=lambda func, args, keywords: partial(func, *args, **keywords),
    ),
    "tuple": _collection(tuple),
    "set": _collection(set, lambda x: sorted(x, key=repr)),
    "state_set": _collection(StateSet, lambda x: sorted(x, key=repr)),
    "frozenset": _collection(frozenset, lambda x: sorted(x, key=repr)),
    "dict": Form(
        dict,
        lambda x: {"keys": list(x), "values": list(x.values())},
        lambda keys, values: dict(zip(keys, values, strict=True)),
    ),
    "deque": Form(
        deque,
        lambda x: {"items": list(x), "most": x.maxlen},
        lambda items, most: deque(items, most),
    ),
    "range": _attributes(range, "start", "stop", "step", make=_range),
    "slice": _attributes(
        slice, "start", "stop", "step", make=lambda start, stop, step: slice(start, stop, step)
    ),
    "masked": _attributes(np.ma.MaskedArray, "data", "mask", "fill_value"),
    "objects": Form(np.ndarray, _take_objects, _make_objects),
    "dtype": _as_text(np.dtype, lambda x: x.str, np.dtype),
    "random_state": Form(
        np.random.RandomState, lambda x: {"state": x.get_state(legacy=False)}, _random_state
    ),
    "jax": Form(jax.Array, _take_jax, _make_jax),
    "sparse": _attributes(csr_array, "data", "indices", "indptr", "shape", make=_sparse),
    "NA": Form(type(pd.NA), lambda _: {}, lambda: pd.NA),
    "NaT": Form(type(pd.NaT), lambda _: {}, lambda: pd.NaT),
    "timestamp": Form(
        dt.datetime, _take_moment, lambda time, zone: _zoned(pd.Timestamp(time), zone)
    ),
    "date": _as_text(dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": _as_text(dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "timedelta": Form(
        dt.timedelta, lambda x: {"value": pd.Timedelta(x).to_timedelta64()}, pd.Timedelta
    ),
    "period": Form(pd.Period, lambda x: {"ordinal": x.ordinal, "freq": x.freqstr}, pd.Period),
    "interval": _attributes(pd.Interval, "left", "right", "closed"),
    "timestamps": Form(
        pd.arrays.DatetimeArray,
        lambda x: {"times": x.to_numpy(f"M8[{x.unit}]"), "zone": _zone(x.tz)},
        lambda times, zone: _zoned(pd.DatetimeIndex(times), zone).array,
    ),
    "periods": Form(
        pd.arrays.PeriodArray,
        lambda x: {"ordinals": x.astype("int64"), "freq": x.freqstr},
        lambda ordinals, freq: pd.PeriodIndex.from_ordinals(ordinals, freq=freq).array,
    ),
    "categorical": _attributes(
        pd.Categorical, "codes", "categories", "ordered", make=pd.Categorical.from_codes
    ),
    "column": Form(pd.api.extensions.ExtensionArray, _take_extension, _make_extension),
    "range_index": Form(
        pd.RangeIndex,
        lambda x: {"rows": range(x.start, x.stop, x.step), "name": x.name},
        lambda rows, name: pd.RangeIndex.from_range(rows, name),
    ),
    "multi_index": Form(
        pd.MultiIndex,
        lambda x: {"levels": list(map(x.get_level_values, range(x.nlevels)))},
        lambda levels: pd.MultiIndex.from_arrays(levels),
    ),
    "time_index": Form(
        pd.DatetimeIndex,
        lambda x: _take_index(x) | {"freq": x.freqstr},
        _time_index,
    ),
    "index": Form(
        pd.Index,
        _take_index,
        lambda values, name: pd.Index(values, values.dtype, name=name, tupleize_cols=False),
    ),
    "series": Form(pd.Series, lambda x: _take_index(x) | {"index": x.index}, _series),
    "frame": Form(pd.DataFrame, _take_frame, _frame),
}
