"""States that emit nothing, as death does."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from seqppl.data._arrays import Arrays
from seqppl.data._sample import derived
from seqppl.data._sequences import Sequences
from seqppl.data._values import state_code
from seqppl.emissions import _steps
from seqppl.emissions._emission import Emission
from seqppl.emissions._reading import Encoded, Index, Source, array_module, read_once
from seqppl.emissions._starts import guess_emission, starting_values
from seqppl.emissions._tails import Tails
from seqppl.emissions.wrappers._censored import Censored
from seqppl.emissions.wrappers._wrapper import Wrapper
from seqppl.parameters._declaration import EMITTING, Parameter, Values, host_only, inline
from seqppl.parameters._given import checked, distinct_names
from seqppl.parameters._origins import Held
from seqppl.parameters._paths import replace
from seqppl.parameters._start import Start


class Silent(Wrapper):
    """`family` in all states but `states`, which emit nothing. That may be a regression too.

    The family's parameters keep their names, and have an entry only for each state that emits. A
    step with an observation cannot be in a silent state. If `states` is a dict, it gives the number
    that the data holds for each of them, such as 999 for a death. Otherwise such a step is missing,
    and only a label can show its state. Means and forecasts are of the states that emit.

    >>> import seqppl as sp
    >>> lungs = Silent(sp.emissions.Gaussian([100, 54], 16), {"dead": 999})
    >>> moves = [[0.8, 0.1, 0.1], [0, 0.7, 0.3], [0, 0, 1]]
    >>> model = sp.HMM(["well", "ill", "dead"], lungs, initial=[1, 0, 0], transition=moves)
    >>> model.infer([[98, 50, 999]]).best_path()[0].tolist()
    ['well', 'ill', 'dead']
    """

    family: Emission = inline()
    states: tuple[Hashable, ...] = host_only()
    marks: tuple[float, ...] = eqx.field(static=True, default=())
    """What the data holds for each of `states`, if it holds anything."""
    _places: tuple[int, ...] | None = eqx.field(static=True, default=None)
    _state_count: int | None = eqx.field(static=True, default=None)  # type: ignore[misc]

    handles_missing: ClassVar[bool] = True
    takes_many_steps: ClassVar[bool] = True

    def __init__(self, family: Emission, states: Any) -> None:
        if not isinstance(family, Emission) or isinstance(family, Silent):
            raise TypeError(f"family must be an emission such as Gaussian(), got {family!r:.60}.")
        bounded = (
            isinstance(family, Censored) or family.auxiliary_channels() or family.bound_channels()
        )
        if family.channel_symbols() or family.num_lags() or bounded:
            raise TypeError(
                "Silent is for uncensored numbers that do not depend on earlier ones, and not for "
                f"{family.describe()}. Among symbols, give the silent state one of its own."
            )
        single = isinstance(states, str) or not hasattr(states, "__iter__")
        self.family, self.states = family, distinct_names("states", [states] if single else states)
        if isinstance(states, Mapping):
            self.marks = tuple(checked("The numbers for states", [*states.values()]).tolist())

    def __repr__(self) -> str:
        marked = dict(zip(self.states or (), self.marks, strict=False))
        return f"Silent({self.family!r}, {marked or list(self.states or ())})"

    def describe(self) -> str:
        return f"{self.family.describe()} with silent states"

    # The states.

    def silent_states(self) -> tuple[int, ...]:
        if self._places is None:
            raise ValueError("Silent must be a model's own emission, and not lie within another.")
        return self._places

    def _emitting(self) -> Int[np.ndarray, " E"]:
        return np.setdiff1d(np.arange(self._state_count or 0), self.silent_states())

    def _rows(self) -> tuple[Int[np.ndarray, " K"], Bool[np.ndarray, " K"]]:
        """Each state's entry in the family, and whether it has one."""
        emits = ~np.isin(np.arange(self._state_count or 0), self.silent_states())
        return (emits.cumsum() - 1).clip(0), emits

    def _marks(self) -> Float[np.ndarray, " K"]:
        marks = np.full(self._state_count or 0, np.nan)
        marks[list(self.silent_states())] = self.marks or np.nan
        return marks

    def with_state_names(self, names: tuple[Hashable, ...]) -> Self:
        places = self._places or tuple(state_code(state, names) for state in self.states)
        return replace(self, states=tuple(names[k] for k in places), _places=places)

    def permuted_states(self, order: Int[np.ndarray, " K"]) -> Self:
        return replace(self, _places=tuple(np.argsort(order)[list(self.silent_states())].tolist()))

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        family = self.family.with_shapes(self._num_emitting(states), channels)
        return replace(self, family=family, _state_count=states)

    def _num_emitting(self, states: int) -> int:
        if (count := states - len(self._places or self.states)) < 1:
            raise ValueError("Every state is silent. At least one must emit.")
        return count

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = self.family.declarations(None if data is None else self._unmarked(data))
        return {
            path: own._replace(axes=tuple(EMITTING if x == "state" else x for x in own.axes))
            for path, own in declared.items()
        }

    # The distribution at one step. `inputs` are the family's, and any mark as its place in `marks`.

    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any) -> Float[Array, "*steps K"]:
        (rows, emits), (own, mark) = self._rows(), inputs
        densities = jnp.where(emits, _steps.step_log_prob(self.family, y, own)[..., rows], 0)
        return jnp.where(self._possible(y, mark, jnp), densities, -jnp.inf)

    def _possible(self, y: Any, mark: Any, module: Any) -> Bool[Any, "*steps K"]:
        by_mark = module.asarray(np.append(self.marks, np.nan)[:, None] == self._marks())[mark]
        unmarked = self._rows()[1] | module.isnan(y).all(-1)[..., None]
        return module.where(mark[..., None] < 0, unmarked, by_mark)

    def possible_states(self, data: Sequences) -> Bool[np.ndarray, "N K"]:
        """Those that each row leaves possible, by holding a mark, an observation or nothing."""
        return self._possible(read_once(self, data).values, self._marks_in(data), np)

    def sample(
        self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any, given: Any = None
    ) -> Float[Array, " D"]:
        rows, emits = map(jnp.asarray, self._rows())
        draw = _steps.step_sample(self.family, key, rows[state], inputs[0], given)
        return jnp.where(emits[state], draw, jnp.nan)

    def expected_value(self, inputs: Any, given: Any = None) -> PyTree:
        """With 0 for a silent state, and beside it the share of the states that emit."""
        rows, emits = self._rows()
        means = _steps.step_mean(self.family, inputs[0], given)
        return jax.tree.map(lambda x: (x[rows].T * emits).T, means), jnp.asarray(emits, float)

    def typical_value(self, mean: PyTree) -> Float[Array, " D"]:
        return self.family.typical_value(jax.tree.map(lambda x: x / mean[1], mean[0]))

    def cdf(self, y: Float[Array, " D"], inputs: Any, strict: bool = False) -> Float[Array, "K D"]:
        rows, emits = self._rows()
        return _steps.step_cdf(self.family, y, inputs[0], strict)[rows] * emits[:, None]

    def log_tails(self, y: Float[Array, " D"], inputs: Any) -> Tails:
        (rows, emits), sides = self._rows(), _steps.step_log_tails(self.family, y, inputs[0])
        lower, upper = (jnp.where(emits[:, None], x[rows], -jnp.inf) for x in sides)
        return lower, upper

    def statistics(self, y: Array, weights: Array, inputs: Any) -> PyTree:
        return _steps.step_statistics(self.family, y, weights[..., self._emitting()], inputs[0])

    def total_statistics(self, y: Array, weights: Array, inputs: Any) -> PyTree:
        return self.statistics(y, weights, inputs)

    def m_step(self, statistics: PyTree, current: Self) -> Values:
        return self.family.m_step(statistics, current.family)

    # On the host, the family reads the data with its marks missing.

    def _unmarked(self, data: Any) -> Any:
        if not self.marks:
            return data
        if isinstance(data, Arrays):
            marked = (self._marks_in(data) >= 0)[:, None]
            return data._replace(observations=jnp.where(marked, jnp.nan, data.observations))  # type: ignore[arg-type]

        def change(part: Sequences) -> Sequences:
            marked = (self._marks_in(part) >= 0)[:, None]
            return part._with(_observations=np.where(marked, np.nan, part.cells()))

        return data.cached(("unmarked", self.marks), lambda: derived(data, change))

    def _marks_in(self, data: Source) -> Int[Any, " N"]:
        """For each row, the place in `marks` of the number in all its known channels, or -1."""
        y: Any = data.observations if isinstance(data, Arrays) else data.numbers()
        module = array_module(y)
        found, missing = module.full(len(y), -1), module.isnan(y)
        for place, mark in enumerate(self.marks):
            found = module.where(((y == mark) | missing).all(1) & ~missing.all(1), place, found)
        return found

    def read(self, data: Source) -> Encoded:
        if isinstance(data, Arrays):
            return self.family.read(self._unmarked(data))
        own = read_once(self.family, self._unmarked(data))
        encoded = Encoded(own.values)
        encoded.seen = np.union1d(own.seen, np.flatnonzero(self._marks_in(data) >= 0))
        return encoded

    def encode(self, y: Float[Any, "N D"], data: Source) -> PyTree:
        return _steps.encoded_inputs(self.family, y, self._unmarked(data)), self._marks_in(data)

    def encoding_key(self, data: Sequences) -> Hashable:
        return type(self), self.marks, self.family.encoding_key(self._unmarked(data))

    def adapted_to(self, states: int, data: Sequences) -> Self:
        family = self.family.adapted_to(self._num_emitting(states), self._unmarked(data))
        return replace(self, family=family, _state_count=states)

    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        family = self.family.with_origins(None if data is None else self._unmarked(data), held)
        return self if family is self.family else replace(self, family=family)

    def draw_observations(
        self, path: Int[np.ndarray, " N"], rng: np.random.Generator, blank: Sequences
    ) -> Any:
        rows, emits = self._rows()
        drawn = self.family.draw_observations(rows[path], rng, blank)
        return np.where(emits[path], np.transpose(drawn), self._marks()[path]).T

    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        return self.family.cluster_features(self._unmarked(data), index)

    def init(self, start: Start) -> Values:
        """The rows are shared out again, unless labels have left none to a silent state."""
        data, emitting = self._unmarked(start.data), self._emitting()
        assert start.rows is not None and start.weights is not None
        kept = np.isin(start.rows, read_once(self.family, data).seen)
        weights = start.weights[kept]
        if not np.isin(weights.argmax(1), emitting).all():
            return guess_emission(self.family, len(emitting), data, None, start.attempt, start.rng)
        own: Any = {"rows": start.rows[kept], "weights": weights[:, emitting]}
        start = dataclasses.replace(start, states=len(emitting), data=data, **own)
        return starting_values(self.family, start)

    def default_priors(self, data: Sequences) -> Values:
        return self.family.default_priors(self._unmarked(data))

    def sort_key(self) -> None:
        """The silent states keep their places, so a fit sorts none."""

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        return self.family.axis_names()

    @property
    def channel_names(self) -> tuple[Hashable, ...] | None:
        return self.family.channel_names

    def num_channels(self) -> int | None:
        return self.family.num_channels()

    def independent_parts(self) -> list[tuple[Emission, slice]]:
        parts = self.family.independent_parts()
        return [(self, slice(None))] if parts[0][0] is self.family else parts

    def is_discrete(self) -> bool:
        """Its draws include NaN."""
        return False

    def circular_channels(self) -> tuple[int, ...]:
        return self.family.circular_channels()

    def scores_per_state(self) -> int:
        return self.family.scores_per_state()

    def min_effective_observations(self) -> Any:
        rows, emits = self._rows()
        return np.broadcast_to(self.family.min_effective_observations(), emits.sum())[rows] * emits
