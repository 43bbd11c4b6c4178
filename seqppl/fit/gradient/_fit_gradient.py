"""`fit_gradient`: direct minimisation, by L-BFGS or an optax optimiser."""

import warnings
from functools import partial
from os import PathLike
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax

from seqppl.decisions._decision import Loss
from seqppl.fit._lbfgs import MAX_STEP, pseudo_gradient
from seqppl.fit._loop import Progress
from seqppl.fit._objective import penalty_of, require_gradient
from seqppl.fit._rival import Rival
from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.fit.em._sojourns import with_room
from seqppl.fit.gradient._criteria import Criterion, criteria, is_likelihood
from seqppl.fit.gradient._optimizers import as_transformation, has_line_search
from seqppl.fit.gradient._steps import End, Lbfgs, LbfgsSettings, Optax, Settings
from seqppl.fit.results._finish import finish
from seqppl.fit.results._fit import Fit
from seqppl.fit.results._runs import Run
from seqppl.fit.results._staying import with_states_staying
from seqppl.fit.search._search import Effort, best_of
from seqppl.fit.smoothing._finish import finish_smoothed, require_smoothable
from seqppl.fit.task._penalties import Smoothing
from seqppl.fit.task._problem import Problem, model_at
from seqppl.fit.task._task import Task
from seqppl.models._inference import likelihood_and_occupancy
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._precision import as_working_dtype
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
    objective: str | Loss = "likelihood",
    fixed: Any = None,
    tied: Any = None,
    priors: Any = None,
    lambdas: Any = None,
    penalties: Any = None,
    optimizer: optax.GradientTransformation | optax.MultiSteps | LbfgsSettings | None = None,
    l1: float = 0,
    l2: float | None = None,
    batch_size: int | None = None,
    restarts: int | None = None,
    moves: int | None = None,
    max_iter: int = 1000,
    tol: float | None = None,
    seed: int = 0,
    progress: bool = True,
    checkpoint: str | PathLike | None = None,
) -> Fit:
    """Minimise the negative log-likelihood, or a loss, by L-BFGS or with any optax optimiser.

    With labels, `objective` may be "conditional" for their likelihood given the observations,
    "marginal" for the sum of each one's log marginal, or a loss from `seqppl.losses` for the cost
    of a softened decision. Unless the model gives every value, these begin from its ordinary fit.

    The optimiser sees the objective per observation, as a function of unconstrained parameters.
    With `batch_size`, each update uses about that many sequences, an iteration is one pass over the
    data, the default is Adam, and the best pass is returned. A run stops after ten iterations in a
    row that each gain less than `tol` per observation: by default 1e-7, or 1e-6 per label for a
    CRF, an MEMM or another `objective`. `l1` times the sum of `|w|` and `l2` times the sum of w²
    are added for regression and feature weights, in the inputs' own units. `l2` defaults to 1 for a
    CRF or MEMM, and otherwise to 0. The other arguments are those of `fit_em`.

    >>> import seqppl as sp
    >>> fit = fit_gradient(sp.HMM(2, sp.emissions.Poisson()), sp.datasets.earthquakes()["count"])
    >>> fit.status, round(fit.log_likelihood, 2)
    ('converged', -341.88)
    """
    ordinary, tuning = is_likelihood(objective, model), LbfgsSettings()
    if isinstance(optimizer, LbfgsSettings):
        tuning, optimizer = optimizer, None
    model, data = with_room(model, data, fixed, priors, progress)
    if l2 is None:
        l2 = isinstance(model, Model) and model.conditional and _has_weights(model)
    l1, l2 = non_negative("l1", l1), non_negative("l2", l2)
    smoothing = Smoothing(lambdas, penalties)
    task = Task(model, data, fixed, priors, seed, l1 > 0, progress, (l1, l2), tied, smoothing)
    require_smoothable(task, l1, ordinary)
    max_iter = whole_number("max_iter", max_iter)
    usual_tol = 1e-7 if ordinary and not model.conditional else 1e-6
    tol = non_negative("tol", usual_tol if tol is None else tol)
    stages = criteria(task, objective)
    if not ordinary:
        stages = stages[1:] if _gives_every_value(model) else stages
        task.keep_sequences_whole(stages[-1].step_costs)
    weighted = _has_weights(task.model)
    if l1 + l2 and not weighted:
        warn("l1 and l2 change nothing, as this model has no regression weights. Use priors.")
    settings = _settings(task, as_transformation(optimizer), batch_size, l1 * weighted)
    name = "gradient descent" if settings.optimizer else "L-BFGS"

    def minimise(
        task: Task, criterion: Criterion, problem: Problem, shown: Progress, width: float = 0
    ) -> Run:
        problem = problem._replace(
            criterion=criterion.misfit, size=as_working_dtype(criterion.size)
        )
        widths = _huber_widths(task, width) if l1 else None
        penalty = penalty_of(problem, l1 * weighted, l2, widths)
        problem = task.folded(problem) if ordinary and batch_size is None else problem
        method: Lbfgs | Optax
        if settings.optimizer:
            method = Optax(penalty, tol, settings)
            end = method.run(task, problem, max_iter, shown)
        else:
            max_step = None if weighted else MAX_STEP  # Weights may be of any size.
            method = Lbfgs(penalty, tol, max_step, tuning.max_refusals)
            own = tuning._replace(watch=None) if width else tuning  # Only the real run is watched.
            end = method.run(task, problem, max_iter, shown, own)
        return _as_run(task, criterion, problem, method, end, shown.rival)

    def run(criterion: Criterion, problem: Problem, shown: Progress) -> Run:
        """Under L1, runs with ever sharper corners may have to lead up to the real one."""
        if widths := _continuation_widths(task, l1):
            start = task.named(problem.model)
            for width in widths:
                as_curved = 0, l2 + l1 / (2 * width)  # The L2 penalty that curves as much.
                with warnings.catch_warnings(action="ignore"):  # The fit's own task has warned.
                    smooth = Task(start, data, fixed, priors, seed, True, progress, as_curved, tied)
                if not ordinary:
                    smooth.keep_sequences_whole(stages[-1].step_costs)
                unrecorded = Progress(Checkpointer(), shown.bar)
                start = minimise(smooth, criterion, smooth.first, unrecorded, width).model
                if not any(np.isinf(x).any() for x in _huber_widths(smooth, np.inf).values()):
                    break  # No intercept is rounded, so a narrower width would change nothing.
            problem = task.problem(with_values(task.model, values_of(start)))
        return minimise(task, criterion, problem, shown)

    effort = Effort.of(task, restarts, moves, tol)
    require_gradient(task, task.first, task.declared)
    same: Values = {"tied": tied, "priors": priors, "max_iter": max_iter, "tol": tol, "seed": seed}
    same |= {"objective": objective, "optimizer": optimizer, "batch_size": batch_size}
    same |= {"l1": l1, "l2": l2, **smoothing._asdict()}
    refit = partial(fit_gradient, data=data, restarts=1, progress=progress, **same)

    def work(checkpointer: Checkpointer) -> Fit:
        first, last = partial(run, stages[0]), stages[-1]
        best, runs = best_of(task, "Gradient", effort, progress, checkpointer, first)
        searched, once = len(runs), Effort(1)
        for earlier, criterion in enumerate(stages[1:], searched):
            if len(checkpointer.finished) < earlier:  # The fit was ended in an earlier stage.
                checkpointer = Checkpointer()
                checkpointer.halted = True
            label = f"Stage {earlier - searched + 2} of {len(stages)}"
            later, start = partial(run, criterion), with_values(task.model, values_of(best.model))
            best, runs = best_of(task, label, once, progress, checkpointer, later, start, earlier)
        own: Values = {"l1": l1 * weighted, "l2": l2, "trained_for": last.description}
        plain = partial(finish, task, name, warn_of_cap=tol > 0 and tuning.warn_of_cap, **own)
        rest = data, max_iter, progress, checkpointer, l2, ordinary
        finished = partial(finish_smoothed, task, best, runs, plain, *rest)
        return with_states_staying(task, best, finished, refit)

    asked = effort.asked, max_iter, tol, l1, l2, batch_size, optimizer
    return task.checkpointed(work, checkpoint, name if ordinary else (name, objective), *asked)


