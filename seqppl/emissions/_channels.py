"""Sums over independent channels, which skip those that are missing.

They take one step, or two leading axes of steps. XLA is up to three times as fast, above all in a
gradient, if the last of those comes after the short axes of states and channels. So a formula works
on `aligned` arrays, which broadcast to `[K, D, 1]` for one step and to `[M, K, D, N]` for many.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from seqppl.emissions._reading import by_channel

SMALL = 2**14  # So few terms are added in the form that compiles soonest.
_UNROLL_CHANNELS = 8  # XLA fuses an unrolled sum into one pass, but takes longer to compile it.


def aligned(fields: Any, *steps: Float[Array, "*steps D"] | None) -> tuple:
    """A family, or some of its fields, and then arrays such as `y`, so that they broadcast."""

    def of_steps(x: Array) -> Array:
        return x[None, :, None] if x.ndim == 1 else jnp.moveaxis(x, 1, -1)[:, None]

    return jax.tree.map(lambda x: by_channel(x)[..., None], fields), *jax.tree.map(of_steps, steps)


def channel_sum(terms: Array, y: Array, inside: Array | None = None) -> Float[Array, "*steps K"]:
    """The sum of the observed channels' terms; `-inf` if one is not `inside` the support."""
    terms = terms if inside is None else jnp.where(inside, terms, -jnp.inf)
    return _states_last(jnp.where(jnp.isnan(y), 0, terms).sum(-2))


def fused_channel_sum(
    term: Callable[..., Array], y: Float[Array, "*steps D"], *fields: Array
) -> Float[Array, "*steps K"]:
    """The sum of `term(y, *fields)` over channels, which stores no term for all of them at once."""

    def observed(y: Array, *fields: Array) -> Array:
        # The first field stands in for a missing value, as every term has a finite gradient there.
        missing = jnp.isnan(y)
        return jnp.where(missing, 0, term(jnp.where(missing, fields[0], y), *fields))

    fields, y = aligned(fields, y)
    parts = [jnp.moveaxis(x, -2, 0) for x in (y, *jnp.broadcast_arrays(*fields))]
    if len(parts[0]) > 1 and y.size * len(fields[0]) <= SMALL:
        return _states_last(observed(y, *fields).sum(-2))
    if len(parts[0]) <= _UNROLL_CHANNELS:
        first, *others = (observed(*part) for part in zip(*parts, strict=True))
        return _states_last(sum(others, first))
    zero = jnp.zeros_like(y, shape=jnp.broadcast_shapes(*(x.shape[1:] for x in parts)))
    return _states_last(jax.lax.scan(lambda x, part: (x + observed(*part), None), zero, parts)[0])


def channel_moments(
    y: Float[Array, " D"], weights: Float[Array, " K"], centre: Array, unit: Array, order: int
) -> list[Array]:
    """`weights` times the powers 0 to `order` of `(y - centre) / unit`, shaped as `centre`."""
    missing, weights = jnp.isnan(y), weights[:, None]
    z = jnp.where(missing, 0, (y - by_channel(centre)) * (1 / by_channel(unit)))
    terms = [jnp.where(missing, 0, weights)]
    for power in range(order):
        terms.append((terms[-1] if power else weights) * z)
    return [term.reshape(centre.shape) for term in terms]


def _states_last(x: Array) -> Array:
    return x[:, 0] if x.ndim == 2 else x.mT
