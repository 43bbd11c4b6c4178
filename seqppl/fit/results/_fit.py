"""`Fit`: the best of several runs of EM or of an optimiser."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from seqppl.data._sequences import Sequences
from seqppl.fit.results._curvature import FitArguments
from seqppl.fit.results._ensemble import checked_level
from seqppl.fit.results._entries import entries
from seqppl.fit.results._errors import errors_of
from seqppl.fit.results._fingerprint import Fingerprint, is_same_data, size_of
from seqppl.fit.results._parameter_count import parameter_count
from seqppl.fit.results._relabelling import Relabelling
from seqppl.fit.results._smooths import Found, lambdas_of, shown_smooths, smooths_table
from seqppl.fit.results._summary import Summary, parameter_tables
from seqppl.fit.results._table import paper_table
from seqppl.fit.task._centring import resolution_notes
from seqppl.fit.task._sorting import Sorting
from seqppl.fit.task._spare import LEAST_STEPS, price_of_states, spare_last
from seqppl.fit.task._task import Task
from seqppl.models._inference import with_times
from seqppl.models._model import Model
from seqppl.models._rows import observed_rows, outcomes
from seqppl.parameters._joint import has_spare_states
from seqppl.parameters._paths import values_of
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import counted, listing, warn

EMPTY = 0.01  # A state that explains fewer steps than this is empty.
_MOST_NOTES = 12  # More states than this with one fault share a note.
_ADVICE = {
    "max_iter": "The fit reached max_iter before it converged. Raise max_iter.",
    "interrupted": "The fit was stopped before it converged.",
    "stalled": "The optimiser stopped making progress away from an optimum. "
    "Try another optimiser or, for an HMM, fit_em.",
    "unsettled": "The lambdas did not settle. Give some of them as lambdas=, or use fewer weights.",
    "diverged": "The fit stopped early, because its next step was not finite. "
    "Lower the learning rate, or switch JAX to float64.",
}


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """The result of `fit_em` or `fit_gradient`.

    `objective` is what was minimised: the negative log-likelihood, plus any penalties and less any
    log prior. `history` holds its value after each iteration. `status` is "converged", "max_iter",
    "stalled", "diverged", "interrupted" or, of lambdas, "unsettled". `aic` and `bic` count the free
    parameters, with the effective number for smooths and random effects, and the observed steps.

    After `fit_gradient` with another `objective`, that takes the place of the negative
    log-likelihood in `objective` and `history`. `log_likelihood` keeps its meaning, but is no
    maximum. So `aic` and `bic` are NaN, and `intervals` is refused.
    """

    model: Any
    log_likelihood: float
    objective: float
    history: Float[np.ndarray, " iterations"]
    status: str
    aic: float
    bic: float
    _facts: dict[str, str] = field(default_factory=dict)
    _notes: tuple[str, ...] = ()
    _size: float = 0
    _arguments: FitArguments | None = None
    _permutable: bool = True
    _smooths: Found | None = None

    @property
    def smooths(self) -> pd.DataFrame:
        """The `lambda` of each penalised term in each transition or state, its effective degrees
        of freedom `edf` and, for a random effect, its standard deviation `sd`."""
        return smooths_table(self.model, self._smooths or {})

    @property
    def lambdas(self) -> dict[str, dict[str, np.ndarray]]:
        """The lambdas by path and term, as a fitter's `lambdas=` takes them."""
        return lambdas_of(self._smooths or {})

    def infer(self, data: Any, *, clamp: bool = False, at: Any = None) -> Posterior:
        """The fitted model's posterior over the states of `data`, and `at` any further times."""
        return self.model.infer(with_times(self.model, data, at), clamp=clamp)

    def emission_scores(self, data: Any) -> list[Float[np.ndarray, "T K"]]:
        """The fitted model's log-density of each step's observation in each state."""
        return self.model.emission_scores(data)

    def summary(self) -> Summary:
        """How the fit went, and the parameters."""
        model = self.model
        declared, values = model.declarations(), values_of(model)
        for path, derived in model.derived_parameters().items():
            declared[path], values[path] = derived
        values = {path: x for path, x in values.items() if not declared[path].auxiliary}
        tables = parameter_tables(model, declared, values) | model.summary_tables()
        tables |= shown_smooths(self.smooths) if self._smooths else {}
        frame = entries(model, values, declared=declared).to_frame("value")
        return Summary(self._facts, tables, frame, self._notes)

    def intervals(
        self, level: float = 0.95, *, errors: Any = "hessian", data: Any = None
    ) -> pd.DataFrame:
        """Each entry's standard error and interval. Where there is none, `note` says why.

        `errors` is "hessian" for the curvature at the optimum, "sandwich" for errors that hold
        even if the model is wrong within each sequence, or the result of `bootstrap`. The first two
        give Wald intervals, which are symmetric in the log of a positive value and in the logit of
        a probability. For those, a fit that was saved without its `data` must be given it again.
        """
        level = checked_level(level)
        return errors_of(self, errors, data, "intervals").intervals(level)

    def covariance(self, *, errors: Any = "hessian", data: Any = None) -> pd.DataFrame:
        """The covariance of the estimated entries, in their own units. See `intervals`."""
        return errors_of(self, errors, data, "covariance").covariance()

    def table(
        self, level: float = 0.95, *, errors: Any = "hessian", data: Any = None
    ) -> pd.DataFrame:
        """`intervals` for a paper: named in words, and only of the entries that were estimated."""
        found = errors_of(self, errors, data, "table")
        return paper_table(self.model, found.intervals(level), found.estimated())

    def derive(
        self,
        function: Callable[[Any], Any],
        *,
        level: float = 0.95,
        errors: Any = "hessian",
        draws: int = 1000,
        seed: int = 0,
        data: Any = None,
    ) -> pd.DataFrame:
        """The estimate, standard error and interval of `function(model)`.

        It may be any Python function that returns a number, an array, a dict or a Series. It is
        called on `draws` models from the normal approximation in the unconstrained space, or on a
        bootstrap's, so an interval keeps to the quantity's range. See `intervals` for the rest.

        >>> import seqppl as sp
        >>> fit = sp.fit_em(sp.HMM(2, sp.emissions.Poisson()), sp.datasets.earthquakes()["count"])
        >>> ratio = fit.derive(lambda model: model.emission.rate[1] / model.emission.rate[0])
        >>> ratio[["estimate", "lower", "upper"]].round(1).values.tolist()
        [[1.7, 1.5, 1.9]]
        """
        ensemble = errors_of(self, errors, data, "derive").ensemble(draws, seed)
        return ensemble.derive(function, self.model, level)

    def reorder(self, order: Any) -> "Fit":
        """The same fit with its states listed in `order`. Each keeps its name and parameters."""
        return self._relabelled(Relabelling.by_order(self.model, order, self._permutable))

    def rename(self, names: Any) -> "Fit":
        """The same fit with other names for its states: a list, or a dict from old to new."""
        return self._relabelled(Relabelling.by_names(self.model, names))

    def __repr__(self) -> str:
        return (
            f"Fit(status={self.status!r}, log_likelihood={self.log_likelihood:.3f}, "
            f"{counted(len(self.history), 'iteration')})"
        )

    def _relabelled(self, change: Relabelling) -> "Fit":
        facts, arguments = dict(self._facts), self._arguments
        if sorted_by := change.sorted_by(facts.get("states")):
            facts["states"] = sorted_by
        if arguments is not None:
            data, order = change.data(arguments.data), change.fitted_order(arguments.order)
            arguments = arguments._replace(data=data, order=order)
        model, notes = change.model(self.model), change.notes(self._notes, {})
        smooths = self._smooths and {term: change.values(x) for term, x in self._smooths.items()}
        kept = replace(self, _facts=facts, _arguments=arguments, _smooths=smooths)
        return replace(kept, model=model, _notes=tuple(notes))

    @property
    def _trained_for(self) -> str:
        """The objective in words, or nothing if that was the likelihood."""
        return self._facts.get("trained for", "")

    def _was_fitted_to(self, data: Sequences) -> bool:
        return self._arguments is not None and is_same_data(self._arguments.data, data)

    def _without_data(self) -> "Fit":
        if self._arguments is None or isinstance(data := self._arguments.data, Fingerprint):
            return self
        known = Fingerprint.of(data, self.model.state_names)
        return replace(self, _arguments=self._arguments._replace(data=known))


