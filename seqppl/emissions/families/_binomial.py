"""Successes out of a number of trials."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import aligned, channel_sum
from seqppl.emissions._fields import untied
from seqppl.emissions._reading import Rows, Source, by_channel, refuse
from seqppl.emissions._steps import one_state
from seqppl.emissions._tails import Tails
from seqppl.emissions.families._proportion import Proportion
from seqppl.emissions.families._saddle import log_binomial
from seqppl.emissions.families._support import as_count, require_counts
from seqppl.emissions.families._trials import Trials, binomial_cdf, binomial_tails, smallest_share
from seqppl.parameters._declaration import Values, parameter
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._paths import replace


class Binomial(Trials, Proportion):
    """Successes out of `trials`: a number, or the name of an input. Channels are independent.

    >>> Binomial([0.1, 0.6], trials=20)
    Binomial(probs=[0.1, 0.6], trials=20)
    """

    probs: Float[Array, "K *D"] = parameter(
        constraints.unit_interval,
        floor=lambda family, data: smallest_share(family._trials_in(data)[:, 0]),
        separable=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trials is None:
            raise TypeError("Binomial needs trials: a number, or the name of an input.")

    def distribution(self) -> Distribution:
        return distributions.BinomialProbs(self.probs, self.trials, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        """Each state is drawn towards the others, since clusters of 0s and 1s are too pure."""
        return {"probs": (0.7 * mean + 0.3 * mean.mean(0)).clip(1e-6, 1 - 1e-4)}

    def encode(self, y: Float[Any, "N D"], data: Source) -> Float[Any, "N 1"]:
        return self._trials_in(data)

    def distribution_at(self, inputs: Any) -> Distribution:
        trials = self._trials_at(None) if inputs is None else inputs
        return replace(self, trials=trials.astype(int)).distribution()

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        (p, q), y, trials = aligned(self._p_and_q(), y, self._trials_at(inputs))
        hits, inside = as_count(y, trials)
        return channel_sum(log_binomial(hits, trials - hits, p, q), y, inside)

    @shortcut("distribution")
    def sample(self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any = None) -> Array:
        probs = one_state(self, state).probs.reshape(-1)
        return jax.random.binomial(key, self._trials_at(inputs), probs, probs.shape, float)

    @shortcut("distribution", "sample", "mean")
    def expected_value(self, inputs: Any = None) -> Float[Array, "K D"]:
        return self._trials_at(inputs) * by_channel(self.probs)

    @shortcut("distribution", "sample")
    def cdf(self, y: Float[Array, " D"], inputs: Any = None, strict: bool = False) -> Array:
        return binomial_cdf(y - strict, self._trials_at(inputs), by_channel(self.probs))

    @shortcut("distribution", "log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        return binomial_tails(y, self._trials_at(inputs), *map(by_channel, self._p_and_q()))

    def statistics(self, y: Array, weights: Array, inputs: Any = None) -> list[Array]:
        """The expected successes and trials."""
        counts = (jnp.where(jnp.isnan(y), 0, x) for x in (y, self._trials_at(inputs)))
        return [(weights[:, None] * x).reshape(self.probs.shape) for x in counts]

    def m_step(self, statistics: list[Array], current: Self) -> Values:
        """It stops short of 1, since rounding up would rule out the failures that were seen."""
        most = 1 - jnp.finfo(statistics[0].dtype).epsneg
        return untied(self, {"probs": jnp.minimum(statistics[0] / statistics[1], most)})

    @shortcut("distribution")
    def check_support(self, rows: Rows, data: Sequences) -> None:
        require_counts("Binomial", rows, data)
        reason = "is more than the trials. Poisson and NegativeBinomial have no limit"
        refuse(rows > self._trials_in(data), rows, data, reason)

    def response_values(self, data: Sequences, index: Any) -> np.ndarray:
        trials = self._trials_in(data)[index]
        return super().response_values(data, index) / np.where(trials > 0, trials, np.nan)
