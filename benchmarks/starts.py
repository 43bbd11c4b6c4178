"""How often the default fit finds the best known optimum: `python benchmarks/starts.py`.

Each problem is fitted with seeds 0 to 19, by the default search and by ten plain restarts that each
run to their end (`restarts=10, moves=0`). Only `cav` is given starting values. A fit has found the
optimum if its log-likelihood is within 0.01, plus 0.00001 for each row, of the best known: the
highest of the one on record here and of all the fits in this run. Times are the CPU time of a warm
fit, as a mean over the seeds. The data is in SEQPPL_DATA.
"""

import argparse
import os
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import figure, row, table

import seqppl as sp
from seqppl import emissions as em
from seqppl.transitions import Continuous

PLAIN = {"restarts": 10, "moves": 0}


def read(name):
    return pd.read_csv(Path(os.environ["SEQPPL_DATA"]) / name)


def gnp():
    model = sp.HMM(2, em.Autoregressive(4, form="hamilton"), initial="stationary")
    return sp.fit_gradient, model, sp.Sequences(read("published/gnp.csv")["growth"].to_numpy())


def movement(frame, inputs):
    return sp.Sequences.from_frame(frame, observations=["step", "angle"], inputs=inputs, by="id")


def haggis():
    frame = read("published/haggis.csv").eval("slope2 = slope ** 2")
    model = sp.IOHMM(2, em.PerColumn({"step": em.Gamma(), "angle": em.VonMises()}))
    return sp.fit_gradient, model, movement(frame, ["temp", "slope", "slope2"])


def elk(states):
    emission = em.PerColumn({"step": em.ZeroInflated(em.Gamma()), "angle": em.VonMises()})
    data = movement(read("published/elk.csv"), ["dist_water"])
    return sp.fit_gradient, sp.IOHMM(states, emission), data


def trex():
    frame = read("published/trex.csv.gz")[["step", "angle"]]
    frame = frame.mask(frame.isna().any(axis=1), axis=0)
    emission = em.PerColumn({"step": em.Gamma(), "angle": em.VonMises(mean=0)})
    data = sp.Sequences.from_frame(frame, observations=["step", "angle"])
    fitter = partial(sp.fit_gradient, fixed=["emission.angle.mean"])
    return fitter, sp.HMM(2, emission, initial="stationary"), data


def cav():
    """The published errors are the only way to say which are impossible, so they are given."""
    errors = [[0.9, 0.1, 0, 0], [0.1, 0.8, 0.1, 0], [0, 0.1, 0.9, 0], [0, 0, 0, 1]]
    allowed = np.array([[0, 1, 0, 1], [0, 0, 1, 1], [0, 0, 0, 1], [0, 0, 0, 0]], bool)
    emission, part = (
        em.Categorical(errors, symbols=[1, 2, 3, 4]),
        Continuous(allowed=allowed, exact=[4]),
    )
    model = sp.HMM([1, 2, 3, 4], emission, initial=[1, 0, 0, 0], transition=part)
    frame = read("published/cav.csv")
    data = sp.Sequences.from_frame(frame, observations="state", by="id", time="years")
    return sp.fit_gradient, model, data


def fev():
    part = Continuous(allowed=np.triu(np.ones((3, 3), bool), 1), exact=["dead"])
    emission = em.Silent(em.Regression(tied="weight"), {"dead": 999})
    model = sp.HMM(["well", "ill", "dead"], emission, initial=[1, 0, 0], transition=part)
    frame = read("published/fev.csv")
    data = sp.Sequences.from_frame(frame, observations="fev", inputs="acute", by="id", time="days")
    return sp.fit_gradient, model, data


def biofam(*sizes):
    frame, channels = read("published/biofam.csv.gz"), ["married", "children", "left"]
    frame["cohort"] = pd.cut(frame["birthyr"], [0, 1935, 1945, 2000], labels=[*"abc"]).astype(str)
    data = sp.Sequences.from_frame(
        frame, observations=channels, inputs=["sex", "cohort"], by="id", time="age"
    )
    emission = em.PerColumn({name: em.Categorical() for name in channels})
    each = [sp.HMM(k, emission, allowed=np.triu(np.ones((k, k), bool))) for k in sizes]
    return sp.fit_em, each[0] if len(each) == 1 else sp.MixtureOf(each, inputs=True), data


def earthquakes(states):
    counts = sp.Sequences(sp.datasets.earthquakes()["count"].to_numpy())
    return sp.fit_em, sp.HMM(states, em.Poisson()), counts


def speed():
    frame = read("speed/speed.csv")
    frame["Pacc"] = frame["Pacc"].shift(fill_value=0)
    data = sp.Sequences.from_frame(frame, observations="rt", inputs="Pacc")
    return sp.fit_em, sp.IOHMM(2, em.Gaussian()), data


def northings(states):
    data = sp.Sequences.from_frame(read("published/elk.csv"), observations="y", by="id")
    return sp.fit_em, sp.HMM(states, em.Gaussian()), data


# Each with the highest log-likelihood on record.
PROBLEMS = {
    "gnp": (gnp, -181.263),
    "haggis": (haggis, -3384.392),
    "elk-2": (partial(elk, 2), -1887.446),
    "elk-3": (partial(elk, 3), -1800.772),
    "trex": (trex, -27248.59),
    "cav": (cav, -1975.915),
    "fev": (fev, -25798.945),
    "biofam": (partial(biofam, 5), -14173.006),
    "biofam-mixture": (partial(biofam, 5, 4), -12969.140),
    "earthquakes-3": (partial(earthquakes, 3), -328.527),
    "earthquakes-4": (partial(earthquakes, 4), -326.285),
    "speed": (speed, -44.20),
    "northings-6": (partial(northings, 6), -6904.515),
    "northings-8": (partial(northings, 8), -6633.468),
}


def measured(fit, seed, **options):
    """A fit's log-likelihood and its CPU time."""
    began = time.process_time()
    found = fit(seed=seed, **options).log_likelihood
    return found, time.process_time() - began


def compare(name, seeds, plain_seeds):
    make, on_record = PROBLEMS[name]
    fitter, model, data = make()
    fit = partial(fitter, model, data, progress=False)
    fit(seed=seeds[-1] + 1, restarts=1, moves=1)  # Compiles all that the search may need.
    default, plain = [], []
    for i, seed in enumerate(seeds):  # In turns, so that a busy machine slows both alike.
        default.append(measured(fit, seed))
        plain += [measured(fit, seed, **PLAIN)] if i < plain_seeds else []
    results = np.transpose(plain), np.transpose(default)
    best, cells = max(on_record, *(found.max() for found, _ in results)), []
    for found, seconds in results:
        hits = np.sum(found > best - 0.01 - 1e-5 * sum(data.lengths))
        cells += [f"{hits} of {len(found)}", f"{best - found.min():,.2f}", figure(seconds.mean())]
    row(name, f"{best:.3f}", *cells, f"{results[1][1].mean() / results[0][1].mean():.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PROBLEMS, default=[*PROBLEMS])
    parser.add_argument("--seeds", type=int, default=20, help="how many")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--plain-seeds", type=int, help="fewer for the plain restarts")
    asked = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    each = "found", "worst miss", "s"
    columns = [f"{kind}: {x}" for kind in ("plain", "default") for x in each]
    table("problem", "best known", *columns, "time ratio")
    seeds = range(asked.first_seed, asked.first_seed + asked.seeds)
    for name in asked.only:
        compare(name, seeds, asked.plain_seeds or asked.seeds)


if __name__ == "__main__":
    main()
