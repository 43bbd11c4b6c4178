"""Each kind of source, and that cross-fitting never scores a step by a fit that saw it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import seqppl as sp
from tests.calibration.drifting import BLANK, STEPS, arrays, calibrated, costs, data
from tests.calibration.drifting import model as plain
from tests.marks import thorough


def as_inputs(seed):
    readings, labels = arrays(seed)
    tables = [pd.DataFrame({"level": x, "jump": np.diff(x, prepend=x[0])}) for x in readings]
    return sp.Sequences(inputs=tables, labels=list(labels))


def assert_holds(result, test):
    expected, realised = costs(result, STEPS, test)
    assert realised == pytest.approx(expected, rel=0.3)
    assert realised < 0.9 * sum((x == "ok").sum() for x in test.labels)  # The best constant.


@pytest.mark.parametrize("sequences", [32, thorough(1)])
def test_a_classifier_that_learns_noise_by_heart_is_not_believed(sequences):
    readings = np.random.default_rng(0).normal(size=(sequences, 8192 // sequences))
    noise = sp.Sequences(list(readings), labels=list(arrays(0)[1].reshape(sequences, -1)))
    result = sp.calibrate(KNeighborsClassifier(1), noise)
    assert np.abs(np.array(result.infer(noise).marginals()) - 0.5).mean() < 0.1


@pytest.mark.parametrize("sequences", [32, 1])
def test_each_step_is_held_out_of_exactly_one_fit(sequences):
    readings, labels = (x.reshape(sequences, -1) for x in arrays(0))
    seen = []

    def fitter(model, part):
        own = np.concatenate(part.observations)
        assert (np.isnan(own) == pd.isna(np.concatenate(part.labels))).all()
        seen.append(np.isin(readings.ravel(), own))
        return plain()

    sp.calibrate(BLANK, sp.Sequences(list(readings), labels=list(labels)), fitter=fitter)
    assert seen[0].all()
    assert (np.sum(seen[1:], 0) == 4).all()
    changes = np.nonzero(np.diff(seen[1:]))[1] + 1
    assert len(changes) == 8 if sequences == 1 else (changes % 256 == 0).all()


@pytest.mark.parametrize(
    "source",
    [
        LogisticRegression(),
        RidgeClassifier(),
        OutputCodeClassifier(LogisticRegression(), code_size=3, random_state=0),
        sp.windows.SlidingWindow(RidgeClassifier(), 2, 2),
        thorough(sp.CRF()),
        thorough(sp.MEMM()),
        thorough(sp.estimators.CRF()),
    ],
    ids=lambda source: type(source).__name__,
)
def test_a_source_of_inputs_is_cross_fitted_and_saved(source, tmp_path):
    result = sp.calibrate(source, as_inputs(0), loss=STEPS)
    assert "cross-fitted" in repr(result.summary())
    assert_holds(result, as_inputs(1))
    sp.save(result, tmp_path / "file")
    np.testing.assert_array_equal(
        *(x.infer(as_inputs(1)).marginals() for x in (result, sp.load(tmp_path / "file")))
    )
    with pytest.raises(TypeError, match="such as an HMM"):
        sp.Filter(result)


def test_a_fitted_classifier_is_used_as_it_is_on_its_own_columns():
    readings, labels = (x.ravel() for x in arrays(2))
    table = pd.DataFrame({"jump": np.diff(readings, prepend=0), "level": readings})
    classifier = LogisticRegression().fit(table, labels)
    posterior = sp.calibrate(classifier, as_inputs(0)).infer(as_inputs(1))
    first = pd.DataFrame(as_inputs(1).inputs[0])[["jump", "level"]]
    np.testing.assert_allclose(
        posterior.uncalibrated.marginals()[0], classifier.predict_proba(first), atol=1e-5
    )


def test_a_pipelines_weights_go_to_its_last_step():
    (readings, labels), weights = arrays(0), np.arange(32) < 8
    weighted = sp.Sequences(list(readings), labels=list(labels), weights=weights)
    result = sp.calibrate(make_pipeline(SimpleImputer(), LogisticRegression()), weighted)
    alone = LogisticRegression().fit(readings[:8].reshape(-1, 1), labels[:8].ravel())
    np.testing.assert_allclose(result.source.estimator[-1].coef_, alone.coef_, rtol=0.01)


@pytest.mark.parametrize(
    ("last", "weights", "message"),
    [
        (np.nan, None, "at sequence 0, step 2 is missing.*SimpleImputer"),
        ("x", None, "symbols only as inputs"),
        (2.0, [2], "has weights, and KNeighborsClassifier"),
    ],
)
def test_data_that_a_classifier_cannot_take_is_refused(last, weights, message):
    few = sp.Sequences([[0.0, 1.0, last]], labels=[[0, 1, 1]], weights=weights)
    with pytest.raises(ValueError, match=message):
        sp.calibrate(KNeighborsClassifier(1), few)


@pytest.mark.parametrize(
    ("states", "reason"),
    [("abc", "all the labels 'a', 'b', 'c' lie in one sequence"), ("aaa", "only one state, 'a'")],
)
def test_sequences_of_one_state_each_leave_the_source_untouched(states, reason):
    runs = sp.Sequences(list(arrays(0)[0][:3]), labels=[[state] * 256 for state in states])
    with pytest.warns(UserWarning, match=reason):
        assert sp.calibrate(KNeighborsClassifier(1), runs).repair == "untouched"


def test_a_regressor_is_refused():
    numbers = sp.Sequences(inputs=[np.arange(40.0)[:, None]], labels=[np.arange(40) % 2])
    for source in (LinearRegression(), sp.windows.SlidingWindow(LinearRegression())):
        with pytest.raises(TypeError, match="classifier"):
            sp.calibrate(source, numbers)


@pytest.mark.slow
def test_an_unfitted_hmm_is_fitted_to_all_the_data_in_the_end():
    result = sp.calibrate(BLANK, data(0), loss=STEPS)
    readings, labels = arrays(0)
    means = [readings[labels == state].mean() for state in result.states]
    np.testing.assert_allclose(result.source.model.emission.mean, means, atol=1e-4)
    assert_holds(result, data(1))


@pytest.mark.slow
def test_a_fit_to_the_same_labels_gets_a_warning_even_after_saving(tmp_path):
    fit = sp.fit_em(BLANK, data(0), restarts=1)
    sp.save(fit, tmp_path / "fit")
    for source in (fit, sp.load(tmp_path / "fit")):
        with pytest.warns(UserWarning, match="fitted to these same labels"):
            sp.calibrate(source, data(0))
    sp.calibrate(fit, data(1))


@pytest.mark.slow
def test_a_tagger_keeps_to_its_allowed_tags_and_may_lack_a_rare_one():
    rng = np.random.default_rng(0)
    phrases = [["O"], ["B-X"], ["B-X", "I-X"]]
    tags = [[x for i in rng.integers(3, size=3) for x in phrases[i]] for _ in range(200)]
    tags.append(["B-Y", "O"])
    words = [[x if rng.random() < 0.6 else rng.choice(["O", "I-X"]) for x in row] for row in tags]
    fit = sp.fit_gradient(sp.CRF(allowed="BIO"), sp.Sequences(inputs=words, labels=tags))
    sharp = fit.model.with_parameters({k: 5 * x for k, x in fit.model.parameters().items()})
    result = sp.calibrate(sharp, sp.Sequences(inputs=words[:-1], labels=tags[:-1]))
    assert "fewer than two folds have the label 'B-Y'" in repr(result.summary())
    assert 3 < result.temperature < 6
    assert not any(x[0, result.states.index("I-X")] for x in result.infer(words).marginals())


def bayesian():
    return sp.fit_svi(BLANK, data(2), steps=200, draws=4)


def semi_markov():
    durations = sp.emissions.NegativeBinomial([30, 30], 1)
    return sp.HSMM(plain().states, plain().emission, durations, longest=8, initial=[0.5, 0.5])


@pytest.mark.parametrize(
    "make", [pytest.param(bayesian, marks=pytest.mark.slow), thorough(semi_markov)]
)
def test_draws_and_substates_are_calibrated_and_stream(make):
    result = sp.calibrate(make(), data(0), loss=STEPS)
    assert_holds(result, data(1))
    stream = sp.Filter(result)
    streamed = [stream.update(x) for x in data(1).observations[0][:30]]
    np.testing.assert_allclose(streamed, result.infer(data(1)).filtered()[0][:30], atol=1e-4)


@pytest.mark.slow
def test_an_alarm_with_no_runs_simulates_from_the_source():
    alarm = sp.Alarm(calibrated(), sp.losses.ChangeTime("worn", early=1, late=1), horizon=64)
    assert 0.05 < alarm.level < 1
    assert 0 < alarm.expected_cost < 16  # Ringing at once costs about that.
