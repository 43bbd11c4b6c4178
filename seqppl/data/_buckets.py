"""Ragged sequences as a few stacks of equal length, for a function of one whole sequence.

Each lane of a `Layout` keeps its own sequences, so any choice of lanes is still a batch.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from seqppl.data._arrays import Arrays
from seqppl.data._packing import Layout, round_up

_RATIO = 4  # Of the lengths of two buckets in a row. Each bucket is compiled separately.
_SHORTEST = 8
_SMALL = 2**13  # Padding up to this many steps costs less than compiling another bucket.


class Buckets(NamedTuple):
    """Each array of a stack is `[n, L, ..., B]`: n sequences of L steps in each of B lanes.

    `places` gives each packed step's place among its lane's, with the stacks laid end to end.
    It is None if these are the same.
    """

    stacks: tuple[Arrays, ...]
    places: Int[Array, "T B"] | None = None


def buckets_of(
    layout: Layout, observations: Float[np.ndarray, "N D"] | None, inputs: Any, exact: bool
) -> Buckets:
    """From rows of data. With `exact`, each length has a bucket and nothing is padded."""
    sizes = layout.lengths if exact else _padded_lengths(layout)
    stacks, firsts, used = [], np.zeros(len(sizes), int), 0
    for size in np.unique(sizes[layout.lengths > 0]).tolist():
        members = np.flatnonzero((sizes == size) & (layout.lengths > 0))
        table, ranks = _table(layout, members)
        stacks.append(_stack(layout, table, size, Arrays(observations, inputs), exact))
        firsts[members], used = used + ranks * size, used + len(table) * size
    if len(stacks) == 1 and len(table) == 1 and used == layout.length:
        return Buckets(tuple(stacks))
    return Buckets(tuple(stacks), layout.pack(firsts[layout.sequence] + layout.step, 0))


def _padded_lengths(layout: Layout) -> Int[np.ndarray, " S"]:
    """One length for all the sequences, unless that would be mostly padding."""
    lengths, filled = layout.lengths, np.flatnonzero(layout.lengths)
    most = np.bincount(layout.lanes[filled]).max(initial=0)
    longest = min(_rounded(layout, int(lengths.max(initial=_SHORTEST))), layout.length)
    if most * longest * layout.width <= max(_RATIO * layout.cells, _SMALL):
        return np.full(len(lengths), layout.length if most == 1 else longest)
    sizes = np.full(len(lengths), longest)
    while (longest := longest // _RATIO) >= _SHORTEST:
        sizes[lengths <= longest] = longest
    return sizes


def _rounded(layout: Layout, size: int) -> int:
    return round_up(size, 0 if layout.size <= _SMALL else 2)


def _table(
    layout: Layout, members: Int[np.ndarray, " m"]
) -> tuple[Int[np.ndarray, "n B"], Int[np.ndarray, " m"]]:
    """The sequences of each lane, and each member's row there. Gaps repeat the first member."""
    lanes = layout.lanes[members]
    order = lanes.argsort(kind="stable")
    ranks = np.empty(len(members), int)
    ranks[order] = np.arange(len(members)) - np.searchsorted(lanes[order], lanes[order])
    table = np.full((_rounded(layout, int(ranks.max()) + 1), layout.width), members[0])
    table[ranks, lanes] = members
    return table, ranks


def _stack(
    layout: Layout, table: Int[np.ndarray, "n B"], size: int, rows: Arrays, exact: bool
) -> Arrays:
    lengths, step = layout.lengths[table], np.arange(size)[:, None]
    index = layout.starts[table][:, None] + np.minimum(step, lengths[:, None] - 1)
    observations, inputs, *_ = jax.tree.map(lambda x: np.moveaxis(x[index], 2, -1), rows)
    if observations is not None:
        observations = np.where((step < lengths[:, None])[:, :, None], observations, np.nan)
    return jax.tree.map(layout.placed, Arrays(observations, inputs, None if exact else lengths))
