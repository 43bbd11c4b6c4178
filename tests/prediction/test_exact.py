"""Exact forecasts, against SciPy's distributions by root finding and quadrature."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, stats

import seqppl as sp
from seqppl import emissions as em
from tests.marks import thorough
from tests.models.families import CASES, MOVES, Laplace, inputs

MODEL = sp.HMM(["low", "high"], em.Gaussian([0, 4], [1, 2]), **MOVES)
LEVELS = [1e-9, 0.01, 0.5, 0.99, 1 - 1e-9]


def quantile_of(shares, states, level):
    def gap(y):
        if level < 0.5:
            return shares @ states.cdf(y) - level
        return 1 - level - shares @ states.sf(y)

    return optimize.brentq(gap, states.ppf(level / 2).min(), states.isf((1 - level) / 2).max())


def shortfall_of(shares, states, level):
    edge, total = quantile_of(shares, states, level), 0
    for k, share in enumerate(shares):
        own = states.dist(*(np.broadcast_to(x, len(shares))[k] for x in states.args))
        span = sorted([own.cdf(edge), float(level > 0.5)])
        if span[1] > span[0] + 1e-13:
            total += share * integrate.quad(lambda u, x=own: x.ppf(u) - edge, *span)[0]
    return edge + total / min(level, 1 - level)


@pytest.mark.parametrize(
    ("family", "states", "y"),
    [
        (MODEL.emission, stats.norm([0, 4], [1, 2]), [0.3, 4.2]),
        (em.Gaussian([0, 500], [0.01, 2]), stats.norm([0, 500], [0.01, 2]), [0.0, 499]),
        (em.Gaussian([1e9, 1e9 + 4], [1, 2]), stats.norm([1e9, 1e9 + 4], [1, 2]), [1e9, 1e9 + 3]),
        thorough(em.StudentT([0, 4], [1, 2], 2.5), stats.t(2.5, [0, 4], [1, 2]), [0.3, 4.2]),
        thorough(em.Gamma([1, 6], [2, 3]), stats.gamma([2, 3], 0, [0.5, 2]), [0.3, 4.2]),
        thorough(Laplace([0, 4], [1, 2]), stats.laplace([0, 4], [1, 2]), [0.3, 4.2]),
    ],
)
def test_a_continuous_mixture(family, states, y):
    ahead = sp.forecast(sp.HMM(2, family, **MOVES), [y], 2)
    assert ahead.exact[0].all()
    for h, shares in enumerate(ahead.posterior.marginals()[0].astype(float)):
        shares /= shares.sum()
        points = np.array([quantile_of(shares, states, q) for q in LEVELS])
        assert_allclose(ahead.quantile(LEVELS)[0][:, h] - y[0], points - y[0], 1e-5, 2e-5)
        for point in points[1:-1]:
            assert_allclose(ahead.cdf(point)[0][h], shares @ states.cdf(point), 1e-4)
            assert_allclose(ahead.density(point)[0][h], shares @ states.pdf(point), 1e-3)
        expected = np.array([shortfall_of(shares, states, q) for q in (0.025, 0.3, 0.9)])
        found = ahead.expected_shortfall([0.025, 0.3, 0.9])[0][:, h]
        assert_allclose(found - y[0], expected - y[0], 1e-4, 1e-4)


@pytest.mark.parametrize("rate", [[2, 9], [3000, 3500]])
def test_a_mixture_of_counts(rate):
    ahead = sp.forecast(sp.HMM(2, em.Poisson(rate), **MOVES), [rate], 1)
    counts = np.arange(5000)
    mass = stats.poisson.pmf(counts[:, None], rate) @ ahead.posterior.marginals()[0][0]
    mass /= mass.sum()
    assert_array_equal(ahead.quantile(LEVELS)[0][:, 0], np.searchsorted(mass.cumsum(), LEVELS))
    some = np.array([-1, rate[0], rate[0] + 0.5, rate[1]])
    assert_allclose(
        ahead.density(some[:, None])[0][:, 0], [0, mass[rate[0]], 0, mass[rate[1]]], 1e-3
    )
    lowest = np.diff(np.minimum(mass.cumsum(), 0.2), prepend=0)
    highest = np.diff(np.maximum(mass.cumsum(), 0.95), prepend=0.95)
    found = ahead.expected_shortfall([0.2, 0.95])[0][:, 0]
    assert_allclose(found, [counts @ lowest / 0.2, counts @ highest / 0.05], 2e-5)


@pytest.mark.thorough
@pytest.mark.optimised
def test_an_autoregression_is_exact_one_step_ahead_and_nearly_so_after():
    family = em.Autoregressive(2, em.Gaussian(scale=1), intercept=1, weight=[[0.6, 0.3]])
    model = sp.HMM(1, family, initial=[1], transition=[[1]])
    ahead = sp.forecast(model, [[9.0, -4, 30], [100.0, 50]], 3)
    assert ahead.exact[0].tolist() == [True, False, False]
    truth = stats.norm([17.8, 20.68, 18.748], np.sqrt(np.cumsum([1, 0.36, 0.66**2])))
    error = ahead.quantile(0.01)[0] - truth.ppf(0.01)
    assert abs(error[0]) < 1e-5 and np.abs(error).max() < 0.1
    assert_allclose(ahead.density([truth.mean(), np.zeros(3)])[0], truth.pdf(truth.mean()), 0.03)
    short = sp.forecast(model, [[9.0], [100.0, 50]], 3)
    assert not short.exact[0].any() and np.isfinite(short.quantile(0.5)[0]).all()
    with pytest.raises(ValueError, match="no density at sequence 0, step 0"):
        short.density(0)


def test_values_and_levels_that_make_no_sense_are_refused():
    ahead = sp.forecast(MODEL, [[0.3, 4.2]], 2)
    assert ahead.cdf([-np.inf, np.inf])[0].tolist() == [0, 1]
    nothing = sp.forecast(MODEL, [], 2)
    assert nothing.cdf(0) == nothing.density(0) == nothing.expected_shortfall(0.1) == []
    assert nothing.to_frame().empty
    with pytest.raises(ValueError, match=r"2 steps ahead.*grid"):
        ahead.cdf([1, 2, 3])
    with pytest.raises(ValueError, match="between 0 and 1"):
        ahead.expected_shortfall(5)


MORE = {
    "censored": em.Censored(em.Gaussian([0, 4], [1, 2]), lower=-0.5, upper=5),
    "hamilton": em.Autoregressive(2, em.Gaussian([0, 3], 1), form="hamilton", weight=[0.5, -0.2]),
    "silent": em.Silent(em.Gaussian([2], 1), [1]),
}


@pytest.mark.thorough
@pytest.mark.optimised
@pytest.mark.parametrize("name", [*CASES, *MORE])
def test_every_emission_agrees_with_its_draws_and_its_likelihood(name):
    model = CASES[name].model() if name in CASES else sp.HMM(2, MORE[name], **MOVES)
    driven = name in CASES and CASES[name].inputs
    whole = model.simulate(inputs=inputs([9])) if driven else model.simulate(9, seed=3)
    y, x = whole.observations[0], whole.inputs and whole.inputs[0]
    past, longer = (sp.Sequences([y[:n]], x and [x[:n]]) for n in (7, 8))
    ahead = sp.forecast(model, past, 2, inputs=x and [x[7:]], samples=2048)
    if name != "silent":
        gain = model.log_likelihood(longer) - model.log_likelihood(past)
        assert_allclose(ahead.log_density([y[7:]])[0][0], gain, atol=1e-4)
    if model.emission.channel_symbols() or model.emission.circular_channels():
        assert ahead.to_frame().notna().all(axis=None)
        return
    assert ahead.exact[0][0] == (name != "own_joint")
    draws = np.ma.masked_invalid(ahead.samples()[0])
    for level in (0.1, 0.7):
        point = ahead.quantile(level)[0]
        assert ((draws < point).mean(0) < level + 0.05).all()
        assert_allclose((draws <= point).mean(0), ahead.cdf([point])[0], atol=0.05)
        assert (ahead.cdf([point])[0] > level - 1e-5).all()
    excess = (ahead.quantile(0.7)[0] - ahead.expected_shortfall(0.7)[0]) * -0.3
    beyond = (draws - ahead.quantile(0.7)[0]).clip(0)
    assert (abs(excess - beyond.mean(0)) <= 0.15 * beyond.std(0) + 1e-5).all()


def test_filtered_and_predicted_probabilities_come_with_dates():
    y = pd.Series([0.3, 4.2, np.nan, 1.0], pd.period_range("2020Q1", periods=4, freq="Q"))
    posterior = MODEL.infer(y[::-1])
    filtered, predicted = (posterior.to_frame(x)[::-1] for x in ("filtered", "predicted"))
    assert filtered.iloc[:, 1].tolist() == predicted.iloc[:, 1].tolist() == y.index.tolist()
    shares = filtered[["p_low", "p_high"]].to_numpy()
    assert_allclose(shares, MODEL.infer(y).filtered()[0], atol=1e-6)
    expected = np.vstack([MODEL.initial, shares[:-1] @ MODEL.transition])
    assert_allclose(predicted[["p_low", "p_high"]], expected, atol=1e-6)
    assert_allclose(posterior.predicted()[0][::-1], expected, atol=1e-6)
    with pytest.raises(ValueError, match="probabilities must be one of"):
        posterior.to_frame("future")
