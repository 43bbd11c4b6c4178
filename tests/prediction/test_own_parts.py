"""Predictions and checks of an HMM whose parts are the user's, against all paths written out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy.special import expit
from scipy.stats import logistic, norm

import seqppl as sp
from tests.enumeration import Paths, log
from tests.models.test_own_models import made

START, LOC = [0.9, 0.1], np.array([0.0, 3.0])
X, Y = np.array([0.5, -1, 2, 0.3, 1, -2]), np.array([0.2, np.nan, 2.9, 1.1])


class Wear(sp.transitions.Transitions):
    """The load raises the odds of failing."""

    level: float = sp.parameter()

    def potentials(self, inputs):
        fail = jax.nn.sigmoid(self.level + inputs[0])
        return jnp.log(jnp.array([[1 - fail, fail], [0.2, 0.8]]))


class Logistic(sp.emissions.Emission):
    loc: np.ndarray = sp.parameter(constraints.real, "state")

    def log_prob(self, y, inputs):
        return jax.scipy.stats.logistic.logpdf(y[0], self.loc)

    def sample(self, key, state, inputs):
        return self.loc[state] + jax.random.logistic(key, (1,))

    def mean(self, inputs):
        return self.loc[:, None]

    def cdf(self, y, inputs):
        return jax.nn.sigmoid(y - self.loc[:, None])

    def init(self, start):
        return {"loc": LOC}


def rows(loads):
    return [{"load": x} for x in loads]


def matrix(load):
    return np.array([[1 - expit(load - 2), expit(load - 2)], [0.2, 0.8]])


def paths_of(y):
    node = np.nan_to_num(logistic.logpdf(np.array(y)[:, None], LOC))
    return Paths.of(log(START), node, log([matrix(x) for x in X[1 : len(y) + 1]]))


@pytest.fixture(scope="module")
def model():
    return sp.HMM(2, Logistic(loc=LOC), initial=START, transition=Wear(level=-2, inputs=["load"]))


@pytest.fixture(scope="module")
def data():
    return sp.Sequences([Y], [rows(X[:4])])


def test_a_filter(model):
    stream = sp.Filter(model, lag=1)
    for t, reading in enumerate(Y):
        found = stream.update(reading, {"load": X[t]})
        assert_allclose(found, paths_of(Y[: t + 1]).marginals()[-1], atol=1e-6)
    assert_allclose(stream.lagged, paths_of(Y).marginals()[-2], atol=1e-6)


@pytest.mark.slow
def test_forecasts_gaps_and_residuals(model, data):
    marginals = paths_of([*Y, np.nan]).marginals()
    ahead = sp.forecast(model, data, inputs={"load": X[4:5]})
    assert_allclose(ahead.mean()[0], marginals[4:] @ LOC, atol=1e-5)
    assert sp.impute(model, data).observations[0][1] == pytest.approx(marginals[1] @ LOC, abs=1e-5)
    rank = paths_of([*Y[:3], np.nan]).marginals()[3] @ logistic.cdf(Y[3], LOC)
    scores = sp.checks.residuals(model, data).to_frame()["observation"]
    assert scores[3] == pytest.approx(norm.ppf(rank), abs=1e-5)


@pytest.mark.slow
def test_an_alarm_is_priced_on_the_inputs_given(model):
    loads, loss = rows(np.resize([-3, -3, 1], 24)), sp.losses.ChangeTime(1, early=2, late=3)
    alarm = sp.Alarm(model, loss, inputs=[loads], level=0.6, progress=False)
    for t, reading in enumerate(Y):
        alarm.update(reading, {"load": X[t]})
        past = paths_of(Y[: t + 1])
        assert alarm.probability == pytest.approx(past.probs @ past.paths.any(1), abs=1e-5)
    runs = model.simulate(inputs=[loads] * 4000, seed=1)
    changes = np.column_stack([runs.labels, np.ones(4000)]).argmax(1)
    gaps = np.array(alarm.run(runs).actions) - changes
    costs = np.where(gaps < 0, -2 * gaps, 3 * gaps)
    assert costs.mean() == pytest.approx(alarm.expected_cost, abs=4 * costs.std() / np.sqrt(4000))
    with pytest.raises(TypeError, match="give inputs="):
        sp.Alarm(model, loss)


def test_what_the_transitions_imply(model, data):
    fail = expit(1 - 2)
    shares = sp.checks.stationary(model, {"load": 1}).to_frame()["probability"]
    assert_allclose(shares, np.array([0.2, fail]) / (0.2 + fail), atol=1e-6)
    table = sp.checks.transitions(model, data, "load").to_frame()
    expected = np.array([matrix(x) for x in table["load"][::4]])
    assert_allclose(table["probability"], expected.ravel(), atol=1e-6)
    with pytest.raises(ValueError, match="a value for 'load'"):
        sp.checks.stationary(model)


def test_a_whole_model_serves_where_its_chain_is_enough():
    with pytest.raises(TypeError, match="Naive gives only a whole sequence's chain"):
        sp.Filter(made())
    models = {"own": made(), "lagged": sp.HMM(1, sp.emissions.Autoregressive(1))}
    own = sp.checks.common_steps(models, [[1.0, 2.0, 3.0]])["own"]
    assert_allclose(own.observations[0], [np.nan, 2, 3])
