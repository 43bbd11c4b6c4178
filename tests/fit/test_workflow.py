"""Whether NUTS is right, says when it is not, and gives ArviZ what it needs."""

import warnings

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions as dist
from scipy import stats
from scipy.special import softmax

import seqppl as sp
from benchmarks import calibration
from seqppl.emissions import Gaussian, Poisson
from tests.enumeration import Paths
from tests.fit.cases import COUNTS, short_nuts
from tests.marks import thorough

slow = pytest.mark.slow


@slow
def test_a_tiny_posterior_and_its_decision_equal_numerical_integration():
    """One mean and one probability of switching are free, on a grid of every path."""
    y = np.array([0.2, -0.5, 1.4, 2.6, 0.9, 2.0])
    model = sp.HMM(2, Gaussian([0, 2], 1), initial=[1, 0], transition=[[0.8, 0.2], [0.3, 0.7]])
    fixed = {"emission.mean": [True, False], "emission.scale": True, "transition": [False, True]}
    fit = sp.fit_nuts(
        model, y, fixed=fixed, priors={"emission.mean": dist.Normal(2, 1)}, draws=2000
    )
    grid = np.array([(m, p) for m in np.linspace(-2, 6, 41) for p in np.linspace(0.01, 0.99, 50)])
    parts = [
        Paths.of(
            [0, -np.inf], stats.norm.logpdf(y[:, None], [0, m]), np.log([[1 - p, p], [0.3, 0.7]])
        )
        for m, p in grid
    ]
    mass = softmax([part.log_z for part in parts] + stats.norm.logpdf(grid[:, 0], 2))
    draws = fit.samples["emission.mean"][..., 1], fit.samples["transition"][..., 0, 1]
    mean = mass @ grid
    sd = np.sqrt(mass @ (grid - mean) ** 2)
    assert_allclose((np.mean(draws, (1, 2)) - mean) / sd, 0, atol=0.06)
    assert_allclose(np.std(draws, (1, 2)), sd, rtol=0.04)
    marginals = np.tensordot(mass, [part.marginals() for part in parts], 1)
    assert_allclose(fit.infer(y).marginals()[0], marginals, atol=0.015)
    costs = np.array([[0, 5], [1, 0]])
    decision = sp.decide(fit.infer(y), sp.losses.CostMatrix(costs))
    assert_allclose(decision.expected_cost, (marginals @ costs.T).min(1).sum(), rtol=0.03)


@slow
@pytest.mark.parametrize("name", [x if x == "HMM" else thorough(x) for x in calibration.CASES])
@pytest.mark.optimised
def test_ranks_are_uniform_in_simulation(name):
    found, narrowing, _ = calibration.ranks(name, 40, draws=250)
    assert calibration.uniformity(found) > 0.01
    assert narrowing.min() < 0.6  # The prior itself would have uniform ranks too.


@pytest.mark.thorough
@pytest.mark.optimised
def test_ranks_show_a_wrong_prior():
    believed = {"emission.mean": dist.Normal(3.0, 0.5)}
    assert calibration.uniformity(calibration.ranks("HMM", 20, 250, believed)[0]) < 0.01


@slow
@pytest.mark.optimised
def test_the_earthquakes_converge_by_default():
    assert sp.fit_nuts(sp.HMM(2, Poisson()), COUNTS).summary().to_frame()["r_hat"].max() <= 1.01


@pytest.mark.corpus
@pytest.mark.slow
def test_the_speed_data_converges_by_default(reference_data):
    frame = pd.read_csv(reference_data / "speed" / "speed.csv")
    data = sp.Sequences.from_frame(frame, observations="rt", inputs="Pacc")
    assert sp.fit_nuts(sp.IOHMM(2, Gaussian()), data).summary().to_frame()["r_hat"].max() <= 1.01


@slow
def test_chains_in_different_modes_are_reported():
    """Two states for three levels: the middle one can join either neighbour."""
    noise = np.random.default_rng(0).normal(size=40)
    y = np.concatenate([noise - 10, noise, -noise, 10 - noise])
    with pytest.warns(UserWarning, match="different modes"):
        short_nuts(sp.HMM(2, Gaussian(tied=True)), y, chains=8)


@slow
def test_arviz_summarises_compares_and_plots_the_output_as_it_is():
    halves = sp.Sequences([COUNTS[:50], COUNTS[50:]], groups=["early", "late"])
    fits = {
        "one": short_nuts(sp.HMM(1, Poisson()), halves),
        "pooled": sp.fit_svi(sp.HMM(2, Poisson()), halves, pooled="emission.rate"),
        "two": short_nuts(sp.HMM(2, Poisson()), halves),
    }
    groups = {name: fit.to_arviz() for name, fit in fits.items()}
    two, old = groups["two"], az.__version__.startswith("0.")
    assert two.posterior_predictive["observation"].shape == (2, 500, 107)
    assert_allclose(two.posterior_predictive["observation"].mean(), COUNTS.mean(), rtol=0.05)
    assert two.prior_predictive["observation"].std() > 2 * COUNTS.std()
    assert groups["pooled"].posterior["group_id"].values.tolist() == ["early", "late"]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        assert az.compare(groups).index[-1] == "one"
    assert len(az.summary(groups["pooled"], kind="stats")) == len(
        fits["pooled"].summary().to_frame()
    )
    az.plot_trace(two)
    for group in ("prior", "posterior"):
        if old:
            az.plot_ppc(two, group=group, num_pp_samples=20)
        else:
            az.plot_ppc_dist(two, group=f"{group}_predictive", kind="ecdf")
    assert len(plt.get_fignums()) == 3
    plt.close("all")
    assert not hasattr(fits["two"].to_arviz(predictive=0), "prior")
