"""What `fit_gradient` minimises, per observation, and how a step respects the corners of L1."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from seqppl.fit._blocks import Entries, untied
from seqppl.fit._problem import Problem
from seqppl.models._model import Model
from seqppl.models._parameters import declarations, values_of, working

Vector = Float[Array, " n"]


class Penalty(NamedTuple):
    """`corners` is the slope that L1 adds on either side of each coordinate's 0, if it adds any."""

    l1: Float[Array, ""]
    l2: Float[Array, ""]
    corners: Vector | None

    def slope(self, u: Vector, grad: Vector) -> Vector:
        """The gradient or, at a corner, the gentlest of its slopes."""
        if self.corners is None:
            return grad
        return jnp.where(u == 0, grad - jnp.clip(grad, -self.corners, self.corners), grad)

    def smooth(self, u: Vector, grad: Vector) -> Vector:
        """The gradient without L1."""
        return grad if self.corners is None else grad - self.corners * jnp.sign(u)

    def moved(self, u: Vector, slope: Vector, change: Vector) -> Vector:
        """A weight stops at 0, and leaves it only downhill."""
        if self.corners is None:
            return u + change
        side = jnp.where(u == 0, -jnp.sign(slope), jnp.sign(u))
        return jnp.where((self.corners > 0) & (jnp.sign(u + change) != side), 0, u + change)


def penalty_of(problem: Problem, l1: float, l2: float) -> Penalty:
    declared, units = declarations(problem.model), []
    for (path, *_), block in problem.space.items():
        block = untied(block)
        units.append(np.zeros(len(block.index)))
        # A prior's bound puts 0 out of reach, or between no two coordinates.
        plain = isinstance(block, Entries) and block.lower is None and block.upper is None
        if l1 and plain and declared[path].penalised:
            units[-1] = np.ravel(block.unit)[block.index]  # type: ignore[attr-defined]
    corners = working(l1 / problem.size * np.concatenate(units)) if l1 else None
    return Penalty(working(l1), working(l2), corners)


def surcharge(problem: Problem, penalty: Penalty, model: Model) -> Float[Array, ""]:
    """All of the objective but the likelihood: the penalties, less the log prior."""
    values = values_of(model)
    total = -problem.space.log_prior(values)
    for path, declared in declarations(model).items():
        if declared.penalised:
            w = values[path][(0,) * declared.tied]
            total += (w * (penalty.l1 * lax.stop_gradient(jnp.sign(w)) + penalty.l2 * w)).sum()
    return total


def loss(
    problem: Problem, penalty: Penalty, u: Vector, scale: float = 1
) -> tuple[Array, tuple[Model, Array]]:
    """Also returns the model and its surcharge. `scale` makes a minibatch stand for the whole."""
    model = problem.at(u)
    extra = surcharge(problem, penalty, model)
    return (extra - scale * problem.log_likelihood(model)) / problem.size, (model, extra)


def is_small(gain: Array, level: Array, tol: Array) -> Array:
    """Whether a gain is under `tol`, or under what a loss at this level can resolve."""
    return gain < jnp.maximum(tol, 2 * jnp.finfo(gain.dtype).eps * jnp.abs(level))
