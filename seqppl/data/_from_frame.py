"""The columns of a frame as the parts of `Sequences`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from seqppl.data import _frames
from seqppl.data._inputs import read_inputs
from seqppl.data._levels import levels_of
from seqppl.data._packing import Layout
from seqppl.data._per_sequence import checked_weights, one_each
from seqppl.data._values import to_array


class Columns(NamedTuple):
    """The arguments of `Sequences.from_frame` that name columns."""

    observations: Any
    inputs: Any
    labels: Any
    by: Any
    time: Any
    group: Any
    weights: Any


def read_frame(
    build: Callable[..., Any], frame: pd.DataFrame, names: Columns, fill: bool, sets: Any
) -> Any:
    """`build` is the class `Sequences`. With `fill`, each time that is skipped becomes a step."""
    # `build` copies the observations.
    seen = _frames.select(frame, names.observations, "observations", copy=False)
    driving = _frames.select(frame, names.inputs, "inputs")
    known = _frames.select_one(frame, names.labels, "labels")
    groups = _frames.select_one(frame, names.group, "group")
    ids = _frames.select(frame, names.by, "by")
    times = _frames.select_one(frame, names.time, "time")
    ordered = _frames.steps_of(frame, ids, times, fill)
    layout = Layout(ordered.lengths)

    def whole(columns: pd.DataFrame | None) -> list[np.ndarray] | None:
        return None if columns is None else [to_array(ordered.take(columns))]

    # The rows are read as one sequence, which is quicker than joining many. Alone, inputs need a
    # stand-in that gives the number of steps.
    steps = None if driving is None or seen is not None or known is not None else ordered.source
    data = build(whole(seen), None if steps is None else [steps], whole(known), sets=sets)
    data.layout = layout
    if driving is not None:
        data._inputs = read_inputs([ordered.take(driving)], layout)
    data._channels = None if seen is None else tuple(seen.columns)
    data._levels = None if seen is None else levels_of([seen])
    data._ids, data._times = ordered.ids, ordered.times
    data._listed, data._frequency = ordered.listed, ordered.frequency
    data._refusal, data._warning = ordered.refusal, ordered.warning
    data._filled = bool((ordered.source < 0).any())
    data._rows = _rows_of(frame.index, ordered.source, data._filled)
    if groups is not None:
        data._groups = one_each(data, groups, "group", ordered.source)
    if (amounts := _frames.select_one(frame, names.weights, "weights")) is not None:
        each = one_each(data, amounts, "weight", ordered.source)
        data._weights = checked_weights(each, len(data))
    return data


def _rows_of(index: pd.Index, source: np.ndarray, has_gaps: bool) -> np.ndarray:
    """Each step's label in the frame, or None where the step fills a gap."""
    if not has_gaps and index.dtype == np.int64:
        return index.to_numpy()[source]  # A Python object for each row would cost far more.
    return np.append(_row_labels(index), [None])[source]


def _row_labels(index: pd.Index) -> np.ndarray:
    """Python's own datetimes are made many times faster than Timestamps, which they equal."""
    if isinstance(index, pd.DatetimeIndex) and not index.hasnans and not index.nanosecond.any():
        return index.to_pydatetime()
    return index.to_numpy(object)
