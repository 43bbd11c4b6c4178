"""Lung function after a transplant: the likelihoods and the fit of R's msm 1.8.2 (Jackson)."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl.emissions import Gaussian, Regression, Silent
from seqppl.transitions import Continuous
from tests.marks import thorough

pytestmark = pytest.mark.corpus

START = np.array([[0, np.exp(-6), np.exp(-9)], [0, 0, np.exp(-6)], [0, 0, 0]])
GIVEN = Regression(Gaussian(scale=[16, 18]), intercept=[100, 54], weight=[[-8]] * 2, tied="weight")


@pytest.fixture
def data(reference_data):
    fev = pd.read_csv(reference_data / "published" / "fev.csv")
    return sp.Sequences.from_frame(fev, observations="fev", inputs="acute", by="id", time="days")


def model(emission, rate=START):
    part = Continuous(rate, allowed=START > 0, exact=["dead"])
    living = Silent(emission, {"dead": 999})
    return sp.HMM(["well", "ill", "dead"], living, initial=[1, 0, 0], transition=part)


@pytest.mark.parametrize(
    ("emission", "expected"),
    [thorough(GIVEN, 52134.237236), thorough(Gaussian([100, 54], [16, 18]), 52388.738194)],
    ids=["acute", "plain"],
)
def test_the_start(data, emission, expected):
    assert_allclose(-2 * model(emission).log_likelihood(data), expected, atol=0.01)


@pytest.mark.parametrize("fitter", [sp.fit_gradient, thorough(sp.fit_em)])
def test_the_fit_from_default_starts(data, fitter):
    fit = fitter(model(Regression(tied="weight"), None), data)
    assert_allclose(-2 * fit.log_likelihood, 51597.890914, atol=0.01)
    assert_allclose(fit.aic + 2 * fit.log_likelihood, 2 * 8)
    values = fit.model.parameters()
    assert_allclose(1e4 * values["transition.rate"][START > 0], [6.27535, 0.76310, 8.01022], 5e-3)
    found = [values[f"emission.{name}"].ravel() for name in ("intercept", "scale", "weight")]
    assert_allclose(found, [[100.2875, 54.1062], [16.1850, 17.6763], [-8.7918] * 2], atol=0.02)
    if fitter is sp.fit_em:
        table = fit.intervals().filter(like="emission", axis=0)
        assert len(table) == 6
        assert table["standard_error"].notna().all()
