"""What the fitters' tests share."""

from functools import partial

import numpy as np
from jaxtyping import Array
from numpyro import distributions
from numpyro.distributions import constraints

import seqppl as sp
from seqppl.parameters._paths import values_of

COUNTS = sp.datasets.earthquakes()["count"].to_numpy()
STICKY = np.array([[0.9, 0.1], [0.1, 0.9]])
POINT_FITTERS = [sp.fit_em, sp.fit_gradient]
short_nuts = partial(sp.fit_nuts, chains=2, warmup=300, draws=500)


class Exponential(sp.emissions.Family):
    """A user's family, which has no closed-form update."""

    rate: Array = sp.emissions.parameter(constraints.positive)

    def distribution(self):
        return distributions.Exponential(self.rate)

    def guess(self, mean, sd):
        return {"rate": 1 / mean}


def waiting_times():
    """Rates 0.2 and 5, in turns of 30 steps."""
    return np.random.default_rng(0).exponential(np.repeat([5, 0.2, 5, 0.2], 30))


def assert_same_values(model, other, atol):
    expected = values_of(other)
    for path, value in values_of(model).items():
        np.testing.assert_allclose(value, expected[path], atol=atol, err_msg=path)
