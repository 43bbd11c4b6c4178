"""Angles."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import i0e
from jaxtyping import Array, Float
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import aligned, channel_sum
from seqppl.emissions._family import Family
from seqppl.emissions._fields import in_field_shapes, with_channel_axis
from seqppl.emissions._guesses import guessed
from seqppl.emissions._reading import Index, Rows, by_channel, read_once, refuse, weighted_mean
from seqppl.emissions._steps import DRAWS, sum_over_draws
from seqppl.emissions.families._support import COLLAPSED
from seqppl.parameters._declaration import SHARPNESS, Values, parameter
from seqppl.parameters._overrides import is_overridden, shortcut
from seqppl.parameters._precision import as_working_dtype
from seqppl.parameters._start import Start

_NODES, _NODE_WEIGHTS = (x[:, None, None] for x in np.polynomial.legendre.leggauss(48))


class VonMises(Family):
    """Angles in radians. A fitted `mean` lies between -π and π.

    >>> VonMises([0, 3], concentration=2)
    VonMises(mean=[0.0, 3.0], concentration=2.0)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.real)
    concentration: Float[Array, "K *D"] = parameter(SHARPNESS, ceiling=COLLAPSED)

    is_circular: ClassVar[bool] = True

    def distribution(self) -> Distribution:
        return distributions.VonMises(self.mean, self.concentration, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"mean": mean, "concentration": (sd**-2.0).clip(0.05, 1e5)}

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        (mean, concentration), y = aligned((self.mean, self.concentration), y)
        return channel_sum(_log_density(jnp.nan_to_num(y) - mean, concentration), y)

    def expected_value(self, inputs: Any = None) -> Float[Array, "K 2 D"]:
        """The means of the sine and the cosine, since angles themselves cannot be averaged."""
        if is_overridden(self, "sample"):
            return sum_over_draws(self, inputs, lambda y: _on_circle(y, 0)) / DRAWS
        angles = with_channel_axis(self).distribution()
        return (1 - angles.variance)[:, None] * _on_circle(angles.mean, 1)

    def typical_value(self, mean: Float[Array, "2 D"]) -> Float[Array, " D"]:
        return jnp.arctan2(*mean)

    @shortcut("distribution", "sample")
    def cdf(self, y: Float[Array, " D"], inputs: Any = None, strict: bool = False) -> Array:
        """From -π, by Gauss-Legendre quadrature outwards from the mean."""
        mean, concentration = by_channel(self.mean), by_channel(self.concentration)

        def beyond_mean(angle: Any) -> Array:
            offset, reach = _wrapped(angle - mean), 9 / jnp.sqrt(concentration)
            turns = jnp.round((angle - mean - offset) / (2 * math.pi))
            end = jnp.clip(offset, -reach, reach)
            density = jnp.exp(_log_density(end * (_NODES + 1) / 2, concentration))
            return turns + end / 2 * (_NODE_WEIGHTS * density).sum(0)

        return beyond_mean(_wrapped(y)) - beyond_mean(-math.pi)

    @shortcut("distribution")
    def check_support(self, rows: Rows, data: Sequences) -> None:
        reason = "is not an angle in radians, as VonMises needs. Convert degrees with numpy.radians"
        refuse(np.abs(rows) > 2 * math.pi + 0.02, rows, data, reason)

    def response_values(self, data: Sequences, index: Any) -> np.ndarray:
        """The angles, unwrapped around their mean direction."""
        rows = read_once(self, data).rows
        centre = np.arctan2(np.nansum(np.sin(rows), 0), np.nansum(np.cos(rows), 0))
        return centre + _wrapped(rows[index] - centre)

    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        angles = read_once(self, data).rows[index]
        return np.nan_to_num(np.concatenate([np.sin(angles), np.cos(angles)], -1))

    @shortcut("guess")
    def init(self, start: Start) -> Values:
        angles = read_once(self, start.data).rows[start.rows]
        sin, cos = (weighted_mean(f(angles), start.weights) for f in (np.sin, np.cos))  # type: ignore[arg-type]
        sd = np.sqrt(-2 * np.log(np.hypot(sin, cos).clip(1e-3, 1 - 1e-6)))
        guess = guessed(self, np.arctan2(sin, cos), sd)
        return in_field_shapes(self, guess, start.states, start.data)

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        """The mean's prior is nearly flat on the circle."""
        mean = distributions.Normal(as_working_dtype(0), as_working_dtype(math.pi))
        return super().default_priors(data) | {"mean": mean}

    @shortcut("distribution", "log_prob")
    def canonical_form(
        self, values: Values, batch_axes: int, user_given: set[str], fixed: set[str]
    ) -> Values:
        """Draws are kept together, around their own mean direction."""
        if "mean" not in values or "mean" in fixed:
            return {}
        mean, draws = values["mean"], tuple(range(batch_axes))
        centre = np.arctan2(np.sin(mean).sum(draws), np.cos(mean).sum(draws))
        return {"mean": centre + _wrapped(mean - centre)}

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        """The distance from 0, since a turn of π may come out as either end of the range."""
        key = super().sort_key()
        return None if key is None else np.abs(_wrapped(key))


def _log_density(offset: Array, concentration: Array) -> Array:
    """1 - cos is written with a sine, which keeps its digits near the mean."""
    away = 2 * jnp.sin(offset / 2) ** 2
    return -concentration * away - jnp.log(2 * math.pi * i0e(concentration))


def _on_circle(angle: Array, axis: int) -> Array:
    return jnp.stack([jnp.sin(angle), jnp.cos(angle)], axis)


def _wrapped(angle: Any) -> Any:
    return (angle + math.pi) % (2 * math.pi) - math.pi
