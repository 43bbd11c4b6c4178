"""Call a `chain` of the user's own on each sequence, and pack the results into lanes.

The chain never sees NaN or rubbish in the padding. Where a value is missing it sees NaN, unless
`fill` is set: then it sees a typical value, and that step's node potentials are replaced by 0.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from seqppl.chain._chain import Chain
from seqppl.chain._lanes import Potentials, Steps
from seqppl.data._arrays import Arrays
from seqppl.data._buckets import Buckets

_WITHIN_MOST_SUPPORTS = 0.5


class Scores(NamedTuple):
    """One sequence's log-potentials, which are 0 in the padding. `edge[t]` leads into step t."""

    start: Float[Array, " K"]
    node: Float[Array, "L K"]
    edge: Float[Array, "K K"] | Float[Array, "L K K"]
    stop: Float[Array, " K"] | None


@partial(jax.jit, static_argnames="disturbed")
def scores_of(
    model: Any, arrays: Arrays, fill: Any, missing_as: Any = jnp.nan, disturbed: bool = False
) -> Scores:
    """For tests of the chain, `missing_as` stands for NaN, and `disturbed` changes the padding."""
    size, real, y = arrays.size, arrays.real, arrays.observations
    inputs = None if arrays.inputs is None else arrays.padded_inputs()
    ignored = ~real
    if y is not None:
        absent = jnp.isnan(y)
        ignored |= fill & absent.all(1)
        y = jnp.where(absent, jnp.where((fill | ~real)[:, None], _typical(y), missing_as), y)
        y = y[:, 0] if y.shape[1] == 1 else y
    length = real.sum()
    if disturbed:
        y, inputs = jax.tree.map(partial(_with_other_padding, length), (y, inputs))
    chain = model._own_chain(y, inputs, length)
    _require_chain(model, chain, len(jax.tree.leaves((y, inputs))[0]))
    edge = chain.edge
    if edge.ndim == 3:
        edge = jnp.pad(edge[: size - 1], ((1, 0), (0, 0), (0, 0)))
        edge = jnp.where(real[:, None, None], edge, 0)
    return Scores(chain.start, jnp.where(ignored[:, None], 0, chain.node[:size]), edge, chain.stop)


def over_sequences(function: Any, buckets: Buckets) -> list[Any]:
    """For each stack, the results of a function of one sequence, as `[n, ..., B]`."""
    return [jax.vmap(jax.vmap(function), -1, -1)(stack) for stack in buckets.stacks]


def packed_potentials(
    model: Any, buckets: Buckets, steps: Steps, fill: bool | Bool[Array, ""]
) -> Potentials:
    """What is the same for every step and sequence stays so, as `[K]` or `[K, K]`."""
    substates = model.num_chain_states() // len(model.state_names)
    if not buckets.stacks:
        node = jnp.zeros((len(steps.real), model.num_chain_states(), steps.real.shape[1]))
        zero = node[0, :, 0]
        return Potentials(zero, node, jnp.outer(zero, zero), None, steps, substates)
    function = partial(scores_of, model, fill=fill)
    stacks = over_sequences(function, buckets)

    def packed(name: str, rank: int) -> Array | None:
        parts = [getattr(stack, name) for stack in stacks]
        if parts[0] is None:
            return None
        if parts[0].ndim == rank + 2:
            if _is_shared(lambda arrays: getattr(function(arrays), name), buckets):
                return parts[0][0, ..., 0]
            sizes = (stack.node.shape[1] for stack in stacks)
            parts = [x[:, None].repeat(size, 1) for x, size in zip(parts, sizes, strict=True)]
        rows = jnp.concatenate([jax.lax.collapse(x, 0, 2) for x in parts])
        if buckets.places is None:
            return rows
        places = jnp.expand_dims(buckets.places, range(1, rows.ndim - 1))
        return jnp.take_along_axis(rows, places, 0, mode="clip")

    arrays = packed("start", 1), packed("node", 1), packed("edge", 2), packed("stop", 1)
    return Potentials(*arrays, steps, substates)  # type: ignore[arg-type]


def _is_shared(function: Any, buckets: Buckets) -> bool:
    """Whether a function of one sequence gives the same for all: `vmap` knows if it reads them."""
    first, *others = buckets.stacks
    leaf = jax.tree.leaves(first)[0]
    if others and first.length is None:  # Unpadded, it may depend on the arrays' shapes.
        return False
    if not others and len(leaf) * leaf.shape[-1] == 1:
        return True
    try:
        jax.eval_shape(jax.vmap(jax.vmap(function, 0, None), -1, None), first)
    except ValueError:
        return False
    return True


def _typical(y: Float[Array, "L D"]) -> Float[Array, " D"]:
    """Each channel's first value that is not missing."""
    first = jnp.take_along_axis(y, jnp.isnan(y).argmin(0)[None], 0)[0]
    return jax.lax.stop_gradient(jnp.where(jnp.isnan(first), _WITHIN_MOST_SUPPORTS, first))


def _with_other_padding(length: Array, rows: Array) -> Array:
    longer = jnp.concatenate([rows, rows[: len(rows) // 4 + 1]])
    real = (jnp.arange(len(longer)) < length).reshape(-1, *[1] * (rows.ndim - 1))
    return jnp.where(real, longer, (2 * abs(jnp.nan_to_num(longer)) + 1).astype(rows.dtype))


def _require_chain(model: Any, chain: Any, size: int) -> None:
    name, shape = type(model).__name__, (size, model.num_chain_states())
    if not isinstance(chain, Chain):
        raise TypeError(f"{name}.chain must return a seqppl.Chain, got {type(chain).__name__}.")
    if chain.node.shape != shape:
        raise ValueError(
            f"{name}.chain must give node the shape (steps, states), here {shape}, "
            f"got {chain.node.shape}."
        )
