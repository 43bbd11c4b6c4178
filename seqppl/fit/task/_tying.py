"""A fit's ties: checked against its model, and what they mean for the order of the states."""

from collections.abc import Mapping
from itertools import permutations
from typing import Any

import numpy as np
from scipy.sparse import issparse

from seqppl.fit.task._symmetry import generators
from seqppl.models._model import Model
from seqppl.models._states import Order
from seqppl.parameters._declaration import SUCCESSOR, Parameter, Values
from seqppl.parameters._fixed import Masks
from seqppl.parameters._paths import permuted, values_of
from seqppl.parameters._precision import centred
from seqppl.parameters._ties import Groups, Ties, tie_labels
from seqppl.transitions._successors import Successors

_MOST_PERMUTED = 6  # Every order of so many states is tried.


def labels_for(model: Model, tied: Any) -> Groups:
    """The argument `tied`. For compact transitions, a sparse matrix goes by state."""
    declared, table = model.declarations() if tied else {}, getattr(model, "successors", None)
    if isinstance(tied, Mapping) and table is not None:
        compact = [p for p, x in declared.items() if SUCCESSOR in x.axes and issparse(tied.get(p))]
        tied = {**tied, **{p: Successors(table).rows_of(f"tied[{p!r}]", tied[p]) for p in compact}}
    return tie_labels(tied, declared)


def held_masks(fixed: Masks, labels: Groups, given: Values) -> Masks:
    """The entries that are fixed or tied, as far as that is known before the shapes are."""
    masks = dict(fixed)
    for path, own in labels.items():
        shape = np.shape(given[path])
        tied = own > 0 if own.shape == shape else np.full(shape, own.any())
        masks |= {path: tied | fixed.get(path, False)} if tied.any() else {}
    return masks


def ties_at_origins(model: Model, groups: Groups) -> Ties:
    """Refuses entries that the origins move by more than a constant."""
    rng, values = np.random.default_rng(0), values_of(model)
    shifts = centred(model, {path: np.zeros(x.shape) for path, x in values.items()})
    other = {path: rng.random(x.shape) for path, x in values.items()}
    moved = centred(model, other)
    for path, own in groups.items():
        if not np.allclose((moved[path] - other[path])[own > 0], shifts[path][own > 0], 1e-9, 1e-6):
            raise ValueError(
                f"{path!r} cannot be tied while the inputs lie so far from 0. Centre them."
            )
    return Ties(groups, {path: shifts[path] for path in groups if shifts[path].any()})


def keeps_ties(groups: Groups, declared: Mapping[str, Parameter], order: Order) -> bool:
    """Whether the same entries are tied, and the same unused, with the states in `order`."""
    if not groups:
        return True
    unused = {p: False if declared[p].unused is None else declared[p].unused for p in groups}
    marks = {path: np.where(unused[path], -1, x) for path, x in groups.items()}
    before = np.concatenate(list(marks.values()), None)
    after = np.concatenate([permuted(x, declared[p].axes, order) for p, x in marks.items()], None)
    pairs = np.unique(before * (before.max() + 2) + after)
    return bool((np.sign(before) == np.sign(after)).all()) and len(pairs) == len(np.unique(before))


def orders_keeping(
    groups: Groups, declared: Mapping[str, Parameter], states: int
) -> list[Order] | None:
    """The orders of the states that keep the ties, other than the present one. None is all."""
    if all(keeps_ties(groups, declared, order) for order in generators(states)):
        return None
    if states > _MOST_PERMUTED:
        return []
    orders = [*map(np.array, permutations(range(states)))][1:]
    return [order for order in orders if keeps_ties(groups, declared, order)]


def nearest_order(wanted: Order, orders: list[Order]) -> Order:
    """Of `orders` and the present one, that which puts the states earliest in `wanted` first."""
    rank = wanted.argsort()
    return min([np.arange(len(wanted)), *orders], key=lambda order: rank[order].tolist())
