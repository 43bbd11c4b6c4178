"""The families by their names in the command, and the flags that describe the emission."""

import argparse
import re
from typing import Any, NamedTuple

from seqppl import emissions
from seqppl.cli._flags import (
    attribute_of,
    input_columns,
    refuse_conflicts,
    refuse_unmet_needs,
    value_of,
)
from seqppl.runtime._arguments import listing


class Kind(NamedTuple):
    """A family's class. `symbols` says that its cells are names, and not numbers.

    Several columns are "independent" channels of one emission, or are "joint" in one distribution,
    or need an emission "each". `takes` lists the flags that only some families take.
    """

    family: Any
    columns: str = "independent"
    symbols: bool = False
    takes: str = ""


_ZEROS_AND_LIMITS = "--zero-inflated --lower-limit --upper-limit"
_ALL_WRAPPERS = f"--autoregressive --drifting {_ZEROS_AND_LIMITS}"

FAMILIES = {
    "gaussian": Kind(emissions.Gaussian, takes=_ALL_WRAPPERS),
    "multivariate": Kind(emissions.MultivariateGaussian, "joint", takes="--autoregressive"),
    "student-t": Kind(emissions.StudentT, takes=_ALL_WRAPPERS),
    "log-normal": Kind(emissions.LogNormal, takes=_ZEROS_AND_LIMITS),
    "gamma": Kind(emissions.Gamma, takes=_ZEROS_AND_LIMITS),
    "weibull": Kind(emissions.Weibull, takes=_ZEROS_AND_LIMITS),
    "exponential": Kind(emissions.Exponential, takes=_ZEROS_AND_LIMITS),
    "beta": Kind(emissions.Beta, takes=_ZEROS_AND_LIMITS),
    "von-mises": Kind(emissions.VonMises),
    "wrapped-cauchy": Kind(emissions.WrappedCauchy),
    "poisson": Kind(emissions.Poisson, takes=_ZEROS_AND_LIMITS),
    "negative-binomial": Kind(emissions.NegativeBinomial, takes=_ZEROS_AND_LIMITS),
    "bernoulli": Kind(emissions.Bernoulli),
    "binomial": Kind(emissions.Binomial, takes=f"--trials {_ZEROS_AND_LIMITS}"),
    "multinomial": Kind(emissions.Multinomial, "joint", takes="--trials"),
    "categorical": Kind(emissions.Categorical, "each", symbols=True),
    "ordinal": Kind(emissions.Ordinal, "each", takes="--levels"),
    "observed": Kind(emissions.Observed, "each", symbols=True),
}

# Each of these flags may begin with COLUMN=. Those with no metavar take only the column.
_SETTINGS = {
    "--trials": ("N", "for binomial or multinomial: a number, or the column that holds it"),
    "--levels": ("NAMES", "for ordinal: the levels from low to high, such as none,mild,bad"),
    "--tied": ("FIELDS", "the parameters that all states share, such as scale or weight"),
    "--emission-inputs": ("INPUTS", "predict the family's mean from inputs"),
    "--autoregressive": ("ORDER", "regress each reading on so many before it"),
    "--mixture": ("N", "each state is a mixture of N copies of the family"),
    "--zero-inflated": (None, "add a probability of exactly 0"),
    "--drifting": (None, "let the level wander within a state"),
    "--lower-limit": ("X", "a reading at or below X is known only to be no higher"),
    "--upper-limit": ("X", "a reading at or above X is known only to be no lower"),
}
_FOR_SOME_FAMILIES = {flag for kind in FAMILIES.values() for flag in kind.takes.split()}
_CONFLICTS = {
    "--mixture": "--emission-inputs --autoregressive --drifting",
    "--drifting": "--emission-inputs --autoregressive --zero-inflated --lower-limit --upper-limit",
    "--autoregressive": "--zero-inflated --lower-limit --upper-limit",
}

Settings = dict[str | None, argparse.Namespace]
"""The emission's flags for each observed column. None stands for the file's only column."""


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "what each state emits",
        "With COLUMN, a flag is for that column alone, and may be repeated.\n"
        "INPUTS are columns such as heat,wind, or a formula: '~ heat + log(wind)'.",
    ).add_argument
    add(
        "--family",
        action="append",
        type=_family,
        metavar="[COLUMN=]NAME",
        help=f"one of {', '.join(FAMILIES)} (default: gaussian)",
    )
    for flag, (metavar, meaning) in _SETTINGS.items():
        if metavar is None:
            add(flag, action="append", nargs="?", const="", metavar="COLUMN", help=meaning)
        else:
            add(flag, action="append", metavar=f"[COLUMN=]{metavar}", help=meaning)
    add("--hamilton", action="store_true", help="centre each lag on its own state's mean")
    add(
        "--misread",
        metavar="PAIRS",
        help="for observed: each TRUE:RECORDED error that can happen, such as 1:2,2:1",
    )
    add(
        "--silent",
        action="append",
        metavar="STATE=X",
        help="STATE emits nothing, and the number X marks it, such as dead=999",
    )


