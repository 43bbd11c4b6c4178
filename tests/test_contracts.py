"""Our own parts keep the contracts of `seqppl.testing`, and each kind of faulty part is caught."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.distributions import constraints

import seqppl as sp
from seqppl import emissions as em
from seqppl import transitions as tr
from seqppl.testing import check_emission, check_model, check_transitions
from tests.marks import slow, thorough
from tests.models import families

STICKY = [[0.8, 0.2], [0.3, 0.7]]
X = np.random.default_rng(0).normal(size=(120, 1))
INPUTS = sp.Sequences(inputs=[X])
LABELLED = sp.Sequences(inputs=[X], labels=[np.arange(120) // 7 % 2])
WEIGHT = [[[0], [1]], [[-1], [0]]]
TAGGER = {"weight": [[0.5, -1]], "transition": [[1, 0], [0.5, 1]]}
CHECKS = ["likelihood", "gradient", "normalised", "samples", "m_step", "init", "saving"]


@pytest.mark.parametrize(
    "name", [(slow if x == "gaussian_tied" else thorough)(x) for x in families.CASES]
)
def test_our_emissions(name):
    case = families.CASES[name]
    check_emission(case.true, case.simulate([120]) if case.inputs else None)


@pytest.mark.parametrize(
    ("part", "data"),
    [
        slow(tr.Matrix(STICKY), None, id="matrix"),
        thorough(tr.Regression(STICKY, weight=WEIGHT), INPUTS, id="regression"),
        thorough(
            tr.Durations(em.Poisson([2, 4]), [[0, 1], [1, 0]], longest=12), None, id="durations"
        ),
    ],
)
def test_our_transitions(part, data):
    check_transitions(part, data)


GAUSSIAN, HALVES = em.Gaussian([0, 3], 1), [0.5, 0.5]
DRIVEN = {"initial": HALVES, "transition": STICKY, "transition_weight": WEIGHT}


@pytest.mark.parametrize(
    ("model", "data"),
    [
        thorough(sp.HMM(2, GAUSSIAN, initial="stationary", transition=STICKY), None, id="HMM"),
        thorough(sp.IOHMM(2, GAUSSIAN, **DRIVEN), sp.IOHMM(2, GAUSSIAN, **DRIVEN), id="IOHMM"),
        thorough(
            sp.HSMM(2, GAUSSIAN, em.Poisson([2, 4]), longest=12, initial=HALVES), None, id="HSMM"
        ),
        slow(sp.CRF(2, **TAGGER), LABELLED, id="CRF"),
        thorough(sp.MEMM(2, **TAGGER), LABELLED, id="MEMM"),
    ],
)
def test_our_models(model, data):
    check_model(model, data.simulate(inputs=INPUTS) if isinstance(data, sp.Model) else data)


class Waiting(em.Emission):
    """Exponential waiting times, with the `fault` that is named."""

    rate: jax.Array = sp.parameter(constraints.positive, "state")
    fault: str = ""

    def log_prob(self, y, inputs):
        rate = jax.lax.stop_gradient(self.rate) if self.fault == "gradient" else self.rate
        constant = {"samples": 0, "density": jnp.log(2 * rate)}.get(self.fault, jnp.log(rate))
        return (constant - rate * y)[: 1 if self.fault == "shape" else None]

    def sample(self, key, state, inputs):
        return jax.random.exponential(key, (1,)) / self.rate[state]

    def init(self, start):
        return {"rate": np.ones(start.states + (self.fault == "init"))}

    def statistics(self, y, weights, inputs):
        return weights, weights * y

    def m_step(self, statistics, current):
        return {"rate": statistics[0] / statistics[1] * (1.5 if self.fault == "m_step" else 1)}

    def mean(self, inputs):
        return (self.rate if self.fault == "mean" else 1 / self.rate)[:, None]

    def cdf(self, y, inputs):
        return (1 - jnp.exp(-y * self.rate ** (2 if self.fault == "cdf" else 1)))[:, None]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        slow("gradient", r"Waiting\.log_prob has a wrong gradient in emission\.rate"),
        slow("samples", r"Waiting\.log_prob disagrees with the samples about emission\.rate"),
        slow("density", r"Waiting\.log_prob adds up to"),
        slow("m_step", r"Waiting\.m_step (lowers|stops)"),
        slow("mean", r"Waiting\.mean differs"),
        slow("cdf", r"Waiting\.cdf disagrees"),
    ],
)
def test_a_faulty_emission_fails_its_check(fault, message):
    others = {*CHECKS, "density", "mean", "cdf"} - {fault}
    with pytest.raises(AssertionError, match=message):
        check_emission(Waiting(rate=[0.5, 4], fault=fault), skip=others)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("shape", r"Waiting\.log_prob.*\(2,\).*\(1,\)"), ("init", r"Waiting\.init.*\(2,\)")],
)
def test_a_wrong_shape_names_the_method_and_the_shape_expected(fault, message):
    only = "likelihood" if fault == "shape" else fault
    others = {*CHECKS, "density", "mean", "cdf"} - {only}
    with pytest.raises((TypeError, ValueError), match=message):
        check_emission(Waiting(rate=[0.5, 4], fault=fault), [[0.5, 2, 1]], skip=others)


class Leaky(sp.Model):
    """Its rows of transitions sum to 1.2."""

    rate: jax.Array = sp.parameter(constraints.positive, "state")

    def chain(self, observations, inputs):
        node = jax.scipy.stats.poisson.logpmf(observations[:, None], self.rate)
        return sp.Chain(jnp.log(jnp.array(HALVES)), node, jnp.log(jnp.full((2, 2), 0.6)))


def test_a_model_whose_paths_do_not_sum_to_one_fails():
    with pytest.raises(AssertionError, match=r"Leaky\.chain gives the paths a total .* 1\.44"):
        check_model(Leaky(states=2, rate=[1, 5]), [[1, 4, 2]], skip=set(CHECKS) - {"normalised"})


def test_the_checks_refuse_what_they_cannot_check():
    with pytest.raises(ValueError, match="Give Poisson a value for 'rate'"):
        check_emission(em.Poisson())
    with pytest.raises(TypeError, match="Leaky cannot simulate"):
        check_model(Leaky(states=2, rate=[1, 5]))
    with pytest.raises(ValueError, match="skip names 'sample'"):
        check_emission(GAUSSIAN, skip=["sample"])
