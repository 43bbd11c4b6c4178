"""Smaller graphs that keep the likely paths."""

from typing import Any

import numpy as np

from seqppl.graphs import _sweeps
from seqppl.graphs._batch import Batch
from seqppl.graphs._graph import Graph
from seqppl.graphs._paths import Path, best_paths, on_host
from seqppl.runtime._arguments import non_negative, whole_number


def prune(
    graphs: Any, *, posterior: float | None = None, beam: float | None = None, k: int | None = None
) -> Any:
    """One graph, or each in a list, cut down by one of three rules. The best path always stays.

    `posterior` keeps the arcs at least that probable. `beam` keeps those on a path that scores
    within so much of the best. `k` keeps the k best paths and no other, as separate branches.

    >>> from seqppl.graphs import steps
    >>> prune(steps([[0, -1, -9], [0, -9, -9]]), beam=2)
    Graph(3 nodes, 3 arcs)
    """
    check_rule(posterior, beam, k)
    return pruned(Batch(graphs), posterior, beam, k)


def check_rule(posterior: Any, beam: Any, k: Any) -> None:
    if sum(x is not None for x in (posterior, beam, k)) != 1:
        raise ValueError("Give one of posterior, beam and k.")
    if non_negative("posterior", posterior or 0) > 1:
        raise ValueError(f"posterior is a probability, got {posterior}.")
    non_negative("beam", beam or 0)
    whole_number("k", 1 if k is None else k)


def pruned(batch: Batch, posterior: Any, beam: Any, k: Any) -> Any:
    weights = on_host(batch)
    paths = best_paths(batch, weights, k or 1)
    if k:
        return batch.results(list(map(_branches, batch.graphs, paths)))
    if beam is None:
        kept = np.asarray(_sweeps.posteriors(batch.plan, weights)[1]) >= posterior
    else:
        kept = np.asarray(_sweeps.regrets(batch.plan, weights)[1]) <= beam
    found = []
    for graph, places, (best,) in zip(batch.graphs, batch.places(), paths, strict=True):
        arcs = graph._arcs.take(np.union1d(np.flatnonzero(kept[places]), np.array(best.arcs, int)))
        found.append(Graph._of(arcs, graph._start, graph._final)._trimmed())
    return batch.results(found)


def _branches(graph: Graph, paths: list[Path]) -> Graph:
    lengths = np.array([len(path.arcs) for path in paths])
    arcs = graph._arcs.take(np.array([arc for path in paths for arc in path.arcs], int))
    source = np.arange(lengths.sum()) + np.repeat(np.arange(len(paths)), lengths)
    final = (lengths + 1).cumsum() - 1
    return Graph._of(arcs._replace(source=source, target=source + 1), final - lengths, final)
