"""Reachability and depth, on arrays of arcs' ends."""

import numpy as np
from jaxtyping import Bool, Int

Indices = Int[np.ndarray, " n"]


def spans(first: Indices, counts: Indices) -> tuple[Indices, Indices]:
    """The members of several ranges, one after another, and which range each is from."""
    owner = np.arange(len(counts)).repeat(counts)
    return np.arange(len(owner)) + (first - counts.cumsum() + counts)[owner], owner


def grouped(keys: Indices, count: int) -> tuple[Indices, Indices]:
    """The order that sorts `keys`, and the bounds in it of each of `count` keys."""
    return np.argsort(keys, kind="stable"), np.append(0, np.bincount(keys, None, count).cumsum())


def reached(source: Indices, target: Indices, seeds: Indices, nodes: int) -> Bool[np.ndarray, " N"]:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    order, bounds = grouped(source, nodes)  # One more node leads to all the seeds.
    ends = np.append(target[order], seeds)
    matrix = csr_array((np.ones(len(ends)), ends, np.append(bounds, len(ends))), (nodes + 1,) * 2)
    found = np.zeros(nodes + 1, bool)
    found[breadth_first_order(matrix, nodes, return_predecessors=False)] = True
    return found[:-1]


def depths(source: Indices, target: Indices, nodes: int) -> Indices:
    """The most arcs on any way to each node. It is -1 on a cycle, and after one."""
    order, bounds = grouped(source, nodes)
    ends, counts, waiting = target[order], np.diff(bounds), np.bincount(target, None, nodes)
    found, ready, depth = np.full(nodes, -1), np.flatnonzero(waiting == 0), 0
    while len(ready):
        found[ready], depth = depth, depth + 1
        after = ends[spans(bounds[ready], counts[ready])[0]]
        np.subtract.at(waiting, after, 1)
        ready = np.unique(after[waiting[after] == 0])
    return found


def on_a_cycle(source: Indices, target: Indices, depth: Indices) -> int:
    """Each node without a depth follows another such, so going back comes round at last."""
    stuck = depth[source] < 0
    before = dict(zip(target[stuck].tolist(), source[stuck].tolist(), strict=True))
    node, seen = next(iter(before)), set()
    while node not in seen:
        seen.add(node)
        node = before[node]
    return node
