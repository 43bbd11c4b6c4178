"""Windows against tables and loops written by hand."""

import itertools
import pickle

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import seqppl as sp
from seqppl.windows import RecurrentSlidingWindow, SlidingWindow


def sticky(count, seed):
    """Three states that tend to last, seen through noise."""
    rng = np.random.default_rng(seed)
    y = [np.cumsum(rng.random(n) < 0.3) % 3 for n in rng.integers(1, 6, count)]
    return [path + rng.normal(size=len(path)) for path in y], y


TRAIN, (TEST, _) = sticky(150, 0), sticky(25, 1)


def row(x, t, left, right):
    cells = []
    for at in range(t - left, t + right + 1):
        inside = 0 <= at < len(x)
        cells += [x[at] if inside else 0] + [not inside] * (at != t)
    return cells


def fed_back(path, lags):
    """The latest labels of a path, one-hot."""
    return [lag <= len(path) and path[-lag] == k for lag in range(1, lags + 1) for k in range(3)]


def recurrent(estimator=None, **options):
    estimator = estimator or LogisticRegression()
    return RecurrentSlidingWindow(estimator, 0, 0, progress=False, **options)


def test_a_window_is_the_classifier_on_a_padded_table():
    def table(X):
        return [row(x, t, 2, 1) for x in X for t in range(len(x))]

    peer = LogisticRegression().fit(table(TRAIN[0]), np.hstack(TRAIN[1]))
    window = SlidingWindow(LogisticRegression(), left=2, right=1, fill=0).fit(*TRAIN)
    assert np.hstack(window.predict(TEST)).tolist() == peer.predict(table(TEST)).tolist()
    probs, posterior = peer.predict_proba(table(TEST)), window.infer(TEST)
    np.testing.assert_allclose(np.vstack(posterior.marginals()), probs, atol=1e-5)
    costs = np.array([[0, 1, 9], [1, 0, 9], [1, 1, 0]])
    decision = sp.decide(posterior, sp.losses.CostMatrix(costs))
    assert np.hstack(decision.actions).tolist() == (probs @ costs.T).argmin(1).tolist()
    assert decision.exact


def test_a_regressor_recovers_a_filter_by_name():
    X = list(np.random.default_rng(0).normal(size=(5, 20)))
    y = [2 * np.append(0, x[:-1]) - np.append(x[1:], 0) for x in X]
    y[0][3] = np.nan
    window = SlidingWindow(LinearRegression(), fill=0).fit([[{"x": v} for v in x] for x in X], y)
    found = dict(zip(window.get_feature_names_out(), window.estimator_.coef_, strict=True))
    expected = {"x[-1]": 2, "outside[-1]": 0, "x[0]": 0, "x[1]": -1, "outside[1]": 0}
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_recurrent_regressor_runs_a_recursion():
    X = list(np.random.default_rng(0).normal(size=(6, 12)))
    y = [np.array(list(itertools.accumulate(x, lambda a, b: 0.5 * a + b))) for x in X]
    window = recurrent(LinearRegression()).fit(X[:4], y[:4])
    np.testing.assert_allclose(window.predict(X[4:]), y[4:], atol=1e-6)
    assert window.score(X[4:], y[4:]) == pytest.approx(1)


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier(), GaussianNB()], ids=repr)
def test_symbols_work_with_sparse_and_dense_estimators(estimator):
    X = list(np.random.default_rng(0).choice(list("abc"), (60, 5)))
    y = [["start", *word[:-1]] for word in X]
    assert SlidingWindow(estimator, 1, 0).fit(X[:40], y[:40]).score(X[40:], y[40:]) == 1


