"""Angles."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import i0e
from jaxtyping import Array, Float
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.emissions._channels import aligned, channel_sum
from seqppl.emissions._circular import cdf_from_minus_pi, on_circle, warn_if_degrees
from seqppl.emissions._family import Family
from seqppl.emissions._fields import with_channel_axis
from seqppl.emissions._reading import by_channel
from seqppl.emissions.families._support import COLLAPSED
from seqppl.parameters._declaration import SHARPNESS, Values, parameter
from seqppl.parameters._overrides import shortcut

_NODES, _NODE_WEIGHTS = (x[:, None, None] for x in np.polynomial.legendre.leggauss(48))


class VonMises(Family):
    """Angles in radians. A fitted `mean` lies between -π and π.

    >>> VonMises([0, 3], concentration=2)
    VonMises(mean=[0.0, 3.0], concentration=2.0)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.real)
    concentration: Float[Array, "K *D"] = parameter(SHARPNESS, ceiling=COLLAPSED)

    is_circular: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        warn_if_degrees(type(self).__name__, self.mean)

    def distribution(self) -> Distribution:
        return distributions.VonMises(self.mean, self.concentration, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"mean": mean, "concentration": (sd**-2.0).clip(0.05, 1e5)}

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        (mean, concentration), y = aligned((self.mean, self.concentration), y)
        return channel_sum(_log_density(jnp.nan_to_num(y) - mean, concentration), y)

    @shortcut("sample", "mean")
    def expected_value(self, inputs: Any = None) -> Float[Array, "K 2 D"]:
        angles = with_channel_axis(self).distribution()
        return (1 - angles.variance)[:, None] * on_circle(angles.mean, 1)

    @shortcut("distribution", "sample")
    def cdf(self, y: Float[Array, " D"], inputs: Any = None, strict: bool = False) -> Array:
        """From -π, by Gauss-Legendre quadrature outwards from the mean."""
        concentration = by_channel(self.concentration)

        def beyond_mean(offset: Array) -> Array:
            reach = 9 / jnp.sqrt(concentration)
            end = jnp.clip(offset, -reach, reach)
            density = jnp.exp(_log_density(end * (_NODES + 1) / 2, concentration))
            return end / 2 * (_NODE_WEIGHTS * density).sum(0)

        return cdf_from_minus_pi(y, by_channel(self.mean), beyond_mean)


def _log_density(offset: Array, concentration: Array) -> Array:
    """1 - cos is written with a sine, which keeps its digits near the mean."""
    away = 2 * jnp.sin(offset / 2) ** 2
    return -concentration * away - jnp.log(2 * math.pi * i0e(concentration))