def _gives_every_value(model: Model) -> bool:
    """Zeros throughout, beside a network's random weights, are a new tagger's and do not count."""
    values, declared = values_of(model), model.declarations()
    if any(x is None for x in values.values()):
        return False
    return any(np.any(x) for path, x in values.items() if not declared[path].network)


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


def _as_run(
    task: Task,
    criterion: Criterion,
    problem: Problem,
    method: Lbfgs | Optax,
    end: End,
    rival: Rival | None,
) -> Run:
    if not np.isfinite(end.loss):
        task.explain_impossible(problem)
    objective = float(end.loss) * task.size
    if rival and criterion.misfit is None and objective >= rival.objective:
        # Nothing reads the model of a run that has lost, so its last passes are saved.
        history = np.append(end.losses * task.size, objective)
        return Run(task.model, float(end.regulariser) - objective, history, "abandoned", None)
    slope = np.abs(np.asarray(pseudo_gradient(end.u, end.grad, method.penalty.l1_slopes))).max()
    noisy = isinstance(method, Optax) and method.settings.batch_size
    stalled = end.status == "converged" and slope > (_STEEP_WITH_MINIBATCHES if noisy else _STEEP)
    model, regulariser = task.named(model_at(problem, end.u)), float(end.regulariser)
    status = "stalled" if stalled else end.status
    if criterion.misfit is not None:
        history = np.append(end.losses, end.loss) * criterion.size * criterion.unit
        return Run(model, float(task.summed(model.log_likelihood)), history, status, None)
    occupancy = None
    if model.reads_time and not task.chunked:  # One program for both, as each is slow to compile.
        log_likelihood, occupancy = likelihood_and_occupancy(model, task.data)
    elif isinstance(method, Lbfgs) and (task.chunked or _has_weights(model)):
        log_likelihood = regulariser - float(end.loss) * task.size
    else:  # One more pass gives the total in float64, which these fits can afford.
        log_likelihood = float(task.summed(model.log_likelihood))
    history = np.append(end.losses * task.size, regulariser - log_likelihood)
    return Run(model, log_likelihood, history, status, occupancy)
