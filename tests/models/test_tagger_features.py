"""Which features a tagger keeps, how it packs them, and the token ids that it refuses."""

import pickle

import equinox as eqx
import jax
import numpy as np
import pytest
import sklearn_crfsuite
from scipy.sparse import csr_array
from scipy.special import softmax

import seqppl as sp
from seqppl.data._packing import Layout
from seqppl.models.tagging._feature_table import packed
from seqppl.models.tagging._tile_tables import tile_tables

KEY = jax.random.key(0)
TEXTS = ["ab"] * 4 + ["ba", "ccc", "ac"]
SIZES = {"a": 0.3, "b": 2.5, "c": -1.0}


@pytest.mark.parametrize("min_freq", [0.5, 2])
@pytest.mark.parametrize("option", ["all_possible_states", "all_possible_transitions", None])
def test_min_freq_keeps_the_weights_that_crfsuite_keeps(option, min_freq, monkeypatch):
    X = [[{"letter": c, "size": SIZES[c]} for c in text] for text in TEXTS]
    y = [list(text.upper()) for text in TEXTS]
    settings = {"c2": 0.1, "min_freq": min_freq} | ({option: True} if option else {})
    peer = sklearn_crfsuite.CRF(**settings).fit(X, y)

    def unfitted(model, data, fixed, **_):
        """Each weight that a fit would be free to move is set to 1."""
        model = model.adapted_to(data)
        model.weight[:], model.transition[:] = 1, ~fixed["transition"]
        return sp.Fit(model, 0, 0, np.zeros(1), "converged", 0, 0)

    monkeypatch.setattr("seqppl.estimators._taggers.fit_gradient", unfitted)
    ours = sp.estimators.CRF(**settings).fit(X, y)
    assert ours.state_features_.keys() == peer.state_features_.keys()
    assert ours.transition_features_.keys() == peer.transition_features_.keys()


@pytest.mark.parametrize("family", [sp.CRF, sp.MEMM])
def test_a_dropped_word_is_in_no_saved_or_pickled_model(family, tmp_path):
    words = [["the", word] for word in ("dog", "dog", "patient-17")]
    data = sp.Sequences(inputs=words, labels=[["D", "N"]] * 3)
    model = family(min_count=2, transition_inputs=True).adapted_to(data)
    sp.save(model, tmp_path / "model.seqppl")
    for raw in (pickle.dumps(model), (tmp_path / "model.seqppl").read_bytes()):
        assert b"dog" in raw and b"patient-17" not in raw
    assert model.axis_names()["feature_and_state"] == ("dog, N", "the, D")
    assert model.axis_names()["feature_and_move"] == ("dog, D, N",)


def test_one_crowded_step_does_not_pad_the_others():
    rng, steps, features = np.random.default_rng(0), 128, 20_000
    rows, columns = np.r_[:steps, [5] * features], np.r_[:steps, :features]
    x = csr_array((rng.normal(size=len(rows)), (rows, columns)))
    weight = (
        rng.normal(size=(features, 2)) * np.where(np.arange(features) < steps, 0.3, 0.01)[:, None]
    )
    model, data = sp.CRF(2, weight=weight), sp.Sequences(inputs=[x])
    np.testing.assert_allclose(model.infer(data).marginals()[0], softmax(x @ weight, 1), atol=1e-5)
    held = sum(leaf.size for leaf in jax.tree.leaves(model.batches(data, False)))
    assert held < 10 * x.nnz


