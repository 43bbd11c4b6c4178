"""The flags that say which column is which, and the sequences that they describe."""

import argparse
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from seqppl import datasets
from seqppl.cli._files import open_table
from seqppl.cli._flags import blamed_on, is_given, symbol, words
from seqppl.cli._options import _spelling
from seqppl.data._arguments import as_steps, at_own_times
from seqppl.data._chronology import only_dates, ranks_within
from seqppl.data._frames import order, select
from seqppl.data._sequences import Sequences
from seqppl.data._times import read_formatted
from seqppl.data.tables._table import Table
from seqppl.runtime._arguments import listing

_ADVICE = "Correct it or, for symbols, give --family categorical, or ordinal with --levels."
_INPUT_ADVICE = "Correct it or, for a column of categories, make each a word."
_NUMERAL = r"\W{0,2}[0-9][0-9.,]*([eE][+-]?[0-9]+)? ?\W?"
_NONE = "None"  # A symbol among words, as in None, Mild, Severe, and missing among numbers.
_MOST_CODES = 12  # More different numbers than this, among words, are measurements.


@dataclass(frozen=True)
class Columns:
    """What a model reads from a file. The flags name the ids, the time and the labels.

    `observed` has None for a column of numbers, and for one of symbols those that are known. Its
    key None stands for the only column that has no other role. `inputs` has True for a column of
    categories, False for one of numbers, and None where the cells decide. `channels` are the
    model's names for the observed columns, if these differ. The symbols of the columns
    `as_written` keep their spelling. A `model_name` is for messages.
    """

    observed: Mapping[Any, Sequence[Hashable] | None]
    inputs: Mapping[str, bool | None] = field(default_factory=dict)
    states: Sequence[Hashable] = ()
    reads_time: bool = False
    channels: Sequence[Hashable] = ()
    optional_labels: bool = False
    model_name: str = ""
    as_written: Container[Any] = ()


def add_flags(add: Any) -> None:
    add("--observe", action="append", metavar="COLUMN", help="what to model; repeat it for more")
    add("--by", action="append", metavar="COLUMN", help="the id that tells sequences apart")
    add(
        "--time",
        metavar="COLUMN",
        help="what orders the rows (default: the one column of dates, or else their order)",
    )
    add(
        "--gaps",
        choices=["fill", "ignore"],
        help="whether a skipped time is a missing step (default: fill)",
    )
    add("--labels", metavar="COLUMN", help="the true state, in some rows or in all")
    add(
        "--set",
        action="append",
        metavar="NAME=STATES",
        help="a label or observed state that means one of several, such as alive=1,2,3",
    )
    add(
        "--fill-inputs",
        choices=["previous", "interpolate"],
        help="how to fill a missing input (default: it is an error)",
    )
    _spelling(add)


def check_flags(options: argparse.Namespace, columns: Columns) -> None:
    if options.time_format and not options.time:
        raise ValueError("--time-format needs --time COLUMN.")
    if options.gaps == "fill" and columns.reads_time:
        raise ValueError("--gaps fill needs a model that is not --continuous.")
    if is_given(options, "--fill-inputs") and not columns.inputs:
        raise ValueError("--fill-inputs does nothing, since the model reads no inputs.")
    if options.labels and options.labels in [*columns.observed, *columns.inputs]:
        raise ValueError(
            f"The column {options.labels!r} cannot be both the --labels and what the model reads. "
            "For a plain Markov chain, observe it with --family observed."
        )


def read(options: argparse.Namespace, columns: Columns) -> Sequences:
    """Without a file, it reads the earthquakes."""
    by, time = options.by or None, options.time or None
    if options.file is None:
        frame, observe = datasets.earthquakes(), list(columns.observed)
        select(frame, time, "--time")
        if options.time_format:
            frame[time] = read_formatted(frame[time], options.time_format)
    else:
        frame, observe = _file(options, columns)
    if columns.channels:
        frame = frame.drop(columns=[x for x in columns.channels if x in frame and x not in observe])
        frame = frame.rename(columns=dict(zip(observe, columns.channels, strict=True)))
        observe = list(columns.channels)
    labels = options.labels or None
    if columns.optional_labels and (labels not in frame or frame[labels].isna().all()):
        labels = None
    roles: dict[str, Any] = {
        "observations": observe,
        "inputs": list(columns.inputs) or None,
        "labels": labels,
    }
    roles |= {"by": by, "fill_inputs": options.fill_inputs}
    if options.set and (labels or not options.labels):
        observed = [x for known in columns.observed.values() for x in known or ()]
        states = columns.states if labels else observed
        roles["sets"] = dict(_named_set(text, states) for text in options.set)
    if time is None:
        used = [*observe, *columns.inputs, *filter(None, [labels])]
        data = Sequences.from_frame(_by_its_dates(frame, by or [], used), **roles)
        lines = frame.index[order(len(frame), select(frame, by, "--by"), None, False).source]
        return data._with(_rows=data._in_time(lines.to_numpy(object)))
    if columns.reads_time:
        return at_own_times(Sequences.from_frame(frame, time=time, gaps="ignore", **roles))
    return as_steps(Sequences.from_frame(frame, time=time, gaps=options.gaps or "fill", **roles))


