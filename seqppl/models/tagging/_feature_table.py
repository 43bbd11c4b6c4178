"""Features packed in lanes, and the table of weights that scores them in compiled code."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int
from scipy.sparse import csr_array, diags_array

from seqppl.chain._lanes import at
from seqppl.data._packing import Layout, round_up
from seqppl.data._vocabulary import moved
from seqppl.parameters._paths import replace
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._arguments import within_memory
from seqppl.runtime._devices import on_cpu

_UNROLL_SLOTS = 32
_SMALL = 2**20  # Padding that takes fewer numbers than this is not worth avoiding.
_UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Packed(NamedTuple):
    """Each step's features. Slots hold rows of the table, and a spare slot its last, of zeros."""

    dense: Float[Array, "T D B"]
    slots: Int[Array, "S T B"]
    values: Float[Array, "S T B"] | None


class Surplus(NamedTuple):
    """The features of crowded steps, which would need too many slots at every other step.

    Such a step has a row of the table to itself. Each entry adds a feature's row to a step's.
    """

    step: Int[Array | np.ndarray, " m"]
    feature: Int[Array | np.ndarray, " m"]
    value: Float[Array | np.ndarray, " m"]

    def padded(self, size: int) -> "Surplus":
        """The spare entries add nothing."""
        return jax.device_put(Surplus(*(np.pad(x, (0, size - len(x))) for x in self)))


class Table(eqx.Module):
    """Where the weights go in a table with a row for each feature that occurs in the data."""

    source: Int[Array, " m"] | None
    target: Int[Array, " m"]
    shape: tuple[int, ...] = eqx.field(static=True)
    surplus: Surplus | None = None

    def scores(self, weight: Float[Array, " n"], packed: Packed) -> Float[Array, "T *states B"]:
        weight = weight if self.source is None else weight.take(self.source, mode="clip")
        columns = int(np.prod(self.shape[1:]))
        table = jnp.zeros(self.shape[0] * _stride(self.shape), weight.dtype)
        table = table.at[self.target].set(
            weight, mode="drop", indices_are_sorted=True, unique_indices=True
        )
        table = table.reshape(self.shape[0], -1)
        if self.surplus is not None:
            step, feature, value = self.surplus
            table = table.at[step].add(table[feature] * value[:, None])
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
            if self.surplus is not None:
                own[self.surplus.feature[own[self.surplus.step]]] = True
        kept = [np.flatnonzero(own[row.clip(0, self.shape[0])]) for own in used]
        shape = (round_up(int(used.sum(1).max()) + 1, 3), *self.shape[1:])
        size, places = round_up(max(1, *map(len, kept)), 3), used.cumsum(1, np.int32) - 1
        tables = [
            _padded(source[cells], place[row[cells]] * columns + column[cells], shape, size)
            for place, cells in zip(places, kept, strict=True)
        ]
        if self.surplus is not None:
            step, feature, value = self.surplus
            most = round_up(max(1, *(int(own[step].sum()) for own in used)), 3)
            for i, (own, place) in enumerate(zip(used[:, step], places, strict=True)):
                surplus = Surplus(place[step[own]], place[feature[own]], value[own])
                tables[i] = replace(tables[i], surplus=surplus.padded(most))
        return [
            (part._replace(slots=place[part.slots]), table)
            for part, place, table in zip(parts, places, tables, strict=True)
        ]


