"""Extra zeros."""

from collections.abc import Hashable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution, ZeroInflatedDistribution, constraints

from seqppl.chain._numerics import normalise, safe_log
from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.emissions._categorical import Categorical
from seqppl.emissions._continuous import VonMises
from seqppl.emissions._emission import Wrapper
from seqppl.emissions._family import Family, require_family, tied_names
from seqppl.emissions._reading import Index, Observed, Rows, Shares, Spread, weighted_mean
from seqppl.parameters._declaration import Scales, Values, inline, parameter
from seqppl.parameters._given import checked, shown
from seqppl.parameters._origins import Held, require_resolved
from seqppl.parameters._paths import replace


class ZeroInflated(Wrapper, Family):
    """0 with probability `zero`, and otherwise a draw from `family`, in independent channels.

    A family of counts may draw a 0 too. Its fields keep their names, as in `"emission.rate"`.

    >>> from seqppl.emissions import Poisson
    >>> ZeroInflated(Poisson([2, 10]), zero=0.3).rate.tolist()
    [2.0, 10.0]
    """

    family: Family = inline()
    zero: Float[Array, "K *D"] = parameter(constraints.unit_interval)

    def __post_init__(self) -> None:
        family = self.family
        require_family("family", family)
        if isinstance(family, Categorical | VonMises | ZeroInflated) or family._example()._joint():
            raise TypeError(f"{family.describe()} has no zero-inflated form.")
        self.family = replace(family, _origin=None)  # Its zeros must stay where they are.
        self.zero = checked("zero", self.zero, constraints.unit_interval)
        self.tied = ("zero",) if self.tied is True else tied_names(self.tied, ["zero"])

    def __repr__(self) -> str:
        arguments = shown({"zero": self.zero, "tied": list(self.tied) or None})
        return f"ZeroInflated({', '.join([repr(self.family), *arguments])})"

    def distribution(self) -> Distribution:
        return ZeroInflatedDistribution(self.family.distribution(), gate=self.zero)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return self.family.guess(mean, sd) | {"zero": 0.2}

    def _joint(self) -> bool:
        return False

    def is_discrete(self) -> bool:
        return self.family.is_discrete()

    def _is_location_family(self) -> bool:
        return False

    def with_origins(self, data: Sequences | None) -> Self:
        return self

    def _led_by(self, value: Array, rest: Array | None = None) -> Self:
        return replace(self, family=self.family._led_by(value, rest))

    def _log_prob(self, y: Array, by_step: Any = None) -> Array:
        drawn = safe_log(1 - self.zero) + self.family._log_prob(y, by_step)
        extra = jnp.broadcast_to(safe_log(self.zero), drawn.shape)
        zero = normalise(jnp.stack([extra, drawn]))[1] if self.is_discrete() else extra
        return jnp.where(y == 0, zero, drawn)

    def _sample(self, key: PRNGKeyArray, step: Observed) -> Float[Array, " D"]:
        first, second = jax.random.split(key)
        gate = jax.random.bernoulli(first, self.zero, step.values.shape)
        return jnp.where(gate, 0, self.family._sample(second, step))

    def _mean(self, step: Observed) -> Array:
        return (1 - self.zero) * self.family._mean(step)

    def _cumulative(self, step: Observed) -> Float[Array, "2 D"]:
        past = jnp.stack([step.values > 0, step.values >= 0])
        return self.zero * past + (1 - self.zero) * jnp.nan_to_num(self.family._cumulative(step))

    def _others(self, data: Sequences) -> Sequences:
        """The data that the family reads: with the zeros missing."""

        def make() -> Sequences:
            rows = data._numbers()
            return data._with(_observations=np.where(rows == 0, np.nan, rows))

        return data._cached("not zero", make)

    def _inner(self) -> Family:
        return replace(self.family, _channels=self._channels)

    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        names, spread = self._column_names(data), self._inner().encoded(self._others(data)).spread
        require_resolved(names, spread.mean, spread.sd, "its zeros must stay where they are")
        return self

    def input_designs(self) -> list[Design]:
        return self.family.input_designs()

    def encoding_key(self, data: Sequences) -> Hashable:
        return super().encoding_key(data), self._inner().encoding_key(data)

    def _check_support(self, rows: Rows, data: Sequences) -> None:
        self.family._check_support(np.where(rows == 0, np.nan, rows), data)

    def _pack(self, rows: Rows, data: Sequences) -> Observed:
        own = self._inner().encoded(self._others(data)).observed
        return own._replace(values=data._layout.pack(rows, np.nan))

    def _response(self, data: Sequences, index: Any) -> np.ndarray:
        return self._inner()._response(self._others(data), index)

    def _spread(self, data: Sequences) -> Spread:
        return self._inner()._spread(self._others(data))

    def _features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        zeros = self.encoded(data).rows[index] == 0
        return np.concatenate([self._inner()._features(self._others(data), index), zeros], -1)

    def _start(self, data: Sequences, index: Index, weights: Shares, rng: Any) -> Values:
        rows = self.encoded(data).rows[index]
        zero = weighted_mean(np.where(np.isnan(rows), rows, rows == 0), weights)
        zero = (0.7 * zero + 0.3 * zero.mean(0)).clip(0.01, 0.95)
        own = self._shaped({"zero": zero}, weights.shape[1], data)
        return super()._start(data, index, weights, rng) | own

    def _scales(self, data: Sequences) -> Scales:
        return self._inner()._scales(self._others(data))

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        return super().default_priors(data) | self._inner().default_priors(self._others(data))

    def collapsed_states(self) -> Any:
        return self.family.collapsed_states()

    def describe(self) -> str:
        return f"zero-inflated {self.family.describe()}"
