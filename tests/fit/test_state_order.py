"""A fit's states are sorted by the first field that really separates them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit

import seqppl as sp
from seqppl import emissions as em
from seqppl.fit.task._sorting import sorting
from seqppl.fit.task._task import Task

PATH = np.repeat([0, 1, 0, 1], 30)
NOISE = np.random.default_rng(0).standard_normal(120)


def sorted_states(emission, inputs=None):
    """Of a model taken as the fit of its own simulation, whichever way round its states are."""
    count = len(emission.sort_key())
    uniform = np.full((count, count), 1 / count)
    model = sp.HMM(count, emission, initial=uniform[0], transition=uniform)
    drawn = model.simulate(1000) if inputs is None else model.simulate(inputs=[inputs])
    data = sp.Sequences(drawn.observations, None if inputs is None else [inputs])
    model, found = Task(model, data, None, None, 0).model, set()
    for each in (model, model.reorder(model.states[::-1])):
        order, basis = sorting(each, data, 1000)
        found.add((*(each.states[k] for k in order), basis.removeprefix("sorted by ")))
    (result,) = found
    return result


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
@pytest.mark.parametrize(
    ("mean", "scale", "expected"),
    [
        ([0.05, -0.1], [1, 3], (0, 1, "emission.scale")),
        ([5, 0], [1, 3], (1, 0, "emission.mean")),
        ([0.3, 0], [1, 1.02], (1, 0, "emission.mean")),
        ([9, 0, 0.1], [1, 3, 1], (2, 1, 0, "emission.mean, then emission.scale")),
    ],
)
def test_a_gap_counts_against_the_noise_in_any_units(mean, scale, expected, unit):
    assert sorted_states(em.Gaussian(unit * np.array(mean), unit * np.array(scale))) == expected


def test_an_intercept_counts_at_the_mean_input():
    x = 50 + np.random.default_rng(0).standard_normal((1000, 1))
    weight = np.array([[4], [0.3]])
    emission = em.Regression(em.Bernoulli(), intercept=[-200.1, -14.9], weight=weight)
    assert sorted_states(emission, x) == (1, 0, "emission.weight[0]")


OPPOSED = [[[1, 0.9], [0.9, 1]], [[1.1, -0.9], [-0.9, 1.1]]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("emission", "basis"),
    [
        (em.NegativeBinomial([13, 10], [200, 1e8]), "emission.mean"),
        (em.Gamma([110, 100], [900, 1500]), "emission.mean"),
        (em.VonMises([1.5, -1.52], 5), "emission.mean"),
        (em.Categorical([[0.45, 0.09, 0.46], [0.04, 0.9, 0.06]]), "emission.probs[0]"),
        (em.MultivariateGaussian([[0, 0], [0.1, 0]], OPPOSED), "emission.covariance[0, 1]"),
        (
            em.Mixture(em.Gaussian([[-1, 1], [-6, 6.1]], 0.5), 2, np.full((2, 2), 0.5)),
            "emission.mean[0]",
        ),
        (
            em.PerColumn({"a": em.Poisson([3, 3.1]), "b": em.Gaussian([4, 0], 1)}),
            "emission.b.mean",
        ),
    ],
    ids=lambda x: type(x).__name__,
)
def test_each_kind_of_field_is_judged_by_what_it_does_to_the_observations(emission, basis):
    assert sorted_states(emission) == (1, 0, basis)


@pytest.mark.parametrize("seed", range(4))
def test_states_with_one_mean_are_named_by_their_spread(seed):
    model = sp.HMM(["calm", "wild"], em.Gaussian(tied="mean"))
    fit = sp.fit_em(model, NOISE * np.where(PATH, 1, 5), seed=seed, restarts=3)
    calm, wild = fit.model.emission.scale
    assert 3 * calm < wild
    assert "sorted by emission.scale" in repr(fit.summary())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Take more")
@pytest.mark.parametrize("seed", range(3))
def test_draws_with_one_mean_are_named_by_their_spread(seed):
    model = sp.HMM(["calm", "wild"], em.Gaussian(tied="mean"))
    fit = sp.fit_svi(model, NOISE * np.where(PATH, 1, 5), seed=seed, steps=200, draws=50)
    calm, wild = fit.samples["emission.scale"].mean((0, 1))
    assert 3 * calm < wild
    assert "sorted by emission.scale" in repr(fit.summary())


@pytest.mark.slow
@pytest.mark.parametrize("bias", [-0.2, 0.2])
def test_states_with_intercepts_near_zero_are_named_by_their_weights(bias):
    rng, path = np.random.default_rng(1), np.arange(800) // 100 % 2
    x = rng.standard_normal(800)
    y = rng.random(800) < expit(np.where(path, bias + 0.2 * x, 5 * x))
    model = sp.HMM(["lapse", "engaged"], em.Regression(em.Bernoulli()))
    fit = sp.fit_em(model, sp.Sequences([y], [x]), restarts=3, tol=1e-6)
    assert_array_equal(fit.model.emission.weight[:, 0] > 2, [False, True])


@pytest.mark.slow
def test_states_that_are_mostly_zero_are_still_sorted_by_their_level():
    """An office's light and rise in CO2: empty, just left and occupied."""
    light = em.ZeroInflated(em.LogNormal([4.2, 5.9, 6.1], [1.2, 1.1, 0.07]), [0.83, 0.81, 0.001])
    rise = em.Gaussian([0, -28, 25], [2.5, 20, 53])
    assert sorted_states(em.PerColumn({"light": light, "rise": rise}))[:3] == (0, 1, 2)
