"""Normal observations with independent channels."""

import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions import Distribution, HalfNormal, Normal, constraints

from seqppl.data._packing import round_up
from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import channel_moments, channel_sum
from seqppl.emissions._family import Family
from seqppl.emissions._reading import Observed, Rows, Spread, Weights, by_channel
from seqppl.parameters._declaration import Scales, Values, parameter
from seqppl.parameters._paths import values_of
from seqppl.parameters._precision import as_working_dtype, compiled_form

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Located(Family):
    """A family on the whole line, or its log, whose first two fields are a centre and a `scale`."""

    def _check_support(self, rows: Rows, data: Sequences) -> None:
        pass

    def is_discrete(self) -> bool:
        return False

    def _is_location_family(self) -> bool:
        return True

    def _widths(self) -> Float[np.ndarray, "K D"]:
        return by_channel(self.scale)  # type: ignore[attr-defined]

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        spread = self._spread(data)
        own = {
            self._first()[0]: mean_prior(spread),
            "scale": HalfNormal(as_working_dtype(2 * spread.sd)),
        }
        return super().default_priors(data) | own

    def _scales(self, data: Sequences) -> Scales:
        units = {self._first()[0]: values_of(self)["scale"]}
        return Scales({"scale": self._spread(data).floor}, units, {})

    def draw_observations(
        self, path: Int[np.ndarray, " N"], rng: np.random.Generator, blank: Sequences
    ) -> Any:
        padded = np.resize(np.pad(path, (0, 1)), round_up(len(path) + 1, 2))
        draws = _emit(compiled_form(self), padded, jax.random.key(rng.integers(2**31)))
        return np.asarray(draws)[: len(path)] + self.observation_origin()


class Gaussian(Located):
    """Normal observations, with independent channels. `scale` is the standard deviation.

    Both are `[K]` for one channel and `[K, channels]` for several; one number stands for all.

    >>> Gaussian(mean=[0, 5], scale=1)
    Gaussian(mean=[0.0, 5.0], scale=1.0)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.real)
    scale: Float[Array, "K *D"] = parameter(constraints.positive)

    _closed_form: ClassVar[bool] = True
    _pooled: ClassVar[str] = "scale"

    def distribution(self) -> Distribution:
        return Normal(self.mean, self.scale, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"mean": mean, "scale": sd}

    def _log_density(self, observed: Observed) -> Float[Array, "T K B"]:
        def term(y: Array, mean: Array, inverse: Array, constant: Array) -> Array:
            return constant - 0.5 * ((y - mean) * inverse) ** 2

        constant = -jnp.log(self.scale) - LOG_ROOT_TWO_PI
        return channel_sum(term, observed.values, self.mean, reciprocal(self.scale), constant)

    def _statistics(self, observed: Observed, weights: Weights) -> list[Array]:
        # Measured from each state's own mean, in its own scale, so that float32 loses nothing.
        return channel_moments(observed.values, weights, self.mean, self.scale, 2)

    def _estimate(self, name: str, statistics: list[Array], old: Self) -> Array:
        first, second = (moment / statistics[0] for moment in statistics[1:])
        if name == "mean":
            return old.mean + old.scale * first
        # After a long move the difference is mere rounding. Too wide is safe, and is mended next.
        variance = jnp.maximum(second - first**2, 8 * jnp.finfo(first.dtype).eps * second)
        variance += (first - (self.mean - old.mean) / old.scale) ** 2
        return old.scale * jnp.sqrt(
            pooled(variance, statistics[0]) if name in self.tied else variance
        )


def reciprocal(scale: Array) -> Array:
    """1 / scale, with a gradient that never forms 1 / scale², which extreme units overflow."""
    log = jnp.log(scale)
    return jax.lax.stop_gradient(1 / scale) * jnp.exp(jax.lax.stop_gradient(log) - log)


def pooled(estimates: Array, counts: Array) -> Array:
    """The states' estimates, averaged by how much data each rests on."""
    total = jnp.where(counts > 0, counts * estimates, 0).sum(0) / counts.sum(0)
    return jnp.broadcast_to(total, estimates.shape)


@jax.jit
def _emit(family: Family, path: Int[Array, " N"], key: PRNGKeyArray) -> Array:
    return jax.tree.map(lambda field: field[path], family).distribution().sample(key)


def mean_prior(spread: Spread) -> Distribution:
    """Its centre is in float64, as it may have to move by an origin."""
    return Normal(spread.mean, as_working_dtype(2.5 * spread.sd))
