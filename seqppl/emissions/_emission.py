"""What a model asks of its emission."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree
from numpyro.distributions import Distribution

from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array, to_array
from seqppl.emissions._reading import (
    Encoded,
    Index,
    Observed,
    Rows,
    Shares,
    Weights,
    across,
)
from seqppl.parameters._declaration import Parameter, Scales, Values, host_only
from seqppl.parameters._origins import Held
from seqppl.parameters._part import Part
from seqppl.parameters._paths import replace, values_of
from seqppl.parameters._precision import compiled_form
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import counted, listing


class Emission(Part):
    """Every parameter has the states as its first axis."""

    _channels: tuple[Hashable, ...] | None = host_only(init=False)

    def __check_init__(self) -> None:
        for name in ("distribution", "guess"):
            if hasattr(type(self), name) and not hasattr(type(self), "_shortcuts"):
                raise TypeError(
                    f"{type(self).__name__} is built on families, and would never call its own "
                    f"{name}(). Override that in the family that it is given."
                )

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations()
        if data is None:
            return declared
        return self._scales(data).applied(declared, self.unused_entries())

    def init(self, start: Start) -> Values:
        """A starting value for each parameter, by path."""
        return self._start(start.data, start.rows, start.weights, start.rng)  # type: ignore[arg-type]

    @property
    def channel_names(self) -> tuple[Hashable, ...] | None:
        return self._channels

    # These run in compiled code, on all states and steps.

    @abstractmethod
    def _log_density(self, observed: Observed) -> Float[Array, "T K B"]: ...

    def scores_per_state(self) -> int:
        """The numbers that the density keeps for each step and state."""
        return 1

    def _statistics(self, observed: Observed, weights: Weights) -> Any:
        """Sums over the data, which add up across its parts, from which `_estimate` works."""
        return None

    def m_step(self, statistics: Any, current: Self) -> Values:
        """The best value of each parameter that has a closed form, given the rest of `current`."""
        return {
            name: current._estimate(name, statistics, self)
            for name, value in values_of(self).items()
            if self._has_estimate(name, np.ones(value.shape, bool))
        }

    def _estimate(self, name: str, statistics: Any, old: Self) -> Array:
        """The best value of one field given the others; NaN where there is no data to say.

        For a row of probabilities, the expected counts. `old` took the statistics.
        """
        raise NotImplementedError

    # These too, but on one state and one step.

    @abstractmethod
    def _sample(self, key: PRNGKeyArray, step: Observed) -> Float[Array, " D"]:
        """The missing channels, given those that the step has."""

    @abstractmethod
    def _mean(self, step: Observed) -> PyTree:
        """Likewise their expectation, in a form that can be averaged."""

    def typical_value(self, mean: PyTree) -> Float[Array, " D"]:
        """The observation that such an average stands for."""
        return mean

    @abstractmethod
    def _cumulative(self, step: Observed) -> Float[Array, "2 D"]:
        """Each channel's probability of lying below its value, and of not lying above."""

    def _carried(self, step: Observed, before: Observed) -> Observed:
        """The step with what it lacks of the past taken from the one before, which is complete."""
        return step

    # The rest run on the host.

    @abstractmethod
    def num_channels(self) -> int | None:
        """None while the parameters leave it open."""

    @abstractmethod
    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        """Each given value at its full shape."""

    @abstractmethod
    def _encode(self, data: Sequences) -> Rows: ...

    @abstractmethod
    def _features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        """Some rows as points to cluster."""

    @abstractmethod
    def _start(self, data: Sequences, index: Index, weights: Shares, rng: Any) -> Values:
        """Starting values from rows that have been shared out among the states."""

    @abstractmethod
    def _scales(self, data: Sequences) -> Scales: ...

    @abstractmethod
    def default_priors(self, data: Sequences) -> dict[str, Distribution]: ...

    @abstractmethod
    def sort_key(self) -> Float[np.ndarray, " K"] | None: ...

    @abstractmethod
    def with_origins(self, data: Sequences | None) -> Self:
        """With the origins that suit its values, and the inputs of `data`."""

    @abstractmethod
    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        """With the origins that suit `data`. Refuses a column that then stays unresolved."""

    @abstractmethod
    def observation_origin(self) -> Float[np.ndarray, " D"] | float:
        """What is subtracted from each channel before it is packed."""

    def _has_estimate(self, name: str, free: np.ndarray) -> bool:
        """Whether `_estimate` covers a field. If not, EM takes gradient steps."""
        return False

    def num_lags(self) -> int:
        """How many earlier observations a step depends on."""
        return 0

    def independent_parts(self) -> list[tuple["Emission", slice]]:
        """The emissions that it is a product of, each with its channels."""
        return [(self, slice(None))]

    def prepared_for_fit(self, data: Sequences) -> Self:
        self.require_fittable(data)
        return self

    def input_designs(self) -> list[Design]:
        """The inputs that it reads."""
        return []

    def channel_symbols(self) -> dict[int, tuple[Hashable, ...]]:
        """For each channel of symbols, what its codes stand for."""
        return {}

    def unused_entries(self) -> dict[str, np.ndarray]:
        return {}

    def canonical_form(
        self, values: Values, batch_axes: int, user_given: set[str], fixed: set[str]
    ) -> Values:
        return {}

    def collapsed_states(self) -> Any:
        """For each state, whether it has shrunk onto a point in a way that no floor shows."""
        return False

    def min_effective_observations(self) -> Any:
        """The number of steps that a state could fit exactly by chance."""
        return (self.num_channels() or 1) + 2

    def adapted_to(self, states: int, data: Sequences) -> Self:
        """With the channels of `data`, and its symbols and inputs if it reads any."""
        sized = self.with_shapes(states, len(self.data_columns(data)))
        return replace(sized, _channels=self._channels or data._channels)

    def require_fittable(self, data: Sequences) -> None:
        source, names = self.encoded(data), self._column_names(data)
        for d in np.flatnonzero(source.counts == 0)[:1]:
            raise ValueError(f"There is nothing to fit: every value of {names[d]!r} is missing.")

    def _column_names(self, data: Sequences) -> list[Hashable]:
        return [data._channel_names()[d] for d in self.data_columns(data)]

    def data_columns(self, data: Sequences) -> tuple[int, ...]:
        """Which column of the data each channel is. Where both have names, they go by name."""
        count, expected = data._cells().shape[1], self.num_channels()
        if not data._layout.size:
            return (0,) * (expected or count)
        if expected not in (None, count):
            shape = "(steps,)" if expected == 1 else f"(steps, {expected})"
            raise ValueError(
                f"The model has {counted(expected or 0, 'channel')}, so each sequence must have "
                f"shape {shape}, but the data has {counted(count, 'channel')}."
            )
        if not (self._channels and data._channels) or count == 1:
            return tuple(range(count))
        if set(self._channels) != set(data._channels):
            raise ValueError(
                f"The model was written for or fitted to the columns "
                f"{listing(self._channels)}, but the data has {listing(data._channels)}."
            )
        return tuple(map(data._channels.index, self._channels))

    def encoding_key(self, data: Sequences) -> Hashable:
        """Everything but the data that `_encode` and `_pack` depend on."""
        return type(self), self.data_columns(data)

    def _pack(self, rows: Rows, data: Sequences) -> Observed:
        return Observed(data._layout.pack(rows, np.nan))

    def encoded(self, data: Sequences) -> Encoded:
        def make() -> Encoded:
            rows, origin = self._encode(data), self.observation_origin()
            return Encoded(rows, self._pack(rows - origin if np.any(origin) else rows, data))

        return data._cached(("observations", self.encoding_key(data)), make)

    def is_discrete(self) -> bool:
        return False

    def decode(self, rows: Float[np.ndarray, "*n D"], drawn: bool = True) -> np.ndarray:
        """Rows as the user writes them: with symbols and, if they were drawn, whole numbers."""
        symbols = self.channel_symbols()
        if not symbols:
            return rows.astype(np.int64 if drawn and self.is_discrete() else float)
        if rows.shape[-1] == 1:
            return name_array(symbols[0])[rows.astype(int)]
        cells = rows.astype(float).astype(object)
        for d, names in symbols.items():
            cells[..., d] = name_array(names)[rows[..., d].astype(int)]
        return to_array(cells)

    def draw_observations(
        self, path: Int[np.ndarray, " N"], rng: np.random.Generator, blank: Sequences
    ) -> Any:
        """One observation from each state of `path`, for data that has none."""
        layout, key = blank._layout, jax.random.key(rng.integers(2**31))
        observed = self.encoded(blank).observed
        lanes = emitted(
            compiled_form(self), observed, layout.steps.first, layout.pack(path, 0), key
        )
        return self.decode(require_finite(layout.unpack(lanes)) + self.observation_origin())

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        names = self._channels or tuple(range(self.num_channels() or 1))
        return {"channel": names, "other_channel": names}


