"""A sample that stands for data in chunks, and the way back to all of that data."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Int

from seqppl.data._sequences import Sequences

Value = TypeVar("Value")
Merge = Callable[[Value, Value], Value]
Combine = Callable[[Callable[[Sequences], Any], Merge], Any]
"""Makes one pass over all the chunks of all the processes, and merges a function's results."""


class Sample(Sequences):
    """Rows from every chunk, on which a model chooses its symbols, scales and starting values.

    A sequence may have lost some of its steps, so its transitions need not be real ones.
    `_origins` holds each row's process, chunk, and row within that chunk.
    """

    _combine: Combine | None
    _origins: Int[np.ndarray, "N 3"]
    _find: Callable[[Int[np.ndarray, " 3"], Callable[[Sequences, int], str]], str]

    def _with(self, **changes: Any) -> Sequences:  # type: ignore[override]
        """Other cells no longer stand for the chunks, unless `derived` says how they arise."""
        same_cells = changes.keys().isdisjoint({"_observations", "_inputs", "_labels"})
        return super()._with(**({} if same_cells else {"_combine": None}) | changes)

    def locate(self, row: int, channel: int | None = None) -> str:
        """Reads the row's chunk again, which has its ids and times."""

        def within(chunk: Sequences, place: int) -> str:
            alike = chunk._with(_observations=self._observations, _channels=self._channels)
            return alike.locate(place, channel)

        return self._find(self._origins[row], within)


def combined(data: Sequences, function: Callable[[Sequences], Value], merge: Merge) -> Value:
    """`function(data)` or, for a `Sample`, its results on all the chunks, merged in pairs.

    Processes exchange the results, so these are arrays or plain tuples of them.
    """
    combine = data._combine if isinstance(data, Sample) else None
    return function(data) if combine is None else combine(function, merge)


def derived(data: Sequences, change: Callable[[Sequences], Sequences]) -> Sequences:
    """`change(data)`. For a `Sample`, `combined` then changes each chunk in the same way."""
    changed = change(data)
    if not isinstance(data, Sample) or (combine := data._combine) is None:
        return changed
    return changed._with(
        _combine=lambda function, merge: combine(lambda chunk: function(change(chunk)), merge)
    )
