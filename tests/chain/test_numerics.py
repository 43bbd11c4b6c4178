"""Float32 on long and harsh chains, and the guard that chooses between the two kernels."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from seqppl import Chain
from seqppl.chain import _rescaled
from tests.enumeration import Paths, log, plain_forward_backward


@jax.jit
def fast_kernel(chain):
    forward = _rescaled.forward(chain._lanes())
    return _rescaled.is_exact(forward), forward.log_scale.sum()


def test_a_state_that_underflows_can_still_win():
    node = np.array([[-5, 0]] * 30 + [[0, -5]] * 60)
    chain = Chain(log([1, 0]), node, log([[0.9, 0.1], [0, 1]]))
    assert_allclose(chain.log_normalizer(), -159.376, atol=1e-3)
    assert not fast_kernel(chain)[0]


def test_a_branch_that_underflows_from_both_ends_can_still_win():
    node = np.array([[0, -5]] * 30 + [[-5, 0]] * 70 + [[0, -5]] * 30)
    chain = Chain(np.zeros(2), node, log(np.eye(2)))
    assert_allclose(chain.log_normalizer(), -300, atol=1e-3)
    assert_allclose(chain.marginals()[:, 1], 1)


@pytest.mark.parametrize("states", [4, 7])
def test_the_guard_lets_no_wrong_answer_through(states):
    rng, square = np.random.default_rng(0), (states, states)
    passed = wrong = 0
    for _ in range(300):
        span, sharpness, zeros = rng.choice([5, 25, 45, 120]), rng.choice([1, 10, 60]), rng.random()
        edge = np.where(rng.random(square) < zeros - 0.4, -np.inf, -span * rng.random(square))
        np.fill_diagonal(edge, 0)
        node = sharpness * rng.normal(size=(6, states)).repeat(10, axis=0)
        log_z, marginals = plain_forward_backward(np.zeros(states), node, edge)
        chain = Chain(np.zeros(states), node, edge)
        assert_allclose(chain.log_normalizer(), log_z, rtol=2e-6, atol=2e-4)
        assert_allclose(chain.marginals(), marginals, atol=1e-3)
        exact, unguarded = fast_kernel(chain)
        passed += bool(exact)
        wrong += not abs(unguarded - log_z) < 0.1
    assert passed > 100 and wrong > 10


def test_forbidden_moves_keep_the_fast_kernel_when_the_data_obey_them():
    edge = log([[0.99, 0.01, 0], [0, 0.99, 0.01], [0, 0, 1]])
    node = -20 * (1 - np.eye(3)).repeat(200, axis=0)
    chain = Chain(log([1, 0, 0]), node, edge)
    assert fast_kernel(chain)[0]
    log_z, marginals = plain_forward_backward(log([1, 0, 0]), node, edge)
    assert_allclose(chain.log_normalizer(), log_z, rtol=1e-5)
    assert_allclose(chain.marginals(), marginals, atol=1e-6)


@pytest.mark.slow
def test_many_states_under_vmap_over_nodes_and_over_edges():
    rng = np.random.default_rng(0)
    nodes, edges = rng.normal(size=(3, 5, 8)), rng.normal(size=(2, 8, 8))

    def marginals(node, edge):
        return Chain(np.zeros(8), node, edge).marginals()

    found = jax.jit(jax.vmap(jax.vmap(marginals, (0, None)), (None, 0)))(nodes, edges)
    expected = [[plain_forward_backward(np.zeros(8), x, edge)[1] for x in nodes] for edge in edges]
    assert_allclose(found, expected, atol=1e-5)
    assert_allclose(jax.jit(jax.vmap(marginals))(nodes[:2], edges)[1], expected[1][1], atol=1e-5)


def test_vmap_still_runs_only_one_kernel():
    def log_z(node, edge):
        return Chain(np.zeros(2), node, edge).log_normalizer()

    program = str(jax.make_jaxpr(jax.vmap(log_z))(np.zeros((4, 3, 2)), np.zeros((4, 2, 2))))
    assert program.count("cond[") == 2  # Under a batched condition, both would become selects.


@pytest.mark.parametrize("stay", [0.9, 1.0])
@pytest.mark.slow
def test_a_million_steps_keep_six_digits(stay):
    edge = log([[stay, 1 - stay], [1 - stay, stay]])
    chain = Chain(log([0.5, 0.5]), np.full((1_000_000, 2), -1.4189), edge)
    log_z, grads = jax.value_and_grad(Chain.log_normalizer)(chain)
    assert_allclose(log_z, -1_418_900, rtol=1e-6)
    assert_allclose(grads.node, 0.5, rtol=1e-5)
    assert_allclose(grads.edge, np.exp(edge) * 999_999 / 2, rtol=1e-5)


def test_three_states_from_left_to_right_keep_their_zeros():
    start, edge = log([1, 0, 0]), log([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
    chain = Chain(start, np.zeros((3, 3)), edge)
    expected = np.array([[1, 0, 0], [0.5, 0.5, 0], [0.25, 0.5, 0.25]])
    assert_array_equal(np.asarray(chain.marginals()) == 0, expected == 0)
    grads = jax.grad(Chain.log_normalizer)(chain)
    assert_allclose(grads.node, expected, atol=1e-6)
    assert_allclose(grads.edge, [[0.75, 0.75, 0], [0, 0.25, 0.25], [0, 0, 0]], atol=1e-6)
    paths = np.vstack([chain.best_path(), chain.sample(jax.random.key(0), 200)])
    assert set(map(tuple, paths.tolist())) == {(0, 0, 0), (0, 0, 1), (0, 1, 1), (0, 1, 2)}


def test_viterbi_sees_small_differences_late_in_a_long_chain():
    path = np.random.default_rng(0).integers(2, size=200_000)
    chain = Chain(np.zeros(2), 0.01 * np.eye(2)[path] - 100, np.zeros((2, 2)))
    assert_array_equal(chain.best_path(), path)


def test_huge_scores_give_marginals_that_sum_to_one():
    rng = np.random.default_rng(0)
    parts = np.zeros(3), 1e4 * rng.normal(size=(5, 3)), 1e4 * rng.normal(size=(3, 3))
    assert_allclose(Chain(*parts).marginals(), Paths.of(*parts).marginals(), atol=1e-6)


def test_more_states_than_are_unrolled():
    rng = np.random.default_rng(0)
    parts = rng.normal(size=70), rng.normal(size=(2, 70)), rng.normal(size=(70, 70))
    assert_array_equal(Chain(*parts).best_path(), Paths.of(*parts).best())


def test_a_shared_edge_is_never_copied_per_step():
    steps, states = 1000, 50
    chain = Chain(np.zeros(states), np.zeros((steps, states)), np.zeros((states, states)))
    for query in [jax.grad(Chain.log_normalizer), Chain.entropy, Chain.best_path]:
        memory = jax.jit(query).lower(chain).compile().memory_analysis()
        assert memory.temp_size_in_bytes < steps * states * states  # a quarter of one such array
