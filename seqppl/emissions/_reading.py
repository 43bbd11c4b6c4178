"""The data as an emission reads it: as rows on the host, and packed in lanes."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from seqppl.data._arrays import Arrays
from seqppl.data._design import Design
from seqppl.data._packing import Shared
from seqppl.data._sequences import Sequences
from seqppl.parameters._origins import Origin, origins_of
from seqppl.parameters._precision import is_traced
from seqppl.runtime._arguments import counted, listing

Rows = Float[np.ndarray, "N D"]
Index = Int[np.ndarray, "*n"]
Shares = Float[np.ndarray, "n K"]
Source = Sequences | Arrays
"""Data on the host, or one sequence of arrays that may be traced."""


class Observed(NamedTuple):
    """Observations in lanes, NaN where missing, and the emission's inputs in two parts.

    One step is the same without the axes of time and lanes.
    """

    values: Float[Array, "T D B"]
    by_step: PyTree = None
    shared: PyTree = None

    @classmethod
    def of(cls, values: Any, inputs: PyTree) -> "Observed":
        """With what is `Shared` among the inputs taken out of those that vary by step."""
        shared = [x.value for x in jax.tree.leaves(inputs, _is_shared) if _is_shared(x)]
        return cls(values, _with_shared(inputs, lambda: None), shared or None)

    @property
    def inputs(self) -> PyTree:
        """The two parts together again, as the emission's methods take them."""
        if self.shared is None:
            return self.by_step
        return _with_shared(self.by_step, iter(self.shared).__next__)

    def mapped(self, change: Callable[[Any], Any]) -> "Observed":
        """With a change to each array that varies by step."""
        return Observed(change(self.values), jax.tree.map(change, self.by_step), self.shared)


class Spread(NamedTuple):
    """Each channel's mean and sd, and the least sd that a state may have."""

    mean: Float[np.ndarray, " D"]
    sd: Float[np.ndarray, " D"]
    floor: Float[np.ndarray, " D"]


class Encoded:
    """An emission's observations as numbers. `values` has all, and `rows` those that it explains.

    The two differ for an autoregression, which takes its first observations as given.
    """

    def __init__(self, values: Float[Any, "N D"], rows: Rows | None = None) -> None:
        self.values, self.rows = values, values if rows is None else rows

    @cached_property
    def spread(self) -> Spread:
        return spread_of(self.rows)

    @cached_property
    def origin(self) -> Origin:
        return origins_of(self.rows)

    @cached_property
    def counts(self) -> Int[np.ndarray, " D"]:
        return np.isfinite(self.rows).sum(0)

    @cached_property
    def seen(self) -> Int[np.ndarray, " n"]:
        """The rows in which something is observed."""
        return np.flatnonzero(np.isfinite(self.rows).any(1))


def across(function: Callable[..., Any], observed: Observed, *more: Any) -> Any:
    """A function of one step, at every step of every lane. `more` are `[T, ..., B]` too."""
    for axis in (-1, 0):
        function = jax.vmap(function, (Observed(axis, axis, None), *[axis] * len(more)), axis)  # type: ignore[arg-type]
    return function(observed, *more)


def read_once(emission: Any, data: Sequences) -> Encoded:
    """`emission.read(data)`, kept with the data."""
    emission = untraced(emission)
    return data.cached(("observations", emission.encoding_key(data)), lambda: emission.read(data))


def untraced(emission: Any) -> Any:
    """With ones for its traced values. Reading needs only their shapes, and runs outside traces."""
    if not is_traced(emission):
        return emission
    return jax.tree.map(lambda x: np.ones(x.shape) if is_traced(x) else x, emission)


def columns_of(data: Source, design: Design) -> Float[Any, "N F"]:
    return data.columns(design) if isinstance(data, Arrays) else design.matrix(data)


def data_columns(emission: Any, data: Source) -> tuple[int, ...]:
    """Which column of the data each of the emission's channels is."""
    by_column = emission.independent_parts()[0][0] is not emission
    return matched_columns(emission.num_channels(), emission.channel_names, data, by_column)


