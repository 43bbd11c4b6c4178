"""The states of a fit that have collapsed onto a point."""

import numpy as np
from jaxtyping import Bool

from seqppl.fit.task._axes import any_by_state, axes_of, may_emit
from seqppl.fit.task._state_order import StateOrder
from seqppl.models._model import Model
from seqppl.parameters._paths import values_of


def collapsed_states(task: StateOrder, model: Model) -> Bool[np.ndarray, " K"]:
    """Those with a scale at its floor, or a concentration above its ceiling."""
    values, blocks = values_of(model), {paths[0]: x for paths, x in task.first.space.items()}
    collapsed = np.zeros(len(model.state_names), bool)
    for path, own in task.declared.items():
        if not may_emit(own):
            continue
        value = np.asarray(values[path])
        flags = [] if own.ceiling is None else [value > own.ceiling]
        if path in blocks and own.floor is not None and not own.is_probability:
            flags.append(blocks[path].at_floor(value))
        if (basis := own.basis) and basis.limits and basis.intercept and basis.moments:
            level = values[basis.intercept] + value @ basis.moments().mean
            flags.append((level != np.clip(level, *basis.limits))[..., None])
        axes, span = axes_of(path, own, value.ndim), slice(None)
        if task.components:
            axes, span = task.components.within_component(path, axes)
        for x in flags:
            collapsed[span] |= any_by_state(x, axes, len(collapsed[span]))
    return collapsed
