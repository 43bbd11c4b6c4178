"""Each step's emission scores, against SciPy's densities and sums written out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import norm, poisson

import seqppl as sp
from seqppl import emissions as em

MOVES = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}
Y = np.array([0.3, 2.1, np.nan, -0.5, 1.2, 4.0])


def test_scores_are_in_the_users_order_and_units_and_ignore_labels():
    model = sp.HMM(2, em.Gaussian([1e9, 1e9 + 20], [10, 30]), **MOVES)
    newest_first = pd.Series(1e9 + 10 * Y, pd.date_range("2024-01-01", periods=6)[::-1])
    data = sp.Sequences([newest_first, [], [1e9]], labels=[None, None, [1]])
    expected = np.nan_to_num(norm.logpdf(10 * Y[:, None], [0, 20], [10, 30]))
    for found in model.emission_scores(data), model.infer(data, clamp=True).emission_scores():
        assert_allclose(found[0], expected, atol=1e-5)
        assert found[1].shape == (0, 2)
        assert_allclose(found[2], [norm.logpdf(0, [0, 20], [10, 30])], atol=1e-5)


def test_an_autoregression_with_durations_scores_each_state_given_its_lag():
    emission = em.Autoregressive(1, em.Gaussian(scale=1), intercept=[0, 1], weight=[[0.5], [-0.2]])
    model = sp.HSMM(2, emission, em.Poisson([2, 3]), longest=4, initial=[0.5, 0.5])
    means = np.append(np.nan, Y[:-1])[:, None] * [0.5, -0.2] + [0, 1]
    expected = np.nan_to_num(norm.logpdf(Y[:, None], means))
    assert_allclose(model.emission_scores(Y)[0], expected, atol=1e-5)


@pytest.mark.slow
def test_a_bayesian_fit_gives_the_log_of_the_mean_density():
    counts = np.array([3, np.nan, 9, 400])
    fit = sp.sample_prior(sp.HMM(2, em.Poisson()), counts[:3], draws=5)
    each = poisson.logpmf(counts[:, None, None], fit.samples["emission.rate"][0])
    (found,) = fit.emission_scores(counts)
    assert_allclose(found, np.nan_to_num(logsumexp(each, 1) - np.log(5)), rtol=1e-4)
    assert not found[1].any()


@pytest.mark.parametrize(("kind", "centre"), [(sp.MEMM, 0), (sp.CRF, 5000)])
def test_a_tagger_scores_its_features_by_their_weights(kind, centre):
    x = centre + np.nan_to_num(Y)
    model = kind(["a", "b"], weight={"x": {"a": 0.5, "b": -0.25}}, initial=[1, 0])
    (found,) = model.emission_scores([[{"x": value} for value in x]])
    assert_allclose(found, np.outer(x, [0.5, -0.25]), rtol=1e-6, atol=1e-6)


def test_given_chains_give_their_nodes_without_their_starts():
    node = np.float32([[0.5, -np.inf], [1, 2]])
    chains = [sp.Chain(np.log([p, 1 - p]), node, np.zeros((2, 2))) for p in (0.2, 0.7)]
    assert_array_equal(sp.Posterior.from_chains(chains).emission_scores(), [node, node])
