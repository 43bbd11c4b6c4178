"""A feature table for each tile of a batch, small enough to stay in the processor's cache.

Most of a tile's features occur in it once or twice, and have weights for one or two states. A row
of the table for such a feature would be mostly zeros, and be fetched from memory for each use. So
its weights are added straight to the scores, as `Terms`, and only the other features get rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt

from seqppl.data._packing import round_up
from seqppl.models.tagging._feature_table import (
    Overflow,
    Packed,
    Table,
    Terms,
    padded,
    past,
    slot_dtype,
    stride_of,
)

# What it costs to keep a row, and to use it once: for each of its columns, and relative to a term.
_ROW_COST, _USE_COST = 1 / 4, 1 / 32


class _Weights(NamedTuple):
    """A table's entries in order. Row i has `sizes[i]` of them, beginning at `starts[i]`.

    One more row, with no entries, stands for an unused slot.
    """

    source: Int[np.ndarray, " m"]
    column: Int[np.ndarray, " m"]
    starts: Int[np.ndarray, " rows+1"]
    sizes: Int[np.ndarray, " rows+1"]
    stride: int

    @classmethod
    def of(cls, table: Table) -> "_Weights":
        stride, height = stride_of(table.shape), table.shape[0]
        row, column = np.divmod(np.asarray(table.target), stride)
        source = np.arange(len(row), dtype=np.int32) if table.source is None else table.source
        sizes = np.bincount(row[row < height].astype(int), minlength=height + 1)
        return cls(np.asarray(source), column, sizes.cumsum() - sizes, sizes, stride)

    def placed(
        self, rows: Int[np.ndarray, " n"], places: Int[np.ndarray, " n"]
    ) -> tuple[Int[np.ndarray, " entries"], Int[np.ndarray, " entries"]]:
        """The weights of the `rows`, and their flat positions when each row lies at its place."""
        sizes = self.sizes[rows]
        entries = np.arange(sizes.sum()) + (self.starts[rows] - sizes.cumsum() + sizes).repeat(
            sizes
        )
        offsets = (places * self.stride).astype(np.int32).repeat(sizes)
        return self.source[entries], offsets + self.column[entries]


class _Tile(NamedTuple):
    """One tile's arrays before they are padded. `rows` are those of the whole table that stay."""

    rows: Int[np.ndarray, " height"]
    source: Int[np.ndarray, " m"]
    target: Int[np.ndarray, " m"]
    term_source: Int[np.ndarray, " terms"]
    term_target: Int[np.ndarray, " terms"]
    term_value: Float[np.ndarray, " terms"] | None
    overflow: Overflow | None


def tile_tables(whole: Table, parts: list[Packed]) -> Iterator[tuple[Packed, Table]]:
    """Each part of the data, with a table of its own. All have the same shapes."""
    if not len(whole.target):  # There are no weights, as with a scorer alone.
        yield from ((part, whole) for part in parts)
        return
    weights = _Weights.of(whole)
    tiles = [_tile(weights, whole.overflow, part) for part in parts]
    height = round_up(max(len(tile.rows) for tile in tiles) + 1, 2)
    size = round_up(max(1, *(len(tile.source) for tile in tiles)), 2)
    terms = round_up(max(len(tile.term_source) for tile in tiles), 3)
    overflow = round_up(max(1, *(len(x.overflow.step) if x.overflow else 0 for x in tiles)), 3)
    for part in parts:
        tile, scores = tiles.pop(0), np.prod(part.slots.shape[1:]) * weights.stride
        value = None if tile.term_value is None else padded(tile.term_value, terms)
        table = Table(
            np.concatenate([padded(tile.source, size), padded(tile.term_source, terms)]),  # type: ignore[arg-type]
            past(tile.target, height * weights.stride, size),  # type: ignore[arg-type]
            (height, *whole.shape[1:]),
            tile.overflow and tile.overflow.padded(overflow),
            Terms(past(tile.term_target, scores, terms), value) if terms else None,  # type: ignore[arg-type]
        )
        places = np.full(len(weights.sizes), height, slot_dtype(height))
        places[tile.rows] = np.arange(len(tile.rows))
        yield _unused_last(part, places[part.slots], height), table


def _tile(weights: _Weights, overflow: Overflow | None, part: Packed) -> _Tile:
    slots, cells = np.ravel(part.slots), np.prod(part.slots.shape[1:])
    uses = np.bincount(slots, minlength=len(weights.sizes))
    has_row = _deserves_row(uses, weights) if cells * weights.stride < 2**31 else uses > 0
    has_row[: part.dense.shape[1]], has_row[-1] = True, False
    if overflow is not None:
        overflow = Overflow(*(x[uses[overflow.step] > 0] for x in overflow))
        has_row[overflow.step] = has_row[overflow.feature] = True
        places = np.cumsum(has_row, dtype=np.int32) - 1
        overflow = Overflow(places[overflow.step], places[overflow.feature], overflow.value)
    rows, direct = np.flatnonzero(has_row), np.flatnonzero(~has_row[slots])
    direct = direct[slots[direct].argsort(kind="stable")]  # So the weights are read in order.
    value = None
    if part.values is not None:
        value = np.ravel(part.values)[direct].repeat(weights.sizes[slots[direct]])
    in_table = weights.placed(rows, np.arange(len(rows)))
    return _Tile(rows, *in_table, *weights.placed(slots[direct], direct % cells), value, overflow)


def _deserves_row(uses: Int[np.ndarray, " rows"], weights: _Weights) -> Bool[np.ndarray, " rows"]:
    """Terms move each weight at each use. A row moves it once, and then is added whole."""
    found, used = np.zeros(len(uses), bool), np.flatnonzero(uses)
    saved = (uses[used] - 1) * weights.sizes[used]
    found[used] = saved > weights.stride * (_ROW_COST + _USE_COST * uses[used])
    return found


def _unused_last(part: Packed, slots: UInt[np.ndarray, "S T B"], unused: int) -> Packed:
    """With each step's unused `slots` last, so that the processor foresees which it will skip."""
    order = np.argsort(slots == unused, 0, kind="stable")
    values = None if part.values is None else np.take_along_axis(np.asarray(part.values), order, 0)
    return Packed(part.dense, np.take_along_axis(slots, order, 0), values)  # type: ignore[arg-type]
