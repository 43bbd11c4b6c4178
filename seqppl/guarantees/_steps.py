"""A price on the missed or false steps of one state, under `CostMatrix` or `Hamming`."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from seqppl.data._values import name_array, state_code
from seqppl.decisions._decision import Decision, StepDecision
from seqppl.decisions._per_step import Hamming
from seqppl.guarantees._rules import LEAST_CHANCE, LEAST_PRICE, Errors, Promise, Rules
from seqppl.posterior._posterior import Posterior


class StepRules(Rules):
    """Each step changes at most once: to the state's own action, or from it to the next best."""

    def __init__(self, posterior: Posterior, loss: Any, promise: Promise) -> None:
        self._state = state_code(promise.state, posterior.state_names)
        super().__init__(posterior, loss, promise)
        marginals, codes = posterior._mixture.marginals().astype(float), self.base._codes
        self._risks, self._action = self._risks_and_action(marginals)
        if self.against_misses:
            self._changed = np.full(len(codes), self._action)
            chance = marginals[:, self._state]
        else:
            others = np.where(np.arange(len(self.base._names)) == self._action, np.inf, self._risks)
            self._changed = np.where(codes == self._action, others.argmin(1), codes)
            chance = np.delete(marginals, self._state, 1).sum(1)  # 1 - p would round to 0.
        extra = self._risk_of(self._changed) - self._risk_of(codes)
        self._prices = (extra / chance.clip(LEAST_CHANCE)).clip(LEAST_PRICE)
        state, action = posterior.state_names[self._state], self.base._names[self._action]
        self.noun, self.error = {
            "misses": (f"steps in {state!r}", f"do not get the action {action!r}"),
            "false_steps": (f"steps outside {state!r}", f"get the action {action!r}"),
            "false_alarms": ("sequences", f"get the action {action!r} anywhere outside {state!r}"),
        }[promise.kind]

    def actions(self, price: float) -> list[Any]:
        return self.layout.split(name_array(self.base._names)[self._codes(price)])

    def decision(self, price: float) -> Decision:
        codes = self._codes(price)
        costs = self._risk_of(codes)
        totals = self.layout.totals(costs)
        return StepDecision(self.posterior, totals, True, codes, self.base._names, costs)

    def errors(self, labels: Int[np.ndarray, " N"]) -> Errors:
        exposed = (labels >= 0) & ((labels == self._state) == self.against_misses)
        wrong, labelled = exposed & (self._changed != self.base._codes), self.labelled(labels)
        if self.promise.kind != "false_alarms":
            return Errors(self._prices[wrong], self.layout.totals(exposed)[labelled].astype(int))
        highest = np.zeros(len(self.posterior))
        np.maximum.at(highest, self.layout.sequence[wrong], self._prices[wrong])
        return Errors(highest[highest > 0], np.ones(len(labelled), int))

    def _codes(self, price: float) -> Int[np.ndarray, " N"]:
        return np.where(self._prices <= price, self._changed, self.base._codes)

    def _risk_of(self, codes: Int[np.ndarray, " N"]) -> Float[np.ndarray, " N"]:
        return self._risks[np.arange(len(codes)), codes]

    def _risks_and_action(
        self, marginals: Float[np.ndarray, "N K"]
    ) -> tuple[Float[np.ndarray, "N A"], int]:
        """Each action's expected cost, and the one named as the state, or else cheapest in it."""
        states, names = self.posterior.state_names, self.base._names
        if len(names) < 2:
            raise ValueError("With one action there is no choice of rule, so nothing to promise.")
        if isinstance(self.loss, Hamming):
            return 1 - marginals, self._state
        columns, costs = self.loss._aligned(states)[1], self.loss._costs
        by_column = marginals[:, columns.argsort()]
        risks = np.einsum("nak,nk->na", costs.rows(self.layout.lengths), by_column)
        if states[self._state] in names:
            return risks, names.index(states[self._state])
        in_state = [x[..., columns[self._state]].reshape(-1, len(names)) for x in costs.parts]
        return risks, int(np.concatenate(in_state).sum(0).argmin())
