"""On tags, spans and events are whole entities."""

import itertools

import numpy as np
import pytest

import seqppl as sp
from seqppl import losses
from tests.enumeration import Paths, log

TAGS = np.array(["O", "B-X", "I-X"])
SCORES = [np.random.default_rng(i).normal(size=(n, 3)) for i, n in enumerate([5, 1, *[4] * 8])]
LEGAL = log([1, 1, 0]), log([[1, 1, 0], [1, 1, 1], [1, 1, 1]])
ORACLES = [Paths.of(LEGAL[0], x, LEGAL[1]) for x in SCORES]


@pytest.fixture(scope="module")
def posterior():
    return sp.CRF(list(TAGS), allowed="BIO", weight=np.eye(3)).infer(sp.Sequences(inputs=SCORES))


def entities(path):
    """Of a legal path, in which each begins with a B."""
    ends = [t for t, tag in enumerate([*path, 0]) if tag != 2]
    return {(a, b) for a, b in itertools.pairwise(ends) if path[a] == 1}


@pytest.mark.parametrize("letters", ["BI", "BILU"])
def test_the_f_score_of_spans_is_the_metrics(letters):
    rng, tags = np.random.default_rng(0), [f"{x}-{kind}" for kind in "XY" for x in letters]
    scheme = "BIO" if letters == "BI" else "BILOU"
    for _ in range(20):
        action, truth = (["B-X", *rng.choice(["O", *tags], 8)] for _ in range(2))
        f1 = sp.checks.span_scores([truth], [action], scheme=scheme)["f1"]
        assert losses.FScore(tags, over="spans")(action, truth) == pytest.approx(1 - f1["(all)"])
        one_type = losses.FScore("B-X", over="spans")
        assert one_type(action, truth, ["O", *tags]) == pytest.approx(1 - f1["X"])


@pytest.mark.parametrize(
    "states", [["U-turn", "ahead"], ["S", "I"], ["B", "A"], ["B-cell", "T-cell"]]
)
def test_names_that_only_look_like_tags_make_runs(states):
    ours, other = states
    assert losses.FScore(ours, over="spans")([ours, other], [ours, ours], states) == 1


def test_the_decision_finds_the_best_entities(posterior):
    decision = sp.decide(posterior, losses.FScore(["B-X", "I-X"], over="spans", samples=256))
    results = decision.actions, decision.expected_cost, decision.standard_error
    for oracle, action, reported, error in zip(ORACLES, *results, strict=True):
        legal = oracle.probs > 0
        truths = list(map(entities, oracle.paths[legal]))
        scores = [
            [2 * len(a & z) / (len(a) + len(z)) if a | z else 1 for z in truths] for a in truths
        ]
        risks = 1 - np.array(scores) @ oracle.probs[legal]
        taken = risks[TAGS[oracle.paths[legal]].tolist().index(action.tolist())]
        assert taken == pytest.approx(risks.min(), abs=0.005)
        assert reported == pytest.approx(taken, abs=4 * error)


def test_entities_that_touch_are_two_events(posterior):
    loss = losses.Events("B-X", miss=3, false_alarm=1)
    assert loss([0], ["B-X", "B-X", "I-X"]) == 3
    begins = [oracle.marginals()[:, 1] for oracle in ORACLES]
    least = [np.minimum(3 * p, 1 - p).sum() for p in begins]
    np.testing.assert_allclose(sp.decide(posterior, loss).expected_cost, least, atol=1e-4)


def test_queries_count_entities_and_find_their_ends(posterior):
    oracle = ORACLES[0]
    found = list(map(entities, oracle.paths))
    counts = np.bincount(list(map(len, found)), oracle.probs)
    np.testing.assert_allclose(posterior.segment_count("B-X")[0], counts, atol=1e-5)
    for tags in (["B-X"], ["B-X", "I-X"]):
        chance = oracle.probs @ [(1, 1 + len(tags)) in spans for spans in found]
        whole = posterior.span_probability(tags, 1, 1 + len(tags), segment=True)
        assert whole == pytest.approx(chance, abs=1e-5)
