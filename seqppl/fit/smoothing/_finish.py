"""The end of a point fit that has smooths or random effects: its lambdas, and then its `Fit`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.fit.results._fit import Fit
from seqppl.fit.results._runs import Run
from seqppl.fit.smoothing._choice import Choice, chosen
from seqppl.fit.task._sorting import Sorting
from seqppl.fit.task._task import Task
from seqppl.models._model import Model
from seqppl.parameters._blocks import untied
from seqppl.parameters._joint import has_spare_states
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._roughness import is_identity
from seqppl.runtime._arguments import counted, listing

_MOST_PARAMETERS = 2000


def require_smoothable(task: Task, l1: float = 0, ordinary: bool = True) -> None:
    """Refuse, before the search, what the Laplace approximation cannot serve."""
    if (smooths := task.smooths) is None:
        return
    terms, space = listing(dict.fromkeys(x.term for x in smooths.each)), task.first.space
    if l1:
        raise ValueError(f"l1 has corners, so it cannot go with the penalties of {terms}.")
    if not ordinary and smooths.chosen.any():
        raise ValueError(f"The likelihood chooses the lambdas of {terms}. Give them as lambdas=.")
    if has_spare_states(task.model):
        raise ValueError(
            f"Spare states have no data to choose the lambdas of {terms}. Use fit_nuts, or "
            "transitions that use every state."
        )
    if ordinary and space.size > _MOST_PARAMETERS:
        raise ValueError(
            f"A point fit with {terms} is for up to {_MOST_PARAMETERS:,} free parameters, and this "
            f"has {space.size:,}. Use fewer weights, or fit_svi."
        )
    for (path, *_), block in space.items():
        bounds = (getattr(untied(block), side, None) for side in ("lower", "upper"))
        if path in smooths.by_path() and any(x is not None for x in bounds):
            raise ValueError(f"{path} has penalised weights, so its prior must not bound them.")


def finish_smoothed(
    task: Task,
    best: Run,
    runs: list[Run],
    finish: Callable[..., Fit],
    data: Any,
    max_iter: int,
    progress: bool,
    checkpointer: Checkpointer,
    l2: float = 0,
    ordinary: bool = True,
) -> Fit:
    """`finish(best, runs)` is the fitter's own. A fit that is stopped keeps its first lambdas."""
    if (smooths := task.smooths) is None:
        return finish(best, runs)
    choice = Choice(best, smooths, smooths.start, np.nan * smooths.start)
    sorting = Sorting(np.arange(len(best.model.state_names)), None)
    if checkpointer.halted:
        choice = choice._replace(run=best._replace(status="interrupted"))
    elif ordinary and best.status != "diverged" and len(smooths.start):
        # A lambda belongs to a place in the final order, which the choice may change once more.
        for attempt in range(2):
            order, sorted_by = task.sorting(choice.run.model)
            if attempt and (order == sorting.order).all():
                break
            run = choice.run._replace(model=_in_order(task, choice.run.model, order))
            choice = chosen(task, data, run, l2, max_iter, progress)
            sorting = sorting._replace(sorted_by=sorted_by)
    # The starts are still compared with each other as they ended, at the first lambdas.
    shift = choice.run.history[-1] - best.history[-1]
    runs = [run._replace(history=run.history + shift) for run in runs]
    return _with_smooths(finish(choice.run, runs, sorting=sorting), task, choice)


def _in_order(task: Task, model: Model, order: np.ndarray) -> Model:
    """Log odds are penalised against their reference state, which the order may have moved."""
    assert task.smooths is not None
    model = task.in_order(model, order)
    if (np.diff(order) > 0).all():
        return model
    values, declared = values_of(model), model.declarations(task.data)
    for path in task.smooths.by_path():
        if (basis := declared[path].basis) and basis.probabilities:
            is_reference = declared[path].unused & (values[basis.probabilities] > 0)[..., None]
            values[path] = values[path] - (values[path] * is_reference).sum(-2, keepdims=True)
    return with_values(model, values)


def _with_smooths(fit: Fit, task: Task, choice: Choice) -> Fit:
    """With the lambdas, and with effective degrees of freedom in place of the weights' number."""
    found: dict[str, dict[str, np.ndarray]] = {}
    for x in choice.smooths.each:
        lambdas = x.by_row(choice.lambdas)
        sd = (
            np.where(lambdas > 0, lambdas, np.nan) ** -0.5
            if is_identity(x.root)
            else np.nan * lambdas
        )
        edf = len(x.columns) - x.by_row(choice.taken)
        found.setdefault(x.term, {})[x.path] = np.stack([lambdas, sd, edf], -1)
    count, fixed = len(choice.lambdas), int((~choice.smooths.chosen).sum())
    facts = fit._facts | {"smoothing": f"{counted(count, 'lambda')}, of which {fixed} given"}
    taken = float(choice.taken.sum())
    prices = 2, math.log(task.size)
    aic, bic = (x - price * taken for x, price in zip((fit.aic, fit.bic), prices, strict=True))
    facts["AIC, BIC"] = f"{aic:.2f}, {bic:.2f} ({fit._size - taken:.2f} effective parameters)"
    if math.isnan(aic):
        facts["AIC, BIC"] = "none, off the penalised likelihood's maximum"
    fit = replace(fit, aic=aic, bic=bic, _facts=facts, _size=fit._size - taken, _smooths=found)
    if fit._arguments is None:
        return fit
    smoothing = task.smoothing._replace(lambdas=fit.lambdas)
    return replace(fit, _arguments=fit._arguments._replace(smoothing=smoothing))
