"""Searched decisions come close to exhaustive search, and never fall behind where they start."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest

import seqppl as sp
from seqppl import losses
from tests.decisions import costs
from tests.marks import slow, thorough
from tests.posteriors import case, expected, least


def searched(cases, loss, cost, starts, actions=lambda oracle: None):
    """Check each decision, and return the true costs of it, its best start and the optimum."""
    rows = []
    for c in cases:
        decision = sp.decide(c.posterior, loss)
        for oracle, action, reported, error in c.each(
            decision.actions, decision.expected_cost, decision.standard_error
        ):
            true = expected(oracle, cost, action)
            assert reported == pytest.approx(true, abs=5 * error + 1e-4 + 0.01 * (error > 0))
            assert loss(action, oracle.paths[-2]) == pytest.approx(
                cost(np.asarray(action), oracle.paths[-2:])[0], abs=1e-5
            )
            rows.append(
                [true, least(oracle, cost, starts(oracle)), least(oracle, cost, actions(oracle))]
            )
            assert not decision.exact or true == pytest.approx(rows[-1][2], abs=1e-4)
    found, start, best = np.transpose(rows)
    assert np.mean(found / np.maximum(best, 1e-9)) < 1.02
    return found, start, best


def decoded(oracle):
    return [oracle.best(), oracle.marginals().argmax(1)]


@pytest.mark.parametrize("kind", ["mixture", slow("reweighted")])
@pytest.mark.slow
def test_whole_sequence_and_blend_on_mixtures(kind):
    cases = [case(kind, seed, lengths=(5, 1, 0, 5, 5)) for seed in range(6)]
    for loss, w in [(losses.WholeSequence(), 1), (losses.Blend(0.8), 0.8)]:
        cost = lambda a, z, w=w: (1 - w) * (a != z).sum(1) + w * (a != z).any(1)  # noqa: E731
        found, start, _ = searched(cases, loss, cost, lambda x: decoded(x)[1:])
        assert (found <= start + 1e-6).all()
        assert not sp.decide(cases[0].posterior, loss).exact


@pytest.mark.parametrize(
    ("kind", "prices"),
    [
        ("chain", (3, 1, 2, 0)),
        ("mixture", (5, 1, 1, 0.5)),
        thorough("chain", (5, 1, 1, 0.5)),
        thorough("mixture", (3, 1, 2, 0)),
    ],
)
@pytest.mark.slow
def test_events_beat_the_window_recursion(kind, prices):
    def spaced(oracle):
        return [x for x in costs.alarm_sets(oracle) if (np.diff(x) > 2 * prices[2]).all()]

    loss = losses.Events(
        1, **dict(zip(["miss", "false_alarm", "tolerance", "timing"], prices, strict=True))
    )
    cases = [case(kind, seed, states=2, lengths=(7, 1, 0, 6, 7)) for seed in range(5)]
    found, start, _ = searched(cases, loss, costs.events(1, *prices), spaced, costs.alarm_sets)
    assert (found <= start + 1e-4).all()
    assert (found < 0.95 * start).any()


def test_the_realised_cost_of_events_is_the_cheapest_assignment():
    rng = np.random.default_rng(0)
    for _ in range(200):
        prices = *rng.uniform(0, 3, 2), int(rng.integers(6)), rng.uniform(0, 2)
        truth, alarms = (
            rng.integers(2, size=(1, 20)),
            np.sort(rng.integers(20, size=rng.integers(9))),
        )
        loss = losses.Events(
            1, miss=prices[0], false_alarm=prices[1], tolerance=prices[2], timing=prices[3]
        )
        assert loss(alarms, truth[0]) == pytest.approx(costs.events(1, *prices)(alarms, truth)[0])


@pytest.mark.parametrize(
    ("kind", "states"),
    [("chain", [1, 2]), ("mixture", [1]), thorough("chain", [1]), thorough("mixture", [1, 2])],
)
def test_f_score_over_spans(kind, states):
    cases = [case(kind, seed, lengths=(4, 1, 0, 4, 5)) for seed in range(4)]
    loss = losses.FScore(states, over="spans")
    found, start, _ = searched(cases, loss, costs.f_score(states, 1, "spans"), decoded)
    assert (found <= start + 1e-6).all()
    assert (found < start - 0.01).any()


def awkward(action, truth, xp=jnp):
    """Neither a sum over steps nor over pairs, and never least at a likely path."""
    totals = xp.abs(action.sum(-1) - truth.sum(-1))
    return 0.3 * totals + xp.sqrt(((action - truth) ** 2).sum(-1)) + (action[0] == action[-1])


@pytest.mark.parametrize("kind", ["chain", slow("mixture")])
@pytest.mark.slow
def test_custom(kind):
    cases = [case(kind, seed, lengths=(6, 0, 6, 6)) for seed in range(4)]

    def likely(oracle):
        return [*decoded(oracle), *oracle.paths[np.argsort(-oracle.probs)[:8]]]

    found, start, _ = searched(cases, losses.Custom(awkward), partial(awkward, xp=np), likely)
    assert (found <= start + 1e-6).all()
    assert (found < start - 0.01).any()


@pytest.mark.slow
def test_with_more_paths_than_samples_only_noise_can_lose_to_a_start():
    cases = [case("chain", seed, lengths=(6, 0, 6, 6)) for seed in range(4)]
    loss, cost = losses.Custom(awkward, samples=400), lambda a, z: awkward(a, z, np)
    found, start, _ = searched(cases, loss, cost, decoded)
    assert (found <= 1.01 * start).all()
    cases = [case("chain", seed, states=2, lengths=(7, 0, 7)) for seed in range(3)]
    loss = losses.FScore(1, over="spans", samples=120)
    found, start, _ = searched(cases, loss, costs.f_score([1], 1, "spans"), decoded)
    assert (found <= 1.01 * start).all()


@pytest.mark.slow
def test_custom_finds_a_long_action_far_from_its_starts():
    table = np.array([[0, 9.0], [1, 0]])
    model = sp.HMM(
        2,
        sp.emissions.Gaussian([0, 1], 1),
        initial=[0.9, 0.1],
        transition=[[0.95, 0.05], [0.2, 0.8]],
    )
    posterior = model.infer(model.simulate(120))
    (action,) = sp.decide(
        posterior, losses.Custom(lambda a, z: jnp.asarray(table)[a, z].sum())
    ).actions
    risks = posterior.marginals()[0] @ table.T
    assert risks[np.arange(120), action].sum() < 1.02 * risks.min(1).sum()
    assert min(risks.sum(0)) > 1.2 * risks.min(1).sum()
