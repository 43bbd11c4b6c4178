"""Sparse edges against enumeration, and against the same chain with its dense matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from seqppl.chain import _log_space, _paths, _patterns, _rescaled, _smoothing, _viterbi
from seqppl.chain._edges import dense
from seqppl.chain._lanes import Potentials, Steps, path_scores
from seqppl.chain._sparse import Pattern, Sparse
from tests.enumeration import Paths, plain_forward_backward
from tests.marks import slow, thorough


def pattern_of(allowed):
    """With its entries in no order."""
    return Pattern.of(*np.random.default_rng(0).permutation(np.argwhere(allowed)).T, len(allowed))


def ring(states):
    return np.eye(states, dtype=bool) | np.roll(np.eye(states, dtype=bool), 1, 1)


def with_hubs(states):
    """A ring in which state 1 is entered from all, 4 leads to all, and 6 and 3 are smaller hubs."""
    allowed = ring(states)
    allowed[:, 1] = allowed[4] = allowed[::4, 6] = allowed[3, ::4] = True
    allowed[:, 2] = allowed[7] = False
    return allowed


def steps_of(*lanes):
    """Each lane is a list of lengths, in which a negative one is padding."""
    first, last, real = [], [], []
    for lengths in lanes:
        runs = [np.arange(n) if n > 0 else np.zeros(-n, int) for n in lengths]
        first.append(np.concatenate([run == 0 for run in runs]))
        last.append(np.concatenate([run == run[-1] for run in runs]))
        real.append(np.repeat(np.array(lengths) > 0, np.abs(lengths)))
    return Steps(*(np.transpose(x) for x in (first, last, real)))


def random_chain(seed, pattern, steps, by_step, spread):
    rng, (length, width), entries = (
        np.random.default_rng(seed),
        steps.real.shape,
        len(pattern.source),
    )
    start, node, values = (
        np.where(rng.random(shape) < 0.05, -np.inf, spread * rng.normal(size=shape)).astype("f")
        for shape in [
            pattern.states,
            (length, pattern.states, width),
            (length, entries, width) if by_step else entries,
        ]
    )
    return Potentials(start, node, Sparse(values, pattern), None, steps)


@jax.jit
def basic_queries(chain, paths):
    lanes = chain.lanes()
    return (
        _smoothing.expectations(lanes),
        _viterbi.viterbi(lanes),
        _viterbi.k_best(lanes, 3)[0],
        _paths.entropies(lanes)[0],
        _paths.sample(_log_space.forward(lanes), jax.random.key(0), 3000),
        path_scores(lanes, paths),
        _rescaled.is_exact(_rescaled.forward(lanes)),
    )


@pytest.mark.parametrize("by_step", [False, slow(True)])
def test_queries_equal_enumeration(by_step):
    """Mild potentials stay on the rescaled kernel, and harsh ones need log space."""
    pattern, steps, kernels = pattern_of(with_hubs(12)), steps_of([3, 4], [1, 4, -2]), set()
    for seed, spread in enumerate([1, 1, 60, 60]):
        chain = random_chain(seed, pattern, steps, by_step, spread)
        paths = np.random.default_rng(seed).integers(12, size=(7, 50, 2))
        paths[:, :25] = (paths[:1, :25] + np.arange(7)[:, None, None]) % 12
        found = jax.device_get(basic_queries(chain, paths))
        expected, best, ranked, entropies, samples, scores, fast = found
        edge, counts = (
            dense(Sparse(x, pattern), int(by_step), fill)
            for x, fill in [(chain.edge.values, -np.inf), (expected.edge, 0)]
        )
        kernels.add(bool(fast))
        pairs = np.zeros((7, 12, 12, 2))
        for start, stop, b in [(0, 3, 0), (3, 7, 0), (0, 1, 1), (1, 5, 1)]:
            own, inner = slice(start, stop), slice(start + 1, stop)
            moves = edge[inner, ..., b] if by_step else edge
            truth = Paths.of(chain.start, chain.node[own, :, b], moves)
            assert_allclose(expected.log_scale[own, b].sum(), truth.log_z, rtol=1e-5, atol=1e-5)
            assert_allclose(expected.node[own, :, b], truth.marginals(), atol=3e-5)
            assert_allclose(entropies[own, b].sum(), truth.entropy(), atol=1e-4)
            assert_array_equal(best[own, b], truth.best())
            assert_array_equal(ranked[own, :, b].T, truth.paths[np.argsort(-truth.scores)[:3]])
            truth.assert_sampled(samples[own, :, b].T)
            given = truth.scores[truth.index(paths[own, :, b].T)]
            assert_allclose(scores[own, :, b].sum(0), given, rtol=1e-5, atol=1e-4)
            pairs[inner, ..., b] = truth.pair_marginals()
        assert_allclose(counts, pairs if by_step else pairs.sum((0, 3)), atol=1e-4)
    assert kernels == {True, False}


@jax.jit
def further_queries(chain):
    lanes, each = chain.lanes(), jnp.arange(len(chain.start))
    forward = _log_space.forward(lanes)
    return {
        "marginals": _smoothing.expectations(lanes)[:2],
        "filtered": _smoothing.filtered(lanes),
        "best": jnp.where(lanes.steps.real, _viterbi.viterbi(lanes), 0),
        "ranked": jnp.where(lanes.steps.real[:, None], _viterbi.k_best(lanes, 2)[0], 0),
        "samples": _paths.sample(_smoothing.log_forward(lanes), jax.random.key(0), 2),
        "cavities": _paths.cavities(lanes),
        "first visit": _paths.first_visit(lanes, each == 6),
        "segments": _patterns.segment_counts(lanes, each // 2, jnp.stack([each < 8] * 3), 4),
        "log scales": forward.log_scale,
    }


@pytest.mark.parametrize(
    ("scan", "by_step"),
    [slow("auto", False), thorough("blocked", True), thorough("parallel", False)],
)
def test_every_kind_of_table_equals_the_dense_matrix(scan, by_step):
    pattern = pattern_of(with_hubs(40))
    for tables in pattern.incoming, pattern.outgoing:
        assert [table.neighbour is None for table in tables] == [False, True, False]
    chain = random_chain(0, pattern, steps_of([70], [30, 35, -5]), by_step, 1)
    with sp.execution(scan=scan):
        found = further_queries(chain)
    expected = further_queries(chain._replace(edge=chain.edge.dense(int(by_step))))
    for name in expected:
        for x, y in zip(*map(jax.tree.leaves, (found[name], expected[name])), strict=True):
            assert_allclose(x, y, rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.mark.slow
def test_derivatives_under_vmap_equal_those_of_the_dense_matrix():
    chain = random_chain(1, pattern_of(with_hubs(12)), steps_of([4]), False, 1)

    @jax.jit
    def derivatives(values):
        def both(log_z):
            return jax.vmap(lambda x: (jax.grad(log_z)(x), jax.hessian(log_z)(x)))(values)

        def sparse(x):
            edge = Sparse(x, chain.edge.pattern)
            return _smoothing.log_normalizer(chain._replace(edge=edge).lanes())

        def plain(x):
            edge = Sparse(x, chain.edge.pattern).dense()
            return _smoothing.log_normalizer(chain._replace(edge=edge).lanes())

        return both(sparse), both(plain)

    for found, expected in zip(*derivatives(chain.edge.values * np.c_[[1, 50]]), strict=True):
        assert np.isfinite(found).all()
        assert_allclose(found, expected, atol=1e-5)


def test_a_long_chain_keeps_its_counts_and_a_lost_state_returns():
    """The second half favours state 0 so much that the best paths never leave it."""
    pattern = Pattern.of([0, 0, 1], [0, 1, 1], 2)
    edge, smooth = (
        Sparse(np.log([0.9, 0.1, 1], dtype="f"), pattern),
        jax.jit(_smoothing.expectations),
    )
    for evidence in 0.001, 5:
        node = np.repeat(np.array([[-evidence, 0], [0, -evidence]], "f"), [500, 800], axis=0)
        start = np.array([0, -np.inf], "f")
        found = smooth(Potentials(start, node[..., None], edge, None, steps_of([1300])).lanes())
        log_z, marginals = plain_forward_backward(start, node.astype(float), edge.dense())
        assert_allclose(np.sum(found.log_scale), log_z, rtol=1e-5, atol=1e-3)
        assert_allclose(found.node[..., 0], marginals, atol=1e-4)
        arrivals = np.bincount(pattern.target, found.edge)
        assert_allclose(arrivals, marginals[1:].sum(0), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("hubs", [0, 1, 30])
def test_the_tables_grow_with_the_entries(hubs):
    states, each = 20_000, np.arange(20_000)
    sources = [each, each, *(each[:: 2 + k] for k in range(hubs))]
    targets = [each, np.roll(each, 1), *(np.full(len(x), 7 * k) for k, x in enumerate(sources[2:]))]
    pairs = np.unique(np.column_stack([np.concatenate(sources), np.concatenate(targets)]), axis=0)
    pattern = Pattern.of(*pairs.T, states)
    for tables in pattern.incoming, pattern.outgoing:
        listed = np.concatenate([table.entry.ravel() for table in tables])
        assert_array_equal(np.sort(listed[listed < len(pairs)]), np.arange(len(pairs)))
        assert len(listed) <= 5 * len(pairs)


def test_no_query_makes_a_matrix():
    states = 1009
    chain = random_chain(0, pattern_of(with_hubs(states)), steps_of([5], [5]), False, 1)
    programs = further_queries.lower(chain), basic_queries.lower(chain, np.zeros((5, 1, 2), int))
    assert not any(f"{states}x{states}" in program.as_text() for program in programs)


def test_a_transition_is_listed_once():
    with pytest.raises(ValueError, match="only once"):
        Pattern.of([0, 0], [1, 1], 2)
