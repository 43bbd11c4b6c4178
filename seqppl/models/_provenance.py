"""Warnings for a fit that is put to a use which its training does not support.

A fit says how it was made by `_was_fitted_to(data)` and `_trained_for`. A plain model does not.
"""

from typing import Any

from seqppl.data._sequences import Sequences
from seqppl.runtime._arguments import warn


def was_fitted_to(source: Any, data: Sequences) -> bool:
    """Whether it is known to have learnt from just this data."""
    return hasattr(source, "_was_fitted_to") and source._was_fitted_to(data)


def warn_unless_held_out(source: Any, data: Sequences) -> None:
    if was_fitted_to(source, data):
        warn("The source was fitted to this very data, so the promise may fail. Hold some out.")


def warn_unless_likelihood(source: Any, remedy: str = "Use a fit of the likelihood.") -> None:
    """For a use that draws observations from the model."""
    if objective := getattr(getattr(source, "source", source), "_trained_for", ""):
        warn(
            f"This fit was trained for {objective}, so it no longer describes the observations, "
            f"and what is simulated from it may be far from real data. {remedy}"
        )
