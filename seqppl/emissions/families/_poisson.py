"""Counts."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro import distributions
from numpyro.distributions import Distribution, constraints
from scipy.special import gammaln, xlogy

from seqppl.chain._numerics import safe_log
from seqppl.data._arrays import Arrays
from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import aligned, channel_moments, channel_sum, fused_channel_sum
from seqppl.emissions._family import Family
from seqppl.emissions._fields import in_field_shapes, untied
from seqppl.emissions._guesses import response_spread
from seqppl.emissions._reading import Rows, Source, Spread, by_channel, weighted_mean
from seqppl.emissions._steps import one_state
from seqppl.emissions._tails import Tails, within
from seqppl.emissions.families._incomplete import (
    gamma_tails,
)
from seqppl.emissions.families._saddle import deviance, draw_poisson, saturated
from seqppl.emissions.families._support import as_count, require_counts
from seqppl.parameters._declaration import Values, parameter
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._precision import as_working_dtype
from seqppl.parameters._start import Start


def _relative_sd(family: Any, data: Sequences) -> Float[np.ndarray, "K *D"]:
    """An optimiser moves the log of a rate in steps of a count's sd, as a share of its mean."""
    return np.maximum(family.rate, 1) ** -0.5


class Poisson(Family):
    """Counts, with independent channels. `rate` is `[K]`, or `[K, channels]` for several.

    >>> Poisson([2, 10])
    Poisson(rate=[2.0, 10.0])
    """

    rate: Float[Array, "K *D"] = parameter(
        constraints.nonnegative, scale=_relative_sd, separable=True
    )

    def distribution(self) -> Distribution:
        return distributions.Poisson(self.rate, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"rate": np.maximum(mean, 1e-3)}

    @shortcut("distribution", "log_prob", "cdf")
    def encode(self, y: Rows, data: Source) -> Float[np.ndarray, " N"] | None:
        """Each step's saturated log-probability, at a rate equal to its count, once for all."""
        if isinstance(data, Arrays):
            return None
        no_count = (y < 0) | (np.floor(y) < y)  # A forecast's density is asked for at any value.
        return np.nansum(np.where(no_count, -np.inf, xlogy(y, y) - y - gammaln(y + 1)), 1)

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        def term(y: Array, rate: Array, log_rate: Array) -> Array:
            return deviance(y, rate, y - rate, log_rate)

        deviances = fused_channel_sum(term, y, self.rate, safe_log(self.rate))
        if inputs is not None:
            return inputs[..., None] - deviances
        _, y = aligned((), y)
        count, inside = as_count(y)
        return channel_sum(saturated(count), y, inside) - deviances

    @shortcut("distribution")
    def sample(self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any = None) -> Array:
        return draw_poisson(key, one_state(self, state).rate.reshape(-1))

    @shortcut("distribution", "sample")
    def draw_observations(
        self, path: Int[np.ndarray, " N"], rng: np.random.Generator, blank: Sequences
    ) -> Any:
        """By NumPy, since JAX draws in 32 bits, which large rates overflow."""
        return rng.poisson(np.asarray(self.rate, float)[path])

    @shortcut("distribution", "log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        rate = by_channel(self.rate)
        more, fewer = gamma_tails(jnp.floor(y).clip(0) + 1, jnp.where(rate > 0, rate, 1))
        return within((fewer, more), y < 0, rate == 0)

    def statistics(self, y: Array, weights: Array, inputs: Any = None) -> list[Array]:
        return channel_moments(y, weights, self._centre(), jnp.ones_like(self.rate), 1)

    def m_step(self, statistics: list[Array], current: Self) -> Values:
        return untied(self, {"rate": self._centre() + statistics[1] / statistics[0]})

    def _centre(self) -> Array:
        """Large counts are summed as their distance from the rate, which keeps more digits."""
        return jnp.where(self.rate > 100, self.rate, 0)

    @shortcut("distribution")
    def check_support(self, rows: Rows, data: Sequences) -> None:
        require_counts("Poisson", rows, data)

    @shortcut("distribution", "guess")
    def init(self, start: Start) -> Values:
        mean = weighted_mean(self.response_values(start.data, start.rows), start.weights)  # type: ignore[arg-type]
        least = _usual(response_spread(self, start.data)) / 100
        return in_field_shapes(self, {"rate": np.maximum(mean, least)}, start.states, start.data)

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        """Log-normal around the mean, and wider where the counts vary by more than their mean."""
        spread = response_spread(self, data)
        width = np.sqrt(1 + 2 * np.log1p((spread.sd / _usual(spread)) ** 2))
        rate = distributions.LogNormal(
            as_working_dtype(np.log(_usual(spread))), as_working_dtype(width)
        )
        return super().default_priors(data) | {"rate": rate}


def _usual(spread: Spread) -> Float[np.ndarray, " D"]:
    return np.where(spread.mean > 0, spread.mean, 0.1)
