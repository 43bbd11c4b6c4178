"""From a fitter's best run at the starting lambdas to the lambdas of the data, and their optimum.

Each round takes the Hessian in float64, moves the lambdas to that expansion's fixed point, and
minimises again from where it was. The penalties are added on the host, so nothing compiles anew.
"""

import warnings
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from seqppl.fit._objective import Penalty, likelihood_term, penalty_of, regularised
from seqppl.fit.results._runs import Run
from seqppl.fit.smoothing._laplace import Expansion, Lambdas, Penalties, Point, Vector, minimised
from seqppl.fit.task._data_parts import Data, OneBatch
from seqppl.fit.task._problem import Problem, model_at, start_of
from seqppl.fit.task._smooths import Smooths
from seqppl.fit.task._task import Task
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._space import Space
from seqppl.runtime._compiled import compiled
from seqppl.runtime._progress import progress_bar

_MOST_ROUNDS = 50
_STEP = 1e-6
_TOGETHER = 32  # The most points in one compiled call.
_SETTLED = (
    5e-3  # A change still to come in a log lambda, where that leaves a degree of freedom or more.
)
_NEGLIGIBLE = 0.01  # Over such a gain in the objective, the Hessian hardly changes.


class Choice(NamedTuple):
    """`taken` has the degrees of freedom that each of the `lambdas` takes away."""

    run: Run
    smooths: Smooths
    lambdas: Lambdas
    taken: Lambdas


def chosen(task: Task, data: Any, run: Run, l2: float, max_iter: int, progress: bool) -> Choice:
    """`run` has its states in their final order. `data` is as the fitter was given it."""
    with jax.enable_x64(), progress_bar("Smoothing", None, " passes", progress) as bar:
        data = data if task.chunked else task.data._with()  # Leaves the user's packing as it is.
        asked = task.original.fixed, task.asked_priors, 0, False, False, (0, l2)
        with warnings.catch_warnings(action="ignore"):  # The fit's own task has warned.
            precise = Task(run.model, data, *asked, task.asked_ties or None, task.smoothing)
        with precise.placed():
            objective = _Objective(precise, l2, bar)
            point, lambdas, taken, history, status = _rounds(objective, max_iter)
            model, log_likelihood = objective.result(point)
    types = {path: x.dtype for path, x in values_of(run.model).items()}
    values = {path: x.astype(types[path]) for path, x in values_of(model).items()}
    history = np.append(run.history, history)
    run = Run(with_values(run.model, values), log_likelihood, history, status, None)
    return Choice(run, objective.smooths, lambdas, taken)


