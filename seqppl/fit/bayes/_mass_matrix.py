"""NUTS's mass matrix, estimated on the host from a window of draws and their gradients.

The inverse mass matrix is the geometric mean of the draws' covariance and the inverse of the
gradients'. That minimises the Fisher divergence from a standard normal. For a normal posterior the
two estimates err in opposite ways, so that few draws are enough.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from seqppl.fit.bayes._target import MOST_DENSE, Target
from seqppl.fit.bayes._trajectories import Point, Scale

_UNCORRELATED = 5  # The correlations shrink as if so many more draws had none.


def first_scale(target: Target) -> Scale:
    """A guess from the amount of data. It is a full matrix where the coordinates are few."""
    sd = np.sqrt(target.variances() / float(target.problem.size))
    return np.diag(sd) if target.size <= MOST_DENSE else sd


class Window(NamedTuple):
    """The mean and scatter of so many `draws`, and the scatter of their gradients about 0.

    A scatter is a matrix or a diagonal, as the scale is.
    """

    draws: int
    mean: Float[np.ndarray, " n"]
    scatter: Scale
    gradient_scatter: Scale

    @classmethod
    def empty(cls, like: Scale) -> Self:
        return cls(0, np.zeros(len(like)), np.zeros(like.shape), np.zeros(like.shape))

    def added(self, points: Point) -> "Window":
        def squares(rows: Float[np.ndarray, "rows n"]) -> Scale:
            return rows.T @ rows if self.scatter.ndim == 2 else (rows**2).sum(0)

        positions, gradients = points.position.astype(float), points.gradient.astype(float)
        count = self.draws + len(positions)
        mean = self.mean + (positions - self.mean).sum(0) / count
        about_new_mean = self.scatter + self.draws * squares((mean - self.mean)[None])
        scatter = about_new_mean + squares(positions - mean)
        return Window(count, mean, scatter, self.gradient_scatter + squares(gradients))

    def scale(self, old: Scale) -> Scale:
        """The `old` one stays if some coordinate has not moved."""
        dense = old.ndim == 2
        spread, slope = (np.diag(x) if dense else x for x in (self.scatter, self.gradient_scatter))
        if not ((spread > 0) & (slope > 0)).all():
            return old
        sd = (spread / slope) ** 0.25
        if not dense:
            return sd
        # In these units the two scatters have the same diagonal.
        units, ridge = np.outer(sd, sd), np.diag(np.sqrt(spread * slope))
        ridge *= _UNCORRELATED / self.draws
        root = _power(self.gradient_scatter * units + ridge, 0.5)
        middle = _power(root @ (self.scatter / units + ridge) @ root, 0.25)
        return sd[:, None] * np.linalg.solve(root, middle)


def _power(matrix: Float[np.ndarray, "n n"], exponent: float) -> Float[np.ndarray, "n n"]:
    """Of a positive definite matrix, whose least eigenvalues rounding may have taken below 0."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values.clip(1e-15 * values[-1]) ** exponent) @ vectors.T
