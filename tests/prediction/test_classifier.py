import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import poisson
from sklearn.model_selection import cross_val_score

import seqppl as sp
from seqppl.emissions import Categorical, Poisson
from seqppl.estimators import SequenceClassifier

COUNTS, CLASSES = [[1, 2, 0], [3, np.nan], [5, 4, 6, 5]], ["quiet", "quiet", "busy"]


def test_class_probabilities_follow_bayes_rule_and_costs_move_the_choice():
    classifier = SequenceClassifier(sp.HMM(1, Poisson())).fit(COUNTS, CLASSES)
    new = [[3, 2], [], [np.nan, 7]]
    joint = [[np.nansum(poisson.logpmf(y, rate)) for rate in (5, 1.5)] for y in new] + np.log(
        [1, 2]
    )
    assert_allclose(classifier.predict_proba(new), softmax(joint, 1), atol=1e-5)
    assert classifier.predict(new).tolist() == ["quiet", "quiet", "busy"]
    costs = {"check": {"busy": 0, "quiet": 1}, "leave": {"busy": 5, "quiet": 0}}
    assert classifier.predict(new, costs).tolist() == ["leave", "check", "check"]
    classifier.set_params(prior={"busy": 1, "quiet": 1}).fit(COUNTS, CLASSES)
    assert_allclose(classifier.predict_proba([[]]), [[0.5, 0.5]])


def test_a_frames_labels_are_the_classes_and_its_ids_stay():
    frame = pd.DataFrame({"id": list("xxyyzz"), "s": list("abbcab"), "kind": [1, 1, 2, 2, 1, 1]})
    data = sp.Sequences.from_frame(frame, observations="s", labels="kind", by="id")
    classifier = SequenceClassifier(sp.HMM(1, Categorical())).fit(data)
    assert classifier.score(data) == 1
    assert classifier.infer(data).to_frame()["id"].tolist() == list("xyz")
    assert (classifier.predict_proba([["a", "c"]]) > 0).all()  # Each class saw only one of them.
    never_d = sp.HMM(1, Categorical([[0.4, 0.3, 0.3, 0]], symbols=list("abcd")))
    with pytest.raises(ValueError, match="Sequence 0 is impossible in every class"):
        SequenceClassifier(never_d).fit(data).predict([["a", "d"]])
    with pytest.raises(ValueError, match="one class"):
        classifier.fit(sp.Sequences.from_frame(frame, observations="s", labels="s", by="id"))


@pytest.mark.slow
def test_classes_that_differ_only_in_their_order_are_told_apart():
    rng = np.random.default_rng(0)
    sequences = [rng.poisson(np.repeat(x, rng.integers(5, 9, 2))) for x in [[1, 9], [9, 1]] * 15]
    classifier = SequenceClassifier(sp.HMM(2, Poisson(), allowed="left_to_right"))
    assert cross_val_score(classifier, sequences, [0, 1] * 15, cv=3).min() == 1
