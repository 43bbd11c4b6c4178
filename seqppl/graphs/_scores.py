"""Scores and posteriors, of one graph or a list of them. All work under `jit` and `grad`."""

from typing import Any

from jaxtyping import Array, Float

from seqppl.graphs import _sweeps
from seqppl.graphs._batch import Batch
from seqppl.graphs._weights import part_of


def forward_score(graphs: Any) -> Float[Array, "*G"]:
    """The log of the sum, over paths, of exp(score). Its gradient is the arcs' posteriors.

    >>> import numpy as np
    >>> from seqppl.graphs import steps
    >>> round(float(np.exp(forward_score(steps(np.zeros((3, 2)))))))
    8
    """
    return scored(Batch(graphs, merged=True), False)


def viterbi_score(graphs: Any) -> Float[Array, "*G"]:
    """The best path's score. Its gradient is 1 on that path's arcs."""
    return scored(Batch(graphs), True)


def arc_posteriors(graphs: Any) -> Any:
    """For each arc, the probability that the path takes it."""
    batch = Batch(graphs)
    found, used = _sweeps.posteriors(batch.plan, batch.weights())
    batch.require_paths(found)
    return batch.results([part_of(used, places) for places in batch.places()])


def scored(batch: Batch, best: bool) -> Float[Array, "*G"]:
    found = _sweeps.scores(batch.plan, batch.weights(), best)
    batch.require_paths(found)
    return part_of(found, 0 if batch.single else slice(len(batch.graphs)))
