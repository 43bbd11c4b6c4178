"""How many times over the evidence is counted, against the formula for AR(1) noise."""

import numpy as np
import pytest
from scipy.signal import lfilter

import seqppl as sp
from seqppl.checks._overcounting import integrated_autocorrelation_time
from seqppl.emissions import Gaussian


def noise(rho, shape, seed=0):
    """Stationary along the last axis, with a variance of 1."""
    shocks = np.random.default_rng(seed).normal(size=shape)
    shocks[..., 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], shocks)


@pytest.mark.parametrize("rho", [-0.5, 0, 0.5, 0.95])
def test_it_is_the_formula_for_one_long_sequence(rho):
    found = integrated_autocorrelation_time(noise(rho, 200_000), np.zeros(200_000, int))
    assert found == pytest.approx((1 + rho) / (1 - rho), rel=0.1)


@pytest.mark.parametrize("gaps", ["none", "scattered", "regular"])
def test_it_counts_the_pairs_that_are_observed_within_a_sequence(gaps):
    rng, steps = np.random.default_rng(1), np.arange(70)
    seen = steps < rng.integers(0, 71, (4000, 1))
    hidden = {"none": False, "scattered": rng.random(seen.shape) < 0.5, "regular": steps % 5 > 0}
    scores = np.where(hidden[gaps], np.nan, noise(0.9, seen.shape))
    counted = 1.0 * (seen & ~np.isnan(scores))
    expected = (counted.T @ counted * 0.9 ** np.abs(steps - steps[:, None])).sum() / counted.sum()
    found = integrated_autocorrelation_time(scores[seen], np.nonzero(seen)[0])
    assert found == pytest.approx(expected, rel=0.08)


@pytest.mark.parametrize("steps", [20, 100, 1000])
def test_independent_residuals_seldom_pass_the_limit(steps):
    found = [
        integrated_autocorrelation_time(x, np.zeros(steps, int)) for x in noise(0, (500, steps))
    ]
    assert np.mean(np.array(found) > 1.5 + 10 / np.sqrt(steps)) < 0.01


def test_the_report_tells_the_channels_apart_across_changes_of_state():
    emission = Gaussian([[0, 0], [8, 8]], 1)
    model = sp.HMM(2, emission, initial="stationary", transition=[[0.995, 0.005], [0.005, 0.995]])
    states = (np.random.default_rng(2).random((20_000, 1)) < 0.005).cumsum(0) % 2
    white = 8 * states + noise(0, (20_000, 2), 3)
    right = sp.checks.residuals(model, [white], lags=1)
    assert right.times_counted == pytest.approx(1, abs=0.1)
    assert "no clear sign" in repr(right)

    y = np.column_stack([white[:, 0], 8 * states[:, 0] + noise(0.8, 20_000)])
    report = sp.checks.residuals(model, [y], lags=1)
    assert report.times_counted_by_channel.tolist() == pytest.approx([1, 9], rel=0.2)
    assert report.times_counted == pytest.approx(5, rel=0.2)
    for shown in (" ".join(repr(report).split()), report._repr_html_()):
        assert f"about {report.times_counted:.1f} times over" in shown
        assert "sp.calibrate" in shown and "Drifting" in shown

    y[:, 0] = np.nan
    report = sp.checks.residuals(model, [y], lags=1)
    assert report.times_counted == pytest.approx(9, rel=0.2)
    assert "too few" in repr(sp.checks.residuals(model, [y * np.nan], lags=1))
