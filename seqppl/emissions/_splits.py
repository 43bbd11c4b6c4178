"""Which two states to merge and which to split, judged on the host from the rows that each holds.

The judge is a stand-in for any emission: each half of a group of rows is a normal distribution of
the emission's `cluster_features`, and the rows pass between the halves as a Markov chain. It only
decides the order in which moves are tried. A run of the real model decides which are kept.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.ndimage import uniform_filter1d
from scipy.special import xlogy

Points = Float[np.ndarray, "n F"]
Side = Bool[np.ndarray, " n"]

_WINDOW = 9
_CUTS = 100  # About so many thresholds are tried.
_MOST_FEATURES = 32
_RESPLIT = 4
_SAME = 0.2  # Splits that differ by less than this share of the smaller half are the same.


class Move(NamedTuple):
    """The state `freed` merges into `kept`, and then takes some of the rows of `split`.

    `rows` are those that `split` holds by then, and `side` is True for the ones that it gives up.
    """

    gain: float
    kept: int
    freed: int
    split: int
    rows: Int[np.ndarray, " m"]
    side: Bool[np.ndarray, " m"]

    def applied(self, weights: Float[np.ndarray, "n K"]) -> Float[np.ndarray, "n K"]:
        """Each state's share of each row after the move. Other rows side with their neighbours."""
        new, given_up = weights.copy(), np.interp(np.arange(len(weights)), self.rows, self.side)
        new[:, self.kept] += new[:, self.freed]
        new[:, self.freed] = new[:, self.split] * given_up
        new[:, self.split] *= 1 - given_up
        return new


def ranked_moves(
    points: Points, path: Int[np.ndarray, " n"], states: list[int], fewest: int
) -> list[Move]:
    """The moves among `states`, the most promising first. No half has under `fewest` rows.

    The rows are in order of time, and `path` has each one's state.
    """
    points = _on_main_axes(points, _MOST_FEATURES)
    floor = np.array([_resolution(column) for column in points.T])
    unions = {x: np.flatnonzero((path == x[0]) | (path == x[1])) for x in combinations(states, 2)}
    costs = {x: _gain_of(points[rows], path[rows] == x[1], floor) for x, rows in unions.items()}
    pairs, moves = sorted(costs, key=costs.__getitem__)[: len(states)], []
    for state in states:
        rows = np.flatnonzero(path == state)
        for gain, side in _splits(points, rows, floor, fewest, []):
            moves += [Move(gain - costs[x], *x, state, rows, side) for x in pairs if state not in x]
    for pair in pairs[:_RESPLIT]:  # Two states may also share their rows out in another way.
        rows = unions[pair]
        for gain, side in _splits(points, rows, floor, fewest, [path[rows] == pair[1]]):
            moves.append(Move(gain - costs[pair], *pair, pair[0], rows, side))
    return sorted(moves, key=lambda move: -move.gain)


def _resolution(column: Float[np.ndarray, " n"]) -> float:
    """The variance of rounding to the usual gap between values. It keeps repeats from scoring."""
    gaps = np.diff(np.unique(column))
    return float(np.median(gaps) ** 2 / 12 + 1e-12) if len(gaps) else 1.0


def _splits(
    points: Points, rows: np.ndarray, floor: np.ndarray, fewest: int, known: list[Side]
) -> Iterator[tuple[float, Side]]:
    """Of some `rows`: by value, by the level and by the spread around each, and by time.

    Each comes with its gain. Those that nearly repeat a better one, or one that is `known`, are
    left out.
    """
    if (count := len(rows)) < 2 * fewest:
        return
    centred = points[rows] - points[rows].mean(0)
    scaled = centred / np.sqrt(centred.var(0) + floor)
    level = uniform_filter1d(scaled, _WINDOW, 0)
    spread = uniform_filter1d((scaled**2).sum(1), _WINDOW)
    keys = [_on_main_axes(scaled, 1)[:, 0], _on_main_axes(level, 1)[:, 0], spread, rows]
    order = np.argsort(keys, kind="stable")
    ranks, sizes = order.argsort(), np.arange(fewest, count - fewest + 1, count // _CUTS + 1)
    gains = _gains_of_cuts(centred, order, ranks, sizes, floor)
    cuts = [(own.max(), key, sizes[own.argmax()]) for key, own in enumerate(gains)]
    # Time also has natural cuts, between two sojourns.
    between = np.flatnonzero(np.diff(rows[sizes[0] - 1 : sizes[-1] + 1]) > 1) + sizes[0]
    by_time = zip(np.interp(between, sizes, gains[-1]), between, strict=True)
    cuts += [(gain, -1, size) for gain, size in sorted(by_time)[-2:]]
    for gain, key, size in sorted(cuts, reverse=True):
        side = ranks[key] >= size
        few = _SAME * min(size, count - size)
        if all(few < np.count_nonzero(side != other) < count - few for other in known):
            known = [*known, side]
            yield float(gain), side


def _on_main_axes(points: Points, most: int) -> Points:
    if points.shape[1] <= most:
        return points
    return points @ np.linalg.eigh(points.T @ points)[1][:, -most:]


def _gains_of_cuts(
    points: Points,
    order: Int[np.ndarray, "keys n"],
    ranks: Int[np.ndarray, "keys n"],
    sizes: Int[np.ndarray, " cuts"],
    floor: np.ndarray,
) -> Float[np.ndarray, "keys cuts"]:
    """From parting the first so many rows of each order from the rest."""
    # A cut parts two successive rows if it lies between their ranks.
    places = ranks + np.arange(0, ranks.size, len(points))[:, None]
    opened, closed = (
        np.bincount(end(places[:, :-1], places[:, 1:]).ravel(), minlength=ranks.size)
        for end in (np.minimum, np.maximum)
    )
    switches = np.cumsum(opened - closed).reshape(ranks.shape)[:, sizes - 1]
    sums = np.cumsum(np.stack([points, points**2])[:, order], 2)
    return _gain(sizes, sums[:, :, sizes - 1], len(points), sums[:, :, -1:], switches, floor)


def _gain_of(points: Points, side: Side, floor: np.ndarray) -> float:
    if side.all() or not side.any():  # To merge an empty state costs nothing.
        return 0.0
    centred = points - points.mean(0)
    powers, switches = np.stack([centred, centred**2]), np.count_nonzero(np.diff(side))
    return float(
        _gain(side.sum(), powers[:, side].sum(1), len(side), powers.sum(1), switches, floor)
    )


def _gain(
    size: Any, sums: np.ndarray, count: int, totals: np.ndarray, switches: Any, floor: np.ndarray
) -> np.ndarray:
    """In log-likelihood, from parting `size` of `count` rows from the others.

    `sums` and `totals` are of the points and of their squares, along the first axis.
    """

    def log_likelihood(rows: Any, own: np.ndarray, exits: Any) -> np.ndarray:
        mean, square = own / np.asarray(rows)[..., None]
        emitted = -rows / 2 * np.log(np.maximum(square - mean**2, 0) + floor).sum(-1)
        return emitted + xlogy(exits, exits / rows) + xlogy(rows - exits, 1 - exits / rows)

    first = log_likelihood(size, sums, switches / 2)
    second = log_likelihood(count - size, totals - sums, switches / 2)
    return first + second - log_likelihood(count, totals, 0)
