"""What the families refuse, and where plain formulas would lose float32's digits."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import seqppl as sp
from seqppl import emissions as em
from tests.models.families import Dirichlet, Laplace


def alone(emission):
    return sp.HMM(1, emission, initial=[1], transition=[[1]])


@pytest.mark.parametrize(
    ("family", "y", "expected"),
    [
        (em.Gamma(2, 1e5), 2 + 2**-7, stats.gamma(1e5, scale=2e-5).logpdf),
        (em.Gamma(2, 0.01), 1e-20, stats.gamma(0.01, scale=200).logpdf),
        (em.Beta(0.25, 1e5), 0.25 + 2**-9, stats.beta(25e3, 75e3).logpdf),
        (em.Binomial(0.25, trials=10**6), 250_600, stats.binom(10**6, 0.25).logpmf),
        (em.NegativeBinomial(5, 1e7), 7, stats.nbinom(1e7, 1e7 / (1e7 + 5)).logpmf),
        (em.NegativeBinomial(1e6, 50), 1.1e6, stats.nbinom(50, 50 / (1e6 + 50)).logpmf),
        (em.StudentT(0, 1, 1e7), 1.5, stats.t(1e7).logpdf),
        (em.VonMises(1, 1e5), 1 + 2**-8, stats.vonmises(1e5, 1).logpdf),
    ],
    ids=lambda x: type(x).__name__,
)
def test_sharp_densities_keep_their_digits(family, y, expected):
    assert alone(family).log_likelihood([[y]]) == pytest.approx(expected(y), abs=3e-4)


def test_a_surprise_under_a_large_logit_is_not_impossible():
    model = alone(em.Regression(em.Bernoulli(), intercept=0, weight=[[30]]))
    assert model.log_likelihood(sp.Sequences([[0]], [[1.0]])) == pytest.approx(-30)


@pytest.mark.parametrize(
    ("family", "y", "advice"),
    [
        (em.Gamma(), 0, r"ZeroInflated\(Gamma\(\)\)"),
        (em.LogNormal(), -1, "Gaussian"),
        (em.ZeroInflated(em.Gamma()), -1, "Gaussian"),
        (em.NegativeBinomial(), 2.5, "Gaussian"),
        (em.Bernoulli(), 2, "Categorical"),
        (em.Binomial(trials=3), 4, "Poisson"),
        (em.VonMises(), 90, "radians"),
        (em.Mixture(em.Poisson(), 2), -1, "Gaussian"),
        (em.PerColumn({"y": em.Gamma()}), 0, "ZeroInflated"),
    ],
    ids=lambda x: type(x).__name__,
)
def test_an_impossible_value_is_named_with_a_family_that_fits(family, y, advice):
    data = sp.Sequences.from_frame(
        pd.DataFrame({"y": [1, y, 1]}, index=[7, 8, 9]), observations="y"
    )
    with pytest.raises(ValueError, match=rf"step 1 \(row 8, column 'y'\).*{advice}"):
        sp.fit_em(sp.HMM(2, family), data)


class Unguessed(Laplace):
    def guess(self, mean, sd):
        return {"loc": mean, "scale": -sd}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sp.fit_em(sp.HMM(2, em.Beta()), [[0.5, 1.0]]), "strictly between"),
        (lambda: em.Beta(mean=1), "below 1"),
        (lambda: em.Binomial(), "needs trials"),
        (lambda: em.Gaussian(tied="sd"), "fields are 'mean', 'scale'"),
        (lambda: sp.HMM(2, em.Gaussian(scale=[1, 2], tied=True)), "is tied"),
        (lambda: em.ZeroInflated(em.Categorical()), "no zero-inflated"),
        (lambda: sp.HMM(2, em.Mixture(em.Gaussian([0, 1]), 3)), "3 components"),
        (lambda: em.PerColumn([em.Gamma()]), "Expected a dict"),
        (lambda: sp.fit_em(sp.HMM(2, em.Multinomial()), [[1, 2]]), "channel per category"),
        (lambda: alone(em.Multinomial([[0.5, 0.5]])).simulate(3), "its trials"),
        (lambda: sp.fit_em(sp.HMM(2, Unguessed()), [[1.0, 2, 4]]), "guess must give 'scale'"),
        (lambda: sp.fit_em(sp.HMM(2, Dirichlet()), np.array([[0.5, np.nan]])), "all or none"),
        (lambda: sp.fit_em(sp.HMM(2, Dirichlet()), np.array([[0.5, 0.7]])), "outside the support"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
