"""Waiting times."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import aligned, channel_moments, channel_sum
from seqppl.emissions._family import Family
from seqppl.emissions._guesses import response_spread
from seqppl.emissions._reading import Index, Rows, by_channel, refuse, standardised
from seqppl.emissions._tails import Tails, within
from seqppl.emissions.families._incomplete import hazard_tails
from seqppl.parameters._declaration import Parameter, Values, parameter
from seqppl.parameters._overrides import shortcut

_HIGHEST_RATE = 1e30  # A state that holds only zeros would rise without end.


class Exponential(Family):
    """Waiting times from 0, with the mean `1 / rate`, in independent channels.

    >>> Exponential([0.5, 4])
    Exponential(rate=[0.5, 4.0])
    """

    rate: Float[Array, "K *D"] = parameter(constraints.positive, separable=True)

    def distribution(self) -> Distribution:
        return distributions.Exponential(self.rate, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"rate": 1 / np.maximum(mean, sd / 100)}

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        """A state whose mean is far below every positive wait has collapsed onto the zeros."""
        declared = super().declarations(data)
        if data is None or not ((waits := self.response_values(data, slice(None))) == 0).any():
            return declared
        ceiling = 100 / np.min(waits[waits > 0], initial=1)
        return declared | {"rate": declared["rate"]._replace(ceiling=ceiling)}

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        rate, y = aligned(self.rate, y)
        return channel_sum(jnp.log(rate) - rate * jnp.nan_to_num(y), y, y >= 0)

    @shortcut("distribution", "log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        log_hazard = jnp.log(by_channel(self.rate)) + jnp.log(jnp.where(y > 0, y, 1))
        return within(hazard_tails(log_hazard), y <= 0)

    def statistics(self, y: Array, weights: Array, inputs: Any = None) -> list[Array]:
        """The expected number of waits, and their total."""
        return channel_moments(y, weights, jnp.zeros_like(self.rate), jnp.ones_like(self.rate), 1)

    def m_step(self, statistics: list[Array], current: Self) -> Values:
        count, total = (x.sum(0) + 0 * x if self.tied else x for x in statistics)
        return {"rate": jnp.minimum(count / total, _HIGHEST_RATE)}

    @shortcut("distribution")
    def check_support(self, rows: Rows, data: Sequences) -> None:
        reason = "is below 0, which Exponential does not take. Gaussian takes any number"
        refuse(rows < 0, rows, data, reason)

    @shortcut("distribution")
    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        least = response_spread(self, data).floor
        return standardised(np.log(self.response_values(data, index) + least))
