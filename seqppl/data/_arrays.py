"""`Arrays`: one sequence as plain arrays, which may be traced."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._lanes import Steps
from seqppl.data._design import Design


class Arrays(NamedTuple):
    """One sequence of T steps, where T is at least 1. Those from `length` on are padding.

    Observations are NaN where they are missing, which includes the padding. Inputs are
    `[T, ...]`, or a dict of `[T]` by name. Read them with `columns` or `padded_inputs`. `elapsed`
    is each step's time since the one before, for a model that reads time.
    """

    observations: Float[Any, "T D"] | None
    inputs: Any = None
    length: Int[Array, ""] | None = None
    elapsed: Float[Any, " T"] | None = None

    @property
    def size(self) -> int:
        """T, the number of steps with the padding."""
        return len(jax.tree.leaves(self[:2])[0])

    @property
    def real(self) -> Bool[Array, " T"]:
        """Which steps are not padding."""
        return jnp.arange(self.size) < (self.size if self.length is None else self.length)

    @property
    def steps(self) -> Steps:
        """Where the sequence begins and ends, as a single lane: `[T, 1]`."""
        t, real = jnp.arange(self.size)[:, None], self.real[:, None]
        length = self.size if self.length is None else self.length
        return Steps((t == 0) | ~real, t >= length - 1, real)

    def padded_inputs(self) -> Any:
        """The inputs as they were given, except that the padding repeats the first step."""
        if self.inputs is None:
            raise ValueError("This model needs inputs. Give them as inputs=.")
        return jax.tree.map(self._padded, self.inputs)

    def columns(self, design: Design) -> Float[Array, "T F"]:
        """The inputs that `design` reads, in its order. The padding repeats the first step."""
        if not design.chosen or design.names == ():
            return jnp.zeros((self.size, 0), float)
        return design.traced_columns(*self.input_table())

    def input_table(self) -> tuple[tuple[Hashable, ...], Float[Array, "T G"], bool]:
        """The names of all the inputs, their columns, and whether these are in the user's order."""
        inputs = self.padded_inputs()
        if isinstance(inputs, Mapping):
            names: tuple[Hashable, ...] = tuple(inputs)
            table = jnp.stack([x.astype(float) for x in inputs.values()], 1)
        else:
            table = inputs.reshape(self.size, -1).astype(float)
            names = tuple(range(table.shape[1]))
        return names, table, type(inputs) is not dict

    def _padded(self, rows: Any) -> Array:
        rows = jnp.asarray(rows)
        if self.length is None:
            return rows
        first = jnp.where(self.length > 0, rows[0], jnp.zeros_like(rows[0]))
        return jnp.where(self.real.reshape(-1, *[1] * first.ndim), rows, first)
