"""Two ways to cluster whole sequences, from which a mixture's components start."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import read_once, standardised
from seqppl.emissions._starts import k_means

_MOST_SYMBOLS = 16
_MOST_PAIRED = 8  # The features whose products with those of the step before are used.
_FARTHEST = 3  # In standard deviations, so that an odd sequence gets no cluster to itself.
_MOST_STEPS = 8000

Clusters = Int[np.ndarray, " S"]


def by_summaries(
    emission: Any, data: Sequences, count: int, attempt: int, rng: np.random.Generator
) -> Clusters:
    """By k-means. Each attempt weighs the level, spread, trend and dynamics in another way."""
    key = "sequence summaries", emission.encoding_key(data)
    kinds = data.cached(key, lambda: _summaries(emission, data))
    chosen = {0: [1, 1, 1, 1], 1: [0, 0, 0, 1], 2: [1, 0, 0, 0], 3: [0, 1, 0, 0]}
    weights = chosen.get(attempt) or rng.dirichlet(np.full(4, 0.5))
    points = np.hstack([x * np.sqrt(w / x.shape[1]) for x, w in zip(kinds, weights, strict=True)])
    return k_means(points, count, 20, rng)


def by_kinds_of_step(
    emission: Any, data: Sequences, sizes: Sequence[int], rng: np.random.Generator
) -> tuple[Clusters, list[Int[np.ndarray, " n"]]]:
    """Cluster the steps into kinds, and give each component one kind for each of its states.

    The kinds are chosen so that each sequence finds all its steps near those of one component,
    which also shows a small cluster that has rare steps. Returns each component's rows too.
    """
    from scipy.cluster.vq import vq

    rows = read_once(emission, data).seen
    steps = emission.cluster_features(data, rows)
    some = steps[rng.permutation(len(rows))[:_MOST_STEPS]]
    groups = k_means(some, sum(sizes) + len(sizes), 20, rng)
    means = [some[groups == k].mean(0) for k in np.unique(groups)]
    centres = np.unique(np.round(means, 6), axis=0)
    kind, counts = vq(steps, centres)[0], np.zeros((len(data), len(centres)))
    np.add.at(counts, (data.layout.sequence[rows], kind), 1)
    distances = ((centres[:, None] - centres) ** 2).sum(2)
    chosen = _medoids(counts, distances, sizes, rng)
    clusters = np.argmin(
        [counts @ distances[own].min(0) + 1e-9 * rng.random(len(data)) for own in chosen], 0
    )
    return clusters, [rows[np.isin(kind, own)] for own in chosen]


def _medoids(
    counts: Float[np.ndarray, "S G"],
    distances: Float[np.ndarray, "G G"],
    sizes: Sequence[int],
    rng: np.random.Generator,
) -> list[Int[np.ndarray, " K"]]:
    """From a random choice, each state in turn takes the kind that lowers the total cost most.

    A sequence costs its steps' distances to their nearest kinds, in the component that suits it.
    """
    chosen = [rng.integers(len(distances), size=size) for size in sizes]
    states = [(c, k) for c, size in enumerate(sizes) for k in range(size)]
    for c, k in rng.permutation(states * 4):
        others = [counts @ distances[own].min(0) for own in chosen[:c] + chosen[c + 1 :]]
        rest = distances[np.delete(chosen[c], k)].min(0, initial=np.inf)
        costs = counts @ np.minimum(distances, rest).T
        costs = np.minimum(costs, np.min(others, 0, initial=np.inf)[..., None])
        chosen[c][k] = costs.sum(0).argmin()
    return chosen


def _summaries(emission: Any, data: Sequences) -> list[Float[np.ndarray, "S F"]]:
    source, layout = read_once(emission, data), data.layout
    rows = source.seen
    steps = emission.cluster_features(data, rows)
    for d in emission.channel_symbols() if emission.state_symbols() else ():
        codes = source.rows[rows, d]
        commonest = np.argsort(-np.bincount(codes[~np.isnan(codes)].astype(int)))[:_MOST_SYMBOLS]
        steps = np.column_stack([codes[:, None] == commonest, steps])
    sequence = layout.sequence[rows]

    def means(x: Float[np.ndarray, "n F"], of: Int[np.ndarray, " n"] = sequence) -> np.ndarray:
        """NaN for a sequence that has no such row."""
        sums = np.column_stack([np.bincount(of, column, len(data)) for column in x.T])
        counts = np.bincount(of, minlength=len(data))[:, None]
        return sums / np.where(counts > 0, counts, np.nan)

    level = means(steps)
    apart = steps - level[sequence]
    trend = means(apart * (layout.step[rows] / layout.lengths[sequence])[:, None])
    later = np.flatnonzero(sequence[1:] == sequence[:-1]) + 1
    few = steps[:, :_MOST_PAIRED]
    dynamics = [np.abs(steps[later] - steps[later - 1])]
    dynamics += [few[later - 1, d, None] * (few[later] - few[later - 1]) for d in range(len(few.T))]
    changes = np.hstack([means(x, sequence[later]) for x in dynamics])
    kinds = level, np.sqrt(means(apart**2)), trend, changes
    return [standardised(x).clip(-_FARTHEST, _FARTHEST) for x in kinds]
