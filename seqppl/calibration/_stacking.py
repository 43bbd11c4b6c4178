"""The larger repairs: a logistic regression of each step's state on the scores around it.

This is stacked sequential learning. It gives each step's marginal, and `_coupling` makes the chain
that has those marginals. So costs by step and costs of events are both right.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from seqppl.calibration._coupling import Support, coupled_chains, fitted_churn
from seqppl.calibration._features import (
    SMALLEST,
    Evidence,
    features_of,
    moving_means,
    num_features,
    running_sums,
)
from seqppl.calibration._folds import Folds
from seqppl.calibration._logistic import fitted_weights, softmax
from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.posterior._chains import PackedChains

MOST_STATES = 16
"""The regression's work grows with the square of the states, and so does its chain's memory."""


class Size(NamedTuple):
    """The spans that a repair reads, and the ridge on the weights of those longer than one step."""

    name: str
    spans: tuple[int, ...]
    penalty: float = 0.0


_SPANS = (1, 3, 9, 27, 81, 243, 729)
RESCALED = Size("rescaled", ())
STACKED = (
    Size("stacked, one step", (1,)),
    Size("stacked, small", _SPANS, 3e-2),
    Size("stacked, medium", _SPANS, 6e-3),
    Size("stacked, large", _SPANS, 1e-3),
)

_NEAR_PENALTIES = (1e-4, 1e-2, 1e-2, 1e-3, 1e-3)  # Of the features of the step itself.
_REACHES = (1, 2, 4, 8)  # Of the smoothing.
_MOST_ROWS = 4096  # The regression has few weights, and neighbouring steps say much the same.


@dataclass(frozen=True, eq=False)
class Stacked:
    """A fitted repair. It reads the means of the scores over each of `spans` steps.

    Its marginals are then smoothed twice, over `reach` steps on either side. Unless it
    `looks_ahead`, it reads only the past.
    """

    weights: Float[np.ndarray, "K P"]
    spans: tuple[int, ...]
    looks_ahead: bool
    reach: int
    churn: float
    support: Support

    def marginals(self, evidence: Evidence, layout: Layout) -> Float[np.ndarray, "N K"]:
        columns = features_of(evidence, layout, self.spans, self.looks_ahead)
        logits = sum(weight[:, None] * x for weight, x in zip(self.weights.T, columns, strict=True))
        return _smoothed(softmax(np.asarray(logits)), layout, self.reach)

    def chains(
        self, data: Sequences, marginals: Float[np.ndarray, "N K"], evidence: Evidence
    ) -> PackedChains:
        return coupled_chains(data, marginals, self.churn, self.support, evidence.scores > -np.inf)


def fitted_stacks(
    evidence: Evidence, folds: Folds, support: Support, looks_ahead: bool, sizes: Sequence[Size]
) -> Iterator[tuple[Stacked, Float[np.ndarray, "N K"]]]:
    """The repair of each of the rising `sizes`, and its marginals from the other folds' weights.

    The repair's own weights are the mean of those of the folds.
    """
    layout = folds.layout
    longest = int(layout.lengths[layout.totals(folds.scored) > 0].max())
    spans = [tuple(span for span in size.spans if span < 3 * longest) for size in sizes]
    penalties = [
        np.append(_NEAR_PENALTIES, np.full(count, size.penalty))[:count]
        for size, count in zip(sizes, (num_features(x, looks_ahead) for x in spans), strict=True)
    ]
    features = partial(features_of, evidence, layout, spans[-1], looks_ahead)
    rows, shares = _sample(evidence, folds)
    sample = np.stack([x[:, rows] for x in features()], 1)
    weights = _weights_by_fold(sample, rows, shares, folds, penalties)
    logits = _held_out_logits(features(), weights, folds)
    for own_spans, by_fold, own in zip(spans, weights, logits, strict=True):
        smooths = looks_ahead and bool(own_spans)
        reach, marginals = _best_smoothing(softmax(own), folds, _REACHES * smooths)
        churn, mean = fitted_churn(marginals, folds), by_fold.mean(0)
        own_weights = mean[:, : num_features(own_spans, looks_ahead)]
        yield Stacked(own_weights, own_spans, looks_ahead, reach, churn, support), marginals


def _held_out_logits(
    features: Iterator[Float[np.ndarray, "K N"]],
    weights: Float[np.ndarray, "sizes folds K P"],
    folds: Folds,
) -> Float[np.ndarray, "sizes K N"]:
    logits = np.zeros((len(weights), len(folds.states), folds.layout.size), np.float32)
    for p, feature in enumerate(features):
        logits += weights[..., p].astype(np.float32).mT.take(folds.of_step, -1) * feature
    return logits


def _smoothed(
    chances: Float[np.ndarray, "K N"], layout: Layout, reach: int
) -> Float[np.ndarray, "N K"]:
    """Noise in the marginals would count as switches. No state is left without a chance."""
    for _ in range(2 if reach else 0):
        chances = moving_means(running_sums(chances), layout, reach, reach)
    chances = np.maximum(chances, SMALLEST)
    return (chances / chances.sum(0)).T


def _best_smoothing(
    chances: Float[np.ndarray, "K N"], folds: Folds, reaches: tuple[int, ...]
) -> tuple[int, Float[np.ndarray, "N K"]]:
    """The reach grows while the log score gains by it."""
    best = 0, _smoothed(chances, folds.layout, 0)
    least = folds.log_losses(best[1]).sum()
    for reach in reaches:
        marginals = _smoothed(chances, folds.layout, reach)
        if (loss := folds.log_losses(marginals).sum()) >= least:
            break
        best, least = (reach, marginals), loss
    return best


def _sample(
    evidence: Evidence, folds: Folds
) -> tuple[Int[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """A systematic sample of the scored steps, and the weight that each stands for.

    It favours rare states, and the steps that the source gets wrong, as these teach the most.
    """
    rows = np.flatnonzero(folds.scored)
    labels, weights = folds.labels[rows], folds.weights[rows]
    if len(rows) <= _MOST_ROWS:
        return rows, weights
    alone = softmax(evidence.scores[rows].T).T
    right = np.minimum(evidence.probabilities[rows], alone)[np.arange(len(rows)), labels]
    interest = weights * (1.1 - right) / np.sqrt(np.bincount(labels, weights)[labels])
    chances = np.minimum(interest * _MOST_ROWS / interest.sum(), 1)
    chosen = np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0) > 0
    return rows[chosen], (weights / chances)[chosen]


def _weights_by_fold(
    features: Float[np.ndarray, "K P n"],
    rows: Int[np.ndarray, " n"],
    shares: Float[np.ndarray, " n"],
    folds: Folds,
    penalties: list[Float[np.ndarray, " p"]],
) -> Float[np.ndarray, "sizes folds K P"]:
    """A size reads as many features as it has penalties, and starts from the size before."""
    weights = np.zeros((len(penalties), folds.count, *features.shape[:2]))
    for fold in range(folds.count):
        others = folds.of_step[rows] != fold
        x, rest = features.compress(others, -1), (folds.labels[rows[others]], shares[others])
        for i, own in enumerate(penalties):
            start = weights[max(i - 1, 0), fold, :, : len(own)]
            weights[i, fold, :, : len(own)] = fitted_weights(x[:, : len(own)], *rest, own, start)
    return weights
