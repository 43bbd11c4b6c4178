"""Data as one model reads it: checked, encoded and packed, once."""

import math
from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from seqppl._arguments import listing, plain
from seqppl._threads import CORES
from seqppl.chain._lanes import Steps
from seqppl.data._packing import round_up
from seqppl.data._sequences import Sequences
from seqppl.data._values import state_codes, to_codes
from seqppl.models._emissions._base import Emission, Observed, Spread, spread_of

_TILE = 2**20
_LARGE = 2**19
_NARROWEST = 32


class Batch(NamedTuple):
    """An unknown label is -1."""

    observed: Observed | None
    labels: Int[Array, "T B"] | None
    steps: Steps

    def lanes(self, index: Int[Array | np.ndarray, " b"]) -> "Batch":
        """Some of the lanes, each of which holds whole sequences."""
        assert self.observed is not None
        by_lane = self._replace(observed=self.observed._replace(shared=None))
        part = jax.tree.map(lambda array: array[..., index], by_lane)
        return part._replace(observed=part.observed._replace(shared=self.observed.shared))


class Encoded:
    def __init__(self, emission: Emission, data: Sequences) -> None:
        self.rows = emission._encode(data)
        self.observed = emission._pack(self.rows, data._layout)

    @cached_property
    def spread(self) -> Spread:
        return spread_of(self.rows)

    @cached_property
    def counts(self) -> Int[np.ndarray, " D"]:
        return np.isfinite(self.rows).sum(0)

    @cached_property
    def seen(self) -> Int[np.ndarray, " n"]:
        """The rows in which something is observed."""
        return np.flatnonzero(np.isfinite(self.rows).any(1))


def encoded(emission: Emission, data: Sequences) -> Encoded:
    return data._cached(("observations", emission._reading(data)), lambda: Encoded(emission, data))


def label_codes(states: tuple[Hashable, ...], data: Sequences) -> Int[np.ndarray, " N"] | None:
    """Labels are the states' names or, where every name is a string, their positions."""
    codes, found = labels_found(data)
    if not found:
        return None
    known = state_codes(codes, found, states)
    for row in np.flatnonzero(known == -2)[:1]:
        raise ValueError(
            f"The label {plain(found[codes[row]])!r} at {data._locate(row)} is not one of the "
            f"states: {listing(states)}. An unknown label is None or NaN."
        )
    return known


def labels_found(data: Sequences) -> tuple[Int[np.ndarray, " N"], tuple[Hashable, ...]]:
    labels = np.zeros(0) if data._labels is None else data._labels
    return data._cached("labels", lambda: to_codes(labels))


def batches(
    emission: Emission, states: tuple[Hashable, ...], data: Sequences, clamp: bool
) -> tuple[Batch, tuple[Batch, ...]]:
    """The whole batch, and its tiles."""

    def make() -> tuple[Batch, tuple[Batch, ...]]:
        codes = label_codes(states, data) if clamp else None
        labels = None if codes is None else data._layout.pack(codes, -1)
        batch = Batch(encoded(emission, data).observed, labels, data._layout.steps)
        return batch, _tiles(batch, len(states))

    clamp = clamp and data._labels is not None
    return data._cached(("batches", emission._reading(data), states, clamp), make)


def _tiles(batch: Batch, states: int) -> tuple[Batch, ...]:
    """A large batch cut into equal groups of lanes, to run in threads; otherwise nothing.

    Each is small enough for the allocator to reuse its memory, where faulting in fresh pages would
    take as long as the arithmetic. A GPU wants the whole.
    """
    length, width = batch.steps.real.shape
    on_cpu = all(device.platform == "cpu" for device in batch.steps.real.devices())
    wanted = round_up(max(-(-length * width * states // _TILE), CORES))
    count = math.gcd(width, min(wanted, round_up(width // _NARROWEST + 1) // 2 or 1))
    if count == 1 or length * width * states < _LARGE or not on_cpu:
        return ()
    host = jax.device_get(batch)
    return tuple(jax.device_put(host.lanes(part)) for part in np.split(np.arange(width), count))
