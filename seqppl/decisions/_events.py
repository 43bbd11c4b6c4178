"""Events: alarms matched one to one with the steps at which a state is entered."""

import copy
from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int

from seqppl.data._packing import Layout
from seqppl.data._segments import Onsets
from seqppl.data._values import state_code
from seqppl.decisions._close_alarms import CloseAlarms, crowded
from seqppl.decisions._decision import Constants, Decision, EventDecision, Loss
from seqppl.decisions._inputs import in_state, path_codes, price, with_names
from seqppl.decisions._matching import best_alarms, matched_events
from seqppl.decisions._smoothed import Smoothed, events_terms, mean_mistake
from seqppl.posterior import _queries
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import whole_number, within_memory


class Events(Loss):
    """Each step that enters `state` is an event, a first step in it included.

    A tag such as `B-PER` or `I-PER` stands for its type: the events are then the first steps of
    that type's entities, even of one that directly follows another.

    The action is a sorted array of steps. Its cost is that of the cheapest one-to-one matching of
    alarms to events within `tolerance` steps: `timing` per step of offset, plus each `miss` and
    `false_alarm`. `samples` and `seed` serve the search among alarms that lie close together.

    >>> Events(1, miss=5, false_alarm=2, tolerance=1, timing=0.5)([2, 5], [0, 1, 1, 0, 0, 0])
    2.5
    """

    _searches = True  # Whether alarms may lie so close that they could claim one event.

    def __init__(
        self,
        state: Hashable,
        *,
        miss: float,
        false_alarm: float,
        tolerance: int = 0,
        timing: float = 0,
        samples: int = 1000,
        seed: int = 0,
    ) -> None:
        self._state, self._timing = state, price("timing", timing)
        self._miss, self._false_alarm = price("miss", miss), price("false_alarm", false_alarm)
        self._tolerance = whole_number("tolerance", tolerance, 0)
        self._samples, self._seed = (
            whole_number("samples", samples, 2),
            whole_number("seed", seed, 0),
        )

    def __call__(self, action: Any, true_path: Any, states: Any = None) -> float:
        events = self._events("true_path", true_path, states)
        return float(self._by_step([action], events, Layout(np.array([len(events)]))).sum())

    def __repr__(self) -> str:
        return (
            f"Events({self._state!r}, miss={self._miss}, false_alarm={self._false_alarm}, "
            f"tolerance={self._tolerance}, timing={self._timing})"
        )

    def _realised_by_step(
        self, posterior: Posterior, actions: list[Any], truths: list[np.ndarray]
    ) -> Float[np.ndarray, " N"]:
        layout = posterior.layout
        events = self._events("true_path", np.concatenate(truths), posterior.state_names, layout)
        return self._by_step(actions, events, layout)

    def _by_step(
        self, actions: list[Any], events: Bool[np.ndarray, " N"], layout: Layout
    ) -> Float[np.ndarray, " N"]:
        """A miss or an error of timing falls on the event's step, and a false alarm on its own."""
        each = zip(actions, layout.lengths, layout.starts, strict=True)
        alarms = np.concatenate([start + _checked_alarms(x, length) for x, length, start in each])
        worth, rows = self._worth(int(layout.lengths.max())), np.flatnonzero(events)
        apart = len(worth) * layout.sequence  # So that no window spans two sequences.
        found = matched_events(alarms + apart[alarms], rows + apart[rows], worth)
        costs, hit = self._miss * events, found >= 0
        costs[rows[found[hit]]] = self._timing * np.abs(alarms[hit] - rows[found[hit]])
        np.add.at(costs, alarms[~hit], self._false_alarm)
        return costs

    def _constants(self, posterior: Posterior, labels: Int[np.ndarray, " N"]) -> Constants:
        yield "no alarm", [np.zeros(0, int)] * len(posterior)

    def _trusting(self, path: np.ndarray, states: tuple) -> Int[np.ndarray, " n"]:
        return np.flatnonzero(self._events("path", path, states))

    def _for_comparison(self) -> Self:
        spaced = copy.copy(self)
        spaced._searches = False
        return spaced

    def _events(
        self, name: str, path: Any, states: Any, layout: Layout | None = None
    ) -> Bool[np.ndarray, " T"]:
        """Along one path, or along those of a `layout` laid end to end."""
        if states is None:
            in_state(name, path, self._state, None)  # It refuses to compare names with numbers.
        names = with_names([self._state], states, path)
        codes = path_codes(name, path, names)
        first = (np.arange(len(codes)) if layout is None else layout.step) == 0
        return self._onsets(names).along(codes, first)

    def _onsets(self, states: tuple) -> Onsets:
        return Onsets.of(states, state_code(self._state, states))

    def _worth(self, longest: int) -> Float[np.ndarray, " W"]:
        """What a match saves at each offset that saves anything."""
        reach = min(self._tolerance, max(longest - 1, 0))
        worth = self._miss + self._false_alarm - self._timing * np.abs(np.arange(-reach, reach + 1))
        return worth[worth > 0] if worth[reach] > 0 else np.zeros(1)

    def _smoothed(self, states: tuple, layout: Layout) -> Smoothed:
        within_memory(f"A tolerance of {self._tolerance} steps", 8 * self._tolerance * layout.cells)
        worth = self._worth(self._tolerance + 1)
        unit = mean_mistake([self._miss, self._false_alarm])
        terms = Partial(events_terms, np.stack(self._onsets(states)))
        prices = self._miss / unit, self._false_alarm / unit, worth / unit
        return Smoothed(terms, prices, unit)

    def _decide(self, posterior: Posterior) -> Decision:
        layout, onsets = posterior.layout, self._onsets(posterior.state_names)
        worth = self._worth(int(layout.lengths.max(initial=0)))
        chances, gains = lone_gains(posterior, onsets, worth)
        gains -= self._false_alarm
        # Other alarms can only take from what one gains alone, so the rest never pay.
        alarms = gains > 1e-6 * worth.max()
        rivals, places = crowded(layout, alarms, len(worth))
        unaided = self._miss * layout.totals(chances)
        lost, error, exact = np.zeros(len(unaided)), np.zeros(len(unaided)), not len(rivals)
        if not exact:
            alarms[rivals] = False
            closer = alarms.copy()
            alarms[rivals[best_alarms(places, gains[rivals], worth, None)]] = True
        if not exact and self._searches:
            rng = np.random.default_rng(self._seed)
            close = CloseAlarms(posterior._mixture, onsets, worth, self._samples, rng)
            closer[close.best(rivals, gains, chances, self._false_alarm)] = True
            # The search flatters what it finds, so that must win on new samples too.
            lost, error = close.overlaps(closer)
            wins = lost + 2 * error < layout.totals(gains * closer - gains * alarms)
            alarms = np.where(wins[layout.sequence], closer, alarms)
            lost, error = close.overlaps(alarms)
        # This is exact but for what close alarms take from each other, which is sampled.
        cost = np.maximum(unaided - layout.totals(gains * alarms) + lost, 0)
        decision = EventDecision(posterior, cost, exact, alarms)
        decision.standard_error = error
        return decision


