"""Readings whose level wanders, which a Gaussian HMM takes for fresh evidence at every step."""

from functools import cache

import numpy as np
from scipy.signal import lfilter

import seqppl as sp

STATES = ["ok", "worn"]
BLANK = sp.HMM(STATES, sp.emissions.Gaussian())
STEPS = sp.losses.CostMatrix({"ok": {"ok": 0, "worn": 3}, "worn": {"ok": 1, "worn": 0}})
EVENTS = sp.losses.Events("worn", miss=3, false_alarm=1, tolerance=2)


@cache
def arrays(seed, sequences=32, length=256):
    rng = np.random.default_rng(seed)
    codes = (rng.random((sequences, length)) < 0.03).cumsum(1) + rng.integers(
        2, size=(sequences, 1)
    )
    drift = lfilter([0.3], [1, -0.97], rng.normal(size=(sequences, length + 100)))[:, 100:]
    return 2.0 * (codes % 2) + drift, np.array(STATES, object)[codes % 2]


@cache
def data(seed):
    readings, labels = arrays(seed)
    return sp.Sequences(list(readings), labels=list(labels))


@cache
def model():
    """The maximum-likelihood one, near enough."""
    emission, stay = sp.emissions.Gaussian([0, 2], 1.25), [[0.97, 0.03], [0.03, 0.97]]
    return sp.HMM(STATES, emission, initial=[0.5, 0.5], transition=stay)


@cache
def calibrated():
    return sp.calibrate(model(), data(0), loss=STEPS)


def costs(source, loss, test):
    """Expected and realised."""
    posterior = source.infer(test)
    decision = sp.decide(posterior, loss._for_comparison())
    pairs = zip(decision.actions, test.labels, strict=True)
    return decision.expected_cost.sum(), sum(loss(*x, STATES) for x in pairs)
