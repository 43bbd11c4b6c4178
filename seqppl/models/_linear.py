"""Scores that are sums of weighted features, with a weight only where one is wanted."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax
from jaxtyping import Array, Float, Int

from seqppl._arguments import within_memory
from seqppl._devices import on_cpu
from seqppl.chain._lanes import at
from seqppl.data._inputs import Inputs
from seqppl.data._packing import Layout, round_up
from seqppl.data._values import state_code
from seqppl.data._vocabulary import Vocabulary, moved
from seqppl.models._given import checked, require_order

_UNROLL_SLOTS = 32
_UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Packed(NamedTuple):
    """Each step's features. Slots hold rows of the table, and a spare slot its last, of zeros."""

    dense: Float[Array, "T D B"]
    slots: Int[Array, "S T B"]
    values: Float[Array, "S T B"] | None


class Table(eqx.Module):
    """Where the weights go in a table with a row for each feature that occurs in the data."""

    source: Int[Array, " m"] | None
    target: Int[Array, " m"]
    shape: tuple[int, ...] = eqx.field(static=True)

    def scores(self, weight: Float[Array, " n"], packed: Packed) -> Float[Array, "T *states B"]:
        weight = weight if self.source is None else weight.take(self.source, mode="clip")
        columns = int(np.prod(self.shape[1:]))
        table = jnp.zeros(self.shape[0] * _stride(self.shape), weight.dtype)
        table = table.at[self.target].set(
            weight, mode="drop", indices_are_sorted=True, unique_indices=True
        )
        table = table.reshape(self.shape[0], -1)
        dense = table[: packed.dense.shape[1], :columns]
        scores = jnp.einsum("tdb,dk->tkb", packed.dense, dense, precision="highest")
        if len(packed.slots):
            scores += _summed_rows(table, packed.slots, packed.values)[..., :columns].mT
        return scores.reshape(len(scores), *self.shape[1:], -1)

    def narrowed(self, parts: list[Packed]) -> list[tuple[Packed, "Table"]]:
        """For each part of the data, a table of only the rows that it reads. All have one shape."""
        columns = _stride(self.shape)
        row, column = np.divmod(np.asarray(self.target), columns)
        source = np.arange(len(row)) if self.source is None else np.asarray(self.source)
        used = np.zeros((len(parts), self.shape[0] + 1), bool)
        for own, part in zip(used, parts, strict=True):
            own[part.slots], own[: part.dense.shape[1]] = True, True
        kept = [np.flatnonzero(own[row.clip(0, self.shape[0])]) for own in used]
        shape = (round_up(int(used.sum(1).max()) + 1, 3), *self.shape[1:])
        size, places = round_up(max(1, *map(len, kept)), 3), used.cumsum(1, np.int32) - 1
        return [
            (
                part._replace(slots=place[part.slots]),
                _padded(source[cells], place[row[cells]] * columns + column[cells], shape, size),
            )
            for part, place, cells in zip(parts, places, kept, strict=True)
        ]


