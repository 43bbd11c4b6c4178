"""Scores, paths and pruning equal enumeration, `Chain` and optax's CTC."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import chisquare

import seqppl as sp
from seqppl import graphs as sg
from tests.graphs.cases import assert_same_paths, paths, posteriors, random_graph


@pytest.fixture(scope="module")
def graphs():
    """Some have arcs of weight -inf, or more arcs into one node than it has slots."""
    found = [random_graph(seed, nodes=3 + seed % 4, arcs=4 + seed) for seed in range(14)]
    found += [random_graph(20, nodes=3, arcs=120), sg.Graph([])]
    return found + [x.reweighted([0, 0, -np.inf] + [0] * (len(x) - 3), add=True) for x in found[:6]]


def ranked(graph):
    return sorted(paths(graph), key=lambda path: -path.score)


def test_scores_and_posteriors_equal_enumeration(graphs):
    scores = [[path.score for path in paths(graph)] for graph in graphs]
    assert_allclose(sg.forward_score(graphs), list(map(np.logaddexp.reduce, scores)), atol=1e-5)
    assert_allclose(sg.viterbi_score(graphs), list(map(max, scores)), atol=1e-5)
    for graph, found in zip(graphs, sg.arc_posteriors(graphs), strict=True):
        assert_allclose(found, posteriors(graph), atol=1e-5)
    assert_allclose(sg.forward_score(graphs[3]), np.logaddexp.reduce(scores[3]), atol=1e-5)


def test_gradients_equal_enumeration(graphs):
    def gradients(score):
        def total(weights):
            return score(map(sg.Graph.reweighted, graphs, weights)) @ np.arange(len(graphs))

        return enumerate(jax.jit(jax.grad(total))([graph.weights for graph in graphs]))

    for i, found in gradients(sg.forward_score):
        assert_allclose(found, i * posteriors(graphs[i]), atol=1e-4)
    for i, found in gradients(sg.viterbi_score):
        assert_allclose(found, i * np.isin(np.arange(len(found)), ranked(graphs[i])[0].arcs))


def test_the_hessian_is_the_arcs_covariance(graphs, x64):
    graph = graphs[-1]
    taken = np.array([np.isin(np.arange(len(graph)), path.arcs) for path in paths(graph)])
    chances = softmax([path.score for path in paths(graph)])
    hessian = jax.jit(jax.hessian(lambda w: sg.forward_score(graph.reweighted(w))))(graph.weights)
    assert_allclose(hessian, np.cov(taken.T, aweights=chances, ddof=0), atol=1e-12)
    jacobian = jax.jit(jax.jacrev(lambda w: sg.arc_posteriors(graph.reweighted(w))))(graph.weights)
    assert_allclose(jacobian, hessian, atol=1e-12)


def test_a_long_graphs_small_terms_are_not_lost():
    graph, expected = sg.steps(np.tile([28.0, 20.0], (1000, 1))), 1000 * np.log1p(np.exp(-8))
    assert_allclose(sg.loss(graph, [0] * 1000), expected, atol=0.002)
    assert_allclose(sg.read(graph).probability, np.exp(-expected), atol=0.002)


def test_a_long_graph_of_many_paths_keeps_six_digits():
    graph = sg.steps(np.full((20_000, 2), -1.4189 - np.log(2)))
    assert_allclose(sg.forward_score(graph), -28_378, rtol=1e-6)


@pytest.mark.parametrize("step", [[-np.inf, 0], [-np.inf, -np.inf]])
def test_under_jit_an_impossible_answer_has_no_gradient(step):
    loss = jax.jit(jax.value_and_grad(lambda x: sg.loss(sg.steps([x, x]), [0, 1])))
    value, gradient = loss(jnp.array(step))
    assert value == np.inf and not gradient.any()


@pytest.mark.parametrize("k", [1, 7, 60])
def test_the_best_paths_equal_enumeration(graphs, k):
    for graph, found in zip(graphs, sg.top_k(graphs, k), strict=True):
        assert [path.arcs for path in found] == [path.arcs for path in ranked(graph)[:k]]
        assert_same_paths(found, ranked(graph)[:k])
    assert sg.viterbi_path(graphs[5]).arcs == ranked(graphs[5])[0].arcs


def test_tied_paths_are_each_given_once():
    tied = sg.steps(np.zeros((3, 2)))
    assert len({path.output for path in sg.top_k(tied, 20)}) == len(sg.top_k(tied, 20)) == 8
    assert jax.grad(lambda w: sg.viterbi_score(tied.reweighted(w)))(tied.weights).sum() == 3


@pytest.mark.parametrize("count", [2, 4, 10, 29])
def test_of_many_equal_arcs_the_first_wins(count):
    tied = sg.steps(np.zeros((1, count)))
    assert [path.arcs for path in sg.top_k(tied, 20)] == [(i,) for i in range(min(count, 20))]


def test_only_nodes_with_the_same_arcs_out_are_merged():
    """Nodes 2 and 7 are alike. 3 has another fixed weight, and 4 has their entries exchanged."""
    arcs = [(0, 1, "a"), (1, 2, "b"), (0, 2, "c"), (0, 3, "d"), (0, 4, "e"), (5, 6, "f")]
    arcs += [(node, target, "x") for node in (7, 2, 3, 4) for target in (5, 6)] + [(0, 7, "g")]
    entries = np.array([0, 1, 2, 3, 4, 5, 6, 7, 6, 7, 6, 7, 7, 6, 8])
    values = jnp.asarray(np.random.default_rng(0).normal(size=9))

    def built(values):
        picked = sg.Graph([(0, 0, entry) for entry in range(9)], values)
        ends = [(a, b, label, entry) for (a, b, label), entry in zip(arcs, entries, strict=True)]
        return sg.compose(sg.Graph(ends, np.arange(15) == 10, final=6), picked)

    graph = built(values)
    assert len(graph._merged_layers.depth) == len(graph._layers.depth) - 1
    score, gradient = jax.value_and_grad(lambda x: sg.forward_score(built(x)))(values)
    assert_allclose(score, np.logaddexp.reduce([x.score for x in paths(graph)]), atol=1e-5)
    used = np.bincount([arc[3] for arc in graph.arcs], posteriors(graph))
    assert_allclose(gradient, used, atol=1e-5)


def test_a_huge_weight_on_every_path_leaves_the_posteriors_as_they_are():
    scores = np.random.default_rng(0).normal(size=(6, 4))
    graph = sg.concatenate(sg.string("a", [-1e30]), sg.steps(scores))
    assert_allclose(sg.arc_posteriors(graph)[1:25], softmax(scores, 1).ravel(), atol=1e-5)


def test_samples_turn_up_as_often_as_they_should(graphs):
    some = [graphs[2], graphs[5], graphs[-1]]
    for graph, drawn in zip(some, sg.sample(some, 3000), strict=True):
        counts, expected = Counter(path.arcs for path in drawn), Counter()
        for path in paths(graph):
            expected[path.arcs] += np.exp(path.score)
        chances = np.array([*expected.values()]) / expected.total()
        assert chisquare([counts[x] for x in expected], 3000 * chances).pvalue > 0.01
    assert sg.sample(some[1], 9, seed=1) == sg.sample(some[1], 9, seed=1) != sg.sample(some[1], 9)


def test_pruning_keeps_what_its_rule_says(graphs):
    rules = (sg.prune(graphs[:14], **x) for x in ({"beam": 1.5}, {"posterior": 0.2}, {"k": 3}))
    for graph, beam, likely, few in zip(graphs, *rules, strict=False):
        every = ranked(graph)
        near = {arc for x in every if x.score >= every[0].score - 1.5 for arc in x.arcs}
        assert_same_paths(paths(beam), [x for x in every if set(x.arcs) <= near])
        kept = {*np.flatnonzero(posteriors(graph) >= 0.2), *every[0].arcs}
        assert_same_paths(paths(likely), [x for x in every if set(x.arcs) <= kept])
        assert_same_paths(paths(few), every[:3])


def test_an_answers_probability_sums_its_paths(graphs):
    found = sg.read(graphs, candidates=200)
    for graph, labels, probability in zip(graphs, found.labels, found.probability, strict=True):
        chances = Counter()
        for path in paths(graph):
            chances[path.output] += np.exp(path.score)
        assert labels == chances.most_common(1)[0][0]
        assert_allclose(probability, chances[labels] / chances.total(), rtol=1e-4)
    assert found.exact[:14].all() and not sg.read(sg.steps(np.zeros((9, 2)))).exact


@pytest.mark.parametrize(
    ("edge", "stop", "length"), [((3, 3), False, None), ((5, 3, 3), True, 4), ((3, 3), True, 1)]
)
def test_a_chain_as_a_graph_equals_the_chain(edge, stop, length):
    rng = np.random.default_rng(0)
    parts = [rng.normal(size=shape) for shape in (3, (6, 3), edge, 3)]
    parts[2][..., 0, 1] = -np.inf

    def chain(start, node, edge, last):
        return sp.Chain(start, node, edge, last if stop else None, length)

    found = jax.value_and_grad(lambda x: sg.forward_score(sg.from_chain(chain(*x))))(parts)
    expected = jax.jit(jax.value_and_grad(lambda x: chain(*x).log_normalizer()))(parts)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), found, expected)
    best = [list(path.output) for path in sg.top_k(sg.from_chain(chain(*parts)), 3)]
    assert best == chain(*parts).top_k(3)[0][:, :length].tolist()


@pytest.mark.slow
def test_a_large_batch_equals_its_chains():
    rng = np.random.default_rng(0)
    parts = rng.normal(size=40), rng.normal(size=(30, 40)), rng.normal(size=(40, 40))
    chains = [sp.Chain(*parts, length=n) for n in (30, 7, 19)]
    graphs = [sg.from_chain(chain) for chain in chains]
    assert_allclose(sg.forward_score(graphs), [x.log_normalizer() for x in chains], rtol=1e-5)
    arrivals = np.bincount(graphs[0].to_frame()["target"], sg.arc_posteriors(graphs)[0])
    assert_allclose(arrivals[1:].reshape(30, 40), chains[0].marginals(), atol=1e-4)


def test_ctc_equals_optax():
    logits = jnp.asarray(np.random.default_rng(0).normal(size=(4, 12, 5)))
    targets, lengths = [[1, 1, 2, 4], [3], [], [2, 3, 3, 3, 1]], [12, 5, 3, 8]
    arcs = [(a, b, b, None if b in (0, a) else b) for a in range(5) for b in range(5)]
    collapse = sg.Graph(arcs, final=range(5))

    def ours(logits):
        frames = [sg.steps(x[:n]) for x, n in zip(logits, lengths, strict=True)]
        return sg.loss([sg.compose(x, collapse) for x in frames], targets)

    def theirs(logits):
        labels = np.array([x + [0] * (5 - len(x)) for x in targets])
        return optax.ctc_loss(logits, np.arange(12) >= np.c_[lengths], labels, labels == 0)

    assert_allclose(ours(logits), jax.jit(theirs)(logits), rtol=1e-5)
    found, expected = (jax.jit(jax.grad(lambda x, f=f: f(x).sum()))(logits) for f in (ours, theirs))
    assert_allclose(found, expected, atol=1e-5)


def test_graphs_of_other_shapes_compile_nothing(compilations):
    def use(seed):
        a, b = (random_graph(seed + i, nodes=4 + seed, arcs=9 + 2 * seed) for i in (0, 1))
        both = [a, b, *[sg.concatenate(a, b)] * seed]
        both = [x.reweighted(jax.device_put(np.asarray(x.weights))) for x in both]
        for query in (sg.forward_score, sg.viterbi_score, sg.arc_posteriors, sg.viterbi_path):
            query(both)
        sg.top_k(both, 5 + seed), sg.sample(both, 1 + seed), sg.prune(both, beam=seed)

    use(0)
    compilations.clear()
    use(1), use(3)
    assert not compilations


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sg.forward_score(sg.closure(sg.string("a"))), "graph has a cycle through node"),
        (lambda: sg.top_k(sg.Graph([(0, 5, 1), (5, 5, 1), (5, 7, 1)]), 2), "through node 5"),
        (lambda: sg.viterbi_path([sg.string("a"), sg.Graph([], final=1)]), "Graph 1 has no path"),
        (lambda: sg.sample(sg.compose(sg.string("1"), sg.string([1])), 1), "'1' is not 1"),
        (lambda: sg.arc_posteriors(sg.string("a", [-np.inf])), "no path without"),
        (lambda: sg.viterbi_path(sg.string("a", [-np.inf])), "no path without"),
        (lambda: sg.forward_score(sg.string("ab", [0, np.nan])), "nan on arc 1"),
        (lambda: sg.top_k(sg.string("a"), 10**9), "limit"),
        (lambda: sg.prune(sg.string("a"), beam=1, k=1), "one of"),
        (lambda: jax.jit(lambda w: sg.viterbi_path(sg.string("a", w)))(1.0), "under jit"),
    ],
)
def test_what_cannot_be_scored_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
