"""`Folds`: the labelled steps, dealt into parts for cross-validation."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.data._values import to_codes

FOLDS = 5
_SMALLEST_PROBABILITY = 1e-7  # Float32 cannot tell a smaller one's complement from 1.


@dataclass(frozen=True, eq=False)
class Folds:
    """`of_step` is each step's fold, or -1 if it is never held out. `labels` is -1 where unknown.

    `unit` is what is held out whole: a "group", a "sequence" or a "block" of a long sequence.
    """

    data: Sequences
    states: tuple[Hashable, ...]
    labels: Int[np.ndarray, " N"]
    of_step: Int[np.ndarray, " N"]
    unit: str

    @classmethod
    def of(cls, data: Sequences, states: tuple, labels: Int[np.ndarray, " N"]) -> Self:
        """The largest unit of which there are three or more, and none with most of the labels."""
        weights, layout = data.step_weights(), data.layout
        labels = labels if weights is None else np.where(weights > 0, labels, -1)
        for unit, of_sequence in _units(data).items():
            sizes = np.bincount(of_sequence, layout.totals(labels >= 0))
            if np.count_nonzero(sizes) >= 3 and sizes.max() <= 0.6 * sizes.sum():
                return cls(data, states, labels, _dealt(sizes)[of_sequence][layout.sequence], unit)
        seen = np.cumsum(labels >= 0)
        blocks = np.maximum(seen - 1, 0) * FOLDS // max(seen[-1], 1)
        return cls(data, states, labels, blocks, "block")

    @property
    def layout(self) -> Layout:
        return self.data.layout

    @cached_property
    def count(self) -> int:
        return int(self.of_step.max()) + 1

    @cached_property
    def scored(self) -> Bool[np.ndarray, " N"]:
        """The steps that are labelled and held out."""
        return (self.labels >= 0) & (self.of_step >= 0)

    @cached_property
    def weights(self) -> Float[np.ndarray, " N"]:
        """How much each step counts in a score: its sequence's weight, or 0."""
        weights = self.data.step_weights()
        return self.scored * (1.0 if weights is None else weights)

    @cached_property
    def relative_weights(self) -> Float[np.ndarray, " N"]:
        """Each step's weight, over the mean of the labelled steps'. So they serve as counts."""
        if (weights := self.data.step_weights()) is None:
            return np.ones(self.layout.size)
        return weights / weights[self.labels >= 0].mean()

    @cached_property
    def counts(self) -> Int[np.ndarray, "folds K"]:
        """The scored steps of each state in each fold."""
        size = len(self.states)
        cells = self.of_step[self.scored] * size + self.labels[self.scored]
        return np.bincount(cells, minlength=self.count * size).reshape(self.count, size)

    def with_every_state_in_training(self) -> Self:
        """What holds a state's only labels is never held out, as a fit could not do without it."""
        alone = np.count_nonzero(self.counts, axis=0) == 1
        units = self.of_step
        if self.unit != "block":
            units = _units(self.data)[self.unit][self.layout.sequence]
        kept = np.isin(units, units[self.scored & alone[self.labels]])
        used = np.unique(self.of_step[self.scored & ~kept])
        held = ~kept & np.isin(self.of_step, used)
        return replace(self, of_step=np.where(held, np.searchsorted(used, self.of_step), -1))

    def totals(self, values: Float[np.ndarray, " N"]) -> Float[np.ndarray, " folds"]:
        """Each fold's weighted sum over its scored steps."""
        return np.bincount(self.of_step + 1, self.weights * values, self.count + 1)[1:]

    def log_losses(self, marginals: Float[np.ndarray, "N K"]) -> Float[np.ndarray, " folds"]:
        """Each fold's total of minus the log-probability of the labels."""
        chances = marginals[np.arange(len(marginals)), self.labels]
        return self.totals(-np.log(np.maximum(chances, _SMALLEST_PROBABILITY)))

    def transition_counts(self, without: int | None = None) -> Float[np.ndarray, "K K"]:
        """Between labels at neighbouring steps, outside one fold."""
        labels = self.labels_without(without)
        before, size = self.layout.shifted(labels, -1, -1, -1), len(self.states)
        both = (labels >= 0) & (before >= 0)
        pairs = before[both] * size + labels[both]
        counts = np.bincount(pairs, self.relative_weights[both], size**2)
        return counts.reshape(size, size).astype(float)

    def labels_without(self, fold: int | None) -> Int[np.ndarray, " N"]:
        return self.labels if fold is None else np.where(self.of_step == fold, -1, self.labels)


def without_labels(data: Sequences, steps: Bool[np.ndarray, " N"]) -> Sequences:
    """The same data, with the labels of these steps unknown."""
    labels = np.array(data._labels, object)
    labels[steps] = None
    return data._with(_labels=labels)


def _units(data: Sequences) -> dict[str, Int[np.ndarray, " S"]]:
    """The unit of each sequence, for each kind of unit from the largest."""
    groups = {} if data._groups is None else {"group": to_codes(data._groups)[0]}
    return groups | {"sequence": np.arange(len(data))}


def _dealt(sizes: Float[np.ndarray, " U"]) -> Int[np.ndarray, " U"]:
    """The fold of each unit, or -1 if it has no labels. The largest go first, back and forth."""
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    turn, place = np.divmod(np.arange(len(order)), FOLDS)
    folds = np.full(len(sizes), -1)
    folds[order] = np.where(turn % 2, FOLDS - 1 - place, place)
    return folds
