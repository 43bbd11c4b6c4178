"""Best and sampled paths. A compiled pass scores each node's arcs, and the host walks back."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array

from seqppl.data._packing import round_up
from seqppl.graphs import _sweeps
from seqppl.graphs._batch import Batch
from seqppl.graphs._order import Indices
from seqppl.graphs._weights import traced
from seqppl.runtime._arguments import generator, whole_number, within_memory


class Path(NamedTuple):
    """Its labels without the empty ones, its score, and its arcs' positions in the graph."""

    input: tuple[Hashable, ...]
    output: tuple[Hashable, ...]
    score: float
    arcs: tuple[int, ...]


def viterbi_path(graphs: Any) -> Any:
    """The `Path` of highest score, of one graph or of each in a list.

    >>> from seqppl.graphs import steps
    >>> viterbi_path(steps([[0, 2], [1, 0]], "ab"))
    Path(input=('b', 'a'), output=('b', 'a'), score=3.0, arcs=(1, 2))
    """
    batch = Batch(graphs)
    return batch.results([paths[0] for paths in best_paths(batch, on_host(batch), 1)])


def top_k(graphs: Any, k: int) -> Any:
    """A list of the k best paths, best first; fewer if there are fewer. They may share labels."""
    batch = Batch(graphs)
    return batch.results(best_paths(batch, on_host(batch), whole_number("k", k)))


def sample(graphs: Any, n: int, seed: int = 0) -> Any:
    """A list of n independent paths, each with a chance in proportion to exp(score)."""
    batch, n = Batch(graphs), whole_number("n", n)
    plan, count, rng = batch.plan, len(batch.graphs), generator(seed)
    within_memory(f"sample({n})", 16 * n * sum(int(x._layers.depth[-1]) for x in batch.graphs))
    weights = on_host(batch)
    found, shares = _sweeps.shares(plan, weights)
    batch.require_paths(found)
    running = np.cumsum(np.asarray(shares), axis=0, dtype=float)

    def back(nodes: Indices) -> tuple[Indices, Indices]:
        sums = running[:, nodes]
        slots = (sums < (1 - rng.random(len(nodes))) * sums[-1]).sum(0)
        return slots * running.shape[1] + nodes, plan.source[slots, nodes]

    owners = np.repeat(np.arange(count), n)
    return batch.results(_walked(batch, weights, owners, plan.sinks[owners], back))


def on_host(batch: Batch) -> Array:
    if traced(weights := batch.weights()):
        raise TypeError(
            "Paths and pruning need the weights' values, and so cannot run under jit or grad. "
            "viterbi_score and arc_posteriors can."
        )
    return weights


def best_paths(batch: Batch, weights: Array, k: int) -> list[list[Path]]:
    size, count = weights.shape[1], len(batch.graphs)
    within_memory(f"top_k({k})", 4 * round_up(k) * size)
    found = _sweeps.k_best(batch.plan, weights, np.uint32(k), round_up(k))
    scores, arcs, before = map(np.asarray, found)
    ends = batch.plan.sinks[:count, None] + size * np.arange(k)
    batch.require_paths(scores[ends[:, 0]])
    owners, ranks = np.nonzero(scores[ends] > -np.inf)
    return _walked(batch, weights, owners, ends[owners, ranks], lambda x: (arcs[x], before[x]))


def _walked(
    batch: Batch,
    weights: Array,
    owners: Indices,
    ends: Indices,
    back: Callable[[Indices], tuple[Indices, Indices]],
) -> list[list[Path]]:
    """Each graph's paths, all followed at once from their `ends` to the roots."""
    walking, walkers, taken = np.arange(len(ends)), [], []
    while len(walking):
        arcs, ends = back(ends)
        walkers.append(walking)
        taken.append(arcs)
        walking, ends = (x[ends >= len(batch.graphs)] for x in (walking, ends))
    walker, places = np.concatenate(walkers[::-1]), np.concatenate(taken[::-1])
    scores = np.bincount(walker, np.asarray(weights).take(places)).tolist()
    own = batch.own.take(places[np.argsort(walker, kind="stable")])
    found: list[list[Path]] = [[] for _ in batch.graphs]
    for i, score, arcs in zip(
        owners, scores, np.split(own, np.bincount(walker).cumsum()), strict=False
    ):
        arcs, graph = arcs[arcs >= 0], batch.graphs[i]._arcs
        read, written = (tuple(x for x in side[arcs] if x is not None) for side in graph[2:4])
        found[i].append(Path(read, written, score, tuple(arcs.tolist())))
    return found
