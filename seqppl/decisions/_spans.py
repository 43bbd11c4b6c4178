"""Choose the spans with the best F-score on sampled paths. A mark is a state's code, or -1."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from seqppl._progress import tracked
from seqppl.decisions._truths import weighted_truths
from seqppl.posterior._posterior import Posterior

_RAREST = 0.02  # Spans rarer than this share of the commonest are never worth naming.


def f_score(hits: Any, found: Any, wanted: Any, weight: float) -> Any:
    total = weight * wanted + found
    return np.where(total > 0, (1 + weight) * hits / np.where(total > 0, total, 1), 1)


def runs(marks: Int[np.ndarray, "n T"]) -> tuple[Int[np.ndarray, " R"], Int[np.ndarray, "R 3"]]:
    """Each run's sample, and its stop, start and mark."""
    changes = np.diff(marks, prepend=-1, append=-1) != 0
    sample, start = np.nonzero(changes[:, :-1] & (marks >= 0))
    stop = np.nonzero(changes[:, 1:] & (marks >= 0))[1] + 1
    return sample, np.column_stack([stop, start, marks[sample, start]])


def best_spans(
    posterior: Posterior, marked: np.ndarray, weight: float, samples: int, rng: np.random.Generator
) -> tuple[Int[np.ndarray, " N"], Float[np.ndarray, " S"], Float[np.ndarray, " S"]]:
    """The marks, and their score on fresh samples, with its standard error."""
    mixture, layout = posterior._mixture, posterior._layout
    count = min(samples, max(2**26 // max(layout.size, 1), 32))
    codes = np.arange(len(posterior._states))
    mark_of = np.where(np.isin(codes, marked), codes, -1).astype(np.int32)
    seen = weighted_truths(mixture, mixture.sample(count, rng))
    fresh = layout.split(mark_of[mixture.sample(count, rng)])
    starts = layout.split(
        mark_of[np.column_stack([mixture.marginals().argmax(1), mixture.best_path()])]
    )
    marks, scores = np.full(layout.size, -1), np.ones((len(posterior), count))
    for i in tracked(np.flatnonzero(layout.lengths), "Searching", mixture.chains.progress):
        own = marks[layout.starts[i] : layout.ends[i]]
        for stop, start, mark in _search(mark_of[seen[i][0]], seen[i][1], starts[i].T, weight):
            own[start:stop] = mark
        chosen, truths, _ = _tabulate(own[None], fresh[i].T)
        scores[i] = _scores(chosen, truths, weight)[:, 0]
    return marks, scores.mean(1), scores.std(1, ddof=1) / np.sqrt(count)


def _tabulate(actions: np.ndarray, truths: np.ndarray) -> tuple[Any, Any, Int[np.ndarray, "U 3"]]:
    """Which spans each action and each truth has, as sparse rows, and the spans, by their stop."""
    both = np.concatenate([actions, truths])
    sample, found = runs(both)
    sizes = both.shape[1] + 1, both.shape[1] + 1, both.max() + 2
    keys, column = np.unique(np.ravel_multi_index(tuple(found.T), sizes), return_inverse=True)
    has = csr_array((np.ones(len(sample)), (sample, column)), (len(both), len(keys)))
    return has[: len(actions)], has[len(actions) :], np.column_stack(np.unravel_index(keys, sizes))


def _scores(actions: Any, truths: Any, weight: float) -> Float[np.ndarray, "n A"]:
    return f_score((truths @ actions.T).toarray(), actions.sum(1), truths.sum(1)[:, None], weight)


def _search(
    truths: Int[np.ndarray, "n T"],
    chances: Float[np.ndarray, " n"],
    starts: Int[np.ndarray, "C T"],
    weight: float,
) -> np.ndarray:
    """Try the starts, nothing, and the best compatible spans at many sizes and thresholds."""
    given, has, spans = _tabulate(starts, truths)
    wanted, shares = has.sum(1), has.T @ chances
    common = np.flatnonzero(shares > _RAREST * shares.max(initial=0))
    options = [given.toarray(), np.zeros((1, len(spans)))]
    if len(common):
        sizes = np.unique(np.maximum(chances @ wanted * np.array([0.5, 1, 2]), 1).round())
        gains = (has.T @ (chances[:, None] / (weight * wanted[:, None] + sizes)))[common]
        thresholds = np.linspace(0, 1, 32, endpoint=False)[:, None] * gains.max(0)
        picks = np.zeros((thresholds.size, len(spans)))
        picks[:, common] = _compatible(
            spans[common], (gains[:, None] - thresholds).reshape(len(common), -1)
        )
        options.append(picks)
    actions = np.concatenate(options)
    return spans[actions[(chances @ _scores(csr_array(actions), has, weight)).argmax()] > 0]


def _compatible(
    spans: Int[np.ndarray, "U 3"], gains: Float[np.ndarray, "U A"]
) -> Float[np.ndarray, "A U"]:
    """For each column, the spans of greatest total gain that one path can hold.

    They must not overlap, and two of one state must not touch. Row 0 of the tables is "no span".
    """
    columns = np.arange(gains.shape[1])
    totals = np.zeros((len(spans) + 1, len(columns)))
    origins, leaders = np.zeros((2, *totals.shape), int)
    clear, touching = (
        np.searchsorted(spans[:, 0], spans[:, 1], side) for side in ("left", "right")
    )
    for u, mark in enumerate(spans[:, 2]):
        origin = leaders[clear[u]]
        for v in range(clear[u], touching[u]):
            if spans[v, 2] != mark:
                origin = np.where(totals[v + 1] > totals[origin, columns], v + 1, origin)
        origins[u + 1], totals[u + 1] = origin, totals[origin, columns] + gains[u]
        leaders[u + 1] = np.where(totals[u + 1] > totals[leaders[u], columns], u + 1, leaders[u])
    picks, last = np.zeros(totals.shape), leaders[-1]
    while last.any():
        picks[last, columns], last = 1, origins[last, columns]
    return picks[1:].T
