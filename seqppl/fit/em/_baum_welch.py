"""One run of Baum-Welch, with gradient steps for what has no closed form."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seqppl.chain._numerics import sum_steps
from seqppl.chain._smoothing import expectations, hopeful_expectations
from seqppl.fit import _loop
from seqppl.fit.gradient._lbfgs import Curvature, climb, climb_on_host, unknown_curvature
from seqppl.fit.gradient._objective import Vector
from seqppl.fit.results._fit import Run
from seqppl.fit.task._data_parts import Scattered, Tiles
from seqppl.fit.task._task import Problem, Task
from seqppl.models._batch import Batch
from seqppl.models._hmm import HMM
from seqppl.parameters._blocks import untied
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._precision import as_working_dtype
from seqppl.parameters._space import join, separate
from seqppl.runtime._threads import for_threads


class State(NamedTuple):
    """`model` has been through an E-step, which gave the rest."""

    model: HMM
    proposal: HMM
    log_prior: Float[Array, ""]
    occupancy: Float[Array, " K"]
    begun: Bool[Array | np.ndarray, ""]
    curvature: Curvature | None


class Totals(NamedTuple):
    """An E-step's sums. `weights` is kept only for an emission that has no closed form."""

    occupancy: Float[Array, " K"]
    statistics: Values
    weights: Float[Array, "T K B"] | None


class Plan(NamedTuple):
    """`numerical` has the paths with no closed form, and `by_step` says if they need the batch."""

    numerical: tuple[str, ...]
    by_step: bool
    hopeful: bool


def run_em(task: Task, problem: Problem, tally: _loop.Tally, max_iter: int, tol: float) -> Run:
    assert isinstance(task.model, HMM)
    numerical = tuple(
        paths[0]
        for paths, block in problem.space.items()
        if getattr(untied(block), "prior", None) is not None
        or not task.model._has_estimate(paths[0], np.asarray(untied(block).free))
    )
    model: Any = problem.model
    zero, begun = as_working_dtype(0), np.zeros((), bool)
    curvature = unknown_curvature(problem.space.only(numerical).size) if numerical else None
    start = State(
        model, model, zero, as_working_dtype(np.zeros(len(task.model._states))), begun, curvature
    )
    # Gradient steps on each step's weights are quickest with the whole batch in one loop.
    by_step = _needs_weights(numerical) or problem.batch.inputs is not None
    if parts := task.scattered or (None if by_step else task.parts):
        problem, before = problem._replace(batch=None), np.zeros(())  # type: ignore[arg-type]
    else:
        problem = task.folded(problem)
        before = np.zeros(problem.batch.steps.real.shape, zero.dtype)
    # Most fits never need the kernel in log space, and so need not wait for it to compile.
    plans = Plan(numerical, by_step, True), Plan(numerical, by_step, False)
    advances = [
        partial(_step_in_parts, plan, parts) if parts else _loop.on_device(_step, plan)
        for plan in plans
    ]
    # One more pass than iterations: the last only measures what is returned.
    (state, scales), gains, status = _loop.iterate(
        advances, problem, (start, before), max_iter + 1, tol, tally
    )
    if not len(gains):
        task.explain_impossible(problem)
    log_likelihood = float(np.asarray(scales).sum(dtype=float))
    objective = -log_likelihood - float(state.log_prior)
    history = objective + np.append(np.cumsum(gains[:1:-1])[::-1], 0)
    return Run(
        task.named(state.model), log_likelihood, history, status, np.asarray(state.occupancy)
    )


def _step(plan: Plan, problem: Problem, carry: tuple, tol: Array) -> tuple[tuple, Array, Array]:
    (old, before), numerical = carry, plan.numerical
    scales, totals = _expect(_needs_weights(numerical), plan.hopeful, old.proposal, problem.batch)
    # Step by step, since float32 could not see a small gain in the difference of two totals.
    new, gain, verdict = _update(numerical, problem, old, totals, sum_steps(scales - before), tol)
    if new.curvature is not None:
        u, curvature = climb(
            partial(_loss, numerical, problem, new.proposal, totals),
            _coordinates(numerical, problem, new.proposal),
            new.curvature,
        )
        raised = _moved(numerical, problem, new, u, curvature)
        new = _loop.keep_if(verdict == _loop.DIVERGED, old, raised)
    return (new, jnp.where(verdict == _loop.DIVERGED, before, scales)), gain, verdict


