"""How many steps a GPU would take in a row: `python benchmarks/serial_steps.py`. It needs no GPU.

Each turn of a loop costs a GPU at least one launch. This runs the forms that a GPU is given, on
whatever device there is, and counts the turns of every loop as they happen.
"""

from contextlib import ExitStack
from unittest.mock import patch

import jax
from gpu_fits import SCANS
from jax import lax
from measuring import row, table
from peers import Problem, Seqppl

import seqppl as sp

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
BODIES = {"scan": 0, "while_loop": 1, "fori_loop": 2}
"""Where each loop takes its body among its arguments."""


def counted(loop, place, turns):
    def run(*given, **options):
        def body(*carry):
            jax.debug.callback(lambda: turns.append(1))
            return given[place](*carry)

        return loop(*given[:place], body, *given[place + 1 :], **options)

    return run


def main():
    turns = []
    table("states; sequences x steps", "scan", *QUERIES, left=2)
    with ExitStack() as stack:
        stack.enter_context(patch.object(jax, "default_backend", lambda: "gpu"))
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


if __name__ == "__main__":
    main()
