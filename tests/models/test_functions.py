"""The arguments of `chain` and `log_prob`. test_properties.py checks every model's values."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import seqppl as sp
from seqppl.emissions import Categorical, Gaussian, Poisson, Regression
from tests.enumeration import Paths, log
from tests.models.cases import INITIAL, PROBS, RATE, TRANSITION

Y = np.array([0.3, np.nan, 2.2, 1.7])
MEAN = np.array([0.0, 2.0])


def hmm(emission, transition=TRANSITION):
    return sp.HMM(2, emission, initial=INITIAL, transition=transition)


def paths_of(mean=MEAN):
    node = np.nan_to_num(stats.norm.logpdf(Y[:, None], mean))
    return Paths.of(log(INITIAL), node, log(TRANSITION))


def test_concrete_data_far_from_zero_is_exact_or_refused():
    far, exact = Gaussian(1e9 + MEAN, 1), pytest.approx(paths_of().log_z, rel=1e-5)
    assert hmm(far).log_prob(1e9 + Y) == exact
    assert jax.jit(lambda moves: hmm(far, moves).log_prob(1e9 + Y))(TRANSITION) == exact
    with pytest.raises(ValueError, match="float32 cannot resolve"):
        jax.eval_shape(lambda mean: hmm(Gaussian(mean, 1)).log_prob(1e9 + Y), 1e9 + MEAN)
    with pytest.raises(ValueError, match="too far for float32 to resolve"):
        jax.eval_shape(lambda n: hmm(far).log_prob(1e9 + Y, length=n), 3)

    def regressed(weight):
        line = Regression(Gaussian(scale=1), intercept=MEAN - 1e9, weight=weight)
        return hmm(line).log_prob(Y + np.arange(4), 1e9 + np.arange(4))

    assert regressed(np.ones((2, 1))) == exact
    with pytest.raises(ValueError, match="float32 cannot resolve"):
        jax.eval_shape(regressed, np.ones((2, 1)))


@pytest.mark.slow
def test_a_value_outside_the_support_is_an_error_or_when_traced_impossible():
    model = hmm(Poisson(RATE))
    with pytest.raises(ValueError, match="step 1"):
        model.log_prob([1, -2])
    found = jax.vmap(model.log_prob)(np.array([[1, 2], [1, -2], [1, 0.5], [1, np.inf]]))
    assert np.isfinite(found[0])
    assert np.isneginf(found[1:]).all()


def test_symbols_weights_and_lengths_mean_what_they_do_in_log_likelihood():
    model = hmm(Categorical(PROBS * [1, 1, 0] + [0, 1, 0] * PROBS[:, 2:], symbols=list("abc")))
    whole = model.log_likelihood([["a", "b", "a"]])
    assert model.log_prob(["a", "b", "a", "?"], length=3) == pytest.approx(whole)
    assert model.log_prob(["?"], length=0) == 0
    data = sp.Sequences([["a", "b", "a"], ["c"]], weights=[2, 0])
    assert model.log_prob(data) == pytest.approx(2 * whole)
    assert model.log_prob(["c"]) == -np.inf


@pytest.mark.slow
def test_a_jitted_function_may_close_over_arrays_and_frames():
    y, x = jnp.asarray(Y), pd.DataFrame({"u": np.arange(4.0), "site": list("abab")})
    line = Regression(Gaussian(scale=1), intercept=MEAN, weight=np.ones((2, 2)))
    model = hmm(line).matched_to(sp.Sequences([Y], [x]))
    by_name = {"site:b": jnp.array([0, 1, 0, 1]), "u": jnp.arange(4)}
    expected = paths_of(MEAN + np.array([0, 2, 2, 4])[:, None]).log_z
    assert jax.jit(lambda x: model.log_prob(y, x))(by_name) == pytest.approx(expected, rel=1e-5)
    assert jax.eval_shape(lambda y: model.chain(y, x), y).node.shape == (4, 2)
    assert jax.eval_shape(lambda: model.chain(y, x, length=2)).node.shape == (4, 2)
    with pytest.raises(ValueError, match="There is no input 'u'"):
        jax.eval_shape(lambda x: model.log_prob(y, {"site:b": x}), by_name["u"])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, TypeError, "Give the observations or the inputs"),
        ({"observations": np.zeros((2, 3, 1))}, ValueError, "use jax.vmap or Sequences"),
        ({"observations": Y, "inputs": Y[:2]}, ValueError, "observations 4, inputs 2"),
        ({"observations": Y, "length": 5}, ValueError, "length must be from 0 to 4"),
        ({"observations": Y, "labels": [0, 1, 2, 0]}, ValueError, "label 2 at step 2"),
        ({"observations": Y, "labels": list("abab")}, TypeError, "integer codes"),
        ({"observations": sp.Sequences([Y]), "length": 2}, TypeError, "carry their own"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        hmm(Gaussian(MEAN, 1)).log_prob(**arguments)


def test_a_method_that_cannot_answer_says_what_to_call():
    with pytest.raises(ValueError, match="probability of labels, and there are none"):
        sp.CRF(2, weight=np.ones((1, 2))).log_prob(inputs=np.ones((3, 1)))
    with pytest.raises(TypeError, match="use chain and log_prob"):
        jax.eval_shape(lambda rate: hmm(Poisson(rate)).log_likelihood([[1]]), RATE)
