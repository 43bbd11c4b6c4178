"""Stretches are sampled as whole paths are, and spare `Events` the steps that it does not need."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl.decisions import _wide_windows
from seqppl.posterior._mixture import ChainMixture
from seqppl.posterior._stretches import sample_stretches
from tests.enumeration import Paths
from tests.marks import slow
from tests.posteriors import case


def assert_stretches(posterior, oracles):
    """Of sequences of 6, 0 and 6 steps: a beginning, a middle, and two parts of one sequence."""
    rows, lengths = np.array([0, 1, 3, 4, 7, 8, 9, 11]), np.array([2, 2, 3, 1])
    drawn = sample_stretches(posterior._mixture, rows, lengths, 8000, np.random.default_rng(0))
    for own, states in zip(
        *(np.split(x, lengths.cumsum()[:-1]) for x in (rows, drawn)), strict=True
    ):
        oracle, digits = oracles[2 * (own[0] // 6)], 3 ** np.arange(len(own))
        expected = np.bincount(oracle.paths[:, own % 6] @ digits, oracle.probs, 27)
        found = np.bincount(digits @ states, None, 27) / 8000
        assert_allclose(found, expected, atol=0.02)
        assert not found[expected == 0].any()


@pytest.mark.parametrize("kind", ["zeros", slow("reweighted")])
def test_stretches_turn_up_as_often_as_they_should(kind):
    drawn = case(kind, 0, lengths=(6, 0, 6))
    assert_stretches(drawn.posterior, drawn.oracles)


@pytest.mark.parametrize("edge", [slow((5, 3, 3)), slow((3, 3))])
def test_stretches_follow_edges_that_vary_by_step_or_by_sequence(edge):
    rng = np.random.default_rng(0)
    parts = [[rng.normal(size=x) for x in (3, (6, 3), edge, 3)] for _ in range(3)]
    chains = [sp.Chain(*x, length=n) for x, n in zip(parts, (6, 0, 6), strict=True)]
    assert_stretches(sp.Posterior.from_chains(chains), [Paths.of(*x) for x in parts])


@pytest.mark.slow
def test_events_sample_no_more_for_steps_that_are_in_no_doubt(monkeypatch):
    model = sp.HMM(
        2, sp.emissions.Gaussian([0, 6], 1), initial=[1, 0], transition=[[0.7, 0.3], [0.7, 0.3]]
    )
    sizes, sample = [], ChainMixture.sample

    def counted(mixture, *arguments):
        sizes.append(mixture.layout.size)
        return sample(mixture, *arguments)

    monkeypatch.setattr(ChainMixture, "sample", counted)
    readings = np.zeros(100)
    readings[[20, 22, 60]] = 6
    loss = sp.losses.Events(1, miss=5, false_alarm=1, tolerance=2, timing=2)
    assert sp.decide(model.infer(readings), loss).actions[0].tolist() == [20, 22, 60]
    # The windows round all the useful steps, for the search; then twice those of 20 and 22.
    assert sizes == [12 + 10, 8, 8]


def test_a_sweep_searches_only_near_the_last_changes():
    events = np.zeros((400, 1), bool)
    events[[50, 200, 350]] = True
    search = _wide_windows._Search(np.arange(400), events, 4 - 0.2 * np.abs(np.arange(-8, 9)), 1)
    alarms = [53, 130, 203, 280, 353]
    assert search.sweep(alarms, np.arange(400)) == [50, 200, 350]
    assert search.sweep(alarms, np.array([353]))[:2] == [53, 130]


@pytest.mark.parametrize("tolerance", [2, slow(5)])
def test_events_that_are_certain_get_their_own_steps_however_close(tolerance):
    model = sp.HMM(
        2, sp.emissions.Gaussian([0, 9], 1), initial=[1, 0], transition=[[0.7, 0.3], [0.7, 0.3]]
    )
    events, readings = [20, 22, 50, 52, 54, 56, 59, 61, 63, 67, 69], np.zeros(100)
    readings[events] = 9
    loss = sp.losses.Events(1, miss=5, false_alarm=1, tolerance=tolerance, timing=1)
    decision = sp.decide(model.infer(readings), loss)
    assert decision.actions[0].tolist() == events
    assert_allclose(decision.expected_cost, 0, atol=1e-3)