class Run(NamedTuple):
    """`occupancy` is the expected number of steps in each state, where the fitter has it.

    A run that was beaten by its rival has the status "abandoned". `is_move` says that it began
    from a split-and-merge move, and not from a fresh start.
    """

    model: Model
    log_likelihood: float
    history: Float[np.ndarray, " iterations"]
    status: str
    occupancy: Float[np.ndarray, " K"] | None
    is_move: bool = False


def rank_of(task: Task, run: Run) -> tuple[bool, float]:
    """The lowest is best. A state that has collapsed onto a point or two scores highly and means
    nothing, so that comes before the objective."""
    level, collapsed = run.history[-1], task.collapsed_states(run.model)
    if has_spare_states(run.model):
        occupancy = occupancy_of(task, run)
        level += price_of_states(task, occupancy >= LEAST_STEPS)
        collapsed &= occupancy > EMPTY
    if not collapsed.any():
        return False, level
    if (emission := run.model.node_emission()) is None:
        enough = outcomes(run.model, task.data).shape[1] + 2
    else:
        enough = emission.min_effective_observations()
    return bool((occupancy_of(task, run) < enough)[collapsed].any()), level


def margin_of(task: Task) -> float:
    """Runs whose objectives differ by less have found the same optimum."""
    return 0.01 + 1e-5 * task.size


