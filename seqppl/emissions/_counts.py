"""Counts that vary more than a Poisson's, and counts out of a number of trials."""

from collections.abc import Hashable
from numbers import Real
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.chain._numerics import divide, safe_log
from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import channel_moments
from seqppl.emissions._continuous import Proportion, standardised
from seqppl.emissions._family import Family
from seqppl.emissions._poisson import require_counts
from seqppl.emissions._reading import Index, Observed, Rows, Weights, refuse
from seqppl.emissions._saddle import draw_poisson, log_binomial, log_poisson, saturated
from seqppl.parameters._declaration import SHARPNESS, Scales, Values, host_only, parameter
from seqppl.parameters._paths import replace
from seqppl.runtime._arguments import whole_number


class NegativeBinomial(Family):
    """Counts with variance `mean + mean ** 2 / concentration`, in independent channels.

    >>> NegativeBinomial([2, 20], concentration=5)
    NegativeBinomial(mean=[2.0, 20.0], concentration=5.0)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.nonnegative)
    concentration: Float[Array, "K *D"] = parameter(SHARPNESS)

    def distribution(self) -> Distribution:
        return distributions.NegativeBinomial2(self.mean, self.concentration, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        mean = np.maximum(mean, 0.01)
        return {"mean": mean, "concentration": mean**2 / np.maximum(sd**2 - mean, mean / 2)}

    def _log_prob(self, y: Array, by_step: Any = None) -> Array:
        y, size, total = jnp.nan_to_num(y), self.concentration, self.mean + self.concentration
        return log_binomial(y, size, self.mean / total, size / total) - jnp.log1p(y / size)

    def _sample(self, key: PRNGKeyArray, step: Observed) -> Float[Array, " D"]:
        first, second = jax.random.split(key)
        spread = jax.random.gamma(first, self.concentration) / self.concentration
        return draw_poisson(second, (self.mean * spread).reshape(-1))

    def _cdf(self, y: Array, by_step: Any) -> Array:
        size = jnp.minimum(self.concentration, 1e4 * (1 + self.mean))
        return betainc(size, y + 1, size / (size + self.mean))

    def _check_support(self, rows: Rows, data: Sequences) -> None:
        require_counts("NegativeBinomial", rows, data)

    def _features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        return standardised(np.log1p(self._response(data, index)))


class Trials(Family):
    """`trials` is a number, or the name of the input that holds each step's."""

    trials: Any = host_only()

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.trials, Real) or not isinstance(self.trials, Hashable):
            self.trials = whole_number("trials", self.trials)

    def _settings(self) -> Values:
        return {"trials": self.trials}

    def is_discrete(self) -> bool:
        return True

    def _joint(self) -> bool:
        return False

    def _distribution_at(self, by_step: Any) -> Distribution:
        """A joint family's total is NaN where it is unknown, and so stays a float."""
        trials = by_step[0] if self._joint() else by_step.astype(int)
        return replace(self, trials=trials).distribution()

    def _example(self, channels: int = 2) -> Self:
        return replace(super()._example(channels), trials=1)

    def input_designs(self) -> list[Design]:
        return [Design((self.trials,))] if isinstance(self.trials, str) else []

    def encoding_key(self, data: Sequences) -> Hashable:
        return super().encoding_key(data), self.trials

    def _trials(self, data: Sequences) -> Float[np.ndarray, "N 1"]:
        if not self.input_designs():
            return np.full((data._layout.size, 1), self.trials or np.nan, float)
        trials = self.input_designs()[0].matrix(data)
        for row in np.flatnonzero(((trials < 0) | (trials % 1 > 0)).any(1))[:1]:
            raise ValueError(
                f"The input {self.trials!r} is {trials[row, 0]:g} at {data._locate(row)}, "
                "which is not a number of trials."
            )
        return trials

    def _pack(self, rows: Rows, data: Sequences) -> Observed:
        return Observed(data._layout.pack(rows, np.nan), data._layout.pack(self._trials(data), 1))

    def _scales(self, data: Sequences) -> Scales:
        """A step of many trials can show a small probability."""
        trials = self._trials(data)[:, 0] if not self._joint() else self.encoded(data).rows.sum(1)
        least = 1 / max(np.nansum(trials) / len(trials), 1)
        return super()._scales(data)._replace(floors={"probs": least})

    def _cdf(self, y: Array, trials: Array) -> Array:
        tail = betainc(jnp.maximum(trials - y, 1), y + 1, 1 - self.probs)  # type: ignore[attr-defined]
        return jnp.where(y < trials, tail, 1)


