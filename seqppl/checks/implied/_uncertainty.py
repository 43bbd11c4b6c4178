"""One way to a quantity's estimate and its intervals, for a model, a point fit and a posterior."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from seqppl.data._sequences import Sequences
from seqppl.fit.results._ensemble import Ensemble, Intervals, Replicates, checked_level
from seqppl.fit.results._errors import errors_of, require_known
from seqppl.fit.results._fit import Fit
from seqppl.models._fitted import Fitted, fitted
from seqppl.runtime._arguments import whole_number

DRAWS = 200
# Beyond these sizes, intervals take so long that they wait to be asked for.
_MOST_PARAMETERS, _MOST_CHAIN_STATES, _MOST_TRANSITIONS = 300, 500, 10_000


class Uncertainty:
    """`found` gives the estimates, and `ensemble`, which is made only when needed, the intervals.

    `data` is what the user gave or else, if the fit holds it, what was fitted. `lacking` says why a
    fit has no intervals.
    """

    def __init__(
        self,
        source: Any,
        errors: Any,
        level: float | None,
        data: Any,
        method: str,
        draws: int | None = DRAWS,
    ) -> None:
        self.found = found = fitted(source, draws)
        self._source, self._method, self._errors = source, method, errors
        self._draws = DRAWS if draws is None else whole_number("draws", draws)
        self.is_posterior, self.is_point = found.draws is not None, isinstance(source, Fit)
        usual = (Ensemble if self.is_posterior else Replicates).usual_level
        self.level = usual if level is None else checked_level(level)
        self._held = held_data(source)
        self.data: Any = self._held
        if data is not None:
            self.data = found.model.as_sequences(data)
            self.found = found.matched(self.data)
        automatic = isinstance(errors, str) and errors == "auto"
        if automatic:
            self._errors = "hessian"
        elif errors is not None and not self.is_point:
            raise TypeError("errors= is for the result of fit_em or fit_gradient. Leave it out.")
        elif errors is not None:
            require_known(errors)
        self.lacking = self._obstacle() if automatic and self.is_point else ""
        has_spread = found.count > 1 or (self.is_point and not self.lacking)
        self.has_intervals = errors is not None and has_spread

    @cached_property
    def ensemble(self) -> Ensemble:
        if not self.has_intervals:
            reason = (
                "Intervals need draws of the parameters: give a fit, and errors other than None."
            )
            raise TypeError(self.lacking or reason)
        if self.is_posterior:
            return Ensemble(self.found)
        data = self.data if self._held is None else None
        drawn = errors_of(self._source, self._errors, data, self._method).ensemble(self._draws, 0)
        return replace(drawn, models=replace(drawn.models, absorbing=self.found.absorbing))

    def of(self, function: Callable[[Fitted], Float[np.ndarray, "D *shape"]]) -> "Uncertain":
        """`function` gives a quantity under each of some models."""
        return Uncertain(self, function)

    def headings(self) -> list[str]:
        """Of an interval's two ends, such as "2.5%" and "97.5%"."""
        return [f"{50 * (1 + sign * self.level):.6g}%" for sign in (-1, 1)]

    def _obstacle(self) -> str:
        fit, model = self._source, self.found.model
        if fit._trained_for or fit._arguments is None or fit._arguments.l1:
            return (
                "There are no intervals, as the fit is of chunks, under l1 or trained for a loss."
            )
        if self._held is None and (self.data is None or not fit._was_fitted_to(self.data)):
            return "There are no intervals without the data that was fitted. Give it as data=."
        sizes = fit._size, model.num_chain_states(), model.num_transitions()
        if any(np.greater(sizes, [_MOST_PARAMETERS, _MOST_CHAIN_STATES, _MOST_TRANSITIONS])):
            return 'Intervals are slow for so large a model. Ask for them with errors="hessian".'
        return ""


class Uncertain:
    """A quantity's `estimate`, and its intervals on demand."""

    def __init__(self, uncertainty: Uncertainty, function: Callable[[Fitted], np.ndarray]) -> None:
        self.uncertainty, self._function = uncertainty, function
        self._own = function(uncertainty.found)
        self.estimate = self._own.mean(0)

    def intervals(self, level: float | None = None) -> Intervals:
        level = self.uncertainty.level if level is None else checked_level(level)
        return self.uncertainty.ensemble.intervals(self._values, level)

    @cached_property
    def usual(self) -> Intervals | None:
        """Those at the level that was asked for, if there are any."""
        return self.intervals() if self.uncertainty.has_intervals else None

    @property
    def band(self) -> Float[np.ndarray, "2 *shape"] | None:
        return None if self.usual is None else np.array([self.usual.lower, self.usual.upper])

    def columns(self, name: str, prefix: str = "") -> dict[str, np.ndarray]:
        """For a frame: the estimates as `name`, and any ends and notes under the `prefix`."""
        columns = {name: self.estimate.ravel()}
        if (found := self.usual) is None:
            return columns
        for heading, end in zip(self.uncertainty.headings(), found[1:3], strict=True):
            columns[prefix + heading] = end.ravel()
        if np.isnan(found.lower).any():
            columns[f"{prefix}note"] = found.note.ravel()
        return columns

    @cached_property
    def _values(self) -> np.ndarray:
        models = self.uncertainty.ensemble.models
        return self._own if models is self.uncertainty.found else self._function(models)


def held_data(source: Any) -> Sequences | None:
    holder = source._arguments if isinstance(source, Fit) else None
    data = holder.data if holder else getattr(source, "_data", None)
    return data if isinstance(data, Sequences) else None
