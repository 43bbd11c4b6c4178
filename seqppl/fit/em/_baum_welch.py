"""One run of EM (Baum-Welch): E-steps and M-steps in turn, until the gain is small."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float

from seqppl.chain._numerics import sum_steps
from seqppl.fit._lbfgs import Curvature
from seqppl.fit._loop import RUNNING, Progress, Status, fast_path_first, iterate, select, status_of
from seqppl.fit.em._numerical import Q
from seqppl.fit.em._plan import plan_of
from seqppl.fit.em._steps import Plan, Sums, e_step, m_step
from seqppl.fit.results._runs import Run
from seqppl.fit.task._data_parts import Data
from seqppl.fit.task._problem import Problem
from seqppl.fit.task._task import Task
from seqppl.models._model import Model
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._compiled import compiled


class State(NamedTuple):
    """`model` has been through an E-step, and `proposal` is the M-step's answer to it.

    The rest describes `model`. `log_scales` are the terms of its log-likelihood: one for each step
    or, where the data is in parts, their float64 total. A float32 total would hide small gains.
    """

    model: Model
    proposal: Model
    log_prior: Float[Array, ""]
    occupancy: Float[Array, " K"]
    begun: Bool[Array, ""]
    curvature: Curvature | None
    log_scales: Any


def run_em(task: Task, problem: Problem, progress: Progress, max_iter: int, tol: float) -> Run:
    plans, parts, problem = plan_of(task, problem)
    model, numerical, zero = problem.model, plans[0].numerical, as_working_dtype(0)
    curvature = Curvature.unknown(problem.space.only(numerical).size) if numerical else None
    occupancy = np.zeros(len(task.model.states), zero.dtype)
    log_scales = np.zeros(()) if parts else np.zeros(problem.batch.steps.real.shape, zero.dtype)
    start = State(model, model, zero, occupancy, np.False_, curvature, log_scales)  # type: ignore[arg-type]
    # There is one more pass than iterations, since the last only measures what is returned.
    steps = fast_path_first([Partial(em_step, plan, tol) for plan in plans], parts, problem)
    state, gains, status = iterate(
        steps, parts, problem, start, max_iter + 1, progress, lambda gains: -np.cumsum(gains)
    )
    if not len(gains):
        task.explain_impossible(problem)
    log_likelihood = float(np.asarray(state.log_scales).sum(dtype=float))
    objective = -log_likelihood - float(state.log_prior)
    history = objective + np.append(np.cumsum(gains[:1:-1])[::-1], 0)
    occupancy = np.asarray(state.occupancy)
    return Run(task.named(state.model), log_likelihood, history, status, occupancy)


def em_step(
    plan: Plan, tol: Array, data: Data, problem: Problem, old: State
) -> tuple[State, Float[Array, ""], Status]:
    """Also returns the gain in the log posterior, from `old.model` to `old.proposal`."""
    model = old.proposal
    log_scales, sums = data.total(Partial(e_step, plan, model), lambda: model)
    increase = log_scales - old.log_scales
    new, gain, status, finite, running = _after_e_step(plan, tol, problem, old, sums, increase)
    if old.curvature is not None:  # Some parameters have no closed form.
        q = Q(plan, problem, model, new.proposal, sums.counts)
        proposal, curvature = q.ascended(data, old.curvature, running)
        new = new._replace(proposal=proposal, curvature=curvature)
    return select(finite, new._replace(log_scales=log_scales), old), gain, status


@compiled
def _after_e_step(
    plan: Plan, tol: Array, problem: Problem, old: State, sums: Sums, increase: Array
) -> tuple[State, Float[Array, ""], Status, Bool[Array, ""], Bool[Array, ""]]:
    """Takes the closed-form M-step. Also says whether the gain is finite, and the run goes on."""
    model = old.proposal
    proposal = m_step(plan, problem.space, model, sums.statistics)
    log_prior = problem.log_prior(model)
    gain = (sum_steps(increase) if increase.ndim else increase) + (log_prior - old.log_prior)
    status = status_of(jnp.isfinite(gain), old.begun & (tol > 0) & (gain < tol * problem.size))
    new = State(model, proposal, log_prior, sums.occupancy, np.True_, None, None)  # type: ignore[arg-type]
    return new, gain, status, jnp.isfinite(gain), status == RUNNING
