"""The product of features and weights in compiled code, laid out for speed.

The weights are scattered into a table with a row for each feature and a column for each state or
transition. Dense features multiply its first rows. A step lists its sparse features as row numbers,
one to a slot, and those rows are gathered and summed. Every step has the same number of slots.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Shaped
from scipy.sparse import csr_array, diags_array

from seqppl.chain._lanes import at
from seqppl.data._packing import Layout, round_up
from seqppl.data._vocabulary import moved
from seqppl.parameters._paths import replace
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._arguments import within_memory
from seqppl.runtime._devices import on_cpu

_UNROLL_SLOTS = 32
_SMALL_PADDING = 2**20  # Padding that takes fewer numbers than this is not worth avoiding.
_UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Packed(NamedTuple):
    """Each step's features. An unused slot points to the table's last row, which is zero.

    `values` is None if every sparse feature is an indicator.
    """

    dense: Float[Array, "T D B"]
    slots: Int[Array, "S T B"]
    values: Float[Array, "S T B"] | None


class Overflow(NamedTuple):
    """The features of the few steps that have too many for the slots.

    Each such step gets a row of the table, which its one slot points to. An entry here adds
    `value` times the row `feature` to the row `step`.
    """

    step: Int[Array | np.ndarray, " m"]
    feature: Int[Array | np.ndarray, " m"]
    value: Float[Array | np.ndarray, " m"]

    def padded(self, size: int) -> "Overflow":
        """With further entries that add nothing."""
        return jax.device_put(Overflow(*(np.pad(x, (0, size - len(x))) for x in self)))


class Table(eqx.Module):
    """Where the weights go in a table that has rows only for the features in the data.

    The weight `source[i]` goes to the flat position `target[i]`. A `source` of None is all of them.
    """

    source: Int[Array, " m"] | None
    target: Int[Array, " m"]
    shape: tuple[int, ...] = eqx.field(static=True)
    overflow: Overflow | None = None

    def scores(self, weight: Float[Array, " n"], packed: Packed) -> Float[Array, "T *states B"]:
        weight = weight if self.source is None else weight.take(self.source, mode="clip")
        columns = int(np.prod(self.shape[1:]))
        table = jnp.zeros(self.shape[0] * _stride(self.shape), weight.dtype)
        table = table.at[self.target].set(
            weight, mode="drop", indices_are_sorted=True, unique_indices=True
        )
        table = table.reshape(self.shape[0], -1)
        if self.overflow is not None:
            step, feature, value = self.overflow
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
            if self.overflow is not None:
                own[self.overflow.feature[own[self.overflow.step]]] = True
        kept = [np.flatnonzero(own[row.clip(0, self.shape[0])]) for own in used]
        shape = (round_up(int(used.sum(1).max()) + 1, 3), *self.shape[1:])
        size, places = round_up(max(1, *map(len, kept)), 3), used.cumsum(1, np.int32) - 1
        tables = [
            _padded(source[cells], place[row[cells]] * columns + column[cells], shape, size)
            for place, cells in zip(places, kept, strict=True)
        ]
        if self.overflow is not None:
            step, feature, value = self.overflow
            most = round_up(max(1, *(int(own[step].sum()) for own in used)), 3)
            for i, (own, place) in enumerate(zip(used[:, step], places, strict=True)):
                overflow = Overflow(place[step[own]], place[feature[own]], value[own])
                tables[i] = replace(tables[i], overflow=overflow.padded(most))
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
    every_weight = len(source) == len(features)
    sparse, axes = moved(sparse, rows, size), [states] * (len(cells) - 1)
    counts = np.diff(sparse.indptr)
    crowded = np.flatnonzero(counts > _most_slots(counts, layout.cells, _stride((1, *axes))))
    height = int(used.sum()) + len(crowded) + 1
    # Sizes are rounded up, so that other data seldom compiles again.
    height = height if every_weight else round_up(max(height, 1024))
    shape = (height, *axes)
    target = np.ravel_multi_index(tuple(cells[1:, source]), shape[1:])
    target += rows[features[source]] * _stride(shape)
    if every_weight:
        table = Table(None, jax.device_put(target.astype(np.int32)), shape)
    else:
        table = _padded(source, target, shape, round_up(max(len(source), 4 * height)))
    if len(crowded):
        wide = csr_array((sparse.data, sparse.indices, sparse.indptr), (len(counts), height))
        sparse, overflow = _with_rows_for(crowded, wide, int(used.sum()))
        within_memory("The steps with the most features", len(overflow.step) * _stride(shape))
        table = replace(table, overflow=overflow.padded(round_up(len(overflow.step), 1)))
        counts = np.diff(sparse.indptr)
    slots = int(counts.max(initial=0))
    slots = slots if every_weight else round_up(max(slots, 4), 1) * (size > dense.shape[1])
    within_memory(f"Up to {slots:,} features a step", 2 * slots * layout.cells)
    filled = np.arange(slots) < counts[:, None]

    def by_slot(entries: np.ndarray, padding: Any) -> Array:
        padded = np.full(filled.shape, padding, entries.dtype)
        padded[filled] = entries
        return layout.pack(padded, padding, lead=True)

    values = None if (sparse.data == 1).all() else by_slot(sparse.data, 0)
    indices = by_slot(sparse.indices.astype(np.int32), height - 1)
    return Packed(layout.pack(dense, 0), indices, values), table


def packed_dense(
    dense: Shaped[Array, "T F"], cells: Int[np.ndarray, "axes n"], states: int
) -> tuple[Packed, Table]:
    """One lane that has a column for every feature. It may be traced."""
    shape = (dense.shape[1] + 1, *[states] * (len(cells) - 1))
    target = cells[0] * _stride(shape) + np.ravel_multi_index(tuple(cells[1:]), shape[1:])
    no_slots = jnp.zeros((0, len(dense), 1), int)
    return Packed(dense.astype(float)[..., None], no_slots, None), Table(
        None, jnp.asarray(target), shape
    )


def _stride(shape: tuple[int, ...]) -> int:
    """The length of a table's rows, padded to whole vector registers, which add twice as fast."""
    columns = int(np.prod(shape[1:]))
    return round_up(columns) if columns < 8 else -(-columns // 8) * 8


def _most_slots(counts: Int[np.ndarray, " N"], cells: int, stride: int) -> int:
    """The number of slots that takes the least memory. A step with more features overflows.

    A slot costs one number in each of the `cells`. A feature that overflows costs `stride` numbers.
    """
    limits = np.arange(max(counts.max(initial=0), 1) + 1)
    features = np.bincount(counts, minlength=len(limits)) * limits
    costs = (limits * cells + (features.sum() - features.cumsum()) * stride)[1:]
    worthwhile = costs[-1] > max(2 * costs.min(), _SMALL_PADDING)
    return int(costs.argmin()) + 1 if worthwhile else len(costs)


def _with_rows_for(
    crowded: Int[np.ndarray, " n"], sparse: csr_array, first: int
) -> tuple[csr_array, Overflow]:
    """Replaces the features of each `crowded` step by one new one, numbered from `first`."""
    own, rows = sparse[crowded].tocoo(), first + np.arange(len(crowded), dtype=np.int32)
    others = np.ones(sparse.shape[0])
    others[crowded] = 0
    new = csr_array((np.ones(len(rows)), (crowded, rows)), sparse.shape)
    overflow = Overflow(rows[own.row], own.col.astype(np.int32), as_working_dtype(own.data))
    return diags_array(others, format="csr") @ sparse + new, overflow


def _padded(source: np.ndarray, target: np.ndarray, shape: tuple[int, ...], size: int) -> Table:
    """With `size` entries. The added ones point past the end of the table, and are dropped."""
    spare = np.arange(size - len(source))
    source, target = (
        np.append(source, 0 * spare),
        np.append(target, shape[0] * _stride(shape) + spare),
    )
    source, target = jax.device_put((source.astype(np.int32), target.astype(np.int32)))
    return Table(source, target, shape)  # type: ignore[arg-type]


def _gather_and_sum(
    table: Float[Array, "F K"], slots: Int[Array, "S T B"], values: Float[Array, "S T B"] | None
) -> Float[Array, "T B K"]:
    """The sum of the rows that each step's slots point to.

    On a CPU, one gather of all the slots would store S·T·B·K numbers, so each slot has its own and
    XLA fuses them. That needs the loop over time: without it, XLA moves the sum into the code that
    uses it, and stores every gather after all. A GPU fuses the single gather with its sum.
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


def _scatter_back(saved: tuple, change: Float[Array, "T B K"]) -> tuple[Array, None, None]:
    """The gradient, accumulated in one table. Autodiff would make a table for each slot."""
    table, slots, values = saved
    slots, values = jax.tree.map(lambda x: lax.collapse(x, 1), (slots, values))
    change = lax.collapse(change, 0, 2)

    def add(s: Array, total: Array) -> Array:
        return total.at[at(slots, s)].add(_times(change, values, s), **_UNCHECKED)

    return lax.fori_loop(0, len(slots), add, jnp.zeros_like(table)), None, None


_summed_rows = jax.custom_vjp(_gather_and_sum)
_summed_rows.defvjp(lambda *given: (_gather_and_sum(*given), given), _scatter_back)


def _times(rows: Float[Array, "N K"], values: Array | None, slot: Any) -> Float[Array, "N K"]:
    return rows if values is None else rows * at(values, slot)[..., None]
