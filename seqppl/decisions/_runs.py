"""An alarm's level and cost from labelled runs. Every level here is in log odds."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.data._labels import label_codes
from seqppl.data._packing import Layout
from seqppl.data._values import state_code
from seqppl.decisions._change_time import ChangeTime
from seqppl.decisions._conformal import least_threshold
from seqppl.decisions._waiting import expected_waiting, waiting_along
from seqppl.decisions._watch import log_odds
from seqppl.posterior import _queries
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._mixture import ChainMixture

_FOLDS = 20
_MARGIN = 1e-4  # More than rounding can move the log odds, relative to their size.
_LOWEST_LEVEL = -1e30


@dataclass(frozen=True)
class Runs:
    """Labelled runs as an alarm sees them. The N steps of the S runs are in order of time.

    - `log_odds` is that of the change having come, given the run so far, and `peaks` its running
      maximum. So an alarm is still silent at the steps whose peak is below its level.
    - `changes` has each run's first step in the state, or its length for never.
    - `early` is a step's cost if the alarm has rung by then, and `late` its cost if it has not.
      In continuous time they are those of the gap after the step.
    - A run whose weight is 0 does not count.
    """

    layout: Layout
    log_odds: Float[np.ndarray, " N"]
    peaks: Float[np.ndarray, " N"]
    changes: Int[np.ndarray, " S"]
    early: Float[np.ndarray, " N"]
    late: Float[np.ndarray, " N"]
    weights: Float[np.ndarray, " S"]

    @classmethod
    def of(cls, chains: PackedChains, states: tuple[Hashable, ...], loss: ChangeTime) -> Self:
        """From the chains of labelled data, in which the labels do not count."""
        data, layout, state = chains.data, chains.layout, state_code(loss._state, states)
        weights = (layout.lengths > 0) * (1.0 if data._weights is None else data._weights)
        if (count := np.count_nonzero(weights)) < 2:
            raise ValueError(
                f"An alarm needs at least 2 runs to tell its cost, got {count}. Each run is one "
                "sequence, so cut a long record into runs that each lead up to one change."
            )
        changes = _change_times(chains, states, state, weights > 0)
        if chains.timed is not None:
            waiting = waiting_along(ChainMixture(chains), state, label_codes(states, data))  # type: ignore[arg-type]
            return cls._watched(chains, state, changes, loss._by_gap(layout, waiting), weights)
        changed = layout.step >= changes[layout.sequence]
        early, late = (x.rows(layout.lengths) for x in (loss._early, loss._late))
        return cls._watched(chains, state, changes, (early * ~changed, late * changed), weights)

    @classmethod
    def expected(cls, mixture: ChainMixture, state: int, loss: ChangeTime) -> Self:
        """Runs in continuous time that have no labels, with the costs that are to be expected."""
        layout = mixture.layout
        costs = loss._by_gap(layout, expected_waiting(mixture, state))
        return cls._watched(
            mixture.chains, state, layout.lengths, costs, np.ones(len(layout.lengths))
        )

    @classmethod
    def _watched(
        cls, chains: PackedChains, state: int, changes: np.ndarray, costs: tuple, weights: Any
    ) -> Self:
        layout, odds, (early, late) = chains.layout, log_odds(chains, state), costs
        peaks = np.concatenate([np.maximum.accumulate(part) for part in layout.split(odds)])
        return cls(layout, odds, peaks, changes, early, late, weights)

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.weights))

    def without(self, runs: Int[np.ndarray, " n"]) -> Self:
        weights = self.weights.copy()
        weights[runs] = 0
        return replace(self, weights=weights)

    def costs(self, level: float) -> Float[np.ndarray, " S"]:
        """What an alarm with this level would have cost on each run."""
        return self.layout.totals(np.where(self.peaks < level, self.late, self.early))

    def mean_and_error(self, costs: Float[np.ndarray, " S"]) -> tuple[float, float]:
        """The weighted mean over the runs, and its standard error."""
        shares = self.weights / self.weights.sum()
        mean = shares @ costs
        variance = np.square(shares * (costs - mean)).sum() * self.count / (self.count - 1)
        return float(mean), float(np.sqrt(variance))


def cheapest_level(runs: Runs, over: float | None = None) -> float:
    """The level of least total cost. That changes only at a peak, so all levels are compared.

    The result lies halfway between two peaks, where rounding cannot move an alarm, and above the
    peak `over` if that is given.
    """
    weights = runs.weights[runs.layout.sequence]
    kept = (weights > 0) & (runs.peaks < np.inf)  # No level is above certainty.
    peaks, place = np.unique(runs.peaks[kept], return_inverse=True)
    waiting = (weights * (runs.late - runs.early))[kept]
    # Entry i is the cost of a level that is above i of the peaks, less that of ringing at once.
    costs = np.append(0, np.cumsum(np.bincount(place, waiting, len(peaks))))
    if over is not None:
        costs[: np.searchsorted(peaks, over, "right")] = np.inf
    cheapest = np.flatnonzero(costs <= costs.min() + 1e-12 * np.abs(waiting).sum())
    above = cheapest[len(cheapest) // 2]
    if above in (0, len(peaks)):
        return np.inf if above else -np.inf
    low, high = peaks[above - 1 : above + 1]
    return float(high - 1 if low == -np.inf else (low + high) / 2)


def promised_level(runs: Runs, allowed: int) -> float:
    """The cheapest level that rings before the change in at most so many runs."""
    counted = runs.weights > 0
    last_healthy = (runs.layout.starts + runs.changes - 1)[counted & (runs.changes > 0)]
    threshold = least_threshold(runs.peaks[last_healthy], allowed)
    if threshold == np.inf:
        raise ValueError(
            "In too many runs the model is certain of the change before it comes, so no level "
            "keeps false alarms that rare. Mend the model, or allow a larger share."
        )
    if (runs.changes == runs.layout.lengths)[counted].all():
        # Nothing shows what waiting costs, so ring as early as the promise allows.
        lowest = max(threshold, _LOWEST_LEVEL)
        return lowest + _MARGIN * (1 + abs(lowest))
    return cheapest_level(runs, threshold if allowed < len(last_healthy) else None)


def cross_validated_costs(runs: Runs, choose: Callable[[Runs], float]) -> Float[np.ndarray, " S"]:
    """Each run's cost at a level that was chosen without it, or the others of its fold."""
    counted, costs = np.flatnonzero(runs.weights), np.zeros(len(runs.weights))
    for first in range(min(_FOLDS, len(counted))):
        fold = counted[first::_FOLDS]
        costs[fold] = runs.costs(choose(runs.without(fold)))[fold]
    return costs


