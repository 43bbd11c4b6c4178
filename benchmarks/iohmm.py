"""A whole IOHMM fit beside the IOHMM package: `python benchmarks/iohmm.py`.

Inputs drive the transitions and a Gaussian regression. Each library goes from a frame to a model
by EM, from one start of its own, until an iteration gains under 1e-7 a step. Each library and size
gets a new process. The run fails if the likelihoods differ.
"""

import argparse
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version

import numpy as np
import pandas as pd
from measuring import timed
from tqdm import tqdm

SIZES = [(2, 10, 200), (3, 50, 200)]
INPUTS = ["a", "b", "c"]
TOL = 1e-7


def simulated(states, sequences, steps):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((steps, sequences, len(INPUTS)))
    pull = 0.7 * rng.standard_normal((states, states, len(INPUTS)))
    slopes = 0.5 * rng.standard_normal((states, len(INPUTS)))
    state, path = rng.integers(states, size=sequences), []
    for now in x:
        logits = 3 * np.eye(states)[state] + np.einsum("skf,sf->sk", pull[state], now)
        path.append(state := (logits + rng.gumbel(size=logits.shape)).argmax(1))
    y = 3 * np.array(path) + (slopes[path] * x).sum(2) + rng.standard_normal((steps, sequences))
    frame = pd.DataFrame(x.swapaxes(0, 1).reshape(-1, len(INPUTS)), columns=INPUTS)
    return frame.assign(y=y.T.ravel(), id=np.repeat(np.arange(sequences), steps))


def ours(states, frame):
    import seqppl as sp

    def fit():
        data = sp.Sequences.from_frame(frame, observations="y", inputs=INPUTS, by="id")
        model = sp.IOHMM(states, sp.emissions.Regression())
        fit = sp.fit_em(model, data, restarts=1, tol=TOL, progress=False)
        return fit.log_likelihood, len(fit.history)

    return fit


def theirs(states, frame):
    """The package uses a name that NumPy has dropped, and arguments that scikit-learn has."""
    from sklearn import linear_model

    np.Infinity, logistic = np.inf, linear_model.LogisticRegression  # noqa: NPY201
    linear_model.LogisticRegression = lambda penalty, multi_class=None, **rest: logistic(**rest)
    warnings.simplefilter("ignore")
    from IOHMM import OLS, CrossEntropyMNL, UnSupervisedIOHMM

    class Counted(UnSupervisedIOHMM):
        iterations = 0

        def E_step(self):
            self.iterations += 1
            super().E_step()

    def fit():
        np.random.seed(0)  # noqa: NPY002
        model = Counted(states, EM_tol=TOL * len(frame), max_EM_iter=1000)
        model.set_models([OLS()], CrossEntropyMNL(), CrossEntropyMNL())
        model.set_inputs([], INPUTS, [INPUTS])
        model.set_outputs([["y"]])
        model.set_data([part for _, part in frame.groupby("id")])
        model.train()
        return model.log_likelihood, model.iterations

    return fit


def measure(library, size):
    """The package compiles nothing and takes minutes, so one run gives both of its times."""
    fit = library(size[0], simulated(*size))
    return timed(fit) if library is ours else timed(fit, seconds=0, calls=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", choices=range(len(SIZES)))
    sizes = [SIZES[i] for i in parser.parse_args().rows or range(len(SIZES))]
    print(", ".join(f"{name} {version(name)}" for name in ("jax", "IOHMM")), "\n")
    print(
        "| states | sequences x steps | log-likelihood | IOHMM's | iterations | IOHMM's "
        "| IOHMM s | warm s | ratio | cold s | cold ratio |\n|--:|---|" + "--:|" * 9
    )
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for size in tqdm(sizes, disable=None):
            mine, peer = (pool.submit(measure, x, size).result() for x in (ours, theirs))
            ((found, turns), cold, warm), ((other, others), slow, _) = mine, peer
            tqdm.write(
                "| {} | {:,} x {:,} | ".format(*size)
                + f"{found:.2f} | {other:.2f} | {turns} | {others} | {slow:.1f} | "
                f"{warm:.3f} | {slow / warm:.0f} | {cold:.1f} | {slow / cold:.1f} |"
            )
            np.testing.assert_allclose(found, other, rtol=1e-5, atol=0.05)


if __name__ == "__main__":
    main()
