"""Observations as an emission reads them: as rows on the host, and packed in lanes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqppl.data._sequences import Sequences

Rows = Float[np.ndarray, "N D"]
Index = Int[np.ndarray, "*n"]
Shares = Float[np.ndarray, "n K"]
Weights = Float[Array, "T K B"]


class Observed(NamedTuple):
    """Packed observations, NaN where missing, and whatever a family works out from the data once.

    One step is the same without the axes of time and lanes.
    """

    values: Float[Array, "T D B"]
    by_step: Any = None
    shared: Any = None

    def mapped(self, change: Callable[[Array], Array]) -> "Observed":
        return Observed(change(self.values), jax.tree.map(change, self.by_step), self.shared)


class Spread(NamedTuple):
    """Each channel's size, from which priors and floors take their units."""

    mean: Float[np.ndarray, " D"]
    sd: Float[np.ndarray, " D"]
    floor: Float[np.ndarray, " D"]


class Encoded:
    """`rows` holds the observations that the emission explains."""

    def __init__(self, rows: Rows, observed: Observed) -> None:
        self.rows, self.observed = rows, observed

    @cached_property
    def spread(self) -> Spread:
        return spread_of(self.rows)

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


def by_channel(field: Any) -> Any:
    """`[K]` or `[K, D]` as `[K, D]`."""
    return field.reshape(len(field), -1)


def refuse(bad: Bool[np.ndarray, "N D"], rows: Rows, data: Sequences, reason: str) -> None:
    if bad.any():
        row, channel = np.argwhere(bad)[0]
        raise ValueError(f"{rows[row, channel]:.10g} at {data._locate(row, channel)} {reason}.")


def weighted_mean(rows: Rows, weights: Shares) -> Float[np.ndarray, "K D"]:
    """Skipping what is missing. A channel that is missing throughout gets 0."""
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
