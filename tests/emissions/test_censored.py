"""Censored and interval observations, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import constraints
from scipy import stats

import seqppl as sp
from seqppl import emissions as em
from tests.marks import thorough
from tests.models.families import Dirichlet, Laplace

INF, NAN = np.inf, np.nan


class Waits(em.Emission):
    rate: float = sp.parameter(constraints.positive, "state")

    def log_prob(self, y, inputs):
        return jnp.log(self.rate) - self.rate * y[0]

    def cdf(self, y, inputs):
        return 1 - jnp.exp(-self.rate[:, None] * y)

    def sample(self, key, state, inputs):
        return jax.random.exponential(key, (1,)) / self.rate[state]

    def init(self, start):
        return {"rate": 1 / start.observations.mean()}


def one_state(emission):
    return sp.HMM(1, emission, initial=[1], transition=[[1]])


def steps(emission, rows):
    """Each step's log-likelihood."""
    return jax.jit(one_state(emission).chain)(np.array(rows, np.float32)).node[:, 0]


def test_intervals_are_right_when_open_narrow_or_far_out():
    law, narrow = stats.norm(1, 2), 2.0**-20
    rows = [
        [0, 0],
        [NAN, 2],
        [3, INF],
        [-1, 4],
        [NAN, NAN],
        [-INF, INF],
        [1, 1 + narrow],
        [99, 101],
        [INF, INF],
        [2, 1],
    ]
    expected = [law.logpdf(0), law.logcdf(2), law.logsf(3), np.log(law.cdf(4) - law.cdf(-1)), 0, 0]
    expected += [law.logpdf(1) + np.log(narrow), law.logsf(99), -INF, -INF]
    found = steps(em.Censored(em.Gaussian(1, 2), interval=True), rows)
    assert_allclose(found, expected, rtol=1e-5)


def test_bounds_on_a_count_include_their_ends():
    law, rows = stats.poisson(4), [[2, 0], [2, -1], [2, 1], [0, 1], [2.5, 1], [NAN, NAN]]
    expected = [law.logpmf(2), law.logcdf(2), law.logsf(1), 0, law.logsf(2), 0]
    assert_allclose(steps(em.Censored(em.Poisson(4), flag="signed"), rows), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("emission", "rows", "expected"),
    [
        thorough(
            em.Censored(em.Poisson([[4, 9]]), lower=[1, 5.5], upper=10),
            [[0, 12], [3, 5], [NAN, 6]],
            [
                stats.poisson(4).cdf(1) * stats.poisson(9).sf(9),
                stats.poisson(4).pmf(3) * stats.poisson(9).cdf(5),
                stats.poisson(9).pmf(6),
            ],
        ),
        thorough(
            em.Censored(em.ZeroInflated(em.Exponential(1), 0.3), interval=True),
            [[0, 0], [0, 1], [1, NAN]],
            [0.3, 1 - 0.7 / np.e, 0.7 / np.e],
        ),
        thorough(
            em.Censored(em.Mixture(em.Gaussian([[0, 3]], 1), 2, [[0.2, 0.8]]), upper=2),
            [2, 7],
            [stats.norm.sf(2, [0, 3]) @ [0.2, 0.8]] * 2,
        ),
        thorough(
            em.Censored(Waits(rate=2), interval=True),
            [[1, 1], [NAN, 1], [30, NAN], [NAN, NAN]],
            [2 * np.exp(-2), 1 - np.exp(-2), np.exp(-60), 1],
        ),
        thorough(em.Censored(Laplace(0, 1), flag="left"), [[-50, 1]], [np.exp(-50) / 2]),
    ],
)
def test_it_takes_wrappers_channels_and_a_users_own(emission, rows, expected):
    assert_allclose(steps(emission, rows), np.log(expected), rtol=1e-5, atol=1e-6)
    assert_allclose(one_state(emission).log_likelihood([rows]), np.log(expected).sum(), rtol=1e-5)


def test_a_limit_is_what_simulations_and_forecasts_record():
    law, model = stats.norm(0.5, 2), one_state(em.Censored(em.Gaussian(0.5, 2), lower=0.1))
    drawn = model.simulate(2000).observations[0]
    assert drawn.min() == 0.1 and abs((drawn == 0.1).mean() - law.cdf(0.1)) < 0.04
    assert_array_equal(
        model.emission.censored_cells(sp.Sequences(np.float32(drawn)))[:, 0], drawn == 0.1
    )
    mean = jax.jit(model.emission.expected_value)()
    assert_allclose(mean, law.expect(lambda y: y, lb=0.1) + 0.1 * law.cdf(0.1), rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "law"),
    [
        thorough(em.Gamma(3, 2), stats.gamma(2, scale=1.5)),
        thorough(em.Poisson(3), stats.poisson(3)),
    ],
)
def test_imputation_and_checks_stay_within_the_bounds(family, law):
    model, values = one_state(em.Censored(family, interval=True)), law.rvs(400, random_state=0)
    low = np.where(values >= 4, 4, np.where(values <= 1, NAN, values))
    rows = np.column_stack([low, np.where(values >= 4, INF, np.maximum(values, 1))])
    rows[:2] = [NAN, NAN], [20, 30]
    data, open_above = sp.Sequences([rows]), np.isinf(rows[:, 1])
    assert_allclose(sp.impute(model, data).observations[0], [[3, 3], *rows[1:]], rtol=1e-5)
    means = sp.impute(model, data, censored=True).observations[0]
    assert_allclose(means[open_above], law.expect(lb=4, conditional=True), rtol=1e-3)
    assert_allclose(means[1], law.expect(lb=20, ub=30, conditional=True), rtol=1e-3)
    drawn = sp.impute(model, data, censored=True, sample=True).observations[0]
    assert_array_equal(drawn[:, 0], drawn[:, 1])
    assert not ((drawn[:, 0] < rows[:, 0]) | (drawn[:, 0] > rows[:, 1])).any()
    assert abs(drawn[open_above].mean() - means[open_above].mean()) < 0.5
    scores = sp.checks.residuals(model, data).to_frame()
    assert list(scores)[2:] == ["observation_0"]
    assert stats.kstest(scores["observation_0"][2:], "norm").pvalue > 0.01
    histogram = sp.checks.emission_fit(model, data, bins=10).to_frame()
    assert (histogram["observed"] - histogram["expected"]).abs().sum() < 0.15 * 400


