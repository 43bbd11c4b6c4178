"""Inputs in all the forms that users bring, as one table of named features."""

import struct
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import chain, count, islice
from numbers import Real
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped
from scipy.sparse import csr_array, hstack, issparse, vstack

from seqppl.data._entries import length_of
from seqppl.data._packing import Layout
from seqppl.data._values import is_frame, refuse_times, to_array, to_pandas
from seqppl.runtime._arguments import listing

_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)
_MIXED = "a mix of text and numbers", "Name the numbers in a dict."
_RUN = 4096  # So many items are looked up in one call, and stay in the processor's cache.


class Inputs(NamedTuple):
    """One row per step. `names` covers the columns of `dense`, flattened, then those of `sparse`.

    The columns of an array or a matrix are named by their positions. NaN is missing.
    """

    names: tuple[Hashable, ...]
    dense: Shaped[np.ndarray, "N *shape"]
    sparse: csr_array

    @property
    def width(self) -> int:
        """The number of dense columns."""
        return int(np.prod(self.dense.shape[1:]))

    @property
    def numbers(self) -> Shaped[np.ndarray, "N D"]:
        return self.dense.reshape(len(self.dense), self.width)

    def as_dicts(self) -> list[dict[Hashable, float]]:
        steps = [dict(zip(self.names, row, strict=False)) for row in self.numbers.tolist()]
        cells = self.sparse.tocoo()
        for row, column, value in zip(
            *(x.tolist() for x in (*cells.coords, cells.data)), strict=True
        ):
            name = self.names[self.width + column]
            steps[row][name] = steps[row].get(name, 0) + value
        return steps

    def rows(self, index: Int[np.ndarray, " n"]) -> "Inputs":
        return Inputs(self.names, self.dense[index], self.sparse[index])

    def only(self, columns: Int[np.ndarray, " n"]) -> "Inputs":
        """Some of the columns, given in rising order."""
        dense, sparse = columns[columns < self.width], columns[columns >= self.width] - self.width
        if not len(columns):  # SciPy would pass over every entry.
            return _blank(len(self.dense))._replace(dense=self.numbers[:, :0])
        names = tuple(self.names[i] for i in columns.tolist())
        return Inputs(names, self.numbers[:, dense], self.sparse[:, sparse])


class _Unreadable(Exception):
    """Its arguments are a row, what the inputs hold there, and advice."""


def read_inputs(entries: list[Any], layout: Layout) -> Inputs:
    """`entries` hold the layout's rows, in order."""
    filled = [entry for entry in entries if length_of(entry)]
    try:
        inputs = _read(filled) if filled else _blank(0)
        _refuse_infinity(inputs)
    except _Unreadable as error:
        row, problem, advice = error.args
        raise ValueError(
            f"The inputs of sequence {layout.sequence[row]} hold {problem} at step "
            f"{layout.step[row]}. {advice}"
        ) from None
    return inputs


def beside(parts: list[Inputs]) -> Inputs:
    """The columns of all the parts. Sparse features of the same name add up."""
    if len(parts) == 1:
        return parts[0]
    dense = tuple(chain.from_iterable(part.names[: part.width] for part in parts))
    named = list(chain.from_iterable(part.names[part.width :] for part in parts))
    codes, names = factorise(named, len(named))
    wide = hstack([part.sparse for part in parts], "csr")
    if len(set(dense)) < len(dense) or not set(dense).isdisjoint(names):
        twice = pd.Index([*dense, *names], dtype=object)
        raise ValueError(f"Two inputs are both named {listing(twice[twice.duplicated()])}.")
    numbers = [part.numbers for part in parts if part.width] or [parts[0].numbers]
    sparse = csr_array((wide.data, codes[wide.indices], wide.indptr), (wide.shape[0], len(names)))
    return Inputs((*dense, *names), np.hstack(numbers), sparse)


