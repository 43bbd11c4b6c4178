"""The logs of the two tails of a distribution, and of the mass between two points."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PyTree

from seqppl.chain._numerics import normalise, or_zero, safe_log
from seqppl.emissions._quadrature import half_line, thinned_counts
from seqppl.emissions._steps import draws_whole_numbers, step_cdf

Tails = tuple[Float[Array, "K D"], Float[Array, "K D"]]
"""log P(Y <= y) and log P(Y > y)."""
Scalar = Float[Array, ""]

_FARTHEST_COUNT = 2**20


def log_complement(x: Array) -> Array:
    """log(1 - exp(x)), which is `-inf` from 0 up, with a finite gradient."""
    near = x > -math.log(2)
    close = safe_log(jnp.where(near & (x < 0), -jnp.expm1(jnp.where(x < 0, x, 0)), 0))
    return jnp.where(near, close, jnp.log1p(-jnp.exp(jnp.where(near, -1, x))))


def from_one_tail(tail: Array, is_lower: Any) -> Tails:
    other = log_complement(tail)
    return jnp.where(is_lower, tail, other), jnp.where(is_lower, other, tail)


def logs_of_cdf(cdf: Array) -> Tails:
    """For a distribution without far tails, or whose far tails cannot be had. NaN stays NaN."""
    return jnp.log(cdf.clip(0, 1)), jnp.log1p(-cdf.clip(0, 1))


def unless(unknown: Any, tails: Tails) -> Tails:
    return jnp.where(unknown, jnp.nan, tails[0]), jnp.where(unknown, jnp.nan, tails[1])


def within(tails: Tails, below: Any, above: Any = False) -> Tails:
    """With the right values where a point lies `below` all of the mass, or `above` it."""
    lower = jnp.where(below, -jnp.inf, jnp.where(above, 0, tails[0]))
    return lower, jnp.where(below, 0, jnp.where(above, -jnp.inf, tails[1]))


def log_mass(start: Tails, end: Tails) -> tuple[Array, Array]:
    """The log of the mass between two points, and of the tail that it was subtracted from."""
    lower = end[0] < start[1]
    whole, part = jnp.where(lower, end[0], start[1]), jnp.where(lower, start[0], end[1])
    return whole + log_complement(part - or_zero(whole)), whole


def log_weighted_sum(log_weights: Array, terms: Array, axis: int) -> Array:
    return normalise(jnp.moveaxis(log_weights + terms, axis, 0))[1]


def tails_from_cdf(
    emission: Any, state: Any, y: Scalar, inputs: PyTree, support: Callable[[Any], tuple]
) -> tuple[Scalar, Scalar]:
    """Of one state of an emission with one channel, from its `cdf` and its `log_prob`.

    Far out, the cdf has lost its digits, and the tail is a sum over the density, provided that
    the two agree to within rounding. That sum also gives the derivatives of a cdf that has none.
    `support` gives an emission's least and greatest values.
    """

    @jax.jit  # Traced before it is differentiated, or a missing derivative would pass for no cdf.
    def cdf(own: Any, y: Scalar) -> Scalar:
        return step_cdf(own, y[None], inputs, False)[state, 0]

    def log_density(own: Any, x: Float[Array, " n"]) -> Float[Array, " n"]:
        return jax.vmap(lambda point: own.log_prob(point[None], inputs)[state])(x)

    discrete, eps = draws_whole_numbers(emission, inputs), jnp.finfo(y.dtype).eps
    y = lax.stop_gradient(jnp.floor(y)) if discrete else y
    held, at = lax.stop_gradient((emission, y))
    least, most = support(held)
    below, above = at < least if discrete else at <= least, at >= most
    share = cdf(held, at).clip(0, 1)
    lower = share < 0.5
    small, width = (
        jnp.minimum(share, 1 - share),
        None if discrete else _width(log_density, held, at),
    )

    def nodes(own: Any, y: Scalar) -> tuple[Array, Array]:
        return _counts(y, lower) if discrete else _points(y, lower, *support(own), width)  # type: ignore[call-arg]

    points, log_weights = nodes(held, at)
    terms = log_density(held, points) + log_weights
    terms = jnp.where(jnp.isfinite(terms) & (points >= least), terms, -jnp.inf)
    counts, total = terms > terms.max() + 2 * jnp.log(eps), normalise(terms)[1]
    agrees = jnp.abs(jnp.exp(total) - small) <= 16 * eps + 2e-3 * small
    summed, smooth = (small < eps**0.4) & agrees, _has_two_derivatives(cdf, held, at)

    # Each formula has derivatives only where it is used, since elsewhere they may be NaN.
    own, point = _varying(~below & ~above & counts.any() & (summed | (not smooth)), emission, y)
    points, log_weights = nodes(own, point)
    terms = log_density(own, jnp.where(counts, points, points[terms.argmax()]))
    total = normalise(jnp.where(counts, terms + log_weights, -jnp.inf))[1]
    if smooth:
        share = cdf(*_varying(~below & ~above & ~summed & (small > 0), emission, y)).clip(0, 1)
    direct = safe_log(jnp.where(lower, share, 1 - share))
    if not smooth:
        direct += or_zero(total) - lax.stop_gradient(or_zero(total))
    return within(from_one_tail(jnp.where(summed, total, direct), lower), below, above)


def _varying(where: Array, *values: PyTree) -> tuple:
    return jax.tree.map(lambda x: jnp.where(where, x, lax.stop_gradient(x)), values)


def _has_two_derivatives(cdf: Callable[..., Scalar], emission: Any, y: Scalar) -> bool:
    try:
        jax.eval_shape(jax.hessian(cdf), emission, y)
    except (NotImplementedError, ValueError, TypeError):
        return False
    return True


def _width(log_density: Callable[..., Array], emission: Any, y: Scalar) -> Scalar:
    """About how far from `y` the density has changed by a factor of e."""
    slope = jax.grad(lambda x: log_density(emission, x[None])[0])
    first, second = jax.jvp(slope, (y,), (jnp.ones_like(y),))
    return 1 / (jnp.abs(first) + jnp.sqrt(jnp.abs(second)))


def _counts(y: Scalar, lower: Array) -> tuple[Array, Array]:
    distance, weights = thinned_counts(_FARTHEST_COUNT)
    return jnp.where(lower, y - distance, y + 1 + distance), jnp.log(weights)


def _points(y: Scalar, lower: Array, least: Any, most: Any, width: Scalar) -> tuple[Array, Array]:
    """From `y` outwards, with their log weights. They approach a bound, and never pass it."""
    sign, bound = jnp.where(lower, -1, 1), jnp.where(lower, least, most)
    bounded = jnp.isfinite(bound)
    bound = jnp.where(bounded, bound, y + sign)
    room = jnp.where(bounded, sign * (bound - y), 1)
    width = jnp.where(jnp.isfinite(width) & (width > 0), width, room)
    width = lax.stop_gradient(jnp.where(bounded, jnp.minimum(width, room), width))
    steps, log_weights = half_line()
    fall = jnp.where(bounded, steps * (width / room), 0)
    points = y + sign * jnp.where(bounded, -room * jnp.expm1(-fall), width * steps)
    points = jnp.where(fall > 1, bound - sign * room * jnp.exp(-fall), points)
    return points, log_weights + jnp.log(width) - fall
