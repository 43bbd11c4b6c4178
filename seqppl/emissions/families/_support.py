"""The supports that several families share."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import Rows, refuse
from seqppl.parameters._precision import as_working_dtype

COLLAPSED = 1e6
"""The concentration above which a state has shrunk onto one point of its support."""


def as_count(y: Float[Array, " D"], most: Any = jnp.inf) -> tuple[Array, Bool[Array, " D"]]:
    """`y` with 0 in place of what is not a count up to `most`, and where it is one."""
    inside = (y >= 0) & (y <= most) & (y == jnp.floor(y))
    return jnp.where(inside, y, 0), inside


def require_counts(name: str, rows: Rows, data: Sequences) -> None:
    reason = f"is not a count (0, 1, 2, ...), as {name} needs. Gaussian takes any number"
    refuse((rows < 0) | (rows % 1 > 0), rows, data, reason)


def require_positive(name: str, rows: Rows, data: Sequences) -> None:
    reason = (
        f"is not above 0, as {name} needs. ZeroInflated({name}()) takes 0, and Gaussian any number"
    )
    refuse(as_working_dtype(rows) < np.finfo(as_working_dtype(0).dtype).tiny, rows, data, reason)
