"""Sums over independent channels, arranged so that nothing of size T·K·D·B is stored."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from seqppl.chain._numerics import sum_steps
from seqppl.data._packing import round_up
from seqppl.emissions._reading import Weights, by_channel
from seqppl.runtime._devices import on_cpu

Term = Callable[..., Float[Array, "T K B"]]
"""A function of one channel's observations `[T, 1, B]` and of its part `[K, 1]` of each field."""

_BLOCK = 64  # Steps added at once, so that narrow lanes still fill a vector.
_SMALL = 2**14  # So few terms take the form that compiles soonest.
_UNROLL_CHANNELS = 8  # XLA fuses an unrolled sum into one pass, but takes longer to compile it.


def channel_sum(term: Term, values: Float[Array, "T D B"], *fields: Array) -> Float[Array, "T K B"]:
    """The sum of `term` over the channels that are observed at each step."""
    parts = _parts(values, fields)
    if values.size * len(fields[0]) <= _SMALL:
        return jax.vmap(partial(_where_seen, term))(*parts).sum(0)
    if values.shape[1] <= _UNROLL_CHANNELS:
        return sum(_where_seen(term, *part) for part in zip(*parts, strict=True))  # type: ignore[return-value]
    zero = jnp.zeros_like(values, shape=(len(values), len(fields[0]), values.shape[2]))
    return jax.lax.scan(lambda total, part: (total + _where_seen(term, *part), None), zero, parts)[
        0
    ]


def channel_moments(
    values: Float[Array, "T D B"], weights: Weights, centre: Array, unit: Array, order: int
) -> list[Array]:
    """Weighted sums of powers 0 to `order` of `(y - centre) / unit`, in the shape of `centre`."""
    length, states, width = weights.shape
    in_turn = on_cpu() and values.size * states > _SMALL
    rows = math.gcd(length, round_up(max(_BLOCK // width, 1))) if in_turn else length
    shift, inverse = (by_channel(x).T[..., None] for x in (centre, 1 / unit))

    def add(sums: list[Array], block: tuple[Array, Array]) -> tuple[list[Array], None]:
        y, weight = block[0][:, :, None], block[1][:, None]
        terms, z = (
            [jnp.where(jnp.isnan(y), 0, weight)],
            jnp.where(jnp.isnan(y), 0, (y - shift) * inverse),
        )
        for power in range(order):
            terms.append((terms[-1] if power else weight) * z)
        return [old + term for old, term in zip(sums, terms, strict=True)], None

    zero = jnp.zeros((rows, values.shape[1], states, width), weights.dtype)
    blocks = values.reshape(-1, rows, *values.shape[1:]), weights.reshape(-1, rows, states, width)
    sums, _ = jax.lax.scan(add, [zero] * (order + 1), blocks)
    return [sum_steps(x).T.reshape(centre.shape) for x in sums]


def _parts(values: Array, fields: tuple[Array, ...]) -> tuple[Array, ...]:
    return (values.swapaxes(0, 1)[:, :, None], *(by_channel(x).T[..., None] for x in fields))


def _where_seen(term: Term, y: Array, *fields: Array) -> Array:
    """A missing value stands in as the first field's, at which every term has a finite gradient."""
    missing = jnp.isnan(y)
    return jnp.where(missing, 0, term(jnp.where(missing, fields[0], y), *fields))
