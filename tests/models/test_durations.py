"""The HSMM against every path and its runs; sticky and left-to-right moves."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import seqppl as sp
from seqppl import losses
from seqppl.emissions import Categorical, Gaussian, NegativeBinomial, Poisson
from tests.enumeration import Paths, log
from tests.fit.cases import POINT_FITTERS
from tests.marks import thorough
from tests.posteriors import Case, assert_best

JUMPS = np.array([[0, 0.7, 0.3], [0.5, 0, 0.5], [1, 0, 0]])
RATES = np.array([0.5, 2, 1.2])


def by_runs(model, y, lengths):
    """`lengths[k, d - 1]` is P(state k lasts d steps)."""
    count = len(model.states)
    node = np.nan_to_num(stats.norm.logpdf(np.array(y)[:, None], model.emission.mean, 1))
    paths = np.array(list(itertools.product(range(count), repeat=len(y))))
    scores = log(model.initial)[paths[:, 0]] + node[np.arange(len(y)), paths].sum(1)
    for i, path in enumerate(paths):
        runs = [(state, len(list(steps))) for state, steps in itertools.groupby(path)]
        for (state, length), (following, _) in itertools.pairwise(runs):
            scores[i] += log(lengths[state, length - 1] * model.transition[state, following])
        scores[i] += log(lengths[runs[-1][0], runs[-1][1] - 1 :].sum())
    return Paths(paths, scores, count)


def small_case():
    model = sp.HSMM(
        3,
        Gaussian([0, 1, 2], 1),
        Poisson(RATES),
        initial=[0.5, 0.2, 0.3],
        transition=JUMPS,
        longest=6,
    )
    observations = [[0.2, np.nan, 1.4, 2.2, 0.9], [1.0], [2.1, 0.3, 0.0]]
    lengths = stats.poisson.pmf(np.arange(60), RATES[:, None])
    oracles = [by_runs(model, y, lengths) for y in observations]
    return Case(model.infer(observations), oracles, [model], observations)


def test_segments_are_runs_of_states_and_not_of_substates():
    posterior, (oracle, *_), *_ = small_case()
    segments = 1 + (np.diff(oracle.paths) != 0).sum(1)
    assert_allclose(posterior.segment_count()[0], np.bincount(segments, oracle.probs), atol=1e-5)


@pytest.mark.slow
def test_decisions_are_the_best_over_all_paths():
    case = small_case()

    def change(a, z):
        first = np.where((z == 1).any(1), (z == 1).argmax(1), z.shape[1])
        return np.maximum(first - a, 0) + 3 * np.maximum(a - first, 0)

    def switches(a, z):
        ours, true = np.diff(a) != 0, np.diff(z) != 0
        return 2 * (ours & ~true).sum(1) + 0.7 * (true & ~ours).sum(1) + 0.5 * (a != z).sum(1)

    assert_best(case, losses.Hamming(), lambda a, z: (a != z).sum(1))
    assert_best(case, losses.WholeSequence(), lambda a, z: (a != z).any(1))
    assert_best(case, losses.Blend(0.7), lambda a, z: 0.3 * (a != z).sum(1) + 0.7 * (a != z).any(1))
    assert_best(case, losses.ChangeTime(1, 1, 3), change, lambda x: range(x.paths.shape[1] + 1))
    assert_best(case, losses.Pairwise(false_switch=2, missed_switch=0.7, wrong_step=0.5), switches)
    for loss in (losses.Events(1, miss=2, false_alarm=1), losses.FScore(1)):
        decision = sp.decide(case.posterior, loss)
        for oracle, action, cost in case.each(decision.actions, decision.expected_cost):
            true = oracle.probs @ [loss(action, path, [0, 1, 2]) for path in oracle.paths]
            assert cost == pytest.approx(true, abs=1e-4 if decision.exact else 0.06)


def test_lengths_may_be_listed_and_a_state_may_last_for_ever():
    probs = np.array([[0, 0.5, 0.5], [0.2, 0, 0.8], [1, 0, 0]])
    model = sp.HSMM(3, Gaussian([0, 1, 2], 1), Categorical(probs), allowed="left_to_right")
    y, lengths = [0.1, 0.5, 0.8, 1.1, 2.0, 1.7, 2.4], np.pad(probs, ((0, 0), (0, 9)))
    lengths[2] = np.eye(12)[-1]
    oracle = by_runs(model, y, lengths)
    assert model.log_likelihood([y]) == pytest.approx(oracle.log_z, rel=1e-5)
    assert_allclose(model.infer([y]).marginals()[0], oracle.marginals(), atol=1e-5)


@pytest.mark.parametrize("longest", [1, 5])
def test_geometric_durations_make_an_hmm_however_few_ages_are_counted(longest):
    stay, y = np.array([0.9, 0.6, 0.75]), np.repeat([0.0, 2, 1, 0], 20)
    emission, start = Gaussian([0, 1, 2], 1), [0.5, 0.2, 0.3]
    duration = NegativeBinomial(stay / (1 - stay), 1)
    semi = sp.HSMM(3, emission, duration, initial=start, transition=JUMPS, longest=longest)
    plain = sp.HMM(
        3, emission, initial=start, transition=np.diag(stay) + (1 - stay[:, None]) * JUMPS
    )
    assert semi.log_likelihood(y) == pytest.approx(plain.log_likelihood(y), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fitter", "duration"),
    [
        (sp.fit_em, NegativeBinomial()),
        thorough(sp.fit_gradient, Poisson()),
        thorough(sp.fit_em, Poisson()),
        thorough(sp.fit_gradient, NegativeBinomial()),
        *(thorough(fitter, Categorical()) for fitter in POINT_FITTERS),
    ],
    ids=lambda x: getattr(x, "__name__", repr(x)),
)
@pytest.mark.optimised
def test_a_fit_recovers_the_durations(fitter, duration):
    true = sp.HSMM(
        3,
        Gaussian([0, 2, 4], 1),
        Poisson([9, 4, 6]),
        initial=[1, 0, 0],
        transition=JUMPS,
        longest=22,
    )
    y = true.simulate(600, 10).observations
    fit = fitter(sp.HSMM(3, Gaussian(), duration, longest=22), y, restarts=2, tol=1e-6)
    assert fit.log_likelihood > true.log_likelihood(y) - 0.1
    assert fit.log_likelihood > sp.fit_em(sp.HMM(3, Gaussian()), y).log_likelihood + 100
    assert_allclose(sp.checks.stationary(fit.model).to_frame()["mean_dwell"], [10, 5, 7], rtol=0.08)
    assert_allclose(fit.model.transition, JUMPS, atol=0.08)
    assert "duration." in repr(fit.summary())


@pytest.mark.slow
def test_a_fit_says_when_longest_is_too_short():
    y = np.tile(np.repeat([0.0, 5], 30), 6) + np.random.default_rng(0).normal(size=360)
    with pytest.warns(UserWarning, match="Raise longest"):
        sp.fit_em(sp.HSMM(2, Gaussian(), Poisson(), longest=8), y, restarts=1)


@pytest.mark.slow
def test_an_alarm_counts_on_the_duration():
    model = sp.HSMM(
        ["ok", "worn"],
        Gaussian([0, 0], 1),
        Categorical([[0, 0, 0, 1], [1, 0, 0, 0]]),
        allowed="left_to_right",
    )
    alarm = sp.Alarm(model, losses.ChangeTime("worn", early=1, late=1))
    assert [alarm.update(0) for _ in range(6)] == [False] * 4 + [True] * 2


def test_sticky_adds_steps_of_staying():
    data = sp.Sequences([[0.0, 1, 5, 0.5, 6, 7]], labels=[[0, 0, 1, 0, 1, 1]])
    fit = sp.fit_em(sp.HMM(2, Gaussian(), sticky=7), data)
    assert_allclose(fit.model.transition, [[8 / 10, 2 / 10], [1 / 9, 8 / 9]], atol=1e-5)


def test_left_to_right_states_follow_time_and_not_their_means():
    rng = np.random.default_rng(0)
    y = [np.repeat([5.0, -3, 1], rng.integers(4, 12, 3)) for _ in range(12)]
    y = [x + 0.5 * rng.standard_normal(len(x)) for x in y]
    model = sp.fit_em(sp.HMM(3, Gaussian(), allowed="left_to_right"), y, restarts=1).model
    assert_allclose(model.emission.mean, [5, -3, 1], atol=0.2)
    assert_array_equal(model.transition > 0, [[1, 1, 0], [0, 1, 1], [0, 0, 1]])
    assert model.initial.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sp.HSMM(2, Gaussian(), Gaussian()), "family of counts"),
        (lambda: sp.HSMM(2, Gaussian(), Poisson(), transition=[[0.5, 0.5], [1, 0]]), "must be 0"),
        (lambda: sp.HSMM(2, Gaussian(), Poisson(), initial="stationary"), "begins at the first"),
        (lambda: sp.HSMM(2, Gaussian(), Poisson(), longest=10**6), "limit"),
        (lambda: sp.HMM(2, Gaussian(), allowed="upper"), "left_to_right"),
        (lambda: sp.HMM(2, Gaussian(), sticky=-1), "not negative"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
