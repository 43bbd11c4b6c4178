"""Choose and price alarms that could claim the same event, on samples of their windows alone."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.data._packing import Layout, round_up
from seqppl.data._segments import Onsets
from seqppl.decisions._matching import best_alarms, overlap
from seqppl.decisions._wide_windows import WIDE, improved_alarms
from seqppl.posterior._mixture import ChainMixture
from seqppl.posterior._stretches import sample_stretches

Rows = Int[np.ndarray, " M"]

_FEWEST_SAMPLES = 32
_MOST_NUMBERS = 2**26  # In one set of samples.
_MOST_OPERATIONS = 2**32  # In one search.
_NUMPY_COST = 16  # What an operation counts as where it is not compiled.


def crowded(layout: Layout, alarms: Bool[np.ndarray, " N"], width: int) -> tuple[Rows, Rows]:
    """The alarms whose window overlaps another's, and their places with the sequences set apart."""
    rows = np.flatnonzero(alarms)
    places = rows + width * layout.sequence[rows]
    close = np.flatnonzero(np.diff(places) < width)
    kept = np.union1d(close, close + 1)
    return rows[kept], places[kept]


class CloseAlarms(NamedTuple):
    """An event is a step at which a span begins, by `onsets`. Each call draws new samples."""

    mixture: ChainMixture
    onsets: Onsets
    worth: Float[np.ndarray, " W"]
    samples: int
    rng: np.random.Generator

    def best(
        self,
        rows: Rows,
        gains: Float[np.ndarray, " N"],
        chances: Float[np.ndarray, " N"],
        false_alarm: float,
    ) -> Int[np.ndarray, " A"]:
        """The alarms among `rows` that cost least. `gains` are those of each alarm alone."""
        width = len(self.worth)
        # In a wide window, the sweeps come to about as much as 256 survivors would.
        work = max(len(rows), 32) * width * (256 if width > WIDE else width)
        places, events = self._sampled(rows, work)
        if width <= WIDE:
            return rows[best_alarms(places, gains[rows], self.worth, events)]
        # One alarm for each event that is expected, at the middle of its share of them.
        start = np.diff(np.round(np.cumsum(chances[rows], dtype=float)), prepend=0) > 0
        progress = self.mixture.chains.progress
        found = improved_alarms(places[start], places, events, self.worth, false_alarm, progress)
        return rows[np.searchsorted(places, found)]

    def overlaps(
        self, alarms: Bool[np.ndarray, " N"]
    ) -> tuple[Float[np.ndarray, " S"], Float[np.ndarray, " S"]]:
        """What each sequence's alarms are expected to take from each other, and its error."""
        layout, width = self.mixture.layout, len(self.worth)
        rows, _ = crowded(layout, alarms, width)
        mean, error = np.zeros((2, len(layout.lengths)))
        if len(rows):
            places, events = self._sampled(rows, _NUMPY_COST * len(rows) * width)
            sequences, first = np.unique(layout.sequence[rows], return_index=True)
            for i, own in zip(sequences, np.split(places, first[1:]), strict=True):
                lost = overlap(own, events, self.worth)
                mean[i], error[i] = lost.mean(), lost.std(ddof=1) / np.sqrt(len(lost))
        return mean, error

    def _sampled(self, centres: Rows, work: int) -> tuple[Rows, Bool[np.ndarray, "T n"]]:
        """The places of the `centres` on a time line that has just their windows, and its events.

        `work` is the number of operations that each sample will cost.
        """
        layout, width = self.mixture.layout, len(self.worth)
        rows, lengths = _windows(layout, centres, width // 2)
        # No window spans two sequences, or passes an end of the line.
        opens = np.diff(layout.sequence[rows], prepend=-1) > 0
        places = np.arange(len(rows)) + width * opens.cumsum()
        length = round_up(int(places[-1]) + width, 2)
        affordable = min(_MOST_NUMBERS // length, _MOST_OPERATIONS // work)
        count = min(self.samples, max(affordable, _FEWEST_SAMPLES))
        paths = sample_stretches(self.mixture, rows, lengths, count, self.rng)
        events = np.zeros((length, count), bool)
        events[places] = self.onsets.along(paths, (layout.step[rows] == 0)[:, None])
        return places[np.searchsorted(rows, centres)], events


def _windows(layout: Layout, centres: Rows, radius: int) -> tuple[Rows, Int[np.ndarray, " S"]]:
    """The rows of the windows, each with the step before it, and the lengths of their runs."""
    sequence = layout.sequence[centres]
    first = np.maximum(centres - radius - 1, layout.starts[sequence])
    stop = np.minimum(centres + radius + 1, layout.ends[sequence])
    apart = first[1:] >= stop[:-1]
    first, stop = first[np.append(True, apart)], stop[np.append(apart, True)]
    lengths = stop - first
    return np.arange(lengths.sum()) + np.repeat(stop - lengths.cumsum(), lengths), lengths
