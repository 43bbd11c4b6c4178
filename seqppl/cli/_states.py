"""The states: counted, named by the flag or by a column, or a range of counts to compare."""

import argparse
import re
from collections.abc import Hashable

from seqppl.cli._flags import symbol
from seqppl.data._labels import StateCells, label_cells
from seqppl.data._sequences import Sequences
from seqppl.runtime._arguments import counted, listing

Names = tuple[Hashable, ...]

_RANGE = re.compile(r"([0-9]+) *[-\N{EN DASH}] *([0-9]+)")


def parsed_states(text: str) -> range | Names:
    """The counts to fit, of which there may be one, or else the states' names."""
    if "," in text and "" not in (names := [name.strip() for name in text.split(",")]):
        return tuple(names)
    if text.strip().isdecimal():
        counts = range(int(text), int(text) + 1)
    elif (ends := _RANGE.fullmatch(text.strip())) and int(ends[1]) < int(ends[2]):
        counts = range(int(ends[1]), int(ends[2]) + 1)
    else:
        raise ValueError(
            "--states must be a count or names such as calm,active, or a range such as 2-5, "
            f"got {text!r}."
        )
    if counts[0] < 1:
        raise ValueError(f"--states must be at least 1, got {text}.")
    return counts


def is_range(options: argparse.Namespace) -> bool:
    asked = () if options.states is None else parsed_states(options.states)
    return isinstance(asked, range) and asked[0] < asked[-1]


def candidates(
    text: str | None, data: Sequences, state_column: int | None
) -> list[tuple[Names, Names]]:
    """For each model to fit, its states and what the data calls them.

    `state_column` is the place of the observed column that holds the state, if there is one.
    """
    is_named = state_column is not None or data._labels is not None
    cells = (
        label_cells(data) if state_column is None else StateCells.of(data.cells()[:, state_column])
    )
    found = tuple(map(symbol, cells.mentioned))
    column = "--labels" if state_column is None else "--family observed"
    if text is None and is_named:
        if len(found) < 2:
            raise ValueError(
                f"The column of {column} names {counted(len(found), 'state')}. Name them all "
                "with --states, such as --states ok,faulty."
            )
        _require_few_enough(found, data, column)
        _require_distinct(found, column)
        return [(found, found)]
    asked, steps = parsed_states("2" if text is None else text), int(data.lengths.sum())
    if (most := asked[-1] if isinstance(asked, range) else len(asked)) > steps:
        raise ValueError(f"{counted(steps, 'step')} cannot show {most:,} states. Lower --states.")
    if not isinstance(asked, range):
        if is_named:  # The names must equal the column's cells, among which 2 is a number.
            asked = tuple(map(symbol, asked))
        is_coded = len(found) == len(asked) and all(isinstance(x, int) for x in found)
        by_code = state_column is not None and is_coded and not set(found) & set(asked)
        return [(asked, found if by_code else asked)]
    if len(found) == most:
        return [(found, found)]
    if not set(found) <= set(range(most)):
        raise ValueError(
            f"--states is {most}, but the column of {column} names {listing(found)}. Leave "
            "--states out, or give it the names of all the states."
        )
    return [(tuple(range(count)),) * 2 for count in asked]


def _require_few_enough(found: Names, data: Sequences, column: str) -> None:
    """A column of measurements or of ids would give a state to almost every row."""
    if len(found) > max(20, data.lengths.sum() ** 0.5):
        raise ValueError(
            f"The column of {column} holds {len(found):,} different values, such as "
            f"{listing(found[:3])}. If each of them is a state, give --states {len(found)}."
        )


def _require_distinct(found: Names, column: str) -> None:
    """Names that were typed by hand may spell one state in two ways."""
    first: dict[str, Hashable] = {}
    for name in found:
        if (other := first.setdefault(str(name).casefold(), name)) != name:
            raise ValueError(
                f"The column of {column} has both {other!r} and {name!r}. Spell them alike or, if "
                "they are different states, name all the states with --states."
            )
