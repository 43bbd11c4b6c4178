"""A station's reading, predicted from its neighbours' and the calendar.

Its own earlier readings are left out, for they would explain a lasting fault away.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.stats import median_abs_deviation
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from seqppl.learners._line import Line
from seqppl.runtime._arguments import within_memory
from seqppl.sensors._readings import Values, earlier

Calendar = Float[np.ndarray, "N C"]
Series = Float[np.ndarray, " N"]

_GROSS = 6  # In standard deviations of the residuals.
_FOLDS, _STRETCHES = 4, 40
_FINEST = 1e-4  # Of the station's own spread: no prediction is taken to be better.


class Expected(NamedTuple):
    """`doubt` is the variance that missing neighbours add, over that of the usual residual.

    `present` counts the neighbours that have a reading at the step.
    """

    value: Series
    doubt: Series
    present: Int[np.ndarray, " N"]


class Predictor:
    """`spread` is the residuals' standard deviation, and `held_out` the fitted history's
    predictions, each by a learner that did not see it."""

    def __init__(
        self,
        station: int,
        neighbours: list[int],
        lags: int,
        learner: Any,
        values: Values,
        calendar: Calendar,
    ) -> None:
        self.station, self.neighbours, self.lags = station, neighbours, lags
        columns = len(neighbours) * (lags + 1)
        within_memory(f"{lags:,} lags", 8 * columns * (len(values) + columns))
        y, table = values[:, station], self._table(values, calendar)
        rows = ~np.isnan(y) & (self._present(values) > 0)
        joint = np.column_stack([table, y])
        whole = joint[~np.isnan(joint).any(1)]
        if len(whole) < 10 * joint.shape[1]:
            whole = pd.DataFrame(joint).interpolate(limit_direction="both").to_numpy()[rows]
        self._mean, covariance = whole.mean(0)[:-1], np.cov(whole.T)
        self._precision = np.linalg.inv(covariance[:-1, :-1] + 1e-8 * np.eye(table.shape[1]))
        self._slopes = self._precision @ covariance[:-1, -1]
        table, added = self._filled(table)
        # Stretches, as neighbouring rows are alike; many, so that each fold has every season.
        folds = PredefinedSplit(np.arange(rows.sum()) * _STRETCHES // rows.sum() % _FOLDS)
        fitted = clone(learner).fit(table[rows], y[rows])
        self._learner = Line.of(fitted) if type(fitted) is Ridge else fitted
        value = self._predicted(table)
        value[rows] = np.ravel(cross_val_predict(learner, table[rows], y[rows], cv=folds))
        self.spread = spread_of((y - value)[rows & (added <= np.median(added[rows]))])
        self.held_out = Expected(value, added / self.spread**2, self._present(values))

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "held_out"}

    def __call__(self, values: Values, calendar: Calendar) -> Expected:
        table, added = self._filled(self._table(values, calendar))
        return Expected(self._predicted(table), added / self.spread**2, self._present(values))

    def _predicted(self, table: np.ndarray) -> Series:
        value = np.ravel(self._learner.predict(table)).astype(float)
        if not np.isfinite(value).all():
            raise ValueError(f"The learner {self._learner!r:.60} predicts NaN or infinity.")
        return value

    def _present(self, values: Values) -> Int[np.ndarray, " N"]:
        return (~np.isnan(values[:, self.neighbours])).sum(1)

    def _table(self, values: Values, calendar: Calendar) -> Float[np.ndarray, "N F"]:
        near = values[:, self.neighbours]
        return np.hstack([*(earlier(near, lag) for lag in range(self.lags + 1)), calendar])

    def _filled(self, table: np.ndarray) -> tuple[np.ndarray, Series]:
        """Gaps at their Gaussian mean given the rest of the row, and the variance this adds."""
        gaps, added = np.isnan(table), np.zeros(len(table))
        centred, gappy = np.where(gaps, 0, table - self._mean), np.flatnonzero(gaps.any(1))
        patterns, which = np.unique(gaps[gappy], axis=0, return_inverse=True)
        for i, gap in enumerate(patterns):
            rows, unknown = (
                gappy[which.ravel() == i],
                np.linalg.inv(self._precision[np.ix_(gap, gap)]),
            )
            centred[np.ix_(rows, gap)] = -centred[rows] @ self._precision[:, gap] @ unknown
            added[rows] = self._slopes[gap] @ unknown @ self._slopes[gap]
        return centred + self._mean, added


def spread_of(residuals: Series) -> float:
    """A standard deviation that a few wild values do not inflate."""
    limit = _GROSS * median_abs_deviation(residuals, scale="normal") or np.inf
    return max(float(np.sqrt(np.mean(np.minimum(np.abs(residuals), limit) ** 2))), _FINEST)


def gross(
    predictors: list[Predictor], expected: list[Expected], values: Values
) -> Bool[np.ndarray, "N S"]:
    """Readings that are far off, and further than their neighbours'. Nobody should rely on them."""
    pairs = list(zip(predictors, expected, strict=True))
    off = np.column_stack(
        [(values[:, p.station] - e.value) / p.spread / np.sqrt(1 + e.doubt) for p, e in pairs]
    )
    off = np.nan_to_num(np.abs(off))
    return np.column_stack(
        [
            (off[:, p.station] > np.maximum(off[:, p.neighbours].max(1), _GROSS)) & (e.present > 1)
            for p, e in pairs
        ]
    )
