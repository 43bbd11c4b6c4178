"""How NUTS's warm-up tunes a chain. All of this runs on the host."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from seqppl.fit.bayes._mass_matrix import Window
from seqppl.fit.bayes._trajectories import Point
from seqppl.fit.bayes._warmup import Warmup, _settled

SD = np.array([1e-4, 1, 300])
CORRELATION = np.array([[1, 0.9, -0.5], [0.9, 1, -0.4], [-0.5, -0.4, 1]])


def window_of(correlation, like, count):
    """Draws of a normal far from 0, added in two parts."""
    normal = np.random.default_rng(0).multivariate_normal(np.zeros(3), correlation, count)
    positions, gradients = SD * (normal + 1e4), np.linalg.solve(correlation, normal.T).T / SD
    window = Window.empty(like)
    for part in (slice(7), slice(7, None)):
        window = window.added(Point(positions[part], None, gradients[part]))
    return window


def test_a_window_gives_the_covariance_of_a_normal():
    """Correlations are shrunk by five draws' worth, so only the variances are exact with few."""
    scale = window_of(CORRELATION, np.eye(3), 5000).scale(np.eye(3)) / SD[:, None]
    assert_allclose(scale @ scale.T, CORRELATION, atol=0.01)
    assert_allclose(window_of(np.eye(3), SD, 50).scale(np.ones(3)), SD, rtol=0.05)


@pytest.mark.parametrize("old", [SD, np.diag(SD)])
def test_a_chain_that_has_not_moved_keeps_its_mass_matrix(old):
    stuck = Window.empty(old).added(Point(np.ones((8, 3)), None, np.ones((8, 3))))
    assert stuck.scale(old) is old


def test_windows_grow_and_leave_a_final_stretch():
    assert Warmup(1000, 0.9).window_ends() == [8, 16, 32, 64, 128, 256, 800]
    for length in range(400):
        ends = Warmup(length, 0.9).window_ends()
        assert (np.diff(np.diff([0, *ends])) >= 0).all()
        assert all(8 <= end <= 0.81 * length for end in ends)


def test_rare_large_rejections_shorten_the_step():
    def settled(rejections):
        count = len(rejections)
        return _settled(count, count * np.log(0.5), rejections.sum(), (rejections**2).sum())

    assert settled(np.tile([0.05, 0.15], 500)) == pytest.approx(0.5, rel=0.01)
    assert settled(np.tile([0.8] + [0] * 7, 125)) == pytest.approx(0.25, rel=0.01)
    assert settled(np.zeros(1000)) == pytest.approx(0.5, rel=0.01)
