import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import seqppl as sp
from seqppl.emissions import Categorical, Gaussian, MultivariateGaussian, Poisson
from tests.models import cases
from tests.models.cases import EMISSIONS, INITIAL, TRANSITION, drawn, enumerated, model_of, twin_of

MOVES = {"initial": INITIAL, "transition": TRANSITION}


def assert_enumerated(model, sequences):
    posterior, oracles = model.infer(sequences), [enumerated(model, y) for y in sequences]
    assert model.log_likelihood(sequences) == pytest.approx(sum(o.log_z for o in oracles), rel=1e-5)
    for ours, path, oracle in zip(
        posterior.marginals(), posterior.best_path(), oracles, strict=True
    ):
        assert_allclose(ours, oracle.marginals(), atol=1e-5)
        assert_array_equal(path, oracle.best())


@pytest.mark.parametrize("family", EMISSIONS)
def test_results_equal_hmmlearn(family):
    lengths = [40, 1, 25]
    sequences, model, twin = drawn(family, lengths), model_of(family), twin_of(family)
    rows, posterior = np.concatenate(sequences), model.infer(sequences)
    assert model.log_likelihood(sequences) == pytest.approx(twin.score(rows, lengths), rel=1e-6)
    assert_allclose(np.vstack(posterior.marginals()), twin.predict_proba(rows, lengths), atol=1e-5)
    assert_array_equal(np.hstack(posterior.best_path()), twin.predict(rows, lengths))


@pytest.mark.parametrize("family", EMISSIONS)
def test_missing_steps_and_channels_are_integrated_out(family):
    rows = drawn(family, [8])[0].astype(float)
    rows[2] = rows[0, 0] = rows[5, -1] = np.nan
    assert_enumerated(model_of(family), [rows, rows[1:4]])


def test_many_channels():
    rng = np.random.default_rng(0)
    model = sp.HMM(2, Poisson(rng.uniform(2, 4, (2, 11))), **MOVES)
    rows = np.where(rng.random((6, 11)) < 0.2, np.nan, rng.poisson(3, (6, 11)))
    assert model.log_likelihood(rows) == pytest.approx(enumerated(model, rows).log_z, rel=1e-6)


def test_float64(x64):
    sequences = drawn("multivariate", [50])
    expected = twin_of("multivariate").score(sequences[0])
    assert model_of("multivariate").log_likelihood(sequences) == pytest.approx(expected, rel=1e-13)


def test_large_counts_and_a_rate_of_zero():
    counts = np.array([1_000_300, 999_000, 0, 1_000_000])
    assert_enumerated(sp.HMM(2, Poisson([0, 1e6]), **MOVES), [counts])


def test_stationary_start():
    model = model_of("poisson", initial="stationary")
    assert_allclose(model.initial, [0.625, 0.375], rtol=1e-6)
    assert_enumerated(model, drawn("poisson", [6, 2]))


@pytest.mark.parametrize(
    ("transition", "expected"),
    [
        ([[0, 1], [1, 0]], [0.5, 0.5]),
        ([[0.9, 0.1], [0, 1]], [0, 1]),
        ([[1 - 1e-9, 1e-9], [3e-9, 1 - 3e-9]], [0.75, 0.25]),
    ],
)
def test_stationary_start_of_periodic_absorbing_and_slow_chains(transition, expected):
    model = model_of("poisson", initial="stationary", transition=transition)
    assert_allclose(model.initial, expected, atol=1e-6)


def test_reading_the_stationary_start_compiles_once(compilations):
    assert model_of("poisson", initial="stationary").initial.shape == (2,)
    compilations.clear()
    assert model_of("gaussian", initial="stationary").initial.shape == (2,)
    assert not compilations


def test_final_takes_what_the_rows_leave():
    model = model_of("poisson", transition=[[0.8, 0.2], [0.1, 0.6]], final=True)
    assert_allclose(model.final, [0, 0.3])


def test_a_path_that_was_once_improbable_is_not_lost():
    """Less a constant, the log densities are (-5, 0) for 30 steps and then (0, -5) for 60."""
    means = [0, np.sqrt(10)]
    model = sp.HMM(2, Gaussian(means, 1), initial=[1, 0], transition=[[0.9, 0.1], [0, 1]])
    total = model.log_likelihood(np.repeat(means[::-1], [30, 60]))
    assert total - 90 * stats.norm.logpdf(0) == pytest.approx(-159.376, abs=1e-3)


