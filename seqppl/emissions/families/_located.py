"""What the families with a centre and a scale share."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions import Distribution, HalfNormal, Normal

from seqppl.data._packing import round_up
from seqppl.data._sequences import Sequences
from seqppl.emissions._family import Family
from seqppl.emissions._fields import first_field
from seqppl.emissions._guesses import response_spread
from seqppl.emissions._reading import Rows, Spread
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._precision import as_working_dtype, compiled_form
from seqppl.runtime._compiled import compiled

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Located(Family):
    """A family on the whole line, or its log, whose first two fields are a centre and a `scale`."""

    is_location: ClassVar[bool] = True

    @shortcut("distribution")
    def check_support(self, rows: Rows, data: Sequences) -> None:
        """It takes any number."""

    @shortcut("distribution")
    def is_discrete(self) -> bool:
        return False

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        spread = response_spread(self, data)
        scale = HalfNormal(as_working_dtype(2 * spread.sd))
        own = {first_field(self)[0]: mean_prior(spread), "scale": scale}
        return super().default_priors(data) | own

    @shortcut("distribution", "sample")
    def draw_observations(
        self, path: Int[np.ndarray, " N"], rng: np.random.Generator, blank: Sequences
    ) -> Any:
        """All from one key, which is faster than a key for each step."""
        padded = np.resize(np.pad(path, (0, 1)), round_up(len(path) + 1, 2))
        draws = _draw(compiled_form(self), padded, jax.random.key(rng.integers(2**31)))
        return np.asarray(draws)[: len(path)] + self.observation_origin()


def least_sd(family: Family, data: Sequences) -> Float[np.ndarray, " D"]:
    """The floor under a state's standard deviation."""
    return response_spread(family, data).floor


def own_scale(family: Any, data: Sequences) -> Float[np.ndarray, "K *D"]:
    """An optimiser moves each state's centre in steps of that state's scale."""
    return family.scale


def mean_prior(spread: Spread) -> Distribution:
    """A weak prior on a centre. Its location is in float64, as an origin may have to move it."""
    return Normal(spread.mean, as_working_dtype(2.5 * spread.sd))


def reciprocal(scale: Array) -> Array:
    """1 / scale, with a gradient that never forms 1 / scale², which extreme units overflow."""
    log = jnp.log(scale)
    return jax.lax.stop_gradient(1 / scale) * jnp.exp(jax.lax.stop_gradient(log) - log)


def pooled(estimates: Array, counts: Array) -> Array:
    """The states' estimates, averaged by how much data each rests on."""
    total = jnp.where(counts > 0, counts * estimates, 0).sum(0) / counts.sum(0)
    return jnp.broadcast_to(total, estimates.shape)


@compiled
def _draw(family: Family, path: Int[Array, " N"], key: PRNGKeyArray) -> Array:
    return jax.tree.map(lambda field: field[path], family).distribution().sample(key)
