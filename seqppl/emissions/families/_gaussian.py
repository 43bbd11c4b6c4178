"""Normal observations with independent channels."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, Normal, constraints

from seqppl.emissions._channels import channel_moments, fused_channel_sum
from seqppl.emissions._reading import by_channel
from seqppl.emissions._tails import Tails
from seqppl.emissions.families._incomplete import (
    normal_tails,
)
from seqppl.emissions.families._located import (
    LOG_ROOT_TWO_PI,
    Located,
    least_sd,
    own_scale,
    pooled,
    reciprocal,
)
from seqppl.parameters._declaration import Values, parameter
from seqppl.parameters._overrides import shortcut


class Gaussian(Located):
    """Normal observations, with independent channels. `scale` is the standard deviation.

    Both are `[K]` for one channel and `[K, channels]` for several; one number stands for all.

    >>> Gaussian(mean=[0, 5], scale=1)
    Gaussian(mean=[0.0, 5.0], scale=1.0)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.real, scale=own_scale, separable=True)
    scale: Float[Array, "K *D"] = parameter(constraints.positive, floor=least_sd, separable=True)

    def distribution(self) -> Distribution:
        return Normal(self.mean, self.scale, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"mean": mean, "scale": sd}

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        def term(y: Array, mean: Array, inverse: Array, constant: Array) -> Array:
            return constant - 0.5 * ((y - mean) * inverse) ** 2

        constant = -jnp.log(self.scale) - LOG_ROOT_TWO_PI
        return fused_channel_sum(term, y, self.mean, reciprocal(self.scale), constant)

    @shortcut("distribution", "log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        return normal_tails((y - by_channel(self.mean)) * reciprocal(by_channel(self.scale)))

    def statistics(self, y: Array, weights: Array, inputs: Any = None) -> list[Array]:
        """Moments about each state's own mean, in its own scale, so that float32 loses nothing."""
        return channel_moments(y, weights, self.mean, self.scale, 2)

    def m_step(self, statistics: list[Array], current: Self) -> Values:
        count = statistics[0]
        first, second = statistics[1] / count, statistics[2] / count
        # After a long move the difference is mere rounding. Too wide a variance is safe, and the
        # next iteration corrects it.
        variance = jnp.maximum(second - first**2, 8 * jnp.finfo(first.dtype).eps * second)
        variance += (first - (current.mean - self.mean) / self.scale) ** 2
        variance = pooled(variance, count) if "scale" in self.tied else variance
        mean = {} if "mean" in self.tied else {"mean": self.mean + self.scale * first}
        return mean | {"scale": self.scale * jnp.sqrt(variance)}
