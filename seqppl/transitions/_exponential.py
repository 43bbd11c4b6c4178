"""exp(Q t) for many gaps t at once, by uniformisation and squaring.

With a speed s above every state's rate of leaving, exp(Q t) is a Poisson(s t) mixture of the
powers of I + Q / s, whose entries are not negative. Nothing is subtracted, so a small probability
keeps its relative accuracy, an impossible one is exactly 0, and no eigenvalue plays any part.
Where a probability would underflow, the gap is done again in log space.

`rates` is Q with a diagonal of 0. Its last axis has one matrix for each gap, or one for all.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float
from scipy.special import pdtrc

from seqppl.chain._numerics import FEW_STATES, matmul, normalise, safe_log, unanimous
from seqppl.runtime._devices import fast_path_only

Rates = Float[Array, "K K #n"]
Gaps = Float[Array, " n"]
Matrices = Float[Array, "K K n"]

_REACH = 16  # The most jumps that a gap may be expected to hold before it is halved.
_MOST_SQUARINGS = 24
_MOST_IN_LOG_SPACE = 64  # Beyond those that make up for the first-order start.
_ENTRIES = 2**17  # Of the matrices in one block of gaps.


def exponential(rates: Rates, elapsed: Gaps, log: bool) -> Matrices:
    """The transition probabilities over each gap, or their logs. A negative argument gives NaN."""
    rates, elapsed = (jnp.where(x < 0, jnp.nan, x) for x in (rates, elapsed))
    count, states = len(elapsed), len(rates)
    if (blocks := min(-(-count * states**2 // _ENTRIES), count)) <= 1:
        return _block(rates, elapsed, log)
    size, shared = -(-count // blocks), rates.shape[-1] == 1

    def cut(x: Array) -> Array:
        padded = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, blocks * size - count)])
        return jnp.moveaxis(padded.reshape(*x.shape[:-1], blocks, size), -2, 0)

    @jax.checkpoint  # A gradient then keeps the terms of one block at a time.
    def one(block: tuple) -> Matrices:
        return _block(rates if shared else block[0], block[1], log)

    found = lax.map(one, (None if shared else cut(rates), cut(elapsed)))
    return jnp.moveaxis(found, 0, 2).reshape(states, states, -1)[..., :count]


def _block(rates: Rates, elapsed: Gaps, log: bool) -> Matrices:
    leaving = rates.sum(1)
    fastest = lax.stop_gradient(leaving).max(0)
    speed = jnp.where(fastest == 0, 1, fastest * (1 + 2**-10))
    jump = jnp.where(_identity(rates), 1 - leaving / speed, rates / speed)
    halvings = _halvings(speed * elapsed / _REACH, _MOST_SQUARINGS)
    mean = jnp.minimum(speed * elapsed * jnp.exp2(-halvings), 2 * _REACH)
    series = _shared_series(jump[..., 0], mean) if jump.shape[-1] == 1 else _series(jump, mean)
    reachable = _reachable(rates) & (elapsed != 0)
    # The second derivative of a log divides by the square, which must not underflow either.
    least = 8 * math.sqrt(jnp.finfo(series.dtype).tiny)

    def plainly(series: Matrices, *_: Array) -> Matrices:
        return safe_log(series) if log else series

    @jax.checkpoint  # Or a gradient would set memory aside for this, even where it does not run.
    def with_care(series: Matrices, rates: Rates, elapsed: Gaps) -> Matrices:
        plain = _squared(_square, series, halvings, _MOST_SQUARINGS)
        resolved = ((plain >= least) | ~reachable).all((0, 1)) & (mean <= 1.5 * _REACH)
        logs = _in_log_space(rates, jnp.where(resolved, 1 / speed, elapsed), speed, ~resolved)
        found = plainly(jnp.where(resolved, plain, 1))
        return jnp.where(resolved, found, logs if log else jnp.exp(logs))

    suffices = (((series >= least) | ~reachable) & (halvings == 0)).all()
    if fast_path_only.value:
        return plainly(series) + jnp.where(suffices, 0, jnp.nan)
    return lax.cond(unanimous(suffices), plainly, with_care, series, rates, elapsed)


def _orders(states: int, mean: float, dtype: Any) -> np.ndarray:
    """Those of the terms that count. An entry's first is as late as its path is long."""
    negligible = pdtrc(np.arange(100), mean) < jnp.finfo(dtype).eps / 4
    return np.arange(1, states + negligible.argmax() + 1, dtype=dtype)


