"""Counts."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro import distributions
from numpyro.distributions import Distribution, constraints
from scipy.special import gammaln, xlogy

from seqppl.chain._numerics import safe_log
from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import channel_moments, channel_sum
from seqppl.emissions._family import Family
from seqppl.emissions._reading import (
    Index,
    Observed,
    Rows,
    Shares,
    Spread,
    Weights,
    refuse,
    weighted_mean,
)
from seqppl.emissions._saddle import deviance, draw_poisson, log_poisson
from seqppl.parameters._declaration import Scales, Values, parameter
from seqppl.parameters._precision import as_working_dtype


class Poisson(Family):
    """Counts, with independent channels. `rate` is `[K]`, or `[K, channels]` for several.

    >>> Poisson([2, 10])
    Poisson(rate=[2.0, 10.0])
    """

    rate: Float[Array, "K *D"] = parameter(constraints.nonnegative)

    _closed_form: ClassVar[bool] = True

    def distribution(self) -> Distribution:
        return distributions.Poisson(self.rate, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"rate": np.maximum(mean, 1e-3)}

    def _check_support(self, rows: Rows, data: Sequences) -> None:
        require_counts("Poisson", rows, data)

    def _sample(self, key: PRNGKeyArray, step: Observed) -> Float[Array, " D"]:
        return draw_poisson(key, self.rate.reshape(-1))

    def draw_observations(
        self, path: Int[np.ndarray, " N"], rng: np.random.Generator, blank: Sequences
    ) -> Any:
        """By NumPy, since JAX draws in 32 bits, which large rates overflow."""
        return rng.poisson(np.asarray(self.rate, float)[path])

    def _pack(self, rows: Rows, data: Sequences) -> Observed:
        """With each step's log-probability at its own best rate, in float64."""
        saturated = np.nansum(xlogy(rows, rows) - rows - gammaln(rows + 1), axis=1)
        return Observed(data._layout.pack(rows, np.nan), data._layout.pack(saturated, 0))

    def _log_prob(self, y: Array, by_step: Any = None) -> Array:
        y = jnp.nan_to_num(y)
        return log_poisson(y, self.rate, y - self.rate)

    def _log_density(self, observed: Observed) -> Float[Array, "T K B"]:
        def term(y: Array, rate: Array, log_rate: Array) -> Array:
            return deviance(y, rate, y - rate, log_rate)

        total = channel_sum(term, observed.values, self.rate, safe_log(self.rate))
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

    def _start(self, data: Sequences, index: Index, weights: Shares, rng: Any) -> Values:
        mean, least = (
            weighted_mean(self._response(data, index), weights),
            _usual(self._spread(data)) / 100,
        )
        return self._shaped({"rate": np.maximum(mean, least)}, len(mean), data)

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        """Log-normal around the mean, and wider where the counts vary by more than their mean."""
        spread = self._spread(data)
        width = np.sqrt(1 + 2 * np.log1p((spread.sd / _usual(spread)) ** 2))
        rate = distributions.LogNormal(
            as_working_dtype(np.log(_usual(spread))), as_working_dtype(width)
        )
        return super().default_priors(data) | {"rate": rate}

    def _scales(self, data: Sequences) -> Scales:
        return Scales({}, {"rate": np.maximum(self.rate, 1) ** -0.5}, {})


def require_counts(name: str, rows: Rows, data: Sequences) -> None:
    reason = f"is not a count (0, 1, 2, ...), as {name} needs. Gaussian takes any number"
    refuse((rows < 0) | (rows % 1 > 0), rows, data, reason)


def _usual(spread: Spread) -> Float[np.ndarray, " D"]:
    return np.where(spread.mean > 0, spread.mean, 0.1)
