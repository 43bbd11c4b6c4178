"""The curvature of a point fit's objective at its optimum, and the scores of its sequences."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from numpyro.distributions import constraints

from seqppl.data._sequences import Sequences
from seqppl.fit._lbfgs import Vector
from seqppl.fit._loop import BRIEF_FIT
from seqppl.fit._objective import Penalty, loss, penalty_of, regulariser
from seqppl.fit.results._fingerprint import Fingerprint
from seqppl.fit.task._centring import change_between, in_user_units
from seqppl.fit.task._penalties import Smoothing
from seqppl.fit.task._problem import Problem, node_potentials, start_of
from seqppl.fit.task._task import Task
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import values_of
from seqppl.runtime._arguments import counted, warn, within_memory
from seqppl.runtime._compiled import compiled
from seqppl.runtime._progress import tracked

MOST_PARAMETERS = 2000
_STEP = 1e-4
_NOISE = 1e-7  # A curvature that rounding alone could give.
_FLAT = 0.02  # A curvature that leaves a log, a logit or a standardised weight unknown within ±14.
_FEWEST_SEQUENCES, _ENOUGH_SEQUENCES = 10, 30


class FitArguments(NamedTuple):
    """What a fitter was given beside the model, which standard errors need again.

    If the states were reordered later, `order` has each one's fitted position, by which
    `fixed`, `tied`, `priors` and `smoothing` still go. That has the lambdas that the fit ended at.
    """

    data: Sequences | Fingerprint
    fixed: Mapping[str, Any]
    priors: Mapping[str, Any]
    l1: float = 0
    l2: float = 0
    order: tuple[int, ...] | None = None
    tied: Mapping[str, Any] | None = None
    smoothing: Smoothing | None = None


class _WholeTask(Task):
    compacts = False  # The tables have a row for every entry of the user's parameters.


@dataclass(frozen=True, eq=False)
class Curvature:
    """The Hessian of the whole objective, penalties and priors included, in float64.

    It is over the n unconstrained coordinates, each multiplied by its one of `units`, and is kept
    as its eigenvalues, `curvatures`, and eigenvectors, `directions`. `jacobian` leads from those
    coordinates to the E entries of the parameters. `twins` says that two states emit alike.
    """

    task: Task
    penalty: Penalty
    optimum: Float[np.ndarray, " n"]
    units: Float[np.ndarray, " n"]
    curvatures: Float[np.ndarray, " n"]
    directions: Float[np.ndarray, "n n"]
    jacobian: Float[np.ndarray, "E n"]
    twins: bool

    @property
    def flat(self) -> Bool[np.ndarray, " n"]:
        """The directions of which the data says next to nothing."""
        return self.curvatures < _FLAT

    def inverse_root(self) -> Float[np.ndarray, "n n"]:
        """The symmetric square root of the inverse Hessian, which is 0 in the flat directions."""
        kept = self.directions[:, ~self.flat]
        return kept / np.sqrt(self.curvatures[~self.flat]) @ kept.T

    def sandwich_root(self) -> Float[np.ndarray, "n n"]:
        """The same of H⁻¹ (S + R) H⁻¹, where S is the variance of the sum of the sequences' scores.

        R is the curvature of any penalties and priors. With it, this tends to the inverse Hessian
        wherever the model is right.
        """
        data = self.task.data
        weights = np.ones(len(data)) if data._weights is None else np.asarray(data._weights, float)
        weights = weights * (data.lengths > 0)
        _require_sequences(int(np.count_nonzero(weights)))
        scores, penalties = self._scores()
        scores = np.where(weights > 0, scores, 0)
        scores -= (scores @ weights / weights.sum())[:, None]
        count = max(weights.sum(), np.count_nonzero(weights))
        middle = (scores * weights) @ scores.T * count / (count - 1) + penalties
        inverse = self.inverse_root() @ self.inverse_root()
        spectrum, axes = np.linalg.eigh(inverse @ middle @ inverse)
        kept = self.directions[:, ~self.flat]
        axes = kept @ (kept.T @ axes)  # Rounding would otherwise leak into the flat directions.
        return axes * np.sqrt(spectrum.clip(0)) @ axes.T

    def values_at(self, offsets: Float[np.ndarray, "D n"]) -> Values:
        """The parameters, `[D, ...]` in the user's units, at these offsets from the optimum."""
        within_memory(f"{len(offsets):,} draws", 4 * len(offsets) * len(self.jacobian))
        task, points = self.task, self.optimum + offsets * self.units
        with jax.enable_x64():
            values = jax.device_get(_values_at(task.first._replace(batch=None), points))  # type: ignore[arg-type]
            return in_user_units(task.model, values, task.fixed)

    def _scores(self) -> tuple[Float[np.ndarray, "n S"], Float[np.ndarray, "n n"]]:
        """The slopes of each sequence's log-likelihood, and the Hessian of the regulariser."""
        layout, scores, penalties = self.task.data.layout, [], []
        within_memory("Sandwich errors", 4 * len(layout.lengths) * len(self.optimum))
        with jax.enable_x64():
            terms = partial(_terms, self.task.first, self.penalty)
            for step in tracked(_STEP * np.eye(len(self.optimum)), "Scores"):
                after, before = (jax.device_get(terms(self.optimum + x)) for x in (step, -step))
                with np.errstate(invalid="ignore"):  # A sequence of weight 0 may be impossible.
                    change = layout.unpack(after[0] - before[0])
                scores.append(np.bincount(layout.sequence, change, len(layout.lengths)))
                penalties.append(after[1] - before[1])
        slopes = self.units[:, None] / (2 * _STEP)
        hessian = np.array(penalties) * slopes * self.units
        return np.array(scores) * slopes, (hessian + hessian.T) / 2


