"""Observations that are known only to lie within bounds."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace as replace_fields
from functools import partial
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int, PyTree
from numpyro.distributions import Distribution

from seqppl.data._arrays import Arrays
from seqppl.data._design import Design
from seqppl.data._sample import derived
from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.emissions._location import SEE_OBSERVATIONS
from seqppl.emissions._reading import (
    Encoded,
    Index,
    Shared,
    Source,
    array_module,
    columns_of,
    data_columns,
    read_once,
    refuse,
)
from seqppl.emissions._sort_keys import SortKey
from seqppl.emissions._starts import known_sort_key, starting_values
from seqppl.emissions._steps import encoded_inputs
from seqppl.emissions.wrappers import _censoring
from seqppl.emissions.wrappers._bounded import Bounded, Limits
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._given import shown
from seqppl.parameters._origins import Held
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._paths import replace
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import counted, one_of


class Censored(Bounded):
    """A draw from `family` that is sometimes known only to lie within bounds, which it may equal.

    `family` is any with a cdf, or a `Regression`, `Mixture` or `ZeroInflated` of one. Its fields
    keep their names. The data shows the censoring in one of three ways:

    - `lower` and `upper` are limits of detection: a number, one for each channel, or the name of an
      input. A value at or beyond a limit says only that.
    - With `flag`, there are two columns: the value, and a flag that is 0 or False if it is exact.
      Otherwise the truth is at most the value if `flag` is "left", and at least the value if it is
      "right". With "signed", -1 means left and 1 means right.
    - With `interval=True`, the two columns are a lower and an upper bound. They are equal for an
      exact value, and an open side is empty or infinite. With both sides open, a step is missing.

    Other functions treat censored values as follows.

    - Simulations and forecasts clip values to the limits of detection. With a flag or two bounds
      they give exact values, named after the first column, because the model does not say when
      censoring occurs.
    - `impute` fills missing steps in the same way. With `censored=True` it imputes true values, and
      replaces each censored value by its conditional mean, good to about three digits, or with
      `sample=True` by a draw. Flags and bounds then mark those values as exact.
    - `checks.residuals` gives a censored value a random rank within its bounds.
    - `checks.emission_fit` and `checks.predictive` compare the recorded values under limits of
      detection. Otherwise they first draw each censored value within its bounds.

    >>> import seqppl as sp
    >>> waits = Censored(sp.emissions.Exponential(rate=1), interval=True)
    >>> model = sp.HMM(1, waits, initial=[1], transition=[[1]])
    >>> round(model.log_likelihood([[[2, 2], [3, np.inf]]]), 3)
    -5.0
    """

    def __init__(
        self,
        family: Emission,
        lower: Any = None,
        upper: Any = None,
        *,
        flag: str | None = None,
        interval: bool = False,
    ) -> None:
        _censoring.require_cdf(family)
        if (lower is not None or upper is not None) + (flag is not None) + bool(interval) != 1:
            raise ValueError(
                "Censored needs exactly one of these: limits of detection as lower or upper, "
                'flag="left", "right" or "signed", or interval=True.'
            )
        if flag is not None:
            one_of("flag", flag, tuple(_censoring.FLAGS))
        self.family, self.flag, self.interval = family, flag, bool(interval)
        self.lower = _censoring.checked_limit("lower", lower)
        self.upper = _censoring.checked_limit("upper", upper)
        self._channels = None if self.auxiliary_channels() else family.channel_names
        if len(sizes := self._limit_sizes()) > 1:
            raise ValueError(f"lower and upper are for different numbers of channels: {sizes}.")
        numbers = isinstance(self.lower, tuple) and isinstance(self.upper, tuple)
        if numbers and np.greater_equal(self.lower, self.upper).any():  # type: ignore[arg-type]
            raise ValueError(f"lower must be below upper, got {lower!r} and {upper!r}.")

    def __repr__(self) -> str:
        limits = {"lower": self.lower, "upper": self.upper}
        limits = {k: np.squeeze(x) if isinstance(x, tuple) else x for k, x in limits.items()}  # type: ignore[misc]
        arguments = shown(limits | {"flag": self.flag, "interval": self.interval or None})
        return f"{type(self).__name__}({', '.join([repr(self.family), *arguments])})"

    def describe(self) -> str:
        return f"censored {self.family.describe()}"

    # Shapes.

    def _limit_sizes(self) -> set[int]:
        return {len(x) for x in (self.lower, self.upper) if isinstance(x, tuple)} - {1}

    def num_channels(self) -> int | None:
        if self.auxiliary_channels():
            return 2
        return max(self._limit_sizes(), default=self.family.num_channels())

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        if channels and self.auxiliary_channels() and channels != 2:
            raise ValueError(f"{self!r} reads two columns, got {channels}.")
        channels = 1 if self.auxiliary_channels() else channels or self.num_channels()
        if channels and self._limit_sizes() - {channels}:
            raise ValueError(
                f"{self!r} needs one limit, or one for each of {counted(channels, 'channel')}."
            )
        if (channels or 1) > 1:
            _censoring.require_independent(self.family)
        return replace(self, family=self.family.with_shapes(states, channels))

    def adapted_to(self, states: int, data: Sequences) -> Self:
        family = self.family.adapted_to(states, self._stand_ins(data))
        return replace(self, family=family, _channels=self._channels or data._channels)

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        return self.family.axis_names()

    def scores_per_state(self) -> int:
        return self.family.scores_per_state()

    def min_effective_observations(self) -> Any:
        return self.family.min_effective_observations()

    # Reading data.

    def input_designs(self) -> list[Design]:
        names = (x for x in (self.lower, self.upper) if isinstance(x, str))
        return [Design((name,)) for name in names] + self.family.input_designs()

    def _limits_in(self, data: Source) -> Limits:
        """In the user's units. Those of a family of counts are whole numbers."""

        def side(limit: Any, whole: str) -> Any:
            if limit is None:
                return None
            x = columns_of(data, Design((limit,))) if isinstance(limit, str) else np.array(limit)
            return getattr(array_module(x), whole)(x) if self.is_discrete() else x

        return Limits(None, side(self.lower, "floor"), side(self.upper, "ceil"))

    def _values(self, data: Source) -> Float[Any, "N C"]:
        """Values beyond a limit at that limit, open sides infinite, and missing steps all NaN."""
        columns = data_columns(self, data)
        rows = data.observations if isinstance(data, Arrays) else data.numbers()
        y, xp = rows[:, np.array(columns)], array_module(rows)  # type: ignore[index]
        if not self.auxiliary_channels():
            if len(columns) > 1:
                _censoring.require_independent(self.family)
            lower, upper = self._limits_in(data).sides()
            if isinstance(data, Sequences) and lower is not None and upper is not None:
                lows = np.broadcast_to(lower, y.shape)
                refuse(
                    lows >= upper, lows, data, "is a lower limit that is not below the upper one"
                )
            for limit in (lower, upper) if isinstance(data, Sequences) else ():
                y = y if limit is None else _censoring.at_limit(y, limit)
            return array_module((y, lower, upper)).clip(y, lower, upper)
        if isinstance(data, Sequences):
            named = data._with(
                _channels=data._channels and tuple(data._channels[d] for d in columns)
            )
            _censoring.check_columns(y, self.flag, self.is_discrete(), named)
        if self.flag:
            return xp.where(xp.isnan(y[:, :1]), np.nan, y)
        y = xp.where(xp.isnan(y), np.array([-np.inf, np.inf]), y)
        return xp.where((y[:, :1] == -np.inf) & (y[:, 1:] == np.inf), np.nan, y)

    def _settings(self, data: Sequences) -> Hashable:
        kinds = tuple(map(type, _censoring.layers(self)))
        return kinds, data_columns(self, data), self.lower, self.upper, self.flag, self.interval

    def _stand_ins(self, data: Sequences) -> Sequences:
        """The data as the family reads it on the host, with a value for each pair of bounds."""

        def change(chunk: Sequences) -> Sequences:
            low, high = self._bounds(self._values(chunk), self._limits_in(chunk))
            columns, names = data_columns(self, chunk)[: low.shape[1]], chunk._channels
            return chunk._with(
                _observations=_censoring.stand_ins(self.family, low, high),
                _channels=names and tuple(names[d] for d in columns),
            )

        return data.cached(("stand-ins", self._settings(data)), partial(derived, data, change))

    def read(self, data: Source) -> Encoded:
        values = self._values(data)
        if isinstance(data, Arrays):
            return Encoded(values)
        points = read_once(self.family, self._stand_ins(data)).rows
        return Encoded(values, points.repeat(2, 1) if self.auxiliary_channels() else None)

    def censored_cells(self, data: Sequences) -> Bool[np.ndarray, "N C"]:
        values = read_once(self, data).values
        return np.broadcast_to(np.less(*self._bounds(values, self._limits_in(data))), values.shape)

    def encode(self, y: Float[Any, "N C"], data: Source) -> PyTree:
        origin = self.family.observation_origin()
        limits = Limits(None, *(x if x is None else x - origin for x in self._limits_in(data)[1:]))
        points = self._density_points(*self._bounds(y, limits))
        own = (
            data._replace(observations=points)
            if isinstance(data, Arrays)
            else self._stand_ins(data)
        )
        sides = (x if x is None or x.ndim > 1 else Shared(x) for x in limits.sides())
        return Limits(encoded_inputs(self.family, points, own), *sides)

    def encoding_key(self, data: Sequences) -> Hashable:
        return self._settings(data), self.family.encoding_key(self._stand_ins(data))

    @shortcut(*SEE_OBSERVATIONS)
    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        family = self.family.with_origins(None if data is None else self._stand_ins(data), held)
        return self if family is self.family else replace(self, family=family)

    def observation_origin(self) -> Float[np.ndarray, " C"] | float:
        origin = self.family.observation_origin()
        return (
            origin * np.array([1, 0])
            if self.flag
            else origin * np.ones(2)
            if self.interval
            else origin
        )

    @shortcut("sample")
    def draw_observations(
        self, path: Int[np.ndarray, " N"], rng: np.random.Generator, blank: Sequences
    ) -> Any:
        """The limits are applied on the host, so that a censored value equals its limit exactly."""
        draws = np.asarray(self.family.draw_observations(path, rng, self._stand_ins(blank)))
        draws = draws if draws.ndim > 1 else draws[:, None]
        if self.auxiliary_channels():
            return np.hstack([draws, draws if self.interval else np.zeros_like(draws)])
        clipped = np.clip(draws.astype(float), *self._limits_in(blank).sides())
        return clipped.astype(np.int64) if self.is_discrete() else clipped

    # Starting values, priors and the order of the states are the family's.

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        return self.family.declarations(None if data is None else self._stand_ins(data))

    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        return self.family.cluster_features(self._stand_ins(data), index)

    def init(self, start: Start) -> Values:
        return starting_values(self.family, replace_fields(start, data=self._stand_ins(start.data)))

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        return self.family.default_priors(self._stand_ins(data))

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        return known_sort_key(self.family)

    @shortcut("sort_key")
    def sort_keys(self) -> Iterator[SortKey]:
        for key in self.family.sort_keys():
            yield key._replace(slopes=key.slopes and partial(self._on_stand_ins, key.slopes))

    def _on_stand_ins(self, function: Callable[[Sequences], Any], data: Sequences) -> Any:
        return function(self._stand_ins(data))
