"""A frame with a column for each station, as numbers on a clock."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from seqppl.data._frames import order, select
from seqppl.data._values import column_numbers, refuse_times, to_array, to_pandas
from seqppl.runtime._arguments import listing, warn

Values = Float[np.ndarray, "N S"]
"""A row for each step and a column for each station, with NaN for gaps."""

_LONGEST_GAP = 100  # In steps. A longer one is shortened to this, as all is forgotten by then.


class Readings(NamedTuple):
    """In order of time. `labels` are the frame's own, and `times` are dates or numbers."""

    labels: pd.Index
    times: pd.Index
    stations: tuple[Hashable, ...]
    values: Values


def read(frame: Any, stations: Sequence[Hashable] | None = None, needed: Any = ()) -> Readings:
    """The times are the index or, if that only counts rows, the one column of dates.

    A station that is absent has no readings, unless it is `needed`.
    """
    frame = to_pandas(frame)
    dates = [name for name, dtype in frame.dtypes.items() if dtype.kind == "M"]
    dates = dates or [name for name, column in frame.items() if _holds_dates(column)]
    if len(dates) == 1 and frame.index.dtype.kind in "iu":
        frame = frame.infer_objects().set_index(dates[0])
    if isinstance(frame.index, pd.MultiIndex) or isinstance(frame.columns, pd.MultiIndex):
        raise ValueError("The frame needs a plain index of times, and one column for each station.")
    for name in needed:
        select(frame, [name], "the station")
    stations = tuple(dict.fromkeys(frame.columns) if stations is None else stations)
    if absent := [name for name in stations if name not in frame.columns]:
        warn(f"There is no column for {listing(absent)}, whose readings are taken as missing.")
    labels = frame.index
    clock = labels.to_timestamp() if isinstance(labels, pd.PeriodIndex) else labels
    ordered = order(len(frame), None, pd.DataFrame({labels.name or "time": clock}), False)
    if ordered.refusal:
        raise ValueError(ordered.refusal)
    times = clock if ordered.times is None else pd.Index(ordered.times)
    if len(times) and times.dtype.kind not in "iufM":
        raise TypeError(f"The index must hold dates or numbers, not {times.dtype}.")
    values = np.full((len(frame), len(stations)), np.nan)
    for column, name in zip(values.T, stations, strict=True):
        if name not in absent:
            column[:] = _numbers(select(frame, [name], "a station"))
    return Readings(labels[ordered.source], times, stations, values[ordered.source])


def joined(parts: list[Readings]) -> Readings:
    labels, times, stations, values = zip(*parts, strict=True)
    labels, times = (x[0].append(list(x[1:])) for x in (labels, times))
    return Readings(labels, times, stations[0], np.vstack(values))


def _holds_dates(column: pd.Series) -> bool:
    """As categories or as Python's objects."""
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    return pd.api.types.infer_dtype(values) in ("date", "datetime", "datetime64")


def _numbers(frame: Any) -> Float[np.ndarray, " N"]:
    name, advice = frame.columns[0], "Each column is a station, and the times are the index."
    refuse_times(frame.iloc[:, 0], advice)
    numbers = column_numbers(to_array(frame.iloc[:, 0]), name, advice, frame.index)
    for row in np.flatnonzero(np.isinf(numbers))[:1]:
        raise ValueError(f"Column {name!r} is infinite in row {frame.index[row]}. A gap is NaN.")
    return numbers


@dataclass(frozen=True)
class Clock:
    """The usual `step`, whether the history showed a daily cycle, and its months."""

    step: Any
    kind: str
    daily: bool
    months: tuple[int, ...]

    @classmethod
    def of(cls, times: pd.Index, seen: np.ndarray) -> "Clock":
        step, kind = pd.Series(times[1:] - times[:-1]).quantile(0.5, "lower"), _kind(times)
        if kind == "numbers":
            return cls(step, kind, False, ())
        dates = _universal(times[seen])
        daily = step <= pd.Timedelta(hours=6) and len(dates) * step >= pd.Timedelta(days=3)
        return cls(step, kind, daily, tuple(dates.month.unique()))

    @property
    def yearly(self) -> bool:
        return len(self.months) == 12

    def places(self, times: pd.Index, last: Any = None) -> Int[np.ndarray, " N"]:
        """Each reading's step, counted from the one after `last`."""
        if not len(times):
            return np.zeros(0, int)
        if _kind(times) != self.kind:
            raise ValueError(
                f"The history had {self.kind}, but these readings have {_kind(times)}."
            )
        times = _universal(times)
        before = times[:-1].insert(0, times[0] - self.step if last is None else last)
        steps = np.round(np.asarray((times - before) / self.step, float))
        for row in np.flatnonzero(steps < 1)[:1]:
            raise ValueError(
                f"The time {times[row]} follows {before[row]}, and readings must be a step of "
                f"{self.step} apart, or more. Resample them, or fit on readings as frequent."
            )
        return np.cumsum(np.minimum(steps, _LONGEST_GAP).astype(int)) - 1

    def grid(self, readings: Readings, last: Any = None) -> tuple[np.ndarray, Values, np.ndarray]:
        """The readings' places, and the values and the calendar of every step up to the last."""
        places = self.places(readings.times, last)
        steps = np.arange(places.max(initial=-1) + 1)
        values = np.full((len(steps), len(readings.stations)), np.nan)
        values[places] = readings.values
        return places, values, self._calendar(readings.times)[np.searchsorted(places, steps)]

    def last(self, times: pd.Index) -> Any:
        return _universal(times)[-1]

    def _calendar(self, times: pd.Index) -> Float[np.ndarray, "N C"]:
        """Waves of a day and a year, and their products: days are more marked in some seasons."""
        turns: list[np.ndarray] = []
        if len(times) and (self.daily or self.yearly):
            day = np.asarray((_universal(times) - pd.Timestamp(2000, 1, 1)) / pd.Timedelta(days=1))
            year = day / 365.2425
            turns = [day, 2 * day] * self.daily + [year, 2 * year] * self.yearly
            turns += [day + year, day - year] * (self.daily and self.yearly)
        angles = 2 * np.pi * np.reshape(turns, (len(turns), len(times))).T
        return np.hstack([np.sin(angles), np.cos(angles)])


def _kind(times: pd.Index) -> str:
    if not isinstance(times, pd.DatetimeIndex):
        return "numbers"
    return "times with no zone" if times.tz is None else "times with a zone"


def _universal(times: pd.Index) -> Any:
    """Summer time moves the clocks, and not the sun."""
    if not isinstance(times, pd.DatetimeIndex):
        return times.astype(float)
    return times if times.tz is None else times.tz_convert(None)


def earlier(values: np.ndarray, steps: int = 1) -> np.ndarray:
    """Each row's predecessor, and NaN where there is none."""
    return np.concatenate([np.full((steps, *values.shape[1:]), np.nan), values])[: len(values)]
