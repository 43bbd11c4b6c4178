"""NumPyro's masks and validation, on the distributions over sequences."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions as dist
from scipy import stats

from seqppl.distributions import HiddenMarkov, LabelPath
from tests.enumeration import Paths, log

INITIAL, STICKY = np.array([0.3, 0.7]), np.array([[0.9, 0.1], [0.2, 0.8]])
SEEN = np.array([True, False, True, True])
RATES, PROBS = np.array([1.0, 4.0]), np.array([[0.8, 0.2], [0.3, 0.7]])
COUNTS, SYMBOLS = np.array([1, 0, 5, 3]), np.array([0, 0, 1, 1])


def enumerated(node):
    return Paths.of(log(INITIAL), node, log(STICKY)).log_z


def by_step(emission):
    return HiddenMarkov(INITIAL, STICKY, emission, 4, emission_by_step=True)


@pytest.mark.parametrize("placeholder", [-1, np.nan, 0.5])
@pytest.mark.parametrize(
    ("emission", "y", "node"),
    [
        (dist.Poisson(RATES), COUNTS, stats.poisson.logpmf(COUNTS[:, None], RATES)),
        (dist.Categorical(PROBS), SYMBOLS, np.log(PROBS.T[SYMBOLS])),
    ],
    ids=["counts", "symbols"],
)
def test_a_masked_step_adds_nothing_whatever_it_holds(emission, y, node, placeholder):
    y, wide = np.where(SEEN, y, placeholder).astype(float), emission.expand((4, 2))
    assert_allclose(
        by_step(wide.mask(SEEN[:, None])).log_prob(y), enumerated(node * SEEN[:, None]), rtol=1e-5
    )
    assert (by_step(wide).log_prob(y) == -np.inf) == np.isfinite(placeholder)


def test_masks_on_steps_and_on_channels_combine_and_leave_the_gradient_finite():
    channels = np.array([[1, 1], [1, 1], [0, 1], [1, 0]], bool)
    kept, counts = channels & SEEN[:, None], np.stack([COUNTS, SYMBOLS], 1)

    def log_prob(rates):
        each = dist.Poisson(rates[:, None]).expand((4, 2, 2)).mask(channels[:, None])
        return by_step(each.to_event(1).mask(SEEN[:, None])).log_prob(np.where(kept, counts, -1))

    value, grad = jax.jit(jax.value_and_grad(log_prob))(RATES)
    node = (stats.poisson.logpmf(counts[..., None], RATES) * kept[..., None]).sum(1)
    assert_allclose(value, enumerated(node), rtol=1e-5)
    assert np.isfinite(grad).all()


def test_a_label_that_is_nan_is_summed_out():
    paths = LabelPath(log(INITIAL), np.zeros((4, 2)), log(STICKY), validate_args=True)
    expected = INITIAL[0] * (STICKY @ STICKY)[0, 1] * STICKY[1, 1]
    assert_allclose(np.exp(paths.log_prob(np.array([0, np.nan, 1, 1]))), expected, rtol=1e-5)


def test_validation_refuses_nan_except_in_padding():
    node = np.array([[0, -np.inf], [0, 0], [0, 0], [np.nan, 0]])
    with pytest.raises(ValueError, match="node holds NaN"):
        LabelPath(INITIAL, node, STICKY, validate_args=True)
    assert LabelPath(INITIAL, node, STICKY, validate_args=False).event_shape == (4,)
    assert LabelPath(INITIAL, node, STICKY, length=3, validate_args=True).event_shape == (4,)
