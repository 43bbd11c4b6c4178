"""A different emission for each column."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace as replace_fields
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree
from numpyro.distributions import Distribution

from seqppl.data._arrays import Arrays
from seqppl.data._design import Design
from seqppl.data._sample import derived
from seqppl.data._sequences import Sequences
from seqppl.data._values import to_array
from seqppl.emissions import _steps
from seqppl.emissions._emission import Emission
from seqppl.emissions._location import SEE_OBSERVATIONS
from seqppl.emissions._reading import Encoded, Index, Source, array_module, data_columns, read_once
from seqppl.emissions._sort_keys import SortKey
from seqppl.emissions._starts import known_sort_key, starting_values
from seqppl.emissions._tails import Tails
from seqppl.emissions.wrappers._wrapper import Composite
from seqppl.parameters._declaration import Parameter, Values, named_parts, static, with_own_axes
from seqppl.parameters._given import distinct_names
from seqppl.parameters._origins import Held
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._paths import prefixed, replace
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import listing


class PerColumn(Composite):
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

    handles_missing: ClassVar[bool] = True
    takes_many_steps: ClassVar[bool] = True

    def __init__(self, emissions: Mapping[Any, Emission]) -> None:
        if not isinstance(emissions, Mapping) or not all(
            isinstance(part, Emission) and not isinstance(part, PerColumn)
            for part in emissions.values()
        ):
            raise TypeError(f"Expected a dict such as {{'step': Gamma()}}, got {emissions!r:.80}.")
        for key in (key for key, part in emissions.items() if part.num_state_lags()):
            raise ValueError(
                f"The emission of {key!r} reads earlier states, so it cannot be one of several. "
                "Give it all the channels."
            )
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
        items = [((self._channels or self._names)[span], x) for x, span in self.independent_parts()]
        return f"PerColumn({ ({key if len(key) > 1 else key[0]: part for key, part in items}) })"

    def describe(self) -> str:
        return " and ".join(part.describe() for part in self._parts)

    def independent_parts(self) -> list[tuple[Emission, slice]]:
        ends = np.cumsum(self._widths).tolist()
        return list(zip(self._parts, map(slice, [0, *ends], ends), strict=True))

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        return {
            f"{name}.{path}": with_own_axes(name, declared.under(f"{name}.".__add__))
            for name, (part, own) in zip(self._names, self._with_data(data), strict=True)
            for path, declared in part.declarations(own).items()
        }

    def _merged(self, each: Iterable[Values]) -> Values:
        """From each part's paths to its own."""
        pairs = zip(self._names, each, strict=True)
        return {path: x for name, own in pairs for path, x in prefixed(name, own).items()}

    # The distribution at one step. `inputs` has an entry for each part.

    def _at_step(self, y: Array | None, inputs: Any) -> list[tuple[Emission, Any, Any]]:
        """Each part, with its own channels of `y` and its own inputs."""
        parts = zip(self.independent_parts(), inputs or [None] * len(self._parts), strict=True)
        return [(part, None if y is None else y[..., span], own) for (part, span), own in parts]

    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        return sum(_steps.step_log_prob(*each) for each in self._at_step(y, inputs))  # type: ignore[return-value]

    def sample(
        self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any = None, given: Any = None
    ) -> Float[Array, " D"]:
        parts = zip(
            self._at_step(given, inputs), jax.random.split(key, len(self._parts)), strict=True
        )
        return jnp.concatenate(
            [_steps.step_sample(part, key, state, own, y) for (part, y, own), key in parts]
        )

    @shortcut("sample", "mean")
    def expected_value(self, inputs: Any = None, given: Any = None) -> list[PyTree]:
        return [_steps.step_mean(part, own, y) for part, y, own in self._at_step(given, inputs)]

    @shortcut("sample", "mean")
    def typical_value(self, mean: list[PyTree]) -> Float[Array, " D"]:
        pairs = zip(self._parts, mean, strict=True)
        return jnp.concatenate([part.typical_value(own) for part, own in pairs])

    @shortcut("sample")
    def cdf(self, y: Float[Array, " D"], inputs: Any = None, strict: bool = False) -> Array:
        return jnp.hstack([_steps.step_cdf(*each, strict) for each in self._at_step(y, inputs)])

    @shortcut("cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        lower, upper = zip(
            *(_steps.step_log_tails(*x) for x in self._at_step(y, inputs)), strict=True
        )
        return jnp.hstack(lower), jnp.hstack(upper)

    def statistics(self, y: Array, weights: Array, inputs: Any = None) -> list[PyTree]:
        return self._statistics(y, weights, inputs)

    def total_statistics(self, y: Array, weights: Array, inputs: Any = None) -> list[PyTree]:
        return self._statistics(y, weights, inputs)

    def _statistics(self, y: Array, weights: Array, inputs: Any) -> list[PyTree]:
        parts = self._at_step(y, inputs)
        return [_steps.step_statistics(part, y, weights, own) for part, y, own in parts]

    def m_step(self, statistics: list[PyTree], current: Self) -> Values:
        parts = zip(self._parts, statistics, current._parts, strict=True)
        return self._merged(part.m_step(own, newest) for part, own, newest in parts)

    def with_lags(self, inputs: Any, y_before: Float[Array, " D"], inputs_before: Any) -> Any:
        parts = zip(self._at_step(y_before, inputs_before), inputs, strict=True)
        return [_steps.following_inputs(part, own, y, before) for (part, y, before), own in parts]

    # Reading data.

    def _with_data(self, data: Any) -> list[tuple[Emission, Any]]:
        """Each part, with its own columns of the data, if there is data."""
        if data is None:
            return [(part, None) for part in self._parts]
        columns, names = data_columns(self, data), self._channels or ()
        return [
            (x, _only(data, columns[span], names[span])) for x, span in self.independent_parts()
        ]

    def read(self, data: Source) -> Encoded:
        if isinstance(data, Arrays):
            each = [part.read(own).values for part, own in self._with_data(data)]
            return Encoded(array_module(each).hstack(each))
        parts = [read_once(part, own) for part, own in self._with_data(data)]
        differ = any(own.rows is not own.values for own in parts)
        rows = np.hstack([own.rows for own in parts]) if differ else None
        return Encoded(np.hstack([own.values for own in parts]), rows)

    def encode(self, y: Float[Any, "N D"], data: Source) -> list[PyTree]:
        parts = zip(self._with_data(data), self.independent_parts(), strict=True)
        return [_steps.encoded_inputs(part, y[:, span], own) for (part, own), (_, span) in parts]

    def encoding_key(self, data: Sequences) -> Hashable:
        keys = (part.encoding_key(own) for part, own in self._with_data(data))
        return type(self), data_columns(self, data), *keys

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        parts = zip(self._parts, self._widths, strict=True)
        return self._holding(part.with_shapes(states, width) for part, width in parts)

    def adapted_to(self, states: int, data: Sequences) -> Self:
        return self._holding(part.adapted_to(states, own) for part, own in self._with_data(data))

    @shortcut(*SEE_OBSERVATIONS)
    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        parts = zip(self._names, self._with_data(data), strict=True)
        return self._holding(
            x.with_origins(own, held and held.under(name)) for name, (x, own) in parts
        )

    def _holding(self, parts: Iterable[Emission]) -> Self:
        return replace(self, _parts=tuple(parts))

    def observation_origin(self) -> Float[np.ndarray, " D"] | float:
        each = [part.observation_origin() for part in self._parts]
        if not any(map(np.any, each)):
            return 0
        return np.concatenate(list(map(np.broadcast_to, each, self._widths)))

    # What kind of emission it is.

    def num_channels(self) -> int:
        return sum(self._widths)

    def num_lags(self) -> int:
        return max(part.num_lags() for part in self._parts)

    def num_required_lags(self) -> int:
        return max(part.num_required_lags() for part in self._parts)

    def input_designs(self) -> list[Design]:
        return [design for part in self._parts for design in part.input_designs()]

    def is_discrete(self) -> bool:
        return all(part.is_discrete() for part in self._parts)

    def channel_symbols(self) -> dict[int, tuple[Hashable, ...]]:
        parts = self.independent_parts()
        return {
            span.start + d: x for part, span in parts for d, x in part.channel_symbols().items()
        }

    def circular_channels(self) -> tuple[int, ...]:
        return self._among_all(part.circular_channels() for part in self._parts)

    def auxiliary_channels(self) -> tuple[int, ...]:
        return self._among_all(part.auxiliary_channels() for part in self._parts)

    def bound_channels(self) -> tuple[int, ...]:
        return self._among_all(part.bound_channels() for part in self._parts)

    def _among_all(self, each: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
        """From some of each part's channels to their places among all the channels."""
        pairs = zip(self.independent_parts(), each, strict=True)
        return tuple(span.start + d for (_, span), own in pairs for d in own)

    def censored_cells(self, data: Sequences) -> Bool[np.ndarray, "N D"]:
        return np.hstack([part.censored_cells(own) for part, own in self._with_data(data)])

    def scores_per_state(self) -> int:
        return max(part.scores_per_state() for part in self._parts)

    def min_effective_observations(self) -> Any:
        each = (part.min_effective_observations() for part in self._parts)
        return np.max(np.broadcast_arrays(*each), 0)

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        return super().axis_names() | self._merged(part.axis_names() for part in self._parts)

    # Starting values, priors, and the order of the states.

    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        each = [part.cluster_features(own, index) for part, own in self._with_data(data)]
        return np.concatenate(each, -1)

    def init(self, start: Start) -> Values:
        parts = self._with_data(start.data)
        return self._merged(starting_values(x, replace_fields(start, data=own)) for x, own in parts)

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        return self._merged(part.default_priors(own) for part, own in self._with_data(data))

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        return known_sort_key(self._parts[0])

    @shortcut("sort_key")
    def sort_keys(self) -> Iterator[SortKey]:
        for i, part in enumerate(self._parts):
            yield from (self._from_part(i, key) for key in part.sort_keys())

    def _from_part(self, i: int, key: SortKey) -> SortKey:
        name, assign, slopes = self._names[i], key.assign, key.slopes
        return key._replace(
            path=key.path and f"{name}.{key.path}",
            assign=assign and (lambda values: prefixed(name, assign(values))),
            channel=sum(self._widths[:i]) + key.channel,
            slopes=slopes and (lambda data: slopes(self._with_data(data)[i][1])),
        )


def _only(data: Source, columns: tuple[int, ...], names: tuple[Hashable, ...]) -> Source:
    """The data with only these columns of its observations, under these names."""
    if isinstance(data, Arrays):
        return data._replace(observations=data.observations[:, np.array(columns)])  # type: ignore[index]

    def change(chunk: Sequences) -> Sequences:
        cells, earlier = to_array(chunk.cells()[:, columns]), chunk._earlier
        earlier = None if earlier is None else earlier[..., columns]
        levels = tuple(map(chunk.levels, columns))
        return chunk._with(_observations=cells, _channels=names, _earlier=earlier, _levels=levels)

    return data.cached(("columns", columns, names), partial(derived, data, change))
