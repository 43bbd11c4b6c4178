"""Parameters that differ by group, on lanes that each hold one group's sequences."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree


class ByGroup(NamedTuple):
    """Stands in a model for a parameter that has a value for each group."""

    values: Float[Array, "G *shape"]


def by_lane(
    function: Callable[[Any, Any, Int[Array, " 1"]], PyTree],
    model: Any,
    batch: Any,
    groups: Int[Array, " B"],
) -> PyTree:
    """`function` of each lane's plain model, its batch and its index. Results gain a last axis."""

    def varies(leaf: Any) -> bool:
        return isinstance(leaf, ByGroup)

    def one(group: Array, lane: Array) -> PyTree:
        own = jax.tree.map(lambda x: x.values[group] if varies(x) else x, model, is_leaf=varies)
        return function(own, batch.lanes(lane), lane)

    return jax.vmap(one, out_axes=-1)(groups, jnp.arange(len(groups))[:, None])
