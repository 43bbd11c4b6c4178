"""What a caller gave as `data`, as `Sequences`."""

from typing import Any

import numpy as np
import pandas as pd

from seqppl.data._packing import Layout
from seqppl.data._sequences import OWN_TIMES, Sequences
from seqppl.data._values import is_frame
from seqppl.runtime._arguments import warn


def as_sequences(data: Any, role: str = "observations", reads_time: bool = False) -> Sequences:
    """As even steps or, for a reader that `reads_time`, as rows at their own times."""
    if isinstance(data, Sequences):
        return (at_own_times(data) if reads_time else as_steps(data))._placed()
    if isinstance(data, list | tuple) and any(isinstance(x, Sequences) for x in data[:1]):
        raise TypeError("This is a list of Sequences. To fit them all, give Chunks(that list).")
    if is_frame(data):
        raise TypeError(
            "Say which columns of the frame to use: "
            f"Sequences.from_frame(frame, {role}=..., by=..., time=...)."
        )
    made = Sequences(**{role: data})
    return at_own_times(made) if reads_time else made


def as_steps(data: Sequences) -> Sequences:
    """Only now is it known that the rows must be evenly spaced, so only now are they refused."""
    if data._refusal:
        raise ValueError(data._refusal)
    if data._warning:
        warn(data._warning)
        data._warning = None
    return data.cached("as steps", lambda: data._with(_timed=False)) if data._timed else data


def at_own_times(data: Sequences) -> Sequences:
    """Without the steps that only fill gaps."""

    def make() -> Sequences:
        timed = data._with(_timed=True, _filled=False, _warning=None)
        if not data._filled or data._rows is None:
            return timed
        kept = np.not_equal(data._rows, None)  # type: ignore[call-overload]
        for cells in (x for x in (data._observations, data._labels) if x is not None):
            kept |= pd.notna(cells).reshape(len(kept), -1).any(1)  # They may have been imputed.
        if kept.all():
            return timed
        refusal = (
            f"A model in continuous time left out the gaps, as at {data.locate(kept.argmin())}, so "
            "these rows are not even steps. Read the frame again, with Sequences.from_frame."
        )
        layout = Layout(data.layout.totals(kept).astype(int))
        timed = timed._with(layout=layout, _refusal=refusal, **data._taken(np.flatnonzero(kept)))
        timed._protect()
        return timed

    return data if data._timed else data.cached(OWN_TIMES, make)


def as_labelled(X: Any, y: Any, weights: Any = None) -> Sequences:
    """scikit-learn's arguments: labelled `Sequences`, or inputs and labels."""
    if not isinstance(X, Sequences) and not is_frame(X):
        return Sequences(inputs=X, labels=y, weights=weights)
    data = as_sequences(X, "inputs")
    if y is not None or weights is not None:
        raise TypeError("Sequences carry their own labels and weights. Give them there.")
    return data
