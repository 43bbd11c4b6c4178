"""Undo label switching in a mixture, among its components and within each, or warn of it."""

from functools import partial

import numpy as np
from jaxtyping import Float, Int

from seqppl.fit.bayes._draws import Draws
from seqppl.fit.bayes._label_switching import alignment, assignments
from seqppl.fit.task._components import Components
from seqppl.fit.task._task import Task
from seqppl.runtime._arguments import listing

_PROBED = 32
_OFTEN = 0.05
_APART = 2  # Swapped components claim each other's steps at least so many times as much.


def aligned_components(task: Task, draws: Draws, pivot: int) -> Draws:
    """As `aligned` does, but only by the orders that leave the mixture the same model."""
    components = task.components
    assert components is not None
    if not components.sortable and len(set(components.kinds)) == len(components.kinds):
        return draws
    chains, assign = draws.fitted().chains(task.data), partial(_allowed_orders, components)
    return draws.reordered(alignment(chains, np.arange(draws.count), pivot, assign))


def _allowed_orders(
    components: Components, overlaps: Float[np.ndarray, "D K K"]
) -> Int[np.ndarray, "D K"]:
    """Match the components by how well their states could agree, and then match the states."""
    spans, kinds, count = components.spans, components.kinds, len(overlaps)
    sortable = {c for group in components.sortable for c in group}
    scores = np.full((count, len(spans), len(spans)), -np.inf)
    for c, source in zip(*np.nonzero(kinds[:, None] == kinds), strict=True):
        block = overlaps[:, spans[c], spans[source]]
        if c in sortable:
            block = np.take_along_axis(block, assignments(block)[:, None], 2)
        scores[:, c, source] = block.trace(0, 1, 2)
    firsts = np.array([span.start for span in spans])[assignments(scores)]
    orders = [firsts[:, [c]] + np.arange(span.stop - span.start) for c, span in enumerate(spans)]
    for group in components.sortable:
        blocks = (np.take_along_axis(overlaps[:, spans[c]], orders[c][:, None], 2) for c in group)
        inner = assignments(sum(blocks))  # type: ignore[arg-type]
        for c in group:
            orders[c] = np.take_along_axis(orders[c], inner, 1)
    return np.hstack(orders)


def switching_notes(task: Task, draws: Draws) -> list[str]:
    """Of states that have changed places in some draws, and that no relabelling could put back."""
    count = min(draws.count, _PROBED)
    picked, swapped = np.arange(count) * draws.count // count, []

    def assign(overlaps: Float[np.ndarray, "D K K"]) -> Int[np.ndarray, "D K"]:
        orders = assignments(overlaps)
        gained = np.take_along_axis(overlaps, orders[..., None], 2)[..., 0]
        swapped.append(gained > _APART * overlaps.diagonal(0, 1, 2) + 1)
        return orders

    alignment(draws.fitted().chains(task.data), picked, 0, assign)
    share = swapped[-1].any(1).mean()
    if share < _OFTEN:
        return []
    names = [draws.model.state_names[k] for k in np.flatnonzero(swapped[-1].any(0))]
    return [
        f"The states {listing(names)} change places from one draw to another, in a way that no "
        "relabelling can undo, so their means and the membership mix different things. The chains "
        "may have found different optima. Start them from a point fit's model, or use fewer "
        "components."
    ]
