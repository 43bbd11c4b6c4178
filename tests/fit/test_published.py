"""Published optima: statsmodels' switching regressions, depmixS4's, and the Japanese vowels."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from benchmarks import corpora
from seqppl.emissions import Autoregressive, Gaussian, Regression
from seqppl.estimators import SequenceClassifier
from tests.fit.cases import POINT_FITTERS


def by_statsmodels(y, x, variances):
    """The better of its own start, which can end at a poor optimum, and one from least squares."""
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    peer = MarkovRegression(y, 2, exog=x, switching_variance=variances)
    line = np.linalg.lstsq(np.column_stack([np.ones(len(y)), x]), y)[0]
    plain = np.r_[0.9, 0.1, line.repeat(2), [0.2, 2] if variances else 1]
    with warnings.catch_warnings(action="ignore"):
        fits = [peer.fit(start, maxiter=500) for start in (None, plain)]
    return max(fits, key=lambda fit: fit.llf)


@pytest.fixture
def federal_funds(pytestconfig):
    """The rate, the output gap and inflation, from the example in statsmodels' manual."""
    pytestconfig.addinivalue_line("markers", "smoke: used by the module that holds this data")
    from statsmodels.tsa.regime_switching.tests import test_markov_regression as shipped

    return np.array([shipped.fedfunds, shipped.ogap, shipped.inf], float)[:, 4:]


def assert_agrees(fit, data, peer, skipped=0):
    assert fit.log_likelihood == pytest.approx(peer.llf, abs=2e-3)
    posterior, theirs = fit.infer(data), peer.smoothed_marginal_probabilities
    smoothed, filtered = posterior.marginals()[0][skipped:], posterior.filtered()[0][skipped:]
    order = [0, 1] if np.abs(smoothed - theirs).mean() < 0.25 else [1, 0]
    assert_allclose(smoothed[:, order], theirs, atol=5e-3)
    assert_allclose(filtered[:, order], peer.filtered_marginal_probabilities, atol=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize("fitter", POINT_FITTERS)
def test_a_switching_autoregression_equals_statsmodels(fitter, federal_funds):
    rate = federal_funds[0]
    model = sp.HMM(2, Autoregressive(1, Gaussian(tied=True)), initial="stationary")
    fit, peer = fitter(model, rate, tol=1e-9), by_statsmodels(rate[1:], rate[:-1], False)
    assert_agrees(fit, rate, peer, 1)
    errors = fit.intervals()["standard_error"]
    assert_allclose(np.sort(errors.filter(like="intercept")), np.sort(peer.bse[2:4]), rtol=0.02)
    assert_allclose(np.sort(errors.filter(like="weight")), np.sort(peer.bse[4:6]), rtol=0.02)
    assert_allclose(
        np.sort(errors.filter(regex=r"transition.*0\]")), np.sort(peer.bse[:2]), rtol=0.02
    )


@pytest.mark.slow
@pytest.mark.parametrize("fitter", POINT_FITTERS)
def test_a_switching_regression_equals_statsmodels(fitter, federal_funds):
    rate, gap, inflation = federal_funds
    x = np.column_stack([rate[:-1], gap[1:], inflation[1:]])
    data, peer = sp.Sequences(rate[1:], x), by_statsmodels(rate[1:], x, True)
    assert_agrees(fitter(sp.HMM(2, Regression(), initial="stationary"), data, tol=1e-9), data, peer)
    both = sp.Sequences(rate, np.column_stack([gap, inflation]))
    model = sp.HMM(2, Autoregressive(1, inputs=True), initial="stationary")
    assert_agrees(fitter(model, both, tol=1e-9), both, peer, 1)


@pytest.mark.corpus
@pytest.mark.parametrize("fitter", POINT_FITTERS)
def test_the_speed_data_has_depmixs4s_likelihoods(fitter, reference_data):
    frame = pd.read_csv(reference_data / "speed" / "speed.csv")
    # depmixS4's input drives the move out of its step.
    frame["Pacc"] = frame["Pacc"].shift(fill_value=0)
    data = sp.Sequences.from_frame(frame, observations="rt", inputs="Pacc")
    assert fitter(sp.HMM(2, Gaussian()), data).log_likelihood == pytest.approx(-88.73, abs=0.005)
    assert fitter(sp.IOHMM(2, Gaussian()), data).log_likelihood == pytest.approx(-44.20, abs=0.005)


@pytest.mark.corpus
@pytest.mark.usefixtures("reference_data")
@pytest.mark.slow
def test_japanese_vowels_are_told_apart():
    train, test = corpora.vowels()
    assert SequenceClassifier(sp.HMM(5, Gaussian())).fit(*train).score(*test) >= 0.97
