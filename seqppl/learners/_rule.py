"""A single conjunctive rule."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import xlogy
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state

from seqppl.learners._splits import Test, cuts, moments, squared_error
from seqppl.learners._table import Readable, Table, Targets
from seqppl.runtime._arguments import counted, non_negative, whole_number, within_memory

Amounts = Float[np.ndarray, "N S"]
"""What each row adds to the sums that a loss is a function of. The first column is 1."""


class _Rule(Readable):
    _judged = slice(1, None)
    """The amounts that a rule predicts, and is pruned by the squared error of."""

    def __init__(self, holdout: float = 1 / 3, *, min_rows: int = 2, random_state: Any = 0) -> None:
        self.holdout, self.min_rows, self.random_state = holdout, min_rows, random_state

    def _fit(self, table: Table, y: np.ndarray) -> None:
        if non_negative("holdout", self.holdout) >= 1:
            raise ValueError(f"holdout is a share below 1, got {self.holdout}.")
        # Every so many rows in the order of the target, so that both parts have its range.
        rng, amounts = check_random_state(self.random_state), self._amounts(y)
        place = np.argsort(np.lexsort((rng.uniform(size=len(y)), y))) + rng.uniform(0, len(y))
        held = np.floor((place + 1) * self.holdout) > np.floor(place * self.holdout)
        # The first test parts the rows equally well either way round, so grow from both sides.
        grown = list(self._grown(table[~held], amounts[~held]))
        rules = [[], *(rule[:n] for rule in grown for n in range(1, len(rule) + 1))]
        judges = held if held.any() else ~held

        def error(rule: list[Test]) -> tuple[float, int]:
            covered = _covers(rule, table)
            answers = self._answers(amounts[~held], covered[~held])[covered.astype(int)]
            return ((answers - amounts)[judges, self._judged] ** 2).sum(), len(rule)

        self._tests = _tightest(min(rules, key=error))
        covered = _covers(self._tests, table)
        self._outputs, self._rows = self._answers(amounts, covered), np.bincount(covered, None, 2)

    def _grown(self, table: Table, amounts: Amounts) -> Iterator[list[Test]]:
        first = self._best_test(table, amounts, np.ones(len(table), bool))
        for start in (
            [first, first.opposite(self._levels)._replace(gaps_pass=False)] if first else []
        ):
            rule = [start]
            while test := self._best_test(table, amounts, _covers(rule, table)):
                rule.append(test)
            yield rule

    def _best_test(
        self, table: Table, amounts: Amounts, covered: Bool[np.ndarray, " N"]
    ) -> Test | None:
        """The test that most lowers the loss of the covered rows plus that of the others."""
        total, fewest = amounts.sum(0), whole_number("min_rows", self.min_rows)
        table, amounts = table[covered], amounts[covered]

        def loss(sums: np.ndarray) -> np.ndarray:
            both = self._loss(sums) + self._loss(total - sums)
            return np.where(sums[..., 0] >= fewest, both, np.inf)

        least, best = loss(amounts.sum(0)) * (1 - 1e-9), None
        for d in range(table.shape[1] if len(table) > 1 else 0):
            if d in self._levels:
                every, known = range(len(self._levels[d])), ~np.isnan(table[:, d])
                sums = np.zeros((len(every), amounts.shape[1]))
                np.add.at(sums, table[known, d].astype(int), amounts[known])
                losses = loss(np.stack([sums, sums.sum(0) - sums]))
            else:
                found = cuts(table[:, [d]], amounts)
                losses = np.where(found.real, loss(np.stack(found[1:3])), np.inf)[..., 0]
            side, i = map(int, np.unravel_index(losses.argmin(), losses.shape))
            if losses[side, i] < least:
                least = losses[side, i]
                if d in self._levels:
                    best = Test(d, members=tuple(x for x in every if (x == i) != side))
                else:
                    best = Test(d, found.point(i, 0), above=bool(side))
        return best

    def _answers(self, amounts: Amounts, covered: Bool[np.ndarray, " N"]) -> np.ndarray:
        """The mean amounts of the other rows, and of the covered ones."""
        parts = (amounts[rows] if rows.any() else amounts for rows in (~covered, covered))
        return np.array([part.sum(0) / max(len(part), 1) for part in parts])

    def _applied(self, X: Any) -> np.ndarray:
        table = self._table(X)
        return self._outputs[_covers(self._tests, table).astype(int)]

    def _text(self, names: list[str]) -> str:
        default, then = (
            f"{self._said(answer)} ({counted(int(rows), 'row')})"
            for answer, rows in zip(self._outputs, self._rows, strict=True)
        )
        tests = "\nand ".join(test.text(names, self._levels) for test in self._tests)
        return f"if {tests}\nthen {then}\nelse {default}" if tests else f"always {then}"

    def _amounts(self, y: np.ndarray) -> Amounts:
        raise NotImplementedError

    def _loss(self, sums: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _said(self, answer: np.ndarray) -> str:
        raise NotImplementedError


class ConjunctiveRule(RegressorMixin, _Rule):
    """One rule of tests that must all hold, with one mean where they do and another elsewhere.

    It grows by the largest fall in variance, always covering `min_rows`, and is cut back to where
    it errs least on a share `holdout` of the rows. A gap fails a test. Print it to read it.

    >>> x = np.arange(30.0)
    >>> print(ConjunctiveRule(holdout=0).fit(x[:, None], (x > 9) & (x < 20)))
    if x0 > 9.5
    and x0 <= 19.5
    then 1 (10 rows)
    else 0 (20 rows)
    """

    _judged = slice(1, 2)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # It has only two answers.
        return tags

    def predict(self, X: Any) -> Targets:
        return self._applied(X)[:, 1] + self._mean

    def _amounts(self, y: np.ndarray) -> Amounts:
        self._mean = y.mean()
        return moments(y)

    def _loss(self, sums: np.ndarray) -> np.ndarray:
        return squared_error(sums)

    def _said(self, answer: np.ndarray) -> str:
        mean = answer[1] + self._mean
        return f"{mean if abs(mean) > 1e-12 * abs(self._mean) else 0:.6g}"


class ConjunctiveRuleClassifier(ClassifierMixin, _Rule):
    """A `ConjunctiveRule` for classes. It grows by the largest fall in entropy."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # It has only two answers.
        return tags

    def predict(self, X: Any) -> np.ndarray:
        codes = self.predict_proba(X).argmax(1)
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> Float[np.ndarray, "N K"]:
        return self._applied(X)[:, 1:]

    def _amounts(self, y: np.ndarray) -> Amounts:
        within_memory(f"Counting {len(self.classes_):,} classes", 4 * len(self.classes_) * len(y))
        return np.column_stack([np.ones(len(y)), y[:, None] == np.arange(len(self.classes_))])

    def _loss(self, sums: np.ndarray) -> np.ndarray:
        return xlogy(sums[..., 0], sums[..., 0]) - xlogy(sums[..., 1:], sums[..., 1:]).sum(-1)

    def _said(self, answer: np.ndarray) -> str:
        return f"{self.classes_[answer[1:].argmax()]}, {answer[1:].max():.0%} of the time"


def _covers(rule: list[Test], table: Table) -> Bool[np.ndarray, " N"]:
    return np.all([np.ones(len(table), bool), *(test(table) for test in rule)], 0)


def _tightest(rule: list[Test]) -> list[Test]:
    """A later bound on a number replaces an earlier one on the same side."""
    return list({(test.column, test.members, test.above): test for test in rule}.values())
