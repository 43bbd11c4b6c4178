"""Baum-Welch."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seqppl._arguments import non_negative, whole_number
from seqppl._threads import in_threads
from seqppl.chain._numerics import sum_steps
from seqppl.chain._smoothing import expectations
from seqppl.fit import _loop
from seqppl.fit._blocks import untied
from seqppl.fit._climb import Curvature, climb, unknown_curvature
from seqppl.fit._point import Fit, Run, best_of, finish
from seqppl.fit._problem import Problem, Task
from seqppl.fit._space import join, separate
from seqppl.models._batch import Batch
from seqppl.models._hmm import HMM
from seqppl.models._parameters import Values, values_of, with_values, working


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

    Parameters that have no closed-form update take a few gradient steps in each iteration.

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
    if getattr(model, "_conditional", False):
        raise TypeError(f"A {type(model).__name__} has no EM step. Use fit_gradient or fit_nuts.")
    task = Task(model, data, fixed, priors, seed)
    starts = task.restarts(restarts)
    runs = best_of(task, "EM", starts, progress, lambda p, bar: run_em(task, p, max_iter, tol, bar))
    return finish(task, "EM", *runs, warn_of_cap=tol > 0)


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

    gain: Float[Array, ""]
    occupancy: Float[Array, " K"]
    statistics: Values
    weights: Float[Array, "T K B"] | None


def run_em(task: Task, problem: Problem, max_iter: int, tol: float, bar: Any) -> Run:
    assert isinstance(task.model, HMM)
    numerical = tuple(
        paths[0]
        for paths, block in problem.space.items()
        if getattr(untied(block), "prior", None) is not None
        or not task.model._has_estimate(paths[0], np.asarray(untied(block).free))
    )
    model: Any = problem.model
    zero, begun = working(0), np.zeros((), bool)
    curvature = unknown_curvature(problem.space.only(numerical).size) if numerical else None
    start = State(model, model, zero, working(np.zeros(len(task.model._states))), begun, curvature)
    tiles = () if _needs_weights(numerical) or problem.batch.inputs is not None else task.tiles
    blanks = [np.zeros(batch.steps.real.shape, zero.dtype) for batch in tiles or [problem.batch]]
    # One more pass than iterations: the last only measures the parameters that are returned.
    (state, scales), gains, status = _loop.iterate(
        partial(_step_in_tiles, numerical, tiles) if tiles else _loop.on_device(_step, numerical),
        problem,
        (start, blanks),
        max_iter + 1,
        tol,
        bar,
    )
    if not len(gains):
        task.explain_impossible(problem)
    log_likelihood = float(sum(np.asarray(part).sum(dtype=float) for part in scales))
    objective = -log_likelihood - float(state.log_prior)
    history = objective + np.append(np.cumsum(gains[:1:-1])[::-1], 0)
    return Run(
        task.named(state.model), log_likelihood, history, status, np.asarray(state.occupancy)
    )


def _step(
    numerical: tuple[str, ...], problem: Problem, carry: tuple, tol: Array
) -> tuple[tuple, Array, Array]:
    old, (before,) = carry
    scale, totals = _expect(_needs_weights(numerical), old.proposal, problem.batch, before)
    new, gain, verdict = _update(numerical, problem, old, [totals], tol)
    return (new, [jnp.where(verdict == _loop.DIVERGED, before, scale)]), gain, verdict


def _step_in_tiles(
    numerical: tuple[str, ...],
    tiles: tuple[Batch, ...],
    problem: Problem,
    carry: tuple,
    count: int,
    tol: float,
) -> tuple[tuple, list[float], int]:
    """The same step, with each tile's E-step in a thread."""
    old, before = carry
    results = in_threads(partial(_expect, False, old.proposal), tiles, before)
    new, gain, verdict = _update(numerical, problem, old, [totals for _, totals in results], tol)
    scales = before if int(verdict) == _loop.DIVERGED else [scale for scale, _ in results]
    return (new, scales), [float(gain)], int(verdict)


@partial(jax.jit, static_argnums=0)
def _expect(keep_weights: bool, model: HMM, batch: Batch, before: Array) -> tuple[Array, Totals]:
    chain = model._potentials(batch)
    expected = expectations(chain.lanes()._replace(weights=batch.weights))
    statistics = model._statistics(batch, expected)
    # Step by step, since float32 could not see a small gain in the difference of two totals.
    gain = sum_steps(expected.log_scale - before)
    weights = chain.merged(expected.node) if keep_weights else None
    return expected.log_scale, Totals(gain, statistics.pop("occupancy"), statistics, weights)


@partial(jax.jit, static_argnums=0)
def _update(
    numerical: tuple[str, ...], problem: Problem, old: State, parts: list[Totals], tol: Array
) -> tuple[State, Array, Array]:
    model, totals = old.proposal, jax.tree.map(lambda *sums: sum(sums), *parts)
    log_prior = problem.space.log_prior(values_of(model))
    gain = totals.gain + (log_prior - old.log_prior)
    proposal, curvature = _maximise(numerical, problem, model, totals), old.curvature
    if curvature is not None:
        proposal, curvature = _raise(numerical, problem, proposal, totals, curvature)
    new = State(model, proposal, log_prior, totals.occupancy, jnp.array(True), curvature)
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


def _raise(
    paths: tuple[str, ...], problem: Problem, model: HMM, totals: Totals, curvature: Curvature
) -> tuple[HMM, Curvature]:
    """Raise the expected log-likelihood in the other parameters."""
    space = problem.space.only(paths)

    def loss(u: Array) -> Array:
        values = space.constrain(u)
        score = with_values(model, values)._expected_score(
            totals.statistics, problem.batch, totals.weights
        )
        return -(score + space.log_prior(values)) / problem.size

    u, curvature = climb(loss, space.unconstrain(values_of(model)), curvature)
    return with_values(model, space.constrain(u)), curvature