def indicators(
    names: Iterable[Hashable], codes: np.ndarray, counts: np.ndarray, values: Any = None
) -> Inputs:
    """Sparse features: each row has `counts` of `codes`, with `values` or else 1."""
    names, values = tuple(names), ones(len(codes)) if values is None else values
    starts = np.append(0, np.cumsum(counts)).astype(np.int32 if len(codes) < 2**31 else int)
    sparse = csr_array((values, codes, starts), (len(counts), len(names)))
    return Inputs(names, np.zeros((len(counts), 0)), sparse)


def ones(size: int) -> Float[np.ndarray, " size"]:
    """The values of indicators, which take no memory."""
    return np.broadcast_to(1.0, size)


def are_indicators(matrix: csr_array) -> bool:
    """Whether every entry is 1. Those made by `ones` are all one number."""
    return bool((matrix.data[: None if any(matrix.data.strides) else 1] == 1).all())


def factorise(items: Iterable[Hashable], size: int) -> tuple[Int[np.ndarray, " n"], list[Any]]:
    """Codes, and the different items in order of appearance."""
    places: dict[Hashable, int] = defaultdict(count().__next__)
    codes, rest = np.empty(size, np.int32), iter(items)
    for start in range(0, size, _RUN):
        length = min(_RUN, size - start)
        found = itemgetter(*islice(rest, length))(places)
        struct.pack_into(f"{length}i", codes.data, 4 * start, *(found if length > 1 else [found]))
    return codes, list(places)


def _blank(rows: int) -> Inputs:
    return indicators((), np.zeros(0, np.int32), np.zeros(rows, int))


def _read(entries: list[Any]) -> Inputs:
    if all(map(issparse, entries)):
        _require_alike(entries, lambda entry: entry.shape[1:], "steps of shape")
        matrix = csr_array(vstack(entries), dtype=float, copy=True)
        matrix.eliminate_zeros()
        return Inputs(tuple(range(matrix.shape[1])), np.zeros((matrix.shape[0], 0)), matrix)
    if all(map(is_frame, entries)):
        frames = list(map(to_pandas, entries))
        _require_alike(frames, lambda frame: sorted(frame.columns, key=str), "the columns")
        return _columns(pd.concat(frames))
    if any(issparse(entry) or is_frame(entry) for entry in entries):
        raise TypeError("Give the inputs of every sequence in the same form.")
    if all(hasattr(entry, "__array__") for entry in entries):
        arrays = list(map(to_array, entries))
        _require_alike(arrays, lambda array: array.shape[1:] or (1,), "steps of shape")
        rows = np.concatenate([x.reshape(len(x), *arrays[0].shape[1:]) for x in arrays])
        if rows.dtype != object:
            return _numbers(rows, "")
        if rows.ndim == 2:
            return _columns(pd.DataFrame(rows))
    return _steps(list(chain.from_iterable(entries)), "")


def _require_alike(entries: list[Any], trait: Callable[[Any], Any], what: str) -> None:
    row, first = 0, trait(entries[0])
    for entry in entries:
        if trait(entry) != first:
            raise _Unreadable(row, f"{what} {trait(entry)}", f"Those before have {first}.")
        row += entry.shape[0]


def _numbers(rows: np.ndarray, prefix: str) -> Inputs:
    columns = range(int(np.prod(rows.shape[1:])))
    names = tuple(f"{prefix}{d}" for d in columns) if prefix else tuple(columns)
    return _blank(len(rows))._replace(names=names, dense=rows)


def _columns(frame: pd.DataFrame) -> Inputs:
    """A column of numbers is one dense feature. Any other gives a feature for each value."""
    parts = []
    for name, column in frame.items():
        refuse_times(column)
        if column.dtype.kind == "f" or (known := column.notna().to_numpy()).all():
            parts.append(_column(name, column))
        elif known.any():
            parts.append(_with_missing_rows(name, _column(name, column[known]), known))
        else:
            parts.append(_column(name, pd.Series(np.full(len(column), np.nan))))
    return beside(parts or [_blank(len(frame))])


