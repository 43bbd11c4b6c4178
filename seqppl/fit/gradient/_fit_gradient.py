"""Direct minimisation with optax."""

import warnings
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqppl.fit import _loop
from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.fit.em._visits import with_room
from seqppl.fit.gradient import _orthant
from seqppl.fit.gradient._objective import Penalty, is_small, loss, penalty_of, surcharge
from seqppl.fit.gradient._optimizers import as_transformation, completed_update, has_line_search
from seqppl.fit.results._fit import Fit, Run, best_of, finish
from seqppl.fit.task._data_parts import Scattered
from seqppl.fit.task._task import Problem, Task, model_at, start_of
from seqppl.models._model import Model
from seqppl.models.tagging._feature_origin import NEARLY_CONSTANT
from seqppl.models.tagging._tagger import Tagger
from seqppl.parameters._paths import values_of, with_values
from seqppl.runtime._arguments import non_negative, warn, whole_number

# Made once, because each new optimiser object compiles anew.
_LBFGS = optax.lbfgs()
_ADAM = optax.adam(lambda step: 0.1 / jnp.sqrt(1 + step / 10))
_GENTLE_ADAM = optax.adam(lambda step: 0.01 / jnp.sqrt(1 + step / 100))  # For networks.
_STEEP = 0.02  # A slope per observation above which a run that has stopped is stuck, not done.
_STEEP_WITH_NOISE = 0.05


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
    l2 = getattr(model, "conditional", 0) if l2 is None else l2
    l1, l2 = non_negative("l1", l1), non_negative("l2", l2)
    task = Task(model, data, fixed, priors, seed, l1 > 0, progress, (l1, l2))
    weighted = any(declared.penalised for declared in task.declared.values())
    max_iter = whole_number("max_iter", max_iter)
    tol = non_negative("tol", (1e-6 if model.conditional else 1e-7) if tol is None else tol)
    if l1 + l2 and not weighted:
        warn("l1 and l2 change nothing, as this model has no regression weights. Use priors.")
    settings = _settings(task, as_transformation(optimizer), batch_size, l1 * weighted)

    def run(problem: Problem, tally: _loop.Tally) -> Run:
        if widths := _corner_widths(task, l1):
            near = approached(task.named(problem.model), widths, tally)
            problem = task.problem(with_values(task.model, values_of(near)))
        return descend(task, problem, tally)

    def approached(start: Any, widths: list[float], tally: _loop.Tally) -> Model:
        for width in widths:
            alike = 0, l2 + l1 / (2 * width)  # The L2 penalty that curves as much.
            with warnings.catch_warnings(action="ignore"):  # The fit's own task has warned.
                smooth = Task(start, data, fixed, priors, seed, True, progress, alike)
            start = descend(
                smooth, smooth.first, _loop.Tally(Checkpointer(), tally.bar), width
            ).model
            if not any(centring.absorbed for centring in start._centrings()):
                break  # The chain's corners are sharp at any width.
        return start

    def descend(task: Task, problem: Problem, tally: _loop.Tally, width: float = 0) -> Run:
        penalty = penalty_of(problem, l1 * weighted, l2, width)
        problem = task.folded(problem) if batch_size is None else problem
        if (weighted or task.scattered) and settings.optimizer is _LBFGS:
            return _run_orthant(task, problem, penalty, max_iter, tol, tally)
        return _run(task, settings, problem, penalty, max_iter, tol, tally)

    starts = task.restarts(restarts)
    method = "L-BFGS" if settings.optimizer is _LBFGS else "gradient descent"

    def work(checkpointer: Checkpointer) -> Fit:
        runs = best_of(task, "Gradient", starts, progress, checkpointer, run)
        return finish(task, method, *runs, tol > 0, l1 * weighted, l2)

    asked = starts, max_iter, tol, l1, l2, batch_size, optimizer
    return task.checkpointed(work, checkpoint, method, *asked)


class Settings(NamedTuple):
    """`lanes` is the width of a minibatch of about `sequences`, if there are minibatches."""

    optimizer: Any
    lanes: int | None
    sequences: int | None = None


class State(NamedTuple):
    """`quiet` counts the latest iterations that gained little; `best` is the least loss so far."""

    penalty: Penalty
    u: Float[Array, " n"]
    loss: Float[Array, ""]
    grad: Float[Array, " n"]
    optimizer: Any
    best: Float[Array, ""]
    best_u: Float[Array, " n"]
    quiet: Int[Array, ""]
    key: PRNGKeyArray


