"""How many times over a model counts the evidence, from the autocorrelation of its residuals."""

from collections.abc import Callable
from html import escape
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from seqppl.checks._report import Report

COLUMN = "times counted"


class Residuals(Report):
    """The report of `residuals`.

    `times_counted` says how many times over the model counts the evidence, and
    `times_counted_by_channel` the same for each channel.
    """

    def __init__(
        self, frame: pd.DataFrame, draw: Callable[[Any], Any], summary: pd.DataFrame
    ) -> None:
        super().__init__(frame, draw, summary, "{:.3f}")

    @property
    def times_counted_by_channel(self) -> pd.Series:
        """Each channel's integrated autocorrelation time. NaN if its residuals do not vary."""
        return self._shown[COLUMN].copy()

    @property
    def times_counted(self) -> float:
        """The mean over the channels, each weighted by its number of readings."""
        known = self._shown.dropna(subset=COLUMN)
        return float(np.average(known[COLUMN], weights=known["steps"])) if len(known) else np.nan

    def _is_overcounted(self) -> bool:
        """Independent residuals pass this limit in fewer than one of a hundred data sets."""
        return bool(self.times_counted > 1.5 + 10 / np.sqrt(self._shown["steps"].max()))

    def _verdict(self) -> str:
        if np.isnan(times := self.times_counted):
            return "The residuals are too few or too alike to show how the evidence is counted."
        if not self._is_overcounted():
            return f"There is no clear sign that the evidence is overcounted ({times:.1f} times)."
        return (
            f"The model counts the evidence about {times:,.{int(times < 10)}f} times over, so its "
            "probabilities are too sure. With labels, use sp.calibrate. Without them, model the "
            "dependence, as sp.emissions.Drifting does for a level that wanders."
        )

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{fill(self._verdict(), 88)}"

    def _repr_html_(self) -> str:
        return f"{super()._repr_html_()}<p>{escape(self._verdict())}</p>"


def integrated_autocorrelation_time(
    scores: Float[np.ndarray, " N"], sequence: Int[np.ndarray, " N"]
) -> float:
    """The variance of the sum of the scores, over what it would be if they were independent.

    That is a sum over the pairs of scores within each sequence, so gaps can be closed up first. The
    sum stops where noise takes over, by Geyer's initial monotone sequence.
    """
    seen = ~np.isnan(scores)
    if seen.sum() < 3 or np.ptp(scores[seen]) == 0:
        return np.nan
    products = _lagged_products(scores[seen] - scores[seen].mean(), sequence[seen])
    pairs = np.minimum.accumulate(products.reshape(-1, 2).sum(1)).clip(0)
    return max(2 * pairs.sum() / products[0] - 1, 0)


def _lagged_products(
    scores: Float[np.ndarray, " n"], sequence: Int[np.ndarray, " n"]
) -> Float[np.ndarray, " lags"]:
    """For an even number of lags from 0, the sum of the products of scores so far apart.

    Sequences of like length share one Fourier transform, so that padding at most doubles them.
    """
    _, first, own, lengths = np.unique(
        sequence, return_index=True, return_inverse=True, return_counts=True
    )
    step = np.arange(len(scores)) - first[own]
    widths = 2 ** np.ceil(np.log2(lengths.clip(2))).astype(int)
    products = np.zeros(widths.max())
    for width in np.unique(widths):
        alike = widths == width
        table, rows = np.zeros((alike.sum(), width)), alike[own]
        table[(np.cumsum(alike) - 1)[own[rows]], step[rows]] = scores[rows]
        power = (np.abs(np.fft.rfft(table, 2 * width)) ** 2).sum(0)
        products[:width] += np.fft.irfft(power)[:width]
    return products
