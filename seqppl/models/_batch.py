"""`Batch`: data as one model reads it, checked, encoded and packed into lanes."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from seqppl.chain._blocked import block_length, fold
from seqppl.chain._lanes import Links, Potentials, Steps
from seqppl.chain._numerics import or_zero
from seqppl.chain._smoothing import log_normalizer
from seqppl.data._labels import label_constraints
from seqppl.data._packing import Shared, round_up
from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import Observed
from seqppl.runtime._arguments import within_machine
from seqppl.runtime._compiled import compiled
from seqppl.runtime._devices import on_cpu
from seqppl.runtime._machine import CORES

_TILE = 2**19  # The steps times states of one tile.
_LARGE = 2**19  # And of the smallest batch that is cut into tiles.
_NARROWEST = 32  # The fewest lanes of a tile.
_NARROWEST_SPARSE = 8  # Or of a narrow batch with very many states, and no dense product.

Labels = Int[Array, "T B"] | Bool[Array, "T K B"]


class Batch(NamedTuple):
    """Sequences laid end to end in B lanes of T steps. `steps` says where each begins and ends.

    `labels` are codes, with -1 for unknown or, if some label is a set, a mask of the possible
    states. `weights` repeats each sequence's at its steps.
    The model chooses the rest: the arrays in `inputs` have the lanes as their last axis, and those
    in `shared` are the same for all lanes. A fit to a loss adds its `costs`, if they vary by step.
    """

    observed: Observed | None
    labels: Labels | None
    steps: Steps
    weights: Float[Array, "T B"] | None = None
    inputs: PyTree = None
    shared: PyTree = None
    costs: PyTree = None

    def lanes(self, index: Int[Array | np.ndarray, " b"] | slice) -> "Batch":
        """Some of the lanes. Unless the batch is folded, each holds whole sequences."""
        return self._mapped(lambda x: x[..., index])

    def folded(self, states: int, often: bool = False) -> "Batch":
        """In blocks of time, where that pays. Time must be the first axis of every array."""
        length, width = self.steps.real.shape
        if (size := block_length(length, states, width, often)) is None:
            return self
        return _folded(self, math.gcd(length, size))

    def _mapped(self, change: Callable[[Any], Any]) -> "Batch":
        def is_shared(x: Any) -> bool:
            return isinstance(x, Shared)

        observed = self.observed and self.observed._replace(shared=None)
        part = self._replace(observed=observed, shared=None)
        part = jax.tree.map(lambda x: x if is_shared(x) else change(x), part, is_leaf=is_shared)
        observed = self.observed and part.observed._replace(shared=self.observed.shared)
        return part._replace(observed=observed, shared=self.shared)


@partial(compiled, static_argnums=1)
def _folded(batch: Batch, size: int) -> Batch:
    blocks = batch._mapped(partial(fold, size=size))
    return blocks._replace(steps=blocks.steps._replace(links=Links()))


def folded(model: Any, batch: Batch, often: bool = False) -> Batch:
    """Split into blocks ahead of time, if the model reads each step by itself and that pays."""
    by_step = model.node_emission() is not None and not model.has_exact_times
    return batch.folded(model.num_chain_states(), often) if by_step else batch


def clamped(free: Potentials, labels: Labels | None) -> Potentials:
    """A known label rules out the other states."""
    if labels is None:
        return free
    if labels.ndim == 3:
        possible = labels[:, free.state_of_substate()]
    else:
        possible = (labels[:, None] < 0) | (labels[:, None] == free.state_of_substate()[:, None])
    return free._replace(node=jnp.where(possible, free.node, -jnp.inf))


def single_labels(batch: Batch) -> Int[Array, "T B"]:
    """The labels as codes, for what needs one true state. A set of several is unknown."""
    if (labels := batch.labels) is None:
        return jnp.full(batch.steps.real.shape, -1)
    return labels if labels.ndim == 2 else jnp.where(labels.sum(1) == 1, labels.argmax(1), -1)


def conditional_log_prob(free: Potentials, batch: Batch) -> Float[Array, ""]:
    """log P(known labels): log Z with the labels clamped, less the log Z of the `free` chain."""
    # Both totals stay small, so that their difference keeps its digits.
    peaks = or_zero(jax.lax.stop_gradient(free.node).max(1, keepdims=True))
    free = free._replace(node=free.node - peaks)
    known, every = (
        log_normalizer(x.lanes()._replace(weights=batch.weights))
        for x in (clamped(free, batch.labels), free)
    )
    return known - or_zero(every)


def require_room(steps: Steps, states: int, each: int = 1, entries: int | None = None) -> None:
    """Refuse a pass over a batch that memory cannot hold, with `each` scores a step and state.

    `entries` counts the transitions out of a state, if the edge is sparse.
    Only a CPU needs it: an accelerator's allocator refuses by itself, and may have more room.
    """
    length, width = steps.real.shape
    if on_cpu():
        request = f"Scoring {length * width:,} steps in {states:,} states"
        within_machine(request, width * states * max(2 * length * each, entries or states))


def labelled(batch: Batch, states: tuple[Hashable, ...], data: Sequences) -> Batch:
    """The batch with the data's labels and weights."""
    known, weights = label_constraints(states, data), data.step_weights()
    return batch._replace(
        labels=None if known is None else data.layout.pack(known, -1 if known.ndim == 1 else True),
        weights=None if weights is None else data.layout.pack(weights, 0),
    )


def cut(batch: Batch, states: int, sparse: bool = False) -> tuple[Batch, ...]:
    """A large batch as tiles, which are equal groups of its lanes for threads. Else nothing.

    Each is small enough for the allocator to reuse its memory, where faulting in fresh pages would
    take as long as the arithmetic. A GPU wants the whole, and so do several devices.
    """
    length, width = batch.steps.real.shape
    device, *others = batch.steps.real.devices()
    # A product with many states wants wide tiles.
    wanted = round_up(max(-(-length * width * states // (_TILE << (states > 32))), CORES))
    crowded = sparse and states > 512 and width < 2 * _NARROWEST
    narrowest = _NARROWEST_SPARSE if crowded else _NARROWEST
    count = math.gcd(width, min(wanted, round_up(width // narrowest + 1) // 2 or 1))
    if count == 1 or length * width * states < _LARGE or others or device.platform != "cpu":
        return ()
    host = jax.device_get(batch)
    size = width // count
    return tuple(host.lanes(slice(start, start + size)) for start in range(0, width, size))


def are_narrow(tiles: tuple[Batch, ...]) -> bool:
    """Such tiles suit one query. A fit is faster on the whole, in a loop that keeps its memory."""
    return sum(tile.steps.real.shape[1] for tile in tiles) < 2 * _NARROWEST
