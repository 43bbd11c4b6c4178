"""The naive forecast, which knows no states and no order: the next value is like the past ones."""

import math
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import log_ndtr

Column = Float[np.ndarray, " n"]


def log_scores(
    emission: Any,
    discrete: Bool[np.ndarray, " D"],
    past: Float[np.ndarray, "M D"],
    y: Float[np.ndarray, "N D"],
) -> Column:
    """With independent channels, of which those that are NaN are left out."""
    total, symbols = np.zeros(len(y)), emission.channel_symbols()
    if emission.auxiliary_channels():  # A bound has no density.
        return total + np.nan
    for d in range(y.shape[1]):
        seen, known = past[~np.isnan(past[:, d]), d], ~np.isnan(y[:, d])
        if d in symbols:
            counts = 1 + np.bincount(seen.astype(int), minlength=len(symbols[d]))
            total[known] += np.log(counts / counts.sum())[y[known, d].astype(int)]
        elif d in emission.circular_channels():
            total[known] -= math.log(2 * math.pi)
        else:
            total[known] += _normal(seen, y[known, d], bool(discrete[d]))
    return total


def _normal(past: Column, y: Column, discrete: bool) -> Column:
    """With the mean and sd of the past. A count gets the mass within a half of it."""
    if not len(past) or not (sd := max(past.std(), 0.5 * discrete)):
        return y + np.nan
    z = -np.abs(y - past.mean()) / sd
    if not discrete:
        return -(z**2) / 2 - math.log(sd * math.sqrt(2 * math.pi))
    near, far = log_ndtr(z + 0.5 / sd), log_ndtr(z - 0.5 / sd)
    return near + np.log(-np.expm1(far - near))


def crps(ordered: Column, y: Column) -> Column:
    """Of the distribution of the sorted past values: E|X - y| - E|X - X'| / 2."""
    count, centre = len(ordered), ordered[len(ordered) // 2]
    x, y = ordered - centre, y - centre
    below, sums = x.searchsorted(y), np.append(0, x.cumsum())
    distance = (y * (2 * below - count) + sums[-1] - 2 * sums[below]) / count
    return distance - (2 * np.arange(count) + 1 - count) @ x / count**2
