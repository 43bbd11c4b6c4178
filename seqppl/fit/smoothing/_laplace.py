"""The lambdas that maximise the Laplace approximation of the marginal likelihood, in NumPy.

Each solves λ = (rank S - λ tr(VS)) / b'Sb, where V is the inverse of the penalised Hessian. That is
the generalised Fellner-Schall update of Wood and Fasiolo (2017), and Koslik's (2024) qREML.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.linalg import cho_solve, solve_triangular

Vector = Float[np.ndarray, " n"]
Matrix = Float[np.ndarray, "n n"]
Lambdas = Float[np.ndarray, " G"]

_LEAST_CURVATURE = 1e-6
_SHRUNK_AWAY = 1e-3  # With fewer penalised degrees of freedom, a lambda is as good as infinite.
_REACH = np.log(100)  # How far one quadratic approximation may move a log lambda.
_UPDATES, _ACCELERATED_UPDATES = 150, 60
_MOST_EVALUATIONS = 200
_MAX_STEP = 4.0
_DAMPING = 1e-3  # Keeps Newton's steps short in the directions of which the data says nothing.


class Penalties(NamedTuple):
    """b'Sb is the sum of squares of those entries of `matrix @ u + offset` that are its lambda's.

    u holds the fit's unconstrained coordinates, and `owner` has the lambda of each entry.
    """

    matrix: Float[np.ndarray, "m n"]
    offset: Float[np.ndarray, " m"]
    owner: Int[np.ndarray, " m"]

    def squares(self, u: Vector) -> Lambdas:
        return np.bincount(self.owner, (self.matrix @ u + self.offset) ** 2)

    def gradient(self, lambdas: Lambdas, u: Vector) -> Vector:
        return (lambdas[self.owner] * (self.matrix @ u + self.offset)) @ self.matrix

    def hessian(self, lambdas: Lambdas) -> Matrix:
        return self.matrix.T * lambdas[self.owner] @ self.matrix


class Expansion(NamedTuple):
    """The objective without the `penalties`, to second order about `u`."""

    u: Vector
    gradient: Vector
    hessian: Matrix
    penalties: Penalties

    @classmethod
    def of(cls, u: Vector, gradient: Vector, hessian: Matrix, penalties: Penalties) -> "Expansion":
        """With the nearest positive definite Hessian, under which no update is negative."""
        spectrum, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        least = max(_LEAST_CURVATURE, 1e-13 * spectrum[-1])
        return cls(u, gradient, axes * spectrum.clip(least) @ axes.T, penalties)

    def solved(self, lambdas: Lambdas) -> tuple[Lambdas, Lambdas]:
        """For each lambda: b'Sb at the minimum, and λ tr(VS), the degrees of freedom it takes."""
        own = self.penalties
        curvature = self.hessian + own.hessian(lambdas)
        # Rounding in a very large penalty must not outweigh a flat direction beside it.
        factor = np.linalg.cholesky(curvature + np.diag(1e-13 * curvature.diagonal()))
        step = cho_solve((factor, True), self.gradient + own.gradient(lambdas, self.u))
        variances = (solve_triangular(factor, own.matrix.T, lower=True) ** 2).sum(0)
        return own.squares(self.u - step), lambdas * np.bincount(own.owner, variances)

    def fixed_point(self, lambdas: Lambdas, chosen: Bool[np.ndarray, " G"]) -> Lambdas:
        """The best lambdas within reach of these. The updates creep where the criterion is flat,
        as on the way to infinity, so a step doubles for as long as it keeps its direction."""
        moved, last, gain = np.zeros(len(lambdas)), np.zeros(len(lambdas)), np.ones(len(lambdas))
        for count in range(_UPDATES if chosen.any() else 0):
            step = self._update(lambdas * np.exp(moved)) * chosen
            step[(np.abs(moved) >= _REACH) & (step * moved > 0)] = 0
            if np.abs(step).max() < 1e-5:
                break
            gain = np.where((step * last > 0) & (count < _ACCELERATED_UPDATES), 2 * gain, 1)
            moved, last = (moved + (gain * step).clip(-1, 1)).clip(-_REACH, _REACH), step
        return lambdas * np.exp(moved)

    def left_over(self, lambdas: Lambdas) -> Lambdas:
        """The effective degrees of freedom in the directions that each lambda penalises."""
        return np.bincount(self.penalties.owner) - self.solved(lambdas)[1]

    def _update(self, lambdas: Lambdas) -> Lambdas:
        """The change in the log of each lambda."""
        squares, taken = self.solved(lambdas)
        left = np.bincount(self.penalties.owner) - taken
        step = np.log(left.clip(1e-9) / (lambdas * squares).clip(1e-12))
        return np.where((left < _SHRUNK_AWAY) & (step > 0), 0, step)


class Point(NamedTuple):
    """The objective without the penalties, and its gradient, at `u`."""

    u: Vector
    value: float
    gradient: Vector


def minimised(
    evaluate: Callable[[Vector], Point], point: Point, expansion: Expansion, lambdas: Lambdas
) -> tuple[Point, float]:
    """The penalised minimum, and the gain on the way. By BFGS, from the expansion's Hessian."""
    penalties = expansion.penalties

    def penalised(x: Point) -> tuple[float, Vector]:
        value = x.value + lambdas @ penalties.squares(x.u) / 2
        return value, x.gradient + penalties.gradient(lambdas, x.u)

    damping = _DAMPING * np.eye(len(point.u))
    inverse = np.linalg.inv(expansion.hessian + penalties.hessian(lambdas) + damping)
    value, gradient = penalised(point)
    before, length = value, 1.0
    for _ in range(_MOST_EVALUATIONS):
        step = -inverse @ gradient
        step *= length / max(np.abs(step).max() / _MAX_STEP, 1)
        if (predicted := -step @ gradient) < max(1e-7, 1e-13 * abs(value)):
            break
        trial = evaluate(point.u + step)
        lower, slope = penalised(trial)
        if not (value - lower > 1e-4 * predicted and np.isfinite(slope).all()):
            length /= 4
            continue
        if (curvature := step @ (change := slope - gradient)) > 0:
            along = inverse @ change / curvature
            inverse += np.outer(step, step) * (1 + change @ along) / curvature
            inverse -= np.outer(along, step) + np.outer(step, along)
        point, value, gradient, length = trial, lower, slope, 1.0
    return point, before - value
