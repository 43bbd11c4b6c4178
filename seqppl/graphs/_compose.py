"""Composition, a whole frontier of nodes at a time."""

from functools import reduce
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
        first = np.searchsorted(self.keys, keys)
        return first, np.searchsorted(self.keys, keys, "right") - first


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
    """
    index, (order, bounds) = _indexed(b), grouped(a._arcs.source, a._nodes)
    found, labels = pd.factorize(a._arcs.output)
    codes = np.array([*(index.codes.get(x, len(index.codes) + 1) for x in labels), 0])[found]
    degree, has_lone = np.diff(bounds), np.bincount(a._arcs.source[codes == 0], None, a._nodes) > 0
    numbers: dict[int, int] = {}
    nodes: list[int] = []

    def numbered(p: Indices, q: Indices, flag: np.ndarray | int) -> Indices:
        where, keys = pd.factorize((p * b._nodes + q) * 2 + flag)
        for key in keys.tolist():
            if numbers.setdefault(key, len(nodes)) == len(nodes):
                nodes.append(key)
        return np.array([numbers[key] for key in keys.tolist()], int)[where]

    def check(arcs: int) -> None:
        if arcs > most:
            raise ValueError(
                f"The composition of {a} and {b} has over {most:,} arcs. Prune them first, or "
                "raise max_arcs."
            )

    check(len(a._start) * len(b._start))
    start = numbered(a._start.repeat(len(b._start)), np.tile(b._start, len(a._start)), 0)
    parts, done, total = [np.zeros((4, 0), int)], 0, 0
    while done < len(nodes):
        keys = np.array(nodes[done : done + max(_AT_ONCE // (len(a) // a._nodes + 1), 1)])
        (p, q), flag = np.divmod(keys // 2, b._nodes), keys % 2
        count = max(int(np.searchsorted(degree[p].cumsum(), _AT_ONCE)), 1)
        p, q = p[:count], q[:count]
        places, at = spans(bounds[p], degree[p])
        arcs = order[places]
        lone = codes[arcs] == 0
        first, matches = index.find(q[at], codes[arcs])
        matches[lone], free, empty = 0, lone & (flag[at] == 0), index.find(q, 0)
        check(total := total + matches.sum() + free.sum() + empty[1].sum())
        (both, which), (alone, here) = spans(first, matches), spans(*empty)
        source = np.concatenate([at[which], at[free], here])
        i = np.concatenate([arcs[which], arcs[free], np.full(len(here), -1)])
        j = np.concatenate([index.order[both], np.full(free.sum(), -1), index.order[alone]])
        p, q = _picked(a._arcs.target, i, p[source]), _picked(b._arcs.target, j, q[source])
        parts.append(np.stack([done + source, numbered(p, q, (i < 0) & has_lone[p]), i, j]))
        done += min(count, len(keys))
    source, target, i, j = np.hstack(parts)
    p, q = np.divmod(np.array(nodes, int) // 2, b._nodes)
    blank = np.full(len(i), None)
    sides = _picked(a._arcs.input, i, blank), _picked(b._arcs.output, j, blank)
    joined = Arcs(source, target, *sides, a._arcs.weights[i] + b._arcs.weights[j])
    final = np.flatnonzero(np.isin(p, a._final) & np.isin(q, b._final))
    return Graph._of(joined, start, final)._trimmed()


def _picked(values: Indices | Labels, arcs: Indices, otherwise: np.ndarray) -> np.ndarray:
    """Each arc's value, and `otherwise` for the arc -1."""
    return np.where(arcs >= 0, values[arcs], otherwise) if len(values) else otherwise
