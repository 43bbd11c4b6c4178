"""EM's state in a checkpoint of format 1 or 2, whose leaves have no names and another order.

They were those of the model and of its proposal, then the log prior, the occupancy and whether the
run had begun. Eight of L-BFGS followed, if some parameter had no closed form, and then three more.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from seqppl.models._model import Model
from seqppl.parameters._paths import values_of

_LAST_PATHS = ("initial_weight", "network")  # An IOHMM's leaves ended with these.


def in_current_order(kept: Sequence[np.ndarray], start: PyTree) -> Sequence[np.ndarray]:
    """The `kept` leaves, in the order of those of `start`. Only EM's state holds a model."""
    if not any(map(is_model, jax.tree.leaves(start, is_model))):
        return kept
    if kept[-4].dtype != bool:
        count, _, _, steps, changes, weights, _, _ = kept[-11:-3]
        kept = [*kept[:-11], np.maximum(count - 1, 0), steps, changes, weights, *kept[-3:]]
    leaves, structure = jax.tree.flatten(start)
    numbered = jax.tree.unflatten(structure, range(len(leaves)))
    places = jax.tree.leaves(jax.tree.map(_in_older_order, numbered, is_leaf=is_model))
    return [kept[i] for i in np.argsort(places)] if len(places) == len(kept) else ()


def is_model(x: Any) -> bool:
    return isinstance(x, Model)


def _in_older_order(numbered: Any) -> list[int]:
    """The numbers that stand for a model's leaves. Any other leaf keeps its place."""
    values = values_of(numbered) if is_model(numbered) else {}
    last = [values[path] for path in _LAST_PATHS if path in values]
    return [i for i in jax.tree.leaves(numbered) if i not in last] + last
