"""Covariances, sandwich errors, derived quantities, tables and the bootstrap of point fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from scipy.stats import chi2, norm

import seqppl as sp
from seqppl.emissions import Gaussian, Poisson, Regression, VonMises
from seqppl.fit.bootstrap._bootstrap import _aligned
from seqppl.fit.bootstrap._replicates import replicated
from seqppl.fit.results._errors import as_fitted

TRUTH = sp.HMM(
    ["calm", "wild"], Gaussian([0, 4], [1, 2]), initial=[1, 0], transition=[[0.9, 0.1], [0.2, 0.8]]
)
DATA = TRUTH.simulate(500)
Y = DATA.observations
Z = norm.ppf(0.975)


@pytest.fixture(scope="module")
def fit():
    return sp.fit_em(sp.HMM(["calm", "wild"], Gaussian()), Y, restarts=1)


@pytest.fixture(scope="module")
def panel():
    """One state, with errors that are shared within a sequence and grow with x."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.arange(40).repeat(rng.integers(3, 9, 40))})
    frame["x"] = rng.normal(size=len(frame))
    noise = rng.normal(size=40)[frame["id"]] + rng.normal(size=len(frame)) * frame["x"]
    return frame.assign(y=1 + 2 * frame["x"] + noise, row=frame.index, weight=1 + frame["id"] % 3)


def line(frame, **columns):
    data = sp.Sequences.from_frame(frame, observations="y", inputs="x", **columns)
    return sp.fit_em(sp.HMM(1, Regression(Gaussian())), data, tol=1e-10)


def test_one_state_has_the_covariances_of_least_squares(panel):
    ols, found = sm.OLS(panel["y"], sm.add_constant(panel["x"])), line(panel, by="id")
    names = ["emission.intercept[0]", "emission.weight[0, x]"]
    plain = ols.fit().cov_params() * (1 - 2 / len(panel))
    assert_allclose(found.covariance().loc[names, names], plain, rtol=2e-3)
    options = {"groups": panel["id"], "use_correction": False}
    clustered = ols.fit(cov_type="cluster", cov_kwds=options).cov_params() * 40 / 39
    assert_allclose(found.covariance(errors="sandwich").loc[names, names], clustered, rtol=2e-3)
    at_two = found.derive(
        lambda x: x.emission.intercept[0] + 2 * x.emission.weight[0, 0],
        errors="sandwich",
        draws=200,
    )
    error = np.sqrt(np.array([1, 2]) @ clustered @ [1, 2])
    assert_allclose(at_two["upper"] - at_two["estimate"], Z * error, rtol=5e-3)
    rows = line(panel, by="row").intervals(errors="sandwich").loc[names, "standard_error"]
    assert_allclose(rows, ols.fit(cov_type="HC0").bse, rtol=5e-3)


@pytest.mark.thorough
def test_a_weight_counts_sequences_in_sandwich_errors(panel):
    copies = pd.concat([panel[panel["weight"] > k].assign(copy=k) for k in range(3)])
    weighted = line(panel, by="id", weights="weight").covariance(errors="sandwich")
    assert_allclose(weighted, line(copies, by=["id", "copy"]).covariance(errors="sandwich"), 5e-3)


@pytest.mark.slow
def test_sandwich_errors_need_enough_sequences(fit, panel):
    with pytest.raises(ValueError, match="takes 10 or more, and the data has 1"):
        fit.intervals(errors="sandwich")
    with pytest.warns(UserWarning, match="only 25 sequences"):
        line(panel.assign(id=panel["id"] % 25), by="id").intervals(errors="sandwich")
    with pytest.raises(ValueError, match=r"sp\.bootstrap"):
        fit.intervals(errors="bootstrap")


@pytest.mark.slow
def test_the_covariance_is_that_of_a_markov_regression():
    model = sp.HMM(2, Gaussian([0, 4], [1, 2]), initial="stationary")
    found = sp.fit_gradient(model, Y, tol=1e-10)
    emission, scale = found.model.emission, found.model.emission.scale
    peer = sm.tsa.MarkovRegression(Y[0], 2, switching_variance=True)
    values = np.r_[found.model.transition[:, 0], emission.mean, scale**2].astype(float)
    patterns = "transition[{}, 0]", "emission.mean[{}]", "emission.scale[{}]"
    names = [pattern.format(k) for pattern in patterns for k in (0, 1)]
    slopes = np.r_[np.ones(4), 2 * scale]
    ours = found.covariance().loc[names, names] * np.outer(slopes, slopes)
    assert_allclose(ours, peer.smooth(values, cov_type="approx").cov_params(), 1e-2, 1e-6)


