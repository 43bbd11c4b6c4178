"""Calibration, on readers whose scores stand in a known relation to the truth."""

from itertools import product

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import seqppl as sp
from seqppl import graphs as sg
from tests.graphs.test_reader import reader, written

WORDS = ["".join(x) for x in product("ab", repeat=2)]
SCORES = np.random.default_rng(0).normal(0, 1.5, (300, 2, 2))
CHANCES = softmax((SCORES[:, 0, :, None] + SCORES[:, 1, None]).reshape(-1, 4), 1)
TRUTH = [WORDS[i] for i in np.random.default_rng(1).multinomial(1, CHANCES).argmax(1)]


def sharpened(factor):
    """So many times too sure for this very sample, by a logistic regression on its letters."""
    leads, letters = (SCORES[..., 0] - SCORES[..., 1]).reshape(-1, 1), np.array([*"".join(TRUTH)])
    slope = LogisticRegression(C=1e6, fit_intercept=False).fit(leads, letters == "a").coef_.item()
    return sg.Reader(lambda x: sg.steps(factor * slope * x, "ab"))


def test_a_reader_that_is_too_sure_gets_the_true_probabilities_back():
    calibrated = sg.calibrate(sharpened(4), SCORES, TRUTH)
    assert calibrated.stages[-1].temperature == pytest.approx(4, rel=0.02)
    assert_allclose(calibrated.read(SCORES[:20]).probability, CHANCES[:20].max(1), atol=0.1)


def test_a_sound_reader_stays_as_it_is_whatever_calibration_it_had():
    source = sg.Reader(sg.Reader(sharpened(1), sg.Calibration(9, 0.5)))
    assert sg.calibrate(source, SCORES, TRUTH).stages[-1] == sg.Calibration(1, 0)


def test_answers_that_no_path_writes_become_doubt():
    answers = [sg.lexicon([x, "zz"]) for x in TRUTH[:210]] + ["c"] * 90
    calibrated = sg.calibrate(sharpened(1), SCORES, answers)
    doubt = calibrated.stages[-1].doubt
    assert doubt == pytest.approx(0.3, abs=0.07)
    before, after = (x.read(SCORES[:20]).probability for x in (sharpened(1), calibrated))
    assert_allclose(after, (1 - doubt) * before, 1e-5)


def test_stand_ins_read_in_the_sources_place():
    stand_ins = [sharpened(3), sharpened(3)] * 150
    stage = sg.calibrate(sharpened(1), SCORES, TRUTH, stand_ins=stand_ins).stages[-1]
    assert stage.temperature == pytest.approx(3, rel=0.02)


def test_the_temperature_divides_every_kind_of_weight():
    fixed = sg.Grammar(sg.Graph([(0, 0, x) for x in "abc"], [1, -2, 0.5]))
    learnt = sg.Grammar(
        sg.Graph([(0, 0, x) for x in "abc"], jnp.array([0, 3, -np.inf])), learn=True
    )
    graph = reader(fixed, learnt)(written(1, 0)[0][0])
    both = sg.union(graph, sg.Calibration(4)(graph))
    own = np.asarray(graph.weights)
    assert_allclose(np.sort(both.weights), np.sort([*own, *own / 4]), atol=1e-6)


@pytest.mark.slow
def test_a_cascade_doubts_as_often_as_it_is_wrong_and_is_saved(tmp_path):
    inputs, cascade = written(60, 0)[0], sg.Cascade(reader(), reader(seed=1), k=1)
    words = cascade.read(inputs).text[:45] + ["lost"] * 15
    calibrated = sg.calibrate(cascade, inputs, words)
    sp.save(calibrated, tmp_path / "cascade")
    found = sp.load(tmp_path / "cascade").read(inputs)
    assert_allclose(found.probability, 0.75, atol=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sg.calibrate(len, SCORES, TRUTH), "must be a Reader"),
        (lambda: sg.calibrate(sg.Cascade(sharpened(1), len, k=2), SCORES, TRUTH), "costly scorer"),
        (lambda: sg.calibrate(sharpened(1), SCORES[:5], TRUTH[:5]), "at least 20"),
        (lambda: sg.calibrate(sharpened(1), SCORES[:20], [[1, 2]] * 20), "No path writes"),
        (lambda: sg.calibrate(sharpened(1), SCORES, TRUTH, stand_ins=[len]), "each of 300"),
        (lambda: sg.Calibration(0), "above 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
