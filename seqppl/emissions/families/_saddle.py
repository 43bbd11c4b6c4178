"""Densities as deviances (Loader, 2000), whose terms do not dwarf their sum as log-gammas do.

Each takes `gap`, a count less its mean, which its caller can work out without cancellation.
"""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, PRNGKeyArray

from seqppl.chain._numerics import safe_log

STIRLING_FROM = 8.0
_NEARLY_NORMAL = 1e4


def deviance(x: Array, mean: Array, gap: Array, log_mean: Array) -> Array:
    """x log(x / mean) - (x - mean)."""
    near = jnp.abs(gap) < mean / 2
    close = jnp.log1p(jnp.where(near, gap, 0) / jnp.where(near, mean, 1))
    log_ratio = jnp.where(near, close, jnp.log(jnp.where(x > 0, x, 1)) - log_mean)
    return x * jnp.where(x > 0, log_ratio, 0) - gap


def saturated(x: Array) -> Array:
    """log Poisson(x | x), for any real x from 0."""
    small, large = jnp.minimum(x, STIRLING_FROM + 1), jnp.maximum(x, STIRLING_FROM - 1)
    direct = small * jnp.log(jnp.where(x > 0, small, 1)) - small - gammaln(small + 1)
    r = 1 / large
    series = r * (1 / 12 - r**2 * (1 / 360 - r**2 * (1 / 1260 - r**2 / 1680)))
    return jnp.where(x < STIRLING_FROM, direct, -jnp.log(2 * math.pi * large) / 2 - series)


def log_poisson(x: Array, mean: Array, gap: Array) -> Array:
    return saturated(x) - deviance(x, mean, gap, safe_log(mean))


def log_binomial(hits: Array, misses: Array, p: Array, q: Array) -> Array:
    """The binomial log-probability, for any real counts. `q` is 1 - p."""
    total, gap = hits + misses, hits * q - misses * p
    both = log_poisson(hits, total * p, gap) + log_poisson(misses, total * q, -gap)
    return both - saturated(total)


def draw_poisson(key: PRNGKeyArray, rate: Array) -> Array:
    """JAX's sampler works in float32, so large rates take a normal draw with the right skew."""
    z = jax.random.normal(key, rate.shape, rate.dtype)
    large = jnp.round(rate + jnp.sqrt(rate) * z + (z**2 - 1) / 6)
    small = jax.random.poisson(key, jnp.where(rate < _NEARLY_NORMAL, rate, 0))
    return jnp.where(rate < _NEARLY_NORMAL, small.astype(rate.dtype), large)
