"""`seqppl segment`: read, fit, decide, report."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from seqppl import emissions, losses
from seqppl.cli._options import _spelling
from seqppl.cli._reading import read
from seqppl.cli._results import prepare, report, write
from seqppl.decisions._decision import Loss, decide
from seqppl.fit.bayes._nuts import fit_nuts
from seqppl.fit.bayes._svi import fit_svi
from seqppl.fit.em._fit_em import fit_em
from seqppl.fit.gradient._fit_gradient import fit_gradient
from seqppl.models._hmm import HMM
from seqppl.runtime._arguments import counted, listing

FAMILIES = {
    "gaussian": emissions.Gaussian,
    "multivariate": emissions.MultivariateGaussian,
    "poisson": emissions.Poisson,
    "exponential": emissions.Exponential,
    "weibull": emissions.Weibull,
    "wrapped-cauchy": emissions.WrappedCauchy,
    "ordinal": emissions.Ordinal,
    "categorical": emissions.Categorical,
}
FITTERS: dict[str, Any] = {"em": fit_em, "gradient": fit_gradient, "nuts": fit_nuts, "svi": fit_svi}


def add_flags(segment: argparse.ArgumentParser) -> None:
    add = segment.add_argument_group("data").add_argument
    add(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help="default: major earthquakes, 1900 to 2006",
    )
    add(
        "--observe",
        action="append",
        metavar="COLUMN",
        help="what to model; repeat for more channels",
    )
    add("--by", action="append", metavar="COLUMN", help="the id that tells sequences apart")
    add(
        "--time",
        metavar="COLUMN",
        help="what orders the rows (default: the one column of dates, or else their order)",
    )
    add(
        "--gaps",
        choices=["fill", "ignore"],
        default="fill",
        help="whether a skipped time is a missing step (default: fill)",
    )
    _spelling(add)
    add = segment.add_argument_group("model").add_argument
    add(
        "--states",
        default="2",
        metavar="K",
        help="a count, or names from low to high such as calm,active (default: 2)",
    )
    add(
        "--family",
        choices=FAMILIES,
        type=str.lower,
        help="default: gaussian; poisson for the earthquakes",
    )
    add("--stationary", action="store_true", help="start in the stationary distribution")
    add("--fitter", choices=FITTERS, type=str.lower, default="em", help="default: em")
    add("--seed", type=int, default=0, help="default: 0")
    group = segment.add_argument_group("decision (default: each wrong step costs 1)")
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--costs",
        metavar="MATRIX",
        help="a row per action and a column per true state, such as '0,5;1,0'",
    )
    add("--whole-sequence", action="store_true", help="any error costs 1: the most probable path")
    add("--change", metavar="STATE", help="decide when STATE is first entered")
    group.add_argument(
        "--early", type=float, metavar="COST", help="with --change, per step too early (default: 1)"
    )
    group.add_argument(
        "--late", type=float, metavar="COST", help="with --change, per step too late (default: 1)"
    )
    segment.add_argument(
        "--out", type=Path, metavar="DIR", help="write segments.csv and segments.png here"
    )


def run(options: argparse.Namespace) -> None:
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
