"""The cost of smoothing, on the 10,000 hourly steps of `trex`: `python benchmarks/smooths.py`.

The plain model has constant transitions and a stationary start. The spline model has a cyclic
P-spline of the hour in each transition and a periodic start, and its time includes the choice of
both lambdas. Within a row, both have the same options. The run fails unless both reach their
published maxima, and the spline model takes under 20 times as long. The data is
`published/trex.csv.gz` in SEQPPL_DATA.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import figure, isolated, row, table, timed

PUBLISHED = {False: -27248.59, True: -25894.54}
MOST = 20


def fitted(fitter, restarts, splines):
    import seqppl as sp
    from seqppl.emissions import Gamma, PerColumn, VonMises

    rows = pd.read_csv(Path(os.environ["SEQPPL_DATA"]) / "published/trex.csv.gz")
    rows.loc[rows[["step", "angle"]].isna().any(axis=1), ["step", "angle"]] = np.nan
    data = sp.Sequences.from_frame(rows, observations=["step", "angle"], inputs=["tod"])
    emission = PerColumn({"step": Gamma(), "angle": VonMises([0, 0])})
    model = sp.HMM(2, emission, initial="stationary")
    if splines:
        initial = sp.transitions.Initial(cycle={"tod": range(1, 25)})
        model = sp.IOHMM(2, emission, transition_inputs="~ s(tod, period=24)", initial=initial)
    options = {"fixed": ["emission.angle.mean"], "restarts": restarts, "progress": False}
    return timed(lambda: getattr(sp, fitter)(model, data, **options).log_likelihood, calls=3)


def main():
    times = "plain warm s", "splines warm s", "ratio", "plain cold s", "splines cold s"
    table("fitter", "restarts", *times, left=2)
    ratios = []
    for fitter in ("fit_em", "fit_gradient"):
        for restarts in (None, 1):
            found, cold, warm = np.transpose(
                [isolated(fitted, fitter, restarts, x) for x in PUBLISHED]
            )
            ratios.append(warm[1] / warm[0])
            row(fitter, restarts or "default", *map(figure, (*warm, ratios[-1], *cold)))
            np.testing.assert_allclose(found, list(PUBLISHED.values()), atol=0.05, rtol=0)
    if max(ratios) >= MOST:
        raise SystemExit(f"The spline model took {max(ratios):.1f} times as long as the plain one.")


if __name__ == "__main__":
    main()
