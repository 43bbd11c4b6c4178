"""`Quantity`: a table of something that a chain implies, with its intervals."""

from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.checks._report import Report
from seqppl.checks.implied._uncertainty import Uncertain
from seqppl.runtime._arguments import as_html

Band = Float[np.ndarray, "2 rows columns"] | None


class Annotated(Report):
    """A report with `remarks`, which are printed below its table."""

    _remarks: Sequence[str] = ()

    def with_remarks(self, *remarks: str) -> Any:
        self._remarks = [x for x in remarks if x]
        return self

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self._remarks])

    def _repr_html_(self) -> str:
        remarks = "".join(as_html(f"<p>{escape(x)}</p>") for x in self._remarks)
        return super()._repr_html_() + remarks


class Quantity(Annotated):
    """A table that `Dynamics` gives. That of a Bayesian fit holds posterior means.

    `to_frame()` is the table, and `plot()` draws it. A fit's prints and draws intervals too.
    """

    def __init__(
        self,
        values: Uncertain,
        index: pd.Index,
        columns: pd.Index,
        draw: Callable[[Any, pd.DataFrame, Band], Any],
    ) -> None:
        frame, self._values = pd.DataFrame(values.estimate, index, columns), values
        super().__init__(frame, lambda ax: draw(ax, frame, values.band))
        self.with_remarks(values.uncertainty.lacking)

    def intervals(self, level: float | None = None) -> pd.DataFrame:
        """A row for each entry of a fit's table, by default at the level that `dynamics` was given.

        A Bayesian fit has `mean`, `lower` and `upper`, and a point fit the columns of `derive`.
        """
        found = {name: x.ravel() for name, x in self._values.intervals(level)._asdict().items()}
        index, columns = self._frame.index, self._frame.columns
        index = index.repeat(len(columns))
        if columns.name is not None:
            levels = [index.get_level_values(i) for i in range(index.nlevels)]
            across = columns.take(np.tile(np.arange(len(columns)), len(self._frame)))
            index = pd.MultiIndex.from_arrays([*levels, across])
        estimate = self._frame.to_numpy().ravel()
        if self._values.uncertainty.is_posterior:
            return pd.DataFrame({"mean": estimate} | found, index)[["mean", "lower", "upper"]]
        return pd.DataFrame({"estimate": estimate} | found, index)

    def __repr__(self) -> str:
        self._show_intervals()
        return super().__repr__()

    def _repr_html_(self) -> str:
        self._show_intervals()
        return super()._repr_html_()

    def _show_intervals(self) -> None:
        if (found := self._values.usual) is not None:
            cells = np.vectorize(_with_interval, [object])(self._frame.to_numpy(), *found[1:])
            self._shown = pd.DataFrame(cells, self._frame.index, self._frame.columns)
            self.with_remarks(
                f"In brackets are {100 * self._values.uncertainty.level:g}% intervals."
            )


def _with_interval(estimate: float, lower: float, upper: float, note: str) -> str:
    if np.isnan(lower):
        return f"{estimate:.4g} [{note}]"
    return f"{estimate:.4g}" + (
        "" if np.isclose(lower, upper, 1e-9, 0) else f" [{lower:.4g}, {upper:.4g}]"
    )
