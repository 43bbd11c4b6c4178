"""Small random graphs, and their paths by plain recursion."""

import jax.numpy as jnp
import numpy as np

from seqppl import graphs as sg


def random_graph(seed, labels=("a", "b", None), nodes=5, arcs=11):
    """Acyclic, though not in the order of its numbers, with dead ends and several starts."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(nodes)
    pairs = [(0, 1), (1, nodes - 1)]
    pairs += [sorted(rng.choice(nodes, 2, replace=False)) for _ in range(arcs - 2)]
    rows = [(order[a], order[b], *rng.choice(labels, 2)) for a, b in pairs]
    rows += [(order[0], nodes, "a", "a"), (nodes, nodes, "a", "a")]
    start, final = order[[0, rng.integers(nodes)]], order[[-1, rng.integers(nodes)]]
    return sg.Graph(rows, jnp.asarray(rng.normal(size=len(rows))), start=start, final=final)


def paths(graph, longest=12):
    """As `sg.Path`s, in no order."""
    arcs, weights, found = graph.arcs, np.asarray(graph.weights, float), []

    def walk(node, taken):
        if node in graph.final:
            sides = (tuple(arcs[i][s] for i in taken if arcs[i][s] is not None) for s in (2, 3))
            found.append(sg.Path(*sides, weights[list(taken)].sum(), taken))
        for i, (source, target, *_) in enumerate(arcs):
            if source == node and len(taken) < longest:
                walk(target, (*taken, i))

    for node in graph.start:
        walk(node, ())
    return [path for path in found if path.score > -np.inf]


def posteriors(graph):
    found, total = np.zeros(len(graph)), sum(np.exp(path.score) for path in paths(graph))
    for path in paths(graph):
        found[list(path.arcs)] += np.exp(path.score) / total
    return found


def assert_same_paths(found, expected):
    """Of `(input, output, score, ...)`, in any order."""
    found, expected = (sorted(x[:3] for x in own) for own in (found, expected))
    assert [x[:2] for x in found] == [x[:2] for x in expected]
    np.testing.assert_allclose([x[2] for x in found], [x[2] for x in expected], atol=1e-5)
