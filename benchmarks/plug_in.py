"""Bayesian decisions beside plug-in ones, on small data sets: `python benchmarks/plug_in.py`.

Each data set has its own two-state Poisson HMM, drawn by `truth`. The fits know only the
library's default priors. Each decides the states of the data that it was fitted to, and the table
sets the cost that it expects beside the cost that it incurs.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from tqdm import trange

import seqppl as sp
from seqppl.emissions import Poisson

STATES = ["calm", "active"]
LOSSES = {
    "miss 5, false alarm 1": sp.losses.CostMatrix([[0, 5], [1, 0]]),
    "change time, early 1, late 5": sp.losses.ChangeTime("active", early=1, late=5),
}


def truth(rng):
    """A calm rate of 2 to 6, an active one 1.5 to 3 times that, and visits of 5 to 20 steps."""
    calm, leave = rng.uniform(2, 6), 1 / rng.uniform(5, 20, 2)
    moves = [[1 - leave[0], leave[0]], [leave[1], 1 - leave[1]]]
    rates = Poisson([calm, calm * rng.uniform(1.5, 3)])
    return sp.HMM(STATES, rates, initial="stationary", transition=moves)


def costs(runs, steps):
    rng, model = np.random.default_rng(steps), sp.HMM(STATES, Poisson())
    for run in trange(runs, desc=f"{steps} steps", disable=None):
        true = truth(rng)
        drawn = true.simulate(steps, seed=run)
        data = sp.Sequences(drawn.observations)
        sources = {
            "plug-in": sp.fit_em(model, data, progress=False),
            "Bayesian": sp.fit_nuts(model, data, chains=2, warmup=300, draws=256, progress=False),
            "true parameters": true,
        }
        for rule, source in sources.items():
            for name, loss in LOSSES.items():
                decision = sp.decide(source.infer(data), loss)
                real = loss(decision.actions[0], drawn.labels[0], STATES)
                yield name, rule, run, decision.expected_cost[0], real


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs = parser.parse_args().runs
    warnings.simplefilter("ignore", UserWarning)  # Every fit counts, whatever it warns of.
    print("| steps | loss | rule | claimed | realised | less the plug-in's |")
    print("|--:|---|---|--:|--:|--:|")
    for steps in (30, 100):
        frame = pd.DataFrame(costs(runs, steps), columns=["loss", "rule", "run", "claimed", "real"])
        plug_in = frame[frame["rule"] == "plug-in"].set_index(["loss", "run"])["real"]
        for (loss, rule), part in frame.groupby(["loss", "rule"]):
            gap = part.set_index("run")["real"] - plug_in[loss]
            cells = (
                f"{x.mean():.1f} ± {x.sem():.1f}" for x in (part["claimed"], part["real"], gap)
            )
            print(f"| {steps} | {loss} | {rule} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
