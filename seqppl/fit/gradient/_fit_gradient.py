"""`fit_gradient`: direct minimisation, by L-BFGS or an optax optimiser."""

import warnings
from os import PathLike
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax

from seqppl.fit._lbfgs import MAX_STEP, pseudo_gradient
from seqppl.fit._loop import Progress
from seqppl.fit._objective import penalty_of, require_gradient
from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.fit.em._visits import with_room
from seqppl.fit.gradient._optimizers import as_transformation, has_line_search
from seqppl.fit.gradient._steps import End, Lbfgs, Optax, Settings
from seqppl.fit.results._fit import Fit, Run, best_of, finish
from seqppl.fit.task._problem import Problem, model_at
from seqppl.fit.task._task import Task
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import values_of, with_values
from seqppl.runtime._arguments import non_negative, warn, whole_number

# Made once, because each new optimiser object compiles anew.
_ADAM = optax.adam(lambda step: 0.1 / jnp.sqrt(1 + step / 10))
_NETWORK_ADAM = optax.adam(lambda step: 0.01 / jnp.sqrt(1 + step / 100))
# A run that stops where the slope per observation is above these has stalled.
_STEEP, _STEEP_WITH_MINIBATCHES = 0.02, 0.05


def fit_gradient(
    model: Model,
    data: Any,
    *,
    fixed: Any = None,
    priors: Any = None,
    optimizer: optax.GradientTransformation | optax.MultiSteps | None = None,
    l1: float = 0,
    l2: float | None = None,
    batch_size: int | None = None,
    restarts: int | None = None,
    max_iter: int = 1000,
    tol: float | None = None,
    seed: int = 0,
    progress: bool = True,
    checkpoint: str | PathLike | None = None,
) -> Fit:
    """Minimise the negative log-likelihood by L-BFGS, or with any optax optimiser.

    The optimiser sees the objective per observation, as a function of unconstrained parameters.
    With `batch_size`, each update uses about that many sequences, an iteration is one pass over the
    data, the default is Adam, and the best pass is returned. A run stops after ten iterations in a
    row that each gain less than `tol` per observation: by default 1e-7, or 1e-6 for a CRF or MEMM.
    `l1` times the sum of `|w|` and `l2` times the sum of w² are added for regression and feature
    weights, in the inputs' own units. `l2` defaults to 1 for a CRF or MEMM, and otherwise to 0. The
    other arguments are those of `fit_em`.

    >>> import seqppl as sp
    >>> fit = fit_gradient(sp.HMM(2, sp.emissions.Poisson()), sp.datasets.earthquakes()["count"])
    >>> fit.status, round(fit.log_likelihood, 2)
    ('converged', -341.88)
    """
    model, data = with_room(model, data, fixed, priors, progress)
    if l2 is None:
        l2 = isinstance(model, Model) and model.conditional and _has_weights(model)
    l1, l2 = non_negative("l1", l1), non_negative("l2", l2)
    task = Task(model, data, fixed, priors, seed, l1 > 0, progress, (l1, l2))
    max_iter = whole_number("max_iter", max_iter)
    tol = non_negative("tol", (1e-6 if model.conditional else 1e-7) if tol is None else tol)
    weighted = _has_weights(task.model)
    if l1 + l2 and not weighted:
        warn("l1 and l2 change nothing, as this model has no regression weights. Use priors.")
    settings = _settings(task, as_transformation(optimizer), batch_size, l1 * weighted)
    name = "gradient descent" if settings.optimizer else "L-BFGS"

    def minimise(task: Task, problem: Problem, shown: Progress, width: float = 0) -> Run:
        widths = _huber_widths(task, width) if l1 else None
        penalty = penalty_of(problem, l1 * weighted, l2, widths)
        problem = task.folded(problem) if batch_size is None else problem
        lbfgs = Lbfgs(penalty, tol, None if weighted else MAX_STEP)  # Weights may be of any size.
        method = Optax(penalty, tol, settings) if settings.optimizer else lbfgs
        return _as_run(task, problem, method, method.run(task, problem, max_iter, shown))

    def run(problem: Problem, shown: Progress) -> Run:
        """Under L1, runs with ever sharper corners may have to lead up to the real one."""
        if widths := _continuation_widths(task, l1):
            start = task.named(problem.model)
            for width in widths:
                as_curved = 0, l2 + l1 / (2 * width)  # The L2 penalty that curves as much.
                with warnings.catch_warnings(action="ignore"):  # The fit's own task has warned.
                    smooth = Task(start, data, fixed, priors, seed, True, progress, as_curved)
                unrecorded = Progress(Checkpointer(), shown.bar)
                start = minimise(smooth, smooth.first, unrecorded, width).model
                if not any(np.isinf(x).any() for x in _huber_widths(smooth, np.inf).values()):
                    break  # No intercept is rounded, so a narrower width would change nothing.
            problem = task.problem(with_values(task.model, values_of(start)))
        return minimise(task, problem, shown)

    starts = task.restarts(restarts)
    require_gradient(task, task.first, task.declared)

    def work(checkpointer: Checkpointer) -> Fit:
        runs = best_of(task, "Gradient", starts, progress, checkpointer, run)
        return finish(task, name, *runs, tol > 0, l1 * weighted, l2)

    asked = starts, max_iter, tol, l1, l2, batch_size, optimizer
    return task.checkpointed(work, checkpoint, name, *asked)


