"""The emissions of a mixture's components, as one emission over all their states."""

from collections.abc import Hashable, Iterable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from seqppl.data._arrays import Arrays
from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.emissions import _steps
from seqppl.emissions._emission import Emission
from seqppl.emissions._lags import lag_table, traced_lag_table
from seqppl.emissions._reading import Encoded, Observed, Shared, Source, data_columns, read_once
from seqppl.emissions._tails import Tails
from seqppl.parameters._declaration import Values, static
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import listing


class _Inputs(NamedTuple):
    """Each part's own inputs, and what it takes to let them all read one copy of the data.

    `shifts` leads from the first part's origin to each one's, unless they agree. `scored` marks the
    steps that every part explains, unless they all explain the same.
    """

    parts: list[PyTree]
    shifts: Shared | None
    scored: Bool[Any, "*steps"] | None


class ComponentEmissions(Emission):
    """The states of `parts` lie end to end, and `states` counts those of each.

    Where a part reads earlier states too, its cases take the place of its states.

    A mixture makes this when it is asked for its emission. The parameters are the components'.
    """

    parts: tuple[Emission, ...] = ()
    states: tuple[int, ...] = static()
    sizes: tuple[int, ...] = static()

    handles_missing: ClassVar[bool] = True
    takes_many_steps: ClassVar[bool] = True

    def __init__(self, parts: Iterable[Emission], states: Iterable[int]) -> None:
        self.parts, self.states = tuple(parts), tuple(states)
        each = zip(self.parts, self.states, strict=True)
        self.sizes = tuple(count ** (1 + part.num_state_lags()) for part, count in each)
        self._state_count = sum(self.sizes)

    def describe(self) -> str:
        return " or ".join(dict.fromkeys(part.describe() for part in self.parts))

    # The distribution at one step.

    def _at_step(self, y: Any, inputs: _Inputs) -> list[tuple[Emission, Any, PyTree]]:
        """Each part, with `y` as measured from its origin, and its own inputs."""
        shifts = None if y is None else inputs.shifts
        return [
            (part, y if shifts is None else y + shifts.value[c], inputs.parts[c])
            for c, part in enumerate(self.parts)
        ]

    def by_component(self, observed: Observed) -> list[Observed]:
        """A batch's observations, as each part reads them."""
        steps = observed.mapped(lambda x: jnp.moveaxis(x, -1, 1))
        return [
            Observed.of(y, own).mapped(lambda x: jnp.moveaxis(x, 1, -1))
            for _, y, own in self._at_step(steps.values, steps.inputs)
        ]

    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any) -> Float[Array, "*steps K"]:
        each = jnp.concatenate([_steps.step_log_prob(*x) for x in self._at_step(y, inputs)], -1)
        return each if inputs.scored is None else jnp.where(inputs.scored[..., None], each, 0)

    def cdf(self, y: Float[Array, " D"], inputs: Any, strict: bool = False) -> Float[Array, "K D"]:
        return jnp.vstack([_steps.step_cdf(*x, strict) for x in self._at_step(y, inputs)])

    def log_tails(self, y: Float[Array, " D"], inputs: Any) -> Tails:
        lower, upper = zip(
            *(_steps.step_log_tails(*x) for x in self._at_step(y, inputs)), strict=True
        )
        return jnp.vstack(lower), jnp.vstack(upper)

    def sample(
        self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any, given: Any = None
    ) -> Float[Array, " D"]:
        ends, draws = np.cumsum(self.sizes), []
        for c, (part, y, own) in enumerate(self._at_step(given, inputs)):
            inner = jnp.clip(state - (ends[c] - self.sizes[c]), 0, self.sizes[c] - 1)
            draw = _steps.step_sample(part, key, inner, own, y)
            draws.append(draw if inputs.shifts is None else draw - inputs.shifts.value[c])
        return jnp.stack(draws)[(state >= ends[:-1]).sum()]

    def expected_value(self, inputs: Any, given: Any = None) -> PyTree:
        means = [_steps.step_mean(part, own, y) for part, y, own in self._at_step(given, inputs)]
        if inputs.shifts is not None:
            means = list(map(_moved_mean, self.parts, means, inputs.shifts.value))
        forms = [jax.tree.map(lambda x: x.shape[1:], mean) for mean in means]
        if any(form != forms[0] for form in forms):
            raise TypeError(
                f"The means of {self.describe()} are of different kinds, and cannot be averaged. "
                "Use samples, or give every component the same layout of columns."
            )
        return jax.tree.map(lambda *each: jnp.concatenate(each), *means)

    def typical_value(self, mean: PyTree) -> Float[Array, " D"]:
        return self.parts[0].typical_value(mean)

    def with_lags(self, inputs: Any, y_before: Float[Array, " D"], inputs_before: Any) -> Any:
        each = zip(self._at_step(y_before, inputs_before), inputs.parts, strict=True)
        filled = [_steps.following_inputs(part, own, y, before) for (part, y, before), own in each]
        scored = None if inputs.scored is None else jnp.ones_like(inputs.scored)
        return inputs._replace(parts=filled, scored=scored)

    def draw_observations(
        self, path: Int[np.ndarray, " N"], rng: np.random.Generator, blank: Sequences
    ) -> Any:
        drawn: Any = None
        for part, count, first in zip(self.parts, self.states, self._firsts(), strict=True):
            own = part.draw_observations((path - first).clip(0, count - 1), rng, blank)
            own = own[:, None] if own.ndim == 1 else own
            drawn = own if drawn is None else np.where(path[:, None] >= first, own, drawn)
        return drawn

    def _firsts(self) -> list[int]:
        """The position of each part's first state."""
        return np.cumsum([0, *self.states[:-1]]).tolist()

    def init(self, start: Start) -> Values:
        raise TypeError("A mixture's emission is started and fitted through its components.")

    # Reading data.

    def read(self, data: Source) -> Encoded:
        first, *others = self.parts
        if any(data_columns(part, data) != data_columns(first, data) for part in others):
            raise ValueError("The components must list the observations' columns in one order.")
        if isinstance(data, Arrays):
            self._require_same_symbols()
            return first.read(data)
        source, *rest = (read_once(part, data) for part in self.parts)
        for other in rest:
            differs = ~np.isclose(source.values, other.values, 0, 0, equal_nan=True)
            for row, d in np.argwhere(differs)[:1]:
                raise ValueError(
                    "The components read the observation at "
                    f"{data.locate(row, data_columns(first, data)[d])} differently. Give them the "
                    "same symbols, in the same order."
                )
        self._require_same_symbols()
        if (scored := self._scored_rows(source.values, data)) is None:
            return source
        return Encoded(source.values, np.where(scored[:, None], source.values, np.nan))

    def _require_same_symbols(self) -> None:
        first, *others = (part.channel_symbols() for part in self.parts)
        for other in (x for x in others if x != first):
            d = next(d for d in first | other if first.get(d) != other.get(d))
            one, two = (listing(x[d]) if d in x else "numbers" for x in (first, other))
            raise ValueError(
                f"The components must read the same observations, but one reads {one} where "
                f"another reads {two}. Give them the same symbols, in the same order."
            )

    def _lags_differ(self) -> bool:
        layouts = [
            [
                (span, lags)
                for x, span in part.independent_parts()
                if (lags := x.num_required_lags())
            ]
            for part in self.parts
        ]
        return any(layout != layouts[0] for layout in layouts)

    def _scored_rows(self, y: Float[Any, "N D"], data: Source) -> Bool[Any, " N"] | None:
        """An autoregression takes its first steps as given, and would win by scoring fewer.

        So where the parts' lags differ, each scores only the steps that have all the longest's.
        """
        if not self._lags_differ():
            return None
        if isinstance(data, Arrays):
            return ~jnp.isnan(traced_lag_table(y, self.num_required_lags())).any((1, 2))
        if data._earlier is not None:  # It may hold symbols, and only its gaps matter.
            data = data._with(_earlier=np.where(pd.isna(data._earlier), np.nan, 0))
        lags = lag_table(y, data, data_columns(self, data), self.num_required_lags())
        return ~np.isnan(lags).any((1, 2))

    def encode(self, y: Float[Any, "N D"], data: Source) -> _Inputs:
        origins = np.array(
            [np.broadcast_to(x.observation_origin(), y.shape[1]) for x in self.parts]
        )
        shifts = origins[0] - origins
        parts = [
            _steps.encoded_inputs(part, y + shift if shift.any() else y, data)
            for part, shift in zip(self.parts, shifts, strict=True)
        ]
        return _Inputs(parts, Shared(shifts) if shifts.any() else None, self._scored_rows(y, data))

    def encoding_key(self, data: Sequences) -> Hashable:
        return type(self), *(part.encoding_key(data) for part in self.parts)

    def observation_origin(self) -> Float[np.ndarray, " D"] | float:
        return self.parts[0].observation_origin()

    # What kind of emission it is.

    def num_channels(self) -> int | None:
        return next(filter(None, (part.num_channels() for part in self.parts)), None)

    @property
    def channel_names(self) -> tuple[Hashable, ...] | None:
        return self.parts[0].channel_names

    def independent_parts(self) -> list[tuple[Emission, slice]]:
        """The first part's stand for all, since callers ask them only for channels and lags."""
        parts = self.parts[0].independent_parts()
        whole = parts[0][0] is self.parts[0] or self._lags_differ()
        return [(self, slice(None))] if whole else parts

    def num_lags(self) -> int:
        return max(part.num_lags() for part in self.parts)

    def num_required_lags(self) -> int:
        return max(part.num_required_lags() for part in self.parts)

    def input_designs(self) -> list[Design]:
        return [design for part in self.parts for design in part.input_designs()]

    def is_discrete(self) -> bool:
        return all(part.is_discrete() for part in self.parts)

    def has_exact_cdf(self) -> bool:
        return all(part.has_exact_cdf() for part in self.parts)

    def channel_symbols(self) -> dict[int, tuple[Hashable, ...]]:
        return self.parts[0].channel_symbols()

    def silent_states(self) -> tuple[int, ...]:
        each = zip(self.parts, self._firsts(), strict=True)
        return tuple(first + k for part, first in each for k in part.silent_states())

    def circular_channels(self) -> tuple[int, ...]:
        return self.parts[0].circular_channels()

    def auxiliary_channels(self) -> tuple[int, ...]:
        return self.parts[0].auxiliary_channels()

    def bound_channels(self) -> tuple[int, ...]:
        return self.parts[0].bound_channels()

    def censored_cells(self, data: Sequences) -> Bool[np.ndarray, "N D"]:
        return self.parts[0].censored_cells(data)

    def scores_per_state(self) -> int:
        return max(part.scores_per_state() for part in self.parts)

    def min_effective_observations(self) -> Any:
        each = (part.min_effective_observations() for part in self.parts)
        return np.concatenate(list(map(np.broadcast_to, each, self.states)))


def _moved_mean(part: Emission, mean: PyTree, shift: Float[Array, " D"]) -> PyTree:
    """Back to the first part's origin. An emission with one for each column lists their means."""
    if not isinstance(mean, list):
        return mean - shift
    return [x - shift[span] for x, (_, span) in zip(mean, part.independent_parts(), strict=True)]
