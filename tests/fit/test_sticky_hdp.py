"""The sticky hierarchical Dirichlet prior: its density, its moments, and its count of states."""

import itertools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions as dist
from numpyro.distributions import constraints
from scipy import special, stats

import seqppl as sp
from seqppl import emissions as em
from seqppl.transitions import StickyHDP, _log_gamma
from tests.marks import thorough

MODEL = sp.HMM(8, em.Gaussian(), transition=StickyHDP())
IN_TURN = [np.random.default_rng(0).normal(np.repeat([0, 3, 7, 3, 0, 7, 0, 3, 7, 0], 25))]


def readings(states, steps=250):
    moves, even = 0.9 * np.eye(states) + 0.1 / states, np.full(states, 1 / states)
    truth = sp.HMM(states, em.Gaussian([0, 3, 7][:states], 1), initial=even, transition=moves)
    return truth.simulate(steps, seed=states).observations


def test_a_score_gives_a_gamma_variate_at_any_shape():
    """In float32, its density integrates to 1 and gives the log variate's mean and variance."""
    shapes, scores = np.array([1e-9, 1e-3, 0.1, 1, 30, 1000]), np.arange(-14, 14, 0.005)[:, None]
    logs = _log_gamma.log_variates(scores, np.log(shapes), np)
    weights = 0.005 * np.exp(jax.jit(_log_gamma.log_density)(scores, np.log(shapes)), dtype=float)
    np.testing.assert_allclose(weights.sum(0), 1, rtol=2e-3)
    mean = np.average(logs, 0, weights)
    np.testing.assert_allclose(mean, special.digamma(shapes), rtol=1e-3)
    variance = np.average((logs - mean) ** 2, 0, weights)
    np.testing.assert_allclose(variance, special.polygamma(1, shapes), rtol=2e-3)
    assert (np.abs(np.sqrt((weights * scores**2).sum(0)) - 1) < 0.2).all()


def assert_known_moments(samples, alpha, gamma, kappa, tolerance):
    beta, probs = samples["transition.beta"], samples["transition.probs"]
    states, total = beta.shape[-1], alpha + kappa
    square = (gamma / states + 1) / (gamma + 1) / states
    away = (alpha**2 * square + alpha / states) / (total * (total + 1))
    others = ~np.eye(states, dtype=bool)
    found = (beta**2).mean(), probs[..., ~others].mean(), (probs[..., others] ** 2).mean()
    np.testing.assert_allclose(found, [square, (alpha / states + kappa) / total, away], tolerance)
    # Two rows go to the same state together as often as their shared beta makes them.
    both = np.mean([probs[..., k - 1, k] * probs[..., k - 2, k] for k in range(states)])
    assert both == pytest.approx(alpha**2 * square / total**2, rel=2 * tolerance)


def test_the_prior_has_its_known_moments():
    model = sp.HMM(4, em.Poisson(), transition=StickyHDP(alpha=3, gamma=0.5, kappa=2))
    prior = sp.sample_prior(model, [[3, 5, 9]], draws=4000)
    assert_known_moments(prior.samples, 3, 0.5, 2, 0.04)
    assert "transition.score" not in repr(prior.summary())


@pytest.mark.thorough
@pytest.mark.optimised
def test_nuts_draws_the_prior_where_the_data_says_nothing():
    model = sp.HMM(4, em.Poisson([2] * 4), transition=StickyHDP(alpha=3, gamma=0.5, kappa=2))
    fit = sp.fit_nuts(model, [[3]], fixed=["emission.rate"], chains=1, warmup=300, draws=3000)
    assert_known_moments(fit.samples, 3, 0.5, 2, 0.06)


def test_hyperpriors_are_replaced_or_refused():
    model, priors = sp.HMM(3, em.Poisson(), transition=StickyHDP(alpha=2)), {}
    priors["transition.kappa"] = dist.Uniform(5, 6)
    samples = sp.sample_prior(model, [[3, 5, 9]], priors=priors, draws=200).samples
    assert stats.kstest(samples["transition.kappa"][0], stats.uniform(5, 1).cdf).pvalue > 0.01
    assert stats.kstest(samples["transition.gamma"][0], stats.gamma(2, 0, 0.5).cdf).pvalue > 0.01
    assert (samples["transition.alpha"] == 2).all()
    for path, message in [("alpha", "stays as given"), ("score", "joint prior")]:
        with pytest.raises(ValueError, match=message):
            sp.fit_em(model, [[3, 5]], priors={f"transition.{path}": dist.Uniform(5, 6)})
    with pytest.raises(TypeError, match="priors="):
        StickyHDP(alpha=dist.Gamma(1, 1))
    with pytest.raises(ValueError, match="gamma"):
        StickyHDP(gamma=0)


