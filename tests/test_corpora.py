"""Real corpora, against the figures of python-crfsuite 0.9.12 on the same features."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import seqppl as sp
from benchmarks import corpora
from seqppl import checks, losses
from seqppl.estimators import CRF
from seqppl.windows import RecurrentSlidingWindow, SlidingWindow
from tests.marks import slow

pytestmark = [pytest.mark.corpus, pytest.mark.usefixtures("reference_data")]


@pytest.mark.parametrize(
    ("corpus", "everything", "objective", "accuracy", "f1"),
    [
        (corpora.conll2000, False, 13139.36, 95.96, 93.61),
        slow(corpora.ewt, False, 30096.47, 93.84, None),
        slow(corpora.ocr, True, 17636.79, 87.94, None),
    ],
)
def test_tagging_equals_crfsuites(corpus, everything, objective, accuracy, f1):
    train, test = corpus()
    crf = CRF(all_possible_states=everything, all_possible_transitions=everything).fit(train)
    paths = crf.predict(test)
    assert crf.fit_.objective == pytest.approx(objective, rel=1e-3)
    assert 100 * checks.accuracy(test, paths) > accuracy - 0.1
    if f1:
        assert 100 * checks.span_scores(test, paths).loc["(all)", "f1"] > f1 - 0.1


def test_protein_structure_by_steps_beats_the_best_path():
    train, test = corpora.protein()
    posterior = CRF(c2=10).fit(train).infer(test)
    assert checks.accuracy(test, sp.decide(posterior, losses.Hamming()).actions) >= 0.635
    assert checks.accuracy(test, posterior.best_path()) < 0.6


@pytest.mark.slow
def test_feedback_from_the_right_pronounces_more_words():
    train, test = corpora.nettalk()
    tree = DecisionTreeClassifier(criterion="entropy", random_state=0)
    windows = (
        SlidingWindow(tree, 3, 3),
        RecurrentSlidingWindow(tree, 3, 3, feedback=3, direction="backward"),
    )
    plain, backward = (checks.sequence_accuracy(test, x.fit(train).predict(test)) for x in windows)
    assert backward > plain > 0.13


@pytest.mark.slow
def test_hyphens_chosen_for_their_costs_cost_least():
    train, test = corpora.moby()
    assert (len(train), len(test)) == (41_078, 13_766)
    posterior = sp.fit_gradient(sp.CRF(), train).infer(test)

    def cost(loss, actions):
        return np.mean([loss(*pair) for pair in zip(actions, test.labels, strict=True)])

    letters, words = losses.CostMatrix([[0, 1], [10, 0]]), losses.Hyphenation(1)
    by_letter, by_word = (sp.decide(posterior, loss).actions for loss in (letters, words))
    assert cost(letters, by_letter) <= 0.82
    assert cost(letters, posterior.best_path()) == pytest.approx(1.53, abs=0.05)
    assert cost(words, by_word) < cost(words, by_letter)
