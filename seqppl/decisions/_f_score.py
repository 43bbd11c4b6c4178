"""Expected F-score, over steps or over spans."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from seqppl._arguments import one_of, whole_number, within_memory
from seqppl._progress import tracked
from seqppl.data._values import state_code
from seqppl.decisions import _spans
from seqppl.decisions._decision import Decision, Loss, StepDecision
from seqppl.decisions._inputs import in_state, marked_path, price, require_same_length
from seqppl.posterior import _queries
from seqppl.posterior._patterns import stays_within
from seqppl.posterior._posterior import Posterior

_SPACING = 0.6  # Between the logs of the quadrature's nodes, for a relative error of 1e-6.


class FScore(Loss):
    """1 less the F-score of one sequence, for finding `state`, or any of a list of states.

    `over="steps"` counts each step, and `over="spans"` each run of a state, which is a hit only if
    both its ends are right. `beta` above 1 favours recall. Finding nothing where there is nothing
    scores 1. The action is a path of states. `samples` and `seed` serve the search over spans.

    >>> action, truth = [1, 1, 0, 1, 0], [1, 0, 0, 1, 0]
    >>> round(FScore(1)(action, truth), 3), FScore(1, over="spans")(action, truth)
    (0.2, 0.5)
    """

    def __init__(
        self,
        state: Any,
        *,
        beta: float = 1,
        over: str = "steps",
        samples: int = 2000,
        seed: int = 0,
    ) -> None:
        one_of("over", over, ("steps", "spans"))
        self._states = list(dict.fromkeys(state)) if isinstance(state, list) else [state]
        self._weight, self._over = price("beta", beta) ** 2, over
        if not (self._weight and self._states):
            raise ValueError("FScore needs at least one state, and a beta above 0.")
        self._samples, self._seed = (
            whole_number("samples", samples, 2),
            whole_number("seed", seed, 0),
        )

    def __call__(self, action: Any, true_path: Any, states: Any = None) -> float:
        taken, truth = (
            sum((1 + i) * in_state(name, path, x, states) for i, x in enumerate(self._states)) - 1
            for name, path in (("action", action), ("true_path", true_path))
        )
        require_same_length(np.asarray(taken), np.asarray(truth))
        found, wanted = (self._items(np.asarray(marks)) for marks in (taken, truth))
        return float(1 - _spans.f_score(len(found & wanted), len(found), len(wanted), self._weight))

    def __repr__(self) -> str:
        shown = self._states if len(self._states) > 1 else self._states[0]
        return f"FScore({shown!r}, beta={self._weight**0.5:g}, over={self._over!r})"

    def _items(self, marks: Int[np.ndarray, " T"]) -> set[tuple]:
        if self._over == "spans":
            return set(map(tuple, _spans.runs(marks[None])[1].tolist()))
        return {(t, mark) for t, mark in enumerate(marks.tolist()) if mark >= 0}

    def _decide(self, posterior: Posterior) -> Decision:
        marked = np.unique([state_code(state, posterior._states) for state in self._states])
        marginals = posterior._mixture.marginals()
        marked_path(
            marginals[:0], list(marked), np.zeros(0, int)
        )  # Fails before the work, if at all.
        if self._over == "steps":
            marks, scores = _best_steps(posterior, marked, self._weight)
            errors = np.zeros(len(scores))
        else:
            rng = np.random.default_rng(self._seed)
            marks, scores, errors = _spans.best_spans(
                posterior, marked, self._weight, self._samples, rng
            )
        codes = marked_path(marginals, list(marked), marks)
        decision = StepDecision(posterior, (1 - scores).clip(0), self._over == "steps", codes)
        decision.standard_error = errors
        return decision


def _best_steps(
    posterior: Posterior, marked: Int[np.ndarray, " P"], weight: float
) -> tuple[Int[np.ndarray, " N"], Float[np.ndarray, " S"]]:
    """With n steps marked and m true, each hit adds `(1 + weight) / (weight * m + n)` to the score.

    Writing 1 / x as the integral of exp(-u x) over u splits that into a factor for n and a
    discount for each true step, which a chain can carry. So no count enters the recursion.
    """
    mixture, layout = posterior._mixture, posterior._layout
    inside = np.isin(np.arange(len(posterior._states)), marked)
    lowest = 1e-6 / (1 + layout.lengths.max(initial=0))
    nodes = np.exp(np.arange(np.log(16), np.log(lowest), -_SPACING)) / (1 + weight)
    within_memory("FScore", layout.size * len(marked) * len(nodes))
    discounted = [
        mixture.average(_queries.discounted_marginals, node * weight * inside)[:, marked]
        for node in tracked(nodes, "Pricing", mixture.chains.progress)
    ]
    terms = np.stack(discounted, axis=2) * ((1 + weight) * _SPACING * nodes)
    scores = stays_within(mixture, np.broadcast_to(~inside, (layout.size, 1, len(inside))))[:, 0]
    marks = np.full(layout.size, -1)
    for i, (own, part) in enumerate(zip(layout.split(marks), layout.split(terms), strict=True)):
        size, score = _best_size(part, nodes) if len(own) else (0, 0)
        if score > scores[i]:
            gains = part @ np.exp(-nodes * size)
            steps = np.argsort(-gains.max(1), kind="stable")[:size]
            own[steps], scores[i] = marked[gains[steps].argmax(1)], score
    return marks, scores


def _best_size(
    terms: Float[np.ndarray, "T P Q"], nodes: Float[np.ndarray, " Q"]
) -> tuple[int, float]:
    """How many steps to mark, and the score.

    A step's gain is convex in that number, so between two sizes that have been tried the score lies
    below their interpolation. Only where that bound beats the best so far is another tried.
    """
    length = len(terms)
    sizes = np.arange(1, length + 1)
    tried, totals = np.zeros(0, int), np.zeros((length, 0))
    new = sizes if length <= 64 else np.unique(np.geomspace(1, length, 8).round().astype(int))
    while len(new):
        gains = (terms @ np.exp(-nodes[:, None] * new)).max(1)
        tried, totals = (
            np.append(tried, new),
            np.column_stack([totals, -np.sort(-gains, 0).cumsum(0)]),
        )
        order = tried.argsort()
        place = np.interp(sizes, tried[order], np.arange(len(tried)))
        low, high = (
            totals[sizes - 1, order[x.astype(int)]] for x in (np.floor(place), np.ceil(place))
        )
        bounds = low + (place % 1) * (high - low)
        new = np.setdiff1d(sizes[bounds.argmax()], tried)
    return int(sizes[bounds.argmax()]), float(bounds.max())
