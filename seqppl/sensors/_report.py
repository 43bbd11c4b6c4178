"""What a monitor found."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from seqppl.runtime._arguments import counted, listing
from seqppl.sensors._faults import FAULTS, KINDS
from seqppl.sensors._healthy import Evidence
from seqppl.sensors._readings import Readings
from seqppl.sensors._watch import Rule, Steps, Watch

_BEFORE, _AFTER = 192, 64  # The steps around an alarm that its kind and onset are read from.
MOST_DRAWN = 12
_FAULT_COLUMNS = ["alarm", "onset", "kind", "probability", "cleared"]


class SensorReport:
    """One station's record. `alarm`, `onset` and `kind` are those of its first fault, or None.

    An alarm uses only the past. Its onset and kind also use up to 64 later steps, if there are any.
    """

    def __init__(
        self, rule: Rule, station: int, steps: Steps, places: Int[np.ndarray, " n"], seen: Readings
    ) -> None:
        self.station: Hashable = rule.stations.names[station]
        self._rule, self._code, self._places, self._times = rule, station, places, seen.times
        self._readings = pd.Series(seen.values[:, station], seen.labels)
        self._steps = Steps(*(x[:, station] for x in steps))

    @property
    def alarm(self) -> Any:
        """The index label at which the alarm first rang."""
        rows = np.flatnonzero(self._steps.alarmed[self._places])
        return self._readings.index[rows[0]] if len(rows) else None

    @property
    def onset(self) -> Any:
        return self._faults[0][1] if self._faults else None

    @property
    def kind(self) -> str | None:
        """One of "biased", "drifting", "stuck" and "noisy"."""
        return self._faults[0][2] if self._faults else None

    @property
    def faults(self) -> pd.DataFrame:
        """A row for each alarm. `probability` is its kind's; `cleared` is null while it lasts."""
        return pd.DataFrame(self._faults, columns=_FAULT_COLUMNS)

    @property
    def spikes(self) -> pd.Series:
        """The lone wrong readings, which raise no alarm. The next reading confirms each."""
        return self._readings[self._spikes()].rename("reading")

    def to_frame(self) -> pd.DataFrame:
        """A row for each reading, from the past only: the `reading`, what was `expected`, each
        state's probability, whether the `alarm` is on, and the `corrected` reading.

        Nothing is expected, so nothing can be corrected, where no trusted neighbour has a reading.
        """
        stations, own = self._rule.stations, Steps(*(x[self._places] for x in self._steps))
        expected = stations.centre[self._code] + stations.unit[self._code] * own.expected
        doubted = (own.kinds[:, 0] < 0.5) & ~np.isnan(expected)
        wrong = own.alarmed | doubted | self._readings.isna()
        columns = {"reading": self._readings, "expected": expected}
        columns |= {f"p_{kind}": p for kind, p in zip(KINDS, own.kinds.T, strict=True)}
        columns |= {"alarm": own.alarmed, "corrected": self._readings.mask(wrong, expected)}
        return pd.DataFrame(columns)

    def plot(self) -> np.ndarray:
        """Draw the readings, their errors and the states' probabilities. Returns the axes."""
        from seqppl.drawing import _sensors

        return _sensors.station(*self._record())

    def __repr__(self) -> str:
        found = "no alarm"
        if self._faults:
            found = f"{self.kind} since {self.onset}, alarm at {self.alarm}"
            found += f", and {len(self._faults) - 1:,} more" * (len(self._faults) > 1)
        spikes = f"; {counted(len(self.spikes), 'spike')}" * bool(len(self.spikes))
        return f"SensorReport({self.station!r}: {found}{spikes})"

    def _record(self) -> tuple[Hashable, pd.DataFrame, pd.DataFrame, pd.Index]:
        times = self._times.tz_localize(None) if getattr(self._times, "tz", None) else self._times
        return self.station, self.to_frame().assign(time=times), self.faults, self.spikes.index

    def _spikes(self) -> np.ndarray:
        now, then = self._steps.kinds[:, KINDS.index("spike")], self._steps.spiked
        later = np.append((then + now * np.roll(now, 1))[1:], now[-1:])
        return ((later > 0.5) & ~self._steps.alarmed)[self._places] & self._readings.notna()

    @cached_property
    def _faults(self) -> list[tuple]:
        flips = np.flatnonzero(np.diff(self._steps.alarmed, prepend=False, append=False))
        found, clear = [], 0
        for ring, end in flips.reshape(-1, 2):
            start = max(clear, ring + 1 - _BEFORE)
            evidence = Evidence(*self._steps.evidence[start : min(end, ring + _AFTER)].T)
            kinds = self._rule.faults.smoothed(self._rule.stations.scores(self._code, evidence))
            faulty = kinds[: ring + 1 - start, -len(FAULTS) :]
            onset = start + int(np.append(faulty[:-1].sum(1) >= 0.5, True).argmax())
            last, clear = kinds[-1, -len(FAULTS) :], end
            kind = FAULTS[last.argmax()], min(last.max(), 1.0)
            found.append((self._label(ring), self._label(onset), *kind, self._label(end)))
        return found

    def _label(self, step: int) -> Any:
        row = np.searchsorted(self._places, step)
        return self._readings.index[row] if row < len(self._places) else None


class NetworkReport(Mapping):
    """A `SensorReport` for each station, by name."""

    def __init__(self, watch: Watch) -> None:
        if not watch.log:
            raise ValueError("There are no readings to report on.")
        rule, (steps, places, seen) = watch.rule, watch.whole()
        self._labels = seen.labels
        self._reports = {
            name: SensorReport(rule, s, steps, places, seen) for s, name in enumerate(seen.stations)
        }

    @property
    def faults(self) -> pd.DataFrame:
        """Every station's `faults`, in order of alarm."""
        rows = [(name, *row) for name, report in self.items() for row in report._faults]
        table = pd.DataFrame(rows, columns=["station", *_FAULT_COLUMNS])
        order = np.argsort([self._labels.get_loc(row[1]) for row in rows], kind="stable")
        return table.iloc[order].reset_index(drop=True)

    @property
    def spikes(self) -> pd.DataFrame:
        rows = [(name, *x) for name, report in self.items() for x in report.spikes.items()]
        return pd.DataFrame(rows, columns=["station", "time", "reading"])

    def to_frame(self) -> pd.DataFrame:
        """The stations' frames, one below another, indexed by station and time."""
        return pd.concat({name: x.to_frame() for name, x in self.items()}, names=["station"])

    def plot(self) -> np.ndarray:
        """Draw each station's errors and alarms; of more than 12, those with alarms come first."""
        from seqppl.drawing import _sensors

        shown = list(self.values())
        if len(shown) > MOST_DRAWN:
            shown = sorted(shown, key=lambda x: x.alarm is None)[:MOST_DRAWN]
        return _sensors.network([report._record() for report in shown])

    def __getitem__(self, station: Hashable) -> SensorReport:
        return self._reports[station]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._reports)

    def __len__(self) -> int:
        return len(self._reports)

    def __repr__(self) -> str:
        rang = listing(name for name, report in self.items() if report.alarm is not None)
        return f"NetworkReport({counted(len(self), 'station')}; alarms at {rang or 'none'})"
