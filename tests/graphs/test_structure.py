"""Builders and operations give the paths that their definitions say."""

from itertools import product

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from seqppl import graphs as sg
from tests.graphs.cases import assert_same_paths, paths, random_graph

seeds = pytest.mark.parametrize("seed", range(12))


def matches(a, b):
    return [(x, y) for x, y in product(paths(a), paths(b)) if x.output == y.input]


def words(graph, longest=12):
    return sorted("".join(path.output) for path in paths(graph, longest))


@seeds
def test_composition_has_each_matching_pair_once(seed):
    a, b = random_graph(seed), random_graph(seed + 100)
    expected = [(x.input, y.output, x.score + y.score) for x, y in matches(a, b)]
    assert_same_paths(paths(sg.compose(a, b)), expected)


def test_empty_labels_on_both_sides_are_counted_once():
    a = sg.Graph([(0, 1, "x", None), (1, 2, "y", None), (2, 3, "z", "m"), (3, 4, "w", None)])
    b = sg.Graph([(0, 1, None, "p"), (1, 2, None, "q"), (2, 3, "m", "r"), (3, 4, None, "s")])
    assert [x[:2] for x in paths(sg.compose(a, b))] == [(tuple("xyzw"), tuple("pqrs"))]


@pytest.mark.parametrize("seed", range(4))
def test_gradients_pass_through_every_operation(seed):
    a, b = random_graph(seed, ["a", None]), random_graph(seed + 100, ["a", None])

    def score(u, v):
        one, other = a.reweighted(u), b.reweighted(v)
        both = sg.concatenate(sg.project(sg.compose(one, other)), sg.union(one, one))
        return sg.forward_score(sg.compose(both, sg.closure(sg.string("a", v[:1]))))

    counts = []
    for (x, y), z in product(matches(a, b), paths(a)):
        own = np.bincount([*x.arcs, *z.arcs, *(len(a) + i for i in y.arcs)], None, len(a) + len(b))
        own[len(a)] += len(y.output + z.output)
        counts += [own, own]
    scores = np.array(counts) @ np.append(a.weights, b.weights)
    value, gradient = jax.value_and_grad(score, (0, 1))(a.weights, b.weights)
    assert_allclose(value, np.logaddexp.reduce(scores), rtol=1e-5)
    assert_allclose(np.concatenate(gradient), softmax(scores) @ counts, atol=1e-4)


@seeds
def test_union_concatenation_and_projection(seed):
    a, b = random_graph(seed), random_graph(seed + 100, arcs=5)
    assert_same_paths(paths(sg.union(a, b, a)), 2 * paths(a) + paths(b))
    joined = [[p + q for p, q in zip(x, y, strict=True)] for x, y in product(paths(a), paths(b))]
    assert_same_paths(paths(sg.concatenate(a, b)), map(tuple, joined))
    assert_same_paths(
        paths(sg.project(a, "input")), [(x.input, x.input, x.score) for x in paths(a)]
    )


def test_a_closure_counts_each_way_to_split_a_string():
    pieces = sg.closure(sg.lexicon(["a", "aa"]))
    ways = sg.forward_score([sg.compose(sg.string("a" * n), pieces) for n in range(8)])
    assert_allclose(np.exp(ways), [1, 1, 2, 3, 5, 8, 13, 21], rtol=1e-5)


def test_a_composition_may_have_cycles_and_wide_nodes(monkeypatch):
    monkeypatch.setattr(sg._compose, "_AT_ONCE", 3)
    even, thirds = (
        sg.automaton("ab", lambda n, x, m=m: (n + (x == "a")) % m, 0, lambda n: n == 0)
        for m in (2, 3)
    )
    found = words(sg.compose(sg.steps(np.zeros((7, 2)), "ab"), sg.compose(even, thirds)))
    assert found == ["".join(x) for x in product("ab", repeat=7) if x.count("a") % 6 == 0]


def test_a_lexicon_has_each_word_once():
    assert words(sg.lexicon(["to", "tea", "", "t", "to"])) == ["", "t", "tea", "to"]
    weighted = sg.lexicon({"to": jnp.array(1.0), "t": 2})
    assert {x.output: x.score for x in paths(weighted)} == {("t", "o"): 1, ("t",): 2}


def test_a_lattice_has_every_segmentation():
    found = sorted(tuple(b - a for a, b in x.input) for x in paths(sg.lattice(9, 2, 4)))
    every = [x for n in range(5) for x in product([2, 3, 4], repeat=n) if sum(x) == 9]
    assert found == sorted(every)


def test_labels_from_arrays_equal_those_typed():
    both = sg.compose(sg.string(jnp.array([1, 0])), sg.string(np.array([1, 0])), sg.string([1, 0]))
    assert both.to_frame()["output"].tolist() == [1, 0]


def test_a_graph_draws_itself_and_its_labels_stay_text():
    graph = sg.closure(sg.Graph([(0, 1, "$\\x$", None), (1, 1, "b")], [0.5, 0]))
    assert graph._repr_png_().startswith(b"\x89PNG") and not plt.get_fignums()
    assert r"\$\x\$:ε / 0.5" in [text.get_text() for text in graph.plot().texts]
    plt.close()
    assert sg.string("a" * 100)._repr_png_() is None
    assert sg.compose(sg.string("a"), sg.string("b"))._repr_png_() is None


WIDE = sg.steps(np.zeros((30, 30)), "a" * 30)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sg.compose(WIDE, WIDE, max_arcs=20_000), "over 20,000 arcs"),
        (lambda: sg.compose(WIDE, "a"), "Expected a Graph"),
        (lambda: sg.Graph([(0, 1)]), "Arc 0 must be"),
        (lambda: sg.Graph([(0, 1, "a", -0.5)]), "separate argument"),
        (lambda: jax.jit(sg.string)(jnp.arange(2)), "arguments of jit"),
        (lambda: sg.Graph([(0, -1, "a")]), "at least 0"),
        (lambda: sg.Graph([(0, 10**12, "a")]), "highest node"),
        (lambda: sg.Graph([(0, 1, np.nan)]), "empty label is None"),
        (lambda: sg.Graph([(0, 1, ["a"])]), "hashable"),
        (lambda: sg.string("ab", [1, 2, 3]), r"shape \(2,\)"),
        (lambda: sg.steps(np.zeros((2, 3)), "ab"), "2 labels for 3"),
        (lambda: sg.lexicon("word"), "list of words"),
        (lambda: sg.lexicon(["a", "a"], [1, 2]), "twice"),
        (lambda: sg.lattice(10**6), "limit"),
        (lambda: sg.automaton("a", lambda n, _: n + 1, 0, bool, max_states=9), "over 9 states"),
        (lambda: sg.string("a" * 100).plot(), "too large"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
