"""`Family`: some fields, and the NumPyro distribution that they make."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from numpyro.distributions import Distribution, Normal, constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions import _circular
from seqppl.emissions._channels import aligned, channel_sum
from seqppl.emissions._emission import Emission
from seqppl.emissions._fields import (
    example_distribution,
    field_shapes,
    first_field,
    in_field_shapes,
    is_joint,
    support_of,
    tied_names,
    widths_of,
    with_channel_axis,
)
from seqppl.emissions._guesses import guessed, guessed_priors, response_spread, with_guessed_scales
from seqppl.emissions._location import (
    origin_for,
    origin_for_fit,
    with_origin,
)
from seqppl.emissions._reading import (
    Index,
    Rows,
    array_module,
    by_channel,
    moments,
    read_once,
    refuse,
)
from seqppl.emissions._sort_keys import SortKey, entry_keys
from seqppl.emissions._steps import one_state, step_cdf
from seqppl.emissions._tails import Tails, logs_of_cdf, tails_from_cdf
from seqppl.parameters._declaration import Parameter, Values, host_only
from seqppl.parameters._given import shown, spread_to, summing_to_one
from seqppl.parameters._origins import (
    Held,
    Origin,
    as_array,
)
from seqppl.parameters._overrides import is_overridden, shortcut
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._precision import as_working_dtype, is_traced
from seqppl.parameters._start import Start


class Family(Emission):
    """The short way to an emission of your own: its fields, their distribution, and a first guess.

    Fields are `[K]` for one channel and `[K, channels]` for several. The first is the one that a
    `Regression` predicts by default. `tied` names fields that all states share; True means all but
    the first.
    A distribution whose support is `constraints.circular` is one of angles.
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

    is_location: ClassVar[bool | None] = None
    """Whether the observations move with the first field. With None, that is tested."""

    # A family takes no `inputs=`, and its fields tell the number of states.
    inputs: ClassVar[Any] = None  # type: ignore[misc]
    _design: ClassVar[Any] = None  # type: ignore[misc]
    _state_count: ClassVar[Any] = None  # type: ignore[misc]

    @abstractmethod
    def distribution(self) -> Distribution:
        """The NumPyro distribution of the fields, whatever their shape."""

    @abstractmethod
    def guess(self, mean: Float[np.ndarray, "K D"], sd: Float[np.ndarray, "K D"]) -> Values:
        """A rough value for each field, from the mean and the sd of each state's observations."""

    def __post_init__(self) -> None:
        if not (fields := list(values_of(self))):
            raise TypeError("A family needs a field, with its type: `loc: float = parameter()`.")
        self.tied = tied_names(self.tied, fields)

    def __repr__(self) -> str:
        return shown_family(self)

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = {
            path: own._replace(
                # An angle has no bounds: a fit may carry it past π, and wraps it at the end.
                constraint=constraints.real
                if _circular.is_circle(own.constraint)
                else own.constraint,
                axes=own.axes or ("state", "channel"),
                tied=int(path in self.tied) or own.tied,
            )
            for path, own in super().declarations(data).items()
        }
        return declared if data is None else with_guessed_scales(self, declared, data)

    # The distribution at one step.

    @property
    def handles_missing(self) -> bool:
        """Independent channels may be missing one by one, but not those of a joint distribution."""
        return not (is_overridden(self, "distribution") and is_joint(self))

    takes_many_steps = handles_missing

    @property
    def is_circular(self) -> bool:
        """Whether the observations are angles in radians."""
        return is_overridden(self, "distribution") and _circular.has_circular_support(self)

    def distribution_at(self, inputs: Any) -> Distribution:
        """The distribution at a step, for a family with inputs such as a number of trials."""
        return self.distribution()

    def with_prediction(self, value: Array, complement: Array | None = None) -> Self:
        """With another first field. For a probability, `complement` is 1 - `value`, unrounded."""
        return with_values(self, {first_field(self)[0]: value})

    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        y = _circular.wrapped(y) if self.is_circular else y
        if y.ndim == 1 and (joint := with_channel_axis(self).distribution_at(inputs)).event_dim:
            return jnp.where(jnp.isnan(y).all(), 0, _safe_log_prob(joint, y))
        own, y, inputs = aligned(self, y, inputs)
        return channel_sum(_safe_log_prob(own.distribution_at(inputs), y), y)

    def sample(self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any = None) -> Array:
        return one_state(self, state).distribution_at(inputs).sample(key).reshape(-1)

    def expected_value(self, inputs: Any = None) -> PyTree:
        if self.is_circular:
            return _circular.expected_point(self, inputs)
        if is_overridden(self, "sample", "mean"):
            return super().expected_value(inputs)
        distribution = with_channel_axis(self).distribution_at(inputs)
        try:
            return jnp.broadcast_to(distribution.mean, distribution.shape())
        except NotImplementedError:
            return super().expected_value(inputs)

    def typical_value(self, mean: PyTree) -> Float[Array, " D"]:
        return jnp.arctan2(*mean) if self.is_circular else mean

    @shortcut("sample")
    def cdf(self, y: Float[Array, " D"], inputs: Any = None, strict: bool = False) -> Array:
        y = _circular.wrapped(y) if self.is_circular else y
        distribution = with_channel_axis(self).distribution_at(inputs)
        try:
            if distribution.event_dim:
                raise NotImplementedError
            if strict and self.is_discrete():
                return jnp.where(y > 0, distribution.cdf(y - 1), 0)
            return distribution.cdf(y)
        except NotImplementedError:
            return super().cdf(y, inputs, strict)

    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        if self.is_circular or (is_overridden(self, "distribution") and is_joint(self)):
            return logs_of_cdf(step_cdf(self, y, inputs, False))

        def of_entry(fields: Self, y: Array) -> tuple[Array, Array]:
            one = jax.tree.map(lambda x: x[None], fields)
            return tails_from_cdf(one, 0, y, inputs, lambda own: support_of(own, inputs))

        wide = jax.tree.map(lambda x: by_channel(x) + jnp.zeros(len(y)), self)
        return jax.vmap(jax.vmap(of_entry), (0, None))(wide, y)

    # The order of the states, starting values and priors.

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        """An angle's is its distance from 0, since π may come out as either end of the range."""
        key = super().sort_key()
        return np.abs(_circular.wrapped(key)) if key is not None and self.first_angle() else key

    def first_angle(self) -> str | None:
        """The name of the first field, if that is an angle."""
        angles = _circular.angle_fields(self)
        return angles[0] if angles and angles[0] == first_field(self)[0] else None

    def canonical_form(
        self, values: Values, batch_axes: int, user_given: set[str], fixed: set[str]
    ) -> Values:
        """Angles lie within ±π. Draws are kept together, around their own mean direction."""
        usual, draws = (
            super().canonical_form(values, batch_axes, user_given, fixed),
            range(batch_axes),
        )
        for name in (values.keys() - fixed).intersection(_circular.angle_fields(self)):
            centre = _circular.mean_direction(values[name], tuple(draws))
            usual[name] = _circular.wrapped(values[name], centre)
        return usual

    @shortcut("sort_key")
    def sort_keys(self) -> Iterator[SortKey]:
        return entry_keys(self, self.first_angle())

    def response_values(self, data: Sequences, index: Any) -> Float[np.ndarray, "*n C"]:
        """In some rows, the numbers that the first field is the mean of, such as their logs.

        Angles are unwrapped around their mean direction.
        """
        rows = read_once(self, data).rows
        if self.is_circular:
            return _circular.wrapped(rows[index], _circular.mean_direction(rows))
        return rows[index]

    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        if self.is_circular:
            angles = read_once(self, data).rows[index]
            return np.nan_to_num(np.concatenate([np.sin(angles), np.cos(angles)], -1))
        spread = response_spread(self, data)
        return np.nan_to_num((self.response_values(data, index) - spread.mean) / spread.sd)

    def init(self, start: Start) -> Values:
        data, rows = start.data, self.response_values(start.data, start.rows)
        weights: Any = start.weights
        if self.is_circular:
            guess = guessed(self, *_circular.circular_moments(rows, weights))
        else:
            guess = guessed(self, *moments(rows, weights, response_spread(self, data)))
        return in_field_shapes(self, guess, start.states, data)

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        """That of an angle is nearly flat on the circle."""
        flat = Normal(as_working_dtype(0), as_working_dtype(np.pi))
        angles = dict.fromkeys(_circular.angle_fields(self), flat)
        return guessed_priors(self, response_spread(self, data)) | angles

    # Reading data.

    def is_discrete(self) -> bool:
        return example_distribution(self).is_discrete

    def has_exact_cdf(self) -> bool:
        if is_overridden(self, "cdf", "log_tails") or not is_overridden(self, "distribution"):
            return super().has_exact_cdf()
        if is_joint(self):
            return False
        try:
            jax.eval_shape(lambda: example_distribution(self).cdf(np.ones(2)))
        except NotImplementedError:
            return False
        return super().has_exact_cdf()

    def circular_channels(self) -> tuple[int, ...]:
        return tuple(range(self.num_channels() or 1)) if self.is_circular else ()

    def num_channels(self) -> int | None:
        values = values_of(self).values()
        widths = [x.shape[1] for x in values if x is not None and x.ndim > 1]
        return widths[0] if widths else None if any(x is None for x in values) else 1

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        shapes, given = field_shapes(self, states, channels or self.num_channels()), values_of(self)
        for name, declared in self.declarations().items():
            if given[name] is not None:
                given[name] = spread_to(f"emission.{name}", given[name], shapes[name])
                if declared.constraint is constraints.simplex:
                    given[name] = summing_to_one(f"emission.{name}", given[name])
        return with_values(self, given)

    def check_support(self, rows: Rows, data: Sequences) -> None:
        if self.is_circular:
            return _circular.require_radians(type(self).__name__, rows, data)
        distribution, missing = example_distribution(self, rows.shape[1]), np.isnan(rows)
        if constraints.is_dependent(type(distribution).support) or not len(rows):
            return
        missing = missing | missing.any(1, keepdims=True) if distribution.event_dim else missing
        inside = np.asarray(distribution.support(rows)).reshape(len(rows), -1)
        reason = f"is outside the support of {type(self).__name__}, {distribution.support}. "
        refuse(~inside & ~missing, rows, data, reason + "Gaussian takes any number")

    def encoding_key(self, data: Sequences) -> Hashable:
        return super().encoding_key(data), self._origin

    # Origins.

    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        if data is not None and held is not None:
            return with_origin(self, origin_for_fit(self, data, held))
        name, declared = first_field(self)
        if declared.constraint is not constraints.real or is_traced(self):
            return self
        centres = by_channel(values_of(self)[name])
        return with_origin(self, origin_for(self, centres, widths_of(self)))

    def observation_origin(self) -> Float[np.ndarray, " D"] | float:
        return as_array(self._origin)

    def from_origins(self, values: Values, sign: int) -> Values:
        if self._origin is None or (value := values.get(name := first_field(self)[0])) is None:
            return {}
        return {name: array_module(value).asarray(value, float) - sign * as_array(self._origin)}


def _safe_log_prob(distribution: Distribution, y: Array) -> Array:
    """`-inf` outside the support and at NaN, with a finite gradient there."""
    support, axes = distribution.support, tuple(range(-distribution.event_dim, 0))
    inside = support(y) & ~jnp.isnan(y).any(axes)
    safe = jnp.where(jnp.expand_dims(inside, axes), y, support.feasible_like(y))
    return jnp.where(inside, distribution.log_prob(safe), -jnp.inf)


def shown_family(family: Family, **settings: Any) -> str:
    """The call that would build the family."""
    arguments = values_of(family) | settings | {"tied": list(family.tied) or None}
    return f"{type(family).__name__}({', '.join(shown(arguments))})"


def require_family(name: str, family: Any) -> None:
    if not isinstance(family, Family):
        advice = " Censored goes on the outside, as in Censored(Regression(Gaussian()), lower=0)."
        raise TypeError(
            f"{name} must be a family such as Gaussian() or Poisson(), got {family!r}."
            + advice * (isinstance(family, Emission) and hasattr(family, "interval"))
        )
