"""An EM step and Viterbi beside hmmlearn and dynamax: `python benchmarks/hmm.py`.

Each library and size gets a new process. Cold is the first call, compilation included; warm is the
fastest of the later ones. The run fails if the libraries' answers differ.
"""

import argparse
import multiprocessing
import platform
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version

import numpy as np
from peers import ITERATIONS, LIBRARIES, problem
from tqdm import tqdm

SIZES = [(4, 1000, 200), (16, 1000, 200), (64, 200, 200), (4, 1, 1_000_000)]
JOBS = {"em": ("EM step", ITERATIONS), "viterbi": ("Viterbi", 1)}


def timed(call, seconds=2.0, calls=4):
    """The answer, the first call's time, and the best of the later ones."""
    times = []
    while len(times) < calls or sum(times[1:]) < seconds:
        start = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start)
    return answer, times[0], min(times[1:] or times)


def measure(library, size, job):
    return timed(getattr(LIBRARIES[library](*problem(*size)), job))


def check(job, ours, theirs):
    if job == "em":  # dynamax takes a posterior mode, which moves the means of its rarest states.
        np.testing.assert_array_less(np.abs(ours - theirs).mean(), 0.002)
    else:
        np.testing.assert_array_less(np.mean(np.ravel(ours) != np.ravel(theirs)), 0.002)


def row(size, job, results):
    name, steps = JOBS[job]
    answers, cold, warm = zip(*results.values(), strict=True)
    for library, answer in list(zip(results, answers, strict=True))[1:]:
        # dynamax's float32 scores blur on a very long path.
        if library == "hmmlearn" or job == "em" or size[2] < 10_000:
            check(job, answers[0], answer)
        if library == "hmmlearn" and job == "em":
            np.testing.assert_allclose(answers[0], answer, atol=0.002)
    cells = ["{}, {:,} x {:,}".format(*size), name, *(f"{1000 * t / steps:.1f}" for t in warm)]
    cells += [f"{min(warm[1:]) / warm[0]:.1f}", *(f"{t:.2f}" for t in cold)]
    return "| " + " | ".join([*cells, f"{min(cold[1:]) / cold[0]:.2f}"]) + " |"


def main():
    parser, peers = argparse.ArgumentParser(description=__doc__), list(LIBRARIES)[1:]
    parser.add_argument(
        "--rows", type=int, nargs="+", choices=range(len(SIZES)), help="which sizes"
    )
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers)
    chosen = parser.parse_args()
    sizes = [SIZES[i] for i in chosen.rows or range(len(SIZES))]
    libraries = ["seqppl", *chosen.peers]
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", *libraries))
    print(f"{multiprocessing.cpu_count()} cores, Python {platform.python_version()}, {versions}\n")
    warm, cold = (" | ".join(f"{x} {unit}" for x in libraries) for unit in ("ms", "cold s"))
    print(f"| states, sequences x steps | job | {warm} | ratio | {cold} | cold ratio |")
    print("|---|---|" + "--:|" * (2 * len(libraries) + 2))
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for job, size in tqdm([(job, size) for job in JOBS for size in sizes], disable=None):
            results = {x: pool.submit(measure, x, size, job).result() for x in libraries}
            tqdm.write(row(size, job, results))


if __name__ == "__main__":
    main()
