"""Every emission: its true values, its blank form, and its density by SciPy."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array
from numpyro import distributions
from numpyro.distributions import constraints
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import seqppl as sp
from seqppl import emissions as em

MOVES = {"initial": [0.5, 0.5], "transition": [[0.92, 0.08], [0.12, 0.88]]}
COVARIANCES = np.array([[[1, 0.6], [0.6, 1]], [[2, -0.7], [-0.7, 0.8]]])


class Laplace(em.Family):
    loc: Array = em.parameter(constraints.real)
    scale: Array = em.parameter(constraints.positive)

    def distribution(self):
        return distributions.Laplace(self.loc, self.scale)

    def guess(self, mean, sd):
        return {"loc": mean, "scale": sd}


class Dirichlet(em.Family):
    """A user's family of all channels at once, with no formula for its cdf."""

    concentration: Array = em.parameter(constraints.positive)

    def distribution(self):
        return distributions.Dirichlet(self.concentration)

    def guess(self, mean, sd):
        return {"concentration": 3 * mean}


class Case(NamedTuple):
    """`density(p, y, x, past)` is of one state's fields `p`, at a step that has some of `y`."""

    true: Any
    blank: Any
    density: Any
    inputs: bool = False
    whole_rows: bool = False

    def model(self):
        return sp.HMM(2, self.true, **MOVES)

    def simulate(self, lengths, seed=0):
        if not self.inputs:
            return self.model().simulate(lengths, seed=seed)
        return self.model().simulate(inputs=inputs(lengths, seed), seed=seed)


def inputs(lengths, seed=0):
    rng = np.random.default_rng(seed)
    steps = [[{"x": rng.normal(1, 1), "n": rng.integers(5, 30)} for _ in range(n)] for n in lengths]
    return sp.Sequences(inputs=steps)


def each(density):
    """Independent channels."""
    return lambda p, y, x, past: np.where(
        np.isnan(y), 0, density(p, np.nan_to_num(y, nan=1), x)
    ).sum()


def normal(mean, covariance, y):
    seen = ~np.isnan(y)
    return stats.multivariate_normal.logpdf(y[seen], mean[seen], covariance[seen][:, seen])


def multinomial(probs, y):
    seen = ~np.isnan(y)
    return stats.multinomial.logpmf(y[seen], y[seen].sum(), probs[seen] / probs[seen].sum())


def gamma(p, y, x=None):
    return stats.gamma.logpdf(y, p["concentration"], scale=p["mean"] / p["concentration"])


def negative_binomial(mean, size, y):
    return stats.nbinom.logpmf(y, size, size / (size + mean))


def inflated(p, y, drawn, discrete):
    drawn = np.log1p(-p["zero"]) + drawn
    return np.where(y == 0, np.logaddexp(np.log(p["zero"]), drawn if discrete else -np.inf), drawn)


def linear(p, x):
    return p["intercept"] + p["weight"][..., 0] * x["x"]


def lagged(order, density):
    def given_past(p, y, x, past):
        lags = past[::-1][:order]
        if len(lags) < order or np.isnan(lags).any():
            return 0
        return density(p, y, p["intercept"] + p["weight"] @ lags.ravel())

    return given_past


def columns(p, y, x, past):
    step, angle = ({k.split(".")[1]: v for k, v in p.items() if k.startswith(c)} for c in "sa")
    terms = gamma(step, y[0]), stats.vonmises.logpdf(y[1], angle["concentration"], angle["mean"])
    return np.nansum([*terms, 0 if np.isnan(y[2]) else np.log(p["kind.probs"][int(y[2])])])


def ordered(link, location, gaps, y):
    cuts = np.concatenate([[-np.inf, 0], gaps.cumsum(), [np.inf]])
    return np.log(np.diff(link.cdf(cuts - location))[y.astype(int)])


def detected(law, y, lower, upper):
    tails = np.where(y <= lower, law.logcdf(lower), law.logsf(upper))
    return np.where((y <= lower) | (y >= upper), tails, law.logpdf(y))


