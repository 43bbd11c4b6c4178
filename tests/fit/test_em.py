import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import seqppl as sp
from seqppl.emissions import Categorical, Gaussian, MultivariateGaussian, Poisson
from seqppl.fit.task._task import Task
from seqppl.runtime._devices import on_cpu
from tests.fit.cases import COUNTS, STICKY, assert_same_values
from tests.models.cases import EMISSIONS, drawn, enumerated, model_of, twin_of


def assert_equals_twin(model, twin, rtol=1e-4):
    emission = model.emission
    pairs = [(model.initial, twin.startprob_), (model.transition, twin.transmat_)]
    if isinstance(emission, Poisson):
        pairs += [(emission.rate, twin.lambdas_[:, 0])]
    elif isinstance(emission, Categorical):
        pairs += [(emission.probs, twin.emissionprob_)]
    elif isinstance(emission, Gaussian):
        variance = twin.covars_.diagonal(0, 1, 2)
        pairs += [(emission.mean, twin.means_), (emission.scale**2, variance)]
    else:
        pairs += [(emission.mean, twin.means_), (emission.covariance, twin.covars_)]
    for ours, theirs in pairs:
        assert_allclose(ours, theirs, rtol=rtol, atol=rtol / 10)


@pytest.mark.parametrize("family", EMISSIONS)
def test_one_step_equals_hmmlearn(family):
    lengths = [60, 1, 4, 45]
    sequences = drawn(family, lengths)
    fit = sp.fit_em(model_of(family), [*sequences, sequences[0][:0]], max_iter=1, tol=0)
    twin = twin_of(family).fit(np.concatenate(sequences), lengths)
    assert_equals_twin(fit.model, twin)
    assert fit.log_likelihood == pytest.approx(twin.score(np.concatenate(sequences), lengths))


def test_float64(x64):
    (rows,) = drawn("gaussian", [100])
    fit = sp.fit_em(model_of("gaussian"), rows, max_iter=1, tol=0)
    assert_equals_twin(fit.model, twin_of("gaussian").fit(rows), rtol=1e-11)


def test_a_batch_in_tiles_equals_hmmlearn():
    rng, means = np.random.default_rng(0), np.arange(5.0)[:, None]
    rows = np.repeat(rng.integers(5, size=6000), 20)[:, None] + rng.standard_normal((120_000, 1))
    data, transition = sp.Sequences(np.split(rows, 600)), 0.5 * np.eye(5) + 0.1
    model = sp.HMM(5, Gaussian(means, 1), initial=np.full(5, 0.2), transition=transition)
    assert bool(Task(model, data, None, None, 0).parts) == on_cpu()
    twin = hmm.GaussianHMM(5, init_params="", n_iter=3, covars_prior=0, implementation="scaling")
    twin.startprob_, twin.transmat_ = model.initial.copy(), transition
    twin.means_, twin.covars_ = means, np.ones((5, 1))
    twin.fit(rows, [200] * 600)
    fit = sp.fit_em(model, data, max_iter=3, tol=0)
    assert_equals_twin(fit.model, twin)
    assert fit.log_likelihood == pytest.approx(twin.score(rows, [200] * 600), rel=1e-6)
    assert_allclose(-fit.history[:2], list(twin.monitor_.history)[1:], rtol=1e-6)


def test_full_labels_are_counted():
    words = [["x", "y", "x", "z"], ["z"], ["x", "z", "z"]]
    tags = [["10", "10", "é", "é"], ["é"], ["10", "é", "é"]]
    fit = sp.fit_em(sp.HMM(2, Categorical(), final=True), sp.Sequences(words, labels=tags))
    model = fit.model
    assert (model.states, model.emission.symbols) == (["10", "é"], ("x", "y", "z"))
    assert fit.status == "converged"
    assert_allclose(model.initial, [2 / 3, 1 / 3], atol=1e-6)
    # What was never seen is at its floor: 0.0002 in the 8 steps, shared by a row's 2 other entries.
    floor = 2e-4 / 8 / 2
    rest = 1 - floor
    assert_allclose(model.transition, [[rest / 3, rest * 2 / 3], [floor, rest * 2 / 5]], atol=1e-6)
    assert_allclose(model.final, [floor, rest * 3 / 5], atol=1e-6)
    expected = [[rest * 2 / 3, rest / 3, floor], [rest / 5, floor, rest * 4 / 5]]
    assert_allclose(model.emission.probs, expected, atol=1e-6)


