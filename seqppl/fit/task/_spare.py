"""Models that are meant to leave some states unused: the price of a state, and their order."""

import math

import numpy as np
from jaxtyping import Bool

from seqppl.fit.task._axes import axes_of
from seqppl.fit.task._sorting import Sorting
from seqppl.fit.task._task import Task
from seqppl.parameters._blocks import untied
from seqppl.parameters._declaration import STATE_AXES

LEAST_STEPS = 1.5  # A state that explains fewer is spare, for any state may meet one step.


def price_of_states(task: Task, used: Bool[np.ndarray, " K"]) -> float:
    """BIC's, in nats, for the free parameters of the states that are used.

    A mode ignores how narrow it is, so by the objective alone a further state nearly always pays.
    """
    count = int(used.sum() * (used.sum() - 1))  # The transitions, in place of what is auxiliary.
    for (path, *_), block in task.first.space.items():
        own, shape = task.declared[path], untied(block).start.shape
        free = np.isin(np.arange(math.prod(shape)), block.index).reshape(shape)
        places = zip(axes_of(path, own, free.ndim), np.indices(free.shape), strict=True)
        flags = [used[x] for axis, x in [*places][own.tied :] if axis in STATE_AXES]
        count += 0 if own.auxiliary else int(np.all([free, *flags], 0).sum())
    return count * math.log(task.size) / 2


def spare_last(sorting: Sorting, used: Bool[np.ndarray, " K"]) -> Sorting:
    order = sorting.order[np.argsort(~used[sorting.order], kind="stable")]
    return Sorting(order, f"{sorting.sorted_by}, with the spare ones last")
