"""Blocks of time side by side, against one step after another in float64."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from seqppl.chain import _blocked
from seqppl.emissions import Categorical, Gaussian
from tests.enumeration import log, plain_forward_backward
from tests.marks import slow

STICKY = 0.9 * np.eye(3) + 0.1 / 3
EDGES = {
    "dense": STICKY,
    "left to right": np.array([[0.999, 0.001, 0], [0, 0.999, 0.001], [0, 0, 1]]),
    "a cycle that never forgets": np.roll(np.eye(3), 1, 1),
    "a ring": 0.7 * np.eye(3) + 0.3 * np.roll(np.eye(3), 1, 1),
}


def best_score(start, node, edge):
    delta = start + node[0]
    for t in range(1, len(node)):
        delta = (delta[:, None] + edge).max(0) + node[t]
    return delta.max()


def score(start, node, edge, path):
    return start[path[0]] + node[np.arange(len(node)), path].sum() + edge[path[:-1], path[1:]].sum()


@pytest.mark.parametrize("length", [101, slow(33_000)])
@pytest.mark.parametrize("name", EDGES)
def test_a_chain_in_blocks_is_exact(name, length):
    """The long chains' blocks are summarised from their ends, which weak evidence draws out."""
    rng = np.random.default_rng(0)
    node = (
        rng.normal(size=(length, 3)) * np.where(np.arange(length) < length // 2, 3, 0.05)[:, None]
    )
    node[rng.integers(length, size=5), 0] = -np.inf if name in ("dense", "a ring") else -60
    start, edge = log([0.6, 0.4, 0]), log(EDGES[name])
    log_z, marginals = plain_forward_backward(start, node, edge)
    with sp.execution(scan="blocked"):
        chain = sp.Chain(start, node, edge)
        assert_allclose(chain.log_normalizer(), log_z, rtol=3e-6, atol=1e-3)
        assert_allclose(chain.marginals(), marginals, atol=3e-4)
        assert not np.asarray(chain.marginals())[0, 2]
        found = score(start, node, edge, np.asarray(chain.best_path()))
    assert found == pytest.approx(best_score(start, node, edge), abs=2e-3)


def test_a_lost_state_returns_across_blocks():
    node = np.repeat([[-5.0, 0], [0, -5]], [30, 60], axis=0)
    with sp.execution(scan="blocked"):
        chain = sp.Chain(log([1, 0]), node, log([[0.9, 0.1], [0, 1]]))
        assert chain.log_normalizer() == pytest.approx(-159.376, abs=1e-3)


def test_tied_paths_are_not_spliced():
    """Two paths alternate in step. Parts of both would make a forbidden move."""
    with sp.execution(scan="blocked"):
        path = sp.Chain(np.zeros(2), np.zeros((99, 2)), log(1 - np.eye(2))).best_path()
    assert (np.diff(path) != 0).all()


@pytest.mark.slow
def test_varying_edges_padding_and_second_derivatives():
    rng = np.random.default_rng(1)
    node, edge = rng.normal(size=(21, 2)), rng.normal(size=(20, 2, 2))
    edge[7, 0] = -np.inf

    def results():
        def log_z(node):
            return sp.Chain(np.zeros(2), node, edge, np.array([0.0, 1]), 18).log_normalizer()

        chain = sp.Chain(np.zeros(2), node, edge, np.array([0.0, 1]), 18)
        return chain.pair_marginals(), chain.best_path(), jax.jit(jax.hessian(log_z))(node)

    with sp.execution(scan="blocked"):
        blocked = results()
    for found, expected in zip(blocked, results(), strict=True):
        assert_allclose(found, expected, atol=1e-5)


def test_an_impossible_sequence_spoils_no_other():
    emission = Categorical([[0.5, 0.5, 0], [0, 0.5, 0.5]])
    model = sp.HMM(2, emission, initial=[1, 0], transition=[[0.9, 0.1], [0, 1]])
    rows = [[1] * 30 + [2] * 7, [1] * 9 + [2] + [1] * 19 + [0, 1], [0, 1, 1, 2] + [1] * 20]
    with sp.execution(scan="blocked"):
        with pytest.raises(ValueError, match="sequence 1, step 29"):
            model.infer(rows).best_path()
        others = model.log_likelihood(sp.Sequences(rows, weights=[1, 0, 1]))
    assert others == pytest.approx(model.log_likelihood(rows[::2]), abs=1e-4)


@pytest.mark.parametrize("name", ["dense", "left to right"])
@pytest.mark.slow
def test_long_sequences_in_linked_tiles(name):
    model = sp.HMM(3, Gaussian([0, 1, 3], 1), initial=[1, 0, 0], transition=EDGES[name])
    rows, results = model.simulate([190_000, 1, 700, 5000]).observations, []
    for scan in ("auto", "sequential"):
        with sp.execution(scan=scan):
            posterior, fit = model.infer(rows), sp.fit_em(model, rows, max_iter=2, tol=0)
            assert bool(posterior._mixture.chains.tiles) == (scan == "auto")
            queries = posterior.marginals, posterior.filtered, posterior.best_path
            results.append([np.concatenate(query()) for query in queries] + [fit])
    (marginals, filtered, path, fit), plain = results
    assert_allclose(marginals, plain[0], atol=1e-4)
    assert_allclose(filtered, plain[1], atol=1e-4)
    assert np.mean(path != plain[2]) < 1e-4
    assert_allclose(fit.history, plain[3].history, rtol=1e-6)
    assert_allclose(fit.model.transition, plain[3].model.transition, rtol=1e-3)
    assert_array_equal(fit.model.transition == 0, EDGES[name] == 0)


def test_the_choice_follows_shape_and_override():
    assert _blocked.block_length(10**6, 4, 1)
    assert not _blocked.block_length(200, 4, 1)
    assert not _blocked.block_length(10**6, 64, 1)
    with sp.execution(scan="sequential"):
        assert not _blocked.block_length(10**6, 4, 1)
    with pytest.raises(ValueError, match="scan of 500 states"), sp.execution(scan="blocked"):
        sp.Chain(np.zeros(500), np.zeros((1000, 500)), np.zeros((500, 500))).marginals()
    with pytest.raises(ValueError, match="scan must be one of"), sp.execution(scan="fast"):
        pass
