"""`Predictive`: the cdf, quantiles, shortfall and scores of the steps ahead, channel by channel."""

import math
import warnings
from collections.abc import Callable
from functools import cached_property, partial

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.emissions._circular import wrapped
from seqppl.emissions._steps import draws_whole_numbers
from seqppl.prediction._ahead import Ahead
from seqppl.prediction._calculus import FARTHEST, expectation, falling_integral, quantiles

Rows = Float[np.ndarray, "N D"]

_MOST_ROWS = 4096  # So many steps are integrated at once, each on some hundreds of points.
_SPREAD = 0.05, 0.95
_KNOTS = 1e-7, 1e-3, 0.05, 0.5, 0.95, 1 - 1e-3, 1 - 1e-7


class Predictive:
    """Values are in the user's units, and in the emission's order of channels.

    A step is `counted` among joint draws if the emission has no formula for its cdf there.
    An angle lies on the line of one turn around its mean, which `centres` may move by whole turns.
    """

    def __init__(self, ahead: Ahead, centres: Rows | None = None) -> None:
        self.ahead, self._emission = ahead, ahead.emission
        self._angles = list(self._emission.circular_channels())
        self._centres = centres if centres is not None or not self._angles else ahead.mean
        self.size, self.width = len(ahead.rows), ahead.chains.batch.observed.values.shape[1]
        self._origin = np.broadcast_to(ahead.chains.origin, self.width).astype(float)
        self._dtype = jax.dtypes.canonicalize_dtype(float)
        self._quantiles: dict[float, Rows] = {}

    @cached_property
    def counted(self) -> Bool[np.ndarray, " N"]:
        """Even a formula gives NaN for an autoregression that has too few lags."""
        if not self.size or not self._emission.has_exact_cdf():
            return np.ones(self.size, bool)
        probe = self._of_mixtures(np.arange(self.size), np.full((self.size, self.width), 0.5))
        return np.isnan(probe).any((1, 2))

    @property
    def undefined(self) -> Bool[np.ndarray, " N"]:
        """Where the model gives no density, as for the first steps of an autoregression."""
        return self.counted & self._emission.has_exact_cdf()

    @property
    def exact(self) -> Bool[np.ndarray, " N"]:
        return ~self.counted & ~self.ahead.sampled

    @cached_property
    def discrete(self) -> Bool[np.ndarray, " D"]:
        step = self.ahead.chains.batch.observed.mapped(lambda x: np.asarray(x)[0, ..., 0])
        flags = np.zeros(self.width, bool)
        for part, span in self._emission.independent_parts():
            flags[span] = part.is_discrete()
        return flags | draws_whole_numbers(self._emission, step.inputs)

    def cdf(self, y: Rows, strict: bool = False) -> Rows:
        """P(Y <= y) or, if `strict`, P(Y < y)."""
        points = self._on_turn(y) - self._origin
        points = self._below(points) if strict else points
        found = np.exp(self._log_tails(np.arange(self.size), np.nan_to_num(points))[:, 0])
        return np.where(np.isnan(y), np.nan, found)

    def symbol_shares(self, channel: int, count: int) -> Float[np.ndarray, "N V"]:
        codes = np.tile(np.arange(count), self.size)[:, None] + np.zeros(self.width)
        tails = self._log_tails(np.arange(self.size).repeat(count), codes)[..., channel]
        lower, upper = np.exp(tails).reshape(self.size, count, 2).transpose(2, 0, 1)
        return np.where(lower < 0.5, np.diff(lower, prepend=0), -np.diff(upper, prepend=1)).clip(0)

    def quantile(self, levels: Float[np.ndarray, " L"]) -> Float[np.ndarray, "L N D"]:
        """For each level, the least value at which the cdf reaches it."""
        if new := sorted({float(q) for q in levels} - self._quantiles.keys()):
            found = np.empty((len(new), self.size, self.width))
            if len(rows := np.flatnonzero(~self.counted)):
                asked = np.tile(rows, len(new)), np.repeat(new, len(rows))
                points = quantiles(self._log_tails, *asked, self.width, self._dtype)
                found[:, rows] = points.reshape(len(new), len(rows), -1) + self._origin
            if self.counted.any():
                with warnings.catch_warnings(action="ignore"):  # All the states may be silent.
                    quantile = np.nanquantile if self._emission.silent_states() else np.quantile
                    found[:, self.counted] = quantile(self._draws, new, 0, method="inverted_cdf")
            self._quantiles |= zip(new, found, strict=True)
        return np.reshape(
            [self._quantiles[float(q)] for q in levels], (len(levels), self.size, self.width)
        )

    def expected_shortfall(self, level: float) -> Rows:
        """The mean of the quantiles below `level` or, for one above a half, of those above it."""
        edge, upper = self.quantile(np.array([level]))[0], level > 0.5
        excess = self._tail_integral(edge, upper, 1)
        return edge + excess / (1 - level) if upper else edge - excess / level

    def crps(self, y: Rows) -> Rows:
        """The integral of the squared distance between the cdf and a step from 0 to 1 at `y`."""
        y = self._on_turn(y)
        return self._tail_integral(y, False, 2) + self._tail_integral(y, True, 2)

    def expectation(self, function: Callable[[np.ndarray], np.ndarray]) -> Float[np.ndarray, "N A"]:
        """The mean of a function from `[..., D]` to `[..., A]`. Several channels need draws."""
        if self.width > 1 or self._angles:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # All silent.
                return np.nanmean(function(self.ahead.samples), 0)
        if symbols := self._emission.channel_symbols():
            codes = np.arange(len(symbols[0]), dtype=float)[:, None]
            return self.symbol_shares(0, len(codes)) @ function(codes)

        def cdf(rows: np.ndarray, y: Float[np.ndarray, "n P"]) -> Float[np.ndarray, "n P"]:
            tails = self._log_tails(rows.repeat(y.shape[1]), y.reshape(-1, 1) - self._origin)
            return np.exp(tails[:, 0]).reshape(y.shape)

        knots, discrete = self.quantile(np.array(_KNOTS))[..., 0].T, bool(self.discrete[0])
        return np.concatenate(
            [
                expectation(
                    lambda y: function(y[..., None]), partial(cdf, rows), knots[rows], discrete
                )
                for rows in _in_parts(np.arange(self.size))
            ]
        )

    def _tail_integral(self, edge: Rows, upper: bool, power: int) -> Rows:
        """Of a power of one tail's probability, from `edge` outwards. NaN stays NaN."""
        result, sign = np.full(edge.shape, np.nan), 1 if upper else -1
        if self.counted.any():  # The k-th largest excess lasts while k draws or more lie beyond.
            excess = -np.sort(-(sign * (self._draws - edge[self.counted])).clip(0), 0)
            count = (~np.isnan(excess)).sum(0)
            ranks = np.arange(len(excess) + 1)[:, None, None] / count.clip(1)
            total = np.nansum(excess * np.diff(ranks**power, axis=0), 0)
            result[self.counted] = np.where(count > 0, total, np.nan)
        spread = np.ptp(self.quantile(np.array(_SPREAD)), axis=0)
        start = edge - self._origin if upper else self._below(edge - self._origin)
        scale = np.where(spread > 0, spread, 1)
        tolerance = float(np.finfo(self._dtype).eps) ** 0.6 / 4

        def tail(rows: np.ndarray, d: int, some: np.ndarray, distances: np.ndarray) -> np.ndarray:
            points = start[rows[some], d, None] + sign * distances
            every = points.reshape(-1, 1).repeat(self.width, 1)
            logs = self._log_tails(rows[some].repeat(points.shape[1]), every)[:, int(upper), d]
            return np.exp(power * logs).reshape(points.shape)

        for d, summed in enumerate(self.discrete.tolist()):
            for rows in _in_parts(np.flatnonzero(~self.counted & np.isfinite(edge[:, d]))):
                own = partial(tail, rows, d)
                result[rows, d] = falling_integral(own, scale[rows, d], summed, tolerance)
        return result

    def _below(self, points: Rows) -> Rows:
        """Where the cdf is P(Y < y)."""
        rounded = points.clip(-FARTHEST, FARTHEST).astype(self._dtype)
        before = np.minimum(np.nextafter(rounded, -np.inf), rounded - 1 / FARTHEST)
        return np.where(self.discrete, np.ceil(points) - 1, before)

    def _on_turn(self, y: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        if not self._angles:
            return y
        assert self._centres is not None
        y = y.copy()
        y[..., self._angles] = wrapped(y[..., self._angles], self._centres[rows][:, self._angles])
        return y

    @cached_property
    def _draws(self) -> Float[np.ndarray, "n counted D"]:
        return self._on_turn(self.ahead.samples[:, self.counted], self.counted)

    def _log_tails(
        self, rows: Int[np.ndarray, " Q"], points: Float[np.ndarray, "Q D"]
    ) -> Float[np.ndarray, "Q 2 D"]:
        """At points that are measured from the origin."""
        found, counted = np.empty((len(rows), 2, self.width)), self.counted[rows]
        if counted.any():
            found[counted] = self._among_draws(rows[counted], points[counted] + self._origin)
        if counted.all():
            return found
        rows, points = rows[~counted], points[~counted]
        tails = self._of_mixtures(rows, points.clip(-FARTHEST, FARTHEST))
        if self._angles:
            tails[..., self._angles] = self._around_centres(rows, points, tails)
        # A formula may overflow where nothing is left of its tail.
        far = np.isnan(tails) | (np.abs(points) >= FARTHEST)[:, None]
        found[~counted] = np.where(
            far, np.where(np.stack([points > 0, points <= 0], 1), 0, -np.inf), tails
        )
        return found

    def _of_mixtures(self, rows: np.ndarray, points: np.ndarray) -> Float[np.ndarray, "Q 2 D"]:
        if self._angles:
            points = points.copy()
            points[:, self._angles] = wrapped(points[:, self._angles]).clip(*self._turn)
        found = np.empty((len(rows), 2, self.width))
        for places, mixture in self.ahead.mixtures:
            if (own := self.ahead.sampled[rows] == self.ahead.sampled[places[0]]).any():
                found[own] = mixture.log_tails(np.searchsorted(places, rows[own]), points[own])
        return np.minimum(found, 0)

    @cached_property
    def _turn(self) -> tuple[float, float]:
        """Just within ±π, so that rounding carries no angle round to the other end."""
        end = math.pi * (1 - 4 * float(np.finfo(self._dtype).eps))
        return -end, end

    @cached_property
    def _cuts(self) -> tuple[Float[np.ndarray, "N A"], Float[np.ndarray, "N A"]]:
        """The angle half a turn before each centre, and the cdf from -π there."""
        assert self._centres is not None
        cuts = self._centres - self._origin - math.pi
        lower = self._of_mixtures(np.arange(self.size), cuts)[:, 0]
        return cuts[:, self._angles], np.exp(lower[:, self._angles])

    def _around_centres(
        self, rows: np.ndarray, points: np.ndarray, tails: np.ndarray
    ) -> np.ndarray:
        """The tails of the angles from their cuts, given those from -π."""
        (cut, at_cut), angle = (x[rows] for x in self._cuts), points[:, self._angles]
        share = np.exp(tails[:, 0][:, self._angles]) - at_cut + (wrapped(angle) < wrapped(cut))
        share = np.where(angle <= cut, 0, np.where(angle >= cut + 2 * math.pi, 1, share.clip(0, 1)))
        with np.errstate(divide="ignore"):
            return np.stack([np.log(share), np.log1p(-share)], 1)

    def _among_draws(self, rows: np.ndarray, y: np.ndarray) -> Float[np.ndarray, "Q 2 D"]:
        columns, size = np.cumsum(self.counted)[rows] - 1, max(2**20 // self._draws[:, 0].size, 1)
        counts = []
        for i in range(0, len(rows), size):
            draws, own = self._draws[:, columns[i : i + size]], y[i : i + size]
            counts.append(np.stack([(draws <= own).sum(0), (draws > own).sum(0)], 1))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log((both := np.concatenate(counts)) / both.sum(1, keepdims=True))


def _in_parts(rows: Int[np.ndarray, " n"]) -> list[Int[np.ndarray, " m"]]:
    return [rows[i : i + _MOST_ROWS] for i in range(0, len(rows), _MOST_ROWS)]
