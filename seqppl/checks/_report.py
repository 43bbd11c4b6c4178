"""What every check shares: the labels that it starts from, and the table that it ends in."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from seqppl.data._labels import labels_found
from seqppl.data._values import state_codes
from seqppl.decisions._decision import require_posterior
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import as_html, warn


class Report:
    """A check's result: a table that can draw itself."""

    def __init__(
        self,
        frame: pd.DataFrame,
        draw: Callable[[Any], Any],
        shown: pd.DataFrame | None = None,
        digits: str = "{:.5g}",
    ) -> None:
        self._frame, self._draw = frame, draw
        self._shown, self._digits = frame if shown is None else shown, digits.format

    def to_frame(self) -> pd.DataFrame:
        return self._frame.copy()

    def plot(self, ax: Any = None) -> Any:
        """Draw on the Matplotlib axes, or on new ones, and return them."""
        return self._draw(ax)

    def __repr__(self) -> str:
        return self._shown.to_string(max_rows=60, float_format=self._digits, na_rep="")

    def _repr_html_(self) -> str:
        return as_html(self._shown.to_html(max_rows=60, float_format=self._digits, na_rep=""))


def true_codes(posterior: Posterior) -> Int[np.ndarray, " N"]:
    """The data's labels: -1 where unknown, and -2 for one that is not a state."""
    require_posterior(posterior)
    codes, found = labels_found(posterior._data)
    if not found:
        raise ValueError("A check needs the truth: infer from Sequences that have labels.")
    if posterior._mixture.chains.batch.labels is not None:
        warn("This posterior was clamped to the labels that judge it. Infer without clamp=True.")
    return state_codes(codes, found, posterior.state_names)
