"""SVI, where the posterior is known or NUTS has found it."""

from functools import partial

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import distributions as dist
from numpyro.infer import autoguide

import seqppl as sp
from seqppl.emissions import Gaussian, Poisson
from tests.fit.cases import COUNTS, STICKY, short_nuts
from tests.fit.test_taggers import simulated
from tests.marks import thorough

KNOWN = sp.HMM(2, Gaussian(scale=1), initial=[0.5, 0.5], transition=STICKY)
SETTING = {
    "fixed": ["initial", "transition", "emission.scale"],
    "priors": {"emission.mean": dist.Normal(0, 1)},
}
LABELLED = sp.HMM(2, Gaussian([-1, 4], 1), initial=[0.5, 0.5], transition=STICKY).simulate(128, 8)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 2},
        {"guide": autoguide.AutoNormal},
        thorough({"guide": autoguide.AutoDiagonalNormal}),
        thorough({"guide": partial(autoguide.AutoLowRankMultivariateNormal, rank=1)}),
    ],
)
@pytest.mark.slow
def test_a_normal_posterior_is_found(options):
    y, z = np.concatenate(LABELLED.observations), np.concatenate(LABELLED.labels)
    precision = 1 + np.bincount(z)
    draws = sp.fit_svi(KNOWN, LABELLED, **SETTING, **options).samples["emission.mean"][0]
    assert_allclose((draws.mean(0) - np.bincount(z, y) / precision) * precision**0.5, 0, atol=0.25)
    assert_allclose(draws.std(0), precision**-0.5, rtol=0.15)


@pytest.mark.slow
def test_a_seed_repeats_and_a_second_fit_compiles_nothing(compilations):
    first = sp.fit_svi(KNOWN, LABELLED, **SETTING)
    compilations.clear()
    again, other = (sp.fit_svi(KNOWN, LABELLED, **SETTING, seed=seed) for seed in (0, 1))
    assert not compilations
    assert_array_equal(first.samples["emission.mean"], again.samples["emission.mean"])
    assert (first.samples["emission.mean"] != other.samples["emission.mean"]).any()
    assert "SVI with AutoMultivariateNormal, 1,000 draws" in str(first.summary())
    assert len(first.history) == 3000


@pytest.mark.thorough
@pytest.mark.optimised
def test_with_hidden_states_it_is_near_nuts():
    true = sp.HMM(2, Poisson([3, 8]), initial=[0.5, 0.5], transition=STICKY)
    data, model = true.simulate(100, 8).observations, sp.HMM(["low", "high"], Poisson())
    rough, exact = sp.fit_svi(model, data), short_nuts(model, data)
    ours, theirs = (fit.summary().to_frame() for fit in (rough, exact))
    assert_allclose((ours["mean"] - theirs["mean"]) / theirs["sd"], 0, atol=0.3)
    assert_allclose(ours["sd"], theirs["sd"], rtol=0.2)
    assert_allclose(*(x.infer(data, draws=200).marginals()[0] for x in (rough, exact)), atol=0.03)
    assert rough.to_arviz().posterior_predictive["observation"].shape == (1, 1000, 800)


@pytest.mark.slow
def test_a_crf_by_minibatches_is_near_the_mode_of_its_posterior():
    data = sp.Sequences(None, *simulated(400))
    rough = sp.fit_svi(sp.CRF(), data, batch_size=130, steps=1500)
    mode = sp.fit_gradient(sp.CRF(), data, priors=sp.default_priors(sp.CRF(), data), l2=0)
    ours, theirs = (np.vstack(x.infer(data).marginals()) for x in (rough, mode))
    assert np.abs(ours - theirs).mean() < 0.01


@pytest.mark.slow
def test_an_unfinished_fit_warns():
    with pytest.warns(UserWarning, match="still rose"):
        sp.fit_svi(
            sp.CRF(), sp.Sequences(None, *simulated(200)), optimizer=optax.adam(1e-3), steps=200
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guide": autoguide.AutoLaplaceApproximation}, "AutoNormal"),
        ({"guide": "normal"}, "must be a class"),
        ({"optimizer": "adam"}, "optax.adam"),
        ({"optimizer": optax.lbfgs()}, "line search"),
        ({"steps": 0}, "at least 1"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sp.fit_svi(sp.HMM(2, Poisson()), COUNTS, **options)
