"""optax's wrappers, against the same optimiser unwrapped and the known optimum."""

from functools import partial

import numpy as np
import optax
import pytest
from scipy import stats

import seqppl as sp

fit_gradient = partial(sp.fit_gradient, sp.HMM(1, sp.emissions.Poisson([2.0])), progress=False)
COUNTS = list(np.random.default_rng(0).poisson(5, (2, 100)))
BEST = stats.poisson.logpmf(COUNTS, np.mean(COUNTS)).sum()
# Each waits for longer than the ten quiet iterations that end a fit.
GATHERING = optax.MultiSteps(optax.sgd(0.15), 12)
FAST = optax.sgd(0.02)
LOOKING = optax.lookahead(FAST, 25, 0.5)


def test_gathering_gradients_is_not_taken_for_convergence():
    fit = fit_gradient(COUNTS, optimizer=GATHERING)
    assert fit.status == "converged"
    assert fit.log_likelihood == pytest.approx(BEST, abs=1e-3)


def test_lookahead_ends_its_period_halfway_along_the_fast_steps():
    fast, synced = (
        fit_gradient(COUNTS, optimizer=x, max_iter=25, tol=0).model.emission.rate.item()
        for x in (FAST, LOOKING)
    )
    assert fast > 3
    assert np.log(synced) == pytest.approx(np.log([2, fast]).mean(), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", [GATHERING, LOOKING], ids=["MultiSteps", "lookahead"])
def test_they_converge_on_minibatches_of_chunks_and_are_recalled(optimizer, tmp_path):
    chunks = sp.Chunks([COUNTS[:1], COUNTS[1:]])
    options = {"optimizer": optimizer, "batch_size": 1, "checkpoint": tmp_path / "fit"}
    fit, again = (fit_gradient(chunks, **options) for _ in range(2))
    assert fit.status == "converged"
    assert fit.log_likelihood == pytest.approx(BEST, abs=0.01)
    assert np.array_equal(fit.history, again.history)


def test_a_wrapped_line_search_is_refused():
    with pytest.raises(ValueError, match="line search cannot work inside"):
        fit_gradient(COUNTS, optimizer=optax.MultiSteps(optax.lbfgs(), 2))
