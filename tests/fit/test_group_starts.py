"""A pooled fit finds the states within the groups, however far the groups lie apart."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl import emissions as em
from seqppl.fit.bayes import _group_starts
from seqppl.fit.bayes._task import BayesianTask

RNG = np.random.default_rng(0)
LEVELS = np.array([0.0, 9, -8, 17, 4, -15])
PATHS = np.cumsum(RNG.random((6, 100)) < 0.1, 1) % 2
READINGS = LEVELS[:, None] + 4 * PATHS + RNG.normal(size=PATHS.shape)


@pytest.mark.slow
def test_groups_that_differ_more_than_the_states_each_get_both_states():
    data = sp.Sequences(list(READINGS), groups=list("abcdef"))
    fit = sp.fit_svi(sp.HMM(2, em.Gaussian()), data, pooled="emission.mean")
    means = fit.samples["group.emission.mean"].mean((0, 1))
    assert_allclose(means, LEVELS[:, None] + [0, 4], atol=1.2)
    assert (np.argmax(fit.infer(data, draws=32).marginals(), -1) == PATHS).mean() > 0.97


@pytest.mark.parametrize(
    ("emission", "path"),
    [(em.Gaussian(tied="scale"), "emission.mean"), (em.Poisson(), "emission.rate")],
    ids=["Gaussian", "Poisson"],
)
def test_each_group_starts_at_its_own_guess_even_if_it_is_constant(emission, path):
    counts = [np.tile([2, 2, 8, 8], 8), np.tile([40, 40, 70, 70], 8), np.zeros(32), [5]]
    data = sp.Sequences(counts, groups=list("abcd"))
    task = BayesianTask(sp.HMM(2, emission), data, None, None, path, 0)
    rival = _group_starts._from_group_guesses(task, np.arange(3))
    own = np.asarray(rival.pool.space.start()[f"offset.{path}"])
    assert np.isfinite(own).all() and not own[3].any()
    assert (own[1] > own[0]).all() and (own[0] > own[2]).all()
