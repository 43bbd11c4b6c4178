"""The observations before each step, for the emissions that build on them."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqppl.data._sequences import Sequences
from seqppl.data._values import to_numbers
from seqppl.emissions._reading import Rows
from seqppl.runtime._arguments import within_machine


def lag_table(
    rows: Rows, data: Sequences, columns: tuple[int, ...], count: int, origin: Any = 0
) -> Float[np.ndarray, "N L D"]:
    """For each row, the `count` before it in its sequence, the latest first. NaN is unknown.

    `rows` are the data's `columns`, less `origin`. A stream or a forecast may continue earlier
    observations, which the data then holds.
    """
    layout = data.layout
    within_machine(f"A table of {count:,} lags", 4 * count * rows.size)
    earlier: np.ndarray = np.full((len(data), count, rows.shape[1]), np.nan)
    if data._earlier is not None:
        cells = data._earlier[:, -count:, list(columns)]
        earlier = to_numbers(cells.ravel(), str, "").reshape(cells.shape) - origin
    lags = []
    for lag in range(1, count + 1):
        lags.append(np.roll(rows, lag, 0))
        early = layout.step < lag
        lags[-1][early] = earlier[layout.sequence[early], layout.step[early] - lag]
    return np.stack(lags, 1)


def lag_names(channels: Sequence[Hashable], count: int) -> tuple[str, ...]:
    """Each channel one step back, then each two steps back, and so on."""
    names = [f"{name} " for name in channels] if len(channels) > 1 else [""]
    return tuple(f"{name}lag {lag + 1}" for lag in range(count) for name in names)


def traced_lag_table(y: Float[Array, "T D"], count: int) -> Float[Array, "T L D"]:
    """The same for one sequence of arrays, which may be traced."""
    earlier = jnp.pad(y, ((count, 0), (0, 0)), constant_values=jnp.nan)
    return jnp.stack([earlier[count - lag : -lag] for lag in range(1, count + 1)], 1)