def curvature_of(model: Model, arguments: FitArguments) -> Curvature:
    """By central differences of the gradient. `arguments` holds the data itself."""
    if arguments.l1:
        raise ValueError("A fit under l1 has corners, and no standard errors. Use l2 or fit_nuts.")
    with jax.enable_x64():
        asked = arguments.data, arguments.fixed, arguments.priors
        given = arguments.tied, arguments.smoothing
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # The fit has warned.
            task = _WholeTask(model, *asked, 0, False, False, (0, arguments.l2), *given)
        problem = task.first
        if problem.space.size > MOST_PARAMETERS:
            raise ValueError(
                f"The fit has {counted(problem.space.size, 'free parameter')}, and standard errors "
                f"are for up to {MOST_PARAMETERS:,}."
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
    spectrum = np.linalg.eigh(hessian * np.outer(units, units))
    jacobian = np.transpose(changes) * units / (2 * _STEP)
    return Curvature(task, penalty, u, units, *spectrum, jacobian, twins)


@partial(compiled, brief_below=BRIEF_FIT)
def _probe(problem: Problem, penalty: Penalty, u: Vector) -> tuple[Float[Array, " n"], Values]:
    grad, (model, _) = jax.grad(loss, 2, has_aux=True)(problem, penalty, u)
    return grad, values_of(model)


@compiled
def _terms(problem: Problem, penalty: Penalty, u: Vector) -> tuple[Float[Array, "T B"], Vector]:
    slopes = jax.grad(lambda u: regulariser(problem, penalty, problem.at(u)))(u)
    return problem.at(u).step_log_probs(problem.batch), slopes


@partial(compiled, brief_below=2**16)
def _values_at(problem: Problem, points: Float[Array, "D n"]) -> Values:
    return jax.vmap(lambda u: values_of(problem.at(u)))(points)


def _require_sequences(count: int) -> None:
    if count < _FEWEST_SEQUENCES:
        raise ValueError(
            f"Sandwich errors measure how the sequences differ, which takes {_FEWEST_SEQUENCES} or "
            f'more, and the data has {count}. Use errors="hessian", or sp.bootstrap.'
        )
    if count < _ENOUGH_SEQUENCES:
        warn(
            f"Sandwich errors from only {count} sequences are noisy, and tend to be too small. "
            f"They want {_ENOUGH_SEQUENCES} or more."
        )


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


def _has_twins(problem: Problem) -> bool:
    """Two states that emit alike can share their steps in any way, whatever the curvature says."""
    node = np.asarray(node_potentials(problem.model, problem.batch)).transpose(1, 0, 2)
    node = node[:, np.asarray(problem.batch.steps.real)]
    emits = bool(node.any())  # A user's model may score the observations on its edges.
    return emits and any(
        np.isclose(node[:k], node[k], 1e-5, 1e-3).all(1).any() for k in range(1, len(node))
    )
