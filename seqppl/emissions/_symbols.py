"""Symbols in arrays that may be traced."""

from collections.abc import Hashable
from numbers import Real

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def traced_codes(
    y: Float[Array, "T 1"], symbols: tuple[Hashable, ...], skips_unknown: bool = False
) -> Float[Array, "T 1"]:
    """Arrays hold the symbols if those are numbers, or else their codes. -1 is unknown."""
    numeric = all(isinstance(x, Real) for x in symbols)
    numbers = np.array(symbols if numeric else range(len(symbols)), y.dtype)
    order = jnp.asarray(numbers.argsort())
    codes = order[jnp.searchsorted(np.sort(numbers), y).clip(max=len(order) - 1)]
    other = jnp.where(jnp.isnan(y) | skips_unknown, jnp.nan, -1)
    return jnp.where(jnp.asarray(numbers)[codes] == y, codes, other)