def test_derived_intervals_follow_monotone_functions_of_a_parameter(fit):
    def derived(model):
        leaving = float(model.transition[0, 1])  # Nothing here can be traced.
        return {"stay": 1 / leaving, "odds": logit(leaving), "variance": model.emission.scale**2}

    found, table = fit.derive(derived, draws=200), fit.intervals()
    leaving, scale = table.loc["transition[calm, wild]"], table.loc["emission.scale[wild]"]
    assert found.loc["stay", "estimate"] == 1 / float(fit.model.transition[0, 1])
    ends = ["lower", "upper"]
    assert_allclose(1 / found.loc["stay", ends[::-1]].astype(float), leaving[ends].tolist(), 3e-3)
    assert_allclose(expit(found.loc["odds", ends].tolist()), leaving[ends].tolist(), 3e-3)
    assert_allclose(found.loc["variance[1]", ends].tolist(), np.square(scale[ends].tolist()), 3e-3)
    p = leaving["estimate"]
    assert found.loc["odds", "standard_error"] == pytest.approx(
        leaving["standard_error"] / (p * (1 - p)), rel=5e-3
    )
    assert found.equals(fit.derive(derived, draws=200))
    assert_allclose(fit.derive(derived, draws=200, seed=1)[ends], found[ends], 5e-3)


def test_a_function_that_turns_at_the_estimate_keeps_to_its_range(fit):
    mean, error = fit.intervals().loc["emission.mean[calm]"].iloc[:2]
    found = fit.derive(lambda model: ((model.emission.mean[0] - mean) / error) ** 2).iloc[0]
    assert 0 <= found["lower"] < 0.01
    assert found["upper"] == pytest.approx(chi2.ppf(0.975, 1), rel=0.2)


def test_what_has_no_interval_says_why(fit):
    found = fit.derive(lambda x: [x.initial[1], x.transition[0].sum(), np.inf], draws=200)
    assert found["note"].tolist() == ["on its bound", "fixed", "fixed"]
    assert_allclose(found["upper"], [np.nan, 1, np.inf])
    with pytest.raises(ValueError, match="'root' is NaN or absent in"):
        fit.derive(lambda x: {"root": 1 if x is fit.model else np.nan}, draws=200)
    with pytest.raises(ValueError, match="takes draws=1999 or more"):
        fit.derive(lambda x: 1, draws=200, level=0.999)


@pytest.mark.thorough
def test_only_the_sum_of_the_weights_of_equal_inputs_has_an_interval(panel):
    data = sp.Sequences.from_frame(
        panel.assign(z=panel["x"]), observations="y", inputs=["x", "z"], by="id"
    )
    with pytest.warns(UserWarning, match="follow from each other"):
        found = sp.fit_em(sp.HMM(1, Regression(Gaussian())), data)
        table = found.derive(lambda x: [x.emission.weight[0, 0], x.emission.weight.sum()])
    assert table["note"].tolist() == ["not identified", ""]
    error = line(panel, by="id").intervals().loc["emission.weight[0, x]", "standard_error"]
    assert table["standard_error"][1] == pytest.approx(error, rel=0.01)


def test_everything_follows_the_states_and_survives_saving(fit, tmp_path):
    sp.save(fit.reorder(["wild", "calm"]), tmp_path / "fit.seqppl")
    loaded = sp.load(tmp_path / "fit.seqppl")
    with pytest.raises(ValueError, match=r"derive\(data="):
        loaded.derive(lambda x: 1)
    moved = loaded.derive(lambda x: x.transition[0, 1], draws=200, data=Y)
    pd.testing.assert_frame_equal(moved, fit.derive(lambda x: x.transition[1, 0], draws=200))
    before, after = fit.covariance(), loaded.covariance(data=Y)
    assert after.index[0] == "emission.mean[wild]"
    pd.testing.assert_frame_equal(after, before.loc[after.index, after.columns])
    assert_allclose(np.diag(before), fit.intervals()["standard_error"] ** 2)


def test_a_rounded_table_holds_the_rounded_numbers(fit):
    for estimates in fit.table()["Estimate"], fit.summary().to_frame()["value"]:
        assert estimates.round(2).tolist() == [round(x, 2) for x in estimates.tolist()]


@pytest.mark.slow
def test_a_table_holds_only_what_was_estimated():
    model = sp.HMM(["calm", "wild"], Gaussian([0, 4], 1.5, tied="scale"), initial=[1, 0])
    found = sp.fit_em(model, Y, fixed={"emission.mean": [True, False]})
    table = found.table()
    moves = [f"transition, {a} to {b}" for a in model.states for b in model.states]
    assert table.index.tolist() == ["mean, wild", "scale", *moves]
    assert table.columns.tolist() == ["Estimate", "SE", "Lower", "Upper"]
    assert table.loc["scale"].tolist() == found.intervals().iloc[3, :4].tolist()
    shared = found.derive(lambda x: [np.diff(x.emission.scale)[0], x.emission.mean[0]], draws=200)
    assert shared["note"].tolist() == ["fixed"] * 2


