"""Hyphenation: a loss on the whole word."""

from collections.abc import Hashable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.data._values import state_code
from seqppl.decisions._allowed import Allowed, AllowedPaths
from seqppl.decisions._decision import Decision, PathLoss, StepDecision
from seqppl.decisions._inputs import in_state, price, require_same_length, require_unmarked
from seqppl.posterior._patterns import stays_within
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import within_memory
from seqppl.runtime._progress import tracked

_MOST_DOUBTFUL = 8
Places = tuple[int, ...]


class Hyphenation(PathLoss):
    """A word's letters are the steps, and a letter in `state` has a hyphen after it.

    Each false hyphen costs `false_hyphen` and each missed one `missed`. Beyond that, a word is
    worth its best true hyphen, and pays `none_right` times the part of that worth which its placed
    hyphens fail to earn. A hyphen is worth 1, plus `middle` for each letter past the first on its
    shorter side. With `none_right=0` these are plain per-letter costs. The action is a path of
    states that the model finds possible, unless `only_allowed=False`.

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
        only_allowed: bool = True,
    ) -> None:
        self._state, self._false = state, price("false_hyphen", false_hyphen)
        self._missed, self._none_right = price("missed", missed), price("none_right", none_right)
        self._middle, self._only_allowed = price("middle", middle), bool(only_allowed)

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
            f"none_right={self._none_right}, middle={self._middle}{self._freedom()})"
        )

    def _worth(self, length: int) -> Float[np.ndarray, " T"]:
        before = np.arange(length)
        return self._none_right * (
            1 + self._middle * np.minimum(before, length - 2 - before).clip(0)
        )

    def _decide(self, posterior: Posterior) -> Decision:
        """Price every subset of the doubtful hyphens exactly.

        A hyphen that pays by the letter costs alone is in, and one that would not pay even as the
        word's only hyphen is out. Where the best subset is not allowed, others are priced.
        """
        layout, state = posterior.layout, state_code(self._state, posterior.state_names)
        require_unmarked(posterior.state_names, [state])
        if self._none_right and self._middle:  # Each worth has its own set of places to price.
            longest = int(layout.lengths.max(initial=0))
            within_memory(f"A word of {longest:,} letters", 2**_MOST_DOUBTFUL * longest**2)
        chances = posterior._mixture.marginals()[:, state].astype(float)
        gains = self._missed * chances - self._false * (1 - chances)
        letters = [
            _Letters(self._worth(len(gain)), gain, chance)
            for gain, chance in zip(layout.split(gains), layout.split(chances), strict=True)
        ]
        words, allowed = (
            [x.unconstrained() for x in letters],
            Allowed(posterior, self._only_allowed),
        )
        marks, costs = _cheapest(posterior, state, words)
        codes, held = allowed.completed(np.array([state]), marks)
        if not held.all():
            hyphen = np.arange(len(posterior.state_names)) == state
            for i in np.flatnonzero(~held).tolist():
                words[i] = letters[i].within(allowed.of(i), hyphen)
            marks, costs = _cheapest(posterior, state, words)
            codes, _ = allowed.completed(np.array([state]), marks)
        costs += self._missed * layout.totals(chances)
        exact = all(word.complete for word in words)
        return StepDecision(posterior, np.maximum(costs, 0), exact, codes)


class _Letters(NamedTuple):
    """What a hyphen after each letter is worth, what it gains by the letter, and its chance."""

    worth: Float[np.ndarray, " T"]
    gains: Float[np.ndarray, " T"]
    chances: Float[np.ndarray, " T"]

    def unconstrained(self) -> "_Word":
        alone = np.where(self.gains > 0, 0, self.gains + self.worth * self.chances)
        doubtful = np.argsort(-alone)[: (alone > 0).sum()]
        options = _variations(self.gains > 0, doubtful[:_MOST_DOUBTFUL])
        return _Word(self, options, len(doubtful) <= _MOST_DOUBTFUL)

    def within(self, allowed: AllowedPaths, hyphen: Bool[np.ndarray, " K"]) -> "_Word":
        """The allowed variations on the path that is best by the letter costs alone."""
        by_letter = hyphen[allowed.best(self.gains[None, :, None] * hyphen)[0][0]]
        possible = np.flatnonzero(allowed.states[:, hyphen.repeat(allowed.substates)].any(1))
        doubtful = possible[np.argsort(-(self.gains + self.worth * self.chances)[possible])]
        doubtful = doubtful if self.worth.any() else doubtful[:0]
        options = _variations(by_letter, doubtful[:_MOST_DOUBTFUL])
        totals = allowed.best(np.where(options[..., None] == hyphen, 0, -np.inf))[1]
        return _Word(self, options[totals == 0], len(doubtful) <= _MOST_DOUBTFUL)


def _variations(
    placed: Bool[np.ndarray, " T"], doubtful: Int[np.ndarray, " D"]
) -> Bool[np.ndarray, "2**D T"]:
    """`placed`, with a hyphen and without one at each of the `doubtful` places."""
    options = np.tile(placed, (2 ** len(doubtful), 1))
    options[:, doubtful] = np.arange(len(options))[:, None] >> np.arange(len(doubtful)) & 1
    return options


def _cheapest(
    posterior: Posterior, state: int, words: list["_Word"]
) -> tuple[Int[np.ndarray, " N"], Float[np.ndarray, " S"]]:
    """`state` at the best hyphens and -1 elsewhere, and what `_Word.cheapest` says they cost."""
    layout = posterior.layout
    hits = _chances_of_any(posterior, state, [word.questions() for word in words])
    marks, costs = np.full(layout.size, -1), np.zeros(len(words))
    for i, (word, answers) in enumerate(zip(words, hits, strict=True)):
        costs[i], places = word.cheapest(answers)
        marks[layout.starts[i] + np.array(places, int)] = state
    return marks, costs


class _Word:
    """The sets of hyphens to choose from. `complete` says that the best is among them."""

    def __init__(self, letters: _Letters, options: Bool[np.ndarray, "n T"], complete: bool) -> None:
        self.worth, self.gains = letters.worth.tolist(), letters.gains.tolist()
        self.options = [tuple(np.flatnonzero(option).tolist()) for option in options]
        self.complete, self.everywhere = complete, tuple(range(len(self.worth)))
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
    layout, states = posterior.layout, len(posterior.state_names)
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
