"""Each part of a repair, against enumeration, a peer or plain loops."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

import seqppl as sp
from seqppl.calibration import _logistic
from seqppl.calibration._choice import Score, chosen
from seqppl.calibration._coupling import Support, coupled_chains, fitted_churn, log_transitions
from seqppl.calibration._features import Evidence, moving_means, running_sums
from seqppl.calibration._folds import Folds
from seqppl.calibration._stacking import RESCALED, fitted_stacks
from seqppl.calibration._temperature import Temperature, best_temperatures
from seqppl.data._packing import Layout
from tests.enumeration import Paths

EVERY = np.ones((3, 3), bool)


def edges(marginals, churn, moves=EVERY):
    before, after = marginals[:-1, :, None], marginals[1:, :, None]
    return log_transitions(np, before, after, churn, moves)[..., 0]


def folds_of(labels, **more):
    data = sp.Sequences(labels=labels, **more)
    codes = np.concatenate([[-1 if x is None else x for x in row] for row in labels])
    return Folds.of(data, tuple(range(codes.max() + 1)), codes)


@pytest.mark.parametrize("churn", [1e-7, 0.05, 10])
def test_the_coupled_chain_has_the_marginals_that_it_was_given(churn):
    marginals = np.random.default_rng(0).dirichlet([0.5] * 3, 5)
    paths = Paths.of(np.log(marginals[0]), np.zeros((5, 3)), edges(marginals, churn))
    np.testing.assert_allclose(paths.marginals(), marginals, atol=1e-9)
    switches = 1 - np.trace(paths.pair_marginals(), axis1=1, axis2=2)
    fewest = np.abs(np.diff(marginals, axis=0)).sum(1) / 2
    assert (switches > fewest + 1e-4).all() if churn > 1e-3 else np.allclose(switches, fewest, 1e-4)


def test_the_coupled_chain_is_conditioned_on_what_is_possible():
    marginals = np.random.default_rng(1).dirichlet([2] * 3, 5)
    support = Support(np.array([1, 1, 0], bool), np.triu(EVERY), np.array([0, 1, 1], bool))
    possible = np.ones((5, 3), bool)
    possible[2, 1] = False
    chains = coupled_chains(sp.Sequences(np.zeros(5)), marginals, 0.1, support, possible)
    start, node, stop = (np.where(x, 0, -np.inf) for x in (support.starts, possible, support.ends))
    paths = Paths.of(start + np.log(marginals[0]), node, edges(marginals, 0.1, support.moves), stop)
    np.testing.assert_allclose(
        sp.Posterior(chains, (0, 1, 2)).marginals()[0], paths.marginals(), atol=1e-5
    )


@pytest.mark.parametrize("share", [1, 0.2])
def test_the_churn_is_recovered_from_labels_that_may_be_scattered(share):
    rng, marginals = np.random.default_rng(2), np.tile([0.3, 0.7], (60_000, 1))
    leave = 1 - np.exp(edges(marginals[:2], 0.02, EVERY[:2, :2]))[0].diagonal()
    path = [0]
    for lot in rng.random(len(marginals) - 1):
        path.append(path[-1] ^ int(lot < leave[path[-1]]))
    labels = np.where(rng.random(len(path)) < share, path, None)
    assert fitted_churn(marginals, folds_of([labels])) == pytest.approx(0.02, rel=0.1)


def test_newtons_method_finds_the_optimum_that_scipy_does():
    rng = np.random.default_rng(3)
    features, shares, penalties = rng.normal(size=(3, 4, 500)), rng.random(500), np.full(4, 0.01)
    labels = (2 * features[:, 0] + rng.gumbel(size=(3, 500))).argmax(0)

    def objective(flat):
        weights = flat.reshape(3, 4)
        logs = log_softmax(np.einsum("kp,kpn->kn", weights, features), 0)[labels, np.arange(500)]
        ridge = (weights**2).sum(0) - _logistic._SHARED * weights.sum(0) ** 2 / 3
        return penalties @ ridge / 2 - np.average(logs, weights=shares)

    found = _logistic.fitted_weights(features, labels, shares, penalties, np.zeros((3, 4)))
    np.testing.assert_allclose(found.ravel(), minimize(objective, np.zeros(12)).x, atol=0.02)


def test_means_stop_at_the_ends_of_their_sequence():
    layout, values = Layout(np.array([4, 0, 1, 6])), np.arange(11.0) ** 2
    parts = layout.split(values)
    expected = [x[max(t - 2, 0) : t + 2].mean() for x in parts for t in range(len(x))]
    np.testing.assert_allclose(moving_means(running_sums(values), layout, 2, 1), expected, 1e-6)


def test_each_folds_temperature_is_the_best_for_the_others():
    wanted = np.array([5.0, 5.0, 8.0])
    best, by_fold = best_temperatures(lambda value: (np.log2(value) - wanted) ** 2)
    assert np.log2(best) == 6
    np.testing.assert_allclose(np.log2(by_fold), [6.5, 6.5, 5])


def test_folds_hold_out_the_largest_unit_that_there_are_enough_of():
    labels = [[0, 1, 1, 0]] * 6
    by_group = folds_of(labels, groups=list("aabbcc"))
    assert by_group.unit == "group"
    assert by_group.of_step.tolist() == np.repeat([0, 1, 2], 8).tolist()
    assert (folds_of(labels).unit, folds_of(labels).count) == ("sequence", 5)
    blocks = folds_of([[None] * 7 + [0, 1] * 10, [1]])
    assert blocks.unit == "block"
    assert (np.diff(blocks.of_step) >= 0).all()
    assert blocks.counts.sum(1).tolist() == [5, 4, 4, 4, 4]


def test_the_only_labels_of_a_state_are_never_held_out():
    folds = folds_of([[0, 1]] * 7 + [[2, 1]]).with_every_state_in_training()
    assert (folds.of_step < 0).tolist() == [False] * 14 + [True] * 2


def test_a_group_with_the_only_labels_of_a_state_stays_whole():
    folds = folds_of([[0, 1]] * 7 + [[2, 1]], groups=list("aabbccdd"))
    assert (folds.with_every_state_in_training().of_step < 0).tolist() == [False] * 12 + [True] * 4


def test_the_labels_chain_does_not_depend_on_the_unit_of_the_weights():
    labels = [[0, 0, 0, 1], [1, 1, 1, 1], [0, 0, 1, 1]]
    plain, tiny = (
        Temperature.for_classifier(folds_of(labels, weights=x)) for x in (None, [1e-6] * 3)
    )
    np.testing.assert_allclose(tiny.transition, plain.transition)


def test_a_fold_too_small_to_be_sampled_is_still_scored():
    labels = [np.arange(8192) // 64 % 2] * 3 + [[0]]
    folds = folds_of(labels, weights=[1, 1, 1, 1e-6])
    chances = np.eye(2)[folds.labels] * 0.6 + 0.2
    support = Support(EVERY[0, :2], EVERY[:2, :2], EVERY[0, :2])
    ((_, marginals),) = fitted_stacks(
        Evidence(np.log(chances), chances), folds, support, True, [RESCALED]
    )
    assert marginals[-1, 0] > 0.9


def score(log_loss, expected, realised):
    realised = np.array(realised, float)
    return Score(np.full(4, log_loss), np.full(4, expected), realised)


@pytest.mark.parametrize(
    ("scores", "best"),
    [
        ([score(2, 1, [9, 12, 9, 10]), score(1, 10, [12, 9, 10, 10])], 1),  # A tie, but it holds.
        ([score(2, 1, [5, 6, 5, 6]), score(1, 10, [10, 10, 11, 10])], 0),  # Clearly cheaper.
        ([score(1, 10, [12, 9, 10, 10]), score(2, 10, [9, 12, 9, 10])], 0),  # The source is right.
        ([score(1, 10, [12, 13, 12, 13]), score(2, 9, [9, 9, 9, 9])], 1),
        ([score(2, 10, [12, 9, 10, 10]), score(1, 10, [9, 12, 9, 10])], 0),  # It saves only noise.
        ([Score(np.ones(4)), Score(np.full(4, 0.999)), Score(np.full(4, 1.5))], 0),
        ([Score(np.ones(4)), Score(np.full(4, 0.9)), Score(np.full(4, 0.899))], 1),
    ],
)
def test_the_choice(scores, best):
    assert chosen(scores) == best
