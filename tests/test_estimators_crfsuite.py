"""Scripts written for sklearn-crfsuite, with that library as the reference."""

import inspect

import joblib
import numpy as np
import pycrfsuite
import pytest
import sklearn_crfsuite
import sklearn_crfsuite.metrics
from scipy.stats import expon
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold, RandomizedSearchCV, cross_val_predict

import seqppl as sp
from seqppl.estimators import CRF, metrics, scorers
from tests.test_estimators import TEST, TRAIN, corpus

X, Y = corpus(12, 0)


@pytest.fixture(scope="module")
def fitted():
    return CRF().fit(X, Y)


def test_the_constructor_takes_every_argument_in_the_same_order():
    ours, theirs = (list(inspect.signature(x).parameters) for x in (CRF, sklearn_crfsuite.CRF))
    assert ours == [*theirs, "allowed", "progress"]


REFUSED = dict.fromkeys(["pa_type", "c", "error_sensitive", "averaging", "variance", "gamma"], 0)
REFUSED |= {x: 1 for x in CRF().get_params() if x.startswith("calibration")}
REFUSED |= {"algorithm": "l2sgd", "linesearch": "MoreThuente", "trainer_cls": pycrfsuite.Trainer}
REFUSED |= {"model_filename": "old.crfsuite", "num_memories": 0, "epsilon": -1, "max_linesearch": 0}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_followed_is_refused_by_name(name):
    with pytest.raises(ValueError, match=f"^{name}"):
        CRF(**{name: REFUSED[name]}).fit(X, Y)


def test_other_refusals_name_their_cause(fitted):
    with pytest.raises(ValueError, match="model_filename"):
        CRF(model_filename="old.crfsuite").predict(X)
    with pytest.raises(AttributeError, match="tagger_ is not supported"):
        fitted.tagger_.tag(X[0])
    with pytest.raises(ValueError, match="both X_dev and y_dev"):
        CRF().fit(X, Y, X)


def test_the_attributes_are_crfsuites(fitted):
    peer = sklearn_crfsuite.CRF().fit(X, Y)
    assert sorted(fitted.attributes_) == sorted(peer.attributes_)
    assert fitted.num_attributes_ == peer.num_attributes_
    fitted.classes_.remove("S0")
    assert fitted.classes_ == sorted(peer.classes_)
    ours, theirs = (crf.training_log_.last_iteration for crf in (fitted, peer))
    for key in ("loss", "feature_norm", "active_features"):
        assert ours[key] == pytest.approx(theirs[key], rel=1e-2)


def encoded(value):
    if isinstance(value, dict):
        return {encoded(key): encoded(x) for key, x in value.items()}
    if isinstance(value, list):
        return list(map(encoded, value))
    return value.encode() if isinstance(value, str) else value


@pytest.mark.parametrize(
    "form",
    [
        lambda X, y: ((iter(x) for x in X), map(iter, y)),
        lambda X, y: (list(map(pycrfsuite.ItemSequence, X)), y),
        lambda X, y: (encoded(X), encoded(y)),
    ],
    ids=["generators", "ItemSequence", "bytes"],
)
def test_other_forms_of_data_give_the_same_tagger(fitted, form):
    crf = CRF().fit(*form(X, Y))
    assert crf.state_features_ == pytest.approx(fitted.state_features_, abs=0.01)
    assert fitted.predict(form(X, Y)[0]) == fitted.predict(X)
    assert fitted.predict_single(next(iter(form(X, Y)[0]))) == fitted.predict(X)[0]
    assert fitted.score(*form(X, Y)) == fitted.score(X, Y)


@pytest.mark.parametrize("step", [{"w": "é", "n": 2.0}, ["é", "w"]])
def test_bytes_are_the_same_features_as_text(step):
    first, second = sp.Sequences(inputs=[[encoded(step), step]]).inputs[0]
    assert first == second == sp.Sequences(inputs=[[step]]).inputs[0][0]


