"""A monitor's level, set from labelled runs."""

import numpy as np
import pytest

from seqppl.sensors import SensorMonitor
from seqppl.sensors._level import level_from_runs
from tests.sensors.weather import HISTORY, LATER, ONSET, broken, step

pytestmark = pytest.mark.optimised


@pytest.fixture(scope="module")
def monitor():
    return SensorMonitor("A").fit(HISTORY)


def test_the_level_passes_the_false_peaks_only_where_that_pays():
    """A peak of 6 at step 10, and from the onset at 100 a rise of 1 in every two steps."""
    strength = np.r_[np.full(10, -np.inf), 6, np.full(89, -np.inf), np.arange(100) / 2]
    level, cost = level_from_runs([strength], [100], 1, 1)
    assert 8 < level < 14 and 2 * level < cost < 2 * level + 5
    assert level_from_runs([strength], [100], 1, 100)[0] <= 0


def test_tuning_learns_to_sit_out_weather_that_the_history_lacked(monitor):
    front = broken("biased", start=40, end=46)
    runs = [front, broken("biased", frame=front)]
    assert step(monitor.run(front).alarm) < 50
    monitor.tune(runs, [None, LATER.index[ONSET]])
    assert monitor.run(front).alarm is None
    assert ONSET <= step(monitor.run(runs[1]).alarm) < ONSET + 60


@pytest.mark.parametrize(
    ("runs", "onsets", "message"),
    [
        (LATER, [None], "list of frames"),
        ([LATER], [None, None], "1 runs, but 2"),
        ([LATER], [None], "No run has an onset"),
        ([LATER], [7], "Run 0: The onset 7"),
        ([LATER[:9]], [LATER.index[0]], "from its start"),
    ],
)
def test_bad_runs_are_named(monitor, runs, onsets, message):
    with pytest.raises((ValueError, TypeError), match=message):
        monitor.tune(runs, onsets)
