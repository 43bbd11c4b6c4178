"""What msm's fit to `cav` implies. The prevalences are those of msm 1.8.2's `prevalence.msm`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl.transitions import Continuous

pytestmark = pytest.mark.corpus

START = np.array([[0, 0.25, 0, 0.25], [0.166, 0, 0.166, 0.166], [0, 0.25, 0, 0.25], [0, 0, 0, 0]])
TIMES = [2, 5, 10, 15]


def markov(rate, **options):
    part = Continuous(rate, exact=[4], **options)
    return sp.HMM([1, 2, 3, 4], sp.emissions.Observed(), initial=[1, 0, 0, 0], transition=part)


@pytest.fixture
def data(reference_data):
    frame = pd.read_csv(reference_data / "published" / "cav.csv")
    return sp.Sequences.from_frame(frame, observations="state", inputs="sex", by="id", time="years")


def test_the_fit_implies_the_published_stays_and_probabilities(data):
    found = sp.dynamics(sp.fit_gradient(markov(START), data))
    total = found.total_stay().to_frame().loc[1]
    assert_allclose(total, [8.815917, 2.229817, 1.747804, np.inf], atol=1e-3)
    stays = found.mean_stay().to_frame()["mean_stay"]
    assert_allclose(stays, [5.869552, 1.644897, 2.287819, np.inf], atol=1e-3)
    after = found.probabilities(10).to_frame().loc[1]
    assert_allclose(after, [0.309407, 0.097500, 0.087873, 0.505221], atol=1e-3)
    assert_allclose(found.time_to().to_frame()["time"], [12.794, 9.225, 5.045, 0], atol=1e-3)


def test_first_passages_are_infinite_where_death_may_come_first():
    rate = START.copy()
    rate[1, [0, 3]] = 0
    times = sp.dynamics(markov(rate)).time_to(3).to_frame()["time"]
    assert_allclose(times, [np.inf, 6.024096, 0, np.inf], atol=1e-6)


def test_prevalence_is_msms(data):
    frame = sp.checks.prevalence(markov(START), data, TIMES).to_frame()
    counts = [[507, 20, 7, 54], [235, 50, 30, 108], [60, 25, 21, 190], [7, 1, 4, 243]]
    assert_allclose(frame.filter(like="observed").mul(frame["at_risk"], axis=0), counts)
    assert_allclose(frame["expected_4"], [0.3745829, 0.6739485, 0.8868511, 0.9605914], atol=1e-7)
    frame = sp.checks.prevalence(markov(START), data, [2, 5], between="nearest").to_frame()
    counts = [[453, 58, 19, 58], [222, 47, 33, 121]]
    assert_allclose(frame.filter(like="observed").mul(frame["at_risk"], axis=0), counts)


@pytest.mark.thorough
def test_prevalence_with_an_input_is_msms(data):
    model = markov(START, weight=-np.ones((4, 4, 1)), inputs=["sex"])
    frame = sp.checks.prevalence(model, data, TIMES).to_frame()
    assert_allclose(frame["expected_4"], [0.3462647, 0.6350870, 0.8555317, 0.9318665], atol=1e-7)
