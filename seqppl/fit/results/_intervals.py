"""Standard errors and intervals of a point fit, from the curvature of its objective."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from numpyro.distributions import constraints
from scipy.special import expit, logit, ndtri

from seqppl.data._sequences import Sequences
from seqppl.fit._lbfgs import Vector
from seqppl.fit._objective import Penalty, loss, penalty_of
from seqppl.fit.results._entries import entries
from seqppl.fit.results._fingerprint import Fingerprint
from seqppl.fit.task._centring import change_between
from seqppl.fit.task._problem import Problem, node_potentials, start_of
from seqppl.fit.task._task import Task
from seqppl.models._model import Model
from seqppl.parameters._declaration import SHARPNESS, Values
from seqppl.parameters._floors import PSEUDOCOUNT
from seqppl.parameters._paths import values_of
from seqppl.parameters._space import bounds_of
from seqppl.runtime._arguments import counted, non_negative
from seqppl.runtime._compiled import compiled
from seqppl.runtime._progress import tracked

_MOST = 2000
_STEP = 1e-4
_NOISE = 1e-7  # A curvature that rounding alone could give.
_FLAT = 0.02  # A curvature that leaves a log, a logit or a standardised weight unknown within ±14.


class FitArguments(NamedTuple):
    """What a fitter was given beside the model, which standard errors need again.

    If the states were reordered later, `order` has each one's fitted position, by which
    `fixed`, `tied` and `priors` still go.
    """

    data: Sequences | Fingerprint
    fixed: Mapping[str, Any]
    priors: Mapping[str, Any]
    l1: float = 0
    l2: float = 0
    order: tuple[int, ...] | None = None
    tied: Mapping[str, Any] | None = None


class _WholeTask(Task):
    compacts = False  # The table has a row for every entry of the user's parameters.


def intervals(model: Model, arguments: FitArguments, level: float) -> pd.DataFrame:
    if not 0 < non_negative("level", level) < 1:
        raise ValueError(f"level must be between 0 and 1, as 0.95 is. Got {level}.")
    if arguments.l1:
        raise ValueError("A fit under l1 has corners, and no standard errors. Use l2 or fit_nuts.")
    with jax.enable_x64():
        asked = arguments.data, arguments.fixed, arguments.priors
        task = _WholeTask(model, *asked, 0, penalties=(0, arguments.l2), tied=arguments.tied)
        problem = task.first
        if problem.space.size > _MOST:
            raise ValueError(
                f"The fit has {counted(problem.space.size, 'free parameter')}, and standard errors "
                f"are for up to {_MOST:,}."
            )
        penalty, u = penalty_of(problem, 0, arguments.l2), np.asarray(start_of(problem))
        slopes, changes = [], []
        for step in tracked(_STEP * np.eye(len(u)), "Curvature"):
            after, before = (jax.device_get(_probe(problem, penalty, u + x)) for x in (step, -step))
            slopes.append((after[0] - before[0]) * task.size / (2 * _STEP))
            change = change_between(task.model, before[1], after[1])
            changes.append(np.concatenate([np.ravel(change[p]) for p in task.declared]))
        twins = not model.conditional and _has_twins(problem)
    hessian = (np.array(slopes) + np.transpose(slopes)) / 2
    units = _units(task, hessian.diagonal())
    curvatures, directions = np.linalg.eigh(hessian * np.outer(units, units))
    loads = (np.transpose(changes) * units @ directions / (2 * _STEP)) ** 2
    flat = curvatures < _FLAT
    variance = loads[:, ~flat] @ (1 / curvatures[~flat])
    unknown = loads[:, flat] @ (1 / curvatures[flat].clip(1e-8)) > variance
    values = values_of(model)
    estimate = entries(model, values)
    value, (lower, upper) = estimate.to_numpy(float), _bounds(task, values)
    held = np.concatenate(
        [np.ravel(task.fixed.get(p, np.zeros(x.shape, bool))) for p, x in values.items()]
    )
    # A probability that the data would put at 0 or 1 stops at its floor.
    still, at_bound = ~loads.any(1), np.minimum(value - lower, upper - value) < 5 * PSEUDOCOUNT
    near_bound = at_bound & (np.isfinite(upper) | (value <= lower))
    note = np.select(
        [
            held,
            (still | unknown | (variance < 1e-12)) & near_bound,
            still,
            unknown | twins,
        ],
        ["fixed", "on its bound", "fixed", "not identified"],
        "",
    )
    error = np.where(note == "", np.sqrt(variance), np.nan)
    low, high = (
        _moved(value, z * error, lower, upper) for z in ndtri([(1 - level) / 2, (1 + level) / 2])
    )
    return pd.DataFrame(
        {"estimate": estimate, "standard_error": error, "lower": low, "upper": high, "note": note}
    )


@compiled
def _probe(problem: Problem, penalty: Penalty, u: Vector) -> tuple[Float[Array, " n"], Values]:
    grad, (model, _) = jax.grad(loss, 2, has_aux=True)(problem, penalty, u)
    return grad, values_of(model)


def _units(task: Task, curvatures: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Factors that standardise the coordinates, so that a large unit does not pass for flatness.

    Only a user's real parameter with no declared `scale` needs one.
    """
    unscaled = [
        np.full(count, own.scale is None and own.constraint is constraints.real)
        & (path in (task.custom_paths or ()))
        for path, count in task.first.space.owners()
        for own in [task.declared[path]]
    ]
    enlarged = np.concatenate(unscaled) & (curvatures > _NOISE)
    return np.sqrt(task.size / np.where(enlarged, np.minimum(curvatures, task.size), task.size))


def _bounds(task: Task, values: Values) -> np.ndarray:
    bounds = []
    for path, value in values.items():
        support = task.declared[path].constraint
        support = {
            id(constraints.simplex): constraints.unit_interval,
            id(SHARPNESS): constraints.positive,
        }.get(id(support), support)
        lower, upper = bounds_of(support, value.shape)
        if support is constraints.positive_definite:
            lower = np.where(np.eye(value.shape[-1], dtype=bool), 0, lower)
        bounds.append([lower.ravel(), upper.ravel()])
    return np.hstack(bounds)


def _moved(
    value: np.ndarray, change: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Along the log or the logit of a bounded value, so that it stays within its bounds."""
    with np.errstate(all="ignore"):
        above, width = value - lower, upper - lower
        share = above / width
        between = lower + width * expit(logit(share) + change / (above * (1 - share)))
        ends = [np.isfinite(lower) & np.isfinite(upper), np.isfinite(lower), np.isfinite(upper)]
        moved = [
            between,
            lower + above * np.exp(change / above),
            upper - (upper - value) * np.exp(change / (value - upper)),
        ]
    return np.select(ends, moved, value + change)


def _has_twins(problem: Problem) -> bool:
    """Two states that emit alike can share their steps in any way, whatever the curvature says."""
    node = np.asarray(node_potentials(problem.model, problem.batch)).transpose(1, 0, 2)
    node = node[:, np.asarray(problem.batch.steps.real)]
    emits = bool(node.any())  # A user's model may score the observations on its edges.
    return emits and any(
        np.isclose(node[:k], node[k], 1e-5, 1e-3).all(1).any() for k in range(1, len(node))
    )
