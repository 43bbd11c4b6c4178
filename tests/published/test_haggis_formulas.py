"""The wild haggis of R's moveHMM 1.12 (Michelot, Langrock and Patterson), with a formula."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl.emissions import Gamma, PerColumn, VonMises
from tests.marks import thorough

pytestmark = pytest.mark.corpus

WALK = PerColumn({"step": Gamma(), "angle": VonMises()})


@pytest.fixture
def data(reference_data):
    tracks = pd.read_csv(reference_data / "published" / "haggis.csv")
    columns = {"observations": ["step", "angle"], "inputs": ["temp", "slope"]}
    return sp.Sequences.from_frame(tracks, by="id", **columns)


@pytest.mark.thorough
def test_without_covariates(data):
    fit = sp.fit_gradient(sp.IOHMM(2, WALK, transition_inputs="~ 1"), data)
    assert_allclose([fit.log_likelihood, fit.aic], [-3462.487, 6946.975], atol=5e-3)


@pytest.mark.parametrize("fitter", [sp.fit_em, thorough(sp.fit_gradient)])
def test_a_square_of_the_slope_from_default_starts(data, fitter):
    fit = fitter(sp.IOHMM(2, WALK, transition_inputs="~ temp + slope + I(slope**2)"), data)
    assert_allclose(fit.aic, 6802.784, atol=5e-3)
    weights = np.asarray(fit.model.transition_weight)[[0, 1], [1, 0]]
    expected = [[-0.058861, 0.230458, -0.007518], [-0.049220, -0.511878, 0.012864]]
    assert_allclose(weights, expected, 2e-2)
