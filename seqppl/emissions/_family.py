"""`Family`: some fields, and the NumPyro distribution that they make."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from functools import reduce
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.emissions._guesses import guessed, guessed_priors, guessed_scales
from seqppl.emissions._location import is_location_family
from seqppl.emissions._overrides import SHORTCUTS, Shortcuts, drop_shortcuts, is_overridden
from seqppl.emissions._reading import (
    Index,
    Observed,
    Rows,
    Shares,
    Spread,
    across,
    by_channel,
    moments,
    refuse,
    spread_of,
)
from seqppl.parameters._declaration import Parameter, Scales, Values, host_only
from seqppl.parameters._given import checked, shown, spread_to, summing_to_one
from seqppl.parameters._origins import (
    Held,
    Origin,
    as_array,
    can_move,
    origins_for,
    origins_of,
    require_moderate,
    require_resolved,
)
from seqppl.parameters._paths import replace, values_of, with_values
from seqppl.runtime._arguments import listing

_DRAWS = 2000  # For a distribution that lacks a formula for its mean or its cdf.
_SHARPEST = 1e6


class Family(Emission):
    """The base of an emission of your own: its fields, their distribution, and a first guess.

    Fields are `[K]` for one channel and `[K, channels]` for several. The first is the one that a
    `Regression` predicts. `tied` names fields that all states share; True means all but the first.
    A subclass of a built-in family may override `distribution` and `guess` too.

    >>> from numpyro import distributions
    >>> from seqppl import parameter
    >>> class Laplace(Family):
    ...     loc: float = parameter(constraints.real)
    ...     scale: float = parameter(constraints.positive)
    ...     def distribution(self):
    ...         return distributions.Laplace(self.loc, self.scale)
    ...     def guess(self, mean, sd):
    ...         return {"loc": mean, "scale": sd}
    >>> Laplace([0, 5], tied="scale")
    Laplace(loc=[0.0, 5.0], tied=['scale'])
    """

    tied: Any = eqx.field(static=True, default=(), kw_only=True)
    _origin: Origin = host_only(init=False)

    _closed_form: ClassVar[bool] = False
    _entrywise: ClassVar[bool] = True
    """Whether `_estimate` is still the best value when some of a state's entries are fixed."""
    _pooled: ClassVar[str | None] = None
    """The field whose `_estimate` holds when it is tied."""
    _sharp: ClassVar[str | None] = None
    """The field that grows without bound when a state shrinks onto a point."""
    _shortcuts: ClassVar[Shortcuts] = SHORTCUTS

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        drop_shortcuts(cls, cls._shortcuts, Family)

    @abstractmethod
    def distribution(self) -> Distribution:
        """The NumPyro distribution of the fields, whatever their shape."""

    @abstractmethod
    def guess(self, mean: Float[np.ndarray, "K D"], sd: Float[np.ndarray, "K D"]) -> Values:
        """A rough value for each field, from the mean and the sd of each state's observations."""

    def __post_init__(self) -> None:
        tied, self.tied = self.tied, ()
        if not (declared := self.declarations()):
            raise TypeError("A family needs a field, with its type: `loc: float = parameter()`.")
        for name, field in type(self).__dataclass_fields__.items():
            if "parameter" in field.metadata:
                setattr(self, name, checked(name, getattr(self, name), declared[name].constraint))
        self.tied = tied_names(tied, list(declared))

    def __repr__(self) -> str:
        arguments = values_of(self) | self._settings() | {"tied": list(self.tied) or None}
        return f"{type(self).__name__}({', '.join(shown(arguments))})"

    def _settings(self) -> Values:
        return {}

    def _declared(self, path: str, declared: Parameter) -> Parameter:
        axes = declared.axes or ("state", "channel")
        declared = declared._replace(axes=axes, tied=int(path in self.tied) or declared.tied)
        if self._closed_form:
            return declared._replace(separable=self._entrywise or (0,))
        return declared

    # Compiled.

    def _distribution_at(self, by_step: Any) -> Distribution:
        """Given what the family has packed for the step."""
        return self.distribution()

    def _log_prob(self, y: Array, by_step: Any = None) -> Array:
        """Channel by channel, in any shape that broadcasts with the fields. Anything at NaN."""
        distribution = self._distribution_at(by_step)
        support, axes = distribution.support, tuple(range(-distribution.event_dim, 0))
        inside = support(y) & ~jnp.isnan(y).any(axes)
        safe = jnp.where(jnp.expand_dims(inside, axes), y, support.feasible_like(y))
        return jnp.where(inside, distribution.log_prob(safe), -jnp.inf)

    def log_prob(self, y: Float[Array, " D"], inputs: Any = None) -> Float[Array, " K"]:
        wide = jax.tree.map(lambda x: x if x.ndim > 1 else x[:, None], self)
        return wide._log_prob(y, inputs).sum(1)

    def _log_density(self, observed: Observed) -> Float[Array, "T K B"]:
        wide = jax.tree.map(lambda x: x if x.ndim > 1 else x[:, None], self)
        if wide._joint():
            density = across(lambda step: wide._log_prob(step.values, step.by_step), observed)
            return jnp.where(jnp.isnan(observed.values[:, :1]), 0, density)
        y, by_step, _ = observed.mapped(lambda x: x[:, None])
        terms = jax.tree.map(lambda x: x[..., None], wide)._log_prob(y, by_step)
        return jnp.where(jnp.isnan(y), 0, terms).sum(2)

    def _joint(self) -> bool:
        """Whether the distribution is of all channels at once."""
        return self.distribution().event_dim > 0

    def _led_by(self, value: Array, rest: Array | None = None) -> Self:
        """With another first field. For a probability, `rest` is 1 - `value` in full precision."""
        return with_values(self, {self._first()[0]: value})

    def _sample(self, key: PRNGKeyArray, step: Observed) -> Float[Array, " D"]:
        draw = self._distribution_at(step.by_step).sample(key)
        return jnp.reshape(draw, step.values.shape).astype(step.values.dtype)

    def _mean(self, step: Observed) -> Any:
        try:
            return jnp.reshape(self._distribution_at(step.by_step).mean, step.values.shape)
        except NotImplementedError:
            return self._many(step).mean(0)

    def _cdf(self, y: Array, by_step: Any) -> Array:
        if self._joint():
            raise NotImplementedError
        return self._distribution_at(by_step).cdf(y)

    def _cumulative(self, step: Observed) -> Float[Array, "2 D"]:
        y = step.values
        try:
            upper = self._cdf(y, step.by_step)
            if not self.is_discrete():
                return jnp.stack([upper, upper])
            return jnp.stack([jnp.where(y > 0, self._cdf(y - 1, step.by_step), 0), upper])
        except NotImplementedError:
            draws = self._many(step)
            return jnp.stack([(draws < y).sum(0), (draws <= y).sum(0) + 1]) / (_DRAWS + 1)

    def _many(self, step: Observed) -> Float[Array, "n D"]:
        keys = jax.random.split(jax.random.key(0), _DRAWS)
        return jax.vmap(self._sample, (0, None))(keys, step)

    # On the host.

    def _first(self) -> tuple[str, Parameter]:
        return next(iter(self.declarations().items()))

    def _example(self, channels: int = 2) -> Self:
        """One state with values that are valid, to ask about the distribution."""
        ones = np.ones((1, channels))

        def valid(constraint: constraints.Constraint) -> Any:
            if constraint is constraints.positive_definite:
                return np.eye(channels)[None]
            return ones if constraint is constraints.real else constraint.feasible_like(ones)

        return with_values(self, {p: valid(x.constraint) for p, x in self.declarations().items()})

    def _is_location_family(self) -> bool:
        return is_location_family(self)

    def _widths(self) -> Float[np.ndarray, "#K #D"]:
        """Roughly how far each state's observations stray: the least of its positive fields."""
        positive = [
            p for p, x in self.declarations().items() if x.constraint is constraints.positive
        ]
        scales = [by_channel(getattr(self, name)) for name in positive]
        return reduce(np.minimum, scales) if scales else np.ones((1, 1))

    def with_origins(self, data: Sequences | None) -> Self:
        name, declared = self._first()
        if declared.constraint is not constraints.real:
            return self
        return self._centred_on(by_channel(getattr(self, name)), self._widths())

    def _centred_on(self, centres: Float[np.ndarray, "n D"], widths: np.ndarray) -> Self:
        origin = origins_for(centres, widths)
        origin = origin if origin and self._is_location_family() else None
        return self if origin == self._origin else replace(self, _origin=origin)

    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        source, (name, declared) = self.encoded(data), self._first()
        if is_overridden(type(self), "distribution"):  # Its gradient may square a scale.
            require_moderate(self._column_names(data), source.spread.sd, 0.4, self.describe())
        origin = origins_of(source.rows) if declared.constraint is constraints.real else None
        if origin and self._is_location_family():
            if can_move(held.priors.get(name), np.array(origin)):
                return replace(self, _origin=origin)
            reason = "only a prior with a location, or with bounds near the data, can move with it"
        else:
            reason = f"a {self.describe()} changes its shape as it moves"
        require_resolved(self._column_names(data), source.spread.mean, source.spread.sd, reason)
        return replace(self, _origin=None)

    def observation_origin(self) -> Float[np.ndarray, " D"] | float:
        return as_array(self._origin)

    def _shifted(self, values: Values, sign: int) -> Values:
        if values.get(name := self._first()[0]) is None:
            return {}
        return {name: np.asarray(values[name], float) - sign * as_array(self._origin)}

    def encoding_key(self, data: Sequences) -> Hashable:
        return super().encoding_key(data), self._origin

    def is_discrete(self) -> bool:
        return self._example().distribution().is_discrete

    def _has_estimate(self, name: str, free: np.ndarray) -> bool:
        by_state = free.reshape(len(free), -1)
        whole = self._entrywise or (by_state.all(1) == by_state.any(1)).all()
        return self._closed_form and whole and (name not in self.tied or name == self._pooled)

    def num_channels(self) -> int | None:
        values = values_of(self).values()
        widths = [x.shape[1] for x in values if x is not None and x.ndim > 1]
        return widths[0] if widths else None if any(x is None for x in values) else 1

    def _shapes(self, states: int, channels: int | None) -> dict[str, tuple[int, ...]]:
        wide = any(x is not None and x.ndim > 1 for x in values_of(self).values())
        shape = (states, channels) if channels and (wide or channels > 1) else (states,)
        return dict.fromkeys(self.declarations(), shape)

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        shapes, given = self._shapes(states, channels or self.num_channels()), values_of(self)
        for name, declared in self.declarations().items():
            if given[name] is not None:
                given[name] = spread_to(f"emission.{name}", given[name], shapes[name])
                if declared.constraint is constraints.simplex:
                    given[name] = summing_to_one(f"emission.{name}", given[name])
        return with_values(self, given)

    def _encode(self, data: Sequences) -> Rows:
        rows = data._numbers()
        limit = np.finfo(jax.dtypes.canonicalize_dtype(float)).max
        refuse(np.abs(rows) > limit, rows, data, "is infinite or too large. A missing value is NaN")
        self._check_support(rows, data)
        return rows[:, self.data_columns(data)]

    def _check_support(self, rows: Rows, data: Sequences) -> None:
        """Refuse numbers that the family cannot emit, whatever its parameters."""
        example, missing, name = self._example(rows.shape[1]), np.isnan(rows), type(self).__name__
        if example._joint():
            partial = ~missing & missing.any(1, keepdims=True)
            refuse(partial, rows, data, f"is beside a missing value. {name} needs all or none")
        distribution = example.distribution()
        if not constraints.is_dependent(type(distribution).support):
            inside = np.asarray(distribution.support(rows)).reshape(
                len(rows), -1 if len(rows) else 1
            )
            reason = f"is outside the support of {name}, {distribution.support}. "
            refuse(~inside & ~missing, rows, data, reason + "Gaussian takes any number")

    def _response(self, data: Sequences, index: Any) -> Float[np.ndarray, "*n C"]:
        """In some rows, the numbers that the first field is the mean of."""
        return self.encoded(data).rows[index]

    def _spread(self, data: Sequences) -> Spread:
        """Of the response."""
        if type(self)._response is Family._response:
            return self.encoded(data).spread
        key = "spread", self.encoding_key(data)
        return data._cached(key, lambda: spread_of(self._response(data, slice(None))))

    def _features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        spread = self._spread(data)
        return np.nan_to_num((self._response(data, index) - spread.mean) / spread.sd)

    def _start(self, data: Sequences, index: Index, weights: Shares, rng: Any) -> Values:
        guess = guessed(self, *moments(self._response(data, index), weights, self._spread(data)))
        return self._shaped(guess, weights.shape[1], data)

    def _shaped(self, values: Values, states: int, data: Sequences) -> Values:
        shapes = self._shapes(states, len(self.data_columns(data)))
        return {name: value.reshape(shapes[name]) for name, value in values.items()}

    def _scales(self, data: Sequences) -> Scales:
        return guessed_scales(self, self._spread(data))

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        return guessed_priors(self, self._spread(data))

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        first = next(iter(values_of(self).values()))
        return None if first is None else by_channel(first)[:, 0]

    def collapsed_states(self) -> Any:
        return self._sharp is not None and (by_channel(getattr(self, self._sharp)) > _SHARPEST).any(
            1
        )


def tied_names(tied: Any, fields: list[str]) -> tuple[str, ...]:
    if isinstance(tied, bool) or tied is None:
        return tuple(fields[1:]) if tied else ()
    names = tuple(tied) if isinstance(tied, Iterable) and not isinstance(tied, str) else (tied,)
    for name in names:
        if name not in fields:
            raise ValueError(f"tied names {name!r}, but the fields are {listing(fields)}.")
    return names


def require_family(name: str, family: Any) -> None:
    if not isinstance(family, Family):
        raise TypeError(f"{name} must be a family such as Gaussian() or Poisson(), got {family!r}.")