def _has_weights(model: Model) -> bool:
    return any(declared.penalised for declared in model.declarations().values())


def _settings(task: Task, optimizer: Any, batch_size: int | None, l1: float) -> Settings:
    searches = has_line_search(optimizer)
    if searches and l1:
        raise ValueError("This line search cannot stop at 0. With l1, leave optimizer out.")
    if searches and task.chunked:
        raise ValueError("This line search needs all the data at once. Leave optimizer out.")
    if batch_size is None:
        return Settings(optimizer)
    if searches:
        raise ValueError("A line search needs all the data. With batch_size, use optax.adam.")
    adam = _NETWORK_ADAM if task.has_network() else _ADAM
    return Settings(optimizer or adam, batch_size, task.lanes_for(batch_size))


def _huber_widths(task: Task, intercepts: float) -> Values:
    """The widths over which L1's corners are rounded off, with this one for the intercepts."""
    corners = {path: x.corner for path, x in task.declared.items() if x.corner is not None}
    return {path: np.where(np.isinf(x), intercepts, x) for path, x in corners.items()}


def _continuation_widths(task: Task, l1: float) -> list[float]:
    """The intercepts' Huber widths, in the runs that lead up to the optimum under L1.

    The weight of an input far from 0 must move together with a large intercept, which cannot happen
    while each keeps to its own orthant. So the intercept's corner is rounded, less in each run.
    """
    if not l1 or not (offset := max(x.offset for x in task.declared.values())):
        return []
    largest = np.clip(task.size / l1, 1, offset)  # No larger intercept can pay for itself.
    return (10.0 ** np.arange(np.floor(np.log10(largest)), -2, -1)).tolist()


def _as_run(task: Task, problem: Problem, method: Lbfgs | Optax, end: End) -> Run:
    if not np.isfinite(end.loss):
        task.explain_impossible(problem)
    slope = np.abs(np.asarray(pseudo_gradient(end.u, end.grad, method.penalty.l1_slopes))).max()
    noisy = isinstance(method, Optax) and method.settings.batch_size
    stalled = end.status == "converged" and slope > (_STEEP_WITH_MINIBATCHES if noisy else _STEEP)
    model, regulariser = task.named(model_at(problem, end.u)), float(end.regulariser)
    if isinstance(method, Lbfgs) and (task.chunked or _has_weights(model)):
        log_likelihood = regulariser - float(end.loss) * task.size
    else:  # One more pass gives the total in float64, which these fits can afford.
        log_likelihood = float(task.summed(model.log_likelihood))
    history = np.append(end.losses * task.size, regulariser - log_likelihood)
    return Run(model, log_likelihood, history, "stalled" if stalled else end.status, None)
