"""`guarantee`, and the `Guarantee` that it returns."""

from collections.abc import Hashable
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.checks._truth import Truth
from seqppl.decisions._change_time import ChangeTime
from seqppl.decisions._conformal import allowed_errors, checked_share, least_threshold
from seqppl.decisions._decision import Decision, Loss, require_loss
from seqppl.decisions._events import Events
from seqppl.decisions._per_step import CostMatrix, Hamming
from seqppl.guarantees._change_time import TimeRules
from seqppl.guarantees._events import EventRules
from seqppl.guarantees._rules import Errors, Promise, Rules
from seqppl.guarantees._steps import StepRules
from seqppl.models._provenance import warn_unless_held_out
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import as_html, counted, whole_number

_MARGIN = 1 + 1e-4  # Steps that tie with the deciding one stay on its side, however they round.
# Higher prices are tried too, at which these shares of the least price's errors remain.
_FURTHER = np.array([0.75, 0.5, 0.25])


def guarantee(
    source: Any,
    held_out: Any,
    loss: Loss,
    *,
    misses: float | None = None,
    false_alarms: float | None = None,
    false_steps: float | None = None,
    state: Hashable = None,
    within: int | None = None,
) -> "Guarantee":
    """The cheapest rule that keeps one kind of error to a share, even if the model is wrong.

    `source` is anything with `infer`, and `held_out` labelled `Sequences` that it has not seen.
    The rule decides under `loss` with an extra price on that error, at which conformal risk
    control makes the promise hold, on average, for new sequences like those. Give one of:

    - `misses`: the share of all events that are missed, of all steps in `state` that get another
      action, or of all changes that are not called, `within` so many steps if that is given.
    - `false_alarms`: the share of sequences that have any false alarm.
    - `false_steps`: the share of all steps outside `state` that get its action.

    `CostMatrix` and `Hamming` need `state`. `Events` and `ChangeTime` have their own.

    >>> import seqppl as sp
    >>> model = sp.HMM(["off", "on"], sp.emissions.Gaussian([0, 1.3], 1), initial=[0.8, 0.2],
    ...                transition=[[0.85, 0.15], [0.3, 0.7]])
    >>> rule = guarantee(model, model.simulate(12, 300), sp.losses.Hamming(), misses=0.05,
    ...                  state="on")
    >>> rule.promise
    "At most 5% of the steps in 'on' do not get the action 'on'"
    >>> len(rule.decide(model.simulate(12, 300, seed=1)).actions)
    300
    """
    shares = {"misses": misses, "false_alarms": false_alarms, "false_steps": false_steps}
    given = [(kind, share) for kind, share in shares.items() if share is not None]
    if len(given) != 1:
        raise TypeError("Give one of misses, false_alarms and false_steps, such as misses=0.05.")
    promise = checked_promise(loss, *given[0], state, within)
    if not callable(getattr(source, "infer", None)):
        raise TypeError(f"source must have infer, as a fit does, got {type(source).__name__}.")
    posterior = source.infer(held_out)
    truth = Truth(posterior, loss)
    warn_unless_held_out(source, posterior._data)
    rules = _rules(posterior, loss, promise)
    errors = rules.errors(truth.codes)
    allowed = allowed_errors(errors.counts, promise.share, rules.noun)
    least = _price(errors, allowed)
    # The curve leads from the unconstrained decision to the least price, and some way past it.
    marks = np.append(np.linspace(len(errors.clearing), allowed, 6), errors.left(least) * _FURTHER)
    prices = sorted({0.0, least, *(_price(errors, int(x)) for x in marks)})
    costs = {x: truth.costs(rules.actions(x)).by_sequence for x in prices}
    price = _cheapest(costs, least)
    curve = np.array([[x, errors.left(x), costs[x].sum()] for x in prices])
    words = f"At most {100 * promise.share:.4g}% of the {rules.noun} {rules.error}"
    size = len(errors.counts), int(errors.counts.sum())
    return Guarantee(source, loss, promise, words, price, curve, size)


