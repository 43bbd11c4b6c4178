"""A price on calling a change before it comes, or on missing it, under `ChangeTime`."""

from collections.abc import Iterable
from math import inf
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from seqppl.data._values import state_code
from seqppl.decisions._decision import Decision, TimeDecision
from seqppl.guarantees._rules import LEAST_CHANCE, LEAST_PRICE, Errors, Promise, Rules
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import counted
from seqppl.runtime._progress import tracked


class TimeRules(Rules):
    """As the price rises, each call moves ever earlier against misses, and otherwise ever later."""

    def __init__(self, posterior: Posterior, loss: Any, promise: Promise) -> None:
        if promise.within is not None and posterior._is_timed:
            raise ValueError(
                "within counts steps, and this model is in continuous time. Leave it out, or "
                "promise false_alarms."
            )
        super().__init__(posterior, loss, promise)
        changes = [x.astype(float) for x in self.posterior.change_time(promise.state)]
        self._risks, self._moves = self.loss._risks(self.posterior, changes), []
        for i in tracked(range(len(changes)), "Pricing", posterior._mixture.chains.progress):
            start, length = int(self.base._steps[i]), len(changes[i]) - 1
            onward = range(start, -1, -1) if self.against_misses else range(start, length + 1)
            chances = self._error_chances(changes[i] + LEAST_CHANCE)
            self._moves.append(_lower_hull(onward, chances.tolist(), self._risks[i].tolist()))
        self.noun, self.error = "sequences", f"are called before a change to {promise.state!r}"
        if self.against_misses:
            self.noun, self.error = f"changes to {promise.state!r}", "are never called"
            if promise.within is not None:
                self.error = f"are not called within {counted(promise.within, 'step')}"

    def actions(self, price: float) -> list[Any]:
        return [int(steps[prices <= price][-1]) for steps, prices in self._moves]

    def decision(self, price: float) -> Decision:
        steps = self.actions(price)
        costs = np.array([risk[step] for risk, step in zip(self._risks, steps, strict=True)])
        return TimeDecision(self.posterior, costs, True, np.array(steps, int))

    def errors(self, labels: Int[np.ndarray, " N"]) -> Errors:
        state = state_code(self.promise.state, self.posterior.state_names)
        paths, clearing, counts = self.layout.split(labels), [], []
        for i in self.labelled(labels):
            change = np.append(paths[i] == state, True).argmax()
            (steps, prices), length = self._moves[i], len(paths[i])
            wrong = self._error_chances(np.arange(length + 1) == change)[steps] > 0
            if wrong[0]:
                clearing.append(prices[wrong.argmin()])
            counts.append(int(change < length or not self.against_misses))
        return Errors(np.array(clearing), np.array(counts))

    def _error_chances(self, change: np.ndarray) -> Float[np.ndarray, " T+1"]:
        """Of a call at each step, or of none, given the distribution of the change's step."""
        if not self.against_misses:
            return np.append(change[:0:-1].cumsum()[::-1], 0)
        length, within = len(change) - 1, self.promise.within
        before = np.append(0, change[:-1].cumsum())
        in_time = np.arange(length) - (length if within is None else min(within, length))
        return np.append(before[in_time.clip(0)], before[-1])


def _lower_hull(
    onward: Iterable[int], chances: list[float], risks: list[float]
) -> tuple[Int[np.ndarray, " V"], Float[np.ndarray, " V"]]:
    """The steps that minimise `risks + price * chances` at some price, and the least such prices.

    `onward` starts at the best step for a price of 0, and the chances never rise along it.
    """
    steps: list[int] = []
    prices: list[float] = []
    for step in onward:
        price = -inf
        while steps:
            fall, rise = chances[steps[-1]] - chances[step], risks[step] - risks[steps[-1]]
            price = rise / fall if fall > 0 else inf if rise >= 0 or len(steps) == 1 else -inf
            if price > prices[-1]:
                break
            del steps[-1], prices[-1]
        if price < inf:
            steps.append(step)
            prices.append(price)
    return np.array(steps), np.append(0, np.clip(prices[1:], LEAST_PRICE, None))
