"""What a report is about: a source taken apart, and as much of its data as there is time for."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from seqppl.calibration._calibrated import Calibrated
from seqppl.checks.implied._uncertainty import held_data
from seqppl.data._arguments import as_sequences
from seqppl.data._sequences import Sequences
from seqppl.fit.bayes._bayesian_fit import PRIOR, BayesianFit
from seqppl.fit.results._errors import require_known
from seqppl.fit.results._fit import Fit
from seqppl.models._hmm import HMM
from seqppl.models._model import Model
from seqppl.models._starting import require_values
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import counted

DRAWS = 50
"""So many of a Bayesian fit's draws stand for all, wherever the data is read."""

# Work is counted in steps, times the transitions and emissions of one step.
_STATES_WORK, _CHECKS_WORK, _INTERVALS_WORK = 10**9, 2 * 10**8, 2 * 10**9
_MOST_PROBABILITIES, _MOST_CHECKED_VALUES = 10**7, 80_000
_FEWEST_STEPS, _MOST_CHECKED_STEPS = 250, 20_000
_MOST_PARAMETERS, _MOST_SUMMARISED = 300, 5000


class Subject:
    """`source` is the fit or the model, without any calibration. A classifier has no `model`.

    `data` is what was given, or else what the fit holds, or else the `fallback`.
    """

    def __init__(self, given: Any, data: Any, fallback: Sequences | None, errors: Any) -> None:
        if not isinstance(given, Model | Fit | BayesianFit | Calibrated):
            raise TypeError(
                "A report is of a model, a fit or the result of calibrate, got "
                f"{type(given).__name__}."
            )
        self.given: Any = given
        self.calibrated = given if isinstance(given, Calibrated) else None
        source = given.source if isinstance(given, Calibrated) else given
        self.source: Any = source
        self.is_point, self.is_bayesian = isinstance(source, Fit), isinstance(source, BayesianFit)
        self.model: Any = _model_of(source)
        self.states: list[Hashable] = (self.calibrated or self.model).states
        if self.model is not None:
            require_values(self.model)
        self._held = held_data(source) if self.is_point or self.is_bayesian else None
        data = next((x for x in (data, self._held, fallback) if x is not None), None)
        self.data: Any = None if data is None else self._as_sequences(data)
        if self.data is not None and not self.data.layout.size:
            raise ValueError("The data has no steps, so there is nothing to report on.")
        self._is_automatic = isinstance(errors, str) and errors == "auto"
        if not self._is_automatic and errors is not None:
            if not self.is_point:
                raise TypeError("errors= is for the result of fit_em or fit_gradient.")
            require_known(errors)
        self._errors = errors

    @property
    def is_tagger(self) -> bool:
        """Whether it models only the labels, and not the observations."""
        return self.model is None or self.model.conditional

    @property
    def has_parts(self) -> bool:
        """Whether it has an emission and transitions, which most checks read."""
        return isinstance(self.model, HMM) and not self.model.writes_chain

    @property
    def source_is_prior(self) -> bool:
        return self.is_bayesian and self.source._method == PRIOR

    @property
    def has_smooths(self) -> bool:
        if self.is_bayesian:
            return bool(self.source._draws.spec.terms)
        return self.is_point and bool(self.source._smooths)

    @property
    def has_many_draws(self) -> bool:
        """Whether a Bayesian fit has too many parameters to summarise each."""
        return self.source._draws.spec.entries() > _MOST_SUMMARISED

    @cached_property
    def is_fitted_data(self) -> bool:
        if self.data is None or not (self.is_point or self.is_bayesian):
            return False
        return self.data is self._held or self.source._was_fitted_to(self.data)

    @property
    def errors(self) -> Any:
        """The kind of a point fit's intervals, or None if it is to have none."""
        if not self._is_automatic:
            return self._errors
        return "hessian" if self.is_point and not self.why_no_intervals else None

    @property
    def data_for_intervals(self) -> Sequences | None:
        """A loaded fit needs its data again."""
        return self.data if self._held is None else None

    @cached_property
    def why_no_intervals(self) -> str:
        """For a point fit. It is empty if nothing stands in their way."""
        fit = self.source
        if not self._is_automatic:
            return "They were not asked for." if self._errors is None else ""
        if fit._trained_for:
            return f"The fit was trained for {fit._trained_for}, and not for the likelihood."
        if fit._arguments is None:
            return "The fit was of data in chunks, which it does not hold."
        if fit._arguments.l1:
            return "A fit under an l1 penalty has no standard errors."
        if self._held is None and not self.is_fitted_data:
            return "They need the data that was fitted, and the fit was saved without it."
        steps = (self.data if self._held is None else self._held).layout.size
        if fit._size > _MOST_PARAMETERS or fit._size * steps * self._work > _INTERVALS_WORK:
            size = f"{counted(round(fit._size), 'parameter')} and {counted(steps, 'step')}"
            return f'They are slow to compute for {size}, so they wait for errors="hessian".'
        return ""

    @cached_property
    def decoded(self) -> Sequences:
        """The data whose states are inferred."""
        return self._portion(_STATES_WORK, _MOST_PROBABILITIES // len(self.states))

    @cached_property
    def checked(self) -> Sequences:
        """The data that the checks read. They simulate it many times, so it is less."""
        steps = min(_MOST_CHECKED_STEPS, _MOST_CHECKED_VALUES // self.data.cells().shape[1])
        return self._portion(_CHECKS_WORK, steps)

    @cached_property
    def posterior(self) -> Posterior:
        """Of the `decoded` data, without its labels."""
        return self._infer(self.decoded)

    def posterior_of(self, positions: list[int]) -> Posterior:
        """Of some sequences alone."""
        return self._infer(self._only(np.array(positions), self.data.lengths[positions]))

    def coverage(self, part: Sequences) -> str:
        """Says in words how much of the data `part` is. It is empty if that is all."""
        if part is self.data:
            return ""
        steps = f"{part.layout.size:,} of the {self.data.layout.size:,} steps"
        if len(self.data) == 1:
            return f"the first {steps}"
        return f"{steps}, from {len(part):,} of the {len(self.data):,} sequences"

    @cached_property
    def _work(self) -> int:
        states = len(self.states) if self.model is None else self.model.num_chain_states()
        transitions = self.model.num_transitions() if self.has_parts else states**2
        cells = None if self.data is None else self.data._observations
        return transitions + len(self.states) * (1 if cells is None else cells.shape[1])

    def _infer(self, data: Sequences) -> Posterior:
        return self.given.infer(data, **{"draws": DRAWS} if self.is_bayesian else {})

    def _only(self, positions: np.ndarray, lengths: np.ndarray) -> Sequences:
        """Sequences that have no ids keep their positions as their names."""
        part = self.data._only(positions, lengths)
        if part._ids is None and len(self.data) > 1:
            return part._with(_ids=pd.DataFrame({"sequence": positions}))
        return part

    def _as_sequences(self, data: Any) -> Sequences:
        return as_sequences(data, "inputs") if self.model is None else self.model.as_sequences(data)

    def _portion(self, work: int, most_steps: int) -> Sequences:
        """Evenly spaced sequences that take about so much work. Long ones lose their ends."""
        affordable = work // (self._work * (DRAWS if self.is_bayesian else 1))
        data, steps = self.data, max(min(affordable, most_steps), _FEWEST_STEPS)
        if data.layout.size <= steps:
            return data
        lengths, filled = data.lengths, np.flatnonzero(data.lengths)
        # Several beginnings say more than one sequence does. Where ending is evidence, none is cut.
        can_end = self.has_parts and self.model.can_end
        kept = lengths if can_end else np.minimum(lengths, steps // min(len(filled), 4))
        count = np.clip(len(filled) * steps // kept.sum(), 1, len(filled))
        chosen = filled[np.arange(count) * len(filled) // count]
        return self._only(chosen, kept[chosen])


def _model_of(source: Any) -> Any:
    """It is None for a classifier."""
    if isinstance(source, Fit):
        return source.model
    if isinstance(source, BayesianFit):
        return source._model
    return source if isinstance(source, Model) else None
