"""Hamilton's (1989) regimes of US growth, with the fits that statsmodels' tests publish."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl.emissions import Autoregressive, Gaussian
from tests.marks import thorough

pytestmark = pytest.mark.corpus

# The log-likelihood, p11 and p21, the means, the scale and the weights.
SHARED = [0.013486, -0.057521, -0.246983, -0.212923]
BY_STATE = [[0.3710719, 0.7002937], [0.4621503, -0.3206652]]
PUBLISHED = {
    4: (-181.26339, [0.754673, 0.095915], [-0.358811, 1.163516], 0.769005, SHARED),
    2: (-179.32354, [0.3812383, 0.3564492], [-0.0055216, 1.195482], 0.6677098, BY_STATE),
    1: (
        -186.7575,
        [0.85472458, 0.53662099],
        [1.041419, -0.479157],
        0.793419,
        [[0.243128], [0.713029]],
    ),
}


@pytest.fixture
def gnp(reference_data):
    return pd.read_csv(reference_data / "published" / "gnp.csv")


def published(order):
    _, first, mean, scale, weight = PUBLISHED[order]
    emission = Autoregressive(order, Gaussian(mean, scale), form="hamilton", weight=weight)
    moves = np.column_stack([first, 1 - np.array(first)])
    return sp.HMM(2, emission, initial="stationary", transition=moves)


@pytest.mark.parametrize("order", PUBLISHED)
def test_the_published_parameters_give_the_published_likelihood(gnp, order):
    found = published(order).log_likelihood(gnp["growth"])
    assert found == pytest.approx(PUBLISHED[order][0], abs=1e-4)


def test_the_published_probabilities(gnp):
    posterior = published(4).infer(gnp["growth"])
    assert_allclose(posterior.filtered()[0][4:, 1], gnp["ar4_filtered"][4:], atol=2e-5)
    assert_allclose(posterior.marginals()[0][4:, 1], gnp["ar4_smoothed"][4:], atol=2e-5)


def test_recessions_drive_the_transitions(gnp):
    first = 1 / (1 + np.exp([-6.564923, -7.846371]))
    family = Gaussian([1.027190, -0.719760], 0.804928)
    model = sp.IOHMM(
        2,
        Autoregressive(1, family, form="hamilton", weight=[[0.161489], [0.022536]]),
        initial="stationary_at_start",
        transition=np.column_stack([first, 1 - first]),
        transition_weight=[[[0], [8.064123]], [[-15.37636], [0]]],
    )
    data = sp.Sequences.from_frame(gnp, observations="growth", inputs=["recession"])
    assert model.log_likelihood(data) == pytest.approx(-163.914049, abs=1e-4)


@pytest.mark.parametrize("fitter", [sp.fit_gradient, thorough(sp.fit_em)])
def test_default_starts_reach_hamiltons_maximum(gnp, fitter):
    fit = fitter(sp.HMM(2, Autoregressive(4, form="hamilton"), initial="stationary"), gnp["growth"])
    assert fit.log_likelihood == pytest.approx(-181.26339, abs=5e-4)
    assert fit.aic == pytest.approx(2 * 9 + 2 * 181.26339, abs=1e-3)
    for path, value in published(4).parameters().items():
        assert_allclose(fit.model.parameters()[path], value, atol=5e-3, err_msg=path)


@pytest.mark.parametrize("order", [thorough(1), thorough(2)])
def test_default_starts_do_as_well_with_switching_weights(gnp, order):
    model = sp.HMM(2, Autoregressive(order, form="hamilton", tied=()), initial="stationary")
    assert sp.fit_gradient(model, gnp["growth"]).log_likelihood > PUBLISHED[order][0] - 1e-3
