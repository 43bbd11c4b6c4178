"""`Emission`: what each state emits, as methods that see one step."""

from collections.abc import Hashable, Iterator
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from seqppl.data._arrays import Arrays
from seqppl.data._design import Design, design_of
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array, to_array
from seqppl.emissions import _lanes
from seqppl.emissions._matching import matched_columns, picked
from seqppl.emissions._overrides import is_overridden, shortcut
from seqppl.emissions._reading import (
    Encoded,
    Index,
    Observed,
    Rows,
    Source,
    by_channel,
    column_names,
    columns_of,
    read_once,
    refuse,
)
from seqppl.emissions._shapes import at_declared_shapes, axis_sizes, declared_channels
from seqppl.emissions._sort_keys import SortKey, entry_keys, summary_key
from seqppl.emissions._steps import DRAWS, drawn_shape, sum_over_draws, whole_steps
from seqppl.parameters._declaration import Values, host_only
from seqppl.parameters._designs import resolved
from seqppl.parameters._origins import Held, require_resolved
from seqppl.parameters._part import Part
from seqppl.parameters._paths import replace, values_of, with_values
from seqppl.parameters._precision import compiled_form
from seqppl.parameters._start import Start

_REQUIRED = {
    "log_prob": "log_prob(y, inputs), which returns the shape (states,)",
    "sample": "sample(key, state, inputs), which returns the shape (channels,)",
    "init": "init(start), which returns a dict with a value for each parameter",
}
_ALWAYS_SHORTCUTS = {"m_step": ("log_prob", "distribution"), "total_statistics": ("statistics",)}


