"""A tagger of a higher order, which adds a weight for each run of `order` + 1 labels."""

from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._histories import Histories, histories_of
from seqppl.chain._lanes import Potentials, Steps
from seqppl.models.tagging._structure import Structure
from seqppl.parameters._declaration import MOST_ORDER
from seqppl.parameters._given import checked, require_shape
from seqppl.runtime._arguments import whole_number, within_memory

History = Float[Array, "*earlier K K"]


def checked_history(history: Any, order: Any, states: int) -> Any:
    """From a tagger's arguments. It is None for the order 1."""
    if (order := whole_number("order", order)) > MOST_ORDER:
        raise ValueError(f"order must be at most {MOST_ORDER}, got {order}.")
    if order == 1:
        if history is not None:
            raise ValueError("history holds the weights of a higher order. Give order too.")
        return None
    histories_of(states, order)  # Refuses too many.
    shape = (states,) * (order + 1)
    history = np.zeros(shape) if history is None else checked("history", history)
    require_shape("history", history, shape)
    return history


def forbidden_runs(structure: Structure, order: int) -> Bool[np.ndarray, "*earlier K K"]:
    """Those that hold a transition that `allowed` rules out."""
    pairs = structure.allowed()[1]
    return ~reduce(lambda runs, _: runs[..., None] & pairs, range(order - 1), pairs)


def with_history(edge: Float[Array, "K K"] | Float[Array, "T K K B"], history: History) -> Array:
    """The first-order scores plus those of each run. A run that starts too early adds nothing."""
    earlier = history.ndim - 2
    table = jnp.pad(history, [(0, 1)] * earlier + [(0, 0)] * 2)
    if edge.ndim == 2:
        return table + edge
    within_memory("Scoring every move of every step", 4 * table.size * edge[:, 0, 0].size)
    return table[..., None] + jnp.expand_dims(edge, range(1, 1 + earlier))


def over_histories(memory: Histories, chain: Potentials, table: Array) -> Potentials:
    """The first-order `chain`, with a table from `with_history` in place of its edge."""
    node = jnp.repeat(chain.node, memory.slots, 1)
    start, edge, stop = memory.start(chain.start), memory.edge(table), memory.stop(chain.stop)
    return Potentials(start, node, edge, stop, chain.steps, memory.slots)


def labelled_rows(
    history: History, labels: Int[Array, "T B"], steps: Steps
) -> Float[Array, "T K B"]:
    """What `history` adds to each label at each step, given the known labels before it."""
    lags = range(history.ndim - 1, 0, -1)
    before = (jnp.roll(labels, lag, 0).clip(0) for lag in lags)
    early = reduce(jnp.logical_or, (jnp.roll(steps.first, lag - 1, 0) for lag in lags))
    return jnp.where(early[:, None], 0, history[*before].mT)