@pytest.mark.parametrize(("axes", "indicators"), [(1, True), (2, False)])
def test_the_tables_of_tiles_multiply_as_scipy_does(axes, indicators):
    """Two features are dense, a few frequent and most rare. One step has too many for the slots."""
    rng, layout, features, states = np.random.default_rng(0), Layout(np.full(32, 16)), 4000, 3
    rows = np.r_[np.arange(layout.size).repeat(4), [5] * (features - 2)]
    columns = np.r_[2 + rng.zipf(1.2, 4 * layout.size) % (features - 2), 2:features]
    sparse = csr_array((rng.normal(size=len(rows)), (rows, columns)))
    sparse.data = np.ones(sparse.nnz) if indicators else sparse.data
    dense, exists = (
        rng.normal(size=(layout.size, 2)),
        rng.random((features, *[states] * axes)) < 0.5,
    )
    exists[:2] = True
    weight = rng.normal(size=exists.shape) * exists
    change = rng.normal(size=(layout.size, *exists.shape[1:]))

    whole, table = jax.device_get(packed(dense, sparse, np.argwhere(exists).T, layout, states))
    halves = slice(layout.width // 2), slice(layout.width // 2, None)
    parts = [jax.tree.map(lambda x, lanes=lanes: x[..., lanes], whole) for lanes in halves]
    scores, grad = [], 0
    for lanes, (part, own) in zip(halves, tile_tables(table, parts), strict=True):
        assert own.terms and own.overflow
        found = scores_and_gradient(own, part, weight[exists], layout.pack(change, 0)[..., lanes])
        scores, grad = [*scores, found[0]], grad + found[1]

    x = np.hstack([dense, sparse.toarray()[:, 2:]])
    scores = layout.unpack(np.concatenate(scores, -1))
    np.testing.assert_allclose(scores, np.tensordot(x, weight, 1), atol=1e-3)
    np.testing.assert_allclose(grad, np.tensordot(x.T, change, 1)[exists], atol=1e-4)


@jax.jit
def scores_and_gradient(table, features, weight, change):
    scores, back = jax.vjp(lambda weight: table.scores(weight, features), weight)
    return scores, *back(change)


@pytest.mark.parametrize("size", [4096, 4097])
def test_a_long_list_of_features_is_read_to_its_end(size):
    steps = [[f"word {i % 1000}"] for i in range(size)]
    assert sp.Sequences(inputs=[steps]).inputs == [[{word: 1} for (word,) in steps]]


def test_plain_lists_are_tagged_as_sequences_are_and_as_strictly():
    """Lists take a shorter way. Some steps here are empty, or hold unknown or repeated names."""
    rng = np.random.default_rng(0)
    weight = {f"f{i}": dict(enumerate(rng.normal(size=2))) for i in range(40)}
    steps = [[f"f{i}" for i in rng.integers(50, size=rng.integers(4))] for _ in range(600)]
    model, lists = sp.CRF(2, weight=weight), [steps[:100], [], steps[100:]]
    scores = [[sum(weight[f][k] for f in x if f in weight) for k in (0, 1)] for x in steps]
    for data in (lists, sp.Sequences(inputs=lists)):
        marginals = model.infer(data).marginals()
        assert list(map(len, marginals)) == [100, 0, 500]
        np.testing.assert_allclose(np.concatenate(marginals), softmax(scores, 1), atol=1e-5)
    mix = "sequence 3 hold a mix of text"
    for bad, message in ((1.5, f"{mix} and numbers"), (None, "missing at sequence 3"), ([], mix)):
        with pytest.raises(ValueError, match=f"{message}.* step 1"):
            model.infer([*lists, [["f1"], ["f2", bad]]])
    with pytest.warns(UserWarning, match="None of the data's features"):
        model.infer([[list("abcdefgh")]])


class Nested(eqx.Module):
    """Its ids start at 1, and come with a number that may be negative."""

    layers: eqx.nn.Sequential

    def __call__(self, x):
        return self.layers(x[0].astype(int) - 1) * x[1]


class Indexed(eqx.Module):
    """It reads a whole sequence, indexes an array of its own, and looks one step past the end."""

    table: jax.Array

    def __call__(self, ids, real):
        scores = self.table[ids]
        return scores + scores[np.arange(len(ids)) + 1]


EMBEDDING = eqx.nn.Embedding(5, 2, key=KEY)
NESTED = sp.CRF(2, scorer=Nested(eqx.nn.Sequential([EMBEDDING])))
INDEXED = sp.CRF(2, scorer=Indexed(EMBEDDING.weight), whole_sequence=True)


@pytest.mark.parametrize(
    ("model", "good", "bad", "message"),
    [
        (sp.CRF(2, scorer=EMBEDDING), 4, 5, "sequence 1, step 1: it looks up the id 5 .* 0 to 4"),
        (sp.CRF(2, scorer=EMBEDDING), 0, 2**32, "sequence 1, step 1 is too large"),
        (NESTED, [5, -0.5], [0, -0.5], "sequence 1, step 1: it looks up the id -1"),
        (INDEXED, 4, 7, "sequence 1: .*index 7 is out of bounds"),
    ],
)
def test_an_id_outside_the_embedding_is_refused(model, good, bad, message):
    model.infer([np.array([good]), np.array([good, good])])
    inputs = [np.array([good]), np.array([good, bad])]
    with pytest.raises(ValueError, match=message):
        model.infer(inputs).marginals()
    with pytest.raises(ValueError, match=message):
        sp.fit_gradient(model, sp.Sequences(inputs=inputs, labels=[[0], [0, 1]]))
