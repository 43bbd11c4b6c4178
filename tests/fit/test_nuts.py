from unittest.mock import Mock

import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import distributions as dist
from scipy import stats

import seqppl as sp
from seqppl.emissions import Gaussian, MultivariateGaussian, Poisson
from seqppl.fit.bayes import _label_switching
from seqppl.fit.bayes._draws import Draws
from seqppl.fit.bayes._label_switching import aligned, sorted_together
from seqppl.fit.bayes._task import BayesianTask
from tests.fit.cases import COUNTS, Exponential, short_nuts, waiting_times
from tests.models.cases import drawn

pytestmark = pytest.mark.slow

THREE = sp.HMM(["low", "middle", "high"], Poisson())


@pytest.fixture(scope="module")
def quakes():
    return sp.fit_nuts(THREE, COUNTS)


def assert_drawn_from(draws, distribution):
    """The tolerance is about four standard errors for 1,000 independent draws."""
    quantiles = distribution.cdf(draws.ravel())
    assert stats.kstest(quantiles, "uniform").statistic < 0.065
    assert quantiles.mean() == pytest.approx(0.5, abs=0.036)


@pytest.mark.optimised
def test_earthquakes(quakes):
    rates = quakes.samples["emission.rate"]
    assert rates.shape == (4, 1000, 3)
    assert_allclose(rates.mean((0, 1)), [13.1, 19.7, 29.8], atol=0.3)
    assert quakes.summary().to_frame()["r_hat"].max() <= 1.01


def test_diagnostics_equal_those_of_arviz(quakes):
    ours, data = quakes.summary().to_frame(), quakes.to_arviz(None)
    for column, theirs, rtol in ("r_hat", az.rhat(data), 1e-4), ("ess", az.ess(data), 0.05):
        expected = np.concatenate([theirs[path].values.ravel() for path in quakes.samples])
        assert_allclose(ours[column], expected, rtol=rtol)


def test_draws_with_shuffled_states_are_aligned_again(quakes):
    samples = quakes.samples
    task, rng = BayesianTask(THREE, COUNTS, None, None, None, 0), np.random.default_rng(0)
    shuffled = {path: x.copy() for path, x in samples.items()}
    for place in np.ndindex(4, 1000):
        order = rng.permutation(3)
        for path in ("initial", "emission.rate"):
            shuffled[path][place] = samples[path][place][order]
        shuffled["transition"][place] = samples["transition"][place][np.ix_(order, order)]
    again = aligned(Draws(task.spec, shuffled, False), task.data, 7)
    again = sorted_together(task, again)[0].samples
    for path in samples:
        same = (again[path] == samples[path]).reshape(4000, -1).all(1)
        assert same.mean() > 0.999


def test_chains_that_never_switch_are_aligned_by_a_few_draws(quakes, monkeypatch):
    narrow = {path: (x + 19 * x.mean((0, 1))) / 20 for path, x in quakes.samples.items()}
    task = BayesianTask(THREE, COUNTS, None, None, None, 0)
    orders = np.repeat([[2, 0, 1], [1, 0, 2], [0, 1, 2], [1, 2, 0]], 1000, axis=0)
    probes = Mock(wraps=_label_switching._probes)
    monkeypatch.setattr(_label_switching, "_probes", probes)
    again = aligned(Draws(task.spec, narrow, False).reordered(orders), task.data, 2500).samples
    for path, expected in narrow.items():
        assert_array_equal(again[path], expected)
    assert sum(len(call.args[1]) for call in probes.call_args_list) < 200


def test_an_effective_draw_takes_few_gradients(quakes):
    gradients = quakes.to_arviz(None, predictive=0).sample_stats["n_steps"].sum()
    assert gradients / quakes.summary().to_frame()["ess"].min() < 25


def test_an_asymmetric_decision_follows_the_names(quakes):
    costs = sp.losses.CostMatrix([[0, 1, 5], [1, 0, 5], [1, 1, 0]])
    actions = sp.decide(quakes.infer(COUNTS, draws=200), costs).actions[0]
    assert actions[[COUNTS.argmin(), COUNTS.argmax()]].tolist() == ["low", "high"]