class Wrapper(Emission):
    """An emission that is built on a family, whose parameters go by their own names."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "family" or name not in (values := values_of(self)):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")
        return values[name]


def log_densities(emission: Emission, observed: Observed) -> Float[Array, "T K B"]:
    """Of each step in each state. A step that is missing gets 0."""
    return emission._log_density(observed)


def summed_statistics(emission: Emission, observed: Observed, weights: Weights) -> PyTree:
    """What the emission's M-step needs, added up over the steps."""
    return emission._statistics(observed, weights)


def state_means(emission: Emission, step: Observed) -> PyTree:
    """The expectation of one step in each state, with the states as the first axis."""
    return jax.vmap(lambda state: state._mean(step))(emission)


def state_cdfs(emission: Emission, step: Observed) -> Float[Array, "K 2 D"]:
    """In each state, each channel's probability of lying below its value, and of not above."""
    return jax.vmap(lambda state: state._cumulative(step))(emission)


def completed(
    emission: Emission,
    observed: Observed,
    first: Bool[Array, "T B"],
    fill: Callable[..., tuple[Float[Array, " D"], PyTree]],
    *more: Any,
) -> PyTree:
    """Run `fill` on every step. It gives values for later steps to build on, and a result."""
    if not emission.num_lags():
        return across(lambda *step: fill(*step)[1], observed, *more)

    def advance(before: Observed, now: tuple) -> tuple[Observed, PyTree]:
        own, opens, *rest = now
        own = own._replace(shared=observed.shared)
        carried = emission._carried(own, before._replace(shared=observed.shared))
        step = jax.tree.map(lambda a, b: jnp.where(opens, a, b), own[:2], carried[:2])
        values, result = fill(Observed(step[0], step[1], observed.shared), *rest)
        return Observed(jnp.where(jnp.isnan(own.values), values, own.values), step[1]), result

    def lane(steps: Observed, *rest: Any) -> PyTree:
        return lax.scan(advance, steps.mapped(lambda x: x[0]), (steps, *rest))[1]

    return jax.vmap(lane, -1, -1)(observed._replace(shared=None), first, *more)


@jax.jit
def emitted(
    emission: Emission,
    observed: Observed,
    first: Bool[Array, "T B"],
    path: Int[Array, "T B"],
    key: PRNGKeyArray,
) -> Float[Array, "T D B"]:
    def fill(step: Observed, state: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        values = jax.tree.map(lambda field: field[state], emission)._sample(key, step)
        return values, values

    return completed(emission, observed, first, fill, path, jax.random.split(key, path.shape))


def require_finite(rows: np.ndarray) -> np.ndarray:
    if not np.isfinite(rows).all():
        raise ValueError(
            "The model predicts values that are not finite. An autoregression may be explosive, a "
            "family may have no mean, or a Multinomial may need its trials."
        )
    return rows
