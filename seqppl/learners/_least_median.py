"""Least median of squares."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import lstsq
from sklearn.base import RegressorMixin
from sklearn.utils import check_random_state

from seqppl.learners._table import Indicators, Readable, Table, Targets
from seqppl.runtime._arguments import whole_number
from seqppl.runtime._progress import tracked

_AT_ONCE = 2**21


class LeastMedianSquares(RegressorMixin, Readable):
    """A linear model that bad rows cannot move, so long as they are fewer than half.

    It fits `subsets` random sets of d + 1 rows exactly, keeps the fit of least median squared
    residual, and refits by least squares on the rows within 2.5 robust scales of that. Those rows
    are True in `inlier_mask_`. `coef_` has an entry for each number and each nominal level,
    and `intercept_` is the constant.

    >>> x = np.arange(20.0)
    >>> print(LeastMedianSquares().fit(x[:, None], np.where(x < 16, 1 + 2 * x, 0)))
      1
    + 2 * x0
    """

    def __init__(
        self, subsets: int = 2000, *, random_state: Any = 0, progress: bool = True
    ) -> None:
        self.subsets, self.random_state, self.progress = subsets, random_state, progress

    def predict(self, X: Any) -> Targets:
        table = self._table(X)
        return self.intercept_ + self._columns.filled(table) @ self.coef_

    def _fit(self, table: Table, y: Targets) -> None:
        subsets = whole_number("subsets", self.subsets)
        self._columns = Indicators(table, self._levels)
        design = np.column_stack([np.ones(len(y)), self._columns.standard(table)])
        rows, rank, centre = len(y), np.linalg.matrix_rank(design), np.median(y)
        y, self.inlier_mask_ = y - centre, np.ones(rows, bool)
        if rows > rank + 1:
            rng = check_random_state(self.random_state)
            errors = _least_median(design, y, rank, subsets, rng, self.progress)
            scale = 1.4826 * (1 + 5 / (rows - rank)) * _middle(np.abs(errors), rank)
            limit = max(2.5 * scale, 1e-7 * np.abs(y).mean())
            # A level that the best subset lacked has its own effect, and is no set of outliers.
            for members in self._groups(table):
                if abs(shift := np.median(errors[members])) > limit / 2:
                    errors[members] -= shift
            self.inlier_mask_ = np.abs(errors) <= limit
        weights = lstsq(design[self.inlier_mask_], y[self.inlier_mask_], 1e-10)[0]
        intercept, self.coef_ = self._columns.unscaled(weights)
        self.intercept_ = float(intercept + centre)

    def _groups(self, table: Table) -> Iterator[Bool[np.ndarray, " N"]]:
        """The rows of each nominal level, and of each value of a column that has only two."""
        for d, column in enumerate(table.T):
            values = np.unique(column[~np.isnan(column)])
            if d in self._levels or len(values) == 2:
                yield from (column == value for value in values)

    def _text(self, names: list[str]) -> str:
        return "\n".join(self._columns.equation(self.intercept_, self.coef_, names))


def _middle(errors: Float[np.ndarray, "*fits N"], rank: int) -> Any:
    """The median, moved up past the rows that an exact fit gets for free."""
    place = min((errors.shape[-1] + rank + 1) // 2, errors.shape[-1]) - 1
    return np.partition(errors, place)[..., place]


def _least_median(
    design: Float[np.ndarray, "N W"], y: Targets, rank: int, subsets: int, rng: Any, progress: bool
) -> Targets:
    """The residuals of the best fit found."""
    rows, best = len(y), y.copy()
    step = max(_AT_ONCE // max(rows, design.shape[1] ** 2), 1)
    draw = np.random.default_rng(rng.randint(2**31))

    def score(errors: np.ndarray) -> Any:
        """Where targets repeat, several fits can have a median of 0. The mean breaks the tie."""
        return _middle(sizes := np.abs(errors), rank) + 1e-9 * sizes.mean(-1)

    for start in tracked(range(0, subsets, step), "Subsets", progress):
        count = min(step, subsets - start)
        chosen = np.array([draw.choice(rows, rank, replace=False) for _ in range(count)])
        weights = np.linalg.pinv(design[chosen], 1e-10) @ y[chosen, None]
        errors = y - weights[..., 0] @ design.T
        best = min(best, errors[score(errors).argmin()], key=score)
    # With many columns hardly any subset is clean. Refitting the nearer half gets there.
    for _ in range(50):
        near = np.abs(best) <= _middle(np.abs(best), rank)
        errors = y - design @ lstsq(design[near], y[near], 1e-10)[0]
        if score(errors) >= score(best):
            break
        best = errors
    return best
