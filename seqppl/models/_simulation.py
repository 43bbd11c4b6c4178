"""Sequences drawn from a model."""

from typing import Any

import numpy as np
from jaxtyping import Int

from seqppl._arguments import whole_number, within_memory
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array
from seqppl.models._batch import Batch
from seqppl.models._emissions._base import Emission
from seqppl.posterior._chains import Chains, Model
from seqppl.posterior._mixture import Mixture


def checked_lengths(length: Any, sequences: int | None) -> Int[np.ndarray, " S"]:
    if np.ndim(length) == 0:
        length = whole_number("length", length, 0)
        within_memory("simulate", max(length, 1) * (sequences or 1))
        return np.full(sequences or 1, length)
    if sequences not in (None, len(length)):
        raise ValueError(f"There are {len(length)} lengths for {sequences} sequences.")
    return np.array([whole_number("Each length", x, 0) for x in length], int)


def simulate(
    model: Model, emission: Emission, states: tuple, lengths: np.ndarray, rng: np.random.Generator
) -> Sequences:
    """A path is a sample of the posterior given nothing but the sequence's length."""
    within_memory("simulate", int(lengths.sum()) * len(states))
    blank = Sequences(labels=[np.zeros(length, np.int8) for length in lengths])
    layout = blank._layout
    chains = Chains(model, Batch(None, None, layout.steps), (), blank, len(states))
    path = Mixture(chains).sample(1, rng)[:, 0]
    observations = emission._draw(path, rng)
    data = Sequences(layout.split(observations), labels=layout.split(name_array(states)[path]))
    data._channels = emission._channels
    return data
