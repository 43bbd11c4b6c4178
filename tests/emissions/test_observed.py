"""`Observed`: a plain Markov model, against counts and products of probabilities."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import seqppl as sp
from seqppl.emissions import Gaussian, Observed, PerColumn

INITIAL = np.array([0.5, 0.3, 0.2])
MATRIX = np.array([[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0.1, 0.1, 0.8]])
MODEL = sp.HMM([1, 2, 3], Observed(), initial=INITIAL, transition=MATRIX)
GAPPY = [[1.0, np.nan, 3.0, 3.0], [2, {1, 3}, 2, None]]


def test_the_likelihood_sums_over_what_is_unknown():
    first = INITIAL[0] * (MATRIX @ MATRIX)[0, 2] * MATRIX[2, 2]
    second = INITIAL[1] * MATRIX[1, [0, 2]] @ MATRIX[[0, 2], 1]
    assert MODEL.log_likelihood(GAPPY) == pytest.approx(np.log(first * second), rel=1e-5)
    assert MODEL.parameters().keys() == {"initial", "transition"}
    traced = jax.jit(MODEL.log_prob)
    assert traced(jnp.array(GAPPY[0])) == pytest.approx(np.log(first), rel=1e-5)
    assert traced(jnp.array([1.0, 0.0, 3.0, 3.0])) == -np.inf


def test_a_fit_counts_the_transitions_and_takes_the_names():
    data = MODEL.simulate(20, 8)
    assert all(map(np.array_equal, data.observations, data.labels))
    counts = sum(
        pd.crosstab(x[:-1], x[1:]).reindex(index=[1, 2, 3], columns=[1, 2, 3]).fillna(0)
        for x in data.observations
    ).to_numpy()
    fit = sp.fit_em(sp.HMM(3, Observed()), data.observations)
    assert fit.model.states == [1, 2, 3]
    np.testing.assert_allclose(fit.model.transition, counts / counts.sum(1)[:, None], atol=1e-4)
    changed = fit.reorder([3, 1, 2]).rename({1: "well", 2: "ill", 3: "worse"}).model
    assert changed.states == ["worse", "well", "ill"]
    assert changed.log_likelihood(data.observations) == pytest.approx(fit.log_likelihood, rel=1e-5)


def test_predictions_give_names():
    model = sp.HMM([*"abc"], Observed(), initial=INITIAL, transition=MATRIX)
    data = [["a", None, "c", "c"], ["b", {"a", "c"}, "b", "a"]]
    assert [x.tolist() for x in sp.forecast(model, data, 1).mean()] == [["c"], ["a"]]
    assert [x[1] for x in sp.impute(model, data).observations] == ["c", "a"]
    np.testing.assert_allclose(sp.Filter(model).update({"a", "c"}), [5 / 7, 0, 2 / 7], atol=1e-6)


@pytest.mark.parametrize(
    ("cell", "words"),
    [(4.0, "4 at .*row 1.* is not one of the states: 1, 2, 3"), ({1, 5}, r"\{1, 5\} at .*row 1")],
)
def test_what_is_no_state_is_refused_by_its_row(cell, words):
    data = sp.Sequences.from_frame(pd.DataFrame({"stage": [1, cell, None]}), observations="stage")
    with pytest.raises(ValueError, match=words):
        MODEL.log_likelihood(data)


def test_symbols_must_match_the_states():
    with pytest.raises(ValueError, match="a symbol for each of 2 states"):
        sp.HMM(2, Observed([1, 2, 3]))


@pytest.mark.thorough
def test_it_stands_beside_another_column():
    both = PerColumn({"stage": Observed(), "size": Gaussian([0, 1, 2], 1)})
    model = sp.HMM([1, 2, 3], both, initial=INITIAL, transition=MATRIX)
    frame = pd.DataFrame({"stage": [2, {1, 3}, None, 1], "size": [0.5, 1.5, 0.2, np.nan]})
    labelled = sp.Sequences([frame["size"]], labels=[frame["stage"]])
    plain = sp.HMM([1, 2, 3], both["size"], initial=INITIAL, transition=MATRIX)
    expected = pytest.approx(plain.log_likelihood(labelled), rel=1e-5)
    assert model.log_likelihood([frame]) == expected
    assert model.reorder([3, 1, 2]).log_likelihood([frame]) == expected


@pytest.mark.thorough
def test_every_fitter_and_check_takes_it(tmp_path):
    data = sp.Sequences([*MODEL.simulate(20, 8).observations, *GAPPY])
    model = sp.HMM(3, Observed())
    best = sp.fit_em(model, data)
    found = sp.fit_gradient(model, sp.Chunks([data]))
    assert found.log_likelihood == pytest.approx(best.log_likelihood, abs=0.01)
    sampled = sp.fit_nuts(model, data, chains=2, warmup=150, draws=400)
    for fit in (sampled, sp.fit_svi(model, data)):
        mean = np.reshape(fit.samples["transition"], (-1, 3, 3)).mean(0)
        np.testing.assert_allclose(mean, best.model.transition, atol=0.06)
    assert "transition" in repr(best.summary())
    sp.save(best, tmp_path / "fit.seqppl", data=True)
    assert sp.load(tmp_path / "fit.seqppl").model.log_likelihood(data) == pytest.approx(
        best.log_likelihood, rel=1e-5
    )
    assert sp.checks.emission_fit(best, data).to_frame().index.tolist() == [1, 2, 3]
    assert sp.checks.residuals(best, data).to_frame()["observation"].count() == 165
    best.infer(data).plot(9)
    sp.testing.check_emission(Observed(), states=3)
