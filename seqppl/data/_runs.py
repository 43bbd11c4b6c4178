"""Runs of steps that have the same state or action, as a table."""

import numpy as np
import pandas as pd
from jaxtyping import Int

from seqppl.data._sequences import Sequences


def runs_of(
    data: Sequences, codes: Int[np.ndarray, " N"]
) -> tuple[Int[np.ndarray, " runs"], Int[np.ndarray, " runs"]]:
    """The first row and the length of each run. A run ends with its sequence."""
    starts = np.flatnonzero((data.layout.step == 0) | (np.diff(codes, prepend=-1) != 0))
    return starts, np.diff(starts, append=data.layout.size)


def runs_frame(
    data: Sequences,
    starts: Int[np.ndarray, " runs"],
    lengths: Int[np.ndarray, " runs"],
    columns: dict[str, np.ndarray],
) -> pd.DataFrame:
    """Each run's ids, its first and last time and its length, and then the `columns`."""
    times = data._in_time(data.layout.step) if data._times is None else data._times.array
    extent = {"from": times[starts], "to": times[starts + lengths - 1], "steps": lengths}
    ids = pd.DataFrame(data._id_columns(data.layout.sequence[starts]))
    return pd.concat([ids, pd.DataFrame(extent | columns)], axis=1)
