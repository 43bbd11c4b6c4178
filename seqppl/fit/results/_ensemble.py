"""Many plausible models in place of one, and intervals from what each of them implies."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Shaped
from scipy.special import ndtr, ndtri

from seqppl.models._fitted import Fitted
from seqppl.runtime._arguments import non_negative
from seqppl.runtime._progress import tracked

FIXED, ON_BOUND, UNIDENTIFIED = "fixed", "on its bound", "not identified"

Table = Float[np.ndarray, "D M"]
"""Each of M numbers, under each of D models."""


class Intervals(NamedTuple):
    """Each has the shape of the quantity. Where there is no interval, `note` says why."""

    standard_error: Float[np.ndarray, "*shape"]
    lower: Float[np.ndarray, "*shape"]
    upper: Float[np.ndarray, "*shape"]
    note: Shaped[np.ndarray, "*shape"]


def checked_level(level: Any) -> float:
    if not 0 < non_negative("level", level) < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does. Got {level}.")
    return float(level)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The draws of a posterior. Subclasses are for a point fit, whose estimate stands apart."""

    models: Fitted

    usual_level: ClassVar[float] = 0.9

    def intervals(self, values: Float[np.ndarray, "D *shape"], level: float) -> Intervals:
        """From a quantity's `values` under each of the `models`."""
        with np.errstate(invalid="ignore"):  # A time may be infinite.
            found = self._intervals(values.reshape(len(values), -1), checked_level(level))
        return Intervals(*(x.reshape(values.shape[1:]) for x in found))

    def derive(self, function: Callable[[Any], Any], model: Any, level: float) -> pd.DataFrame:
        """A row for each number of `function`, whose estimate is its value at `model`."""
        checked_level(level)
        models = tracked([model, *self.models.each()], "Deriving", self.models.progress)
        frame = derived_frame(function, models)
        values = frame.to_numpy(float)
        if bad := np.count_nonzero(np.isnan(values).any(1)):
            where = "at the estimates" if np.isnan(values[0]).any() else f"in {bad} of the draws"
            name = frame.columns[np.isnan(values).any(0).argmax()]
            raise ValueError(f"The function's entry {name!r} is NaN or absent {where}.")
        columns = {"estimate": values[0]} | self.intervals(values[1:], level)._asdict()
        return pd.DataFrame(columns, frame.columns)

    def _intervals(self, values: Table, level: float) -> Intervals:
        # Each end is one of the draws, since there is no interpolating towards an infinite one.
        lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], 0, method="nearest")
        return Intervals(values.std(0), lower, upper, np.full(values.shape[1], ""))


@dataclass(frozen=True, eq=False)
class Replicates(Ensemble):
    """The fits of a bootstrap, which give percentile intervals."""

    usual_level: ClassVar[float] = 0.95

    def _intervals(self, values: Table, level: float) -> Intervals:
        _require_tails(len(values), level, "replicates")
        ordered, still = np.sort(values, 0), _are_constant(values)
        ends = (len(values) + 1) * np.array([1 - level, 1 + level]) / 2 - 1
        lower, upper = (_at_rank(ordered, np.full(values.shape[1], x)) for x in ends)
        error = np.where(np.isfinite(values).all(0), values.std(0, ddof=1), np.inf)
        return Intervals(np.where(still, 0, error), lower, upper, np.where(still, FIXED, ""))