def agreeing(task: Task, best: Run, runs: list[Run]) -> int:
    """How many of `runs` ended at the optimum of `best`."""
    return sum(abs(run.history[-1] - best.history[-1]) < margin_of(task) for run in runs)


def _search_in_words(task: Task, best: Run, runs: list[Run]) -> str:
    if len(runs) == 1:
        return ""
    starts = [run for run in runs if not run.is_move]
    found, moves = agreeing(task, best, starts), len(runs) - len(starts)
    words = f"; {found} of {counted(len(starts), 'start')} found this optimum"
    if not moves:
        return words
    return f"{words}, and {counted(moves, 'move')} " + ("no better" if found else "led to it")


def finish(
    task: Task,
    method: str,
    best: Run,
    runs: list[Run],
    warn_of_cap: bool,
    l1: float = 0,
    l2: float = 0,
    trained_for: str = "",
    sorting: Sorting | None = None,
) -> Fit:
    """The best run as a `Fit`, with its states sorted and a warning for each fault.

    `trained_for` describes the objective, unless that was the likelihood. A `sorting` takes the
    place of the task's.
    """
    best.model.batches(task.data, True)  # Refuses a user's rows that no longer sum to 1.
    order, sorted_by = sorting = sorting or task.sorting(best.model)
    used = np.ones(len(order), bool)
    if has_spare := has_spare_states(best.model):
        used = occupancy_of(task, best) >= LEAST_STEPS
        order, sorted_by = spare_last(sorting, used) if task.symmetric else sorting
    model = task.in_order(best.model, order)
    notes = model.fit_warnings(model.state_names)
    if not model.conditional:
        notes += [] if has_spare else _empty_notes(model, occupancy_of(task, best)[order])
        notes += floor_notes(model, (task.collapsed_states(best.model) & used)[order])
        notes += resolution_notes(model, task.data, task.declared)
    if best.status != "converged" and (warn_of_cap or best.status != "max_iter"):
        notes.append(_ADVICE[best.status])
    for note in notes:
        warn(note)
    free, objective = parameter_count(task), float(best.history[-1])
    aic, bic = (price * free - 2 * best.log_likelihood for price in (2, math.log(task.size)))
    facts = {
        "model": task.model.describe(),
        "data": task.chunked.describe() if task.chunked else size_of(task.data),
        "fit": f"{method}, {best.status} after {counted(len(best.history), 'iteration')}"
        + _search_in_words(task, best, runs),
        "log-likelihood": f"{best.log_likelihood:.3f}",
        "AIC, BIC": f"{aic:.2f}, {bic:.2f} ({counted(free, 'free parameter')})",
    }
    if has_spare:
        aic = bic = math.nan
        facts["AIC, BIC"] = "none, as the prior decides how many states count"
        facts["states used"] = f"{used.sum()} of {len(used)}; the others' values are no estimates"
    if trained_for:
        aic = bic = math.nan
        facts["AIC, BIC"] = (
            f"none, off the likelihood's maximum ({counted(free, 'free parameter')})"
        )
        facts |= {"trained for": trained_for, "objective": f"{objective:.6g}"}
    if sorted_by:
        facts["states"] = sorted_by
    if task.fixed:
        masks = task.original.fixed.items()
        facts["fixed"] = ", ".join(p if m.all() else f"part of {p}" for p, m in masks)
    if tied := task.asked_ties:
        shared = len(np.unique(np.concatenate([x[x > 0] for x in tied.values()])))
        facts["tied"] = f"{counted(shared, 'shared value')} in {', '.join(tied)}"
    asked = task.original.fixed, task.asked_priors, l1, l2
    arguments = FitArguments(task.data._with(), *asked, tied=tied or None)
    model = task.original.expanded(model)
    results = model, best.log_likelihood, objective, best.history, best.status, aic, bic
    kept = None if task.chunked else arguments
    return Fit(*results, facts, tuple(notes), free, kept, task.permutable)


