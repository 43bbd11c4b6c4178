"""Small random posteriors, each with all its paths written out."""

import itertools
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np
import pytest
from scipy.stats import norm

import seqppl as sp
from seqppl.models._inference import chains_of
from tests.enumeration import Paths, log

KINDS = ["chain", "zeros", "mixture", "reweighted"]
every_kind = pytest.mark.parametrize("kind", KINDS)


class Case(NamedTuple):
    posterior: sp.Posterior
    oracles: list  # None for an empty sequence.
    models: list
    observations: list

    def each(self, *results):
        return [x for x in zip(self.oracles, *results, strict=True) if x[0] is not None]


def random_model(rng, states, zeros=False, names=None, spread=1.0):
    transition = rng.dirichlet(np.ones(states), states)
    if zeros:
        transition[1, 0] = 0
    initial = rng.dirichlet(np.ones(states)) * (np.arange(states) != (1 if zeros else -1))
    emission = sp.emissions.Gaussian(spread * np.arange(states) + rng.normal(0, 0.3, states), 1)
    transition /= transition.sum(1, keepdims=True)
    return sp.HMM(names or states, emission, initial=initial / initial.sum(), transition=transition)


def paths_of(model, y):
    node = np.nan_to_num(
        norm.logpdf(np.array(y)[:, None], model.emission.mean, model.emission.scale)
    )
    return Paths.of(log(model.initial), node, log(model.transition))


def mixed(models, data, reweight=False):
    """The posterior that a Bayesian fit with these draws would give."""
    parts = [chains_of(model, data, False) for model in models]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *(part.model for part in parts))
    return sp.Posterior(
        replace(parts[0], model=stacked, draws=len(models)), models[0].state_names, reweight
    )


def case(kind, seed, states=3, lengths=(4, 1, 0, 3, 4), names=None, spread=1.0):
    rng = np.random.default_rng(seed)
    count = 3 if kind in ("mixture", "reweighted") else 1
    models = [random_model(rng, states, kind == "zeros", names, spread) for _ in range(count)]
    observations = [spread * rng.integers(states, size=n) + rng.normal(size=n) for n in lengths]
    observations[0][1] = np.nan
    reweight = kind == "reweighted"
    oracles = [
        Paths.mixture([paths_of(model, y) for model in models], reweight) if len(y) else None
        for y in observations
    ]
    data = sp.Sequences(observations)
    posterior = mixed(models, data, reweight) if count > 1 else models[0].infer(data)
    return Case(posterior, oracles, models, observations)


def expected(oracle, cost, action):
    """`cost(action, truths)` prices one action against all paths at once."""
    return oracle.probs @ cost(np.asarray(action), oracle.paths)


def least(oracle, cost, actions=None):
    if actions is None:
        return (_every_cost(cost, tuple(map(tuple, oracle.paths.tolist()))) @ oracle.probs).min()
    return min(expected(oracle, cost, a) for a in actions)


@lru_cache(32)
def _every_cost(cost, paths):
    """Of each path as the action, against each as the truth. Sequences of one length share it."""
    paths = np.array(paths)
    return np.array([cost(action, paths) for action in paths])


def all_paths(oracle, values):
    return itertools.product(range(values), repeat=oracle.paths.shape[1])


def assert_best(case, loss, cost, actions=lambda oracle: None):
    """The decision is exact, and the loss as a function agrees with `cost`."""
    decision = sp.decide(case.posterior, loss)
    assert decision.exact and not decision.standard_error.any()
    for oracle, action, reported in case.each(decision.actions, decision.expected_cost):
        assert reported == pytest.approx(expected(oracle, cost, action), rel=1e-4, abs=1e-5)
        assert reported == pytest.approx(least(oracle, cost, actions(oracle)), rel=1e-4, abs=1e-5)
        truths = oracle.paths[:: len(oracle.paths) // 5 + 1]
        realised = [loss(action, truth, case.posterior.states) for truth in truths]
        np.testing.assert_allclose(realised, cost(np.asarray(action), truths), atol=1e-9)
    return decision
