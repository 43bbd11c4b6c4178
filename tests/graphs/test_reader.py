"""Readers, on a toy script whose three signs are two, three and four steps wide."""

from itertools import product

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from benchmarks import corpora
from seqppl import graphs as sg
from tests.graphs.cases import assert_same_paths, paths

SIGNS = {"a": [1, -1], "b": [1, 1, -1], "c": [-1, 1, 1, 1]}
NO_REPEATS = sg.automaton("abc", lambda last, x: None if x == last else x, "", bool)
UPPER = sg.Grammar(sg.Graph([(0, 0, x, x.upper()) for x in "abc"]))


def written(count, seed, noise=0.2):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("abc"), rng.integers(1, 4))) for _ in range(count)]
    clean = [np.concatenate([SIGNS[x] for x in word]) for word in words]
    return [x + rng.normal(0, noise, len(x)) for x in clean], words


def recognizer(seed=0, **settings):
    network = eqx.nn.MLP(4, 3, 16, 1, key=jax.random.key(seed))
    return sg.Recognizer(network, "abc", 4, **settings)


def reader(*more, seed=0, **settings):
    return sg.Reader(sg.Segmenter(2, 4), recognizer(seed, **settings), *more)


def wrong(answers, words):
    return np.mean(np.array(answers.text) != words)


@pytest.fixture(scope="module")
def trained():
    return sg.train(reader(), *written(64, 0), optimizer=optax.adam(0.03), epochs=40).model


