"""Regression splines: `bs`, `cr` and `cc`.

formulaic defines the bases. Each is tabulated here as polynomial pieces, which NumPy and JAX
evaluate alike, and which continue as straight lines beyond their ends.
"""

from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float

from seqppl.data.formulas._basis import (
    Basis,
    module_of,
    require_distinct,
    require_number,
    require_whole,
)

_MOST_KNOTS = 200
_EXTRAPOLATIONS = "linear", "clip", "raise"
_USUAL_PERIODS = 7, 12, 24, 60, 360, 365
_SLACK = 0.05  # The share of a cycle by which scattered values may miss its ends.


@dataclass(frozen=True)
class Spline(Basis):
    """`knots` are the inner ones. `state` has those, between the two ends."""

    df: int | None = None
    knots: tuple[float, ...] | None = None
    _: KW_ONLY
    lower_bound: float | None = None
    upper_bound: float | None = None
    extrapolation: str = "linear"

    fewest_columns: ClassVar[int] = 1
    """Beside any that the intercept stands for."""

    def __post_init__(self) -> None:
        if (self.df is None) == (self.knots is None):
            raise ValueError("give it either df or knots")
        if self.df is not None:
            least = (
                max(self._size(0), self.fewest_columns + self.spans_constant()) - self._absorbed()
            )
            require_whole("df", self.df, least, _MOST_KNOTS)
        elif not isinstance(self.knots, tuple):
            raise ValueError(f"knots must be a list of numbers, got {self.knots!r}")
        elif self._size(len(self.knots)) < self.fewest_columns + self.spans_constant():
            raise ValueError("it needs more knots")
        for name in ("lower_bound", "upper_bound"):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name))
        for knot in self.knots or ():
            require_number("each knot", knot)
        if self.extrapolation not in _EXTRAPOLATIONS:
            raise ValueError(f"extrapolation must be one of {_EXTRAPOLATIONS}")
        if len(self.state or self.knots or ()) > _MOST_KNOTS + 2:
            raise ValueError(f"it has more than {_MOST_KNOTS} knots")
        if (np.diff(self.state) <= 0).any():
            raise ValueError(f"its bounds and knots must rise, and are {list(self.state)}")

    # What each kind of spline says.

    def piece_degree(self) -> int:
        return 3

    def evaluate(self, x: Float[np.ndarray, " n"]) -> Float[np.ndarray, "n C"]:
        """The basis on the host, at values between the ends."""
        raise NotImplementedError

    def _size(self, inner_knots: int) -> int:
        """The number of columns."""
        raise NotImplementedError

    def _absorbed(self) -> int:
        """1 if `df` leaves out the column that the intercept stands for."""
        return 0

    def _spread_over(self, x: Float[np.ndarray, " n"], count: int) -> Float[np.ndarray, " count"]:
        """Inner knots at quantiles of the different values."""
        return np.quantile(np.unique(x), np.linspace(0, 1, count + 2)[1:-1])

    # What they share.

    def learn(self, x: Float[np.ndarray, " n"]) -> tuple:
        low, high = self.lower_bound, self.upper_bound
        if low is None or high is None:
            require_distinct(x, 2)
        low, high = x.min() if low is None else low, x.max() if high is None else high
        return self._with_inner_knots(x[(low <= x) & (x <= high)], low, high)

    def _inner_count(self) -> int:
        return (self.df or 0) + self._absorbed() - self._size(0)

    def _with_inner_knots(self, x: Float[np.ndarray, " n"], low: float, high: float) -> tuple:
        if self.knots is None:
            require_distinct(x, self._size(self._inner_count()))
        inner = self._spread_over(x, self._inner_count()) if self.knots is None else self.knots
        return tuple(map(float, (low, *sorted(inner), high)))

    def labels(self) -> list[str]:
        return [str(k + 1) for k in range(self._size(len(self.state) - 2))]

    def columns(self, x: Float[Any, " N"]) -> Float[Any, "N C"]:
        xp = module_of(x)
        ends, pieces = xp.asarray(self.state), xp.asarray(_pieces(self))
        inside = xp.clip(x, ends[0], ends[-1])
        piece = xp.clip(xp.searchsorted(ends, inside, side="right") - 1, 0, len(ends) - 2)
        width = xp.diff(ends)[piece]
        along, beyond = ((inside - ends[piece]) / width)[:, None], ((x - inside) / width)[:, None]
        value: Any = 0
        slope: Any = 0
        for coefficients in pieces:  # Horner's rule, for the polynomial and its derivative.
            value, slope = value * along + coefficients[piece], slope * along + value
        if self.extrapolation == "linear":
            return value + slope * beyond
        refused = beyond != 0 if self.extrapolation == "raise" else ~xp.isfinite(beyond)
        return xp.where(refused, np.nan, value)

    def refusal(self) -> str:
        return f"lies outside the spline's range, {self.state[0]:.6g} to {self.state[-1]:.6g}"


