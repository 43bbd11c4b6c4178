"""The table that the command's tests read, and what they read back."""

import re

import numpy as np
import pandas as pd

import seqppl as sp

TRUTH = np.repeat([0, 1, 0, 0, 1], [20, 25, 15, 10, 30])
NAMES = np.array(["dry", "wet"])


def table(seed=0):
    """Two sites with the regimes in TRUTH, and a column for every kind of family."""
    rng, size = np.random.default_rng(seed), len(TRUTH)
    frame = pd.DataFrame(
        {
            "site": ["$north_"] * 60 + ["São"] * 40,
            "day": [*pd.date_range("2024", periods=60), *pd.date_range("2024", periods=40)],
            "x": rng.normal(10 * TRUTH).round(2),
            "y": rng.normal(-8 * TRUTH).round(2),
            "count": rng.poisson(2 + 40 * TRUTH),
            "word": NAMES[TRUTH],
            "faint": rng.normal(1.5 * TRUTH).round(2),
            "size": rng.gamma(20, 0.05 + 5 * TRUTH).round(3),
            "share": rng.beta(5 + 40 * TRUTH, 45 - 40 * TRUTH).round(3),
            "turn": rng.vonmises(2.5 * TRUTH, 30).round(3),
            "on": TRUTH,
            "tries": rng.integers(30, 40, size),
            "grade": 2 * TRUTH + rng.integers(0, 2, size),
            "heat": rng.normal(size=size).round(2),
            "crew": rng.choice(["007", "b"], size),
        }
    )
    frame["hits"] = rng.binomial(frame["tries"], 0.1 + 0.8 * TRUTH)
    frame["misses"] = frame["tries"] - frame["hits"]
    frame["pain"] = np.array(["none", "mild", "bad", "severe"])[frame["grade"]]
    return frame


def sequences(frame, observations="x", **roles):
    """What --by site --time day stands for, in Python."""
    return sp.Sequences.from_frame(frame, observations=observations, by="site", time="day", **roles)


def figure(text, name):
    return float(re.search(rf"{name} +(-?[\d.]+)", text)[1])


def written(name="segments", folder="out"):
    return pd.read_csv(f"{folder}/{name}.csv")
