"""Draw a sample of bounded size from any number of chunks, in one pass.

Each window of steps gets a random priority, and those with the lowest stay. So do a few rows
that chance would miss: one for each symbol, label and level, and each column's extremes.
"""

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from scipy.sparse import csr_array, hstack, vstack

from seqppl.data._inputs import Inputs
from seqppl.data._levels import Levels
from seqppl.data._packing import Layout
from seqppl.data._sample import Sample
from seqppl.data._sequences import Sequences
from seqppl.data._vocabulary import moved
from seqppl.runtime._arguments import counted, listing

MOST_STEPS = 2**17
_FEWEST_STEPS, _MOST_NUMBERS = 2**12, 2**22  # Wide rows make for fewer steps.
_WINDOW = 128
_MOST_WAITING = 256


class Rows(NamedTuple):
    """Some steps of the data, in its order.

    `origins` has each row's process, chunk, row within the chunk, and sequence. `symbolic` lists
    the columns of `observations` that hold symbols. `times` has one column, of the time since
    each sequence began, or none.
    """

    origins: Int[np.ndarray, "N 4"]
    priorities: Float[np.ndarray, " N"]
    weights: Float[np.ndarray, " N"]
    labels: Shaped[np.ndarray, " N"]
    observations: Shaped[np.ndarray, "N D"]
    times: Float[np.ndarray, "N _"]
    channels: tuple[Hashable, ...] | None
    symbolic: tuple[int, ...]
    levels: Levels | None
    inputs: Inputs | None

    def only(self, index: Int[np.ndarray, " n"]) -> "Rows":
        arrays = {k: x[index] for k, x in self._asdict().items() if isinstance(x, np.ndarray)}
        return self._replace(inputs=self.inputs and self.inputs.rows(index), **arrays)

    def room(self) -> int:
        """The number of steps that a sample of such rows holds."""
        numbers = self.observations.size
        if self.inputs is not None:
            numbers += self.inputs.dense.size + self.inputs.sparse.nnz
        steps = _MOST_NUMBERS * len(self.origins) // max(numbers, 1)
        return min(max(steps, _FEWEST_STEPS), MOST_STEPS)

    def as_message(self) -> tuple:
        """In plain tuples, which another process can read."""
        return *self[:-1], self.inputs and tuple(self.inputs)

    @classmethod
    def from_message(cls, message: tuple) -> "Rows":
        rows = cls(*message)
        return rows._replace(inputs=rows.inputs and Inputs(*rows.inputs))

    def as_sample(self, **links: Any) -> Sequences:
        """`links` are the functions that lead a `Sample` back to its chunks."""
        sequences = self.origins[:, [0, 1, 3]]
        starts = np.flatnonzero(np.diff(sequences, axis=0, prepend=-1).any(1))
        return Sample([])._with(
            layout=Layout(np.diff(starts, append=len(sequences))),
            _observations=self.observations if self.observations.shape[1] else None,
            _channels=self.channels,
            _levels=self.levels,
            _inputs=self.inputs,
            _labels=self.labels if pd.notna(self.labels).any() else None,
            _weights=self.weights[starts] if (self.weights != 1).any() else None,
            _times=pd.Series(self.times[:, 0], name="time") if self.times.size else None,
            _origins=self.origins[:, :3],
            **links,
        )


def rows_of(
    data: Sequences,
    process: int,
    chunk: int,
    symbolic: tuple[int, ...] | None,
    inputs: bool,
    elapsed: Float[np.ndarray, " N"] | None = None,
) -> Rows:
    """All of a chunk's rows. Without `symbolic` they have no observations."""
    layout, weights = data.layout, data.step_weights()
    places = np.broadcast_arrays(process, chunk, np.arange(layout.size), layout.sequence)
    window = np.cumsum(layout.step % _WINDOW == 0) - 1
    return Rows(
        np.stack(places, 1, dtype=np.int32),
        np.random.default_rng([process, chunk]).random(window[-1] + 1)[window],
        np.broadcast_to(1.0, layout.size) if weights is None else weights,
        np.broadcast_to(np.nan, layout.size) if data._labels is None else data._labels,
        np.zeros((layout.size, 0)) if symbolic is None else data.cells(),
        np.zeros((layout.size, 0)) if elapsed is None else layout.running(elapsed)[:, None],
        None if symbolic is None else data._channels,
        symbolic or (),
        data._levels,
        data._inputs if inputs else None,
    )