def packed(
    dense: Float[np.ndarray, "N D"],
    sparse: csr_array,
    cells: Int[np.ndarray, "axes n"],
    layout: Layout,
    states: int,
) -> tuple[Packed, Table]:
    """Features as `Vocabulary.encode` gives them, for the weights in a `Linear`'s `cells`."""
    size, features = sparse.shape[1], cells[0]
    used, weighted = np.zeros((2, size), bool)
    used[sparse.indices], used[: dense.shape[1]], weighted[features] = True, True, True
    used &= weighted
    rows = np.where(used, np.cumsum(used, dtype=np.int32) - 1, -1)
    source = np.flatnonzero(used[features])
    whole = len(source) == len(features)
    sparse, axes = moved(sparse, rows, size), [states] * (len(cells) - 1)
    counts = np.diff(sparse.indptr)
    crowded = np.flatnonzero(counts > _most_slots(counts, layout.cells, _stride((1, *axes))))
    height = int(used.sum()) + len(crowded) + 1
    # Sizes are rounded up, so that other data seldom compiles again.
    height = height if whole else round_up(max(height, 1024))
    shape = (height, *axes)
    target = np.ravel_multi_index(tuple(cells[1:, source]), shape[1:])
    target += rows[features[source]] * _stride(shape)
    if whole:
        table = Table(None, jax.device_put(target.astype(np.int32)), shape)
    else:
        table = _padded(source, target, shape, round_up(max(len(source), 4 * height)))
    if len(crowded):
        wide = csr_array((sparse.data, sparse.indices, sparse.indptr), (len(counts), height))
        sparse, surplus = _with_rows_for(crowded, wide, int(used.sum()))
        within_memory("The steps with the most features", len(surplus.step) * _stride(shape))
        table = replace(table, surplus=surplus.padded(round_up(len(surplus.step), 1)))
        counts = np.diff(sparse.indptr)
    slots = int(counts.max(initial=0))
    slots = slots if whole else round_up(max(slots, 4), 1) * (size > dense.shape[1])
    within_memory(f"Up to {slots:,} features a step", 2 * slots * layout.cells)
    filled = np.arange(slots) < counts[:, None]

    def by_slot(entries: np.ndarray, padding: Any) -> Array:
        padded = np.full(filled.shape, padding, entries.dtype)
        padded[filled] = entries
        return layout.pack(padded, padding, lead=True)

    values = None if (sparse.data == 1).all() else by_slot(sparse.data, 0)
    indices = by_slot(sparse.indices.astype(np.int32), height - 1)
    return Packed(layout.pack(dense, 0), indices, values), table


def _stride(shape: tuple[int, ...]) -> int:
    """The length of a table's rows. Whole vector registers add up twice as fast."""
    columns = int(np.prod(shape[1:]))
    return round_up(columns) if columns < 8 else -(-columns // 8) * 8


def _most_slots(counts: Int[np.ndarray, " N"], cells: int, stride: int) -> int:
    """The number of features above which a step is crowded, chosen to take the least memory.

    A slot costs a number in each of the `cells`, and a feature of a crowded step a row of `stride`.
    """
    limits = np.arange(max(counts.max(initial=0), 1) + 1)
    features = np.bincount(counts, minlength=len(limits)) * limits
    costs = (limits * cells + (features.sum() - features.cumsum()) * stride)[1:]
    worthwhile = costs[-1] > max(2 * costs.min(), _SMALL)
    return int(costs.argmin()) + 1 if worthwhile else len(costs)


def _with_rows_for(
    crowded: Int[np.ndarray, " n"], sparse: csr_array, first: int
) -> tuple[csr_array, Surplus]:
    """Each crowded step with one feature in place of its own: a new row, from `first` on."""
    own, rows = sparse[crowded].tocoo(), first + np.arange(len(crowded), dtype=np.int32)
    others = np.ones(sparse.shape[0])
    others[crowded] = 0
    new = csr_array((np.ones(len(rows)), (crowded, rows)), sparse.shape)
    surplus = Surplus(rows[own.row], own.col.astype(np.int32), as_working_dtype(own.data))
    return diags_array(others, format="csr") @ sparse + new, surplus


def _padded(source: np.ndarray, target: np.ndarray, shape: tuple[int, ...], size: int) -> Table:
    """The spare entries aim past the end of the table, and are dropped."""
    spare = np.arange(size - len(source))
    source, target = (
        np.append(source, 0 * spare),
        np.append(target, shape[0] * _stride(shape) + spare),
    )
    source, target = jax.device_put((source.astype(np.int32), target.astype(np.int32)))
    return Table(source, target, shape)  # type: ignore[arg-type]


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
