"""Angles with a sharp peak and heavy tails."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints

from seqppl.emissions._channels import aligned, channel_sum
from seqppl.emissions._circular import TURN, cdf_from_minus_pi, on_circle, warn_if_degrees, wrapped
from seqppl.emissions._family import Family
from seqppl.emissions._reading import by_channel
from seqppl.parameters._declaration import Values, parameter
from seqppl.parameters._overrides import shortcut

_BELOW_ONE = constraints.interval(0.0, 1 - 1e-6)  # At 1 the density is infinite.


class WrappedCauchy(Family):
    """Angles in radians, with a sharper peak and heavier tails than a `VonMises` has.

    `concentration` is the mean resultant length: 0 for no preferred direction, and near 1 for a
    sharp one. A fitted `mean` lies between -π and π.

    >>> WrappedCauchy([0, 3], concentration=0.7)
    WrappedCauchy(mean=[0.0, 3.0], concentration=0.7)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.real)
    concentration: Float[Array, "K *D"] = parameter(_BELOW_ONE, ceiling=1 - 1e-4)

    is_circular: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        warn_if_degrees(type(self).__name__, self.mean)

    def distribution(self) -> Distribution:
        return _WrappedCauchy(self.mean, self.concentration)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"mean": mean, "concentration": np.exp(-(sd**2) / 2).clip(0.05, 0.99)}

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        own, y = aligned(self, y)
        return channel_sum(own.distribution().log_prob(jnp.nan_to_num(y)), y)

    @shortcut("distribution", "sample", "mean")
    def expected_value(self, inputs: Any = None) -> Float[Array, "K 2 D"]:
        return by_channel(self.concentration)[:, None] * on_circle(by_channel(self.mean), 1)


class _WrappedCauchy(Distribution):
    """NumPyro has none."""

    support = constraints.circular
    pytree_data_fields = "loc", "concentration"

    def __init__(self, loc: Array, concentration: Array) -> None:
        self.loc, self.concentration = loc, concentration
        shape = jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(concentration))
        super().__init__(shape, validate_args=False)

    def log_prob(self, value: Array) -> Array:
        """1 - cos is written with a sine, which keeps its digits near the mean."""
        rho = self.concentration
        distance = (1 - rho) ** 2 + 4 * rho * jnp.sin((value - self.loc) / 2) ** 2
        return jnp.log((1 - rho) * (1 + rho) / TURN) - jnp.log(distance)

    def sample(self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()) -> Array:
        width = (1 - self.concentration) / (1 + self.concentration)
        cauchy = jax.random.cauchy(key, self.shape(sample_shape))
        return wrapped(self.loc + 2 * jnp.arctan(width * cauchy))

    def cdf(self, value: Array) -> Array:
        def beyond_mean(offset: Array) -> Array:
            rho, half = self.concentration, offset / 2
            return jnp.arctan2((1 + rho) * jnp.sin(half), (1 - rho) * jnp.cos(half)) / math.pi

        return cdf_from_minus_pi(value, self.loc, beyond_mean)