def _shared_series(jump: Float[Array, "K K"], mean: Gaps) -> Matrices:
    """All the gaps share the powers, so that many terms cost little."""

    def advance(term: tuple[Array, Array], order: Any) -> tuple[tuple, tuple]:
        return (matmul(term[0], jump), term[1] * (mean / order)), term

    first = jnp.eye(len(jump), dtype=jump.dtype), jnp.exp(-mean)
    orders = _orders(len(jump), _REACH, mean.dtype)
    powers, weights = lax.scan(advance, first, orders)[1]
    return matmul(powers.reshape(len(orders), -1).T, weights).reshape(*jump.shape, -1)


def _series(jump: Matrices, mean: Gaps) -> Matrices:
    """By Horner's rule. Here each term is a product for each gap, so squaring is cheaper."""
    halvings, identity = _halvings(mean / 2, 3), _identity(jump).astype(jump.dtype)
    mean = mean * jnp.exp2(-halvings)
    scaled, orders = jump * mean, _orders(len(jump), _REACH / 2**3, mean.dtype)

    def add_term(total: Matrices, order: Any) -> tuple[Matrices, None]:
        return identity + _product(scaled, total) / order, None

    def square(total: Matrices, done: Any) -> tuple[Matrices, None]:
        return jnp.where(done < halvings, _product(total, total), total), None

    total = lax.scan(add_term, jnp.broadcast_to(identity, scaled.shape), orders, reverse=True)[0]
    return lax.scan(square, total * jnp.exp(-mean), np.arange(3))[0]


def _in_log_space(
    rates: Rates, elapsed: Gaps, speed: Float[Array, " #n"], wanted: Bool[Array, " n"]
) -> Matrices:
    """From so short a time that a second jump within it is lost in rounding."""

    def normalised(logs: Matrices) -> Matrices:
        return normalise(logs.swapaxes(0, 1))[0].swapaxes(0, 1)

    def square(logs: Matrices) -> Matrices:
        return normalised(normalise(logs.swapaxes(0, 1)[:, :, None] + logs[:, None])[1])

    digits = jnp.finfo(elapsed.dtype).nmant + 1
    halvings = _halvings(speed * elapsed, _MOST_IN_LOG_SPACE) + digits
    first = safe_log(rates) + jnp.log(elapsed * jnp.exp2(-halvings))
    first = normalised(jnp.where(_identity(rates), 0, first))
    return _squared(square, first, halvings * wanted, _MOST_IN_LOG_SPACE + digits)


def _halvings(size: Gaps, most: int) -> Gaps:
    """How many bring each size down to 1."""
    return jnp.ceil(jnp.log2(lax.stop_gradient(size))).clip(0, most)


def _squared(square: Callable[[Array], Array], first: Array, times: Gaps, most: int) -> Matrices:
    """Each matrix squared so many `times`. A gradient needs a loop of a fixed length."""

    @partial(jax.checkpoint, prevent_cse=False)
    def advance(matrices: Matrices, done: Array) -> tuple[Matrices, None]:
        def further(x: Matrices) -> Matrices:
            return jnp.where(done < times, square(x), x)

        return lax.cond(unanimous(~(done < times).any()), lambda x: x, further, matrices), None

    return lax.scan(advance, first, np.arange(most, dtype=times.dtype))[0]


def _product(a: Matrices, b: Matrices) -> Matrices:
    if len(a) > 2 * FEW_STATES:
        return jnp.einsum("ikn,kjn->ijn", a, b, precision="highest")
    return reduce(lax.add, (a[:, k, None] * b[k] for k in range(len(a))))


def _square(matrices: Matrices) -> Matrices:
    """Normalised, or each squaring would double the rounding in a row's total."""
    squares = _product(matrices, matrices)
    return squares * (1 / squares.sum(1, keepdims=True))


def _reachable(rates: Rates) -> Bool[Array, "K K 1"]:
    reached = (rates > 0).any(-1) | np.eye(len(rates), dtype=bool)
    for _ in range((len(rates) - 2).bit_length()):
        paths = reached.astype(rates.dtype)
        reached = paths @ paths > 0
    return reached[..., None]


def _identity(like: Array) -> Bool[np.ndarray, "K K 1"]:
    return np.eye(len(like), dtype=bool)[..., None]