def _corner_widths(task: Task, l1: float) -> list[float]:
    """For the runs that lead a tagger up to its optimum under L1, if an input is far from 0.

    Its weight must move together with a large intercept, which cannot happen while each keeps to
    its own coordinate. So the intercept's corners are rounded off, less in each run.
    """
    if not l1 or not isinstance(task.model, Tagger):
        return []
    ratios = [
        np.abs(own.centre[far] / own.sd[far]).max()
        for own in task.model._columns(task.data)
        if (far := own.beyond(NEARLY_CONSTANT)).any()
    ]
    if not ratios:
        return []
    largest = np.clip(task.size / l1, 1, max(ratios))  # No larger intercept can pay for itself.
    return (10.0 ** np.arange(np.floor(np.log10(largest)), -2, -1)).tolist()


def _settings(task: Task, optimizer: Any, batch_size: int | None, l1: float) -> Settings:
    searches = has_line_search(optimizer)
    if searches and l1:
        raise ValueError("This line search cannot stop at 0. With l1, leave optimizer out.")
    if searches and task.scattered:
        raise ValueError("This line search needs all the data at once. Leave optimizer out.")
    if batch_size is None:
        return Settings(optimizer or _LBFGS, None)
    if searches:
        raise ValueError("A line search needs all the data. With batch_size, use optax.adam.")
    adam = _GENTLE_ADAM if task.has_network() else _ADAM
    return Settings(optimizer or adam, task.lanes_for(batch_size), batch_size)


def _run(
    task: Task,
    settings: Settings,
    problem: Problem,
    penalty: Penalty,
    max_iter: int,
    tol: float,
    tally: _loop.Tally,
) -> Run:
    u, evaluate, advance = start_of(problem), _evaluate, _loop.on_device(_step, settings)
    if task.scattered:
        evaluate = partial(_evaluate_parts, task.scattered)  # type: ignore[assignment]
        advance = partial(_step_in_parts, task.scattered, settings)
    (first, _), grad = evaluate(problem, penalty, u)
    if not np.isfinite(first):
        task.explain_impossible(problem)
    key = jax.random.key_data(jax.random.key(task.rng.integers(2**31)))
    memory = _begin(settings.optimizer, u)
    start = State(penalty, u, first, grad, memory, first, u, np.int32(0), key)  # type: ignore[arg-type]
    state, losses, status = _loop.iterate([advance], problem, start, max_iter, tol, tally)
    u, steep = (state.u, _STEEP) if settings.lanes is None else (state.best_u, _STEEP_WITH_NOISE)
    (_, (model, extra)), grad = evaluate(problem, penalty, u)
    if status == "converged" and np.abs(penalty.slope(u, grad)).max() > steep:
        status = "stalled"
    model = task.named(model)
    log_likelihood = float(task.summed(model.log_likelihood))
    history = np.append(losses[:-1] * task.size, float(extra) - log_likelihood)
    return Run(model, log_likelihood, history, status, None)


def _run_orthant(
    task: Task, problem: Problem, penalty: Penalty, max_iter: int, tol: float, tally: _loop.Tally
) -> Run:
    problem = jax.device_put(problem)
    u = np.asarray(start_of(problem))
    last, losses, status = _orthant.minimise(problem, task.parts, penalty, u, max_iter, tol, tally)
    if not len(losses):
        task.explain_impossible(problem)
    if (
        status == "converged"
        and np.abs(np.asarray(penalty.slope(last.u, last.grad))).max() > _STEEP
    ):
        status = "stalled"
    model = task.named(model_at(problem, last.u))
    return Run(model, -float(last.misfit) * task.size, losses[1:] * task.size, status, None)


_evaluate = jax.jit(jax.value_and_grad(loss, argnums=2, has_aux=True))


def _evaluate_parts(parts: Scattered, problem: Problem, penalty: Penalty, u: Array) -> tuple:
    ((misfit, grad),) = _orthant.misfits(parts, problem, u)
    (extra, model), pull = _surcharge(problem, penalty, u)
    return (misfit + extra / problem.size, (model, extra)), grad + pull / problem.size


@jax.jit
@partial(jax.value_and_grad, argnums=2, has_aux=True)
def _surcharge(problem: Problem, penalty: Penalty, u: Array) -> tuple[Array, Model]:
    return surcharge(problem, penalty, model := problem.at(u)), model


