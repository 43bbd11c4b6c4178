"""A different family for each column."""

from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution

from seqppl.data._design import Design
from seqppl.data._sample import derived
from seqppl.data._sequences import Sequences
from seqppl.data._values import to_array
from seqppl.emissions._emission import Emission
from seqppl.emissions._reading import Index, Observed, Rows, Shares, Weights
from seqppl.parameters._declaration import (
    Parameter,
    Scales,
    Values,
    named_parts,
    static,
    with_own_axes,
)
from seqppl.parameters._given import distinct_names
from seqppl.parameters._origins import Held
from seqppl.parameters._paths import prefixed, replace, under
from seqppl.runtime._arguments import listing


class PerColumn(Emission):
    """An emission for each column, or tuple of columns. They are independent given the state.

    A parameter's path holds its column, as in `"emission.step.mean"`; the names of a tuple are
    joined by `_`. Data without names goes by position.

    >>> from seqppl.emissions import Gamma, VonMises
    >>> PerColumn({"step": Gamma([0.2, 3]), "angle": VonMises()})["step"]
    Gamma(mean=[0.2, 3.0])
    """

    _parts: tuple[Emission, ...] = named_parts()
    _names: tuple[str, ...] = static()
    _widths: tuple[int, ...] = static()

    def __init__(self, emissions: Mapping[Any, Emission]) -> None:
        if not isinstance(emissions, Mapping) or not all(
            isinstance(part, Emission) and not isinstance(part, PerColumn)
            for part in emissions.values()
        ):
            raise TypeError(f"Expected a dict such as {{'step': Gamma()}}, got {emissions!r:.80}.")
        groups = [key if isinstance(key, tuple) else (key,) for key in emissions]
        self._channels = distinct_names("The columns", [name for group in groups for name in group])
        self._names = distinct_names("The columns", ["_".join(map(str, x)) for x in groups])  # type: ignore[assignment]
        self._parts, self._widths = tuple(emissions.values()), tuple(map(len, groups))

    def __getitem__(self, column: Any) -> Any:
        name = "_".join(map(str, column if isinstance(column, tuple) else (column,)))
        if name not in self._names:
            raise KeyError(f"There is no {column!r}. The emissions are {listing(self._names)}.")
        return self._parts[self._names.index(name)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._names:
            raise AttributeError(f"PerColumn has no attribute {name!r}.")
        return self[name]

    def __repr__(self) -> str:
        keys = [(self._channels or self._names)[span] for span in self._spans()]
        items = zip(keys, self._parts, strict=True)
        return f"PerColumn({ ({key if len(key) > 1 else key[0]: part for key, part in items}) })"

    def _declared(self, path: str, declared: Parameter) -> Parameter:
        return with_own_axes(path.rpartition(".")[0], declared)

    def _spans(self) -> list[slice]:
        ends = np.cumsum(self._widths).tolist()
        return [slice(end - width, end) for end, width in zip(ends, self._widths, strict=True)]

    def _split(self, observed: Observed) -> Iterator[tuple[Emission, Observed]]:
        """Of lanes, or of one step."""
        values, by_step, shared = observed
        for i, span in enumerate(self._spans()):
            own = values[:, span] if values.ndim > 1 else values[span]
            yield self._parts[i], Observed(own, by_step[i], shared and shared[i])

    def _log_density(self, observed: Observed) -> Float[Array, "T K B"]:
        return sum(part._log_density(own) for part, own in self._split(observed))  # type: ignore[return-value]

    def scores_per_state(self) -> int:
        return max(part.scores_per_state() for part in self._parts)

    def _statistics(self, observed: Observed, weights: Weights) -> list[Any]:
        return [part._statistics(own, weights) for part, own in self._split(observed)]

    def _estimate(self, name: str, statistics: list[Any], old: Self) -> Array:
        column, _, field = name.rpartition(".")
        return self[column]._estimate(field, statistics[self._names.index(column)], old[column])

    def _sample(self, key: PRNGKeyArray, step: Observed) -> Float[Array, " D"]:
        parts = zip(self._split(step), jax.random.split(key, len(self._parts)), strict=True)
        return jnp.concatenate([part._sample(key, own) for (part, own), key in parts])

    def _mean(self, step: Observed) -> list[Any]:
        return [part._mean(own) for part, own in self._split(step)]

    def typical_value(self, mean: list[Any]) -> Float[Array, " D"]:
        return jnp.concatenate(
            [part.typical_value(x) for part, x in zip(self._parts, mean, strict=True)]
        )

    def _cumulative(self, step: Observed) -> Float[Array, "2 D"]:
        return jnp.concatenate([part._cumulative(own) for part, own in self._split(step)], 1)

    def _carried(self, step: Observed, before: Observed) -> Observed:
        pairs = zip(self._split(step), self._split(before), strict=True)
        return step._replace(
            by_step=[part._carried(own, old).by_step for (part, own), (_, old) in pairs]
        )

    def _each(self, data: Sequences) -> Iterator[tuple[str, Emission, Sequences]]:
        """Each emission, with its name and its own columns of the data."""

        columns, channels = self.data_columns(data), self._channels or ()
        for name, part, span in zip(self._names, self._parts, self._spans(), strict=True):
            key = columns[span], channels[span]
            yield (
                name,
                part,
                data._cached(("columns", key), partial(derived, data, partial(_only, *key))),
            )

    def _merged(self, each: Any) -> Values:
        pairs = zip(self._names, each, strict=True)
        return {path: x for name, own in pairs for path, x in prefixed(name, own).items()}

    def num_channels(self) -> int:
        return sum(self._widths)

    def data_columns(self, data: Sequences) -> tuple[int, ...]:
        columns, names = super().data_columns(data), self._channels or ()
        numbered = not data._channels and data._layout.size and set(names) == set(columns)
        return names if numbered else columns  # type: ignore[return-value]

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        parts = zip(self._parts, self._widths, strict=True)
        return replace(self, _parts=tuple(part.with_shapes(states, width) for part, width in parts))

    def adapted_to(self, states: int, data: Sequences) -> Self:
        return replace(
            self, _parts=tuple(part.adapted_to(states, own) for _, part, own in self._each(data))
        )

    def with_origins(self, data: Sequences | None) -> Self:
        if data is None:
            return replace(self, _parts=tuple(part.with_origins(data) for part in self._parts))
        return replace(
            self, _parts=tuple(part.with_origins(own) for _, part, own in self._each(data))
        )

    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        parts = (part.with_origins_for_fit(own, held.under(x)) for x, part, own in self._each(data))
        return replace(self, _parts=tuple(parts))

    def observation_origin(self) -> Float[np.ndarray, " D"] | float:
        each = [part.observation_origin() for part in self._parts]
        if not any(map(np.any, each)):
            return 0
        return np.concatenate(list(map(np.broadcast_to, each, self._widths)))

    def require_fittable(self, data: Sequences) -> None:
        for _, part, own in self._each(data):
            part.require_fittable(own)

    def encoding_key(self, data: Sequences) -> Hashable:
        return super().encoding_key(data), *(
            part.encoding_key(own) for _, part, own in self._each(data)
        )

    def _encode(self, data: Sequences) -> Rows:
        return np.hstack([part.encoded(own).rows for _, part, own in self._each(data)])

    def _pack(self, rows: Rows, data: Sequences) -> Observed:
        each = [part.encoded(own).observed for _, part, own in self._each(data)]
        values, by_step, shared = map(list, zip(*each, strict=True))
        return Observed(jax.device_put(np.concatenate(values, 1)), by_step, shared)

    def channel_symbols(self) -> dict[int, tuple[Hashable, ...]]:
        parts = zip(self._parts, self._spans(), strict=True)
        return {
            span.start: names for part, span in parts for names in part.channel_symbols().values()
        }

    def is_discrete(self) -> bool:
        return all(part.is_discrete() for part in self._parts)

    def _features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        return np.concatenate([part._features(own, index) for _, part, own in self._each(data)], -1)

    def _start(self, data: Sequences, index: Index, weights: Shares, rng: Any) -> Values:
        return self._merged(
            part._start(own, index, weights, rng) for _, part, own in self._each(data)
        )

    def _scales(self, data: Sequences) -> Scales:
        scales = Scales({}, {}, {})
        for name, part, own in self._each(data):
            scales = scales.including(part._scales(own).under(name))
        return scales

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        return self._merged(part.default_priors(own) for _, part, own in self._each(data))

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        return self._parts[0].sort_key()

    def _has_estimate(self, name: str, free: np.ndarray) -> bool:
        column, _, field = name.rpartition(".")
        return self[column]._has_estimate(field, free)

    def num_lags(self) -> int:
        return max(part.num_lags() for part in self._parts)

    def independent_parts(self) -> list[tuple[Emission, slice]]:
        return list(zip(self._parts, self._spans(), strict=True))

    def input_designs(self) -> list[Design]:
        return [design for part in self._parts for design in part.input_designs()]

    def unused_entries(self) -> dict[str, np.ndarray]:
        return self._merged(part.unused_entries() for part in self._parts)

    def canonical_form(
        self, values: Values, batch_axes: int, user_given: set[str], fixed: set[str]
    ) -> Values:
        return self._merged(
            part.canonical_form(
                under(name, values), batch_axes, under(name, user_given), under(name, fixed)
            )
            for name, part in zip(self._names, self._parts, strict=True)
        )

    def collapsed_states(self) -> Any:
        return sum(part.collapsed_states() for part in self._parts) > 0

    def min_effective_observations(self) -> Any:
        return np.max(
            np.broadcast_arrays(*(part.min_effective_observations() for part in self._parts)), 0
        )

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        return super().axis_names() | self._merged(part.axis_names() for part in self._parts)

    def describe(self) -> str:
        return " and ".join(part.describe() for part in self._parts)


def _only(columns: tuple[int, ...], names: tuple[Hashable, ...], data: Sequences) -> Sequences:
    cells, earlier = to_array(data._cells()[:, columns]), data._earlier
    earlier = None if earlier is None else earlier[..., columns]
    return data._with(_observations=cells, _channels=names, _earlier=earlier)
