"""An HMM over days of classes, as the predictor of a station."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpyro.distributions import Dirichlet
from scipy.special import softmax

from seqppl.data._sequences import Sequences
from seqppl.data._values import column_numbers, to_array
from seqppl.emissions import Categorical, PerColumn
from seqppl.fit.em._fit_em import fit_em
from seqppl.models._hmm import HMM
from seqppl.parameters._precision import as_working_dtype
from seqppl.prediction._impute import impute
from seqppl.runtime._arguments import counted, whole_number, within_memory
from seqppl.sensors._readings import Clock, Readings, read
from seqppl.sensors._stations import usable

_DAY = pd.Timedelta(days=1)
_PSEUDOCOUNT = 0.01  # So that a new day may do what none in the history did.


class DayHMM:
    """Predicts the class of `target`'s reading, at each hour of a day, from its neighbours'.

    `classes` is the number of equal bands that each station's usual range is cut into, or a list
    of the edges between them. Each day is a sequence of 24 symbols for hourly readings, between a
    start and an end state, of an HMM that Baum-Welch fits. `states` is 3 for each class by default.
    After `fit`, `model` is that HMM and `edges` are the target's.

    >>> import seqppl as sp
    >>> year = sp.datasets.airport_temperatures()
    >>> days = DayHMM("LGA", classes=[32, 50, 68]).fit(year[year.index.day <= 10])
    >>> days.predict(year.loc["2013-07-20", ["EWR", "JFK"]]).unique().tolist()
    [3]
    """

    def __init__(
        self,
        target: Hashable,
        classes: Any = 10,
        states: int | None = None,
        *,
        progress: bool = True,
    ) -> None:
        if np.ndim(classes):
            classes = np.asarray(classes, float)
            if classes.ndim > 1 or not len(classes) or not (np.diff([*classes, np.inf]) > 0).all():
                raise ValueError(f"The edges in classes must be numbers that rise, got {classes}.")
        self._count = len(classes) + 1 if np.ndim(classes) else whole_number("classes", classes, 2)
        self._states = 3 * self._count if states is None else whole_number("states", states, 2)
        within_memory("A DayHMM of this size", 64 * max(self._states, self._count) ** 2)
        self._target, self._classes, self._progress = target, classes, progress
        self.model: HMM | None = None

    @property
    def edges(self) -> Float[np.ndarray, " C-1"]:
        """Class c runs from edge c - 1 up to, but without, edge c."""
        self._fitted()
        return self._edges[self._target].copy()

    def fit(self, frame: Any) -> Self:
        """`frame` has a column for each station, on an index of times."""
        history = read(frame, None, [self._target])
        table = usable(history, (self._target,))
        self._clock = Clock.of(history.times, np.ones(len(table), bool))
        hours = 0 if self._clock.kind == "numbers" else _DAY / self._clock.step
        if hours < 2 or abs(round(hours) / hours - 1) > 0.02:
            raise ValueError("A DayHMM needs an index of times whose step divides a day.")
        self._hours = round(hours)
        # Days are in standard time, so that all are as long.
        self._offset = min(time.utcoffset() or pd.Timedelta(0) for time in history.times[::24])
        # Readings that come a little early or late belong with those at the usual minute.
        self._phase = np.angle(np.exp(2j * np.pi * self._steps(history.times)).sum()) / 2 / np.pi
        self._edges = {name: self._edges_of(column) for name, column in table.items()}
        days = self._days(history._replace(stations=tuple(table), values=table.to_numpy()))[0]
        place = np.linspace(-0.4, self._count - 0.6, self._states)
        symbols = tuple(range(self._count))
        families = {}
        for name, column in table.items():
            # A state starts at the same rank of each station, which may fall as the target rises.
            along = -1 if column.corr(table[self._target]) < 0 else 1
            probs = softmax(-2 * np.abs(place[::along, None] - symbols), 1)
            families[str(name)] = Categorical(0.99 * probs + 0.01 / self._count, symbols=symbols)
        moves = 0.99 * softmax(-2 * np.abs(place[:, None] - place), 1) + 0.01 / self._states
        model = HMM(
            self._states, PerColumn(families), transition=moves * (1 - 1 / self._hours), final=True
        )
        sizes = {"initial": self._states, "transition": self._states + 1}
        sizes |= {f"emission.{name}.probs": self._count for name in families}
        priors = {
            path: Dirichlet(as_working_dtype(np.full(n, 1 + _PSEUDOCOUNT)))
            for path, n in sizes.items()
        }
        self.model = fit_em(model, days, priors=priors, tol=1e-5, progress=self._progress).model
        return self

    def predict(self, frame: Any) -> pd.Series:
        """The target's most probable class in each row, given the neighbours' whole day.

        Its own column is not read. A day on which no neighbour has a reading gets nulls.
        """
        model, others = self._fitted(), [name for name in self._edges if name != self._target]
        readings = read(frame, others)
        found = pd.Series(pd.NA, readings.labels, "Int64", self._target)
        if not np.isnan(readings.values).all():
            days, rows = self._days(readings)
            filled = impute(model, days).to_frame()[str(self._target)].to_numpy(int)
            found[rows >= 0] = filled[rows[rows >= 0]]
        return found

    def classify(self, readings: Any) -> pd.Series:
        """The classes of the target's readings, or of a regressor's predictions of them."""
        numbers = column_numbers(to_array(readings), self._target, "A gap is NaN.")
        index = readings.index if isinstance(readings, pd.Series) else None
        return pd.Series(_cut(numbers, self.edges), index, name=self._target).astype("Int64")

    def __repr__(self) -> str:
        return f"DayHMM({self._target!r}, {self._count} classes, {counted(self._states, 'state')})"

    def _fitted(self) -> HMM:
        if self.model is None:
            raise ValueError("The DayHMM is not fitted. Call fit(history) first.")
        return self.model

    def _edges_of(self, column: pd.Series) -> Float[np.ndarray, " C-1"]:
        if np.ndim(self._classes):
            return self._classes
        low, high = column.quantile([0.005, 0.995])
        return np.linspace(low, high, self._count + 1)[1:-1]

    def _steps(self, times: pd.Index) -> Float[np.ndarray, " N"]:
        times = times if times.tz is None else times.tz_convert(None) + self._offset
        return np.asarray((times - pd.Timestamp(0)) / _DAY) * self._hours

    def _days(self, readings: Readings) -> tuple[Sequences, Int[np.ndarray, " N"]]:
        """The days that have any reading, made whole, and each row's step among them or -1."""
        self._clock.places(readings.times)
        hours, steps = self._hours, np.rint(self._steps(readings.times) - self._phase)
        day, hour = np.divmod(steps.astype(int), hours)
        seen = np.unique(day[~np.isnan(readings.values).all(1)])
        rows = np.where(np.isin(day, seen), np.searchsorted(seen, day) * hours + hour, -1)
        table = pd.DataFrame(np.nan, range(len(seen) * hours), list(map(str, self._edges)))
        for name, numbers in zip(readings.stations, readings.values.T, strict=True):
            table.loc[rows[rows >= 0], str(name)] = _cut(numbers, self._edges[name])[rows >= 0]
        return Sequences([day for _, day in table.groupby(table.index // hours)]), rows


def _cut(numbers: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(numbers), np.nan, np.digitize(numbers, edges))
