"""EM, Viterbi and marginals beside hmmlearn, dynamax and pomegranate. `run.py` calls these."""

from functools import cache
from typing import NamedTuple

import numpy as np
from measuring import figure, isolated, peak_megabytes, row, table, time_limit, timed
from peers import ITERATIONS, LIBRARIES, Problem

LONG = Problem(4, 1, 1_000_000)
PROBLEMS = [
    *(Problem(*x) for x in [(4, 1000, 200), (16, 1000, 200), (64, 200, 200)]),
    *(Problem(states, count, (10, 1000)) for states, count in [(4, 400), (16, 400), (64, 80)]),
    LONG,
    Problem(16, 1000, 200, "left to right"),
    Problem(16, 1000, 200, "ring"),
]
JOBS = {"em": "EM step", "viterbi": "Viterbi", "marginals": "marginals"}
JITTED = "seqppl", "dynamax"
PATIENCE = 8  # Seconds for a call of pomegranate, which steps through time in Python.


class Result(NamedTuple):
    answer: np.ndarray
    cold: float
    warm: float
    megabytes: float


def measure(library, problem, job):
    """None if a peer runs out of time."""
    subject = getattr(LIBRARIES[library](*problem.drawn()), job)
    try:
        with time_limit(PATIENCE if library == "pomegranate" else 0):
            _, cold, _ = timed(subject, 0, 1)
    except TimeoutError:
        return None
    answer, first, later = timed(subject, 1 if cold < 3 or library in JITTED else 0, 1)
    answer, warm = answer if job == "em" else np.concatenate(answer), min(first, later)
    return Result(answer, cold, warm / (ITERATIONS if job == "em" else 1), peak_megabytes())


@cache
def result(library, problem, job, x64):
    if library == "hmmlearn" and not x64:
        return result(library, problem, job, True)
    if library == "pomegranate" and x64 and result(library, problem, job, False) is None:
        return None
    return isolated(measure, library, problem, job, x64=x64)


def agrees(job, answer, reference):
    if job == "viterbi":
        return np.mean(answer != reference) < 0.002
    return np.abs(answer - reference).max() < 0.002


def compare(problems, peers, x64):
    """Prints a table, and returns each row's name, warm ratio and cold ratio.

    It fails if seqppl's answer is not hmmlearn's. A peer whose answer differs is marked.
    """
    libraries, ratios = ["seqppl", *peers], []
    columns = [*(f"{x} ms" for x in libraries), "ratio", "cold s", "ratio", "peak MB", "ratio"]
    table("job", "states; sequences x steps", *columns, left=2)
    for job, problem in ((j, p) for j in JOBS for p in problems if j != "marginals" or p == LONG):
        ours, *theirs = found = [result(x, problem, job, x64) for x in libraries]
        reference = result("hmmlearn", problem, job, True).answer
        if not agrees(job, ours.answer, reference):
            raise SystemExit(f"seqppl and hmmlearn disagree on {JOBS[job]} for {problem}.")
        times = [
            figure(1000 * x.warm) + "†" * (not agrees(job, x.answer, reference)) if x else "slow"
            for x in found
        ]
        cold, warm, memory = (min(x[i] for x in theirs if x) / ours[i] for i in (1, 2, 3))
        rest = map(figure, [ours.cold, cold, ours.megabytes, memory])
        row(JOBS[job], problem, *times, f"**{figure(warm)}**", *rest)
        ratios.append((f"{JOBS[job]}, {problem}", warm, cold))
    return ratios


def fit_many(library, problem):
    return *timed(
        LIBRARIES[library](*problem.drawn()).restarts, 0, 1 + (library in JITTED)
    ), peak_megabytes()


fitted_many = cache(isolated)


def restarts(x64):
    """Ten starts to convergence. It fails if hmmlearn finds a better optimum."""
    ratios, libraries = [], ["seqppl", "hmmlearn", "dynamax"]
    columns = [f"{x} cold s" for x in libraries]
    table("ten restarts", *columns, "ratio", "warm s", "ratio", "peak MB", "ratio")
    for problem in Problem(4, 500, 200), Problem(4, 1, 100_000):
        found = [fitted_many(fit_many, x, problem, x64=x64 or x == "hmmlearn") for x in libraries]
        ours, *theirs = found
        if ours[0] < theirs[0][0] - 0.1:
            raise SystemExit(f"hmmlearn found a better optimum for {problem}: {found}.")
        cold, warm, memory = (min(x[i] for x in theirs) / ours[i] for i in (1, 2, 3))
        rest = map(figure, [ours[2], warm, ours[3], memory])
        row(problem, *(figure(x[1]) for x in found), f"**{figure(cold)}**", *rest)
        ratios.append((f"ten restarts, {problem}", warm, cold))
    return ratios
