import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from seqppl.data._times import read_formatted


def steps(times, **options):
    frame = pd.DataFrame({"t": times, "y": np.arange(len(times))})
    data = sp.Sequences.from_frame(frame, observations="y", time="t", **options)
    return sp.HMM(1, sp.emissions.Poisson()).as_sequences(data).to_frame()


def six(start, frequency, zone=None):
    return pd.date_range(start, periods=6, freq=frequency, tz=zone)


GRIDS = {
    "years": np.arange(2000, 2006),
    "fives": pd.array(range(0, 30, 5), dtype="Int64"),
    "bytes": np.arange(250, 256).astype(np.uint8),
    "tenths": np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6]),
    "nanoseconds since 1970": 1_700_000_000_123_456_789 + np.arange(6),
    "a counter of six digits": np.arange(200_097, 200_103),
    "compact months": np.array([202311, 202312, 202401, 202402, 202403, 202404]),
    "compact days": six("2024-02-27", "D").strftime("%Y%m%d").astype(int),
    "compact hours": six("2024-01-31 22:00", "h").strftime("%Y%m%d%H").astype(int),
    "compact hours up to 24": np.r_[2024013123, 2024013124, 2024020101:2024020105],
    "milliseconds": six("2024", "100ms"),
    "days into summer time": six("2024-03-29", "D", "Europe/Paris"),
    "hours out of summer time": six("2024-10-27", "h", "Europe/Paris"),
    "weeks": six("2024", "W"),
    "month starts": six("2024", "MS"),
    "month ends": six("2023-12", "ME"),
    "quarters": six("2024", "QS"),
    "year ends": six("2020", "YE"),
    "periods": pd.period_range("2023-11", periods=6, freq="M"),
    "durations": pd.to_timedelta(range(6), unit="s"),
    "ordered names": pd.Categorical(list("zyxcba"), list("zyxcba"), ordered=True),
}


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_shuffled_rows_with_a_gap_give_the_grid_back(grid):
    table = steps(grid[[4, 0, 5, 1]])
    assert table["t"].tolist() == list(grid)
    assert_array_equal(table["y"], [1, 3, np.nan, np.nan, 0, 2])


@pytest.mark.parametrize(
    ("layout", "frequency"),
    [
        *[(x, "D") for x in ("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y")],
        *[(x, "D") for x in ("%d %b %Y", "%B %d, %Y")],
        *[(x, "D") for x in ("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%G-W%V-%u")],
        *[(x, "MS") for x in ("%YM%m", "%Y %b", "%b-%Y")],
        ("%m/%d/%y %H:%M", "5h"),
        *[(x, "MS") for x in ("%Y-%m", "%b %Y", "%B %Y", "%m/%Y", "%m.%Y", "%m-%Y")],
        *[(x, "5h") for x in ("%Y-%m-%dT%H:%M:%S", "%m/%d/%Y %I:%M %p")],
        *[(x, "12h") for x in ("%m/%d/%Y %I:%M:%S\u202f%p", "%Y-%m-%d %H:%M:%S,000")],
    ],
)
def test_dates_as_text(layout, frequency):
    grid = six("2023-10-29", frequency)
    assert steps(grid[[4, 0, 5, 1]].strftime(layout))["t"].tolist() == list(grid)


def counted_to_24(layout):
    """Hours across the end of a year, as loggers write them that count from 1 to 24."""
    grid = pd.date_range("2023-12-30 22:00", periods=54, freq="h")
    before = grid - pd.Timedelta(hours=1)
    return grid, [x.strftime(layout.replace("%H", f"{x.hour + 1:02}")) for x in before]


@pytest.mark.parametrize(
    "layout",
    [
        *["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.000", "%Y%m%dT%H%M"],
        *["%d/%m/%Y %H:%M", "%m/%d/%Y  %H:%M:%S", "%d.%m.%y %H:%M", "%d %b %Y %H:%M"],
        *["%Y-%m-%dT%H:%MZ", "%Y-%m-%d %H:%M:%S+00:00", "%d/%m/%Y %H:%M +0000"],
    ],
)
def test_hour_24_is_the_midnight_that_ends_the_day(layout):
    grid, text = counted_to_24(layout)
    assert steps(text)["t"].dt.tz_localize(None).tolist() == list(grid)
    assert steps(text[2::24])["t"].dt.tz_localize(None).tolist() == list(grid[2::24])


@pytest.mark.parametrize("layout", ["%H:%M %d/%m/%y", "%Y%m%d%H", "%Y %j %H%M", "%d.%m.%Y %Hh"])
def test_hour_24_in_a_given_format(layout):
    grid, text = counted_to_24(layout)
    assert read_formatted(pd.Series(text), layout).tolist() == list(grid)


@pytest.mark.parametrize("frequency", ["MS", "YS", "YE", pd.DateOffset(months=1)], ids=str)
def test_a_short_year_that_comes_first_is_not_taken_for_the_day(frequency):
    dates = pd.date_range("2013-01-15", periods=15, freq=frequency)
    with pytest.raises(ValueError, match="is ambiguous"):
        steps(dates.strftime("%y-%m-%d"))


@pytest.mark.parametrize(
    "dates",
    [
        ["15-06-15", "16-06-15", "17-06-15"],
        ["17.06.15", "16.06.15", "15.06.15"],
        ["15/03/20", "18/07/21", "21/09/22"],
    ],
)
def test_dates_that_are_in_order_with_the_year_first_or_last_are_refused(dates):
    with pytest.raises(ValueError, match="is ambiguous"):
        steps(dates, gaps="ignore")


