"""Warnings for a fit that is put to a use which its training does not support.

A fit says how it was made by `_was_fitted_to(data)` and `_trained_for`. A plain model does not.
"""

from typing import Any

from seqppl.data._sequences import Sequences
from seqppl.runtime._arguments import warn


def warn_unless_held_out(source: Any, data: Sequences) -> None:
    fit = _before_calibration(source)
    if hasattr(fit, "_was_fitted_to") and fit._was_fitted_to(data):
        warn("The source was fitted to this very data, so the promise may fail. Hold some out.")


def warn_unless_likelihood(source: Any, remedy: str = "Use a fit of the likelihood.") -> None:
    """For a use that draws observations from the model."""
    if objective := getattr(_before_calibration(source), "_trained_for", ""):
        warn(
            f"This fit was trained for {objective}, so it no longer describes the observations, "
            f"and what is simulated from it may be far from real data. {remedy}"
        )


def _before_calibration(source: Any) -> Any:
    return getattr(source, "source", source)
