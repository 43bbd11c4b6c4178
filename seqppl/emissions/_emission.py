"""`Emission`: what each state emits, as methods that see one step."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from seqppl.data._arrays import Arrays
from seqppl.data._choice import design_of
from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.emissions import _lanes
from seqppl.emissions._encoding import decode, encoded
from seqppl.emissions._reading import (
    Encoded,
    Index,
    Rows,
    Source,
    by_channel,
    column_names,
    columns_of,
    data_columns,
    read_once,
    refuse,
)
from seqppl.emissions._shapes import axis_sizes, declared_channels, over_channels
from seqppl.emissions._sort_keys import SortKey, entry_keys, summary_key
from seqppl.emissions._steps import DRAWS, cases_along, drawn_shape, state_count, sum_over_draws
from seqppl.emissions._tails import Tails, logs_of_cdf, tails_from_cdf
from seqppl.parameters._declaration import Values, host_only
from seqppl.parameters._designs import resolved
from seqppl.parameters._given import shown
from seqppl.parameters._origins import Held, require_resolved
from seqppl.parameters._overrides import is_overridden, shortcut
from seqppl.parameters._part import Part
from seqppl.parameters._paths import (
    children_of,
    fields_of,
    replace,
    values_of,
    with_children,
    with_values,
)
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
    `mean(inputs) -> [K, D]`; without it, means come from draws. `Family` is the short way. To
    depend on earlier states too, write `num_state_lags`.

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

    def __repr__(self) -> str:
        public = {x.name: value for x, value in fields_of(self) if not x.name.startswith("_")}
        public["inputs"] = design_of("inputs", public.pop("inputs", None)).argument()
        return f"{type(self).__name__}({', '.join(shown(public))})"

    # The distribution at one step. These run in compiled code.

    def log_prob(self, y: Float[Array, " D"], inputs: Any) -> Float[Array, " K"]:
        """The log-density of `y` in each state; `-inf` where it is impossible."""
        raise NotImplementedError

    def sample(self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any) -> Float[Array, " D"]:
        """One draw from a state. To condition on a partly missing step, take a keyword `given`."""
        raise NotImplementedError

    def cdf(self, y: Float[Array, " D"], inputs: Any, strict: bool = False) -> Float[Array, "K D"]:
        """Each channel's P(Y <= y), by default from draws. `strict`, for P(Y < y), is optional."""
        # Both are counted in one loop, which XLA then runs only once for a caller that wants both.
        counts = sum_over_draws(self, inputs, lambda draw: jnp.stack([draw < y, draw <= y]))
        return (counts[..., 0, :] if strict else counts[..., 1, :] + 1) / (DRAWS + 1)

    def log_tails(self, y: Float[Array, " D"], inputs: Any) -> Tails:
        """Each channel's log P(Y <= y) and log P(Y > y), for forecasts and `Censored`.

        `y` is any finite number. By default they come from `cdf` and, where that has lost its
        digits, from `log_prob`; with several channels, angles or earlier states, from `cdf` alone.
        """
        if len(y) > 1 or self.num_state_lags() or self.circular_channels():
            return logs_of_cdf(jnp.asarray(self.cdf(y, inputs)))
        bounds = 0 if self.is_discrete() else -jnp.inf, jnp.inf
        each = jax.vmap(lambda k: tails_from_cdf(self, k, y[0], inputs, lambda _: bounds))
        lower, upper = each(jnp.arange(state_count(self) or 1))
        return lower[:, None], upper[:, None]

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

    # Starting values, simulation and the order of the states. The rest runs on the host.

    def init(self, start: Start) -> Values:
        """A starting value for each parameter, from rows that are shared out among the states."""
        raise NotImplementedError

    def draw_observations(
        self, path: Int[np.ndarray, " N"], rng: np.random.Generator, blank: Sequences
    ) -> Any:
        """One observation from each state of `path`, for data that has none."""
        layout, key = blank.layout, jax.random.key(rng.integers(2**31))
        emission, observed = compiled_form(self), encoded(self, blank)
        if self.num_channels() is None:  # Only its draws tell how many there are.
            channels = drawn_shape(emission, observed.mapped(lambda x: x[0, ..., 0]).inputs).size
            observed = observed._replace(values=observed.values.repeat(channels, 1))
        cases = layout.pack(cases_along(self, path, layout.step), 0)
        lanes = _lanes.emitted(emission, observed, layout.steps.first, cases, key)
        return decode(self, _lanes.require_finite(layout.unpack(lanes)) + self.observation_origin())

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

    # For an emission that shows the state itself. By default each asks the parts that it holds.

    def state_symbols(self) -> tuple[Hashable, ...]:
        """What the data calls each state, if it names them. A fit then never sorts the states."""
        return next(filter(None, (x.part.state_symbols() for x in self._emissions())), ())

    def states_in(self, data: Sequences) -> tuple[Hashable, ...]:
        """The names of states in the observations, for a model whose states are only counted."""
        return ()

    def with_state_names(self, names: tuple[Hashable, ...]) -> Self:
        """The emission for a model with these states."""
        return self._if_observed(lambda part: part.with_state_names(names))

    def permuted_states(self, order: Int[np.ndarray, " K"]) -> Self:
        """With the `state_symbols` in a new order. The model moves the parameters."""
        return self._if_observed(lambda part: part.permuted_states(order))

    def silent_states(self) -> tuple[int, ...]:
        """The positions of the states that emit nothing. Their draws and means are NaN."""
        return ()

    def _emissions(self) -> list[Any]:
        return [x for x in children_of(self) if isinstance(x.part, Emission)]

    def _if_observed(self, change: Callable[["Emission"], "Emission"]) -> Self:
        return with_emissions(self, change) if self.state_symbols() else self

    # Reading data.

    def check_support(self, rows: Rows, data: Sequences) -> None:
        """Raise ValueError for numbers that it cannot emit, whatever its parameters."""

    def read(self, data: Source) -> Encoded:
        """The observations as numbers, in the emission's order. Those on the host are checked."""
        if isinstance(data, Arrays):
            return Encoded(data.observations[:, np.array(data_columns(self, data))])  # type: ignore[index]
        rows, limit = data.numbers(), np.finfo(jax.dtypes.canonicalize_dtype(float)).max
        refuse(np.abs(rows) > limit, rows, data, "is infinite or too large. A missing value is NaN")
        self.check_support(rows, data)
        return Encoded(rows[:, data_columns(self, data)])

    def encode(self, y: Float[Any, "N D"], data: Source) -> PyTree:
        """The `inputs` of every step, as arrays with a row for each of `y`, which may be traced."""
        return next((columns_of(data, design) for design in self.input_designs()), None)

    def encoding_key(self, data: Sequences) -> Hashable:
        """Everything but the data that `read` and `encode` depend on."""
        return type(self), data_columns(self, data), *self.input_designs()

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        """With each given value at its full shape."""
        sized = replace(self, _state_count=states)
        sized = with_values(sized, over_channels(sized, channels or self.num_channels()))
        return Part.with_shapes(sized, states)

    def adapted_to(self, states: int, data: Sequences) -> Self:
        """With the channels of `data`, and its symbols and inputs if it reads any."""
        sized = self.with_shapes(states, len(data_columns(self, data)))
        count = max(axis_sizes(self, "input"), default=int(self.inputs is True))
        design = resolved(self.input_designs()[0], data, count) if self.inputs else None
        return replace(sized, _channels=self._channels or data._channels, _design=design)

    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        """With the origins that suit its values or, in a fit, `data` and what is `held`.

        By default it takes none, and a fit refuses a column that float32 cannot resolve.
        """
        if data is not None and held is not None:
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

    def num_state_lags(self) -> int:
        """How many earlier states a step depends on. It may read settings, but no parameters.

        With n, each method's axis of states becomes n + 1 axes: the step's own state, the one
        before, and so on. `sample` gets those states as an array. A sequence's first state stands
        in for any before it.
        """
        return 0

    def num_required_lags(self) -> int:
        """How many of those must be known. A step that lacks one is taken as given."""
        return self.num_lags()

    def input_designs(self) -> list[Design]:
        """The inputs that it reads."""
        return [self._design or design_of("inputs", self.inputs)] if self.inputs else []

    def is_discrete(self) -> bool:
        """Whether it emits whole numbers."""
        return False

    def has_exact_cdf(self) -> bool:
        """Whether `cdf` and `log_tails` are formulas. If not, forecasts count among draws."""
        if is_overridden(self, "cdf", "log_tails"):
            return True
        own = is_overridden(self, "log_prob", "sample")
        return not own and all(x.part.has_exact_cdf() for x in self._emissions())

    def channel_symbols(self) -> dict[int, tuple[Hashable, ...]]:
        """For each channel of symbols, what its codes stand for."""
        return {}

    def circular_channels(self) -> tuple[int, ...]:
        """The channels that hold angles in radians."""
        return ()

    def auxiliary_channels(self) -> tuple[int, ...]:
        """The channels that only qualify another, as a flag of censoring does."""
        return ()

    def bound_channels(self) -> tuple[int, ...]:
        """The channels that hold bounds on a value, and so may be infinite."""
        return ()

    def censored_cells(self, data: Sequences) -> Bool[np.ndarray, "N D"]:
        """True where the data gives only bounds on a value."""
        return np.zeros(read_once(self, data).values.shape, bool)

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

    @property
    def channel_names(self) -> tuple[Hashable, ...] | None:
        """The columns that it was written for or fitted to, if they have names."""
        return self._channels


def with_emissions(holder: Any, change: Callable[[Emission], Emission]) -> Any:
    """A copy of a model or a part, with a change to each emission among its fields."""
    return with_children(
        holder, lambda x: change(x.part) if isinstance(x.part, Emission) else x.part
    )
