"""Alarms on two real failures: `python benchmarks/real_data.py FOLDER`.

FOLDER holds `nab/`: Numenta's two temperature series, with `combined_windows.json`. Nothing is
tuned on what it is scored on.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import seqppl as sp

SERIES = ["ambient_temperature_system_failure", "machine_temperature_system_failure"]
PROBATION = 0.15  # The share of each series that Numenta's benchmark lets a detector learn from.


def with_failure(healthy, hazard):
    """Add a lasting state, of the same centre and three times the spread of the healthy ones."""
    mean, scale, shares = healthy.emission.mean, healthy.emission.scale, healthy.initial
    centre = shares @ mean
    spread = np.sqrt(shares @ (scale**2 + (mean - centre) ** 2))
    transition = np.pad((1 - hazard) * healthy.transition, (0, 1))
    transition[:, -1] = [*np.full(len(mean), hazard), 1]
    emission = sp.emissions.Gaussian([*mean, centre], [*scale, 3 * spread])
    return sp.HMM(
        [*healthy.states, "failed"], emission, initial=[*shares, 0], transition=transition
    )


def nab(folder):
    """Learn health from the first readings, then take the rest one by one until the alarm."""
    windows, rows = json.loads((folder / "nab" / "combined_windows.json").read_text()), []
    for name in SERIES:
        frame = pd.read_csv(folder / "nab" / f"{name}.csv").drop_duplicates("timestamp")
        steps = sp.Sequences.from_frame(frame, observations="value", time="timestamp").to_frame()
        past, future = (
            steps.iloc[: int(PROBATION * len(steps))],
            steps.iloc[int(PROBATION * len(steps)) :],
        )
        model = sp.HMM(["low", "middle", "high"], sp.emissions.Gaussian(), initial="stationary")
        healthy = sp.fit_em(model, past["value"], progress=False).model
        loss = sp.losses.ChangeTime("failed", early=1, late=5)
        alarm = sp.Alarm(with_failure(healthy, 1 / len(past)), loss, progress=False)
        readings = zip(future["timestamp"], future["value"], strict=True)
        rang = next((time for time, value in readings if alarm.update(value)), None)
        spans = (map(pd.Timestamp, x) for x in windows[f"realKnownCause/{name}.csv"])
        start, end = next((a, b) for a, b in spans if a > past["timestamp"].iloc[-1])
        rows.append(
            [
                name.split("_")[0],
                alarm.level,
                rang,
                start,
                end,
                alarm.step,
                alarm.run(future["value"]).actions[0],
            ]
        )
    columns = ["series", "level", "alarm", "first failure from", "to", "step", "step in batch"]
    return pd.DataFrame(rows, columns=columns)


if __name__ == "__main__":
    print(nab(Path(sys.argv[1])).to_string(index=False, float_format="{:.5g}".format))
