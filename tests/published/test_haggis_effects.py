"""The effect of the slope on `haggis`, whose square is a column of its own."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import seqppl as sp

pytestmark = pytest.mark.corpus

LOGITS = np.array(
    [[-1.640614, -0.058861, 0.230458, -0.007518], [2.061572, -0.04922, -0.511878, 0.012864]]
)


def test_the_square_of_the_slope_moves_with_it(reference_data):
    frame = pd.read_csv(reference_data / "published" / "haggis.csv")
    frame, names = frame.assign(slope2=frame["slope"] ** 2), ["temp", "slope", "slope2"]
    data = sp.Sequences.from_frame(frame, observations="step", inputs=names, by="id")
    up, down = expit(LOGITS[:, 0])
    weight = np.array([[0, 1], [1, 0]])[..., None] * LOGITS[:, None, 1:]
    part = sp.transitions.Regression([[1 - up, up], [down, 1 - down]], weight=weight, inputs=names)
    model = sp.HMM(2, sp.emissions.Gamma([1, 5], 3), initial=[0.5, 0.5], transition=part)
    curve = sp.checks.transitions(model, data, "slope", inputs={"temp": 10}).to_frame()
    moves, slope = curve.query("`from` != to")["probability"], curve["slope"].unique()
    expected = np.c_[np.ones(60), np.full(60, 10), slope, slope**2] @ LOGITS.T
    assert_allclose(logit(moves), expected.ravel(), atol=1e-5)
