"""Fixed rules for sums and integrals over a tail, which can be differentiated to any order."""

from collections.abc import Callable
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from seqppl.chain._numerics import normalise

_EVERY_COUNT_UP_TO = 16
_GROWTH = 1.09


@cache
def thinned_counts(reach: int) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """Counts from 0 to `reach`, ever further apart, and weights that make up for those left out.

    The weighted sum of a smooth function is within about a thousandth of its sum over every count.
    """
    counts = list(range(_EVERY_COUNT_UP_TO + 1))
    while counts[-1] < reach:
        counts.append(round(counts[-1] * _GROWTH))
    gaps = np.diff(counts, prepend=-1, append=counts[-1] + 1)
    return np.array(counts, float), (gaps[:-1] + gaps[1:]) / 2


def half_line() -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """The nodes and log weights of the exp-sinh rule (Takahasi and Mori, 1974), from 0 to infinity.

    It suits a function that falls off, at any pace, from a distance of about 1.
    """
    step, end = (1 / 16, 3.7) if jax.dtypes.canonicalize_dtype(float).itemsize > 4 else (1 / 8, 3.1)
    u = np.arange(-end, end, step)
    log_nodes = np.pi / 2 * np.sinh(u)
    return np.exp(log_nodes), log_nodes + np.log(step * np.pi / 2 * np.cosh(u))


def log_integral(log_integrand: Callable[[Array], Array], width: Array) -> Array:
    """The log of an integral from 0 to infinity, of a log-concave function that falls from 0.

    `width` is about the distance over which it falls by a factor of e.
    """
    nodes, log_weights = half_line()
    near = nodes < 1e4  # Such a function has long vanished by then.
    nodes, log_weights = (x[near].reshape(-1, *[1] * width.ndim) for x in (nodes, log_weights))
    width = lax.stop_gradient(width)
    return jnp.log(width) + normalise(log_integrand(width * nodes) + log_weights)[1]
