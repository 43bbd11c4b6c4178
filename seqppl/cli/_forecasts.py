"""The flags of a forecast, and the file of its future inputs."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import seqppl as sp
from seqppl.cli._files import open_table
from seqppl.cli._flags import blamed_on, refuse_unmet_needs, share
from seqppl.cli._reading import input_column
from seqppl.cli._results import MOST_SHOWN, listed
from seqppl.cli._saved import model_inputs
from seqppl.data._chronology import only_dates
from seqppl.data._times import read_times
from seqppl.prediction._forecast import steps_ahead
from seqppl.runtime._arguments import listing, warn

_COVERAGE = 0.9


class Plan(NamedTuple):
    """The `arguments` of `forecast`, and the `times` of its steps if only --future knows them."""

    arguments: dict[str, Any]
    times: pd.Series | None = None


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("forecast").add_argument
    add(
        "--forecast",
        metavar="STEPS",
        help="how many steps ahead; in continuous time also how long after, such as 0.5,1,5",
    )
    add("--future", type=Path, metavar="FILE", help="a table of the inputs of the steps ahead")
    add(
        "--coverage",
        type=share,
        metavar="SHARE",
        help=f"the probability that the interval holds (default: {_COVERAGE})",
    )


def is_asked(options: argparse.Namespace) -> bool:
    return options.forecast is not None or options.future is not None


def check_flags(options: argparse.Namespace) -> None:
    refuse_unmet_needs(options, {"--coverage": "--forecast or --future"})


def plan_of(options: argparse.Namespace, model: sp.HMM, data: sp.Sequences) -> Plan | None:
    """The forecast that the flags ask for. It is checked now, so that no fit is wasted."""
    if not is_asked(options):
        return None
    model = model.matched_to(data)
    arguments = _horizon(options.forecast, model.reads_time)
    frame, inputs = None, model_inputs(model, after_start=True)
    if options.future is not None:
        if not inputs and not model.reads_time:
            raise ValueError("--future does nothing, since the steps ahead need no inputs.")
        if model.reads_time and options.forecast is not None:
            raise ValueError("In continuous time, --future gives the times. Leave --forecast out.")
        with blamed_on("--future"):
            frame = _read_future(options, inputs, model.reads_time)
            _require_every_sequence(frame, data)
        arguments["inputs"] = frame if inputs else None
        if model.reads_time:
            has_ids = set(options.by or ()) <= set(frame)
            arguments["at"] = frame if has_ids else frame[options.time]
    elif inputs and not model.reads_time:
        raise ValueError(
            f"The model reads {listing(inputs)}, so --forecast needs their values in the steps "
            "ahead. Give --future a table with those columns, and a row for each step."
        )
    with blamed_on("--forecast" if frame is None else "--future"):
        future = steps_ahead(model, data, **arguments)
        if frame is not None and options.time in frame and not model.reads_time:
            return Plan(arguments, _next_times(frame, future, data, options))
    if options.time and options.time not in future.to_frame():
        warn(f"The times in {options.time!r} show no calendar, so the forecast numbers its steps.")
    return Plan(arguments)


def forecast_of(fit: Any, data: sp.Sequences, plan: Plan, seed: int) -> sp.Forecast:
    forecast = sp.forecast(fit, data, seed=seed, **plan.arguments)
    return forecast if plan.times is None else forecast._dated(plan.times)


def table_of(forecast: sp.Forecast, options: argparse.Namespace) -> pd.DataFrame:
    tail = (1 - (options.coverage or _COVERAGE)) / 2
    return forecast.to_frame((tail, 0.5, 1 - tail))


def printed(table: pd.DataFrame, options: argparse.Namespace) -> str:
    """With the ids and the time in full, and the rest to three places or six digits."""
    keys = max(len(options.by or ()), 1) + 1
    shown = table.head(MOST_SHOWN).copy()
    for d in range(keys, table.shape[1]):
        if (column := shown.iloc[:, d]).dtype.kind == "f":
            is_share = column.between(0, 1).all() and column.max() > 0.01
            shown.isetitem(d, column.map(("{:.3f}" if is_share else "{:.6g}").format))
    return listed("Forecast", shown if options.by else shown.iloc[:, 1:], len(table))


def _horizon(text: str | None, reads_time: bool) -> dict[str, Any]:
    if text is None:
        return {}
    if text.isdecimal():
        return {"steps": int(text)}
    if not reads_time:
        raise ValueError(f"--forecast must be a number of steps, got {text!r}.")
    try:
        return {"after": np.array(text.split(","), float)}
    except ValueError:
        raise ValueError(f"--forecast must be times such as 0.5,1,5, got {text!r}.") from None


def _read_future(options: argparse.Namespace, inputs: dict[str, bool], timed: bool) -> pd.DataFrame:
    """Rows with no ids serve every sequence. Without the time column, one of dates orders them."""
    time, by = options.time, options.by or []
    spelling = argparse.Namespace(**vars(options) | {"sheet": None})
    table = open_table(
        options.future, spelling, [*inputs, time if timed else None], optional=[*by, time]
    )
    table.require(list(inputs), "the model's inputs")
    table.require(time if timed else None, "--time")
    table.require(by if set(by) & set(table.names) else None, "--by")
    columns = {name: input_column(table, name, kind) for name, kind in inputs.items()}
    columns |= {name: table.ids(name) for name in by if name in table.names}
    if time and time in table.names:
        columns[time] = table.times(time)
        columns[time] = pd.Series(read_times(columns[time]).array, columns[time].index)
    frame = pd.DataFrame(columns)
    for name in inputs:
        for line in frame.index[frame[name].isna()][:1]:
            raise ValueError(f"The input {name!r} is missing in row {line}.")
    if time in frame:
        return frame.sort_values(time, kind="stable")
    dates = only_dates(table.written().drop(columns=list(frame)))
    return frame if dates is None or dates.hasnans else frame.iloc[dates.argsort(kind="stable")]


def _require_every_sequence(frame: pd.DataFrame, data: sp.Sequences) -> None:
    if data._ids is not None and set(data._ids) <= set(frame):
        ids, given = (pd.MultiIndex.from_frame(x) for x in (data._ids, frame[data._ids.columns]))
        for absent in ids[~ids.isin(given)][:1]:
            raise ValueError(f"There is no row for the sequence {listing(absent)}.")


def _next_times(
    frame: pd.DataFrame, future: sp.Sequences, data: sp.Sequences, options: argparse.Namespace
) -> pd.Series | None:
    """The rows' times where gaps are ignored, as any later time is then the next step.

    Otherwise they must be the calendar's, or an input would go to a step of another time.
    """
    time, ids = options.time, [name for name in options.by or () if name in frame]
    rows = frame[ids].assign(_step=frame.groupby(ids or np.zeros(len(frame))).cumcount())
    steps = future.to_frame()[ids].assign(_step=future.layout.step)
    places = pd.MultiIndex.from_frame(rows).get_indexer(pd.MultiIndex.from_frame(steps))
    given, expected = frame[time].iloc[places], future.to_frame().get(time)
    if expected is not None and options.gaps != "ignore":
        for i in np.flatnonzero(~_are_close(given, expected))[:1]:
            raise ValueError(
                f"Row {given.index[i]} is for {given.iloc[i]}, but step {future.layout.step[i] + 1}"
                f" ahead is {expected.iloc[i]}. Give a row for each step after the data's last."
            )
        return None
    last = data.to_frame()[time].iloc[data.layout.ends[future.layout.sequence] - 1]
    for i in np.flatnonzero(given.array <= last.array)[:1]:
        raise ValueError(
            f"Row {given.index[i]} is for {given.iloc[i]}, which is not after the data's last "
            f"time, {last.iloc[i]}."
        )
    return given


def _are_close(given: pd.Series, expected: pd.Series) -> np.ndarray:
    if given.dtype.kind in "iuf" and expected.dtype.kind in "iuf":
        return np.isclose(given.to_numpy(float), expected.to_numpy(float), rtol=1e-12, atol=1e-9)
    return np.asarray(given.array == expected.array)
