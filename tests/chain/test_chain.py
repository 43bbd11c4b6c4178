"""Every query of `Chain` against enumeration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from seqppl import Chain
from tests.enumeration import Paths, log
from tests.marks import slow

SHAPES = [(5, 3, False), (5, 3, True), (1, 3, False), (1, 2, True), (3, 1, False)]


def random_chains(steps, states, per_step, count=12):
    """Mild and harsh potentials, with zeros, and with rubbish in the padding."""
    rng = np.random.default_rng(steps * states + per_step)
    while count:
        spread, zeros = rng.choice([1, 1, 40]), rng.choice([0, 0.3])
        edge_shape = (steps - 1,) * per_step + (states, states)
        start, node, edge, stop = (
            np.where(rng.random(shape) < zeros, -np.inf, spread * rng.normal(size=shape))
            for shape in [states, (steps, states), edge_shape, states]
        )
        length, rubbish = rng.integers(1, steps + 1), rng.choice([0, 1e30, np.nan])
        node[length:] = rubbish
        if per_step:
            edge[length - 1 :] = rubbish
        with np.errstate(invalid="ignore"):
            truth = Paths.of(start, node, edge, stop, length)
        if truth.log_z > -np.inf:
            count -= 1
            yield Chain(start, node, edge, stop, length), truth, length


def padded(values, steps, fill=0):
    rest = [(0, 0)] * (values.ndim - 1)
    return np.pad(values, [(0, steps - len(values)), *rest], constant_values=fill)


@pytest.mark.parametrize("shape", SHAPES)
def test_queries_equal_enumeration(shape):
    steps = shape[0]
    for chain, truth, length in random_chains(*shape):
        assert_allclose(chain.log_normalizer(), truth.log_z, rtol=1e-5, atol=1e-5)
        assert_allclose(chain.marginals(), padded(truth.marginals(), steps), atol=3e-5)
        pairs = padded(truth.pair_marginals(), steps - 1)
        assert_allclose(chain.pair_marginals(), pairs, atol=3e-5)
        assert_allclose(chain.entropy(), truth.entropy(), atol=1e-4)
        assert_array_equal(chain.best_path(), padded(truth.best(), steps, -1))
        impossible = ~truth.hot[truth.scores > -np.inf].any(0)
        assert not np.asarray(chain.marginals())[:length][impossible].any()

        every = padded(truth.paths.T, steps, -1).T
        every = every[np.arange(243) % len(every)]
        expected = truth.log_probs[np.arange(243) % len(truth.paths)]
        assert_allclose(chain.log_prob(every), expected, rtol=1e-5, atol=1e-4)

        paths, log_probs = map(np.asarray, chain.top_k(7))
        order = np.argsort(-truth.log_probs)[: min(7, np.isfinite(truth.scores).sum())]
        assert_array_equal(paths, padded(every[order], 7, -1))
        assert_allclose(log_probs, padded(truth.log_probs[order], 7, -np.inf), rtol=1e-5, atol=1e-4)

        samples = np.asarray(chain.sample(jax.random.key(0), 4000))
        assert (samples[:, length:] == -1).all()
        truth.assert_sampled(samples[:, :length])


@pytest.mark.parametrize("shape", SHAPES[:3])
def test_messages_are_the_textbook_alpha_and_beta(shape):
    for chain, truth, length in random_chains(*shape):
        (alpha, up), (beta, down) = (
            map(np.asarray, m) for m in (chain.forward(), chain.backward())
        )
        for t in range(length):
            prefix = Paths.of(chain.start, chain.node, chain.edge, None, t + 1)
            assert_allclose(np.exp(alpha[t]), prefix.marginals()[-1], atol=3e-5)
            assert_allclose(up[: t + 1].sum(), prefix.log_z, rtol=1e-5, atol=1e-5)
            assert_allclose(logsumexp(beta[t]), 0, atol=1e-5)
            through = alpha[t] + up[: t + 1].sum() + beta[t] + down[t:].sum()
            assert_allclose(np.exp(through - truth.log_z), truth.marginals()[t], atol=2e-4)
        assert not up[length:].any() and not down[length:].any()


@jax.jit
def gradient(chain):
    return jax.grad(Chain.log_normalizer, allow_int=True)(chain)


@pytest.mark.parametrize("shape", SHAPES[:4])
def test_gradient_of_log_z_is_the_marginals(shape):
    steps, _, per_step = shape
    for chain, truth, _ in random_chains(*shape):
        grads, pairs = gradient(chain), padded(truth.pair_marginals(), steps - 1)
        assert_allclose(grads.node, padded(truth.marginals(), steps), atol=3e-5)
        assert_allclose(grads.edge, pairs if per_step else pairs.sum(0), atol=1e-4)
        assert_allclose(grads.start, truth.marginals()[0], atol=3e-5)
        assert_allclose(grads.stop, truth.marginals()[-1], atol=3e-5)


@pytest.mark.parametrize("shape", [SHAPES[0], slow(SHAPES[1])])
@pytest.mark.slow
def test_higher_derivatives_equal_enumeration(shape, x64):
    @jax.jit
    def derivatives(chain, path):
        def of(query):
            return lambda node: query(
                Chain(chain.start, node, chain.edge, chain.stop, chain.length)
            )

        return (
            jax.hessian(of(Chain.log_normalizer))(chain.node),
            jax.jacrev(of(Chain.marginals))(chain.node),
            jax.grad(of(Chain.entropy))(chain.node),
            jax.grad(of(lambda chain: chain.log_prob(path)))(chain.node),
        )

    for chain, truth, length in random_chains(*shape):
        hessian, jacobian, entropy, log_prob = derivatives(chain, chain.best_path())
        centred = np.pad(truth.hot - truth.marginals(), [(0, 0), (0, 5 - length), (0, 0)])
        covariance = np.einsum("n,nsi,ntj->sitj", truth.probs, centred, centred)
        assert_allclose(hessian, covariance, atol=1e-9)
        assert_allclose(jacobian, covariance, atol=1e-9)
        weights = -truth.probs * np.where(truth.probs > 0, truth.log_probs, 0)
        assert_allclose(entropy, np.einsum("n,ntk->tk", weights, centred), atol=1e-9)
        assert_allclose(log_prob, centred[truth.probs.argmax()], atol=1e-9)


def test_vmap_equals_one_at_a_time():
    chains = [chain for chain, _, _ in random_chains(5, 3, True)]

    def everything(chain):
        return (
            chain.log_normalizer(),
            gradient(chain).edge,
            chain.marginals(),
            chain.pair_marginals(),
            chain.best_path(),
            chain.top_k(7),
            chain.entropy(),
            chain.forward(),
            chain.backward(),
            chain.sample(jax.random.key(0), 3),
        )

    together = jax.jit(jax.vmap(everything))(jax.tree.map(lambda *x: jnp.stack(x), *chains))
    apart = jax.tree.map(lambda *x: np.stack(x), *map(everything, chains))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5, atol=3e-5), together, apart)


def test_start_is_the_distribution_at_the_first_observation():
    chain = Chain(log([0.9, 0.1]), log([[0.8, 0.3]]), log([[0, 1], [1, 0]]))
    assert_allclose(np.exp(chain.log_normalizer()), 0.75, rtol=1e-6)


def test_a_per_step_edge_moves_from_its_step_to_the_next():
    stay, switch = log(np.eye(2)), log(1 - np.eye(2))
    chain = Chain(log([1, 0]), np.zeros((4, 2)), np.stack([stay, switch, stay]))
    assert chain.best_path().tolist() == [0, 0, 1, 1]
    assert chain.sample(jax.random.key(0), 2).tolist() == [[0, 0, 1, 1]] * 2


@pytest.mark.parametrize("steps, length", [(0, None), (3, 0)])
def test_an_empty_chain_has_one_empty_path(steps, length):
    chain = Chain(np.zeros(2), np.ones((steps, 2)), np.zeros((2, 2)), length=length)
    assert chain.log_normalizer() == 0 and chain.entropy() == 0
    assert_array_equal(chain.marginals(), np.zeros((steps, 2)))
    assert chain.best_path().tolist() == [-1] * steps
    assert chain.top_k(2)[1].tolist() == [0, -np.inf]
    assert chain.sample(jax.random.key(0), 2).shape == (2, steps)


def test_an_impossible_chain_gives_no_nan_and_no_path():
    chain = Chain(log([1, 0]), log([[1, 1], [0, 1], [1, 1]]), log(np.eye(2)))
    assert chain.log_normalizer() == chain.log_prob([0, 0, 0]) == -np.inf
    assert not chain.marginals().any() and not gradient(chain).node.any()
    assert (chain.best_path() == -1).all() and (chain.top_k(2)[0] == -1).all()
    assert (chain.sample(jax.random.key(0), 2) == -1).all()


def test_a_path_outside_the_states_is_impossible():
    chain = Chain(np.zeros(2), np.zeros((2, 2)), np.zeros((2, 2)))
    assert chain.log_prob([[0, 2], [-1, 0]]).tolist() == [-np.inf, -np.inf]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"node": np.zeros(3)}, r"node must have shape \(steps, states\)"),
        ({"edge": np.zeros((3, 2, 2))}, r"edge must have shape \(2, 2\) or \(2, 2, 2\)"),
        ({"start": np.zeros(3)}, r"start must have shape \(2,\)"),
        ({"length": 4}, "length must be from 0 to 3"),
        ({"node": [[0, 0], [0, np.nan], [0, 0]]}, r"node\[1, 1\] is nan"),
    ],
)
def test_bad_potentials_are_named(change, message):
    good = {"start": np.zeros(2), "node": np.zeros((3, 2)), "edge": np.zeros((2, 2))}
    with pytest.raises(ValueError, match=message):
        Chain(**good | change)


@pytest.mark.slow
def test_the_hessian_of_mapped_chains_is_the_variance_of_their_scores():
    nodes, start, edge = np.random.default_rng(0).normal(size=(3, 3, 2)), np.zeros(2), np.eye(2)

    def log_z(scale):
        return jax.vmap(lambda x: Chain(start, scale * x, edge).log_normalizer())(nodes).sum()

    variance = 0
    for node in nodes:
        probs, scores = Paths.of(start, node, edge).probs, Paths.of(start, node, 0 * edge).scores
        variance += probs @ (scores - probs @ scores) ** 2
    assert jax.jit(jax.hessian(log_z))(1.0) == pytest.approx(variance, rel=1e-4)
