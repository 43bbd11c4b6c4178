"""Inputs on any field of a family, against statsmodels and likelihoods written out with SciPy."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions
from numpyro.distributions import constraints
from scipy import stats
from scipy.special import expit
from statsmodels.othermod.betareg import BetaModel

import seqppl as sp
from seqppl import emissions as em
from tests.enumeration import plain_forward_backward
from tests.marks import thorough

_RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": _RNG.normal(size=300), "z": _RNG.normal(size=300)})
X, Z = FRAME.x.to_numpy()[:, None], FRAME.z.to_numpy()[:, None]
STATE = np.arange(300) // 30 % 2
MOVES = {"initial": [0.4, 0.6], "transition": [[0.8, 0.2], [0.3, 0.7]]}
LEVEL, SLOPE = np.array([0.2, 1.0]), np.array([0.5, -0.3])
OF_X, OF_Z = LEVEL + SLOPE * X, LEVEL + SLOPE * Z


def data_of(y, frame=FRAME):
    return sp.Sequences([y], [frame])


class Own(em.Family):
    """With an angle that is not its first field, and a field that lies above 1."""

    sharpness: float = sp.parameter(constraints.greater_than(1))
    heading: float = sp.parameter(constraints.circular)

    def distribution(self):
        return distributions.VonMises(self.heading, self.sharpness)

    def guess(self, mean, sd):
        return {"sharpness": 1 + sd**-2.0, "heading": mean}


def given(family, **inputs):
    values = {"intercept": LEVEL, "weight": SLOPE[:, None]}
    return em.Regression(family, inputs, **{k: dict.fromkeys(inputs, x) for k, x in values.items()})


def zero_or_gamma(y):
    gamma = stats.gamma.logpdf(np.maximum(y, 1e-9), 2, scale=np.array([1, 3]) / 2)
    return np.where(y == 0, np.log(expit(OF_X)), np.log(expit(-OF_X)) + gamma)


@pytest.mark.parametrize(
    ("emission", "log_density"),
    [
        (
            given(em.Gamma(), mean="~ x", shape="~ z"),
            lambda y: stats.gamma.logpdf(y, np.exp(OF_Z), scale=np.exp(OF_X - OF_Z)),
        ),
        (
            given(Own(), sharpness="x", heading="z"),
            lambda y: stats.vonmises.logpdf(y, 1 + np.exp(OF_X), LEVEL + 2 * np.arctan(SLOPE * Z)),
        ),
        thorough(
            given(em.StudentT([0, 2], 1.5), df=["z"]),
            lambda y: stats.t.logpdf(y, np.exp(OF_Z), [0, 2], 1.5),
        ),
        thorough(
            given(em.WrappedCauchy(0), concentration="x"),
            lambda y: stats.wrapcauchy.logpdf(y % (2 * np.pi), expit(OF_X)),
        ),
        thorough(given(em.ZeroInflated(em.Gamma([1, 3], 2)), zero="x"), zero_or_gamma),
        thorough(
            em.Censored(given(em.Gaussian([0, 2]), scale="z"), upper=3),
            lambda y: stats.norm.logpdf(y, [0, 2], np.exp(OF_Z)),
        ),
    ],
    ids=["gamma", "own", "student", "cauchy", "zeros", "censored"],
)
def test_the_likelihood(emission, log_density):
    y = np.random.default_rng(1).uniform(0.1, 2.9, 300)
    y[::7] = 0 if log_density is zero_or_gamma else np.nan
    node = np.nan_to_num(log_density(y[:, None]))
    start, edge = map(np.log, MOVES.values())
    expected = plain_forward_backward(start, node, edge)[0]
    assert_allclose(sp.HMM(2, emission, **MOVES).log_likelihood(data_of(y)), expected, 1e-5)


@pytest.mark.parametrize("fitter", [sp.fit_gradient, thorough(sp.fit_em)])
def test_one_state_is_statsmodels_beta_regression(fitter):
    mean, precision = expit(OF_X[:, 0]), np.exp(2 + OF_Z[:, 1])
    y = np.random.default_rng(2).beta(mean * precision, (1 - mean) * precision)
    peer = BetaModel(y, np.insert(X, 0, 1, 1), np.insert(Z, 0, 1, 1)).fit(disp=False)
    emission = em.Regression(em.Beta(), inputs={"mean": "~ x", "concentration": "~ z"})
    fit = fitter(sp.HMM(1, emission), data_of(y), restarts=1)
    assert_allclose([fit.log_likelihood, fit.aic], [peer.llf, peer.aic], atol=2e-3)
    table = fit.intervals().filter(like="emission", axis=0)
    assert table.index[-1] == "emission.concentration.weight[0, z]"
    assert_allclose(table.iloc[:, 0], peer.params, atol=3e-3)
    assert_allclose(table.iloc[:, 1], peer.bse, 2e-2)
    at_one = fit.model.emission.family_at({"z": 1})
    assert_allclose(at_one.concentration, np.exp(peer.params[2:].sum()), 5e-3)


NOISY = np.random.default_rng(3).normal(6 * STATE + X[:, 0], np.exp(Z[:, 0] / 2))
BOTH = {"mean": "~ x", "scale": "~ z"}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("fitter", "options"),
    [
        (sp.fit_em, {}),
        (sp.fit_gradient, {}),
        (sp.fit_nuts, {"chains": 1, "warmup": 100, "draws": 100}),
        (sp.fit_svi, {}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_fitter_finds_the_truth(fitter, options):
    fit = fitter(sp.HMM(2, em.Regression(inputs=BOTH)), data_of(NOISY), **options)
    values = getattr(fit, "samples", None) or fit.model.parameters()
    values = {path[9:]: x for path, x in values.items() if path.startswith("emission.")}
    assert list(values) == ["mean.intercept", "mean.weight", "scale.intercept", "scale.weight"]
    found = [np.reshape(x, (-1, 2)).mean(0) for x in values.values()]
    assert_allclose(found, [[0, 6], [1, 1], [0, 0], [0.5, 0.5]], atol=0.2)


@pytest.mark.thorough
def test_data_far_from_zero_and_tied_weights(tmp_path):
    model = sp.HMM(2, em.Regression(inputs=BOTH, tied=["scale.weight"]))
    near, far = data_of(NOISY), data_of(NOISY + 1e8, FRAME + 1e7)
    fits = [sp.fit_em(model, x, restarts=1) for x in (near, far)]
    sp.save(fits[1], tmp_path / "file")
    loaded = sp.load(tmp_path / "file").model
    assert_allclose(loaded.log_likelihood(far), fits[0].log_likelihood, atol=0.01)
    assert_allclose(loaded.emission.scale.weight, fits[0].model.emission.scale.weight, atol=0.01)
    assert np.ptp(loaded.emission.scale.weight) == 0


@pytest.mark.thorough
def test_a_state_that_collapses_is_noticed():
    model = sp.HMM(2, em.Regression(inputs={"scale": "z"}))
    with pytest.warns(UserWarning, match="at its floor"):
        fit = sp.fit_em(model, data_of(np.where(STATE, NOISY, 0)), restarts=1)
    assert np.isfinite(fit.log_likelihood)


@pytest.mark.thorough
def test_the_contract_and_the_tools():
    model = sp.HMM(2, given(em.Gaussian(), mean="~ x", scale="~ z"), **MOVES)
    data = data_of(np.where(np.arange(300) == 5, np.nan, NOISY))
    sp.testing.check_emission(model.emission, data)
    filled = sp.impute(model, data).observations[0][5]
    assert_allclose(filled, model.infer(data).marginals()[0][5] @ OF_X[5], 1e-4)
    vector, constrained = model.unconstrained()
    inputs = {"x": X[:, 0], "z": Z[:, 0]}
    curvature = jax.jit(jax.hessian(lambda u, x: constrained(u).log_prob(NOISY, x)))(vector, inputs)
    assert np.isfinite(curvature).all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: em.Regression(inputs={"sd": "x"}), "names 'sd', but the fields are 'mean', 'sc"),
        (lambda: em.Regression(inputs={"mean": "~ 1"}), "gives no field any inputs"),
        (lambda: em.Regression(em.Gaussian(scale=1), {"scale": "x"}), "neither give nor tie"),
        (lambda: em.Regression(inputs=BOTH, weight=[[1]]), "weight must be a dict by field"),
        (lambda: em.Regression(em.MultivariateGaussian(), {"covariance": "x"}), "cannot predict"),
        (lambda: em.Autoregressive(1, inputs=BOTH), "a list of columns or a formula"),
        (
            lambda: sp.HSMM(2, em.Poisson(), em.Regression(em.Poisson(), {"rate": "x"})),
            "only the first field of durations",
        ),
    ],
)
def test_refusals(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
