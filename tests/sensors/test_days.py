import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_series_equal

from seqppl.sensors import DayHMM
from tests.sensors.weather import HISTORY, LATER


@pytest.fixture(scope="module")
def days():
    return DayHMM("A", classes=4).fit(HISTORY)


def test_a_class_is_predicted_far_better_than_by_the_commonest(days):
    truth, found = days.classify(LATER["A"]), days.predict(LATER)
    assert (found == truth).mean() > 0.8 > truth.value_counts(normalize=True).max() + 0.2
    assert_series_equal(found, days.predict(LATER.assign(A=-999)))


def test_the_classes_are_bands_between_the_edges(days):
    low, middle, high = days.edges
    assert_allclose(middle - low, high - middle)
    found = days.classify([low - 99, low, (middle + high) / 2, high + 99, np.nan])
    assert found.tolist() == [0, 1, 2, 3, pd.NA]


def test_a_day_is_predicted_alone_and_through_gaps(days):
    readings, day = LATER.copy(), str(LATER.index[100].date())
    assert_series_equal(days.predict(readings.loc[day]), days.predict(readings).loc[day])
    readings.loc[day] = np.nan
    readings.iloc[::5] = np.nan
    found = days.predict(readings)
    assert found.isna().sum() == 24 and found.loc[day].isna().all()
    assert (found == days.classify(LATER["A"])).mean() > 0.75


def test_codes_and_jittered_times_change_little(days):
    def jittered(frame):
        seconds = np.random.default_rng(0).integers(-20, 20, len(frame))
        return frame.set_axis(frame.index + pd.to_timedelta(seconds, "s"))

    assert days.predict(jittered(LATER)).tolist() == days.predict(LATER).tolist()
    history = jittered(HISTORY)
    history.iloc[::50, 0] = -999
    assert_allclose(DayHMM("A", classes=4).fit(history).edges, days.edges, atol=0.3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DayHMM("A", classes=[3, 2]), "rise"),
        (lambda: DayHMM("A").predict(LATER), "not fitted"),
        (lambda: DayHMM("A").fit(HISTORY.reset_index(drop=True)), "divides a day"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
