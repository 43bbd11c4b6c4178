"""Fits, summaries and draws of a user's parts, which declare as little as they may."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import distributions as dist
from numpyro.distributions import constraints
from scipy import optimize, special, stats

import seqppl as sp
from seqppl.fit.bayes._task import BayesianTask
from seqppl.fit.task._task import Task

PATH = np.arange(120) // 20 % 2
Y = np.random.default_rng(0).normal(8 * PATH)
DATA = sp.Sequences(np.split(Y, 3), groups=["x", "y", "z"])


class Levels(sp.Model):
    """With no emission, no path "transition", two scalars, an unnamed axis, and no `simulate`."""

    stay: float = sp.parameter(constraints.unit_interval)
    scale: float = sp.parameter(constraints.positive)
    level: float = sp.parameter(constraints.real, "state")
    spare: float = sp.parameter(constraints.real)

    def chain(self, observations, inputs):
        edge = jnp.log(jnp.where(jnp.eye(2), self.stay, 1 - self.stay))
        node = dist.Normal(self.level, self.scale).log_prob(observations[:, None])
        return sp.Chain(jnp.log(jnp.full(2, 0.5)), node, edge)

    def init(self, start):
        level = start.rng.permutation([1.0, 6.0])
        return {"stay": 0.8, "scale": 2.0, "level": level, "spare": np.zeros(3)}


class Simulated(Levels):
    def simulate(self, length, *, inputs=None, seed=0):
        path = np.random.default_rng(seed).integers(2, size=length)
        return sp.Sequences([self.level[path]], labels=[path])


class Shifted(sp.emissions.Emission):
    """The second state lies `shift` higher than its `loc` says, which no axis shows."""

    loc: float = sp.parameter(constraints.real, "state")
    shift: float = 0.0

    def log_prob(self, y, inputs):
        return dist.Normal(self.loc + np.array([0, self.shift])).log_prob(y[0])

    def sample(self, key, state, inputs):
        return self.loc[state] + self.shift * state + jax.random.normal(key, (1,))

    def init(self, start):
        return {"loc": np.array([1.0, 6.0]) - [0, self.shift]}


class Ordered(Shifted):
    def default_priors(self, data):
        return {"loc": dist.Normal(np.array([0.0, 8.0]), 3.0)}


def levels(kind=Levels):
    return kind(states=["low", "high"], spare=np.zeros(3))


@pytest.fixture(scope="module")
def fit():
    return sp.fit_em(levels(), DATA, fixed=["spare"], restarts=2, seed=3)


@pytest.fixture(scope="module")
def prior():
    return sp.sample_prior(levels(), DATA, pooled=["level", "scale"], draws=16)


def test_a_whole_model_is_sorted_by_what_its_states_emit(fit):
    assert_allclose(fit.model.level, [Y[PATH == k].mean() for k in (0, 1)], atol=1e-2)
    summary = fit.summary()
    assert "sorted by level" in repr(summary) and "stay" in repr(summary)
    spares = [f"spare[{i}]" for i in range(3)]
    assert list(summary.to_frame().index) == ["stay", "scale", "level[low]", "level[high]", *spares]
    assert_array_equal(fit.reorder(["high", "low"]).model.level, fit.model.level[::-1])


@pytest.mark.slow
def test_standard_errors_are_those_of_separate_samples_in_any_units():
    start = {"stay": 0.9, "scale": 1e3, "level": [0, 8e3], "spare": np.zeros(3)}
    fit = sp.fit_em(levels().with_parameters(start), np.split(1e3 * Y, 3), fixed=["spare"])
    errors = fit.intervals()["standard_error"]
    assert_allclose(errors[["level[low]", "level[high]"]], fit.model.scale / 60**0.5, rtol=0.01)
    assert errors["scale"] == pytest.approx(fit.model.scale / 240**0.5, rel=0.01)


def test_a_structure_in_the_code_is_neither_sorted_nor_reordered(tmp_path):
    fit = sp.fit_em(sp.HMM(2, Shifted(shift=20.0)), DATA, restarts=1)
    assert_allclose(fit.model.emission.loc, [0, -12], atol=0.3)
    assert fit.model.log_likelihood(DATA) == pytest.approx(fit.log_likelihood, abs=1e-3)
    sp.save(fit, tmp_path / "fit")
    for each in (fit, sp.load(tmp_path / "fit", classes=[Shifted])):
        with pytest.raises(ValueError, match="own code tells its states apart"):
            each.reorder([1, 0])
    assert fit.rename(["a", "b"]).model.states == ["a", "b"]


def test_a_default_prior_may_tell_the_states_apart():
    tasks = (BayesianTask(sp.HMM(2, x()), DATA, None, None, None, 0) for x in (Shifted, Ordered))
    assert [task.symmetric for task in tasks] == [True, False]


@pytest.mark.slow
def test_a_chain_starts_within_its_prior_where_the_likelihood_has_no_maximum():
    class Unbounded(Shifted):
        logit: float = sp.parameter(constraints.real)

        def log_prob(self, y, inputs):
            return super().log_prob(y, inputs) + jax.nn.log_sigmoid(self.logit)

    model = sp.HMM(2, Unbounded(loc=[0, 8], logit=0))
    (start,) = BayesianTask(model, DATA, None, None, None, 0).targets(1, 1, progress=False)
    mode = optimize.brentq(lambda x: 120 * special.expit(-x) - x / 2.5**2, 0, 20)
    assert start.problem.model.emission.logit == pytest.approx(mode, abs=0.1)


def test_starts_differ_though_init_always_gives_the_same():
    starts = Task(sp.HMM(2, Shifted()), DATA, None, None, 0).starts(3)
    assert len({tuple(start.model.emission.loc.tolist()) for start in starts}) == 3


def test_every_parameter_has_a_prior_to_draw_from(prior):
    priors = sp.default_priors(levels(), DATA)
    assert list(priors) == ["stay", "scale", "level", "spare"]
    assert stats.kstest(prior.samples["stay"][0], "uniform").pvalue > 0.01
    assert (np.diff(prior.samples["level"]) > 0).all()
    assert prior.derive(lambda model: model.stay)["mean"][0] == pytest.approx(
        prior.samples["stay"].mean()
    )
    assert prior.new_group().samples["scale"].shape == (1, 16)


def test_arviz_gets_all_but_the_simulations_of_a_model_that_has_none(prior):
    groups = prior.to_arviz()
    assert groups.prior["group.scale"].shape == (1, 16, 3) and groups.prior["spare"].ndim == 3
    assert not hasattr(groups, "prior_predictive")
    with pytest.raises(NotImplementedError, match="simulate"):
        prior.simulate()


def test_each_group_is_simulated_under_its_own_values():
    data = sp.Sequences(np.split(Y, 3), groups=["y", "x", "y"])
    prior = sp.sample_prior(levels(Simulated), data, pooled=["level"], draws=2)
    for values, drawn in zip(prior.samples["group.level"][0], prior.simulate(draws=2), strict=True):
        for group, y, path in zip("yxy", drawn.observations, drawn.labels, strict=True):
            assert_allclose(np.ravel(y), values[prior.groups.index(group), path], rtol=1e-6)
    assert prior.to_arviz().prior_predictive["observation"].shape == (1, 2, 120)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:.*Take more")
def test_chains_that_start_in_either_order_are_relabelled():
    fit = sp.fit_nuts(levels(), DATA, fixed=["spare"], warmup=100, draws=100)
    assert_allclose(fit.samples["level"].mean(1), [[0.1, 8.1]] * 4, atol=0.15)
    groups = fit.to_arviz()
    assert groups.log_likelihood["observation"].shape == (4, 100, 120)
    assert not hasattr(groups, "posterior_predictive")
