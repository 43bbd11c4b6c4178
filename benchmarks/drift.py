"""The Gaussian HMM beside `Drifting`, fitted with and without labels: what each expects and incurs.

    python benchmarks/drift.py simulated
    python benchmarks/drift.py office CO2 eye pump    # These read SEQPPL_DATA.

The states of a fit without labels are afterwards matched to the labels of its training data, which
is all that those labels are used for.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from labelled_tasks import tasks
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter

import seqppl as sp
from seqppl.emissions import Drifting, Gaussian
from seqppl.losses import CostMatrix


def simulated(seed, steps=2000, sequences=8):
    """Two states 2 apart, plus an AR(1) level of sd 1 and noise of sd 0.5.

    The level carries on through a change of state, so neither model is the true one.
    """
    rng = np.random.default_rng(seed)
    changes = rng.random((sequences, steps)) < 0.005
    states = (rng.integers(2, size=(sequences, 1)) + changes.cumsum(1)) % 2
    shocks = rng.normal(size=states.shape)
    shocks[:, 1:] *= np.sqrt(1 - 0.95**2)
    readings = 2 * states + lfilter([1], [1, -0.95], shocks) + rng.normal(0, 0.5, states.shape)
    return sp.Sequences(list(readings), labels=list(states))


def fits(states, data):
    """The gradient is the faster fitter for `Drifting`, which has no closed form."""
    for kind, own, restarts in [("labels", data, 1), ("no labels", data.observations, 2)]:
        for emission, fitter in [(Gaussian(), sp.fit_em), (Drifting(), sp.fit_gradient)]:
            model = sp.HMM(states, emission, initial="stationary")
            fit = fitter(model, own, restarts=restarts, tol=1e-6, progress=False)
            yield (kind, type(emission).__name__), fit


def cost_table(loss, actions, states):
    return np.array([[loss([action], [state], states) for state in states] for action in actions])


def totals(states, losses, training, test):
    """For each fit, sums over the test steps."""

    def truth(data):
        return pd.Index(states).get_indexer(np.concatenate(data.labels))

    def marginals(fit, data):
        return np.vstack(fit.infer(data).marginals()).astype(float)

    rows, true = {}, truth(test)
    for key, fit in fits(states, training):
        shares = marginals(fit, test)
        if key[0] == "no labels":
            agreement = np.eye(len(states))[truth(training)].T @ marginals(fit, training)
            shares = shares[:, linear_sum_assignment(-agreement)[1]]
        rows[key] = row = {"steps": len(true)}
        for name, actions in [("step", states), ("abstain", [*states, "abstain"])]:
            costs = cost_table(losses[name], actions, states)
            risks = shares @ costs.T
            row[f"{name} expected"] = risks.min(1).sum()
            row[f"{name} realised"] = costs[risks.argmin(1), true].sum()
        row["log score"] = -np.log(shares[np.arange(len(true)), true].clip(1e-12)).sum()
        row["times counted"] = len(true) * sp.checks.residuals(fit, test).times_counted
    return pd.DataFrame(rows).T


def measured(name):
    if name == "simulated":
        abstaining = CostMatrix([[0, 1], [1, 0], [0.3, 0.3]], actions=[0, 1, "abstain"])
        losses = {"step": CostMatrix([[0, 1], [1, 0]]), "abstain": abstaining}
        table = totals([0, 1], losses, simulated(1), simulated(2))
    else:
        task = tasks(Path(os.environ["SEQPPL_DATA"]))[name]
        # Only the first rotation, since the emission was designed on the others' test parts.
        training, test = (task.sequences(task.rounds[0], part) for part in ("fit", "test"))
        table = totals(task.states, task.losses, training, test)
    means = ["log score", "times counted"]
    table[means] = table[means].div(table.pop("steps"), axis=0)
    return table


if __name__ == "__main__":
    for name in sys.argv[1:] or ["simulated"]:
        print(name, measured(name).round(2).to_string(), sep="\n", flush=True)
