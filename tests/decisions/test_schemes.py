"""Queries and losses count the same entities in every tagging scheme."""

import itertools

import numpy as np
import pytest
from scipy.special import softmax

import seqppl as sp
from seqppl import losses
from tests.fit.test_objectives import misfit, softened
from tests.marks import thorough
from tests.tagging import span_sets, written

LENGTH = 4


class Case:
    """A CRF held to a scheme, and the probability of each set of spans by enumeration."""

    def __init__(self, scheme, kinds):
        self.scheme, self.kind = scheme, kinds[0]
        self.sets = list(span_sets(LENGTH, kinds, gaps=bool(self.kind)))
        self.paths = [written(scheme, spans, LENGTH) for spans in self.sets]
        self.tags = sorted({tag for path in self.paths for tag in path})
        self.own_tags = [tag for tag in self.tags if tag != "O" and tag[2:] == self.kind]
        self.own = [{span[:2] for span in spans if span[2] == self.kind} for spans in self.sets]
        scores = np.random.default_rng(1).normal(size=(LENGTH, len(self.tags)))
        codes = np.searchsorted(self.tags, self.paths)
        self.probs = softmax(scores[np.arange(LENGTH), codes].sum(1))
        self.model = sp.CRF(self.tags, allowed=scheme, weight=np.eye(len(self.tags)))
        self.truth = self.sets.index({(*span, self.kind) for span in [(0, 2), (2, 3), (3, 4)]})
        self.data = sp.Sequences(inputs=[scores], labels=[self.paths[self.truth]])
        self.posterior = self.model.infer(self.data)
        starts = [[start for start, _ in own] for own in self.own]
        self.events = np.array([np.isin(range(LENGTH), own) for own in starts])


@pytest.fixture(
    scope="module",
    params=[
        ("IOB1", "XY"),
        ("IOE1", "XY"),
        ("BMES", "X"),
        thorough(("IOE2", "XY")),
        thorough(("BIO", "XY")),
        thorough(("BILOU", "X")),
        thorough(("BMEWO", "XY")),
        thorough(("BMES", [""])),
    ],
    ids=str,
)
def case(request):
    return Case(*request.param)


def test_any_tag_counts_the_entities_of_its_type(case):
    expected = np.bincount(list(map(len, case.own)), case.probs)
    for tag in case.own_tags:
        np.testing.assert_allclose(case.posterior.segment_count(tag)[0], expected, atol=1e-5)


def test_the_probability_of_an_entity_sums_over_its_taggings(case):
    for span in itertools.combinations(range(LENGTH + 1), 2):
        found = case.posterior.span_probability(case.own_tags[-1], *span, segment=True)
        assert found == pytest.approx(case.probs @ [span in own for own in case.own], abs=1e-5)


def test_events_are_the_first_steps_of_entities(case):
    loss = losses.Events(case.own_tags[-1], miss=3, false_alarm=1)
    for path, own in zip(case.paths, case.own, strict=True):
        assert loss([start for start, _ in own], path, case.tags) == 0
    begins = case.probs @ case.events
    decision = sp.decide(case.posterior, loss)
    assert decision.expected_cost[0] == pytest.approx(np.minimum(3 * begins, 1 - begins).sum())


@pytest.mark.thorough
def test_training_for_events_counts_the_same_entities(case):
    steps = zip(case.probs @ case.events, case.events[case.truth].astype(int), strict=True)
    expected = sum(softened([1 - q, q], np.array([[0, 4], [1, 0]]), k) for q, k in steps)
    loss = losses.Events(case.own_tags[-1], miss=4, false_alarm=1)
    assert misfit(case.model, case.data, loss)[0] == pytest.approx(expected, rel=1e-3)


def test_alarms_near_each_other_are_priced_on_entities(case):
    loss = losses.Events(case.own_tags[-1], miss=5, false_alarm=1, tolerance=1)
    decision = sp.decide(case.posterior, loss)
    costs = [loss(decision.actions[0], path, case.tags) for path in case.paths]
    error = 4 * decision.standard_error[0] + 1e-4
    assert decision.expected_cost[0] == pytest.approx(case.probs @ costs, abs=error)


def test_the_f_score_decision_finds_the_best_entities(case):
    loss = losses.FScore(case.own_tags[-1], over="spans")
    action = sp.decide(case.posterior, loss).actions[0].tolist()
    scores = np.array(
        [[2 * len(a & z) / (len(a) + len(z)) if a | z else 1 for z in case.own] for a in case.own]
    )
    taken = scores[case.paths.index(action)]
    assert [1 - loss(action, path, case.tags) for path in case.paths] == pytest.approx(taken)
    assert taken @ case.probs == pytest.approx((scores @ case.probs).max(), abs=0.01)


def test_decisions_are_judged_on_entities(case):
    def realised(loss, decision):
        return sp.checks.judge(case.posterior, loss, decision).to_frame()["realised"]["decision"]

    tag, true = case.own_tags[-1], case.own[case.truth]
    loss = losses.FScore(tag, over="spans")
    spans = sp.decide(case.posterior, loss)
    taken = case.own[case.paths.index(spans.actions[0].tolist())]
    f1 = 2 * len(taken & true) / (len(taken) + len(true))
    assert realised(loss, spans) == pytest.approx(1 - f1)
    loss = losses.Events(tag, miss=3, false_alarm=1)
    alarms = sp.decide(case.posterior, loss)
    raised, starts = set(alarms.actions[0].tolist()), {start for start, _ in true}
    cost = 3 * len(starts - raised) + len(raised - starts)
    assert realised(loss, alarms) == cost


def test_an_unconstrained_model_decides_in_the_scheme_of_its_own_paths():
    model = sp.CRF(["B-X", "I-X", "O"], weight=np.eye(3))
    scores = np.array([[0.0, 9, 0], [0, 0, 9], [0, 9, 0], [9, 0, 0]])
    decision = sp.decide(model.infer([scores]), losses.FScore("I-X", over="spans"))
    assert decision.actions[0].tolist() == ["I-X", "O", "I-X", "B-X"]


@pytest.mark.parametrize(
    "states", ["B M", "S M L O", "L-shape U-shape", "B M E", "B E", "B I E", "S O", "E O", "S I O"]
)
def test_names_that_only_look_like_tags_make_runs(states):
    states = states.split()
    path = np.repeat(states, 2)
    for i, state in enumerate(states):
        assert losses.Events(state, miss=1, false_alarm=1)([2 * i], path, states) == 0


@pytest.mark.parametrize("states", ["BO", "BI", "EIO", "BES", "BMES", "BMEO", "SBIEO"])
def test_bare_letters_that_spell_a_scheme_are_tags(states):
    assert losses.Events(states[0], miss=1, false_alarm=1)([0, 1], [states[0]] * 2, [*states]) == 0
