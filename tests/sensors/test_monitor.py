import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import seqppl as sp
from benchmarks import corpora
from seqppl.sensors import SensorMonitor, SensorNetwork
from tests.sensors.weather import HISTORY, LATER, ONSET, broken, stations, step

pytestmark = pytest.mark.optimised

KINDS = ["biased", "drifting", "stuck", "noisy"]


@pytest.fixture(scope="module")
def monitor():
    return SensorMonitor("A").fit(HISTORY)


@pytest.fixture(scope="module")
def network():
    return SensorNetwork().fit(HISTORY)


def test_a_healthy_sensor_is_left_alone(monitor):
    report = monitor.run(LATER)
    assert (report.alarm, report.onset, report.kind) == (None, None, None)
    assert report.faults.empty and report.spikes.empty
    frame = report.to_frame()
    assert_allclose(frame.filter(like="p_").sum(axis=1), 1, atol=1e-4)
    assert (frame["corrected"] == LATER["A"]).mean() > 0.97


@pytest.mark.parametrize("kind", KINDS)
def test_a_fault_is_found_named_dated_and_corrected(monitor, kind):
    report, slack = monitor.run(broken(kind)), 25 if kind == "drifting" else 6
    assert report.kind == kind
    assert ONSET <= step(report.alarm) <= ONSET + slack
    assert abs(step(report.onset) - ONSET) <= slack / 2
    assert (report.to_frame()["corrected"] - LATER["A"])[report.alarm :].abs().mean() < 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("station", "AC")
def test_the_broken_station_is_blamed_and_not_its_neighbours(monitor, network, kind, station):
    readings = broken(kind, station)
    assert network.run(readings).faults[["station", "kind"]].values.tolist() == [[station, kind]]
    assert (monitor.run(readings).alarm is None) == (station != "A")


def test_two_faults_overlap_and_one_is_repaired(network):
    faults = network.run(broken("stuck", "B", broken("biased", end=220), start=160)).faults
    assert faults[["station", "kind"]].values.tolist() == [["A", "biased"], ["B", "stuck"]]
    assert 220 <= step(faults["cleared"][0]) < 235
    assert pd.isna(faults["cleared"][1])


@pytest.mark.parametrize("reading", [LATER["A"].iloc[ONSET] + 15, -999, 1e30])
def test_a_lone_spike_raises_no_alarm(network, reading):
    readings = LATER.copy()
    readings.iloc[ONSET, 0] = reading
    report = network.run(readings)
    assert report.faults.empty
    assert report.spikes.values.tolist() == [["A", LATER.index[ONSET], reading]]
    assert_allclose(report["A"].to_frame()["corrected"], LATER["A"], atol=3)


def test_a_stream_equals_the_batch_so_neither_sees_the_future(network):
    readings = broken("biased", end=ONSET + 15).iloc[ONSET - 20 : ONSET + 40].copy()
    readings.iloc[5, 1], readings.iloc[25, 0] = np.nan, np.nan
    readings = readings.drop(readings.index[10:13])
    batch = network.run(readings)
    network.reset()
    rang = [network.update(row) for _, row in readings.iterrows()]
    assert rang == [["A"] * on for on in batch["A"].to_frame()["alarm"]]
    assert ["A"] in rang and not rang[-1]
    assert_frame_equal(network.report().to_frame(), batch.to_frame(), check_names=False, atol=1e-4)
    assert_frame_equal(network.report().faults, batch.faults, atol=1e-4)


