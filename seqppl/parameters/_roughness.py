"""The penalties on smooths and random effects, as the priors that compiled code adds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._numerics import matmul
from seqppl.parameters._declaration import Values

PRIOR_SCALE = 0.25
"""A sampler's prior takes a term's sd on its predictor to be this, over a half-normal variable."""


class Quadratic(NamedTuple):
    """λ b'Sb / 2 for the weights b of some `columns` in each row of a parameter, with S = R'R.

    R is `root`. A lambda is 0 in a row that does not count. If it is `chosen` from data, it is the
    value at which the term varies by one unit of its predictor, until a fit has found a better.
    """

    columns: Int[Any, " C"]
    root: Float[Any, "rank C"]
    lambdas: Float[Any, "*rows"]
    chosen: Bool[Any, "*rows"]

    @property
    def is_random_effect(self) -> bool:
        return is_identity(self.root)

    def log_prior(self, weight: Float[Array, "*rows F"], hierarchical: bool) -> Float[Array, ""]:
        """Up to a constant. A `hierarchical` prior integrates each chosen λ over a gamma prior of
        shape 1/2, which leaves a multivariate Cauchy density."""
        squares = self.lambdas * (matmul(weight[..., self.columns], self.root.T) ** 2).sum(-1)
        if hierarchical:
            heavy = (1 + len(self.root)) * jnp.log1p(squares / PRIOR_SCALE**2)
            squares = jnp.where(self.chosen, heavy, squares)
        return -squares.sum() / 2


def is_identity(matrix: Float[Any, "rank C"]) -> bool:
    """Under such a penalty the weights are independent, with a standard deviation of 1 / √λ."""
    return np.array_equal(matrix, np.eye(matrix.shape[1]))


Roughness = Mapping[str, tuple[Quadratic, ...]]
"""The penalties by path."""


def rough_log_prior(roughness: Roughness | None, values: Values, hierarchical: bool = False) -> Any:
    each = ((x, values[path]) for path, own in (roughness or {}).items() for x in own)
    return sum(x.log_prior(weight, hierarchical) for x, weight in each)