def _stride(shape: tuple[int, ...]) -> int:
    """The length of a table's rows. Whole vector registers add up twice as fast."""
    columns = int(np.prod(shape[1:]))
    return round_up(columns) if columns < 8 else -(-columns // 8) * 8


def _padded(source: np.ndarray, target: np.ndarray, shape: tuple[int, ...], size: int) -> Table:
    """The spare entries aim past the end of the table, and are dropped."""
    spare = np.arange(size - len(source))
    source, target = (
        np.append(source, 0 * spare),
        np.append(target, shape[0] * _stride(shape) + spare),
    )
    source, target = jax.device_put((source.astype(np.int32), target.astype(np.int32)))
    return Table(source, target, shape)  # type: ignore[arg-type]


class Linear:
    """Which weights exist. Each belongs to a feature and a state, or a feature and a move.

    `cells` has a row for the features and one for each axis of states, sorted in that order.
    """

    def __init__(self, vocabulary: Vocabulary, cells: Int[np.ndarray, "axes n"]) -> None:
        self.vocabulary, self.cells = vocabulary, cells.astype(np.int32)

    def including(
        self,
        inputs: Inputs,
        labels: Int[np.ndarray, "axes N"],
        states: int,
        everything: bool,
        least: int,
    ) -> tuple["Linear", Int[np.ndarray, " n"]]:
        """With the weights that the data calls for, and the new places of the old ones.

        A dense feature gets them all. A sparse one gets those of the labels that it occurs with
        `least` times, and all if it occurs where a label is -1, unknown. -2 skips a step.
        """
        vocabulary = self.vocabulary.including(inputs)
        sparse = vocabulary.encode(inputs)[1]
        shape = (len(vocabulary.names), *[states] * len(labels))
        columns = states ** len(labels)
        within_memory(f"A table of {shape[0]:,} features", 4 * shape[0] * columns)
        column = np.ravel_multi_index(tuple(labels.clip(0)), shape[1:])
        column = np.where(everything | (labels.min(0) == -1), columns, column)
        column = np.where(labels.min(0) == -2, columns + 1, column)
        keys = sparse.indices * np.int64(columns + 2) + column.repeat(np.diff(sparse.indptr))
        seen = np.zeros((shape[0], columns + 2), bool)
        if least > 1:
            keys, counts = np.unique(keys[sparse.data != 0], return_counts=True)
            keys = keys[counts >= least]
        seen.ravel()[keys] = True
        wanted = seen[:, :columns] | seen[:, columns, None]
        wanted[: vocabulary.width] = True
        features = vocabulary.places(self.vocabulary.names)[self.cells[0]]
        old = (
            np.ravel_multi_index((features, *self.cells[1:]), shape) if len(features) else features
        )
        wanted.ravel()[old] = True
        flat = np.flatnonzero(wanted)
        if vocabulary is self.vocabulary and len(flat) == len(old):
            return self, np.arange(len(old))
        cells = np.array(np.unravel_index(flat, (max(shape[0], 1), *shape[1:])))
        return Linear(vocabulary, cells), np.searchsorted(flat, old)

    def pack(self, inputs: Inputs, layout: Layout, states: int) -> tuple[Packed, Table]:
        dense, sparse = self.vocabulary.encode(inputs)
        size, features = len(self.vocabulary.names), self.cells[0]
        used, weighted = np.zeros((2, size), bool)
        used[sparse.indices], used[: dense.shape[1]], weighted[features] = True, True, True
        used &= weighted
        rows = np.where(used, np.cumsum(used, dtype=np.int32) - 1, -1)
        source = np.flatnonzero(used[features])
        whole = len(source) == len(features)
        # Sizes are rounded up, so that other data seldom compiles again.
        height = int(used.sum()) + 1 if whole else round_up(max(int(used.sum()) + 1, 1024))
        shape = (height, *[states] * (len(self.cells) - 1))
        target = np.ravel_multi_index(tuple(self.cells[1:, source]), shape[1:])
        target += rows[features[source]] * _stride(shape)
        if whole:
            table = Table(None, jax.device_put(target.astype(np.int32)), shape)
        else:
            table = _padded(source, target, shape, round_up(max(len(source), 4 * height)))
        sparse = moved(sparse, rows, height)
        counts = np.diff(sparse.indptr)
        slots = int(counts.max(initial=0))
        slots = slots if whole else round_up(max(slots, 4), 1) * (size > dense.shape[1])
        within_memory(f"Up to {slots:,} features a step", 2 * slots * layout.cells)
        filled = np.arange(slots) < counts[:, None]

        def by_slot(entries: np.ndarray, padding: Any) -> Array:
            cells = np.full(filled.shape, padding, entries.dtype)
            cells[filled] = entries
            return layout.pack(cells, padding, lead=True)

        values = None if (sparse.data == 1).all() else by_slot(sparse.data, 0)
        indices = by_slot(sparse.indices.astype(np.int32), height - 1)
        return Packed(layout.pack(dense, 0), indices, values), table

    def sizes(self, inputs: Inputs) -> Float[np.ndarray, " n"]:
        """For each weight, the root mean square of its feature where that is not 0."""
        dense, sparse = self.vocabulary.encode(inputs)
        squares, counts = np.zeros((2, sparse.shape[1]))
        if (sparse.data != 1).any():
            squares += np.bincount(sparse.indices, sparse.data**2, len(squares))
            counts += np.bincount(sparse.indices, sparse.data != 0, len(squares))
        squares[: dense.shape[1]], counts[: dense.shape[1]] = (dense**2).sum(0), (dense != 0).sum(0)
        return np.sqrt(np.where(squares > 0, squares / counts.clip(1), 1))[self.cells[0]]

    def labels(self, states: tuple[Hashable, ...]) -> list[np.ndarray]:
        """The names of each weight's feature and states."""
        names = [self.vocabulary.names, *[states] * (len(self.cells) - 1)]
        return [
            np.fromiter(x, object, len(x))[row] for x, row in zip(names, self.cells, strict=True)
        ]


def no_weights(axes: int) -> Linear:
    return Linear(Vocabulary(), np.zeros((1 + axes, 0), int))


def given_weights(weight: Any, states: tuple[Hashable, ...]) -> tuple[Linear, np.ndarray]:
    """From `weight[feature][state]`: a mapping, a frame, or an array over the inputs' columns."""
    if isinstance(weight, pd.DataFrame):
        weight = weight.to_dict("index")
    if not isinstance(weight, Mapping):
        require_order("weight", weight, states)
        array = checked("weight", weight)
        if array.ndim != 2 or array.shape[1] != len(states):
            raise ValueError(f"weight must have shape (inputs, {len(states)}), got {array.shape}.")
        cells = np.indices(array.shape).reshape(2, -1)
        return Linear(Vocabulary(range(len(array))), cells), array.ravel()
    if not all(isinstance(row, Mapping) for row in weight.values()):
        raise TypeError("weight must map each feature to a mapping from states to numbers.")
    names = sorted(weight, key=str)
    entries = sorted(
        (f, state_code(state, states), value)
        for f, name in enumerate(names)
        for state, value in weight[name].items()
    )
    cells = np.array([entry[:2] for entry in entries], int).reshape(-1, 2).T
    return Linear(Vocabulary((), names), cells), checked("weight", [x[2] for x in entries])


@jax.custom_vjp
def _summed_rows(
    table: Float[Array, "F K"], slots: Int[Array, "S T B"], values: Float[Array, "S T B"] | None
) -> Float[Array, "T B K"]:
    """One gather per slot, which XLA fuses. One gather of all would store S·T·B·K numbers.

    Outside a loop over time the sum would move into its users, and each gather be stored after all.
    A GPU does fuse one gather of all with its sum.
    """
    if not on_cpu():
        every = table.at[slots].get(**_UNCHECKED)
        return (every if values is None else every * values[..., None]).sum(0)

    def step(t: Array) -> Array:
        own = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, t, 1, False), (slots, values))

        def rows(s: Any) -> Array:
            return _times(table.at[at(own[0], s)].get(**_UNCHECKED), own[1], s)

        if len(slots) <= _UNROLL_SLOTS:
            return sum(map(rows, range(1, len(slots))), rows(0))
        return lax.fori_loop(1, len(slots), lambda s, total: total + rows(s), rows(0))

    return lax.map(step, jnp.arange(slots.shape[1]))


def _summed_rows_back(saved: tuple, change: Float[Array, "T B K"]) -> tuple[Array, None, None]:
    """Into one table. Autodiff would make a table for each slot."""
    table, slots, values = saved
    slots, values = jax.tree.map(lambda x: lax.collapse(x, 1), (slots, values))
    change = lax.collapse(change, 0, 2)

    def add(s: Array, total: Array) -> Array:
        return total.at[at(slots, s)].add(_times(change, values, s), **_UNCHECKED)

    return lax.fori_loop(0, len(slots), add, jnp.zeros_like(table)), None, None


_summed_rows.defvjp(lambda *given: (_summed_rows(*given), given), _summed_rows_back)


def _times(rows: Float[Array, "N K"], values: Array | None, slot: Any) -> Float[Array, "N K"]:
    return rows if values is None else rows * at(values, slot)[..., None]
