"""Forecasts: their dates, their intervals and their future inputs."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl.cli import _job
from tests.cli.files import sequences, table, written

QUIET = "--out out --no-report"
AHEAD = pd.DataFrame(
    {
        "site": ["São", "São", "$north_", "$north_"],
        "day": ["2024-02-11", "2024-02-10", "2024-03-01", "2024-03-02"],
        "heat": [4.0, 3.0, 1.0, 2.0],
    }
)
DRIVEN = "--observe x --emission-inputs heat"


@pytest.fixture
def slope(command):
    """The model m. With one state and a slope of 10, its forecast is ten times the heat."""
    emission = sp.emissions.Regression(
        sp.emissions.Gaussian(scale=1), ["heat"], intercept=[0], weight=[[10]]
    )
    sp.save(sp.HMM(1, emission, initial=[1], transition=[[1]]), "m")


def test_a_forecast_has_its_dates_and_the_intervals_of_python(segment, sites):
    text = segment(f"{sites} --observe x --forecast 2 --coverage 0.8 {QUIET}")
    forecast = sp.forecast(sp.load("out/model.seqppl"), sequences(table()), 2)
    expected, found = forecast.to_frame([0.1, 0.5, 0.9]), written("forecast")
    assert found.day.tolist() == ["2024-03-01", "2024-03-02", "2024-02-10", "2024-02-11"]
    assert " ".join(found) == "site day ahead p_0 p_1 x_mean x_10% x_50% x_90%"
    assert_allclose(found.iloc[:, 2:], expected.iloc[:, 2:], rtol=1e-4, atol=1e-5)
    assert "São 2024-02-11" in text and plt.imread("out/forecast.png").std() > 0.1


def test_future_inputs_go_to_their_own_site_and_day(apply, sites, slope):
    AHEAD.to_csv("ahead.csv", index=False)
    apply(f"m {sites} --observe x --future ahead.csv {QUIET}")
    assert_allclose(written("forecast").x_mean, [10, 20, 30, 40], atol=1e-4)
    assert_allclose(written("forecast")["x_95%"], [11.645, 21.645, 31.645, 41.645], atol=1e-3)
    AHEAD[["heat"]].to_csv("ahead.csv", index=False)
    apply(f"m {sites} --observe x --future ahead.csv --forecast 2 {QUIET}")
    assert_allclose(written("forecast").x_mean, [40, 30, 40, 30], atol=1e-4)


def test_without_gaps_the_future_rows_keep_their_own_dates(apply, sites, slope, monkeypatch):
    drawn = []
    monkeypatch.setattr(_job, "save_figure", lambda draw, _: drawn.append(draw()))
    AHEAD.replace({"2024-03-02": "2024-03-05"}).to_csv("ahead.csv", index=False)
    apply(f"m {sites} --observe x --gaps ignore --future ahead.csv {QUIET}")
    assert written("forecast").day.tolist()[:3] == ["2024-03-01", "2024-03-05", "2024-02-10"]
    assert drawn[-1][0].dataLim.x1 >= date2num(np.datetime64("2024-03-05"))
    plt.close("all")


@pytest.mark.parametrize("names", [["SITE", "Day", "Heat"], ["site", "date", "heat"]])
def test_future_rows_find_their_steps_under_other_headers(apply, sites, slope, names):
    AHEAD.set_axis(names, axis=1).to_csv("ahead.csv", index=False)
    apply(f"m {sites} --observe x --future ahead.csv {QUIET}")
    assert_allclose(written("forecast").x_mean, [10, 20, 30, 40], atol=1e-4)


@pytest.mark.parametrize(
    ("ahead", "flags", "message"),
    [
        (AHEAD.drop(columns="heat"), "", "--future: There is no column 'heat'"),
        (AHEAD.assign(heat=[1, None, 2, 3]), "", "'heat' is missing in row 3"),
        (AHEAD, "--forecast 3", "inputs for 2 steps, and the forecast needs 3"),
        (AHEAD.iloc[:2], "", "no row for the sequence '$north_'"),
        (AHEAD.replace({"2024-03-02": "2024-03-05"}), "", "Row 5 is for 2024-03-05"),
        (AHEAD.replace({"2024-03-01": "2024-02-29"}), "--gaps ignore", "not after the data's last"),
    ],
)
def test_future_inputs_that_do_not_match(refused, sites, ahead, flags, message):
    ahead.to_csv("ahead.csv", index=False)
    assert message in refused(f"{sites} {DRIVEN} --future ahead.csv {flags}")