def _step_in_parts(
    plan: Plan,
    parts: Tiles | Scattered,
    problem: Problem,
    carry: tuple,
    count: int,
    tol: float,
) -> tuple[tuple, list[float], int]:
    """The same step, driven from the host. No step's weights are kept: each use makes them anew."""
    (old, before), (numerical, by_step, hopeful) = carry, plan

    def sums(batch: Batch) -> tuple[float, Totals]:
        scales, totals = _sums(hopeful, old.proposal, batch)
        return np.asarray(scales).sum(dtype=float), totals

    level, totals = parts.total(sums, lambda: old.proposal)
    totals, rise = jax.tree.map(as_working_dtype, (totals, level - before))
    new, gain, verdict = _update(numerical, problem, old, totals, rise, tol)
    if int(verdict) == _loop.DIVERGED:
        return carry, [float(gain)], _loop.DIVERGED

    def evaluate(u: Vector) -> tuple[Array, Vector]:
        given = numerical, problem, new.proposal
        if not by_step:
            return _slope(*given, totals, u)
        misfit = parts.total(partial(_slope_of_part, *given, new.model, u), lambda: new.model)
        return jax.tree.map(lambda a, b: as_working_dtype(a) + b, misfit, _slope(*given, None, u))

    if new.curvature is not None and int(verdict) == _loop.RUNNING and count > 1:
        start = _coordinates(numerical, problem, new.proposal)
        new = _moved(numerical, problem, new, *climb_on_host(evaluate, start, new.curvature))
    return (new, level), [float(gain)], int(verdict)


def _expect(keep_weights: bool, hopeful: bool, model: HMM, batch: Batch) -> tuple[Array, Totals]:
    chain = model.potentials(batch)
    expected = (hopeful_expectations if hopeful else expectations)(
        chain.lanes()._replace(weights=batch.weights)
    )
    statistics = model._statistics(batch, expected)
    weights = chain.merged(expected.node) if keep_weights else None
    return expected.log_scale, Totals(statistics.pop("occupancy"), statistics, weights)


@partial(for_threads, static=(0,))
def _sums(hopeful: bool, model: HMM, batch: Batch) -> tuple[Array, Totals]:
    """Without the counts of moves that inputs drive, which are by step and do not add up."""
    scales, totals = _expect(False, hopeful, model, batch)
    kept = {k: x for k, x in totals.statistics.items() if k == "emission" or x.ndim < 3}
    return scales, totals._replace(statistics=kept)


@partial(jax.jit, static_argnums=0)
def _update(
    numerical: tuple[str, ...],
    problem: Problem,
    old: State,
    totals: Totals,
    rise: Array,
    tol: Array,
) -> tuple[State, Array, Array]:
    """The closed-form updates, the gain and the verdict. `rise` is that of the log-likelihood."""
    model = old.proposal
    log_prior = problem.space.log_prior(values_of(model))
    gain, proposal = (
        rise + (log_prior - old.log_prior),
        _maximise(numerical, problem, model, totals),
    )
    new = State(model, proposal, log_prior, totals.occupancy, jnp.array(True), old.curvature)
    finite, small = jnp.isfinite(gain), old.begun & (tol > 0) & (gain < tol * problem.size)
    verdict = jnp.where(finite, jnp.where(small, _loop.CONVERGED, _loop.RUNNING), _loop.DIVERGED)
    return _loop.keep_if(finite, new, old), gain, verdict


def _needs_weights(numerical: tuple[str, ...]) -> bool:
    return any(path.startswith("emission.") for path in numerical)


def _maximise(numerical: tuple[str, ...], problem: Problem, old: HMM, totals: Totals) -> HMM:
    """Each parameter with a closed form in turn takes its best value given the others."""
    model = old
    for paths, block in problem.space.items():
        if paths[0] not in numerical:
            estimates = {path: model._estimate(path, totals.statistics, old) for path in paths}
            value = block.update(join(paths, estimates), join(paths, values_of(model)))
            model = with_values(model, separate(paths, value))
    return model


def _loss(
    paths: tuple[str, ...], problem: Problem, model: HMM, totals: Totals | None, u: Vector
) -> Float[Array, ""]:
    """What the other parameters lower: the expected log-likelihood and log prior, negated."""
    space = problem.space.only(paths)
    score = space.log_prior(values := space.constrain(u))
    if totals is not None:
        score += with_values(model, values)._expected_score(*totals[1:], problem.batch)
    return -score / problem.size


_slope = jax.jit(jax.value_and_grad(_loss, argnums=4), static_argnums=0)


@partial(jax.jit, static_argnums=0)
@partial(jax.value_and_grad, argnums=4)
def _slope_of_part(
    paths: tuple[str, ...], problem: Problem, model: HMM, old: HMM, u: Vector, batch: Batch
) -> Float[Array, ""]:
    totals = _expect(_needs_weights(paths), False, old, batch)[1]
    model = with_values(model, problem.space.only(paths).constrain(u))
    return -model._expected_score(*totals[1:], batch) / problem.size


@partial(jax.jit, static_argnums=0)
def _coordinates(paths: tuple[str, ...], problem: Problem, model: HMM) -> Vector:
    return problem.space.only(paths).unconstrain(values_of(model))


@partial(jax.jit, static_argnums=0)
def _moved(
    paths: tuple[str, ...], problem: Problem, state: State, u: Vector, curvature: Curvature
) -> State:
    proposal = with_values(state.proposal, problem.space.only(paths).constrain(u))
    return state._replace(proposal=proposal, curvature=curvature)
