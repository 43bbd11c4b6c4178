"""exp(Q t) and its derivatives, against scipy and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.stats import poisson

from seqppl.transitions import Continuous
from seqppl.transitions._exponential import exponential
from tests.marks import thorough

GAPS = np.array([0, 1e-14, 1e-5, 0.3, 4, 30, 900, 1e6])
LADDER = np.eye(4, k=1)  # One eigenvalue three times over, with a single eigenvector.
CYCLE = np.array([[0, 3, 0, 0], [0.1, 0, 0.5, 0], [0, 2, 0, 1e-3], [1e-4, 0, 0, 0]])


def generator(rates):
    return rates - np.diag(rates.sum(1))


@jax.jit
def logs(rates, gaps):
    return jnp.moveaxis(exponential(rates, gaps, True), -1, 0)


@pytest.mark.parametrize("copies", [1, thorough(len(GAPS))])
def test_small_probabilities_keep_their_digits_and_impossible_ones_are_exact(copies):
    found = np.asarray(logs(np.repeat(0.7 * LADDER[..., None], copies, 2), GAPS))
    assert_allclose(found[:, 0, :3], poisson.logpmf(range(3), 0.7 * GAPS[:, None]), 2e-5, 1e-5)
    assert_allclose(found[1:, 0, 3], poisson.logsf(2, 0.7 * GAPS[1:]), 2e-5, 1e-5)
    assert (found[:, np.tri(4, k=-1, dtype=bool)] == -np.inf).all()
    assert (np.exp(found[0]) == np.eye(4)).all()
    stiff = np.exp(logs(np.repeat(CYCLE[..., None], copies, 2), GAPS))
    assert_allclose(stiff[2:], [expm(generator(CYCLE) * t) for t in GAPS[2:]], 1e-4)


def test_derivatives_at_repeated_eigenvalues_and_any_gap():
    """With rates a and b, the chance of exactly one jump is a (e^-at - e^-bt) / (b - a)."""

    def one_jump(first_two, gap):
        rates = jnp.diag(jnp.append(first_two, 0.7), 1)
        return exponential(rates[..., None], gap[None], True)[0, (gap > 0).astype(int), 0]

    def slope_twice(*arguments):
        return (jax.grad(one_jump)(*arguments),) * 2

    both, rates = jax.jit(jax.jacfwd(slope_twice, has_aux=True)), np.full(2, 0.7)
    for t in GAPS[:-1]:
        hessian, slope = both(rates, t)
        assert_allclose(slope, [(t > 0) / 0.7 - t / 2, -t / 2], 2e-3, 1e-5)
        curvature = t**2 / 12 * np.array([[1, -1], [-1, 1]]) - np.diag([(t > 0) / 0.49, 0])
        assert_allclose(hessian, curvature, 1e-2, 1e-3)


def test_probabilities_take_any_shape_and_the_inputs_by_name():
    part = Continuous(CYCLE, weight=0.5 * LADDER[..., None], inputs=["dose"])
    expected = [expm(generator(CYCLE * np.exp(LADDER)) * t) for t in GAPS]
    found = part.probabilities(GAPS.reshape(2, 4), {"dose": 2})
    assert_allclose(found.reshape(-1, 4, 4), expected, 1e-4, 1e-12)
    assert_allclose(part.generator(), generator(CYCLE))
    with pytest.raises(ValueError, match="elapsed must be at least 0"):
        part.probabilities(-1)


@pytest.mark.thorough
@pytest.mark.parametrize("copies", [1, 9000])
def test_many_gaps_go_in_blocks(copies):
    gaps = np.linspace(0, 40, 9000)

    def survival(rate):
        return exponential(jnp.repeat(rate * LADDER[..., None], copies, 2), gaps, True)[1, 1].sum()

    found = jax.jit(jax.value_and_grad(survival))(1.5)
    assert_allclose(found, [-1.5 * gaps.sum(), -gaps.sum()], 1e-4)


@pytest.mark.thorough
def test_float64():
    with jax.enable_x64():
        found = np.asarray(logs(0.7 * LADDER[..., None], GAPS))
    assert_allclose(found[:, 0, :3], poisson.logpmf(range(3), 0.7 * GAPS[:, None]), 1e-11, 1e-12)
