"""`Basis`: what a call in a formula, such as `poly(x, 2)`, makes of one variable."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from seqppl.runtime._arguments import counted


@dataclass(frozen=True)
class Basis:
    """A subclass's fields are the call's arguments after the variable, checked in `__post_init__`.

    `state` is what `learn` returned. It is all that a file keeps, so a basis needs no schema. To
    offer one in formulas, list it in `_functions.BASES`.
    """

    _: KW_ONLY
    state: tuple = ()

    reads_levels: ClassVar[bool] = False
    """Whether its variable is categorical. The methods then get `Text`, or numbers."""
    is_one_column: ClassVar[bool] = False
    """Whether it may stand within an expression, as in `I(center(x)**2)`."""

    def learn(self, x: Any) -> tuple:
        """The knots, centres or levels, as tuples of plain numbers and text.

        `x` holds the data's finite values. It is empty if there is no data to learn from.
        """
        return ()

    def labels(self) -> list[str]:
        """A name for each column."""
        raise NotImplementedError

    def columns(self, x: Any) -> Float[Any, "N C"]:
        """`x` may be traced. A value that is missing or refused gives a row of NaN."""
        raise NotImplementedError

    def spans_constant(self) -> bool:
        """Whether the columns add up to 1. Beside an intercept, the first is then left out."""
        return False

    def penalty(self) -> Float[np.ndarray, "C C"] | None:
        """S, if a fit should penalise the columns' weights b in proportion to b'Sb."""
        return None

    def refusal(self) -> str:
        """Why `columns` gives NaN for a finite value. It follows the value in a message."""
        return "gives no finite number"


def module_of(*arrays: Any) -> Any:
    """NumPy, which keeps float64, unless some of the arrays are JAX's."""
    return jnp if any(isinstance(x, jax.Array) for x in arrays) else np


def require_whole(name: str, value: Any, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, got {value!r}")


def require_number(name: str, value: Any, positive: bool = False) -> None:
    is_number = type(value) in (int, float) and math.isfinite(value)
    if not is_number or (positive and value <= 0):
        raise ValueError(f"{name} must be a {'positive ' * positive}number, got {value!r}")


def require_distinct(x: Float[np.ndarray, " n"], count: int) -> None:
    """Refuse data that has too few different values to learn from."""
    if (found := len(np.unique(x))) < count:
        raise ValueError(
            f"it learns from the data, which must have {count} different values, and has "
            f"{counted(found, 'value')}"
        )