class Emission(Part):
    """What each of K states emits. A subclass must write `log_prob`, `sample` and `init`.

    Methods see one step: `y` is `[D]`, and `inputs` is the step's `[F]` of the columns that the
    keyword `inputs=` names, or None. A missing step never reaches `log_prob`, and a partly missing
    one is refused unless the class sets `handles_missing = True`. A subclass may also write
    `mean(inputs) -> [K, D]`; without it, means come from draws. `Family` is the short way.

    >>> import seqppl as sp
    >>> from numpyro.distributions import constraints
    >>> class Waits(Emission):
    ...     rate: float = sp.parameter(constraints.positive, "state")
    ...     def log_prob(self, y, inputs):
    ...         return jnp.log(self.rate) - self.rate * y[0]
    ...     def sample(self, key, state, inputs):
    ...         return jax.random.exponential(key, (1,)) / self.rate[state]
    ...     def init(self, start):
    ...         return {"rate": start.weights.sum(0) / (start.observations[:, 0] @ start.weights)}
    >>> sp.HMM(1, Waits(rate=1), initial=[1], transition=[[1]]).log_likelihood([[2, np.nan, 3]])
    -5.0
    """

    inputs: Any = host_only()
    _channels: tuple[Hashable, ...] | None = host_only(init=False)
    _design: Design | None = host_only(init=False)
    _state_count: int | None = eqx.field(static=True, default=None, init=False)

    handles_missing: ClassVar[Any] = False
    """Whether `log_prob` and `statistics` take a `y` in which some channels are NaN."""
    takes_many_steps: ClassVar[Any] = False
    """Whether `log_prob` also takes two leading axes of steps, which can make it faster."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in _ALWAYS_SHORTCUTS.keys() & vars(cls).keys():
            setattr(cls, name, shortcut(*_ALWAYS_SHORTCUTS[name])(vars(cls)[name]))

    def __check_init__(self) -> None:
        for name, form in _REQUIRED.items():
            if getattr(type(self), name) is getattr(Emission, name):
                raise TypeError(f"{type(self).__name__} must define {form}.")
        if "inputs" in vars(self) and self.inputs is not None:
            vars(self)["inputs"] = design_of("inputs", self.inputs).chosen

    # The distribution at one step. These run in compiled code.

    def log_prob(self, y: Float[Array, " D"], inputs: Any) -> Float[Array, " K"]:
        """The log-density of `y` in each state; `-inf` where it is impossible."""
        raise NotImplementedError

    def sample(self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any) -> Float[Array, " D"]:
        """One draw from a state. To condition on a partly missing step, take a keyword `given`."""
        raise NotImplementedError

    def cdf(self, y: Float[Array, " D"], inputs: Any, strict: bool = False) -> Float[Array, "K D"]:
        """Each channel's P(Y <= y), by default from draws. `strict`, for P(Y < y), is optional."""
        counts = sum_over_draws(self, inputs, lambda draw: draw < y if strict else draw <= y)
        return (counts + (not strict)) / (DRAWS + 1)

    def expected_value(self, inputs: Any) -> PyTree:
        """Each state's mean, in a form that can be averaged. It may take `given`, as `sample` may.

        By default it is the class's `mean`, which cannot be defined here as it is also a field.
        """
        if is_overridden(self, "mean"):
            return self.mean(inputs)  # type: ignore[attr-defined]
        return sum_over_draws(self, inputs, lambda draw: draw) / DRAWS

    def typical_value(self, mean: PyTree) -> Float[Array, " D"]:
        """The observation that an average of `expected_value` stands for, such as a symbol."""
        return mean

    def statistics(self, y: Float[Array, " D"], weights: Float[Array, " K"], inputs: Any) -> PyTree:
        """One step's sufficient statistics, times `weights`: the probability of each state."""
        return None

    def total_statistics(self, y: Float[Array, "M N D"], weights: Array, inputs: Any) -> PyTree:
        """The sum of `statistics` over two leading axes of steps, for a sum with a faster form."""
        if type(self).statistics is Emission.statistics:
            return None
        return _lanes.sum_over_steps(self.statistics, y, weights, inputs)

    def m_step(self, statistics: PyTree, current: Self) -> Values:
        """The best value of each parameter that has a closed form, given the rest of `current`.

        `self` took the statistics. A row of probabilities gets its expected counts, and NaN keeps
        the old value. EM takes gradient steps for the parameters that are left out.
        """
        return {}

    def with_lags(self, inputs: Any, y_before: Float[Array, " D"], inputs_before: Any) -> Any:
        """For an emission with `num_lags`: the inputs, with unknown lags from the step before."""
        return inputs

    # Starting values, and the order of the states. These and the rest run on the host.

    def init(self, start: Start) -> Values:
        """A starting value for each parameter, from rows that are shared out among the states."""
        raise NotImplementedError

    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        """Some rows as points, which are clustered to share them out for `init`."""
        source = read_once(self, data)
        return np.nan_to_num((source.rows[index] - source.spread.mean) / source.spread.sd)

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        """A number for each state, by which a fit sorts them. None if the values are not known."""
        paths = (path for path, own in self.declarations().items() if own.axes[:1] == ("state",))
        first = values_of(self).get(next(paths, ""))
        return None if first is None else by_channel(first)[:, 0]

    def sort_keys(self) -> Iterator[SortKey]:
        """The keys that a fit tries in turn: a subclass's own `sort_key`, or else each entry."""
        return summary_key(self, None) if is_overridden(self, "sort_key") else entry_keys(self)

    # Reading data.

    def check_support(self, rows: Rows, data: Sequences) -> None:
        """Raise ValueError for numbers that it cannot emit, whatever its parameters."""

    def read(self, data: Source) -> Encoded:
        """The observations as numbers, in the emission's order. Those on the host are checked."""
        if isinstance(data, Arrays):
            return Encoded(picked(data, self.data_columns(data)))
        rows, limit = data._numbers(), np.finfo(jax.dtypes.canonicalize_dtype(float)).max
        refuse(np.abs(rows) > limit, rows, data, "is infinite or too large. A missing value is NaN")
        self.check_support(rows, data)
        return Encoded(rows[:, self.data_columns(data)])

    def encode(self, y: Float[Any, "N D"], data: Source) -> PyTree:
        """The `inputs` of every step, as arrays with a row for each of `y`, which may be traced."""
        return next((columns_of(data, design) for design in self.input_designs()), None)

    def encoding_key(self, data: Sequences) -> Hashable:
        """Everything but the data that `read` and `encode` depend on."""
        return type(self), self.data_columns(data), *self.input_designs()

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        """With each given value at its full shape."""
        values = at_declared_shapes(self, states, channels or self.num_channels())
        return replace(with_values(self, values), _state_count=states)

    def adapted_to(self, states: int, data: Sequences) -> Self:
        """With the channels of `data`, and its symbols and inputs if it reads any."""
        sized = self.with_shapes(states, len(self.data_columns(data)))
        count, design = max(axis_sizes(self, "input"), default=0), self._own_design()
        design = design and resolved(design, data, count)
        return replace(sized, _channels=self._channels or data._channels, _design=design)

    def prepared_for_fit(self, data: Sequences) -> Self:
        """With what only a fit takes from `data`, which is refused if it has nothing to fit."""
        whole_steps(self, read_once(self, data).values, data)
        for d in np.flatnonzero(read_once(self, data).counts == 0)[:1]:
            name = column_names(self, data)[d]
            raise ValueError(f"There is nothing to fit: every value of {name!r} is missing.")
        return self

    def with_origins(self, data: Sequences | None) -> Self:
        """With the origins that suit its values and the inputs of `data`. By default none."""
        return self

    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        """With the origins that suit `data`. Refuses a column that float32 then cannot resolve."""
        spread, reason = read_once(self, data).spread, f"{self.describe()} takes it as it is"
        require_resolved(column_names(self, data), spread.mean, spread.sd, reason)
        return self

    def observation_origin(self) -> Float[np.ndarray, " D"] | float:
        """What is subtracted from each channel before compiled code sees it."""
        return 0

    # What kind of emission it is.

    def num_channels(self) -> int | None:
        """None while the parameters leave it open."""
        return declared_channels(self) or (len(self._channels) if self._channels else None)

    def num_lags(self) -> int:
        """How many earlier observations a step depends on."""
        return 0

    def input_designs(self) -> list[Design]:
        """The inputs that it reads."""
        return list(filter(None, [self._own_design()]))

    def is_discrete(self) -> bool:
        """Whether it emits whole numbers."""
        return False

    def channel_symbols(self) -> dict[int, tuple[Hashable, ...]]:
        """For each channel of symbols, what its codes stand for."""
        return {}

    def independent_parts(self) -> list[tuple["Emission", slice]]:
        """The emissions that it is a product of, each with its channels."""
        return [(self, slice(None))]

    def scores_per_state(self) -> int:
        """How many numbers `log_prob` holds for each state, to foresee its memory."""
        return 1

    def min_effective_observations(self) -> Any:
        """The number of steps that a state could fit exactly by chance."""
        return (self.num_channels() or 1) + 2

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        channels = self._channels or tuple(range(self.num_channels() or 1))
        names, inputs = {"channel": channels, "other_channel": channels}, self._design
        if inputs and inputs.names and axis_sizes(self, "input") == {len(inputs.names)}:
            names["input"] = inputs.names
        return names

    # What models and fitters call. These follow from the methods above.

    @property
    def channel_names(self) -> tuple[Hashable, ...] | None:
        return self._channels

    def data_columns(self, data: Source) -> tuple[int, ...]:
        """Which column of the data each channel is. Where both have names, they go by name."""
        return matched_columns(self.num_channels(), self._channels, data)

    def encoded(self, data: Sequences) -> Encoded:
        """The data as rows and in lanes. It is kept with the data."""
        source = read_once(self, data)
        if "observed" not in vars(source):
            source.observed = _lanes.packed(self, source.values, data)
        return source

    def encode_arrays(self, arrays: Arrays) -> Observed:
        """One sequence of arrays, which may be traced, as one lane."""
        rows = _lanes.encoded_rows(self, self.read(arrays).values, arrays)
        return rows.mapped(lambda x: jnp.asarray(x)[..., None])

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
        emission, observed = compiled_form(self), self.encoded(blank).observed
        if self.num_channels() is None:  # Only its draws tell how many there are.
            channels = drawn_shape(emission, observed.mapped(lambda x: x[0, ..., 0]).inputs).size
            observed = observed._replace(values=observed.values.repeat(channels, 1))
        lanes = _lanes.emitted(emission, observed, layout.steps.first, layout.pack(path, 0), key)
        return self.decode(_lanes.require_finite(layout.unpack(lanes)) + self.observation_origin())

    def _own_design(self) -> Design | None:
        """That of the keyword `inputs=`, with the columns that a fit has found for it."""
        return self._design or (Design(self.inputs) if self.inputs else None)

    def collapsed_states(self) -> Any:
        return False


log_densities, summed_statistics = _lanes.log_densities, _lanes.summed_statistics
completed, emitted, require_finite = _lanes.completed, _lanes.emitted, _lanes.require_finite
state_cdfs, state_means = _lanes.state_cdfs, _lanes.state_means
