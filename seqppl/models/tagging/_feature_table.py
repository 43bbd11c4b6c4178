"""The product of features and weights in compiled code, laid out for speed.

The weights are scattered into a table with a row for each feature and a column for each state or
transition. Dense features multiply its first rows. A step lists its sparse features as row numbers,
one to a slot, and those rows are gathered and summed. Every step has the same number of slots.
`_tile_tables` refines this layout for the tiles of a large batch.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Shaped, UInt
from scipy.sparse import csr_array, diags_array

from seqppl.chain._lanes import at
from seqppl.data._inputs import are_indicators
from seqppl.data._packing import Layout, round_up
from seqppl.data._vocabulary import moved
from seqppl.parameters._paths import replace
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._arguments import within_memory
from seqppl.runtime._devices import on_cpu

_UNROLL_SLOTS = 32
_RUN = 2**14  # So many slots are filled at once, which keeps the work in the processor's cache.
_SMALL_PADDING = 2**20  # Padding that takes fewer numbers than this is not worth avoiding.
_CLIP: dict[str, Any] = {"mode": "clip", "wrap_negative_indices": False}
_DROP: dict[str, Any] = _CLIP | {"mode": "drop"}
_UNCHECKED: dict[str, Any] = _CLIP | {"mode": "promise_in_bounds"}


class Packed(NamedTuple):
    """Each step's features. An unused slot points just past the table, whose last row is zero.

    So a gather reads zeros for it, and a scatter skips it. `values` is None if every sparse feature
    is an indicator.
    """

    dense: Float[Array, "T D B"]
    slots: UInt[Array, "S T B"]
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
        return jax.device_put(Overflow(*(padded(np.asarray(x), size) for x in self)))


class Terms(NamedTuple):
    """Weights that skip the table. Each, times `value`, adds to the flat score at `target`.

    `value` is None if all are 1. As these name their lanes, a batch that has them stays whole.
    """

    target: Int[Array, " m"]
    value: Float[Array, " m"] | None


class Table(eqx.Module):
    """Where the weights go in a table that has rows only for the features in the data.

    The weight `source[i]` goes to the flat position `target[i]`, and any further ones of `source`
    are those of the `terms`. A `source` of None is all the weights.
    """

    source: Int[Array, " m+terms"] | None
    target: Int[Array, " m"]
    shape: tuple[int, ...] = eqx.field(static=True)
    overflow: Overflow | None = None
    terms: Terms | None = None

    def scores(self, weight: Float[Array, " n"], packed: Packed) -> Float[Array, "T *states B"]:
        if self.source is not None:
            weight = jnp.asarray(weight).at[self.source].get(**_UNCHECKED)
        weight, direct = jnp.split(weight, [len(self.target)])
        columns = int(np.prod(self.shape[1:]))
        table = jnp.zeros(self.shape[0] * stride_of(self.shape), weight.dtype)
        table = table.at[self.target].set(
            weight, indices_are_sorted=True, unique_indices=True, **_DROP
        )
        table = table.reshape(self.shape[0], -1)
        if self.overflow is not None:
            step, feature, value = self.overflow
            table = table.at[step].add(table[feature] * value[:, None])
        dense = table[: packed.dense.shape[1], :columns]
        scores = jnp.einsum("tdb,dk->tkb", packed.dense, dense, precision="highest")
        if len(packed.slots):
            sums = _summed_rows(table, packed.slots, packed.values)
            if self.terms is not None:
                direct = direct if self.terms.value is None else direct * self.terms.value
                flat = sums.ravel().at[self.terms.target].add(direct, **_DROP)
                # Without the barrier, XLA transposes the gradient once for each of its two uses.
                sums = lax.optimization_barrier(flat.reshape(sums.shape))
            scores += sums[..., :columns].mT
        return scores.reshape(len(scores), *self.shape[1:], -1)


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
    if (used & ~weighted).any():
        sparse = moved(sparse, np.where(weighted, np.arange(size, dtype=np.int32), -1), size)
        used &= weighted
    rows, count = np.cumsum(used, dtype=np.int32) - 1, int(np.count_nonzero(used))
    source = np.flatnonzero(used.take(features))
    every_weight = len(source) == len(features)
    axes, counts = [states] * (len(cells) - 1), np.diff(sparse.indptr)
    stride = stride_of((1, *axes))
    crowded = np.flatnonzero(counts > _most_slots(counts, layout.cells, stride))
    height = count + len(crowded) + 1
    # Sizes are rounded up, so that other data seldom compiles again.
    height = height if every_weight else round_up(max(height, 1024))
    shape, own = (height, *axes), cells if every_weight else cells.take(source, 1)
    target = _flat_positions(rows.take(own[0]), own[1:], shape)
    if every_weight:
        table = Table(None, jax.device_put(target), shape)
    else:
        length = round_up(max(len(source), 4 * height))
        arrays = padded(source.astype(np.int32), length), past(target, height * stride, length)
        table = Table(*jax.device_put(arrays), shape)  # type: ignore[call-arg]
    if len(crowded):
        sparse, overflow = _with_rows_for(crowded, moved(sparse, rows, height), count)
        within_memory("The steps with the most features", len(overflow.step) * stride)
        table = replace(table, overflow=overflow.padded(round_up(len(overflow.step), 1)))
        rows, counts = np.arange(height, dtype=np.int32), np.diff(sparse.indptr)
    slots = int(counts.max(initial=0))
    slots = slots if every_weight else round_up(max(slots, 4), 1) * (size > dense.shape[1])
    within_memory(f"Up to {slots:,} features a step", 2 * slots * layout.cells)
    return Packed(layout.pack(dense, 0), *_by_slot(sparse, rows, height, slots, layout)), table


def _by_slot(
    sparse: csr_array, rows: Int[np.ndarray, " F"], height: int, count: int, layout: Layout
) -> tuple[UInt[Array, "S T B"], Float[Array, "S T B"] | None]:
    """The `rows` and the values of each step's features, in `count` slots."""
    step = np.asarray(layout.pack(np.arange(layout.size), layout.size)).ravel()
    starts, ends = sparse.indptr.take(step), sparse.indptr.take(step + 1, mode="clip")
    slots = np.full((count, len(step)), height, slot_dtype(height))
    values = None if are_indicators(sparse) else np.zeros(slots.shape, as_working_dtype(0).dtype)
    rows, used = rows.astype(slots.dtype), int((ends - starts).max())
    size = _RUN // max(used, 1) + 1
    for run in (slice(first, first + size) for first in range(0, len(step), size)):
        entry = starts[run] + np.arange(used)[:, None]
        filled, features = entry < ends[run], sparse.indices.take(entry, mode="clip")
        np.copyto(slots[:used, run], rows.take(features), where=filled)
        if values is not None:
            np.copyto(values[:used, run], sparse.data.take(entry, mode="clip"), where=filled)
    shape = count, layout.length, layout.width
    return jax.tree.map(lambda x: layout.placed(x.reshape(shape)), (slots, values))


