"""The logs of both tails of the normal, gamma, beta and Student distributions.

JAX's own functions underflow in the tails, and lack derivatives in their shape parameters. Here the
tail that lies away from the mode is the density times an integral of the density's fall from there,
on a scale where that is log-concave. So it keeps its digits, and has derivatives of every order.
"""

import math

import jax.numpy as jnp
from jax.scipy.special import erfc
from jaxtyping import Array

from seqppl.emissions._quadrature import log_integral
from seqppl.emissions._tails import Tails, from_one_tail
from seqppl.emissions.families._saddle import log_binomial, log_poisson

_LARGEST_EXPONENT = 30.0  # Its exponential can still be squared in float32.
_MILLS_FROM, _MILLS_TERMS = 5.0, 20


def cumulative_hazard(log_hazard: Array) -> Array:
    """The exponential, but growing only in proportion where it would soon overflow."""
    capped = jnp.minimum(log_hazard, _LARGEST_EXPONENT)
    return jnp.exp(capped) * (1 + (log_hazard - capped))


def hazard_tails(log_hazard: Array) -> Tails:
    """Of a distribution whose cumulative hazard has this log."""
    hazard, tiny = cumulative_hazard(log_hazard), log_hazard < -12
    lower, upper = from_one_tail(-jnp.where(tiny, 1, hazard), False)
    return jnp.where(tiny, log_hazard - hazard / 2, lower), jnp.where(tiny, -hazard, upper)


def normal_tails(z: Array) -> Tails:
    """Far out, by Laplace's continued fraction for the Mills ratio."""
    distance = jnp.where(z < 0, -z, z)
    far = distance > _MILLS_FROM
    fraction = t = jnp.where(far, distance, _MILLS_FROM)
    for n in range(_MILLS_TERMS if z.dtype.itemsize > 4 else _MILLS_TERMS // 3, 0, -1):
        fraction = t + n / fraction
    mills = -(t**2) / 2 - jnp.log(math.sqrt(2 * math.pi) * fraction)
    near = jnp.log(erfc(jnp.where(far, 0, distance) / math.sqrt(2)) / 2)
    return from_one_tail(jnp.where(far, mills, near), z < 0)


def gamma_tails(shape: Array, x: Array) -> Tails:
    """At `x` above 0, with a rate of 1. The integral runs over log x."""
    lower, gap = x < shape, shape - x

    def fall(step: Array) -> Array:
        step = jnp.where(lower, -step, jnp.minimum(step, _LARGEST_EXPONENT))
        return gap * step - x * _exp_remainder(step)

    integral = log_integral(fall, 1 / (jnp.abs(gap) + jnp.sqrt(x)))
    return from_one_tail(jnp.log(shape) + log_poisson(shape, x, gap) + integral, lower)


def beta_tails(a: Array, b: Array, p: Array, q: Array) -> Tails:
    """At `p` strictly between 0 and 1, where `q` is 1 - p. The integral runs over the log odds."""
    lower = a * q > b * p
    a, b, p, q = (jnp.where(lower, *pair) for pair in ((a, b), (b, a), (p, q), (q, p)))

    def fall(step: Array) -> Array:
        # The two forms are equal. Each keeps its digits where its own probability is the smaller.
        capped = jnp.minimum(step, _LARGEST_EXPONENT)
        share, change = jnp.where(p < q, p, q), jnp.where(p < q, -capped, capped)
        slope = jnp.where(p < q, a, b)
        return slope * change - (a + b) * jnp.log1p(share * jnp.expm1(change)) - a * (step - capped)

    integral = log_integral(fall, 1 / (a * q - b * p + jnp.sqrt((a + b) * p * q)))
    density = log_binomial(a, b, p, q) + jnp.log(a * (b / (a + b)))
    return from_one_tail(density + integral, lower)


def student_tails(df: Array, z: Array, log_density: Array) -> Tails:
    """`log_density` is that at `z`, with a scale of 1. The integral runs over asinh(z / √df)."""
    radius = jnp.sqrt(df + z**2)
    tanh = jnp.where(z < 0, -z, z) / radius

    def fall(step: Array) -> Array:
        capped = jnp.minimum(step, _LARGEST_EXPONENT)
        rise = 2 * jnp.sinh(capped / 2) ** 2 + tanh * jnp.sinh(capped)
        return -df * (jnp.log1p(rise) + (step - capped))

    integral = log_integral(fall, 1 / (df * tanh + df / radius))
    return from_one_tail(log_density + jnp.log(radius) + integral, z < 0)


def _exp_remainder(x: Array) -> Array:
    """exp(x) - 1 - x, without cancellation."""
    small = jnp.abs(x) < 0.01
    s = jnp.where(small, x, 0)
    series = s**2 * (1 / 2 + s * (1 / 6 + s * (1 / 24 + s * (1 / 120 + s / 720))))
    return jnp.where(small, series, jnp.expm1(x) - x)
