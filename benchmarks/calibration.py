"""Simulation-based calibration of `fit_nuts`: `python benchmarks/calibration.py`.

Parameters are drawn from the prior and data from them. If the posterior is right, each true value's
rank among its draws is uniform. The run fails if any parameter's ranks are not.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from numpyro.distributions import Dirichlet, HalfNormal, LogNormal, Normal
from scipy import stats
from tqdm import trange

import seqppl as sp
from seqppl.emissions import Gaussian, Poisson

STICKY = Dirichlet(1 + 4 * np.eye(2))
INPUTS = list(np.random.default_rng(0).normal(size=(2, 50, 1)))
CASES = {
    # Nothing tells these states apart, so the fit relabels them.
    "HMM": (
        sp.HMM(2, Gaussian()),
        {"lengths": [50, 50]},
        {
            "priors": {
                "transition": STICKY,
                "emission.mean": Normal(0, 3),
                "emission.scale": LogNormal(0, 0.3),
            }
        },
    ),
    "IOHMM": (
        sp.IOHMM(2, Poisson()),
        {"lengths": [50, 50], "inputs": INPUTS},
        {
            "priors": {
                "transition": STICKY,
                "transition_weight": Normal(0, 1),
                "emission.rate": LogNormal(np.array([0.5, 2]), 0.3),
            }
        },
    ),
    "pooled HMM": (
        sp.HMM(2, Poisson()),
        {"lengths": [24] * 4, "groups": list("abcd")},
        {
            "pooled": ["emission.rate"],
            "priors": {
                "transition": STICKY,
                "emission.rate": LogNormal(np.array([0.5, 2.3]), 0.3),
                "spread.emission.rate": HalfNormal(0.3),
            },
        },
    ),
}


def quantities(name, fit):
    """A row per draw, and a column per entry. The HMM's prior gives its states no order."""
    draws = {path: np.concatenate(x) for path, x in fit.samples.items()}
    if name == "HMM":
        swap = np.diff(draws["emission.mean"])[:, 0] < 0
        for x in draws.values():
            x[swap] = np.flip(x[swap], tuple(range(1, x.ndim)))
    return np.hstack([x.reshape(len(x), -1) for x in draws.values()])


def ranks(name, runs, draws=1000, believed=None):
    """Each run's ranks, from 0 to 1; its posterior sds over the prior's; and the runs that warned.

    `believed` holds priors for the fits that differ from those that made the data.
    """
    model, shape, options = CASES[name]
    rest = {key: x for key, x in shape.items() if key != "lengths"}
    template = sp.Sequences([np.arange(n) % 9 for n in shape["lengths"]], **rest)
    prior = sp.sample_prior(model, template, draws=runs, **options)
    truths, sets = quantities(name, prior), prior.simulate(draws=runs)
    rng = np.random.default_rng(0)
    options = options | {"priors": options["priors"] | (believed or {})}
    found, widths, warned = [], [], 0
    for run in trange(runs, desc=name, disable=None):
        data = sp.Sequences(sets[run].observations, **rest)
        with warnings.catch_warnings(record=True, action="always") as notes:
            fit = sp.fit_nuts(
                model, data, chains=1, warmup=300, draws=draws, seed=run, progress=False, **options
            )
        kept, warned = quantities(name, fit)[::5], warned + bool(notes)
        found.append(((kept < truths[run]).sum(0) + rng.random()) / (len(kept) + 1))
        widths.append(kept.std(0))
    free, names = np.ptp(truths, axis=0) > 0, prior.summary().to_frame().index
    narrowing = pd.Series(np.mean(widths, 0)[free] / truths.std(0)[free], names[free])
    return pd.DataFrame(np.array(found)[:, free], columns=names[free]), narrowing, warned


def uniformity(found):
    """The least p-value of Kolmogorov and Smirnov's test, times the number of parameters."""
    return min(stats.kstest(found, "uniform").pvalue.min() * found.shape[1], 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--models", nargs="+", choices=CASES, default=CASES)
    chosen, least = parser.parse_args(), 1
    print("| model | entries | corrected p | 50% intervals cover | 90% cover | runs that warned |")
    print("|---|" + "--:|" * 5)
    for name in chosen.models:
        found, _, warned = ranks(name, chosen.runs)
        cover = " | ".join(f"{(abs(found - 0.5) < x / 2).mean(axis=None):.1%}" for x in (0.5, 0.9))
        print(f"| {name} | {found.shape[1]} | {uniformity(found):.2f} | {cover} | {warned} |")
        least = min(least, uniformity(found))
    assert least > 0.01


if __name__ == "__main__":
    main()