def _column(name: Hashable, column: pd.Series) -> Inputs:
    if isinstance(column.dtype, pd.CategoricalDtype):
        cells = column.map(str, na_action="ignore").to_numpy(object)
    else:
        cells = to_array(column.infer_objects())  # Booleans that once had nulls among them.
    if cells.dtype == object:
        return _steps(cells.tolist(), f"{name}:")
    return _numbers(cells[:, None], "")._replace(names=(name,))


def _with_missing_rows(name: Hashable, part: Inputs, known: Bool[np.ndarray, " N"]) -> Inputs:
    """A column's features, from its `known` rows. Missing text is NaN in the feature "name:"."""
    dense = np.full((len(known), part.width), np.nan)
    dense[known] = part.numbers
    counts, cells = np.zeros(len(known), int), part.sparse
    counts[known] = np.diff(cells.indptr)
    sparse = indicators(part.names[part.width :], cells.indices, counts, cells.data)
    parts = [_numbers(dense, "")._replace(names=part.names[: part.width]), sparse]
    if nulls := np.count_nonzero(~known) * bool(sparse.names):
        codes, values = np.zeros(nulls, np.int32), np.full(nulls, np.nan)
        parts.append(indicators([f"{name}:"], codes, ~known, values))
    return beside(parts)


def _steps(steps: list[Any], prefix: str) -> Inputs:
    """Each step is a number, a vector, a string, a list of strings or a dict."""
    kinds = set(map(type, steps))
    if all(issubclass(kind, str) for kind in kinds):
        return _bags(steps, np.ones(len(steps), int), prefix)
    if all(issubclass(kind, Real | np.bool_) for kind in kinds):
        return _numbers(np.array(steps), prefix)
    if all(hasattr(kind, "__len__") and not issubclass(kind, str) for kind in kinds):
        counts = np.fromiter(map(len, steps), int, len(steps))
        if all(issubclass(kind, Mapping) for kind in kinds):
            if not any(isinstance(x, (Mapping, *_COLLECTIONS)) for x in _kinds_of_value(steps)):
                return _bags(chain.from_iterable(x.items() for x in steps), counts, prefix)
        elif not any(issubclass(kind, Mapping) for kind in kinds):
            ordered = steps if kinds.isdisjoint((set, frozenset)) else list(map(_in_order, steps))
            if (bags := _bags_of_text(ordered, counts, prefix)) is not None:
                return bags
            items = set(map(type, chain.from_iterable(steps)))
            if not any(issubclass(kind, str) for kind in items):
                return _vectors(steps, prefix)
    return _nested(steps, prefix)


def _text(item: Any) -> Any:
    """As in CRFsuite, a name or a value that is bytes is UTF-8 text."""
    return item.decode() if isinstance(item, bytes) else item


def _in_order(items: Any) -> Any:
    """A set's own order differs from one process to the next."""
    return sorted(items, key=str) if isinstance(items, set | frozenset) else items


def _kinds_of_value(steps: list[Mapping]) -> Iterable[Any]:
    """One value of each type."""
    values = list(chain.from_iterable(step.values() for step in steps))
    return dict(zip(map(type, values), values, strict=True)).values()


def _vectors(steps: list[Any], prefix: str) -> Inputs:
    vectors = [to_array(step)[None] for step in steps]
    _require_alike(vectors, lambda vector: vector.shape[1:], "a vector of shape")
    for row, vector in enumerate(vectors):
        if vector.dtype == object:
            raise _Unreadable(row, f"{steps[row]!r:.40}", "A vector holds only numbers.")
    return _numbers(np.concatenate(vectors), prefix)


