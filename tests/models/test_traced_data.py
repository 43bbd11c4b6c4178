"""Traced arguments give what concrete ones do, or an error that says why they cannot."""

import jax
import numpy as np
import pandas as pd
import pytest

import seqppl as sp
from seqppl.emissions import Categorical, Gaussian, Poisson, Regression

CHAIN = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}
Y = np.array([1.0, 0, 6, 5, 4, 0, 1, 5])


@pytest.mark.parametrize(
    "make",
    [
        lambda x: sp.HSMM(2, Gaussian(), Poisson([1, 2]), longest=8, transition=x),
        lambda x: sp.HMM(2, Gaussian(), transition=x, allowed="left_to_right"),
    ],
)
def test_with_parameters_keeps_the_structure_as_the_constructor_does(make):
    @jax.jit
    def both(x):
        return make(x).transition, make(None).with_parameters({"transition": x}).transition

    built, replaced = both(np.array([[0.6, 0.4], [0.3, 0.7]]))
    np.testing.assert_array_equal(built, replaced)
    assert (replaced == 0).any()


def test_with_parameters_checks_concrete_values():
    model = sp.HMM(2, Poisson([1, 5]), **CHAIN)
    with pytest.raises(ValueError, match="Row 0 of transition must sum to 1"):
        model.with_parameters({"transition": [[2, 2], [0.5, 0.5]]})
    with pytest.raises(ValueError, match=r"There is no 'rate'"):
        model.with_parameters({"rate": [1, 2]})
    visits = sp.HSMM(2, Poisson(), Poisson()).with_parameters({"duration.rate": [100, 80]})
    assert visits.longest == sp.HSMM(2, Poisson(), Poisson([100, 80])).longest > 100


def test_what_float32_would_round_away_is_refused():
    model = sp.HMM(2, Gaussian([1e9, 1e9 + 5], 1), **CHAIN).with_origins(None)
    with pytest.raises(ValueError, match="to resolve in traced data"):
        jax.eval_shape(model.log_prob, Y + 1e9)
    with pytest.raises(ValueError, match="cannot resolve"):
        jax.eval_shape(lambda traced: traced.log_prob(Y + 1e9), model)
    with pytest.raises(ValueError, match="to resolve in a vector"):
        model.unconstrained()


def test_dates_out_of_order_are_refused_as_steps_go_by_position():
    series = pd.Series(Y, pd.date_range("2020", periods=len(Y))[::-1])
    with pytest.raises(ValueError, match="dates are not in order"):
        sp.HMM(2, Poisson([1, 5]), **CHAIN).chain(series)


def test_an_array_of_numbers_holds_the_codes_of_symbols_that_are_text():
    emission = Categorical([[0.9, 0.1]], symbols=["dry", "wet"], unknown="missing")
    model = sp.HMM(1, emission, initial=[1], transition=[[1]])
    assert model.log_prob(np.array([0, 1, 1])) == pytest.approx(np.log(0.009), 1e-5)


def test_columns_keep_their_meaning_beside_traced_arguments():
    frame, certain = pd.DataFrame({"b": Y, "a": Y + 10}), {"initial": [1], "transition": [[1]]}
    model = sp.HMM(1, Gaussian([[3, 13]], 1), **certain).matched_to(sp.Sequences([frame]))
    found = jax.jit(lambda n: model.log_prob(frame[["a", "b"]], length=n))(len(Y))
    assert found == pytest.approx(-((Y - 3) ** 2 + np.log(2 * np.pi)).sum(), 1e-5)
    regression = sp.HMM(1, Regression(Gaussian(scale=1), intercept=0, weight=[[1, 0]]), **certain)
    regression = regression.matched_to(sp.Sequences([Y], [frame.to_numpy()]))
    with pytest.raises(ValueError, match="does not keep the order of a dict"):
        jax.eval_shape(lambda x: regression.log_prob(Y, x), {"b": Y, "a": Y})
