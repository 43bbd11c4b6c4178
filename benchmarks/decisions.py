"""Decisions: `python benchmarks/decisions.py [events] [passes]`.

`events` is the search for alarms at ten times the steps, and `passes` the exact decisions beside
the marginals that they rest on. Each job and size gets a new process, and each call starts from
`infer`. Memory is how far the process's peak rose once a small copy of the job had run, and
includes the data.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

from measuring import figure, isolated, peak_megabytes, row, table, timed
from peers import Problem, Seqppl
from tqdm import tqdm

SIZES = [(1000, 1000), (1, 1_000_000), (1, 2_000_000), (1, 4_000_000)]
JOBS = ["marginals", "CostMatrix", "ChangeTime"]
EVENTS = [(2, 1000), (2, 10_000), (20, 500)]
"""Each tolerance, and the shorter of its two lengths."""


def measure(job, size):
    import numpy as np

    import seqppl as sp

    losses = {
        "CostMatrix": sp.losses.CostMatrix(np.abs(np.arange(4) - np.arange(4)[:, None])),
        "ChangeTime": sp.losses.ChangeTime(3, early=1, late=5),
    }

    def call(ours):
        posterior = ours.model.infer(ours.data)
        return posterior.marginals() if job == "marginals" else sp.decide(posterior, losses[job])

    call(Seqppl(*Problem(4, 1, 100).drawn()))
    before = peak_megabytes()
    ours = Seqppl(*Problem(4, *size).drawn())
    _, cold, warm = timed(lambda: call(ours))
    return cold, warm, peak_megabytes() - before


def measure_events(tolerance, steps):
    import seqppl as sp

    ours = Seqppl(*Problem(4, 1, steps).drawn())
    loss = sp.losses.Events(1, miss=5, false_alarm=1, tolerance=tolerance, timing=0.2)
    return timed(lambda: sp.decide(ours.model.infer(ours.data), loss), seconds=1, calls=3)[1:]


def events(jobs=EVENTS):
    table("tolerance", "steps", "warm ms", "ten times the steps", "cold s", "ten times the steps")
    measured = cache(partial(isolated, measure_events))
    for tolerance, steps in jobs:
        (cold, warm), large = measured(tolerance, steps), measured(tolerance, 10 * steps)
        times = map(figure, (1e3 * warm, large[1] / warm, cold, large[0] / cold))
        row(tolerance, f"{steps:,}", *times)


def passes():
    print()
    print("| sequences x steps | job | warm ms | ratio | cold s | ratio | MB | bytes a step |")
    print("|---|---|" + "--:|" * 6)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for size in tqdm(SIZES, disable=None):
            results = [pool.submit(measure, job, size).result() for job in JOBS]
            for job, (cold, warm, memory) in zip(JOBS, results, strict=True):
                times = f"{1000 * warm:.0f} | {warm / results[0][1]:.2f}"
                times += f" | {cold:.2f} | {cold / results[0][0]:.2f}"
                space = f"{memory:.0f} | {memory * 2**20 / (size[0] * size[1]):.0f}"
                tqdm.write(f"| {size[0]:,} x {size[1]:,} | {job} | {times} | {space} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (events, passes)}
    for part in sys.argv[1:] or parts:
        parts[part]()