@pytest.mark.parametrize("fitter", [sp.fit_gradient, thorough(sp.fit_em)])
def test_a_fit_to_flagged_lifetimes_is_scipys(fitter):
    rng = np.random.default_rng(0)
    life, end = 3 * rng.weibull(1.5, 200), rng.uniform(1, 6, 200)
    frame = pd.DataFrame({"years": np.minimum(life, end), "alive": life > end})
    data = sp.Sequences.from_frame(frame, observations=["years", "alive"])
    fit = fitter(one_state(em.Censored(em.Weibull(), flag="right")), data, restarts=1)
    peer = stats.CensoredData.right_censored(frame["years"], frame["alive"])
    shape, _, scale = stats.weibull_min.fit(peer, floc=0)
    found = fit.model.emission
    assert_allclose([found.concentration[0], found.scale[0]], [shape, scale], rtol=3e-3)


@pytest.mark.thorough
def test_a_tobit_regression_far_from_zero_reads_each_steps_limit():
    rng, offset = np.random.default_rng(0), 1e9
    frame = pd.DataFrame(
        {"x": rng.normal(size=2000), "limit": rng.choice([0.1, 0.7], 2000) + offset}
    )
    truth = em.Regression(em.Gaussian(scale=1), "x", intercept=offset, weight=[[2]])
    data = one_state(em.Censored(truth, lower="limit")).simulate(inputs=frame)
    assert 0.5 < (data.observations[0] == frame["limit"]).mean() < 0.65
    model = one_state(em.Censored(em.Regression(inputs="x"), lower="limit"))
    found = sp.fit_em(model, data, restarts=1).model.emission
    assert_allclose(
        [found.intercept - offset, found.weight[0], found.scale], [[0], [2], [1]], atol=0.1
    )


@pytest.mark.parametrize(
    ("emission", "rows", "message"),
    [
        (em.Censored(em.Gamma(), interval=True), [[1, 2], [3, 2]], "step 1.*above the upper bound"),
        (em.Censored(em.Gamma(), interval=True), [[1, 2], [NAN, 0]], "step 1.*not above 0"),
        (em.Censored(em.Gamma(), interval=True), [[1, 2], [INF, INF]], "step 1.*cannot be a bound"),
        (em.Censored(em.Poisson(), interval=True), [[1, 2], [2.2, 2.7]], "step 1.*no count"),
        (em.Censored(em.Gamma(), flag="left"), [[1, 0], [2, NAN]], "step 1.*not one of the flags"),
        (em.Censored(em.Gamma(), flag="left"), [[0, 1.5], [1, 2]], "comes after the value's"),
        (em.Censored(em.Gamma(), flag="left"), [1, 2], "has 2 channels"),
        (em.Censored(em.Gaussian(), lower=0), [1, INF], "step 1.*infinite"),
        (em.Censored(em.Mixture(em.Gaussian(), 2), lower=0), [[1, 2]], "takes one channel"),
        (em.Weibull(), [1, 0], "step 1.*not above 0"),
        (em.Exponential(), [0, -1], "step 1.*below 0"),
        (em.WrappedCauchy(), [1, 90], "step 1.*radians"),
    ],
)
def test_bad_data_is_refused_with_its_row(emission, rows, message):
    with pytest.raises(ValueError, match=message):
        sp.fit_em(sp.HMM(2, emission), [rows])


def test_what_cannot_be_censored_is_refused():
    for family in (em.Categorical(), em.VonMises(), Dirichlet(), em.Autoregressive(1)):
        with pytest.raises(TypeError, match="cannot be censored"):
            em.Censored(family, lower=0)
    with pytest.raises(TypeError, match="goes on the outside"):
        em.Regression(em.Censored(em.Gaussian(), lower=0))
    with pytest.raises(ValueError, match="exactly one"):
        em.Censored(em.Gamma(), lower=0, flag="left")
    with pytest.raises(ValueError, match="below upper"):
        em.Censored(em.Gamma(), lower=2, upper=1)
