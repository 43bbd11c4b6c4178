"""A history of less than a year, and a season that it lacks."""

import numpy as np
import pandas as pd
import pytest

import seqppl as sp
from seqppl.sensors._season import first_season, followed


def last_season(residuals):
    return followed(first_season(1)[0], np.c_[residuals], 96)[-1, :, 0]


def test_the_offset_and_the_spread_follow_slow_changes():
    noise = np.random.default_rng(0).normal(size=3000)
    np.testing.assert_allclose(last_season(noise), [0, 1], atol=0.2)
    np.testing.assert_allclose(last_season(1.5 + 2 * noise), [1.5, 2], atol=0.4)


def test_they_follow_neither_a_sudden_fault_nor_a_large_one():
    np.testing.assert_allclose(last_season(np.full(12, 50)), [0, 1], atol=0.2)
    assert last_season(np.full(500, np.nan)).tolist() == [0, 1]
    assert last_season(np.linspace(0, 20, 3000))[0] == 2


@pytest.mark.slow
def test_summer_at_the_coast_is_no_fault_but_a_bias_in_it_is():
    """From July on, JFK reads 3 °F above what the first half of the year would predict."""
    year = sp.datasets.airport_temperatures()
    network, summer = sp.sensors.SensorNetwork().fit(year[:"2013-06"]), year["2013-06-20":"2013-08"]
    summer = summer.assign(LGA=summer["LGA"] + 6 * (summer.index >= "2013-08-20"))
    faults = network.run(summer).faults
    assert faults[["station", "kind"]].values.tolist() == [["LGA", "biased"]]
    assert str(faults["onset"][0].date()) == "2013-08-20"


@pytest.mark.slow
@pytest.mark.parametrize("follow", [True, False])
def test_a_slow_drift_rings_without_seasons_and_its_repair_ends_any_alarm(follow):
    rng, hours = np.random.default_rng(0), np.arange(24 * 100)
    weather = 5 * np.sin(hours * np.pi / 12) + 0.3 * rng.normal(size=len(hours)).cumsum()
    times = pd.date_range("2024-03-01", periods=len(hours), freq="h")
    frame = pd.DataFrame(weather[:, None] + rng.normal(0, 0.5, (len(hours), 3)), times, list("ABC"))
    network = sp.sensors.SensorNetwork(follow_seasons=follow).fit(frame[:720])
    drift = np.where(hours[:-720] < 1200, hours[:-720] / 800, 0)
    alarm = network.run(frame[720:].assign(A=frame["A"][720:] + drift))["A"].to_frame()["alarm"]
    assert follow or alarm[:1200].any()
    assert not alarm[1300:].any()
