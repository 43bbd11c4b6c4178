"""Scoring the candidates on their held-out steps, and choosing one."""

import copy
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.calibration._candidates import Candidate
from seqppl.calibration._folds import Folds, without_labels
from seqppl.checks._truth import Truth
from seqppl.decisions._change_time import ChangeTime
from seqppl.decisions._decision import Loss, decide
from seqppl.posterior._mixture import ChainMixture
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._threads import in_threads

_MARGIN = 0.01  # The share of the log loss that a larger repair must gain.
_TIE = 2  # Costs within so many standard errors of the least are as good as it.
_CAUTION = 0.5  # In standard errors. At 1, a saving that lies in one fold would never count.
_TRUE_WITHIN = 1.5  # The factor by which an expected cost may miss the realised one, and hold.

ByFold = Float[np.ndarray, " folds"]


class Score(NamedTuple):
    """A candidate's totals on each fold. The costs are None if there is no loss to go by."""

    log_loss: ByFold
    expected: ByFold | None = None
    realised: ByFold | None = None


class Scorer:
    """`reason` says why the `loss` that was given cannot be used, if that is so."""

    def __init__(self, folds: Folds, loss: Loss | None) -> None:
        self._folds, self.loss, self.reason = folds, loss, None
        data, layout = folds.data, folds.layout
        if loss is None or loss._stepwise:
            self._judged = data
            return
        whole = (layout.totals(folds.labels < 0) == 0)[layout.sequence]
        self._judged = without_labels(data, ~whole)
        by_sequence = type(loss)._realised_by_step is Loss._realised_by_step
        if np.count_nonzero(folds.totals(whole)) < 3:
            self.reason = "too few sequences are labelled throughout"
        elif folds.unit == "block" and (by_sequence or isinstance(loss, ChangeTime)):
            self.reason = "it prices whole sequences, and there are too few of them"
        self.loss = None if self.reason else loss

    def __call__(self, candidate: Candidate) -> Score:
        folds = self._folds
        log_loss = folds.log_losses(candidate.held_out(folds, ChainMixture.marginals))
        if self.loss is None:
            return Score(log_loss)
        posteriors, counts = zip(*candidate.distinct(), strict=True)
        costs = in_threads(partial(self._costs, loss=self.loss), posteriors)
        return Score(log_loss, *(np.array(costs) * np.array(counts)[:, None]).sum(0))

    def _costs(self, posterior: Posterior, loss: Loss) -> Float[np.ndarray, "2 folds"]:
        """Expected and realised. A cost that belongs to a sequence is shared among its steps."""
        layout, posterior = posterior.layout, copy.copy(posterior)
        posterior._data = self._judged
        truth, decision = Truth(posterior, loss), decide(posterior, loss._for_comparison())
        costs, realised = truth.costs(decision._actions_in_time()), np.zeros(layout.size)
        shared = np.repeat(costs.by_sequence / truth.lengths, truth.lengths)
        realised[truth.steps] = shared if costs.by_step is None else costs.by_step
        expected = getattr(decision, "_step_costs", None)
        if expected is None:
            expected = decision.expected_cost[layout.sequence] / layout.lengths[layout.sequence]
        return np.array([self._folds.totals(x * truth.steps) for x in (expected, realised)])


def chosen(scores: list[Score]) -> int:
    """The place of the best. The scores run from the untouched source to the largest repair.

    Realised costs are noisy. So all that tie with the cheapest are eligible, if their expected
    cost holds, and a larger one must save more than the noise could. A source that is eligible
    and has the best log score is left as it is.
    """
    log_losses = np.array([score.log_loss.sum() for score in scores])
    by_log_score = int(np.argmax(log_losses <= log_losses.min() * (1 + _MARGIN)))
    if scores[0].realised is None:
        return by_log_score
    by_fold = np.array([score.realised for score in scores])
    realised, expected = by_fold.sum(1), np.array([score.expected for score in scores]).sum(1)
    cheapest = int(realised.argmin())
    tied = realised - realised[cheapest] <= _TIE * _standard_error(by_fold - by_fold[cheapest])
    smaller = np.minimum(np.abs(expected), np.abs(realised))
    holds = np.abs(expected - realised) <= (_TRUE_WITHIN - 1) * smaller
    if not (eligible := tied & holds).any():
        return cheapest
    smallest = int(eligible.argmax())
    if smallest == by_log_score == 0:
        return 0
    cautious = realised + _CAUTION * _standard_error(by_fold - by_fold[smallest])
    return int(np.where(eligible, cautious, np.inf).argmin())


def table_of(names: list[str], scores: list[Score], folds: Folds) -> pd.DataFrame:
    """A row for each candidate. The standard error is that of its saving over the first."""
    columns = {"log_score": [-score.log_loss.sum() / folds.weights.sum() for score in scores]}
    if scores[0].realised is not None:
        realised = np.array([score.realised for score in scores])
        columns |= {
            "expected": list(np.array([score.expected for score in scores]).sum(1)),
            "realised": list(realised.sum(1)),
            "saving": list((realised[0] - realised).sum(1)),
            "standard_error": list(_standard_error(realised[0] - realised)),
        }
    return pd.DataFrame(columns, pd.Index(names, name="repair"))


def _standard_error(by_fold: Float[np.ndarray, "n folds"]) -> Float[np.ndarray, " n"]:
    """Of the total."""
    return by_fold.std(1, ddof=1) * np.sqrt(by_fold.shape[1])
