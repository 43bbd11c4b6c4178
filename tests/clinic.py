"""A model in continuous time, two patients, and what SciPy's `expm` says of them.

One can recover from being ill, so a visit to that state may fall wholly between two rows. A drug
changes the rates, the tests of the living are misread, and a death is timed exactly.
"""

import numpy as np
import pandas as pd
from scipy.linalg import expm

import seqppl as sp

STATES = ["well", "ill", "dead"]
RATE = np.array([[0, 0.4, 0.05], [0.5, 0, 0.3], [0, 0, 0]])
WEIGHT = np.array([[0, -0.7, 0], [0.3, 0, -0.2], [0, 0, 0]])
READ = np.array([[0.85, 0.15, 0], [0.25, 0.75, 0], [0, 0, 1]])
INITIAL = np.array([0.9, 0.1, 0])
FRAME = pd.DataFrame(
    {
        "id": [*"aaaabbbb"],
        "years": [0, 0.4, 2.5, 3.1, 1, 1.3, 3.5, 4.2],
        "test": [0, 0, 1, 1, 0, 0, 1, 2],
        "drug": [0, 1, 1, 0.5, 0, 0, 1, 0],
    }
)


def model(unit=None):
    rates = sp.transitions.Continuous(
        RATE, weight=WEIGHT[..., None], inputs=["drug"], exact=["dead"], unit=unit
    )
    return sp.HMM(STATES, sp.emissions.Categorical(READ), initial=INITIAL, transition=rates)


def sequences(frame, **more):
    return sp.Sequences.from_frame(
        frame, observations="test", inputs="drug", by="id", time="years", **more
    )


MODEL, DATA = model(), sequences(FRAME)
PATIENTS = [rows for _, rows in FRAME.groupby("id")]


def generator(drug):
    rates = RATE * np.exp(WEIGHT * drug)
    return rates - np.diag(rates.sum(1))


def on_grid(rows, grid, avoiding=None, evidence=None):
    """The times of the rows and the grid, and the posterior of the state at each of them.

    With `avoiding`, it is joint with not having been in that state at any of the times so far.
    `evidence` replaces the likelihoods of the rows' tests.
    """
    own = rows["years"].to_numpy()
    times, steps = np.union1d(own, grid), []
    nodes = np.ones((len(times), 3))
    nodes[np.isin(times, own)] = READ.T[rows["test"]] if evidence is None else evidence
    for before, now, node in zip(times, times[1:], nodes[1:], strict=False):
        rates = generator(rows["drug"].iloc[np.searchsorted(own, before, "right") - 1])
        step = expm(rates * (now - before))
        steps.append((step if node[:2].any() else step @ rates) * node)
    kept = np.arange(3) != avoiding
    alpha, beta = [INITIAL * nodes[0] * kept], [np.ones(3)]
    for ahead, behind in zip(steps, steps[::-1], strict=True):
        alpha.append(alpha[-1] @ ahead * kept)
        beta.insert(0, behind @ beta[0])
    return times, np.array(alpha) * beta / (INITIAL * nodes[0] @ beta[0])


def risks(rows, state, early, late, evidence=None):
    """The expected cost of calling the change at each row, by integration on a fine grid."""
    own = rows["years"].to_numpy()
    times, joint = on_grid(rows, np.linspace(own[0], own[-1], 2000), state, evidence)
    not_yet, gaps = joint.sum(1)[:-1], np.diff(times)
    return np.array(
        [gaps @ np.where(times[:-1] < x, late * (1 - not_yet), early * not_yet) for x in own]
    )
