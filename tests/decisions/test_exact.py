"""Each exact decision against a search over every action and every path."""

import functools

import numpy as np
import pytest

import seqppl as sp
from seqppl import losses
from tests.decisions import costs
from tests.posteriors import all_paths, assert_best, case, every_kind, expected

SEEDS = range(4)


def over_all_paths(kind):
    """The searches here try forbidden paths too. Only one kind has any."""
    return {"only_allowed": kind != "zeros"}


def times(oracle):
    return range(oracle.paths.shape[1] + 1)


@every_kind
def test_hamming_and_cost_matrix(kind):
    for seed in SEEDS:
        c, table = case(kind, seed), np.random.default_rng(seed).uniform(-1, 5, (4, 3))
        assert_best(c, losses.Hamming(**over_all_paths(kind)), lambda a, z: (a != z).sum(1))
        cost = lambda a, z, table=table: table[a, z].sum(1)  # noqa: E731
        loss = losses.CostMatrix(table, **over_all_paths(kind))
        decision = assert_best(c, loss, cost, lambda x: all_paths(x, 4))
        assert decision.expected_cost[2] == len(decision.actions[2]) == 0


@every_kind
def test_costs_that_vary_by_step(kind):
    c, table = case(kind, 0, lengths=(4, 4)), np.random.default_rng(0).uniform(0, 5, (4, 4, 3))
    cost = lambda a, z: table[np.arange(len(a)), a, z].sum(1)  # noqa: E731
    assert_best(
        c, losses.CostMatrix(table, **over_all_paths(kind)), cost, lambda x: all_paths(x, 4)
    )
    ragged = case(kind, 1)
    tables = [table[: len(y)] for y in ragged.observations]
    decision = sp.decide(ragged.posterior, losses.CostMatrix(tables, **over_all_paths(kind)))
    for oracle, reported in ragged.each(decision.expected_cost):
        assert reported == pytest.approx(
            min(expected(oracle, cost, a) for a in all_paths(oracle, 4)), rel=1e-4
        )


def test_only_allowed_paths_with_an_extra_action():
    def possible(oracle):
        legal = oracle.paths[oracle.probs > 0]
        return [
            a for a in map(np.array, all_paths(oracle, 4)) if ((a == legal) | (a == 3)).all(1).any()
        ]

    constrained = 0
    for seed in range(10):
        c, table = case("zeros", seed), np.random.default_rng(seed).uniform(0, 5, (4, 3))
        cost = lambda a, z, table=table: table[a, z].sum(1)  # noqa: E731
        decision = assert_best(c, losses.CostMatrix(table, only_allowed=True), cost, possible)
        free = sp.decide(c.posterior, losses.CostMatrix(table, only_allowed=False))
        constrained += decision.expected_cost.sum() > free.expected_cost.sum() + 1e-3
    assert constrained


@pytest.mark.parametrize("kind", ["chain", "zeros"])
def test_whole_sequence_and_the_dial_to_it(kind):
    blends = {
        w: lambda a, z, w=w: (1 - w) * (a != z).sum(1) + w * (a != z).any(1)
        for w in (0, 0.6, 0.85, 1)
    }
    between = 0
    for seed in range(25):
        c = case(kind, seed, lengths=(5, 1, 0, 5, 5), spread=0.5)
        ends = [assert_best(c, losses.WholeSequence(), blends[1])]
        ends.append(sp.decide(c.posterior, losses.Hamming(**over_all_paths(kind))))
        for w, cost in blends.items():
            decision = assert_best(c, losses.Blend(w, **over_all_paths(kind)), cost)
            between += any(
                all((a != end.actions[i]).any() for end in ends)
                for i, a in enumerate(decision.actions)
            )
    assert between


@every_kind
def test_pairwise(kind):
    for seed in SEEDS:
        table = np.random.default_rng(seed).uniform(0, 1, (3, 3, 3, 3))

        def switches(a, z):
            ours, true = np.diff(a) != 0, np.diff(z) != 0
            return 2 * (ours & ~true).sum(1) + 0.7 * (true & ~ours).sum(1) + 0.5 * (a != z).sum(1)

        def with_table(a, z, table=table):
            return switches(a, z) + table[a[:-1], a[1:], z[:, :-1], z[:, 1:]].sum(1)

        for more, cost in (None, switches), (table, with_table):
            loss = losses.Pairwise(2, 0.7, 0.5, costs=more, **over_all_paths(kind))
            assert_best(case(kind, seed), loss, cost)


