"""A histogram's bins, chosen so that skewed data does not all fall into the first few."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_CROWDED = 0.075  # The middle half of the data should take up at least this share of the axis.
_STRAY = 1e-4  # Fewer zeros than this among the draws may come from rounding.
_TAILS = 0.001, 0.005, 0.02, 0.05


class Bins(NamedTuple):
    """With `zeros`, exact zeros have a bin of their own, before those between the `edges`.

    If they are `clipped`, the outermost bins also hold whatever lies beyond them.
    """

    edges: Float[np.ndarray, " n+1"]
    logarithmic: bool = False
    zeros: bool = False
    clipped: bool = False

    def counts(self, values: Float[np.ndarray, " N"]) -> np.ndarray:
        rest = values[values != 0] if self.zeros else values
        rest = rest.astype(float).clip(*self.edges[[0, -1]]) if self.clipped else rest
        counts = np.histogram(rest, self.edges)[0]
        return np.append(len(values) - len(rest), counts) if self.zeros else counts

    def middles(self) -> Float[np.ndarray, " bins"]:
        low, high = self.edges[:-1], self.edges[1:]
        middles = np.sqrt(low) * np.sqrt(high) if self.logarithmic else (low + high) / 2
        return np.append(0, middles) if self.zeros else middles


def bins_for(values: np.ndarray, drawn: np.ndarray, count: int, scale: str | None) -> Bins:
    """For observed `values` and those `drawn` from a model. Without a `scale`, the data chooses."""
    drawn = drawn[~np.isnan(drawn)]
    whole, positive = bool((drawn % 1 == 0).all()), values[values > 0]
    one_sided = bool(len(positive) and values.min() >= 0)
    if scale == "log" and not one_sided:
        raise ValueError('scale="log" needs values above 0, and none below it.')
    atom = one_sided and not whole and bool((drawn == 0).sum() > _STRAY * len(drawn))
    low, high = _range(values, drawn)
    even = Bins(_even(low, high, count, whole), zeros=atom)
    fine = whole and high - low < count  # Each number has its own bin already.
    bulk = positive if one_sided else values
    lopsided = one_sided and np.median(positive) - low < _CROWDED / 2 * (high - low)
    crowded = not fine and (lopsided or _is_crowded(bulk, low, high))
    if scale == "linear" or (scale is None and not crowded):
        return even
    if one_sided:
        least, most = _range(positive, drawn[drawn > 0])
        least = max(least, positive.min() / 2)  # A density may reach many powers of ten further.
        if scale == "log" or not _is_crowded(np.log(positive), np.log(least), np.log(most)):
            edges = _geometric(least, most, count, whole)
            return Bins(edges, True, atom or len(positive) < len(values))
    for share in _TAILS:
        low, high = np.quantile(values, [share, 1 - share])
        if not _is_crowded(bulk, low, high):
            return Bins(_even(low, high, count, whole), zeros=atom, clipped=True)
    return even


def _range(values: np.ndarray, drawn: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(drawn, [0.002, 0.998]) if len(drawn) else (np.inf, -np.inf)
    return min(float(low), values.min()), max(float(high), values.max())


def _is_crowded(values: np.ndarray, low: float, high: float) -> bool:
    return bool(np.ptp(np.quantile(values, [0.25, 0.75])) < _CROWDED * (high - low))


def _even(low: float, high: float, count: int, whole: bool) -> Float[np.ndarray, " n"]:
    """Around whole numbers, if that is all there is."""
    if not whole:
        return np.histogram_bin_edges([], count, (low, high))
    width = np.ceil((high - low + 1) / count)
    return np.arange(np.floor(low), high + width + 0.5, width) - 0.5


def _geometric(low: float, high: float, count: int, whole: bool) -> Float[np.ndarray, " n"]:
    """For whole numbers they double, since finer bins would hold uneven numbers of them."""
    if whole:
        return 2 ** np.arange(np.floor(np.log2(low)), np.floor(np.log2(high)) + 2)
    return np.geomspace(low, high, count + 1) if high > low else low * np.array([0.5, 2])
