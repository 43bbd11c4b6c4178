"""What a chain implies, against enumerated paths, closed forms and SciPy."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, sparse, stats
from scipy.special import softmax

import seqppl as sp
from seqppl import checks
from seqppl.emissions import Autoregressive, Gaussian, Observed, Poisson
from seqppl.transitions import Continuous

LOAN = ["open", "late", "repaid", "lost"]
MOVES = np.array([[0.7, 0.2, 0.1, 0], [0.3, 0.4, 0.1, 0.2], [0, 0, 1, 0], [0, 0, 0, 1]])
RATES = np.array([[-0.5, 0.4, 0.1, 0], [0.3, -1.0, 0.2, 0.5], [0, 0, 0, 0], [0, 0, 0, 0]])
START = [0.75, 0.25, 0, 0]


def chain(transition=MOVES, initial=START, states=LOAN, **options):
    return sp.HMM(states, Observed(), initial=initial, transition=transition, **options)


def table(quantity):
    return quantity.to_frame().to_numpy()


def test_finite_horizons_agree_with_every_path():
    found, paths = sp.dynamics(chain()), np.array(list(product(range(4), repeat=5)))
    chances = MOVES[paths[:, :-1], paths[:, 1:]].prod(1) * (paths[:, 0] == np.arange(4)[:, None])
    where = np.einsum("ip,ptk->itk", chances, np.eye(4)[paths])
    assert_allclose(table(found.probabilities([4, 0, 1])), where[:, [4, 0, 1]].reshape(-1, 4))
    assert_allclose(table(found.total_stay(5)), where.sum(1))
    never_late = chances @ (paths != 1).cumprod(1)
    assert_allclose(table(found.survival(range(5), until="late")).T, never_late[[0, 2, 3]])
    assert_allclose(table(found.probabilities(4, "initial"))[0], START @ where[:, 4])
    mixed = found.probabilities(4, {"late": 0.25, "open": 0.75}).to_frame()
    assert_allclose(mixed.loc["given", LOAN], START @ where[:, 4])


@pytest.mark.parametrize("continuous", [False, True])
def test_limits_follow_from_the_fundamental_matrix(continuous):
    flows = RATES if continuous else MOVES - np.eye(4)
    model = chain(Continuous(RATES) if continuous else MOVES)
    found, stay = sp.dynamics(model), np.linalg.inv(-flows[:2, :2])
    ends = np.vstack([stay @ flows[:2, 2:], np.eye(2)])
    assert_allclose(found.absorption().to_frame()[["repaid", "lost"]], ends)
    assert_allclose(table(found.total_stay())[:2, :2], stay)
    assert_allclose(table(found.total_stay())[:, 2:], np.where(ends > 0, np.inf, 0))
    assert_allclose(table(found.time_to()).ravel(), [*stay.sum(1), 0, 0])
    assert table(found.time_to("lost")).ravel().tolist() == [np.inf, np.inf, np.inf, 0]
    assert_allclose(
        table(found.mean_stay()).ravel(), [*(-1 / flows.diagonal()[:2]), np.inf, np.inf]
    )
    shares = [0, 0, *START @ ends]
    assert_allclose(table(found.long_run())[0], shares)
    assert_allclose(checks.stationary(model).to_frame()["probability"], shares)
    assert_allclose(table(found.probabilities(10**15, "initial"))[0], shares, atol=1e-12)
    assert_allclose(table(found.total_stay(10**15))[:2, :2], stay)
    assert "time_to_absorption" in repr(found)


def test_continuous_horizons_are_the_matrix_exponential():
    found = sp.dynamics(chain(Continuous(RATES, unit="week")))
    expected = np.stack([linalg.expm(RATES * t) for t in (0, 0.01, 7.5)], 1)
    assert_allclose(table(found.probabilities([0, 0.01, 7.5])), expected.reshape(-1, 4), atol=1e-14)
    spent = integrate.quad_vec(lambda t: linalg.expm(RATES * t), 0, 2)[0]
    assert_allclose(table(found.total_stay(pd.Timedelta(days=14))), spent, atol=1e-12)
    staying = found.survival([1.5], "open", until=LOAN[1:])
    assert_allclose(table(staying), [[np.exp(-0.75)]])
    assert staying.plot().get_xlabel() == "weeks"
    with pytest.raises(TypeError, match="continuous time"):
        checks.dwell_times(chain(Continuous(RATES)))


def test_a_periodic_set_shares_its_time_evenly():
    found = sp.dynamics(chain([[0.5, 0.4, 0, 0.1], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]]))
    assert_allclose(table(found.long_run(["open", "late"])), [[0, 0.4, 0.4, 0.2], [0, 0.5, 0.5, 0]])
    assert_allclose(found.absorption("open").to_frame()[["{late, repaid}", "lost"]], [[0.8, 0.2]])
    assert table(found.probabilities(10**9 + 1, "late"))[0].tolist() == [0, 0, 1, 0]
    assert len(found.plot().lines) == 4


def test_rare_transitions_keep_their_digits():
    rare = 1e-25
    moves = [[0.5, 0.5, 0, 0], [0.5, 0.5, rare, 0], [0, 0, 0.5, 0.5], [3 * rare, 0, 0.5, 0.5]]
    found = sp.dynamics(chain(moves))
    assert_allclose(table(found.long_run())[0], np.array([3, 3, 1, 1]) / 8)
    assert_allclose(table(found.time_to("repaid", "open")), [[2 / rare]])


def test_a_chain_that_ends_has_a_further_state():
    found = sp.dynamics(chain(MOVES[:2, :2], [1, 0], LOAN[:2], final=[0.1, 0.3]))
    assert found.states == ["open", "late", "(ended)"]
    same = sp.dynamics(chain())
    assert_allclose(table(found.time_to())[:2], table(same.time_to())[:2])
    assert_allclose(table(found.survival(range(4))), table(same.survival(range(4))))


def test_a_large_sparse_chain_is_the_gamblers_ruin():
    n = 6000
    inner = np.r_[0, np.full(n - 1, 0.5), 0]
    moves = sparse.diags_array([inner[1:], 1 - 2 * inner, inner[:-1]], offsets=[-1, 0, 1]).tocsr()
    found, k = sp.dynamics(chain(moves, np.eye(1, n + 1, 1500)[0], n + 1)), np.arange(n + 1)
    assert_allclose(table(found.time_to()).ravel(), k * (n - k))
    assert_allclose(found.absorption().to_frame()[n], k / n)
    assert_allclose(found.long_run().to_frame()[[0, n]], [[0.75, 0.25]])
    assert_allclose(table(found.total_stay(start=10))[0, 1:10], 2 * k[1:10] * (n - 10) / n)
    walked = table(found.probabilities(20, 100))[0, 80:121:2]
    assert_allclose(walked, stats.binom.pmf(range(21), 20, 0.5))
    with pytest.raises(ValueError, match="shorter horizon"):
        found.probabilities(10**9, 100)


def test_durations_start_with_a_visit():
    model = sp.HSMM(
        2, Gaussian([0, 4], 1), Poisson([4, 9]), initial=[1, 0], transition=[[0, 1], [0, 1]]
    )
    found = sp.dynamics(model)
    assert_allclose(table(found.mean_stay()).ravel(), [5, np.inf])
    assert_allclose(table(found.time_to()).ravel(), [5, 0])
    assert_allclose(table(found.survival(range(9))).ravel(), stats.poisson.sf(np.arange(9) - 1, 4))
    assert found.absorption().to_frame().columns.tolist() == [1]


def test_a_second_order_chain_begins_a_visit_as_it_usually_does():
    probs = np.random.default_rng(0).dirichlet(np.ones(3), (3, 3))
    opening = sp.transitions.HigherOrder(2, probs, opening=np.eye(3))
    found = sp.dynamics(chain(opening, [1, 0, 0], 3))
    pairs = np.einsum("ijk,jl->ijlk", probs, np.eye(3)).reshape(9, 9)
    shares = np.linalg.matrix_power(pairs, 2000)[0].reshape(3, 3)
    entries = shares * (1 - np.eye(3))
    assert_allclose(table(found.long_run())[0], shares.sum(0))
    assert_allclose(table(found.mean_stay()).ravel(), shares.sum(0) / entries.sum(0))
    assert_allclose(
        table(found.probabilities(1)), np.einsum("ij,ijk->jk", entries / entries.sum(0), probs)
    )
    assert_allclose(table(found.probabilities(2, "initial"))[0], probs[0, 0])


@pytest.mark.slow
def test_hamiltons_histories_change_nothing():
    moves = np.array([[0.75, 0.25], [0.1, 0.9]])
    emission = Autoregressive(2, Gaussian([0, 1], 1), form="hamilton", weight=[0.1, 0.2])
    model = sp.HMM(2, emission, initial="stationary", transition=moves)
    found = sp.dynamics(model)
    assert_allclose(table(found.probabilities(3)), np.linalg.matrix_power(moves, 3))
    assert_allclose(checks.stationary(model).to_frame().T, [[2 / 7, 5 / 7], [4, 10]])
    assert_allclose(checks.dwell_times(model, longest=2).to_frame()["p_0"], [0.25, 0.1875])


def test_inputs_drive_the_transitions_and_the_start():
    weight = np.array([[[0], [2.0]], [[-1], [0]]])
    initial = sp.transitions.Initial([0.5, 0.5], [[0], [1.0]], inputs=["age"])
    part = sp.transitions.Regression([[0.9, 0.1], [0.2, 0.8]], weight=weight, inputs=["x"])
    found = sp.dynamics(chain(part, initial, 2), {"x": 0.5, "age": 2})
    moves = softmax(np.log(part.probs) + 0.5 * weight[..., 0], 1)
    assert_allclose(table(found.probabilities(1, "initial"))[0], softmax([0, 2]) @ moves)
    with pytest.raises(ValueError, match="'y' does not drive"):
        sp.dynamics(chain(part, initial, 2), {"y": 1})


def test_inputs_multiply_the_rates():
    model = chain(Continuous(RATES, weight=np.ones((4, 4, 1)), inputs=["x"]))
    found = sp.dynamics(model, {"x": np.log(2)})
    assert_allclose(table(found.probabilities(1)), linalg.expm(2 * RATES), atol=1e-14)
    data = sp.Sequences([["open", "late"]], [pd.DataFrame({"x": [0, 1]})], times=[[0, 0.3]])
    rates = (
        checks.transitions(model, data, "x").to_frame().query("`from` == 'open' and to == 'late'")
    )
    assert_allclose(rates["rate"], 0.4 * np.exp(rates["x"]))


@pytest.mark.slow
def test_draws_are_followed_one_by_one():
    data = chain().simulate(6, 30)
    prior = sp.sample_prior(chain(None, allowed=MOVES > 0), data.observations, draws=20)
    moves = np.array([x.transition for x in prior._fitted(None).each()], float)
    each = np.linalg.matrix_power(moves, 5)
    found = sp.dynamics(prior).probabilities(5)
    assert_allclose(table(found), each.mean(0), atol=1e-6)
    row = found.intervals(0.8).loc["open", "lost"]
    assert_allclose(row[1:], np.sort(each[:, 0, 3])[[2, 17]], atol=1e-6)
    assert "[" in repr(found) and found.plot().collections
    assert sp.dynamics(prior).mean_stay().intervals().loc["lost"].tolist() == [np.inf] * 3
    report = checks.prevalence(prior, data.observations, [0, 5]).to_frame()
    first = report.filter(like="observed").iloc[0].to_numpy()
    assert_allclose(report.loc[5, "expected_lost"], first @ each.mean(0)[:, 3], atol=1e-6)
    assert report.loc[5, "expected_lost_5%"] < report.loc[5, "expected_lost_95%"]


def test_every_table_draws_itself():
    found = sp.dynamics(chain())
    assert [ax.get_title() for ax in found.probabilities().plot()] == ["from open", "from late"]
    assert found.survival().to_frame().iloc[-1].max() < 0.02
    assert [x.get_text() for x in found.mean_stay().plot().texts] == ["∞", "∞"]
    assert len(found.absorption().plot().patches) == 8
    assert len(found.long_run().plot().patches) == 4


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda x: x.probabilities(1.5), "must be whole"),
        (lambda x: x.probabilities([1, -2]), "not negative, got -2"),
        (lambda x: x.probabilities(np.nan), "must be finite"),
        (lambda x: x.probabilities(pd.Timedelta("1D")), "no unit"),
        (lambda x: x.total_stay([1, 2]), "one horizon"),
        (lambda x: x.time_to("paid"), "no state 'paid'"),
        (lambda x: x.time_to([]), "at least one"),
        (lambda x: x.long_run({"open": 0.5}), "sum to 1"),
        (lambda x: x.mean_stay().intervals(), "need draws"),
        (lambda x: sp.dynamics(chain(np.full((4, 4), 0.25))).survival(), "No state is absorbing"),
        (lambda x: sp.dynamics(chain(), {"x": 1}), "No input drives"),
    ],
)
def test_bad_questions_are_refused(ask, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ask(sp.dynamics(chain()))


@pytest.mark.slow
def test_a_mixture_weighs_its_components_by_membership():
    slow, fast = (chain(Continuous(speed * RATES)) for speed in (1, 3))
    options = {"membership": [0.5, 0.5], "membership_weight": [[0], [1.0]]}
    model = sp.MixtureOf([slow, fast], inputs=["x"], **options)
    found = sp.dynamics(model, {"x": np.log(3)})
    expected = [0.25 * (START @ linalg.expm(2 * RATES)), 0.75 * (START @ linalg.expm(6 * RATES))]
    assert_allclose(table(found.probabilities(2, "initial"))[0], np.ravel(expected), atol=1e-14)
    times = found.time_to().to_frame()["time"]
    assert times["A.open"] == pytest.approx(3 * times["B.open"])


@pytest.mark.thorough
def test_a_mixtures_components_keep_their_own_inputs_and_durations():
    lasting = sp.HSMM(2, Gaussian([0, 4], 1), Poisson([4, 9]), initial=[1, 0])
    options = {
        "transition": [[0.9, 0.1], [0.2, 0.8]],
        "transition_weight": [[[0], [2]], [[0], [0]]],
    }
    driven = sp.IOHMM(2, Gaussian([0, 4], 1), initial=[1, 0], transition_inputs=["x"], **options)
    model = sp.MixtureOf([lasting, driven], membership=[0.25, 0.75])
    leaving = softmax(np.log([0.9, 0.1]) + np.array([0, 2]))[1]
    shares = [0.25 / 3, 0.5 / 3, *(0.75 * np.array([0.2, leaving]) / (0.2 + leaving))]
    expected = [shares, [5, 10, 1 / leaving, 5]]
    assert_allclose(checks.stationary(model, {"x": 1}).to_frame().T, expected)
    data = model.simulate(inputs=[pd.DataFrame({"x": np.ones(12)})] * 2000)
    curve = checks.transitions(model, data, "x").to_frame()["probability"][:16]
    assert_allclose(curve[[1, 4, 11, 15]], [1, 1, leaving, 0.8])
    frame = checks.prevalence(model, data).to_frame()
    assert_allclose(frame.filter(like="expected"), frame.filter(like="observed"), atol=0.04)
    assert_allclose(checks.dwell_times(model, data, longest=1).to_frame()["p_B.1"], 0.2)
    data = model.simulate(inputs=[pd.DataFrame({"x": np.arange(12) % 2})] * 5)
    prior = sp.sample_prior(model, data, draws=3)
    assert_allclose(table(sp.dynamics(prior, {"x": 1}).long_run()).sum(), 1)
    assert_allclose(checks.prevalence(prior, data, [3]).to_frame().iloc[0, 2:9:2].sum(), 1)


@pytest.mark.thorough
def test_a_mixtures_components_share_one_ending():
    ending = [chain([[1 - x]], [1], 1, final=[x]) for x in (0.5, 0.1)]
    found = sp.dynamics(sp.MixtureOf(ending, membership=[0.25, 0.75]))
    assert_allclose(table(found.time_to(start="initial")), [[0.25 * 2 + 0.75 * 10]])
