"""msm's fit to `cav` with its seven rates tied in three groups."""

import numpy as np
import pandas as pd
import pytest

import seqppl as sp
from tests.marks import thorough

pytestmark = pytest.mark.corpus

TIES = np.array([[0, 1, 0, 1], [2, 0, 2, 2], [0, 3, 0, 3], [0, 0, 0, 0]])


@pytest.mark.parametrize("fitter", [sp.fit_gradient, thorough(sp.fit_em)])
def test_tied_rates_reach_the_published_optimum(fitter, reference_data):
    frame = pd.read_csv(reference_data / "published" / "cav.csv")
    data = sp.Sequences.from_frame(frame, observations="state", by="id", time="years")
    part = sp.transitions.Continuous(allowed=TIES > 0, exact=[4])
    model = sp.HMM([1, 2, 3, 4], sp.emissions.Observed(), initial=[1, 0, 0, 0], transition=part)
    fit = fitter(model, data, tied={"transition.rate": TIES})
    assert -2 * fit.log_likelihood == pytest.approx(4116.226864, abs=2e-3)
    assert fit.aic == pytest.approx(4116.226864 + 2 * 3, abs=2e-3)
    published = np.array([0, 0.078577, 0.171688, 0.168622])[TIES]
    np.testing.assert_allclose(fit.model.transition.rate, published, atol=2e-4)
