"""Data as one model reads it: checked, encoded and packed, once."""

from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from seqppl._arguments import listing, plain
from seqppl.chain._lanes import Steps
from seqppl.data._sequences import Sequences
from seqppl.data._values import state_codes, to_codes
from seqppl.models._emissions._base import Emission, Observed, Spread, spread_of


class Batch(NamedTuple):
    """An unknown label is -1."""

    observed: Observed | None
    labels: Int[Array, "T B"] | None
    steps: Steps

    def lanes(self, index: Int[Array, " b"]) -> "Batch":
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


def batch_of(
    emission: Emission, states: tuple[Hashable, ...], data: Sequences, clamp: bool
) -> Batch:
    def labels() -> Array | None:
        codes = label_codes(states, data)
        return None if codes is None else data._layout.pack(codes, -1)

    known = data._cached(("clamp", states), labels) if clamp else None
    return Batch(encoded(emission, data).observed, known, data._layout.steps)
