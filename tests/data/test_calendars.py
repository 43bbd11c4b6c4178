"""A plain column of dates gets the gaps and the later dates of the calendar that made it."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas import offsets
from pandas.tseries.holiday import GoodFriday, USFederalHolidayCalendar

import seqppl as sp
from seqppl.prediction._future import future_of

ROUNDS = 2  # Raise it to search further.
HOLIDAYS = (
    USFederalHolidayCalendar().holidays("1995", "2060").union(GoodFriday.dates("1995", "2060"))
)
TRADING = offsets.CustomBusinessDay(holidays=HOLIDAYS)
ONE_STATE = sp.HMM(1, sp.emissions.Gaussian(0, 1), initial=[1], transition=[[1]])

OFFSETS = [
    *["D", "3D", "W-WED", "2W-FRI", "28D", "30D", "B", "2B", "MS", "ME", "QS", "QE", "YS", "YE"],
    *["BMS", "BME", "2BME", "BQS", "BQE", "BYS", "BYE", "SMS", "SME", "SMS-20", "SME-10"],
    *["WOM-1FRI", "WOM-3WED", "WOM-4THU", "bh"],
    offsets.LastWeekOfMonth(weekday=4),
    offsets.LastWeekOfMonth(weekday=6),
    offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu"),
    offsets.CustomBusinessDay(weekmask="Mon Wed Fri"),
    offsets.CustomBusinessDay(weekmask="Mon Tue Wed Thu Fri Sat"),
    offsets.BusinessHour(start=["08:00", "13:00"], end=["12:00", "15:00"]),
]


def read(dates, **options):
    frame = pd.DataFrame({"t": list(dates), "y": 0.0})
    return sp.Sequences.from_frame(frame, observations="y", time="t", **options)


def ahead(data, steps):
    return future_of(data, steps, None, []).to_frame()["t"].tolist()


def random_day(rng):
    return pd.Timestamp("2000") + pd.Timedelta(days=rng.integers(8000))


def thinned(rng, count, share=0.15):
    kept = rng.random(count) > share
    kept[[0, -1]] = True
    return kept


def check(grid, rng, later=3):
    """Some rows are dropped, and the last few are to be forecast."""
    past, kept = grid[:-later], thinned(rng, len(grid) - later)
    for rows in past, past[kept]:
        data = read(rows)
        assert data.to_frame()["t"].tolist() == list(past), rows
        assert ahead(data, later) == list(grid[-later:]), rows
    assert_array_equal(np.isfinite(data.observations[0]), kept)
    assert ahead(read(past[kept], gaps="ignore"), later) == list(grid[-later:]), past[kept]


@pytest.mark.parametrize("offset", OFFSETS, ids=str)
def test_pandas_offsets(offset):
    rng = np.random.default_rng(0)
    for i in range(ROUNDS):
        zone = "America/New_York" if i % 2 else None
        count = rng.integers(24, 50) if isinstance(offset, str) else rng.integers(50, 90)
        check(pd.date_range(random_day(rng), periods=count, freq=offset).tz_localize(zone), rng)


@pytest.mark.parametrize("day", [1, 15, 28, 29, 30, 31])
def test_a_day_of_the_month_outlasts_a_short_month(day):
    rng = np.random.default_rng(day)
    for _ in range(ROUNDS):
        start = random_day(rng)
        months = range(rng.integers(10, 30))
        check(pd.DatetimeIndex([start + pd.DateOffset(months=n, day=day) for n in months]), rng)


@pytest.mark.parametrize(
    ("anchor", "then"),
    [
        ("SME", offsets.BDay().rollback),
        ("SMS", offsets.BDay().rollforward),
        ("MS", lambda x: offsets.BDay().rollback(x.replace(day=25))),
        ("BMS", lambda x: x + offsets.BDay(2)),
    ],
    ids=["paid twice a month", "billed twice a month", "paid by the 25th", "third business day"],
)
def test_days_that_give_way_to_weekends(anchor, then):
    rng = np.random.default_rng(0)
    for _ in range(ROUNDS):
        check(pd.date_range(random_day(rng), periods=40, freq=anchor).map(then), rng)


@pytest.mark.parametrize("anchor", ["W-MON", "W-FRI", "MS", "ME", "QS", "QE", "YE", "WOM-3FRI"])
def test_holidays_move_trading_days_and_make_no_gaps(anchor):
    rng = np.random.default_rng(0)
    roll = TRADING.rollforward if anchor in ("W-MON", "MS", "QS") else TRADING.rollback
    for _ in range(ROUNDS):
        grid = pd.date_range(random_day(rng), periods=rng.integers(12, 36), freq=anchor).map(roll)
        assert read(grid).to_frame()["t"].tolist() == list(grid)
        kept = thinned(rng, len(grid))
        table = read(grid[kept]).to_frame()
        assert_array_equal(table["y"].notna(), kept)
        assert abs(table["t"] - grid).max() <= pd.Timedelta(days=3)  # It may have been a holiday.


@pytest.mark.parametrize("anchor", ["MS", "QS", "YS"])
def test_holidays_that_the_data_shows_are_kept_in_forecasts(anchor):
    grid = pd.date_range("2000", "2032", freq=anchor).map(TRADING.rollforward)
    known = grid < "2024"
    assert ahead(read(grid[known]), (~known).sum()) == list(grid[~known])


def test_new_year_is_a_holiday_after_one_january():
    grid = pd.date_range("2018-05", "2020-02", freq="MS").map(TRADING.rollforward)
    assert ahead(read(grid[:12]), 10)[-3:] == list(grid[-3:])


def test_a_holiday_among_weekdays_is_one_missing_step():
    days = pd.date_range("2024-06-24", "2024-07-12", freq=TRADING)
    table = read(days).to_frame()
    assert table["t"][table["y"].isna()].tolist() == [pd.Timestamp("2024-07-04")]
    assert ahead(read(days, gaps="ignore"), 1) == [pd.Timestamp("2024-07-15")]


def test_a_daily_series_that_lacks_one_weekend_stays_daily():
    grid = pd.date_range("2024-01-01", periods=20)
    assert read(grid.delete([5, 6])).to_frame()["t"].tolist() == list(grid)


def test_nights_are_gaps_unless_weekends_are_skipped_too():
    hours = pd.date_range("2024-01-01 06:00", "2024-01-10 19:00", freq="h")
    daylight = hours[(hours.hour >= 6) & (hours.hour < 20)]
    assert read(daylight).lengths == len(hours)
    assert read(working := daylight[daylight.day_of_week < 5]).lengths == len(working)


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/London", "Asia/Tokyo"])
@pytest.mark.parametrize(("offset", "count"), [("B", 200), ("BME", 20), ("MS", 20)])
def test_local_midnights_written_with_their_offsets(offset, count, zone):
    grid = pd.date_range("2023-01-02", periods=count, freq=offset, tz=zone)
    data = read(grid[:-1].delete(7).astype(str))
    assert data.to_frame()["t"].tolist() + ahead(data, 1) == list(grid)


@pytest.mark.parametrize("start", ["2024-03-27", "2024-10-23"])
@pytest.mark.parametrize("step", ["6h", "12h", "24h"])
def test_steps_by_the_wall_clock_or_by_elapsed_time(start, step):
    rng, zone = np.random.default_rng(0), "Europe/Paris"
    check(pd.date_range(start, periods=30, freq=step).tz_localize(zone), rng)
    check(pd.date_range(start, periods=30, freq=step, tz="UTC").tz_convert(zone), rng)


def test_each_sequence_keeps_its_own_day_of_the_month():
    starts = {"a": "2023-11-30", "b": "2023-12-05", "c": "2023-10-31"}
    grids = {
        name: [pd.Timestamp(x) + pd.DateOffset(months=n) for n in range(7)]
        for name, x in starts.items()
    }
    rows = [(name, grid[n], 0.0) for name, grid in grids.items() for n in (0, 1, 3, 4)]
    frame = pd.DataFrame(rows, columns=["id", "t", "y"])
    data = sp.Sequences.from_frame(frame, observations="y", time="t", by="id")
    assert data.to_frame()["t"].tolist() == [x for grid in grids.values() for x in grid[:5]]
    assert ahead(data, 2) == [x for grid in grids.values() for x in grid[5:]]


def test_dates_that_keep_to_no_calendar_are_refused():
    rng = np.random.default_rng(0)
    for _ in range(5 * ROUNDS):
        days = random_day(rng) + pd.to_timedelta(rng.integers(15, 60, 12).cumsum(), "D")
        with pytest.raises(ValueError, match="not evenly spaced"):
            ONE_STATE.as_sequences(read(days))


def test_forecasts_and_backtests_of_loaded_data(tmp_path):
    grid = pd.date_range("2023-01", periods=15, freq="BME")
    sp.save(read(grid[:12].delete(8)), tmp_path / "data")
    data = sp.load(tmp_path / "data")
    forecast = sp.forecast(ONE_STATE, data, 3)
    assert forecast.to_frame()["t"].tolist() == list(grid[12:])
    tested = sp.backtest(ONE_STATE, data, start=grid[6], fitter=None)
    assert tested.filtered()["t"].tolist() == list(grid[6:12])


def panel(grids, **options):
    rows = [(name, time, 0.0) for name, grid in enumerate(grids) for time in grid]
    frame = pd.DataFrame(rows, columns=["id", "t", "y"])
    return sp.Sequences.from_frame(frame, observations="y", time="t", by="id", **options)


@pytest.mark.parametrize("other", ["B", "W-FRI", "MS"])
def test_a_sparser_series_beside_a_daily_one_is_forecast_in_its_own_calendar(other):
    grids = [pd.date_range("2024", periods=n, freq=x) for n, x in [(12, other), (60, "D")]]
    data = panel([grid[:-2] for grid in grids], gaps="ignore")
    assert ahead(data, 2) == [time for grid in grids for time in grid[-2:]]


@pytest.mark.parametrize("days_each", [1, 2])
def test_recordings_on_weekdays_at_any_hour_keep_their_gaps(days_each):
    starts = pd.bdate_range("2024", periods=10) + pd.to_timedelta(9 + np.arange(10) % 5, "h")
    grids = [pd.date_range(x, periods=5, freq="10min") for x in starts]
    kept = [grid.delete(2) for grid in grids]
    if days_each == 2:
        grids[0] = pd.date_range(grids[0][0], grids[1][-1], freq="10min")
        del grids[1]
        kept[:2] = [kept[0].append(kept[1])]
    with warnings.catch_warnings(action="ignore"):  # The night is a long gap.
        data = panel(kept)
    assert data.lengths.tolist() == list(map(len, grids))
    assert ahead(data, 1) == [grid[-1] + grid.freq for grid in grids]


def test_a_logger_that_is_off_for_one_weekend_has_a_gap():
    hours = pd.date_range("2024-01-03", "2024-01-12", freq="h")
    assert read(hours[(hours < "2024-01-05 18:00") | (hours > "2024-01-08 08:00")]).lengths == len(
        hours
    )
    hours = pd.date_range("2024-01-03", "2024-01-19", freq="h")
    assert read(weekdays := hours[hours.day_of_week < 5]).lengths == len(weekdays)


@pytest.mark.parametrize("start", ["2024-01-08", "2024-02-26", "2024-10-21"])
def test_market_hours_written_with_their_offsets(start):
    grid = pd.date_range(start, periods=48 * 28, freq="30min", tz="America/New_York")
    grid = grid[grid.indexer_between_time("09:30", "15:30")]
    grid = grid[grid.day_of_week < 5]
    data = read(grid[:-15].delete([20, 200]).astype(str))
    assert data.to_frame()["t"].tolist() + ahead(data, 15) == list(grid)
