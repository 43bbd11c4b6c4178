"""The flags of the fit, and the choice among numbers of states."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import seqppl as sp
from seqppl.cli._flags import at_least, is_given, share
from seqppl.cli._states import is_range
from seqppl.runtime._arguments import counted, warn

FITTERS: dict[str, Any] = {
    "em": sp.fit_em,
    "gradient": sp.fit_gradient,
    "nuts": sp.fit_nuts,
    "svi": sp.fit_svi,
}
_POINT_FITTERS = "em", "gradient"
_CRITERIA = {"bic": "BIC", "aic": "AIC", "held-out": "held-out log-likelihood"}
_HELD_OUT = 0.2


class Chosen(NamedTuple):
    """The `model` before its `fit`. Among several, the `comparison` and its `verdict` in words."""

    model: sp.HMM
    fit: Any
    comparison: Any = None
    verdict: str = ""


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("fitting").add_argument
    add(
        "--fitter",
        choices=FITTERS,
        type=str.lower,
        default="em",
        help="nuts and svi are Bayesian (default: em)",
    )
    add("--restarts", type=at_least(1), metavar="N", help="how many starting values to try")
    add("--seed", type=at_least(0), default=0, metavar="N", help="default: 0")
    add(
        "--criterion",
        choices=_CRITERIA,
        type=str.lower,
        help="what chooses from a range of --states (default: bic)",
    )
    add(
        "--held-out",
        type=share,
        metavar="SHARE",
        help=f"the share of each sequence to hold out (default: {_HELD_OUT})",
    )


def check_flags(options: argparse.Namespace) -> None:
    for flag in ("--criterion", "--held-out"):
        if is_given(options, flag) and not is_range(options):
            raise ValueError(f"{flag} needs a range of states to choose from: --states 2-5.")
    if options.held_out is not None and options.criterion != "held-out":
        raise ValueError("--held-out needs --criterion held-out.")
    if options.restarts is not None and options.fitter not in _POINT_FITTERS:
        raise ValueError("--restarts needs --fitter em or gradient.")


def fitter_of(options: argparse.Namespace, name: str | None = None) -> Callable[..., Any]:
    restarts = {} if options.restarts is None else {"restarts": options.restarts}
    return partial(FITTERS[name or options.fitter], seed=options.seed, **restarts)


def best_fit(models: list[sp.HMM], data: sp.Sequences, options: argparse.Namespace) -> Chosen:
    """Several models are compared by point fits, and the best is then fitted to all the data."""
    if len(models) == 1:
        return Chosen(models[0], fitter_of(options)(models[0], data))
    criterion, is_point_fit = options.criterion or "bic", options.fitter in _POINT_FITTERS
    held_out = (options.held_out or _HELD_OUT) if criterion == "held-out" else None
    fitter = fitter_of(options, None if is_point_fit else "em")
    comparison = sp.checks.compare(models, data, held_out=held_out, fitter=fitter)
    table = comparison.to_frame()
    count = (-table["held_out"] if held_out else table[criterion]).idxmin()
    if count == table.index[-1]:
        warn(f"The best model has the most states that were tried. One with over {count} may win.")
    model = models[table.index.get_loc(count)]
    is_final = is_point_fit and held_out is None
    fit = comparison.fits[count] if is_final else fitter_of(options)(model, data)
    return Chosen(
        model, fit, comparison, f"{_CRITERIA[criterion]} chooses {counted(count, 'state')}"
    )
