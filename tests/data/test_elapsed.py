"""The same data as a model in continuous time reads it, and as any other reader does."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl.sensors._readings import read as read_stations

DISCRETE = sp.HMM(2, sp.emissions.Poisson())


def timed(unit=None):
    return sp.HMM(2, sp.emissions.Poisson(), transition=sp.transitions.Continuous(unit=unit))


def read(times, **options):
    frame = pd.DataFrame({"t": times, "y": np.arange(len(times)), "x": 1.0})
    return sp.Sequences.from_frame(frame, observations="y", time="t", **options)


@pytest.mark.parametrize("options", [{}, {"gaps": "ignore"}, {"inputs": "x"}])
@pytest.mark.parametrize("times", [[0, 1, 4], [1, 2, 100], [0.3, 1.1, 7], [2, 2, 5], [1, 2, 9e5]])
def test_rows_keep_their_own_times(times, options):
    data = read(times, **options)
    assert_allclose(timed().elapsed(data)[0], np.diff(times, prepend=times[0]))
    assert timed().as_sequences(data).to_frame()["y"].tolist() == [0, 1, 2]


def test_other_readers_still_fill_or_refuse():
    grid, uneven = read([0, 1, 4]), read([0.3, 1.1, 7])
    rows = timed().as_sequences(grid)
    assert DISCRETE.elapsed(grid)[0].tolist() == [0, 1, 1, 1, 1]
    with pytest.raises(ValueError, match="left out the gaps"):
        sp.fit_em(DISCRETE, rows)
    for data in (uneven, timed().as_sequences(uneven)):
        for reader in (
            DISCRETE.as_sequences,
            lambda x: sp.features.extract(x, [sp.features.bias()]),
        ):
            with pytest.raises(ValueError, match="not evenly spaced"):
                reader(data)


DAYS = pd.to_datetime(["2024-02-28", "2024-03-01", "2024-04-01"])


@pytest.mark.parametrize(
    ("times", "unit", "expected"),
    [
        (DAYS, "days", [2, 31]),
        (DAYS.strftime("%Y-%m-%d"), "year", [2 / 365.25, 31 / 365.25]),
        (DAYS.tz_localize("Europe/Paris"), "hour", [48, 31 * 24 - 1]),
        (DAYS.to_period("D"), pd.Timedelta(hours=12), [4, 62]),
        (DAYS - DAYS[0], "6h", [8, 124]),
        ([20240228, 20240301, 20240401], "day", [2, 31]),
        (1_700_000_000_123_456_789 + np.array([0, 1, 4]), None, [1, 3]),
    ],
)
def test_dates_are_counted_in_the_unit(times, unit, expected):
    for data in (read(times), sp.Sequences([[0, 1, 2]], times=[times])):
        assert_allclose(timed(unit).elapsed(data)[0][1:], expected)


def test_newest_first():
    series = pd.Series([0, 1, 2], DAYS[::-1])
    assert timed("day").elapsed(series)[0].tolist() == [31, 2, 0]
    frame = timed().as_sequences(read([5, 2, 2, 0])).to_frame()
    assert frame["y"].tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: read(DAYS), 'Continuous\\(unit="day"\\)'),
        (lambda: [[1, 2]], "the data has none"),
        (lambda: pd.Series([1, 2], [7, 9]), "the data has none"),
        (lambda: pd.Series([1, 2], [7.5, 0.5]), "out of order at sequence 0, step 1"),
        (lambda: sp.Sequences([[1], [1, 2]], times=[[9], [3, 2]]), "order at sequence 1, step 1"),
        (lambda: sp.Sequences([[1, 2]], times=[[3, np.nan]]), "sequence 0, step 1 is missing"),
        (lambda: sp.Sequences([[1, 2]], times=[[3]]), "2 steps of observations, but 1 of times"),
        (lambda: read(np.tile(np.arange(12) ** 0.5, 2)), "name the column of ids"),
    ],
)
def test_bad_times(data, message):
    with pytest.raises(ValueError, match=message):
        timed().elapsed(data())


def test_plain_arrays_warn_until_a_model_in_continuous_time_has_read_them():
    data = read([0.3, 1.1, 7], labels="y", inputs="x")
    assert "3 steps at uneven times" in repr(data)
    for name in ("observations", "labels", "inputs"):
        with pytest.warns(UserWarning, match="not even steps. The times in 't'"):
            getattr(pickle.loads(pickle.dumps(data)), name)
    timed().elapsed(data)
    assert data.labels[0].tolist() == [0, 1, 2]
    with pytest.warns(UserWarning, match="turns 3 rows into 100 steps"):
        assert len(read([1, 2, 100]).observations[0]) == 100


def test_inputs_ahead_and_sensors_must_have_even_steps():
    family = sp.emissions.Regression(sp.emissions.Poisson(), intercept=[0], weight=[[1]])
    model = sp.HMM(["only"], family, initial=[1], transition=[[1]])
    uneven, loss = read([0.3, 1.1, 7], inputs="x"), sp.losses.ChangeTime("only", early=1, late=1)
    with pytest.raises(ValueError, match="not evenly spaced"):
        sp.forecast(model, read([0, 1, 2], inputs="x"), inputs=uneven)
    with pytest.raises(ValueError, match="not evenly spaced"):
        sp.Alarm(model, loss, inputs=uneven)
    with pytest.raises(ValueError, match="is repeated"):
        read_stations(pd.DataFrame({"a": [1.0, 2, 3]}, DAYS[[0, 1, 1]]))


def test_predictions_for_the_rows_are_compared_with_the_rows():
    data = read([0, 1, 4], labels="y")
    assert sp.checks.accuracy(data, [[0, 1, 1]]) == sp.checks.accuracy(data, [[0, 1, 2, 2, 1]])


@pytest.mark.parametrize(
    ("start", "unit"),
    [(1701010101, None), (1701010101, "second"), (200001, "second"), (20240131, "1ms")],
)
def test_a_clock_that_happens_to_spell_a_date_is_still_a_number(start, unit):
    for gap in (1, 40, 70):
        assert timed(unit).elapsed(read([start, start + gap]))[0].tolist() == [0, gap]
