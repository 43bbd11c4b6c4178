"""Counts."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpyro import distributions
from numpyro.distributions import Distribution, constraints
from scipy.special import gammaln, xlogy

from seqppl.chain._numerics import safe_log
from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.models._emissions._base import (
    Emission,
    Observed,
    Rows,
    Spread,
    Weights,
    refuse,
    weighted_mean,
)
from seqppl.models._emissions._channels import channel_moments, channel_sum
from seqppl.models._parameters import Values, parameter, working


class Poisson(Emission):
    """Counts, with independent channels. `rate` is `[K]`, or `[K, channels]` for several.

    Fitted states are sorted by the first channel's rate.

    >>> Poisson([2, 10])
    Poisson(rate=[2.0, 10.0])
    """

    rate: Float[Array, "K *D"] = parameter(constraints.nonnegative, "state", "channel")

    _closed_form: ClassVar[bool] = True

    def __init__(self, rate: Any = None) -> None:
        self._take(rate=rate)

    def _distribution(self) -> Distribution:
        return distributions.Poisson(self.rate, validate_args=False)

    def _check_support(self, rows: Rows, data: Sequences) -> None:
        reason = "is not a count (0, 1, 2, ...), as Poisson needs. Gaussian takes any number"
        refuse((rows < 0) | (rows % 1 > 0), rows, data, reason)

    def _draw(self, path: Int[np.ndarray, " N"], rng: np.random.Generator) -> np.ndarray:
        """By NumPy, since JAX draws in 32 bits, which large rates overflow."""
        return rng.poisson(np.asarray(self.rate, float)[path])

    def _pack(self, rows: Rows, layout: Layout) -> Observed:
        """With each step's log-probability at its own best rate, in float64."""
        saturated = np.nansum(xlogy(rows, rows) - rows - gammaln(rows + 1), axis=1)
        return Observed(layout.pack(rows, np.nan), layout.pack(saturated, 0))

    def _log_density(self, observed: Observed) -> Float[Array, "T K B"]:
        # y log(rate) - rate - log(y!) has terms that dwarf their sum. The deviance has none.
        def deviance(y: Array, rate: Array, log_rate: Array) -> Array:
            near = jnp.abs(y - rate) < rate / 2
            close = jnp.log1p(jnp.where(near, y - rate, 0) / jnp.where(near, rate, 1))
            log_ratio = jnp.where(near, close, jnp.log(jnp.maximum(y, 1)) - log_rate)
            return y * jnp.where(y > 0, log_ratio, 0) - (y - rate)

        total = channel_sum(deviance, observed.values, self.rate, safe_log(self.rate))
        return observed.by_step[:, None] - total

    def _statistics(self, observed: Observed, weights: Weights) -> list[Array]:
        return channel_moments(
            observed.values, weights, self._centre(), jnp.ones_like(self.rate), 1
        )

    def _estimate(self, name: str, statistics: list[Array], old: Self) -> Array:
        return old._centre() + statistics[1] / statistics[0]

    def _centre(self) -> Array:
        """Large counts are summed as their distance from the rate, which keeps more digits."""
        return jnp.where(self.rate > 100, self.rate, 0)

    def _guess(self, rows: Rows, weights: Float[np.ndarray, "N K"], spread: Spread) -> Values:
        return {"rate": np.maximum(weighted_mean(rows, weights), _typical(spread) / 100)}

    def _default_priors(self, spread: Spread) -> dict[str, Distribution]:
        """Log-normal around the mean, and wider where the counts vary by more than their mean."""
        width = np.sqrt(1 + 2 * np.log1p((spread.sd / _typical(spread)) ** 2))
        return {"rate": distributions.LogNormal(working(np.log(_typical(spread))), working(width))}

    def _units(self) -> Values:
        return {"rate": np.maximum(self.rate, 1) ** -0.5}


def _typical(spread: Spread) -> Float[np.ndarray, " D"]:
    return np.where(spread.mean > 0, spread.mean, 0.1)
