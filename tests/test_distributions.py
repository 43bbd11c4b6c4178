"""The NumPyro distributions, against enumeration and inside NumPyro's own machinery."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from scipy import stats
from scipy.special import logsumexp

import seqppl as sp
from seqppl.distributions import HiddenMarkov, LabelPath
from tests.enumeration import Paths, log

KEY = jax.random.key(0)
INITIAL, STICKY = np.array([0.3, 0.7]), np.array([[0.9, 0.1], [0.2, 0.8]])


@pytest.mark.parametrize("by_step", [False, True])
@pytest.mark.slow
def test_a_batch_of_label_paths_equals_enumeration(by_step):
    rng, lengths = np.random.default_rng(0), np.array([4, 2, 3])
    start, node, stop = rng.normal(size=2), rng.normal(size=(2, 1, 4, 2)), rng.normal(size=(3, 2))
    edge = rng.normal(size=(3, 3, 2, 2) if by_step else (3, 2, 2))
    edge[0, ..., 1, 0] = -np.inf
    paths = LabelPath(start, node, edge, stop, lengths, edge_by_step=by_step)
    assert (paths.batch_shape, paths.event_shape) == ((2, 3), (4,))
    values = np.array([[0, 1, 1, 0], [0, 0, 1, 1], [-1, 1, -1, 1]])

    @jax.jit
    def queries(x):
        chances = x.log_prob(values[:, None, None]), x.log_prob(np.array([2, 0, 0, 0]))
        return *chances, x.sample(KEY, (2, 1500)), x.marginals(), x.best_path(), x.entropy()

    log_probs, outside, samples, marginals, best, entropy = jax.device_get(queries(paths))
    for i, j in np.ndindex(2, 3):
        true, n = Paths.of(start, node[i, 0], edge[j], stop[j], lengths[j]), lengths[j]
        fits = ((true.paths == values[:, None, :n]) | (values[:, None, :n] < 0)).all(2)
        assert_allclose(np.exp(log_probs[:, i, j]), fits @ true.probs, rtol=1e-4)
        assert_allclose(marginals[i, j, :n], true.marginals(), atol=1e-5)
        assert_array_equal(best[i, j, :n], true.best())
        assert_allclose(entropy[i, j], true.entropy(), rtol=1e-4)
        true.assert_sampled(np.reshape(samples[:, :, i, j, :n], (-1, n)))
        assert (samples[:, :, i, j, n:] == -1).all()
    assert (outside == -np.inf).all()


@pytest.mark.parametrize("by_step", [False, True])
def test_ragged_gappy_channels_equal_enumeration(by_step):
    rng, lengths = np.random.default_rng(0), np.array([4, 2, 3])
    mean = rng.normal(size=(3, 4, 2, 2) if by_step else (3, 2, 2))
    moves = rng.dirichlet([1, 1], (3, 2) if by_step else 2)
    y = rng.normal(size=(2, 3, 4, 2))
    y[:, :, 1, 0], y[0, 0, 2], y[:, 1, 2:] = np.nan, np.nan, np.inf

    def log_prob(mean, y):
        flags = {"transition_by_step": by_step, "emission_by_step": by_step}
        emission = dist.Normal(mean, 1).to_event(1)
        return HiddenMarkov(INITIAL, moves, emission, 4, length=lengths, **flags).log_prob(y)

    found = np.asarray(jax.jit(lambda x: log_prob(x, y))(mean))
    for i, j in np.ndindex(2, 3):
        node = np.nansum(stats.norm.logpdf(y[i, j][:, None], mean[j]), -1)
        expected = Paths.of(log(INITIAL), node, log(moves), length=lengths[j]).log_z
        assert_allclose(found[i, j], expected, rtol=1e-5)
    assert np.isfinite(jax.jit(jax.grad(lambda x: log_prob(x, y).sum()))(mean)).all()


@pytest.mark.parametrize("by_step", [False, True])
def test_samples_of_symbols_turn_up_as_often_as_they_should(by_step):
    probs = np.random.default_rng(0).dirichlet([1, 1], (2, 3, 2) if by_step else (2, 2))
    symbols = HiddenMarkov(INITIAL, STICKY, dist.Categorical(probs), 3, emission_by_step=by_step)
    every = np.array(list(itertools.product(range(2), repeat=3)))

    @jax.jit
    def queries(x):
        chances = x.log_prob(every[:, None]), x.log_prob(np.array([0, np.nan, 1]))
        return *chances, *x.sample_with_states(KEY, (4000,))

    log_probs, unseen, drawn, path = jax.device_get(queries(symbols))
    assert_allclose(logsumexp(log_probs, 0), 0, atol=1e-5)
    for i in range(2):
        Paths(every, np.asarray(log_probs[:, i], float), 2).assert_sampled(drawn[:, i])
        Paths.of(log(INITIAL), np.zeros((3, 2)), log(STICKY)).assert_sampled(path[:, i])
    assert_allclose(unseen, logsumexp(log_probs[np.array([1, 3])], 0), rtol=1e-5)


def test_bounds_that_differ_by_state_and_ordered_symbols():
    y, low, high = np.array([0.5, np.nan, 2.0, 1.2]), np.array([0.0, 1]), np.array([1.5, 3])
    node = np.where(np.isnan(y)[:, None], 0, stats.uniform.logpdf(y[:, None], low, high - low))
    found = HiddenMarkov(INITIAL, STICKY, dist.Uniform(low, high), 4).log_prob(y)
    assert_allclose(found, Paths.of(log(INITIAL), node, log(STICKY)).log_z, rtol=1e-5)
    grades = dist.OrderedLogistic(np.array([-1.0, 1.0]), np.array([0.0, 1.0]))
    found = HiddenMarkov(INITIAL, STICKY, grades, 2).log_prob(np.array([2, np.nan]))
    assert_allclose(np.exp(found), INITIAL @ stats.logistic.cdf([-2, 0]), rtol=1e-5)


def test_it_is_a_pytree_and_equals_the_librarys_model():
    model = sp.HMM(2, sp.emissions.Poisson([2, 9]), initial=INITIAL, transition=STICKY)
    y, counts = model.simulate(500).observations[0], dist.Poisson(np.array([2.0, 9.0]))
    found = jax.jit(lambda d: d.log_prob(y))(HiddenMarkov(INITIAL, STICKY, counts, 500))
    assert_allclose(found, model.log_likelihood(y), rtol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: HiddenMarkov(INITIAL, STICKY, dist.Normal(), 3), "batch of emission must end"),
        (lambda: HiddenMarkov(INITIAL, np.eye(3), dist.Normal(INITIAL), 3), "transition must end"),
        (lambda: HiddenMarkov(INITIAL, STICKY, dist.Normal(INITIAL), 3, length=4), "from 0 to 3"),
        (lambda: HiddenMarkov(INITIAL, STICKY, dist.Normal(INITIAL), 3).log_prob([1]), "shape"),
        (lambda: LabelPath(np.zeros((3, 2)), np.zeros((4, 5, 2)), STICKY), "do not broadcast"),
        (lambda: LabelPath(INITIAL, INITIAL, STICKY), "node must have shape"),
        (
            lambda: HiddenMarkov(
                INITIAL, STICKY, dist.MultivariateNormal(STICKY, np.eye(2)), 1
            ).log_prob(np.array([[0, np.nan]])),
            "whole or wholly missing",
        ),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def counts_and_tags(y=None, tags=None):
    """Each of six sequences has its own level of counts, and tags that follow a feature."""
    feature = np.cos(np.arange(240.0)).reshape(6, 40, 1) * np.array([0, 1])
    gap, pull = numpyro.sample("gap", dist.Uniform(1.5, 8)), numpyro.sample("pull", dist.Normal())
    with numpyro.plate("sequence", 6):
        level = numpyro.sample("level", dist.LogNormal(1, 0.3))
        rates = dist.Poisson(level[:, None] * jnp.stack([1, gap]))
        numpyro.sample("y", HiddenMarkov(INITIAL, STICKY, rates, 40), obs=y)
        numpyro.sample("tags", LabelPath(np.zeros(2), pull * feature, np.eye(2)), obs=tags)
        numpyro.sample(
            "alike", HiddenMarkov(INITIAL, STICKY, dist.Normal(INITIAL), 2), obs=alike(y)
        )


def alike(y):
    return None if y is None else np.zeros((6, 2))


@pytest.mark.slow
def test_they_work_under_plate_predictive_nuts_and_svi():
    drawn = Predictive(
        numpyro.handlers.condition(counts_and_tags, {"gap": 4.0, "pull": 1.5}), num_samples=3
    )(KEY)
    assert drawn["y"].shape == drawn["tags"].shape == (3, 6, 40)
    assert len(np.unique(drawn["alike"])) == 3 * 6 * 2
    data = np.where(np.arange(40) % 7, drawn["y"][0], np.nan), drawn["tags"][0]
    sampler = MCMC(NUTS(counts_and_tags), num_warmup=300, num_samples=500, progress_bar=False)
    sampler.run(KEY, *data)
    exact, guide = sampler.get_samples(), autoguide.AutoNormal(counts_and_tags)
    svi = SVI(counts_and_tags, guide, optax.adam(0.01), Trace_ELBO())
    rough = guide.median(svi.run(KEY, 2000, *data, progress_bar=False).params)
    for name, true in {"gap": 4, "pull": 1.5, "level": drawn["level"][0]}.items():
        mean, sd = exact[name].mean(0), exact[name].std(0)
        assert (abs(mean - true) < 3 * sd).all() and (sd < 0.25 * mean).all()
        assert (abs(rough[name] - mean) < sd).all()
