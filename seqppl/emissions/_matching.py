"""Which column of the data each of an emission's channels is."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from jaxtyping import Float

from seqppl.data._arrays import Arrays
from seqppl.emissions._reading import Source
from seqppl.runtime._arguments import counted, listing


def matched_columns(
    expected: int | None, names: tuple[Hashable, ...] | None, data: Source
) -> tuple[int, ...]:
    """For an emission that expects so many channels, and knows them by these names if any."""
    if isinstance(data, Arrays):
        if data.observations is None:
            raise ValueError("This model needs observations, and the data has none.")
        count, found = data.observations.shape[1], None
    else:
        count, found = data._cells().shape[1], data._channels
        if not data._layout.size:
            return (0,) * (expected or count)
    if expected not in (None, count):
        shape = "(steps,)" if expected == 1 else f"(steps, {expected})"
        raise ValueError(
            f"The model has {counted(expected or 0, 'channel')}, so each sequence must have "
            f"shape {shape}, but the data has {counted(count, 'channel')}."
        )
    if not (names and found) or count == 1:
        return tuple(range(count))
    if set(names) != set(found):
        raise ValueError(
            f"The model was written for or fitted to the columns "
            f"{listing(names)}, but the data has {listing(found)}."
        )
    return tuple(map(found.index, names))


def picked(arrays: Arrays, columns: tuple[int, ...]) -> Float[Any, "T D"]:
    """Some columns of the observations."""
    y: Any = arrays.observations
    return y if columns == tuple(range(y.shape[1])) else y[:, np.array(columns)]
