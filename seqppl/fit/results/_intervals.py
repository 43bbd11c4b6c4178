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
from seqppl.fit.gradient._objective import Penalty, Vector, loss, penalty_of
from seqppl.fit.results._fingerprint import Fingerprint
from seqppl.fit.results._summary import entries
from seqppl.fit.task._centring import change_between
from seqppl.fit.task._task import Problem, Task, start_of
from seqppl.models._model import Model
from seqppl.parameters._declaration import SHARPNESS, Values
from seqppl.parameters._floors import PSEUDOCOUNT
from seqppl.parameters._paths import values_of
from seqppl.parameters._precision import centred
from seqppl.parameters._space import bounds_of
from seqppl.runtime._arguments import counted, non_negative
from seqppl.runtime._progress import tracked

_MOST = 2000
_STEP = 1e-4
_FLAT = 0.02  # A curvature that leaves a log, a logit or a standardised weight unknown within ±14.


class Setting(NamedTuple):
    """What a fit was of, beside its model.

    If the states were reordered later, `order` has each one's fitted position, by which `fixed`
    and `priors` still go.
    """

    data: Sequences | Fingerprint
    fixed: Mapping[str, Any]
    priors: Mapping[str, Any]
    l1: float = 0
    l2: float = 0
    order: tuple[int, ...] | None = None


def intervals(model: Model, setting: Setting, level: float) -> pd.DataFrame:
    if not 0 < non_negative("level", level) < 1:
        raise ValueError(f"level must be between 0 and 1, as 0.95 is. Got {level}.")
    if setting.l1:
        raise ValueError("A fit under l1 has corners, and no standard errors. Use l2 or fit_nuts.")
    with jax.enable_x64():
        task = Task(
            model, setting.data, setting.fixed, setting.priors, 0, penalties=(0, setting.l2)
        )
        problem = task.first
        if problem.space.size > _MOST:
            raise ValueError(
                f"The fit has {counted(problem.space.size, 'free parameter')}, and standard errors "
                f"are for up to {_MOST:,}."
            )
        penalty, u = penalty_of(problem, 0, setting.l2), np.asarray(start_of(problem))
        slopes, changes = [], []
        for step in tracked(_STEP * np.eye(len(u)), "Curvature"):
            after, before = (jax.device_get(_probe(problem, penalty, u + x)) for x in (step, -step))
            slopes.append((after[0] - before[0]) * task.size / (2 * _STEP))
            change = change_between(task.model, before[1], after[1])
            changes.append(np.concatenate([np.ravel(change[p]) for p in task.declared]))
    curvatures, directions = np.linalg.eigh((np.array(slopes) + np.transpose(slopes)) / 2)
    loads = (np.transpose(changes) @ directions / (2 * _STEP)) ** 2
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
            unknown | _has_twins(model),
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


@jax.jit
def _probe(problem: Problem, penalty: Penalty, u: Vector) -> tuple[Float[Array, " n"], Values]:
    grad, (model, _) = jax.grad(loss, 2, has_aux=True)(problem, penalty, u)
    return grad, values_of(model)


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
        bounded = np.where(np.isfinite(upper), between, lower + above * np.exp(change / above))
    return np.where(np.isfinite(lower), bounded, value + change)


def _has_twins(model: Model) -> bool:
    """Two states that emit alike can share their steps in any way, whatever the curvature says."""
    own = [
        x.reshape(len(x), -1)
        for path, x in centred(model, values_of(model)).items()
        if path.startswith("emission.")
    ]
    if not own:
        return False
    rows = np.hstack(own)
    return bool(np.triu(np.isclose(rows[:, None], rows, 1e-5, 1e-30).all(2), 1).any())