@every_kind
def test_change_time(kind):
    for seed in SEEDS:
        rng, state = np.random.default_rng(seed), seed % 3
        early, late = rng.uniform(0, 3, (2, 5))
        loss = losses.ChangeTime(state, early[0], late[0])
        decision = assert_best(
            case(kind, seed), loss, costs.change_time(state, early[0], late[0]), times
        )
        assert decision.actions[2] == decision.expected_cost[2] == 0
        c, table = case(kind, seed, lengths=(5, 5, 5)), rng.uniform(0, 3, (6, 6))
        assert_best(
            c, losses.ChangeTime(state, early, late), costs.change_time(state, early, late), times
        )
        from_table = lambda a, z, s=state, table=table: table[a, costs.first_steps(z, s)]  # noqa: E731
        assert_best(c, losses.ChangeTime(state, costs=table), from_table, times)
        squared = lambda a, z, s=state: (a - costs.first_steps(z, s)) ** 2  # noqa: E731
        assert_best(
            case(kind, seed),
            losses.ChangeTime(state, costs=lambda a, t: (a - t) ** 2),
            squared,
            times,
        )


def test_change_time_keeps_its_digits_on_a_long_sequence():
    length, hazard = 300_000, 2.0**-16
    moves = [[1 - hazard, hazard], [0, 1]]
    model = sp.HMM(2, sp.emissions.Gaussian(0, 1), initial=[1, 0], transition=moves)
    decision = sp.decide(model.infer(np.full(length, np.nan)), losses.ChangeTime(1, 1, 3))
    waiting = (1 - hazard) ** np.arange(length)
    risk = np.cumsum(np.append(0, 3 * (1 - waiting))) + np.append(waiting[::-1].cumsum()[::-1], 0)
    assert risk[decision.actions[0]] == pytest.approx(risk.min(), rel=1e-4)
    assert decision.expected_cost[0] == pytest.approx(risk.min(), rel=5e-3)


@every_kind
def test_events_without_tolerance(kind):
    for seed in SEEDS:
        loss = losses.Events(2, miss=3, false_alarm=1)
        assert_best(case(kind, seed), loss, costs.events(2, 3, 1, 0, 0), costs.alarm_sets)


@every_kind
def test_hyphenation(kind):
    differs = 0
    for seed in SEEDS:
        c = case(kind, seed, states=2, lengths=(7, 1, 0, 6, 7), spread=1.5)
        actions = []
        for prices in [(10, 0.2, 1, 0.5), (2, 0.3, 3, 1), (2, 0.3, 0, 1)]:
            loss = losses.Hyphenation(
                1,
                **dict(
                    zip(["false_hyphen", "missed", "none_right", "middle"], prices, strict=True)
                ),
                **over_all_paths(kind),
            )
            actions.append(
                np.concatenate(assert_best(c, loss, costs.hyphenation(1, *prices)).actions)
            )
        by_letter = sp.decide(
            c.posterior, losses.CostMatrix([[0, 0.3], [2, 0]], **over_all_paths(kind))
        )
        assert np.array_equal(actions[2], np.concatenate(by_letter.actions))
        differs += (actions[1] != actions[2]).any()
    assert differs


@every_kind
def test_f_score_over_steps(kind):
    for seed, (states, beta) in enumerate([([2], 1), ([0], 0.5), ([1, 2], 2), ([1], 1)]):
        loss = losses.FScore(states, beta=beta, **over_all_paths(kind))
        assert_best(case(kind, seed), loss, costs.f_score(states, beta, "steps"))


def test_f_score_on_a_long_sequence_equals_the_independent_case():
    """With no memory, the count of the other steps is a convolution."""
    rng = np.random.default_rng(0)
    model = sp.HMM(
        2, sp.emissions.Gaussian([0, 1.5], 1), initial=[0.8, 0.2], transition=[[0.8, 0.2]] * 2
    )
    posterior = model.infer(rng.normal(0.3, 1.2, 100))
    p = np.sort(posterior.marginals()[0][:, 1].astype(float))[::-1]
    others = [
        functools.reduce(np.convolve, [[1 - x, x] for x in np.delete(p, t)]) for t in range(100)
    ]
    scores = [
        sum(p[t] * others[t] @ (2 / (np.arange(1, 101) + n)) for t in range(n))
        for n in range(1, 101)
    ]
    decision = sp.decide(posterior, losses.FScore(1))
    assert decision.actions[0].sum() == 1 + np.argmax(scores)
    assert decision.expected_cost[0] == pytest.approx(1 - max(scores), abs=1e-4)
