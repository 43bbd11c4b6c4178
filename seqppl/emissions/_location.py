"""Location families, whose observations may be measured from an origin to keep their digits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpyro.distributions import constraints

from seqppl.emissions._fields import example_distribution, example_of, first_field
from seqppl.emissions._overrides import is_overridden
from seqppl.parameters._origins import Origin, origins_for
from seqppl.parameters._paths import replace, values_of
from seqppl.parameters._precision import compiled_form

SEE_OBSERVATIONS = ("log_prob", "sample", "statistics", "m_step", "mean", "cdf")
"""A subclass that overrides one of these expects the user's units, and so takes no origin."""

# Float32 holds the sums of these numbers exactly.
_POINTS, _SHIFT = (-32, -4, -1, -0.25, 0, 0.5, 2, 32), 64


def can_take_origin(family: Any) -> bool:
    return not is_overridden(family, *SEE_OBSERVATIONS) and family.is_location_family()


def origin_for(family: Any, centres: Float[np.ndarray, "n D"], widths: np.ndarray) -> Origin:
    """The origin that resolves each centre to within its width, if the family can take one."""
    origin = origins_for(centres, widths)
    return origin if origin and can_take_origin(family) else None


def with_origin(family: Any, origin: Origin) -> Any:
    return family if origin == family._origin else replace(family, _origin=origin)


def moves_with_first_field(family: Any) -> bool:
    """Whether adding a number to both the first field and the observations changes nothing."""
    support = example_distribution(family).support
    if support is not constraints.real and support is not constraints.real_vector:
        return False
    return bool(_is_unchanged_by_shift(compiled_form(with_origin(example_of(family), None))))


@jax.jit
def _is_unchanged_by_shift(example: Any) -> Bool[Array, ""]:
    y = jnp.array(_POINTS)[:, None, None] * jnp.array([1, 0.5])
    moved = example.with_prediction(values_of(example)[first_field(example)[0]] + _SHIFT)
    here, there = example.distribution().log_prob(y), moved.distribution().log_prob(y + _SHIFT)
    return jnp.isclose(here, there, 1e-4, 1e-4).all()
