"""An HSMM whose durations and choices of the next state follow inputs."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import seqppl as sp
from seqppl import emissions as em
from seqppl.parameters._precision import compiled_form
from tests.enumeration import Paths, log
from tests.marks import thorough

INITIAL, MEANS = np.array([0.5, 0.3, 0.2]), np.array([0.0, 3.0, 6.0])
NEXT = np.array([[0, 0.6, 0.4], [0.5, 0, 0.5], [0.3, 0.7, 0]])
PULL = np.array([[0, 0, 1.5], [0, 0, -1], [0, 0.8, 0]])[..., None]
INTERCEPT, SLOPES = np.log([2.0, 3.0, 1.5]), np.array([[0.5, 0], [-0.4, 0.3], [0, -0.5]])


def driven(family=None, longest=7, **changes):
    duration = em.Regression(
        family or em.Poisson(), ["heat", "load"], intercept=INTERCEPT, weight=SLOPES
    )
    given = {"transition_inputs": ["load"], "transition_weight": PULL} | changes
    emission = em.Gaussian(MEANS, 1)
    return sp.HSMM(
        3, emission, duration, longest=longest, initial=INITIAL, transition=NEXT, **given
    )


def inputs(steps, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(steps, 2)), None, ["heat", "load"])


def enumerated(law, longest, y, x, pull=PULL):
    """Every path, from SciPy's hazards at each step's own inputs."""
    lengths, counts = np.arange(2000), np.exp(INTERCEPT + x.to_numpy() @ SLOPES.T)
    pmf = law(counts[..., None]).pmf(lengths)
    hazard = pmf[..., :longest] / law(counts[..., None]).sf(lengths[:longest] - 1)
    old = pmf[..., longest - 1 :]
    hazard[..., -1] = old.sum(-1) / (old @ (1 + lengths[: old.shape[-1]]))
    following = softmax(log(NEXT) + pull[..., 0] * x["load"].to_numpy()[:, None, None], -1)
    node = np.nan_to_num(stats.norm.logpdf(y[:, None], MEANS))
    paths, scores = np.array(list(itertools.product(range(3), repeat=len(y)))), []
    for path in paths:
        chance, age = INITIAL[path[0]], 0
        for t, (before, now) in enumerate(itertools.pairwise(path), 1):
            ends = hazard[t, before, min(age, longest - 1)]
            chance *= 1 - ends if now == before else ends * following[t, before, now]
            age = age + 1 if now == before else 0
        scores.append(np.log(chance) + node[np.arange(len(y)), path].sum())
    return Paths(paths, np.array(scores), 3)


def overdispersed(mean):
    return stats.nbinom(2, 2 / (2 + mean))


Y, X = np.array([0.5, 1.4, np.nan, 1.8, 4.4, 4.6, 1.0]), inputs(7)
DATA = sp.Sequences([Y], [X])


@pytest.mark.parametrize(
    ("family", "law", "longest", "chooses"),
    [
        (em.Poisson(), stats.poisson, 7, True),
        thorough(em.Poisson(), stats.poisson, 3, True),
        thorough(em.NegativeBinomial(concentration=2), overdispersed, 7, False),
    ],
)
def test_inference_agrees_with_every_path(family, law, longest, chooses):
    plain = {} if chooses else {"transition_inputs": False, "transition_weight": None}
    model, truth = driven(family, longest, **plain), enumerated(law, longest, Y, X, PULL * chooses)
    assert_allclose(model.log_likelihood(DATA), truth.log_z, rtol=1e-5)
    posterior = model.infer(DATA)
    assert_allclose(posterior.marginals()[0], truth.marginals(), atol=3e-5)
    assert posterior.best_path()[0].tolist() == truth.best().tolist()


def test_constant_inputs_give_the_familys_own_law_and_mean():
    model = driven(em.NegativeBinomial(concentration=2))
    held = {"heat": 2.0, "load": -1.0}
    means = np.exp(INTERCEPT + SLOPES @ [2, -1])
    found = sp.checks.dwell_times(model, inputs=held, longest=6).to_frame().to_numpy()
    assert_allclose(found, overdispersed(means).pmf(np.arange(6)[:, None]), rtol=1e-6)
    stays = sp.checks.stationary(model, held).to_frame()["mean_dwell"]
    assert_allclose(stays, 1 + means, rtol=1e-3)


def test_a_step_holds_only_the_possible_transitions():
    part = compiled_form(driven(longest=500).transitions)
    program = jax.make_jaxpr(lambda part: part.entry_potentials(np.ones(3, np.float32)))(part)
    assert max(x.aval.size for step in program.eqns for x in step.outvars) <= 3 * 3 * 500


def test_what_cannot_work_is_refused_by_name():
    with pytest.raises(ValueError, match="would need"):
        driven(longest=80_000).log_likelihood(sp.Sequences([np.zeros(20_000)], [inputs(20_000)]))
    with pytest.raises(ValueError, match="no input 'heat'"):
        driven().log_likelihood(sp.Sequences([Y], [X[["load"]]]))
    with pytest.raises(TypeError, match="family of counts"):
        sp.HSMM(2, em.Gaussian(), em.Regression(em.Categorical()))
    with pytest.raises(ValueError, match="needs transition_inputs"):
        driven(transition_inputs=False)
    narrow = em.Regression(em.Poisson(), intercept=0, weight=[[1], [1]])
    with pytest.raises(ValueError, match=r"duration\.weight is for 1 input"):
        sp.HSMM(2, em.Gaussian([0, 1], 1), narrow, initial=[1, 0]).log_likelihood(DATA)


def test_inputs_that_outlast_the_default_longest_draw_a_warning():
    model = driven(longest=None)
    model.transitions.require_valid(DATA)
    with pytest.warns(UserWarning, match="Raise longest"):
        model.transitions.require_valid(sp.Sequences([Y], [X.add([9, 0])]))


@pytest.mark.optimised
@pytest.mark.parametrize("fitter", [thorough(sp.fit_gradient), thorough(sp.fit_em)])
def test_a_fit_recovers_the_effects_of_inputs_far_from_zero(fitter, tmp_path):
    truth, frames = driven(longest=16), [inputs(300, seed) for seed in range(16)]
    observations = truth.simulate(inputs=frames).observations
    data = sp.Sequences(observations, [x.add([1.7e9, 0]) for x in frames])
    duration = em.Regression(em.Poisson(), ["heat", "load"])
    model = sp.HSMM(3, em.Gaussian(), duration, longest=16, transition_inputs=["load"])
    fit = fitter(model, data, restarts=1)
    assert fit.log_likelihood > truth.log_likelihood(sp.Sequences(observations, frames))
    assert_allclose(fit.model.duration.weight, SLOPES, atol=0.1)
    assert_allclose(fit.model.transition_weight, PULL, atol=0.5)
    sp.save(fit, tmp_path / "fit")
    loaded = sp.load(tmp_path / "fit").model
    assert_allclose(loaded.log_likelihood(data), fit.log_likelihood, rtol=1e-5)


def test_two_states_leave_the_inputs_no_choice_to_drive():
    with pytest.raises(ValueError, match="To drive when a sojourn ends, give duration as"):
        sp.HSMM(2, sp.emissions.Gaussian(), sp.emissions.Poisson(), transition_inputs=["load"])
