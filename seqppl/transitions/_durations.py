"""`Durations`: sojourns of any length. It checks its parts, starts them, and chooses `longest`."""

import dataclasses
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Int

from seqppl.data._sequences import Sequences
from seqppl.emissions import Categorical, Regression
from seqppl.parameters._declaration import (
    Parameter,
    Values,
    host_only,
    with_own_axes,
)
from seqppl.parameters._given import require_ties
from seqppl.parameters._origins import Held
from seqppl.parameters._overrides import is_ours, is_overridden
from seqppl.parameters._paths import prefixed, replace, under, values_of
from seqppl.parameters._precision import is_traced
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import listing, whole_number
from seqppl.transitions import _driven_durations as driven
from seqppl.transitions._age_chain import AgeChain
from seqppl.transitions._distribution import (
    has_concrete_values,
    is_built_in,
    sampled_probabilities,
)
from seqppl.transitions._driven_durations import Duration, require_duration, usual_family
from seqppl.transitions._hazards import (
    FEWEST_AGES,
    NOTICEABLE,
    enough_ages,
    tail_error,
    too_long,
)
from seqppl.transitions._matrix import Matrix
from seqppl.transitions._sojourns import (
    count_sojourns,
    counting,
    guess_from_path,
    longest_for,
    longest_for_most,
)
from seqppl.transitions._successors import (
    or_staying,
)
from seqppl.transitions._transitions import (
    Pilot,
    Possible,
    Transitions,
)

_EXACT = 1e-3  # The largest `tail_error` that the default leaves in durations that are given.


