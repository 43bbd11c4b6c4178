"""Choose alarms whose windows are wide, by moving, dropping and adding one at a time.

Some best matching never crosses itself. So given what the earlier alarms earn from the events
before each step, and the later ones from those after it, one more alarm is priced in one pass over
its window. A sweep over all the rows takes time in proportion to the width, and not its square.
"""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.decisions._matching import Totals, matched, offers_at, shifted
from seqppl.runtime._progress import tracked

WIDE = 32
"""The width of a window beyond which this search takes over from the recursion."""
_MOST_SWEEPS = 6
_REACH = 2  # In windows: how far from a change the alarms are searched again.
_BLOCK = 64  # The later alarms' totals are held for so many at a time, and look as far past them.


class _Side(NamedTuple):
    """The alarms on one side of a gap: the nearest one's place, and their totals in its window.

    Those of the later side run backwards in time.
    """

    place: int
    totals: Totals


def improved_alarms(
    start: Int[np.ndarray, " A"],
    useful: Int[np.ndarray, " M"],
    events: Bool[np.ndarray, "T n"],
    worth: Float[np.ndarray, " W"],
    false_alarm: float,
    progress: bool,
) -> Int[np.ndarray, " B"]:
    """Steps among `useful` that cost no more on the sampled `events` than `start` does."""
    search, alarms = _Search(useful, events, worth.astype(np.float32), false_alarm), start.tolist()
    changed = useful
    for _ in tracked(range(_MOST_SWEEPS), "Searching", progress):
        before, alarms = alarms, search.sweep(alarms, changed)
        if not len(changed := np.setxor1d(before, alarms)):
            break
    return np.array(alarms, int)


class _Search(NamedTuple):
    useful: Int[np.ndarray, " M"]
    events: Bool[np.ndarray, "T n"]
    worth: Float[np.ndarray, " W"]
    false_alarm: float

    def sweep(self, alarms: list[int], changed: Int[np.ndarray, " C"]) -> list[int]:
        """Offer each gap a new alarm, and put each old one where it gains most, if anywhere.

        It looks only near what `changed` in the sweep before, or has in this one. So a long
        sequence is not searched all over again for the sake of its slowest part.
        """
        kept, earlier = [], self._nothing(-1)
        reach, latest = _REACH * len(self.worth), -np.inf
        for later, old in self._gaps(alarms):
            low, high = np.searchsorted(changed, [earlier.place - reach, later.place + reach])
            settled = low == high and latest < earlier.place - reach
            place = old if settled else self._best_between(earlier, later, old)
            if place != old:
                latest = max(place or 0, old or 0)
            if place is not None:
                kept.append(place)
                earlier = self._joined(earlier, place, 1)
        return kept

    def _gaps(self, alarms: list[int]) -> Iterator[tuple[_Side, int | None]]:
        """What follows the gap before each alarm, and then what follows the alarm itself."""
        end = self._nothing(len(self.events))
        for first in range(0, len(alarms), _BLOCK):
            backwards = alarms[first : first + 2 * _BLOCK][::-1]
            sides = [*accumulate(backwards, lambda x, at: self._joined(x, at, -1), initial=end)]
            for _ in alarms[first : first + _BLOCK]:
                own = sides.pop()
                yield own, None
                yield sides[-1], own.place
        yield end, None

    def _best_between(self, earlier: _Side, later: _Side, old: int | None) -> int | None:
        low, high = np.searchsorted(self.useful, [earlier.place + 1, later.place])
        places = self.useful[low:high].tolist()
        gains = np.array([self._gain(earlier, later, place) for place in places])
        if old in places:  # A tie moves nothing.
            gains[places.index(old)] += 1e-4 * self.worth.max()
        return places[gains.argmax()] if gains.max(initial=0) > self.false_alarm else None

    def _gain(self, earlier: _Side, later: _Side, place: int) -> float:
        before = shifted(earlier.totals, place - earlier.place)
        after = shifted(later.totals, later.place - place)[::-1]
        with_it = (before[:-1] + offers_at(place, self.events, self.worth) + after[1:]).max(0)
        return float((with_it - (before + after).max(0)).clip(0).mean())

    def _joined(self, side: _Side, place: int, direction: int) -> _Side:
        offers = offers_at(place, self.events, self.worth)[::direction]
        totals = matched(shifted(side.totals, abs(place - side.place)), offers)
        return _Side(place, totals - totals[-1])  # Only differences count, and these stay small.

    def _nothing(self, place: int) -> _Side:
        return _Side(place, np.zeros((len(self.worth) + 1, self.events.shape[1]), np.float32))