def test_a_reader_scores_each_segmentation_and_labelling_by_its_network():
    x, model, expected = np.arange(7.0), reader(sg.Grammar(NO_REPEATS)), []
    for sizes in (s for n in (2, 3) for s in product([2, 3, 4], repeat=n) if sum(s) == 7):
        pieces = np.split(x, np.cumsum(sizes)[:-1])
        windows = [np.pad(p, ((4 - len(p)) // 2, (5 - len(p)) // 2)) for p in pieces]
        scores = np.array([model.stages[1].network(window) for window in windows])
        for codes in product(range(3), repeat=len(sizes)):
            if np.diff(codes).all():
                word = tuple("abc"[i] for i in codes)
                expected.append((sizes, word, scores[range(len(sizes)), codes].sum()))
    found = [(tuple(s.stop - s.start for s in p.input), *p[1:3]) for p in paths(model(x))]
    assert_same_paths(found, expected)
    only = sg.Segmenter(1, 5, cuts=lambda x: [3])(x)
    assert [segment.data.tolist() for segment in sg.viterbi_path(only).input] == [
        [0, 1, 2],
        [3, 4, 5, 6],
    ]


def test_the_losses_equal_enumeration():
    graph = reader()(np.arange(7.0))
    every = [path.score for path in paths(graph)]
    right = [path.score for path in paths(graph) if path.output == ("a", "c")]
    expected = {
        "viterbi": -max(right),
        "discriminative_viterbi": max(every) - max(right),
        "discriminative_forward": np.logaddexp.reduce(every) - np.logaddexp.reduce(right),
    }
    for kind, value in expected.items():
        assert_allclose(sg.loss(graph, "ac", kind), value, atol=1e-5)
    each = np.exp(-sg.loss([graph] * 3, ["ac", "b" * 3, sg.lexicon(["ac", "bbb"])]))
    assert_allclose(each[0] + each[1], each[2], rtol=1e-5)


class Toll(eqx.Module):
    """A user's own transformer, which computes its weights itself."""

    root: jax.Array

    def __call__(self, graph):
        return graph.reweighted(-(self.root**2), add=True)


class Scale(eqx.Module):
    factor: jax.Array

    def __call__(self, x):
        return self.factor * jnp.array(x)


class Closing(eqx.Module):
    """Its network is a function that closes over its array."""

    matrix: jax.Array

    def __call__(self, graph):
        return sg.Recognizer(lambda window: self.matrix @ window, "abc", 4)(graph)


@pytest.mark.parametrize(
    ("kind", "stage"),
    [
        ("discriminative_forward", sg.Grammar(sg.closure(sg.lexicon(list("abc"))), learn=True)),
        ("discriminative_viterbi", sg.project),
        ("viterbi", Toll(jnp.array(0.5))),
        ("viterbi", Closing(jnp.eye(3, 4))),
    ],
)
@pytest.mark.slow
def test_a_step_of_training_follows_the_losss_gradient(kind, stage):
    model, (inputs, words) = reader(stage), written(5, 0)

    @eqx.filter_jit
    @eqx.filter_value_and_grad
    def mean_loss(model):
        return sg.loss([model(x) for x in inputs], words, kind).mean()

    value, slope = mean_loss(model)
    found = sg.train(model, inputs, words, loss=kind, optimizer=optax.sgd(1.0), epochs=1)
    assert_allclose(found.history, [value], rtol=1e-5)
    arrays = (jax.tree.leaves(eqx.filter(x, eqx.is_array)) for x in (model, found.model, slope))
    for before, after, change in zip(*arrays, strict=True):
        assert_allclose(np.subtract(before, after), change, atol=1e-5)
    assert np.abs(jax.tree.leaves(slope)[-1]).max() > 0.01


def test_a_learnt_grammar_keeps_what_it_forbids_under_weight_decay():
    grammar = sg.Grammar(sg.Graph([(0, 0, x) for x in "abc"], [0, 0, -np.inf]), learn=True)
    found = sg.train(reader(grammar), [SIGNS["a"]], ["a"], optimizer=optax.adamw(0.1), epochs=3)
    a, b, c = found.model.stages[2].graph.weights
    assert a > 0 > b > c == -np.inf


@pytest.mark.slow
def test_signs_are_learnt_without_their_boundaries(trained):
    inputs, words = written(100, 1)
    assert wrong(trained.read(inputs), words) <= 0.03 < 0.5 < wrong(reader().read(inputs), words)


def test_the_viterbi_loss_trains_a_normalised_recogniser():
    settings = {"loss": "viterbi", "optimizer": optax.adam(0.03), "epochs": 20}
    history = sg.train(reader(normalize=True), *written(64, 0), **settings).history
    assert 0 < history[-1] < history[0] / 5


@pytest.mark.slow
@pytest.mark.optimised
def test_real_digits_are_read_better_end_to_end_and_better_again_with_a_grammar():
    (inputs, words), (new, truth) = corpora.digit_strings(800, 150)
    mlp = eqx.nn.MLP(64, 10, 128, 2, key=jax.random.key(0))
    network, cut = eqx.nn.Sequential([eqx.nn.Lambda(jnp.ravel), mlp]), sg.Segmenter(3, 8)
    whole = sg.Segmenter(1, 8, cuts=lambda x: [])
    alone = sg.Reader(whole, sg.Recognizer(network, "0123456789", 8, normalize=True))
    images, digits = next(corpora.digits())
    alone = sg.Reader(cut, sg.train(alone, images, list(map(str, digits))).model.stages[1])
    joint = sg.Reader(cut, sg.Recognizer(network, "0123456789", 8))
    joint = sg.train(joint, inputs, words, batch_size=8).model
    models = alone, joint, sg.Reader(joint, sg.Grammar(corpora.CHECK_DIGIT))
    errors = [wrong(model.read(new, candidates=4), truth) for model in models]
    assert errors[0] > errors[1] + 0.05 > errors[2] + 0.1


def test_a_doubtful_reading_is_passed_to_a_person(trained, monkeypatch):
    inputs, words = written(100, 2, noise=0.7)
    answers = trained.read(inputs)
    costs = {"accept": {"right": 0, "wrong": 20}, "refer": {"right": 1, "wrong": 1}}
    actions = sp.decide(answers.posterior, sp.losses.CostMatrix(costs)).to_frame()["action"]
    accepted, right = actions == "accept", answers.to_frame()["text"] == words
    assert (accepted == (answers.probability > 0.95)).all()
    assert right[accepted].mean() > right[~accepted].mean() + 0.1
    monkeypatch.setattr(sg._reader, "_ARCS", 500)
    assert_allclose(trained.read(inputs).probability, answers.probability, atol=1e-5)


def test_a_cascade_gives_the_costly_readers_ranking_of_what_survives(trained):
    (inputs, words), cheap = written(30, 2), reader(seed=1)
    whole, alone = sg.Cascade(cheap, trained, beam=1e6).read(inputs), trained.read(inputs)
    assert whole.labels == alone.labels
    assert_allclose(whole.probability, alone.probability, atol=1e-5)
    forced = sg.Cascade(trained, cheap, k=1).read(inputs)
    assert forced.labels == [x.output for x in sg.viterbi_path(map(trained, inputs))]
    assert wrong(sg.Cascade(trained, trained, posterior=0.01).read(inputs), words) < 0.1


@pytest.mark.slow
def test_a_costly_reader_is_trained_on_the_survivors(trained):
    (inputs, words), (new, truth) = written(64, 0, noise=0.4), written(100, 1)
    cascade = sg.Cascade(trained, reader(seed=1), beam=25)
    better = cascade.train(inputs, words, optimizer=optax.adam(0.03), epochs=30).model
    assert wrong(better.read(new), truth) < 0.05 < 0.2 < wrong(cascade.read(new), truth)
    with pytest.warns(UserWarning, match="loses the right answer in 1 of 2"):
        sg.Cascade(trained, reader(), k=1).train([SIGNS["a"]] * 2, ["a", "b"], epochs=1)


def test_the_costly_network_sees_only_the_surviving_segments(trained):
    x = np.tile(SIGNS["a"] + SIGNS["c"], 20)
    whole, left = trained(x), trained(sg.prune(trained(x), k=1).reweighted(None))
    assert [len(x._arcs.weights.sources[0].rows) for x in (left, whole)] == [40, 348]


def test_a_costly_function_ranks_whole_answers(trained):
    def shortest(x, answers):
        assert len(set(answers)) == len(answers) == 12
        return [-50.0 * len(answer) for answer in answers]

    x = SIGNS["a"] * 2
    assert trained.read([x]).text == ["aa"]
    assert sg.Cascade(trained, shortest, k=12).read([x]).text[0] in "abc"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: reader().read([[1, 1], [1]]), "Input 1: .* cannot be cut"),
        (lambda: reader().read([[1, np.nan]]), "NaN"),
        (lambda: reader().read([]), "empty"),
        (lambda: reader(NO_REPEATS), r"Grammar\(graph\)"),
        (
            lambda: reader(sg.Grammar(sg.string("abc"))).read([[1, 1]]),
            "Input 0's graph has no path",
        ),
        (lambda: sg.Reader(sg.Segmenter(2, 5), recognizer())(np.ones(5)), "longer than the width"),
        (lambda: recognizer()(sg.string("a")), "Segmenter's graph"),
        (lambda: sg.Recognizer(jnp.sin, "abc", 4)(sg.Segmenter(2, 4)([1, 1])).weights, "each of 3"),
        (lambda: sg.train(reader(), [[1, 1]] * 2, ["a", "ab"]), "example 1, no path writes"),
        (lambda: sg.train(reader(), [[1, 1]], ["a", "b"]), "1 inputs, but 2 answers"),
        (lambda: sg.train(sg.Segmenter(1, 2), [[1]], ["a"]), "no float arrays"),
        (lambda: sg.train(reader(), *written(5, 0), optimizer=optax.sgd(1e30)), "learning rate"),
        (lambda: sg.Cascade(reader(), len, beam=1), "Give it k"),
        (lambda: sg.Cascade(reader(), lambda *_: 0, k=9).read([[1, 1]]), "each of 3 answers"),
        (lambda: sg.Cascade(reader(UPPER), reader(), k=1), "rewrites labels"),
        (lambda: sg.train(sg.Reader(Scale(jnp.ones(())), reader()), [[1, 1]], ["a"]), "front end"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