def _empty_notes(model: Model, occupancy: Float[np.ndarray, " K"]) -> list[str]:
    empty = [model.state_names[k] for k in np.flatnonzero(occupancy < EMPTY)]
    if len(empty) > _MOST_NOTES:
        return [
            f"{len(empty):,} states are empty: they explain none of the data, so their parameters "
            "are not estimates. Use fewer states, more data or other starting values."
        ]
    return [
        f"State {listing([name])} is empty: it explains none of the data, so its "
        "parameters are not estimates. Use fewer states or other starting values."
        for name in empty
    ]


def floor_notes(model: Model, collapsed: Bool[np.ndarray, " K"]) -> list[str]:
    if collapsed.sum() > _MOST_NOTES:
        return [
            f"The variance of {collapsed.sum():,} states is at its floor, so the likelihood says "
            "little. Look for states with few steps, or for repeated values."
        ]
    return [
        f"The variance of state {listing([model.state_names[k]])} is at its floor, so the "
        "likelihood says little. Look for repeated values or for channels that copy each other."
        for k in np.flatnonzero(collapsed)
    ]


def occupancy_of(task: Task, run: Run) -> Float[np.ndarray, " K"]:
    """The expected number of observed steps in each state.

    EM's own count includes the missing steps, so it serves only if they could hide no empty state.
    """
    if run.occupancy is not None:
        missing = run.occupancy.sum() - task.size
        if missing < 0.5 or run.occupancy.min() > missing + EMPTY:
            return run.occupancy

    def explained(data: Sequences) -> np.ndarray:
        marginals = run.model.infer(data, clamp=True)._mixture.marginals()
        return marginals[observed_rows(run.model, data)].sum(0, dtype=float)

    return task.summed(explained)
