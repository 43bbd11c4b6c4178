"""The two methods of `fit_gradient`, L-BFGS and an optax optimiser: a step and a run of each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from seqppl.fit._lbfgs import (
    MEMORY,
    Curvature,
    Search,
    Vector,
    advance,
    pseudo_gradient,
    within_orthant,
)
from seqppl.fit._loop import (
    RUNNING,
    Progress,
    Status,
    fast_path_first,
    iterate,
    select,
    status_of,
    while_loop,
)
from seqppl.fit._objective import Penalty, ValueAndGrad, likelihood_term, loss, regularised
from seqppl.fit.gradient._optimizers import completed_update
from seqppl.fit.task._data_parts import Chunked, Data, OneBatch
from seqppl.fit.task._problem import Problem, model_at, start_of
from seqppl.fit.task._task import Task
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._compiled import compiled

_PATIENCE = 10  # A run has converged after this many small gains in a row.
_FEW_PARAMETERS = 2**10


class End(NamedTuple):
    """Where a run stopped. `losses` are those of the iterations before the last."""

    u: Vector
    loss: Float[Array, ""]
    grad: Vector
    regulariser: Float[Array, ""]
    losses: Float[np.ndarray, " iterations"]
    status: str


class Iteration(NamedTuple):
    """Where a run stands. The objective and its gradient are totals over the data."""

    model: Any
    objective: float
    gradient_norm: float


class LbfgsSettings(NamedTuple):
    """What the estimators give `fit_gradient` as its `optimizer`, to follow CRFsuite's options.

    A line search gives up after more than `max_refusals` trials. `watch` is called at the start and
    after each iteration, and stops the run by returning True.
    """

    memory: int = MEMORY
    max_refusals: int = 20
    watch: Callable[[Iteration], bool] | None = None
    warn_of_cap: bool = True


class Lbfgs(NamedTuple):
    """Its state is a `Search`, the regulariser there, and the count of small gains in a row."""

    penalty: Penalty
    tol: float
    max_step: float | None
    max_refusals: int

    def run(
        self,
        task: Task,
        problem: Problem,
        max_iter: int,
        progress: Progress,
        settings: LbfgsSettings,
    ) -> End:
        u = np.asarray(start_of(problem))
        curvature = Curvature.unknown(len(u), settings.memory)
        start = Search.starting_at(u, curvature), as_working_dtype(0), np.int32(0)
        # The start stays on the host, so that its history takes no memory while the data's pass
        # is being compiled. So does a small problem, which the few calls of its run copy sooner.
        step: Any = self
        if task.parts is not None or len(u) >= _FEW_PARAMETERS:
            step, problem = jax.device_put((self, problem))
        # The first step only evaluates the start.
        steps = fast_path_first([step], task.parts, problem)
        objectives = None if problem.criterion else partial(np.multiply, task.size)
        watch = settings.watch and partial(self._report, settings.watch, task, problem)
        state, losses, status = iterate(
            steps, task.parts, problem, start, max_iter + 1, progress, objectives, watch
        )
        search, regulariser, _ = state
        return End(search.u, search.value, search.grad, regulariser, losses[1:-1], status)

    def _report(self, watch: Callable, task: Task, problem: Problem, state: tuple) -> bool:
        search = state[0]
        slope = np.asarray(pseudo_gradient(search.u, search.grad, self.penalty.l1_slopes), float)
        totals = (task.size * float(x) for x in (search.value, np.linalg.norm(slope)))
        return watch(Iteration(task.named(model_at(problem, search.u)), *totals))

    def __call__(self, data: Data, problem: Problem, old: tuple) -> tuple[tuple, Array, Status]:
        """Try points until one is accepted."""

        def attempt(carry: tuple) -> tuple:
            state = carry[0]
            return self._after_trial(problem, state, likelihood_term(data, problem, state[0].trial))

        new, _, status = while_loop(lambda carry: carry[1], attempt, (old, np.True_, RUNNING))
        return new, new[0].value, status

    @partial(compiled, donate_argnums=2)
    def _after_trial(self, problem: Problem, old: tuple, term: ValueAndGrad) -> tuple:
        """The state, whether the line search goes on, and the status."""
        before, _, small_gains = old
        value, grad, extra = regularised(problem, self.penalty, before.trial, term)
        search, _ = advance(before, value, grad, self.max_step, self.penalty.l1_slopes)
        refused, small = search.refusals > 0, _is_small(before.value - value, value, self.tol)
        extra, small_gains = select(refused, old[1:], (extra, jnp.where(small, small_gains + 1, 0)))
        # Where rounding hides even the predicted gain, a shorter step cannot do better.
        futile = _is_small(before.predicted_gain, before.value, 0) | (
            search.refusals > self.max_refusals
        )
        converged = (self.tol > 0) & ((refused & futile) | (small_gains >= _PATIENCE))
        finite = jnp.isfinite(search.value) & jnp.isfinite(search.grad).all()
        return (search, extra, small_gains), refused & ~futile, status_of(finite, converged)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Settings:
    """A minibatch has about `batch_size` sequences, which in the fit's own batch take `lanes`."""

    optimizer: Any
    batch_size: int | None = None
    lanes: int = 0


