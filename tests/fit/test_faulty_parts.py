"""A user's part with a common slip gets the right result, or an error that names the slip."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from numpyro.distributions import Dirichlet, constraints
from scipy import stats

import seqppl as sp
from seqppl.emissions import Gaussian
from seqppl.fit.task._task import Task
from tests.enumeration import Paths

START, EDGE = np.log([0.5, 0.5]), np.log([[0.9, 0.1], [0.1, 0.9]])
LABELS = np.arange(120) // 10 % 2
Y = 4.0 * LABELS + np.random.default_rng(0).normal(size=120)


def hmm(transitions):
    return sp.HMM(2, Gaussian([0, 4], 1), initial=[0.5, 0.5], transition=transitions)


class Masked(sp.transitions.Transitions):
    """The log of a structural zero has a gradient of NaN."""

    weight: jax.Array = sp.parameter(constraints.positive, "state", "next_state")

    def potentials(self, inputs):
        weight = self.weight * np.array([[1, 1], [0, 1]])
        return jnp.log(weight / weight.sum(1, keepdims=True))


@pytest.mark.parametrize("fitter", [sp.fit_em, sp.fit_gradient])
def test_a_gradient_of_nan_is_not_taken_for_convergence(fitter):
    with pytest.raises(ValueError, match=r"no finite gradient in transition\.weight"):
        fitter(hmm(Masked(weight=1)), [Y])


class Loose(sp.transitions.Transitions):
    stay: jax.Array = sp.parameter(constraints.unit_interval)
    leave: jax.Array = sp.parameter(constraints.unit_interval)

    def potentials(self, inputs):
        return jnp.log(jnp.where(jnp.eye(2), self.stay, self.leave))


@pytest.mark.slow
def test_rows_that_sum_to_one_only_at_the_start_are_refused():
    with pytest.raises(ValueError, match=r"Loose\.potentials must return log-probabilities"):
        sp.fit_em(hmm(Loose(stay=0.9, leave=0.1)), [Y], max_iter=3, tol=0)


class Shares(sp.transitions.Transitions):
    """Its M-step gives probabilities, and not counts."""

    probs: jax.Array = sp.parameter(constraints.simplex, "state", "next_state")

    def potentials(self, inputs):
        return jnp.log(self.probs)

    def m_step(self, statistics, current):
        return {"probs": statistics / statistics.sum(1, keepdims=True)}


@pytest.mark.slow
def test_a_prior_adds_to_the_counts_whatever_an_own_m_step_returns():
    priors = {"transition.probs": Dirichlet(np.full(2, 2.0))}
    data = sp.Sequences([Y], labels=[LABELS])
    fit = sp.fit_em(hmm(Shares(probs=np.exp(EDGE))), data, priors=priors)
    counts = 1 + np.array([[54, 6], [5, 54]])
    expected = counts / counts.sum(1, keepdims=True)
    np.testing.assert_allclose(fit.model.transition.probs, expected, atol=1e-3)


class Treated(sp.transitions.Transitions):
    """The input acts on the first state alone, which no axis shows."""

    stay: jax.Array = sp.parameter(constraints.real, "state")
    effect: jax.Array = sp.parameter(constraints.real)

    def potentials(self, inputs):
        odds = (self.stay + jnp.array([1, 0]) * self.effect * inputs[0])[:, None]
        return jax.nn.log_sigmoid(jnp.where(jnp.eye(2), odds, -odds))


def test_a_state_that_few_sequences_single_out_is_not_sorted():
    inputs = [np.full(4, float(i == 383)) for i in range(384)]
    data = sp.Sequences([Y[8:12]] * 384, inputs)
    task = Task(hmm(Treated(stay=2, effect=0, inputs=True)), data, None, None, 0)
    assert not task.permutable


class Binary(sp.Model):
    probs: jax.Array = sp.parameter(constraints.unit_interval, "state")

    def chain(self, y, inputs):
        node = jnp.log(jnp.where(y[:, None] == 0, 1 - self.probs, self.probs))
        return sp.Chain(START, node, EDGE)


def test_a_chain_that_scores_nan_as_a_value_is_refused():
    with pytest.raises(ValueError, match="reads NaN as a number"):
        Binary(states=2, probs=[0.1, 0.9]).log_likelihood([[0, 0, np.nan, 0, 1]])


class Lagged(sp.Model):
    loc: jax.Array = sp.parameter(constraints.real, "state")

    def chain(self, y, inputs):
        missing, y = jnp.isnan(y), jnp.where(jnp.isnan(y), 1, y)
        node = norm.logpdf((y - 0.5 * jnp.append(0, y[:-1]))[:, None], self.loc)
        return sp.Chain(START, jnp.where(missing[:, None], 0, node), EDGE)


@pytest.mark.slow
def test_a_chains_own_stand_in_for_a_missing_lag_is_kept():
    y = np.array([9, 5, np.nan, 1, 0, np.nan, 4])
    filled = np.nan_to_num(y, nan=1)
    node = stats.norm.logpdf((filled - 0.5 * np.append(0, filled[:-1]))[:, None], [0, 4])
    expected = Paths.of(START, node * ~np.isnan(y)[:, None], EDGE).log_z
    assert Lagged(states=2, loc=[0, 4]).log_likelihood([y]) == pytest.approx(expected, 1e-5)


class Logarithmic(Gaussian):
    def log_prob(self, y, inputs):
        return norm.logpdf(jnp.log(y[0]), self.mean, self.scale)


def test_a_density_of_nan_gives_no_best_path():
    model = sp.HMM(2, Logarithmic([0, 2], 1), initial=[0.5, 0.5], transition=np.exp(EDGE))
    with pytest.raises(ValueError, match="step 2"):
        model.infer([[9, 9, -1, 9]]).best_path()
