"""Angles in radians, for every family on the circle and for what reports on one."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpyro.distributions import constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._fields import example_distribution, example_of, first_field
from seqppl.emissions._reading import Rows, Shares, read_once, refuse, weighted_mean
from seqppl.emissions._steps import DRAWS, sum_over_draws
from seqppl.parameters._overrides import is_overridden
from seqppl.parameters._paths import fields_of, values_of
from seqppl.parameters._precision import compiled_form, is_traced
from seqppl.runtime._arguments import warn
from seqppl.runtime._compiled import compiled

TURN = 2 * math.pi
_ROUNDING = 0.02  # Of an angle that was written with few decimals.


def wrapped(angle: Any, centre: Any = 0) -> Any:
    """The same direction, within half a turn of `centre`."""
    return centre + (angle - centre + math.pi) % TURN - math.pi


def mean_direction(angles: np.ndarray, axis: Any = 0) -> np.ndarray:
    """Of those that are not NaN."""
    return np.arctan2(np.nansum(np.sin(angles), axis), np.nansum(np.cos(angles), axis))


def on_circle(angle: Array, axis: int) -> Array:
    return jnp.stack([jnp.sin(angle), jnp.cos(angle)], axis)


def middle_of_range(angles: Float[np.ndarray, " N"]) -> float:
    """π for angles that were written from 0 to 2π, and otherwise 0."""
    return math.pi * bool((angles > math.pi + _ROUNDING).any() and not (angles < 0).any())


def written_as_data(emission: Any, data: Sequences, rows: Float[np.ndarray, "*n D"]) -> np.ndarray:
    """With the angles among `rows` from 0 to 2π, in each channel where those of `data` are."""
    for d in emission.circular_channels():
        if middle := middle_of_range(read_once(emission, data).rows[:, d]):
            rows = np.where(np.arange(rows.shape[-1]) == d, wrapped(rows, middle), rows)
    return rows


def is_circle(constraint: Any) -> bool:
    return isinstance(
        getattr(constraint, "base_constraint", constraint), type(constraints.circular)
    )


def has_circular_support(family: Any) -> bool:
    return is_circle(example_distribution(family).support)


def angle_fields(family: Any) -> list[str]:
    """Those that are declared circular, and the first if a whole turn of it changes nothing."""
    own = (x for x, _ in fields_of(family) if x.parameter)
    names = [x.path for x in own if is_circle(x.parameter.constraint)]  # type: ignore[union-attr]
    if not family.is_circular:
        return names
    first, declared = first_field(family)
    if first in names or declared.constraint is not constraints.real:
        return names
    known = not is_overridden(family, "distribution", "log_prob")
    return [first] * bool(known or _is_periodic(compiled_form(example_of(family)))) + names


@compiled
def _is_periodic(example: Any) -> Bool[Array, ""]:
    turned = example.with_prediction(values_of(example)[first_field(example)[0]] + TURN)
    y = jnp.array([0.3, -2.0])
    return jnp.allclose(example.log_prob(y, None), turned.log_prob(y, None), 1e-4, 1e-4)


def expected_point(family: Any, inputs: Any) -> Float[Array, "K 2 D"]:
    """The means of the sine and the cosine, since angles themselves cannot be averaged."""
    if is_overridden(family, "mean"):
        return on_circle(family.mean(inputs), 1)
    return sum_over_draws(family, inputs, lambda y: on_circle(y, 0)) / DRAWS


def circular_moments(angles: Rows, weights: Shares) -> tuple[np.ndarray, np.ndarray]:
    """Each state's mean direction and circular standard deviation."""
    sin, cos = (weighted_mean(f(angles), weights) for f in (np.sin, np.cos))
    return np.arctan2(sin, cos), np.sqrt(-2 * np.log(np.hypot(sin, cos).clip(1e-3, 1 - 1e-6)))


def require_radians(name: str, rows: Rows, data: Sequences) -> None:
    reason = f"is not an angle in radians, as {name} needs. Convert degrees with numpy.radians"
    refuse(np.abs(rows) > TURN + _ROUNDING, rows, data, reason)


def warn_if_degrees(name: str, mean: Any) -> None:
    """Any number is a direction, but one beyond a whole turn was hardly meant as radians."""
    if mean is None or is_traced(mean) or (given := np.ravel(mean)).dtype.kind not in "iuf":
        return
    for angle in given[np.abs(given) > TURN + _ROUNDING][:1]:
        warn(f"{name} takes radians, and the mean {angle:g} looks like degrees. Use numpy.radians.")


def cdf_from_minus_pi(y: Array, mean: Array, beyond_mean: Any) -> Array:
    """`beyond_mean` gives the signed mass between the mean and an offset of up to half a turn."""

    def unwound(angle: Any) -> Array:
        offset = wrapped(angle - mean)
        return jnp.round((angle - mean - offset) / TURN) + beyond_mean(offset)

    return unwound(wrapped(y)) - unwound(-math.pi)
