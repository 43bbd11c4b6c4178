"""How a healthy sensor strays from its prediction."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import log_expit
from scipy.stats import t as student
from sklearn.linear_model import GammaRegressor, LogisticRegression, Ridge

from seqppl.sensors._neighbours import Calendar, Expected, Predictor, Series
from seqppl.sensors._readings import Values, earlier

MEMORY = 4
"""How many earlier predictions a step's evidence depends on."""
_APART = 0.55  # A missing neighbour is taken to move as the others do, give or take this.


class Evidence(NamedTuple):
    """What the fault states are judged by, in units of the residuals' standard deviation.

    A healthy `residual` is Student t with scale `scale` about `carried`, of which the last residual
    makes up `memory` times itself. With no last residual to go by, its scale is `wide`. `repeat` is
    the log-probability that the reading equals the last, where it does; it is +inf where it does
    not, and NaN where either is missing.
    """

    residual: Series
    carried: Series
    memory: Series
    scale: Series
    wide: Series
    repeat: Series

    def in_season(self, offset: Series, spread: Series) -> "Evidence":
        """Where healthy residuals have this mean, and so many times the history's spread."""
        residual, carried = self.residual - offset, self.carried - self.memory * offset
        return self._replace(residual=residual / spread, carried=carried / spread)


class Surroundings(NamedTuple):
    """All that the evidence needs besides the station's own readings."""

    expected: Expected
    trend: Float[np.ndarray, "N A"]
    unrest: Float[np.ndarray, "N B"]
    still: Series


def surroundings(
    predictor: Predictor, expected: Expected, values: Values, calendar: Calendar
) -> Surroundings:
    """Unrest is judged by the neighbours alone, or a noisy sensor would excuse itself."""
    near, value = values[:, predictor.neighbours] / predictor.spread, expected.value
    moves = near - earlier(near)
    count = np.maximum((~np.isnan(moves)).sum(1), 1)
    unknown = _APART**2 * np.isnan(moves).mean(1)
    moves = np.where(np.isnan(moves), (np.nansum(moves, 1) / count)[:, None], moves)
    sizes = np.column_stack([np.abs(moves).mean(1), np.sqrt(moves.var(1) + unknown)])
    recent = np.nan_to_num([earlier(sizes, lag) for lag in range(1, MEMORY)]).mean(0)
    change = np.nan_to_num(value - earlier(value)) / predictor.spread
    trend = np.column_stack([change, np.nan_to_num(earlier(change)), moves])
    unrest = np.column_stack([np.log1p(np.hstack([sizes, recent])), calendar])
    return Surroundings(expected, trend, unrest, (near == earlier(near)).sum(1) / count)


class Healthy:
    """An autoregression with Student t noise, whose scale follows the neighbours' unrest."""

    def __init__(self, spread: float, readings: Series, around: Surroundings) -> None:
        self._spread = spread
        residual = self._residual(readings, around)
        table = np.column_stack([earlier(residual), around.trend])
        rows = ~np.isnan(residual + table[:, 0])
        stretch = np.sqrt(1 + around.expected.doubt[rows])
        weights = np.ones(rows.sum())
        for _ in range(4):  # Reweighted least squares, so that outliers count for little.
            line = Ridge(fit_intercept=False).fit(table[rows], residual[rows], weights)
            errors = (residual[rows] - line.predict(table[rows])) / stretch
            sizes = np.abs(errors) + 1e-3
            sizes = np.minimum(sizes, 8 * sizes.mean())
            size = GammaRegressor(alpha=10 / len(sizes)).fit(around.unrest[rows], sizes)
            errors /= size.predict(around.unrest[rows])
            weights = 1 / (1 + errors**2 / 6)
        self._memory, self._trend = float(np.clip(line.coef_[0], 0, 0.98)), line.coef_[1:]
        shapes = np.array([2.5, 3, 4, 5, 7, 10])  # Never lighter: history hides the rarest weather.
        scales = np.quantile(np.abs(errors), 0.75) / student.ppf(0.875, shapes) + 1e-3
        best = student.logpdf(errors[:, None], shapes, 0, scales).sum(0).argmax()
        self.df, self._unrest = float(shapes[best]), size.coef_
        self._scale = float(np.exp(size.intercept_) * scales[best])
        exponents = around.unrest[rows] @ self._unrest
        self._limits = exponents.min(), exponents.max()
        self._fit_repeats(readings, around)

    def evidence(self, readings: Series, around: Surroundings) -> Evidence:
        found, previous = self._noise(readings, around), earlier(readings)
        chance = log_expit(self._repeat_table(found, around) @ self._repeats)
        repeat = np.where(readings == previous, chance, np.inf)
        return found._replace(repeat=np.where(np.isnan(readings + previous), np.nan, repeat))

    def _residual(self, readings: Series, around: Surroundings) -> Series:
        residual = (readings - around.expected.value) / self._spread
        return np.where(around.expected.present > 0, residual, np.nan)

    def _noise(self, readings: Series, around: Surroundings) -> Evidence:
        residual, doubt = self._residual(readings, around), around.expected.doubt
        last = earlier(residual)
        known = ~np.isnan(last)
        usual = self._scale * np.exp(np.clip(around.unrest @ self._unrest, *self._limits))
        wide = np.sqrt((1 + doubt) * np.maximum(usual**2, 1 - 2 / self.df))
        # When a neighbour comes or goes, the prediction jumps.
        scale = np.sqrt(usual**2 * (1 + doubt) + np.abs(doubt - earlier(doubt)))
        carried = np.where(known, self._memory * last + around.trend @ self._trend, 0)
        scale = np.where(known, scale, wide)
        return Evidence(residual, carried, self._memory * known, scale, wide, residual)

    def _repeat_table(self, found: Evidence, around: Surroundings) -> Float[np.ndarray, "N 4"]:
        """A repeat is likelier where the same value again is what was to be expected."""
        off = np.nan_to_num(found.residual - found.carried) / found.scale
        return np.column_stack(
            [np.ones(len(off)), np.log1p(off**2 / self.df), np.log(found.scale), around.still]
        )

    def _fit_repeats(self, readings: Series, around: Surroundings) -> None:
        """Learnt from how each step would have looked, had its reading been the last one again."""
        found, previous = self._noise(readings, around), earlier(readings)
        again = found._replace(residual=self._residual(previous, around))
        rows = ~np.isnan(found.residual + previous)
        table, same = self._repeat_table(again, around)[rows], (readings == previous)[rows]
        self._repeats = np.zeros(table.shape[1])
        self._repeats[0] = np.log((same.sum() + 1) / ((~same).sum() + 1))
        if min(same.sum(), (~same).sum()) >= 10:
            logistic = LogisticRegression(max_iter=1000).fit(table[:, 1:], same)
            self._repeats = np.append(logistic.intercept_, logistic.coef_)
