"""The scans that are parallel in time, against one step after another in float64."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from tests.chain.test_blocked import EDGES, best_score, score
from tests.enumeration import log, plain_forward_backward

SHORT, LONG = 203, 2_100  # Only the long chains' blocks are summarised.
LENGTHS = [SHORT, pytest.param(LONG, marks=pytest.mark.slow)]
START = log([0.6, 0.4, 0])


@pytest.fixture(autouse=True)
def parallel():
    with sp.execution(scan="parallel"):
        yield


def evidence(length):
    """Strong in the first half and weak in the second, where the chain is slow to forget."""
    strength = np.where(np.arange(length) < length // 2, 3, 0.05)[:, None]
    return np.random.default_rng(0).normal(size=(length, 3)) * strength


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("name", EDGES)
def test_marginals_and_best_path_are_exact_whether_or_not_a_chain_forgets(name, length):
    node, edge = evidence(length), log(EDGES[name])
    chain, (log_z, marginals) = (
        sp.Chain(START, node, edge),
        plain_forward_backward(START, node, edge),
    )
    assert_allclose(chain.log_normalizer(), log_z, rtol=3e-6, atol=1e-4)
    assert_allclose(chain.marginals(), marginals, atol=3e-5)
    found = score(START, node, edge, np.asarray(chain.best_path()))
    assert found == pytest.approx(best_score(START, node, edge), abs=1e-3)


@pytest.mark.parametrize("length", LENGTHS)
def test_tied_paths_are_not_spliced(length):
    cycle = log(EDGES["a cycle that never forgets"])
    path = np.asarray(sp.Chain(np.zeros(3), np.zeros((length, 3)), cycle).best_path())
    assert_array_equal(path[1:], (path[:-1] + 1) % 3)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("name", ["dense", "left to right"])
def test_samples_are_possible_paths_with_the_right_marginals(name, length):
    node, edge = evidence(length) / 10, log(EDGES[name])
    paths = np.asarray(sp.Chain(START, node, edge).sample(jax.random.key(0), 400))
    assert np.isfinite(edge[paths[:, :-1], paths[:, 1:]]).all()
    marginals = plain_forward_backward(START, node, edge)[1]
    assert_allclose(np.eye(3)[paths].mean(0), marginals, atol=0.12)


@pytest.mark.parametrize("length", LENGTHS)
def test_change_times_follow_from_the_marginals_of_a_state_that_is_never_left(length):
    """Two sequences share a lane, so a block holds the end of one and the start of the next."""
    edge, means = EDGES["left to right"], np.array([0, 0.2, 0.4])
    model = sp.HMM(3, sp.emissions.Gaussian(means, 1), initial=np.exp(START), transition=edge)
    rng = np.random.default_rng(0)
    rows = [np.linspace(0, 0.5, n) + rng.normal(size=n) for n in (length, 37)]
    for y, found in zip(rows, model.infer(rows).change_time(2), strict=True):
        reached = plain_forward_backward(START, -((y[:, None] - means) ** 2) / 2, log(edge))[1][
            :, 2
        ]
        assert_allclose(np.cumsum(found), np.append(reached, 1), atol=1e-4)


@pytest.mark.parametrize("length", LENGTHS)
def test_an_impossible_sequence_is_named_and_spoils_no_other(length):
    emission = sp.emissions.Categorical([[0.5, 0.5, 0], [0, 0.5, 0.5]])
    model = sp.HMM(2, emission, initial=[1, 0], transition=[[0.9, 0.1], [0, 1]])
    rows = [[1] * length + [2] * 7, [1] * 9 + [2] + [1] * 19 + [0, 1], [0, 1, 1, 2] + [1] * 20]
    with pytest.raises(ValueError, match="sequence 1, step 29"):
        model.infer(rows).best_path()
    expected = 0
    for row in rows[::2]:
        node = log([[0.5, 0], [0.5, 0.5], [0, 0.5]])[row]
        expected += plain_forward_backward(log([1, 0]), node, log([[0.9, 0.1], [0, 1]]))[0]
    others = model.log_likelihood(sp.Sequences(rows, weights=[1, 0, 1]))
    assert others == pytest.approx(expected, rel=1e-5)
