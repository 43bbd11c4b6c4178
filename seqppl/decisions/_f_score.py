"""Expected F-score, over steps or over spans."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.data._segments import Segments
from seqppl.data._values import state_code
from seqppl.decisions import _spans
from seqppl.decisions._allowed import Allowed, AllowedPaths
from seqppl.decisions._decision import Decision, PathLoss, StepDecision
from seqppl.decisions._inputs import (
    in_state,
    path_codes,
    price,
    require_same_length,
    require_unmarked,
    with_names,
)
from seqppl.posterior import _queries
from seqppl.posterior._patterns import stays_within
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import one_of, whole_number, within_memory
from seqppl.runtime._progress import tracked

_SPACING = 0.6  # Between the logs of the quadrature's nodes, for a relative error of 1e-6.
_MOST_WORK = 2**28  # The operations that one sequence's exact search among allowed paths may take.
_STEP_WORK = 2**11  # What one turn of a Python loop is worth in these.


class FScore(PathLoss):
    """1 less the F-score of one sequence, for finding `state`, or any of a list of states.

    `over="steps"` counts each step, and `over="spans"` each run of a state, which is a hit only if
    both its ends are right. Where the states are tags such as `B-PER`, a span is a whole entity:
    a tag stands for the entities of its type. `beta` above 1 favours recall. Finding nothing where
    there is nothing scores 1. `samples` and `seed` serve the search over spans.
    The action is a path that the model finds possible, unless `only_allowed=False`.

    >>> action, truth = [1, 1, 0, 1, 0], [1, 0, 0, 1, 0]
    >>> round(FScore(1)(action, truth), 3), FScore(1, over="spans")(action, truth)
    (0.2, 0.5)
    >>> FScore(["B-PER", "I-PER"], over="spans")(["B-PER", "O"], ["B-PER", "I-PER"])
    1.0
    """

    _train_instead = '"marginal" if it is over steps, and for "conditional" if over spans'

    def __init__(
        self,
        state: Any,
        *,
        beta: float = 1,
        over: str = "steps",
        samples: int = 2000,
        seed: int = 0,
        only_allowed: bool = True,
    ) -> None:
        self._only_allowed = bool(only_allowed)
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
        if self._over == "spans":
            names = with_names(self._states, states, action, true_path)
            found, wanted = self._spans(names, action), self._spans(names, true_path)
        else:
            found, wanted = _steps(np.asarray(taken)), _steps(np.asarray(truth))
        return float(1 - _spans.f_score(len(found & wanted), len(found), len(wanted), self._weight))

    def __repr__(self) -> str:
        shown = self._states if len(self._states) > 1 else self._states[0]
        beta = self._weight**0.5
        return f"FScore({shown!r}, beta={beta:g}, over={self._over!r}{self._freedom()})"

    def _marked(self, names: tuple) -> list[int]:
        return sorted({state_code(state, names) for state in self._states})

    def _spans(self, names: tuple, path: Any) -> set[tuple]:
        spans = Segments.of(names, self._marked(names)).spans(path_codes("path", path, names)[None])
        return set(map(tuple, spans[1].tolist()))

    def _decide(self, posterior: Posterior) -> Decision:
        marked, allowed = (
            self._marked(posterior.state_names),
            Allowed(posterior, self._only_allowed),
        )
        segments = Segments.of(posterior.state_names, marked)
        if self._over == "steps" or segments.tags is None:
            require_unmarked(posterior.state_names, marked)
        if self._over == "steps":
            codes, scores, exact = _best_steps(posterior, allowed, np.array(marked), self._weight)
            return StepDecision(posterior, (1 - scores).clip(0), exact, codes)
        rng = np.random.default_rng(self._seed)
        codes, scores, errors = _spans.best_spans(
            posterior, allowed, segments, self._weight, self._samples, rng
        )
        decision = StepDecision(posterior, (1 - scores).clip(0), False, codes)
        decision.standard_error = errors
        return decision


def _steps(marks: Int[np.ndarray, " T"]) -> set[tuple]:
    return {(t, mark) for t, mark in enumerate(marks.tolist()) if mark >= 0}


def _best_steps(
    posterior: Posterior, allowed: Allowed, marked: Int[np.ndarray, " P"], weight: float
) -> tuple[Int[np.ndarray, " N"], Float[np.ndarray, " S"], bool]:
    """With n steps marked and m true, each hit adds `(1 + weight) / (weight * m + n)` to the score.

    Writing 1 / x as the integral of exp(-u x) over u splits that into a factor for n and a
    discount for each true step, which a chain can carry. So no count enters the recursion.
    """
    mixture, layout = posterior._mixture, posterior.layout
    inside = np.isin(np.arange(len(posterior.state_names)), marked)
    lowest = 1e-6 / (1 + layout.lengths.max(initial=0))
    nodes = np.exp(np.arange(np.log(16), np.log(lowest), -_SPACING)) / (1 + weight)
    within_memory("FScore", layout.size * len(marked) * len(nodes))
    discounted = [
        mixture.average(_queries.discounted_marginals, node * weight * inside)[:, marked]
        for node in tracked(nodes, "Pricing", mixture.chains.progress)
    ]
    terms = np.stack(discounted, axis=2) * ((1 + weight) * _SPACING * nodes)
    none = stays_within(mixture, np.broadcast_to(~inside, (layout.size, 1, len(inside))))[:, 0]
    marks, scores, parts = np.full(layout.size, -1), none.copy(), layout.split(terms)
    for i, (own, part) in enumerate(zip(layout.split(marks), parts, strict=True)):
        bounds = _bounds_by_size(part, nodes) if len(own) else np.zeros(1)
        if bounds.max() > scores[i]:
            size = bounds.argmax() + 1
            gains = part @ np.exp(-nodes * size)
            steps = np.argsort(-gains.max(1), kind="stable")[:size]
            own[steps], scores[i] = marked[gains[steps].argmax(1)], bounds.max()
    (codes, held), exact = allowed.completed(marked, marks), True
    if held.all():
        return codes, scores, exact
    for i in tracked(np.flatnonzero(~held), "Searching", mixture.chains.progress):
        path, scores[i], proven = _best_allowed(allowed.of(i), inside, parts[i], nodes, none[i])
        marks[layout.starts[i] : layout.ends[i]] = np.where(inside[path], path, -1)
        exact &= proven
    return allowed.completed(marked, marks)[0], scores, exact


def _best_allowed(
    allowed: AllowedPaths,
    inside: Bool[np.ndarray, " K"],
    terms: Float[np.ndarray, "T P Q"],
    nodes: Float[np.ndarray, " Q"],
    none: float,
) -> tuple[Int[np.ndarray, " T"], float, bool]:
    """The best allowed path, its score, and whether it is proven best. `none` is an empty one's.

    The search starts from the paths that Viterbi finds when each mark must pay a toll. Then each
    size whose bound could still win is solved exactly, for as long as that is affordable.
    """
    length, bounds = len(terms), _bounds_by_size(terms, nodes)

    def gains(size: Any) -> Float[np.ndarray, "T K"]:
        table = np.zeros((length, len(inside)))
        table[:, inside] = terms @ np.exp(-nodes * size)
        return table

    def score(path: Int[np.ndarray, " T"]) -> float:
        size = inside[path].sum()
        return gains(size)[np.arange(length), path].sum() if size else none

    likely = gains(bounds.argmax() + 1)
    tolls = np.append(np.linspace(0, likely.max(), 15), [1])
    best = max(allowed.best(likely - tolls[:, None, None] * inside)[0], key=score)
    highest, work = score(best), 0
    for size in np.argsort(-bounds) + 1:
        if bounds[size - 1] <= highest:
            break
        work += length * (int(size) * allowed.moves[0].size + _STEP_WORK)
        if work > _MOST_WORK:
            return best, highest, False
        path, total = allowed.best_with_count(gains(size), inside, int(size))
        if total > highest:
            best, highest = path, total
    return best, highest, True


def _bounds_by_size(
    terms: Float[np.ndarray, "T P Q"], nodes: Float[np.ndarray, " Q"]
) -> Float[np.ndarray, " T"]:
    """The most that marking 1 to T steps could score. The highest of these bounds is reached.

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
    return bounds
