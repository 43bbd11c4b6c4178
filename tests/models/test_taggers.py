"""CRFs and MEMMs with given weights, against every path written out."""

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import log_softmax, logsumexp

import seqppl as sp
from tests.enumeration import Paths

FAMILIES = pytest.mark.parametrize("family", [sp.CRF, sp.MEMM])
LENGTHS = [4, 1, 3, 0, 2]


def random_weights(seed, states=3, inputs=4):
    rng = np.random.default_rng(seed)
    shapes = {"weight": (inputs, states), "transition": (states, states)}
    shapes |= {"initial": states, "final": states}
    return {name: rng.normal(size=shape) for name, shape in shapes.items()}


def random_inputs(seed, inputs=4):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(n, inputs)) * (rng.random((n, inputs)) < 0.6) for n in LENGTHS]


def enumerated(family, node, initial, transition, final):
    """`transition` is shared, or has an entry for each move."""
    if family is sp.CRF:
        return Paths.of(initial, node, transition, final)
    node = np.vstack([node[:-1], node[-1] + final])
    edge = log_softmax(transition + node[1:, None], axis=2)
    return Paths.of(log_softmax(initial + node[0]), np.zeros_like(node), edge)


def oracles(family, inputs, weight, **rest):
    return {i: enumerated(family, x @ weight, **rest) for i, x in enumerate(inputs) if len(x)}


def assert_matches(posterior, expected):
    marginals, best = posterior.marginals(), posterior.best_path()
    for i, paths in expected.items():
        np.testing.assert_allclose(marginals[i], paths.marginals(), atol=2e-5)
        assert [posterior.states.index(x) for x in best[i]] == paths.best().tolist()


@FAMILIES
@pytest.mark.parametrize("known", [1.0, 0.5])
def test_the_likelihood_sums_the_paths_that_agree_with_the_labels(family, known):
    weights, inputs, rng = random_weights(2), random_inputs(3), np.random.default_rng(4)
    labels = [np.where(rng.random(n) < known, rng.integers(3, size=n), np.nan) for n in LENGTHS]
    counts, total = rng.random(len(LENGTHS)) * 3, 0
    for i, paths in oracles(family, inputs, **weights).items():
        agree = ((paths.paths == labels[i]) | np.isnan(labels[i])).all(1)
        total += counts[i] * logsumexp(paths.log_probs[agree])
    data = sp.Sequences(inputs=inputs, labels=labels, weights=counts)
    assert family(3, **weights).log_likelihood(data) == pytest.approx(total, abs=1e-4)


def test_every_form_of_input_gives_the_same_posterior():
    weights, inputs, names = random_weights(7), random_inputs(8), list("abcd")
    expected = oracles(sp.CRF, inputs, **weights)
    assert_matches(sp.CRF(3, **weights).infer(list(map(csr_array, inputs))), expected)
    named = sp.CRF(3, **weights | {"weight": pd.DataFrame(weights["weight"], names)})
    dicts = [[{k: v for k, v in zip(names, row, strict=True) if v} for row in x] for x in inputs]
    assert_matches(named.infer(dicts), expected)
    assert_matches(
        named.infer([pd.DataFrame(x, columns=names).iloc[:, ::-1] for x in inputs]), expected
    )
    unseen = [[step | {"never seen": 5.0} for step in x] for x in dicts]
    assert_matches(named.infer(unseen), expected)
    bags = [[list(step) for step in x] for x in dicts]
    assert_matches(named.infer(bags), oracles(sp.CRF, [x != 0 for x in inputs], **weights))


@FAMILIES
@pytest.mark.parametrize(
    ("scheme", "tags", "pattern"),
    [
        ("BIO", ["B-X", "I-X", "B-Y", "I-Y", "O"], "(ab*|cd*|e)*"),
        ("BILOU", ["B-X", "I-X", "L-X", "U-X", "O"], "(ab*c|d|e)*"),
    ],
)
def test_a_scheme_allows_exactly_its_well_formed_paths(family, scheme, tags, pattern):
    model = family(tags, allowed=scheme, weight=np.zeros((1, 5)))
    paths, log_probs = model.infer([np.zeros((3, 1))]).top_k(125)[0]
    found = {
        "".join("abcde"[tags.index(x)] for x in path) for path in paths[np.isfinite(log_probs)]
    }
    every = pd.Series([a + b + c for a in "abcde" for b in "abcde" for c in "abcde"])
    assert found == set(every[every.str.fullmatch(pattern)])
    assert logsumexp(log_probs) == pytest.approx(0, abs=1e-5)


