"""EM and the gradient reach the optima that others have published, and each other's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import seqppl as sp
from seqppl.emissions import Categorical, Gaussian, MultivariateGaussian, Poisson
from tests.enumeration import log, plain_forward_backward
from tests.fit.cases import COUNTS, POINT_FITTERS, Exponential, assert_same_values, waiting_times
from tests.marks import slow
from tests.models.cases import drawn, model_of

each_fitter = pytest.mark.parametrize("fitter", POINT_FITTERS)


@each_fitter
@pytest.mark.parametrize(
    ("states", "initial", "expected", "parameters"),
    [
        (2, None, 341.879, 5),
        slow(3, None, 328.527, 11),
        (2, "stationary", 342.318, 4),
        slow(3, "stationary", 329.460, 9),
    ],
)
def test_earthquakes(fitter, states, initial, expected, parameters):
    """The values are those of Zucchini and MacDonald."""
    fit = fitter(sp.HMM(states, Poisson(), initial=initial), COUNTS)
    assert fit.status == "converged"
    assert -fit.log_likelihood == pytest.approx(expected, abs=1e-3)
    assert fit.aic == pytest.approx(2 * expected + 2 * parameters, abs=0.01)
    assert fit.bic == pytest.approx(2 * expected + np.log(107) * parameters, abs=0.01)
    assert (np.diff(fit.model.emission.rate) > 0).all()


@pytest.mark.corpus
@each_fitter
def test_response_times(fitter, reference_data):
    times = pd.read_csv(reference_data / "speed" / "speed.csv")["rt"]
    assert fitter(sp.HMM(2, Gaussian()), times).log_likelihood == pytest.approx(-88.73, abs=0.005)


@pytest.mark.parametrize("family", [Gaussian, MultivariateGaussian])
@pytest.mark.slow
def test_the_fitters_agree_with_missing_channels(family):
    (rows,) = drawn("multivariate", [128])
    rows[np.random.default_rng(0).random(rows.shape) < 0.25] = np.nan
    em, gradient = (fitter(sp.HMM(2, family()), rows, restarts=2) for fitter in POINT_FITTERS)
    assert em.log_likelihood == pytest.approx(gradient.log_likelihood, abs=1e-3)
    assert_same_values(em.model, gradient.model, atol=0.01)


@pytest.mark.slow
def test_the_fitters_agree_with_symbols_ends_zeros_and_some_labels():
    moves = {"initial": [1, 0], "transition": [[0.8, 0.2], [0, 0.8]], "final": True}
    truth = model_of("categorical", **moves).simulate([8] * 16)
    labels = [path if i % 2 else None for i, path in enumerate(truth.labels)]
    data = sp.Sequences(truth.observations, labels=labels)
    model = sp.HMM(2, Categorical(), **moves)
    em, gradient = (fitter(model, data, restarts=1) for fitter in POINT_FITTERS)
    assert_same_values(em.model, gradient.model, atol=2e-3)
    assert gradient.model.transition[1, 0] == gradient.model.final[0] == 0


@pytest.mark.slow
def test_a_family_with_no_closed_form():
    waits = waiting_times()
    em, gradient = (fitter(sp.HMM(2, Exponential()), waits, restarts=2) for fitter in POINT_FITTERS)
    assert_same_values(em.model, gradient.model, atol=2e-3)
    model = em.model
    node = stats.expon.logpdf(waits[:, None], scale=1 / model.emission.rate.astype(float))
    log_z, weights = plain_forward_backward(log(model.initial), node, log(model.transition))
    assert em.log_likelihood == pytest.approx(log_z, rel=1e-5)
    assert_allclose(model.emission.rate, weights.sum(0) / (waits @ weights), rtol=1e-3)
    assert (model.simulate(50).observations[0] > 0).all()


@each_fitter
@pytest.mark.slow
def test_an_empty_state_is_named(fitter):
    with pytest.warns(UserWarning, match="State 'far' is empty"):
        fit = fitter(sp.HMM(["near", "far"], Gaussian([0, 1000])), [[0, 0.1, -0.1, 0.05]])
    assert np.isfinite(fit.summary().to_frame().to_numpy()).all()
    assert_allclose(fit.model.transition.sum(1), 1, rtol=1e-6)
    assert fit.model.emission.mean[0] == pytest.approx(0.0125, abs=1e-4)


def test_a_state_that_holds_only_missing_steps_is_empty():
    with pytest.warns(UserWarning, match="State 1 is empty"):
        fit = sp.fit_em(sp.HMM(2, Gaussian([0, 1000])), [[np.nan, 0, 0.1, -0.1, 0.05]], restarts=1)
    assert fit.model.initial[1] > 0.01
    assert fit.model.emission.mean[0] == pytest.approx(0.0125, abs=1e-4)
    assert_allclose(fit.model.transition.sum(1), 1, rtol=1e-6)


@each_fitter
def test_the_variance_floor_is_relative_and_is_reported(fitter):
    y = np.append(np.zeros(20), np.random.default_rng(0).standard_normal(20))
    floors = []
    for unit in (1, 1e-6):
        with pytest.warns(UserWarning, match="at its floor"):
            floors.append(fitter(sp.HMM(2, Gaussian()), unit * y).model.emission.scale.min() / unit)
    assert 1e-4 < floors[0] < 1e-2
    assert floors[1] == pytest.approx(floors[0], rel=0.01)


@each_fitter
def test_a_second_fit_compiles_nothing(fitter, compilations):
    fitter(sp.HMM(2, Poisson()), COUNTS).summary()
    compilations.clear()
    fitter(sp.HMM(["calm", "active"], Poisson()), COUNTS[:5:-1] + 1, seed=1, max_iter=500).summary()
    assert not compilations