def _checked_alarms(action: Any, length: int) -> Int[np.ndarray, " A"]:
    alarms = np.asarray(action)
    steps = alarms.ndim == 1 and (alarms.dtype.kind in "iu" or not alarms.size)
    if not steps or ((alarms < 0) | (alarms >= length)).any():
        raise ValueError(f"action must list steps from 0 to {length - 1}, got {action!r:.60}.")
    return np.sort(alarms).astype(int)


def lone_gains(
    posterior: Posterior, onsets: Onsets, worth: Float[np.ndarray, " W"]
) -> tuple[Float[np.ndarray, " N"], Float[np.ndarray, " N"]]:
    """Each step's chance of an event, and what one alarm alone would save by its nearest event."""
    layout, width = posterior.layout, len(worth)
    within_memory(f"A tolerance of {width // 2} steps", 2 * width * max(layout.cells, 64 * width))
    recent = posterior._mixture.average(_queries.recent_entries, *onsets, steps=width, width=width)
    rows, last = np.arange(layout.size), layout.ends[layout.sequence] - 1
    gains = np.zeros(layout.size)
    for radius, drop in enumerate(-np.diff(worth[width // 2 :], append=0)):
        end = np.minimum(rows + radius, last)
        gains += drop * recent[end, end - rows + radius]
    return recent[:, 0], gains