def input_column(table: Table, name: str, is_categorical: bool | None) -> pd.Series:
    """A slip in a column of numbers must not turn each number into a category."""
    if is_categorical:
        text, is_known = table.text(name), table.symbols(name).notna()
        return text.where(is_known if is_known.any() else text == _NONE)
    if is_categorical is None and (symbols := table.symbols(name)).dtype.kind not in "iuf":
        counts = symbols.value_counts()
        numerals = counts[counts.index.astype(str).str.fullmatch(_NUMERAL)]
        if len(numerals) <= _MOST_CODES and numerals.sum() <= 0.9 * counts.sum():
            return table.column(name)
    return table.numbers(name, _INPUT_ADVICE)


def _by_its_dates(frame: pd.DataFrame, by: list[str], used: list[str]) -> pd.DataFrame:
    """The file's one column of dates as its index, if the rows are not in that order.

    Dates that repeat and go both ways, as in sites listed one after another, order nothing.
    """
    dates = only_dates(frame.drop(columns=[*by, *used]))
    sequences = [frame[x].to_numpy() for x in by] or np.zeros(len(frame))
    if dates is None or (ranks := ranks_within(dates, sequences)) is None:
        return frame
    rows = frame.set_axis(pd.to_timedelta(ranks))  # Only their order matters.
    own = rows.index.to_series().groupby(sequences)
    if own.is_monotonic_increasing.all():
        return frame
    one_way = own.is_monotonic_increasing | own.is_monotonic_decreasing
    return rows if (one_way | (own.nunique() == own.size())).all() else frame


def _file(options: argparse.Namespace, columns: Columns) -> tuple[pd.DataFrame, list[str]]:
    """The rows by their lines in the file, and the names of the observed columns."""
    time, by, labels = options.time or None, options.by or [], options.labels or None
    others = [*by, time, *columns.inputs]
    needed = [*columns.observed, *others, None if columns.optional_labels else labels]
    table = open_table(options.file, options, needed, optional=[labels])
    labels = None if columns.optional_labels and labels not in table.names else labels
    observed, as_written = dict(columns.observed), columns.as_written
    if None in observed:
        known = observed.pop(None)
        if (only := table.only_column([*others, labels], known is not None)) is None:
            raise ValueError(f"Say which column to model with --observe: {listing(table.names)}.")
        observed[only] = known
        as_written = [only] if None in as_written else []
    table.require(by, "--by")
    table.require(time, "--time")
    table.require(labels, "--labels")
    table.require(list(observed), columns.model_name or "--observe")
    table.require(list(columns.inputs), f"the inputs of {columns.model_name or 'the model'}")
    if time is None:
        table.warn_of_blank_lines()
        frame = table.written()  # A column of dates may order the rows.
    else:
        frame = table.times(time).to_frame()
    for name, is_categorical in columns.inputs.items():
        if name not in by:
            frame[name] = input_column(table, name, is_categorical)
    for name in by:
        frame[name] = table.ids(name)
    advice = f"{columns.model_name} reads numbers there." if columns.model_name else _ADVICE
    for name, known in observed.items():
        if known is None:
            frame[name] = table.numbers(name, advice)
        else:
            frame[name] = (
                table.symbols(name) if name in as_written else _symbols(table, name, known)
            )
    if labels is not None:
        frame[labels] = _symbols(table, labels, columns.states)
        if not columns.optional_labels and frame[labels].isna().all():
            raise ValueError(f"The column {labels!r} of --labels is empty.")
    return frame, list(observed)


def _symbols(table: Table, name: str, known: Sequence[Hashable]) -> pd.Series:
    """A cell means the same whatever else its column holds, so that two files agree."""
    column = table.symbols(name)
    if _NONE in known:
        column = column.astype(object).mask(table.text(name) == _NONE, _NONE)
    codes, cells = pd.factorize(column)
    found = np.array([*_meanings(cells, known), None], object)
    return pd.Series(found[codes], column.index, object).infer_objects()


def _meanings(cells: Iterable[Any], known: Sequence[Hashable]) -> list[Hashable]:
    """For each cell, the `known` symbol that has its spelling or its value, or else a new one."""
    by_text, by_value = {str(x): x for x in known}, {symbol(x): x for x in known}
    return [by_text.get(str(x), by_value.get(symbol(x), symbol(x))) for x in cells]


def _named_set(text: str, known: Sequence[Hashable]) -> tuple[Hashable, list[Hashable]]:
    name, equals, states = text.partition("=")
    if not equals:
        raise ValueError(f"--set must be NAME=STATES, such as alive=1,2,3, got {text!r}.")
    with blamed_on("--set"):
        return symbol(name.strip()), _meanings(words(states), known)
