import numpy as np
import optax
import pytest
from numpyro import distributions as dist

import seqppl as sp
from seqppl.emissions import Categorical, Gaussian, MultivariateGaussian, Poisson
from tests.fit.cases import COUNTS, STICKY

GIVEN = sp.HMM(2, Poisson([10, 30]), initial=[0.5, 0.5], transition=STICKY)
ORDERED = dist.TransformedDistribution(dist.Normal(np.ones(2)), dist.transforms.OrderedTransform())
PAIRS = np.column_stack([COUNTS, COUNTS[::-1]])
FULL = {"model": sp.HMM(2, MultivariateGaussian(covariance=np.eye(2))), "data": PAIRS}


@pytest.mark.parametrize("fitter", [sp.fit_em, sp.fit_gradient, sp.fit_nuts])
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"model": Poisson()}, TypeError, "must be a model"),
        ({"data": []}, ValueError, "nothing to fit"),
        ({"data": [[], []]}, ValueError, "nothing to fit"),
        ({"data": [[np.nan, None]]}, ValueError, "nothing to fit"),
        ({"data": [[None]], "model": sp.HMM(2, Categorical())}, ValueError, "nothing to fit"),
        ({"data": [[1, 2.5]]}, ValueError, "step 1 is not a count.*Gaussian"),
        ({"data": PAIRS}, ValueError, r"shape \(steps,\)"),
        (
            {"data": sp.Sequences([[1, 2]], labels=[[0, 0.5]]), "model": sp.HMM(3, Poisson())},
            ValueError,
            "label 0.5",
        ),
        ({"seed": None}, TypeError, "seed"),
        ({"fixed": ["rate"]}, ValueError, "'emission.rate'"),
        ({"fixed": True}, TypeError, "fixed must"),
        ({"fixed": [["initial"]]}, TypeError, "fixed must"),
        ({"fixed": np.array([True, False])}, TypeError, "fixed must"),
        ({"fixed": {"emission.rate": [10, 30]}}, TypeError, "values go in the model"),
        ({"fixed": {"emission.rate": [True] * 3}}, ValueError, r"shape \(2,\)"),
        ({"fixed": ["initial", "transition", "emission.rate"]}, ValueError, "every parameter"),
        ({"fixed": ["transition"], "model": sp.HMM(2, Poisson())}, ValueError, "its value"),
        (
            FULL | {"fixed": {"emission.covariance": np.array([np.eye(2) > 0] * 2)}},
            ValueError,
            "whole matrix",
        ),
        ({"priors": [dist.Normal()]}, TypeError, "map paths"),
        ({"priors": {"rate": dist.Normal()}}, ValueError, "'emission.rate'"),
        ({"priors": {"emission.rate": 3}}, TypeError, "NumPyro"),
        ({"priors": {"emission.rate": dist.Poisson(3)}}, TypeError, "continuous"),
        ({"priors": {"emission.rate": dist.Normal(np.ones(3))}}, ValueError, "shape"),
        ({"priors": {"emission.rate": dist.Uniform(-2, -1)}}, ValueError, "covers no value"),
        ({"priors": {"emission.rate": ORDERED}}, TypeError, "each entry"),
        ({"priors": {"emission.rate": dist.Dirichlet(np.ones(2))}}, TypeError, "each entry"),
        ({"priors": {"transition": dist.Beta(1, 1)}}, TypeError, "Dirichlet"),
        ({"priors": {"transition": dist.Dirichlet(np.ones(3))}}, ValueError, "shape"),
        (FULL | {"priors": {"emission.covariance": dist.Gamma(1)}}, TypeError, "Wishart"),
        (FULL | {"priors": {"emission.covariance": dist.LKJ(2)}}, TypeError, "Wishart"),
        ({"model": sp.HMM(2, Gaussian(1e60))}, ValueError, "float64"),
        ({"model": sp.HMM(2, Gaussian(scale=1e-60))}, ValueError, "float64"),
    ],
)
def test_bad_arguments(fitter, arguments, error, message):
    with pytest.raises(error, match=message):
        fitter(**{"model": GIVEN, "data": COUNTS} | arguments)


@pytest.mark.parametrize(
    ("fitter", "arguments", "error"),
    [
        (sp.fit_em, {"max_iter": 0}, ValueError),
        (sp.fit_em, {"tol": np.nan}, ValueError),
        (sp.fit_em, {"restarts": 0}, ValueError),
        (sp.fit_gradient, {"optimizer": optax.adam}, TypeError),
        (sp.fit_gradient, {"batch_size": 0}, ValueError),
        (sp.fit_gradient, {"batch_size": 1, "optimizer": optax.lbfgs()}, ValueError),
        (sp.fit_gradient, {"l1": -1}, ValueError),
        (sp.fit_nuts, {"chains": 0}, ValueError),
        (sp.fit_nuts, {"warmup": 0.5}, TypeError),
        (sp.fit_nuts, {"draws": 10**12}, ValueError),
        (sp.fit_nuts, {"target_accept": 1}, ValueError),
    ],
)
def test_a_bad_setting_is_named(fitter, arguments, error):
    with pytest.raises(error, match=next(iter(arguments))):
        fitter(GIVEN, COUNTS, **arguments)