@pytest.mark.parametrize(
    ("initial", "means", "y", "expected"),
    [([1, 0], [0, 50], 50.0, -1250.92), ([0.5, 0.5], [0, 1], 60.0, -1742.11)],
)
def test_far_outliers(initial, means, y, expected):
    model = sp.HMM(2, Gaussian(means, 1), initial=initial, transition=TRANSITION)
    assert model.log_likelihood([[y]]) == pytest.approx(expected, abs=0.01)


def test_no_move_comes_before_the_first_observation():
    emission = Categorical([[0.8, 0.1, 0.1], [0.3, 0.3, 0.4]])
    model = sp.HMM(2, emission, initial=[0.9, 0.1], transition=[[0, 1], [1, 0]])
    assert np.exp(model.log_likelihood([[0]])) == pytest.approx(0.75)


def test_an_impossible_symbol_is_located():
    emission = Categorical([[0.5, 0.5, 0], [0, 0, 1]])
    model = sp.HMM(2, emission, initial=[1, 0], transition=np.eye(2))
    data = [[0, 1], [1, 0, 2, 1]]
    assert model.log_likelihood(data) == -np.inf
    for query in ("marginals", "best_path"):
        with pytest.raises(ValueError, match="sequence 1, step 2"):
            getattr(model.infer(data), query)()


@pytest.mark.parametrize("family", EMISSIONS)
def test_an_empty_sequence(family):
    assert model_of(family).log_likelihood([[]]) == 0
    assert model_of(family).infer([[]]).marginals()[0].shape == (0, 2)


def test_a_label_that_is_no_state_is_ignored_in_decoding_and_refused_in_scoring():
    model, data = model_of("poisson", ["a", "b"]), sp.Sequences([[1, 9]], labels=[["a", "new"]])
    assert model.infer(data).best_path()[0].tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="'new' at sequence 0, step 1"):
        model.log_likelihood(data)


def test_string_symbols():
    expected = model_of("categorical").log_likelihood([[2, 0, None, 1]])
    named = sp.HMM(2, Categorical(cases.PROBS, symbols=["z", "10", "10.0"]), **MOVES)
    assert named.log_likelihood([["10.0", "z", None, "10"]]) == expected
    assert model_of("categorical").log_likelihood([["c", "a", None, "b"]]) == expected


@pytest.mark.parametrize("symbol", [1, 3, -1, 0.5, "0"])
def test_an_unknown_symbol_is_an_error_or_missing(symbol):
    strict, lenient = (
        sp.HMM(2, Categorical(cases.PROBS, symbols=[0, 2, 4], unknown=rule), **MOVES)
        for rule in ("error", "missing")
    )
    with pytest.raises(ValueError, match="at sequence 0, step 1 is not one of"):
        strict.log_likelihood([[0, symbol, 2]])
    assert lenient.log_likelihood([[0, symbol, 2]]) == strict.log_likelihood([[0, None, 2]])


def test_one_channel_may_be_a_column():
    flat, column = (sp.HMM(2, Gaussian(mean, 1), **MOVES) for mean in ([0, 3], [[0], [3]]))
    y = np.array([0.5, 2.0])
    expected = enumerated(flat, y).log_z
    for model in (flat, column):
        assert model.log_likelihood(y) == pytest.approx(expected)
        assert model.log_likelihood(y[:, None]) == pytest.approx(expected)
        with pytest.raises(ValueError, match=r"shape \(steps,\)"):
            model.log_likelihood(y[None])


def test_one_state_and_one_channel():
    model = sp.HMM(1, MultivariateGaussian([[1.0]], [[4.0]]), initial=[1], transition=[[1]])
    y = np.array([0.0, 3.0])
    assert model.log_likelihood(y) == pytest.approx(stats.norm.logpdf(y, 1, 2).sum())


def test_tables_that_name_the_states_in_another_order_are_refused():
    order = ["b", "a"]
    transition = pd.DataFrame(TRANSITION, ["a", "b"], ["a", "b"]).loc[order, order]
    initial, rate = pd.Series(INITIAL[::-1], order), pd.Series([7, 2], order)
    with pytest.raises(ValueError, match="order of the states"):
        sp.HMM(["a", "b"], Poisson(), initial=initial)
    with pytest.raises(ValueError, match="order of the states"):
        sp.HMM(["a", "b"], Poisson(), transition=transition)
    model = sp.HMM(order, Poisson(rate), initial=initial, transition=transition)
    assert_allclose(model.transition, TRANSITION[::-1, ::-1])


def test_no_sequences_are_certain_under_a_column_of_trials():
    emission = sp.emissions.Binomial([0.1, 0.9], trials="n")
    model = sp.HMM(2, emission, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.1, 0.9]])
    assert model.log_likelihood([]) == 0
