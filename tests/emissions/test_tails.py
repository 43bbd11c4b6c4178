"""The logs of both tails of each family, against SciPy, from the middle to far beyond float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions
from numpyro.distributions import constraints
from scipy import stats

from seqppl import emissions as em
from seqppl.parameters._paths import with_values
from seqppl.parameters._precision import compiled_form
from tests.marks import thorough
from tests.models.families import Laplace


class OwnGamma(em.Gamma):
    """NumPyro's cdf has no second derivative in the shape."""

    def distribution(self):
        return distributions.Gamma(self.concentration, self.concentration / self.mean)


class OwnPoisson(em.Poisson):
    def distribution(self):
        return distributions.Poisson(self.rate)


class Pareto(em.Family):
    """Its support depends on a parameter."""

    scale: float = em.parameter(constraints.positive)
    alpha: float = em.parameter(constraints.positive)

    def distribution(self):
        return distributions.Pareto(self.scale, self.alpha)

    def guess(self, mean, sd):
        return {"scale": mean / 10, "alpha": 2}


def gamma(mean, shape):
    return stats.gamma(shape, scale=mean / shape)


LAWS = {
    "gamma": (em.Gamma([1, 3, 2], [0.3, 4, 1e4]), gamma),
    "student": (em.StudentT([0, 1, 2], [1, 2, 3], [1.5, 6, 1e4]), lambda m, s, n: stats.t(n, m, s)),
    "gaussian": (em.Gaussian([0, 1, 2], [1, 2, 0.1]), stats.norm),
    "log_normal": (em.LogNormal([0, 1, 2], 0.5), lambda m, s: stats.lognorm(s, scale=np.exp(m))),
    "weibull": (em.Weibull([1, 3, 2], [0.7, 2, 9]), lambda s, k: stats.weibull_min(k, scale=s)),
    "exponential": (em.Exponential([1, 30, 0.01]), lambda rate: stats.expon(scale=1 / rate)),
    "beta": (em.Beta([0.1, 0.3, 0.01], [30, 80, 1e4]), lambda m, n: stats.beta(m * n, n - m * n)),
    "poisson": (em.Poisson([0.2, 7, 5e3]), stats.poisson),
    "negative_binomial": (
        em.NegativeBinomial([3, 50, 8], [0.3, 4, 1e4]),
        lambda mean, size: stats.nbinom(size, size / (size + mean)),
    ),
    "binomial": (em.Binomial([0.01, 0.4, 0.7], trials=900), lambda p: stats.binom(900, p)),
    "own": (Laplace([0, 1, 2], [1, 2, 0.1]), stats.laplace),
    "own_gamma": (OwnGamma([1, 3, 2], [1.5, 4, 30]), gamma),
    "own_poisson": (OwnPoisson([0.2, 7, 90]), stats.poisson),
    "own_pareto": (Pareto([1, 2, 3], [3, 4, 9]), lambda s, a: stats.pareto(a, scale=s)),
}
USUAL = "gamma", "student"


def points(law, is_discrete):
    """Far below, in the middle, and so far above that float32 has no such probability."""
    least, median = law.support()[0], law.median()
    with np.errstate(all="ignore"):
        below = law.ppf(np.array([1e-5, 0.02, 0.45, 0.6])[:, None])
        lowest = below[0] - 3 * (median - below[0])
        lowest = np.maximum(lowest, least + (below[0] - least) * (0.5 if np.any(least) else 0.01))
        far = law.isf(np.array([0.02, 1e-5, 1e-14])[:, None])
    farthest = np.minimum(far[-1] + (far[-1] - median), (far[-1] + law.support()[1]) / 2)
    y = np.vstack(
        [np.where(np.isnan(lowest), 4 * below[0] - 3 * median, lowest), below, far, farthest]
    )
    return np.float32(np.floor(y) if is_discrete else y).astype(float)


@pytest.mark.parametrize("name", [x if x in USUAL else thorough(x) for x in LAWS])
def test_both_tails_and_their_derivatives_are_scipys(name):
    family, law = LAWS[name]
    family = family.with_shapes(3)
    names, values = zip(*family.parameters().items(), strict=True)
    values = np.float32(values).astype(float)
    y, inputs = points(law(*values), family.is_discrete()), jnp.array([900.0])

    def tails(values, y):
        one = with_values(compiled_form(family), dict(zip(names, values[:, None], strict=True)))
        return jnp.stack(one.log_tails(y[None], inputs))[:, 0, 0]

    def with_derivatives(values, y):
        slopes = jax.jacrev(tails)
        return tails(values, y), *jax.jvp(lambda x: slopes(x, y), (values,), (values,))

    each = jax.jit(jax.vmap(jax.vmap(with_derivatives, (1, 0)), (None, 0)))
    found, slopes, curvature = each(np.float32(values), np.float32(y))

    def expected(values):
        with np.errstate(all="ignore"):
            return np.stack([law(*values).logcdf(y), law(*values).logsf(y)], -1)

    # Within a few roundings of a bound that is not 0, float32 does not know the point itself.
    known = (
        np.isfinite(expected(values))
        & ~np.isclose(y, law(*values).support()[0], 1e-4, 0)[..., None]
    )
    assert known.mean() > 0.7
    assert_allclose(found[known], expected(values)[known], rtol=2e-4, atol=2e-5)
    assert np.isfinite(slopes).all() and np.isfinite(curvature).all()
    for i, size in enumerate(np.where(values == 0, 1, values)):
        step = 1e-7 * size * (np.arange(len(values)) == i)[:, None]
        with np.errstate(all="ignore"):
            change = (expected(values + step) - expected(values - step)) / 2e-7
        assert_allclose(
            (slopes[..., i] * size[:, None])[known], change[known], rtol=5e-3, atol=3e-3
        )


def test_a_normal_tail_keeps_its_curvature_a_thousand_sds_out():
    def upper(mean):
        return em.Gaussian(mean[None], jnp.ones(1)).log_tails(jnp.array([1000.0]))[1][0, 0]

    slope, curvature = jax.jit(jax.value_and_grad(jax.grad(upper)))(0.0)
    assert_allclose([slope, curvature], [1000, -1], rtol=1e-4)