def test_the_turn_of_a_month_shows_that_the_year_comes_last():
    days = pd.date_range("2024-01-28", periods=6)
    assert steps(days.strftime("%d-%m-%y"))["t"].tolist() == list(days)


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["27/02/23", "28/02/23", "29/02/23"], "'29/02/23'.*not a number or a date"),
        (["30/02/23", "31/02/23"], "'30/02/23'.*not a number or a date"),
        (["12/31/68", "01/31/69"], "'12/31/68'.*this century or the last"),
    ],
)
def test_a_doubtful_date_with_a_short_year_is_named(dates, message):
    with pytest.raises(ValueError, match=message):
        steps(dates)


def test_a_week_is_its_monday():
    mondays = pd.date_range("2020-12-21", periods=4, freq="7D")
    assert steps(["2020-W52", "2020W53", "2021-W02"])["t"].tolist() == list(mondays)


def test_numbers_and_quarters_as_text():
    assert steps(["10", " 9", "12"])["t"].tolist() == [9, 10, 11, 12]
    quarters = steps(["2024-Q2", "Q3 2023", "2023-Q4"])["t"].astype(str)
    assert quarters.tolist() == ["2023Q3", "2023Q4", "2024Q1", "2024Q2"]


def test_offsets_in_text_are_read_as_utc():
    grid = six("2024-10-27", "h", "Europe/Paris")
    times = steps(grid.delete(4).astype(str))["t"]
    assert times.tolist() == list(grid) and str(times.dt.tz) == "UTC"


@pytest.mark.parametrize(
    ("days", "filled"),
    [
        (["03-29", "03-30", "04-01"], "2024-03-31 03:00:00+02:00"),
        (["10-25", "10-26", "10-28"], "2024-10-27 02:30:00+02:00"),
    ],
)
def test_a_daily_gap_may_fall_on_the_hour_that_the_clocks_change(days, filled):
    times = pd.DatetimeIndex([f"2024-{day} 02:30" for day in days], tz="Europe/Paris")
    assert str(steps(times)["t"][2]) == filled


def test_a_missing_weekday_is_a_gap_unless_ignored():
    days = pd.bdate_range("2024-01-01", periods=7).delete(2)
    assert_array_equal(steps(days)["y"], [0, 1, np.nan, 2, 3, 4, 5])
    assert steps(days[::-1], gaps="ignore")["y"].tolist() == [5, 4, 3, 2, 1, 0]


def test_jitter_and_rounding_do_not_change_the_length_of_a_long_gap():
    kept = np.delete(np.arange(2000), slice(100, 400))
    jitter = np.random.default_rng(0).integers(-2, 3, len(kept))
    minutes = pd.Timestamp("2024") + pd.to_timedelta(60 * kept + jitter, unit="s")
    assert_array_equal(steps(minutes).dropna().index, kept)
    assert_allclose(steps((kept / 30).round(3))["t"], np.arange(2000) / 30, atol=1e-3)


def test_gaps_are_not_filled_between_sequences():
    frame = pd.DataFrame({"id": list("aabbc"), "t": [1, 2, 50, 52, 2], "y": 0})
    data = sp.Sequences.from_frame(frame, observations="y", by="id", time="t")
    assert data.lengths.tolist() == [2, 3, 1]


def test_mostly_filled_steps_warn():
    with pytest.warns(UserWarning, match="turns 3 rows into 100 steps: 2 is followed by 100"):
        assert len(steps([1, 2, 100])) == 100


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([0, 2, 5, 7], "not evenly spaced: 2 is followed by 5 in row 2"),
        ([*range(0, 200, 10), 51], "not evenly spaced: 50 is followed by 51 in row 20"),
        ([2001, 2002, 20030], "3 rows into 18,030 steps: 2002 is followed by 20030"),
        ([202351, 202352, 202401], "years and weeks"),
        (["1", "2", "2.0"], "repeated"),
        ([1, 2, np.inf], "'inf' in column 't', row 2, is not finite"),
        (["1", "2", "x"], "'x' in column 't', row 2"),
        (["01/02/2024", "02/02/2024"], "'01/02/2024'.* is ambiguous"),
        (["24-01-13", "24-01-14"], "'24-01-13'.* is ambiguous"),
        (["31/12/55", "13/01/56"], "give their format"),
        (["2024-01-01 23:30", "2024-01-01 24:30"], "'2024-01-01 24:30' in column 't', row 1"),
        (["13/01/2024 23:30", "13/01/2024 24:30"], "'13/01/2024 24:30' in column 't', row 1"),
        (["2024-01-01 24:00", "2024-01-02 00:00"], "repeated"),
        (["2024-02-28", "2024-02-30"], "'2024-02-30' in column 't', row 1"),
        (["2024-01-01", "now"], "'now'"),
        (["2024-01-01 00:00Z", "2024-01-01 01:00"], "mixes times with a zone"),
        (["20240101T0000+0100", "20240101T0100"], "mixes times with a zone"),
        ([2024013123, 2024013124, 2024020100], "repeated: 2024013124 is followed by 2024020100"),
        ([True, False], "numbers or dates"),
    ],
)
def test_bad_times(times, message):
    with pytest.raises((ValueError, TypeError), match=message):
        steps(times)
