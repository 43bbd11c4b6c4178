"""The flags that describe the states and their transitions, and the models that they make."""

import argparse
from typing import Any

import numpy as np

from seqppl import emissions, transitions
from seqppl.cli._emission import emission_of
from seqppl.cli._families import Settings
from seqppl.cli._flags import (
    at_least,
    blamed_on,
    chosen_inputs,
    input_columns,
    is_given,
    refuse_conflicts,
    refuse_unmet_needs,
    state_named,
    state_pairs,
    value_of,
)
from seqppl.cli._states import Names, candidates, is_range
from seqppl.data._sequences import Sequences
from seqppl.models._hmm import HMM
from seqppl.models._hsmm import HSMM
from seqppl.models._iohmm import IOHMM

DURATIONS = {
    "poisson": emissions.Poisson,
    "negative-binomial": emissions.NegativeBinomial,
    "categorical": emissions.Categorical,
}
_LEFT_TO_RIGHT = "left-to-right"
_INPUT_FLAGS = "--transition-inputs", "--initial-inputs", "--duration-inputs"
_NEEDS = {
    "--continuous": "--time",
    "--unit": "--continuous",
    "--exact": "--continuous",
    "--whole-histories": "--continuous",
    "--longest": "--durations",
    "--duration-inputs": "--durations",
}
_CONFLICTS = {
    "--continuous": "--durations --order --sticky --autoregressive --drifting",
    "--durations": "--order --sticky --stationary --hamilton",
    "--order": "--transition-inputs",
    "--stationary": "--start --initial-inputs --exact",
    "--start": "--initial-inputs",
    "--exact": "--whole-histories",
}
_FLAGS_THAT_NAME_STATES = "--labels --start --exact --silent --costs --change"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("states and transitions").add_argument
    add(
        "--states",
        metavar="K",
        help="a count, names from low to high such as calm,active, or a range to choose from "
        "such as 2-5 (default: those that the labels name, or else 2)",
    )
    add(
        "--allowed",
        metavar="PAIRS",
        help=f"the only FROM:TO changes of state, such as well:ill,ill:dead; or {_LEFT_TO_RIGHT}",
    )
    add("--start", metavar="STATE", help="every sequence starts in STATE")
    add("--stationary", action="store_true", help="start in the stationary distribution")
    add("--transition-inputs", metavar="INPUTS", help="the inputs that drive the transitions")
    add("--initial-inputs", metavar="INPUTS", help="the inputs that drive the first state")
    add("--sticky", type=at_least(1), metavar="N", help="a prior of N more steps in each state")
    add("--order", type=at_least(2), metavar="N", help="a state depends on the N before it")
    add = parser.add_argument_group("durations (default: geometric)").add_argument
    add(
        "--durations",
        choices=DURATIONS,
        type=str.lower,
        metavar="FAMILY",
        help=f"how long a state lasts: {', '.join(DURATIONS)}",
    )
    add("--duration-inputs", metavar="INPUTS", help="the inputs that drive the durations")
    add("--longest", type=at_least(2), metavar="N", help="the longest duration that is exact")
    add = parser.add_argument_group("continuous time").add_argument
    add("--continuous", action="store_true", help="read each row at its own time, and fit rates")
    add("--unit", help="if the times are dates, what the rates are per: day, week, year, 6h")
    add("--exact", metavar="STATES", help="absorbing states whose entry is timed exactly")
    add("--whole-histories", action="store_true", help="every change has a row at its exact time")


def check_flags(options: argparse.Namespace, settings: Settings) -> None:
    refuse_unmet_needs(options, _NEEDS)
    refuse_conflicts(options, _CONFLICTS)
    if options.durations == "categorical" and options.duration_inputs is not None:
        raise ValueError("--duration-inputs needs --durations poisson or negative-binomial.")
    if options.allowed == _LEFT_TO_RIGHT and options.stationary:
        raise ValueError(f"--stationary cannot be combined with --allowed {_LEFT_TO_RIGHT}.")
    naming = [flag for flag in _FLAGS_THAT_NAME_STATES.split() if is_given(options, flag)]
    naming += ["--allowed"] * (options.allowed not in (None, _LEFT_TO_RIGHT))
    naming += [f"--family {x.family}" for x in settings.values() if x.family == "observed"]
    if naming and is_range(options):
        raise ValueError(
            f"{naming[0]} is for one set of states, and --states {options.states} is a range. "
            "Choose the number of states first."
        )


