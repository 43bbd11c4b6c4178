"""What `fit_gradient` minimises, per observation, and how a step respects the corners of L1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from seqppl.fit.task._task import Problem
from seqppl.models._model import Model
from seqppl.models.tagging._feature_origin import Coordinates
from seqppl.parameters._blocks import Entries, untied
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import values_of
from seqppl.parameters._precision import as_working_dtype

Vector = Float[Array, " n"]


class Penalty(NamedTuple):
    """`corners` is the slope that L1 adds on either side of each coordinate's 0, if it adds any.

    An entry that centring moves has its 0 on no coordinate's. `rounded` holds, by path, the widths
    over which L1's corner is rounded off there, as in Huber's loss.
    """

    l1: Float[Array, ""]
    l2: Float[Array, ""]
    corners: Vector | None
    rounded: Values | None = None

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


def penalty_of(problem: Problem, l1: float, l2: float, width: float = 0) -> Penalty:
    """`width` rounds L1's corners on a chain that takes a level."""
    declared, units = problem.model.declarations(), []
    rounded = _coordinates(problem).rounded_corners(values_of(problem.model), width) if l1 else {}
    for (path, *_), block in problem.space.items():
        block = untied(block)
        units.append(np.zeros(len(block.index)))
        # A prior's bound puts 0 out of reach, or between no two coordinates.
        plain = isinstance(block, Entries) and block.lower is None and block.upper is None
        if l1 and plain and declared[path].penalised:
            units[-1] = np.ravel(block.unit * (rounded.get(path, 0) == 0))[block.index]  # type: ignore[attr-defined]
    corners = as_working_dtype(l1 / problem.size * np.concatenate(units)) if l1 else None
    return Penalty(
        as_working_dtype(l1), as_working_dtype(l2), corners, jax.tree.map(as_working_dtype, rounded)
    )


def surcharge(problem: Problem, penalty: Penalty, model: Model) -> Float[Array, ""]:
    """All of the objective but the likelihood: the penalties, less the log prior."""
    values = values_of(model)
    total = -problem.space.log_prior(values)
    values |= _coordinates(problem).shifted(values, -1)
    for path, declared in model.declarations().items():
        if declared.penalised:
            w = values[path][(0,) * declared.tied]
            total += (w * (penalty.l1 * lax.stop_gradient(jnp.sign(w)) + penalty.l2 * w)).sum()
    for path, width in (penalty.rounded or {}).items():
        w = values[path]
        inside = jnp.maximum(width - w * lax.stop_gradient(jnp.sign(w)), 0)
        total += penalty.l1 * (inside**2 / jnp.where(width > 0, 2 * width, 1) * (width > 0)).sum()
    return total


def _coordinates(problem: Problem) -> Coordinates:
    """Only a tagger's intercept is penalised, so only its centring matters to a penalty."""
    return problem.batch.shared.coordinates if problem.model.conditional else Coordinates({})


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
