"""Before a run of EM: find which parameters have a closed form, and how to pass over the data."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from jax.tree_util import register_static
from jaxtyping import Bool
from numpyro.distributions import constraints

from seqppl.fit._loop import BRIEF_FIT
from seqppl.fit._objective import require_gradient
from seqppl.fit.em._steps import Plan, closed_forms, expected_sums
from seqppl.fit.task._data_parts import Parts
from seqppl.fit.task._problem import Problem
from seqppl.fit.task._task import Task
from seqppl.models._batch import Batch
from seqppl.models._model import Model
from seqppl.parameters._blocks import untied
from seqppl.parameters._declaration import Parameter
from seqppl.parameters._joint import joint_parts
from seqppl.parameters._paths import values_of
from seqppl.runtime._arguments import listing
from seqppl.runtime._compiled import compiled

# The transitions' parameters enter a stationary start and the stop too, so these go together.
_TRANSITIONS = ("start", "edge", "stop")


def plan_of(task: Task, problem: Problem) -> tuple[list[Plan], Parts | None, Problem]:
    """The plans to try in turn, the data's parts if they are to be used, and the problem for them.

    Where there are parts, the problem's batch is one of them, for what depends on no data.
    """
    parts, whole = task.parts, problem
    problem = problem._replace(batch=parts.example()) if parts else task.folded(problem)
    outputs = _outputs(problem.model, problem.batch)
    tied = {path for paths in problem.space.ties() for path in paths}
    tied |= {path for _, paths in joint_parts(task.model) for path in paths.values()}
    tied |= set(problem.roughness or ())
    numerical = [
        paths
        for paths, block in problem.space.items()
        if getattr(untied(block), "prior", None) is not None
        or paths[0] in tied  # A closed form knows nothing of ties, or of a joint prior.
        # A Dirichlet prior adds to counts, and a user's `m_step` may return probabilities.
        or paths[0] in task.priors.keys() & (task.custom_paths or ())
        or not set(paths) <= set(outputs.closed_forms)
        or not _allows_fixing(task.declared[paths[0]], np.asarray(untied(block).free))
    ]
    require_gradient(task, whole, [paths[0] for paths in numerical])
    known = not task.model.writes_chain  # A user's `chain` may use any parameter anywhere.
    entered = {task.declared[p].potential if known else None for paths in numerical for p in paths}
    potentials = ("node",) * bool(entered & {"node", None})
    potentials += _TRANSITIONS * bool(entered - {"node"})
    by_step = any(kind in outputs.by_step for kind in potentials)
    if by_step and parts and not task.chunked:
        # One batch can keep its counts for all the steps of L-BFGS, which is quicker than tiles.
        parts, problem = None, task.folded(whole)
    paths, recount = tuple(paths[0] for paths in numerical), by_step and parts is not None
    # Most fits never need the kernel in log space, and so need not wait for it to compile.
    return [Plan(paths, potentials, recount, x) for x in (True, False)], parts, problem


@register_static
@dataclass(frozen=True)
class _Outputs:
    """The paths that have a closed form, and the potentials whose counts vary by step."""

    closed_forms: tuple[str, ...]
    by_step: tuple[str, ...]


@partial(compiled, brief_below=BRIEF_FIT)
def _outputs(model: Model, batch: Batch) -> _Outputs:
    """Only shapes matter, so nothing is computed. The run reuses the traces of both functions."""
    _, sums = expected_sums(True, model, batch)
    estimates, values = closed_forms(model, sums.statistics, model), values_of(model)
    method = f"{type(model).__name__}.m_step"
    if not isinstance(estimates, dict):
        raise TypeError(f"{method} must return a dict by path, got {type(estimates).__name__}.")
    for path, estimate in estimates.items():
        if path not in values:
            raise ValueError(f"{method} names {path!r}, but the parameters are {listing(values)}.")
        if np.shape(estimate) != values[path].shape:
            raise ValueError(
                f"{method} must give {path!r} the shape {values[path].shape}, "
                f"got {np.shape(estimate)}."
            )
    return _Outputs(tuple(estimates), tuple(k for k, n in sums.counts.items() if n.ndim >= 3))


def _allows_fixing(declared: Parameter, free: Bool[np.ndarray, "*shape"]) -> bool:
    """Whether the closed form is still the best value when only the `free` entries may move."""
    if declared.separable is True or declared.constraint is constraints.simplex:
        return True
    coupled = tuple(set(range(free.ndim)) - set(declared.separable or ()))
    return bool((free.all(coupled) == free.any(coupled)).all())
