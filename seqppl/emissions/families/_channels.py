"""Sums over the independent channels of one step, which skip those that are missing."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from seqppl.emissions._reading import by_channel

_UNROLL_CHANNELS = 8  # XLA fuses an unrolled sum into one pass, but takes longer to compile it.


def channel_sum(
    terms: Float[Array, "K D"], y: Float[Array, " D"], inside: Bool[Array, " D"] | None = None
) -> Float[Array, " K"]:
    """The sum of the observed channels' terms; `-inf` if one is not `inside` the support."""
    terms = terms if inside is None else jnp.where(inside, terms, -jnp.inf)
    return jnp.where(jnp.isnan(y), 0, terms).sum(1)


def fused_channel_sum(
    term: Callable[..., Float[Array, " K"]], y: Float[Array, " D"], *fields: Array
) -> Float[Array, " K"]:
    """The sum of `term(y[d], field[:, d], ...)`, which stores no term for every channel at once."""

    def observed(y: Array, *fields: Array) -> Array:
        # The first field stands in for a missing value, as every term has a finite gradient there.
        missing = jnp.isnan(y)
        return jnp.where(missing, 0, term(jnp.where(missing, fields[0], y), *fields))

    fields = tuple(map(by_channel, fields))
    shape = jnp.broadcast_shapes(y.shape, *(x.shape for x in fields))
    parts = y, *(jnp.broadcast_to(x, shape).T for x in fields)
    if len(y) <= _UNROLL_CHANNELS:
        first, *others = (observed(*(x[d] for x in parts)) for d in range(len(y)))
        return sum(others, first)
    zero = jnp.zeros_like(y, shape=shape[:1])
    return jax.lax.scan(lambda total, part: (total + observed(*part), None), zero, parts)[0]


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
