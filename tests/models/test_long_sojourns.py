"""An HSMM counts as many steps of a sojourn as its durations, or its data, call for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import seqppl as sp
from seqppl.emissions import Categorical, Gaussian, NegativeBinomial, Poisson
from seqppl.fit.em._sojourns import with_room

LENGTHS = np.array([58, 9, 66, 12, 55, 8, 63, 11])
STATES = np.repeat(np.arange(8) % 2, LENGTHS)
READINGS = 4 * STATES + np.random.default_rng(0).standard_normal(len(STATES))


@pytest.mark.parametrize(
    ("duration", "reference"),
    [
        (Poisson([99, 5]), stats.poisson(99)),
        (NegativeBinomial([60, 5], 8), stats.nbinom(8, 8 / 68)),
    ],
)
def test_given_durations_are_the_ones_that_the_model_has(duration, reference):
    model = sp.HSMM(2, Gaussian([0, 4], 1), duration, initial=[1, 0])
    found = sp.checks.dwell_times(model, longest=400).to_frame()["p_0"]
    assert np.abs(found - reference.pmf(np.arange(400))).sum() / 2 < 1.1e-3


def test_no_more_steps_are_counted_than_the_durations_need():
    assert sp.HSMM(2, Gaussian(), NegativeBinomial([60, 5], 1)).longest == 64
    assert sp.HSMM(2, Gaussian(), Poisson([5, 10**6]), allowed="left_to_right").longest == 64
    assert sp.HSMM(2, Gaussian(), Poisson([99, 5]), longest=10).longest == 10


def test_durations_past_the_limit_are_refused():
    with pytest.raises(ValueError, match="can count 64 steps"):
        sp.HSMM(4096, Gaussian(), Poisson(np.full(4096, 70)), allowed="left_to_right")


@pytest.mark.slow
def test_a_fit_recovers_long_sojourns_from_short_starting_values():
    fit = sp.fit_em(sp.HSMM(2, Gaussian([0, 4]), Poisson([5, 5])), READINGS, restarts=1, tol=1e-5)
    assert fit.model.duration.rate[0] == pytest.approx(LENGTHS[::2].mean() - 1, abs=0.5)
    found = sp.checks.dwell_times(fit, longest=200).to_frame()["p_0"]
    assert_allclose(found, stats.poisson.pmf(np.arange(200), fit.model.duration.rate[0]), atol=1e-3)


@pytest.mark.slow
def test_listed_lengths_cover_the_sojourns_of_every_chunk():
    chunks = sp.Chunks([[READINGS[50:75]], [READINGS]])
    model, _ = with_room(sp.HSMM(2, Gaussian(), Categorical()), chunks, None, None, False)
    assert len(model.duration.symbols) == model.longest >= 1.5 * LENGTHS.max()


@pytest.mark.slow
def test_data_whose_sojourns_are_past_the_limit_is_refused():
    states = np.repeat([0, 1], [140_000, 10])
    data = sp.Sequences([9 * states], labels=[states])
    with pytest.raises(ValueError, match="at least 140,000 steps"):
        sp.fit_em(sp.HSMM(2, Poisson(), Poisson()), data)
