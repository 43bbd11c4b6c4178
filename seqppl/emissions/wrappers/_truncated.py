"""Quantiles and means of a distribution between two bounds, from its log tails alone.

Everything here is of one state, with an entry for each channel.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from seqppl.emissions._tails import Tails, log_mass, within

Row = Float[Array, " D"]

_FARTHEST = 1e30
_KNOTS = np.array([-14.0, -9, -5, -2, 0, 2, 5, 9, 14])  # The log odds of quantiles.
_CELLS = 8  # Between one knot and the next.


def just_below(y: Array, discrete: bool) -> Array:
    """Where the cdf is P(Y < y). The only atom of a continuous family may be one at 0."""
    return jnp.ceil(y) - 1 if discrete else jnp.where(y == 0, -4 * jnp.finfo(y.dtype).tiny, y)


def open_tails(tails: Callable[[Row], Tails], y: Row) -> Tails:
    """At a point that may be infinite."""
    return within(tails(jnp.where(jnp.isfinite(y), y, 0.5)), y == -jnp.inf, y == jnp.inf)


class Truncated(NamedTuple):
    """The distribution with these `tails`, given that it lies from `low` to `high`."""

    tails: Callable[[Row], Tails]
    discrete: bool
    low: Row
    high: Row

    def quantile(self, log_odds: ArrayLike) -> Row:
        """By bisection among all floats, whose order is that of their bits."""
        (start, end), log_odds = self._ends(), jnp.asarray(log_odds)
        before, after = jax.nn.log_sigmoid(-log_odds), jax.nn.log_sigmoid(log_odds)
        lower, upper = (
            jnp.logaddexp(before + a, after + b) for a, b in zip(start, end, strict=True)
        )

        def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            a, b = bracket
            x = _from_rank(middle := (a >> 1) + (b >> 1) + (a & b & 1), self.low.dtype)
            below, above = self.tails(x)
            reached = jnp.where(lower < upper, below >= lower, above <= upper)
            reached = jnp.where(jnp.isnan(below), x > 0, reached)
            return jnp.where(reached, a, middle), jnp.where(reached, middle, b)

        low, high = (x.clip(-_FARTHEST, _FARTHEST) for x in (self.low, self.high))
        _, rank = lax.fori_loop(0, 8 * low.dtype.itemsize, halve, (_rank(low) - 1, _rank(high)))
        x = _from_rank(rank, low.dtype).clip(low, high)
        return jnp.round(x) if self.discrete else jnp.where(jnp.abs(x) < 1 / _FARTHEST, 0, x)

    def mean(self, least: Row | None = None, most: Row | None = None) -> Row:
        """Of the value clipped to `least` and `most`: the integral of its survival function."""
        knots, (start, end) = jax.vmap(self.quantile)(_KNOTS).clip(least, most), self._ends()
        total, _ = log_mass(start, end)

        def piece(ends: tuple[Row, Row]) -> Row:
            edges = jnp.linspace(*ends, _CELLS + 1)
            edges = jnp.round(edges) if self.discrete else edges
            widths = jnp.diff(edges, axis=0)
            if self.discrete:  # Each cell's first and last count.
                points = jnp.stack([edges[:-1], edges[1:] - 1])
            else:  # The two nodes of Gauss and Legendre.
                points = edges[:-1] + widths * (0.5 + np.array([-1, 1])[:, None, None] / 12**0.5)
            beyond = jax.vmap(jax.vmap(lambda x: log_mass(self.tails(x), end)[0]))(points)
            survival = jnp.nan_to_num(jnp.exp(beyond - total)).clip(0, 1)
            return (widths * survival.mean(0)).sum(0)

        return knots[0] + lax.map(piece, (knots[:-1], knots[1:])).sum(0)

    def _ends(self) -> tuple[Tails, Tails]:
        start = open_tails(self.tails, just_below(self.low, self.discrete))
        return start, open_tails(self.tails, self.high)


def _rank(x: Array) -> Array:
    bits = lax.bitcast_convert_type(jnp.abs(x), f"int{8 * x.dtype.itemsize}")
    return jnp.where(x < 0, -bits, bits)


def _from_rank(rank: Array, dtype: np.dtype) -> Array:
    size = lax.bitcast_convert_type(jnp.abs(rank), dtype)
    return jnp.where(rank < 0, -size, size)