def test_feedback_equals_a_loop_over_steps():
    table = [
        [x[t], *fed_back(y[:t], 2)] for x, y in zip(*TRAIN, strict=True) for t in range(len(x))
    ]
    peer = LogisticRegression().fit(table, np.hstack(TRAIN[1]))
    window = recurrent(feedback=2).fit(*TRAIN)
    posterior = window.infer(TEST)
    for x, found, marginals in zip(TEST, window.predict(TEST), posterior.marginals(), strict=True):
        path = []
        for value, own in zip(x, marginals, strict=True):
            (probs,) = peer.predict_proba([[value, *fed_back(path, 2)]])
            np.testing.assert_allclose(own, probs, atol=1e-5)
            path.append(probs.argmax())
        assert found.tolist() == path
    assert not posterior.exact


def test_backward_is_forward_on_reversed_sequences():
    def flipped(sequences):
        return [list(x[::-1]) for x in sequences]

    backward = recurrent(feedback=2, direction="backward", beam=2).fit(*TRAIN)
    forward = recurrent(feedback=2, beam=2).fit(*map(flipped, TRAIN))
    assert flipped(backward.predict(TEST)) == list(map(list, forward.predict(flipped(TEST))))


def test_a_wide_beam_finds_the_most_probable_path():
    window = recurrent(feedback=2, beam=81).fit(*TRAIN)
    found = window.predict(TEST)
    for x, own in zip(TEST, found, strict=True):
        paths = np.array(list(itertools.product(range(3), repeat=len(x))))
        table = [[x[t], *fed_back(path[:t], 2)] for path in paths for t in range(len(x))]
        logs = window.estimator_.predict_log_proba(table)[np.arange(paths.size), paths.ravel()]
        assert own.tolist() == paths[logs.reshape(paths.shape).sum(1).argmax()].tolist()
    assert (np.hstack(found) != np.hstack(window.set_params(beam=1).predict(TEST))).any()


def test_training_on_predictions_learns_to_trust_them_less():
    true, predicted = (recurrent(train_on=x).fit(*TRAIN) for x in ("true", "predicted"))
    assert np.trace(predicted.estimator_.coef_[:, 1:]) < 0.7 * np.trace(
        true.estimator_.coef_[:, 1:]
    )


def test_all_sequences_share_one_call_for_each_step(monkeypatch):
    window, sizes = recurrent().fit(*TRAIN), []
    predict = window.estimator_.predict
    monkeypatch.setattr(window.estimator_, "predict", lambda x: sizes.append(len(x)) or predict(x))
    paths = window.predict([np.zeros(3), np.zeros(0), np.zeros(1)])
    assert (sizes, list(map(len, paths))) == ([2, 1, 1], [3, 0, 1])


def test_grid_search_and_pickle():
    X = list(np.random.default_rng(0).normal(size=(30, 6)))
    y = [np.append(x[1:], 0) > 0 for x in X]
    search = GridSearchCV(SlidingWindow(LogisticRegression()), {"right": [0, 1]}, cv=2).fit(X, y)
    assert search.best_params_ == {"right": 1}
    assert pickle.loads(pickle.dumps(search.best_estimator_)).score(X, y) > 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SlidingWindow(LogisticRegression).fit(*TRAIN), "classifier or regressor"),
        (lambda: SlidingWindow(LogisticRegression(), left=-1).fit(*TRAIN), "left"),
        (lambda: SlidingWindow(LogisticRegression()).fit(TRAIN[0]), "needs labels"),
        (lambda: SlidingWindow(LogisticRegression()).predict(TEST), "not fitted"),
        (lambda: SlidingWindow(LinearSVC()).fit(*TRAIN).infer(TEST), "predict_proba"),
        (lambda: SlidingWindow(LinearRegression()).fit([[1.0]], [["a"]]), "use a classifier"),
        (lambda: recurrent(LinearSVC(), beam=2).fit(*TRAIN), "predict_proba"),
        (lambda: recurrent(direction="left").fit(*TRAIN), "backward"),
        (
            lambda: SlidingWindow(KNeighborsClassifier()).fit(
                sp.Sequences(None, *TRAIN, weights=np.arange(150))
            ),
            "takes none",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