class Binomial(Trials, Proportion):
    """Successes out of `trials`: a number, or the name of an input. Channels are independent.

    >>> Binomial([0.1, 0.6], trials=20)
    Binomial(probs=[0.1, 0.6], trials=20)
    """

    probs: Float[Array, "K *D"] = parameter(constraints.unit_interval)

    _closed_form: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trials is None:
            raise TypeError("Binomial needs trials: a number, or the name of an input.")

    def distribution(self) -> Distribution:
        return distributions.BinomialProbs(self.probs, self.trials, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        """Drawn towards the other states, since clusters of 0s and 1s are too pure."""
        return {"probs": (0.7 * mean + 0.3 * mean.mean(0)).clip(1e-6, 1 - 1e-4)}

    def _log_prob(self, y: Array, trials: Any = None) -> Array:
        y = jnp.nan_to_num(y)
        return log_binomial(y, trials - y, *self._both())

    def _statistics(self, observed: Observed, weights: Weights) -> list[Array]:
        zero, y = jnp.zeros_like(self.probs), observed.values
        trials = jnp.where(jnp.isnan(y), y, observed.by_step)
        return [channel_moments(x, weights, zero, zero + 1, 1)[1] for x in (y, trials)]

    def _estimate(self, name: str, statistics: list[Array], old: Self) -> Array:
        """Short of 1, since rounding up to it would rule out the failures that were seen."""
        return jnp.minimum(statistics[0] / statistics[1], 1 - jnp.finfo(old.probs.dtype).epsneg)

    def _sample(self, key: PRNGKeyArray, step: Observed) -> Float[Array, " D"]:
        shape, dtype = step.values.shape, step.values.dtype
        return jax.random.binomial(key, step.by_step, self.probs, shape, dtype)

    def _mean(self, step: Observed) -> Array:
        return step.by_step * self.probs

    def _check_support(self, rows: Rows, data: Sequences) -> None:
        require_counts("Binomial", rows, data)
        reason = "is more than the trials. Poisson and NegativeBinomial have no limit"
        refuse(rows > self._trials(data), rows, data, reason)

    def _response(self, data: Sequences, index: Any) -> np.ndarray:
        trials = self._trials(data)[index]
        return super()._response(data, index) / np.where(trials > 0, trials, np.nan)


class Bernoulli(Binomial):
    """0 or 1, or False or True, in independent channels. `probs` is the probability of 1.

    >>> Bernoulli([0.1, 0.8])
    Bernoulli(probs=[0.1, 0.8])
    """

    trials: Any = eqx.field(static=True, default=1, init=False)

    def _settings(self) -> Values:
        return {}

    def _log_prob(self, y: Array, trials: Any = None) -> Array:
        return safe_log(jnp.where(y > 0, self._both()[0], self._both()[1]))

    def _sample(self, key: PRNGKeyArray, step: Observed) -> Float[Array, " D"]:
        return jax.random.bernoulli(key, self.probs, step.values.shape).astype(step.values.dtype)

    def _check_support(self, rows: Rows, data: Sequences) -> None:
        reason = "is not 0 or 1, as Bernoulli needs. Categorical takes any symbols, Binomial counts"
        refuse((rows != 0) & (rows != 1) & ~np.isnan(rows), rows, data, reason)


class Multinomial(Trials):
    """One count per channel, given their total. Each row of `probs[K, channels]` sums to 1.

    Where some counts are missing, the others count given their own total. Only predictions need
    `trials`, a number or the name of an input; a fit remembers a total that never changes.

    >>> Multinomial([[0.8, 0.2], [0.3, 0.7]])
    Multinomial(probs=[[0.8, 0.2], [0.3, 0.7]])
    """

    probs: Float[Array, "K D"] = parameter(constraints.simplex)

    def distribution(self) -> Distribution:
        trials = 1 if self.trials is None else self.trials
        return distributions.MultinomialProbs(self.probs, trials, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        shares = 0.9 * mean + 0.1 * mean.mean(0) + 1e-4
        return {"probs": shares / shares.sum(1, keepdims=True)}

    def _joint(self) -> bool:
        return True

    def _log_density(self, observed: Observed) -> Float[Array, "T K B"]:
        y = observed.values[:, None]
        probs, y = jnp.where(jnp.isnan(y), 0, self.probs[..., None]), jnp.nan_to_num(y)
        total = y.sum(2, keepdims=True)
        mean = total * divide(probs, probs.sum(2, keepdims=True))
        return log_poisson(y, mean, y - mean).sum(2) - saturated(total[:, :, 0])

    def _open(self, step: Observed) -> tuple[Array, Array]:
        """The trials that the missing channels share, and in what proportions."""
        probs = jnp.where(jnp.isnan(step.values), self.probs, 0)
        seen = jnp.nansum(step.values)
        expected = jnp.where(
            probs.sum() < 1 - 1e-6, seen * probs.sum() / (1 - probs.sum()), jnp.nan
        )
        left = jnp.where(jnp.isnan(step.by_step[0]), expected, step.by_step[0] - seen)
        return jnp.maximum(left, 0), divide(probs, probs.sum())

    def _sample(self, key: PRNGKeyArray, step: Observed) -> Float[Array, " D"]:
        left, probs = self._open(step)
        counts = jax.random.multinomial(key, jnp.round(jnp.nan_to_num(left)), probs)
        return jnp.where(jnp.isnan(left), left, counts)

    def _mean(self, step: Observed) -> Array:
        return jnp.multiply(*self._open(step))

    def _cumulative(self, step: Observed) -> Float[Array, "2 D"]:
        probs = jnp.where(jnp.isnan(step.values), 0, self.probs)
        seen = replace(self, probs=divide(probs, probs.sum()))
        return Family._cumulative(seen, step._replace(by_step=jnp.nansum(step.values)))

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        if (channels or self.num_channels()) == 1:
            raise ValueError(
                "Multinomial needs a channel per category. For symbols, use Categorical."
            )
        return super().with_shapes(states, channels)

    def adapted_to(self, states: int, data: Sequences) -> Self:
        totals = np.unique(self.encoded(data).rows.sum(1))
        totals = totals[~np.isnan(totals)]
        constant = int(totals[0]) if len(totals) == 1 and totals[0] else None
        return replace(super().adapted_to(states, data), trials=self.trials or constant)

    def _pack(self, rows: Rows, data: Sequences) -> Observed:
        totals = rows.sum(1, keepdims=True)
        totals = np.where(np.isnan(totals), self._trials(data), totals)
        return Observed(data._layout.pack(rows, np.nan), data._layout.pack(totals, 1))

    def _check_support(self, rows: Rows, data: Sequences) -> None:
        require_counts("Multinomial", rows, data)

    def _response(self, data: Sequences, index: Any) -> np.ndarray:
        counts = super()._response(data, index)
        totals = counts.sum(-1, keepdims=True)
        return counts / np.where(totals > 0, totals, np.nan)
