"""`SensorMonitor` and `SensorNetwork`."""

from collections.abc import Hashable
from datetime import date
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import is_regressor

from seqppl.data._values import is_frame, to_pandas
from seqppl.runtime._arguments import listing, non_negative, warn, whole_number
from seqppl.sensors._faults import Faults
from seqppl.sensors._level import least_cost_level
from seqppl.sensors._readings import read
from seqppl.sensors._report import NetworkReport, SensorReport
from seqppl.sensors._stations import Stations, nearest, usable
from seqppl.sensors._watch import Rule, Watch


class _Monitor:
    _targets: tuple[Hashable, ...] = ()
    _follow_seasons = True

    def __init__(
        self,
        *,
        early: float = 1,
        late: float = 1,
        lifetime: float = 240,
        learner: Any = None,
        lags: int = 3,
        neighbours: Any = 5,
        follow_seasons: bool = True,
        progress: bool = True,
    ) -> None:
        self._costs = non_negative("early", early), non_negative("late", late)
        if not any(self._costs):
            raise ValueError("With early and late both 0, no alarm is better than another.")
        if non_negative("lifetime", lifetime) < 10:
            raise ValueError(f"lifetime must be at least 10 steps, got {lifetime}.")
        if learner is not None and not (
            hasattr(learner, "__sklearn_tags__") and not isinstance(learner, type)
        ):
            raise TypeError(f"learner must be a scikit-learn regressor, got {learner!r}.")
        if learner is not None and not is_regressor(learner):
            raise TypeError(f"learner must be a regressor, got {learner!r}.")
        self._named: list[Hashable] = []
        if self._targets and isinstance(neighbours, list | tuple | pd.Index):
            self._named = list(dict.fromkeys(x for x in neighbours if x not in self._targets))
            neighbours = len(self._named)
        self._count, self._lags = (
            whole_number("neighbours", neighbours),
            whole_number("lags", lags, 0),
        )
        self._lifetime, self._learner, self._progress = float(lifetime), learner, progress
        self._follow_seasons = bool(follow_seasons)
        self._live: Watch | None = None

    def fit(self, frame: Any) -> Self:
        """Learn from a mostly healthy history: a column for each station, on an index of times."""
        needed = (*self._targets, *self._named)
        history = read(frame, needed if self._named else None, needed)
        table = usable(history, needed)
        for target in self._targets:
            place = table.columns.get_loc(target)
            table = table.iloc[:, sorted([place, *nearest(table, self._count)[place]])]
        if table.shape[1] == 2:
            warn("With two stations, a bias or drift at one cannot be told from one at the other.")
        history = history._replace(stations=tuple(table.columns), values=table.to_numpy())
        stations = Stations(
            history, nearest(table, self._count), self._lags, self._learner, self._progress
        )
        if not self._follow_seasons:
            stations.season_memory = None
        faults = Faults(self._lifetime)
        level, self._cost = least_cost_level(
            stations, faults, *self._costs, self._lifetime, self._progress
        )
        watched = np.array([not self._targets or x in self._targets for x in stations.names])
        self._live = Watch(Rule(stations, faults, level, watched), self._progress)
        return self

    @property
    def level(self) -> float:
        """The probability of a fault at which an alarm rings."""
        return float(expit(self._stream().rule.level))

    @property
    def expected_cost(self) -> float:
        """Of a sensor's first alarm, early or late, as estimated on the history."""
        self._stream()
        return self._cost

    @property
    def neighbours(self) -> dict[Hashable, list[Hashable]]:
        """Whom each station is predicted from."""
        stations = self._stream().rule.stations
        pairs = zip(stations.names, stations.neighbours, strict=True)
        return {name: [stations.names[i] for i in near] for name, near in pairs}

    def reset(self) -> None:
        """Forget the readings that `update` has taken."""
        self._live = Watch(self._stream().rule, self._progress)

    def __repr__(self) -> str:
        facts = [*map(repr, self._targets), "early={:g}, late={:g}".format(*self._costs)]
        state = "not fitted" if self._live is None else f"on {listing(self.neighbours)}"
        return f"{type(self).__name__}({', '.join(facts)}; {state})"

    def _stream(self) -> Watch:
        if self._live is None:
            raise ValueError("The monitor is not fitted. Call fit(history) first.")
        return self._live

    def _run(self, frame: Any) -> NetworkReport:
        watch = Watch(self._stream().rule, self._progress)
        names, frame = watch.rule.stations.names, to_pandas(frame)
        watch.take(read(frame, names, self._targets))
        others = [name for name in frame.select_dtypes("number") if name not in names]
        if others and not self._targets:
            warn(f"Not watched, as the fit left it out or never saw it: {listing(others)}.")
        return NetworkReport(watch)

    def _update(self, reading: Any, time: Any) -> list[Hashable]:
        watch = self._stream()
        names = watch.rule.stations.names
        if is_frame(reading):
            if len(reading) != 1:
                raise ValueError(f"update takes one row, got {len(reading)}. For many, use run.")
            reading = to_pandas(reading).astype(object).iloc[0]
        if not hasattr(reading, "keys"):
            raise TypeError(f"A reading is a dict or a frame's row, by station, got {reading!r}.")
        if time is None:
            label = getattr(reading, "name", None)
            dates = [x for x in dict(reading).values() if isinstance(x, date | np.datetime64)]
            time = dates[0] if len(dates) == 1 and isinstance(label, Integral | None) else label
        if time is None:
            raise ValueError("The reading has no time. Give time=, or a frame's row.")
        if not any(name in reading for name in names):
            raise ValueError(f"The reading has none of the stations {listing(names)}.")
        row = pd.DataFrame([[reading.get(name) for name in names]], [time], list(names))
        watch.take(read(row, names))
        return [name for name, on in zip(names, watch.alarmed, strict=True) if on]


