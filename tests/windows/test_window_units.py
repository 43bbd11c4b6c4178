"""Shifting or rescaling an input changes nothing that a window or a table learner predicts."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from seqppl import learners
from seqppl.windows import RecurrentSlidingWindow, SlidingWindow

X = np.random.default_rng(0).normal(size=(10, 12))
Y = 2 * np.roll(X, 1, 1) + X
UNIX_TIME = 1.7e9


@pytest.mark.parametrize("kind", [SlidingWindow, RecurrentSlidingWindow])
@pytest.mark.parametrize("form", [np.array, lambda x: [{"x": value} for value in x]])
def test_a_window_reads_the_step_before_in_any_units(kind, form):
    def predicted(inputs, labels):
        window = kind(
            make_pipeline(StandardScaler(with_mean=False), Ridge(solver="lsqr", tol=1e-9))
        )
        inputs = list(map(form, inputs))
        return np.array(window.fit(inputs, list(labels)).predict(inputs))

    plain = predicted(X, Y)
    np.testing.assert_allclose(predicted(1e-3 * X + 100, Y + 1e4) - 1e4, plain, atol=1e-3)
    assert np.corrcoef(plain[:, 1:].ravel(), Y[:, 1:].ravel())[0, 1] > 0.95


@pytest.mark.parametrize(
    "learner", [learners.LeastMedianSquares, learners.ModelTree, learners.RBFNetwork]
)
def test_a_learner_predicts_the_same_on_unix_time(learner):
    x, y = X.reshape(-1, 1), (np.sin(X) + 0.1 * Y).ravel()
    plain, far = (learner().fit(table, y).predict(table) for table in (x, 60 * x + UNIX_TIME))
    np.testing.assert_allclose(far, plain, atol=1e-4)


def test_a_printed_equation_has_the_digits_that_unix_time_needs():
    x = 60 * X.reshape(-1, 1) + UNIX_TIME
    intercept, term = str(learners.LeastMedianSquares().fit(x, X.ravel())).splitlines()
    printed = float(intercept) + float(term.split()[1]) * x
    np.testing.assert_allclose(printed.ravel(), X.ravel(), atol=0.02)
