"""Model checks and standard errors, against formulas and published values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit

import seqppl as sp
from seqppl import checks
from seqppl.emissions import Gaussian, Poisson
from tests.fit.cases import COUNTS, STICKY
from tests.models.families import MOVES
from tests.models.test_durations import RATES, small_case

MODEL = sp.HMM(2, Gaussian([0, 4], [1, 2]), **MOVES)


@pytest.mark.slow
def test_the_table_has_zucchini_and_macdonalds_criteria():
    report = checks.compare([sp.HMM(k, Poisson(), initial="stationary") for k in (1, 2, 3)], COUNTS)
    assert_allclose(
        report.to_frame()[["aic", "bic"]],
        [[785.8, 788.5], [692.6, 703.3], [676.9, 701.0]],
        atol=0.06,
    )
    assert len(report.fits[3].model.states) == 3 and len(report.plot().lines) == 2


def test_a_held_out_share_is_scored_given_the_beginning():
    report = checks.compare(
        {"one": sp.HMM(1, Poisson())}, [COUNTS[:40], COUNTS[40:50]], held_out=0.2
    )
    rate = np.r_[COUNTS[:32], COUNTS[40:48]].mean()
    expected = stats.poisson.logpmf(np.r_[COUNTS[32:40], COUNTS[48:50]], rate).sum()
    assert report.to_frame().loc["one", "held_out"] == pytest.approx(expected, rel=1e-5)
    other = checks.compare([sp.HMM(1, Poisson())], COUNTS[:32], held_out=COUNTS[32:]).to_frame()
    assert other.loc[1, "held_out"] == pytest.approx(
        stats.poisson.logpmf(COUNTS[32:], COUNTS[:32].mean()).sum(), rel=1e-5
    )


def test_residuals_are_ranks_in_the_one_step_forecast():
    y = [np.array([0.5, np.nan, 5, 16]), np.array([1.0])]
    report = checks.residuals(MODEL, y)
    filtered = MODEL.infer(y).filtered()[0]
    shares = np.vstack([MODEL.initial, filtered[:-1] @ MODEL.transition, MODEL.initial])
    tails = (stats.norm.sf(np.concatenate(y)[:, None], [0, 4], [1, 2]) * shares).sum(1)
    assert_allclose(report.to_frame()["observation"], stats.norm.isf(tails), atol=1e-4)
    assert len(report.plot()) == 2


def test_residuals_show_missed_dynamics_but_not_across_sequences():
    model = sp.HMM(1, Gaussian(0, 1), initial=[1], transition=[[1]])
    assert checks.residuals(model, np.repeat([-1.0, 1], 50))._shown.iloc[0, -2] > 0.9
    assert checks.residuals(model, [[1.0, -1], [-1.0, 1]] * 9)._shown.iloc[0, -2] == pytest.approx(
        -1
    )


def test_emission_fit_expects_each_states_share_of_each_bin():
    y = MODEL.simulate(400).observations
    report = checks.emission_fit(MODEL, y, bins=12)
    frame, steps = report.to_frame(), MODEL.infer(y).marginals()[0].sum(0)
    half = np.diff(frame.index)[0] / 2
    mass = stats.norm.cdf(frame.index + half, 4, 2) - stats.norm.cdf(frame.index - half, 4, 2)
    assert_allclose(frame["expected_1"], steps[1] * mass, atol=1)
    assert frame["observed"].sum() == 400 and len(report.plot().lines) == 3


def test_an_hsmms_dwell_times_are_its_durations():
    model = small_case().models[0]
    report = checks.dwell_times(model, model.simulate(1500), longest=5)
    expected = stats.poisson.pmf(np.arange(5)[:, None], RATES)
    assert_allclose(report.to_frame().iloc[:, :3], expected, atol=1e-6)
    assert_allclose(report.to_frame().iloc[:, 3:], expected, atol=0.05)
    long_run = checks.stationary(model)
    visits = np.linalg.matrix_power(model.transition, 200)[0] * (1 + RATES)
    assert_allclose(long_run.to_frame().T, [visits / visits.sum(), 1 + RATES], atol=1e-5)
    assert report.plot().lines and long_run.plot().patches


def test_transitions_follow_the_logistic_curve():
    weight = [[[0, 0], [2, 1]], [[-1, 0], [0, 0]]]
    model = sp.IOHMM(
        2, Gaussian([0, 4], 1), initial=[1, 0], transition=STICKY, transition_weight=weight
    )
    data = sp.Sequences(
        [[0.0, 1, 2]], [[{"x": x, "day": day} for x, day in zip((-1, 0, 3), "aba", strict=True)]]
    )
    report = checks.transitions(model, data, "x", inputs={"day": "b"})
    rising = report.to_frame().query("`from` == 0 and to == 1")
    assert_allclose(rising["probability"], expit(logit(0.1) + 2 * rising["x"] + 1), atol=1e-6)
    assert rising["x"].iloc[[0, -1]].tolist() == [-1, 3] and len(report.plot().lines) == 2
    by_day = checks.transitions(model, data, "day").to_frame().query("`from` == 0 and to == 1")
    assert_allclose(by_day["probability"], expit(logit(0.1) + np.array([0, 1])), atol=1e-6)
    with pytest.raises(ValueError, match="'z' does not drive"):
        checks.transitions(model, data, "z")


def test_states_are_drawn_behind_the_data():
    axes = MODEL.infer([[0.0, 0.2, 5, 6, 0]]).plot_states()
    assert axes[0].collections[0].get_array().ravel().tolist() == [0, 1, 0]


def test_with_known_states_standard_errors_are_the_textbooks():
    data = MODEL.simulate(500)
    fit, path = sp.fit_em(sp.HMM(2, Gaussian()), data), data.labels[0]
    table, steps, scale = fit.intervals(0.9), np.bincount(path), fit.model.emission.scale
    errors, leaving = table["standard_error"], fit.model.transition[0, 1]
    assert_allclose(errors.filter(like="mean"), scale / np.sqrt(steps), rtol=1e-3)
    assert_allclose(errors.filter(like="scale"), scale / np.sqrt(2 * steps), rtol=1e-3)
    assert errors["transition[0, 1]"] == pytest.approx(
        np.sqrt(leaving * (1 - leaving) / (path[:-1] == 0).sum()), rel=1e-3
    )
    mean = table.loc["emission.mean[1]"]
    assert mean["upper"] - mean["estimate"] == pytest.approx(
        1.6449 * mean["standard_error"], rel=1e-4
    )
    assert table["note"].filter(like="initial").tolist() == ["on its bound"] * 2
    assert (errors.isna() == (table["note"] != "")).all()


def test_identical_states_have_no_standard_errors():
    y = np.random.default_rng(0).normal(size=300)
    model = sp.HMM(2, Gaussian([0, 0], 1), initial=[0.5, 0.5], transition=STICKY)
    table = sp.fit_em(model, y, fixed=["initial"]).intervals()
    assert table["standard_error"].isna().all()
    assert set(table["note"].filter(like="initial")) == {"fixed"}
    assert set(table["note"].filter(regex="emission|transition")) == {"not identified"}


@pytest.mark.slow
@pytest.mark.optimised
def test_intervals_cover_the_truth_at_their_level():
    true = np.r_[MODEL.emission.mean, MODEL.emission.scale, MODEL.transition[:, 0]]
    covered = []
    for seed in range(100):
        fit = sp.fit_em(MODEL, MODEL.simulate(600, seed=seed).observations, fixed=["initial"])
        table = fit.intervals(0.9).filter(regex=r"emission|, 0\]", axis=0)
        covered.append((table["lower"] < true) & (true < table["upper"]))
    assert 0.86 < np.mean(covered) < 0.94
