"""A size far beyond the data costs no more than the data needs, or is refused before the work."""

import numpy as np
import pytest

import seqppl as sp
from seqppl import losses
from seqppl.decisions._wide_windows import improved_alarms
from seqppl.posterior import _queries
from tests.decisions import costs

MODEL = sp.HMM(
    2, sp.emissions.Gaussian([0, 1.5], 1), initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.1, 0.9]]
)


def test_sweeps_end_where_no_one_alarm_can_be_added_or_dropped():
    truths = (np.random.default_rng(0).random((20, 30)) < 0.15).astype(int)
    events, worth = np.diff(truths, prepend=0).T > 0, 4 - 0.2 * np.abs(np.arange(-8, 9))
    alarms = improved_alarms(np.array([0, 1, 2]), np.arange(30), events, worth, 1, False)

    def cost(steps):
        return costs.events(1, 3, 1, 8, 0.2)(steps, truths).mean()

    assert all(cost(np.setxor1d(alarms, [step])) > cost(alarms) - 1e-3 for step in range(30))


@pytest.mark.slow
def test_with_a_boundless_tolerance_only_the_number_of_alarms_counts():
    posterior = MODEL.infer(MODEL.simulate(100))
    chances = posterior.segment_count(1)[0]
    short = np.subtract.outer(np.arange(101), np.arange(101))
    risks = chances @ np.maximum(5 * short, -short)
    decision = sp.decide(posterior, losses.Events(1, miss=5, false_alarm=1, tolerance=10**9))
    assert risks[len(decision.actions[0])] < 1.05 * risks.min()
    assert decision.expected_cost[0] == pytest.approx(
        risks.min(), abs=4 * decision.standard_error[0]
    )


@pytest.mark.slow
def test_too_many_segments_are_refused_before_any_is_counted(monkeypatch):
    monkeypatch.delattr(_queries, "segment_counts")
    with pytest.raises(ValueError, match="Counting up to 16,384 segments"):
        MODEL.infer(np.full(100_000, np.nan)).segment_count()


def test_a_word_of_thousands_of_letters_is_refused():
    with pytest.raises(ValueError, match="A word of 3,000 letters"):
        sp.decide(MODEL.infer(np.zeros(3000)), losses.Hyphenation(1))


def test_more_best_paths_than_there_are():
    ((paths, log_probs),) = MODEL.infer([[0.0, 1.0]]).top_k(10**6)
    assert len(paths) == 4 and np.exp(log_probs).sum() == pytest.approx(1)
