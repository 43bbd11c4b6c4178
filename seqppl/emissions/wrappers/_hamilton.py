"""Hamilton's autoregression, in which each lag is measured from the mean of its own state."""

from collections.abc import Hashable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions import Distribution, Normal, constraints

from seqppl.data._arrays import Arrays
from seqppl.data._sequences import Sequences
from seqppl.emissions._family import Family
from seqppl.emissions._fields import tied_names, with_channel_axis
from seqppl.emissions._lags import lag_names, lag_table, traced_lag_table
from seqppl.emissions._location import SEE_OBSERVATIONS
from seqppl.emissions._reading import (
    Encoded,
    Index,
    Source,
    array_module,
    by_channel,
    data_columns,
    read_once,
)
from seqppl.emissions._starts import starting_values
from seqppl.emissions._steps import (
    one_state,
    step_cdf,
    step_log_prob,
    step_log_tails,
    step_mean,
    step_sample,
)
from seqppl.emissions._tails import Tails, unless
from seqppl.emissions.families._gaussian import Gaussian
from seqppl.emissions.families._multivariate import MultivariateGaussian
from seqppl.emissions.families._student import StudentT
from seqppl.emissions.wrappers import _regression_starts
from seqppl.emissions.wrappers._wrapper import Wrapper
from seqppl.parameters._declaration import Parameter, Values, host_only, inline, parameter, static
from seqppl.parameters._given import checked, require_shape, shown
from seqppl.parameters._origins import Held
from seqppl.parameters._overrides import is_overridden, shortcut
from seqppl.parameters._paths import replace, with_values
from seqppl.parameters._precision import as_working_dtype
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import whole_number

Lags = Float[Array, "L D"]
"""A step's inputs: the observations before it, the latest first. NaN is unknown."""


