"""The sequences that the flags describe."""

import argparse
from typing import Any

import pandas as pd

from seqppl import datasets
from seqppl._arguments import listing, warn
from seqppl.data._csv import MISSING, numbers_from, read_table
from seqppl.data._frames import select
from seqppl.data._sequences import Sequences
from seqppl.data._times import read_formatted


def read(options: argparse.Namespace, family: str) -> Sequences:
    observe, time, by = options.observe, options.time, options.by
    if family == "categorical" and len(observe or ()) > 1:
        raise ValueError("--family categorical takes one --observe column.")
    if options.file is None:
        frame, observe, time = datasets.earthquakes(), observe or ["count"], time or "year"
    else:
        frame, observe = _file(options, family)
    if options.time_format:
        if time is None:
            raise ValueError("--time-format needs --time COLUMN.")
        select(frame, time, "--time")
        frame[time] = read_formatted(frame[time], options.time_format)
    return Sequences.from_frame(frame, observations=observe, by=by, time=time, gaps=options.gaps)


def _file(options: argparse.Namespace, family: str) -> tuple[pd.DataFrame, list[str]]:
    time, by, decimal = options.time, options.by or [], options.decimal
    keys = [*by, *filter(None, [time])]
    frame, separator = read_table(
        options.file, options.encoding, [*(options.observe or ()), *keys], decimal
    )
    blank = frame.isna().all(axis=1)
    if blank.any() and time is None:
        warn(f"Line {blank.idxmax()} is blank, and was skipped. For a missing step, write NA.")
    frame = frame[~blank].copy()
    select(frame, options.by, "--by")
    select(frame, time, "--time")
    observe = options.observe or _only_column(frame, [*keys, ""])
    select(frame, observe, "--observe")
    for name in by:
        warn_of_lookalikes(frame[name])
    if time and not options.time_format and has_number_commas(frame[time]):
        frame[time] = numbers_from(frame[time], decimal, separator)
    for name in observe:
        column, text = frame[name], family == "categorical"
        frame[name] = _symbols(column) if text else numbers_from(column, decimal, separator)
    return frame, observe


def _only_column(frame: pd.DataFrame, taken: list[Any]) -> list[str]:
    left = [name for name in frame.columns if name not in taken]
    if pd.to_numeric(pd.Series(left), errors="coerce").notna().all() and left:
        raise ValueError(f"The first line holds {left[0]}, not a name. Add a header above it.")
    if len(left) != 1:
        raise ValueError(f"Say which column to model with --observe: {listing(frame.columns)}.")
    return left


def has_number_commas(column: pd.Series) -> bool:
    text = column.dropna().astype(str)
    return bool(text.str.contains(",").any() and text.str.fullmatch(r"[+-]?[\d.,]+").all())


def warn_of_lookalikes(column: pd.Series) -> None:
    ids = column.dropna().drop_duplicates().astype(str)
    keys = ids.str.normalize("NFKC").str.casefold().str.rstrip(".")
    for row in keys.index[keys.duplicated()][:1]:
        first = (keys == keys[row]).idxmax()
        warn(
            f"The ids {ids[first]!r} (row {first}) and {ids[row]!r} (row {row}) in column "
            f"{column.name!r} are spelled differently, and so are different sequences."
        )


def _symbols(column: pd.Series) -> pd.Series:
    """Whole numbers, if that is all they are, so that 10 sorts after 9."""
    known = column.mask(column.isin(MISSING))
    if known.dropna().astype(str).str.fullmatch(r"0|-?[1-9]\d{0,14}").all():
        return pd.to_numeric(known)
    return known.mask(column == "None", "None")  # Among words, it is one: None, Mild, Severe.
