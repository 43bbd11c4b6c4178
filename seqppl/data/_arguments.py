"""What a caller gave as `data`, as `Sequences`."""

from typing import Any

from seqppl.data._sequences import Sequences
from seqppl.data._values import is_frame


def as_sequences(data: Any, role: str = "observations") -> Sequences:
    if isinstance(data, Sequences):
        return data._placed()
    if isinstance(data, list | tuple) and any(isinstance(x, Sequences) for x in data[:1]):
        raise TypeError("This is a list of Sequences. To fit them all, give Chunks(that list).")
    if is_frame(data):
        raise TypeError(
            "Say which columns of the frame to use: "
            f"Sequences.from_frame(frame, {role}=..., by=..., time=...)."
        )
    return Sequences(**{role: data})


def as_labelled(X: Any, y: Any, weights: Any = None) -> Sequences:
    """scikit-learn's arguments: labelled `Sequences`, or inputs and labels."""
    if not isinstance(X, Sequences) and not is_frame(X):
        return Sequences(inputs=X, labels=y, weights=weights)
    data = as_sequences(X, "inputs")
    if y is not None or weights is not None:
        raise TypeError("Sequences carry their own labels and weights. Give them there.")
    return data
