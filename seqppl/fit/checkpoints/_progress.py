"""A run that is under way, kept as plain arrays, and the loop's state made again from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import PyTree

from seqppl._archive import is_key, on_host
from seqppl.fit.checkpoints._older_states import in_current_order, is_model
from seqppl.parameters._paths import values_of

Records = dict[str, np.ndarray]
"""Arrays by name: a run's summary, or what each of its steps has recorded."""


@dataclass(frozen=True)
class Progress:
    """The `records` of a loop's steps so far, and the `leaves` of its state after them.

    `names` gives each leaf's place in the state, so that a release whose state has another form
    cannot misread it. Formats 1 and 2 have no names.
    """

    records: Records = field(default_factory=dict)
    leaves: Sequence[np.ndarray] = ()
    names: list[str] | None = None

    @classmethod
    def of(cls, state: PyTree, records: Records) -> Self:
        copy = jax.tree.map(on_host, state)
        return cls(records, jax.tree.leaves(copy), _names(copy))

    def state_like(self, start: PyTree) -> PyTree | None:
        """The kept state, with the types and devices of `start`, or None if its form differs."""
        leaves, structure = jax.tree.flatten(start)
        fresh = self.of(start, {})
        if self.names not in (None, fresh.names):
            return None
        kept = in_current_order(self.leaves, start) if self.names is None else self.leaves
        if [x.shape for x in fresh.leaves] != [x.shape for x in kept]:
            return None
        return jax.tree.unflatten(structure, map(_like, leaves, kept))


def _names(state: PyTree) -> list[str]:
    """Within a model, a parameter goes by its path, which outlives the names of attributes."""
    names = []
    for place, node in jax.tree.leaves_with_path(state, is_model):
        paths = {id(x): path for path, x in values_of(node).items()} if is_model(node) else {}
        prefix = jax.tree_util.keystr(place)
        names += [f"{prefix} {paths.get(id(x), '')}".strip() for x in jax.tree.leaves(node)]
    return names


def _like(example: Any, kept: np.ndarray) -> Any:
    value: Any = kept.astype(on_host(example).dtype)
    if not isinstance(example, jax.Array):
        return value
    value = jax.random.wrap_key_data(value) if is_key(example) else value
    return jax.device_put(value, example.sharding if example.committed else None)