def _bags_of_text(steps: list[Any], counts: np.ndarray, prefix: str) -> Inputs | None:
    """None unless every item is text. A pass over millions of items to check would be slow."""
    if not isinstance(next(chain.from_iterable(steps), ""), str | bytes):
        return None
    try:
        codes, found = factorise(chain.from_iterable(steps), int(counts.sum()))
        are_names = not prefix and set(map(type, found)) == {str}
        names = found if are_names else [prefix.__add__(_text(x)) for x in found]
    except TypeError:
        return None
    if not are_names:  # The same name may have come both as text and as bytes.
        recoded, names = factorise(names, len(names))
        codes = recoded[codes]
    return indicators(names, codes, counts)


def _bags(items: Iterable[Any], counts: np.ndarray, prefix: str) -> Inputs:
    """Items are names, or keys with values. Each different one is interpreted only once."""
    codes, found = factorise(items, int(counts.sum()))
    if not any(isinstance(item, tuple) for item in found[:1]):
        return indicators((prefix + x for x in map(str, found)), codes, counts)
    named, values = [], np.ones(len(found))
    for i, item in enumerate(found):
        key, value = map(_text, item)
        named.append(f"{prefix}{key}:{value}" if isinstance(value, str) else f"{prefix}{key}")
        if isinstance(value, Real | np.bool_) or pd.isna(value):
            values[i] = np.nan if pd.isna(value) else value
        elif not isinstance(value, str):
            row = np.searchsorted(np.cumsum(counts), (codes == i).argmax(), "right")
            raise _Unreadable(row, f"{key!r}: {value!r:.40}", "A value is text or a number.")
    recoded, names = factorise(named, len(named))
    return indicators(names, recoded[codes], counts, None if (values == 1).all() else values[codes])


def _nested(steps: list[Any], prefix: str) -> Inputs:
    """Dicts may hold dicts, lists of strings and, at every step alike, vectors."""
    vectors: dict[str, dict[int, Any]] = defaultdict(dict)

    def flat(row: int, path: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Mapping):
            for key, inner in value.items():
                yield from flat(row, f"{path}{_text(key)}:", _text(inner))
        elif isinstance(value, str | list | tuple | set | frozenset) or np.ndim(value):
            names = [value] if isinstance(value, str) else list(map(_text, _in_order(value)))
            if all(isinstance(name, str) for name in names):
                yield from ((path + name, 1) for name in names)
            elif path and not any(isinstance(name, str) for name in names):
                if to_array(names).dtype == object:
                    raise _Unreadable(row, f"{value!r:.40}", "A list holds text or numbers.")
                vectors[path][row] = value
            elif any(name is None for name in names):
                yield "", np.nan
            else:
                raise _Unreadable(row, *_MIXED)
        elif path or pd.isna(value):
            yield path[:-1], value.item() if hasattr(value, "item") else value
        else:
            raise _Unreadable(row, *_MIXED)

    bags = [list(flat(row, "", step)) for row, step in enumerate(steps)]
    parts = [_bags(chain.from_iterable(bags), np.array(list(map(len, bags))), prefix)]
    for path, rows in vectors.items():
        for row in sorted(set(range(len(steps))) - set(rows))[:1]:
            raise _Unreadable(row, f"no vector {path[:-1]!r}", "Other steps have one.")
        parts.append(_vectors(list(rows.values()), prefix + path))
    return beside(parts)


def _refuse_infinity(inputs: Inputs) -> None:
    sparse = inputs.sparse
    found = np.argwhere(np.isinf(inputs.numbers))[:1].tolist()
    for entry in () if are_indicators(sparse) else np.flatnonzero(np.isinf(sparse.data))[:1]:
        row = np.searchsorted(sparse.indptr, entry, "right") - 1
        found.append([row, inputs.width + sparse.indices[entry]])
    if found:
        row, column = min(found)
        advice = f"Correct {inputs.names[column]!r} there. A missing value is NaN."
        raise _Unreadable(row, "infinity", advice)
