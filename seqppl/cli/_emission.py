"""The emission that the flags describe."""

import argparse
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from seqppl import emissions
from seqppl.cli._families import FAMILIES, Settings
from seqppl.cli._flags import blamed_on, chosen_inputs, state_named, state_pairs, symbol, words
from seqppl.emissions import Emission

_OF_A_REGRESSION = ("intercept", "weight")
_FIRST_ERROR = 0.1  # Where the probability of each misreading starts.


def emission_of(
    options: argparse.Namespace,
    settings: Settings,
    states: Sequence[Hashable],
    recorded: Sequence[Hashable],
) -> Emission:
    """`recorded` is what a column of observed states calls each of the `states`."""
    parts = {}
    for columns in _groups(settings):
        own = settings[columns[0]]
        if own.family != "observed":
            parts[columns] = _wrapped(own, len(columns), options.hamilton)
        elif options.misread is None:
            parts[columns] = emissions.Observed(recorded)
        else:
            parts[columns] = _misread(options.misread, states, recorded)
    if len(parts) == 1:
        (emission,) = parts.values()
    elif options.hamilton:
        raise ValueError("--hamilton needs the same flags for every observed column.")
    else:
        emission = emissions.PerColumn(parts)
    return _silenced(emission, options.silent, states) if options.silent else emission


def _groups(settings: Settings) -> list[tuple[Any, ...]]:
    """The columns that share an emission: all if they are alike, and else those that are joint."""
    first, *others = settings.values()
    if all(own == first for own in others) and FAMILIES[first.family].columns != "each":
        return [tuple(settings)]
    groups = (
        tuple(x for x in settings if settings[x] == own)
        if FAMILIES[own.family].columns == "joint"
        else (column,)
        for column, own in settings.items()
    )
    return list(dict.fromkeys(groups))


def _wrapped(own: argparse.Namespace, channels: int, hamilton: bool) -> Emission:
    """The family, within the wrappers that its flags ask for."""
    with blamed_on("--tied"):
        tied = [] if own.tied is None else words(own.tied)
    is_regression = own.emission_inputs is not None or own.autoregressive is not None
    slopes = [name for name in tied if is_regression and name in _OF_A_REGRESSION]
    family = _family(own, [name for name in tied if name not in slopes], channels)
    inputs = chosen_inputs(own.emission_inputs)
    if own.autoregressive is not None:
        # Hamilton's model shares its scale and weights, unless --tied says what is shared.
        family = type(family)(tied=True) if hamilton and not tied else family
        form = "hamilton" if hamilton else "intercept"
        order = _whole_number("--autoregressive", own.autoregressive, 1)
        with blamed_on("--autoregressive"):
            shared = slopes if tied else None
            return emissions.Autoregressive(order, family, inputs, form=form, tied=shared)
    if own.drifting:
        # By default only the means tell the states apart, as in the library.
        return emissions.Drifting(None if own.family == "gaussian" and not tied else family)
    emission: Emission = family
    if own.emission_inputs is not None:
        with blamed_on("--emission-inputs"):
            emission = emissions.Regression(family, inputs, tied=slopes)
    elif own.mixture is not None:
        emission = emissions.Mixture(family, _whole_number("--mixture", own.mixture, 2))
    if own.lower_limit is None and own.upper_limit is None:
        return emission
    lower, upper = (
        _number("--lower-limit", own.lower_limit),
        _number("--upper-limit", own.upper_limit),
    )
    with blamed_on("--lower-limit or --upper-limit"):
        return emissions.Censored(emission, lower, upper)


def _family(own: argparse.Namespace, tied: list[str], channels: int) -> emissions.Family:
    if own.family == "multinomial" and channels < 2:
        raise ValueError("--family multinomial needs a column of counts for each of its outcomes.")
    arguments: dict[str, Any] = {}
    if own.trials is not None:
        is_count = own.trials.isdecimal()
        arguments["trials"] = _whole_number("--trials", own.trials, 1) if is_count else own.trials
    if own.levels is not None:
        with blamed_on("--levels"):
            arguments["levels"] = [symbol(x) for x in words(own.levels)]
            emissions.Ordinal(**arguments)  # Too few levels are no fault of --tied.
    zero = [name for name in tied if own.zero_inflated and name == "zero"]
    with blamed_on("--tied"):
        family = FAMILIES[own.family].family(tied=[x for x in tied if x not in zero], **arguments)
    return emissions.ZeroInflated(family, tied=zero) if own.zero_inflated else family


def _misread(text: str, states: Sequence[Hashable], recorded: Sequence[Hashable]) -> Emission:
    """A probability that starts at 0 stays 0, so only the listed errors are fitted."""
    possible = np.zeros((len(states), len(states)), bool)
    for true, read in state_pairs("--misread", text, states):
        if true == read:
            raise ValueError(f"--misread pairs the state {states[true]!r} with itself.")
        possible[true, read] = True
    errors = possible * min(_FIRST_ERROR, 1 / (2 * possible.sum(1).max()))
    return emissions.Categorical(errors + np.diag(1 - errors.sum(1)), symbols=tuple(recorded))


def _silenced(emission: Emission, given: list[str], states: Sequence[Hashable]) -> Emission:
    marks = {}
    for text in given:
        name, equals, mark = text.rpartition("=")
        if not equals:
            raise ValueError(f"--silent must be STATE=X, such as dead=999, got {text!r}.")
        marks[state_named("--silent", name, states)] = _number("The X of --silent", mark)
    with blamed_on("--silent"):
        return emissions.Silent(emission, marks)


def _whole_number(flag: str, text: str, least: int) -> int:
    if not text.isdecimal() or int(text) < least:
        raise ValueError(f"{flag} must be a whole number from {least} up, got {text!r}.")
    return int(text)


def _number(flag: str, text: str | None) -> float | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        raise ValueError(f"{flag} must be a number such as 0.5, got {text!r}.") from None
