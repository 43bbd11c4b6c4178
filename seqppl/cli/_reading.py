"""The sequences that the flags describe."""

import argparse
from typing import Any

import numpy as np
import pandas as pd

from seqppl import datasets
from seqppl._arguments import listing, warn
from seqppl.data._csv import MISSING, numbers_from, read_table
from seqppl.data._frames import select
from seqppl.data._sequences import Sequences


def read(options: argparse.Namespace, family: str) -> Sequences:
    observe, time, by = options.observe, options.time, options.by
    if options.file is None:
        frame, observe, time = datasets.earthquakes(), observe or ["count"], time or "year"
    else:
        frame = read_table(
            options.file, options.encoding, [*(observe or ()), *(by or ()), *filter(None, [time])]
        )
        observe = observe or _only_column(frame, [*(by or ()), time, ""])
        for name, column in select(frame, observe, "--observe").items():  # type: ignore[union-attr]
            text = family == "categorical"
            frame[name] = _symbols(column) if text else numbers_from(column, options.decimal)
        if frame.shape[1] == 1 and (np.diff(frame.index) > 1).any():
            line = frame.index[np.diff(frame.index).argmax()] + 1
            warn(
                f"Line {line} is blank, and was skipped. If it is a missing value, write NA there."
            )
    if options.time_format:
        if time is None:
            raise ValueError("--time-format needs --time COLUMN.")
        select(frame, time, "--time")
        frame[time] = pd.to_datetime(frame[time], format=options.time_format)
    return Sequences.from_frame(frame, observations=observe, by=by, time=time, gaps=options.gaps)


def _only_column(frame: pd.DataFrame, taken: list[Any]) -> list[str]:
    left = [name for name in frame.columns if name not in taken]
    if len(left) != 1:
        raise ValueError(f"Say which column to model with --observe: {listing(frame.columns)}.")
    if pd.to_numeric(pd.Series(left), errors="coerce").notna().all():
        raise ValueError(f"The first line holds {left[0]}, not a name. Add a header above it.")
    return left


def _symbols(column: pd.Series) -> pd.Series:
    """Whole numbers, if that is all they are, so that 10 sorts after 9."""
    known = column.mask(column.isin(MISSING))
    whole = known.dropna().str.fullmatch(r"0|-?[1-9]\d{0,14}").all()
    return pd.to_numeric(known) if whole else column
