"""Chains with few transitions, at ten times the size: `python benchmarks/structure.py`.

Each model gets a new process. A ratio is to the same job at a tenth of the size, so 10 is linear.
An EM step is the difference between fits of 6 iterations and of 2, which leaves out the set-up; the
fit of 2 has a row too. `--toy` only tries the script.
"""

import argparse
import warnings
from functools import partial

from measuring import figure, isolated, peak_megabytes, row, table, timed

SIZES = {"HSMM": 64, "left to right": 100, "banded": 100, "random sparse": 100}
SHAPE = 32, 200


def hsmm(longest):
    import seqppl as sp

    emission, duration = sp.emissions.Gaussian([0, 2, 4], 1), sp.emissions.Poisson([5, 10, 20])
    moves = [[0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]]
    return sp.HSMM(3, emission, duration, longest=longest, initial=[1 / 3] * 3, transition=moves)


def chain(kind, states, compact=False):
    """Each state stays, or goes to 1, 4 or 4 others. Unless `compact`, the matrices are dense."""
    import numpy as np
    from scipy.sparse import csr_array

    import seqppl as sp

    rng, own = np.random.default_rng(0), np.arange(states)[:, None]
    following = {
        "left to right": own + np.arange(2),
        "banded": own + np.arange(-2, 3),
        "random sparse": np.column_stack([own, rng.integers(states, size=(states, 4))]),
    }[kind].clip(0, states - 1)
    places = own.repeat(following.shape[1]), following.ravel()
    allowed = csr_array((np.ones(following.size), places), (states, states)) > 0
    allowed = allowed if compact else allowed.toarray()
    emission = sp.emissions.Gaussian(rng.normal(size=states), 1)
    moves, initial = allowed / allowed.sum(1)[:, None], np.full(states, 1 / states)
    return sp.HMM(states, emission, initial=initial, transition=moves, allowed=allowed)


def measure(make, shape, seconds):
    """By job, the seconds of its first call and of its best later one. And the peak memory."""
    import seqppl as sp

    warnings.simplefilter("ignore")  # Of states that the data leaves empty.
    model = make()
    data = sp.Sequences(model.simulate(shape[1], shape[0]).observations)
    fit = partial(sp.fit_em, model, data, fixed=["emission.scale"], tol=0, progress=False)
    jobs = {
        "likelihood": lambda: model.log_likelihood(data),
        "marginals": lambda: model.infer(data).marginals(),
        "best path": lambda: model.infer(data).best_path(),
        "fit of 2 iterations": partial(fit, max_iter=2),
    }
    times = {job: timed(call, seconds, 3)[1:] for job, call in jobs.items()}
    longer = timed(partial(fit, max_iter=6), seconds, 2)[2]
    step = (longer - times["fit of 2 iterations"][1]) / 4
    return times | {"EM step": (None, step)}, peak_megabytes()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true")
    toy = parser.parse_args().toy
    shape, seconds = ((2, 20), 0) if toy else (SHAPE, 0.3)
    table("model", "job", "size", "warm ms", "at 10 times", "ratio", "cold s", "ratio", left=2)
    for kind, size in list(SIZES.items())[: 1 if toy else None]:
        make = hsmm if kind == "HSMM" else partial(chain, kind)
        small, large = (
            isolated(measure, partial(make, x), shape, seconds)[0] for x in (size, 10 * size)
        )
        for job, (cold, warm) in large.items():
            warms = 1000 * small[job][1], 1000 * warm, warm / small[job][1]
            colds = map(figure, (cold, cold / small[job][0])) if cold else ("", "")
            row(kind, job, size, *map(figure, warms), *colds)

    states, shape = (50, shape) if toy else (20_000, (8, 200))
    times, peak = isolated(measure, partial(chain, "banded", states, True), shape, 0)
    table(f"{states:,} states, {shape[0]} x {shape[1]} steps", "warm ms", "cold s")
    for job, (cold, warm) in times.items():
        row(job, figure(1000 * warm), figure(cold) if cold else "")
    print(f"\nPeak memory: {peak:,.0f} MB")


if __name__ == "__main__":
    main()
