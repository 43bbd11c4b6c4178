"""The order in which a pass visits the nodes of a batch of acyclic graphs.

Each node of a schedule has the same few slots for the arcs into it, so that a pass reads them as a
dense table. A graph's node with more arcs becomes a tree of such nodes, joined by links that weigh
0. That changes no path's score.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, UInt32

from seqppl.data._packing import round_up
from seqppl.graphs._layers import Layers
from seqppl.graphs._order import Indices, spans
from seqppl.graphs._weights import padded

_SLOTS = (3, 6, 12)
_WIDTHS = (8, 64, 256)
_NODE_COST = 2  # A node takes about as long as this many of its slots.
_LARGE = 2**16  # From so many nodes on, padding costs more than compiling for more sizes.
_GOLDEN = (5**0.5 - 1) / 2


class Schedule(eqx.Module):
    """Step t takes the nodes from `cuts[t]` to `cuts[t + 1]`: at most `width`, with no arc between.

    The nodes before `cuts[0]` are the graphs' roots. `source` is where each slot's arc comes from,
    `owner` each node's graph, and `sinks` each graph's end. The arrays are padded, so that a pass
    is compiled for few shapes, and are unsigned, so that it checks for no negative index.
    """

    source: UInt32[Array, "slots size"]
    owner: UInt32[Array, " size"]
    sinks: UInt32[Array, " G"]
    cuts: UInt32[Array, " size"]
    steps: UInt32[Array, ""]
    width: int = eqx.field(static=True)


def scheduled(graphs: Sequence[Layers]) -> tuple[Schedule, Indices]:
    """The schedule, and the places in its flattened slots of the graphs' arcs, then of the links.

    An empty slot comes from its own node, and must be given the weight `-inf`.
    """
    ends = np.cumsum([0, *(len(x.depth) for x in graphs)])
    source = np.concatenate([x.source + first for x, first in zip(graphs, ends, strict=False)])
    degree = np.concatenate([np.bincount(x.target) for x in graphs])
    small = len(source) < padded(0)
    slots = _SLOTS[0] if small else min(_SLOTS, key=lambda x: _cost(degree, x))
    trees = _Trees.of(degree, slots)
    owner = np.repeat(np.arange(len(graphs)), np.diff(ends))[trees.node]
    order, levels = _interleaved(graphs, trees, owner)
    count = len(order)
    width = min(_WIDTHS, key=lambda x: abs(np.log(x * levels / count)))
    width = _WIDTHS[0] if small else width
    size = round_up(count + width, 2) if count > _LARGE else padded(count + width)

    number = np.empty(count, int)
    number[order] = np.arange(count)
    parent, slot = trees.parents()
    places = slot * size + number[parent]
    before = number[np.append(trees.top[source], np.flatnonzero(trees.position))]
    latest = np.zeros(count, int)
    np.maximum.at(latest, number[parent], before)
    cuts = _cuts(latest, len(graphs), width)
    table = np.tile(np.arange(size, dtype=np.uint32), (slots, 1))
    table.put(places, before)
    sinks = _filled(number[trees.top[ends[1:] - 1]], padded(len(graphs) + 1), size - 1)
    arrays: list[Any] = [table, _filled(owner[order], size, len(sinks) - 1), sinks]
    arrays += [_filled(cuts, size, count), np.array(len(cuts) - 1, np.uint32), width]
    return Schedule(*arrays), places


class _Trees(NamedTuple):
    """For each of the graphs' nodes, a heap: new nodes first, and then its `degree` arcs as leaves.

    `top` is the first new node of each heap, and `sizes` counts them. Each new node has its heap's
    `node`, and a `position` in that heap. `tiers` holds the first position at each depth of a heap.
    """

    degree: Indices
    slots: int
    sizes: Indices
    top: Indices
    node: Indices
    position: Indices
    tiers: Indices

    @classmethod
    def of(cls, degree: Indices, slots: int) -> "_Trees":
        sizes = _tree_sizes(degree, slots)
        position, node = spans(np.zeros_like(sizes), sizes)
        tiers = [0]
        while tiers[-1] < sizes.max():
            tiers.append(slots * tiers[-1] + 1)
        return cls(degree, slots, sizes, sizes.cumsum() - sizes, node, position, np.array(tiers))

    def heights(self) -> Indices:
        return np.searchsorted(self.tiers, self.sizes)

    def parents(self) -> tuple[Indices, Indices]:
        """The new node that each arc leads to, and its slot there; then the same for each link."""
        # The first arcs take the deepest leaves, so that the first of equals still wins a tie.
        leaf, node = spans(self.tiers[self.heights()] - self.sizes, self.degree)
        leaf, links = self.sizes[node] + leaf % self.degree[node], self.position > 0
        parent, slot = np.divmod(np.append(leaf, self.position[links]) - 1, self.slots)
        return self.top[np.append(node, self.node[links])] + parent, slot


def _tree_sizes(degree: Indices, slots: int) -> Indices:
    return np.maximum(-(-(degree - 1) // (slots - 1)), 1)


def _cost(degree: Indices, slots: int) -> int:
    return int(_tree_sizes(degree, slots).sum()) * (slots + _NODE_COST)


def _interleaved(graphs: Sequence[Layers], trees: _Trees, owner: Indices) -> tuple[Indices, int]:
    """The new nodes in an order that starts with the roots, and the most levels in any graph.

    Each graph's levels are spread evenly over the whole order, and are staggered against those of
    the others. So a node lies far behind the nodes that it waits for, and steps can be full.
    """
    ends = np.cumsum([0, *(x.depth[-1] + 1 for x in graphs)])
    depth = np.concatenate([x.depth + first for x, first in zip(graphs, ends, strict=False)])
    heights = np.zeros(ends[-1], int)
    np.maximum.at(heights, depth, trees.heights())
    tops = heights.cumsum()
    first, levels = tops[ends[:-1]], tops[ends[1:] - 1] - tops[ends[:-1]]
    below = np.searchsorted(trees.tiers, trees.position, "right") - 1
    level = tops[depth][trees.node] - below - first[owner]
    stagger = np.arange(len(graphs)) * _GOLDEN % 1
    progress = np.where(level == 0, 0, (level + stagger[owner]) / (levels[owner] + 1))
    return np.argsort(progress, kind="stable"), int(levels.max())


def _cuts(latest: Indices, first: int, width: int) -> Indices:
    """A step ends when it is full, or before a node whose `latest` source is in that step."""
    waits, cuts = np.maximum.accumulate(latest), [first]
    while cuts[-1] < len(latest):
        cuts.append(min(cuts[-1] + width, int(waits.searchsorted(cuts[-1]))))
    return np.array(cuts)


def _filled(values: Indices, size: int, padding: int) -> np.ndarray:
    return np.append(values, np.full(size - len(values), padding)).astype(np.uint32)