class SensorMonitor(_Monitor):
    """Watches the station `target` for a bias, a drift, a stuck reading or noise.

    The alarm has the least expected cost, at `early` for each step before the fault and `late` for
    each step after it, for a sensor that lasts `lifetime` steps on average. `learner` is any
    scikit-learn regressor, by default linear. It predicts the target from the `neighbours`, which
    is a list of names or how many to pick, now and `lags` steps back, and from the hour and the
    season. The neighbours are watched too, so that their faults are not taken for the target's.

    Where the history lacks some month, slow and small changes are put down to the season. If the
    sensors have no seasons, `follow_seasons=False` catches those as faults too.

    >>> import seqppl as sp
    >>> year = sp.datasets.airport_temperatures()
    >>> monitor = SensorMonitor("LGA").fit(year[year.index.day <= 20])
    >>> october = year["2013-10-21":"2013-10-31"].copy()
    >>> october.loc["2013-10-25":, "LGA"] += 7
    >>> report = monitor.run(october)
    >>> report.kind, str(report.onset.date())
    ('biased', '2013-10-25')
    """

    def __init__(
        self,
        target: Hashable,
        *,
        early: float = 1,
        late: float = 1,
        lifetime: float = 240,
        learner: Any = None,
        lags: int = 3,
        neighbours: Any = 5,
        follow_seasons: bool = True,
        progress: bool = True,
    ) -> None:
        if not isinstance(target, Hashable):
            raise TypeError(f"target is one station, got {target!r}. For all, use SensorNetwork.")
        self._targets = (target,)
        super().__init__(
            early=early,
            late=late,
            lifetime=lifetime,
            learner=learner,
            lags=lags,
            neighbours=neighbours,
            follow_seasons=follow_seasons,
            progress=progress,
        )

    def run(self, frame: Any) -> SensorReport:
        """What `update` would make of these readings, from a fresh start."""
        return self._run(frame)[self._targets[0]]

    def update(self, reading: Any, time: Any = None) -> bool:
        """Take a frame's next row, or a dict and its `time`. Says whether the alarm is on."""
        return self._targets[0] in self._update(reading, time)

    def report(self) -> SensorReport:
        """On the readings that `update` has taken."""
        return NetworkReport(self._stream())[self._targets[0]]


class SensorNetwork(_Monitor):
    """A `SensorMonitor` for every station at once, which blames a fault on one of them.

    The arguments are the same, with no target; `neighbours` is how many each is predicted from.
    """

    def run(self, frame: Any) -> NetworkReport:
        """What `update` would make of these readings, from a fresh start."""
        return self._run(frame)

    def update(self, reading: Any, time: Any = None) -> list[Hashable]:
        """Take a frame's next row, or a dict and its `time`. Lists the stations under alarm."""
        return self._update(reading, time)

    def report(self) -> NetworkReport:
        """On the readings that `update` has taken."""
        return NetworkReport(self._stream())
