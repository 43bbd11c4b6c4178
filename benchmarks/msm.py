"""Continuous time beside R's msm: `python benchmarks/msm.py [--rscript PATH]`.

Both fit `cav` with misread states and exact deaths, from the frame and the published starting
values to the optimum. Neither works out standard errors. The run fails if the likelihoods differ.
A second table shows how time and memory grow with the rows. Every row gets a new process.

The data is `published/cav.csv` in `SEQPPL_DATA`. For R: `micromamba install -c conda-forge r-msm`.
"""

import argparse
import os
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import figure, in_new_processes, isolated, peak_megabytes, row, table, timed

RATES = [[0, 0.148, 0, 0.0171], [0, 0, 0.202, 0.081], [0, 0, 0, 0.126], [0, 0, 0, 0]]
READINGS = [[0.9, 0.1, 0, 0], [0.1, 0.8, 0.1, 0], [0, 0.1, 0.9, 0], [0, 0, 0, 1]]
PUBLISHED = 3951.829199
COPIES = 10, 100, 1000

PEER = """
library(msm)
cav <- read.csv(commandArgs(TRUE)[1])
square <- function(i) matrix(as.numeric(strsplit(commandArgs(TRUE)[i], ",")[[1]]), 4, byrow = TRUE)
for (turn in 1:3) {
  seconds <- system.time(fit <- msm(
    state ~ years, subject = id, data = cav, qmatrix = square(2), ematrix = square(3),
    deathexact = 4, hessian = FALSE
  ))
  cat(format(fit$minus2loglik, digits = 12), seconds[["elapsed"]], format(packageVersion("msm")), "\n")
}
"""  # noqa: E501


def model():
    import seqppl as sp

    readings = sp.emissions.Categorical(READINGS, symbols=[1, 2, 3, 4])
    rates = sp.transitions.Continuous(RATES, exact=[4])
    return sp.HMM([1, 2, 3, 4], readings, initial=[1, 0, 0, 0], transition=rates)


def ours(path, fitter):
    import seqppl as sp

    cav = pd.read_csv(path)

    def fit():
        data = sp.Sequences.from_frame(cav, observations="state", by="id", time="years")
        return -2 * getattr(sp, fitter)(model(), data, progress=False).log_likelihood

    return timed(fit)


def theirs(rscript, path):
    """-2 log L, the first fit's seconds, the fastest's, and the version."""
    matrices = (",".join(map(str, np.ravel(x))) for x in (RATES, READINGS))
    command = [rscript, "-", str(path), *matrices]
    done = subprocess.run(command, input=PEER, stdout=subprocess.PIPE, text=True, check=True)
    found, seconds, versions = zip(*map(str.split, done.stdout.splitlines()), strict=True)
    return float(found[0]), float(seconds[0]), min(map(float, seconds)), versions[0]


def growth(path, copies):
    """The seconds of reading the frame, and of ten steps of L-BFGS; and the peak memory."""
    import seqppl as sp

    cav = pd.read_csv(path, usecols=["id", "years", "state"])
    frame = pd.concat(cav.assign(id=cav["id"] + 10**6 * i) for i in range(copies))

    def read():
        return sp.Sequences.from_frame(frame, observations="state", by="id", time="years")

    data, _, reading = timed(read, 0, 2)
    fit = timed(lambda: sp.fit_gradient(model(), data, max_iter=10, tol=0, progress=False), 0, 2)
    return len(frame), reading, fit[2], peak_megabytes()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default=shutil.which("Rscript"), help="by default, on PATH")
    parser.add_argument("--copies", type=int, nargs="*", default=COPIES, help="of cav, for growth")
    options = parser.parse_args()
    if "SEQPPL_DATA" not in os.environ or not options.rscript:
        parser.error("set SEQPPL_DATA, and give --rscript or put Rscript on PATH")
    path = Path(os.environ["SEQPPL_DATA"]) / "published" / "cav.csv"
    other, first, best, peer = theirs(options.rscript, path)
    print(f"jax {version('jax')}, msm {peer}")
    table("fitter", "-2 log L", "warm s", "ratio", "next process s", "ratio", "cold s", "ratio")
    row("msm", f"{other:.3f}", figure(best), "", figure(first), "", figure(first), "")
    for fitter in ("fit_gradient", "fit_em"):
        (found, cold, _), (_, kept, warm) = in_new_processes(2, ours, path, fitter)
        pairs = (warm, best), (kept, first), (cold, first)
        row(fitter, f"{found:.3f}", *(x for a, b in pairs for x in (f"{a:.3f}", figure(b / a))))
        np.testing.assert_allclose([found, other], PUBLISHED, rtol=0, atol=0.01)
    if options.copies:
        table("rows", "reading s", "ten steps s", "µs a row", "peak MB")
    for copies in options.copies:
        rows, reading, steps, peak = isolated(growth, path, copies)
        row(f"{rows:,}", *map(figure, (reading, steps, 1e6 * steps / rows, peak)))


if __name__ == "__main__":
    main()
