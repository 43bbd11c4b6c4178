"""Decisions beside the marginals that they rest on: `python benchmarks/decisions.py`.

Each job and size gets a new process, and each call starts from `infer`. Memory is how far the
process's peak rose once a small copy of the job had run, and includes the data.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from measuring import peak_megabytes, timed
from peers import Problem, Seqppl
from tqdm import tqdm

SIZES = [(1000, 1000), (1, 1_000_000), (1, 2_000_000), (1, 4_000_000)]
JOBS = ["marginals", "CostMatrix", "ChangeTime"]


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


def main():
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
    main()
