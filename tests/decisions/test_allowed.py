"""Decisions keep to the allowed starts, moves and ends, at the least cost among such paths."""

import functools

import numpy as np
import pytest

import seqppl as sp
from seqppl import losses
from seqppl.decisions import _f_score
from seqppl.emissions import Categorical, Gaussian
from tests.decisions import costs
from tests.enumeration import Paths, log
from tests.posteriors import expected, least, mixed, paths_of

LENGTHS = [5, 1, 0, *[5] * 10, *[4] * 10]
CYCLE = np.array([[1, 1, 0], [0, 0, 1], [1, 0, 1]])
TABLE = np.array([[0, 1, 4], [0.5, 0, 0.2], [6, 1, 0]])
TAGS = ["O", "B-X", "I-X"]


def readings():
    rng = np.random.default_rng(2)
    return [rng.normal(1, 0.8, n) for n in LENGTHS]


def cyclic(seed):
    moves = CYCLE * np.random.default_rng(seed).uniform(0.3, 1, (3, 3))
    moves /= moves.sum(1, keepdims=True)
    return sp.HMM(3, Gaussian([0, 1, 2], 1), initial=[0.6, 0, 0.4], transition=moves)


def hmm():
    model = cyclic(0)
    return model.infer(readings()), [paths_of(model, y) for y in readings() if len(y)]


def draws():
    models = [cyclic(seed) for seed in range(3)]
    oracles = [Paths.mixture([paths_of(x, y) for x in models]) for y in readings() if len(y)]
    return mixed(models, sp.Sequences(readings())), oracles


def hsmm():
    """Which states may follow depends on how long a visit has lasted."""
    lasts = np.array([[0, 0.5, 0.5], [0.6, 0.4, 0], [0.3, 0, 0.7]])
    jumps, initial = (1 - np.eye(3)) / 2, np.full(3, 1 / 3)
    model = sp.HSMM(
        3, Gaussian([0, 1, 2], 1), Categorical(lasts), initial=initial, transition=jumps
    )

    def oracle(y):
        free = Paths.of(log(initial), -((y[:, None] - np.arange(3)) ** 2) / 2, np.zeros((3, 3)))
        chances, beyond = [], np.pad(lasts, ((0, 0), (0, 2)))
        for path in free.paths:
            *over, last = np.split(path, np.flatnonzero(np.diff(path)) + 1)
            ended = np.prod([beyond[run[0], len(run) - 1] / 2 for run in over])
            chances.append(ended * beyond[last[0], len(last) - 1 :].sum())
        return Paths(free.paths, free.scores + log(chances), 3)

    return model.infer(readings()), [oracle(y) for y in readings() if len(y)]


def crf():
    """BILOU restricts the ends as well."""
    scores = [np.random.default_rng(i).normal(size=(n, 3)) for i, n in enumerate(LENGTHS)]
    model = sp.CRF(["O", "B-X", "L-X"], allowed="BILOU", weight=np.eye(3))
    start, edge, stop = map(log, ([1, 1, 0], [[1, 1, 0], [0, 0, 1], [1, 1, 0]], [1, 0, 1]))
    oracles = [Paths.of(start, x, edge, stop) for x in scores if len(x)]
    return model.infer(sp.Sequences(inputs=scores)), oracles


@functools.cache
def built(make):
    return make()


def switches(a, z):
    ours, true = np.diff(a) != 0, np.diff(z) != 0
    return 2 * (ours & ~true).sum(1) + 0.3 * (true & ~ours).sum(1) + (a != z).sum(1)


def wrong_steps(a, z):
    return (a != z).sum(-1)