def packed_dense(
    dense: Shaped[Array, "T F"], cells: Int[np.ndarray, "axes n"], states: int
) -> tuple[Packed, Table]:
    """One lane that has a column for every feature. It may be traced."""
    shape = (dense.shape[1] + 1, *[states] * (len(cells) - 1))
    features = Packed(dense.astype(float)[..., None], jnp.zeros((0, len(dense), 1), int), None)
    return features, Table(None, _flat_positions(cells[0], cells[1:], shape), shape)  # type: ignore[arg-type]


def stride_of(shape: tuple[int, ...]) -> int:
    """The length of a table's rows, padded to whole vector registers, which add twice as fast."""
    columns = int(np.prod(shape[1:]))
    return round_up(columns) if columns < 8 else -(-columns // 8) * 8


def slot_dtype(height: int) -> type[np.unsignedinteger]:
    """Unsigned, since XLA then checks an index against one bound and not two."""
    return np.uint16 if height < 2**16 else np.uint32


def padded(entries: np.ndarray, size: int) -> np.ndarray:
    """With zeros, up to `size`."""
    return np.concatenate([entries, np.zeros(size - len(entries), entries.dtype)])


def past(positions: Int[np.ndarray, " n"], end: int, size: int) -> Int[np.ndarray, " size"]:
    """With further positions up to `size`, which lie past the `end` and so are dropped."""
    return np.concatenate([positions, np.arange(end, end + size - len(positions), dtype=np.int32)])


def _flat_positions(
    rows: Int[np.ndarray, " n"], states: Int[np.ndarray, "axes n"], shape: tuple[int, ...]
) -> Int[np.ndarray, " n"]:
    columns = states[0] if len(states) == 1 else states[0] * shape[2] + states[1]
    return rows.astype(np.int32) * stride_of(shape) + columns.astype(np.int32)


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


def _gather_and_sum(
    table: Float[Array, "F K"], slots: UInt[Array, "S T B"], values: Float[Array, "S T B"] | None
) -> Float[Array, "T B K"]:
    """The sum of the rows that each step's slots point to.

    On a CPU, one gather of all the slots would store S·T·B·K numbers, so each slot has its own and
    XLA fuses them. That needs the loop over time: without it, XLA moves the sum into the code that
    uses it, and stores every gather after all. A GPU fuses the single gather with its sum.
    """
    if not on_cpu():
        every = table.at[slots].get(**_CLIP)
        return (every if values is None else every * values[..., None]).sum(0)

    def step(t: Array) -> Array:
        own = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, t, 1, False), (slots, values))

        def rows(s: Any) -> Array:
            return _times(table.at[at(own[0], s)].get(**_CLIP), own[1], s)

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
        return total.at[at(slots, s)].add(_times(change, values, s), **_DROP)

    return lax.fori_loop(0, len(slots), add, jnp.zeros_like(table)), None, None


_summed_rows = jax.custom_vjp(_gather_and_sum)
_summed_rows.defvjp(lambda *given: (_gather_and_sum(*given), given), _scatter_back)


def _times(rows: Float[Array, "N K"], values: Array | None, slot: Any) -> Float[Array, "N K"]:
    return rows if values is None else rows * at(values, slot)[..., None]
