"""Location families, whose observations may be measured from an origin to keep their digits."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpyro.distributions import constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._fields import example_distribution, example_of, first_field
from seqppl.emissions._reading import column_names, read_once
from seqppl.parameters._origins import (
    Held,
    Origin,
    can_move,
    origins_for,
    require_moderate,
    require_resolved,
)
from seqppl.parameters._overrides import is_overridden
from seqppl.parameters._paths import replace, values_of
from seqppl.parameters._precision import compiled_form
from seqppl.runtime._compiled import compiled

SEE_OBSERVATIONS = ("log_prob", "sample", "statistics", "m_step", "mean", "cdf", "log_prior")
"""A subclass that overrides one of these expects the user's units, and so takes no origin."""

# Float32 holds the sums of these numbers exactly.
_POINTS, _SHIFT = (-32, -4, -1, -0.25, 0, 0.5, 2, 32), 64


def can_take_origin(family: Any) -> bool:
    if is_overridden(family, *SEE_OBSERVATIONS):
        return False
    unknown = family.is_location is None or is_overridden(family, "distribution")
    return _moves_with_first_field(family) if unknown else family.is_location


def origin_for(family: Any, centres: Float[np.ndarray, "n D"], widths: np.ndarray) -> Origin:
    """The origin that resolves each centre to within its width, if the family can take one."""
    origin = origins_for(centres, widths)
    return origin if origin and can_take_origin(family) else None


def origin_for_fit(family: Any, data: Sequences, held: Held) -> Origin:
    """The origin that suits `data`. Refuses a column that then stays unresolved in float32."""
    source, names = read_once(family, data), column_names(family, data)
    name, own = first_field(family)
    if is_overridden(family, "distribution"):  # Its gradient may square a scale.
        require_moderate(names, source.spread.sd, 0.4, family.describe())
    origin = source.origin if own.constraint is constraints.real else None
    reason = f"a {family.describe()} changes its shape as it moves"
    if origin and can_take_origin(family):
        if can_move(held.priors.get(name), np.array(origin)):
            return origin
        reason = "only a prior with a location, or with bounds near the data, can move with it"
    require_resolved(names, source.spread.mean, source.spread.sd, reason)
    return None


def with_origin(family: Any, origin: Origin) -> Any:
    return family if origin == family._origin else replace(family, _origin=origin)


def _moves_with_first_field(family: Any) -> bool:
    """Whether adding a number to both the first field and the observations changes nothing."""
    support = example_distribution(family).support
    if support is not constraints.real and support is not constraints.real_vector:
        return False
    return bool(_is_unchanged_by_shift(compiled_form(with_origin(example_of(family), None))))


@compiled
def _is_unchanged_by_shift(example: Any) -> Bool[Array, ""]:
    y = jnp.array(_POINTS)[:, None, None] * jnp.array([1, 0.5])
    moved = example.with_prediction(values_of(example)[first_field(example)[0]] + _SHIFT)
    here, there = example.distribution().log_prob(y), moved.distribution().log_prob(y + _SHIFT)
    return jnp.isclose(here, there, 1e-4, 1e-4).all()
