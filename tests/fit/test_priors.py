"""`fixed=` and `priors=` for the point fitters."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import distributions as dist
from scipy import optimize, stats

import seqppl as sp
from seqppl.emissions import Gaussian, MultivariateGaussian, Poisson
from seqppl.fit.task._task import Task
from tests.enumeration import log, plain_forward_backward
from tests.fit.cases import COUNTS, POINT_FITTERS, STICKY, assert_same_values
from tests.marks import slow
from tests.models.cases import COVARIANCE, MEAN, drawn, enumerated, model_of

each_fitter = pytest.mark.parametrize("fitter", POINT_FITTERS)
MOVES = {"initial": [0.5, 0.5], "transition": STICKY}


@each_fitter
@pytest.mark.slow
def test_one_fixed_mean_stays_and_the_rest_is_optimal(fitter):
    y = drawn("gaussian", [100])[0][:, 0]

    def loss(x):
        node = stats.norm.logpdf(y[:, None], [0.5, x[0]], x[1:])
        return -plain_forward_backward(log([0.5, 0.5]), node, log(STICKY))[0]

    best = optimize.minimize(loss, [2, 1, 1], bounds=[(0.1, 5)] * 3)
    fixed = {"initial": True, "transition": True, "emission.mean": [True, False]}
    fit = fitter(sp.HMM(2, Gaussian([0.5, 2], 1), **MOVES), y, fixed=fixed, restarts=3)
    assert fit.model.emission.mean[0] == 0.5
    assert_array_equal(fit.model.transition, np.float32(STICKY))
    assert_allclose([fit.model.emission.mean[1], *fit.model.emission.scale], best.x, atol=2e-3)
    assert fit.aic == pytest.approx(2 * best.fun + 6, abs=1e-3)


@each_fitter
@pytest.mark.slow
def test_the_free_entries_of_a_row_share_what_is_left(fitter):
    labels = np.array([0, 0, 0, 0, 1, 1, 2, 0, 2, 2, 1, 0, 1])
    model = sp.HMM(3, Poisson(), transition=[[0.5, 0.25, 0.25]] * 3)
    fixed = {"transition": np.arange(9).reshape(3, 3) == 1}
    fit = fitter(model, sp.Sequences(labels + 1, labels=labels), fixed=fixed)
    assert_allclose(fit.model.transition[0], [0.75 * 3 / 4, 0.25, 0.75 / 4], atol=1e-3)
    assert_allclose(fit.model.transition[1:], 1 / 3, atol=1e-3)


def test_one_fixed_entry_of_a_correlated_mean():
    (rows,) = drawn("multivariate", [100])
    model = sp.HMM(1, MultivariateGaussian([[3, 0]], COVARIANCE[0]))
    fixed = {"emission.mean": [[True, False]], "emission.covariance": True}
    centre = rows.mean(0)
    expected = [[3, centre[1] + 0.6 * (3 - centre[0])]]
    assert_allclose(sp.fit_em(model, rows, fixed=fixed).model.emission.mean, expected, rtol=1e-4)


@pytest.mark.parametrize("fitter", [sp.fit_em, slow(sp.fit_gradient)])
def test_conjugate_priors_give_their_modes(fitter):
    counts, labels = np.array([1, 3, 2, 9, 7, 2, 8, 6]), np.array([0, 0, 0, 1, 1, 0, 1, 1])
    priors = {
        "initial": dist.Dirichlet(np.array([2.0, 3.0])),
        "transition": dist.Dirichlet(np.array([[5.0, 2.0], [2.0, 3.0]])),
        "emission.rate": dist.Gamma(3, 0.5),
    }
    fit = fitter(sp.HMM(2, Poisson()), sp.Sequences(counts, labels=labels), priors=priors)
    model = fit.model
    assert_allclose(model.initial, [0.5, 0.5], atol=1e-3)
    assert_allclose(model.transition, [[6 / 9, 3 / 9], [2 / 6, 4 / 6]], atol=1e-3)
    assert_allclose(model.emission.rate, np.array([8 + 2, 30 + 2]) / 4.5, rtol=1e-3)
    log_prior = stats.gamma.logpdf(model.emission.rate, 3, scale=2).sum()
    for p, shapes in zip([model.initial, *model.transition], [(2, 3), (5, 2), (2, 3)], strict=True):
        log_prior += stats.beta.logpdf(p[0], *shapes)
    assert fit.log_likelihood == pytest.approx(enumerated(model, counts, labels).log_z, rel=1e-5)
    assert fit.objective == pytest.approx(-fit.log_likelihood - log_prior, rel=1e-5)


@each_fitter
@pytest.mark.slow
def test_bounded_priors_hold_and_those_that_differ_by_state_set_the_order(fitter):
    prior = dist.Uniform(np.array([28.0, 5.0]), np.array([40.0, 17.0]))
    fit = fitter(sp.HMM(2, Poisson()), COUNTS, priors={"emission.rate": prior})
    assert fit.status == "converged"
    assert 28 <= fit.model.emission.rate[0] < 28.01
    assert 15 < fit.model.emission.rate[1] < 17


@pytest.mark.parametrize(
    ("arguments", "symmetric"),
    [
        ({"fixed": ["transition"]}, True),
        ({"fixed": {"transition": [True, False]}}, False),
        ({"priors": {"emission.rate": dist.Gamma(2, 0.1)}}, True),
        ({"priors": {"emission.rate": dist.Gamma(np.array([4.0, 2.0]), 0.1)}}, False),
        ({"priors": {"emission.rate": dist.Uniform(1, 50)}}, True),
        ({"priors": {"emission.rate": dist.Uniform(np.array([9, 1]), np.array([50, 42]))}}, False),
        ({"priors": {"transition": dist.Dirichlet(1 + 9 * np.eye(2))}}, True),
        ({"priors": {"transition": dist.Dirichlet(np.array([1.0, 3.0]))}}, False),
    ],
)
def test_which_masks_and_priors_tell_the_states_apart(arguments, symmetric):
    arguments = {"fixed": None, "priors": None, "seed": 0} | arguments
    assert Task(sp.HMM(2, Poisson(), **MOVES), COUNTS, **arguments).symmetric == symmetric


@each_fitter
@pytest.mark.filterwarnings("ignore:.*is empty")
def test_a_sparse_dirichlet_leaves_probabilities(fitter):
    model, counts = model_of("poisson"), np.array([1, 2, 1, 3, 4, 2, 1, 2])
    assert enumerated(model, counts).pair_marginals().sum(0)[0, 1] < 0.5
    priors = {"transition": dist.Dirichlet(np.full(2, 0.5))}
    fit = fitter(model, counts, priors=priors)
    assert (fit.model.transition >= 0).all()
    assert_allclose(fit.model.transition.sum(1), 1, rtol=1e-6)
    assert np.isfinite(fit.objective)


@pytest.mark.slow
def test_a_prior_on_covariances_gives_the_conjugate_mode():
    (rows,) = drawn("multivariate", [20])
    model, scatter = sp.HMM(1, MultivariateGaussian([[0, 0]])), rows.T @ rows
    priors = {"emission.covariance": dist.InverseWishart(5.0, scale_matrix=np.eye(2))}
    fit = sp.fit_em(model, rows, fixed=["emission.mean"], priors=priors)
    assert_allclose(fit.model.emission.covariance[0], (np.eye(2) + scatter) / 28, rtol=1e-3)


@pytest.mark.parametrize(
    ("emission", "priors"),
    [
        (Gaussian(MEAN, 1), {"emission.mean": dist.Uniform(-3, 5)}),
        (Gaussian(MEAN, 1), {"emission.mean": dist.TruncatedNormal(0, 3, high=4)}),
        (MultivariateGaussian(MEAN, COVARIANCE), {}),
    ],
)
def test_unconstraining_and_constraining_undo_each_other(emission, priors):
    model = sp.HMM(2, emission, initial=[0.2, 0.8], transition=[[0.6, 0.3], [0, 0.5]], final=True)
    problem = Task(model, drawn("gaussian", [20]), None, priors, 0).first
    values = {"initial": model.initial, "transition": model.transition, "final": model.final}
    values |= {f"emission.{name}": x for name, x in vars(model.emission).items() if x is not None}
    back = jax.jit(lambda p, x: p.at(p.space.unconstrain(x)))(problem, values)
    assert_same_values(back, model, atol=1e-4)
