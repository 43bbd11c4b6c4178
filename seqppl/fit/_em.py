"""Baum-Welch."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import lax, value_and_grad
from jaxtyping import Array, Bool, Float

from seqppl._arguments import non_negative, whole_number
from seqppl.chain._numerics import sum_steps
from seqppl.chain._smoothing import Expectations, expectations
from seqppl.fit import _loop
from seqppl.fit._point import Fit, Run, best_of, finish
from seqppl.fit._problem import Problem, Task
from seqppl.fit._space import join, separate
from seqppl.models._hmm import HMM
from seqppl.models._parameters import values_of, with_values
from seqppl.posterior._chains import impossible

_INNER_STEPS = 12


def fit_em(
    model: HMM,
    data: Any,
    *,
    fixed: Any = None,
    priors: Any = None,
    restarts: int | None = None,
    max_iter: int = 1000,
    tol: float = 1e-7,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Maximum likelihood by Baum-Welch or, with `priors`, the posterior mode.

    `fixed` lists the paths of parameters that stay as given, or maps a path to a mask that is True
    for the entries that do. `priors` maps paths to NumPyro distributions. The best of `restarts`
    starts is returned: by default 10, or 1 if the emission is given or every step is labelled. A
    run stops when the gain per observation falls below `tol`; with 0 it takes exactly `max_iter`
    iterations.

    >>> import seqppl as sp
    >>> fit = fit_em(sp.HMM(2, sp.emissions.Poisson()), sp.datasets.earthquakes()["count"])
    >>> fit.status, round(fit.log_likelihood, 2)
    ('converged', -341.88)
    """
    max_iter, tol = whole_number("max_iter", max_iter), non_negative("tol", tol)
    task = Task(model, data, fixed, priors, seed)
    starts = task.restarts(restarts)
    runs = best_of(task, "EM", starts, progress, lambda p, bar: run_em(task, p, max_iter, tol, bar))
    return finish(task, "EM", *runs, warn_of_cap=tol > 0)


class State(NamedTuple):
    """`model` has been through an E-step, which gave the rest."""

    model: HMM
    proposal: HMM
    log_scale: Float[Array, "T B"]
    log_prior: Float[Array, ""]
    occupancy: Float[Array, " K"]
    begun: Bool[Array, ""]


def run_em(task: Task, problem: Problem, max_iter: int, tol: float, bar: Any) -> Run:
    numerical = tuple(
        paths[0]
        for paths, block in problem.space.items()
        if getattr(block, "prior", None) is not None
        or not task.model._has_estimate(paths[0], np.asarray(block.free))
    )
    model, zero = problem.model, np.zeros((), problem.size.dtype)
    blank = np.zeros_like(zero, shape=problem.batch.steps.real.shape)
    start = State(model, model, blank, zero, np.zeros_like(model.transition[0]), np.False_)  # type: ignore[arg-type]
    # One more pass than iterations: the last only measures the parameters that are returned.
    state, gains, status = _loop.iterate(_step, numerical, problem, start, max_iter + 1, tol, bar)
    scales = np.asarray(state.log_scale)
    if not len(gains):
        rows = task.data._layout.unpack(state.log_scale)
        raise impossible(task.data, int(np.isfinite(rows).argmin()))
    log_likelihood = float(scales.sum(dtype=float))
    objective = -log_likelihood - float(state.log_prior)
    history = objective + np.append(np.cumsum(gains[:1:-1])[::-1], 0)
    return Run(
        task.named(state.model), log_likelihood, history, status, np.asarray(state.occupancy)
    )


def _step(
    numerical: tuple[str, ...], problem: Problem, old: State, tol: Array
) -> tuple[State, Array, Array]:
    model = old.proposal
    expected = expectations(model._potentials(problem.batch).lanes())
    log_prior = problem.space.log_prior(values_of(model))
    # Step by step, since float32 could not see a small gain in the difference of two totals.
    gain = (expected.log_scale - old.log_scale).sum() + (log_prior - old.log_prior)
    proposal = _maximise(numerical, problem, model, expected)
    new = State(
        model, proposal, expected.log_scale, log_prior, sum_steps(expected.node), jnp.array(True)
    )
    finite, small = jnp.isfinite(gain), old.begun & (tol > 0) & (gain < tol * problem.size)
    verdict = jnp.where(finite, jnp.where(small, _loop.CONVERGED, _loop.RUNNING), _loop.DIVERGED)
    return _loop.keep_if(finite | ~old.begun, new, old), gain, verdict


def _maximise(
    numerical: tuple[str, ...], problem: Problem, model: HMM, expected: Expectations
) -> HMM:
    """Each parameter in turn takes its best value given the others."""
    for paths, block in problem.space.items():
        if paths[0] not in numerical:
            estimates = {path: model._estimate(path, problem.batch, expected) for path in paths}
            value = block.update(join(paths, estimates), join(paths, values_of(model)))
            model = with_values(model, separate(paths, value))
    return _climb(numerical, problem, model, expected) if numerical else model


def _climb(paths: tuple[str, ...], problem: Problem, model: HMM, expected: Expectations) -> HMM:
    """Raise the expected log-likelihood by L-BFGS, for parameters that have no closed form."""
    space, optimizer = problem.space.only(paths), optax.lbfgs()

    def loss(u: Array) -> Array:
        values = space.constrain(u)
        score = with_values(model, values)._expected_score(paths, problem.batch, expected)
        return -(score + space.log_prior(values)) / problem.size

    def step(_: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        u, state = carry
        value, grad = value_and_grad(loss)(u)
        change, state = optimizer.update(grad, state, u, value=value, grad=grad, value_fn=loss)
        return jnp.where(jnp.isfinite(change).all(), u + change, u), state

    start = space.unconstrain(values_of(model))
    u, _ = lax.fori_loop(0, _INNER_STEPS, step, (start, optimizer.init(start)))
    return with_values(model, space.constrain(u))
