"""EM's step for parameters without a closed form: a few turns of L-BFGS.

The function changes little from one iteration of EM to the next, so its curvature is kept.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.fit._loop import keep_if
from seqppl.fit.gradient._objective import Vector
from seqppl.parameters._precision import as_working_dtype

_LBFGS = optax.scale_by_lbfgs()
_MOST_EVALUATIONS = 12
_LONGEST_STEP = 4.0
_LITTLE = 0.02  # Of the gain so far. The next E-step is then worth more than another turn.


class Curvature(NamedTuple):
    """optax's memory, and the latest `step` with the `bend` that it made in the gradient."""

    memory: Any
    step: Vector
    bend: Vector


class _Point(NamedTuple):
    u: Vector
    value: Float[Array, ""]
    grad: Vector
    move: Vector
    curvature: Curvature
    gained: Float[Array, ""]
    done: Bool[Array, ""]


def unknown_curvature(size: int) -> Curvature:
    blank = as_working_dtype(np.zeros(size))
    shapes = jax.eval_shape(_LBFGS.init, blank)
    return Curvature(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes), blank, blank)


def climb(
    loss: Callable[[Vector], Array], u: Vector, curvature: Curvature
) -> tuple[Vector, Curvature]:
    """A point at which `loss` is no higher than at `u`."""

    def attempt(carry: tuple[_Point, Int[Array, ""]]) -> tuple[_Point, Int[Array, ""]]:
        old, count = carry
        return _next(old, count == 0, *jax.value_and_grad(loss)(old.u + old.move)), count + 1

    last, _ = lax.while_loop(
        lambda x: ~x[0].done & (x[1] < _MOST_EVALUATIONS),
        attempt,
        (_beginning(u, curvature), jnp.int32(0)),
    )
    return last.u, last.curvature


def climb_on_host(
    evaluate: Callable[[Vector], tuple[Array, Vector]], u: Vector, curvature: Curvature
) -> tuple[Vector, Curvature]:
    """The same, for a loss and gradient that cannot be compiled."""
    point = _beginning(u, curvature)
    for count in range(_MOST_EVALUATIONS):
        point = _next(point, count == 0, *evaluate(point.u + point.move))
        if point.done:
            break
    return point.u, point.curvature


def _beginning(u: Vector, curvature: Curvature) -> _Point:
    zero, none = jnp.zeros((), u.dtype), jnp.zeros_like(u)
    return _Point(u, zero, none, none, curvature, zero, jnp.array(False))


@jax.jit
def _next(old: _Point, first: Bool[Array, ""], value: Array, grad: Vector) -> _Point:
    """Take the move that gave this loss and gradient, or shorten it."""
    u = old.u + old.move
    promised, gain = -(old.grad * old.move).sum(), old.value - value
    # A gain that rounding hides in the values still shows in the slopes.
    hidden = jnp.abs(gain) < 16 * jnp.finfo(u.dtype).eps * (1 + jnp.abs(value))
    gain = jnp.where(hidden, -((old.grad + grad) * old.move).sum() / 2, gain)
    good = jnp.isfinite(value) & jnp.isfinite(grad).all() & (first | (gain >= 1e-4 * promised))
    bend = grad - old.grad
    bend = jnp.where((bend * old.move).sum() > 0, bend, 1e-2 * old.move)
    step, bend = keep_if(first, old.curvature[1:], (old.move, bend))
    # optax takes differences from what it saw last, which was of another function.
    memory = old.curvature.memory._replace(params=jnp.zeros_like(u), updates=grad - bend)
    direction, memory = _LBFGS.update(grad, memory, step)
    sound = jnp.isfinite(direction).all() & ((direction * grad).sum() > 0)
    direction = jnp.where(sound, direction, grad)
    move = -direction / jnp.maximum(jnp.abs(direction).max() / _LONGEST_STEP, 1)
    gained, ahead = jnp.where(first, 0, old.gained + gain), -(grad * move).sum()
    done = ahead <= jnp.maximum(_LITTLE * gained, jnp.finfo(u.dtype).eps ** 2)
    new = _Point(u, value, grad, move, Curvature(memory, step, bend), gained, done)
    return keep_if(good, new, old._replace(move=old.move / 4, done=first))
