import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import seqppl as sp
from tests.models import cases
from tests.models.cases import enumerated, model_of

ENDING = {"transition": [[0.6, 0.3], [0.1, 0.5]], "final": [0.1, 0.4]}


def by_state(model):
    data = model.simulate(5, 4000)
    rows, labels = np.concatenate(data.observations), np.concatenate(data.labels)
    return [rows[labels == state] for state in model.states]


@pytest.mark.parametrize("changes", [{}, ENDING])
def test_paths_follow_the_chain_given_their_length(changes):
    model = model_of("poisson", **changes)
    enumerated(model, np.full(5, np.nan)).assert_sampled(np.array(model.simulate(5, 4000).labels))


def test_gaussian_draws():
    for k, rows in enumerate(by_state(model_of("gaussian"))):
        scores = (rows - cases.MEAN[k]) / cases.SCALE[k]
        assert stats.kstest(scores.ravel(), "norm").pvalue > 1e-3


def test_multivariate_draws():
    for k, rows in enumerate(by_state(model_of("multivariate"))):
        assert_allclose(rows.mean(0), cases.MEAN[k], atol=0.06)
        assert_allclose(np.cov(rows.T), cases.COVARIANCE[k], rtol=0.1)


def test_poisson_draws():
    for rate, rows in zip(cases.RATE, by_state(model_of("poisson", ["a", "b"])), strict=True):
        assert_allclose([rows.mean(), rows.var()], rate, rtol=0.06)


def test_symbols_are_drawn_by_name():
    emission = sp.emissions.Categorical([[0.7, 0.3, 0], [0.1, 0.3, 0.6]], symbols=["z", "y", "x"])
    model = sp.HMM(2, emission, initial=cases.INITIAL, transition=cases.TRANSITION)
    for probs, rows in zip(emission.probs, by_state(model), strict=True):
        assert_allclose([(rows == symbol).mean() for symbol in "zyx"], probs, rtol=0.15)


def test_drawn_lengths():
    model = model_of("poisson", **ENDING)
    lengths = model.simulate(sequences=4000).lengths
    for length in range(1, 8):
        chance = np.exp(enumerated(model, np.full(length, np.nan)).log_z)
        assert stats.binomtest(int((lengths == length).sum()), 4000, chance).pvalue > 1e-4


def test_lengths_and_seeds():
    model = model_of("poisson")
    first, again, other = (model.simulate([30, 0, 1], seed=seed) for seed in (1, 1, 2))
    assert first.lengths.tolist() == [30, 0, 1]
    assert_array_equal(first.observations[0], again.observations[0])
    assert (first.observations[0] != other.observations[0]).any()
    assert model.simulate(0).lengths.tolist() == [0]


def test_huge_rates_do_not_overflow():
    model = sp.HMM(2, sp.emissions.Poisson(1e10), initial=[1, 0], transition=np.eye(2))
    counts = model.simulate(5, 4000).observations
    assert np.mean(counts) == pytest.approx(1e10, rel=1e-6)
    assert np.std(counts) == pytest.approx(1e5, rel=0.03)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "Give simulate a length"),
        ({"length": -1}, ValueError, "at least 0"),
        ({"length": 2.5}, TypeError, "whole number"),
        ({"length": [2, 3], "sequences": 3}, ValueError, "2 lengths for 3"),
        ({"length": 10**12}, ValueError, "limit"),
        ({"length": 3, "seed": -1}, ValueError, "seed"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        model_of("poisson").simulate(**arguments)


def test_a_length_that_the_model_cannot_reach():
    model = model_of("poisson", initial=[1, 0], transition=[[0, 1], [0, 0]], final=True)
    assert model.simulate(sequences=3).lengths.tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match="impossible"):
        model.simulate(3)


def test_a_large_chain_is_walked_by_its_own_probabilities(monkeypatch):
    """No state stays as it is. A forward pass would weigh all 90,000 transitions at a step."""
    monkeypatch.delattr("seqppl.models._simulation.ChainMixture")
    identity = np.eye(300)
    transition = 0.2 * np.roll(identity, 1, 1) + 0.5 * np.roll(identity, 3, 1)
    transition += 0.3 * (1 - identity) / 299
    initial = 0.4 * identity[7] + 0.6 * identity[299]
    emission = sp.emissions.Poisson(np.arange(1, 301))
    model = sp.HMM(300, emission, initial=initial, transition=transition)
    paths = np.array(model.simulate(20, 3000).labels)
    advances = np.diff(paths) % 300
    assert set(paths[:, 0]) == {7, 299} and set(advances.ravel()) == set(range(1, 300))
    assert (paths[:, 0] == 7).mean() == pytest.approx(0.4, abs=0.03)
    assert [(advances == x).mean() for x in (1, 3)] == pytest.approx([0.201, 0.501], abs=0.01)
