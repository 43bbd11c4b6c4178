"""The simulated track of LaMa 2.0.5 (Koslik), with transitions that follow the hour."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import seqppl as sp
from seqppl.emissions import Gamma, PerColumn, VonMises
from seqppl.transitions import Initial

pytestmark = pytest.mark.corpus

BASIS = [f"b{i}" for i in range(1, 10)]
HOURS = {"tod": range(1, 25)}
# The chances of leaving each state at 6, 12, 18 and 24 o'clock.
CURVES = [[0.4456, 0.0027, 0.9049, 0.0939], [0.1701, 0.9094, 0.0019, 0.0880]]
OPTIONS = {"fixed": ["emission.angle.mean"], "progress": False}
EMISSION = PerColumn({"step": Gamma(), "angle": VonMises([0, 0])})


@pytest.fixture
def basis(reference_data):
    return pd.read_csv(reference_data / "published" / "trex_basis.csv")


@pytest.fixture
def trex(reference_data, basis):
    rows = pd.read_csv(reference_data / "published" / "trex.csv.gz").merge(basis, "left")
    rows.loc[rows[["step", "angle"]].isna().any(axis=1), ["step", "angle"]] = np.nan
    return sp.Sequences.from_frame(rows, observations=["step", "angle"], inputs=["tod", *BASIS])


def curves(model, basis):
    at = basis[basis["tod"] % 6 == 0]
    columns = model.transitions.input_design.columns_at(at) - list(model.centre.values())
    matrices = softmax(np.log(model.transition)[..., None] + model.transition_weight @ columns.T, 1)
    return matrices[[0, 1], [1, 0]]


@pytest.mark.thorough
@pytest.mark.optimised
def test_constant_transitions(trex):
    step = Gamma([0.3, 1], (np.array([0.3, 1]) / [0.2, 0.7]) ** 2)
    emission = PerColumn({"step": step, "angle": VonMises([0, 0], [0.2, 0.7])})
    start = sp.HMM(2, emission, initial="stationary", transition=softmax(2 * np.eye(2), 1))
    assert start.log_likelihood(trex) == pytest.approx(-33293.84, abs=0.02)
    fit = sp.fit_em(sp.HMM(2, EMISSION, initial="stationary"), trex, **OPTIONS)
    assert fit.log_likelihood == pytest.approx(-27248.59, abs=0.02)
    assert_allclose(fit.model.transition[[0, 1], [1, 0]], [0.1717049, 0.1594681], atol=2e-4)
    assert_allclose(fit.model.emission["step"].mean, [0.3037305, 2.5048106], rtol=5e-4)


@pytest.mark.thorough
@pytest.mark.optimised
def test_two_harmonics(trex):
    formula = "~ harmonics(tod, period=24, order=2)"
    model = sp.IOHMM(2, EMISSION, transition_inputs=formula, initial=Initial(cycle=HOURS))
    fit = sp.fit_gradient(model, trex, **OPTIONS)
    assert fit.log_likelihood == pytest.approx(-26074.155, abs=0.02)
    weights = [
        [-0.801498, 1.333767, -0.213418, -1.734671],
        [2.958992, -2.174133, 0.94472, 2.079186],
    ]
    assert_allclose(fit.model.transition_weight[[0, 1], [1, 0]], weights, atol=0.01)


def test_our_own_cyclic_spline_has_the_published_curves(trex, basis):
    formula = "~ s(tod, period=24)"
    model = sp.IOHMM(2, EMISSION, transition_inputs=formula, initial=Initial(cycle=HOURS))
    fit = sp.fit_gradient(model, trex, restarts=1, **OPTIONS)
    assert fit.log_likelihood == pytest.approx(-25894.54, abs=0.02)
    assert_allclose(curves(fit.model, basis), CURVES, atol=5e-4)


@pytest.mark.thorough
@pytest.mark.optimised
def test_the_published_basis_and_penalty(trex, basis, reference_data):
    penalty = pd.read_csv(reference_data / "published" / "trex_penalty.csv")
    options = OPTIONS | {"penalties": {"hour": penalty}, "restarts": 1}
    model = sp.IOHMM(2, EMISSION, transition_inputs=BASIS, initial=Initial(cycle=basis[BASIS]))
    fit = sp.fit_gradient(model, trex, **options)
    assert_allclose(fit.smooths["lambda"], [0.111, 0.308], rtol=0.012)

    given = sp.fit_gradient(model, trex, lambdas={"hour": [[0, 0.111], [0.308, 0]]}, **options)
    assert given.log_likelihood == pytest.approx(-25894.538, abs=2e-3)
    assert given.objective == pytest.approx(25902.502, abs=2e-3)
    assert_allclose(curves(given.model, basis), CURVES, atol=1e-4)