@partial(jax.jit, static_argnums=0)
def _begin(optimizer: Any, u: Array) -> Any:
    """With the types that an update returns, so that every call compiles to the same code."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), optimizer.init(u))


def _step(
    settings: Settings, problem: Problem, old: State, tol: Array
) -> tuple[State, Array, Array]:
    if settings.lanes is None:
        return _judged(False, old, _full_step(settings, problem, old), tol)
    new = _epoch(settings, problem, old, 1.0)
    return _judged(True, old, new._replace(loss=loss(problem, old.penalty, new.u)[0]), tol)


def _step_in_parts(
    parts: Scattered, settings: Settings, problem: Problem, old: State, count: int, tol: float
) -> tuple[State, list[float], int]:
    """The same step, driven from the host."""
    new, noisy = old, settings.lanes is not None
    if noisy:
        for batch, lanes, factor in parts.minibatches(settings.sequences):
            new = _epoch(settings._replace(lanes=lanes), problem._replace(batch=batch), new, factor)
    else:
        new = _updated(settings, problem, old)
    (value, _), grad = _evaluate_parts(parts, problem, old.penalty, new.u)
    new, value, verdict = _judged(noisy, old, new._replace(loss=value, grad=grad), tol)
    return new, [float(value)], int(verdict)


@partial(jax.jit, static_argnums=0)
def _judged(noisy: bool, old: State, new: State, tol: Array) -> tuple[State, Array, Array]:
    # Minibatches never settle, so for them a gain is a new best.
    gain = old.best - new.loss if noisy else jnp.abs(old.loss - new.loss)
    small = is_small(gain, new.loss, tol)
    counts = completed_update(old.optimizer, new.optimizer, (new.u != old.u).any(), noisy)
    new = new._replace(
        best=jnp.minimum(old.best, new.loss),
        best_u=jnp.where(new.loss < old.best, new.u, old.best_u),
        quiet=jnp.where(small, old.quiet + counts, 0),
    )
    finite = jnp.isfinite(new.loss) & jnp.isfinite(new.grad).all() & jnp.isfinite(new.u).all()
    done = (tol > 0) & (new.quiet >= _loop.PATIENCE)
    # At an optimum a line search has no direction left, and may return NaN.
    failed = jnp.where((old.quiet > 0) & (tol > 0), _loop.CONVERGED, _loop.DIVERGED)
    verdict = jnp.where(finite, jnp.where(done, _loop.CONVERGED, _loop.RUNNING), failed)
    new = _loop.keep_if(finite, new, old)
    return new, new.loss, verdict


def _full_step(settings: Settings, problem: Problem, old: State) -> State:
    new = _updated(settings, problem, old)
    value, grad = (optax.tree.get(new.optimizer, name) for name in ("value", "grad"))
    if value is None or grad is None:
        (value, _), grad = _evaluate(problem, old.penalty, new.u)
    return new._replace(loss=value, grad=grad)


@partial(jax.jit, static_argnums=0)
def _updated(settings: Settings, problem: Problem, old: State) -> State:
    def objective(u: Array) -> Array:
        return loss(problem, old.penalty, u)[0]

    slope = old.penalty.slope(old.u, old.grad)
    change, state = optax.with_extra_args_support(settings.optimizer).update(
        slope, old.optimizer, old.u, value=old.loss, grad=slope, value_fn=objective
    )
    return old._replace(u=old.penalty.moved(old.u, slope, change), optimizer=state)


@partial(jax.jit, static_argnums=0)
def _epoch(settings: Settings, problem: Problem, old: State, factor: float) -> State:
    """One pass over the batch, which stands for `factor` times as much data."""
    assert settings.lanes is not None
    width = problem.batch.steps.real.shape[1]
    key, shuffle = jax.random.split(old.key)
    order = jax.random.permutation(shuffle, width)[: width - width % settings.lanes]
    scale = factor * width / settings.lanes
    optimizer = optax.with_extra_args_support(settings.optimizer)

    def update(carry: tuple[Array, Any], lanes: Array) -> tuple[tuple[Array, Any], None]:
        u, state = carry
        part = problem._replace(batch=problem.batch.lanes(lanes))
        value, grad = jax.value_and_grad(lambda u: loss(part, old.penalty, u, scale)[0])(u)
        slope = old.penalty.slope(u, grad)
        change, state = optimizer.update(slope, state, u, value=value)
        return (old.penalty.moved(u, slope, change), state), None

    (u, state), _ = lax.scan(update, (old.u, old.optimizer), order.reshape(-1, settings.lanes))
    return old._replace(u=u, optimizer=state, key=key)