CASES = {
    "gaussian_tied": Case(
        em.Gaussian([[0, 0.3], [1.2, -0.3]], [[1, 0.5]] * 2, tied=True),
        em.Gaussian(tied=True),
        each(lambda p, y, x: stats.norm.logpdf(y, p["mean"], p["scale"])),
    ),
    "full": Case(
        em.MultivariateGaussian([[0, 0], [2, 1]], COVARIANCES),
        em.MultivariateGaussian(),
        lambda p, y, x, past: normal(p["mean"], p["covariance"], y),
    ),
    "full_tied": Case(
        em.MultivariateGaussian([[0, 0], [1.5, -0.5]], COVARIANCES[0], tied="covariance"),
        em.MultivariateGaussian(tied=True),
        lambda p, y, x, past: normal(p["mean"], p["covariance"], y),
    ),
    "poisson": Case(
        em.Poisson([[2, 5], [6, 3]]),
        em.Poisson(),
        each(lambda p, y, x: stats.poisson.logpmf(y, p["rate"])),
    ),
    "categorical": Case(
        em.Categorical([[0.7, 0.25, 0.05], [0.1, 0.2, 0.7]]),
        em.Categorical(),
        each(lambda p, y, x: np.log(p["probs"][y.astype(int)])),
    ),
    "student": Case(
        em.StudentT([0, 3], [1, 0.6], [4, 3]),
        em.StudentT(),
        each(lambda p, y, x: stats.t.logpdf(y, p["df"], p["mean"], p["scale"])),
    ),
    "bernoulli": Case(
        em.Bernoulli([[0.1, 0.7], [0.8, 0.2]]),
        em.Bernoulli(),
        each(lambda p, y, x: stats.bernoulli.logpmf(y, p["probs"])),
    ),
    "binomial": Case(
        em.Binomial([0.2, 0.45], trials="n"),
        em.Binomial(trials="n"),
        each(lambda p, y, x: stats.binom.logpmf(y, x["n"], p["probs"])),
        inputs=True,
    ),
    "multinomial": Case(
        em.Multinomial([[0.2, 0.3, 0.5], [0.5, 0.3, 0.2]], trials=8),
        em.Multinomial(),
        lambda p, y, x, past: multinomial(p["probs"], y),
    ),
    "negative_binomial": Case(
        em.NegativeBinomial([3, 20], [2, 4]),
        em.NegativeBinomial(),
        each(lambda p, y, x: negative_binomial(p["mean"], p["concentration"], y)),
    ),
    "gamma": Case(em.Gamma([1, 4], [1.5, 12]), em.Gamma(), each(gamma)),
    "log_normal": Case(
        em.LogNormal([0, 1.5], [0.8, 0.5]),
        em.LogNormal(),
        each(lambda p, y, x: stats.lognorm.logpdf(y, p["scale"], scale=np.exp(p["loc"]))),
    ),
    "beta": Case(
        em.Beta([0.3, 0.7], [5, 30]),
        em.Beta(),
        each(
            lambda p, y, x: stats.beta.logpdf(
                y, *np.array([p["mean"], 1 - p["mean"]]) * p["concentration"]
            )
        ),
    ),
    "von_mises": Case(
        em.VonMises([0.5, -2.9], [3, 1]),
        em.VonMises(),
        each(lambda p, y, x: stats.vonmises.logpdf(y, p["concentration"], p["mean"])),
    ),
    "weibull": Case(
        em.Weibull([1, 4], [0.8, 3]),
        em.Weibull(),
        each(lambda p, y, x: stats.weibull_min.logpdf(y, p["concentration"], scale=p["scale"])),
    ),
    "exponential": Case(
        em.Exponential([[0.3, 2], [2, 0.7]]),
        em.Exponential(),
        each(lambda p, y, x: stats.expon.logpdf(y, scale=1 / p["rate"])),
    ),
    "wrapped_cauchy": Case(
        em.WrappedCauchy([0.5, -2.9], [0.8, 0.5]),
        em.WrappedCauchy(),
        each(
            lambda p, y, x: stats.wrapcauchy.logpdf(
                (y - p["mean"]) % (2 * np.pi), p["concentration"]
            )
        ),
    ),
    "ordinal": Case(
        em.Ordinal([-0.5, 2.5], [0.7, 1.8]),
        em.Ordinal(),
        each(lambda p, y, x: ordered(stats.logistic, p["location"], p["gaps"], y)),
    ),
    "ordered_probit": Case(
        em.Regression(
            em.Ordinal(gaps=[0.5, 1.5], link="probit"),
            "x",
            intercept=[0, 2],
            weight=[[-0.6], [0.5]],
        ),
        em.Regression(em.Ordinal(link="probit"), "x"),
        each(lambda p, y, x: ordered(stats.norm, linear(p, x), p["gaps"], y)),
        inputs=True,
    ),
    "censored": Case(
        em.Censored(em.Gamma([1, 4], [1.5, 12]), lower=0.5, upper=5),
        em.Censored(em.Gamma(), lower=0.5, upper=5),
        each(
            lambda p, y, x: detected(
                stats.gamma(p["concentration"], scale=p["mean"] / p["concentration"]), y, 0.5, 5
            )
        ),
    ),
    "inflated_poisson": Case(
        em.ZeroInflated(em.Poisson([2, 7]), [0.4, 0.15]),
        em.ZeroInflated(em.Poisson()),
        each(lambda p, y, x: inflated(p, y, stats.poisson.logpmf(y, p["rate"]), True)),
    ),
    "inflated_gamma": Case(
        em.ZeroInflated(em.Gamma([1, 5], [2, 6]), [0.5, 0.1]),
        em.ZeroInflated(em.Gamma()),
        each(lambda p, y, x: inflated(p, y, gamma(p, y), False)),
    ),
    "mixture": Case(
        em.Mixture(
            em.Gaussian([[-4, 1], [-1, 5]], [[1, 0.5], [0.5, 1]]), 2, [[0.4, 0.6], [0.3, 0.7]]
        ),
        em.Mixture(em.Gaussian(), 2),
        lambda p, y, x, past: logsumexp(stats.norm.logpdf(y, p["mean"], p["scale"]), b=p["share"]),
    ),
    "mixture_full_tied": Case(
        em.Mixture(
            em.MultivariateGaussian(
                [[[0, 0], [2, -2]], [[3, 3], [5, 1]]], COVARIANCES[0], tied=True
            ),
            2,
            [[0.4, 0.6], [0.3, 0.7]],
        ),
        em.Mixture(em.MultivariateGaussian(tied=True), 2),
        lambda p, y, x, past: logsumexp(
            list(map(normal, p["mean"], p["covariance"], [y, y])), b=p["share"]
        ),
    ),
    "regression": Case(
        em.Regression(em.Gaussian(scale=[0.5, 1]), "x", intercept=[1, 0], weight=[[-1], [1.5]]),
        em.Regression(inputs="x"),
        each(lambda p, y, x: stats.norm.logpdf(y, linear(p, x), p["scale"])),
        inputs=True,
    ),
    "logistic": Case(
        em.Regression(em.Bernoulli(), "x", intercept=[1, -1], weight=[[-2.5], [2.5]]),
        em.Regression(em.Bernoulli(), "x"),
        each(lambda p, y, x: stats.bernoulli.logpmf(y, expit(linear(p, x)))),
        inputs=True,
    ),
    "softmax": Case(
        em.Regression(
            em.Categorical(),
            "x",
            intercept=[[0, 0, -1], [0, 1, 1]],
            weight=[[[0], [-1], [-1]], [[0], [0], [1]]],
        ),
        em.Regression(em.Categorical(), "x"),
        each(lambda p, y, x: np.log(softmax(linear(p, x))[y.astype(int)])),
        inputs=True,
    ),
    "log_linear": Case(
        em.Regression(
            em.Poisson(),
            "x",
            intercept=[[0.5, 1], [1.5, 0]],
            weight=[[[0.5], [-0.3]]] * 2,
            tied="weight",
        ),
        em.Regression(em.Poisson(), "x", tied="weight"),
        each(lambda p, y, x: stats.poisson.logpmf(y, np.exp(linear(p, x)))),
        inputs=True,
    ),
    "inflated_regression": Case(
        em.Regression(
            em.ZeroInflated(em.NegativeBinomial(concentration=4), 0.2),
            "x",
            intercept=[1, 3],
            weight=[[0.4], [-0.3]],
        ),
        em.Regression(em.ZeroInflated(em.NegativeBinomial()), "x"),
        each(
            lambda p, y, x: inflated(
                p, y, negative_binomial(np.exp(linear(p, x)), p["concentration"], y), True
            )
        ),
        inputs=True,
    ),
    "autoregression": Case(
        em.Autoregressive(
            2, em.Gaussian(scale=[0.5, 1]), intercept=[-0.3, 2], weight=[[0.5, 0.3], [-0.4, 0.1]]
        ),
        em.Autoregressive(2),
        lagged(2, lambda p, y, mean: stats.norm.logpdf(y[0], mean, p["scale"])),
    ),
    "vector_autoregression": Case(
        em.Autoregressive(
            1,
            em.MultivariateGaussian(covariance=COVARIANCES),
            intercept=[[-1, 0], [2, 1]],
            weight=[[[0.5, 0.3], [0, 0.6]], [[-0.3, 0], [0.4, 0.2]]],
        ),
        em.Autoregressive(1),
        lagged(1, lambda p, y, mean: normal(mean, p["covariance"], y)),
    ),
    "per_column": Case(
        em.PerColumn(
            {
                "step": em.Gamma([1, 3], [1.5, 4]),
                "angle": em.VonMises([2.5, 0], [0.8, 4]),
                "kind": em.Categorical([[0.7, 0.3], [0.2, 0.8]]),
            }
        ),
        em.PerColumn({"step": em.Gamma(), "angle": em.VonMises(), "kind": em.Categorical()}),
        columns,
    ),
    "own": Case(
        Laplace([0, 3], [1, 0.5]),
        Laplace(),
        each(lambda p, y, x: stats.laplace.logpdf(y, p["loc"], p["scale"])),
    ),
    "own_joint": Case(
        Dirichlet([[2, 5, 3], [8, 2, 2]]),
        Dirichlet(),
        lambda p, y, x, past: stats.dirichlet.logpdf(y / y.sum(), p["concentration"]),
        whole_rows=True,
    ),
}


def with_gaps(data, share, seed=0, whole_rows=False):
    rng, parts = np.random.default_rng(seed), []
    for part in data.observations:
        shape = (len(part), 1) if whole_rows else part.shape
        parts.append(np.where(rng.random(shape) < share, np.nan, part))
    return sp.Sequences(parts, data.inputs)
