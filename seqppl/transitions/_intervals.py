"""What transitions that read time are given of each step: the interval that leads to it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from seqppl.data._arrays import Arrays
from seqppl.data._sequences import Sequences


class Interval(NamedTuple):
    """The time since the step before, and that earlier step's inputs, which hold until this one.

    Both may have further axes, of steps or lanes. A first step has its own inputs, and no time.
    """

    inputs: Float[Any, " F"] | None
    elapsed: Float[Any, ""]


def row_intervals(part: Any, data: Sequences) -> Interval:
    """For every row of the data."""
    elapsed = data.elapsed(part.time_unit)
    if not part.reads_inputs:
        return Interval(None, elapsed)
    before = np.arange(data.layout.size) - (data.layout.step > 0)
    return Interval(part.input_encoder.rows(data)[before], elapsed)


def lane_intervals(part: Any, source: Sequences | Arrays) -> Interval:
    """Packed, as a batch holds them. Arrays, which may be traced, are one lane."""
    if isinstance(source, Sequences):
        inputs, elapsed = row_intervals(part, source)
        pack = source.layout.pack
        return Interval(None if inputs is None else pack(inputs, 0), pack(elapsed, 0))
    if source.elapsed is None:
        raise ValueError("This model reads time. Give chain or log_prob times=.")
    elapsed = jnp.where(source.real, source.elapsed, 0)[:, None]
    if not part.reads_inputs:
        return Interval(None, elapsed)
    rows = part.input_encoder.traced_rows(source)
    return Interval(jnp.concatenate([rows[:1], rows[:-1]])[..., None], elapsed)


def opens_interval(data: Sequences) -> Bool[np.ndarray, " N"]:
    """The rows whose inputs hold for a while, which are all but each sequence's last."""
    return data.layout.step < data.layout.lengths[data.layout.sequence] - 1