class State(NamedTuple):
    """`best_loss` is the least so far. `small_gains` counts the latest that were in a row."""

    u: Vector
    loss: Float[Array, ""]
    grad: Vector
    optimizer: Any
    best_loss: Float[Array, ""]
    best_u: Vector
    small_gains: Int[Array, ""]
    key: UInt32[Array, " key"]


class Optax(NamedTuple):
    penalty: Penalty
    tol: float
    settings: Settings

    def run(self, task: Task, problem: Problem, max_iter: int, progress: Progress) -> End:
        data, u = task.chunked or OneBatch(problem.batch), start_of(problem)
        value, grad, _ = self._evaluate(data, problem, u)
        key = jax.random.key_data(jax.random.key(task.rng.integers(2**31)))
        start = State(u, value, grad, self._init(u), value, u, np.int32(0), key)  # type: ignore[arg-type]
        state, losses, status = iterate([self], task.chunked, problem, start, max_iter, progress)  # type: ignore[list-item]
        u = state.best_u if self.settings.batch_size else state.u
        return End(u, *self._evaluate(data, problem, u), losses[:-1], status)

    def __call__(
        self, data: OneBatch | Chunked, problem: Problem, old: State
    ) -> tuple[State, Array, Status]:
        """One update or, with minibatches, one pass over the data."""
        new, batch_size = old, self.settings.batch_size
        if batch_size:
            for batch, lanes, factor in data.minibatches(batch_size, self.settings.lanes):
                new = self._epoch(problem._replace(batch=batch), new, lanes, factor)
        else:
            new = self._update(problem, old)
        # A line search has evaluated the new point already.
        value, grad = (optax.tree.get(new.optimizer, name) for name in ("value", "grad"))
        if value is None or grad is None:
            value, grad, _ = self._evaluate(data, problem, new.u)
        # Minibatches need no gradient of the whole. Unused, it drops out of a compiled loop.
        return self._with_status(
            old, new._replace(loss=value, grad=old.grad if batch_size else grad)
        )

    def _evaluate(self, data: Data, problem: Problem, u: Vector) -> tuple[Array, Vector, Array]:
        return regularised(problem, self.penalty, u, likelihood_term(data, problem, u))

    @compiled
    def _init(self, u: Vector) -> Any:
        """With the types that an update returns, so that every call compiles to the same code."""
        state = self.settings.optimizer.init(u)
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), state)

    @compiled
    def _update(self, problem: Problem, old: State) -> State:
        def value_fn(u: Vector) -> Array:
            return loss(problem, self.penalty, u)[0]

        slope = pseudo_gradient(old.u, old.grad, l1 := self.penalty.l1_slopes)
        change, state = optax.with_extra_args_support(self.settings.optimizer).update(
            slope, old.optimizer, old.u, value=old.loss, grad=slope, value_fn=value_fn
        )
        return old._replace(u=within_orthant(old.u, change, slope, l1), optimizer=state)

    @partial(compiled, static_argnums=3)
    def _epoch(self, problem: Problem, old: State, lanes: int, factor: float) -> State:
        """One pass over the problem's batch, which stands for `factor` times as much data."""
        width = problem.batch.steps.real.shape[1]
        key, shuffle = jax.random.split(old.key)
        order = jax.random.permutation(shuffle, width)[: width - width % lanes]

        def update(state: State, index: Int[Array, " lanes"]) -> tuple[State, None]:
            part, scale = problem._replace(batch=problem.batch.lanes(index)), factor * width / lanes
            (value, _), grad = jax.value_and_grad(loss, 2, True)(part, self.penalty, state.u, scale)
            return self._update(part, state._replace(loss=value, grad=grad)), None

        new, _ = lax.scan(update, old, order.reshape(-1, lanes))
        return old._replace(u=new.u, optimizer=new.optimizer, key=key)

    @compiled
    def _with_status(self, old: State, new: State) -> tuple[State, Array, Status]:
        # Minibatches never settle, so for them a gain is a new best.
        noisy, tol = self.settings.batch_size is not None, self.tol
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
        new = select(finite, new, old)
        return new, new.loss, status_of(finite | converged, converged)


def _is_small(gain: Array, level: Array, tol: Array | float) -> Bool[Array, ""]:
    """Whether a gain is under `tol`, or under what a loss at this level can resolve."""
    return gain < jnp.maximum(tol, 2 * jnp.finfo(gain.dtype).eps * jnp.abs(level))
