"""However a frame stores its columns, the results are those of the plain frame."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeClassifier

import seqppl as sp
from seqppl.sensors._readings import read

ZONE, INPUTS = "Europe/Paris", ["k", "x", "on", "word"]
HOURS = pd.date_range("2024-10-26 12:00", periods=20, freq="h", tz=ZONE)  # The clocks go back.
rng = np.random.default_rng(0)
PLAIN = pd.DataFrame(
    {
        "id": np.repeat(["b", "a"], 20),
        "time": HOURS.append(HOURS),
        "k": rng.integers(0, 5, 40),
        "x": rng.normal(size=40).round(2),
        "on": rng.random(40) < 0.5,
        "word": rng.choice(["dry", "wet"], 40),
        "month": pd.to_datetime(["2024-02-01", "2024-01-01"]).repeat(20),
        "weight": np.repeat([0.5, 2], 20),
    }
).assign(y=lambda f: f.k + f.x + 2 * f.on + (f.word == "wet") + rng.normal(0, 0.01, 40))


def polars(frame, kinds=()):
    def column(name, values):
        if values.dtype.kind == "M":
            zone = values.dt.tz and "UTC"
            times = pl.Series((values.dt.tz_convert(None) if zone else values).to_numpy("M8[us]"))
            return times.dt.replace_time_zone(zone).dt.convert_time_zone(ZONE) if zone else times
        return pl.Series([None if pd.isna(x) else x for x in values.tolist()]).cast(
            dict(kinds).get(name, pl.Series(values.dropna().tolist()).dtype)
        )

    return pl.DataFrame({name: column(name, values) for name, values in frame.items()})


def arrow(frame):
    pytest.importorskip("pyarrow")
    return polars(frame, {"word": pl.Categorical}).to_pandas(use_pyarrow_extension_array=True)


def decimals(frame):
    amounts = frame.columns.intersection(["x", "weight"])
    return frame.assign(**{name: frame[name].map(lambda x: Decimal(str(x))) for name in amounts})


FORMS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "categorical": lambda frame: frame.astype(
        dict.fromkeys(frame.columns.intersection(["id", "time", "word", "month"]), "category")
    ),
    "objects": lambda frame: frame.astype(object),
    "decimals": decimals,
    "polars": lambda frame: polars(frame, {"id": pl.Categorical, "word": pl.Categorical}),
    "arrow": arrow,
}


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


def sequences(frame, **roles):
    return sp.Sequences.from_frame(frame, by="id", time="time", **roles)


def test_every_role(form):
    roles = {"observations": ["k", "x", "on"], "inputs": INPUTS, "labels": "on"}
    data = sequences(form(PLAIN[::-1]), **roles, group="month", weights="weight")
    expected = pd.concat([PLAIN[20:], PLAIN[:20]])
    assert_array_equal(data.numbers(), expected[["k", "x", "on"]].astype(float))
    assert data.inputs == sequences(expected, inputs=INPUTS).inputs
    assert set(data.inputs[0][0]) - {"word:dry", "word:wet"} == {"k", "x", "on"}
    assert np.concatenate(data.labels).tolist() == expected["on"].tolist()
    assert [x.month for x in data._groups] == [1, 2] and data._weights.tolist() == [2, 0.5]
    assert list(map(str, data.to_frame()["time"])) == list(map(str, expected["time"]))


def test_nulls_and_gaps(form):
    frame = PLAIN[:20].astype({"on": object})
    frame[INPUTS] = frame[INPUTS].mask(pd.Series(frame.index == 3), axis=0)
    data = sequences(form(frame.drop(15)), observations=["k", "x", "on"], labels="word")
    expected = PLAIN[["k", "x", "on"]][:20].to_numpy(float)
    expected[[3, 15]] = np.nan
    assert_array_equal(data.numbers(), expected)
    assert np.flatnonzero(pd.isna(data.labels[0])).tolist() == [3, 15]
    assert str(data.to_frame()["time"][15]) == "2024-10-27 02:00:00+01:00"


@pytest.mark.parametrize("name", ["time", "month"])
def test_times_are_no_inputs(name):
    with pytest.raises(TypeError, match=f"'{name}' holds times"):
        sequences(PLAIN, inputs=name)


@pytest.fixture(scope="module")
def regression():
    model = sp.HMM(1, sp.emissions.Regression(sp.emissions.Gaussian(), inputs=INPUTS))
    return sp.fit_em(model, sequences(PLAIN, observations="y", inputs=INPUTS), progress=False)


def test_the_inputs_of_a_forecast(form, regression):
    past, ahead = PLAIN[PLAIN.time < HOURS[13]], PLAIN[PLAIN.time >= HOURS[13]]
    data = sequences(form(past), observations="y", inputs=INPUTS)
    found = sp.forecast(regression, data, inputs=form(ahead[::-1]))
    assert_allclose(np.concatenate(found.mean()), ahead["y"], atol=0.05)
    assert list(map(str, found.posterior.to_frame()["time"])) == list(map(str, ahead["time"]))


def test_a_forecast_knows_its_sequences_however_their_ids_are_stored(form, regression):
    past, ahead = PLAIN[PLAIN.time < HOURS[13]], PLAIN[PLAIN.time >= HOURS[13]]
    data = sequences(form(past), observations="y", inputs=INPUTS)
    found = sp.forecast(regression, data, inputs=sequences(ahead, inputs=INPUTS))
    assert_allclose(np.concatenate(found.mean()), ahead["y"], atol=0.05)


def test_learners_and_windows(form):
    frame = form(PLAIN)
    tree = sp.learners.ModelTree().fit(frame[INPUTS], frame["y"])
    assert str(tree) == str(sp.learners.ModelTree().fit(PLAIN[INPUTS], PLAIN["y"]))
    rule = sp.learners.ConjunctiveRuleClassifier().fit(frame[INPUTS], frame["on"])
    assert_array_equal(rule.predict(PLAIN[INPUTS]), PLAIN["on"].to_numpy(), strict=True)
    window = sp.windows.SlidingWindow(DecisionTreeClassifier(random_state=0))
    window.fit(sequences(frame, inputs=INPUTS, labels="on"))
    assert_array_equal(np.concatenate(window.predict(sequences(PLAIN, inputs=INPUTS))), PLAIN["on"])


def test_a_sensors_readings(form):
    plain = PLAIN[["time", "k", "x"]][:20].assign(x=PLAIN["x"].mask(PLAIN.index == 3))
    readings = read(form(plain[::-1]))
    assert list(map(str, readings.times)) == list(map(str, HOURS))
    assert_array_equal(readings.values, plain[["k", "x"]])
