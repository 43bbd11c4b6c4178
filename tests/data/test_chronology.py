"""Dated rows are read in order of time, and results come back in the order of the rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from seqppl import losses
from seqppl.cli._main import parser
from seqppl.cli._reading import read
from seqppl.cli._segment import described

MODEL = sp.HMM(
    2, sp.emissions.Gaussian([0, 2], 1), initial=[0.9, 0.1], transition=[[0.7, 0.3], [0.1, 0.9]]
)
DAYS = pd.date_range("2024-01-10", periods=8, name="day")
SERIES = pd.Series([0.1, -0.3, np.nan, 2.4, 1.0, 2.9, 1.8, 2.2], DAYS, name="y")
NEWEST_FIRST, SHUFFLED = np.arange(8)[::-1], np.array([3, 0, 7, 5, 1, 2, 6, 4])
FORMS = {
    "series": lambda x: x,
    "list of frames": lambda x: [x.to_frame()],
    "frame": lambda x: sp.Sequences.from_frame(x.to_frame(), observations="y"),
    "levels": lambda x: sp.Sequences.from_frame(
        pd.concat({"a": x}, names=["site"]).to_frame(), observations="y", by="site"
    ),
    "periods": lambda x: x.to_period("D"),
    "dates": lambda x: x.set_axis(x.index.date),
    "ISO text": lambda x: x.set_axis(x.index.astype(str)),
    "other text": lambda x: x.set_axis(x.index.strftime("%d.%m.%Y")),
    "years": lambda x: x.set_axis(pd.Index(2000 + x.index.day, name="year")),
}


@pytest.mark.parametrize("rows", [NEWEST_FIRST, SHUFFLED], ids=["newest first", "shuffled"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_is_read_in_order_of_time(form, rows):
    (clean,) = MODEL.infer(SERIES.to_numpy()).marginals()
    assert_allclose(MODEL.infer(form(SERIES.iloc[rows])).marginals()[0], clean[rows])


def test_a_forecast_goes_on_from_the_latest_day():
    clean, found = (sp.forecast(MODEL, x, 2).posterior for x in (SERIES, SERIES[::-1]))
    pd.testing.assert_frame_equal(found.to_frame(), clean.to_frame())
    assert found.to_frame()["day"].dt.day.tolist() == [18, 19]


def test_results_belong_to_the_rows_as_listed():
    listed = SERIES.iloc[SHUFFLED]
    clean, found = MODEL.infer(SERIES), MODEL.infer(listed)
    assert_array_equal(found.best_path()[0], clean.best_path()[0][SHUFFLED])
    assert_allclose(found.change_time(1)[0], clean.change_time(1)[0][[*SHUFFLED, 8]])
    assert found.span_probability(1, 4, 6, segment=True) == pytest.approx(
        clean.span_probability(1, 1, 3, segment=True)
    )
    assert found.to_frame()["day"].tolist() == listed.index.tolist()
    by_day, prices = np.arange(1.0, 9)[:, None, None] * [[0, 1], [0.1, 0]], np.arange(8.0)
    steps = sp.decide(found, losses.CostMatrix(by_day[SHUFFLED]))
    ordered = sp.decide(clean, losses.CostMatrix(by_day))
    assert_array_equal(steps.actions[0], ordered.actions[0][SHUFFLED])
    assert_allclose(steps.expected_cost, ordered.expected_cost)
    change = sp.decide(found, losses.ChangeTime(1, prices[SHUFFLED], 1))
    day = DAYS[sp.decide(clean, losses.ChangeTime(1, prices, 1)).actions[0]]
    assert listed.index[change.actions[0]] == change.to_frame()["day"][0] == day
    events, in_order = (
        sp.decide(x, losses.Events(1, miss=2, false_alarm=1)) for x in (found, clean)
    )
    days = set(DAYS[in_order.actions[0]])
    assert listed.index[events.actions[0]].tolist() == events.to_frame()["day"].tolist()
    assert days and set(events.to_frame()["day"]) == days


def test_inputs_and_labels_stay_with_their_rows():
    listed = SERIES.iloc[SHUFFLED]
    data = sp.Sequences([listed], [SHUFFLED * 10.0], [SHUFFLED])
    assert_array_equal(data.observations[0], listed)
    assert_array_equal(data.labels[0], SHUFFLED)
    assert [step[0] for step in data.inputs[0]] == list(SHUFFLED * 10)
    words = sp.features.extract(listed.index.day.to_series(listed.index), sp.features.offsets([1]))
    assert words.inputs[0][0] == {"[1]=14": 1}
    assert_array_equal(data._labels, range(8))
    assert_array_equal(data._features().numbers[:, 0], range(0, 80, 10))


def test_a_column_of_dates_counts_only_if_it_never_rises():
    for rows, order in ((NEWEST_FIRST, range(8)), (SHUFFLED, SHUFFLED)):
        frame = pd.DataFrame({"day": DAYS[rows], "y": rows})
        assert_array_equal(sp.Sequences.from_frame(frame, observations="y").cells()[:, 0], order)


@pytest.mark.parametrize(
    ("days", "message"),
    [([0, 1, 0, 1], "2024-01-10 00:00:00 is repeated"), ([1, -1, 0], "missing")],
)
def test_an_order_that_the_dates_leave_open_is_refused(days, message):
    index = DAYS.take(days, fill_value=pd.NaT)
    with pytest.raises(ValueError, match=message):
        sp.Sequences(pd.Series(0, index))


def test_a_stream_refuses_to_go_back_in_time():
    stream, frame = sp.Filter(MODEL), SERIES.to_frame()
    stream.update(frame.iloc[1])
    with pytest.raises(ValueError, match="oldest first"):
        stream.update(frame.iloc[0])
    stream.reset()
    assert stream.update(frame.iloc[0]).sum() == pytest.approx(1)


@pytest.mark.parametrize("rows", [NEWEST_FIRST, SHUFFLED], ids=["newest first", "shuffled"])
@pytest.mark.parametrize("times", [DAYS, pd.Index(range(2000, 2008), name="year")])
def test_the_command_orders_a_file_by_its_dates(tmp_path, rows, times):
    pd.DataFrame({times.name: times[rows], "y": rows}).to_csv(
        path := tmp_path / "file.csv", index=False
    )
    options = parser().parse_args(["segment", str(path), "--observe", "y"])
    data = read(options, described(options)[1])
    assert_array_equal(data.numbers()[:, 0], range(8))
    assert_array_equal(data.to_frame()["y"].astype(int), rows)
    assert f"row {2 + rows.argmin()}" in data.locate(0)


def modelled(data):
    return data.numbers()[:, 0].tolist()


def test_the_labels_dates_do_not_order_inputs_that_have_none():
    labels = pd.Series(list("aab"), DAYS[:3][::-1])
    assert modelled(sp.Sequences([np.array([3.0, 2, 1])], labels=[labels])) == [3, 2, 1]


def test_a_panel_listed_newest_first_is_read_oldest_first():
    index = pd.MultiIndex.from_product([["FR", "DE"], [2023, 2022]], names=["country", "year"])
    frame = pd.DataFrame({"y": [2.0, 1, 4, 3]}, index)
    assert modelled(sp.Sequences.from_frame(frame, observations="y", by="country")) == [1, 2, 3, 4]


def test_a_blank_date_does_not_leave_the_rows_backwards(tmp_path):
    frame = pd.DataFrame({"day": [None, *DAYS[:3][::-1].astype(str)], "y": [4.0, 3, 2, 1]})
    data = sp.Sequences.from_frame(frame, observations="y")
    assert modelled(data) == [1, 2, 3, 4]
    assert data.to_frame()["step"].tolist() == [0, 1, 2, 3]
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    options = parser().parse_args(["segment", str(path), "--observe", "y"])
    assert modelled(read(options, described(options)[1])) == [1, 2, 3, 4]


def test_one_sequences_dates_show_how_to_read_anothers():
    days = ["15/01/2024", "14/01/2024"], ["02/01/2024", "01/01/2024"]
    assert modelled(sp.Sequences([pd.Series([2.0, 1], x) for x in days])) == [1, 2, 1, 2]


def test_the_inputs_ahead_are_read_in_order_of_time_too():
    line = sp.emissions.Regression(sp.emissions.Gaussian(scale=1), intercept=[0], weight=[[1]])
    frame = pd.DataFrame({"day": DAYS, "x": np.arange(8.0), "y": np.arange(8.0)})[::-1]
    data = sp.Sequences.from_frame(frame[3:], observations="y", inputs="x")
    model = sp.HMM(1, line, initial=[1], transition=[[1]])
    assert_allclose(sp.forecast(model, data, inputs=frame[:3][["day", "x"]]).mean()[0], [5, 6, 7])


def test_a_business_calendar_is_kept():
    step = pd.offsets.CustomBusinessDay(calendar=np.busdaycalendar("1111001"))
    days = pd.date_range("2024-06-25", periods=9, freq=step)
    ahead = sp.forecast(MODEL, pd.Series(0.0, days[:7]), 2).to_frame()
    assert ahead["time"].tolist() == days[7:].tolist()
