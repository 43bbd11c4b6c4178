"""The hidden semi-Markov model, as a chain of substates that count how long a state has lasted."""

from collections.abc import Hashable
from functools import cache
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpyro.distributions import Distribution

from seqppl.chain._lanes import merged
from seqppl.data._sequences import Sequences
from seqppl.emissions._categorical import Categorical
from seqppl.emissions._counts import Trials
from seqppl.emissions._emission import Emission
from seqppl.emissions._family import Family
from seqppl.models._hmm import HMM
from seqppl.models._model import Model
from seqppl.parameters._declaration import (
    Parameter,
    Values,
    host_only,
    static,
    with_own_axes,
)
from seqppl.parameters._given import require_ties
from seqppl.parameters._paths import prefixed, replace, values_of, with_values
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import listing, whole_number, within_memory
from seqppl.transitions._hazards import FEWEST_AGES, hazards, lengths_to_try, misplaced, too_long

# Errors in total variation, from the geometric durations beyond `longest`.
_EXACT = 1e-3  # The most that the default leaves in durations that are given.
_MUCH = 0.02  # Above this, a fit warns.


class HSMM(HMM):
    """An HMM whose states last as long as `duration` says, and then move to another.

    `duration` is a family of counts, such as `Poisson()` or `NegativeBinomial()`, for the number
    of steps after a state's first. A `Categorical` gives each length from 1 its own probability.
    Lengths up to `longest` are exact; beyond it they fall off geometrically, with the right mean.
    By default it is at least 40, and enough to follow the durations given or, in a fit, the data's
    visits. Time and memory grow with the square of `longest` times the states.

    `transition` has 0 on its diagonal, or 1 for a state that is never left. The first state
    begins at the first observation, and the last may outlast the sequence.

    >>> from seqppl.emissions import Categorical, Gaussian
    >>> model = HSMM(2, Gaussian([0, 5], 1), Categorical([[0, 1, 0], [0, 0, 1]]), initial=[1, 0])
    >>> model.simulate(8).labels[0].tolist()
    [0, 0, 1, 1, 1, 0, 0, 1]
    """

    duration: Family = eqx.field(kw_only=True)
    longest: int = static()
    _may_grow: bool | None = host_only()

    def __init__(
        self,
        states: Any,
        emission: Emission,
        duration: Family,
        *,
        longest: int | None = None,
        initial: Any = None,
        transition: Any = None,
        allowed: Any = None,
    ) -> None:
        if (
            not isinstance(duration, Family)
            or not duration.is_discrete()
            or isinstance(getattr(duration, "family", duration), Trials)
        ):
            raise TypeError(
                "duration must be a family of counts, such as Poisson() or NegativeBinomial(), "
                f"got {duration!r}."
            )
        if isinstance(initial, str):
            raise ValueError(
                "An HSMM's first state begins at the first step. Give initial as probabilities."
            )
        super().__init__(states, emission, initial=initial, transition=transition, allowed=allowed)
        count, possible = len(self._states), self._possible()
        moves = possible if self.transition is None else np.asarray(self.transition) > 0
        for k in np.flatnonzero(np.diag(moves) & (moves.sum(1) > 1))[:1]:
            raise ValueError(
                f"transition[{k}, {k}] must be 0, since duration says how long a state stays."
            )
        if self.transition is None and (possible.sum(1) == 1).all():
            self.transition = possible.astype(float)
        self.duration, listed = duration.with_shapes(count, 1), isinstance(duration, Categorical)
        require_ties(self.duration)
        own = getattr(duration, "probs", None) if listed else None
        symbols = getattr(duration, "symbols", None) if listed else None
        default = len(symbols or range(FEWEST_AGES)) if own is None else own.shape[-1]
        self._may_grow = longest is None and own is None and symbols is None
        self.longest = whole_number("longest", default if longest is None else longest)
        _require_few_ages(count, self.longest)
        if listed:
            lengths = tuple(range(1, 1 + (self.longest if own is None else default)))
            if symbols not in (None, lengths):
                raise ValueError(f"The symbols of a duration are the lengths 1 to {len(lengths)}.")
            self.duration = replace(self.duration, symbols=lengths)
        elif longest is None and all(x is not None for x in values_of(self.duration).values()):
            if (enough := self._enough_ages(_EXACT, ~self._lasting())) is None:
                raise too_long(count, f"Visits as long as {self.duration!r} makes them")
            self.longest = enough

    def _arguments(self) -> Values:
        return {"duration": self.duration, "longest": self.longest} | super()._arguments()

    def _declared(self, path: str, declared: Parameter) -> Parameter:
        return with_own_axes("duration", declared) if path.startswith("duration.") else declared

    # Compiled.

    def substates_per_state(self) -> int:
        return self.longest

    def _hazards(self) -> tuple[Float[Array, "K L"], Float[Array, "K L"]]:
        """At each age, the log-probabilities of staying and of leaving."""
        stay, leave = hazards(self.duration, self.longest)
        lasting = (jnp.diag(self.transition) > 0)[:, None]
        return jnp.where(lasting, 0, stay), jnp.where(lasting, -jnp.inf, leave)

    def _moves(self, inputs: Any = None) -> tuple[Array, Array, Array | None]:
        (start, edge, _), (stay, leave) = super()._moves(), self._hazards()
        state, age = np.divmod(np.arange(len(start) * self.longest), self.longest)
        older = (state[:, None] == state) & (np.minimum(age + 1, self.longest - 1)[:, None] == age)
        entered = jnp.where(age == 0, leave.reshape(-1, 1) + edge[state][:, state], -jnp.inf)
        return (
            jnp.where(age == 0, start[state], -jnp.inf),
            jnp.where(older, stay.reshape(-1, 1), entered),
            None,
        )

    def _estimate(self, path: str, statistics: Values, old: Self) -> Array:
        if path == "initial":
            return merged(statistics[path], self.longest, 0)
        if path == "transition":
            return merged(statistics[path][:, :: self.longest], self.longest, 0)
        return super()._estimate(path, statistics, old)

    # On the host.

    def _possible(self) -> np.ndarray:
        """A state may stay only if it has nowhere to go."""
        allowed = super()._possible()
        leaving = allowed & ~np.eye(len(allowed), dtype=bool)
        return leaving | np.diag(~leaving.any(1))

    def _lasting(self) -> Bool[np.ndarray, " K"]:
        """The states that are never left."""
        return np.diag(self._possible() if self.transition is None else self.transition) > 0

    def _enough_ages(self, tolerance: float, states: Bool[np.ndarray, " K"]) -> int | None:
        """The first `longest`, from the present one on, that follows the durations of `states`."""
        for longest in lengths_to_try(len(states), self.longest):
            if (misplaced(self.duration, longest)[states] <= tolerance).all():
                return longest
        return None

    def _with_longest(self, longest: int) -> Self:
        """A `Categorical` lists every length, so it can grow only once, before it has values."""
        _require_few_ages(len(self._states), longest)
        if not isinstance(self.duration, Categorical):
            return replace(self, longest=longest)
        duration = replace(self.duration, symbols=tuple(range(1, longest + 1)))
        return replace(self, longest=longest, duration=duration, _may_grow=False)

    def _has_estimate(self, path: str, free: np.ndarray) -> bool:
        return not path.startswith("duration.") and super()._has_estimate(path, free)

    def _ages(self) -> Sequences:
        """Every length that the model tells apart, as the data of `duration`."""
        symbols = self.duration.channel_symbols()
        return counting(*((1, len(symbols[0])) if symbols else (0, max(self.longest, 2))))

    def _start(self, data: Sequences, attempt: int, rng: np.random.Generator) -> Self:
        """Durations start from the runs that an HMM with the same emission finds."""
        start, given = super()._start(data, attempt, rng), values_of(self.duration)
        if all(value is not None for value in given.values()):
            return start
        count, ages = len(self._states), self._ages()
        moves = 0.9 * np.eye(count) + 0.1 / count
        plain = HMM(
            self._states, start.emission, initial=np.full(count, 1 / count), transition=moves
        )
        (states, lengths, _), size = runs_of(plain, data), ages._layout.size
        weights = np.full((size, count), 1 / size)
        # Every other start gives a run its length as its weight, so that blips count for little.
        np.add.at(weights, (np.minimum(lengths, size) - 1, states), lengths ** (attempt % 2))
        guess = self.duration.init(Start(count, ages, rng, attempt, np.arange(size), weights))
        return with_values(
            start, prefixed("duration", {k: guess[k] for k in given if given[k] is None})
        )

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        """A state that is never left has no duration."""
        if data is None:
            return super().declarations()
        declared = HMM.declarations(replace(self, duration=None), data)
        lasting, values = self._lasting(), values_of(self.duration)
        for name, own in self.duration.declarations(self._ages()).items():
            unused = None if own.tied else np.broadcast_to(lasting, values[name].T.shape).T
            own = own._replace(unused=unused, potential="edge")
            declared[f"duration.{name}"] = with_own_axes("duration", own)
        return declared

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        own = self.duration.default_priors(self._ages())
        return prefixed("emission", self.emission.default_priors(data)) | prefixed("duration", own)

    def fit_warnings(self, states: tuple[Hashable, ...]) -> list[str]:
        errors = np.where(self._lasting(), 0, misplaced(self.duration, self.longest))
        return [
            f"State {listing([self._states[k]])} outlasts longest={self.longest} so often that the "
            f"geometric durations beyond it misplace {errors[k]:.0%} of its visits. Raise longest."
            for k in np.flatnonzero(errors > _MUCH)
        ]

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        return super().axis_names() | prefixed("duration", self.duration.axis_names())

    def describe(self) -> str:
        return f"{super().describe()}, {self.duration.describe()} durations"


def _require_few_ages(states: int, longest: int) -> None:
    within_memory(f"longest={longest:,}", 64 * (states * longest) ** 2)


@cache
def counting(first: int, count: int) -> Sequences:
    return Sequences(first + np.arange(count))


def runs_of(model: Model, data: Sequences) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each run on the best paths: its state, its length, and whether it ends its sequence."""
    path, opens = model.infer(data, clamp=True)._mixture.best_path(), data._layout.step == 0
    begins = np.flatnonzero(opens | (path != np.roll(path, 1)))
    return path[begins], np.diff(begins, append=len(path)), np.roll(opens[begins], -1)