class Durations(AgeChain):
    """States last as long as `duration` says, and then `between` says which comes next.

    `duration` is a family of counts, such as `Poisson()` or `NegativeBinomial()`, for the number
    of steps after a sojourn's first. A `Categorical` gives each length from 1 its own probability.
    `between` is a matrix or another part, such as a `Regression`, whose parameters keep their own
    names. It has 0 on its diagonal, or 1 for a state that is never left.

    With an `emissions.Regression` of such a family, the durations follow the inputs. A sojourn ends
    before step t with the hazard that the family has at the inputs of step t, at the sojourn's age.

    Lengths up to `longest` are exact; beyond it they fall off geometrically, with the right mean.
    By default it is at least 64, and enough to follow the durations given or, in a fit, the data's
    sojourns. Traced durations cannot be read, so they need `longest`.

    >>> import seqppl as sp
    >>> part = Durations(sp.emissions.Categorical([[0, 1, 0], [0, 0, 1]]))
    >>> model = sp.HMM(2, sp.emissions.Gaussian([0, 5], 1), initial=[1, 0], transition=part)
    >>> model.simulate(8).labels[0].tolist()
    [0, 0, 1, 1, 1, 0, 0, 1]
    """

    _may_grow: bool | None = host_only()

    def __init__(
        self, duration: Duration, between: Any = None, *, longest: int | None = None
    ) -> None:
        require_duration(duration)
        self.duration = duration
        self.between = between if isinstance(between, Transitions) else Matrix(between)
        self.inputs = driven.input_fields(self.between, duration)["inputs"]
        if self.between.reads_time:
            raise ValueError("Durations count steps, so between them nothing can read time.")
        if self.between.can_end or self.between.substates > 1:
            raise ValueError("The transitions between sojourns can have no final and no durations.")
        listed = _listed_lengths(duration)
        self._may_grow = longest is None and listed is None
        if self._may_grow and is_traced(duration):
            raise ValueError(
                "Traced durations do not show how long sojourns last. Give longest, the number "
                "of steps up to which their lengths are to be exact."
            )
        default = listed or FEWEST_AGES
        self.longest = whole_number("longest", default if longest is None else longest)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.between, name):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")
        return getattr(self.between, name)

    def arguments(self) -> Values:
        return {"duration": self.duration, "between": self.between, "longest": self.longest}

    def compacted(self) -> Self:
        between = self.between.compacted()
        return self if between is self.between or not is_ours(type(self)) else self._around(between)

    def expanded(self, original: Self) -> Self:
        return self._around(self.between.expanded(original.between))  # type: ignore[attr-defined]

    def init(self, start: Start) -> Values:
        own = self.between.input_encoder.rows(start.data) if self.between.reads_inputs else None
        guess = self.between.init(dataclasses.replace(start, inputs=own))
        if has_concrete_values(self.duration):
            return guess
        values = guess_from_path(usual_family(self.duration), self._ages(), start)
        if isinstance(self.duration, Regression):
            values = driven.starting_values(self.duration, values, start.data)
        return guess | prefixed("duration", values)

    @property
    def input_names(self) -> list[Hashable]:
        own = self.duration.inputs if isinstance(self.duration, Regression) else []
        return list(dict.fromkeys(self.between.input_names + own))

    @property
    def input_centre(self) -> dict[Hashable, float]:
        own = driven.input_centre(self.duration) if isinstance(self.duration, Regression) else {}
        return own | self.between.input_centre

    def with_shapes(self, states: int) -> Self:
        between = self.between.with_shapes(states)
        between = between.without_staying() if isinstance(between, Matrix) else between
        if is_built_in(between):
            _require_leaving("transition", between.possible_transitions())
        duration = self.duration.with_shapes(states, 1)
        require_ties(duration)
        part = replace(self._around(between, duration), _num_states=states)
        part._require_room(self.longest)
        if isinstance(duration, Categorical):
            lengths = tuple(
                range(1, 1 + (self.longest if duration.probs is None else duration.probs.shape[-1]))
            )
            if duration.symbols not in (None, lengths):
                raise ValueError(f"The symbols of a duration are the lengths 1 to {len(lengths)}.")
            return replace(part, duration=replace(duration, symbols=lengths))
        if not (self._may_grow and has_concrete_values(duration)):
            return part
        longest = enough_ages(usual_family(duration), self.longest, _EXACT, ~part._absorbing())
        # A regression's inputs may lie far from 0, so only the data can show that it is too long.
        if longest is None and not isinstance(duration, Regression):
            raise too_long(states, f"Sojourns as long as {duration!r} makes them")
        return part._with_longest(longest or self.longest)

    def sized_for_fit(
        self, pilot: Pilot, fixed: Mapping[str, Any], priors: Mapping[str, Any]
    ) -> Self:
        """`longest` comes from the sojourns that a plain HMM finds in the data."""
        if not self._may_grow or self._absorbing().all():
            return self
        prior = priors.get("duration.probs")
        if isinstance(self.duration, Categorical) and getattr(prior, "event_shape", None):
            return self._with_longest(prior.event_shape[-1])  # type: ignore[union-attr]
        given, masks = values_of(self.duration), under("duration", dict(fixed))
        held = {name: x for name, x in given.items() if x is not None and masks.get(name) is True}
        if held.keys() == given.keys():
            return self
        allowed = or_staying(self.between.possible_transitions())
        matrix = replace(Matrix(allowed=allowed), left_to_right=self.left_to_right)
        sojourns = pilot(matrix, partial(count_sojourns, self._num_states))
        sojourns[:, self._absorbing()] = 0
        longest = longest_for(sojourns, usual_family(self.duration), held, self.longest)
        if isinstance(self.duration, Regression):
            longest = max(longest, longest_for_most(sojourns))
        return self._with_longest(longest)

    def matched_to(self, data: Sequences) -> Self:
        duration = self.duration
        if isinstance(duration, Regression):
            duration = duration.adapted_to(self._num_states, self._ages(data))
        return self._around(self.between.matched_to(data), duration)

    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        duration = self.duration
        if isinstance(duration, Regression):
            duration = duration.with_origins(self._ages(data), held.under("duration"))
        return self._around(self.between.with_origins_for_fit(data, held), duration)

    def permuted_states(self, order: Int[np.ndarray, " K"]) -> Self:
        return self._around(self.between.permuted_states(order))

    def require_valid(self, data: Sequences | None) -> None:
        self.between.require_valid(data)
        if not is_built_in(self.between):
            found = sampled_probabilities(self.between, data)
            if found is not None:
                possible = self.between.rows_by_state(found.max(0, initial=0) > 0)
                _require_leaving(f"exp({type(self.between).__name__}.potentials)", possible)
        if isinstance(self.duration, Regression) and data is not None:
            driven.require_weights_for(self.duration, data)
            if self._may_grow and has_concrete_values(self.duration):
                driven.warn_if_outlasted(self.duration, self.longest, data, ~self._absorbing())
        if is_overridden(self, "potentials"):
            super().require_valid(data)

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = Transitions.declarations(replace(self, duration=None), data)
        ages = None if data is None else self._ages(data)
        for name, own in self.duration.declarations(ages).items():
            unused: Any = None if own.tied else partial(self._absorbing_entries, name)
            own = own._replace(unused=unused() if unused and data is not None else unused)
            declared[f"duration.{name}"] = with_own_axes("duration", own.under("duration.".__add__))
        return declared

    def default_priors(self, data: Sequences) -> Values:
        duration = self.duration.default_priors(self._ages(data))
        return self.between.default_priors(data) | prefixed("duration", duration)

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        return self.between.axis_names() | prefixed("duration", self.duration.axis_names())

    def fit_warnings(self, states: tuple[Hashable, ...]) -> list[str]:
        family = usual_family(self.duration)
        errors = np.where(self._absorbing(), 0, tail_error(family, self.longest))
        return self.between.fit_warnings(states) + [
            f"State {listing([states[k]])} outlasts longest={self.longest} so often that the "
            f"geometric durations beyond it misplace {errors[k]:.0%} of its sojourns. "
            "Raise longest."
            for k in np.flatnonzero(errors > NOTICEABLE)
        ]

    def describe(self) -> str:
        return f"{self.duration.describe()} durations"

    def _around(self, between: Transitions, duration: Duration | None = None) -> Self:
        """With other parts, whose inputs and order of the states are its own."""
        part = replace(self, between=between, duration=duration or self.duration)
        return replace(
            part, left_to_right=between.left_to_right, **driven.input_fields(between, part.duration)
        )

    def _absorbing(self) -> Bool[np.ndarray, " K"]:
        """The states that are never left, and so have no duration."""
        possible = self.between.possible_transitions()
        return possible.diagonal() & (possible.sum(1) == 1)

    def _absorbing_entries(self, name: str) -> Bool[np.ndarray, "K *shape"]:
        return np.broadcast_to(self._absorbing(), values_of(self.duration)[name].T.shape).T

    def _ages(self, data: Sequences | None = None) -> Sequences:
        """Every length that the part tells apart, as the data of `duration`, with any inputs."""
        if isinstance(self.duration, Regression) and data is not None:
            return driven.with_ages(data, self.longest)
        symbols = self.duration.channel_symbols()
        return counting(*((1, len(symbols[0])) if symbols else (0, max(self.longest, 2))))

    def _with_longest(self, longest: int) -> Self:
        """A `Categorical` lists every length, so it can grow only once, before it has values."""
        self._require_room(longest)
        if not isinstance(self.duration, Categorical):
            return replace(self, longest=longest)
        duration = replace(self.duration, symbols=tuple(range(1, longest + 1)))
        return replace(self, longest=longest, duration=duration, _may_grow=False)


def _listed_lengths(duration: Duration) -> int | None:
    """How many lengths a `Categorical` has been given."""
    if not isinstance(duration, Categorical):
        return None
    if duration.probs is not None:
        return duration.probs.shape[-1]
    return None if duration.symbols is None else len(duration.symbols)


def _require_leaving(name: str, possible: Possible) -> None:
    for k in np.flatnonzero(possible.diagonal() & (possible.sum(1) > 1))[:1]:
        raise ValueError(f"{name}[{k}, {k}] must be 0, since duration says how long a state stays.")
