"""Fits whose start, units or labels belong to other data than they are given."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions as dist
from numpyro.distributions import constraints

import seqppl as sp
from seqppl import emissions as em

PATH = np.repeat([0, 1, 0, 1], 30)
X, NOISE = np.random.default_rng(0).standard_normal((2, 120))


@pytest.mark.parametrize("offset", [1e4, 1e9])
def test_a_fitted_regression_is_fitted_again_to_inputs_far_away(offset):
    y = 2 * X + NOISE
    near = sp.fit_em(sp.HMM(1, em.Regression()), sp.Sequences([y], [X]))
    far = sp.fit_em(near.model, sp.Sequences([y], [X + offset]))
    assert far.model.emission.weight.item() == pytest.approx(np.polyfit(X, y, 1)[0], abs=1e-3)
    assert far.log_likelihood == pytest.approx(near.log_likelihood, abs=0.01)


def test_given_intercepts_tell_the_states_apart_at_any_offset():
    model = sp.HMM(["high", "low"], em.Regression(intercept=[1e10 + 5, 1e10]))
    fit = sp.fit_em(model, sp.Sequences([1e10 + 5 * PATH + NOISE], [X]), restarts=2)
    assert_allclose(fit.model.emission.intercept - 1e10, [5, 0], atol=0.4)


@pytest.mark.parametrize("chance", [-0.1, 0.1])
def test_lines_that_cross_near_the_mean_input_are_named_by_their_slopes(chance):
    x = X - X.mean() + chance  # About one standard error from where the lines cross.
    data = sp.Sequences([3 * PATH * x + 0.05 * NOISE], [x])
    fit = sp.fit_em(sp.HMM(["lapse", "engaged"], em.Regression()), data, restarts=3)
    assert_allclose(fit.model.emission.weight[:, 0], [0, 3], atol=0.05)


class Incidence(em.Family):
    rate: float = em.parameter(constraints.nonnegative)

    def distribution(self):
        return dist.Poisson(1e7 * self.rate)

    def guess(self, mean, sd):
        return {"rate": mean / 1e7}


@pytest.mark.slow
def test_a_rate_in_tiny_units_is_not_held_at_the_floor_of_a_count():
    counts = np.random.default_rng(0).poisson(4, 120)
    fit = sp.fit_em(sp.HMM(1, Incidence()), counts, restarts=1)
    assert 1e7 * fit.model.emission.rate.item() == pytest.approx(counts.mean(), rel=1e-2)


def test_a_reordered_fit_refuses_labels_that_now_mean_other_states(tmp_path):
    y = 3 * PATH + NOISE
    by_position = sp.Sequences([y], labels=[PATH])
    fit = sp.fit_em(sp.HMM(["a", "b"], em.Gaussian()), by_position).reorder(["b", "a"])
    sp.save(fit, tmp_path / "fit")
    loaded = sp.load(tmp_path / "fit")
    with pytest.raises(ValueError, match="present names"):
        loaded.intervals(data=by_position)
    by_name = sp.Sequences([y], labels=[np.array(["a", "b"])[PATH]])
    assert loaded.intervals(data=by_name).equals(fit.intervals())
