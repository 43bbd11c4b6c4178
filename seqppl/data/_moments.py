"""The exact mean and covariance of some columns, whether the data is whole or in chunks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from seqppl.data._sample import combined
from seqppl.data._sequences import Sequences


class Moments(NamedTuple):
    """`covariance` is divided by `count`. It is exactly 0 for a column that does not vary."""

    count: int  # type: ignore[assignment]
    mean: Float[np.ndarray, " F"]
    covariance: Float[np.ndarray, "F F"]
    varies: Bool[np.ndarray, " F"]


def moments_of(data: Sequences, rows: Callable[[Sequences], Float[np.ndarray, "N F"]]) -> Moments:
    """Of the matrix that `rows` takes from the data, or from each of its chunks."""
    count, mean, scatter = combined(data, lambda part: _sums(rows(part)), _merged)
    return Moments(count, mean, scatter / max(count, 1), np.diag(scatter) > 0)


def _sums(x: Float[np.ndarray, "N F"]) -> tuple:
    """A constant column has its own value as its mean, where a sum would round."""
    if not len(x):
        return 0, np.zeros(x.shape[1]), np.zeros((x.shape[1],) * 2)
    mean = np.where((x != x[0]).any(0), x.mean(0, dtype=float), x[0])
    centred = x - mean
    return len(x), mean, centred.T @ centred


def _merged(one: tuple, other: tuple) -> tuple:
    """The pairwise update of Chan, Golub and LeVeque, which subtracts no large sums."""
    if not one[0] or not other[0]:
        return one if one[0] else other
    count, gap = one[0] + other[0], other[1] - one[1]
    scatter = one[2] + other[2] + np.outer(gap, gap) * (one[0] * other[0] / count)
    return count, one[1] + gap * (other[0] / count), scatter
