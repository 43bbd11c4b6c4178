"""The labels of `Sequences` as integer codes, with -1 for an unknown label."""

from collections.abc import Hashable

import numpy as np
from jaxtyping import Int

from seqppl.data._sequences import Sequences
from seqppl.data._values import state_codes, to_codes
from seqppl.runtime._arguments import listing, plain


def labels_found(data: Sequences) -> tuple[Int[np.ndarray, " N"], tuple[Hashable, ...]]:
    """Each step's place among the distinct labels, and those labels, sorted."""
    labels = np.zeros(0) if data._labels is None else data._labels
    return data.cached("labels", lambda: to_codes(labels))


def label_codes(states: tuple[Hashable, ...], data: Sequences) -> Int[np.ndarray, " N"] | None:
    """Each step's place among `states`, or None if no step is labelled.

    Labels are the states' names or, where every name is a string, their positions.
    """
    codes, found = labels_found(data)
    if not found:
        return None
    known = state_codes(codes, found, states)
    for row in np.flatnonzero(known == -2)[:1]:
        raise ValueError(
            f"The label {plain(found[codes[row]])!r} at {data.locate(row)} is not one of the "
            f"states: {listing(states)}. An unknown label is None or NaN."
        )
    return known
