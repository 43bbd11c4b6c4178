"""The number of parameters that AIC and BIC count."""

import numpy as np
from jaxtyping import Bool

from seqppl.data._design import null_directions
from seqppl.data._moments import Moments
from seqppl.fit.task._task import Task
from seqppl.models.tagging._feature_origin import PATHS
from seqppl.models.tagging._tagger import Tagger
from seqppl.parameters._blocks import untied


def identified(task: Task) -> int:
    """The free parameters, less the weights of inputs that are constant or follow from others."""
    space = task.first.space
    free = {paths[0]: np.asarray(untied(block).free) for paths, block in space.items()}
    count, model = space.size, task.named(task.first.model)
    if isinstance(model, Tagger):
        return count - _of_constant_features(model, task, free)
    for path, declared in model.declarations(task.data).items():
        if (basis := declared.basis) and basis.moments is not None and path in free:
            intercepts = free.get(basis.intercept or basis.probabilities or "")
            count -= _redundant(basis.moments(), free[path], intercepts)
    return count


def _of_constant_features(model: Tagger, task: Task, free: dict[str, np.ndarray]) -> int:
    """A tagger's intercept is its chain. If that is fixed, one constant stands in for it."""
    count, linears = 0, (model._nodes, model._edges)
    for path, linear, columns in zip(PATHS, linears, model._columns(task.data), strict=True):
        constant = columns.sd == 0
        if any(name in task.fixed for name in PATHS[path]):
            constant[np.flatnonzero(constant & (columns.centre != 0))[:1]] = False
        count += int(
            (np.isin(linear.cells[0], columns.features[constant]) & free.get(path, 0)).sum()
        )
    return count


def _redundant(
    inputs: Moments,
    weights: Bool[np.ndarray, "K *D F"],
    intercepts: Bool[np.ndarray, "#K *D"] | None,
) -> int:
    """The masks mark free entries. That of a tied parameter has one state.

    A constant input is of use where it stands in for an intercept that is fixed or tied.
    """
    masks, which = np.unique(weights.reshape(-1, weights.shape[-1]), axis=0, return_inverse=True)
    each = np.array([null_directions(inputs, mask) for mask in masks])[which.ravel()]
    nulls, levels = each.T.reshape(2, *weights.shape[:-1])
    count = nulls.sum() - levels.sum()
    if intercepts is not None:
        repeats = intercepts & (levels > 0)
        count += (repeats if len(intercepts) == len(weights) else repeats.all(0)).sum()
    return int(count)
