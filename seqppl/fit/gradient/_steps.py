"""One iteration of `fit_gradient`: of L-BFGS, or of an optax optimiser."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.tree_util import register_static
from jaxtyping import Array, Bool, Float, Int, UInt32

from seqppl.fit import _lbfgs, _loop
from seqppl.fit._lbfgs import Search, Vector, pseudo_gradient, within_orthant
from seqppl.fit._objective import Penalty, ValueAndGrad, likelihood_term, loss, regularised
from seqppl.fit.gradient._optimizers import completed_update
from seqppl.fit.task._data_parts import Data
from seqppl.fit.task._task import Problem

_PATIENCE = 10  # A run has converged after this many small gains in a row.
_MAX_REFUSALS = 20


@register_static
@dataclass(frozen=True)
class Settings:
    """With no `optimizer` the method is L-BFGS, which moves no coordinate by over `max_step`.

    A minibatch has about `batch_size` sequences. In the problem's batch, that is `lanes` lanes.
    """

    optimizer: Any = None
    batch_size: int | None = None
    lanes: int | None = None
    max_step: float | None = None


class LbfgsState(NamedTuple):
    """`regulariser` is that at `search.u`. `small_gains` counts the latest that were in a row."""

    search: Search
    regulariser: Float[Array, ""]
    small_gains: Int[Array, ""]


def lbfgs_step(
    settings: Settings,
    penalty: Penalty,
    data: Data,
    problem: Problem,
    old: LbfgsState,
    tol: Array,
    is_last: Array,
) -> tuple[LbfgsState, Float[Array, ""], _loop.Status]:
    """Try points until one is accepted. The first iteration only evaluates the start."""

    def attempt(carry: tuple) -> tuple:
        term = likelihood_term(data, problem, carry[0].search.trial)
        return _after_trial(settings, penalty, problem, carry[0], term, tol)

    new, _, status = _loop.while_loop(
        lambda carry: carry[1], attempt, (old, np.True_, _loop.RUNNING)
    )
    return new, new.search.value, status


@partial(jax.jit, donate_argnames="old")
def _after_trial(
    settings: Settings,
    penalty: Penalty,
    problem: Problem,
    old: LbfgsState,
    term: ValueAndGrad,
    tol: Array,
) -> tuple[LbfgsState, Bool[Array, ""], _loop.Status]:
    """Also says whether the line search goes on."""
    before = old.search
    value, grad, extra = regularised(problem, penalty, before.trial, term)
    search, _ = _lbfgs.advance(before, value, grad, settings.max_step, penalty.l1_slopes)
    refused = search.refusals > 0
    small = _is_small(before.value - value, value, tol)
    accepted = extra, jnp.where(small, old.small_gains + 1, 0)
    new = LbfgsState(search, *_loop.select(refused, old[1:], accepted))
    # Where rounding hides even the predicted gain, a shorter step cannot do better.
    futile = _is_small(before.predicted_gain, before.value, 0) | (search.refusals > _MAX_REFUSALS)
    converged = (tol > 0) & ((refused & futile) | (new.small_gains >= _PATIENCE))
    finite = jnp.isfinite(search.value) & jnp.isfinite(search.grad).all()
    return new, refused & ~futile, _loop.status_of(finite, converged)


class OptaxState(NamedTuple):
    """`best_loss` is the least so far. `small_gains` counts the latest that were in a row."""

    u: Vector
    loss: Float[Array, ""]
    grad: Vector
    optimizer: Any
    best_loss: Float[Array, ""]
    best_u: Vector
    small_gains: Int[Array, ""]
    key: UInt32[Array, " key"]


def optax_step(
    settings: Settings,
    penalty: Penalty,
    data: Data,
    problem: Problem,
    old: OptaxState,
    tol: Array,
    is_last: Array,
) -> tuple[OptaxState, Float[Array, ""], _loop.Status]:
    """One update or, with minibatches, one pass over the data."""
    new = old
    if settings.batch_size is None:
        new = _update(settings, penalty, problem, old)
    else:
        for batch, lanes, factor in data.minibatches(settings.batch_size, settings.lanes):
            new = _epoch(settings, lanes, penalty, problem._replace(batch=batch), new, factor)
    # A line search has evaluated the new point already.
    value, grad = (optax.tree.get(new.optimizer, name) for name in ("value", "grad"))
    if value is None or grad is None:
        value, grad, _ = regularised(problem, penalty, new.u, likelihood_term(data, problem, new.u))
    # Minibatches need no gradient of the whole. Unused, it is not computed in a compiled loop.
    new = new._replace(loss=value, grad=grad if settings.batch_size is None else old.grad)
    return _with_status(settings, old, new, tol)


@jax.jit
def _update(settings: Settings, penalty: Penalty, problem: Problem, old: OptaxState) -> OptaxState:
    slope = pseudo_gradient(old.u, old.grad, penalty.l1_slopes)
    change, state = optax.with_extra_args_support(settings.optimizer).update(
        slope,
        old.optimizer,
        old.u,
        value=old.loss,
        grad=slope,
        value_fn=lambda u: loss(problem, penalty, u)[0],
    )
    return old._replace(u=within_orthant(old.u, change, slope, penalty.l1_slopes), optimizer=state)


@partial(jax.jit, static_argnames="lanes")
def _epoch(
    settings: Settings,
    lanes: int,
    penalty: Penalty,
    problem: Problem,
    old: OptaxState,
    factor: float,
) -> OptaxState:
    """One pass over the problem's batch, which stands for `factor` times as much data."""
    width = problem.batch.steps.real.shape[1]
    key, shuffle = jax.random.split(old.key)
    order = jax.random.permutation(shuffle, width)[: width - width % lanes]

    def update(state: OptaxState, index: Int[Array, " lanes"]) -> tuple[OptaxState, None]:
        part, scale = problem._replace(batch=problem.batch.lanes(index)), factor * width / lanes
        value, grad = jax.value_and_grad(lambda u: loss(part, penalty, u, scale)[0])(state.u)
        return _update(settings, penalty, part, state._replace(loss=value, grad=grad)), None

    new, _ = lax.scan(update, old, order.reshape(-1, lanes))
    return old._replace(u=new.u, optimizer=new.optimizer, key=key)


