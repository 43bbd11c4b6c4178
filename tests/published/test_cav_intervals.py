"""Intervals on `cav`, against those that msm 1.8.2 prints for the same fit."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from tests.published.test_cav_dynamics import START, markov

pytestmark = pytest.mark.corpus

LOWER = [0.11135, 0.03412, 0.16755, 0.27317, 0.01129, 0.07952, 0.23822]
UPPER = [0.14684, 0.05294, 0.30247, 0.42970, 0.14324, 0.21457, 0.39429]


def test_the_rates_and_the_stays_have_msms_intervals(reference_data):
    frame = pd.read_csv(reference_data / "published" / "cav.csv")
    data = sp.Sequences.from_frame(frame, observations="state", inputs="sex", by="id", time="years")
    fit = sp.fit_gradient(markov(START), data)
    assert_allclose(fit.table()[["Lower", "Upper"]].T, [LOWER, UPPER], 0.02)
    # msm uses the delta method, which misses the skew that the vague rate from 2 to 4 gives.
    stays = sp.dynamics(fit).mean_stay().intervals().loc[[1, 3], ["lower", "upper"]]
    assert_allclose(stays, [[5.255734, 6.555057], [1.808595, 2.894023]], 0.015)
