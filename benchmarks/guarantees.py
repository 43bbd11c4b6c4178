"""Do guarantees hold? `python benchmarks/guarantees.py [FOLDER]`.

It simulates a right and a wrong model. With the FOLDER of `labelled_tasks.py`, it also tries the
real pumps, leaving out one recording at a time.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from labelled_tasks import pump

import seqppl as sp
from seqppl.losses import ChangeTime, CostMatrix, Events

TRUE = sp.HMM(
    ["off", "on"],
    sp.emissions.Gaussian([0, 1.3], 1),
    initial=[0.9, 0.1],
    transition=[[0.95, 0.05], [0.2, 0.8]],
)
WRONG = TRUE.with_parameters({"emission.mean": [0.3, 1.8], "emission.scale": [0.4, 0.4]})
STEPS, CHANGE = CostMatrix([[0, 2], [1, 0]]), ChangeTime("on", early=1, late=2)
EVENTS = Events("on", miss=2, false_alarm=1, tolerance=2, timing=0.1, samples=100)
PROMISES = {
    "missed steps": (STEPS, {"misses": 0.05, "state": "on"}),
    "missed events": (EVENTS, {"misses": 0.05}),
    "runs with a false event": (EVENTS, {"false_alarms": 0.05}),
    "runs called early": (CHANGE, {"false_alarms": 0.05}),
}


def trial(source, held_out, new, loss, promise):
    rule = sp.guarantee(source, held_out, loss, **promise)
    table = rule.to_frame()
    return {
        "unconstrained": table["error_rate"]["unconstrained"],
        "new": rule.error_rate(new),
        "cost ratio": table["realised"]["guaranteed"] / table["realised"]["unconstrained"],
    }


def show(name, trials):
    frame = pd.DataFrame(trials)
    figures = {**frame.mean(), "standard error": frame["new"].sem()}
    print(f"{name:40}", *(f"{key} {x:.3f}" for key, x in figures.items()), sep="  ", flush=True)


def simulated(trials=30):
    data = [TRUE.simulate(40, 100, seed=seed) for seed in range(2 * trials)]
    pairs = list(zip(data[::2], data[1::2], strict=True))
    for name, promise in PROMISES.items():
        for kind, model in {"right": TRUE, "wrong": WRONG}.items():
            show(f"{name}, {kind} model", [trial(model, *pair, *promise) for pair in pairs])


def real(task, loss, promise):
    """Fit to a third of the recordings. Test on each of the others, with the rest held out."""
    frame, errors = task.rounds[0], []
    fit = sp.fit_em(task.hmm(), task.sequences(frame, "fit"), progress=False)
    data = task.sequences(frame, "calibrate", "test")

    def labelled(chosen):
        """The same readings every time, so that nothing compiles again."""
        labels = [x if keep else None for x, keep in zip(data.labels, chosen, strict=True)]
        return sp.Sequences(data.observations, labels=labels)

    for tested in np.eye(len(data), dtype=bool):
        rule = sp.guarantee(fit, labelled(~tested), task.losses[loss], **promise)
        errors.append(rule.error_rate(labelled(tested)))
    weights = [x.sum() for x in data.labels] if "misses" in promise else None
    rule = sp.guarantee(fit, data, task.losses[loss], **promise)
    print(f"\nPumps. {rule}\nLeft out in turn: {np.average(errors, weights=weights):.3f}")


if __name__ == "__main__":
    simulated()
    for task in (pump(Path(folder)) for folder in sys.argv[1:]):
        real(task, "step", {"misses": 0.1, "state": 1})
        real(task, "event", {"false_alarms": 0.1})
