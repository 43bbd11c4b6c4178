"""Tracks on a map, coloured by state."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from seqppl.data import _frames
from seqppl.data._ids import name_of, position_of
from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.data._times import read_times
from seqppl.data._values import to_pandas
from seqppl.movement._coordinates import read_coordinates
from seqppl.posterior._posterior import Posterior

_OTHER_FRAME = "Give plot_map the frame that Sequences.from_frame read."


def plot_map(
    frame: Any,
    states: Any = None,
    *,
    x: Any = "x",
    y: Any = "y",
    by: Any = None,
    time: Any = None,
    degrees: bool | None = None,
    sequence: Any = None,
    id: Any = None,
    ax: Any = None,
) -> Any:
    """Draw the tracks in a frame of positions, to scale, and return the Matplotlib axes.

    `states` is a `Posterior` of data from this frame, whose best path colours each position and
    the step from it. Or it names a column of states, or is None for a colour to each track: then
    `by` and `time` tell the tracks apart and order them. `sequence` or `id` picks one track.
    `x`, `y` and `degrees` are as in `steps_and_angles`.

    >>> track = pd.DataFrame({"x": [0, 3, 3], "y": [0, 0, 4], "doing": ["walk", "run", None]})
    >>> [text.get_text() for text in plot_map(track, "doing").get_legend().get_texts()]
    ['run', 'walk']
    """
    from seqppl.drawing import _maps

    frame = to_pandas(frame)
    points, degrees = read_coordinates(frame, x, y, degrees)
    if isinstance(states, Posterior):
        data, rows = states._data, _rows_in(frame, states._data)
        codes, names = states._mixture.best_path(), states.states
    elif isinstance(states, str | int | None):
        data, rows = _tracks(frame, by, time)
        codes, names = _colours(frame, states, data, rows)
    else:
        raise TypeError(
            "states must be a Posterior, as from fit.infer(data), or the name of a column, got "
            f"{type(states).__name__}."
        )
    track = data.layout.sequence
    points = np.vstack([points, [np.nan, np.nan]])[rows]
    shown = ~np.isnan(points[:, 0])
    if sequence is not None or id is not None:
        shown &= track == position_of(data, sequence or 0, id)
    if not len(fixes := np.flatnonzero(shown)):
        raise ValueError("There is no position to draw.")
    labelled: Any = np.unique(track[fixes]) if states is not None and data._ids is not None else []
    tracks = _maps.Tracks(points[fixes], track[fixes], np.diff(fixes) == 1, codes[fixes])
    labels = {i: name_of(data, i) for i in labelled} if len(labelled) <= _maps.MOST_NAMES else {}
    return _maps.tracks(ax, tracks, names, labels, (x, y), degrees)


def _tracks(frame: pd.DataFrame, by: Any, time: Any) -> tuple[Sequences, Int[np.ndarray, " N"]]:
    """The tracks as sequences, and each step's position in the frame."""
    ids, times = _frames.select(frame, by, "by"), _frames.select_one(frame, time, "time")
    ordered = _frames.steps_of(frame, ids, times, False)
    return Sequences([])._with(layout=Layout(ordered.lengths), _ids=ordered.ids), ordered.source


def _colours(
    frame: pd.DataFrame, column: Any, data: Sequences, rows: Int[np.ndarray, " N"]
) -> tuple[Int[np.ndarray, " N"], list[Hashable]]:
    """Each step's code, or -1 for an unknown state, and the names for a legend."""
    if (cells := _frames.select_one(frame, column, "states")) is not None:
        codes, names = pd.factorize(cells.iloc[:, 0], sort=True)
        return codes[rows], list(names)
    named = range(len(data) if data._ids is not None else 0)
    return data.layout.sequence, [name_of(data, i) for i in named]


def _rows_in(frame: pd.DataFrame, data: Sequences) -> Int[np.ndarray, " N"]:
    """Each step's position in the frame, by its id and its row's label, or -1 if it has no row."""
    if data._rows is None:
        if len(frame) != data.layout.size:
            raise ValueError(
                f"The frame has {len(frame):,} rows, and the posterior {data.layout.size:,} steps."
            )
        return data._in_time(np.arange(len(frame)))
    real = np.flatnonzero(np.not_equal(data._rows, None))  # type: ignore[call-overload]
    given, wanted = [frame.index.to_numpy(object)], [data._rows[real]]
    for name, ids in () if data._ids is None else data._ids.items():
        given.append(_frames.select(frame, [name], "the ids").iloc[:, 0].to_numpy(object))  # type: ignore[union-attr]
        wanted.append(ids.to_numpy(object)[data.layout.sequence[real]])
    if data._times is not None and data._times.name in frame:
        given.append(read_times(frame[data._times.name]).to_numpy(object))
        wanted.append(data._times.to_numpy(object)[real])
    if not (index := pd.MultiIndex.from_arrays(given)).is_unique:
        raise ValueError(
            "Some rows of one track have the same label in the frame's index. Use "
            "frame.reset_index(drop=True), before Sequences.from_frame too."
        )
    rows = np.full(data.layout.size, -1)
    rows[real] = index.get_indexer(pd.MultiIndex.from_arrays(wanted))
    for row in real[rows[real] < 0][:1]:
        raise ValueError(f"The frame has no row for {data.locate(row)}. {_OTHER_FRAME}")
    return rows
