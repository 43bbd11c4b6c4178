"""The stations' models, fitted together on a history that may itself hold bad readings."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from sklearn.linear_model import Ridge

from seqppl.runtime._arguments import listing, warn
from seqppl.runtime._progress import tracked
from seqppl.sensors._faults import scores
from seqppl.sensors._healthy import MEMORY, Evidence, Healthy, Surroundings, surroundings
from seqppl.sensors._neighbours import Calendar, Expected, Predictor, gross
from seqppl.sensors._readings import Clock, Readings, Values
from seqppl.sensors._season import season_memory

FEWEST = 100
"""The readings that a station needs in the history."""
_FAR = 10  # In robust standard deviations of a station's readings.


def usable(history: Readings, needed: tuple[Hashable, ...]) -> pd.DataFrame:
    """The stations that can be learnt from, without their wild readings."""
    frame = pd.DataFrame(history.values, columns=pd.Index(history.stations, dtype=object))
    frame = frame.mask(_wild(frame))
    moves = frame.diff()  # A column that counts the rows has only one.
    poor = frame.columns[
        (frame.count() < FEWEST) | (moves.count() < FEWEST // 2) | (moves.nunique() < 2)
    ]
    lack = (
        f"has fewer than {FEWEST} readings in the history, few in consecutive rows, or readings "
        "that only repeat or count up"
    )
    for name in [name for name in needed if name in poor][:1]:
        raise ValueError(f"{name!r} {lack}.")
    if len(frame.columns) - len(poor) < 2:
        raise ValueError(
            f"It takes two stations with {FEWEST} readings that vary, in consecutive rows, and the "
            f"history has {listing(frame.columns.drop(poor)) or 'none'}."
        )
    if len(poor):
        warn(f"Left out, as it {lack}: {listing(poor)}.")
    return frame.drop(columns=poor)


def nearest(frame: pd.DataFrame, count: int) -> list[list[int]]:
    """For each station, those whose readings go most closely with its own."""
    alike = np.nan_to_num(frame.rank().corr(min_periods=FEWEST).abs().to_numpy(), nan=-1)
    np.fill_diagonal(alike, -1)
    return [sorted(int(i) for i in np.argsort(-row)[:count] if row[i] >= 0) for row in alike]


class Stations:
    """Inside, each station's readings are standardised. `history` has its readings that were not
    gross, and their surroundings as predicted out of sample."""

    season_memory: float | None = None
    """The steps over which each station's offset is followed, unless it is taken to be 0."""

    def __init__(
        self,
        history: Readings,
        neighbours: list[list[int]],
        lags: int,
        learner: Any,
        progress: bool,
    ) -> None:
        self.names, self.neighbours = history.stations, neighbours
        self.clock = Clock.of(history.times, ~np.isnan(history.values).all(1))
        self.season_memory = season_memory(self.clock)
        self.centre = np.nanmedian(history.values, 0)
        low, high = np.nanquantile(history.values, [0.1, 0.9], axis=0)
        self.unit = np.where(high > low, (high - low) / 2.5, np.nanstd(history.values, 0))
        self.tail = 2 * lags + MEMORY + 1  # The earlier steps that a step's evidence depends on.
        _, values, calendar = self.grid(history)
        linear = Ridge(1e-3)

        def fitted(model: Any, values: Values) -> list[Predictor]:
            for s, name in enumerate(self.names):
                together = ~np.isnan(values[:, s]) & ~np.isnan(values[:, neighbours[s]]).all(1)
                if (together[1:] & together[:-1]).sum() < FEWEST // 2:
                    raise ValueError(
                        f"{name!r} has too few readings at the same times as its neighbours, one "
                        "step after another. Resample the stations to one clock."
                    )
            stations = tracked(range(len(neighbours)), "Fitting", progress)
            return [Predictor(s, neighbours[s], lags, model, values, calendar) for s in stations]

        self._reach = np.maximum(_FAR, 1.5 * np.nanmax(np.abs(values), 0))
        first = fitted(linear, values)
        values[gross(first, [x.held_out for x in first], values)] = np.nan
        self._predictors = fitted(linear if learner is None else learner, values)
        self.history = [
            (values[:, x.station], surroundings(x, x.held_out, values, calendar))
            for x in self._predictors
        ]
        self.spread = np.array([x.spread for x in self._predictors])
        self._healthy = [Healthy(x, *own) for x, own in zip(self.spread, self.history, strict=True)]

    def __getstate__(self) -> dict[str, Any]:
        """Only the fit reads the history, which is far larger than the rest."""
        return vars(self) | {"history": []}

    def grid(self, readings: Readings, last: Any = None) -> tuple[np.ndarray, Values, Calendar]:
        places, values, calendar = self.clock.grid(readings, last)
        return places, np.clip((values - self.centre) / self.unit, -1e12, 1e12), calendar

    def around(
        self, values: Values, calendar: Calendar, distrusted: Bool[np.ndarray, " S"]
    ) -> list[Surroundings]:
        """Predictions rely neither on `distrusted` stations nor on wild or gross readings."""

        def expected(values: Values) -> list[Expected]:
            return [predictor(values, calendar) for predictor in self._predictors]

        values = np.where(distrusted | self.wild(values), np.nan, values)
        found = expected(values)
        if (far := gross(self._predictors, found, values)).any():
            values[far] = np.nan
            found = expected(values)
        pairs = zip(self._predictors, found, strict=True)
        return [surroundings(predictor, own, values, calendar) for predictor, own in pairs]

    def wild(self, values: Values) -> Bool[np.ndarray, "N S"]:
        """Far beyond anything in the history."""
        return np.abs(values) > self._reach

    def evidence(self, station: int, readings: np.ndarray, around: Surroundings) -> Evidence:
        return self._healthy[station].evidence(readings, around)

    def scores(self, station: int, evidence: Evidence) -> Float[np.ndarray, "N K"]:
        return scores(evidence, self._healthy[station].df)


def _wild(frame: pd.DataFrame) -> pd.DataFrame:
    """Codes such as -999, which would wreck any fit: readings far outside the usual range.

    In a storm all stations' may be, but then they do not all read the same.
    """
    off = (frame - frame.median()).abs()
    far = off > _FAR * (1.5 * off.median()).where(off.median() > 0, off.quantile(0.99))
    storm = (far.sum(axis=1) == frame.count(axis=1)) & (frame.max(axis=1) > frame.min(axis=1))
    return far & ~storm.to_numpy()[:, None] & (off.quantile(0.99) > 0)
