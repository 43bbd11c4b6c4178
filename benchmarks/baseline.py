"""This checkout beside another: `python benchmarks/baseline.py OTHER_CHECKOUT`.

It takes seqppl's own side of each row of `run.py`, in a new process for each checkout. A ratio is
this checkout's figure over the other's, so below 1 is faster or smaller. With `--repeats`, the two
take turns, and each figure is the least of its repeats.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import crf
import first
import hmm
import numpy as np
import nuts
import scale
from measuring import figure, in_new_processes, isolated, peak_megabytes, row, table
from peers import Problem

HERE = Path(__file__).parents[1]


def job(problem, name):
    return hmm.measure("seqppl", problem, name)[1:]


def restarts(problem):
    return hmm.fit_many("seqppl", problem)[1:]


def small_fit(problem):
    return *first.ten_steps("seqppl", problem), peak_megabytes()


def sampler():
    (_, cold, _), (_, warm, peak) = nuts.measure(nuts.ours)
    return cold, warm, peak


def tagger(lists):
    """Cold is the fit, and warm is tagging."""
    *_, fit, _, tag, peak = crf.measure(crf.seqppl, "conll2000", lists)
    return fit, tag, peak


def large_fit(how, steps):
    seconds, _, peak = scale.large_fit(how, steps)
    return seconds, np.nan, peak


def rows(scratch):
    """Each row's name, and a call that gives its cold seconds, warm seconds and peak megabytes."""
    larger = [pair[1] for pair in scale.GROWTH.values()]
    for name, title in hmm.JOBS.items():
        for problem in [hmm.LONG] if name == "marginals" else [*hmm.PROBLEMS, *larger]:
            yield f"{title}, {problem}", job, problem, name
    for problem in Problem(4, 500, 200), Problem(4, 1, 100_000):
        yield f"ten restarts, {problem}", restarts, problem
    for problem in first.SMALL, *(Problem(*size, 200) for size in first.SIZES[:3]):
        yield f"ten EM steps, {problem}", small_fit, problem
    yield "NUTS", sampler
    for how in "EM, in chunks", "minibatches, in chunks", "EM, in memory":
        yield f"{how}, ten million steps", large_fit, how, 10**7
    if "SEQPPL_DATA" in os.environ:
        yield "CRF, CoNLL-2000", tagger, os.path.join(scratch, "lists")


def in_checkout(checkout, function, *arguments):
    sys.path.insert(0, str(checkout))
    found = function(*arguments)
    assert Path(sys.modules["seqppl"].__file__).is_relative_to(checkout)
    return found


def first_calls(checkouts, chosen):
    table("row", "first ever s", "ratio", "next process s", "ratio")
    for name, call in {"the README": first.readme, "seqppl segment": first.segment}.items():
        if any(part in name for part in chosen.only):
            turns = [
                [in_new_processes(2, in_checkout, x, call) for x in checkouts]
                for _ in range(chosen.repeats)
            ]
            print_ratios(name, *np.min(turns, 0))


def print_ratios(name, ours, theirs):
    cells = [(figure(a), f"{a / b:.2f}") for a, b in zip(ours, theirs, strict=True)]
    row(name, *("" if cell == "nan" else cell for pair in cells for cell in pair))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the rows' names")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--bits", type=int, choices=(32, 64), default=32)
    chosen = parser.parse_args()
    checkouts = HERE.resolve(), chosen.other.resolve()
    first_calls(checkouts, chosen)
    table("row", "cold s", "ratio", "warm ms", "ratio", "peak MB", "ratio")
    with tempfile.TemporaryDirectory() as scratch:
        for name, *call in rows(scratch):
            if not any(part in name for part in chosen.only):
                continue
            if call[0] is tagger:
                isolated(crf.save_lists, "conll2000", call[1])
            turns = [
                [isolated(in_checkout, x, *call, x64=chosen.bits == 64) for x in checkouts]
                for _ in range(chosen.repeats)
            ]
            print_ratios(name, *np.min(turns, 0) * [1, 1000, 1])


if __name__ == "__main__":
    main()
