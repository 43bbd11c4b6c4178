"""Yes or no."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqppl.chain._numerics import safe_log
from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import aligned, channel_sum
from seqppl.emissions._family import shown_family
from seqppl.emissions._reading import Rows, refuse
from seqppl.emissions._steps import one_state
from seqppl.emissions.families._binomial import Binomial
from seqppl.parameters._overrides import shortcut


class Bernoulli(Binomial):
    """0 or 1, or False or True, in independent channels. `probs` is the probability of 1.

    >>> Bernoulli([0.1, 0.8])
    Bernoulli(probs=[0.1, 0.8])
    """

    trials: Any = eqx.field(static=True, default=1, init=False)

    def __repr__(self) -> str:
        return shown_family(self)

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        (p, q), y = aligned(self._p_and_q(), y)
        return channel_sum(safe_log(jnp.where(y > 0, p, q)), y, (y == 0) | (y == 1))

    @shortcut("distribution")
    def sample(self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any = None) -> Array:
        return jax.random.bernoulli(key, one_state(self, state).probs.reshape(-1)).astype(float)

    @shortcut("distribution")
    def check_support(self, rows: Rows, data: Sequences) -> None:
        reason = "is not 0 or 1, as Bernoulli needs. Categorical takes any symbols, Binomial counts"
        refuse((rows != 0) & (rows != 1) & ~np.isnan(rows), rows, data, reason)
