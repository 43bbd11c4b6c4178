"""Only a zero that the user gave is impossible."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import seqppl as sp
from seqppl.emissions import Bernoulli, Binomial, Categorical, Gaussian, Poisson, ZeroInflated
from tests.fit.cases import POINT_FITTERS

each_fitter = pytest.mark.parametrize("fitter", POINT_FITTERS)
NOISE = np.random.default_rng(0).standard_normal(120)
RISE = np.repeat([0.0, 5], 60) + NOISE


@each_fitter
def test_a_new_series_may_begin_and_move_as_the_fitted_one_never_did(fitter):
    fit = fitter(sp.HMM(2, Gaussian()), RISE, restarts=2)
    assert fit.infer([[5.0]]).best_path()[0].tolist() == [1]
    assert fit.infer([[5.0, 5, 0, 0]]).best_path()[0].tolist() == [1, 1, 0, 0]
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(RISE), abs=1e-4)


@each_fitter
def test_a_refit_raises_what_the_first_fit_left_at_its_floor(fitter):
    first = fitter(sp.HMM(2, Gaussian()), RISE, restarts=2)
    again = fitter(first.model, RISE[::-1])
    assert again.log_likelihood == pytest.approx(first.log_likelihood, abs=1e-3)
    assert_allclose(again.model.initial, [0, 1], atol=1e-3)


def test_known_words_are_tagged_in_an_order_that_training_lacked():
    data = sp.Sequences([["we", "see", "birds"], ["they", "sing"]], labels=[[*"PVN"], [*"PV"]])
    fit = sp.fit_em(sp.HMM(3, Categorical(), final=True), data)
    assert fit.infer([["sing", "birds"]]).best_path()[0].tolist() == [*"VN"]
    assert fit.log_likelihood == pytest.approx(6 * np.log(0.5), abs=1e-3)


def test_given_zeros_stay_and_estimated_ones_do_not():
    model = sp.HMM(2, Bernoulli([0, 0.5]), initial=[1, 0], allowed=[[1, 1], [0, 1]])
    model = sp.fit_em(model, [[0, 0, 0, 1, 1, 1]]).model
    assert model.initial[1] == model.transition[1, 0] == model.emission.probs[0] == 0
    assert 0.999 < model.emission.probs[1] < 1
    assert np.isfinite(model.log_likelihood([[0, 1, 0]]))
    assert model.log_likelihood([[1]]) == -np.inf


@pytest.mark.slow
@each_fitter
def test_a_floor_is_too_low_to_bias_a_rare_success(fitter):
    counts = np.array([3, 0, 1, 2, 4, 2])
    fit = fitter(sp.HMM(1, Binomial(trials=10**7)), counts)
    assert fit.model.emission.probs == pytest.approx(2e-7, rel=1e-2)
    assert fit.log_likelihood == pytest.approx(stats.poisson.logpmf(counts, 2).sum(), abs=1e-2)


@pytest.mark.slow
def test_a_field_with_no_closed_form_has_its_floor():
    model = sp.fit_em(sp.HMM(1, ZeroInflated(Poisson())), [[50, 60, 55, 45]]).model
    assert 1e-5 < model.emission.zero.item() < 1e-3


@pytest.mark.slow
def test_a_start_that_inputs_drive_has_its_floor():
    inputs = np.split(np.random.default_rng(1).standard_normal(120), 6)
    data = sp.Sequences(np.split(np.tile(np.repeat([0, 5], 10), 6) + NOISE, 6), inputs)
    fit = sp.fit_em(sp.IOHMM(2, Gaussian(), initial_inputs=True), data, restarts=2)
    assert fit.infer(sp.Sequences([[6.0]], [[0.0]])).best_path()[0].tolist() == [1]
    assert fit.model.transition[1, 0] > 1e-7


@pytest.mark.slow
def test_a_floor_gives_way_to_steep_weights():
    from statsmodels.api import Logit

    rng = np.random.default_rng(0)
    x = rng.standard_normal(3000)
    begins = (rng.logistic(size=3000) < 12 * x - 25).astype(int)
    data = sp.Sequences([[0]] * 3000, list(x[:, None]), labels=list(begins[:, None]))
    model = sp.IOHMM(2, Poisson([1, 1]), transition_inputs=False, initial_inputs=True)
    model = sp.fit_gradient(model, data, fixed="emission.rate", tol=1e-9).model
    expected = Logit(begins, np.column_stack([np.ones(3000), x - x.mean()])).fit(disp=0).params
    assert expected[0] < np.log(2e-4 / 3000) - 3
    assert_allclose([np.log(model.initial[1]), model.initial_weight[1, 0]], expected, rtol=0.01)
