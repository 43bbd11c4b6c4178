"""Data as one model reads it: checked, encoded and packed, once."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from seqppl.chain._blocked import block_length, fold
from seqppl.chain._lanes import Links, Potentials, Steps
from seqppl.chain._numerics import or_zero
from seqppl.chain._smoothing import log_normalizer
from seqppl.data._labels import label_codes
from seqppl.data._labels import labels_found as labels_found
from seqppl.data._packing import round_up
from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import Observed
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import within_machine
from seqppl.runtime._devices import on_cpu
from seqppl.runtime._machine import CORES

_TILE = 2**19
_LARGE = 2**19
_NARROWEST = 32


class Batch(NamedTuple):
    """An unknown label is -1. The arrays in `inputs` end in lanes; those in `shared` do not."""

    observed: Observed | None
    labels: Int[Array, "T B"] | None
    steps: Steps
    weights: Float[Array, "T B"] | None = None
    inputs: PyTree = None
    shared: PyTree = None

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
        observed = self.observed and self.observed._replace(shared=None)
        part = jax.tree.map(change, self._replace(observed=observed, shared=None))
        observed = self.observed and part.observed._replace(shared=self.observed.shared)
        return part._replace(observed=observed, shared=self.shared)


@partial(jax.jit, static_argnums=1)
def _folded(batch: Batch, size: int) -> Batch:
    blocks = batch._mapped(partial(fold, size=size))
    return blocks._replace(steps=blocks.steps._replace(links=Links()))


def clamped(free: Potentials, labels: Int[Array, "T B"] | None) -> Potentials:
    """A known label rules out the other states."""
    if labels is None:
        return free
    label, states = labels[:, None], free.state_of_substate()[:, None]
    return free._replace(node=jnp.where((label < 0) | (label == states), free.node, -jnp.inf))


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


def require_room(steps: Steps, states: int, each: int = 1) -> None:
    """For one pass over a batch or a tile, with `each` scores to a step and state.

    Only a CPU needs it: an accelerator's allocator refuses by itself, and may have more room.
    """
    length, width = steps.real.shape
    if on_cpu():
        request = f"Scoring {length * width:,} steps in {states:,} states"
        within_machine(request, width * states * max(2 * length * each, states))


class Independent(NamedTuple):
    """A chain with nothing on its edges. The batch holds each step's log-probabilities."""

    def potentials(self, batch: Batch) -> Potentials:
        require_room(batch.steps, batch.inputs.shape[1])
        zero = jnp.zeros_like(batch.inputs[0, :, 0])
        free = Potentials(zero, batch.inputs, jnp.outer(zero, zero), None, batch.steps)
        return clamped(free, batch.labels)


def independent(
    data: Sequences,
    log_probs: Float[np.ndarray, "N K"],
    states: tuple,
    clamp: bool = False,
    approximate: bool = False,
) -> Posterior:
    batch = Batch(None, None, data._layout.steps, inputs=data._layout.pack(log_probs, 0))
    batch = labelled(batch, states, data) if clamp else batch
    chains = PackedChains(Independent(), batch, (), data, len(states))
    return Posterior(chains, states, approximate=approximate)


def labelled(batch: Batch, states: tuple[Hashable, ...], data: Sequences) -> Batch:
    """With the labels, and the weights, which count only in a fit."""
    codes, weights = label_codes(states, data), data._step_weights()
    return batch._replace(
        labels=None if codes is None else data._layout.pack(codes, -1),
        weights=None if weights is None else data._layout.pack(weights, 0),
    )


def cut(batch: Batch, states: int) -> tuple[Batch, ...]:
    """A large batch as tiles on the host, equal groups of lanes for threads; otherwise nothing.

    Each is small enough for the allocator to reuse its memory, where faulting in fresh pages would
    take as long as the arithmetic. A GPU wants the whole, and so do several devices.
    """
    length, width = batch.steps.real.shape
    device, *others = batch.steps.real.devices()
    # A product with many states wants wide tiles.
    wanted = round_up(max(-(-length * width * states // (_TILE << (states > 32))), CORES))
    count = math.gcd(width, min(wanted, round_up(width // _NARROWEST + 1) // 2 or 1))
    if count == 1 or length * width * states < _LARGE or others or device.platform != "cpu":
        return ()
    host = jax.device_get(batch)
    size = width // count
    return tuple(host.lanes(slice(start, start + size)) for start in range(0, width, size))
