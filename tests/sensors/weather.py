"""Simulated stations that share their weather, and faults to give them."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

ONSET = 120


def stations(names="ABCD", steps=1800, seed=0):
    """Hourly. Each strays from the others by about 1, and reads to a tenth."""
    rng, hours = np.random.default_rng(seed), np.arange(steps)
    shared = (
        15 + 5 * np.sin(2 * np.pi * hours / 24) + lfilter([1], [1, -0.98], rng.normal(size=steps))
    )
    own = lfilter([0.5], [1, -0.7], rng.normal(size=(len(names), steps)))
    times = pd.date_range("2024-03-01", periods=steps, freq="h", name="time")
    return pd.DataFrame((shared + own).T + np.arange(len(names)), times, list(names)).round(1)


HISTORY, LATER = stations().iloc[:1500], stations().iloc[1500:]


def broken(kind, station="A", frame=LATER, start=ONSET, end=None):
    frame, age = frame.copy(), np.arange(len(frame))[start:end] - start
    column = frame.columns.get_loc(station)
    was = frame.iloc[start:end, column].to_numpy()
    frame.iloc[start:end, column] = {
        "biased": was + 6,
        "drifting": was - 0.2 * (age + 1),
        "stuck": frame.iloc[start - 1, column],
        "noisy": was + np.random.default_rng(1).normal(0, 3, len(age)),
        "spike": was + 15 * (age == 0),
    }[kind]
    return frame


def step(time, frame=LATER):
    return frame.index.get_loc(time)
