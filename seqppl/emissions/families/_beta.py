"""Proportions."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import aligned, channel_sum
from seqppl.emissions._reading import Rows, by_channel, refuse
from seqppl.emissions._tails import Tails, within
from seqppl.emissions.families._incomplete import (
    beta_tails,
)
from seqppl.emissions.families._proportion import Proportion
from seqppl.emissions.families._saddle import log_binomial
from seqppl.emissions.families._support import COLLAPSED
from seqppl.parameters._declaration import SHARPNESS, Values, parameter
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._precision import as_working_dtype


class Beta(Proportion):
    """Proportions: Beta(`mean * concentration`, `(1 - mean) * concentration`).

    >>> Beta([0.2, 0.8], concentration=10)
    Beta(mean=[0.2, 0.8], concentration=10.0)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.open_interval(0.0, 1.0))
    concentration: Float[Array, "K *D"] = parameter(SHARPNESS, ceiling=COLLAPSED)

    def distribution(self) -> Distribution:
        a, b = (self.concentration * p for p in self._p_and_q())
        return distributions.Beta(a, b, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"mean": mean, "concentration": (mean * (1 - mean) / sd**2 - 1).clip(0.5, 1e5)}

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        (size, p, q), y = aligned((self.concentration, *self._p_and_q()), y)
        x = jnp.where(inside := (y > 0) & (y < 1), y, 0.5)
        odds = jnp.log(size * p * q) - jnp.log(x) - jnp.log1p(-x)
        return channel_sum(log_binomial(size * p, size * q, x, 1 - x) + odds, y, inside)

    @shortcut("distribution", "log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        a, b = (by_channel(self.concentration) * by_channel(p) for p in self._p_and_q())
        x = jnp.where((y > 0) & (y < 1), y, 0.5)
        return within(beta_tails(a, b, x, 1 - x), y <= 0, y >= 1)

    @shortcut("distribution")
    def check_support(self, rows: Rows, data: Sequences) -> None:
        reason = (
            "is not strictly between 0 and 1, as Beta needs. ZeroInflated(Beta()) takes 0, "
            "Binomial takes the counts behind a proportion, and Gaussian any number"
        )
        refuse((as_working_dtype(rows) <= 0) | (as_working_dtype(rows) >= 1), rows, data, reason)
