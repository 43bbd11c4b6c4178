"""Whether a family of a user's own is a location family, whose observations may take an origin."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool
from numpyro.distributions import constraints

from seqppl.parameters._paths import replace, values_of
from seqppl.parameters._precision import compiled_form

if TYPE_CHECKING:
    from seqppl.emissions._family import Family

# Float32 holds the sums of these numbers exactly.
_POINTS, _SHIFT = (-32, -4, -1, -0.25, 0, 0.5, 2, 32), 64


def is_location_family(family: "Family") -> bool:
    """Whether adding a number to both the first field and the observations changes nothing."""
    example = replace(family._example(), _origin=None)
    support = example.distribution().support
    on_the_line = support is constraints.real or support is constraints.real_vector
    return on_the_line and bool(_moves_with_first_field(compiled_form(example)))


@jax.jit
def _moves_with_first_field(example: "Family") -> Bool[Array, ""]:
    y = jnp.array(_POINTS)[:, None, None] * jnp.array([1, 0.5])
    moved = example._led_by(values_of(example)[example._first()[0]] + _SHIFT)
    here, there = example.distribution().log_prob(y), moved.distribution().log_prob(y + _SHIFT)
    return jnp.isclose(here, there, 1e-4, 1e-4).all()
