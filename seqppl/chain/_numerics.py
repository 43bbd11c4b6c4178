"""Arithmetic that keeps `-inf` exact and gradients finite, and reductions that XLA runs fast."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.runtime._devices import on_cpu

# XLA's CPU backend runs a chain of selects three times as fast as a max-reduction, which must
# also propagate NaN. Past this many states the chain takes too long to compile.
_UNROLL_STATES = 64
_GROUP = 32  # So more are taken this many at a time, and their terms are never stored.
FEW_STATES = 6


def safe_log(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`log(x)`, with a gradient of 0 where `x` is 0."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


def or_zero(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`x` with 0 for `-inf`: safe to subtract, and to multiply by a probability of 0."""
    return jnp.where(x == -jnp.inf, 0, x)


def divide(x: Float[Array, "..."], y: Float[Array, "..."]) -> Float[Array, "..."]:
    """`x / y` for probabilities, where 0 / 0 is 0."""
    return x / jnp.where(y == 0, 1, y)


def normalise(
    scores: Float[Array, "K *rest"],
) -> tuple[Float[Array, "K *rest"], Float[Array, "*rest"]]:
    """Log-probabilities over the first axis, and the log of the total that was divided out."""
    if scores.ndim > 2 and scores.shape[-1] == 1 and len(scores) > FEW_STATES:
        # JAX 0.10 sums 25 times as slowly with a last axis of 1.
        log_probs, log_total = normalise(scores[..., 0])
        return log_probs[..., None], log_total[..., None]
    peak = or_zero(lax.stop_gradient(scores).max(0))
    log_total = safe_log(jnp.exp(scores - peak).sum(0))
    return (scores - peak) - or_zero(log_total), peak + log_total


def matmul(a: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    """A product in full precision; by default a GPU rounds its factors to ten bits."""
    return jnp.matmul(a, b, precision="highest")


def total(x: Float[Array, "K *rest"]) -> Float[Array, "*rest"]:
    """`x.sum(0)`. With few states, plain additions let XLA fuse a whole recursion into one loop."""
    return reduce(lax.add, list(x)) if len(x) <= min(16, _unroll_limit()) else x.sum(0)


def apply(matrix: Float[Array, "K K"], x: Float[Array, "K B"]) -> Float[Array, "K B"]:
    """`matrix @ x`, which with few states is written out for the same reason."""
    if len(x) > FEW_STATES:
        return _times_column(matrix, x) if x.shape[1] == 1 else matmul(matrix, x)
    return reduce(lax.add, (matrix[:, k, None] * x[k] for k in range(len(x))))


@jax.custom_batching.custom_vmap
def _times_column(matrix: Float[Array, "K K"], x: Float[Array, "K 1"]) -> Float[Array, "K 1"]:
    return matmul(matrix, x)


@_times_column.def_vmap
def _(size: int, batched: list[bool], matrix: Array, x: Array) -> tuple[Array, bool]:
    """Many sequences' messages as rows, which spares a recursion two transposes in each step."""
    if batched[0]:
        return jax.vmap(matmul, (0, 0 if batched[1] else None))(matrix, x), True
    return matmul(x[..., 0], matrix.T)[..., None], True


def outer_sum(a: Float[Array, "T K B"], b: Float[Array, "T K B"]) -> Float[Array, "K K"]:
    """The sum over steps and lanes of `a[i] * b[j]`, in short sums, and in little memory."""
    length, states, width = a.shape
    rows = max(min(256, length), 1)
    padding = (0, -length % rows), (0, 0), (0, 0)
    a, b = (jnp.pad(x, padding).reshape(-1, rows, states, width) for x in (a, b))
    return jnp.einsum("ctib,ctjb->cij", a, b, precision="highest").sum(0)


def _unroll_limit() -> int:
    return _UNROLL_STATES if on_cpu() else FEW_STATES


def largest(row: Callable[[Any], Float[Array, "*shape"]], count: int) -> Float[Array, "*shape"]:
    """The entrywise maximum of `row(0)` to `row(count - 1)`."""

    def larger(best: Array, i: Any) -> Array:
        candidate = row(i)
        return lax.select(candidate > best, candidate, best)

    def with_group(group: Array, best: Array) -> Array:
        first = jnp.minimum(group * _GROUP, count - _GROUP).astype(jnp.uint32)
        return reduce(larger, (first + i for i in range(_GROUP)), best)

    if count <= _unroll_limit():
        return reduce(larger, range(1, count), row(0))
    if not on_cpu():
        return jax.vmap(row)(jnp.arange(count)).max(0)
    return lax.fori_loop(0, -(-count // _GROUP), with_group, row(0))


def maximum(x: Float[Array, "..."], axis: int = 0) -> Float[Array, "..."]:
    """`x.max(axis)`."""
    if x.shape[axis] > _unroll_limit():
        return x.max(axis)
    return largest(lambda i: lax.index_in_dim(x, i, axis, keepdims=False), x.shape[axis])


def minimum(x: Float[Array, "..."], axis: int = 0) -> Float[Array, "..."]:
    """`x.min(axis)`."""
    if x.shape[axis] > _unroll_limit():
        return x.min(axis)
    return -largest(lambda i: -lax.index_in_dim(x, i, axis, keepdims=False), x.shape[axis])


def first_largest(values: Float[Array, "K *shape"]) -> Int[Array, "*shape"]:
    """`values.argmax(0)`."""
    if len(values) > _unroll_limit():
        return values.argmax(0).astype(jnp.int32)
    best, index = values[0], jnp.zeros(values.shape[1:], jnp.int32)
    for i in range(1, len(values)):
        better = values[i] > best
        best, index = lax.select(better, values[i], best), jnp.where(better, i, index)
    return index


def sum_steps(x: Float[Array, "T *shape B"]) -> Float[Array, "*shape"]:
    """The sum over time and lanes, in the order that vectorises."""
    return x.sum(0).sum(-1) if x.shape[-1] >= 16 else x.sum((0, -1))


@jax.custom_batching.custom_vmap
def unanimous(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """`flag`; under `vmap`, whether all flags hold. A `cond` on it runs one branch, not both."""
    return flag


@unanimous.def_vmap
def _(size: int, batched: list[bool], flags: Bool[Array, " N"]) -> tuple[Bool[Array, ""], bool]:
    return unanimous(flags.all()), False


def running_sums(
    x: Float[Array, "T B"], restart: Bool[Array, "T B"], reverse: bool = False
) -> Float[Array, "T B"]:
    """Sums along time that begin again at `restart`, with Kahan's correction for rounding.

    A GPU adds them up as a tree, which rounds as little.
    """

    def join(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(b[1], b[0], a[0] + b[0]), a[1] | b[1]

    if not on_cpu():
        return lax.associative_scan(join, (x, restart), reverse=reverse)[0]

    def step(carry: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[tuple, Array]:
        sums, error = (jnp.where(now[1], 0, part) for part in carry)
        added = now[0] - error
        return (sums + added, (sums + added - sums) - added), sums + added

    zero = jnp.zeros_like(x[0])
    return lax.scan(step, (zero, zero), (x, restart), reverse=reverse)[1]