def sampled(parts: Iterable[Rows], levels: bool) -> Rows | None:
    """With `levels`, every sparse input has a row in the sample. All have their names in it."""
    waiting: list[Rows] = []
    steps = 0
    for part in parts:
        waiting.append(part := _thinned(part, levels))
        steps += len(part.origins)
        if steps > part.room() or len(waiting) > _MOST_WAITING:
            waiting, steps = [_thinned(_joined(waiting), levels)], 0
    return _thinned(_joined(waiting), levels) if waiting else None


def _thinned(rows: Rows, levels: bool) -> Rows:
    if len(rows.origins) <= (room := rows.room()):
        return rows
    kept = rows.priorities < np.partition(rows.priorities, room)[room]
    for rare in _rare_rows(rows, levels):
        kept[rare] = True
    return rows.only(np.flatnonzero(kept))


def _rare_rows(rows: Rows, levels: bool) -> Iterator[Int[np.ndarray, " n"]]:
    for cells in (rows.labels, *(rows.observations[:, d] for d in rows.symbolic)):
        yield np.flatnonzero(~pd.Index(cells, cells.dtype).duplicated())
    columns = (x for d, x in enumerate(rows.observations.T) if d not in rows.symbolic)
    numbers = [np.asarray(pd.to_numeric(x, errors="coerce"), float) for x in columns]
    if len(numbers) > 1:
        numbers.append(np.sum(numbers, 0))  # The trials of a Multinomial.
    if rows.inputs is not None:
        cells = rows.inputs.sparse.tocoo()
        numbers += [*rows.inputs.numbers.T, rows.inputs.sparse.sum(1)]
        # Of a tagger's features only those with values of their own have a scale to show.
        shown = (cells.data != 0) & (levels | (cells.data != 1))
        yield cells.row[shown][~pd.Index(cells.col[shown]).duplicated()]
    for column in numbers:
        if not np.isnan(column).all():
            yield np.array([np.nanargmin(column), np.nanargmax(column)])


def _joined(parts: list[Rows]) -> Rows:
    first, channels = parts[0], next((x.channels for x in parts if x.channels), None)
    parts = [_in_order(part, first.observations.shape[1], channels) for part in parts]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("origins", "priorities", "weights", "observations", "times")
    }
    # As objects, so that one chunk's lack of labels does not turn another's into floats.
    alike = len({part.labels.dtype for part in parts}) == 1
    labels = np.concatenate([part.labels for part in parts], dtype=None if alike else object)
    return first._replace(labels=labels, channels=channels, inputs=_joined_inputs(parts), **arrays)


def _in_order(part: Rows, count: int, channels: tuple[Hashable, ...] | None) -> Rows:
    """Columns go by name, where they have names and are several."""
    own, chunk = part.observations.shape[1], f"Chunk {part.origins[0, 1]}, counting from 0,"
    if own != count:
        raise ValueError(f"{chunk} has {counted(own, 'channel')}, but an earlier one has {count}.")
    if count == 1 or not channels or not part.channels:
        return part
    if set(part.channels) != set(channels):
        raise ValueError(
            f"{chunk} has the columns {listing(part.channels)}, but an earlier one has "
            f"{listing(channels)}."
        )
    return part._replace(observations=part.observations[:, [*map(part.channels.index, channels)]])


def _joined_inputs(parts: list[Rows]) -> Inputs | None:
    """A part has 0 for an input that it lacks. A model that needs it refuses that part's chunk."""
    if not (given := [part.inputs for part in parts if part.inputs is not None]):
        return None
    dense = dict.fromkeys(chain.from_iterable(x.names[: x.width] for x in given))
    names = tuple(dense | dict.fromkeys(chain.from_iterable(x.names for x in given)))
    place, width = dict(zip(names, range(len(names)), strict=True)), len(dense)
    numbers, sparse = [], []
    for part in parts:
        count = len(part.origins)
        own = part.inputs or Inputs((), np.zeros((count, 0)), csr_array((count, 0)))
        places = np.fromiter(map(place.__getitem__, own.names), int, len(own.names))
        if own.names[: own.width] == names[:width]:
            numbers.append(own.numbers)
        else:
            cells = hstack([csr_array(own.numbers, dtype=float), own.sparse], "csr")
            numbers.append(moved(cells, np.where(places < width, places, -1), width).toarray())
        sparse.append(moved(own.sparse, (places[own.width :] - width).clip(-1), len(names) - width))
    shape = given[0].dense.shape[1:] if given[0].width == width else (width,)
    rows = np.concatenate(numbers)
    return Inputs(names, rows.reshape(len(rows), *shape), csr_array(vstack(sparse)))
