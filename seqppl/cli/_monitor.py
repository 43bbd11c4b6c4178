"""`seqppl monitor`: read, fit on the history, watch, report."""

import argparse
from typing import Any

import pandas as pd

from seqppl import datasets, learners
from seqppl._arguments import counted
from seqppl.cli._options import LEARNERS
from seqppl.cli._results import listed, prepare, save_figure
from seqppl.cli._stations import read_stations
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
        report.to_frame().to_csv(options.out / "readings.csv")
        faults.to_csv(options.out / "faults.csv", index=False)
        save_figure(report.plot, options.out / "monitor.png")
        print(f"\nWrote readings.csv, faults.csv and monitor.png in {options.out}")


def _moment(text: str, times: pd.Index) -> pd.Timestamp | float:
    """A date with no hour includes its whole day."""
    try:
        if not isinstance(times, pd.DatetimeIndex):
            return float(text)
        moment = pd.to_datetime(text, format="ISO8601")
    except ValueError:
        raise ValueError(
            f"--until must be a time such as {times[0]}, the file's first, got {text!r}."
        ) from None
    moment = moment if ":" in text else pd.Period(text).end_time.floor("s")
    return moment.tz_localize(times.tz) if moment.tz is None or times.tz is None else moment