class _Objective:
    """A task's objective in full, and not per observation, without the smooths' penalties."""

    def __init__(self, task: Task, l2: float, bar: Any) -> None:
        assert task.smooths is not None
        self.smooths, self._task, self._bar = task.smooths, task, bar
        problem = (task.first if task.parts else task.folded(task.first))._replace(roughness=None)
        self._problem, self._penalty = jax.device_put((problem, penalty_of(problem, 0, l2)))
        # Between calls, the host shows progress and notices an interrupt.
        self._together = int(np.clip(2**22 // problem.batch.steps.real.size, 1, _TOGETHER))
        self.start = np.asarray(start_of(self._problem))

    def __call__(self, u: Vector) -> Point:
        (value,), (gradient,), _ = self._at(u[None])
        return Point(u, value, gradient)

    def hessian(self, point: Point) -> Float[np.ndarray, "n n"]:
        """By forward differences of the gradient, which float64 resolves well enough."""
        points = point.u + _STEP * np.eye(len(point.u))
        groups = np.split(points, range(self._together, len(points), self._together))
        return (np.vstack([self._at(x)[1] for x in groups]) - point.gradient) / _STEP

    def penalties(self) -> Penalties:
        """The weights are linear in the coordinates."""
        paths, zero = tuple(self.smooths.by_path()), np.zeros(len(self.start))
        slopes, weights = jax.device_get(_weights_and_slopes(paths, self._problem.space, zero))
        matrix, offset, owner = [], [], []
        for x in self.smooths.each:
            matrix.append((x.root @ slopes[x.path][x.counts][:, x.columns]).reshape(-1, len(zero)))
            offset.append((weights[x.path][x.counts][:, x.columns] @ x.root.T).ravel())
            owner.append(x.groups[x.counts].repeat(len(x.root)))
        return Penalties(*map(np.concatenate, (matrix, offset, owner)))

    def result(self, point: Point) -> tuple[Model, float]:
        """The model and its log-likelihood."""
        regulariser = self._at(point.u[None])[2].item()
        return self._task.named(model_at(self._problem, point.u)), float(regulariser - point.value)

    def _at(self, points: Float[np.ndarray, "m n"]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each point: the objective, its gradient, and what priors and l2 add to it."""
        own, count = (self._problem, self._penalty), len(points)
        if parts := self._task.parts:
            found: Any = zip(*(_evaluation(parts, *own, u) for u in points), strict=True)
        else:
            found = _evaluations(*own, np.resize(points, (_TOGETHER, points.shape[1])), count)
        values, gradients, regularisers = (np.asarray(x)[:count] for x in found)
        self._bar.update(count)
        return values * self._task.size, gradients * self._task.size, regularisers


def _evaluation(data: Data, problem: Problem, penalty: Penalty, u: Any) -> tuple[Array, ...]:
    return regularised(problem, penalty, u, likelihood_term(data, problem, u))


@compiled
def _evaluations(
    problem: Problem, penalty: Penalty, points: Float[Array, "m n"], count: Array
) -> tuple[Array, ...]:
    """Of the first `count` points, in one call, as a call may cost as much as a pass."""

    def one_more(i: Array, found: tuple[Array, ...]) -> tuple[Array, ...]:
        new = _evaluation(OneBatch(problem.batch), problem, penalty, points[i])
        return tuple(x.at[i].set(y) for x, y in zip(found, new, strict=True))

    zeros = 0 * points[:, 0]
    return lax.fori_loop(0, count, one_more, (zeros, 0 * points, zeros))


def _rounds(objective: _Objective, max_iter: int) -> tuple[Point, Lambdas, Lambdas, Any, str]:
    """The last point and lambdas, what these take, each round's objective, and the status."""
    smooths, penalties = objective.smooths, objective.penalties()
    point, lambdas, status = objective(objective.start), smooths.start, "max_iter"
    history: list[float] = []
    share, last, taken = np.ones(len(lambdas)), np.zeros(len(lambdas)), np.nan * lambdas
    for _ in range(min(max_iter, _MOST_ROUNDS)):
        if not np.isfinite(hessian := objective.hessian(point)).all():
            return point, lambdas, taken, history, "diverged"
        expansion = Expansion.of(point.u, point.gradient, hessian, penalties)
        best = expansion.fixed_point(lambdas, smooths.chosen)
        change = np.log(np.where(smooths.chosen, best, 1) / np.where(smooths.chosen, lambdas, 1))
        effect = np.abs(change) * np.maximum(*map(expansion.left_over, (lambdas, best))).clip(0, 1)
        # The changes shrink by about the same factor in each round.
        to_come = effect * np.clip(np.abs(change) / np.abs(last).clip(1e-12), 0.1, 1)
        # The Hessian moves with the weights, which can make a lambda swing to and fro.
        share[(change * last < 0) & (np.abs(change) > np.abs(last) / 2)] /= 2
        lambdas, last = lambdas * np.exp(share * change), change
        point, gain = minimised(objective, point, expansion, lambdas)
        taken = expansion.solved(lambdas)[1]
        history.append(point.value + lambdas @ penalties.squares(point.u) / 2)
        if to_come.max() < _SETTLED and gain < _NEGLIGIBLE:
            status = "converged"
            break
    else:
        status = status if max_iter <= _MOST_ROUNDS else "unsettled"
    return point, lambdas, taken, history, status


@partial(compiled, static_argnums=0)
def _weights_and_slopes(paths: tuple[str, ...], space: Space, u: Array) -> tuple[Values, Values]:
    def weights(u: Array) -> tuple[Values, Values]:
        own = {path: x for path, x in space.constrain(u).items() if path in paths}
        return own, own

    return jax.jacfwd(weights, has_aux=True)(u)