class Guarantee:
    """A rule that keeps a `promise`, by an extra `price` on each such error. Made by `guarantee`.

    The price is in the units of the loss, and at 0 the rule is the unconstrained decision.
    """

    def __init__(
        self,
        source: Any,
        loss: Loss,
        terms: Promise,
        promise: str,
        price: float,
        curve: Float[np.ndarray, "n 3"],
        size: tuple[int, int],
    ) -> None:
        self.source, self.loss, self.promise, self.price = source, loss, promise, price
        self._terms, self._curve = terms, curve
        self._sequences, self._chances = size

    def decide(self, data: Any) -> Decision:
        """The rule's actions. Their expected cost is under the loss alone, without the price."""
        posterior = self.source.infer(data)
        rules = _rules(posterior, self.loss, self._terms)
        decision = rules.decision(self.price) if self.price else rules.base
        decision._posterior = posterior
        return decision

    def error_rate(self, data: Any) -> float:
        """The promised share, as it turns out on labelled data."""
        posterior = self.source.infer(data)
        labels = Truth(posterior, self.loss).codes
        rules = _rules(posterior, self.loss, self._terms)
        errors = rules.errors(labels)
        if not errors.counts.any():
            raise ValueError(f"This data has no {rules.noun}, so they have no rate of errors.")
        return errors.left(self.price) / int(errors.counts.sum())

    def to_frame(self) -> pd.DataFrame:
        """The unconstrained decision and the rule, as they did on the held-out sequences."""
        prices, errors, costs = self._curve[[0, self._chosen()]].T
        columns = {
            "price": prices,
            "errors": errors.astype(int),
            "out_of": self._chances,
            "error_rate": errors / self._chances,
            "realised": costs,
            "extra_cost": costs - costs[0],
        }
        return pd.DataFrame(columns, ["unconstrained", "guaranteed"])

    def plot(self, ax: Any = None) -> Any:
        """Draw held-out cost against the rate of errors as the price rises. Returns the axes."""
        from seqppl.drawing import _checks

        _, errors, costs = self._curve.T
        rates, share = errors / self._chances, self._terms.share
        return _checks.guarantee(ax, self.promise, share, rates, costs, self._chosen())

    def __repr__(self) -> str:
        return f"{self._heading()}\n{self.to_frame().to_string(float_format='{:.5g}'.format)}"

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html(float_format="{:.5g}".format)
        return as_html(f"<p>{escape(self._heading())}</p>{table}")

    def _heading(self) -> str:
        return f"{self.promise}. On {counted(self._sequences, 'held-out sequence')}:"

    def _chosen(self) -> int:
        return int(np.searchsorted(self._curve[:, 0], self.price))


def checked_promise(loss: Loss, kind: str, share: Any, state: Hashable, within: Any) -> Promise:
    require_loss(loss)
    name = type(loss).__name__
    if isinstance(loss, Events | ChangeTime):
        if kind == "false_steps":
            raise TypeError(f"{name} has no false steps. Give misses or false_alarms.")
        if state is not None and state != loss._state:
            raise ValueError(f"This loss is about the state {loss._state!r}. Leave out state.")
        state = loss._state
    elif not isinstance(loss, CostMatrix | Hamming):
        raise TypeError(f"A guarantee takes CostMatrix, Hamming, Events or ChangeTime, not {name}.")
    elif state is None:
        raise TypeError(f"With {name}, give state=, the one whose {kind} are to be kept rare.")
    if within is not None:
        if kind != "misses" or not isinstance(loss, ChangeTime):
            raise TypeError("within is for the misses of a ChangeTime. Events has its tolerance.")
        within = whole_number("within", within, 0)
    return Promise(kind, checked_share(kind, share), state, within)


def _rules(posterior: Posterior, loss: Loss, promise: Promise) -> Rules:
    if isinstance(loss, Events):
        return EventRules(posterior, loss, promise)
    if isinstance(loss, ChangeTime):
        return TimeRules(posterior, loss, promise)
    return StepRules(posterior, loss, promise)


def _price(errors: Errors, allowed: int) -> float:
    return max(least_threshold(errors.clearing, allowed) * _MARGIN, 0.0)


def _cheapest(costs: dict[float, Float[np.ndarray, " S"]], least: float) -> float:
    """The `least` price that keeps the promise, unless a higher one is clearly cheaper.

    That happens where the model is too sure. Any higher price keeps the promise too.
    """

    def saving(price: float) -> float:
        saved = costs[least] - costs[price]
        error = saved.std(ddof=1) * np.sqrt(len(saved)) if len(saved) > 1 else np.inf
        return saved.sum() if saved.sum() > 2 * error else 0

    return max((x for x in costs if x >= least), key=saving)
