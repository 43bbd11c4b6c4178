"""Positive amounts."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import aligned, channel_sum
from seqppl.emissions._family import Family
from seqppl.emissions._reading import Index, Rows, by_channel, standardised
from seqppl.emissions._tails import Tails, within
from seqppl.emissions.families._incomplete import (
    gamma_tails,
)
from seqppl.emissions.families._located import reciprocal
from seqppl.emissions.families._saddle import log_poisson
from seqppl.emissions.families._support import COLLAPSED, require_positive
from seqppl.parameters._declaration import SHARPNESS, Values, parameter
from seqppl.parameters._overrides import shortcut


class Gamma(Family):
    """Positive numbers. `concentration` is the shape, so the sd is `mean / sqrt(concentration)`.

    >>> Gamma([1, 10], concentration=2)
    Gamma(mean=[1.0, 10.0], concentration=2.0)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.positive)
    concentration: Float[Array, "K *D"] = parameter(SHARPNESS, ceiling=COLLAPSED)

    def distribution(self) -> Distribution:
        rate = self.concentration / self.mean
        return distributions.Gamma(self.concentration, rate, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"mean": mean, "concentration": ((mean / sd) ** 2).clip(0.05, 1e5)}

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        (mean, shape), y = aligned((self.mean, self.concentration), y)
        x, inverse = jnp.where(y > 0, y, mean), reciprocal(mean)
        gap = shape * ((mean - x) * inverse)
        terms = log_poisson(shape, shape * (x * inverse), gap) + jnp.log(shape) - jnp.log(x)
        return channel_sum(terms, y, y > 0)

    @shortcut("distribution", "log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        mean, shape = by_channel(self.mean), by_channel(self.concentration)
        x = shape * (jnp.where(y > 0, y, mean) * reciprocal(mean))
        return within(gamma_tails(shape, x), y <= 0)

    @shortcut("distribution")
    def check_support(self, rows: Rows, data: Sequences) -> None:
        require_positive("Gamma", rows, data)

    @shortcut("distribution")
    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        return standardised(np.log(self.response_values(data, index)))
