"""Lifetimes, step lengths and wind speeds."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro import distributions
from numpyro.distributions import Distribution, constraints
from scipy.special import gamma

from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import aligned, channel_sum
from seqppl.emissions._family import Family
from seqppl.emissions._reading import Index, Rows, by_channel, standardised
from seqppl.emissions._tails import Tails, within
from seqppl.emissions.families._incomplete import cumulative_hazard, hazard_tails
from seqppl.emissions.families._located import reciprocal
from seqppl.emissions.families._support import COLLAPSED, require_positive
from seqppl.parameters._declaration import SHARPNESS, Values, parameter
from seqppl.parameters._overrides import shortcut


class Weibull(Family):
    """Positive numbers that exceed y with probability `exp(-(y / scale) ** concentration)`.

    `concentration` is the shape: the hazard rises if it is above 1, and falls if it is below.

    >>> Weibull([1, 10], concentration=2)
    Weibull(scale=[1.0, 10.0], concentration=2.0)
    """

    scale: Float[Array, "K *D"] = parameter(constraints.positive)
    concentration: Float[Array, "K *D"] = parameter(SHARPNESS, ceiling=COLLAPSED**0.5)

    def distribution(self) -> Distribution:
        return distributions.Weibull(self.scale, self.concentration, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        """By the moment approximation of Justus and others (1978)."""
        shape = ((mean / sd) ** 1.086).clip(0.3, 300)
        return {"scale": mean / gamma(1 + 1 / shape), "concentration": shape}

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        (scale, shape), y = aligned((self.scale, self.concentration), y)
        x = jnp.where(y > 0, y, scale)
        log_hazard = shape * jnp.log(x * reciprocal(scale))
        terms = jnp.log(shape) - jnp.log(x) + log_hazard - cumulative_hazard(log_hazard)
        return channel_sum(terms, y, y > 0)

    @shortcut("distribution", "log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        scale, shape = by_channel(self.scale), by_channel(self.concentration)
        ratio = jnp.where(y > 0, y, scale) * reciprocal(scale)
        return within(hazard_tails(shape * jnp.log(ratio)), y <= 0)

    @shortcut("distribution")
    def check_support(self, rows: Rows, data: Sequences) -> None:
        require_positive("Weibull", rows, data)

    @shortcut("distribution")
    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        return standardised(np.log(self.response_values(data, index)))
