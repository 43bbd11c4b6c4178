"""Four labelled tasks on real data, with three losses each, for the benchmarks of decisions.

The folder holds `occupancy/`, and `labelled/` with `eye_movements.csv.gz` and `skab.csv.gz`.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import seqppl as sp
from seqppl.losses import ChangeTime, CostMatrix, Events

PARTS = ["fit", "calibrate", "test"]
EYE_STATES = ["fixation", "saccade", "pso", "other"]
HEALTHY_ROWS = 400  # Each pump recording is standardised on these first rows, which are dropped.


@dataclass
class Task:
    """`rounds` has a frame for each rotation of the split. Its column `part` is one of `PARTS`.

    `spans` are the lengths of the means before and after a step that a classifier is given.
    """

    states: list
    channels: list
    step_costs: list
    events: object
    rounds: list
    spans: tuple = (1, 3, 10, 30)

    @property
    def costs(self):
        """`[action, truth]` for the two losses on steps. Abstaining costs 0.3."""
        costs = np.array(self.step_costs, float)
        return {"step": costs, "abstain": np.vstack([costs, np.full(len(costs), 0.3)])}

    @property
    def losses(self):
        """They go by name, as a classifier has its states in another order."""
        actions = [*self.states, "abstain"]
        by_step = {
            name: CostMatrix(pd.DataFrame(costs, actions[: len(costs)], self.states))
            for name, costs in self.costs.items()
        }
        return by_step | {"event": self.events}

    def sequences(self, frame, *parts):
        """The channels as observations."""
        chosen = frame[frame["part"].isin(parts)]
        return sp.Sequences.from_frame(
            chosen, observations=self.channels, labels="label", by="recording"
        )

    def table(self, frame, *parts):
        """The channels and their means before and after each step, as inputs."""
        tables, codes = self.arrays(frame, *parts)
        return sp.Sequences(inputs=tables, labels=[np.array(self.states)[x] for x in codes])

    def arrays(self, frame, *parts):
        """Each recording's table of inputs, and its labels as codes."""
        each = [x for _, x in frame[frame["part"].isin(parts)].groupby("recording", sort=False)]
        codes = [pd.Index(self.states).get_indexer(x["label"]) for x in each]
        return [self._with_means(x) for x in each], codes

    def _with_means(self, recording):
        values = recording[self.channels].bfill().ffill().reset_index(drop=True)
        columns = [values]
        for span in self.spans:
            for x in (values, values[::-1]):
                columns.append(x.rolling(span, min_periods=1).mean().shift().sort_index())
        return np.hstack([x.fillna(values).to_numpy() for x in columns])

    def hmm(self):
        return sp.HMM(self.states, sp.emissions.Gaussian(), initial="stationary")


def _rotations(frame):
    """Each third of the recordings takes each part once."""
    return [
        frame.assign(part=frame["split"].map(dict(zip(PARTS, np.roll(PARTS, k), strict=True))))
        for k in range(3)
    ]


def office(folder, channels):
    """It has no part for calibration, which is done on the training days, a block at a time."""
    frames = []
    for name in ("datatraining", "datatest", "datatest2"):
        frame = pd.read_csv(folder / "occupancy" / f"{name}.txt")
        part = "fit" if name == "datatraining" else "test"
        frames.append(frame.assign(recording=name, part=part, rise=frame["CO2"].diff()))
    frame = pd.concat(frames, ignore_index=True).rename(columns={"Occupancy": "label"})
    arrivals = Events(1, miss=5, false_alarm=1, tolerance=10, timing=0.1)
    return Task([0, 1], channels, [[0, 10], [1, 0]], arrivals, [frame])


def eye(folder):
    def with_motion(recording):
        velocity = np.gradient(recording[["x_px", "y_px"]].to_numpy(), axis=0)
        speed, acceleration = (np.hypot(*x.T) for x in (velocity, np.gradient(velocity, axis=0)))
        return recording.assign(speed=np.log(0.05 + speed), change=np.log(0.05 + acceleration))

    frame = pd.read_csv(folder / "labelled" / "eye_movements.csv.gz")
    frame = pd.concat([with_motion(x) for _, x in frame.groupby("recording", sort=False)])
    merged = {"pursuit": "fixation", "blink": "other", "undefined": "other"}
    frame["label"] = frame["label_mn"].replace(merged)
    costs = (1 - np.eye(4)) * [1, 5, 1, 1]
    onsets = Events("saccade", miss=5, false_alarm=1, tolerance=5, timing=0.1)
    spans = 1, 2, 4, 8, 16, 32
    return Task(EYE_STATES, ["speed", "change"], costs, onsets, _rotations(frame), spans)


def pump(folder):
    def standardised(recording):
        healthy, rest = recording[channels][:HEALTHY_ROWS], recording[HEALTHY_ROWS:]
        return rest.assign(**(rest[channels] - healthy.mean()) / healthy.std())

    frame = pd.read_csv(folder / "labelled" / "skab.csv.gz").rename(columns={"anomaly": "label"})
    channels = list(frame.columns[4:12])
    frame = pd.concat([standardised(x) for _, x in frame.groupby("recording", sort=False)])
    change = ChangeTime(1, early=1, late=5)
    return Task([0, 1], channels, [[0, 5], [1, 0]], change, _rotations(frame))


def tasks(folder):
    return {
        "office": office(folder, ["Temperature", "Humidity", "Light", "CO2"]),
        "CO2": office(folder, ["CO2", "rise"]),
        "eye": eye(folder),
        "pump": pump(folder),
    }
