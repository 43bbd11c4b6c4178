"""A subclass's `distribution` and `guess` are used in place of every shortcut of its parent."""

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from numpyro.distributions import constraints
from scipy import stats

import seqppl as sp
from seqppl import emissions as em
from seqppl.models._starting import started
from tests.marks import thorough


class Hourly(em.Poisson):
    def distribution(self):
        return dist.Poisson(24 * self.rate)


class Skewed(em.Gaussian):
    def distribution(self):
        return dist.Gumbel(self.mean, self.scale)


class Inflated(em.MultivariateGaussian):
    def distribution(self):
        return dist.MultivariateNormal(self.mean + 1, 4 * self.covariance)


class Lapsing(em.Binomial):
    def distribution(self):
        return dist.Binomial(self.trials, 0.25 + self.probs / 2)


class Misread(em.Categorical):
    def distribution(self):
        return dist.Categorical(0.4 * self.probs + 0.2)


class Reflected(em.Gamma):
    def distribution(self):
        return dist.Laplace(-self.mean, self.concentration)


class Tailed(em.Gaussian):
    df: float = em.parameter(constraints.positive)

    def distribution(self):
        return dist.StudentT(self.df, self.mean, self.scale)

    def guess(self, mean, sd):
        return super().guess(mean, sd) | {"df": 5}


def alone(emission):
    return sp.HMM(1, emission, initial=[1], transition=[[1]])


CASES = [
    (Hourly(0.25), stats.poisson(6)),
    (Skewed(1, 2), stats.gumbel_r(1, 2)),
    (Lapsing(0.9, trials=20), stats.binom(20, 0.7)),
    (Misread([[1, 0, 0]]), stats.rv_discrete(values=([0, 1, 2], [0.6, 0.2, 0.2]))),
    (Reflected(3, 0.5), stats.laplace(-3, 0.5)),
]


def named(x):
    return type(x).__name__ if isinstance(x, em.Family) else ""


@pytest.mark.parametrize(("family", "truth"), CASES, ids=named)
def test_the_likelihood_is_that_of_the_override(family, truth):
    y = truth.rvs(size=20, random_state=0)
    density = truth.logpmf if hasattr(truth, "logpmf") else truth.logpdf
    assert alone(family).log_likelihood(y) == pytest.approx(density(y).sum(), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "truth"), CASES, ids=named)
def test_draws_means_and_ranks_are_those_of_the_override(family, truth):
    model = alone(family)
    y = model.simulate(128, seed=0).observations[0]
    assert y.mean() == pytest.approx(truth.mean(), abs=4 * truth.std() / len(y) ** 0.5)
    if not isinstance(family, em.Categorical):
        assert sp.forecast(model, y, 1).mean()[0].item() == pytest.approx(truth.mean(), abs=1e-4)
    ranks = stats.norm.cdf(sp.checks.residuals(model, y).to_frame()["observation"])
    assert (np.abs(ranks - truth.cdf(y)) < 0.03 + truth.cdf(y) - truth.cdf(y - 1e-6)).all()


def test_a_joint_distribution_is_overridden_too():
    y, covariance = np.random.default_rng(0).normal(size=(20, 2)), np.array([[1, 0.5], [0.5, 2]])
    expected = stats.multivariate_normal([1, 2], 4 * covariance).logpdf(y).sum()
    assert alone(Inflated([[0, 1]], covariance)).log_likelihood(y) == pytest.approx(expected, 1e-5)


def test_an_override_holds_inside_other_emissions():
    y, x = np.array([0, 3, 7, 12]), pd.DataFrame({"x": [0.0, 1, 0, 1]})
    regression = em.Regression(Hourly(), intercept=np.log(0.25), weight=[[np.log(2)]])
    expected = stats.poisson([6, 12, 6, 12]).logpmf(y).sum()
    assert alone(regression).log_likelihood(sp.Sequences([y], [x])) == pytest.approx(expected, 1e-5)
    expected = np.log(0.3 * (y == 0) + 0.7 * stats.poisson(6).pmf(y)).sum()
    inflated = alone(em.ZeroInflated(Hourly(0.25), 0.3))
    assert inflated.log_likelihood(y) == pytest.approx(expected, 1e-5)


def test_em_does_not_take_the_parents_closed_form():
    y = np.random.default_rng(0).poisson(12, 100)
    fit = sp.fit_em(sp.HMM(1, Hourly()), y, progress=False)
    assert fit.model.emission.rate.item() == pytest.approx(y.mean() / 24, 1e-3)


def test_an_overridden_guess_gives_the_start():
    class Started(em.Poisson):
        def guess(self, mean, sd):
            return {"rate": 123.0}

    data = sp.Sequences([[1, 2, 3]])
    start = started(sp.HMM(1, Started()).adapted_to(data), data, 0, np.random.default_rng(0))
    assert start.emission.rate.tolist() == [123]


def test_a_field_that_a_subclass_adds_has_a_default_prior():
    priors = sp.default_priors(sp.HMM(1, Tailed()), [[1.0, 2, 4]])
    assert isinstance(priors["emission.df"], dist.LogNormal)


def test_an_override_that_would_never_be_called_is_refused():
    class Blend(em.Mixture):
        def distribution(self):
            return dist.Normal()

    with pytest.raises(TypeError, match="Override that in the family"):
        Blend(em.Gaussian(), 2)


class Doubled(em.Poisson):
    """Every count is twice a Poisson's."""

    def log_prob(self, y, inputs):
        return super().log_prob(y / 2, inputs)

    def sample(self, key, state, inputs):
        return 2 * super().sample(key, state, inputs)


@pytest.mark.parametrize("emission", [Doubled(), thorough(em.Mixture(Doubled(), 1))], ids=repr)
def test_an_overridden_log_prob_is_what_em_fits(emission):
    y = 2.0 * np.random.default_rng(0).poisson(12, 100)
    y[::9] = np.nan
    fit, half = sp.fit_em(sp.HMM(1, emission), y), y[~np.isnan(y)] / 2
    assert fit.model.emission.rate.item() == pytest.approx(half.mean(), 1e-3)
    assert fit.log_likelihood == pytest.approx(stats.poisson.logpmf(half, half.mean()).sum(), 1e-5)


@pytest.mark.slow
def test_an_overridden_sample_gives_the_draws_and_the_means():
    y = alone(Doubled(5)).simulate(128).observations[0]
    assert not (y % 2).any()
    assert sp.forecast(alone(Doubled(5)), y, 1).mean()[0].item() == pytest.approx(10, abs=0.3)


def test_the_parents_method_follows_an_overridden_distribution():
    class Tempered(Hourly):
        def log_prob(self, y, inputs):
            return super().log_prob(y, inputs) / 2

    found = Tempered([0.25]).log_prob(np.array([3.0]), None)
    assert found.item() == pytest.approx(stats.poisson.logpmf(3, 6) / 2, 1e-5)
