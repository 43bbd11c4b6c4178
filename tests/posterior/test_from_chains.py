"""Posteriors and decisions from a user's chains, against all paths written out."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import Poisson

import seqppl as sp
from seqppl.distributions import HiddenMarkov, LabelPath
from tests.enumeration import Paths, log
from tests.marks import thorough

K = 3


def ragged(seed, outlier=0.0):
    """Each sequence has its own zeros. One has edges by step, and padding that holds NaN."""
    rng = np.random.default_rng(seed)

    def parts(steps, by_step=False):
        edge = rng.normal(size=(steps - 1,) * by_step + (K, K)) + 2 * np.eye(K)
        edge[(rng.random(edge.shape) < 0.5) & (np.eye(K) == 0)] = -np.inf
        return [rng.normal(size=K), rng.normal(size=(steps, K)), edge]

    each = [parts(4), [*parts(6, True), rng.normal(size=K), 4], parts(1), parts(4), parts(4, True)]
    each[1][1][4:], each[1][2][3:] = np.nan, np.nan
    each[0][1][1, 0] += outlier
    return [sp.Chain(*x) for x in each], [Paths.of(*x) for x in each]


def stacked(chains):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *chains)


@pytest.mark.parametrize("outlier", [0, 300])
def test_each_sequence_keeps_its_own_start_edge_and_stop(outlier):
    chains, oracles = ragged(0, outlier)
    posterior = sp.Posterior.from_chains(chains, ["a", "b", "c"])
    for oracle, found, path in zip(
        oracles, posterior.marginals(), posterior.best_path(), strict=True
    ):
        assert_allclose(found, oracle.marginals(), atol=1e-5)
        assert path.tolist() == ["abc"[k] for k in oracle.best()]


@pytest.mark.slow
@pytest.mark.parametrize("draws", [1, thorough(2)])
def test_the_other_queries(draws):
    chains, oracles = zip(*map(ragged, range(draws)), strict=True)
    posterior = sp.Posterior.from_chains(list(map(stacked, zip(*chains, strict=True))))
    for i, oracle in enumerate(map(Paths.mixture, zip(*oracles, strict=True))):
        oracle.assert_sampled(posterior.sample(512)[i])
        paths, log_probs = posterior.top_k(2)[i]
        assert_allclose(log_probs, oracle.log_probs[oracle.index(paths)], atol=1e-4)
        first = np.column_stack([oracle.paths == 1, np.ones(len(oracle.paths))]).argmax(1)
        assert_allclose(posterior.change_time(1)[i], np.bincount(first, oracle.probs), atol=1e-5)


def squared(action, truth):
    return ((action - truth) ** 2).sum()


@pytest.mark.parametrize(
    "loss",
    [
        sp.losses.CostMatrix([[0, 9, 1], [1, 0, 9], [9, 1, 0]]),
        pytest.param(sp.losses.Pairwise(0, 9), marks=pytest.mark.slow),
        thorough(sp.losses.FScore(1)),
        thorough(sp.losses.Blend(0.5)),
        thorough(sp.losses.WholeSequence()),
        thorough(sp.losses.Hyphenation(1)),
        thorough(sp.losses.Custom(squared, samples=128)),
    ],
    ids=repr,
)
def test_a_decision_keeps_to_what_its_own_sequence_and_step_allow(loss):
    for seed in range(3):
        chains, oracles = ragged(seed)
        for oracle, action in zip(oracles, sp.decide(chains, loss).actions, strict=True):
            paths, chances = oracle.paths[oracle.probs > 0], oracle.probs[oracle.probs > 0]
            risks = {
                tuple(x): chances @ [loss(x, truth, range(K)) for truth in paths] for x in paths
            }
            assert risks[tuple(action)] <= min(risks.values()) + 1e-5


def test_memory_follows_the_data():
    rng = np.random.default_rng(0)
    chains = [
        sp.Chain(np.zeros(16), np.zeros((steps, 16)), rng.normal(size=(16, 16)))
        for steps in [4000] + [4] * 40
    ]
    packed = sp.Posterior.from_chains(chains)._mixture.chains
    assert sum(x.size for x in jax.tree.leaves((packed.model, packed.batch))) < 3 * 4160 * 16


START, EDGE = log([0.5, 0.5]), log([[0.8, 0.2], [0.3, 0.7]])
RATES = np.array([[1.0, 4.0], [2.0, 3.0]])
COUNTS = np.array([[0.0, 5, 2], [4, np.nan, 1]])


def hidden(rates):
    return HiddenMarkov(np.exp(START), np.exp(EDGE), Poisson(rates), 3)


def node_of(rates, counts):
    return np.nan_to_num(counts[:, None] * np.log(rates) - rates)


def test_draws_are_averaged_and_sequences_kept_apart():
    expected = [
        Paths.mixture([Paths.of(START, node_of(rates, y), EDGE) for rates in RATES]).marginals()
        for y in COUNTS
    ]
    nodes = np.array([[node_of(rates, y) for rates in RATES] for y in COUNTS])
    ways = [
        jax.vmap(jax.vmap(lambda node: sp.Chain(START, node, EDGE)))(nodes).unstack(),
        jax.jit(lambda: hidden(RATES[:, None]).posterior(COUNTS))(),
        jax.jit(jax.vmap(lambda rates: hidden(rates).posterior(COUNTS)))(RATES),
        jax.jit(jax.vmap(lambda y: hidden(RATES).posterior(y)))(COUNTS),
        LabelPath(START, nodes, EDGE).chains("sequences", "draws"),
    ]
    for given in ways:
        assert_allclose(sp.Posterior.from_chains(given).marginals(), expected, atol=1e-5)
    assert_allclose(sp.decide(ways[2], sp.losses.Hamming()).actions, np.argmax(expected, 2))


def test_an_axis_that_may_be_either_is_refused():
    nodes = np.array([node_of(rates, COUNTS[0]) for rates in RATES])
    repeated = jax.jit(lambda: hidden(RATES).posterior(COUNTS[[0, 0]]))()
    for paths in (LabelPath(START, nodes, EDGE), repeated):
        with pytest.raises(ValueError, match=r'sequences or over draws.*chains\("sequences"\)'):
            sp.decide(paths, sp.losses.Hamming())
    assert len(LabelPath(START, nodes, EDGE, length=np.array([2, 3])).chains()) == 2
    assert LabelPath(START, nodes[0], EDGE).chain().node.shape == (3, 2)


@pytest.mark.slow
@pytest.mark.parametrize("ages", [True, thorough(False)])
def test_substates_are_summed_out(ages):
    rng = np.random.default_rng(0)
    start, node, edge = (rng.normal(size=shape) for shape in (4, (4, 4), (4, 4)))
    if ages:
        start += log([1, 0, 1, 0])
        edge += log([[0, 1, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1], [1, 0, 0, 1]])
    inner, paths = Paths.of(start, node, edge), np.array([*itertools.product((0, 1), repeat=4)])
    chances = np.bincount((inner.paths // 2) @ [8, 4, 2, 1], inner.probs)
    decision = sp.decide(sp.Chain(start, node, edge, substates=2), sp.losses.WholeSequence())
    assert decision.actions[0].tolist() == paths[chances.argmax()].tolist()
    assert_allclose(decision.expected_cost, 1 - chances.max(), atol=1e-5)
    assert decision.exact == ages


def test_data_lends_its_labels():
    chain = sp.Chain(START, node_of(RATES[0], COUNTS[0]), EDGE)
    posterior = sp.Posterior.from_chains([chain], ["a", "b"], data=sp.Sequences(labels=[[*"abb"]]))
    assert sp.checks.calibration(posterior, "b").to_frame()["count"].sum() == 3
    with pytest.raises(ValueError, match="2 steps in data, and 3 in its chain"):
        sp.Posterior.from_chains(chain, data=[[1, 2]])


def test_bad_chains_are_refused():
    one = sp.Chain(START, np.zeros((3, 2)), EDGE)
    several = jax.vmap(lambda node, length: sp.Chain(START, node, EDGE, length=length))
    nodes = np.zeros((2, 3, 2))
    spoiled = np.where(np.arange(12).reshape(nodes.shape) == 9, np.nan, nodes)
    cases = {
        r"sequence 1: node\[1, 1, 1\] is nan": [one, several(spoiled, np.array([3, 3]))],
        "lengths differ.*unstack": several(nodes, np.array([2, 3])),
        "length must be from 0 to 3": several(nodes, np.array([4, 4])),
        "no axis of draws.*2 draws": [one, several(nodes, np.array([3, 3]))],
        r"got \(1, 1, 3, 2\).*unstack": stacked([stacked([one])]),
        "at least one sequence": [],
    }
    for message, chains in cases.items():
        with pytest.raises(ValueError, match=message):
            sp.Posterior.from_chains(chains)
    with pytest.raises(ValueError, match="2 states, but states has 3 names"):
        sp.Posterior.from_chains(one, ["a", "b", "c"])
    with pytest.raises(ValueError, match=r"inside jax\.vmap"):
        stacked([one]).marginals()
    with pytest.raises(TypeError, match="concrete"):
        jax.jit(sp.Posterior.from_chains)(one)
