"""Missing inputs: where they are, and stand-ins for them at the steps where they drive nothing."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from seqppl.data._inputs import Inputs, are_indicators

_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly, and follow no cycle in the data.


class MissingInput(NamedTuple):
    """An input that some `rows` lack.

    `features` are its places among the inputs' names: one for a number, or one for each level.
    A categorical input may have a `marker` too, which is a feature that only holds its NaNs.
    """

    name: Hashable
    rows: Int[np.ndarray, " n"]
    features: Int[np.ndarray, " levels"]
    categorical: bool
    marker: int | None = None

    def mask(self, size: int) -> Bool[np.ndarray, " N"]:
        mask = np.zeros(size, bool)
        mask[self.rows] = True
        return mask


class Patch(NamedTuple):
    """Values for the missing input's rows, with a column for each of its features."""

    missing: MissingInput
    values: Float[np.ndarray, "n 1"] | csr_array


class StepRoles(NamedTuple):
    """For steps that continue a sequence, the rows at which each part of a model reads inputs."""

    start: Any
    transitions: Any
    emission: Any = True


def missing_inputs(inputs: Inputs) -> list[MissingInput]:
    places = {}
    if inputs.dense.dtype.kind == "f" and (unknown := np.isnan(inputs.numbers)).any():
        places = {d: np.flatnonzero(unknown[:, d]) for d in np.flatnonzero(unknown.any(0)).tolist()}
    if not are_indicators(inputs.sparse) and np.isnan(inputs.sparse.data).any():
        cells = inputs.sparse.tocsc()
        entries = np.flatnonzero(np.isnan(cells.data))
        columns, firsts = np.unique(cells.indptr.searchsorted(entries, "right"), return_index=True)
        rows = np.split(cells.indices[entries], firsts[1:])
        places |= dict(zip((columns - 1 + inputs.width).tolist(), rows, strict=True))
    levels: dict[str, list[int]] = {}
    for place, name in enumerate(inputs.names[inputs.width :] if places else (), inputs.width):
        if isinstance(name, str):
            levels.setdefault(name.partition(":")[0] if ":" in name else "", []).append(place)
    found = [_described(inputs, place, rows, levels) for place, rows in places.items()]
    return sorted(found, key=lambda x: x.rows[0])


def _described(
    inputs: Inputs, place: int, rows: np.ndarray, levels: dict[str, list[int]]
) -> MissingInput:
    """A null among categories is a NaN in the feature "input:" or, in a dict, "input"."""
    name = inputs.names[place]
    column = str(name).removesuffix(":")
    own = levels.get(column.partition(":")[0], []) if isinstance(name, str) else []
    own = [x for x in own if not column or str(inputs.names[x]).startswith(f"{column}:")]
    if own and not np.nan_to_num(values_of(inputs, place)).any():
        return MissingInput(column, rows, np.setdiff1d(own, [place]), True, place)
    if place in own:  # Blank text is a level too.
        return MissingInput(column, rows, np.array(own), True)
    return MissingInput(name, rows, np.array([place]), False)


def values_of(inputs: Inputs, place: int) -> Float[np.ndarray, " N"]:
    if place < inputs.width:
        return inputs.numbers[:, place]
    return inputs.sparse[:, [place - inputs.width]].toarray()[:, 0]


def copied(inputs: Inputs, missing: MissingInput, sources: Int[np.ndarray, " n"]) -> Patch:
    """Each missing row gets the value of its source, or stays missing if that is -1."""
    if not missing.categorical:
        values = values_of(inputs, missing.features[0])[sources]
        return Patch(missing, np.where(sources < 0, np.nan, values)[:, None])
    levels = inputs.sparse[sources[sources >= 0]][:, missing.features - inputs.width]
    return Patch(missing._replace(rows=missing.rows[sources >= 0]), levels)


def patched(inputs: Inputs, patches: Iterable[Patch]) -> Inputs:
    """A marker that no longer holds any NaN is dropped."""
    dense, width, size = inputs.numbers.astype(float), inputs.width, len(inputs.dense)
    old, new, markers = inputs.sparse.tocoo(), [], []
    kept, unknown = np.ones(old.nnz, bool), np.flatnonzero(np.isnan(old.data))
    for missing, values in patches:
        own = np.array([*missing.features, *[missing.marker] * (missing.marker is not None)])
        dense[np.ix_(missing.rows, own[own < width])] = 0 if missing.categorical else values
        there = np.isin(old.col[unknown] + width, own) & missing.mask(size)[old.row[unknown]]
        kept[unknown[there]] = False
        if (missing.features >= width).all():
            cells = csr_array(values).tocoo()
            new.append((cells.data, missing.rows[cells.row], missing.features[cells.col] - width))
        markers += [missing.marker] * (missing.marker is not None)
    entries = zip((old.data[kept], old.row[kept], old.col[kept]), *new, strict=True)
    data, rows, columns = map(np.concatenate, entries)
    sparse = csr_array((data, (rows, columns)), inputs.sparse.shape)
    result = Inputs(inputs.names, dense.reshape(inputs.dense.shape), sparse)
    spent: Any = [x for x in markers if x is not None and not np.isnan(values_of(result, x)).any()]
    return result.only(np.setdiff1d(np.arange(len(inputs.names)), spent)) if spent else result


def with_stand_ins(inputs: Inputs, lacking: list[MissingInput]) -> Inputs:
    """Known values, from all over the data, take the place of the missing ones.

    So every formula and family can read them, and ranges and levels stay as they are. They change
    no result, as a model refuses the data if it needs one. An input that no row has becomes 0.
    """

    def stand_ins(missing: MissingInput) -> Patch:
        if not len(known := np.flatnonzero(~missing.mask(len(inputs.dense)))):
            shape = len(missing.rows), len(missing.features)
            return Patch(missing, csr_array(shape) if missing.categorical else np.zeros(shape))
        shares = (0.5 + _GOLDEN * np.arange(len(missing.rows))) % 1
        return copied(inputs, missing, known[(shares * len(known)).astype(int)])

    return patched(inputs, map(stand_ins, lacking)) if lacking else inputs
