"""The terms whose weights a fit penalises: P-splines, `s`, and random effects, `re`."""

from dataclasses import KW_ONLY, dataclass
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
from seqppl.data.formulas._levels import Text, indicators, levels_in
from seqppl.runtime._arguments import listing

_MOST_WEIGHTS = 200
_MOST_LEVELS = 2000


@dataclass(frozen=True)
class PSpline(Basis):
    """`s(x, df, period=)`: cubic B-splines on even knots, whose weights' second differences are
    penalised (Eilers and Marx, 1996).

    There are `df + 1` of them, and the intercept stands for one. `state` has the two ends. With a
    `period` these meet, and otherwise the curve goes on beyond them as a straight line.
    """

    df: int = 9
    _: KW_ONLY
    period: float | None = None
    lower_bound: float | None = None
    upper_bound: float | None = None

    def __post_init__(self) -> None:
        require_whole("df", self.df, 3, _MOST_WEIGHTS)
        for name in ("period", "lower_bound", "upper_bound"):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name), positive=name == "period")
        if self.period is not None and self.upper_bound is not None:
            raise ValueError("give it a period or an upper_bound, but not both")
        if self.state and (len(self.state) != 2 or not self.state[0] < self.state[1]):
            raise ValueError(f"its two bounds must rise, and are {list(self.state)}")

    def learn(self, x: Float[np.ndarray, " n"]) -> tuple:
        low, high = self.lower_bound, self.upper_bound
        if self.period is not None:
            return float(low or 0), float((low or 0) + self.period)
        if low is None or high is None:
            require_distinct(x, 3)
        return float(x.min() if low is None else low), float(x.max() if high is None else high)

    def labels(self) -> list[str]:
        return [str(k) for k in range(self.df + 1)]

    def columns(self, x: Float[Any, " N"]) -> Float[Any, "N C"]:
        (low, high), count, xp = self.state, self.df + 1, module_of(x)
        share = ((x - low) / (high - low))[:, None]
        if self.period is not None:
            return _b_spline((count * (share + 0.5) - np.arange(count)) % count - count / 2)[0]
        inside, spans = xp.clip(share, 0, 1), count - 3
        value, slope = _b_spline(spans * inside + 1 - np.arange(count))
        return value + slope * spans * (share - inside)

    def spans_constant(self) -> bool:
        return True

    def penalty(self) -> Float[np.ndarray, "C C"]:
        each = np.eye(self.df + 1)
        differences = np.diff(each if self.period is None else np.vstack([each, each[:2]]), 2, 0)
        return differences.T @ differences


def _b_spline(distance: Any) -> tuple[Any, Any]:
    """The cubic B-spline on whole knots, and its slope, at a distance from its peak."""
    xp = module_of(distance)
    outer, inner = (xp.maximum(reach - abs(distance), 0) for reach in (2, 1))
    return (outer**3 - 4 * inner**3) / 6, xp.sign(distance) * (4 * inner**2 - outer**2) / 2


@dataclass(frozen=True)
class RandomEffect(Basis):
    """`re(x)`: a normal effect for each level. `state` has the levels, and any other gets 0."""

    reads_levels: ClassVar[bool] = True

    def learn(self, x: Any) -> tuple:
        if len(levels := levels_in(x)) < 2:
            raise ValueError(f"it needs two levels or more, and has {listing(levels) or 'none'}")
        if len(levels) > _MOST_LEVELS:
            raise ValueError(f"it takes up to {_MOST_LEVELS:,} levels, and has {len(levels):,}")
        return tuple(levels)

    def labels(self) -> list[str]:
        return list(self.state)

    def columns(self, x: Any) -> Float[Any, "N C"]:
        found, codes = indicators(x, self.state), x.codes if isinstance(x, Text) else x
        xp = module_of(found)
        return xp.where(xp.isnan(codes)[:, None], np.nan, xp.nan_to_num(found))

    def penalty(self) -> Float[np.ndarray, "C C"]:
        return np.eye(len(self.state))