def test_a_bad_reading_leaves_the_stream_as_it_was(monitor):
    monitor.reset()
    assert monitor.update(LATER.iloc[1].to_dict(), LATER.index[1]) is False
    for reading, time, message in [
        (LATER.iloc[0], None, "follows"),
        ({"A": 1.0}, None, "no time"),
        ({"Z": 1.0}, LATER.index[2], "none of the stations"),
        ({"A": "warm"}, LATER.index[2], "warm"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            monitor.update(reading, time)
    monitor.update(LATER.iloc[2])
    found, expected = monitor.report().to_frame(), monitor.run(LATER[1:3]).to_frame()
    assert_frame_equal(found, expected, check_names=False, check_freq=False, atol=1e-5)


def test_units_and_the_order_of_rows_do_not_matter(monitor):
    def converted(frame):
        return (frame * [1.8, 1e-3, -1, 1e4] + [32, 1000, 0, 0]).sample(frac=1, random_state=0)

    readings = broken("drifting")
    one, other = monitor.run(readings), SensorMonitor("A").fit(converted(HISTORY))
    other = other.run(converted(readings))
    assert_frame_equal(one.faults, other.faults, atol=1e-3)
    assert_allclose(1.8 * one.to_frame()["expected"] + 32, other.to_frame()["expected"], atol=1e-2)


def test_gaps_and_bad_readings_in_the_history_are_withstood():
    rng = np.random.default_rng(0)
    history, readings = (x.mask(rng.random(x.shape) < 0.15) for x in (HISTORY, broken("biased")))
    history.iloc[::200, 1], history.iloc[600:900, 0] = -999, -999
    history.iloc[1000:1003, :3], history.iloc[1100] = -999, -999
    report = SensorMonitor("A").fit(history.drop(history.index[300:500])).run(readings)
    assert report.kind == "biased" and ONSET <= step(report.alarm) < ONSET + 8
    assert (report.to_frame()["corrected"] - LATER["A"]).abs().mean() < 1


def test_a_neighbour_may_go_missing(monitor):
    with pytest.warns(UserWarning, match="no column for 'B'"):
        report = monitor.run(broken("biased").drop(columns="B"))
    assert ONSET <= step(report.alarm) < ONSET + 6
    alone = monitor.run(LATER.assign(B=np.nan, C=np.nan, D=np.nan))
    assert alone.alarm is None and alone.to_frame()["expected"].isna().all()
    assert_allclose(alone.to_frame()["corrected"], LATER["A"])


def test_a_long_outage_is_no_evidence_of_a_fault(monitor):
    readings = stations(steps=2100, seed=3)
    readings.iloc[20:2050, 1:] = np.nan
    assert monitor.run(readings).alarm is None


def test_codes_at_most_stations_do_not_spoil_the_others(network):
    readings = LATER.copy()
    readings.iloc[100, :3], readings.iloc[200:230, 1] = -999, -999
    report = network.run(readings)
    assert report.faults[["station", "kind"]].values.tolist() == [["B", "stuck"]]
    assert report.spikes.query("time == @LATER.index[100]")["station"].tolist() == ["A", "B", "C"]
    assert_allclose(report.to_frame()["corrected"].unstack(0), LATER, atol=4)


def test_of_two_stations_a_network_blames_only_a_stuck_one(network):
    alone = [broken(kind, x).assign(C=np.nan, D=np.nan) for kind in KINDS[::2] for x in "AB"]
    assert [network.run(x).faults["station"].tolist() for x in alone] == [[], [], ["A"], ["B"]]


def test_what_is_not_watched_or_not_known_is_said(network):
    with pytest.warns(UserWarning, match="Not watched.*'E'"):
        network.run(LATER[:9].assign(E=1.0))
    history = HISTORY[:400].assign(D=HISTORY["D"][::6], id=range(400))
    with pytest.warns(UserWarning, match="Left out.*'D', 'id'"):
        assert list(SensorNetwork().fit(history).neighbours) == ["A", "B", "C"]


def test_a_row_may_hold_its_own_time(monitor):
    rows, polars = LATER.reset_index(), pl.from_dicts(LATER.reset_index().to_dict("records"))
    monitor.reset()
    for row in (rows.iloc[0], rows[1:2], polars[2], polars.row(3, named=True), LATER[4:5]):
        monitor.update(row)
    assert monitor.report().to_frame()["reading"].to_dict() == LATER["A"][:5].to_dict()


def test_missing_neighbours_raise_no_false_alarms(network):
    assert network.run(stations(steps=1500, seed=3).assign(A=np.nan, B=np.nan)).faults.empty


@pytest.mark.slow
def test_dearer_delay_brings_the_alarm_forward(monitor):
    hasty, patient = (SensorMonitor("A", late=x).fit(HISTORY) for x in (100, 0.01))
    assert hasty.level < monitor.level < patient.level
    alarms = [x.run(broken("drifting")[ONSET - 10 :]).alarm for x in (hasty, monitor, patient)]
    assert alarms[0] < alarms[1] < alarms[2]


@pytest.mark.slow
def test_any_learner_named_neighbours_and_numbers_for_times():
    monitor = SensorMonitor("A", learner=sp.learners.ModelTree(), neighbours=["B", "D"], lags=1)
    monitor.fit(HISTORY.reset_index(drop=True))
    assert monitor.neighbours["A"] == ["B", "D"]
    assert ONSET <= monitor.run(broken("biased").reset_index(drop=True)).alarm < ONSET + 6


def test_neighbours_come_from_the_same_weather():
    frame = stations("ABC", 600).join(stations("XYZ", 600, seed=1))
    near = SensorNetwork(neighbours=2).fit(frame).neighbours
    assert near["A"] == ["B", "C"] and near["Y"] == ["X", "Z"]


def test_the_plots_mark_the_alarm(network):
    report = network.run(broken("stuck", "B"))
    for axes in (report.plot(), report["B"].plot()):
        figure = np.ravel(axes)[0].figure
        assert any("stuck" in x.get_text() for x in figure.findobj(plt.Text))
        plt.close(figure)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SensorMonitor("A").run(LATER), "not fitted"),
        (lambda: SensorMonitor(["A", "B"]), "SensorNetwork"),
        (lambda: SensorMonitor("A", early=0, late=0), "both 0"),
        (lambda: SensorMonitor("A", learner=sp.learners.RBFClassifier()), "regressor"),
        (lambda: SensorMonitor("Z").fit(HISTORY), "'Z'"),
        (lambda: SensorMonitor("A").fit(HISTORY[:50]), "fewer than 100"),
        (lambda: SensorMonitor("A").fit(HISTORY[["A"]]), "two stations"),
        (lambda: SensorNetwork().fit(HISTORY.assign(site="north")), "'site'"),
        (lambda: SensorNetwork().fit(HISTORY.assign(B=np.inf)), "infinite"),
        (lambda: SensorNetwork().fit(pd.concat([HISTORY, HISTORY[:1]])), "2024-03-01"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_readings_must_keep_the_historys_clock(monitor):
    with pytest.raises(ValueError, match="zone"):
        monitor.run(LATER.tz_localize("UTC"))
    with pytest.raises(ValueError, match="Resample"):
        monitor.run(LATER.resample("10min").interpolate())


@pytest.mark.slow
def test_the_unaltered_year_has_one_spike_at_jfk():
    year = sp.datasets.airport_temperatures()
    report = SensorNetwork().fit(year).run(year)
    assert report.spikes.values.tolist() == [["JFK", pd.Timestamp("2013-05-09 02:00Z"), 13.1]]
    assert report["JFK"].alarm is None and len(report.faults) <= 3


@pytest.mark.corpus
@pytest.mark.slow
def test_faults_in_real_temperatures_cost_under_25_hours(reference_data):
    assert corpora.sensor_outcomes(corpora.sensor_episodes("test"))["cost"].mean() <= 25
