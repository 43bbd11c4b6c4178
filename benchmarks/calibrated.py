"""Calibrated decisions on four real tasks: `python benchmarks/calibrated.py FOLDER`.

Every task and loss takes one procedure: `calibrate` cross-fits the source on the labelled part,
and its decisions are then judged on the test part. `--time` instead measures what that takes.
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from labelled_tasks import tasks
from scipy.stats import gmean
from tqdm import tqdm
from tuned_boosting import TunedBoosting, boosting

import seqppl as sp

LABELLED = "fit", "calibrate"


def judged(source, test, loss):
    return sp.checks.judge(source.infer(test), loss).to_frame()


def totals(task, frame, sources):
    """A row for each loss, in one rotation of the split."""
    rows = {name: {} for name in task.losses}
    if "hmm" in sources:
        labelled, test = task.sequences(frame, *LABELLED), task.sequences(frame, "test")
        plain = sp.fit_em(task.hmm(), task.sequences(frame, "fit"), progress=False)
        for name, loss in task.losses.items():
            before = judged(plain, test, loss)
            after = judged(
                sp.calibrate(task.hmm(), labelled, loss=loss, progress=False), test, loss
            )
            rows[name] |= {
                "constant": before.realised["constant"],
                "plain expected": before.expected["decision"],
                "plain": before.realised["decision"],
                "HMM expected": after.expected["decision"],
                "HMM": after.realised["decision"],
            }
    if "boosting" in sources:
        labelled, test = task.table(frame, *LABELLED), task.table(frame, "test")
        peer = TunedBoosting(*task.arrays(frame, *LABELLED))
        for name, loss in task.losses.items():
            after = judged(
                sp.calibrate(boosting(), labelled, loss=loss, progress=False), test, loss
            )
            costs = task.costs.get(name)
            rows[name] |= {
                "tuned boosting": peer.cost(loss, costs, task.states, *task.arrays(frame, "test")),
                "boosting expected": after.expected["decision"],
                "boosting": after.realised["decision"],
            }
    return pd.DataFrame(rows).T


def report(table):
    print(table.round().astype(int).to_string(), "\n")
    for source in ("plain", "HMM", "boosting"):
        if source in table:
            factor = np.exp(np.abs(np.log(table[source] / table[f"{source} expected"])))
            print(
                f"{source}: realised within a factor of 2 of expected in {(factor <= 2).sum()} of "
                f"{len(factor)}, and of {factor.max():.2f} in all"
            )
    if "HMM" in table:
        worst = (table["HMM"] / table[["plain", "constant"]].min(axis=1)).max()
        print(f"HMM over the better of plain and constant: at most {worst:.2f}")
        print(f"HMM over plain, geometric mean: {gmean(table['HMM'] / table['plain']):.3f}")
    if "boosting" in table:
        ratio = gmean(table["boosting"] / table["tuned boosting"])
        print(f"boosting over tuned boosting, geometric mean: {ratio:.3f}")


def draw(table, path):
    """Each total before and after, for the manual."""
    from matplotlib import pyplot as plt

    figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
    rows = np.arange(len(table))
    for source, name, colour in (("plain", "as fitted", "C3"), ("HMM", "calibrated", "C0")):
        at = rows + (0.17 if source == "HMM" else -0.17)
        ax.hlines(at, table[f"{source} expected"], table[source], colour, lw=1)
        ax.plot(table[f"{source} expected"], at, "o", c=colour, mfc="w", label=f"{name}: expected")
        ax.plot(table[source], at, "o", c=colour, label=f"{name}: realised")
    ax.set_yticks(rows, [f"{task}, {loss} loss" for task, loss in table.index])
    ax.set(xscale="log", xlabel="a Gaussian HMM's total cost on test data")
    ax.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=90)


def seconds(call, repeats):
    """The first call's time, and the least of the later ones."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times[0], min(times[1:])


def timings(task, sources):
    """Each call gets new `Sequences`, so that none finds its data packed already."""
    frame, rows = task.rounds[0], {}
    data, table = task.sequences(frame, *LABELLED), task.table(frame, *LABELLED)
    x, y = (np.concatenate(part) for part in task.arrays(frame, *LABELLED))
    jobs = {
        "hmm": (task.hmm(), data, lambda: sp.fit_em(task.hmm(), data._with(), progress=False), 3),
        "boosting": (boosting(), table, lambda: boosting().fit(x, y), 1),
    }
    for name in sources:
        source, own, fit, repeats = jobs[name]
        one_fit = seconds(fit, repeats)[1]
        for kind in ("step", "event"):

            def call(source=source, own=own, loss=task.losses[kind]):
                sp.calibrate(source, own._with(), loss=loss, progress=False)

            cold, warm = seconds(call, repeats)
            rows[name, kind] = {"fit": one_fit, "cold": cold, "warm": warm, "ratio": warm / one_fit}
    return pd.DataFrame(rows).T


def memory():
    """The peak of NumPy's memory while a model that is too sure is calibrated."""
    model = sp.HMM(2, sp.emissions.Gaussian([0, 1], 1), initial=[0.5, 0.5], transition=np.eye(2))
    model = model.with_parameters({"transition": [[0.99, 0.01], [0.01, 0.99]]})
    for steps in (10**5, 10**6):
        data = model.simulate(1000, steps // 1000)
        tracemalloc.start()
        sp.calibrate(model.with_parameters({"emission.scale": 0.2}), data, progress=False)
        print(f"{steps:,} steps: {tracemalloc.get_traced_memory()[1] / steps:.0f} bytes a step")
        tracemalloc.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sources", nargs="+", default=["hmm", "boosting"])
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--plot", type=Path, help="a file for the picture of the HMM's totals")
    options = parser.parse_args()
    each = tqdm(tasks(options.folder).items(), leave=False, disable=None)
    if options.time:
        found = pd.concat({name: timings(task, options.sources) for name, task in each})
        print(found.to_string(float_format="{:.3g}".format))
        memory()
    else:
        found = {name: sum(totals(x, r, options.sources) for r in x.rounds) for name, x in each}
        report(pd.concat(found))
        if options.plot:
            draw(pd.concat(found), options.plot)
