"""Hyphenation: a loss on the whole word."""

from collections.abc import Hashable
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from seqppl._progress import tracked
from seqppl.data._values import state_code
from seqppl.decisions._decision import Decision, Loss, StepDecision
from seqppl.decisions._inputs import in_state, marked_path, price, require_same_length
from seqppl.posterior._patterns import stays_within
from seqppl.posterior._posterior import Posterior

_MOST_DOUBTFUL = 8
Places = tuple[int, ...]


class Hyphenation(Loss):
    """A word's letters are the steps, and a letter in `state` has a hyphen after it.

    Each false hyphen costs `false_hyphen` and each missed one `missed`. Beyond that, a word is
    worth its best true hyphen, and pays `none_right` times the part of that worth which its placed
    hyphens fail to earn. A hyphen is worth 1, plus `middle` for each letter past the first on its
    shorter side. With `none_right=0` these are plain per-letter costs. The action is a path of
    states.

    >>> loss = Hyphenation(1, false_hyphen=10, missed=0.25, none_right=1, middle=0)
    >>> word = [0, 1, 0, 1, 0, 0]
    >>> loss([0, 0, 0, 0, 0, 0], word), loss([0, 1, 0, 0, 0, 0], word)
    (1.5, 0.25)
    """

    def __init__(
        self,
        state: Hashable,
        *,
        false_hyphen: float = 10,
        missed: float = 0.2,
        none_right: float = 1,
        middle: float = 0.5,
    ) -> None:
        self._state, self._false = state, price("false_hyphen", false_hyphen)
        self._missed, self._none_right = price("missed", missed), price("none_right", none_right)
        self._middle = price("middle", middle)

    def __call__(self, action: Any, true_path: Any, states: Any = None) -> float:
        placed = in_state("action", action, self._state, states)
        true = in_state("true_path", true_path, self._state, states)
        require_same_length(placed, true)
        worth = self._worth(len(true))
        unearned = worth[true].max(initial=0) - worth[true & placed].max(initial=0)
        return float(
            self._false * (placed & ~true).sum() + self._missed * (true & ~placed).sum() + unearned
        )

    def __repr__(self) -> str:
        return (
            f"Hyphenation({self._state!r}, false_hyphen={self._false}, missed={self._missed}, "
            f"none_right={self._none_right}, middle={self._middle})"
        )

    def _worth(self, length: int) -> Float[np.ndarray, " T"]:
        before = np.arange(length)
        return self._none_right * (
            1 + self._middle * np.minimum(before, length - 2 - before).clip(0)
        )

    def _decide(self, posterior: Posterior) -> Decision:
        """Price every subset of the doubtful hyphens exactly.

        A hyphen that pays by the letter costs alone is in, and one that would not pay even as the
        word's only hyphen is out.
        """
        layout, state = posterior._layout, state_code(self._state, posterior._states)
        marginals = posterior._mixture.marginals()
        chances = marginals[:, state].astype(float)
        gains = self._missed * chances - self._false * (1 - chances)
        words = [
            _Word(self._worth(len(gain)), gain, chance)
            for gain, chance in zip(layout.split(gains), layout.split(chances), strict=True)
        ]
        hits = _chances_of_any(posterior, state, [word.questions() for word in words])
        marks, costs = np.full(layout.size, -1), self._missed * layout.totals(chances)
        for i, (word, answers) in enumerate(zip(words, hits, strict=True)):
            cost, places = word.cheapest(answers)
            costs[i] += cost
            marks[layout.starts[i] + np.array(places, int)] = state
        exact = all(word.complete for word in words)
        return StepDecision(
            posterior, np.maximum(costs, 0), exact, marked_path(marginals, [state], marks)
        )


class _Word:
    def __init__(self, worth: np.ndarray, gains: np.ndarray, chances: np.ndarray) -> None:
        self.worth, self.gains = worth.tolist(), gains.tolist()
        alone = np.where(gains > 0, 0, gains + worth * chances)
        doubtful = np.argsort(-alone)[: (alone > 0).sum()].tolist()
        self.complete = len(doubtful) <= _MOST_DOUBTFUL
        sure, doubtful = np.flatnonzero(gains > 0).tolist(), doubtful[:_MOST_DOUBTFUL]
        subsets = (x for size in range(len(doubtful) + 1) for x in combinations(doubtful, size))
        self.options = [tuple(sorted([*sure, *subset])) for subset in subsets]
        self.everywhere = tuple(range(len(worth)))
        self.layers = {places: self._layers(places) for places in (self.everywhere, *self.options)}

    def _layers(self, places: Places) -> list[tuple[float, Places]]:
        """The best worth among true `places` is the sum of each rise that any true one reaches."""
        levels = sorted({0.0, *(self.worth[t] for t in places)})
        return [
            (high - low, tuple(t for t in places if self.worth[t] >= high))
            for low, high in pairwise(levels)
        ]

    def questions(self) -> list[Places]:
        return list({places for layers in self.layers.values() for _, places in layers})

    def cheapest(self, any_true: dict[Places, float]) -> tuple[float, Places]:
        """The best option, and its cost beyond that of missing every hyphen letter by letter."""
        earned = {
            key: sum(rise * any_true[x] for rise, x in layers)
            for key, layers in self.layers.items()
        }
        return min(
            (earned[self.everywhere] - earned[x] - sum(self.gains[t] for t in x), x)
            for x in self.options
        )


def _chances_of_any(
    posterior: Posterior, state: int, questions: list[list[Places]]
) -> list[dict[Places, float]]:
    """For each sequence and each of its sets of steps, P(some step of the set is in `state`)."""
    layout, states = posterior._layout, len(posterior._states)
    size = 8 if layout.cells * states < 2**22 else 1
    answers: list[dict[Places, float]] = [{} for _ in questions]
    for start in tracked(
        range(0, max(map(len, questions), default=0), size),
        "Pricing",
        posterior._mixture.chains.progress,
    ):
        asked = [own[start : start + size] for own in questions]
        allowed: Bool[np.ndarray, "N M K"] = np.ones((layout.size, size, states), bool)
        for word, sets in zip(layout.split(allowed), asked, strict=True):
            for m, places in enumerate(sets):
                word[list(places), m, state] = False
        for found, sets, none in zip(
            answers, asked, stays_within(posterior._mixture, allowed), strict=True
        ):
            found.update(zip(sets, 1 - none, strict=False))
    return answers
