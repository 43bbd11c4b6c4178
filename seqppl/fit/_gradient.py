"""Direct minimisation with optax."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from seqppl._arguments import non_negative, warn, whole_number
from seqppl.fit import _loop
from seqppl.fit._point import Fit, Run, best_of, finish
from seqppl.fit._problem import Problem, Task
from seqppl.models._hmm import HMM
from seqppl.models._parameters import values_of

# Made once, because each new optimiser object compiles anew.
_LBFGS = optax.lbfgs()
_ADAM = optax.adam(lambda step: 0.1 / jnp.sqrt(1 + step / 10))
_PATIENCE = 10
_STEEP = 0.02  # A slope per observation above which a run that has stopped is stuck, not done.
_STEEP_WITH_NOISE = 0.05


def fit_gradient(
    model: HMM,
    data: Any,
    *,
    fixed: Any = None,
    priors: Any = None,
    optimizer: optax.GradientTransformation | None = None,
    l1: float = 0,
    l2: float | None = None,
    batch_size: int | None = None,
    restarts: int | None = None,
    max_iter: int = 1000,
    tol: float = 1e-7,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Minimise the negative log-likelihood with any optax optimiser, by default L-BFGS.

    The optimiser sees the objective per observation, as a function of unconstrained parameters.
    With `batch_size`, each update uses about that many sequences, an iteration is one pass over the
    data, the default is Adam, and the best pass is returned. A run stops after ten iterations in a
    row that each gain less than `tol` per observation. `l1` and `l2` penalise regression weights,
    of which an HMM has none. The other arguments are those of `fit_em`.

    >>> import seqppl as sp
    >>> fit = fit_gradient(sp.HMM(2, sp.emissions.Poisson()), sp.datasets.earthquakes()["count"])
    >>> fit.status, round(fit.log_likelihood, 2)
    ('converged', -341.88)
    """
    max_iter, tol = whole_number("max_iter", max_iter), non_negative("tol", tol)
    task = Task(model, data, fixed, priors, seed)
    if non_negative("l1", l1) + non_negative("l2", l2 or 0):
        warn("l1 and l2 change nothing, as this model has no regression weights. Use priors.")
    settings = _settings(task, optimizer, batch_size)

    def run(problem: Problem, bar: Any) -> Run:
        return _run(task, settings, problem, max_iter, tol, bar)

    runs = best_of(task, "Gradient", task.restarts(restarts), progress, run)
    method = "L-BFGS" if settings.optimizer is _LBFGS else "gradient descent"
    return finish(task, method, *runs, warn_of_cap=tol > 0)


class Settings(NamedTuple):
    """`lanes` is the width of a minibatch, if there are minibatches."""

    optimizer: Any
    lanes: int | None


class State(NamedTuple):
    """`quiet` counts the latest iterations that gained little; `best` is the least loss so far."""

    u: Float[Array, " n"]
    loss: Float[Array, ""]
    grad: Float[Array, " n"]
    optimizer: Any
    best: Float[Array, ""]
    best_u: Float[Array, " n"]
    quiet: Int[Array, ""]
    key: PRNGKeyArray


def _settings(task: Task, optimizer: Any, batch_size: int | None) -> Settings:
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must be one such as optax.adam(0.05), got {optimizer!r}.")
    if batch_size is None:
        return Settings(optimizer or _LBFGS, None)
    if optimizer is not None and _searches(jax.eval_shape(optimizer.init, np.zeros(1))):
        raise ValueError("A line search needs all the data. With batch_size, use optax.adam.")
    width = task.batch.steps.real.shape[1]
    lanes = round(whole_number("batch_size", batch_size) * width / len(task.data))
    return Settings(optimizer or _ADAM, min(max(lanes, 1), width))


def _run(
    task: Task, settings: Settings, problem: Problem, max_iter: int, tol: float, bar: Any
) -> Run:
    u = _unconstrain(problem)
    (loss, _), grad = _evaluate(problem, u)
    if not np.isfinite(loss):
        task.explain_impossible(problem)
    key = jax.random.key_data(jax.random.key(task.rng.integers(2**31)))
    start = State(u, loss, grad, _begin(settings.optimizer, u), loss, u, np.int32(0), key)  # type: ignore[arg-type]
    state, losses, status = _loop.iterate(
        _loop.on_device(_step, settings), problem, start, max_iter, tol, bar
    )
    u, steep = (state.u, _STEEP) if settings.lanes is None else (state.best_u, _STEEP_WITH_NOISE)
    (_, (model, log_prior)), grad = _evaluate(problem, u)
    if status == "converged" and np.abs(grad).max() > steep:
        status = "stalled"
    model = task.named(model)
    log_likelihood = model.log_likelihood(task.data)
    history = np.append(losses[:-1] * task.size, -log_likelihood - float(log_prior))
    return Run(model, log_likelihood, history, status, None)