def _family(text: str) -> tuple[str | None, str]:
    column, _, name = text.rpartition("=")
    if (name := name.strip().lower()) not in FAMILIES:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(FAMILIES)}")
    return column.strip() or None, name


def settings_of(options: argparse.Namespace, default: str = "gaussian") -> Settings:
    """A column is observed if --observe or --family names it."""
    families = _once_each("--family", options.family or [])
    observe = options.observe or []
    if len(set(observe)) < len(observe):
        raise ValueError(f"--observe names a column twice: {listing(observe)}.")
    named = [*observe, *(x for x in families if x and x not in observe)]
    given = {"--family": {None: default} | families}
    for flag in _SETTINGS:
        pairs = [_column_and_value(flag, x, named) for x in value_of(options, flag) or []]
        given[flag] = _once_each(flag, pairs)
    settings: Settings = {}
    for column in named or [None]:
        values = {attribute_of(flag): x.get(column, x.get(None)) for flag, x in given.items()}
        settings[column] = own = argparse.Namespace(**values)
        _refuse_what_the_family_lacks(own, column)
        refuse_conflicts(own, _CONFLICTS)
    _refuse_for_all_columns(options, settings)
    return settings


def holds_symbols(own: argparse.Namespace) -> bool:
    return FAMILIES[own.family].symbols or own.levels is not None


def emission_inputs(settings: Settings) -> list[str]:
    """The columns that the emission reads as inputs."""
    columns = []
    for own in settings.values():
        columns += input_columns("--emission-inputs", own.emission_inputs)
        if own.trials is not None and not own.trials.isdecimal():
            columns.append(own.trials)
    return columns


def _once_each(flag: str, pairs: list[tuple[str | None, Any]]) -> dict[str | None, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"{flag} is given twice for one column. Give each its own, by its name.")
    return dict(pairs)


def _column_and_value(flag: str, text: str, named: list[str]) -> tuple[str | None, Any]:
    column: str | None
    value: Any
    if _SETTINGS[flag][0] is None:
        column, value = text or None, True
    else:
        column = next((x for x in named if text.startswith(f"{x}=")), None)
        if column is None and (other := re.match(r"(\w[^~=,]*)=", text)):
            column = other[1]
        value = text if column is None else text.removeprefix(f"{column}=").strip()
    if column is not None and column not in named:
        raise ValueError(
            f"{flag} is for the column {column!r}, which neither --observe nor --family names. "
            "If that is the file, put it before the flags."
        )
    return column, value


def _refuse_what_the_family_lacks(own: argparse.Namespace, column: str | None) -> None:
    kind, where = FAMILIES[own.family], f" of column {column!r}" if column else ""
    for flag in (x for x in _SETTINGS if value_of(own, x) is not None):
        if own.family == "observed":
            raise ValueError(f"{flag} does nothing for observed states, which have no parameters.")
        if flag in _FOR_SOME_FAMILIES and flag not in kind.takes.split():
            takers = [name for name, other in FAMILIES.items() if flag in other.takes.split()]
            raise ValueError(
                f"{flag} is not for the family {own.family}{where}. It is for {', '.join(takers)}."
            )
    if own.family == "binomial" and own.trials is None:
        raise ValueError("--family binomial needs --trials, a number or the column that holds it.")


def _refuse_for_all_columns(options: argparse.Namespace, settings: Settings) -> None:
    refuse_unmet_needs(options, {"--hamilton": "--autoregressive"})
    refuse_conflicts(
        options,
        {
            "--hamilton": "--emission-inputs",
            "--silent": "--autoregressive --drifting --lower-limit --upper-limit",
        },
    )
    observed = [own.family for own in settings.values()].count("observed")
    if observed > 1:
        raise ValueError("--family observed is for the one column that holds the state.")
    if options.misread is not None and not observed:
        raise ValueError("--misread needs --family observed.")
    if observed and options.labels and options.misread is None:
        raise ValueError("--labels adds nothing to --family observed, whose column is the state.")
