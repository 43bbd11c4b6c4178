"""Smooths and random effects, against mixed models' closed forms and against known truth."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import HalfNormal
from scipy.interpolate import BSpline
from scipy.optimize import minimize_scalar
from scipy.stats import norm

import seqppl as sp
from seqppl.emissions import Gaussian, Regression
from seqppl.transitions import Continuous, Initial

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"id": np.repeat(list("abcdefgh"), 15), "x": RNG.random(120)})
ROWS["y"] = 1 + 2 * ROWS["x"] + RNG.normal(0, 0.7, 8).repeat(15) + RNG.normal(0, 0.5, 120)
ROWS["wave"] = np.sin(6 * ROWS["x"]) + RNG.normal(0, 0.5, 120)
QUIET = {"progress": False}


def sequences(rows=ROWS, y="y"):
    return sp.Sequences.from_frame(rows, observations=y, inputs=["x", "id"], by="id")


def one_state(formula, y="y", scale=0.5, rows=ROWS, **options):
    model = sp.HMM(1, Regression(Gaussian(scale=scale), formula))
    return sp.fit_gradient(model, sequences(rows, y), fixed="emission.scale", **QUIET, **options)


def test_a_random_effect_is_that_of_a_linear_mixed_model(tmp_path):
    mixed = pytest.importorskip("statsmodels.formula.api").mixedlm("y ~ x", ROWS, groups="id")
    peer = mixed.fit(reml=True, method="bfgs", gtol=1e-7)
    sp.save(one_state("~ x + re(id)", scale=peer.scale**0.5), tmp_path / "fit")
    fit = sp.load(tmp_path / "fit")
    assert fit.smooths["sd"].item() == pytest.approx(peer.cov_re.iloc[0, 0] ** 0.5, rel=1e-3)
    effects = [peer.fe_params["x"], *(x.iloc[0] for x in peer.random_effects.values())]
    assert_allclose(fit.model.emission.weight.ravel(), effects, atol=1e-3)
    errors = fit.intervals(data=sequences())["standard_error"].filter(regex="intercept|weight")
    assert_allclose(errors[:2], peer.bse_fe, rtol=5e-3)

    stranger = ROWS[:15].assign(id="new")
    expected = norm.logpdf(stranger["y"], peer.predict(stranger), peer.scale**0.5).sum()
    assert fit.model.log_likelihood(sequences(stranger)) == pytest.approx(expected, abs=0.02)


def test_a_smooth_has_the_lambda_of_reml():
    x, y = ROWS["x"].to_numpy(), ROWS["wave"].to_numpy()
    knots = x.min() + np.ptp(x) * np.arange(-3, 11) / 7
    basis = BSpline.design_matrix(x, knots, 3, extrapolate=True).toarray()
    differences, information = np.diff(np.eye(10), 2, 0), basis.T @ basis / 0.25

    def solved(log_lambda):
        hessian = information + np.exp(log_lambda) * differences.T @ differences
        return hessian, np.linalg.solve(hessian, basis.T @ y / 0.25)

    def reml(log_lambda):
        hessian, weights = solved(log_lambda)
        return np.linalg.slogdet(hessian)[1] - 8 * log_lambda - y @ basis @ weights / 0.25

    best = minimize_scalar(reml, bounds=(-10, 10)).x
    hessian, weights = solved(best)
    edf = np.trace(np.linalg.solve(hessian, information))
    log_likelihood = norm.logpdf(y, basis @ weights, 0.5).sum()
    fit = one_state("~ s(x)", "wave")
    assert fit.smooths["lambda"].item() == pytest.approx(np.exp(best), rel=2e-3)
    assert fit.smooths["edf"].item() == pytest.approx(edf - 1, abs=2e-3)
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=5e-3)
    assert fit.aic == pytest.approx(2 * edf - 2 * log_likelihood, abs=0.01)
    assert fit.bic == pytest.approx(np.log(120) * edf - 2 * log_likelihood, abs=0.02)

    given = one_state("~ s(x)", "wave", lambdas={"s(x)": 50})
    expected = norm.logpdf(y, basis @ solved(np.log(50))[1], 0.5).sum()
    assert given.log_likelihood == pytest.approx(expected, abs=1e-3)


def test_a_lambda_goes_to_infinity_without_compiling(compilations):
    one_state("~ s(x)", "wave")
    compilations.clear()
    line = one_state("~ s(x)", rows=ROWS.assign(y=3 * ROWS["x"] + 0.1 * (-1) ** np.arange(120)))
    assert not compilations
    assert line.status == "converged"
    assert line.smooths["edf"].item() == pytest.approx(1, abs=2e-3)


def test_a_cyclic_smooth_meets_itself_and_others_go_on_straight():
    def columns(formula, x):
        design = Regression(inputs=formula).input_designs()[0].resolved(sequences())
        return design.columns_at({"x": x})

    around = columns("~ s(x, 5, period=2)", [0.3, 2.3, -1.7, -1e-4, 0, 1e-4])
    assert_allclose(around[1:3], around[[0, 0]], atol=1e-12)
    assert_allclose(np.diff(around[3:], 2, 0), 0, atol=1e-6)
    end = ROWS["x"].max()
    beyond = columns("~ s(x)", [end - 1e-6, end, end + 1, end + 2])
    slopes = np.diff(beyond, 1, 0) / [[1e-6], [1], [1]]
    assert_allclose(slopes[1:], slopes[[0, 0]], atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("~ s(x)", {"lambdas": {"s(z)": 1}}, r"lambdas names 's\(z\)'"),
        ("~ s(x)", {"lambdas": [1, 2]}, r"must be one number, or have the shape \(1,"),
        ("~ s(x)", {"lambdas": -1}, "at least 0"),
        ("~ x", {"lambdas": 1}, "this model has none"),
        ("~ s(x)", {"l1": 1}, "l1 has corners"),
        ("~ s(x)", {"priors": {"emission.weight": HalfNormal()}}, "must not bound"),
        ("~ s(x):re(id)", {}, "share columns"),
        ("~ s(x, df=2)", {}, "df must be a whole number"),
        ("~ x", {"penalties": {"own": (["z"], [[1]])}}, "no parameter has those"),
        ("~ x", {"penalties": {"own": (["x"], [[-1]])}}, "semidefinite"),
        ("~ x", {"penalties": {"own": np.eye(3)}}, "square frame"),
    ],
)
def test_what_cannot_be_smoothed_is_named(formula, options, message):
    with pytest.raises(ValueError, match=message):
        one_state(formula, **options)


def herd():
    """State 0 is left by the hour, and state 1 emits by the animal."""
    rng, rows = np.random.default_rng(1), []
    effects = rng.normal(0, 0.8, 12)
    for animal, effect in enumerate(effects):
        state = 0
        for hour in np.arange(200) % 24:
            leaves = 1 / (1 + np.exp(1.5 - 2 * np.sin(np.pi * hour / 12))) if state == 0 else 0.2
            state ^= rng.random() < leaves
            rows.append((animal, hour, state * (5 + effect) + rng.normal(0, 0.5)))
    rows = pd.DataFrame(rows, columns=["id", "hour", "y"])
    model = sp.IOHMM(
        ["rest", "move"],
        Regression(inputs="~ re(id)"),
        transition_inputs="~ s(hour, 5, period=24)",
        initial=Initial(cycle={"hour": range(24)}),
    )
    return (
        model,
        sp.Sequences.from_frame(rows, observations="y", inputs=["hour", "id"], by="id"),
        effects,
    )


@pytest.mark.thorough
@pytest.mark.optimised
def test_each_state_and_transition_has_its_own_lambda(tmp_path):
    model, data, effects = herd()
    fit = sp.fit_em(model, data, **QUIET)
    table = fit.smooths.droplevel("term")
    assert table.filter(like="weight[move", axis=0)["sd"].max() == pytest.approx(
        effects.std(ddof=1), rel=0.1
    )
    assert table.filter(like="emission.weight[rest", axis=0)["sd"].item() < 0.08
    assert table.loc["transition_weight[rest, move]", "edf"] > 3
    assert table.loc["transition_weight[move, rest]", "edf"] < 2
    assert (fit.intervals()["note"].filter(like="emission") == "").all()

    again = sp.fit_em(model, data, lambdas=fit.lambdas, seed=1, restarts=1, **QUIET)
    assert again.aic == pytest.approx(fit.aic, abs=0.02)
    other = fit.reorder([1, 0])
    pd.testing.assert_frame_equal(other.smooths.sort_index(), fit.smooths.sort_index())
    pd.testing.assert_frame_equal(other.intervals().sort_index(), fit.intervals().sort_index())
    assert np.isfinite(jax.grad(lambda x: x.log_prob(data))(fit.model).transition_weight).all()


@pytest.mark.thorough
@pytest.mark.parametrize("fitter", [sp.fit_nuts, sp.fit_svi])
@pytest.mark.optimised
def test_a_sampler_has_the_hierarchical_posterior(fitter, tmp_path):
    """Against a quadrature over lambda, on effects so small that the prior matters."""
    rows = ROWS.assign(
        y=RNG.normal(0, 0.2, 8).repeat(15) + np.tile(norm.ppf(np.arange(1, 16) / 16), 8)
    )
    model = sp.HMM(1, Regression(Gaussian(scale=1), "~ re(id)", intercept=0))
    options = {"chains": 2} if fitter is sp.fit_nuts else {}
    fixed = ["emission.scale", "emission.intercept"]
    sp.save(fitter(model, sequences(rows), fixed=fixed, **QUIET, **options), tmp_path / "fit")
    draws = (fit := sp.load(tmp_path / "fit")).samples["emission.weight"].reshape(-1, 8)

    weak = np.ravel(sp.default_priors(model, sequences(rows))["emission.weight"].scale)[0]
    unit = weak / 2.5 * np.sqrt(7 / 64)
    z, means = np.linspace(1e-3, 6, 2000)[:, None], rows.groupby("id")["y"].mean().to_numpy()
    lambdas = 7 / 8 * (z / (0.25 * unit)) ** 2
    variance = 1 / (lambdas + weak**-2)
    posterior = norm.pdf(z) * (lambdas * variance) ** 4
    posterior *= norm.pdf(means, 0, np.sqrt(variance + 1 / 15)).prod(1, keepdims=True)
    shrinkage = np.average(variance / (variance + 1 / 15), weights=posterior)
    assert draws.mean(0) @ means / (means @ means) == pytest.approx(shrinkage, abs=0.08)
    median = lambdas[np.searchsorted(posterior.cumsum(), posterior.sum() / 2), 0]
    assert fit.smooths["sd"].item() == pytest.approx(median**-0.5, rel=0.12)
    assert "smooths and random effects" in repr(fit.summary())
    with pytest.raises(ValueError, match="has smooths or random effects"):
        sp.sample_prior(model, sequences(rows))


@pytest.mark.thorough
def test_ties_and_chunks_give_the_same_lambda():
    plain = one_state("~ s(x)", "wave")
    model = sp.HMM(1, Regression(Gaussian(scale=0.5), "~ s(x)"))
    chunks = sp.Chunks([sequences(ROWS[:60], "wave"), sequences(ROWS[60:], "wave")])
    chunked = sp.fit_gradient(model, chunks, fixed="emission.scale", **QUIET)
    assert chunked.aic == pytest.approx(plain.aic, abs=0.02)

    moves = {"initial": [0.5, 0.5], "transition": np.full((2, 2), 0.5)}
    fixed, labels = ["emission.scale", *moves], np.tile(np.arange(1, 10), (2, 1))
    for own, tied in [(["intercept", "weight"], None), ("intercept", {"emission.weight": labels})]:
        twins = sp.HMM(2, Regression(Gaussian(scale=0.5), "~ s(x)", tied=own), **moves)
        data = sequences(y="wave")
        fit = sp.fit_gradient(twins, data, fixed=fixed, tied=tied, restarts=1, **QUIET)
        assert_allclose(fit.smooths["lambda"], plain.smooths["lambda"].item(), rtol=5e-3)
        assert fit.aic == pytest.approx(plain.aic, abs=0.02)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("model", "paths"),
    [
        (
            sp.IOHMM(2, Gaussian(), transition_inputs=False, initial_inputs="~ s(x, 3)"),
            ["initial_weight"],
        ),
        (sp.HMM(2, Gaussian(), transition=Continuous(inputs="~ re(id)")), ["transition.weight"]),
        (
            sp.HMM(1, Regression(inputs={"mean": "~ s(x)", "scale": "~ re(id)"})),
            ["emission.mean.weight", "emission.scale.weight"],
        ),
        (
            sp.MixtureOf(sp.HMM(1, Regression(inputs="~ s(x, 3)")), ["a", "b"]),
            ["a.emission.weight", "b.emission.weight"],
        ),
    ],
    ids=["start", "rates", "scale", "mixture"],
)
def test_every_formula_takes_them(model, paths):
    rows = ROWS.assign(time=np.arange(120))
    data = sp.Sequences.from_frame(rows, observations="y", inputs=["x", "id"], by="id", time="time")
    fit = sp.fit_gradient(model, data, restarts=1, **QUIET)
    assert (fit.status, sorted(fit.lambdas)) == ("converged", paths)
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(data), abs=1e-3)
    assert fit.smooths["edf"].between(-1e-3, 9).all()
