"""How many steps a GPU would take in a row: `python benchmarks/serial_steps.py`. It needs no GPU.

Each turn of a loop costs a GPU at least one launch. This runs the forms that a GPU is given, on
whatever device there is, and counts the turns of every loop as they happen. A second table counts
the kernels in the body of each loop, as XLA compiles it for this device.
"""

import re
from contextlib import ExitStack
from unittest.mock import patch

import jax
import numpy as np
from gpu_fits import SCANS
from jax import lax
from measuring import row, table
from peers import Problem, Seqppl

import seqppl as sp
from seqppl.models._inference import chains_of
from seqppl.posterior import _queries

PROBLEMS = [
    Problem(4, 100, 200),
    Problem(16, 100, 200, "left to right"),
    Problem(4, 1, 50_000),
    Problem(4, 1, 50_000, "left to right"),
]
QUERIES = {
    "marginals": lambda posterior: posterior.marginals(),
    "Viterbi": lambda posterior: posterior.best_path(),
    "samples": lambda posterior: posterior.sample(4),
    "change times": lambda posterior: posterior.change_time(3),
}
PROGRAMS = {
    "marginals": _queries.marginals,
    "Viterbi": _queries.best_path,
    "samples": lambda model, batch: _queries.samples(model, batch, np.zeros(2, np.uint32), 4),
    "change times": lambda model, batch: _queries.first_visit(model, batch, 3),
}
NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "while"}
BODIES = {"scan": 0, "while_loop": 1, "fori_loop": 2}
"""Where each loop takes its body among its arguments."""


def counted(loop, place, turns):
    def run(*given, **options):
        def body(*carry):
            jax.debug.callback(lambda: turns.append(1))
            return given[place](*carry)

        return loop(*given[:place], body, *given[place + 1 :], **options)

    return run


def kernels_in_loops(program):
    """For each loop in optimised HLO, the kernels in its body, apart from those of inner loops."""
    computations = dict(re.findall(r"^%?([\w.-]+) \([^\n]*\{\n(.*?)^\}", program, re.M | re.S))

    def kernels(name):
        count = 0
        for operation, rest in re.findall(r" = .*? ([a-z][a-z-]*)\((.*)", computations[name]):
            if operation == "call":
                count += kernels(re.search(r"to_apply=%?([\w.-]+)", rest)[1])
            else:
                count += operation not in NO_KERNEL
        return count

    return [kernels(body) for body in re.findall(r"body=%?([\w.-]+)", program)]


def count_kernels():
    """The loops of the fallback to log space are among them, though they seldom run."""
    table("states; sequences x steps", "scan", *PROGRAMS, left=2)
    for problem, scan in ((x, y) for x in PROBLEMS[::2] for y in SCANS):
        subject, cells = Seqppl(*problem.drawn()), []
        with sp.execution(scan=scan):
            chains = chains_of(subject.model, subject.data, False)
            for query in PROGRAMS.values():
                program = jax.jit(query).lower(chains.model, chains.batch).compile()
                counts = kernels_in_loops(program.as_text())
                cells.append(f"{min(counts)} to {max(counts)} in {len(counts)} loops")
        row(problem, scan, *cells)


def count_turns():
    turns = []
    table("states; sequences x steps", "scan", *QUERIES, left=2)
    with ExitStack() as stack:
        for name, place in BODIES.items():
            stack.enter_context(patch.object(lax, name, counted(getattr(lax, name), place, turns)))
        for problem, scan in ((x, y) for x in PROBLEMS for y in SCANS):
            subject, counts = Seqppl(*problem.drawn()), []
            for query in QUERIES.values():
                turns.clear()
                with sp.execution(scan=scan):
                    query(subject.model.infer(subject.data))
                jax.effects_barrier()
                counts.append(f"{len(turns):,}")
            row(problem, scan, *counts)


def main():
    with patch.object(jax, "default_backend", lambda: "gpu"):
        count_turns()
        jax.clear_caches()  # What was traced so far holds the counting callbacks.
        count_kernels()


if __name__ == "__main__":
    main()
