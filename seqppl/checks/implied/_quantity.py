"""`Quantity`: a table of something that a chain implies, under each draw of the parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.checks._report import Report

LEVEL = 0.9

Band = Float[np.ndarray, "2 rows columns"] | None


class Quantity(Report):
    """A table that `Dynamics` gives. That of a Bayesian fit holds posterior means.

    `to_frame()` is the table, and `plot()` draws it. A Bayesian fit's prints and draws 90%
    intervals too.
    """

    def __init__(
        self,
        values: Float[np.ndarray, "D rows columns"],
        index: pd.Index,
        columns: pd.Index,
        draw: Callable[[Any, pd.DataFrame, Band], Any],
    ) -> None:
        self._values = values
        frame = pd.DataFrame(values.mean(0), index, columns)
        band, shown = bounds(values, LEVEL) if len(values) > 1 else None, frame
        if band is not None:
            cells = np.vectorize(_with_interval, [object])(frame.to_numpy(), *band)
            shown = pd.DataFrame(cells, index, columns)
        super().__init__(frame, lambda ax: draw(ax, frame, band), shown)

    def intervals(self, level: float = LEVEL) -> pd.DataFrame:
        """A row for each entry of a Bayesian fit's table: its mean and its central interval."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, got {level}.")
        if len(self._values) == 1:
            raise TypeError("Intervals need draws of the parameters, from fit_nuts or fit_svi.")
        index, columns = self._frame.index, self._frame.columns
        index = index.repeat(len(columns))
        if columns.name is not None:
            levels = [index.get_level_values(i) for i in range(index.nlevels)]
            across = columns.take(np.tile(np.arange(len(columns)), len(self._frame)))
            index = pd.MultiIndex.from_arrays([*levels, across])
        lower, upper = bounds(self._values, level).reshape(2, -1)
        mean = self._frame.to_numpy().ravel()
        return pd.DataFrame({"mean": mean, "lower": lower, "upper": upper}, index)


def bounds(values: Float[np.ndarray, "D *shape"], level: float) -> Float[np.ndarray, "2 *shape"]:
    """Each is one of the draws, since there is no interpolating towards an infinite one."""
    return np.quantile(values, [(1 - level) / 2, (1 + level) / 2], 0, method="nearest")


def _with_interval(mean: float, lower: float, upper: float) -> str:
    return f"{mean:.4g}" + (
        "" if np.isclose(lower, upper, 1e-9, 0) else f" [{lower:.4g}, {upper:.4g}]"
    )