def chain_inputs(options: argparse.Namespace) -> list[str]:
    """The columns that the start, the transitions and the durations read."""
    return [x for flag in _INPUT_FLAGS for x in input_columns(flag, value_of(options, flag))]


def models_of(options: argparse.Namespace, settings: Settings, data: Sequences) -> list[HMM]:
    """One model, or one for each number of states in a range."""
    families = [own.family for own in settings.values()]
    state_column = families.index("observed") if "observed" in families else None
    if options.continuous:
        _require_unit(options, data)
    return [
        _model(options, states, emission_of(options, settings, states, recorded))
        for states, recorded in candidates(options.states, data, state_column)
    ]


def _model(options: argparse.Namespace, states: Names, emission: emissions.Emission) -> HMM:
    inputs, allowed = chosen_inputs(options.transition_inputs), _allowed(options, states)
    initial = _initial(options, states)
    if len(states) == 1:
        for flag in ("--durations", "--transition-inputs", "--initial-inputs"):
            if is_given(options, flag):
                raise ValueError(f"{flag} needs at least two states. Raise --states.")
    if options.continuous:
        exact = options.whole_histories or _exact(options, states)
        rates = transitions.Continuous(
            inputs=inputs, allowed=allowed, exact=exact, unit=options.unit
        )
        return HMM(states, emission, initial=initial, transition=rates)
    if options.durations:
        if inputs and len(states) < 3:
            raise ValueError(
                "With --durations, --transition-inputs choose the next state, and two states leave "
                "no choice. For inputs on how long a state lasts, give --duration-inputs."
            )
        duration: Any = DURATIONS[options.durations]()
        if options.duration_inputs is not None:
            duration = emissions.Regression(duration, chosen_inputs(options.duration_inputs))
        chain = {"initial": initial, "allowed": allowed, "transition_inputs": inputs}
        return HSMM(states, emission, duration, longest=options.longest, **chain)
    chain = {"initial": initial, "allowed": allowed, "sticky": options.sticky or 0}
    if inputs:
        return IOHMM(states, emission, transition_inputs=inputs, **chain)
    return HMM(states, emission, order=options.order or 1, **chain)


def _initial(options: argparse.Namespace, states: Names) -> Any:
    if options.start is not None:
        return np.eye(len(states))[states.index(state_named("--start", options.start, states))]
    if options.initial_inputs is not None:
        return transitions.Initial(inputs=chosen_inputs(options.initial_inputs))
    return "stationary" if options.stationary else None


def _allowed(options: argparse.Namespace, states: Names) -> Any:
    """Staying is always allowed."""
    if options.allowed in (None, _LEFT_TO_RIGHT):
        return options.allowed and "left_to_right"
    allowed = np.eye(len(states), dtype=bool)
    for source, target in state_pairs("--allowed", options.allowed, states):
        if source != target and states[source] in _exact(options, states):
            raise ValueError(
                f"--allowed leads out of {states[source]!r}, but a state in --exact is never left."
            )
        allowed[source, target] = True
    return allowed


def _exact(options: argparse.Namespace, states: Names) -> list[Any]:
    names = [] if options.exact is None else options.exact.split(",")
    return [state_named("--exact", name, states) for name in names]


def _require_unit(options: argparse.Namespace, data: Sequences) -> None:
    """Only the times show whether they need one."""
    if options.unit is None and data._times is not None and data._times.dtype.kind not in "iuf":
        raise ValueError(
            f"The times in {options.time!r} are dates, so --continuous needs --unit, such as "
            "--unit day or --unit year, to say what the rates are per."
        )
    with blamed_on("--unit"):
        data.elapsed(transitions.Continuous(unit=options.unit).unit)
