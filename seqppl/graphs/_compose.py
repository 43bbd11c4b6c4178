"""Composition, a whole frontier of nodes at a time."""

from collections import defaultdict
from functools import reduce
from itertools import count, islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from seqppl.graphs._graph import Arcs, Graph, Labels, require_graph
from seqppl.graphs._order import Indices, grouped, spans
from seqppl.runtime._arguments import whole_number

_AT_ONCE = 2**20  # Arcs of the first graph that are looked at together.


def compose(first: Graph, *others: Graph, max_arcs: int = 5_000_000) -> Graph:
    """A path for each pair of paths where the one's output is the next one's input.

    It reads the first's input, writes the last's output, and scores their sum. Of acceptors, this
    is the intersection. Empty labels give each pair once. Nodes on no path are dropped, but count
    towards `max_arcs` while it is built.

    >>> upper = Graph([(0, 0, "a", "A"), (0, 0, "b", None)])
    >>> compose(Graph([(0, 1, "a"), (1, 2, "b")]), upper).arcs
    [(0, 1, 'a', 'A'), (1, 2, 'b', None)]
    """
    most = whole_number("max_arcs", max_arcs)
    return reduce(lambda a, b: _pair(a, require_graph(b), most), others, require_graph(first))


class _Index(NamedTuple):
    """A graph's arcs in the order of their `keys`, which go by source and then by input."""

    codes: dict
    order: Indices
    keys: Indices

    def find(self, nodes: Indices, codes: Indices | int) -> tuple[Indices, Indices]:
        """Where in `order` the arcs begin, and how many. Code 0 is the empty label's."""
        keys = nodes * (len(self.codes) + 2) + codes
        first = self.keys.searchsorted(keys)
        return first, self.keys.searchsorted(keys, "right") - first


_INDEXED: WeakKeyDictionary[Graph, _Index] = WeakKeyDictionary()  # A grammar is used again.


def _indexed(graph: Graph) -> _Index:
    if graph not in _INDEXED:
        codes, labels = pd.factorize(graph._arcs.input)
        keys = graph._arcs.source * (len(labels) + 2) + codes + 1
        order = np.argsort(keys, kind="stable")
        _INDEXED[graph] = _Index({x: i for i, x in enumerate(labels, 1)}, order, keys[order])
    return _INDEXED[graph]


def _pair(a: Graph, b: Graph, most: int) -> Graph:
    """A node is a pair of nodes, and a flag that `b` has just moved alone.

    Between two matches, `a` makes its lone moves first, so that only one of their orders counts.
    A new arc is a column of its source, its target, and its arcs i of `a` and j of `b`, or -1.
    """
    index, (order, bounds) = _indexed(b), grouped(a._arcs.source, a._nodes)
    found, labels = pd.factorize(a._arcs.output)
    codes = np.array([*(index.codes.get(x, len(index.codes) + 1) for x in labels), 0])[found]
    degree, has_lone = np.diff(bounds), np.bincount(a._arcs.source[codes == 0], None, a._nodes) > 0
    numbers: dict[int, int] = defaultdict(count().__next__)
    nodes: list[int] = []

    def numbered(keys: Indices) -> Indices:
        found = np.fromiter(map(numbers.__getitem__, keys.tolist()), int, len(keys))
        nodes.extend([*islice(reversed(numbers), len(numbers) - len(nodes))][::-1])
        return found

    def check(arcs: int) -> None:
        if arcs > most:
            raise ValueError(
                f"The composition of {a} and {b} has over {most:,} arcs. Prune them first, or "
                "raise max_arcs."
            )

    check(len(a._start) * len(b._start))
    # The key of the node (p, q, flag) is p * stride + 2 * q + flag.
    stride = 2 * b._nodes
    after_a, after_b = a._arcs.target * stride, 2 * b._arcs.target[index.order]
    start = numbered((a._start[:, None] * stride + 2 * b._start).ravel())
    a_moves_alone, b_moves_alone = has_lone.any(), pd.isna(b._arcs.input).any()
    parts, done, total = [np.zeros((4, 0), int)], 0, 0
    while done < len(nodes):
        keys = np.array(nodes[done : done + max(_AT_ONCE // (len(a) // a._nodes + 1), 1)])
        keys = keys[: max(degree[keys // stride].cumsum().searchsorted(_AT_ONCE), 1)]
        p, q = np.divmod(keys // 2, b._nodes)
        places, at = spans(bounds[p], degree[p])
        arcs = order[places]
        first, matches = index.find(q[at], codes[arcs])
        moves = []
        if a_moves_alone:
            lone = codes[arcs] == 0
            matches[lone], free = 0, lone & (keys[at] % 2 == 0)
            here, i = at[free], arcs[free]
            moves.append((here, after_a[i] + 2 * q[here], i, np.full(len(i), -1)))
            total += len(i)
        if b_moves_alone:
            empty = index.find(q, 0)
            check(total := total + empty[1].sum())
            j, here = spans(*empty)
            target = p[here] * stride + after_b[j] + has_lone[p[here]]
            moves.append((here, target, np.full(len(j), -1), index.order[j]))
        check(total := total + matches.sum())
        j, which = spans(first, matches)
        i = arcs[which]
        both = at[which], after_a[i] + after_b[j], i, index.order[j]
        part = np.concatenate([both, *moves], axis=1)
        part[0] += done
        part[1] = numbered(part[1])
        parts.append(part)
        done += len(keys)
    source, target, i, j = np.hstack(parts)
    p, q = np.divmod(np.array(nodes, int) // 2, b._nodes)
    sides = _labels_of(a._arcs.input, i), _labels_of(b._arcs.output, j)
    joined = Arcs(source, target, *sides, a._arcs.weights[i] + b._arcs.weights[j])
    final = np.flatnonzero(np.isin(p, a._final) & np.isin(q, b._final))
    return Graph._of(joined, start, final)._trimmed(accessible=True)


def _labels_of(labels: Labels, arcs: Indices) -> Labels:
    """The arc -1 has the empty one."""
    found = np.full(len(arcs), None)
    found[arcs >= 0] = labels[arcs[arcs >= 0]]
    return found
