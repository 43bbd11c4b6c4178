"""Numbers with heavy tails."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc, gammaln
from jaxtyping import Array, Float
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import aligned, channel_sum
from seqppl.emissions._fields import with_channel_axis
from seqppl.emissions._reading import by_channel
from seqppl.emissions._tails import Tails
from seqppl.emissions.families._incomplete import student_tails
from seqppl.emissions.families._located import (
    LOG_ROOT_TWO_PI,
    Located,
    least_sd,
    own_scale,
    reciprocal,
)
from seqppl.emissions.families._saddle import STIRLING_FROM
from seqppl.parameters._declaration import SHARPNESS, Values, parameter
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._precision import as_working_dtype


class StudentT(Located):
    """Numbers with heavy tails: `mean` is the centre, and `df` the degrees of freedom.

    >>> StudentT([0, 5], scale=1, df=4)
    StudentT(mean=[0.0, 5.0], scale=1.0, df=4.0)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.real, scale=own_scale)
    scale: Float[Array, "K *D"] = parameter(constraints.positive, floor=least_sd)
    df: Float[Array, "K *D"] = parameter(SHARPNESS)

    def distribution(self) -> Distribution:
        return distributions.StudentT(self.df, self.mean, self.scale, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"mean": mean, "scale": 0.8 * sd, "df": 6}

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        (mean, scale, df), y = aligned((self.mean, self.scale, self.df), y)
        z = jnp.where(jnp.isnan(y), 0, jnp.nan_to_num(y) - mean) * reciprocal(scale)
        return channel_sum(_log_density(z, df, jnp.log(scale)), y)

    @shortcut("distribution", "sample")
    def expected_value(self, inputs: Any = None) -> Float[Array, "K D"]:
        """The centre, even where the tails are too heavy for a mean."""
        return by_channel(self.mean)

    @shortcut("distribution", "sample")
    def cdf(self, y: Float[Array, " D"], inputs: Any = None, strict: bool = False) -> Array:
        own = with_channel_axis(self)
        z, df = (y - own.mean) / own.scale, jnp.minimum(own.df, 1e5)
        tail = betainc(df / 2, 0.5, df / (df + z**2)) / 2
        return jnp.where(z < 0, tail, 1 - tail)

    @shortcut("distribution", "log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        own = with_channel_axis(self)
        z = (y - own.mean) * reciprocal(own.scale)
        return student_tails(own.df, z, _log_density(z, own.df))

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        df = distributions.Gamma(as_working_dtype(2), as_working_dtype(0.1))
        return super().default_priors(data) | {"df": df}


def _log_density(z: Array, df: Array, log_scale: Any = 0) -> Array:
    """The two log-gammas cancel when df is large, and Stirling's series then takes their place."""
    half = df / 2
    small, r = jnp.minimum(half, STIRLING_FROM + 1), 1 / jnp.maximum(half, STIRLING_FROM - 1)
    direct = gammaln(small + 0.5) - gammaln(small) - jnp.log(small) / 2
    series = -r * (1 / 8 - r**2 * (1 / 192 - r**2 * (1 / 640 - r**2 * 17 / 14336)))
    constant = jnp.where(half < STIRLING_FROM, direct, series) - log_scale
    return constant - LOG_ROOT_TWO_PI - (half + 0.5) * jnp.log1p(z**2 / df)
