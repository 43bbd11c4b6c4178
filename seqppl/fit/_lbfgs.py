"""L-BFGS with a backtracking line search, orthant-wise under L1 (OWL-QN: Andrew and Gao, 2007).

The caller evaluates the function at `search.trial`, passes the result to `advance`, and decides
when to stop. So each evaluation may be compiled, or summed over threads, chunks or machines.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._numerics import matmul
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._devices import fast_path_only

Vector = Float[Array, " n"]

MEMORY = 10
_ARMIJO = 1e-4  # A step must gain this share of what the slope predicts.
MAX_STEP = 4.0  # In a log, a logit or a standard deviation. Longer steps strand a hidden state.


class Curvature(NamedTuple):
    """The latest steps `s`, the changes `y` that they made in the gradient, and `1 / (s · y)`.

    These are rings, and `pairs` counts all that were ever written to them.
    """

    pairs: Int[Array, ""]
    s: Float[Array, "m n"]
    y: Float[Array, "m n"]
    rho: Float[Array, " m"]

    @classmethod
    def unknown(cls, size: int, memory: int = MEMORY) -> "Curvature":
        shapes = (memory, size), (memory, size), memory
        return cls(np.int32(0), *(np.broadcast_to(as_working_dtype(0), x) for x in shapes))  # type: ignore[arg-type]

    def including(self, s: Vector, y: Vector, wanted: Bool[Array, ""]) -> "Curvature":
        # Where the function curves downward, a slight upward curve keeps the estimate positive.
        y = jnp.where(matmul(s, y) > 0, y, 1e-2 * s)
        rho, slot = 1 / matmul(s, y), self.pairs % len(self.rho)
        wanted &= jnp.isfinite(rho)
        rings = zip(self[1:], (s, y, rho), strict=True)
        written = (ring.at[slot].set(jnp.where(wanted, new, ring[slot])) for ring, new in rings)
        return Curvature(self.pairs + wanted, *written)

    def inverse_hessian_times(self, grad: Vector) -> Vector:
        """The two-loop recursion (Nocedal and Wright, algorithm 7.4)."""

        def backward(q: Vector, i: Array) -> tuple[Vector, Array]:
            alpha = self.rho[i] * matmul(self.s[i], q)
            return q - alpha * self.y[i], alpha

        def forward(r: Vector, pair: tuple[Array, Array]) -> tuple[Vector, None]:
            i, alpha = pair
            return r + (alpha - self.rho[i] * matmul(self.y[i], r)) * self.s[i], None

        oldest_first = (self.pairs + np.arange(len(self.rho), dtype=np.int32)) % len(self.rho)
        scale = lax.cond(  # With a `where`, XLA would copy the ring that it has just written to.
            self.pairs > 0,
            lambda i: 1 / (self.rho[i] * matmul(self.y[i], self.y[i])),
            lambda _: jnp.minimum(1, lax.rsqrt(matmul(grad, grad))),
            oldest_first[-1],
        )
        q, alphas = lax.scan(backward, grad, oldest_first, reverse=True)
        return lax.scan(forward, scale * q, (oldest_first, alphas))[0]


class Search(NamedTuple):
    """`u` is the latest point accepted, with its `value` and `grad`.

    `trial` is the next to try, `length` times the quasi-Newton step away. The slope predicts that
    it gains `predicted_gain`. `refusals` counts the trials refused since `u`.
    """

    u: Vector
    value: Float[Array, ""]
    grad: Vector
    trial: Vector
    length: Float[Array, ""]
    predicted_gain: Float[Array, ""]
    refusals: Int[Array, ""]
    curvature: Curvature

    @classmethod
    def starting_at(cls, u: Vector | np.ndarray, curvature: Curvature) -> "Search":
        """The first trial is `u` itself. `curvature` may come from a similar function."""
        value, grad, length, gain = map(as_working_dtype, (np.inf, np.zeros(len(u)), 1, 0))
        return cls(u, value, grad, u, length, gain, np.int32(0), curvature)  # type: ignore[arg-type]


def advance(
    old: Search, value: Array, grad: Vector, max_step: float | None, l1: Vector | None = None
) -> tuple[Search, Float[Array, ""]]:
    """Accept the trial that has this value and gradient, or shorten it. Also returns the gain.

    No coordinate moves by more than `max_step`. `l1` is the slope that an L1 penalty, which is part
    of the function, adds on either side of each coordinate's 0.
    """
    s, y = old.trial - old.u, grad - old.grad
    if l1 is not None:  # The curvature is that of the smooth part.
        y -= l1 * (jnp.sign(old.trial) - jnp.sign(old.u))
    first, predicted, gain = old.value == jnp.inf, old.predicted_gain, old.value - value
    # A gain that rounding hides in the values still shows in the slopes.
    hidden = jnp.abs(gain) < 16 * jnp.finfo(s.dtype).eps * (1 + jnp.abs(value))
    gain = jnp.where(hidden, predicted - matmul(s, y) / 2, gain)
    finite = jnp.isfinite(value) & jnp.isfinite(grad).all()
    accepted = first | (finite & (gain >= _ARMIJO * jnp.maximum(predicted, 0)))

    if fast_path_only.value:  # NaN then says that the step must be retaken by the full program.
        accepted |= jnp.isnan(value)
        old = old._replace(trial=jnp.where(jnp.isnan(value), value, old.trial))

    # After a refusal, go to the lowest point of the parabola through what is known.
    shorter = jnp.fmin(jnp.fmax(predicted / (2 * (predicted - gain)), 0.1), 0.5)
    length = jnp.where(accepted, 1, old.length * shorter)
    points = zip((old.trial, value, grad), (old.u, old.value, old.grad), strict=True)
    u, value, grad = (jnp.where(accepted, tried, kept) for tried, kept in points)
    # A second refusal suggests a corner, as a Laplace density has at each observation. Shorter
    # steps would only creep up to it. Its change in the gradient turns the search along it.
    corner = finite & (old.refusals > 0) & (matmul(s, y) > 0)
    curvature = old.curvature.including(s, y, (accepted & ~first) | corner)

    slope = pseudo_gradient(u, grad, l1)
    direction = curvature.inverse_hessian_times(slope)
    descent = matmul(direction, slope)
    direction = jnp.where(jnp.isfinite(descent) & (descent > 0), direction, slope)
    if max_step is not None:
        direction /= jnp.maximum(jnp.abs(direction).max() / max_step, 1)
    trial = within_orthant(u, -length * direction, slope, l1)
    refusals = jnp.where(accepted, 0, old.refusals + 1)
    new = Search(u, value, grad, trial, length, matmul(slope, u - trial), refusals, curvature)
    return new, jnp.where(accepted & ~first, gain, 0)


def pseudo_gradient(u: Vector, grad: Vector, l1: Vector | None) -> Vector:
    """The gradient or, at a corner of L1, the gentlest of its slopes."""
    return grad if l1 is None else jnp.where(u == 0, grad - jnp.clip(grad, -l1, l1), grad)


def within_orthant(u: Vector, change: Vector, slope: Vector, l1: Vector | None) -> Vector:
    """`u + change`, except that a weight under L1 stops at 0, and leaves it only downhill."""
    if l1 is None:
        return u + change
    orthant = jnp.where(u == 0, -jnp.sign(slope), jnp.sign(u))
    return jnp.where((l1 > 0) & (jnp.sign(u + change) != orthant), 0, u + change)
