"""What the parsers of flags share: names, lists and pairs, and the refusal of useless flags."""

import argparse
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from seqppl.data._choice import design_of
from seqppl.data.formulas._parsing import is_formula
from seqppl.runtime._arguments import listing

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,14})(\.0+)?")


def attribute_of(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def value_of(options: argparse.Namespace, flag: str) -> Any:
    return getattr(options, attribute_of(flag), None)


def is_given(options: argparse.Namespace, flag: str) -> bool:
    value = value_of(options, flag)
    return value is not None and value is not False


def refuse_unmet_needs(options: argparse.Namespace, needs: Mapping[str, str]) -> None:
    """Each flag in `needs` does nothing without another, or without one of "--a or --b"."""
    for flag, needed in needs.items():
        if is_given(options, flag) and not any(is_given(options, x) for x in needed.split(" or ")):
            raise ValueError(f"{flag} needs {needed}.")


def refuse_conflicts(options: argparse.Namespace, conflicts: Mapping[str, str]) -> None:
    """Each flag in `conflicts` excludes the others that are listed for it, between spaces."""
    for flag, others in conflicts.items():
        for other in others.split():
            if is_given(options, flag) and is_given(options, other):
                raise ValueError(f"{flag} cannot be combined with {other}.")


@contextmanager
def blamed_on(flags: str) -> Iterator[None]:
    """The library's refusal of an argument, under the name of the flags that gave it."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{flags}: {error}") from None


def at_least(least: int) -> Callable[[str], int]:
    """The type of a flag that takes a whole number."""

    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
        return int(text)

    return whole_number


def share(text: str) -> float:
    """The type of a flag that takes a probability."""
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 0 and 1")
    return float(text)


def symbol(cell: Any) -> Hashable:
    """A state's or a category's name, which is the same in a flag and in any file.

    A whole number is an int, even as 2.0, which is how pandas writes one in a column with gaps.
    """
    whole = _WHOLE.fullmatch(text := str(cell))
    return int(whole[1]) if whole else text


def words(text: str) -> list[str]:
    """The parts of a list with commas."""
    found = [word.strip() for word in text.split(",")]
    if "" in found:
        raise ValueError(f"{text!r} has an empty entry.")
    return found


def state_named(flag: str, text: str, states: Sequence[Hashable]) -> Hashable:
    by_name = {symbol(state): state for state in states}
    if (name := symbol(text.strip())) not in by_name:
        raise ValueError(f"{flag} must be one of the states: {listing(states)}. Got {text!r}.")
    return by_name[name]


def state_pairs(flag: str, text: str, states: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The positions of the states in a list such as "well:ill,ill:dead"."""
    pairs = [pair.split(":") for pair in text.split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"{flag} must list pairs of states such as 0:1,1:2, got {text!r}.")

    def position(name: str) -> int:
        return states.index(state_named(f"Each name in {flag}", name, states))

    return [(position(first), position(second)) for first, second in pairs]


def chosen_inputs(text: str | None) -> Any:
    """A formula or a list of columns, as the library takes it. False stands for none."""
    if text is None:
        return False
    return text if is_formula(text) else words(text)


def input_columns(flag: str, text: str | None) -> list[str]:
    """The columns that a formula or a list reads."""
    with blamed_on(flag):
        columns = list(map(str, design_of("It", chosen_inputs(text)).variables))
    if text is not None and not columns:
        raise ValueError(f"{flag} names no column, got {text!r}.")
    return columns