@dataclass(frozen=True, eq=False)
class NormalDraws(Ensemble):
    """Draws from the normal approximation to the estimates, in the unconstrained space.

    The first D `models` come from the standard normal `noise`. They stay put in the m flat
    directions. Then come m models a step up each of those, and m a step down. `reach` turns the
    change between such a pair into a standard deviation, and `bound` marks the directions that are
    flat because a parameter is on its bound. With `twins`, nothing is identified.
    """

    noise: Float[np.ndarray, "D n"]
    reach: Float[np.ndarray, " m"]
    bound: Bool[np.ndarray, " m"]
    twins: bool

    usual_level: ClassVar[float] = 0.95

    def intervals(self, values: Float[np.ndarray, "D *shape"], level: float) -> Intervals:
        """A probability that rounds to 1 in every draw is no surer than the rest of its row."""
        found = super().intervals(values, level)
        rounded = (found.note == FIXED) & np.isclose(values[0], 1)
        if values.ndim < 2 or not rounded.any() or not np.allclose(values.sum(-1), 1):
            return found
        reasons = [UNIDENTIFIED, ON_BOUND]
        unknown = [rounded & (found.note == x).any(-1, keepdims=True) for x in reasons]
        error, lower, upper = np.where(np.any(unknown, 0), np.nan, found[:3])
        return Intervals(error, lower, upper, np.select(unknown, reasons, found.note))

    def _intervals(self, values: Table, level: float) -> Intervals:
        _require_tails(count := len(self.noise), level, "draws")
        drawn, (up, down) = values[:count], np.split(values[count:], 2)
        z = ndtri((1 + level) / 2)
        lower, below, above, upper = self._quantiles(drawn, np.array([-z, -1, 1, z]))
        still = _are_constant(values)
        # Unlike the draws' own standard deviation, this does not hang on a few in a heavy tail.
        error = np.where(above == below, 0, (above - below) / 2)
        change = np.where(_differ(up, down, _rounding(values)), up - down, 0)
        unknown = (change * self.reach[:, None]) ** 2
        at_bound, elsewhere = unknown[self.bound].sum(0), unknown[~self.bound].sum(0)
        reasons = [still, (elsewhere > error**2) | self.twins, at_bound > error**2]
        note = np.select(reasons, [FIXED, UNIDENTIFIED, ON_BOUND], "")
        found = np.where((note == "") | still, [np.where(still, 0, error), lower, upper], np.nan)
        return Intervals(found[0], found[1], found[2], note)

    def _quantiles(self, values: Table, scores: Float[np.ndarray, " Q"]) -> Table:
        """At these normal `scores`, with most of the Monte Carlo error taken out.

        A quantity mostly rises along one direction of the noise. That component is exactly normal,
        so it shows how many of these very draws lie beyond each score, which fixes the rank.
        """
        (count, size), noise = self.noise.shape, self.noise
        ranks = np.repeat(ndtr(scores)[:, None] * count - 0.5, values.shape[1], 1)
        if can_whiten(count, size):
            places = values.argsort(0, kind="stable").argsort(0)
            target = ndtri((places + 0.5) / count)
            for _ in range(6):
                slopes = noise.T @ target / count
                correlation = np.linalg.norm(slopes, axis=0)
                component = np.sort(noise @ slopes / correlation.clip(1e-12), 0)
                target = np.take_along_axis(component, places, 0)
            for j in np.flatnonzero(correlation > 0.9):
                ranks[:, j] = np.interp(scores, component[:, j], np.arange(count))
        ordered = np.sort(values, 0)
        return np.array([_at_rank(ordered, x) for x in ranks])


def can_whiten(draws: int, size: int) -> bool:
    return 4 * size <= draws


def balanced_noise(draws: int, size: int, rng: np.random.Generator) -> Float[np.ndarray, "D n"]:
    """Standard normal draws in opposite pairs and, given enough, with exactly that covariance."""
    half = rng.standard_normal((-(-draws // 2), size))
    if can_whiten(2 * len(half), size):
        left, _, right = np.linalg.svd(half, full_matrices=False)
        half = left @ right * np.sqrt(len(half))
    return np.vstack([half, -half])


def derived_frame(function: Callable[[Any], Any], models: Iterator[Any]) -> pd.DataFrame:
    """A row for each model, and a column for each number that the function gives."""
    if not callable(function):
        raise TypeError(f"derive takes a function of the model, got {function!r:.60}.")
    return pd.DataFrame([dict(_numbers(function(model))) for model in models])


def _numbers(result: Any) -> Iterator[tuple[Hashable, Any]]:
    """Each number in a function's result, by its name and its place."""
    if not isinstance(result, Mapping | pd.Series):
        yield from enumerate(np.ravel(result))
        return
    for name, value in result.items():
        for place, x in np.ndenumerate(np.asarray(value)):
            yield f"{name}{list(place)}" if place else name, x


def _require_tails(count: int, level: float, noun: str) -> None:
    if count < (least := int(np.ceil(2 / (1 - level) - 1 - 1e-9))):
        raise ValueError(f"An interval at level={level} takes {noun}={least} or more, not {count}.")


def _at_rank(ordered: Table, ranks: Float[np.ndarray, " M"]) -> Float[np.ndarray, " M"]:
    """Between the two neighbours in each sorted column or, if one is infinite, at the nearer."""
    ranks, columns = ranks.clip(0, len(ordered) - 1), np.arange(len(ranks))
    below, above, nearer = (
        ordered[f(ranks).astype(int), columns] for f in (np.floor, np.ceil, np.round)
    )
    between = below + ranks % 1 * (above - below)
    return np.where(np.isfinite(between), between, nearer)


def _rounding(values: Table) -> Float[np.ndarray, " M"]:
    """The relative error of each column, by whether it was computed in float32."""
    with np.errstate(over="ignore"):
        return np.where((values.astype(np.float32) == values).all(0), 1e-6, 1e-14)


def _differ(one: np.ndarray, other: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    return np.abs(one - other) > rounding * np.minimum(np.abs(one), np.abs(other))


def _are_constant(values: Table) -> Bool[np.ndarray, " M"]:
    return ~_differ(values.max(0), values.min(0), _rounding(values))
