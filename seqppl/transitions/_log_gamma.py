"""The log of a gamma variate, as a smooth and increasing function of a score of about unit size.

With a shape a near 0, the log lies about 1 / a below 0, so its scale swings over many orders of
magnitude as a does. The function here is close to the quantile function, so that the score has much
the same distribution at every shape. `log_density` is the score's exact density, so nothing is
approximated. Shapes are passed as their logs.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

_SLOPE = 1.7  # With this, the logistic function is nearly the normal's distribution function.
_AT_ZERO = 0.56  # exp(digamma(a + 1)) is about a plus this.
_WIDEST = 60.0  # No score is looked for beyond this.


def log_variates(score: Any, log_shape: Any, xp: Any = jnp) -> Float[Any, "*shape"]:
    """If G has the shape a + 1 and U is uniform, log G + log U / a is the log of a variate.

    Here one score moves both terms.
    """
    body, log_uniform = _terms(score, xp.exp(log_shape), xp)
    return body + log_uniform * xp.exp(-log_shape)


def log_density(score: Array, log_shape: Array) -> Float[Array, "*shape"]:
    """The gamma's, with the Jacobian. The factors of 1 / a cancel before they are computed."""
    shape = jnp.exp(log_shape)
    body, log_uniform = _terms(score, shape, jnp)
    log_slope = jnp.logaddexp(
        log_shape - jnp.log(shape + 4) / 2, np.log(_SLOPE) + log_uniform - _SLOPE * score
    )
    variate = jnp.exp(log_variates(score, log_shape))
    return shape * body + log_uniform - variate - gammaln(shape + 1) + log_slope


def scores_at(logs: Any, log_shape: Any, below: Any = 0) -> Float[np.ndarray, "*shape"]:
    """Those whose log variates are `logs - below / shape`, by bisection."""
    shape, score = np.exp(log_shape), np.zeros(np.broadcast(logs, log_shape).shape)
    for halvings in range(1, 36):
        body, log_uniform = _terms(score, shape, np)
        score -= np.sign(shape * (body - logs) + log_uniform + below) * _WIDEST / 2**halvings
    return score


def drawn_scores(log_shape: np.ndarray, rng: np.random.Generator) -> Float[np.ndarray, "*shape"]:
    logs = np.log(rng.gamma(np.exp(log_shape) + 1))
    return scores_at(logs, log_shape, rng.exponential(size=logs.shape))


def _terms(score: Any, shape: Any, xp: Any) -> tuple[Any, Any]:
    body = xp.log(shape + _AT_ZERO) + score / xp.sqrt(shape + 4)
    return body, -xp.logaddexp(0, -_SLOPE * score)
