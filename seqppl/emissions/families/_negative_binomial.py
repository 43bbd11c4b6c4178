"""Counts that vary more than a Poisson's."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import aligned, channel_sum
from seqppl.emissions._family import Family
from seqppl.emissions._reading import Index, Rows, by_channel, standardised
from seqppl.emissions._steps import one_state
from seqppl.emissions._tails import Tails, within
from seqppl.emissions.families._incomplete import beta_tails
from seqppl.emissions.families._saddle import draw_poisson, log_binomial
from seqppl.emissions.families._support import as_count, require_counts
from seqppl.parameters._declaration import SHARPNESS, Values, parameter
from seqppl.parameters._overrides import shortcut


class NegativeBinomial(Family):
    """Counts with variance `mean + mean ** 2 / concentration`, in independent channels.

    >>> NegativeBinomial([2, 20], concentration=5)
    NegativeBinomial(mean=[2.0, 20.0], concentration=5.0)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.nonnegative)
    concentration: Float[Array, "K *D"] = parameter(SHARPNESS)

    def distribution(self) -> Distribution:
        return distributions.NegativeBinomial2(self.mean, self.concentration, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        mean = np.maximum(mean, 0.01)
        return {"mean": mean, "concentration": mean**2 / np.maximum(sd**2 - mean, mean / 2)}

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        (mean, size), y = aligned((self.mean, self.concentration), y)
        (count, inside), total = as_count(y), mean + size
        terms = log_binomial(count, size, mean / total, size / total) - jnp.log1p(count / size)
        return channel_sum(terms, y, inside)

    @shortcut("distribution")
    def sample(self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any = None) -> Array:
        own, (first, second) = one_state(self, state), jax.random.split(key)
        spread = jax.random.gamma(first, own.concentration) / own.concentration
        return draw_poisson(second, (own.mean * spread).reshape(-1))

    @shortcut("distribution", "sample")
    def cdf(self, y: Float[Array, " D"], inputs: Any = None, strict: bool = False) -> Array:
        y, mean = y - strict, by_channel(self.mean)
        size = jnp.minimum(by_channel(self.concentration), 1e4 * (1 + mean))
        return jnp.where(y < 0, 0, betainc(size, y + 1, size / (size + mean)))

    @shortcut("distribution", "log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        mean, size = by_channel(self.mean), by_channel(self.concentration)
        some = jnp.where(mean > 0, mean, 1)
        tails = beta_tails(
            size, jnp.floor(y).clip(0) + 1, size / (size + some), some / (size + some)
        )
        return within(tails, y < 0, mean == 0)

    @shortcut("distribution")
    def check_support(self, rows: Rows, data: Sequences) -> None:
        require_counts("NegativeBinomial", rows, data)

    @shortcut("distribution")
    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        return standardised(np.log1p(self.response_values(data, index)))
