"""Sums over independent channels, arranged so that nothing of size T·K·D·B is stored."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from seqppl.chain._numerics import sum_steps
from seqppl.models._emissions._base import Weights, by_channel

Term = Callable[..., Float[Array, "T K B"]]
"""A function of one channel's observations `[T, 1, B]` and of its part `[K, 1]` of each field."""

_UNROLL_CHANNELS = 8  # XLA fuses an unrolled sum into one pass, but takes longer to compile it.


def channel_sum(term: Term, values: Float[Array, "T D B"], *fields: Array) -> Float[Array, "T K B"]:
    """The sum of `term` over the channels that are observed at each step."""
    parts = _parts(values, fields)
    if values.shape[1] <= _UNROLL_CHANNELS:
        return sum(_where_seen(term, *part) for part in zip(*parts, strict=True))  # type: ignore[return-value]
    zero = jnp.zeros_like(values, shape=(len(values), len(fields[0]), values.shape[2]))
    return jax.lax.scan(lambda total, part: (total + _where_seen(term, *part), None), zero, parts)[
        0
    ]


def channel_means(
    term: Term, values: Float[Array, "T D B"], weights: Weights, *fields: Array
) -> Array:
    """Each state's weighted mean of `term` in each channel, in the shape of the fields."""

    def mean(part: tuple[Array, ...]) -> Array:
        total = sum_steps(jnp.where(jnp.isnan(part[0]), 0, weights))
        return sum_steps(jnp.where(weights > 0, weights * _where_seen(term, *part), 0)) / total

    return jax.lax.map(mean, _parts(values, fields)).T.reshape(fields[0].shape)


def _parts(values: Array, fields: tuple[Array, ...]) -> tuple[Array, ...]:
    return (values.swapaxes(0, 1)[:, :, None], *(by_channel(x).T[..., None] for x in fields))


def _where_seen(term: Term, y: Array, *fields: Array) -> Array:
    """A missing value stands in as the first field's, at which every term has a finite gradient."""
    missing = jnp.isnan(y)
    return jnp.where(missing, 0, term(jnp.where(missing, fields[0], y), *fields))
