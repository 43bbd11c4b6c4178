"""Normal observations with independent channels."""

import math
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, HalfNormal, Normal, constraints

from seqppl.models._emissions._base import Emission, Observed, Rows, Spread, Weights, weighted_mean
from seqppl.models._emissions._channels import channel_moments, channel_sum
from seqppl.models._parameters import Values, parameter, working

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Gaussian(Emission):
    """Normal observations, with independent channels. `scale` is the standard deviation.

    Both are `[K]` for one channel and `[K, channels]` for several; one number stands for all.
    Fitted states are sorted by the first channel's mean.

    >>> Gaussian(mean=[0, 5], scale=1)
    Gaussian(mean=[0.0, 5.0], scale=1.0)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.real, "state", "channel")
    scale: Float[Array, "K *D"] = parameter(constraints.positive, "state", "channel")

    _closed_form: ClassVar[bool] = True

    def __init__(self, mean: Any = None, scale: Any = None) -> None:
        self._take(mean=mean, scale=scale)

    def _distribution(self) -> Distribution:
        return Normal(self.mean, self.scale, validate_args=False)

    def _log_density(self, observed: Observed) -> Float[Array, "T K B"]:
        def term(y: Array, mean: Array, inverse: Array, constant: Array) -> Array:
            return constant - 0.5 * ((y - mean) * inverse) ** 2

        constant = -jnp.log(self.scale) - LOG_ROOT_TWO_PI
        return channel_sum(term, observed.values, self.mean, 1 / self.scale, constant)

    def _statistics(self, observed: Observed, weights: Weights) -> list[Array]:
        # Measured from each state's own mean, in its own scale, so that float32 loses nothing.
        return channel_moments(observed.values, weights, self.mean, self.scale, 2)

    def _estimate(self, name: str, statistics: list[Array], old: Self) -> Array:
        first, second = (moment / statistics[0] for moment in statistics[1:])
        if name == "mean":
            return old.mean + old.scale * first
        # After a long move the difference is mere rounding. Too wide is safe, and is mended next.
        variance = jnp.maximum(second - first**2, 8 * jnp.finfo(first.dtype).eps * second)
        return old.scale * jnp.sqrt(variance + (first - (self.mean - old.mean) / old.scale) ** 2)

    def _guess(self, rows: Rows, weights: Float[np.ndarray, "N K"], spread: Spread) -> Values:
        mean, sd = guess_moments(rows, weights, spread)
        return {"mean": mean, "scale": sd}

    def _default_priors(self, spread: Spread) -> dict[str, Distribution]:
        return {"mean": mean_prior(spread), "scale": HalfNormal(working(2 * spread.sd))}

    def _floors(self, spread: Spread) -> Values:
        return {"scale": spread.floor}

    def _units(self) -> Values:
        return {"mean": self.scale}


def guess_moments(
    rows: Rows, weights: Float[np.ndarray, "N K"], spread: Spread
) -> tuple[Float[np.ndarray, "K D"], Float[np.ndarray, "K D"]]:
    offset = weighted_mean(rows - spread.mean, weights)
    variance = weighted_mean((rows - spread.mean) ** 2, weights) - offset**2
    return spread.mean + offset, np.sqrt(np.maximum(variance, (100 * spread.floor) ** 2))


def mean_prior(spread: Spread) -> Distribution:
    return Normal(working(spread.mean), working(2.5 * spread.sd))
