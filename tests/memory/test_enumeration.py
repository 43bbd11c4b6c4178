"""Every query of a model with memory, against all its paths."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import seqppl as sp
from seqppl.posterior._queries import pair_marginals
from tests.enumeration import Paths, log
from tests.marks import thorough
from tests.memory.cases import CASES, DATA, MEAN, SCALE, WEIGHT, Echo, X, Y


def cases(*usual, among=CASES):
    return pytest.mark.parametrize("name", [x if x in usual else thorough(x) for x in among])


def enumerated(name):
    return [CASES[name].paths(y, x) for y, x in zip(Y, X, strict=True)]


@cases("Hamilton with inputs", "second order")
def test_marginals_and_the_best_paths(name):
    posterior = CASES[name].model.infer(DATA)
    marginals, best = posterior.marginals(), posterior.top_k(2)
    assert posterior.exact
    for i, paths in enumerate(enumerated(name)):
        order = np.argsort(-paths.scores)[:2]
        assert_allclose(marginals[i], paths.marginals(), atol=2e-5)
        assert_array_equal(best[i][0], paths.paths[order])
        assert_allclose(best[i][1], paths.log_probs[order], atol=2e-5)


@cases("sparse CRF")
def test_the_likelihood_with_labels(name):
    model, labels = CASES[name].model, [[0, 1, 1, 0, 1], [1], [1, 1, 0, 1, 1]]
    for known in (labels, [[0, None, 1, None, None], [None], [None, 1, 0, None, 1]]):
        total = 0
        for paths, own in zip(enumerated(name), known, strict=True):
            own = np.array(own, float)
            agree = ((paths.paths == own) | np.isnan(own)).all(1)
            total += np.logaddexp.reduce(paths.scores + log(agree))
            total -= model.conditional * paths.log_z
        data = sp.Sequences(Y, X, known)
        found = model.log_prob(data) if known is labels else model.log_likelihood(data)
        assert found == pytest.approx(total, abs=1e-4)


@cases(among=["Hamilton", "second order", "sparse fourth order", "sparse MEMM"])
def test_samples_entropy_and_change_times(name):
    posterior = CASES[name].model.infer(DATA)
    samples, entropy, change = posterior.sample(2000), posterior.entropy(), posterior.change_time(1)
    for i, paths in enumerate(enumerated(name)):
        paths.assert_sampled(samples[i])
        assert entropy[i] == pytest.approx(paths.entropy(), abs=2e-5)
        first = np.column_stack([paths.paths == 1, np.ones(len(paths.paths))]).argmax(1)
        assert_allclose(change[i], np.bincount(first, paths.probs), atol=2e-5)


@cases(among=["Hamilton", "second order", "sparse fourth order"])
def test_decisions_are_the_cheapest_of_the_possible_paths(name):
    posterior, paths = CASES[name].model.infer(DATA), enumerated(name)[0]
    states = paths.states
    possible = paths.paths[paths.probs > 0]
    # Each step by itself is cheapest in state 0, which some models cannot stay in.
    costs = 1 - np.eye(states) + 2 * (np.arange(states) > 0)[:, None]
    expected = (costs[possible] * paths.marginals()).sum((1, 2))
    decision = sp.decide(posterior, sp.losses.CostMatrix(costs))
    assert_array_equal(decision.actions[0], possible[expected.argmin()])
    pairs = posterior._mixture.average(pair_marginals)[1 : len(Y[0])]
    assert_allclose(pairs, paths.pair_marginals(), atol=2e-5)
    assert_array_equal(sp.decide(posterior, sp.losses.WholeSequence()).actions[0], paths.best())


class Flagged(Echo):
    """A negative reading cannot follow state 0 in state 0."""

    def log_prob(self, y, inputs):
        return jnp.where((y[0] < 0) & np.array([[1, 0], [0, 0]], bool), -jnp.inf, 0)


@pytest.mark.thorough
def test_a_decision_avoids_a_run_of_states_that_the_reading_rules_out():
    model = sp.HMM(2, Flagged(level=MEAN), initial=[0.5, 0.5], transition=np.full((2, 2), 0.5))
    costs = sp.losses.CostMatrix([[0, 0], [1, 1]])
    actions = sp.decide(model.infer([[1, 1, 1, -1, -1, 1]]), costs).actions[0]
    assert actions.tolist() == [0, 0, 0, 1, 0, 0]


@cases(among=["second order", "sparse fourth order"])
def test_each_loss_prices_its_decision_as_enumeration_does(name):
    model, paths = CASES[name].model, enumerated(name)[0]
    posterior, states = model.infer([Y[0]]), model.states
    possible = paths.probs > 0
    losses = sp.losses.Blend(0.5), sp.losses.FScore(1), sp.losses.ChangeTime(1, early=1, late=2)
    for loss in (*losses, sp.losses.Events(1, miss=2, false_alarm=1)):
        decision = sp.decide(posterior, loss)
        costs = [loss(decision.actions[0], truth, states) for truth in paths.paths[possible]]
        assert decision.expected_cost[0] == pytest.approx(paths.probs[possible] @ costs, abs=0.02)


@cases(among=["Hamilton with inputs", "third order with one lag", "sparse CRF"])
def test_a_traced_chain_is_exact_too(name):
    model, paths = CASES[name].model, enumerated(name)[2]
    chain = jax.jit(lambda model, y, x: model.chain(y, x))(model, Y[2], X[2])
    assert chain.log_normalizer() == pytest.approx(paths.log_z, abs=1e-4)
    posterior = sp.Posterior.from_chains([chain])
    assert posterior.entropy()[0] == pytest.approx(paths.entropy(), abs=2e-5)
    assert posterior.top_k(1)[0][1][0] == pytest.approx(paths.log_probs.max(), abs=2e-5)


@cases("Hamilton", among=["Hamilton", "Hamilton with inputs", "sparse fourth order"])
def test_a_filter_follows_the_paths_so_far(name):
    stream, (y, x) = sp.Filter(CASES[name].model, lag=1), (Y[2], X[2])
    for t in range(len(y)):
        stream.update(y[t], x[t] if CASES[name].model.input_designs() else None)
        paths = CASES[name].paths(y[: t + 1], x[: t + 1])
        assert_allclose(stream.probabilities, paths.marginals()[t], atol=2e-5)
        assert stream.log_likelihood == pytest.approx(paths.log_z, abs=1e-4)
    assert_allclose(stream.lagged, paths.marginals()[-2], atol=2e-5)


def continued(paths, y):
    """Along each path of Hamilton's model, the mean and variance of each step, with NaN drawn."""
    z, shocks = y - MEAN[paths], np.zeros((*paths.shape, len(y)))
    for t in np.flatnonzero(np.isnan(y)):
        weight = WEIGHT[paths[:, t], :2]
        z[:, t] = (weight * z[:, [t - 1, t - 2]]).sum(1)
        shocks[:, t] = (weight[..., None] * shocks[:, [t - 1, t - 2]]).sum(1)
        shocks[:, t, t] = SCALE[paths[:, t]]
    return z + MEAN[paths], (shocks**2).sum(2)