@jax.jit
def _with_status(
    settings: Settings, old: OptaxState, new: OptaxState, tol: Array
) -> tuple[OptaxState, Float[Array, ""], _loop.Status]:
    # Minibatches never settle, so for them a gain is a new best.
    noisy = settings.batch_size is not None
    gain = old.best_loss - new.loss if noisy else jnp.abs(old.loss - new.loss)
    counts = completed_update(old.optimizer, new.optimizer, (new.u != old.u).any(), noisy)
    new = new._replace(
        best_loss=jnp.minimum(old.best_loss, new.loss),
        best_u=jnp.where(new.loss < old.best_loss, new.u, old.best_u),
        small_gains=jnp.where(_is_small(gain, new.loss, tol), old.small_gains + counts, 0),
    )
    finite = jnp.isfinite(new.loss) & jnp.isfinite(new.grad).all() & jnp.isfinite(new.u).all()
    # At an optimum a line search has no direction left, and may return NaN.
    converged = (tol > 0) & jnp.where(finite, new.small_gains >= _PATIENCE, old.small_gains > 0)
    new = _loop.select(finite, new, old)
    return new, new.loss, _loop.status_of(finite | converged, converged)


def _is_small(gain: Array, level: Array, tol: Array | float) -> Bool[Array, ""]:
    """Whether a gain is under `tol`, or under what a loss at this level can resolve."""
    return gain < jnp.maximum(tol, 2 * jnp.finfo(gain.dtype).eps * jnp.abs(level))