@FAMILIES
def test_inputs_drive_the_move_into_their_step(family):
    inputs, rng = random_inputs(11), np.random.default_rng(12)
    data = sp.Sequences(inputs=inputs, labels=[rng.integers(3, size=n) for n in LENGTHS])
    model = sp.fit_gradient(family(transition_inputs=[1, 2]), data, l2=0.1, progress=False).model
    node, edge = np.zeros((4, 3)), np.zeros((4, 3, 3))
    for feature, previous, state, weight in model.weights().itertuples(index=False):
        (node[feature] if pd.isna(previous) else edge[feature, int(previous)])[state] = weight
    assert np.flatnonzero(np.abs(edge).sum((1, 2))).tolist() == [1, 2]
    expected = {
        i: enumerated(
            family,
            x @ node,
            model.initial,
            model.transition + np.tensordot(x[1:], edge, 1),
            model.final,
        )
        for i, x in enumerate(inputs)
        if len(x)
    }
    assert_matches(model.infer(inputs), expected)


class Centred(eqx.Module):
    """A scorer that reads its whole sequence."""

    weight: jax.Array

    def __call__(self, inputs, real):
        mean = (inputs * real[:, None]).sum(0) / real.sum().clip(1)
        return (inputs - mean) @ self.weight


@FAMILIES
@pytest.mark.slow
def test_a_network_gives_the_scores(family):
    weights, inputs = random_weights(13), random_inputs(14)
    matrix, network = weights.pop("weight"), eqx.nn.MLP(4, 3, 5, 1, key=jax.random.key(0))
    nodes = [np.array([network(row) for row in x]).reshape(-1, 3) for x in inputs]
    posterior = family(3, scorer=network, **weights).infer(inputs)
    assert_matches(posterior, oracles(family, nodes, np.eye(3), **weights))
    centred = [x - x.sum(0) / max(len(x), 1) for x in inputs]
    whole = family(3, scorer=Centred(matrix), whole_sequence=True, **weights)
    assert_matches(whole.infer(inputs), oracles(family, centred, matrix, **weights))


@FAMILIES
def test_a_huge_feature_leaves_the_marginals_finite(family):
    weights, x = random_weights(15), random_inputs(16)[0]
    x[2, 1] = 1e4
    posterior = family(3, **weights).infer([x])
    np.testing.assert_allclose(posterior.marginals()[0].sum(1), 1, atol=1e-5)
    (expected,) = oracles(family, [x], **weights).values()
    np.testing.assert_allclose(posterior.marginals()[0], expected.marginals(), atol=2e-3)


def test_simulated_labels_follow_the_posterior():
    weights, x = random_weights(17), random_inputs(18)[2]
    labels = sp.CRF(3, **weights).simulate([x] * 3000).labels
    oracles(sp.CRF, [x], **weights)[0].assert_sampled(np.array(labels))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sp.CRF().infer([["a"]]), "Fit it first"),
        (lambda: sp.CRF(weight=np.zeros((2, 2))), "give the states"),
        (lambda: sp.CRF(3, weight=np.zeros((2, 2))), r"shape \(inputs, 3\)"),
        (lambda: sp.CRF(["NOUN", "VERB"], allowed="BIO"), "not a BIO tag"),
        (lambda: sp.CRF(allowed=np.ones((2, 2), bool)), "needs the states"),
        (lambda: sp.CRF(scorer=np.tanh), "Equinox"),
        (lambda: sp.CRF(2, weight=np.eye(2)).infer([np.ones((4, 3))]), "2 columns.*3 columns"),
        (lambda: sp.CRF(2, weight=np.eye(2)).infer([["a"]]), "named features"),
        (lambda: sp.CRF(2, weight=np.eye(2)).infer(sp.Sequences([[1.0]])), "needs inputs"),
        (lambda: sp.CRF(2, scorer=eqx.nn.Identity()).infer([np.ones((4, 3))]), "2 scores"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
