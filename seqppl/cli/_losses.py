"""The flags that say what a wrong decision costs."""

import argparse
from collections.abc import Hashable, Sequence

import numpy as np

from seqppl import losses
from seqppl.cli._flags import blamed_on, state_named
from seqppl.decisions._decision import Loss

CHOICES = "--hamming", "--costs", "--whole-sequence", "--change"


def add_flags(parser: argparse.ArgumentParser, default: str) -> None:
    group = parser.add_argument_group(f"decision (default: {default})")
    add = group.add_mutually_exclusive_group().add_argument
    add("--hamming", action="store_true", help="each wrong step costs 1")
    add(
        "--costs",
        metavar="MATRIX",
        help="a row per action and a column per true state, such as '0,5;1,0'",
    )
    add("--whole-sequence", action="store_true", help="any error costs 1: the most probable path")
    add("--change", metavar="STATE", help="decide when STATE is first entered")
    add = group.add_argument
    add(
        "--early",
        type=float,
        metavar="COST",
        help="with --change, the cost of each step too early (default: 1)",
    )
    add(
        "--late",
        type=float,
        metavar="COST",
        help="with --change, the cost of each step too late (default: 1)",
    )


def loss_of(options: argparse.Namespace, states: Sequence[Hashable]) -> Loss:
    if options.change is not None:
        state = state_named("--change", options.change, states)
        early, late = (1 if cost is None else cost for cost in (options.early, options.late))
        with blamed_on("--early or --late"):
            return losses.ChangeTime(state, early, late)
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
    further, actions = range(len(states), len(costs)), None
    if set(further) & set(states):  # States that are numbered from 1 have taken those numbers.
        actions = [*states, *(f"action {number}" for number in further)]
    with blamed_on("--costs"):
        loss = losses.CostMatrix(costs, actions=actions)
        loss._aligned(tuple(states))  # A wrong shape should not wait for the fit.
    return loss
