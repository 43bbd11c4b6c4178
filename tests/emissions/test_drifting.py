"""`Drifting`, against the conditionals of a multivariate normal, and on simulated drift."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

import seqppl as sp
from seqppl.emissions import Autoregressive, Drifting, Gaussian, PerColumn, Poisson, StudentT
from seqppl.testing import check_emission
from tests.enumeration import log, plain_forward_backward
from tests.marks import thorough
from tests.models.families import MOVES, with_gaps

MEAN, SCALE = np.array([[0.0, 5], [3, 4]]), np.array([[1, 0.5], [1.5, 2]])
LEVEL = {"timescale": np.array([6.0, 40]), "noise_share": np.array([0.3, 0.05])}
MEMORY = 4
STICKY = {"initial": "stationary", "transition": [[0.99, 0.01], [0.01, 0.99]]}


def two_channels(shift=0):
    return sp.HMM(2, Drifting(Gaussian(MEAN + shift, SCALE), **LEVEL, memory=MEMORY), **MOVES)


def one_channel():
    return sp.HMM(2, Drifting(Gaussian([0, 4], 1), timescale=10, noise_share=0.3), **STICKY)


def gappy(lengths=(25, 1, 9)):
    rng = np.random.default_rng(0)
    walks = [3 + 0.3 * rng.normal(size=(n, 2)).cumsum(0) for n in lengths]
    return with_gaps(sp.Sequences(walks), 0.25)


def next_reading(past, timescale=LEVEL["timescale"], noise_share=LEVEL["noise_share"]):
    """Its mean and sd in each state and channel, by conditioning a multivariate normal."""
    mean, sd = np.empty((2, 2, 2))
    for d, column in enumerate(past[-MEMORY:].T):
        times = np.append(np.flatnonzero(~np.isnan(column)), len(column))
        apart = np.abs(times - times[:, None])
        correlation = np.where(apart, (1 - noise_share[d]) * np.exp(-apart / timescale[d]), 1)
        weights = np.linalg.solve(correlation[:-1, :-1], correlation[-1, :-1])
        mean[:, d] = MEAN[:, d] + (column[times[:-1]] - MEAN[:, d, None]) @ weights
        sd[:, d] = SCALE[:, d] * np.sqrt(1 - weights @ correlation[-1, :-1])
    return mean, sd


def by_scipy(y, **level):
    """The log-likelihood and the marginals of one sequence."""
    node = [stats.norm.logpdf(y[t], *next_reading(y[:t], **level)) for t in range(len(y))]
    return plain_forward_backward(
        log(MOVES["initial"]), np.nansum(node, 2), log(MOVES["transition"])
    )


@pytest.mark.parametrize("shift", [0, 1e9])
def test_ragged_gappy_data_has_the_likelihood_of_normal_conditionals(shift):
    expected, marginals = zip(*map(by_scipy, gappy().observations), strict=True)
    model, data = two_channels(shift), [y + shift for y in gappy().observations]
    assert_allclose(model.log_likelihood(data), sum(expected), rtol=2e-5)
    assert_allclose(np.vstack(model.infer(data).marginals()), np.vstack(marginals), atol=1e-4)


@pytest.mark.parametrize("shift", [0, 1e9])
def test_a_stream_remembers_its_readings(shift):
    y, stream = gappy().observations[2], sp.Filter(two_channels(shift))
    for reading in y:
        stream.update(reading + shift)
    expected, marginals = by_scipy(y)
    assert_allclose(stream.log_likelihood, expected, rtol=2e-5)
    assert_allclose(stream.probabilities, marginals[-1], atol=1e-4)


@pytest.mark.slow
def test_the_gradient_is_that_of_finite_differences():
    def log_prob(values):
        level = {name: values[name] for name in LEVEL}
        emission = Drifting(Gaussian(MEAN, SCALE), **level, memory=MEMORY)
        return sp.HMM(2, emission, **MOVES).log_prob(values["y"])

    values, rng = LEVEL | {"y": gappy().observations[2]}, np.random.default_rng(0)
    gradient = jax.jit(jax.grad(log_prob))(values)
    for name, value in values.items():
        step = 1e-6 * rng.normal(size=value.shape)
        up, down = (by_scipy(**values | {name: value + x})[0] for x in (step, -step))
        assert_allclose(np.sum(gradient[name] * step), (up - down) / 2, rtol=2e-3)


@pytest.mark.slow
def test_a_forecast_continues_from_the_readings_around_a_gap():
    y = gappy().observations[0].copy()
    y[-3:] = [[3, 4.5], [np.nan, np.nan], [2, np.nan]]
    shares = by_scipy(y)[1][-1] @ MOVES["transition"]
    mean, sd = next_reading(y)
    drawn = sp.forecast(two_channels(), [y], 1, samples=4000).samples()[0][:, 0]
    assert_allclose(drawn.mean(0), shares @ mean, atol=0.07)
    assert_allclose(drawn.var(0), shares @ (sd**2 + mean**2) - (shares @ mean) ** 2, rtol=0.12)


def test_simulated_readings_have_the_stated_spread_and_autocorrelation():
    emission = Drifting(Gaussian(5, 2), timescale=10, noise_share=0.3)
    y = np.array(sp.HMM(1, emission, initial=[1], transition=[[1]]).simulate(12, 3000).observations)
    assert_allclose(y.mean(0), 5, atol=0.12)
    assert_allclose(y.std(0), 2, rtol=0.05)
    assert_allclose(np.corrcoef(y.T)[0, 1:], 0.7 * np.exp(-np.arange(1, 12) / 10), atol=0.05)


@pytest.mark.thorough
@pytest.mark.optimised
def test_without_labels_it_expects_what_it_incurs_where_a_gaussian_does_not():
    rng = np.random.default_rng(0)
    states = (rng.random((8, 2000)) < 0.005).cumsum(1) % 2
    level = lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], rng.normal(size=states.shape))
    data = sp.Sequences(list(2 * states + level + rng.normal(0, 0.5, states.shape)))

    def measured(emission):
        fit = sp.fit_em(sp.HMM(2, emission, initial="stationary"), data, restarts=1, tol=1e-6)
        upper = np.array(fit.infer(data).marginals())[..., 1]
        errors = ((upper > 0.5) != states).sum()
        times = sp.checks.residuals(fit, data).times_counted
        return errors, errors / np.minimum(upper, 1 - upper).sum(), times

    errors, ratio, times = measured(Gaussian())
    assert ratio > 4 and times > 10
    fewer, ratio, times = measured(Drifting())
    assert fewer < 0.85 * errors and 0.7 < ratio < 1.5 and times < 1.3


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("fitter", "options"),
    [
        thorough(sp.fit_em, {"restarts": 1}, id="em"),
        thorough(sp.fit_svi, {"steps": 1500, "draws": 50}, id="svi"),
        thorough(sp.fit_nuts, {"chains": 2, "warmup": 150, "draws": 250}, id="nuts"),
    ],
)
def test_a_fit_recovers_the_level_from_gappy_data(fitter, options):
    data = with_gaps(one_channel().simulate([700, 1, 500, 800]), 0.1)
    fit = fitter(sp.HMM(2, Drifting(), initial="stationary"), data, **options)
    if fitter is sp.fit_em:
        found = fit.model.parameters()
    else:
        found = {path: np.median(draws, (0, 1)) for path, draws in fit.samples.items()}
    assert_allclose(found["emission.mean"], [0, 4], atol=0.4)
    for name, true in [("scale", 1), ("timescale", 10), ("noise_share", 0.3)]:
        assert_allclose(found[f"emission.{name}"], true, rtol=0.3)


@pytest.mark.thorough
def test_one_state_has_the_estimates_of_statsmodels_exact_arma():
    arima = pytest.importorskip("statsmodels.tsa.arima.model")
    rng = np.random.default_rng(0)
    y = 7 + lfilter([1], [1, -0.8], rng.normal(size=400)) + rng.normal(size=400)
    y[rng.random(400) < 0.1] = np.nan
    peer = arima.ARIMA(y, order=(1, 0, 1)).fit()
    fit = sp.fit_gradient(sp.HMM(1, Drifting()), y, restarts=1)
    assert_allclose(fit.log_likelihood, peer.llf, atol=0.02)
    emission = fit.model.emission
    assert_allclose([emission.mean[0], np.exp(-1 / emission.timescale)], peer.params[:2], atol=0.01)


@pytest.mark.parametrize(
    "emission",
    [
        thorough(two_channels().emission, id="gaussian"),
        thorough(Drifting(StudentT([0, 4], 1, 5), timescale=5, noise_share=0.5), id="student"),
    ],
)
def test_it_keeps_the_contract_of_an_emission(emission):
    check_emission(emission)


def test_a_comparison_hides_no_step_for_its_sake():
    data = sp.Sequences.from_frame(pd.DataFrame({"a": np.arange(6.0)}), observations="a")
    models = {"drifting": sp.HMM(1, PerColumn({"a": Drifting()})), "plain": sp.HMM(1, Gaussian())}
    assert all(own is data for own in sp.checks.common_steps(models, data).values())
    own = sp.checks.common_steps(models | {"lagged": sp.HMM(1, Autoregressive(2))}, data)
    assert np.isnan(own["drifting"].observations[0]).sum() == 2


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Drifting(Poisson()), TypeError, "a Gaussian or a StudentT"),
        (lambda: Drifting(memory=0), ValueError, "memory must be at least 1"),
        (lambda: Drifting(memory=10**12), ValueError, "A memory of"),
        (lambda: Drifting(timescale=-1), ValueError, "timescale"),
        (lambda: Drifting(noise_share=1.5), ValueError, "noise_share"),
        (lambda: sp.HMM(2, Drifting(Gaussian(MEAN), timescale=[1, 2, 3])), ValueError, "shape"),
        (lambda: sp.HMM(2, Drifting(timescale=[[1, 2], [3, 4]])), ValueError, "timescale"),
    ],
)
def test_bad_arguments_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()
