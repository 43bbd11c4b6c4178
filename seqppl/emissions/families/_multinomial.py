"""Counts in several categories, given their total."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.chain._numerics import divide
from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import aligned, channel_sum
from seqppl.emissions._reading import Rows, Source, array_module, read_once
from seqppl.emissions._steps import one_state
from seqppl.emissions._tails import Tails, unless
from seqppl.emissions.families._saddle import log_poisson, saturated
from seqppl.emissions.families._support import as_count, require_counts
from seqppl.emissions.families._trials import Trials, binomial_cdf, binomial_tails, smallest_share
from seqppl.parameters._declaration import Values, parameter
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._paths import replace


class Multinomial(Trials):
    """One count per channel, given their total. Each row of `probs[K, channels]` sums to 1.

    Where some counts are missing, the others count given their own total. Only predictions need
    `trials`, a number or the name of an input; a fit remembers a total that never changes.

    >>> Multinomial([[0.8, 0.2], [0.3, 0.7]])
    Multinomial(probs=[[0.8, 0.2], [0.3, 0.7]])
    """

    probs: Float[Array, "K D"] = parameter(
        constraints.simplex,
        floor=lambda family, data: smallest_share(read_once(family, data).rows.sum(1)),
    )

    def distribution(self) -> Distribution:
        trials = 1 if self.trials is None else self.trials
        return distributions.MultinomialProbs(self.probs, trials, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        shares = 0.9 * mean + 0.1 * mean.mean(0) + 1e-4
        return {"probs": shares / shares.sum(1, keepdims=True)}

    def encode(self, y: Float[Any, "N D"], data: Source) -> Float[Any, "N 1"]:
        """Each step's total or, where a count is missing, its trials."""
        totals, trials = y.sum(1, keepdims=True), self._trials_in(data)
        xp = array_module((totals, trials))
        return xp.where(xp.isnan(totals), trials, totals)

    def distribution_at(self, inputs: Any) -> Distribution:
        """The total stays a float, as it is NaN where it is unknown."""
        return (self if inputs is None else replace(self, trials=inputs[0])).distribution()

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        """As independent Poisson counts, divided by the probability of their total."""
        probs, y = aligned(self.probs, y)
        counts, inside = as_count(y)
        total = counts.sum(-2, keepdims=True)
        mean = total * _shares(probs, ~jnp.isnan(y), -2)
        terms = log_poisson(counts, mean, counts - mean)
        return channel_sum(terms, y, inside) - channel_sum(saturated(total), total)

    @shortcut("distribution")
    def sample(
        self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any = None, given: Any = None
    ) -> Float[Array, " D"]:
        left, probs = self._unobserved(one_state(self, state).probs, inputs, given)
        counts = jax.random.multinomial(key, jnp.round(jnp.nan_to_num(left[0])), probs)
        return jnp.where(jnp.isnan(left), left, counts)

    @shortcut("distribution", "sample", "mean")
    def expected_value(self, inputs: Any = None, given: Any = None) -> Float[Array, "K D"]:
        return jnp.multiply(*self._unobserved(self.probs, inputs, given))

    @shortcut("distribution", "sample")
    def cdf(self, y: Float[Array, " D"], inputs: Any = None, strict: bool = False) -> Array:
        """Each count is binomial, given the total of those that are observed."""
        return binomial_cdf(y - strict, jnp.nansum(y), _shares(self.probs, ~jnp.isnan(y)))

    def _unobserved(
        self, probs: Float[Array, "*K D"], inputs: Any, given: Float[Array, " D"] | None
    ) -> tuple[Float[Array, "*K 1"], Float[Array, "*K D"]]:
        """The trials that the missing channels share, and in what proportions."""
        given = jnp.full(probs.shape[-1], jnp.nan) if given is None else given
        trials, seen = self._trials_at(inputs), jnp.nansum(given)
        mass = jnp.where(jnp.isnan(given), probs, 0).sum(-1, keepdims=True)
        expected = jnp.where(mass < 1 - 1e-6, seen * mass / (1 - mass), jnp.nan)
        left = jnp.where(jnp.isnan(trials), expected, trials - seen)
        return jnp.maximum(left, 0), _shares(probs, jnp.isnan(given))

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        if (channels or self.num_channels()) == 1:
            raise ValueError(
                "Multinomial needs a channel per category. For symbols, use Categorical."
            )
        return super().with_shapes(states, channels)

    def adapted_to(self, states: int, data: Sequences) -> Self:
        totals = np.unique(read_once(self, data).rows.sum(1))
        totals = totals[~np.isnan(totals)]
        constant = int(totals[0]) if len(totals) == 1 and totals[0] else None
        return replace(super().adapted_to(states, data), trials=self.trials or constant)

    @shortcut("distribution", "log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        """Each count is binomial, out of the step's trials."""
        trials = self._trials_at(inputs)
        return unless(jnp.isnan(trials), binomial_tails(y, trials, self.probs, 1 - self.probs))

    @shortcut("distribution")
    def check_support(self, rows: Rows, data: Sequences) -> None:
        require_counts("Multinomial", rows, data)

    def response_values(self, data: Sequences, index: Any) -> np.ndarray:
        counts = super().response_values(data, index)
        totals = counts.sum(-1, keepdims=True)
        return counts / np.where(totals > 0, totals, np.nan)


def _shares(probs: Float[Array, "*K D"], among: Array, axis: int = -1) -> Float[Array, "*K D"]:
    """The probabilities of some categories, given that one of those is drawn."""
    probs = jnp.where(among, probs, 0)
    return divide(probs, probs.sum(axis, keepdims=True))
