"""Forecasts and gaps keep to the frequency of the times."""

import pandas as pd
import pytest

import seqppl as sp
from seqppl.prediction._future import future_of

HOLIDAY = pd.offsets.CustomBusinessDay(holidays=["2024-01-08"])
GRIDS = {
    **{
        f"periods of {x}": pd.period_range("2024", periods=8, freq=x) for x in ("15min", "2M", "3D")
    },
    **{x: pd.date_range("2024", periods=8, freq=x) for x in ("B", "SMS", "BME", "bh", "WOM-2TUE")},
    "holidays": pd.date_range("2024", periods=8, freq=HOLIDAY),
    "days into summer time": pd.date_range("2024-03-25", periods=8, tz="Europe/Paris"),
    "hours out of it": pd.date_range("2024-10-26 21:00", periods=8, freq="h", tz="Europe/Paris"),
    "the 15th": pd.date_range("2024-07-15", periods=8, freq=pd.DateOffset(months=1)),
}


def ahead(data, steps):
    data = data if isinstance(data, sp.Sequences) else sp.Sequences(data)
    return future_of(data, steps, None, []).to_frame()["time"].tolist()


def from_column(times, **options):
    frame = pd.DataFrame({"time": list(times), "y": 0})
    return sp.Sequences.from_frame(frame, observations="y", time="time", **options)


@pytest.mark.parametrize("known", [1, 5])
@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_an_index_goes_on_at_its_own_frequency(grid, known, tmp_path):
    series = pd.Series(0, grid[:known].rename("time"))
    framed = sp.Sequences.from_frame(series.to_frame("y"), observations="y", time="time")
    sp.save(framed, tmp_path / "data")
    for data in (series, series[::-1], framed, sp.load(tmp_path / "data")):
        assert ahead(data, 8 - known) == list(grid[known:])


@pytest.mark.parametrize(
    ("name", "known", "gaps"),
    [("B", 6, "ignore"), ("BME", 5, "fill"), ("WOM-2TUE", 5, "fill"), ("the 15th", 3, "fill")],
)
def test_a_columns_frequency_is_inferred(name, known, gaps):
    grid = GRIDS[name]
    assert ahead(from_column(grid[:known], gaps=gaps), 2) == list(grid[known : known + 2])


@pytest.mark.parametrize("kept", [[0, 1, 4, 5], [0, 2, 5]])
@pytest.mark.parametrize("name", [name for name in GRIDS if name.startswith("periods")])
def test_skipped_periods_get_their_own_times(name, kept):
    grid = GRIDS[name]
    assert from_column(grid[kept]).to_frame()["time"].tolist() == list(grid[:6])
    assert ahead(pd.Series(0, grid[kept]), 2) == list(grid[6:])
