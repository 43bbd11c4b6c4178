"""What a whole sequence has one of: a weight and a group."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.data import _frames
from seqppl.data._values import to_array
from seqppl.runtime._arguments import counted


def one_each(data: Any, column: pd.DataFrame, noun: str, source: np.ndarray) -> np.ndarray:
    _frames.require_values(column, f"a {noun}")
    cells = column.iloc[:, 0].infer_objects()
    if np.asarray(cells).dtype.kind in "mM":
        cells = cells.astype(object)  # A date may name a group.
    layout, values = data.layout, to_array(cells)[source]
    firsts = values[layout.starts[layout.lengths > 0]]
    for row in np.flatnonzero((source >= 0) & (values != firsts[layout.sequence]))[:1]:
        raise ValueError(f"A sequence has one {noun}, but it changes at {data.locate(row)}.")
    return firsts


def checked_weights(weights: Any, count: int) -> Float[np.ndarray, " S"]:
    array = to_array(weights)
    if array.shape != (count,) or array.dtype == object:
        raise ValueError(f"weights must be {counted(count, 'number')}, one for each sequence.")
    for i in np.flatnonzero(~(np.isfinite(array) & (array >= 0)))[:1]:
        raise ValueError(
            f"A weight must be finite and not negative, but sequence {i} has {array[i]}."
        )
    return array.astype(float)


def checked_groups(groups: Any, count: int) -> np.ndarray:
    array = to_array(groups)
    if array.shape != (count,):
        raise ValueError(f"groups must be {counted(count, 'name')}, one for each sequence.")
    for i in np.flatnonzero(pd.isna(array))[:1]:
        raise ValueError(f"Sequence {i} has no group.")
    return array