def test_one_step_with_partial_labels_and_a_gap_equals_enumeration():
    rows, labels = np.array([1, 8, np.nan, 3, 9, 2, 6]), [None, 0, 1, None, None, None, None]
    oracle = enumerated(model_of("poisson"), rows, labels)
    data = sp.Sequences([rows], labels=[labels])
    model = sp.fit_em(model_of("poisson"), data, max_iter=1, tol=0).model
    moves, weights = oracle.pair_marginals().sum(0), np.delete(oracle.marginals(), 2, 0)
    assert_allclose(model.transition, moves / moves.sum(1, keepdims=True), atol=1e-5)
    assert_allclose(model.emission.rate, np.delete(rows, 2) @ weights / weights.sum(0), rtol=1e-5)


def test_two_labels_name_the_states():
    labels = np.full(len(COUNTS), None)
    labels[[COUNTS.argmax(), COUNTS.argmin()]] = "active", "calm"
    fit = sp.fit_em(sp.HMM(2, Poisson()), sp.Sequences([COUNTS], labels=[labels]))
    assert fit.model.states == ["active", "calm"]
    assert_allclose(fit.model.emission.rate, [26.02, 15.42], atol=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_states_are_sorted(seed):
    fit = sp.fit_em(sp.HMM(["calm", "active"], Poisson(), transition=STICKY), COUNTS, seed=seed)
    assert_allclose(fit.model.emission.rate, [15.42, 26.02], atol=0.02)
    assert_allclose(fit.model.transition.diagonal(), [0.928, 0.881], atol=0.002)


@pytest.mark.parametrize(
    "model", [sp.HMM(2, Poisson([30, 10])), sp.HMM(2, Poisson(), initial=[0, 1])]
)
def test_values_that_differ_by_state_turn_the_sorting_off(model):
    assert_allclose(sp.fit_em(model, COUNTS).model.emission.rate, [26.02, 15.42], atol=0.02)


def test_forbidden_moves_stay_forbidden_and_decide_the_order():
    counts = np.random.default_rng(0).poisson(np.repeat([20, 3], 40))
    model = sp.fit_em(sp.HMM(2, Poisson(), allowed=[[1, 1], [0, 1]]), counts).model
    assert_allclose(model.transition, [[39 / 40, 1 / 40], [0, 1]], atol=1e-3)
    assert model.transition[1, 0] == 0
    assert_allclose(model.emission.rate, [counts[:40].mean(), counts[40:].mean()], rtol=1e-3)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(drawn("gaussian", [100])[0], columns=["u", "v"]).assign(w=0.0)
    uv, vu, uw = (sp.Sequences.from_frame(frame, observations=[*x]) for x in ("uv", "vu", "uw"))
    fit = sp.fit_em(sp.HMM(2, Gaussian()), uv)
    assert fit.model.log_likelihood(vu) == pytest.approx(fit.log_likelihood)
    assert_same_values(sp.fit_em(fit.model, vu).model, fit.model, atol=2e-3)
    assert list(fit.model.simulate(3).to_frame())[2:4] == ["u", "v"]
    with pytest.raises(ValueError, match="fitted to the columns 'u', 'v'"):
        fit.infer(uw)


def test_symbols_that_training_did_not_see_are_refused():
    fit = sp.fit_em(sp.HMM(2, Categorical()), 2 * drawn("categorical", [100])[0])
    assert fit.model.emission.symbols == (0, 2, 4)
    for symbol in (1, 5):
        with pytest.raises(ValueError, match=f"symbol {symbol} at sequence 0, step 1"):
            fit.infer([[0, symbol]])


def test_the_order_of_sequences_changes_nothing():
    sequences = drawn("poisson", [50, 1, 30])
    fits = [
        sp.fit_em(model_of("poisson"), x, max_iter=5, tol=0) for x in (sequences, sequences[::-1])
    ]
    assert_same_values(fits[0].model, fits[1].model, atol=1e-5)


@pytest.mark.parametrize(
    "fitter", [sp.fit_em, pytest.param(sp.fit_gradient, marks=pytest.mark.slow)]
)
def test_a_sequence_of_one_step_counts_and_an_empty_one_does_not(fitter):
    data = sp.Sequences([[9], [], [1, 2, 8, 7]], labels=[[1], [], [0, 0, 1, 1]])
    model = fitter(sp.HMM(2, Poisson()), data).model
    assert_allclose(model.initial, [0.5, 0.5], atol=1e-3)
    assert_allclose(model.emission.rate, [1.5, 8], rtol=1e-3)


def test_a_small_variance_far_from_zero():
    fit = sp.fit_em(sp.HMM(1, Gaussian()), np.float32([9999.9, 10000, 10000.1]))
    assert fit.model.emission.scale**2 == pytest.approx(0.0066, abs=1e-4)


@pytest.mark.parametrize("family", [Gaussian, MultivariateGaussian])
@pytest.mark.parametrize(("shift", "factor"), [(1e4, 1), (0, 1e-12), (0, 1e12)])
def test_shifting_and_rescaling_the_data_does_the_same_to_the_fit(family, shift, factor):
    (rows,) = drawn("multivariate", [100])
    plain, moved = (sp.fit_em(sp.HMM(2, family()), y) for y in (rows, shift + factor * rows))
    assert_allclose(
        (moved.model.emission.mean - shift) / factor, plain.model.emission.mean, atol=0.01
    )
    expected = plain.log_likelihood - rows.size * np.log(factor)
    assert moved.log_likelihood == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_a_covariance_beyond_float32_is_refused(factor):
    with pytest.raises(ValueError, match="float64"):
        sp.fit_em(sp.HMM(2, MultivariateGaussian()), factor * drawn("multivariate", [100])[0])


def test_channels_that_copy_each_other_meet_the_floor():
    rows = drawn("gaussian", [100])[0][:, [0, 0]]
    with pytest.warns(UserWarning, match="at its floor"):
        fit = sp.fit_em(sp.HMM(2, MultivariateGaussian()), rows)
    assert fit.model.log_likelihood(rows) == pytest.approx(fit.log_likelihood, rel=1e-3)


@pytest.mark.filterwarnings("ignore:.*(at its floor|is empty)")
@pytest.mark.parametrize("family", [Gaussian, Poisson])
@pytest.mark.parametrize("rows", [[0], [3], [0, 0, 0], [4, 4, None, 4], [0, 10**6]], ids=str)
def test_degenerate_data_gives_finite_fits(family, rows):
    fit = sp.fit_em(sp.HMM(2, family()), [rows])
    assert np.isfinite(fit.summary().to_frame().to_numpy()).all()
    assert fit.model.log_likelihood([rows]) == pytest.approx(fit.log_likelihood, abs=1e-3)


def test_the_objective_never_rises_and_a_tolerance_of_zero_runs_every_iteration():
    fit = sp.fit_em(sp.HMM(2, Poisson([5, 50])), COUNTS, max_iter=150, tol=0)
    assert (len(fit.history), fit.status) == (150, "max_iter")
    assert np.diff(fit.history).max() < 1e-4
    assert fit.history[-1] == fit.objective == -fit.log_likelihood


@pytest.mark.parametrize("emission", [Poisson(), Poisson([10, 30])], ids=repr)
def test_restarts_differ_and_a_seed_repeats(emission):
    def starts(seed):
        models = [p.model for p in Task(sp.HMM(2, emission), COUNTS, None, None, seed).starts(5)]
        return np.array([np.append(model.emission.rate, model.transition) for model in models])

    assert len(np.unique(starts(0), axis=0)) == 5
    assert (starts(0) != starts(1)).any()
    first, again = (sp.fit_em(sp.HMM(2, emission), COUNTS, restarts=5, seed=3) for _ in range(2))
    assert_array_equal(first.history, again.history)
    assert "of 5 starts" in repr(first.summary())


def test_a_fit_falls_back_to_log_space_where_rescaling_would_lose_a_state():
    """The second half is explained only by staying in a state that the first half buries."""
    y = np.repeat([3.2, 0.0], [30, 60]) + 0.01 * np.sin(np.arange(90))
    model = sp.HMM(2, Gaussian([0, 3.2], 1), initial=[1, 0], transition=[[0.9, 0.1], [0, 1]])
    fixed = ["emission.mean", "emission.scale"]
    with pytest.warns(UserWarning, match="empty"):
        fit = sp.fit_em(model, y, fixed=fixed, max_iter=3, tol=0)
    assert len(fit.history) == 3 and fit.model.transition[0, 0] > 0.99
    assert fit.log_likelihood == pytest.approx(stats.norm.logpdf(y).sum(), abs=0.01)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({"emission.rates": np.ones(2)}, r"Mine.m_step names 'emission.rates', but the parameters"),
        ({"initial": np.ones(3)}, r"Mine.m_step must give 'initial' the shape \(2,\), got \(3,\)"),
        (None, "Mine.m_step must return a dict by path, got NoneType"),
    ],
)
def test_a_wrong_m_step_is_named(result, message):
    kind = type("Mine", (sp.HMM,), {"m_step": lambda self, statistics, current: result})
    with pytest.raises((TypeError, ValueError), match=message):
        sp.fit_em(kind(2, Poisson()), COUNTS)
