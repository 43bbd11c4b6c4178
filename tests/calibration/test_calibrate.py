"""`calibrate` on data whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import seqppl as sp
from seqppl.calibration._candidates import Candidates
from seqppl.calibration._folds import Folds
from tests.calibration.drifting import BLANK, EVENTS, STATES, STEPS, arrays, calibrated, costs, data
from tests.calibration.drifting import model as plain


def relabelled(labels, readings=None, **more):
    readings = arrays(0)[0] if readings is None else readings
    return sp.Sequences(list(readings), labels=list(labels), **more)


def test_a_right_model_is_left_untouched():
    result = sp.calibrate(plain(), plain().simulate(256, 32), loss=STEPS)
    assert (result.repair, result.temperature) == ("untouched", 1)
    assert result.summary().to_frame()["chosen"].tolist() == [True] + [False] * 6


def test_a_model_that_is_too_sure_gets_the_true_models_posterior():
    """A third of the scale counts each reading nine times."""
    too_sure = plain().with_parameters({"emission.scale": 1.25 / 3})
    result, new = (
        sp.calibrate(too_sure, plain().simulate(256, 32)),
        plain().simulate(256, 32, seed=1),
    )
    assert result.repair == "temperature"
    assert result.temperature == pytest.approx(9, rel=0.2)
    difference = np.subtract(result.infer(new).marginals(), plain().infer(new).marginals())
    assert np.abs(difference).mean() < 0.01
    np.testing.assert_allclose(
        result.infer(new).uncalibrated.marginals(), too_sure.infer(new).marginals()
    )
    stream = sp.Filter(result)
    streamed = [stream.update(x) for x in new.observations[0][:20]]
    np.testing.assert_allclose(streamed, result.infer(new).filtered()[0][:20], atol=1e-5)


@pytest.mark.parametrize("loss", [STEPS, EVENTS], ids=["steps", "events"])
def test_under_drift_the_expected_cost_holds_on_new_data(loss):
    result = calibrated() if loss is STEPS else sp.calibrate(plain(), data(0), loss=loss)
    (hoped, before), (expected, after) = (costs(x, loss, data(1)) for x in (plain(), result))
    assert before > 1.5 * hoped
    assert after == pytest.approx(expected, rel=0.25)
    assert after < (0.9 if loss is STEPS else 1) * before


def test_the_summary_prices_the_untouched_source_as_judge_does():
    table = calibrated().summary().to_frame()
    judged = sp.checks.judge(plain().infer(data(0)), STEPS).to_frame()
    columns = ["expected", "realised"]
    np.testing.assert_allclose(
        table.loc["untouched", columns].astype(float), judged.loc["decision", columns], 1e-5
    )
    assert table.index[table["chosen"]].tolist() == [calibrated().repair]
    assert f"from {judged.realised['decision']:.5g}" in repr(calibrated().summary())
    assert len(calibrated().plot().patches) == len(table)


def test_judge_compares_with_the_uncalibrated_viterbi():
    judged = sp.checks.judge(calibrated().infer(data(1)), STEPS).to_frame()
    paths = zip(plain().infer(data(1)).best_path(), data(1).labels, strict=True)
    assert judged.realised["uncalibrated Viterbi"] == sum(STEPS(*x) for x in paths)


def test_a_stream_gives_the_filtered_probabilities_which_never_see_the_future():
    assert calibrated()._online.stacked is not None
    readings = arrays(1)[0].copy()
    readings[0, [3, 40]] = np.nan
    stream = sp.Filter(calibrated(), lag=2)
    streamed = [stream.update(x) for x in readings[0, :100]]
    filtered = calibrated().infer(list(readings)).filtered()[0]
    np.testing.assert_allclose(streamed, filtered[:100], atol=1e-4)
    assert stream.log_likelihood is None
    assert stream.lagged.sum() == pytest.approx(1)


def test_the_frame_of_filtered_probabilities_never_sees_the_future():
    readings = arrays(1)[0].copy()
    before = calibrated().infer(list(readings)).to_frame("filtered")
    readings[0, 100:] += 5
    after = calibrated().infer(list(readings)).to_frame("filtered")
    np.testing.assert_allclose(after["p_worn"][:100], before["p_worn"][:100], atol=1e-4)


def test_a_repair_that_reads_each_steps_own_reading_refuses_to_predict_it():
    with pytest.raises(ValueError, match="own reading"):
        calibrated().infer(data(1)).predicted()


def test_an_alarm_rings_in_a_stream_where_it_does_in_a_batch(tmp_path):
    loss = sp.losses.ChangeTime("worn", early=1, late=1)
    alarm = sp.Alarm(calibrated(), loss, runs=data(0))
    steps = alarm.run(data(1)).actions
    for i in [i for i, step in enumerate(steps) if 5 < step < 60][:2]:
        alarm.reset()
        for t, reading in enumerate(data(1).observations[i][:60]):
            alarm.update(reading)
            if t == 4:
                sp.save(alarm, tmp_path / "alarm")
                alarm = sp.load(tmp_path / "alarm")
        assert alarm.step == steps[i]
    assert alarm.step is not None


def test_a_guarantee_on_the_data_that_chose_the_repair_warns():
    loss = sp.losses.ChangeTime("worn", early=1, late=1)
    with pytest.warns(UserWarning, match="this very data"):
        sp.Alarm(calibrated(), loss, runs=data(0), false_alarms=0.2)


def test_rows_listed_newest_first_and_sequences_of_no_weight_change_nothing():
    (readings, labels), days = arrays(0), pd.date_range("2024-01-01", periods=256)
    backwards = ([pd.Series(x, days)[::-1] for x in rows] for rows in (readings, labels))
    result = sp.calibrate(
        plain(), sp.Sequences(next(backwards), labels=next(backwards)), loss=STEPS
    )
    pd.testing.assert_frame_equal(result.summary().to_frame(), calibrated().summary().to_frame())
    first = np.arange(32) < 20
    wrong = relabelled(np.where(first[:, None], labels, "worn"), weights=first)
    tables = (
        sp.calibrate(plain(), x, loss=STEPS).summary().to_frame()
        for x in (wrong, relabelled(np.where(first[:, None], labels, None)))
    )
    pd.testing.assert_frame_equal(*tables)


def test_scattered_labels_serve_a_loss_on_steps_and_else_the_log_score():
    labels = np.where(np.random.default_rng(0).random((32, 256)) < 0.1, arrays(0)[1], None)
    expected, realised = costs(
        sp.calibrate(plain(), relabelled(labels), loss=STEPS), STEPS, data(1)
    )
    assert realised == pytest.approx(expected, rel=0.3)
    summary = sp.calibrate(plain(), relabelled(labels), loss=EVENTS).summary()
    assert "too few sequences are labelled throughout" in repr(summary)
    assert "realised" not in summary.to_frame()


def test_clamped_labels_are_kept_to():
    labels = np.where(np.arange(256) % 50 == 0, arrays(1)[1], None)
    marginals = np.array(calibrated().infer(relabelled(labels), clamp=True).marginals())
    np.testing.assert_allclose(marginals[:, ::50, 1], labels[:, ::50] == "worn", atol=1e-5)


def test_a_transition_that_the_source_forbids_stays_forbidden():
    rng = np.random.default_rng(4)
    failed = np.arange(256) >= rng.integers(1, 256, (32, 1))
    readings = failed + lfilter([0.2], [1, -0.95], rng.normal(size=(32, 256)))
    lasting = plain().with_parameters({"initial": [1, 0], "transition": [[0.99, 0.01], [0, 1]]})
    held_out = relabelled(np.array(STATES)[failed * 1], readings)
    folds = Folds.of(held_out, tuple(STATES), failed.ravel() * 1)
    for candidate in Candidates([lasting.infer(held_out)] * 5, folds).all():
        worn = np.array(candidate.posteriors[0].marginals())[..., 1]
        assert not worn[:, 0].any()
        assert np.diff(worn).min() > -1e-5


@pytest.mark.parametrize("initial", [[0.5, 0.5], [1, 0]])
def test_a_start_is_forbidden_by_the_model_and_not_by_the_symbols_that_happened_to_come(initial):
    emission = sp.emissions.Categorical([[0.6, 0.4, 0], [0, 0.4, 0.6]])
    source = sp.HMM(STATES, emission, initial=initial, transition=[[0.9, 0.1], [0.1, 0.9]])
    codes = np.tile(np.arange(256) // 64 % 2, (32, 1))
    held_out = relabelled(codes, 2 * codes)
    folds = Folds.of(held_out, tuple(STATES), codes.ravel())
    support = Candidates([source.infer(held_out)] * 5, folds)._support
    assert support.starts.tolist() == [x > 0 for x in initial]
    assert support.ends.all()


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        (np.where(np.arange(8192) < 12, arrays(0)[1].ravel(), None), "and there are 12"),
        (np.full(8192, "ok"), "no step is labelled 'worn'"),
    ],
)
def test_too_few_labels_give_the_untouched_source_and_the_reason(labels, reason):
    with pytest.warns(UserWarning, match=reason):
        result = sp.calibrate(plain(), relabelled(labels.reshape(32, 256)))
    assert reason in repr(result.summary())
    np.testing.assert_array_equal(
        result.infer(data(1)).marginals(), plain().infer(data(1)).marginals()
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sp.calibrate(plain(), list(arrays(0)[0])), ValueError, "Sequences with labels"),
        (lambda: sp.calibrate(plain(), relabelled(np.full((32, 256), "x"))), ValueError, "'x'"),
        (lambda: sp.calibrate("model", data(0)), TypeError, "source must be a model"),
        (lambda: sp.calibrate(sp.HMM, data(0)), TypeError, "source must be a model"),
        (lambda: sp.calibrate(plain(), data(0), loss=[[0, 1]]), TypeError, "loss must be one"),
        (lambda: sp.calibrate(BLANK, data(0), fitter="em"), TypeError, "fitter is a function"),
        (lambda: sp.calibrate(plain(), sp.Chunks([data(0)])), TypeError, "not Chunks"),
        (lambda: sp.forecast(calibrated(), data(0), 3), TypeError, "calibrated.source"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
