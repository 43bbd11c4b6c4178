"""The command's flags."""

import argparse
from importlib.metadata import version
from pathlib import Path
from typing import Any

from seqppl import emissions
from seqppl.fit.bayes._nuts import fit_nuts
from seqppl.fit.bayes._svi import fit_svi
from seqppl.fit.em._fit_em import fit_em
from seqppl.fit.gradient._fit_gradient import fit_gradient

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
LEARNERS = {
    "linear": None,
    "median": "LeastMedianSquares",
    "tree": "ModelTree",
    "perceptron": "MultilayerPerceptron",
    "rbf": "RBFNetwork",
    "rule": "ConjunctiveRule",
}
_ABOUT = {
    "segment": "Fit a hidden Markov model to a CSV, and decide its regimes at least expected cost.",
    "monitor": "Find which sensor in a CSV has failed, how, and since when.",
}


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        "seqppl", description="From sequences to decisions.", allow_abbrev=False
    )
    root.add_argument("--version", action="version", version=version("seqppl"))
    commands = root.add_subparsers(required=True, dest="command")
    for name, flags in (("segment", _segment), ("monitor", _monitor)):
        about = _ABOUT[name]
        flags(commands.add_parser(name, help=about, description=about, allow_abbrev=False))
    return root


def _segment(segment: argparse.ArgumentParser) -> None:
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


def _monitor(monitor: argparse.ArgumentParser) -> None:
    add = monitor.add_argument_group("data").add_argument
    add("file", nargs="?", type=Path, metavar="FILE", help="default: New York's airports in 2013")
    add("--time", metavar="COLUMN", help="default: the first that holds dates")
    add("--by", metavar="COLUMN", help="in a long file, the station's name")
    add(
        "--observe",
        action="append",
        metavar="COLUMN",
        help="in a long file, the reading; in a wide one, a station (default: all)",
    )
    add("--resample", metavar="STEP", help="round the times to this, such as 1h, and average")
    _spelling(add)
    group = monitor.add_argument_group("the healthy history (default: FILE's first half)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--until", metavar="TIME", help="FILE up to this time, such as 2024-06-30")
    add("--history", type=Path, metavar="FILE", help="another file of the same form")
    add = monitor.add_argument_group("monitor").add_argument
    add("--target", metavar="STATION", help="the one station to watch (default: all)")
    add("--learner", choices=LEARNERS, type=str.lower, default="linear", help="default: linear")
    for flag, kind, default, meaning in (
        ("--early", float, 1, "the cost of each step that an alarm is early"),
        ("--late", float, 1, "the cost of each step that it is late"),
        ("--lifetime", float, 240, "the steps that a sensor lasts, on average"),
        ("--lags", int, 3, "how many earlier steps of the neighbours are read"),
        ("--neighbours", int, 5, "the most stations that predict another"),
    ):
        add(flag, type=kind, default=default, metavar="N", help=f"{meaning} (default: {default})")
    add("--no-seasons", action="store_true", help="take even a slow, small change for a fault")
    monitor.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="write readings.csv, faults.csv and monitor.png here",
    )


def _spelling(add: Any) -> None:
    add("--time-format", metavar="FORMAT", help="for ambiguous dates, such as %%d/%%m/%%Y")
    add(
        "--decimal", choices=[".", ","], metavar="MARK", help="for ambiguous numbers, such as 1,234"
    )
    add("--encoding", default="utf-8-sig", type=_encoding, help="default: UTF-8")


def _encoding(name: str) -> str:
    try:
        "text".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a known encoding") from None
    return name
