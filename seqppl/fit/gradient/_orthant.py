"""L-BFGS for models of many weights, orthant-wise under L1 (Andrew and Gao, 2007).

optax keeps the curvature. The line search only backtracks, so that it needs one evaluation at a
time, and the parts of the data can share that out.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.fit import _loop
from seqppl.fit.gradient._objective import Penalty, Vector, is_small, surcharge
from seqppl.fit.task._data_parts import Scattered, Tiles
from seqppl.fit.task._task import Problem, model_at
from seqppl.models._batch import Batch
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._threads import for_threads

_CURVATURE = optax.scale_by_lbfgs()
_ENOUGH = 1e-4  # The share of the gain that the slope promises which a step must deliver.
_MOST_TRIES = 20


class Search(NamedTuple):
    """`u` is the latest point accepted, and `trial`, `length` along `direction`, the next to try.

    `tries` counts the trials refused since `u`, and `quiet` the latest steps that gained little.
    """

    penalty: Penalty
    u: Vector
    loss: Float[Array, ""]
    misfit: Float[Array, ""]
    grad: Vector
    trial: Vector
    direction: Vector
    length: Float[Array, ""]
    tries: Int[Array, ""]
    quiet: Int[Array, ""]
    memory: Any


def minimise(
    problem: Problem,
    parts: Tiles | Scattered | None,
    penalty: Penalty,
    u: Float[np.ndarray, " n"],
    max_iter: int,
    tol: float,
    tally: _loop.Tally,
) -> tuple[Search, Float[np.ndarray, " n"], str]:
    """The last state, the loss at the start and after each iteration, and the status."""
    shapes = jax.eval_shape(_CURVATURE.init, u)
    memory = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    far, none, blank = as_working_dtype(np.inf), np.int32(0), np.zeros_like(u)
    start = Search(penalty, u, far, far, blank, u, blank, as_working_dtype(1), none, none, memory)  # type: ignore[arg-type]
    advance = partial(_step_in_parts, parts) if parts else _loop.on_device(_step, None)
    return _loop.iterate([advance], problem, jax.device_put(start), max_iter + 1, tol, tally)


def _step(_: None, problem: Problem, search: Search, tol: Array) -> tuple[Search, Array, Array]:
    def attempt(carry: tuple) -> tuple:
        part = _misfit(problem, carry[0].trial, problem.batch)
        return _consider(problem, carry[0], [part], tol)

    start = search, jnp.array(False), jnp.int32(_loop.RUNNING)
    search, _done, verdict = lax.while_loop(lambda carry: ~carry[1], attempt, start)
    return search, search.loss, verdict


def _step_in_parts(
    parts: Tiles | Scattered, problem: Problem, search: Search, count: int, tol: float
) -> tuple[Search, list[float], int]:
    """The same step, driven from the host."""
    done = False
    while not done:
        terms = misfits(parts, problem, search.trial)
        search, done, verdict = _consider(problem, search, terms, tol)
    return search, [float(search.loss)], int(verdict)


def misfits(parts: Tiles | Scattered, problem: Problem, u: Vector) -> list[tuple[Array, Vector]]:
    """Terms of the negative log-likelihood per observation, with their gradients."""
    return parts.terms(partial(_misfit_of_part, problem, u), partial(model_at, problem, u))


@partial(jax.value_and_grad, argnums=1)
def _misfit(problem: Problem, u: Vector, batch: Batch) -> Float[Array, ""]:
    return -problem.at(u).batch_log_prob(batch) / problem.size


_misfit_of_part = for_threads(_misfit)


@partial(jax.jit, donate_argnums=1)
def _consider(
    problem: Problem, old: Search, parts: list[tuple[Array, Vector]], tol: Array
) -> tuple[Search, Bool[Array, ""], Int[Array, ""]]:
    """Accept the trial or shorten it. Also says whether the iteration is over, and its verdict."""
    misfit, grad = jax.tree.map(lambda *terms: sum(terms), *parts)
    extra, pull = jax.value_and_grad(
        lambda u: surcharge(problem, old.penalty, problem.at(u)) / problem.size
    )(old.trial)
    loss, grad = misfit + extra, grad + pull
    promised = (old.penalty.slope(old.u, old.grad) * (old.u - old.trial)).sum()
    gain = old.loss - loss
    good = jnp.isfinite(loss) & jnp.isfinite(grad).all() & (gain >= _ENOUGH * promised)
    good &= gain >= 0
    # Where rounding hides even the gain that is promised, a shorter step cannot do better.
    spent = ~good & (is_small(promised, old.loss, jnp.zeros(())) | (old.tries >= _MOST_TRIES))

    def accepted() -> Search:
        quiet = jnp.where(is_small(gain, loss, tol), old.quiet + 1, 0)
        return _turned(old, grad)._replace(loss=loss, misfit=misfit, quiet=quiet)

    def shortened() -> Search:
        # To the lowest point of the parabola through what is known.
        share = jnp.clip(jnp.nan_to_num(promised / (2 * (promised - gain))), 0.1, 0.5)
        return old._replace(length=old.length * share, tries=old.tries + 1)

    new = lax.cond(good, accepted, shortened)
    slope = new.penalty.slope(new.u, new.grad)
    new = new._replace(trial=new.penalty.moved(new.u, slope, new.length * new.direction))
    settled = (tol > 0) & (spent | (new.quiet >= _loop.PATIENCE))
    verdict = jnp.where(settled, _loop.CONVERGED, _loop.RUNNING)
    verdict = jnp.where(jnp.isfinite(new.loss), verdict, _loop.DIVERGED).astype(jnp.int32)
    return new, good | spent | (verdict == _loop.DIVERGED), verdict


def _turned(old: Search, grad: Vector) -> Search:
    """At the trial point, with a new direction."""
    penalty, u = old.penalty, old.trial
    slope = penalty.slope(u, grad)
    bend = penalty.smooth(u, grad) - penalty.smooth(old.u, old.grad)
    # Where the objective curves downward, as a network's may, pretend to a little upward curve.
    step = u - old.u
    bend = jnp.where((bend * step).sum() > 0, bend, 1e-2 * step)
    # optax learns from the change in what it is given, and that must be the smooth part's.
    direction, memory = _CURVATURE.update(slope, old.memory._replace(updates=slope - bend), u)
    if penalty.corners is not None:
        direction = jnp.where(
            (u == 0) & (penalty.corners > 0) & (direction * slope <= 0), 0, direction
        )
    fresh: dict[str, Any] = {
        "length": jnp.ones_like(old.length),
        "tries": jnp.zeros_like(old.tries),
    }
    return old._replace(u=u, grad=grad, direction=-direction, memory=memory, **fresh)
