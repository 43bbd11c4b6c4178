"""Taggers as JAX functions of traced weights and inputs."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import seqppl as sp
from tests.marks import slow
from tests.models.test_taggers import Centred, enumerated, random_weights

X = np.random.default_rng(0).normal(size=(4, 4))
LABELS = np.array([2, -1, 0, 1])


def expected(family, node, initial, transition, final):
    """The log-probability of as many of the labels as there are steps."""
    paths, labels = enumerated(family, node, initial, transition, final), LABELS[: len(node)]
    return logsumexp(paths.log_probs[((paths.paths == labels) | (labels < 0)).all(1)])


@pytest.mark.parametrize("family", [sp.CRF, slow(sp.MEMM)])
def test_the_gradient_in_weights_and_inputs_ignores_the_padding(family):
    def log_prob(given):
        weights, x = given
        return family(3, **weights).log_prob(inputs=x, labels=LABELS, length=3)

    def exact(step):
        weights, x = jax.tree.map(lambda a, b: a + step * b, given, direction)
        return expected(family, x[:3] @ weights.pop("weight"), **weights)

    given, direction = (
        (random_weights(1), np.vstack([X[:3], np.nan * X[3]])),
        (random_weights(2), X),
    )
    value, grad = jax.jit(jax.value_and_grad(log_prob))(given)
    slope = sum(map(np.vdot, jax.tree.leaves(grad), jax.tree.leaves(direction)))
    assert value == pytest.approx(exact(0), abs=1e-4)
    assert slope == pytest.approx((exact(1e-5) - exact(-1e-5)) / 2e-5, abs=1e-3)


def test_a_traced_scorer_reads_the_real_steps_and_is_traced_once():
    traces = []

    @eqx.filter_jit
    def log_prob(model, x):
        traces.append(model)
        return model.log_prob(inputs=x, labels=LABELS, length=3)

    for seed in (3, 4):
        weights = random_weights(seed)
        matrix = weights.pop("weight")
        model = sp.CRF(3, scorer=Centred(matrix), whole_sequence=True, **weights)
        node = (X[:3] - X[:3].mean(0)) @ matrix
        assert log_prob(model, X) == pytest.approx(expected(sp.CRF, node, **weights), abs=1e-4)
    assert len(traces) == 1


@pytest.mark.slow
def test_taggers_fitted_to_different_data_can_be_stacked():
    """Their inputs have different centres, and come by name in another order."""
    frames = [pd.DataFrame(X + shift, columns=list("dcba")) for shift in (5, 7)]
    sets = [sp.Sequences(inputs=[frame], labels=[[2, 1, 0, 1]]) for frame in frames]
    start = sp.CRF(transition_inputs=["c", "a"])
    models = [sp.fit_gradient(start, data, progress=False).model for data in sets]
    stacked = jax.tree.map(lambda *values: jnp.stack(values), *models)
    log_prob = jax.vmap(lambda model, x: model.log_prob(inputs=x, labels=[2, 1, 0, 1]), (0, None))
    found = jax.jit(log_prob)(stacked, {name: x.to_numpy() for name, x in frames[0].items()})
    np.testing.assert_allclose(found, [x.log_likelihood(sets[0]) for x in models], atol=1e-4)


def test_sparse_features_have_a_gradient_and_a_hessian():
    """With one step and no other weights, a CRF is a logistic regression."""
    data = sp.Sequences(inputs=[["a"], ["a"], ["b"]], labels=[[0], [1], [1]])

    def log_prob(w):
        return sp.CRF(2, weight={"a": {1: w[0]}, "b": {1: w[1]}}).log_prob(data)

    w, counts = np.array([0.5, -1.0]), np.array([2, 1])
    p = 1 / (1 + np.exp(-w))
    grad, hessian = jax.jit(lambda w: (jax.grad(log_prob)(w), jax.hessian(log_prob)(w)))(w)
    np.testing.assert_allclose(grad, 1 - counts * p, atol=1e-5)
    np.testing.assert_allclose(hessian, -np.diag(counts * p * (1 - p)), atol=1e-5)


def test_the_vector_leaves_out_what_a_scheme_forbids():
    scorer = eqx.nn.Embedding(5, 3, key=jax.random.key(0))
    vector, _ = sp.CRF(["B-X", "I-X", "O"], allowed="BIO", scorer=scorer).unconstrained()
    assert vector.shape == (5 * 3 + 2 + 8 + 3,)  # I-X can neither come first nor follow O.


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sp.CRF(2, weight={"word:the": {0: 1.0}}), "sparse features by name.*Sequences"),
        (sp.CRF(2, weight=np.eye(2)), "array of 2 columns, got 4 columns"),
        (sp.CRF(2, scorer=eqx.nn.Identity()), "2 scores"),
        (sp.CRF(2), "no value for 'weight'"),
    ],
)
def test_arrays_that_a_tagger_cannot_read_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda x: model.chain(inputs=x), X)
