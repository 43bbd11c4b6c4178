"""The default priors, draws from priors, and what is simulated and derived from draws."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import distributions as dist
from scipy import optimize, stats

import seqppl as sp
from seqppl.emissions import Autoregressive, Gaussian, Poisson, Regression
from tests.fit.cases import COUNTS, POINT_FITTERS, STICKY
from tests.fit.test_taggers import TAGS, WORDS
from tests.models.families import CASES


def assert_follows(draws, distribution):
    assert stats.kstest(draws.ravel(), distribution.cdf).pvalue > 1e-3


def test_draws_follow_their_priors_within_what_is_free_and_possible():
    moves = [[0.5, 0.3, 0.2], [0, 0.5, 0.5], [0.2, 0.3, 0.5]]
    model = sp.HMM(3, Gaussian([0, 10, 20]), transition=moves)
    fixed = {"transition": np.arange(9).reshape(3, 3) == 0, "emission.mean": [True, False, False]}
    priors = {
        "transition": dist.Dirichlet(np.array([1, 2, 0.5])),
        "emission.scale": dist.Normal(1, 2),
    }
    x = sp.sample_prior(model, COUNTS, fixed=fixed, priors=priors, draws=3000).samples
    assert_array_equal(x["transition"][0, :, :2, 0], [[0.5, 0]] * 3000)
    assert_follows(x["transition"][..., 0, 1], stats.beta(2, 0.5, scale=0.5))
    assert_follows(x["transition"][..., 2, 0], stats.beta(1, 2.5))
    assert_follows(x["initial"][..., 0], stats.beta(1, 2))
    assert_follows(x["emission.scale"], stats.truncnorm(-0.5, np.inf, 1, 2))
    assert_follows(x["emission.mean"][..., 1:], stats.norm(COUNTS.mean(), 2.5 * COUNTS.std()))
    assert_array_equal(x["emission.mean"][..., 0], 0)


def test_states_that_nothing_tells_apart_are_sorted():
    rates = sp.sample_prior(sp.HMM(3, Poisson()), COUNTS, draws=50).samples["emission.rate"]
    assert (np.diff(rates) > 0).all()


def line():
    x = 100 + np.arange(6.0)[:, None]
    return sp.HMM(1, Regression()), sp.Sequences(np.array([1.0, 3, 2, 6, 4, 8]), x), x[:, 0]


def test_an_intercepts_default_is_at_the_inputs_means():
    model, data, x = line()
    assert "at the inputs' means" in repr(sp.default_priors(model, data))
    draws, y = sp.sample_prior(model, data).samples, data.observations[0]
    centre = draws["emission.intercept"] + x.mean() * draws["emission.weight"][..., 0]
    assert_follows(centre, stats.norm(y.mean(), 2.5 * y.std()))


@pytest.mark.slow
@pytest.mark.parametrize("fitter", POINT_FITTERS)
def test_the_default_priors_give_the_posterior_mode(fitter):
    model, data, x = line()
    y, sd = data.observations[0], data.observations[0].std()

    def cost(p):
        prior = stats.norm.logpdf(p, [y.mean(), 0, 0], [2.5 * sd, 2.5 * sd / x.std(), 2 * sd])
        return -prior.sum() - stats.norm.logpdf(y, p[0] + p[1] * (x - x.mean()), p[2]).sum()

    centre, slope, scale = optimize.minimize(cost, [4, 1, 1]).x
    found = fitter(model, data, priors=sp.default_priors(model, data), tol=1e-9).model.emission
    ours = found.intercept + x.mean() * found.weight[0], found.weight[0], found.scale
    assert_allclose(np.ravel(ours), [centre, slope, scale], rtol=2e-3)


def zoo():
    inputs, waves = [np.cos(np.arange(len(COUNTS)))[:, None]], [[[w] for w in x] for x in WORDS]
    yield "sticky", sp.HMM(2, Poisson(), sticky=5, final=True), sp.Sequences([COUNTS])
    yield "IOHMM", sp.IOHMM(2, Poisson(), initial_inputs=False), sp.Sequences([COUNTS], inputs)
    yield "HSMM", sp.HSMM(2, Poisson(), Poisson(), longest=6), sp.Sequences([COUNTS])
    yield "CRF", sp.CRF(), sp.Sequences(inputs=waves, labels=TAGS)
    for name in "per_column", "mixture_full_tied", "softmax", "vector_autoregression":
        yield name, sp.HMM(2, CASES[name].blank), CASES[name].simulate([30, 9])._with(_labels=None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sticky",
        "IOHMM",
        "HSMM",
        "CRF",
        "per_column",
        "mixture_full_tied",
        "softmax",
        "vector_autoregression",
    ],
)
def test_every_model_lists_its_defaults_and_simulates_from_them(name):
    _, model, data = next(case for case in zoo() if case[0] == name)
    priors = sp.default_priors(model, data)
    plain, told = (sp.sample_prior(model, data, priors=x, draws=400) for x in (None, priors))
    assert all(f"{path} " in repr(priors) for path in priors)
    assert_allclose(told.samples["transition"], plain.samples["transition"], rtol=1e-5)
    groups = plain.to_arviz(predictive=3)
    (made,), (seen,) = (groups[x].data_vars.values() for x in ("prior_predictive", "observed_data"))
    assert made.shape == (1, 3, *seen.shape)
    assert_array_equal(plain.simulate(draws=2)[1].lengths, data.lengths)


@pytest.fixture(scope="module")
def prior():
    model = sp.HMM(["a", "b"], Poisson(), initial=[1, 0], transition=STICKY)
    priors = {"emission.rate": dist.Gamma(np.array([4.0, 40.0]), 1.0)}
    return sp.sample_prior(model, COUNTS, fixed=["initial", "transition"], priors=priors)


@pytest.mark.slow
def test_each_simulation_has_its_own_draw(prior):
    sets, rates = prior.simulate(draws=1000), prior.samples["emission.rate"][0]
    counts, paths = (np.array([getattr(x, k)[0] for x in sets]) for k in ("observations", "labels"))
    assert stats.nbinom(4, 0.5).std() == pytest.approx(counts[:, 0].std(), rel=0.1)
    assert (paths[:, 1:] == paths[:, :-1]).mean() == pytest.approx(0.9, abs=0.005)
    own = np.take_along_axis(rates, (paths == "b").astype(int), 1)
    assert ((counts - own) ** 2 / own).mean() == pytest.approx(1, abs=0.03)


def test_derived_quantities_have_intervals(prior):
    table = prior.derive(lambda model: {"total": model.emission.rate.sum()})
    true = stats.gamma(44)
    assert_allclose(table.loc["total"], [44, true.std(), *true.ppf([0.05, 0.95])], rtol=0.05)
    assert_allclose(
        prior.derive(lambda model: 1 / (1 - np.diag(model.transition)))["mean"], 10, 1e-5
    )
    rates = prior.derive(lambda model: {"rate": model.emission.rate})["mean"]
    assert_allclose(rates[["rate[0]", "rate[1]"]], [4, 40], rtol=0.05)
    with pytest.raises(ValueError, match="not finite in 5 of 5"):
        prior.derive(lambda model: np.inf, draws=5)


@pytest.mark.slow
def test_a_predictive_check_passes_the_models_own_data_and_fails_shuffled_data(prior):
    (own,) = prior.simulate(draws=1, seed=1)
    report = sp.checks.predictive(prior, own)
    assert report.to_frame()["share_above"].between(0.01, 0.99).all()
    assert report.to_frame()["observed"]["sd"] == pytest.approx(own.observations[0].std())
    assert len(report.plot()) == 2
    plt.close("all")
    shuffled = np.random.default_rng(0).permutation(own.observations[0])
    assert sp.checks.predictive(prior, shuffled).to_frame()["share_above"].iloc[-1] > 0.99


def test_an_autoregression_is_checked_on_its_own_lags():
    emission = Autoregressive(1, Gaussian(scale=1), intercept=[0], weight=[[0.7]])
    model = sp.HMM(1, emission, initial=[1], transition=[[1]])
    y = model.simulate(500).observations[0].copy()
    y[200] = np.nan
    assert sp.checks.predictive(model, y).to_frame()["50%"].iloc[-1] == pytest.approx(0.7, abs=0.02)
    prior = sp.sample_prior(sp.HMM(1, Autoregressive(1)), y)
    with pytest.warns(UserWarning, match="overflowed"):
        sp.checks.predictive(prior, y)
    with pytest.raises(ValueError, match="one of 'one_step_ahead'"):
        prior.to_arviz("leave_one_out")


def test_a_prior_that_cannot_be_drawn_from_is_named():
    flat = dist.ImproperUniform(dist.constraints.positive, (), ())
    for wrong, message in (flat, "cannot be drawn"), (dist.Normal(-9, 1), "mostly outside"):
        with pytest.raises(ValueError, match=message):
            sp.sample_prior(sp.HMM(2, Poisson()), COUNTS, priors={"emission.rate": wrong})
