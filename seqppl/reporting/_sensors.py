"""The sections of a report on a run of a sensor monitor."""

from collections.abc import Iterator

from seqppl.reporting._page import Block, Omission, Verdict
from seqppl.reporting._pictures import picture
from seqppl.reporting._tables import table
from seqppl.reporting._words import in_words
from seqppl.runtime._arguments import counted
from seqppl.sensors._report import MOST_DRAWN, NetworkReport, SensorReport

Run = SensorReport | NetworkReport


def sensor_sections(run: Run) -> dict[str, Iterator[Block]]:
    return {"Summary": _overview(run), "Readings": _readings(run), "Alarms": _alarms(run)}


def _overview(run: Run) -> Iterator[Block]:
    stations = [run] if isinstance(run, SensorReport) else list(run.values())
    first, last = stations[0]._readings.index[[0, -1]]
    yield (
        f"The monitor watched {counted(len(stations), 'station')} from {first} to {last}: "
        f"{in_words(x.station for x in stations)}. It predicts each station's reading from those "
        "of its neighbours, and raises an alarm when the errors point to a lasting fault. A lone "
        "wrong reading is a spike, and raises no alarm."
    )
    if faulty := [x.station for x in stations if x.alarm is not None]:
        text = f"The monitor raised {counted(len(run.faults), 'alarm')}, at {in_words(faulty)}."
        yield Verdict("Sensors", text, False)
    else:
        yield Verdict("Sensors", "The monitor raised no alarm.", True)


def _readings(run: Run) -> Iterator[Block]:
    yield (
        "A healthy sensor's readings, less what its neighbours predict, stay near 0. A shaded "
        "stretch is a fault, from its onset until it cleared, and a dashed line is its alarm."
    )
    yield picture(run.plot, "The errors of the readings over time, with the faults and spikes.")
    if isinstance(run, NetworkReport) and len(run) > MOST_DRAWN:
        others = counted(len(run) - MOST_DRAWN, "more station")
        yield Omission(f"the pictures of {others}", "Those with alarms are drawn first.")


def _alarms(run: Run) -> Iterator[Block]:
    faults = run.faults
    spikes = run.spikes.reset_index() if isinstance(run, SensorReport) else run.spikes
    if len(faults):
        yield (
            "The onset is when the fault most likely began. The probability is that of its kind. "
            "A fault that still lasts has not been cleared."
        )
        faults = faults.astype({"probability": float})
        exact = faults.columns.drop("probability")
        yield table(faults, counted(len(faults), "alarm"), index=False, exact=exact)
    if len(spikes):
        yield table(spikes, counted(len(spikes), "spike"), index=False, exact=spikes.columns[:-1])
