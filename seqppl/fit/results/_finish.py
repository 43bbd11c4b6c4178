"""The best run as a `Fit`, with a note and a warning for each of its faults."""

import math

import numpy as np
from jaxtyping import Bool, Float

from seqppl.fit.results._curvature import FitArguments
from seqppl.fit.results._fingerprint import size_of
from seqppl.fit.results._fit import Fit
from seqppl.fit.results._parameter_count import parameter_count
from seqppl.fit.results._runs import EMPTY, Run, agreeing, occupancy_of
from seqppl.fit.task._centring import resolution_notes
from seqppl.fit.task._collapse import collapsed_states
from seqppl.fit.task._sorting import Sorting
from seqppl.fit.task._spare import LEAST_STEPS, spare_last
from seqppl.fit.task._task import Task
from seqppl.models._model import Model
from seqppl.parameters._joint import has_spare_states
from seqppl.runtime._arguments import counted, listing, warn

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
        notes += floor_notes(model, (collapsed_states(task, best.model) & used)[order])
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
