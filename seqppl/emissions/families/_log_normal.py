"""Positive numbers whose log is normal."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import Rows, by_channel
from seqppl.emissions._tails import Tails, within
from seqppl.emissions.families._incomplete import (
    normal_tails,
)
from seqppl.emissions.families._located import Located, least_sd, own_scale
from seqppl.emissions.families._support import require_positive
from seqppl.parameters._declaration import Values, parameter
from seqppl.parameters._overrides import shortcut


class LogNormal(Located):
    """Positive numbers whose log is normal, with mean `loc` and standard deviation `scale`.

    >>> LogNormal([0, 2], scale=0.5)
    LogNormal(loc=[0.0, 2.0], scale=0.5)
    """

    loc: Float[Array, "K *D"] = parameter(constraints.real, scale=own_scale)
    scale: Float[Array, "K *D"] = parameter(constraints.positive, floor=least_sd)

    is_location: ClassVar[bool] = False

    def distribution(self) -> Distribution:
        return distributions.LogNormal(self.loc, self.scale, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"loc": mean, "scale": sd}

    @shortcut("distribution", "log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        z = (jnp.log(jnp.where(y > 0, y, 1)) - by_channel(self.loc)) / by_channel(self.scale)
        return within(normal_tails(z), y <= 0)

    @shortcut("distribution")
    def check_support(self, rows: Rows, data: Sequences) -> None:
        require_positive("LogNormal", rows, data)

    def response_values(self, data: Sequences, index: Any) -> np.ndarray:
        return np.log(super().response_values(data, index))
