"""Observed and expected prevalence, against counts by hand and products of matrices."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.special import softmax

import seqppl as sp
from seqppl.checks import prevalence
from seqppl.emissions import Categorical, Gaussian
from seqppl.transitions import Continuous, Regression
from tests.checks.test_dynamics import LOAN, MOVES, RATES, START, chain

SEEN = [["open", "late", "lost"], ["open", None, "late", "open"], ["late", "late"]]
TIMES = [[10, 11, 12.5], [0, 0.1, 2, 4], [0, 1]]
DATA = sp.Sequences(SEEN, times=TIMES)


def counts(report):
    frame = report.to_frame()
    return frame.filter(like="observed").mul(frame["at_risk"], axis=0).fillna(0)


def expected(report):
    return report.to_frame().filter(like="expected")


def test_the_dead_stay_at_risk_and_the_living_leave():
    model, times = chain(Continuous(RATES)), [0, 1, 1.8, 3, 9]
    report = prevalence(model, DATA, times)
    by_hand = [[2, 1, 0, 0], [1, 2, 0, 0], [1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 1]]
    assert_allclose(counts(report), by_hand, atol=1e-6)
    assert_allclose(expected(report), [[2 / 3, 1 / 3, 0, 0] @ expm(RATES * t) for t in times])
    nearest = prevalence(model, DATA, times, between="nearest", follow_up=[5, 1, 1])
    assert_allclose(counts(nearest)[2:], [[0, 1, 0, 1], [0, 1, 0, 1], [0, 0, 0, 0]], atol=1e-6)
    assert [ax.get_title() for ax in report.plot()] == LOAN
    with pytest.raises(ValueError, match="one for each of 3 sequences"):
        prevalence(model, DATA, follow_up=[1, 2])


def test_sequences_that_go_on_in_an_absorbing_state_leave_when_they_end():
    seen = [["open", "repaid", "repaid"], ["open"] * 4, ["late", "lost", "lost", None]]
    report = prevalence(chain(), sp.Sequences(seen, weights=[1, 2, 1]))
    assert_allclose(report.to_frame()["at_risk"], [4, 4, 4, 2])
    assert_allclose(expected(report).loc[2], START @ MOVES @ MOVES)


@pytest.mark.slow
def test_each_sequence_follows_its_own_inputs_in_continuous_time():
    x = [[0, 1, 1], [0.5, 0.5, -1, 0], [2, 0]]
    data = sp.Sequences(SEEN, [pd.DataFrame({"x": own}) for own in x], times=TIMES)
    model = chain(Continuous(RATES, weight=np.ones((4, 4, 1)), inputs=["x"]))
    # An input that multiplies all the rates only changes the speed of the clock.
    e = np.exp
    first = expm(RATES)[0] + expm(RATES * e(0.5))[0] + expm(RATES * e(2))[1]
    # By the time 3, the third sequence is no longer at risk.
    later = expm(RATES * (1 + 2 * e(1)))[0] + expm(RATES * (2 * e(0.5) + e(-1)))[0]
    shares = [[2 / 3, 1 / 3, 0, 0], first / 3, later / 2]
    assert_allclose(expected(prevalence(model, data, [0, 1, 3])), shares, atol=1e-12)


@pytest.mark.slow
def test_each_sequence_follows_its_own_inputs_in_steps():
    weight, probs = np.array([[[0], [2.0]], [[-1], [0]]]), np.array([[0.9, 0.1], [0.2, 0.8]])
    model = chain(Regression(probs, weight=weight, inputs=True), [0.5, 0.5], 2)
    data = sp.Sequences([[0, 1, 1], [1, 0]], [np.array([[9], [1], [-1]]), np.array([[9], [0.5]])])
    a, b, c = (softmax(np.log(probs) + x * weight[..., 0], 1) for x in (1, -1, 0.5))
    shares = [[0.5, 0.5], (a[0] + c[1]) / 2, (a @ b)[0], ((a @ b @ b)[0] + (c @ c @ c)[1]) / 2]
    assert_allclose(expected(prevalence(model, data, range(4))), shares)


@pytest.mark.slow
def test_misread_states_compare_readings_and_hidden_ones_their_probabilities():
    errors = np.array([[0.9, 0.1, 0, 0], [0.2, 0.8, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    model = sp.HMM(LOAN, Categorical(errors, symbols=LOAN), initial=[1, 0, 0, 0], transition=MOVES)
    report = prevalence(model, SEEN, [0, 2])
    assert_allclose(counts(report), [[2, 1, 0, 0], [0, 1, 0, 1]], atol=1e-6)
    assert_allclose(expected(report), [errors[0], MOVES[0] @ MOVES @ errors], atol=1e-6)
    marginals = model.infer(SEEN).marginals()
    states = prevalence(model, SEEN, [2], readings=False)
    assert_allclose(counts(states).loc[2], marginals[0][2] + marginals[1][2], atol=1e-6)
    with pytest.raises(TypeError, match="needs a Categorical"):
        prevalence(chain(), SEEN, readings=True)


@pytest.mark.slow
def test_sequences_that_end_by_chance_are_counted_as_ended():
    model = sp.HMM(
        2, Gaussian([0, 2], 1), initial=[1, 0], transition=MOVES[:2, :2], final=[0.1, 0.3]
    )
    report = prevalence(model, model.simulate(sequences=1000).observations, range(8))
    assert_allclose(report.to_frame()["at_risk"], 1000)
    assert_allclose(counts(report) / 1000, expected(report), atol=0.04)