class Hamilton(Wrapper):
    """What `Autoregressive(order, form="hamilton")` gives. `family` holds the states' means."""

    family: Family = inline()
    weight: Float[Array, "K *D F"] = parameter(
        constraints.real, "state", "channel", "input", penalised=True
    )
    order: int = static()
    tied: tuple[str, ...] = static()
    _chooses_family: bool = host_only()
    """Whether the family is still to be chosen by the number of channels."""

    def __init__(
        self,
        order: int,
        family: Family | None = None,
        inputs: Any = False,
        *,
        intercept: Any = None,
        weight: Any = None,
        tied: Any = None,
    ) -> None:
        if not isinstance(family, Gaussian | MultivariateGaussian | StudentT | None):
            raise TypeError(
                f"family must be a Gaussian, MultivariateGaussian or StudentT, got {family!r}."
            )
        if intercept is not None:
            raise ValueError(
                "Hamilton's form has means and no intercept. Give them as Gaussian(mean=...)."
            )
        if inputs is not False and inputs is not None:
            raise ValueError(
                "Hamilton's form reads no inputs. Let them drive the transitions, in an IOHMM, or "
                'use form="intercept".'
            )
        self.order, self.weight = whole_number("order", order), checked("weight", weight)
        self.family = Gaussian(tied=True) if family is None else family
        self._chooses_family = family is None
        if weight is not None and not (self.weight.size and self.weight.shape[-1:]):
            raise ValueError(f"weight must have an axis of lags, got {weight!r}.")
        if tied is None:
            tied = () if weight is not None and self._has_state_axis() else "weight"
        self.tied = tied_names("weight" if tied is True else tied, ["weight"])

    def __repr__(self) -> str:
        arguments = {"form": "hamilton", "weight": self.weight, "tied": list(self.tied)}
        return f"Autoregressive({self.order}, {self.family!r}, {', '.join(shown(arguments))})"

    def describe(self) -> str:
        return f"{self.family.describe()} autoregression of order {self.order} in Hamilton's form"

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations(data)
        scale = None if data is None else np.broadcast_to(self._units(data), self.weight.shape)
        return declared | {"weight": declared["weight"]._replace(tied=len(self.tied), scale=scale)}

    # The distribution at one step. A step with an unknown lag is taken as given.

    def num_lags(self) -> int:
        return self.order

    def num_state_lags(self) -> int:
        return self.order

    def _effects(self, lags: Lags) -> Float[Array, "L K K D"]:
        """What each lag adds in each state, given the lag's own state. An unknown one adds 0."""
        mean = by_channel(self.family.mean)  # type: ignore[attr-defined]
        missing = jnp.isnan(lags)[:, None]
        deviations = jnp.where(missing, 0, jnp.where(missing, 0, lags[:, None]) - mean)
        weight = jnp.moveaxis(self.weight.reshape(*mean.shape, *lags.shape), 2, 0)
        return (weight[:, :, None] * deviations[:, None, :, None]).sum(-1)

    def _after(self, lags: Lags) -> Family:
        """The family of the next observation, with a "state" for each run of states."""
        family = with_channel_axis(self.family)
        mean, (states, width) = family.mean[:, None], family.mean.shape
        for effect in self._effects(lags):
            mean = (mean[:, :, None] + effect[:, None]).reshape(states, -1, width)
        family = jax.tree.map(lambda x: jnp.repeat(x, mean.shape[1], 0), family)
        return with_values(family, {"mean": mean.reshape(-1, width)})

    def _by_state(self, x: Array) -> Array:
        return x.reshape(*[len(self.weight)] * (1 + self.order), *x.shape[1:])

    @property
    def takes_many_steps(self) -> bool:
        """A subclass of the family might not move as a whole with its mean."""
        return not is_overridden(self.family, "distribution", "log_prob")

    def log_prob(self, y: Float[Array, "*steps D"], inputs: Array) -> Array:
        if self.takes_many_steps:
            densities = self._shifted_log_prob(y, jnp.where(jnp.isnan(inputs), 0, inputs))
        else:
            densities = step_log_prob(self._after(inputs), y, None)
        densities = jnp.where(jnp.isnan(inputs).any((-2, -1))[..., None], 0, densities)
        return densities.reshape(*y.shape[:-1], *[len(self.weight)] * (1 + self.order))

    def _shifted_log_prob(self, y: Array, lags: Array) -> Float[Array, "*steps J"]:
        """The lags move `y` in place of the means, which are then the same at every step."""
        if y.ndim == 3 and y.shape[1] == 1 < len(y):  # The second axis is the one that vectorises.
            return self._shifted_log_prob(y.swapaxes(0, 1), lags.swapaxes(0, 1)).swapaxes(0, 1)
        states, (order, width) = len(self.weight), lags.shape[-2:]
        weight = self.weight.reshape(states, width, -1)
        pull = (weight * lags.reshape(*y.shape[:-1], 1, 1, -1)).sum(-1)
        family = self._after(jnp.zeros((order, width), y.dtype))
        by_state = jax.tree.map(lambda x: x.reshape(states, -1, *x.shape[1:]), family)
        each = jax.vmap(partial(step_log_prob, inputs=None), (0, -2), -2)
        return each(by_state, y[..., None, :] - pull).reshape(*y.shape[:-1], -1)

    def sample(
        self, key: PRNGKeyArray, state: Int[Array, " 1+L"], inputs: Lags, given: Any = None
    ) -> Float[Array, " D"]:
        return step_sample(self.family_along(state, inputs), key, 0, None, given)

    def family_along(self, state: Int[Array, " 1+L"], lags: Lags) -> Family:
        """The family, of one state, after a run of states that is listed from the latest back."""
        family = one_state(with_channel_axis(self.family), state[0], keep_axis=True)
        effect = self._effects(lags)[np.arange(self.order), state[0], state[1:]].sum(0)
        return with_values(family, {"mean": family.mean + effect})

    @shortcut("sample", "mean")
    def expected_value(self, inputs: Lags, given: Any = None) -> Float[Array, "K *earlier D"]:
        return self._by_state(step_mean(self._after(inputs), None, given))

    @shortcut("sample")
    def cdf(self, y: Float[Array, " D"], inputs: Lags, strict: bool = False) -> Array:
        below = step_cdf(self._after(inputs), y, None, strict)
        return self._by_state(jnp.where(jnp.isnan(inputs).any(), jnp.nan, below))

    @shortcut("log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Lags) -> Tails:
        tails = unless(jnp.isnan(inputs).any(), step_log_tails(self._after(inputs), y, None))
        return self._by_state(tails[0]), self._by_state(tails[1])

    def with_lags(self, inputs: Lags, y_before: Float[Array, " D"], inputs_before: Lags) -> Lags:
        shifted = jnp.concatenate([y_before[None], inputs_before[:-1]])
        return jnp.where(jnp.isnan(inputs), shifted, inputs)

    def scores_per_state(self) -> int:
        return self.num_channels() or 1

    def min_effective_observations(self) -> Any:
        return super().min_effective_observations() + self.weight.shape[-1] * (not self.tied)

    # Reading data.

    def _lags(self, data: Sequences) -> Float[np.ndarray, "N L D"]:
        """In the user's units."""
        rows, columns = read_once(self.family, data).values, data_columns(self, data)
        make = partial(lag_table, rows, data, columns, self.order)
        return data.cached(("lag table", self.order, columns), make)

    def read(self, data: Source) -> Encoded:
        if isinstance(data, Arrays):
            return self.family.read(data)
        values, unknown = read_once(self.family, data).values, np.isnan(self._lags(data))
        return Encoded(values, np.where(unknown.any((1, 2))[:, None], np.nan, values))

    def encode(self, y: Float[Any, "N D"], data: Source) -> Float[Any, "N L D"]:
        if isinstance(data, Arrays):
            return traced_lag_table(y, self.order)
        return self._lags(data) - self.observation_origin()

    def encoding_key(self, data: Sequences) -> Hashable:
        return type(self), self.family.encoding_key(data), self.order

    @shortcut(*SEE_OBSERVATIONS)
    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        family = self.family.with_origins(data, held)
        return self if family is self.family else replace(self, family=family)

    # Shapes.

    def num_channels(self) -> int | None:
        if self.weight is None:
            return self.family.num_channels()
        return max(self.weight.shape[-1] // self.order, 1)

    def _has_state_axis(self) -> bool:
        return self.weight.ndim > (1 if self.num_channels() == 1 else 2)

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        names = self.family.axis_names()
        return names | {"input": lag_names(names["channel"], self.order)}

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        channels = channels or self.num_channels()
        family = self.family
        if self._chooses_family and (channels or 1) > 1 and family.mean is None:  # type: ignore[attr-defined]
            family = MultivariateGaussian(tied=True)
        weight = self.weight
        if weight is not None and channels:
            shared = (*[channels] * (channels > 1), self.order * channels)
            require_shape("emission.weight", weight, (states, *shared), shared)
            weight = array_module(weight).broadcast_to(weight, (states, *shared)).copy()
        return replace(self, family=family.with_shapes(states, channels), weight=weight)

    def adapted_to(self, states: int, data: Sequences) -> Self:
        sized = self.with_shapes(states, len(data_columns(self, data)))
        family = sized.family.adapted_to(states, data)
        return replace(sized, family=family, _channels=family.channel_names, _chooses_family=False)

    # Starting values and priors.

    def _units(self, data: Sequences) -> Float[np.ndarray, "*D F"]:
        """The size of each weight: its channel's sd, over that of the channel that it reads."""
        sd = read_once(self.family, data).spread.sd
        units = sd[:, None] / np.tile(sd, self.order)
        return units if len(sd) > 1 else units[0]

    def _scores(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        spread = read_once(self.family, data).spread
        scores = np.nan_to_num((self._lags(data)[index] - spread.mean) / spread.sd)
        return scores.reshape(*index.shape, -1)

    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        seen, scores = read_once(self, data).seen, partial(self._scores, data)
        return _regression_starts.cluster_features(self.family, data, index, seen, scores)

    def init(self, start: Start) -> Values:
        """Either the states or the lags may explain slow changes, and the starts try both."""
        data, values = start.data, starting_values(self.family, start)
        shape = start.states, *self._units(data).shape
        if self.weight is not None or start.attempt % 3 == 0:
            return values | {"weight": np.zeros(shape)}
        rows: Any = start.rows, start.weights, partial(self._scores, data)
        lines = _regression_starts.lines_by_state(self.family, data, *rows)
        sd = np.tile(read_once(self.family, data).spread.sd, self.order)
        weight = lines.pop("weight").reshape(shape) / sd
        del lines["intercept"]
        weight = np.broadcast_to(weight.mean(0), shape) if self.tied else weight
        return values | lines | {"weight": weight}

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        weight = Normal(as_working_dtype(0), as_working_dtype(self._units(data)))
        return self.family.default_priors(data) | {"weight": weight}
