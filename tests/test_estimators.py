"""The estimators beside sklearn-crfsuite, and within scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn_crfsuite
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import seqppl as sp
from seqppl.estimators import CRF, MEMM
from tests.marks import slow


def corpus(count, seed):
    """With every kind of value that sklearn-crfsuite takes."""
    rng, X, y = np.random.default_rng(seed), [], []
    for length in rng.integers(1, 8, count):
        states = np.cumsum(rng.integers(2, size=length)) % 4
        words = (3 * states + rng.integers(6, size=length)).tolist()
        X.append(
            [
                {
                    "word": f"w{word}",
                    "odd": word % 2 == 1,
                    "size": float(rng.random() + state),
                    "near": {"before": f"w{words[t - 1]}"} if t else {},
                    "letters": list(set(str(word))),
                }
                for t, (word, state) in enumerate(zip(words, states, strict=True))
            ]
        )
        y.append([f"S{state}" for state in states])
    return X, y


TRAIN, TEST = corpus(80, 0), corpus(20, 1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        slow({"c2": 0.1, "all_possible_states": True, "all_possible_transitions": True}),
        slow({"c1": 0.5, "c2": 0.05}),
        {"c1": 0.5, "c2": 0.05, "min_freq": 3},
    ],
    ids=str,
)
def test_the_fit_equals_crfsuites(options):
    ours = CRF(**options, progress=False).fit(*TRAIN)
    peer = sklearn_crfsuite.CRF(**options, epsilon=1e-7, delta=1e-9).fit(*TRAIN)
    assert ours.fit_.objective == pytest.approx(peer.training_log_.last_iteration["loss"], rel=1e-4)
    for name in ("state_features_", "transition_features_"):
        own, theirs = (pd.Series(getattr(crf, name)) for crf in (ours, peer))
        assert own.sub(theirs, fill_value=0).abs().max() < 0.1  # The largest are near 5.
        assert len(own) == pytest.approx(len(theirs), abs=2)
    assert ours.predict(TEST[0]) == [list(path) for path in peer.predict(TEST[0])]
    for own, theirs in zip(*(crf.predict_marginals(TEST[0]) for crf in (ours, peer)), strict=True):
        assert own == [pytest.approx(step, abs=0.01) for step in theirs]
    assert ours.score(*TEST) == pytest.approx(peer.score(*TEST))


@pytest.mark.parametrize("estimator", [CRF, MEMM])
@pytest.mark.slow
def test_clone_grid_search_and_pickle(estimator):
    grid = {"c2": [1e4, 0.1]}
    search = GridSearchCV(estimator(progress=False), grid, cv=2, error_score="raise").fit(*TRAIN)
    assert search.best_params_ == {"c2": 0.1}
    fitted = search.best_estimator_
    restored = pickle.loads(pickle.dumps(fitted))
    assert restored.predict_marginals(TEST[0]) == fitted.predict_marginals(TEST[0])
    assert restored.predict_single(TEST[0][0]) == fitted.predict(TEST[0])[0]
    assert clone(fitted).get_params() == fitted.get_params()
    with pytest.raises(NotFittedError):
        clone(fitted).predict(TEST[0])


def test_its_posterior_takes_a_cost():
    crf = CRF(progress=False).fit(*TRAIN)
    decision = sp.decide(crf.infer(TEST[0]), sp.losses.Hamming())
    expected = [[max(step, key=step.get) for step in x] for x in crf.predict_marginals(TEST[0])]
    assert [actions.tolist() for actions in decision.actions] == expected
    assert crf.predict([[]]) == [[]]


def test_other_algorithms_are_refused():
    with pytest.raises(ValueError, match="lbfgs"):
        CRF("arow").fit(*TRAIN)


def test_columns_of_sentences_and_defaults_of_none_give_the_same_model():
    X, y = corpus(30, 0)
    plain = CRF().fit(X, y)
    unset = dict.fromkeys(["algorithm", "c1", "c2", "min_freq", "max_iterations"])
    for column in (pd.Series, lambda rows: np.array(rows, dtype=object)):
        crf = CRF(**unset).fit(column(X), column(y))
        assert crf.state_features_ == pytest.approx(plain.state_features_, abs=1e-3)
        assert crf.predict(column(X)) == plain.predict(X)
        assert sp.checks.accuracy(column(y), plain.predict(X)) == plain.score(X, y)