def test_a_bootstrap_agrees_with_the_curvature_and_compiles_once(fit, tmp_path):
    sp.bootstrap(fit, 2)
    programs = len(sp.runtime._compiled._programs())
    found = sp.bootstrap(fit, 39)
    assert len(sp.runtime._compiled._programs()) <= programs + 1  # For the alignment.
    table = fit.intervals(errors=found)
    ratios = (table["standard_error"] / fit.intervals()["standard_error"]).dropna()
    assert len(ratios) == 8 and ratios.between(0.7, 1.35).all()
    assert table["note"]["initial[wild]"] and np.isnan(table["upper"]["initial[wild]"])
    rates = found.samples["emission.mean"][:, 1]
    assert table.loc["emission.mean[wild]", "lower"] == pytest.approx(rates.min())
    assert fit.covariance(errors=found).iloc[1, 1] == pytest.approx(rates.var(ddof=1), 1e-4)
    sp.save(found, tmp_path / "bootstrap.seqppl")
    again = fit.derive(lambda x: x.emission.mean[1], errors=sp.load(tmp_path / "bootstrap.seqppl"))
    assert again["upper"][0] == pytest.approx(rates.max())
    with pytest.raises(ValueError, match="another order"):
        fit.reorder([1, 0]).intervals(errors=found)


def test_a_replicate_whose_states_switched_is_put_back(fit):
    model, arguments, _ = as_fitted(fit, None, "")
    each = [model.parameters(), model.reorder([1, 0]).parameters(), model.parameters()]
    for values in _aligned(model, arguments, each, False):
        assert_allclose(values["transition"], model.transition)
    held = arguments._replace(fixed={"emission.mean": np.array([True, False])})
    each[1]["emission.mean"] = np.array([model.emission.mean[0], 0.1])
    each[1]["emission.scale"] = np.array([9.0, 1])
    assert _aligned(model, held, each, False)[1] is each[1]


def test_replicates_lack_what_the_data_lacks():
    y, labels = Y[0].copy(), np.where(np.arange(500) % 7, None, DATA.labels[0])
    y[10:30] = np.nan
    new = next(replicated(TRUTH, sp.Sequences([y], labels=[labels]), np.random.default_rng(0)))
    assert (np.isnan(new.observations[0]) == np.isnan(y)).all()
    assert (pd.isna(new.labels[0]) == pd.isna(labels)).all()
    assert not (new.observations[0] == y).any()
    with pytest.raises(ValueError, match=r"has the weight 0\.5"):
        next(replicated(TRUTH, sp.Sequences([y], weights=[0.5]), np.random.default_rng(0)))


@pytest.mark.thorough
def test_a_bootstrap_keeps_angles_together_across_pi():
    truth = sp.HMM(1, VonMises(3.13, 2), initial=[1], transition=[[1]])
    found = sp.fit_em(sp.HMM(1, VonMises()), truth.simulate(200).observations)
    row = found.intervals(errors=sp.bootstrap(found, 99)).filter(like="emission", axis=0).iloc[0]
    assert row["lower"] < row["estimate"] < row["upper"] < row["lower"] + 0.4
    assert max(abs(row["lower"]), abs(row["upper"])) > np.pi


@pytest.mark.slow
def test_two_states_are_told_from_one(fit):
    single = sp.fit_em(sp.HMM(1, Gaussian()), Y)
    found = sp.checks.likelihood_ratio(single, sp.HMM(2, Gaussian()), 9, restarts=1)
    assert found.statistic == pytest.approx(2 * (fit.log_likelihood - single.log_likelihood), 1e-4)
    assert found.p_value == 0.1 and 0 < found.replicates.max() < 25
    with pytest.raises(ValueError, match="more free parameters"):
        sp.checks.likelihood_ratio(fit, sp.HMM(1, Gaussian()))
    with pytest.raises(TypeError, match="still to be fitted"):
        sp.checks.likelihood_ratio(single, fit)


@pytest.mark.thorough
@pytest.mark.optimised
def test_a_regular_likelihood_ratio_is_chi_squared(panel):
    data = sp.Sequences.from_frame(panel, observations="y", inputs="weight", by="id")
    flat = sp.fit_em(sp.HMM(1, Gaussian()), data)
    found = sp.checks.likelihood_ratio(flat, sp.HMM(1, Regression(Gaussian())), 299)
    assert found.replicates.mean() == pytest.approx(1, abs=0.2)
    assert found.p_value == pytest.approx(chi2.sf(found.statistic, 1), abs=0.07)


@pytest.mark.thorough
@pytest.mark.optimised
def test_derived_intervals_cover_the_truth_at_their_level():
    truth = sp.HMM(2, Poisson([2, 9]), initial=[1, 0], transition=TRUTH.transition)

    def derived(model):
        up, down = model.transition[0, 1], model.transition[1, 0]
        return [1 / up, up / (up + down), np.array([down, up]) @ model.emission.rate / (up + down)]

    covered = []
    for seed in range(150):
        found = sp.fit_em(truth, truth.simulate(20, 40, seed=seed).observations)
        tables = (found.derive(derived, errors=x, draws=100) for x in ("hessian", "sandwich"))
        covered.append(
            [(x["lower"] < derived(truth)) & (x["upper"] > derived(truth)) for x in tables]
        )
    assert (np.abs(np.mean(covered, 0) - 0.95) < 0.045).all()
