"""Hamilton's model of US growth beside statsmodels: `python benchmarks/hamilton.py`.

Each library goes from the 135 values of `published/gnp.csv` in SEQPPL_DATA to the maximum of the
likelihood, with two regimes and four lags. Each chooses its own starts. statsmodels makes one run,
as by default. We make one in the first row, and our default search of ten in the second. Neither
computes standard errors. Each fit gets a new process, in which nothing has been compiled. The run
fails unless all reach the published maximum.
"""

import os
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import figure, isolated, row, table, timed

ORDER, PUBLISHED = 4, -181.26339


def ours(growth, restarts):
    import seqppl as sp

    def fit():
        emission = sp.emissions.Autoregressive(ORDER, form="hamilton")
        model = sp.HMM(2, emission, initial="stationary")
        return sp.fit_gradient(model, growth, restarts=restarts, progress=False).log_likelihood

    return timed(fit)


def theirs(growth):
    from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression

    def model():
        return MarkovAutoregression(growth, 2, ORDER, switching_ar=False)

    found, *times = timed(lambda: model().fit(return_params=True))
    return model().loglike(found), *times


def main():
    growth = pd.read_csv(Path(os.environ["SEQPPL_DATA"]) / "published/gnp.csv")["growth"].to_numpy()
    print(", ".join(f"{name} {version(name)}" for name in ("jax", "statsmodels")))
    times = "statsmodels ms", "warm ms", "ratio", "statsmodels cold s", "cold s"
    table("our starts", "log-likelihood", "statsmodels'", *times)
    other, first, later = isolated(theirs, growth)
    for restarts in (1, None):
        found, cold, warm = isolated(ours, growth, restarts)
        figures = map(figure, (1000 * later, 1000 * warm, later / warm, first, cold))
        row(restarts or "default", f"{found:.4f}", f"{other:.4f}", *figures)
        np.testing.assert_allclose([found, other], PUBLISHED, atol=1e-3, rtol=0)


if __name__ == "__main__":
    main()
