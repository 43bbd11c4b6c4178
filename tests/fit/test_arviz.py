"""What ArviZ makes of a Bayesian fit, whichever version is installed."""

import enum
import warnings
from dataclasses import replace
from itertools import permutations

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import distributions as dist
from scipy import stats

import seqppl as sp
from seqppl import emissions as em
from seqppl.fit.bayes import _arviz, _diagnostics
from seqppl.fit.bayes._bayesian_fit import BayesianFit
from seqppl.fit.bayes._finish import finish
from seqppl.fit.bayes._task import BayesianTask

Y = np.random.default_rng(0).normal(np.arange(60) // 10 % 2 * 6)
DATA = sp.Sequences(np.split(Y, 3), groups=["x", "y", "z"])
MODEL = sp.HMM(["low", "high"], em.Gaussian())
PRIORS = {
    "emission.mean": dist.Normal(np.array([0.0, 6.0]), 0.3),
    "emission.scale": dist.Gamma(20.0, 20.0),
    "transition": dist.Dirichlet(np.array([[9.0, 2], [2, 9]])),
}
STEPS = np.tile([1, 2, 3, 4, 7, 8, 512, 1023], (2, 8))


def as_posterior(prior, data=DATA):
    """The 128 draws of a prior, as if they were two chains of NUTS."""
    samples = {path: x.reshape(2, 64, *x.shape[2:]) for path, x in prior.samples.items()}
    sampler = {"n_steps": STEPS, "diverging": np.zeros((2, 64), bool)}
    return BayesianFit(replace(prior._draws, samples=samples), data, "NUTS", sampler, [])


@pytest.fixture(scope="module")
def plain():
    return as_posterior(sp.sample_prior(MODEL, DATA, priors=PRIORS, draws=128))


@pytest.fixture(scope="module")
def pooled():
    priors = PRIORS | {"spread.emission.mean": dist.HalfNormal(0.7)}
    paths = ["emission.mean", "transition"]
    return as_posterior(sp.sample_prior(MODEL, DATA, priors=priors, pooled=paths, draws=128))


def test_each_row_of_a_summary_is_of_the_group_and_state_that_it_names(pooled):
    groups, ours = pooled.to_arviz(None, predictive=0), pooled.summary().to_frame()["mean"]
    paths = ["group.emission.mean", "group.transition", "transition"]
    for chosen in (None, *map(list, permutations(paths))):
        table = az.summary(groups, var_names=chosen, kind="stats", round_to="none")
        assert chosen or len(table) == len(ours)
        for row, mean in table["mean"].items():
            path, _, place = row[:-1].partition("[")
            names = sorted(place.split(", "), key=lambda name: name not in pooled.groups)
            assert mean == pytest.approx(ours[f"{path}[{', '.join(names)}]"], abs=1e-5)


def test_the_log_prior_is_that_of_each_parameter(plain, pooled):
    for fit in (plain, pooled):
        found, x = fit.to_arviz(None, predictive=0).log_prior, fit.samples
        rows = stats.beta(9, 2).logpdf(x["transition"].diagonal(0, -2, -1))
        assert_allclose(found["transition"], rows.sum(-1), atol=1e-3)
        means = stats.norm([0, 6], 0.3).logpdf(x["emission.mean"])
        assert_allclose(found["emission.mean"], means.sum(-1), atol=1e-3)
        scales = stats.gamma(20, scale=1 / 20).logpdf(x["emission.scale"])
        assert_allclose(found["emission.scale"], scales.sum(-1), atol=1e-3)
    spreads = stats.halfnorm(scale=0.7).logpdf(x["spread.emission.mean"])
    assert_allclose(found["spread.emission.mean"], spreads.sum(-1), atol=1e-3)
    assert not hasattr(pooled.group("y").to_arviz(None, predictive=0), "log_prior")


def test_tree_depth_counts_the_doublings(plain):
    found = plain.to_arviz(None, predictive=0).sample_stats
    assert found["tree_depth"].values[0, :8].tolist() == [1, 2, 2, 3, 3, 4, 10, 10]
    assert_array_equal(found["reached_max_tree_depth"], STEPS >= 512)


def test_every_draw_has_a_simulation_for_loo_pit_however_long_the_data(plain, monkeypatch):
    monkeypatch.setattr(_arviz, "_ROOM", 4096)
    monkeypatch.setattr(_arviz, "_AT_ONCE", 64 * len(Y))
    groups = plain.to_arviz()
    assert groups.posterior_predictive["observation"].shape == (2, 64, 60)
    assert groups.prior_predictive["observation"].shape == (1, 34, 60)
    with warnings.catch_warnings(action="ignore"):  # These are the draws of a prior.
        old = az.__version__.startswith("0.")
        pit = az.loo_pit(groups, y="observation") if old else az.loo_pit(groups)["observation"]
    assert pit.shape == (60,) and np.all((pit >= 0) & (pit <= 1 + 1e-6))


def test_a_point_counts_by_its_weight_as_in_the_fit(plain):
    weighted = sp.Sequences(np.split(Y, 3), weights=[2.5, 0, 1])
    one, many = (as_posterior(plain, x).to_arviz(predictive=0) for x in (DATA, weighted))
    kept = np.r_[:20, 40:60]
    assert_array_equal(many.observed_data["step"], kept)
    expected = one.log_likelihood["observation"][..., kept] * np.repeat([2.5, 1], 20)
    assert_allclose(many.log_likelihood["observation"], expected, rtol=1e-5)


def test_a_saved_fit_given_its_data_has_the_same_groups(plain, tmp_path):
    sp.save(plain, tmp_path / "fit")
    loaded = sp.load(tmp_path / "fit")
    ours, theirs = plain.to_arviz(predictive=64), loaded.to_arviz(predictive=64, data=DATA)
    for group in ("log_likelihood", "observed_data", "posterior_predictive"):
        assert_array_equal(theirs[group]["observation"], ours[group]["observation"])
    bare = loaded.to_arviz(None, predictive=0)
    assert_array_equal(bare.posterior["transition"], plain.samples["transition"])
    assert_array_equal(*(x.simulate(DATA, draws=1)[0].observations for x in (plain, loaded)))


class Mood(enum.Enum):
    CALM, CROSS = 1, 2


@pytest.mark.parametrize(
    ("states", "labels"),
    [
        ([("a", 1), ("a", 2)], ["('a', 1)", "('a', 2)"]),
        ([1, "1"], ["1", "'1'"]),
        ([2**70, True], [str(2**70), "True"]),
        (list(Mood), ["Mood.CALM", "Mood.CROSS"]),
        ([3, 0.5], [3, 0.5]),
    ],
    ids=str,
)
def test_any_name_of_a_state_or_a_column_reaches_a_summary(states, labels):
    model = sp.HMM(states, em.PerColumn({"speed (m/s)": em.Gaussian()}))
    prior = sp.sample_prior(model, [pd.DataFrame({"speed (m/s)": Y})], draws=128)
    groups = prior.to_arviz(predictive=0)
    assert groups.prior["state"].values.tolist() == labels
    table = az.summary(groups, group="prior", kind="stats", round_to="none")
    assert_allclose(table["mean"], prior.summary().to_frame()["mean"], atol=1e-5)


def test_a_state_that_explains_no_step_in_many_draws_draws_a_warning(plain):
    task = BayesianTask(MODEL, DATA, None, PRIORS, None, 0)
    assert "empty" not in str(finish(task, plain._draws, "SVI", {}).summary())
    samples = plain.samples
    samples["emission.mean"][:, 48:, 1] = 60
    with pytest.warns(UserWarning, match="State 'high' is empty in 25% of the draws"):
        finish(task, replace(plain._draws, samples=samples), "SVI", {})


def test_diagnostics_find_a_drift_within_one_chain_and_count_correlated_draws():
    noise = np.random.default_rng(0).normal(size=2000)
    draws = np.column_stack(
        [noise, noise + np.arange(2000) / 500, noise[:500].repeat(4), 0 * noise]
    )
    table = _diagnostics.table(draws[None])
    assert table["r_hat"][0] < 1.01 and table["r_hat"][1] > 1.3
    assert_allclose(table["ess"][[0, 2]], [2000, 500], rtol=0.2)
    assert table.loc[3, ["ess", "r_hat"]].isna().all()
