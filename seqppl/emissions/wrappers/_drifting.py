"""Readings whose level wanders about each state's mean."""

from collections.abc import Hashable, Iterator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions import Distribution, LogNormal, Uniform, constraints

from seqppl.data._arrays import Arrays
from seqppl.data._sequences import Sequences
from seqppl.emissions._family import Family
from seqppl.emissions._fields import with_channel_axis
from seqppl.emissions._lags import lag_table, traced_lag_table
from seqppl.emissions._location import SEE_OBSERVATIONS
from seqppl.emissions._reading import (
    Encoded,
    Index,
    Source,
    array_module,
    data_columns,
)
from seqppl.emissions._sort_keys import SortKey
from seqppl.emissions._starts import known_sort_key, starting_values
from seqppl.emissions._steps import step_cdf, step_log_prob, step_log_tails, step_mean, step_sample
from seqppl.emissions._tails import Tails
from seqppl.emissions.families._gaussian import Gaussian
from seqppl.emissions.families._student import StudentT
from seqppl.emissions.wrappers._level import predicted
from seqppl.emissions.wrappers._wrapper import Wrapper
from seqppl.parameters._declaration import SHARPNESS, Parameter, Values, inline, parameter, static
from seqppl.parameters._given import require_shape, shown
from seqppl.parameters._origins import Held
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._paths import replace, with_values
from seqppl.parameters._precision import as_working_dtype
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import whole_number, within_memory

Lags = Float[Array, "L D"]
_MEMORY = 16
_USUAL_TIMESCALE = 20