def matched_columns(
    expected: int | None, names: tuple[Any, ...] | None, data: Source, by_number: bool = False
) -> tuple[int, ...]:
    """Columns go by name where both have names. With `by_number`, names may be positions."""
    if isinstance(data, Arrays):
        count, found = data.observations.shape[1], None  # type: ignore[union-attr]
    else:
        count, found = data.cells().shape[1], data._channels
        if not data.layout.size:
            return (0,) * (expected or count)
    if expected not in (None, count):
        shape = "(steps,)" if expected == 1 else f"(steps, {expected})"
        raise ValueError(
            f"The model has {counted(expected or 0, 'channel')}, so each sequence must have "
            f"shape {shape}, but the data has {counted(count, 'channel')}."
        )
    if not (names and found) or count == 1:
        return names if by_number and names and set(names) == {*range(count)} else (*range(count),)
    if set(names) != set(found):
        raise ValueError(
            f"The model was written for or fitted to the columns "
            f"{listing(names)}, but the data has {listing(found)}."
        )
    return tuple(map(found.index, names))


def column_names(emission: Any, data: Sequences) -> list[Hashable]:
    """What the data calls each of the emission's channels."""
    return [data.channel_names()[d] for d in data_columns(emission, data)]


def array_module(arrays: PyTree) -> Any:
    """NumPy, which keeps float64 and compiles nothing, unless some of the arrays are traced."""
    return jnp if is_traced(arrays) else np


def by_channel(field: Any) -> Any:
    """`[K]` or `[K, D]` as `[K, D]`. One number for all states becomes `[1, 1]`."""
    return field.reshape(len(field) if field.ndim else 1, -1)


def refuse(bad: Bool[np.ndarray, "N D"], rows: Rows, data: Sequences, reason: str) -> None:
    """Raise an error that names the first bad value and its place in the data."""
    if bad.any():
        row, channel = np.argwhere(bad)[0]
        raise ValueError(f"{rows[row, channel]:.10g} at {data.locate(row, channel)} {reason}.")


def weighted_mean(rows: Rows, weights: Shares) -> Float[np.ndarray, "K D"]:
    """Each state's mean of what is observed. A channel that is missing throughout gets 0."""
    return weights.T @ np.nan_to_num(rows) / np.maximum(weights.T @ ~np.isnan(rows), 1e-300)


def moments(
    rows: Rows, weights: Shares, spread: Spread
) -> tuple[Float[np.ndarray, "K D"], Float[np.ndarray, "K D"]]:
    """Each state's mean and standard deviation."""
    offset = weighted_mean(rows - spread.mean, weights)
    variance = weighted_mean((rows - spread.mean) ** 2, weights) - offset**2
    return spread.mean + offset, np.sqrt(np.maximum(variance, (100 * spread.floor) ** 2))


def spread_of(rows: Rows) -> Spread:
    """The floor is a thousandth of the smaller of the sd and the usual change between steps.

    The sd alone would be too coarse for narrow states that lie far apart.
    """
    columns = []
    for column in rows.T:
        seen = column[~np.isnan(column)]
        seen = seen if len(seen) else np.ones(1)
        sd = seen.std() if np.ptp(seen) else abs(seen[0]) or 1.0
        changes = np.abs(np.diff(seen))
        changes = changes[changes > 0]
        usual = np.median(changes[:: len(changes) // 10_000 + 1]) if len(changes) else sd
        columns.append((seen.mean(), sd, 1e-3 * min(sd, usual)))
    return Spread(*np.transpose(columns))


def standardised(points: Float[np.ndarray, "*n F"]) -> Float[np.ndarray, "*n F"]:
    """Each column with a mean of 0 and an sd of 1, and with 0 for what is missing."""
    flat = points.reshape(-1, points.shape[-1])
    seen = np.isfinite(flat)
    known, count = np.where(seen, flat, 0), np.maximum(seen.sum(0), 1)
    centred = np.where(seen, known - known.sum(0) / count, 0)
    least = 1e-12 * np.abs(known).max(0, initial=0)  # So that mere rounding is not magnified.
    unit = np.sqrt((centred**2).sum(0) / count) + least
    return (centred / np.where(unit > 0, unit, 1)).reshape(points.shape)


def _is_shared(x: Any) -> bool:
    return isinstance(x, Shared)


def _with_shared(inputs: PyTree, next_value: Callable[[], Any]) -> PyTree:
    return jax.tree.map(
        lambda x: Shared(next_value()) if _is_shared(x) else x, inputs, is_leaf=_is_shared
    )
