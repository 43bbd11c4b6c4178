"""EM's E-step, and its M-step: in closed form where there is one, and otherwise by L-BFGS."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial, register_static
from jaxtyping import Array, Bool, Float, Int, PyTree

from seqppl.chain._numerics import sum_steps
from seqppl.chain._smoothing import expectations, rescaled_expectations
from seqppl.fit import _lbfgs, _loop
from seqppl.fit._lbfgs import Curvature, Search, Vector
from seqppl.fit._objective import ValueAndGrad
from seqppl.fit.task._data_parts import Data
from seqppl.fit.task._task import Problem
from seqppl.models._batch import Batch
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._precision import as_working_dtype
from seqppl.parameters._space import Space, join, separate

_MAX_EVALUATIONS = 12
# L-BFGS stops when it predicts under this share of its gain so far. An E-step is then worth more.
_NEGLIGIBLE = 0.02

Counts = dict[str, Array]
"""The expected count of each entry of the "start", "edge", "stop" and "node" potentials."""


@register_static
@dataclass(frozen=True)
class Plan:
    """`numerical` has the paths with no closed form, and `potentials` those that they enter.

    With `recount`, the counts are by step and the data is in parts, so each use makes them anew.
    With `rescaled_only` the E-step has no fallback to log space, and gives NaN where it needs one.
    """

    numerical: tuple[str, ...]
    potentials: tuple[str, ...]
    recount: bool
    rescaled_only: bool


class Sums(NamedTuple):
    """What an E-step finds. `occupancy` is the expected number of steps in each state."""

    occupancy: Float[Array, " K"]
    statistics: PyTree
    counts: Counts


def e_step(plan: Plan, model: Model, batch: Batch) -> tuple[Float[Array, "T B"], Sums]:
    """The terms of the log-likelihood, and those of the sums that the plan's M-step takes."""
    log_scales, sums = expected_sums(plan.rescaled_only, model, batch)
    return log_scales, sums._replace(counts={} if plan.recount else _needed(plan, sums.counts))


@partial(jax.jit, static_argnums=0)
def expected_sums(
    rescaled_only: bool, model: Model, batch: Batch
) -> tuple[Float[Array, "T B"], Sums]:
    """Forward-backward, and every sum that an M-step may take. XLA drops those left unused."""
    chain = model.potentials(batch)
    smooth = rescaled_expectations if rescaled_only else expectations
    expected = smooth(chain.lanes()._replace(weights=batch.weights))

    def at(steps: Bool[Array, "T B"], potential: Array) -> Array:
        by_step = jnp.where(steps[:, None], expected.node, 0)
        return sum_steps(by_step) if potential.ndim == 1 else by_step

    start, edge = at(batch.steps.first, chain.start), expected.edge
    counts = {"start": start, "edge": edge, "node": chain.sum_substates(expected.node)}
    if chain.stop is not None:
        counts["stop"] = at(batch.steps.last, chain.stop)
    shared = start.ndim == 1 and edge.ndim == 2  # Then no further pass over the steps is needed.
    occupancy = chain.sum_substates(start + edge.sum(0), 0) if shared else sum_steps(counts["node"])
    return expected.log_scale, Sums(occupancy, model.statistics(batch, expected), counts)


@jax.jit
def closed_forms(model: Model, statistics: PyTree, current: Model) -> Values:
    """Jitted, so that it is traced once for all the parameters."""
    return model.m_step(statistics, current)


def closed_form_m_step(plan: Plan, space: Space, model: Model, statistics: PyTree) -> Model:
    """Each parameter that has a closed form takes, in turn, its best value given the others."""
    current = model
    for paths, block in space.items():
        if paths[0] not in plan.numerical:
            estimate = join(paths, closed_forms(model, statistics, current))
            value = block.update(estimate, join(paths, values_of(current)))
            current = with_values(current, separate(paths, value))
    return current


def expected_log_likelihood(model: Model, counts: Counts, batch: Batch) -> Float[Array, ""]:
    """EM's Q: the expected complete-data log-likelihood, as far as `counts` has its terms."""
    chain = model.potentials(batch)
    scores = chain._asdict() | {"node": chain.node[:, :: chain.substates]}  # Substates emit alike.
    return sum((n * jnp.where(n > 0, scores[kind], 0)).sum() for kind, n in counts.items())  # type: ignore[return-value]


class _Ascent(NamedTuple):
    search: Search
    total_gain: Float[Array, ""]
    evaluations: Int[Array, ""]
    going_on: Bool[Array, ""]


def numerical_m_step(
    plan: Plan,
    data: Data,
    problem: Problem,
    model: Model,
    current: Model,
    counts: Counts,
    curvature: Curvature,
    wanted: Bool[Array, ""],
) -> tuple[Model, Curvature]:
    """A few steps of L-BFGS from `current`, which never lower Q. `model` took the E-step.

    Q changes little from one iteration of EM to the next, so its curvature is kept.
    """

    def attempt(ascent: _Ascent) -> _Ascent:
        term = None
        if plan.recount:
            of_batch = Partial(_recounted, plan, problem, model, current, ascent.search.trial)
            term = data.total(of_batch, lambda: model)
        return _after_trial(plan, problem, current, counts, ascent, term)

    search = Search.starting_at(_unconstrained(plan, problem.space, current), curvature)
    start = _Ascent(search, as_working_dtype(0), np.int32(0), wanted)  # type: ignore[arg-type]
    search = _loop.while_loop(lambda ascent: ascent.going_on, attempt, start).search
    return _model_at(plan, problem.space, current, search.u), search.curvature


@jax.jit
def _after_trial(
    plan: Plan,
    problem: Problem,
    current: Model,
    counts: Counts,
    old: _Ascent,
    recounted: ValueAndGrad | None,
) -> _Ascent:
    def loss(u: Vector) -> Float[Array, ""]:
        space = problem.space.only(plan.numerical)
        score = space.log_prior(values := space.constrain(u))
        if counts:
            score += expected_log_likelihood(with_values(current, values), counts, problem.batch)
        return -score / problem.size

    value, grad = jax.value_and_grad(loss)(old.search.trial)
    if recounted is not None:
        value, grad = value + recounted[0], grad + recounted[1]
    search, gain = _lbfgs.advance(old.search, value, grad, _lbfgs.MAX_STEP)
    total_gain, evaluations = old.total_gain + gain, old.evaluations + 1
    negligible = jnp.maximum(_NEGLIGIBLE * total_gain, jnp.finfo(gain.dtype).eps ** 2)
    going_on = (search.predicted_gain > negligible) & (evaluations < _MAX_EVALUATIONS)
    return _Ascent(search, total_gain, evaluations, going_on & jnp.isfinite(search.value))


@partial(jax.value_and_grad, argnums=4)
def _recounted(
    plan: Plan, problem: Problem, model: Model, current: Model, u: Vector, batch: Batch
) -> Float[Array, ""]:
    counts = _needed(plan, expected_sums(plan.rescaled_only, model, batch)[1].counts)
    trial = _model_at(plan, problem.space, current, u)
    return -expected_log_likelihood(trial, counts, batch) / problem.size


def _needed(plan: Plan, counts: Counts) -> Counts:
    return {kind: n for kind, n in counts.items() if kind in plan.potentials}


@jax.jit
def _unconstrained(plan: Plan, space: Space, model: Model) -> Vector:
    return space.only(plan.numerical).unconstrain(values_of(model))


@jax.jit
def _model_at(plan: Plan, space: Space, model: Model, u: Vector) -> Model:
    return with_values(model, space.only(plan.numerical).constrain(u))
