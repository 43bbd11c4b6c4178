"""What a notebook's first calls cost. `run.py` calls these."""

import time
from importlib import import_module

import numpy as np
from measuring import figure, isolated, row, table, timed
from peers import LIBRARIES, Problem

SMALL = Problem(3, 1, 300)
SIZES = (4, 1), (4, 10), (4, 100), (4, 1000), (4, 4000), (16, 1000)  # States and sequences.
MODULES = {"seqppl": "seqppl", "dynamax": "dynamax.hidden_markov_model", "hmmlearn": "hmmlearn.hmm"}


def import_time():
    import equinox, jax, numpyro, optax, pandas  # noqa: E401, F401, I001

    start = time.perf_counter()
    import seqppl  # noqa: F401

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
    table("ten EM steps", "hmmlearn ms", "cold ms", "ratio", "warm ms", "ratio")
    for states, sequences in SIZES:
        problem = Problem(states, sequences, 200)
        (cold, warm), (_, peer) = (isolated(ten_steps, x, problem) for x in ("seqppl", "hmmlearn"))
        row(
            problem, *map(figure, [1000 * peer, 1000 * cold, peer / cold, 1000 * warm, peer / warm])
        )
