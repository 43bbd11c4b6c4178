"""What a notebook's first calls cost. `run.py` calls these."""

import io
import time
from contextlib import redirect_stdout
from importlib import import_module

import numpy as np
from measuring import figure, in_new_processes, isolated, row, table, timed
from peers import LIBRARIES, Problem

SMALL = Problem(3, 1, 300)
SIZES = (4, 1), (4, 10), (4, 100), (4, 1000), (16, 1000)  # States and sequences.
MODULES = {"seqppl": "seqppl", "dynamax": "dynamax.hidden_markov_model", "hmmlearn": "hmmlearn.hmm"}


def import_time():
    import equinox, jax, numpyro, optax, pandas  # noqa: E401, F401, I001

    start = time.perf_counter()
    import seqppl  # noqa: F401

    return time.perf_counter() - start


def readme():
    """The seconds of the README's fit, decision and best path, after the import."""
    import seqppl as sp

    start = time.perf_counter()
    data = sp.Sequences.from_frame(sp.datasets.earthquakes(), observations="count", time="year")
    posterior = sp.fit_em(sp.HMM(["calm", "active"], sp.emissions.Poisson()), data).infer(data)
    costs = {"relax": {"calm": 0, "active": 5}, "prepare": {"calm": 1, "active": 1}}
    sp.decide(posterior, sp.losses.CostMatrix(costs))
    posterior.best_path()
    return time.perf_counter() - start


def segment():
    """The seconds of `seqppl segment` on its example, after the imports."""
    from seqppl.cli import main

    start = time.perf_counter()
    with redirect_stdout(io.StringIO()):
        main(["segment"])
    return time.perf_counter() - start


def first_two_fits(library):
    """Each one's time from arrays to a fit, and its compilations. The second is a little longer."""
    import jax

    import_module(MODULES[library])

    events, found = [], []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    for steps in SMALL.steps, SMALL.steps + 10:
        given, start = SMALL._replace(steps=steps).drawn(), time.perf_counter()
        events.clear()
        subject = LIBRARIES[library](*given)
        fitting = timed(getattr(subject, "own_fit", subject.em), 0, 1)[1]
        found += [
            f"{time.perf_counter() - start:.3f}",
            f"{fitting:.3f}",
            sum(name.endswith("backend_compile_duration") for name in events),
        ]
    return found


def ten_steps(library, problem):
    return timed(LIBRARIES[library](*problem.drawn()).em, 0.2, 2)[1:]


def report():
    added = np.median([isolated(import_time) for _ in range(3)])
    print(f"\n`import seqppl` adds {added:.2f} s to JAX, NumPyro, optax, Equinox and pandas.")
    parts = "in the fit", "compilations"
    table(f"ten EM steps: {SMALL}", "first s", *parts, "second s", *parts)
    for library in MODULES:
        row(library, *isolated(first_two_fits, library))
    calls = "first ever ms", "ratio", "next process ms", "ratio", "warm ms", "ratio"
    table("ten EM steps", "hmmlearn ms", *calls)
    for states, sequences in SIZES:
        problem = Problem(states, sequences, 200)
        peer = isolated(ten_steps, "hmmlearn", problem)[1]
        (cold, _), (kept, warm) = in_new_processes(2, ten_steps, "seqppl", problem)
        cells = (figure(x) for own in (cold, kept, warm) for x in (1000 * own, peer / own))
        row(problem, figure(1000 * peer), *cells)