def test_development_data_is_scored_and_not_trained_on(fitted, capsys, tmp_path):
    crf = CRF(verbose=True).fit(X, Y, *TEST)
    log = crf.training_log_
    assert len(capsys.readouterr().out.splitlines()) == len(log.iterations)
    assert crf.state_features_ == pytest.approx(fitted.state_features_, abs=1e-4)
    assert [x["loss"] for x in log.iterations] == pytest.approx(crf.fit_.history, rel=1e-5)
    assert log.iterations[0]["item_accuracy_float"] < log.last_iteration["item_accuracy_float"]
    theirs = sklearn_crfsuite.CRF().fit(X, Y, *TEST).training_log_.last_iteration
    for key in ("avg_precision", "avg_f1", "item_accuracy_float", "instance_accuracy_float"):
        assert log.last_iteration[key] == pytest.approx(theirs[key], abs=1e-4)
    for label, score in theirs["scores"].items():
        assert log.last_iteration["scores"][label] == pytest.approx(score, abs=1e-4)
    sp.save(crf, tmp_path / "ours")
    joblib.dump(crf, tmp_path / "joblib")
    for loaded in sp.load(tmp_path / "ours"), joblib.load(tmp_path / "joblib"):
        assert loaded.training_log_ == log
        assert loaded.get_params() == crf.get_params()


def test_a_fit_stops_at_the_first_iteration_that_meets_crfsuites_rule():
    log = CRF(epsilon=0.3, delta=0).fit(X, Y).training_log_.iterations
    met = [x["error_norm"] <= 0.3 * max(x["feature_norm"], 1) for x in log]
    assert met.index(True) == len(log) - 1
    losses = CRF(epsilon=0, delta=0.01, period=2).fit(X, Y).fit_.history
    assert (losses[:-2] - losses[2:] < 0.01 * losses[2:]).tolist().index(True) == len(losses) - 3
    assert len(CRF(max_iterations=3).fit(X, Y).training_log_.iterations) == 3


@pytest.mark.slow
def test_the_memory_changes_the_path_and_not_the_optimum(fitted):
    crf = CRF(num_memories=1, max_linesearch=5, linesearch="Backtracking").fit(X, Y)
    assert crf.fit_.objective == pytest.approx(fitted.fit_.objective, rel=1e-4)
    assert crf.fit_.history[4] != pytest.approx(fitted.fit_.history[4], rel=1e-4)


@pytest.mark.parametrize("paths", [[["a"], ["b", "c"]], [["a", "b"], ["b", "c"]]])
def test_predictions_join_as_one_column(fitted, paths, tmp_path):
    predicted = fitted.predict([[{"word": x} for x in path] for path in paths])
    assert np.concatenate([predicted, predicted]).tolist() == 2 * predicted.tolist()
    assert sp.checks.accuracy(np.array(predicted), predicted) == 1
    sp.save(predicted, tmp_path / "paths")
    assert sp.load(tmp_path / "paths") == predicted


@pytest.mark.thorough
def test_cross_val_predict_and_a_random_search():
    folds = KFold(2, shuffle=True, random_state=0)
    ours = cross_val_predict(CRF(), *TRAIN, cv=folds)
    for train, test in folds.split(TRAIN[0]):
        peer = sklearn_crfsuite.CRF().fit(*([part[i] for i in train] for part in TRAIN))
        assert ours[test].tolist() == peer.predict([TRAIN[0][i] for i in test]).tolist()
    scoring = make_scorer(metrics.flat_f1_score, average="weighted", labels=["S1", "S2"])
    search = RandomizedSearchCV(
        CRF(max_iterations=20), {"c2": expon()}, n_iter=1, cv=folds, scoring=scoring, random_state=0
    )
    assert search.fit(*TRAIN).best_score_ > 0.7


@pytest.mark.parametrize("name", metrics.__all__)
def test_the_metrics_are_crfsuites(fitted, name):
    options = {"labels": ["S1", "S2"]} if "accuracy" not in name else {}
    options |= {"average": "weighted"} if options and "score" in name else {}
    options |= {"beta": 2} if "fbeta" in name else {}
    paths = TEST[1], fitted.predict(TEST[0]).tolist()
    ours, theirs = (
        getattr(x, name)(*paths, **options) for x in (metrics, sklearn_crfsuite.metrics)
    )
    assert ours == theirs


def test_the_scorers_and_paths_of_equal_or_mismatched_lengths(fitted):
    predicted = fitted.predict(TEST[0])
    assert scorers.flat_accuracy(fitted, *TEST) == fitted.score(*TEST)
    assert scorers.sequence_accuracy(fitted, *TEST) == sp.checks.sequence_accuracy(
        TEST[1], predicted
    )
    assert (
        metrics.sequence_accuracy_score([list("ab"), list("ab")], [list("ab"), list("aa")]) == 0.5
    )
    with pytest.raises(ValueError, match="Sequence 0 has 2 steps of y_true, but 1"):
        metrics.flat_accuracy_score([["a", "b"], ["a"]], [["a"], ["b", "a"]])
