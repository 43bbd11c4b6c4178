"""The Kalman filter of a level that follows an AR(1) process, and is read with noise."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

_SHORTEST = 0.01  # A level with a shorter timescale is forgotten as completely in one step.


class Prediction(NamedTuple):
    """The next reading is expected at `carried + pull * mean`, whatever the state's mean.

    `variance` is about that, as a share of the readings' variance about the mean.
    """

    carried: Float[Array, " D"]
    pull: Float[Array, " D"]
    variance: Float[Array, " D"]


def _filtered(
    lags: Float[Array, "L D"], timescale: Float[Array, " *D"], noise_share: Float[Array, " *D"]
) -> Prediction:
    """From the readings before, the latest first. The filter skips those that are NaN."""
    rate = 1 / jnp.maximum(timescale, _SHORTEST)
    # One less the persistence is found directly, since a slow level's persistence rounds to 1.
    persistence, decay = jnp.exp(-rate), -jnp.expm1(-rate)
    renewed = (1 - noise_share) * decay * (1 + persistence)

    def advance(before: tuple, reading: Float[Array, " D"]) -> tuple[tuple, None]:
        carried, pull, uncertainty = before
        missing = jnp.isnan(reading)
        kept = jnp.where(missing, 1, noise_share / (uncertainty + noise_share))
        reading = jnp.where(missing, 0, reading)
        return (
            persistence * (reading + kept * (carried - reading)),
            persistence * kept * pull + decay,
            persistence**2 * kept * uncertainty + renewed,
        ), None

    zero = jnp.zeros(lags.shape[1], rate.dtype)
    stationary = zero, zero + 1, zero + (1 - noise_share)
    carried, pull, uncertainty = jax.lax.scan(advance, stationary, lags, reverse=True)[0]
    return Prediction(carried, pull, uncertainty + noise_share)


predicted = jax.custom_jvp(_filtered)


@partial(predicted.defjvp, symbolic_zeros=True)
def _predicted_jvp(arguments: tuple, tangents: tuple) -> tuple[Prediction, Prediction]:
    """A channel depends on only one entry of each parameter, so one forward pass gives the slopes
    of all channels. A gradient then stores nothing for each lag, and takes half the time."""

    def along(place: int, direction: Array) -> tuple[Prediction, Prediction]:
        def moved(value: Array) -> Prediction:
            return _filtered(*(value if i == place else x for i, x in enumerate(arguments)))

        return jax.jvp(moved, (arguments[place],), (direction,))

    changes = []
    for place, tangent in enumerate(tangents):
        if isinstance(tangent, SymbolicZero):
            continue
        if place == 0:  # These are the lags.
            result, change = along(place, tangent)
        else:
            result, slopes = along(place, jnp.ones_like(arguments[place]))
            change = Prediction(*(slope * tangent for slope in slopes))
        changes.append(change)
    return result, jax.tree.map(lambda first, *rest: sum(rest, first), *changes)
