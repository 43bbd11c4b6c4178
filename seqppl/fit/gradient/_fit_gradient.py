"""`fit_gradient`: direct minimisation, by L-BFGS or an optax optimiser."""

import warnings
from os import PathLike
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from seqppl.fit._lbfgs import MAX_STEP, Curvature, Search, Vector, pseudo_gradient
from seqppl.fit._loop import Progress, iterate
from seqppl.fit._objective import Penalty, likelihood_term, penalty_of, regularised
from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.fit.em._visits import with_room
from seqppl.fit.gradient._optimizers import as_transformation, has_line_search
from seqppl.fit.gradient._steps import LbfgsState, OptaxState, Settings, lbfgs_step, optax_step
from seqppl.fit.results._fit import Fit, Run, best_of, finish
from seqppl.fit.task._data_parts import OneBatch
from seqppl.fit.task._task import Problem, Task, model_at, start_of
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
    """Minimise the negative log-likelihood with any optax optimiser, by default L-BFGS.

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
    method = "gradient descent" if settings.optimizer else "L-BFGS"

    def minimise(task: Task, problem: Problem, shown: Progress, width: float = 0) -> Run:
        widths = _huber_widths(task, task.named(problem.model), width) if l1 else None
        penalty = penalty_of(problem, l1 * weighted, l2, widths)
        problem = task.folded(problem) if batch_size is None else problem
        run = _run_optax if settings.optimizer else _run_lbfgs
        return run(task, settings, problem, penalty, max_iter, tol, shown)

    def run(problem: Problem, shown: Progress) -> Run:
        """Under L1, runs with ever sharper corners may have to lead up to the real one."""
        if widths := _continuation_widths(task, problem, l1):
            start = task.named(problem.model)
            for width in widths:
                as_curved = 0, l2 + l1 / (2 * width)  # The L2 penalty that curves as much.
                with warnings.catch_warnings(action="ignore"):  # The fit's own task has warned.
                    smooth = Task(start, data, fixed, priors, seed, True, progress, as_curved)
                unrecorded = Progress(Checkpointer(), shown.bar)
                start = minimise(smooth, smooth.first, unrecorded, width).model
                if not any(
                    np.isinf(x).any() for x in _huber_widths(smooth, start, np.inf).values()
                ):
                    break  # No intercept is rounded, so a narrower width would change nothing.
            problem = task.problem(with_values(task.model, values_of(start)))
        return minimise(task, problem, shown)

    starts = task.restarts(restarts)

    def work(checkpointer: Checkpointer) -> Fit:
        runs = best_of(task, "Gradient", starts, progress, checkpointer, run)
        return finish(task, method, *runs, tol > 0, l1 * weighted, l2)

    asked = starts, max_iter, tol, l1, l2, batch_size, optimizer
    return task.checkpointed(work, checkpoint, method, *asked)


def _has_weights(model: Model) -> bool:
    return any(declared.penalised for declared in model.declarations().values())


def _settings(task: Task, optimizer: Any, batch_size: int | None, l1: float) -> Settings:
    searches = has_line_search(optimizer)
    if searches and l1:
        raise ValueError("This line search cannot stop at 0. With l1, leave optimizer out.")
    if searches and task.scattered:
        raise ValueError("This line search needs all the data at once. Leave optimizer out.")
    if batch_size is None:
        return Settings(optimizer, max_step=None if _has_weights(task.model) else MAX_STEP)
    if searches:
        raise ValueError("A line search needs all the data. With batch_size, use optax.adam.")
    adam = _NETWORK_ADAM if task.has_network() else _ADAM
    return Settings(optimizer or adam, batch_size, task.lanes_for(batch_size))


def _huber_widths(task: Task, model: Model, intercepts: float) -> Values:
    """The widths over which L1's corners are rounded off, with this one for the intercepts."""
    declared = model.declarations(task.data)
    corners = {path: x.corner for path, x in declared.items() if x.corner is not None}
    return {path: np.where(np.isinf(x), intercepts, x) for path, x in corners.items()}


def _continuation_widths(task: Task, problem: Problem, l1: float) -> list[float]:
    """The intercepts' Huber widths, in the runs that lead up to the optimum under L1.

    The weight of an input far from 0 must move together with a large intercept, which cannot happen
    while each keeps to its own orthant. So the intercept's corner is rounded, less in each run.
    """
    declared = task.named(problem.model).declarations(task.data) if l1 else {}
    if not (offset := max((x.offset for x in declared.values()), default=0)):
        return []
    largest = np.clip(task.size / l1, 1, offset)  # No larger intercept can pay for itself.
    return (10.0 ** np.arange(np.floor(np.log10(largest)), -2, -1)).tolist()


def _run_lbfgs(
    task: Task,
    settings: Settings,
    problem: Problem,
    penalty: Penalty,
    max_iter: int,
    tol: float,
    progress: Progress,
) -> Run:
    u = np.asarray(start_of(problem))
    search = Search.starting_at(u, Curvature.unknown(len(u)))  # type: ignore[arg-type]
    start = LbfgsState(search, as_working_dtype(0), np.int32(0))  # type: ignore[arg-type]
    problem, step, start = jax.device_put((problem, Partial(lbfgs_step, settings, penalty), start))
    state, losses, status = iterate([step], task.parts, problem, start, max_iter + 1, tol, progress)
    search, extra = state.search, float(state.regulariser)
    if not np.isfinite(search.value):
        task.explain_impossible(problem)
    if status == "converged" and _slope(penalty, search.u, search.grad) > _STEEP:
        status = "stalled"
    model = task.named(model_at(problem, search.u))
    # One more pass gives the total in float64. A model of many weights is spared it.
    spared = settings.max_step is None or task.scattered
    found = extra - float(search.value) * task.size if spared else task.summed(model.log_likelihood)
    history = np.append(losses[1:-1] * task.size, extra - found)
    return Run(model, float(found), history, status, None)


def _run_optax(
    task: Task,
    settings: Settings,
    problem: Problem,
    penalty: Penalty,
    max_iter: int,
    tol: float,
    progress: Progress,
) -> Run:
    def evaluate(u: Vector) -> tuple:
        data = task.scattered or OneBatch(problem.batch)
        return regularised(problem, penalty, u, likelihood_term(data, problem, u))

    first, grad, _ = evaluate(u := start_of(problem))
    if not np.isfinite(first):
        task.explain_impossible(problem)
    key = jax.random.key_data(jax.random.key(task.rng.integers(2**31)))
    start = OptaxState(u, first, grad, _initial_state(settings, u), first, u, np.int32(0), key)  # type: ignore[arg-type]
    step = Partial(optax_step, settings, penalty)
    state, losses, status = iterate([step], task.scattered, problem, start, max_iter, tol, progress)
    u, steep = (state.best_u, _STEEP_WITH_MINIBATCHES) if settings.batch_size else (state.u, _STEEP)
    _, grad, extra = evaluate(u)
    if status == "converged" and _slope(penalty, u, grad) > steep:
        status = "stalled"
    model = task.named(model_at(problem, u))
    log_likelihood = float(task.summed(model.log_likelihood))
    history = np.append(losses[:-1] * task.size, float(extra) - log_likelihood)
    return Run(model, log_likelihood, history, status, None)


@jax.jit
def _initial_state(settings: Settings, u: Vector) -> Any:
    """With the types that an update returns, so that every call compiles to the same code."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), settings.optimizer.init(u))


def _slope(penalty: Penalty, u: Vector, grad: Vector) -> float:
    return np.abs(np.asarray(pseudo_gradient(u, grad, penalty.l1_slopes))).max()