@pytest.mark.slow
def test_a_forecast_carries_the_uncertain_states_of_its_lags():
    case, y = CASES["Hamilton"], np.r_[Y[0], np.nan, np.nan, np.nan]
    ahead, paths = sp.forecast(case.model, [Y[0]], 3, samples=8192), case.paths(y)
    means, variances = (x[:, -3:] for x in continued(paths.paths, y))
    assert_allclose(ahead.posterior.marginals()[0], paths.marginals()[-3:], atol=2e-5)
    assert_allclose(ahead.mean()[0], paths.probs @ means, atol=0.04)
    for level, found in zip((0.1, 0.9), ahead.quantile([0.1, 0.9])[0], strict=True):
        below = paths.probs @ stats.norm.cdf(found, means, np.sqrt(variances))
        assert_allclose(below, level, atol=0.015)


@pytest.mark.thorough
def test_imputations_and_residuals_average_over_the_earlier_states():
    case, y = CASES["Hamilton"], np.r_[Y[0][:4], np.nan]
    paths = case.paths(y)
    mean, variance = (x[:, -1] for x in continued(paths.paths, y))
    assert sp.impute(case.model, [y]).observations[0][-1] == pytest.approx(paths.probs @ mean, 1e-4)
    scores = sp.checks.residuals(case.model, [Y[0]]).to_frame()["observation"]
    below = paths.probs @ stats.norm.cdf(Y[0][-1], mean, np.sqrt(variance))
    assert scores.isna().tolist() == [True, True, False, False, False]
    assert scores.iloc[-1] == pytest.approx(stats.norm.ppf(below), abs=1e-4)


@cases(among=["Hamilton", "third order with one lag", "own parts"])
def test_simulations_follow_the_model(name):
    model, x = CASES[name].model, X[0]
    given = {"inputs": [x] * 3000} if model.input_designs() else {"length": 5, "sequences": 3000}
    drawn = model.simulate(**given)
    paths = CASES[name].paths(np.full(5, np.nan), x)
    Paths(paths.paths, paths.scores, 2).assert_sampled(s := np.array(drawn.labels))
    z, order = np.array(drawn.observations) - MEAN[s], model.emission.num_lags()
    if order:
        errors = z[:, 4] - (WEIGHT[s[:, 4], :order] * z[:, 3 : 3 - order : -1]).sum(1)
        errors /= SCALE[s[:, 4]]
    else:
        errors = z[:, 4] - MEAN[s[:, 3]] / 2
    assert stats.kstest(errors, "norm").pvalue > 0.01


@cases(
    "second order", among=["Hamilton with inputs", "second order", "stationary third order", "CRF"]
)
def test_reordering_and_saving_change_nothing(name, tmp_path):
    model = CASES[name].model
    order = np.roll(model.states, 1).tolist()
    sp.save(model.reorder(order), tmp_path / "model")
    found = sp.load(tmp_path / "model").infer(DATA).marginals()[0]
    assert_allclose(found, enumerated(name)[0].marginals()[:, order], atol=2e-5)
