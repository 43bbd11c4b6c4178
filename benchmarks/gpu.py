"""The table for a GPU, beside dynamax on the same card: `python benchmarks/gpu.py`.

seqppl runs with `scan="auto"` and with `scan="parallel"`. dynamax runs with its sequential scans
and its parallel ones, and a ratio is to the faster of those that give the right answer. Each gets
one process for each part. Cold is the first call on a shape, compilation included, and warm the
fastest later one. The run fails if seqppl's answer is not hmmlearn's, in float64 on the CPU.
"""

import argparse
import platform
from importlib.metadata import version

import gpu_fits
import numpy as np
from hmm import JOBS, LONG, agrees
from measuring import device, figure, isolated, row, table, timed
from peers import ITERATIONS, Dynamax, Hmmlearn, ParallelDynamax, Problem, Seqppl

BATCHES = [
    Problem(4, 1000, 200),
    Problem(16, 1000, 200),
    Problem(64, 200, 200),
    Problem(16, 400, (10, 1000)),
    Problem(16, 1000, 200, "left to right"),
]
MEDIUM = Problem(4, 1, 100_000)
CASES = [
    *(("em", x) for x in [*BATCHES, MEDIUM, LONG]),
    *(("viterbi", x) for x in [*BATCHES, MEDIUM]),
    ("marginals", LONG),
    ("samples", LONG),
]
NAMES = JOBS | {"samples": "4 samples"}


def takes(library, job, problem):
    """A sequential scan of a million steps would take minutes."""
    if library is Dynamax:
        return problem != LONG
    return library is not ParallelDynamax or job != "viterbi"


def measure(library):
    """Each case's answer, and its cold and warm seconds."""
    import jax

    jax.numpy.ones(1).sum().block_until_ready()  # Starting the card is no part of any job.
    results = {}
    for job, problem in (x for x in CASES if takes(library, *x)):
        subject = getattr(library(*problem.drawn()), job)
        answer, cold, warm = timed(subject, 0.5, 2)
        answer = np.concatenate(answer) if job in ("viterbi", "marginals") else answer
        results[job, problem] = answer, cold, warm / (ITERATIONS if job == "em" else 1)
    return results


def reference(job, problem):
    library = Hmmlearn(*problem.drawn())
    return (
        library.em() if job == "em" else getattr(library, job.replace("samples", "marginals"))()[0]
    )


def is_right(job, answer, expected):
    """A sampled state's probability has a known mean, which many steps pin down."""
    if job != "samples":
        return agrees(job, answer, expected)
    found = np.take_along_axis(expected, answer.T, 1).mean()
    return abs(found - (expected**2).sum(1).mean()) < 0.002


def chains():
    ours = [isolated(gpu_fits.under, scan, measure, Seqppl) for scan in gpu_fits.SCANS]
    peers = [isolated(measure, library) for library in (Dynamax, ParallelDynamax)]
    columns = [x for scan in gpu_fits.SCANS for x in (f"{scan} ms", "ratio", "cold s", "ratio")]
    table("job", "states; sequences x steps", "dynamax ms", "its parallel ms", *columns, left=2)
    for case in CASES:
        (job, problem), expected = case, reference(*case)
        theirs = [(x, x and is_right(job, x[0], expected)) for x in (y.get(case) for y in peers)]
        cells = [figure(1000 * x[2]) + "†" * (not right) if x else "" for x, right in theirs]
        rivals = [x for x, right in theirs if right] or [x for x, _ in theirs if x]
        least_cold, least_warm = (min(x[i] for x in rivals) for i in (1, 2))
        for answer, cold, warm in (results[case] for results in ours):
            if not is_right(job, answer, expected):
                raise SystemExit(f"seqppl and hmmlearn disagree on {NAMES[job]} for {problem}.")
            cells += map(figure, [1000 * warm, least_warm / warm, cold, least_cold / cold])
        row(NAMES[job], problem, *cells)


PARTS = {"chains": chains, "crf": gpu_fits.crf, "nuts": gpu_fits.nuts}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    versions = ", ".join(f"{x} {version(x)}" for x in ("jax", "numpyro", "dynamax"))
    print(f"{isolated(device)}, Python {platform.python_version()}, {versions}")
    for name in parser.parse_args().only:
        PARTS[name]()
