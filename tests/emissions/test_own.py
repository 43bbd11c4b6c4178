"""An emission of a user's own, and ours on traced arrays, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy import stats

import seqppl as sp
from seqppl import emissions as em
from seqppl.data._arrays import Arrays
from seqppl.emissions._encoding import encode_arrays, encoded
from seqppl.emissions._lanes import log_densities, state_cdfs, state_means, summed_statistics
from seqppl.emissions._reading import Observed
from seqppl.parameters._precision import compiled_form
from tests.marks import slow, thorough
from tests.models.families import CASES, MOVES, inputs, with_gaps


class Exposed(em.Emission):
    """Counts over an exposure. A made-up step, or an exposure of 0, would give NaN gradients."""

    rate: float = sp.parameter(constraints.positive, "state")

    def log_prob(self, y, inputs):
        return (
            y[0] * jnp.log(self.rate * inputs[0]) - self.rate * inputs[0] - jax.lax.lgamma(y[0] + 1)
        )

    def sample(self, key, state, inputs):
        return jax.random.poisson(key, self.rate[state] * inputs)

    def init(self, start):
        return {
            "rate": (start.observations.T @ start.weights / (start.inputs.T @ start.weights))[0]
        }


class Solved(Exposed):
    def statistics(self, y, weights, inputs):
        return weights * y[0], weights * inputs[0]

    def m_step(self, statistics, current):
        return {"rate": statistics[0] / statistics[1]}


class Ball(em.Emission):
    centre: float = sp.parameter(constraints.real, "state", "channel")
    radius: float = sp.parameter(constraints.positive)

    def log_prob(self, y, inputs):
        return jax.scipy.stats.norm.logpdf(y, self.centre, self.radius).sum(1)

    def sample(self, key, state, inputs):
        return self.centre[state] + self.radius * jax.random.normal(key, self.centre.shape[1:])

    def init(self, start):
        return {
            "centre": (start.weights / start.weights.sum(0)).T @ start.observations,
            "radius": 1,
        }


def alone(emission):
    return sp.HMM(1, emission, initial=[1], transition=[[1]])


def counts():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"hours": rng.uniform(1, 3, 60), "level": rng.normal(size=60)})
    frame["count"] = np.where(np.arange(60) % 7, rng.poisson(4 * frame["hours"]), np.nan)
    return frame, frame.dropna()


@pytest.mark.parametrize("kind", [Solved, slow(Exposed)])
def test_a_column_with_gaps_is_fitted_by_an_emission_of_ones_own(kind):
    frame, seen = counts()
    data = sp.Sequences.from_frame(frame, observations=["level", "count"], inputs="hours")
    emission = em.PerColumn({"count": kind(inputs=["hours"]), "level": em.Gaussian()})
    fit, rate = sp.fit_em(sp.HMM(1, emission), data), seen["count"].sum() / seen["hours"].sum()
    assert fit.model.emission["count"].rate.item() == pytest.approx(rate, 1e-3)
    level = stats.norm.logpdf(frame["level"], *stats.norm.fit(frame["level"])).sum()
    expected = stats.poisson.logpmf(seen["count"], rate * seen["hours"]).sum() + level
    assert fit.log_likelihood == pytest.approx(expected, 1e-5)


def test_missing_steps_leave_the_gradient_finite_even_if_all_are():
    @jax.jit
    @jax.grad
    def slope(rate, y):
        emission = Exposed(rate=rate, inputs=True).with_shapes(1)
        observed = encode_arrays(emission, Arrays(y[:, None], jnp.array([[0.0], [2], [3]])))
        return log_densities(emission, observed).sum()

    assert slope(2.0, np.array([np.nan, 7, 1])) == pytest.approx(8 / 2 - 5)
    assert slope(2.0, np.full(3, np.nan)) == 0


def test_means_and_cdfs_come_from_draws():
    emission, step = (
        Exposed(rate=[2, 9]).with_shapes(2),
        Observed(jnp.array([4.0]), jnp.ones(1) / 2),
    )
    means, cdfs = jax.jit(lambda: (state_means(emission, step), state_cdfs(emission, step)))()
    assert_allclose(means[:, 0], [1, 4.5], atol=0.15)
    assert_allclose(cdfs[..., 0], stats.poisson.cdf([3, 4], [[1], [4.5]]), atol=0.035)


def test_the_declared_axes_give_the_shapes():
    model = sp.HMM(2, Ball(centre=[0, 3], radius=1), **MOVES)
    assert model.emission.centre.tolist() == [[0], [3]]
    with pytest.raises(ValueError, match=r"radius has the shape \(2,\).*Name each axis"):
        sp.HMM(2, Ball(radius=[1, 2]))


def test_a_partly_missing_step_needs_a_class_that_handles_it():
    class Gappy(Ball):
        handles_missing = True

        def log_prob(self, y, inputs):
            terms = jax.scipy.stats.norm.logpdf(jnp.nan_to_num(y), self.centre, self.radius)
            return jnp.where(jnp.isnan(y), 0, terms).sum(1)

    y, given = np.array([[1, 2], [np.nan, 3]]), {"centre": [[0, 1]], "radius": 1}
    with pytest.raises(ValueError, match=r"3 at sequence 0, step 1.*handles_missing"):
        alone(Ball(**given)).log_likelihood(y)
    expected = stats.norm.logpdf([1, 1, 2]).sum()
    assert alone(Gappy(**given)).log_likelihood(y) == pytest.approx(expected)


def test_a_mistake_names_the_class_the_method_and_the_shape():
    class Unsummed(Ball):
        def log_prob(self, y, inputs):
            return -((y - self.centre) ** 2)

    class Forgetful(Ball):
        def init(self, start):
            return {"radius": 1}

    class Unfinished(em.Emission):
        log_prob, init = Ball.log_prob, Ball.init

    with pytest.raises(ValueError, match=r"Unsummed.log_prob must return the shape \(1,\)"):
        alone(Unsummed(centre=0, radius=1)).log_likelihood([[1.0]])
    with pytest.raises(ValueError, match=r"Forgetful.init must return .* 'centre'"):
        sp.fit_em(sp.HMM(1, Forgetful()), [[1.0, 2]])
    with pytest.raises(TypeError, match=r"Unfinished must define sample.*\(channels,\)"):
        Unfinished()
    with pytest.raises(ValueError, match=r"Exposed.sample must .* has 2 channels"):
        alone(Exposed(rate=1, inputs=True)).log_likelihood(sp.Sequences([np.ones((1, 2))], [[1.0]]))
    with pytest.raises(TypeError, match=r"Exposed.sample is given None for inputs"):
        alone(Exposed(rate=1)).log_likelihood([[1.0]])
    with pytest.raises(AttributeError, match=r"Exposed.init is given None for inputs"):
        sp.fit_em(sp.HMM(1, Exposed()), [[1.0, 2]])


QUICK, VARIED = ("vector_autoregression",), ("binomial", "per_column")


@pytest.mark.parametrize(
    "name", [x if x in QUICK else slow(x) if x in VARIED else thorough(x) for x in CASES]
)
def test_traced_arrays_and_parameters_have_scipys_densities(name):
    case, x = CASES[name], inputs([12]).inputs[0]
    data = with_gaps(case.simulate([12]), 0.15, whole_rows=case.whole_rows)
    y, emission = data.observations[0].reshape(12, -1), case.model().emission
    columns = {key: np.array([float(step[key]) for step in x]) for key in "xn"}

    @jax.jit
    def densities(values, y, columns):
        traced = emission.with_parameters(values).with_shapes(2)
        return log_densities(compiled_form(traced), encode_arrays(traced, Arrays(y, columns)))

    states = [{path: value[k] for path, value in emission.parameters().items()} for k in (0, 1)]
    expected = [
        [0 if np.isnan(row).all() else case.density(p, row, x[t], y[:t]) for p in states]
        for t, row in enumerate(y)
    ]
    assert_allclose(densities(emission.parameters(), y, columns)[..., 0], expected, 1e-4, 1e-4)


@pytest.mark.parametrize("name", ["mixture", "softmax", "autoregression", "per_column"])
def test_data_on_the_host_is_read_by_an_emission_whose_values_are_traced(name):
    model, x = CASES[name].model(), inputs([5]).inputs
    data = sp.Sequences([np.ones((5, model.emission.num_channels()))], x)
    found = jax.eval_shape(lambda x: model.with_parameters(x).log_prob(data), model.parameters())
    assert found.shape == ()


def test_a_traced_value_outside_the_support_is_impossible():
    families = {
        "a": em.Categorical([[0.25, 0.75]], symbols=[6, 2]),
        "b": em.Gamma(1, 1),
        "c": em.Binomial(0.5, trials=3),
        "d": em.Poisson(1),
    }
    emission = em.PerColumn(families).with_shapes(1)
    y = np.where(np.eye(5, 4), [1, 0, 4, 0.5], np.nan)
    y[4, 0] = 2
    found = jax.jit(lambda y: log_densities(emission, encode_arrays(emission, Arrays(y))))(y)
    assert_allclose(found.ravel(), [-np.inf] * 4 + [np.log(0.75)], 1e-6)


@pytest.mark.parametrize("name", ["categorical", slow("mixture_full_tied"), thorough("per_column")])
def test_the_total_of_the_statistics_is_the_sum_of_each_steps(name):
    emission, data = CASES[name].model().emission, with_gaps(CASES[name].simulate([12]), 0.2)
    observed, emission = encoded(emission, data), compiled_form(emission)
    weights = np.random.default_rng(0).random((len(observed.values), 2, 1), np.float32)

    @jax.jit
    def both(emission):
        def one(step, weights):
            return emission.statistics(step.values, weights, step.inputs)

        lane = observed.mapped(lambda x: x[..., 0])
        each = jax.vmap(one, (Observed(0, 0, None), 0))(lane, weights[..., 0])
        return jax.tree.map(lambda x: x.sum(0), each), summed_statistics(
            emission, observed, weights
        )

    jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-4, 1e-5), *both(emission))