def test_a_second_fit_compiles_nothing(quakes, compilations):
    sp.fit_nuts(sp.HMM(3, Poisson()), COUNTS[:3:-1], seed=1, warmup=500, target_accept=0.92)
    assert not compilations


@pytest.mark.parametrize(("fixed", "expected"), [(None, 0.0125), (["emission.mean"], 1000)])
def test_an_empty_state_starts_within_reach_of_its_default_prior(fixed, expected):
    task = BayesianTask(
        sp.HMM(2, Gaussian([0, 1000])), [[0, 0.1, -0.1, 0.05]], fixed, None, None, 0
    )
    (start,) = task.targets(1, 5, progress=False)
    assert start.problem.model.emission.mean[1] == pytest.approx(expected, abs=1e-4)


def test_conjugate_posteriors_of_probabilities_and_rates():
    """With every state known. One move is forbidden, and one rate and one move are fixed."""
    labels = np.array([0, 0, 0, 1, 1, 2, 2, 2, 0, 2, 0, 0])
    counts = np.array([1, 0, 0, 4, 2, 9, 7, 8, 0, 6, 1, 0])
    transition = [[0.5, 0.25, 0.25], [0, 0.5, 0.5], [0.4, 0.2, 0.4]]
    fit = short_nuts(
        sp.HMM(3, Poisson([1, 3, 8]), transition=transition),
        sp.Sequences(counts, labels=labels),
        fixed={
            "emission.rate": [False, False, True],
            "transition": np.arange(9).reshape(3, 3) == 7,
        },
        priors={
            "emission.rate": dist.Gamma(1, 0.5),
            "transition": dist.Dirichlet(np.array([2.0, 1, 0.7])),
        },
        draws=2000,
    )
    rate, moves = fit.samples["emission.rate"], fit.samples["transition"]
    assert_array_equal(rate[..., 2], 8)
    assert_array_equal(moves[..., 1, 0], 0)
    assert_array_equal(moves[..., 2, 1], np.float32(0.2))
    assert_drawn_from(rate[..., 0], stats.gamma(1 + 2, scale=1 / 6.5))
    assert_drawn_from(rate[..., 1], stats.gamma(1 + 6, scale=1 / 2.5))
    assert_drawn_from(fit.samples["initial"][..., 0], stats.beta(2, 2))
    assert_drawn_from(moves[..., 0, 0], stats.beta(2 + 3, 1.7 + 2))
    assert_drawn_from(moves[..., 1, 1], stats.beta(1 + 1, 0.7 + 1))
    assert_drawn_from(moves[..., 2, 0] / 0.8, stats.beta(2 + 2, 0.7 + 2))
    assert fit.summary().to_frame().loc["transition[2, 1]", "sd"] == 0


def test_conjugate_posterior_of_a_covariance():
    (rows,) = drawn("multivariate", [5])
    prior = dist.InverseWishart(4.0, scale_matrix=np.eye(2))
    fit = short_nuts(
        sp.HMM(1, MultivariateGaussian([[0, 0]])),
        rows,
        fixed="emission.mean",
        priors={"emission.covariance": prior},
        draws=2000,
    )
    draws, scale = fit.samples["emission.covariance"][:, :, 0], np.eye(2) + rows.T @ rows
    for direction in np.array([[1, 0], [0, 1], [1, -1]]):
        variance = stats.invgamma((4 + 5 - 1) / 2, scale=direction @ scale @ direction / 2)
        assert_drawn_from(draws @ direction @ direction, variance)
    data = fit.to_arviz()
    assert data.posterior["emission.covariance"].dims[2:] == ("state", "channel", "other_channel")
    assert data.observed_data["observation"].dims == ("step", "channel")


def test_a_family_with_no_closed_form():
    waits = waiting_times()
    fit = short_nuts(sp.HMM(2, Exponential(), initial="stationary"), waits)
    expected = 1 / waits.reshape(2, 2, 30).mean((0, 2))
    assert_allclose(fit.samples["emission.rate"].mean((0, 1)), expected, rtol=0.1)
    assert list(fit.samples) == ["emission.rate", "transition"]
