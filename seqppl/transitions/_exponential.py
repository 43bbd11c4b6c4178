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

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float
from scipy.special import pdtrc

from seqppl.chain._numerics import FEW_STATES, matmul, normalise, safe_log, unanimous

Rates = Float[Array, "K K #n"]
Gaps = Float[Array, " n"]
Matrices = Float[Array, "K K n"]

_LONGEST = 256  # The most jumps that a gap may be expected to hold, outside log space.
_MOST_SQUARINGS = 64  # In log space, beyond those that make up for the first-order start.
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
    jumps = speed * elapsed
    plain = _uniformised(jump, jumps)
    # The second derivative of a log divides by the square, which must not underflow either.
    least = 8 * math.sqrt(jnp.finfo(plain.dtype).tiny)
    resolved = ((plain >= least) | ~_reachable(rates) | (elapsed == 0)).all((0, 1))
    resolved &= jumps <= _LONGEST
    found = safe_log(jnp.where(resolved, plain, 1)) if log else plain

    @jax.checkpoint  # Or a gradient would set memory aside for this, even where it does not run.
    def mended(found: Matrices, rates: Rates, elapsed: Gaps) -> Matrices:
        logs = _in_log_space(rates, jnp.where(resolved, 1 / speed, elapsed), speed)
        return jnp.where(resolved, found, logs if log else jnp.exp(logs))

    return lax.cond(unanimous(resolved.all()), lambda x, *_: x, mended, found, rates, elapsed)


def _uniformised(jump: Rates, jumps: Gaps) -> Matrices:
    """The mixture of the powers of `jump`, for a Poisson number with the mean `jumps`."""
    shared = jump.shape[-1] == 1
    reach = 8 if shared else 1  # Further terms cost little if all the gaps share their powers.
    most = int(math.log2(_LONGEST / reach))
    halvings = _halvings(jumps / reach, most)
    mean = jnp.minimum(jumps * jnp.exp2(-halvings), 2 * reach)
    # An entry's first term may be as late as the longest path between two states.
    tails = pdtrc(np.arange(100), reach) < jnp.finfo(mean.dtype).eps / 4
    orders = np.arange(1, len(jump) + tails.argmax() + 1, dtype=mean.dtype)
    series = _shared_series(jump[..., 0], mean, orders) if shared else _series(jump, mean, orders)
    return _squared(lambda x: _normalised(_product(x, x)), _normalised(series), halvings, most)


def _shared_series(jump: Float[Array, "K K"], mean: Gaps, orders: np.ndarray) -> Matrices:
    def advance(term: tuple[Array, Array], order: Array) -> tuple[tuple, tuple]:
        return (matmul(term[0], jump), term[1] * (mean / order)), term

    first = jnp.eye(len(jump), dtype=jump.dtype), jnp.ones_like(mean)
    powers, weights = lax.scan(advance, first, orders)[1]
    return matmul(powers.reshape(len(orders), -1).T, weights).reshape(*jump.shape, -1)


def _series(jump: Matrices, mean: Gaps, orders: np.ndarray) -> Matrices:
    """By Horner's rule."""
    scaled, identity = jump * mean, _identity(jump).astype(jump.dtype)

    def advance(total: Matrices, order: Array) -> tuple[Matrices, None]:
        return identity + _product(scaled, total) / order, None

    return lax.scan(advance, jnp.broadcast_to(identity, scaled.shape), orders, reverse=True)[0]


def _in_log_space(rates: Rates, elapsed: Gaps, speed: Float[Array, " #n"]) -> Matrices:
    """From so short a time that a second jump within it is lost in rounding."""

    def normalised(logs: Matrices) -> Matrices:
        return normalise(logs.swapaxes(0, 1))[0].swapaxes(0, 1)

    def square(logs: Matrices) -> Matrices:
        return normalised(normalise(logs.swapaxes(0, 1)[:, :, None] + logs[:, None])[1])

    digits = jnp.finfo(elapsed.dtype).nmant + 1
    halvings = _halvings(speed * elapsed, _MOST_SQUARINGS) + digits
    first = safe_log(rates) + jnp.log(elapsed * jnp.exp2(-halvings))
    first = normalised(jnp.where(_identity(rates), 0, first))
    return _squared(square, first, halvings, _MOST_SQUARINGS + digits)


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


def _normalised(matrices: Matrices) -> Matrices:
    """Without this, each squaring would double the rounding in a row's total."""
    return matrices * (1 / matrices.sum(1, keepdims=True))


def _reachable(rates: Rates) -> Bool[Array, "K K 1"]:
    reached = (rates > 0).any(-1) | np.eye(len(rates), dtype=bool)
    for _ in range((len(rates) - 2).bit_length()):
        paths = reached.astype(rates.dtype)
        reached = paths @ paths > 0
    return reached[..., None]


def _identity(like: Array) -> Bool[np.ndarray, "K K 1"]:
    return np.eye(len(like), dtype=bool)[..., None]