def _loss(problem: Problem, u: Array, scale: float = 1) -> tuple[Array, tuple[HMM, Array]]:
    model = problem.at(u)
    log_prior = problem.space.log_prior(values_of(model))
    return -(scale * problem.log_likelihood(model) + log_prior) / problem.size, (model, log_prior)


_evaluate = jax.jit(jax.value_and_grad(_loss, argnums=1, has_aux=True))


@jax.jit
def _unconstrain(problem: Problem) -> Float[Array, " n"]:
    return problem.space.unconstrain(values_of(problem.model))


@partial(jax.jit, static_argnums=0)
def _begin(optimizer: Any, u: Array) -> Any:
    """With the types that an update returns, so that every call compiles to the same code."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), optimizer.init(u))


def _searches(state: Any) -> bool:
    """Whether the optimiser has a line search, which leaves the new loss in its state."""
    return optax.tree.get(state, "value") is not None


def _step(
    settings: Settings, problem: Problem, old: State, tol: Array
) -> tuple[State, Array, Array]:
    new = (
        _full_step(settings, problem, old)
        if settings.lanes is None
        else _epoch(settings, problem, old)
    )
    # Minibatches never settle, so for them a gain is a new best.
    gain = jnp.abs(old.loss - new.loss) if settings.lanes is None else old.best - new.loss
    small = gain < jnp.maximum(tol, 2 * jnp.finfo(gain.dtype).eps * jnp.abs(new.loss))
    new = new._replace(
        best=jnp.minimum(old.best, new.loss),
        best_u=jnp.where(new.loss < old.best, new.u, old.best_u),
        quiet=jnp.where(small, old.quiet + 1, 0),
    )
    finite = jnp.isfinite(new.loss) & jnp.isfinite(new.grad).all() & jnp.isfinite(new.u).all()
    done = (tol > 0) & (new.quiet >= _PATIENCE)
    # At an optimum a line search has no direction left, and may return NaN.
    failed = jnp.where((old.quiet > 0) & (tol > 0), _loop.CONVERGED, _loop.DIVERGED)
    verdict = jnp.where(finite, jnp.where(done, _loop.CONVERGED, _loop.RUNNING), failed)
    new = _loop.keep_if(finite, new, old)
    return new, new.loss, verdict


def _full_step(settings: Settings, problem: Problem, old: State) -> State:
    def loss(u: Array) -> Array:
        return _loss(problem, u)[0]

    change, state = optax.with_extra_args_support(settings.optimizer).update(
        old.grad, old.optimizer, old.u, value=old.loss, grad=old.grad, value_fn=loss
    )
    u = old.u + change
    value, grad = (optax.tree.get(state, name) for name in ("value", "grad"))
    if value is None or grad is None:
        value, grad = jax.value_and_grad(loss)(u)
    return old._replace(u=u, loss=value, grad=grad, optimizer=state)


def _epoch(settings: Settings, problem: Problem, old: State) -> State:
    assert settings.lanes is not None
    width = problem.batch.steps.real.shape[1]
    key, shuffle = jax.random.split(old.key)
    order = jax.random.permutation(shuffle, width)[: width - width % settings.lanes]
    scale, optimizer = width / settings.lanes, optax.with_extra_args_support(settings.optimizer)

    def update(carry: tuple[Array, Any], lanes: Array) -> tuple[tuple[Array, Any], None]:
        u, state = carry
        part = problem._replace(batch=problem.batch.lanes(lanes))
        value, grad = jax.value_and_grad(lambda u: _loss(part, u, scale)[0])(u)
        change, state = optimizer.update(grad, state, u, value=value)
        return (u + change, state), None

    (u, state), _ = lax.scan(update, (old.u, old.optimizer), order.reshape(-1, settings.lanes))
    return old._replace(u=u, loss=_loss(problem, u)[0], optimizer=state, key=key)