def _change_times(
    chains: PackedChains, states: tuple[Hashable, ...], state: int, counts: Bool[np.ndarray, " S"]
) -> Int[np.ndarray, " S"]:
    """Each run's first step in `state`. The labels must settle it for each run that `counts`."""
    data, layout = chains.data, chains.layout
    if (codes := label_codes(states, data)) is None:
        raise ValueError(
            "runs has no labels, so nothing says when each run changed. Give Sequences labels=."
        )
    changes, inside = layout.lengths.copy(), codes == state
    np.minimum.at(changes, layout.sequence[inside], layout.step[inside])
    before = layout.step < changes[layout.sequence]
    doubtful = before & (codes < 0) & counts[layout.sequence]
    if doubtful.any() and _is_absorbing(chains, state):
        # A step that is known not to have changed then speaks for all those before it.
        latest, known = np.full(len(changes), -1), before & (codes >= 0)
        np.maximum.at(latest, layout.sequence[known], layout.step[known])
        doubtful &= layout.step > latest[layout.sequence]
    for row in np.flatnonzero(doubtful)[:1]:
        raise ValueError(
            f"The label at {data.locate(row)} is unknown, so the run may have reached "
            f"{states[state]!r} there. Label the steps up to its change, or leave the run out."
        )
    return changes


def _is_absorbing(chains: PackedChains, state: int) -> bool:
    """Whether the chain never leaves it."""
    possible = chains.possible_transitions()[0].any(0)
    if possible.ndim == 2:
        pairs = np.array(np.nonzero(possible))
    else:
        pairs = np.asarray(chains.run_first(_queries.listed_transitions))[0, ..., 0][:, possible]
    source, target = pairs // chains.substates
    return not ((source == state) & (target != state)).any()
