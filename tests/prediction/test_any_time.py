"""Inference, forecasts and filters in continuous time, against products of SciPy's `expm`."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

import seqppl as sp
from tests import clinic
from tests.clinic import DATA, FRAME, MODEL, PATIENTS, generator, on_grid

START = pd.Timestamp("2020-01-01")
DATED = FRAME.assign(years=START + pd.to_timedelta(FRAME["years"], "D"))


def test_the_state_is_inferred_between_and_after_the_rows():
    asked = [5.0, 0.7, 1.3, 4.0]
    posterior = MODEL.infer(DATA, at=asked)
    frame = posterior.to_frame()
    for (_, found), rows in zip(frame.groupby("id"), PATIENTS, strict=True):
        times, expected = on_grid(rows, [x for x in asked if x > rows["years"].min()])
        np.testing.assert_array_equal(found["years"], times)
        np.testing.assert_allclose(found.filter(like="p_"), expected, atol=1e-5)
    at_rows = FRAME[["id", "years"]].merge(frame)
    pd.testing.assert_frame_equal(at_rows, MODEL.infer(DATA).to_frame(), atol=1e-5)


def test_times_may_be_dates_of_each_sequence():
    asked = pd.DataFrame({"id": ["b", "a"], "years": ["2020-01-03", "2020-01-02"]})
    dated = clinic.model("day").infer(clinic.sequences(DATED[::-1]), at=asked)
    plain = MODEL.infer(DATA, at=[[1], [2]])
    np.testing.assert_allclose(dated.marginals()[::-1], plain.marginals(), atol=1e-5)
    assert pd.Timestamp("2020-01-02") in dated.to_frame()["years"].tolist()


def test_a_forecast_holds_each_rows_inputs_until_the_next():
    now, table = on_grid(PATIENTS[0], [])[1][-1], {"drug": [2.0, 0.0]}
    first = now @ expm(0.5 * generator(0.5))
    ahead = sp.forecast(MODEL, DATA, after=[0.5, 3], inputs=table)
    alive, dead = ahead.posterior.marginals()
    np.testing.assert_allclose(alive, [first, first @ expm(2.5 * generator(2))], atol=1e-5)
    np.testing.assert_allclose(dead, [[0, 0, 1]] * 2, atol=1e-6)
    frame = ahead.to_frame()
    np.testing.assert_allclose(frame[["years", "ahead"]].T, [[3.6, 6.1, 4.7, 7.2], [0.5, 3] * 2])
    for when in ({"after": ["12h", "3D"]}, {"at": ["2020-01-05 12:00", "2020-01-07 02:24"]}):
        dated = sp.forecast(clinic.model("day"), clinic.sequences(DATED), **when)
        assert dated.to_frame()["years"].dtype.kind == "M"
        last = dated.posterior.marginals()[0][-1]
        np.testing.assert_allclose(last, now @ expm(3 * generator(0.5)), atol=1e-5)


def test_a_filter_takes_each_readings_time(tmp_path):
    stream, rows = sp.Filter(MODEL), PATIENTS[1]
    for seen, row in enumerate(rows.itertuples(), 1):
        if seen == 3:  # Asking in between changes nothing.
            between = stream.update(None, {"drug": 0}, time=2)
            np.testing.assert_allclose(between, on_grid(rows[:2], [2])[1][-1], atol=1e-5)
            sp.save(stream, tmp_path / "filter.seqppl")
            stream = sp.load(tmp_path / "filter.seqppl")
        found = stream.update(row.test, {"drug": row.drug}, time=row.years)
        np.testing.assert_allclose(found, on_grid(rows[:seen], [])[1][-1], atol=1e-5)
    for reading in (None, 2):  # Nobody dies twice.
        stream.update(reading, {"drug": 0}, time=5)
    expected = MODEL.log_likelihood(clinic.sequences(rows))
    assert stream.log_likelihood == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match=r"out of order at step 7.*4 comes after 5\.$"):
        stream.update(None, {"drug": 0}, time=4)
    with pytest.raises(ValueError, match="give each reading its time="):
        stream.update(None, {"drug": 0})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: sp.forecast(MODEL, DATA, at=4), r"4 comes before the last row, at sequence 'b'"),
        (lambda: sp.forecast(MODEL, DATA, after=[2, 1]), "must rise: 4.1 follows 5.1"),
        (lambda: sp.forecast(MODEL, DATA, after=-1), "not negative"),
        (lambda: sp.forecast(MODEL, DATA, after="2D"), "needs a unit"),
        (lambda: sp.forecast(MODEL, DATA), "Say when"),
        (lambda: MODEL.infer(DATA, at=[np.nan]), "missing time"),
        (lambda: MODEL.infer(DATA, at="2020-01-01"), "times like the data's"),
        (lambda: MODEL.infer(DATA, at=[[1]]), "has lists for 1"),
        (lambda: MODEL.infer(DATA, at=FRAME.assign(id="c")), "Row 0 of at names no sequence"),
        (lambda: sp.HMM(2, sp.emissions.Poisson()).infer([[1]], at=1), "counts steps"),
    ],
)
def test_bad_times_are_refused(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()


@pytest.mark.thorough
def test_impute_fills_in_the_times_that_are_asked_for():
    filled = sp.impute(MODEL, DATA, at=[2.8]).to_frame()
    expected = [
        (on_grid(x, [2.8])[1] @ clinic.READ)[i].argmax()
        for i, x in zip((3, 2), PATIENTS, strict=True)
    ]
    assert filled.query("years == 2.8")["test"].tolist() == expected


@pytest.mark.thorough
def test_a_bayesian_fit_averages_over_its_draws():
    with pytest.warns(UserWarning):  # Of so little data, and so few steps.
        fit = sp.fit_svi(MODEL, DATA, fixed=["emission.probs", "initial"], steps=50, draws=4)
    draws = fit.samples
    models = [
        MODEL.with_parameters(
            {
                path: draws[path].reshape(4, *np.shape(MODEL.parameters()[path]))[i]
                for path in ("transition.rate", "transition.weight")
            }
        )
        for i in range(4)
    ]
    loss = sp.losses.ChangeTime("ill", 1, 1e6)
    for query in (
        lambda x: x.infer(DATA, at=[2, 6]).marginals(),
        lambda x: sp.forecast(x, DATA, after=[1, 2.5]).posterior.marginals(),
        lambda x: sp.decide(x.infer(DATA), loss).expected_cost,
    ):
        np.testing.assert_allclose(query(fit), np.mean([*map(query, models)], 0), atol=1e-4)
    axes = sp.forecast(fit, DATA, 2).plot()
    assert axes[-1].get_xlim() == pytest.approx((0, 5.1))
