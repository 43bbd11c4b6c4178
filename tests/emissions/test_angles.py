"""Angles are circular in checks, forecasts, residuals and plots, whichever family has them."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions
from numpyro.distributions import constraints
from scipy import stats

import seqppl as sp
from seqppl import emissions as em
from tests.marks import thorough

TURN = 2 * np.pi


class Heading(em.Family):
    direction: float = em.parameter(constraints.circular)
    kappa: float = em.parameter(constraints.positive)

    def distribution(self):
        return distributions.VonMises(self.direction, self.kappa)

    def guess(self, mean, sd):
        return {"direction": mean, "kappa": sd**-2.0}


def one_state(emission):
    return sp.HMM(1, emission, initial=[1], transition=[[1]])


def apart(a, b):
    return np.abs(np.angle(np.exp(1j * (np.asarray(a) - b))))


ANGLES = np.random.default_rng(0).vonmises(3.1, 20, 120)
FAMILIES = [em.VonMises(3.1, 20), thorough(Heading(3.1, 20))]


@pytest.mark.parametrize("family", FAMILIES)
def test_checks_do_not_depend_on_where_the_circle_is_cut(family):
    model, reports = one_state(family), []
    for angles in (ANGLES, ANGLES % TURN):
        frame = sp.checks.emission_fit(model, angles, bins=10).to_frame()
        assert frame["observed"].sum() == 120
        assert (frame["observed"] - frame["expected"]).abs().sum() / 240 < 0.15
        assert len(frame) == 10
        reports.append((report := sp.checks.predictive(model, angles)).to_frame())
    spread, course = report.plot()
    assert np.ptp(spread.get_xlim()) < 3 and course.lines[0].get_linestyle() == "None"
    plt.close("all")
    assert_allclose(*reports, atol=1e-3)
    assert apart(reports[0].loc["mean", "observed"], stats.circmean(ANGLES)) < 1e-6
    assert_allclose(reports[0].loc["sd", "observed"], stats.circstd(ANGLES))
    assert reports[0]["share_above"].between(0.005, 0.995).all()


@pytest.mark.parametrize(
    ("family", "offsets"),
    [
        (em.VonMises(3.1, 20), stats.vonmises(20)),
        thorough(Heading(3.1, 20), stats.vonmises(20)),
        thorough(em.WrappedCauchy(3.1, 0.9), stats.wrapcauchy(0.9)),
    ],
)
def test_residuals_and_quantiles_are_measured_around_the_mean(family, offsets):
    def below(offset):
        return (offsets.cdf(offset % TURN) - offsets.cdf(np.pi)) % 1

    model, angles = one_state(family), np.append([-np.pi, np.pi], ANGLES[2:])
    scores = sp.checks.residuals(model, angles).to_frame()["observation"]
    exact = not isinstance(family, Heading)
    assert_allclose(stats.norm.cdf(scores), below(angles - 3.1), atol=1e-5 if exact else 0.03)
    ahead = sp.forecast(model, angles, 1)
    quantiles = ahead.quantile([0.05, 0.5, 0.95])[0].ravel()
    assert (np.diff(quantiles) > 0).all() and apart(ahead.mean()[0], 3.1) < 0.02
    assert_allclose(below(quantiles - 3.1), [0.05, 0.5, 0.95], atol=0.03)


def test_a_reversal_is_no_outlier_and_results_follow_the_datas_range():
    angles = np.append([-np.pi, np.pi], ANGLES[2:])
    scores = sp.checks.residuals(one_state(em.VonMises(0, 0.5)), angles).to_frame()["observation"]
    assert scores[:2].abs().between(3, 5).all()
    ahead = sp.forecast(one_state(em.VonMises(-1.5, 20)), ANGLES % TURN, 1)
    assert_allclose(ahead.mean()[0], TURN - 1.5, rtol=1e-5)
    assert (ahead.samples()[0] > np.pi).all()


@pytest.mark.parametrize("family", [em.VonMises, em.WrappedCauchy])
def test_a_mean_in_degrees_draws_a_warning(family):
    with pytest.warns(UserWarning, match="180 looks like degrees"):
        family([0, 180], 0.5)


@pytest.mark.thorough
def test_a_plot_keeps_the_history_on_the_forecasts_turn():
    axes = sp.forecast(one_state(em.VonMises(3.1, 20)), ANGLES, 1).plot()
    history = axes[0].lines[0]
    assert history.get_linestyle() == "None" and np.ptp(history.get_ydata()) < 2
    assert np.ptp(axes[0].get_ylim()) < 2
    plt.close("all")


@pytest.mark.thorough
def test_a_fit_carries_a_circular_field_across_pi():
    fit = sp.fit_gradient(one_state(Heading(-2.5, 1)), (ANGLES - 0.3) % TURN, restarts=1)
    kappa, mean, _ = stats.vonmises.fit(ANGLES - 0.3, fscale=1)
    assert_allclose(
        [fit.model.emission.direction, fit.model.emission.kappa], [[mean], [kappa]], 1e-2
    )
