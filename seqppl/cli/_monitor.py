"""`seqppl monitor`: read, fit on the history, watch, report."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

import seqppl
from seqppl import datasets, learners
from seqppl.cli._folder import REPORT, is_result, may_replace, write_optional
from seqppl.cli._options import _spelling
from seqppl.cli._results import listed, prepare, save_figure, save_table
from seqppl.cli._stations import read_stations
from seqppl.runtime._arguments import counted
from seqppl.sensors import SensorMonitor, SensorNetwork

LEARNERS = {
    "linear": None,
    "median": "LeastMedianSquares",
    "tree": "ModelTree",
    "perceptron": "MultilayerPerceptron",
    "rbf": "RBFNetwork",
    "rule": "ConjunctiveRule",
}


def add_flags(monitor: argparse.ArgumentParser) -> None:
    add = monitor.add_argument_group("data").add_argument
    add("file", nargs="?", type=Path, metavar="FILE", help="default: New York's airports in 2013")
    add("--time", metavar="COLUMN", help="default: the first that holds dates")
    add("--by", metavar="COLUMN", help="in a long file, the station's name")
    add(
        "--observe",
        action="append",
        metavar="COLUMN",
        help="in a long file, the reading; in a wide one, a station (default: all)",
    )
    add("--resample", metavar="STEP", help="round the times to this, such as 1h, and average")
    _spelling(add)
    group = monitor.add_argument_group("the healthy history (default: FILE's first half)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--until", metavar="TIME", help="FILE up to this time, such as 2024-06-30")
    add("--history", type=Path, metavar="FILE", help="another file of the same form")
    add = monitor.add_argument_group("monitor").add_argument
    add("--target", metavar="STATION", help="the one station to watch (default: all)")
    add("--learner", choices=LEARNERS, type=str.lower, default="linear", help="default: linear")
    for flag, kind, default, meaning in (
        ("--early", float, 1, "the cost of each step that an alarm is early"),
        ("--late", float, 1, "the cost of each step that it is late"),
        ("--lifetime", float, 240, "the steps that a sensor lasts, on average"),
        ("--lags", int, 3, "how many earlier steps of the neighbours are read"),
        ("--neighbours", int, 5, "the most stations that predict another"),
    ):
        add(flag, type=kind, default=default, metavar="N", help=f"{meaning} (default: {default})")
    add("--no-seasons", action="store_true", help="take even a slow, small change for a fault")
    monitor.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="write readings.csv, faults.csv, monitor.png and report.html here",
    )


def run(options: argparse.Namespace) -> None:
    frame = (
        read_stations(options.file, options) if options.file else datasets.airport_temperatures()
    )
    if options.history:
        history = read_stations(options.history, options)
    elif options.until:
        history = frame[frame.index <= _moment(options.until, frame.index)]
    else:
        history = frame.iloc[: len(frame) // 2] if options.file else frame
    names = ["readings.csv", "faults.csv", "monitor.png"]
    prepare(options.out, names, options.file, options.history)
    settings = {name: getattr(options, name) for name in ("early", "late", "lifetime", "lags")}
    name = LEARNERS[options.learner]
    settings |= {"learner": name and getattr(learners, name)(), "neighbours": options.neighbours}
    settings["follow_seasons"] = not options.no_seasons
    watcher: Any
    if options.target is None:
        watcher = SensorNetwork(**settings).fit(history)
        report = watcher.run(frame)
        faults, spikes = report.faults, report.spikes
    else:
        watcher = SensorMonitor(options.target, **settings).fit(history)
        report = watcher.run(frame)
        faults, spikes = report.faults, report.spikes.reset_index()
        faults.insert(0, "station", options.target)
    watched = options.target or counted(len(watcher.neighbours), "station")
    print(f"Fitted from {history.index[0]} to {history.index[-1]}, taken to be mostly healthy.")
    print(f"Watched {watched} from {frame.index[0]} to {frame.index[-1]}.\n")
    shown = faults.astype({"cleared": object}).fillna({"cleared": "not yet"})
    shown["probability"] = shown["probability"].astype(float).round(2)
    print(listed(counted(len(faults), "alarm"), shown))
    print("\n" + listed(counted(len(spikes), "spike"), spikes))
    if options.out:
        readings = report.to_frame().reset_index(allow_duplicates=True)
        save_table(readings, options.out / "readings.csv")
        save_table(faults, options.out / "faults.csv")
        save_figure(report.plot, options.out / "monitor.png")
        title = options.file.name if options.file else None
        path = options.out / REPORT
        if may_replace(path) and write_optional(
            path, lambda x: seqppl.report(report, title=title).save(x)
        ):
            names.append(REPORT)
        elif is_result(path):
            path.unlink()  # It is of an earlier run.
        print(f"\nWrote {', '.join(names[:-1])} and {names[-1]} in {options.out}")


def _moment(text: str, times: pd.Index) -> Any:
    """A date with no hour includes its whole day."""
    moment: Any = None
    with suppress(ValueError, OverflowError):
        if isinstance(times, pd.PeriodIndex):
            moment = pd.Period(text, times.freqstr)
        elif not isinstance(times, pd.DatetimeIndex):
            moment = float(text)
        elif text[:1].isdigit():  # pandas also knows "now".
            start = pd.to_datetime(text, format="ISO8601")
            end = start if ":" in text or start.tz else pd.Period(text).end_time.floor("us")
            moment = end.tz_localize(times.tz) if end.tz is None or times.tz is None else end
    if pd.isna(moment):
        raise ValueError(
            f"--until must be a time such as {times[0]}, the file's first, got {text!r}."
        )
    return moment
