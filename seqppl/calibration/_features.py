"""What a stacked repair reads: a source's probabilities, and moving means of its scores."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from seqppl.calibration._logistic import softmax
from seqppl.data._packing import Layout

SMALLEST = 1e-6
"""A source that is surer than this says no more."""


class Evidence(NamedTuple):
    """The source's emission scores, and the probabilities of its tempered chain.

    Those are its marginals or, for a repair that may not look ahead, its filtered probabilities.
    """

    scores: Float[np.ndarray, "N K"]
    probabilities: Float[np.ndarray, "N K"]


def num_features(spans: tuple[int, ...], looks_ahead: bool) -> int:
    return 3 + sum(4 if looks_ahead and span > 1 else 2 for span in spans)


def features_of(
    evidence: Evidence, layout: Layout, spans: tuple[int, ...], looks_ahead: bool
) -> Iterator[Float[np.ndarray, "K N"]]:
    """One at a time, so that memory holds no more. All but the first sum to 0 over the states.

    The scores enter as probabilities and through asinh, so that no outlier outweighs its span.
    """
    probabilities = np.ascontiguousarray(evidence.probabilities.T, np.float32)
    yield np.ones_like(probabilities)
    yield _centred(np.log(np.maximum(probabilities, SMALLEST)))
    yield _centred(probabilities)
    if not spans:
        return
    scores = np.ascontiguousarray(evidence.scores.T, np.float32)
    scores = np.maximum(scores - scores.max(0), np.float32(np.log(SMALLEST)))
    sums = running_sums(np.stack([_centred(softmax(scores)), _centred(np.arcsinh(scores / 2))]))
    for span in spans:
        yield from moving_means(sums, layout, span - 1, 0)
        if looks_ahead and span > 1:
            yield from moving_means(sums, layout, 0, span - 1)


def running_sums(values: Float[np.ndarray, "*shape N"]) -> Float[np.ndarray, "*shape N+1"]:
    """From 0, in float64."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    np.cumsum(values, -1, float, sums[..., 1:])
    return sums


def moving_means(
    sums: Float[np.ndarray, "*shape N+1"], layout: Layout, back: int, ahead: int
) -> Float[np.ndarray, "*shape N"]:
    """Over each step and so many before and after it, as far as its sequence goes."""
    rows = np.arange(layout.size)
    first = rows - np.minimum(layout.step, back)
    end = np.minimum(rows + ahead + 1, layout.ends[layout.sequence])
    return (sums.take(end, -1) - sums.take(first, -1)).astype(np.float32) / np.float32(end - first)


def _centred(values: Float[np.ndarray, "K N"]) -> Float[np.ndarray, "K N"]:
    return values - values.mean(0)
