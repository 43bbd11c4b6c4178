"""`seqppl segment`: read, fit, decide, report."""

import argparse
from typing import Any

import numpy as np

from seqppl import losses
from seqppl.cli._options import FAMILIES, FITTERS
from seqppl.cli._reading import read
from seqppl.cli._results import prepare, report, write
from seqppl.decisions._decision import Loss, decide
from seqppl.models._hmm import HMM
from seqppl.runtime._arguments import counted, listing


def segment(options: argparse.Namespace) -> None:
    family = options.family or ("gaussian" if options.file else "poisson")
    data = read(options, family)
    states = _states(options.states, int(data.lengths.sum()))
    model = HMM(states, FAMILIES[family](), initial="stationary" if options.stationary else None)
    loss = _loss(options, model.states)
    prepare(options.out, ["segments.csv"], options.file)
    fit = FITTERS[options.fitter](model, data, seed=options.seed)
    decision = decide(fit.infer(data), loss)
    print(f"{fit.summary()}\n\n{report(decision, loss, data)}")
    if options.out:
        write(decision, data, options.out)


def _states(text: str, steps: int) -> int | list[str]:
    names = [name.strip() for name in text.split(",")]
    if "" in names or (len(names) == 1 and not names[0].isdecimal()):
        raise ValueError(f"--states must be a count or names such as calm,active, got {text!r}.")
    count = len(names) if len(names) > 1 else int(text)
    if count > steps:
        raise ValueError(f"{counted(steps, 'step')} cannot show {count:,} states. Lower --states.")
    return names if len(names) > 1 else count


def _loss(options: argparse.Namespace, states: list[Any]) -> Loss:
    if options.change is not None:
        by_text = {str(state): state for state in states}
        if options.change not in by_text:
            raise ValueError(f"--change must be one of the states: {listing(states)}.")
        early, late = (1 if cost is None else cost for cost in (options.early, options.late))
        return losses.ChangeTime(by_text[options.change], early, late)
    if options.early is not None or options.late is not None:
        raise ValueError("--early and --late need --change STATE.")
    if options.costs is None:
        return losses.WholeSequence() if options.whole_sequence else losses.Hamming()
    rows = options.costs.strip("; ").split(";")
    try:
        costs = np.array([row.split(",") for row in rows], float)
    except ValueError:
        raise ValueError(
            f"--costs must be rows of equal length such as '0,5;1,0', got {options.costs!r}."
        ) from None
    loss = losses.CostMatrix(costs)
    loss._aligned(tuple(states))  # A wrong shape should not wait for the fit.
    return loss