HYPHENS = {"false_hyphen": 1, "missed": 2, "none_right": 1, "middle": 0.5}
LOSSES = {
    "Hamming": (losses.Hamming, wrong_steps),
    "CostMatrix": (functools.partial(losses.CostMatrix, TABLE), lambda a, z: TABLE[a, z].sum(1)),
    "Blend": (
        functools.partial(losses.Blend, 0.3),
        lambda a, z: 0.7 * (a != z).sum(1) + 0.3 * (a != z).any(1),
    ),
    "Pairwise": (functools.partial(losses.Pairwise, 2, 0.3), switches),
    "Hyphenation": (
        functools.partial(losses.Hyphenation, 1, **HYPHENS),
        costs.hyphenation(1, *HYPHENS.values()),
    ),
    "FScore": (functools.partial(losses.FScore, [1], beta=2), costs.f_score([1], 2, "steps")),
    "Custom": (functools.partial(losses.Custom, wrong_steps, samples=256), wrong_steps),
}
SEARCHED = [(draws, "Blend"), (hsmm, "Custom")]
QUICK = [(hmm, name) for name in LOSSES if name != "Custom"]
QUICK += [(draws, "Hamming"), (hsmm, "Hamming"), (hsmm, "Custom"), (crf, "Hamming")]


def decided(posterior, loss):
    decision = sp.decide(posterior, loss)
    paths = [np.array([posterior.states.index(x) for x in a]) for a in decision.actions if len(a)]
    return decision, paths, decision.expected_cost[np.array(LENGTHS) > 0]


def is_possible(oracle, path):
    return oracle.probs[oracle.index(path)] > 0


@pytest.mark.parametrize(
    ("make", "name"),
    [
        pytest.param(make, name, marks=() if (make, name) in QUICK else pytest.mark.thorough)
        for make in (hmm, draws, hsmm, crf)
        for name in LOSSES
        if name != "Custom" or make is hsmm
    ],
)
def test_the_action_is_the_cheapest_possible_path(make, name):
    (posterior, oracles), (loss, cost) = built(make), LOSSES[name]
    decision, paths, reported = decided(posterior, loss())
    assert decision.exact == ((make, name) not in SEARCHED)
    for oracle, path, price in zip(oracles, paths, reported, strict=True):
        assert is_possible(oracle, path)
        best = least(oracle, cost, oracle.paths[oracle.probs > 0])
        assert expected(oracle, cost, path) == pytest.approx(best, abs=1e-4)
        assert name == "Custom" or price == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "Custom"])
def test_only_allowed_can_be_turned_off(name):
    (posterior, oracles), (loss, cost) = built(hmm), LOSSES[name]
    _, paths, reported = decided(posterior, loss(only_allowed=False))
    assert not all(map(is_possible, oracles, paths))
    np.testing.assert_allclose(reported[:5], [least(x, cost) for x in oracles[:5]], atol=1e-4)
    assert repr(loss(only_allowed=False)).endswith("only_allowed=False)")


def test_an_f_score_too_long_to_prove_is_allowed_and_says_so(monkeypatch):
    monkeypatch.setattr(_f_score, "_MOST_WORK", 0)
    (posterior, oracles), (loss, cost) = built(hmm), LOSSES["FScore"]
    decision, paths, reported = decided(posterior, loss())
    assert not decision.exact and all(map(is_possible, oracles, paths))
    true = [expected(oracle, cost, path) for oracle, path in zip(oracles, paths, strict=True)]
    np.testing.assert_allclose(reported, true, atol=1e-4)


def test_actions_that_are_no_states_are_free():
    posterior, oracles = built(hmm)
    named = sp.decide(posterior, losses.CostMatrix(TABLE, actions=["go", "slow", "stop"]))
    free = [(oracle.marginals() @ TABLE.T).min(1).sum() for oracle in oracles]
    np.testing.assert_allclose(named.expected_cost[np.array(LENGTHS) > 0], free, atol=1e-4)
    fewer = sp.decide(posterior, losses.CostMatrix(TABLE[:1], actions=[0]))
    assert not np.concatenate(fewer.actions).any()


@pytest.mark.slow
def test_spans_and_an_memms_tags_are_legal():
    posterior, oracles = built(hsmm)
    _, paths, _ = decided(posterior, losses.FScore([0, 1], over="spans", samples=256))
    assert all(map(is_possible, oracles, paths))
    scores = list(np.random.default_rng(0).normal([0, 0, 1], size=(20, 6, 3)))
    posterior = sp.MEMM(TAGS, allowed="BIO", weight=np.eye(3)).infer(sp.Sequences(inputs=scores))

    def broken(loss):
        return sum("O I-X" in " ".join(["O", *x]) for x in sp.decide(posterior, loss).actions)

    assert broken(losses.Hamming()) == 0 < broken(losses.Hamming(only_allowed=False))
