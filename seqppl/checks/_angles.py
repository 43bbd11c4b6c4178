"""Checks of angles, which must not depend on where the circle is cut."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqppl.emissions._circular import TURN, mean_direction, on_circle, wrapped
from seqppl.emissions._lanes import state_cdfs, state_means
from seqppl.emissions._reading import Observed, across
from seqppl.posterior import _queries
from seqppl.posterior._mixture import ChainMixture

_OPPOSITE = math.radians(0.5)  # So near to the cut, an angle could as well lie on its other side.
_LAST = math.pi - 1e-9


def circular_ranks(
    mixture: ChainMixture, channels: list[int], uniforms: Float[np.ndarray, "N A"]
) -> Float[np.ndarray, "N A"]:
    """Each angle's rank in its forecast, on a circle that is cut opposite to the forecast's mean.

    An angle at the cut itself takes a random rank among those within half a degree of it.
    """
    layout = mixture.chains.layout
    rows = layout.unpack(mixture.chains.batch.observed.values)
    centre = np.arctan2(*mixture.average(_directions)[..., channels].swapaxes(0, 1))
    y, cut = wrapped(np.nan_to_num(rows[:, channels]), centre), centre - math.pi
    angles = np.stack([y, cut, cut - _OPPOSITE, cut + _OPPOSITE, np.full_like(y, _LAST)], 1)
    points = rows[:, None].repeat(angles.shape[1], 1)
    points[..., channels] = np.minimum(wrapped(angles), _LAST)
    cdfs = mixture.average(_cdfs_at, layout.pack(points, np.nan))[..., channels]
    # A cdf from draws falls just short of 1, so a whole turn adds what it reaches at the end.
    turns = np.round((angles - points[..., channels]) / TURN)
    unwound = cdfs + (turns * cdfs[:, -1:, 0])[:, :, None]
    (low, high), _, (before, _), (_, after), _ = np.moveaxis(unwound - unwound[:, 1:2, :1], 0, 2)
    opposite = np.abs(y - centre) > math.pi - _OPPOSITE
    either_side = (before + uniforms * (after - before)) % 1
    return np.where(opposite, either_side, low + uniforms * (high - low))


def around_own_means(angles: Float[np.ndarray, "N n"]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each column within half a turn of its mean direction, with that and its circular sd.

    The directions lie within half a turn of the first column's.
    """
    mean = mean_direction(angles)
    mean = wrapped(mean, mean[0])
    resultant = np.nanmean(np.cos(angles - mean), 0).clip(1e-12, 1)
    return wrapped(angles, mean), {"mean": mean, "sd": np.sqrt(-2 * np.log(resultant))}


def quietest_turn(angles: Float[np.ndarray, " N"]) -> float:
    """The middle of a turn that ends where fewest of the angles lie, for a plot to be cut there."""
    counts, edges = np.histogram(wrapped(angles), 12, (-math.pi, math.pi))
    beside = counts + np.roll(counts, 1)
    return wrapped(edges[beside.argmin()] + math.pi)


def _over_forecasts(model: Any, batch: Any, by_state: Any, *more: Array) -> tuple[Array, Array]:
    """At each step, `by_state(step, *more)` averaged over the states, given the past."""
    log_shares, scales = _queries.predicted(model, batch)
    shares = model.potentials(batch).sum_by_case(jnp.exp(log_shares))

    def mixed(step: Observed, shares: Float[Array, " K"], *own: Array) -> Any:
        return jax.tree.map(lambda x: (x.T * shares).sum(-1).T, by_state(step, *own))

    return across(mixed, batch.observed, shares, *more), scales


def _directions(model: Any, batch: Any) -> tuple[Float[Array, "T 2 D B"], Array]:
    def means(step: Observed) -> Any:
        return state_means(
            model.emission, step._replace(values=jnp.full_like(step.values, jnp.nan))
        )

    mean, scales = _over_forecasts(model, batch, means)
    return on_circle(jax.vmap(jax.vmap(model.emission.typical_value, -1, -1))(mean), 1), scales


def _cdfs_at(
    model: Any, batch: Any, points: Float[Array, "T P D B"]
) -> tuple[Float[Array, "T P 2 D B"], Array]:
    def cdfs(step: Observed, own: Float[Array, "P D"]) -> Array:
        return jax.vmap(lambda y: state_cdfs(model.emission, step._replace(values=y)), 0, 1)(own)

    return _over_forecasts(model, batch, cdfs, points)
