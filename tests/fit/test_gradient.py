import numpy as np
import optax
import pytest

import seqppl as sp
from seqppl.emissions import Poisson
from tests.fit.cases import COUNTS
from tests.models.cases import drawn

MODEL = sp.HMM(2, Poisson([10, 30]))
NEAR = sp.HMM(2, Poisson([1, 5]))


@pytest.fixture(scope="module")
def many():
    return sp.Sequences(drawn("poisson", [32] * 32))


def test_adam():
    fit = sp.fit_gradient(MODEL, COUNTS, optimizer=optax.adam(0.1), max_iter=5000)
    assert fit.status == "converged"
    assert fit.log_likelihood == pytest.approx(-341.879, abs=0.02)
    assert fit.history[-1] == fit.objective == -fit.log_likelihood


@pytest.mark.slow
def test_a_users_line_search():
    fit = sp.fit_gradient(MODEL, COUNTS, optimizer=optax.lbfgs())
    assert fit.status == "converged"
    assert fit.log_likelihood == pytest.approx(-341.879, abs=1e-3)


@pytest.mark.parametrize(
    ("rate", "status", "advice"), [(1e-12, "stalled", "progress"), (1e6, "diverged", "not finite")]
)
def test_a_bad_learning_rate_is_not_called_convergence(rate, status, advice):
    with pytest.warns(UserWarning, match=advice):
        fit = sp.fit_gradient(MODEL, COUNTS, optimizer=optax.sgd(rate))
    assert fit.status == status
    assert np.isfinite(fit.summary().to_frame().to_numpy()).all()


@pytest.mark.slow
def test_minibatches_come_near_the_optimum(many):
    best, fit = sp.fit_em(NEAR, many), sp.fit_gradient(NEAR, many, batch_size=8)
    assert fit.status == "converged"
    assert fit.log_likelihood == pytest.approx(best.log_likelihood, abs=0.1)
    assert np.array_equal(sp.fit_gradient(NEAR, many, batch_size=8).history, fit.history)


@pytest.mark.slow
def test_minibatches_that_stop_far_from_the_optimum_have_stalled(many):
    with pytest.warns(UserWarning, match="progress"):
        fit = sp.fit_gradient(NEAR, many, batch_size=8, optimizer=optax.sgd(1e-12))
    assert fit.status == "stalled"


@pytest.mark.slow
def test_minibatches_return_the_best_pass_of_an_optimiser_that_reads_the_loss(many):
    optimizer = optax.polyak_sgd(max_learning_rate=0.5)
    fit = sp.fit_gradient(NEAR, many, batch_size=8, optimizer=optimizer, max_iter=100, tol=0)
    assert fit.log_likelihood == pytest.approx(sp.fit_em(NEAR, many).log_likelihood, abs=2)
    assert np.ptp(fit.history[-10:]) > 0.1
    assert fit.objective == pytest.approx(fit.history.min(), abs=1e-3)


def test_penalties_say_that_an_hmm_has_no_weights():
    with pytest.warns(UserWarning, match="no regression weights"):
        assert sp.fit_gradient(MODEL, COUNTS, l2=1).objective == pytest.approx(341.879, abs=1e-3)
