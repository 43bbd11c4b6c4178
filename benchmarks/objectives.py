"""A Gaussian HMM under each objective of `fit_gradient`: `python benchmarks/objectives.py FOLDER`.

It is fitted to the part "fit" of each labelled task, and decides the part "test" under the step
loss. Nothing is tuned. Cells are the expected and the realised cost, summed over the rotations.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from labelled_tasks import tasks

import seqppl as sp

OBJECTIVES = "likelihood", "conditional", "marginal", "the loss"


def fits(task, data, max_iter):
    """The loss begins from the marginal fit, which it would otherwise have to find again."""

    def trained(start, objective):
        return sp.fit_gradient(start.model, data, objective=objective, max_iter=max_iter)

    ordinary = sp.fit_em(task.hmm(), data)
    marginal = trained(ordinary, "marginal")
    return (
        ordinary,
        trained(ordinary, "conditional"),
        marginal,
        trained(marginal, task.losses["step"]),
    )


def costs(fit, data, loss):
    decision = sp.decide(fit.infer(data), loss)
    each = zip(decision.actions, data.labels, strict=True)
    return decision.expected_cost.sum(), sum(loss(*x, fit.model.states) for x in each)


def constant_cost(task):
    """That of the one action which is best for all the test parts together."""
    labels = np.hstack([x.loc[x["part"] == "test", "label"] for x in task.rounds])
    loss = task.losses["step"]
    return min(loss([action] * len(labels), labels, task.states) for action in task.states)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=["office", "CO2", "eye", "pump"])
    parser.add_argument("--max-iter", type=int, default=100)
    chosen = parser.parse_args()
    warnings.filterwarnings("ignore", "The fit reached max_iter")
    every = tasks(chosen.folder)
    print(f"| task | constant | {' | '.join(OBJECTIVES)} |\n|---|--:|{'--:|' * len(OBJECTIVES)}")
    for name in chosen.only:
        task, totals = every[name], np.zeros((len(OBJECTIVES), 2))
        for frame in task.rounds:
            train, test = (task.sequences(frame, part) for part in ("fit", "test"))
            totals += [
                costs(x, test, task.losses["step"]) for x in fits(task, train, chosen.max_iter)
            ]
        cells = " | ".join(f"{expected:,.0f} / {paid:,.0f}" for expected, paid in totals)
        print(f"| {name} | {constant_cost(task):,.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
