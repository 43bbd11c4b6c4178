"""`seqppl monitor`: read, fit on the history, watch, report."""

import argparse
from contextlib import suppress
from typing import Any

import pandas as pd

from seqppl import datasets, learners
from seqppl.cli._options import LEARNERS
from seqppl.cli._results import listed, prepare, save_figure, save_table
from seqppl.cli._stations import read_stations
from seqppl.runtime._arguments import counted
from seqppl.sensors import SensorMonitor, SensorNetwork


def monitor(options: argparse.Namespace) -> None:
    frame = (
        read_stations(options.file, options) if options.file else datasets.airport_temperatures()
    )
    if options.history:
        history = read_stations(options.history, options)
    elif options.until:
        history = frame[frame.index <= _moment(options.until, frame.index)]
    else:
        history = frame.iloc[: len(frame) // 2] if options.file else frame
    prepare(options.out, ["readings.csv", "faults.csv"], options.file, options.history)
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
        print(f"\nWrote readings.csv, faults.csv and monitor.png in {options.out}")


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