class Drifting(Wrapper):
    """Readings whose level wanders slowly about each state's mean, so that a run of similar
    readings does not count as fresh evidence at each step.

    In the long run, a state's readings have the `mean` and `scale` of `family`. That is a
    `Gaussian` or a `StudentT`, and by default a Gaussian whose scale all states share.
    `noise_share` of their variance is fresh at each step. The rest is a level, whose
    autocorrelation falls by a factor of e in `timescale` steps. Both are numbers, or one for each
    channel. A reading is predicted from those of the last `memory` steps, by a Kalman filter.

    >>> Drifting(Gaussian([0, 3], 1), timescale=50, noise_share=0.2)
    Drifting(Gaussian(mean=[0.0, 3.0], scale=1.0), timescale=50.0, noise_share=0.2)
    """

    family: Family = inline()
    timescale: Float[Array, " *D"] = parameter(SHARPNESS, "channel")
    noise_share: Float[Array, " *D"] = parameter(constraints.unit_interval, "channel")
    memory: int = static()

    def __init__(
        self,
        family: Family | None = None,
        *,
        timescale: Any = None,
        noise_share: Any = None,
        memory: int = _MEMORY,
    ) -> None:
        if not isinstance(family, Gaussian | StudentT | None):
            raise TypeError(f"family must be a Gaussian or a StudentT, got {family!r}.")
        self.family = Gaussian(tied=True) if family is None else family
        self.timescale, self.noise_share = timescale, noise_share
        self.memory = whole_number("memory", memory)
        within_memory(f"A memory of {memory:,} steps", 16 * self.memory**2)

    def __repr__(self) -> str:
        parts = [repr(self.family), *shown(self._level_values())]
        if self.memory != _MEMORY:
            parts.append(f"memory={self.memory}")
        return f"Drifting({', '.join(parts)})"

    def describe(self) -> str:
        return f"drifting {self.family.describe()}"

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        """The slower the level, the less a reading says of the mean, so the longer its steps."""
        declared = super().declarations(data)
        if data is not None:
            span = np.minimum(self.timescale, data.layout.size)
            unit = declared["mean"].scale * np.sqrt(1 + 2 * (1 - self.noise_share) * span)
            declared["mean"] = declared["mean"]._replace(scale=unit)
        return declared

    def _level_values(self) -> Values:
        return {"timescale": self.timescale, "noise_share": self.noise_share}

    # The distribution at one step, whose inputs are the readings before it.

    def _after(self, lags: Lags) -> Family:
        """The family of the next reading, in each state."""
        carried, pull, variance = predicted(lags, self.timescale, self.noise_share)
        family = with_channel_axis(self.family)
        mean, scale = carried + pull * family.mean, family.scale * jnp.sqrt(variance)
        return with_values(family, {"mean": mean, "scale": scale})

    def log_prob(self, y: Float[Array, " D"], inputs: Lags) -> Float[Array, " K"]:
        return step_log_prob(self._after(inputs), y, None)

    def sample(self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Lags) -> Float[Array, " D"]:
        return step_sample(self._after(inputs), key, state, None, None)

    @shortcut("sample", "mean")
    def expected_value(self, inputs: Lags) -> Float[Array, "K D"]:
        return step_mean(self._after(inputs), None, None)

    @shortcut("sample")
    def cdf(self, y: Float[Array, " D"], inputs: Lags, strict: bool = False) -> Float[Array, "K D"]:
        return step_cdf(self._after(inputs), y, None, strict)

    @shortcut("log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Lags) -> Tails:
        return step_log_tails(self._after(inputs), y, None)

    def with_lags(self, inputs: Lags, y_before: Float[Array, " D"], inputs_before: Lags) -> Lags:
        shifted = jnp.concatenate([y_before[None], inputs_before[:-1]])
        return jnp.where(jnp.isnan(inputs), shifted, inputs)

    def num_lags(self) -> int:
        return self.memory

    def num_required_lags(self) -> int:
        return 0

    def scores_per_state(self) -> int:
        """The lags are the most that it holds, and all states share them."""
        mean = self.family.mean  # type: ignore[attr-defined]
        return 1 if mean is None else -(-self.memory * mean.size // len(mean) ** 2)

    # Reading data.

    def read(self, data: Source) -> Encoded:
        return self.family.read(data)

    def encode(self, y: Float[Any, "N D"], data: Source) -> Float[Any, "N L D"]:
        if isinstance(data, Arrays):
            return traced_lag_table(y, self.memory)
        return lag_table(y, data, data_columns(self, data), self.memory, self.observation_origin())

    def encoding_key(self, data: Sequences) -> Hashable:
        return type(self), self.family.encoding_key(data), self.memory

    def num_channels(self) -> int | None:
        widths = [len(x) for x in self._level_values().values() if x is not None and x.ndim]
        return widths[0] if widths else self.family.num_channels()

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        return self.family.axis_names()

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        channels = channels or self.num_channels()
        return self._holding(self.family.with_shapes(states, channels), channels)

    def adapted_to(self, states: int, data: Sequences) -> Self:
        return self._holding(self.family.adapted_to(states, data), len(data_columns(self, data)))

    def _holding(self, family: Family, channels: int | None) -> Self:
        """With `family`, and the level's values for each channel. A single one has no axis."""
        values = self._level_values()
        for name, x in values.items():
            if x is not None and channels:
                require_shape(f"emission.{name}", x, (channels,), ())
                each = array_module(x).broadcast_to(x, (channels,)).copy()
                values[name] = each if channels > 1 else each.reshape(())
        return replace(self, family=family, _channels=family.channel_names, **values)

    @shortcut(*SEE_OBSERVATIONS)
    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        family = self.family.with_origins(data, held)
        return self if family is self.family else replace(self, family=family)

    # Starting values, priors, and the order of the states.

    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        return self.family.cluster_features(data, index)

    def init(self, start: Start) -> Values:
        """The level starts faint, so that the states have the first claim on slow changes.

        From a strong level, a fit often ends with the same mean in every state.
        """
        channels = len(data_columns(self, start.data))
        ones = np.ones(channels if channels > 1 else ())
        level = {"timescale": _USUAL_TIMESCALE * ones, "noise_share": 0.98 * ones}
        return starting_values(self.family, start) | level

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        timescale = LogNormal(as_working_dtype(np.log(_USUAL_TIMESCALE)), as_working_dtype(2))
        share = Uniform(as_working_dtype(0), as_working_dtype(1))
        return self.family.default_priors(data) | {"timescale": timescale, "noise_share": share}

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        return known_sort_key(self.family)

    @shortcut("sort_key")
    def sort_keys(self) -> Iterator[SortKey]:
        return self.family.sort_keys()