def test_the_count_of_states_is_that_of_all_paths():
    moves, y = np.array([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.1, 0.2, 0.7]]), [0.2, 1.1, 1.9, 0.8]
    model = sp.HMM(3, em.Gaussian([0, 1, 2], 1), initial=moves[0], transition=moves)
    for least_share, least in [(0, 1), (0.5, 2)]:
        expected = np.zeros(4)
        for path in itertools.product(range(3), repeat=4):
            weight = moves[(0, *path[:-1]), path].prod() * stats.norm.pdf(y, path).prod()
            expected[(np.bincount(path) >= least).sum()] += weight
        report = sp.checks.states_used(model, [y], least_share=least_share, draws=4000)
        found = report.to_frame()["probability"]
        np.testing.assert_allclose(found, expected[1:] / expected.sum(), atol=0.025)
    assert [bar.get_height() for bar in report.plot().patches] == found.tolist()


@pytest.mark.parametrize("fitter", [sp.fit_em, thorough(sp.fit_gradient)])
def test_a_point_fit_leaves_needless_states_spare(fitter):
    y = IN_TURN
    fit = fitter(MODEL, y, restarts=3)
    np.testing.assert_allclose(fit.model.emission.mean[:3], [0, 3, 7], atol=0.7)
    assert fit.infer(y).marginals()[0][:, 3:].sum() < 0.01
    assert "3 of 8" in repr(fit.summary())
    assert np.isnan(fit.bic)
    assert (np.diff(fit.history) < 1e-3).all()


@pytest.mark.thorough
@pytest.mark.optimised
@pytest.mark.parametrize("states", [2, 3])
def test_the_posterior_finds_the_number_of_states(states):
    y = readings(states)
    with warnings.catch_warnings(action="ignore"):  # The chains are short.
        fit = sp.fit_nuts(MODEL, y, chains=2, warmup=300, draws=300)
    assert sp.checks.states_used(fit, y).to_frame()["probability"][states] > 0.6
    table = fit.summary().to_frame()
    assert f"emission.mean[{states}]" not in table.index
    assert table["r_hat"].max() < 1.1
    assert "empty" not in repr(fit.summary())


@pytest.mark.thorough
def test_svi_keeps_its_states_through_reordering_and_saving(tmp_path):
    y = IN_TURN
    fit = sp.fit_svi(MODEL, y, draws=200)
    assert sp.checks.states_used(fit, y).to_frame()["probability"].idxmax() == 3
    sp.save(fit.reorder([7, 6, 5, 4, 3, 2, 1, 0]), tmp_path / "fit.seqppl")
    loaded = sp.load(tmp_path / "fit.seqppl")
    table, before = loaded.summary().to_frame(), fit.summary().to_frame()
    np.testing.assert_allclose(table.loc[before.index], before, rtol=1e-4, atol=1e-6)
    assert "transition.score" in loaded.to_arviz(None, predictive=0)["log_prior"]


class Shrunk(em.Emission):
    """Means that are standard normal around a centre of their own."""

    centre: jax.Array = sp.parameter(constraints.real)
    mean_of: jax.Array = sp.parameter(constraints.real, "state", joint=True)

    def log_prob(self, y, inputs):
        return jax.scipy.stats.norm.logpdf(y, self.mean_of)

    def sample(self, key, state, inputs):
        return self.mean_of[state] + jax.random.normal(key, (1,))

    def init(self, start):
        return {"centre": 0, "mean_of": np.arange(start.states)}

    def log_prior(self):
        return -jnp.sum((self.mean_of - self.centre) ** 2) / 2


@pytest.mark.thorough
def test_a_joint_prior_of_one_s_own():
    data = sp.Sequences([[1.0, 1, 1, 9, 9, 9]], labels=[[0, 0, 0, 1, 1, 1]])
    found = sp.fit_em(sp.HMM(2, Shrunk()), data).model.emission
    np.testing.assert_allclose([found.centre, *found.mean_of], [5, 2, 8], atol=0.01)
    with pytest.raises(ValueError, match="no sample_prior"):
        sp.sample_prior(sp.HMM(2, Shrunk()), data)
