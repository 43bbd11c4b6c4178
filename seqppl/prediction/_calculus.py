"""Quantiles and integrals of many distributions at once, from their tails alone.

A function `tails(rows, points)` gives, for each row's distribution and each of its channels, the
logs of P(Y <= y) and of P(Y > y), as `[Q, 2, D]`. No row's result depends on another's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

LogTails = Callable[[Int[np.ndarray, " Q"], Float[np.ndarray, "Q D"]], Float[np.ndarray, "Q 2 D"]]
Integrand = Callable[[Int[np.ndarray, " n"], Float[np.ndarray, "n P"]], Float[np.ndarray, "n P"]]

FARTHEST = 1e30
_FIRST_EDGES = np.append(0, 4.0 ** np.arange(1, 13))
_QUARTERS = np.arange(5) / 4
_SPLITS, _ROUNDS = 3, 60  # So many cells of a row are halved in each round.
_CELLS, _HALVINGS = 24, 16  # The same for an expectation.


def quantiles(
    tails: LogTails,
    rows: Int[np.ndarray, " Q"],
    levels: Float[np.ndarray, " Q"],
    width: int,
    dtype: Any,
) -> Float[np.ndarray, "Q D"]:
    """The least number at which the cdf reaches each level.

    It is a bisection among all the floats of `dtype`, whose order is that of their bits. So it
    needs no bracket, suits every scale, and lands exactly on a count or on any other atom.
    """
    bits = np.dtype(f"i{np.dtype(dtype).itemsize}")
    high = np.full((len(rows), width), np.array(FARTHEST, dtype).view(bits))
    low, levels = -high, levels[:, None]

    def number(rank: np.ndarray) -> np.ndarray:
        return np.sign(rank) * np.abs(rank).view(dtype).astype(float)

    for _ in range(8 * bits.itemsize):
        x = number(middle := (low >> 1) + (high >> 1) + (low & high & 1))
        lower, upper = tails(rows, x).swapaxes(0, 1)
        # Each tail keeps its digits where it is the smaller.
        reached = np.where(levels < 0.5, lower >= np.log(levels), upper <= np.log1p(-levels))
        reached = np.where(np.isnan(lower + upper), x > 0, reached)
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    found = number(high)
    return np.where(np.abs(found) < 1 / FARTHEST, 0, found)


def falling_integral(
    function: Integrand, scale: Float[np.ndarray, " N"], summed: bool, tolerance: float
) -> Float[np.ndarray, " N"]:
    """For each row, the integral from 0 to infinity of a function that falls towards 0.

    If it is `summed`, that is the sum over 0, 1, 2 and so on. Cells that grow from `scale` are
    halved where Romberg's rule is least sure, which finds a mixture's narrow and distant modes.
    """
    count, first = len(scale), len(_FIRST_EDGES) - 1
    edges = (2 ** np.floor(np.log2(scale.clip(1))) if summed else scale / 4)[:, None] * _FIRST_EDGES
    starts, widths = edges[:, :-1].copy(), np.diff(edges)
    nodes = starts[..., None] + widths[..., None] * _QUARTERS
    values = function(np.arange(count), nodes.reshape(count, -1)).reshape(count, first, 5)
    total, rows = _beyond(nodes[:, -1], values[:, -1]), np.arange(count)
    for remaining in range(_ROUNDS, -1, -1):
        sums, errors = _romberg(values, widths, float(summed))
        going = (errors.sum(1) > tolerance * sums.sum(1)) & bool(remaining)
        total[rows[~going]] += sums[~going].sum(1)
        if not going.any():
            break
        rows, starts, widths, values = (x[going] for x in (rows, starts, widths, values))
        worst = np.arange(len(rows))[:, None], np.argsort(-errors[going], 1, "stable")[:, :_SPLITS]
        start, half = starts[worst], widths[worst] / 2
        between = start[..., None] + half[..., None] * (np.arange(4) / 2 + 0.25)
        finer = np.empty((*half.shape, 9))
        finer[..., ::2] = values[worst]
        finer[..., 1::2] = function(rows, between.reshape(len(rows), -1)).reshape(between.shape)
        # Four counts are summed one by one already, so such a cell gains only an empty twin.
        whole: Bool[np.ndarray, "n S"] = summed & (half < 4)
        values[worst] = np.where(whole[..., None], values[worst], finer[..., :5])
        widths[worst] = np.where(whole, 2 * half, half)
        starts = np.hstack([starts, start + half])
        widths = np.hstack([widths, np.where(whole, 4, half)])
        values = np.hstack([values, np.where(whole[..., None], 0, finer[..., 4:])])
    return total


def _romberg(
    values: Float[np.ndarray, "*cells 5"], widths: np.ndarray, unit: float
) -> tuple[np.ndarray, np.ndarray]:
    """The trapezoid rule at three spacings, extrapolated to `unit`; and a bound on the error."""
    ends = (values[..., 0] + values[..., 4]) / 2
    coarse, middle = widths * ends, widths / 2 * (ends + values[..., 2])
    fine = widths / 4 * (ends + values[..., 1:4].sum(-1))
    target = (4 * unit / widths) ** 2  # The squared spacings are 1, 4 and 16 on this scale.
    slope = (middle - fine) / 3
    bend = ((coarse - middle) / 12 - slope) / 15 * (target - 1) * (target - 4)
    first = unit * (values[..., 0] - values[..., 4]) / 2
    # A fall that five points do not resolve may show no bend, but has third differences.
    third, fall = np.abs(np.diff(values, 3)).max(-1), np.ptp(values, axis=-1)
    rough = (widths / 4 - unit) * third * np.minimum(third / np.where(fall > 0, fall, 1), 1) / 4
    return fine + slope * (target - 1) + bend + first, np.abs(bend) + rough


def _beyond(nodes: Float[np.ndarray, "N 5"], values: Float[np.ndarray, "N 5"]) -> np.ndarray:
    """What is left after the last cell, where only a power law survives. It may be infinite."""
    with np.errstate(all="ignore"):
        power = np.log(values[:, 0] / values[:, -1]) / np.log(nodes[:, -1] / nodes[:, 0])
        rest = np.where(power > 1.001, values[:, -1] * nodes[:, -1] / (power - 1), np.inf)
    # A tail that has stopped falling altogether is only the rounding of a cdf.
    return np.where((values[:, -1] > 0) & (power > 0.01), rest, 0)


def expectation(
    function: Callable[[Float[np.ndarray, "N P"]], Float[np.ndarray, "N P A"]],
    cdf: Callable[[Float[np.ndarray, "N P"]], Float[np.ndarray, "N P"]],
    knots: Float[np.ndarray, "N L"],
    discrete: bool,
) -> Float[np.ndarray, "N A"]:
    """Each row's mean of `function`, from the mass of cells that span its quantiles `knots`.

    The cells with the most mass times change in the function are halved, which finds any jump.
    """

    def middles(edges: np.ndarray) -> np.ndarray:
        halfway = edges[:, :-1] + np.diff(edges) / 2
        return np.ceil(halfway) if discrete else halfway

    edges = np.sort(np.hstack([knots, middles(knots)]))
    below, values = cdf(edges), function(edges)
    for _ in range(_HALVINGS):
        doubt = (
            np.diff(below) * np.abs(np.diff(values, axis=1)).sum(2) * (np.diff(edges) > discrete)
        )
        new = np.take_along_axis(middles(edges), np.argsort(-doubt, 1, "stable")[:, :_CELLS], 1)
        order = np.arange(len(new))[:, None], np.hstack([edges, new]).argsort(1, "stable")
        pairs = (edges, new), (below, cdf(new)), (values, function(new))
        edges, below, values = (np.hstack(pair)[order] for pair in pairs)
    inner = (np.diff(below)[..., None] * function(middles(edges))).sum(1)
    return below[:, :1] * values[:, 0] + inner + (1 - below[:, -1:]) * values[:, -1]
