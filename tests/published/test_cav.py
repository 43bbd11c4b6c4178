"""Heart transplants: the likelihoods and fits of R's msm 1.8.2 (Jackson)."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl.emissions import Categorical, Observed
from seqppl.transitions import Continuous
from tests.marks import thorough

pytestmark = pytest.mark.corpus

START = np.array([[0, 0.25, 0, 0.25], [0.166, 0, 0.166, 0.166], [0, 0.25, 0, 0.25], [0, 0, 0, 0]])
HIDDEN = np.array([[0, 0.148, 0, 0.0171], [0, 0, 0.202, 0.081], [0, 0, 0, 0.126], [0, 0, 0, 0]])
ERRORS = np.array([[0.9, 0.1, 0, 0], [0.1, 0.8, 0.1, 0], [0, 0.1, 0.9, 0], [0, 0, 0, 1]])
WEIGHT = np.full((4, 4, 1), 0.01)


@pytest.fixture
def cav(reference_data):
    return pd.read_csv(reference_data / "published" / "cav.csv")


def read(frame, **options):
    return sp.Sequences.from_frame(frame, observations="state", by="id", time="years", **options)


def model(rate=None, emission=None, **options):
    part = Continuous(rate, **{"exact": [4]} | options)
    return sp.HMM([1, 2, 3, 4], emission or Observed(), initial=[1, 0, 0, 0], transition=part)


def test_the_start(cav):
    assert_allclose(-2 * model(START).log_likelihood(read(cav)), 4908.816768, atol=1e-3)


@pytest.mark.thorough
def test_the_start_with_deaths_as_visits(cav):
    panel = model(START, exact=())
    assert_allclose(-2 * panel.log_likelihood(read(cav)), 4833.006406, atol=1e-3)
    cav.loc[cav.index[cav["state"] == 4][:50], "state"] = 99
    data = read(cav, sets={99: [1, 2, 3]})
    assert_allclose(-2 * panel.log_likelihood(data), 4724.266063, atol=1e-3)


@pytest.mark.thorough
def test_the_start_with_inputs(cav):
    driven = model(START, inputs=True, weight=WEIGHT)
    data = read(cav.assign(sex=cav["sex"] - 255 / 2224), inputs="sex")
    assert_allclose(-2 * driven.log_likelihood(data), 4909.171473, atol=1e-3)
    followed = cav["id"][cav["years"] > 5].unique()
    split = pd.concat([pd.DataFrame({"id": followed, "years": 5.0}), cav], ignore_index=True)
    data = read(split.assign(late=(split["years"] >= 5) - 0.37184543), inputs="late")
    assert_allclose(-2 * driven.log_likelihood(data), 4906.014238, atol=1e-3)


@pytest.mark.thorough
def test_the_fit_from_default_starts(cav):
    fit = sp.fit_em(model(allowed=START > 0), read(cav))
    assert_allclose(-2 * fit.log_likelihood, 3968.797893, atol=1e-3)
    published = [0.12787, 0.04250, 0.22512, 0.34261, 0.04021, 0.13062, 0.30648]
    assert_allclose(fit.model.transition.rate[START > 0], published, atol=2e-4)
    assert len(fit.history) < 8


@pytest.mark.thorough
def test_the_fit_with_sex(cav):
    fit = sp.fit_gradient(model(allowed=START > 0, inputs=True), read(cav, inputs="sex"))
    assert_allclose(-2 * fit.log_likelihood, 3954.777004, atol=1e-3)
    part, finite = fit.model.transition, [0, 1, 2, 3, 5, 6]  # The ratio of 2 to 4 tends to 0.
    rates = [0.12745, 0.04193, 0.22645, 0.33693, 0.13050, 0.31128]
    ratios = [0.5632779, 1.1289701, 1.2905854, 1.0765518, 1.0965531, 2.4135380]
    assert_allclose(part.rate[START > 0][finite], rates, 2e-3)
    assert_allclose(part.hazard_ratio[START > 0, 0][finite], ratios, 5e-3)
    assert "3 to 4" in str(fit.summary())


MISREAD = {
    False: [4296.915600, 3951.829199, 0.101357, 0.040684, 0.226743, 0.033941, 0.308454, 0.245029],
    True: [4165.847118, 3933.737901, 0.089627, 0.041360, 0.258696, 0.033258, 0.307627, 0.174910],
}


@pytest.mark.parametrize(
    ("first_is_true", "fitter", "rate"),
    [
        (False, sp.fit_gradient, HIDDEN),
        (True, sp.fit_gradient, HIDDEN),
        thorough(False, sp.fit_em, None),
    ],
    ids=["given", "first row true", "default start"],
)
def test_misread_states(cav, first_is_true, fitter, rate):
    start, best, *rates, error = MISREAD[first_is_true]
    data = read(cav.assign(state=cav["state"].mask(first_is_true & (cav["firstobs"] == 1))))
    readings = Categorical(ERRORS, symbols=[1, 2, 3, 4])
    assert_allclose(-2 * model(HIDDEN, readings).log_likelihood(data), start, atol=1e-3)
    fit = fitter(model(rate, readings, allowed=HIDDEN > 0), data)
    assert_allclose(-2 * fit.log_likelihood, best, atol=3e-3 if fitter is sp.fit_em else 1e-3)
    assert_allclose(fit.model.transition.rate[HIDDEN > 0], rates, atol=1e-3)
    assert_allclose(fit.model.emission.probs[1, 0], error, atol=2e-3)
