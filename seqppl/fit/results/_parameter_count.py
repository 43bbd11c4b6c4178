"""The number of parameters that AIC and BIC count."""

import numpy as np
from jaxtyping import Bool, Int

from seqppl.data._design import null_directions, varying_directions
from seqppl.data._moments import Moments
from seqppl.fit.task._task import Task
from seqppl.parameters._blocks import untied
from seqppl.parameters._ties import Groups


def parameter_count(task: Task) -> int:
    """The free parameters, less the weights of inputs that are constant or follow from others."""
    space = task.first.space
    free = {paths[0]: np.asarray(untied(block).free) for paths, block in space.items()}
    count, ties = space.size, task.ties.groups
    redundant = {}
    for path, mask in free.items():
        declared = task.declared[path]
        if declared.redundant is not None:
            redundant[path] = declared.redundant({*task.fixed, *ties})
            count -= int((redundant[path] & mask & (ties.get(path, 0) == 0)).sum())
        if (basis := declared.basis) and basis.moments is not None:
            level = basis.intercept or basis.probabilities or ""
            if path in ties or level in ties:
                count -= _collinear_with_ties(basis.moments(), free, ties, path, level)
            else:
                count -= _collinear(basis.moments(), mask, free.get(level))
    # A shared value is of use if any of its entries is.
    every = {label for x in ties.values() for label in x[x > 0].tolist()}
    for path, labels in ties.items():
        every -= set(labels[~np.broadcast_to(redundant.get(path, False), labels.shape)].tolist())
    return count - len(every)


def _collinear_with_ties(
    inputs: Moments, free: dict[str, np.ndarray], ties: Groups, weight: str, level: str
) -> int:
    """The directions of one regression's free and shared values that change no prediction."""
    directions = varying_directions(inputs)
    if len(directions) == len(inputs.mean):
        return 0
    elsewhere = [x.ravel() for path, x in ties.items() if path not in (weight, level)]
    known = np.concatenate([[0], *elsewhere])  # Other parameters tell what these values are.

    def unknowns(path: str, first: int) -> Int[np.ndarray, "*shape"]:
        """Ties keep their labels, free entries get negative ones, and the rest 0."""
        mask = free.get(path, np.zeros((), bool))
        labels = ties.get(path, np.zeros(mask.shape, int))
        own = -(first + np.arange(mask.size).reshape(mask.shape)) * mask
        return np.where(labels == 0, own, labels * ~np.isin(labels, known))

    weights = unknowns(weight, 1)
    levels = unknowns(level, 1 + weights.size)[..., None]
    rows = np.broadcast_shapes(levels.shape[:-1], weights.shape[:-1])
    both = [np.broadcast_to(x, (*rows, x.shape[-1])) for x in (levels, weights)]
    lines = np.concatenate(both, -1).reshape(-1, 1 + len(inputs.mean))
    effects = np.vstack([np.append(1, inputs.mean), np.pad(directions, ((0, 0), (1, 0)))])
    matrix = np.array([((lines == x) @ effects.T).ravel() for x in np.unique(lines) if x])
    if not len(matrix):
        return 0
    matrix = matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(1e-300)
    return len(matrix) - int(np.linalg.matrix_rank(matrix, 1e-7))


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