@dataclass(frozen=True)
class BSpline(Spline):
    """`bs(x, df, knots, degree)`: B-splines, as in R."""

    degree: int = 3
    include_intercept: bool = False

    def __post_init__(self) -> None:
        require_whole("degree", self.degree, 0, 5)
        super().__post_init__()

    def piece_degree(self) -> int:
        return self.degree

    def evaluate(self, x: Float[np.ndarray, " n"]) -> Float[np.ndarray, "n C"]:
        from formulaic.transforms import basis_spline

        options = {"degree": self.degree, "include_intercept": self.spans_constant()}
        return _from_formulaic(basis_spline, x, self.state, **options)

    def spans_constant(self) -> bool:
        return bool(self.include_intercept)

    def _size(self, inner_knots: int) -> int:
        return inner_knots + self.degree + self.spans_constant()

    def _spread_over(self, x: Float[np.ndarray, " n"], count: int) -> Float[np.ndarray, " count"]:
        """At quantiles of all the values, unless ties would put two knots in one place."""
        knots = np.quantile(x, np.linspace(0, 1, count + 2))
        return knots[1:-1] if (np.diff(knots) > 0).all() else super()._spread_over(x, count)


@dataclass(frozen=True)
class NaturalSpline(Spline):
    """`cr(x, df, knots)`: a natural cubic spline, whose weights are its values at the knots."""

    _: KW_ONLY
    constraints: str | None = None

    fewest_columns: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if self.constraints not in (None, "center"):
            raise ValueError(f"constraints can only be 'center', got {self.constraints!r}")
        super().__post_init__()

    def evaluate(self, x: Float[np.ndarray, " n"]) -> Float[np.ndarray, "n C"]:
        from formulaic.transforms import natural_cubic_spline

        return _from_formulaic(natural_cubic_spline, x, self.state)

    def spans_constant(self) -> bool:
        return True

    def _size(self, inner_knots: int) -> int:
        return inner_knots + 2

    def _absorbed(self) -> int:
        return int(self.constraints == "center")


@dataclass(frozen=True)
class CyclicSpline(NaturalSpline):
    """`cc(x, df, knots, period=)`: a cubic spline whose ends meet."""

    _: KW_ONLY
    period: float | None = None

    def __post_init__(self) -> None:
        if self.period is not None:
            require_number("period", self.period, positive=True)
        if self.upper_bound is not None and (self.period is not None or self.lower_bound is None):
            raise ValueError("give it a period, or else both of its bounds")
        if self.extrapolation != "linear":
            raise ValueError("a cycle has no ends, so it takes no extrapolation")
        super().__post_init__()

    def learn(self, x: Float[np.ndarray, " n"]) -> tuple:
        """Within a period that is stated or inferred, the knots are evenly spaced."""
        if self.upper_bound is not None:
            return super().learn(x)
        low, period = (0, self.period) if self.period else _cycle_of(x)
        low = low if self.lower_bound is None else self.lower_bound
        if self.knots is not None:
            return self._with_inner_knots(x, low, low + period)
        if not self.period:
            require_distinct(x, self._inner_count() + 1)
        return tuple(np.linspace(low, low + period, self._inner_count() + 2).tolist())

    def evaluate(self, x: Float[np.ndarray, " n"]) -> Float[np.ndarray, "n C"]:
        from formulaic.transforms import cyclic_cubic_spline

        return _from_formulaic(cyclic_cubic_spline, x, self.state)

    def columns(self, x: Float[Any, " N"]) -> Float[Any, "N C"]:
        low, period = self.state[0], self.state[-1] - self.state[0]
        if self.period is None and self.upper_bound is None:  # A guess must not be stretched.
            x = module_of(x).where(abs((x - low) / period - 0.5) > 0.5 + _SLACK, np.nan, x)
        return super().columns(low + (x - low) % period)

    def refusal(self) -> str:
        low, high = self.state[0], self.state[-1]
        return f"lies outside the cycle that the fit saw, {low:.6g} to {high:.6g}. Give it period="

    def _size(self, inner_knots: int) -> int:
        return inner_knots + 1


def _cycle_of(x: Float[np.ndarray, " n"]) -> tuple[float, float]:
    """The start and the period of values that go once around: 0 to 23 and 1 to 24 both give 24.

    The gap from the last value back to the first is taken to be the usual one between neighbours.
    """
    require_distinct(x, 3)
    values = np.unique(x)
    low, high, gap = values[0], values[-1], np.median(np.diff(values))
    period = high - low + gap
    near = max(1.01 * gap, _SLACK * period)
    has_both_ends = low == 0 and high in _USUAL_PERIODS
    if has_both_ends or min(abs(low), abs(low + high) / 2) > near:
        raise ValueError(
            f"values from {low:.6g} to {high:.6g} do not show how long a cycle is. "
            "Give it period=, such as period=24 for hours"
        )
    return low, period


def _from_formulaic(spline: Any, x: np.ndarray, ends: tuple, **options: Any) -> np.ndarray:
    found = spline(x, knots=list(ends[1:-1]), lower_bound=ends[0], upper_bound=ends[-1], **options)
    return np.column_stack(list(found.values()))


@lru_cache(256)
def _pieces(spline: Spline) -> Float[np.ndarray, "powers pieces C"]:
    """The coefficients, from the highest power down, with each piece running from 0 to 1."""
    ends, count = np.array(spline.state), spline.piece_degree() + 1
    along = (np.arange(count) + 0.5) / count
    values = spline.evaluate((ends[:-1] + along[:, None] * np.diff(ends)).ravel())
    coefficients = np.linalg.solve(np.vander(along), values.reshape(count, -1))
    return coefficients.reshape(count, len(ends) - 1, -1)
