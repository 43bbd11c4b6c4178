"""A price on missed events or on false alarms, under `Events`.

A search at each price would be slow, and its errors need not fall as the price rises. So one
search gives the unconstrained alarms, and a price adds others or drops some, best value first.
"""

import heapq
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.data._segments import Onsets
from seqppl.data._values import name_array, state_code
from seqppl.decisions._close_alarms import CloseAlarms
from seqppl.decisions._decision import Decision, EventDecision
from seqppl.decisions._events import lone_gains
from seqppl.guarantees._matching import Matching
from seqppl.guarantees._rules import LEAST_CHANCE, LEAST_PRICE, Errors, Promise, Rules
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._progress import tracked

Changes = Iterator[tuple[float, int]]
"""Alarms to add or to drop, as the price and the step of each, in order of price."""

_ROUNDING = 1e-6  # A chance in float32 cannot be told from 1 more finely.


class EventRules(Rules):
    def __init__(self, posterior: Posterior, loss: Any, promise: Promise) -> None:
        super().__init__(posterior, loss, promise)
        state = state_code(promise.state, posterior.state_names)
        self._onsets = Onsets.of(posterior.state_names, state)
        self._worth = loss._worth(int(self.layout.lengths.max(initial=0)))
        self._chances, self._gains = lone_gains(posterior, self._onsets, self._worth)
        hits = lone_gains(posterior, self._onsets, np.ones(len(self._worth)))[1]
        self._alarms = [np.flatnonzero(x).tolist() for x in self.layout.split(self.base._alarms)]
        parts = map(self.layout.split, (self._chances, hits, self._gains))
        changes = _added if self.against_misses else _dropped
        self._pending = [
            changes(_Unclaimed(self._worth, *own), alarms, loss._false_alarm)
            for alarms, *own in zip(self._alarms, *parts, strict=True)
        ]
        self._found: list[list[tuple[float, int]]] = [[] for _ in self._pending]
        self.noun, self.error = "sequences", f"have a false alarm for {promise.state!r}"
        if self.against_misses:
            self.noun, self.error = f"events of {promise.state!r}", "are missed"

    def actions(self, price: float) -> list[Any]:
        found = []
        for i in self._tracked(range(len(self._alarms))):
            changed = takewhile(lambda change: change[0] <= price, self._changes(i))
            found.append(np.array(sorted({*self._alarms[i]} ^ {x for _, x in changed}), int))
        return found

    def decision(self, price: float) -> Decision:
        layout, loss = self.layout, self.loss
        alarms = np.zeros(layout.size, bool)
        for own, steps in zip(layout.split(alarms), self.actions(price), strict=True):
            own[steps] = True
        rng = np.random.default_rng(loss._seed)
        close = CloseAlarms(self.posterior._mixture, self._onsets, self._worth, loss._samples, rng)
        lost, error = close.overlaps(alarms)
        alone = loss._miss * self._chances + (loss._false_alarm - self._gains) * alarms
        costs = np.maximum(layout.totals(alone) + lost, 0)
        decision = EventDecision(self.posterior, costs, False, alarms)
        decision.standard_error = error
        return decision

    def errors(self, labels: Int[np.ndarray, " N"]) -> Errors:
        states, clearing, counts = self.posterior.state_names, [], []
        path = name_array(states)[labels]
        events = self.layout.split(self.loss._events("The labels", path, states, self.layout))
        for i in self._tracked(self.labelled(labels)):
            clearing += self._clearing(i, events[i])
            counts.append(events[i].sum() if self.against_misses else 1)
        return Errors(np.array(clearing), np.array(counts))

    def _changes(self, sequence: int) -> Changes:
        """Each is worked out once, and only when some price reaches it."""
        yield from self._found[sequence]
        for change in self._pending[sequence]:
            self._found[sequence].append(change)
            yield change

    def _clearing(self, sequence: int, events: Bool[np.ndarray, " T"]) -> list[float]:
        matching = Matching(np.flatnonzero(events).tolist(), len(self._worth) // 2)
        changes = self._changes(sequence)
        if not self.against_misses:
            # The alarms that go last come first. The first with no event of its own must go.
            return next(([x] for x, step in reversed([*changes]) if not matching.add(step)), [])
        missed = events.sum() - sum(map(matching.add, self._alarms[sequence]))
        prices: list[float] = []
        while len(prices) < missed:
            price, step = next(changes)
            if matching.add(step):
                prices.append(price)
        return prices

    def _tracked(self, sequences: Any) -> Any:
        return tracked(sequences, "Pricing", self.posterior._mixture.chains.progress)


class _Unclaimed:
    """How many events are expected at each step of one sequence that no alarm has claimed yet.

    An alarm alone catches an event with the chance `hits`, and saves `gains`. Beside others, it is
    taken to catch the same part of whatever they have left in its window.
    """

    def __init__(
        self,
        worth: Float[np.ndarray, " W"],
        chances: Float[np.ndarray, " T"],
        hits: Float[np.ndarray, " T"],
        gains: Float[np.ndarray, " T"],
    ) -> None:
        self._width, known = len(worth), hits > 1e-30
        self._left = np.pad(chances.astype(float).clip(LEAST_CHANCE), self._width // 2)
        expected = np.convolve(self._left, np.ones(self._width), "valid") if len(hits) else hits
        self._parts = np.where(known, hits / expected, 1).clip(0, 1 - _ROUNDING)
        self.alone = self._parts * expected
        self.savings = np.divide(gains, hits, out=np.full(len(hits), worth.max()), where=known)

    def catch(self, step: int) -> float:
        """The chance that one more alarm there catches an event. It is never quite 0."""
        return max(self._parts[step] * self._left[step : step + self._width].sum(), 1e-200)

    def claim(self, step: int) -> None:
        self._left[step : step + self._width] *= 1 - self._parts[step]


def _added(events: _Unclaimed, alarms: list[int], false_alarm: float) -> Changes:
    """An alarm at every other step, each at the price of a miss that pays for it.

    A new alarm only ever raises the others' prices, so a price is renewed when it comes to the top.
    """
    for step in alarms:
        events.claim(step)
    others = np.delete(np.arange(len(events.alone)), alarms)
    prices = (false_alarm / events.alone - events.savings)[others]
    heap, reached = list(zip(prices.tolist(), others.tolist(), strict=True)), LEAST_PRICE
    heapq.heapify(heap)
    while heap:
        step = heapq.heappop(heap)[1]
        price = float(false_alarm / events.catch(step) - events.savings[step])
        if heap and price > heap[0][0]:
            heapq.heappush(heap, (price, step))
        else:
            events.claim(step)
            reached = max(reached, price)
            yield reached, step


def _dropped(events: _Unclaimed, alarms: list[int], false_alarm: float) -> Changes:
    """Every alarm, each at the price of a false one that outweighs what it saves."""
    changes = []
    for step in sorted(alarms, key=lambda step: -events.alone[step]):
        catch = events.catch(step)
        price = (catch * events.savings[step] - false_alarm) / max(1 - catch, _ROUNDING)
        changes.append((max(float(price), LEAST_PRICE), step))
        events.claim(step)
    yield from sorted(changes)
