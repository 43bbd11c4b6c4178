"""An HSMM's forecast begins within a visit, whose age the paths ahead sum over."""

import numpy as np
import pytest

import seqppl as sp


@pytest.mark.slow
def test_the_paths_ahead_have_the_probabilities_that_the_whole_series_gives_them():
    lasts = sp.emissions.Categorical([[0.1, 0.2, 0.3, 0.4], [0, 0.5, 0.3, 0.2]])
    model = sp.HSMM(2, sp.emissions.Gaussian([0, 1], 1), lasts, initial=[0.5, 0.5])
    ahead = sp.forecast(model, [[0.8, 0.1, 0.0]], 3).posterior
    whole = model.infer([[0.8, 0.1, 0.0, np.nan, np.nan, np.nan]])
    ((paths, log_probs),) = ahead.top_k(8)
    chances = np.array([whole.span_probability(path, 3, 6) for path in paths])
    np.testing.assert_allclose(np.exp(log_probs), chances, atol=1e-5)
    assert 1 - chances.sum() < chances[0] and not ahead.exact  # No path left out can be the best.
    decision = sp.decide(ahead, sp.losses.WholeSequence())
    assert decision.expected_cost[0] == pytest.approx(1 - chances.max(), abs=1e-5)
    assert ahead.entropy()[0] == pytest.approx(-chances @ np.log(chances), abs=0.15)
