"""One clock for all the sequences, and the stretches of the data between two of its times."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences

Rows = Int[np.ndarray, " S"]


class Clock:
    """`times` are the distinct times of all the rows, and `ticks` has each row's place in them.

    Without times that rise, they are the numbers of the steps.
    """

    def __init__(self, data: Sequences) -> None:
        self._layout = layout = data.layout
        self.ticks, self.times = layout.step, pd.RangeIndex(layout.lengths.max(), name="step")
        if (own := data._times) is not None and own.dtype != object and own.notna().all():
            ticks, times = pd.factorize(own, sort=True)
            is_text = pd.api.types.is_string_dtype(own) and own.dtype != "category"
            if not is_text and (np.diff(ticks) >= 0)[layout.step[1:] > 0].all():
                self.ticks, self.times = ticks, times.rename(own.name)
        self._keys = layout.sequence * len(self.times) + self.ticks

    def tick_of(self, start: Any) -> int:
        """The first from `start` on. Among dates, a whole number counts the times before it."""
        if start is None:
            tick = len(self.times) // 2
        elif isinstance(start, Integral) and self.times.dtype.kind not in "iuf":
            tick = int(start)
        else:
            try:
                tick = int((self.times < start).sum())
            except (TypeError, ValueError):
                raise ValueError(
                    f"start must be a time such as {self.times[-1]}, got {start!r}."
                ) from None
        if not 0 < tick < len(self.times):
            raise ValueError(
                f"start must leave something to fit and something to forecast, but it is {start}, "
                f"and the {self.times.name} runs from {self.times[0]} to {self.times[-1]}."
            )
        return tick

    def rows_from(self, tick: int) -> Rows:
        """Each sequence's first row at that tick or later, or else its end."""
        sequences = np.arange(len(self._layout.lengths))
        return self._keys.searchsorted(
            sequences * len(self.times) + np.clip(tick, 0, len(self.times))
        )


def rows_between(starts: Rows, stops: Rows) -> Int[np.ndarray, " n"]:
    layout = Layout(stops - starts)
    return starts[layout.sequence] + layout.step


def features_in(data: Sequences, rows: Int[np.ndarray, " n"]) -> Bool[np.ndarray, " F"] | None:
    """Which of the sparse inputs, such as a factor's levels, occur in these rows."""
    if data._inputs is None:
        return None
    sparse = data._inputs.sparse
    return np.bincount(sparse[rows].indices, minlength=sparse.shape[1]) > 0


def stretches(data: Sequences, starts: Rows, stops: Rows, known: Any = False) -> Sequences:
    """Each stretch of rows, which must not be empty, as a sequence of its own.

    A level of an input that occurs only in other rows leaves no trace, unless it is `known`.
    """
    rows = rows_between(starts, stops)
    part = data._only(data.layout.sequence[starts], stops - starts)
    part = part._with(**data._taken(rows) | {"_listed": None})
    if (inputs := part._inputs) is not None:
        numbered = [not isinstance(name, str) for name in inputs.names[inputs.width :]]
        if not (kept := features_in(data, rows) | known | np.array(numbered, bool)).all():
            columns = np.flatnonzero(np.append(np.ones(inputs.width, bool), kept))
            part = part._with(_inputs=inputs.only(columns))
    return part
