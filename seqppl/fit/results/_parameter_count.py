"""The number of parameters that AIC and BIC count."""

import numpy as np
from jaxtyping import Bool

from seqppl.data._design import null_directions
from seqppl.data._moments import Moments
from seqppl.fit.task._task import Task
from seqppl.parameters._blocks import untied


def parameter_count(task: Task) -> int:
    """The free parameters, less the weights of inputs that are constant or follow from others."""
    space = task.first.space
    free = {paths[0]: np.asarray(untied(block).free) for paths, block in space.items()}
    count = space.size
    for path, mask in free.items():
        declared = task.declared[path]
        if declared.redundant is not None:
            count -= int((declared.redundant(task.fixed) & mask).sum())
        if (basis := declared.basis) and basis.moments is not None:
            intercepts = free.get(basis.intercept or basis.probabilities or "")
            count -= _collinear(basis.moments(), mask, intercepts)
    return count


def _collinear(
    inputs: Moments,
    weights: Bool[np.ndarray, "K *D F"],
    intercepts: Bool[np.ndarray, "#K *D"] | None,
) -> int:
    """The free weights that add nothing. The masks mark free entries; a tied one has one state.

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
