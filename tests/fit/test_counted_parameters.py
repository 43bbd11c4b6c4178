"""AIC and BIC count only the weights that the data can tell apart."""

import numpy as np
import pandas as pd
import pytest

import seqppl as sp
from seqppl import emissions as em
from seqppl.fit.results._parameter_count import parameter_count
from seqppl.fit.task._task import Task

pytestmark = pytest.mark.filterwarnings("ignore:The inputs .* are constant or follow")

X, Y = np.random.default_rng(0).normal(size=(2, 60))
CHAIN = 3  # The free probabilities of two states.


def data_with(y=Y, **columns):
    return sp.Sequences([y], [pd.DataFrame({"x": X} | columns)])


def count(model, data, fixed=None):
    return parameter_count(Task(model, data, fixed, None, 0))


@pytest.mark.parametrize("extra", [0.0, 7.0, 1e-9, 1.7e9, 2 * X, 1.7e9 + 100 * X])
def test_an_input_that_says_nothing_new_is_not_counted(extra):
    assert count(sp.HMM(2, em.Regression()), data_with(extra=extra)) == CHAIN + 2 * 3


def test_an_input_that_varies_only_where_nothing_is_observed_is_not_counted():
    data = data_with(np.where(X > 1, np.nan, Y), extra=1.0 * (X > 1))
    assert count(sp.HMM(2, em.Regression()), data) == CHAIN + 2 * 3


@pytest.mark.parametrize(
    ("emission", "fixed", "expected"),
    [
        (em.Regression(tied="weight"), None, 2 + 1 + 2),
        (em.Regression(tied="intercept"), None, 2 + 2 + 2),
        (em.Regression(intercept=0), "emission.intercept", 2 + 2 + 2),
        (em.Regression(weight=np.zeros((2, 2))), "emission.weight", 2 + 0 + 2),
    ],
    ids=["tied slopes", "tied intercept", "fixed intercept", "fixed slopes"],
)
def test_each_state_has_one_level_however_it_is_written(emission, fixed, expected):
    """The sums are of levels, slopes and scales."""
    assert count(sp.HMM(2, emission), data_with(one=1.0), fixed) == CHAIN + expected


def test_the_inputs_of_an_iohmm_count_alike():
    assert count(sp.IOHMM(2, em.Gaussian()), data_with(one=1.0)) == CHAIN + 4 + 2


def test_an_input_counts_if_it_varies_between_chunks():
    chunks = sp.Chunks([data_with(site=0.0), data_with(site=1.0)])
    assert count(sp.HMM(2, em.Regression()), chunks) == CHAIN + 2 * 4


def test_aic_is_that_of_least_squares():
    fit = sp.fit_em(sp.HMM(1, em.Regression()), data_with(one=1.0), progress=False)
    variance = np.var(Y - np.polyval(np.polyfit(X, Y, 1), X))
    assert fit.aic == pytest.approx(60 * np.log(2 * np.pi * np.e * variance) + 2 * 3, abs=0.01)
