"""A fit makes no count impossible, and lets no scale shrink to nothing."""

import numpy as np
import pytest

import seqppl as sp
from seqppl import emissions as em
from tests.models.families import Laplace

PATH = np.arange(120) // 20 % 2
COUNTS = np.random.default_rng(0).poisson(np.where(PATH, 12, 2))


@pytest.mark.parametrize(
    "family", [em.Poisson(), pytest.param(em.NegativeBinomial(), marks=pytest.mark.slow)], ids=repr
)
def test_a_count_is_possible_in_a_state_that_saw_only_zeros(family):
    data = sp.Sequences([COUNTS * PATH], labels=[PATH])
    fit = sp.fit_em(sp.HMM(2, family), data, progress=False)
    zeros = sp.Sequences([[0] * 60], labels=[[0] * 60])
    stays = 59 * np.log(fit.model.transition[0, 0])
    assert fit.model.log_likelihood(zeros) == pytest.approx(stays, abs=0.01)
    assert fit.model.log_likelihood(sp.Sequences([[1]], labels=[[0]])) > -np.inf


def test_a_rate_of_0_is_only_a_start_unless_it_is_fixed():
    model = sp.HMM(2, em.Poisson([0, 10]))
    rates = sp.fit_em(model, COUNTS, progress=False).model.emission.rate
    np.testing.assert_allclose(rates, [COUNTS[PATH == k].mean() for k in (0, 1)], atol=0.1)
    held = sp.fit_em(model, COUNTS, fixed={"emission.rate": [True, False]}, progress=False)
    assert held.model.emission.rate[0] == 0


def test_a_refit_raises_a_rate_from_its_floor():
    silent = sp.fit_em(sp.HMM(2, em.Poisson([0, 10])), COUNTS * PATH, progress=False).model
    assert 0 < silent.emission.rate[0] < 1e-4
    rates = sp.fit_em(silent, COUNTS, progress=False).model.emission.rate
    np.testing.assert_allclose(rates, [COUNTS[PATH == k].mean() for k in (0, 1)], atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_a_family_of_ones_own_is_fitted_along_a_corner_to_the_floor_of_its_scale(seed):
    y = np.where(PATH, np.random.default_rng(seed).normal(9, 1, 120), 0)
    with pytest.warns(UserWarning, match="at its floor"):
        fit = sp.fit_em(sp.HMM(2, Laplace()), y, restarts=1, progress=False)
    wet = y[PATH == 1]
    assert fit.model.emission.scale[0] > 1e-4
    assert fit.model.emission.scale[1] == pytest.approx(np.abs(wet - np.median(wet)).mean(), 0.01)
