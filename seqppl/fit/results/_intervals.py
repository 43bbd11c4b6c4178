"""The normal approximation to a point fit's estimates: their covariance, intervals and draws."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped
from numpyro.distributions import constraints
from scipy.special import expit, logit, ndtri

from seqppl.fit.results._curvature import Curvature
from seqppl.fit.results._ensemble import (
    FIXED,
    ON_BOUND,
    UNIDENTIFIED,
    NormalDraws,
    balanced_noise,
    checked_level,
)
from seqppl.fit.results._entries import entries
from seqppl.fit.results._relabelling import Relabelling
from seqppl.models._fitted import Fitted
from seqppl.parameters._block_makers import bounds_of
from seqppl.parameters._declaration import SHARPNESS
from seqppl.parameters._floors import PSEUDOCOUNT
from seqppl.parameters._paths import values_of, with_values
from seqppl.runtime._arguments import generator, whole_number, within_memory

_PROBE = 0.1  # The step along a flat direction that shows whether a quantity depends on it.
_LEAST_CURVATURE = 1e-4  # Beyond this, the error of so long a step would pass for dependence.


@dataclass(frozen=True, eq=False)
class NormalApproximation:
    """`root` is the symmetric square root of the covariance of the curvature's coordinates.

    All the work is in the fitted order of the states. `forth` leads from that to the present one.
    """

    curvature: Curvature
    root: Float[np.ndarray, "n n"]
    forth: Relabelling

    def intervals(self, level: float) -> pd.DataFrame:
        """Wald intervals of the entries."""
        ends = ndtri([(1 - checked_level(level)) / 2, (1 + level) / 2])
        error = np.where(self._notes == "", np.sqrt(self._variances), np.nan)
        value = self._estimates.to_numpy(float)
        lower, upper = (_moved(value, z * error, *self._bounds) for z in ends)
        columns = {"standard_error": error, "lower": lower, "upper": upper, "note": self._notes}
        return pd.DataFrame({"estimate": self._estimates} | columns).iloc[self._order]

    def estimated(self) -> Bool[np.ndarray, " E"]:
        """False for each entry that is fixed, forbidden, unused or a reference."""
        return np.asarray(self.curvature.jacobian[self._order].any(1))

    def covariance(self) -> pd.DataFrame:
        """Of the entries that were estimated."""
        rows = self._order[self.estimated()]
        within_memory(f"The covariance of {len(rows):,} entries", 2 * len(rows) ** 2)
        loads = np.where(self._notes[rows, None] == "", self._loads[rows], np.nan)
        names = self._estimates.index[rows]
        return pd.DataFrame(loads @ loads.T, names, names)

    def ensemble(self, draws: int, seed: int) -> NormalDraws:
        curvature, flat = self.curvature, self.curvature.flat
        within_memory(f"draws={draws}", 8 * whole_number("draws", draws) * len(self.root))
        noise = balanced_noise(draws, len(self.root), generator(seed))
        steps = _PROBE * curvature.directions[:, flat].T
        values = curvature.values_at(np.vstack([noise @ self.root, steps, -steps]))
        model = self.forth.model(self.forth.old).with_origins(None)
        models = Fitted(model, with_values(model, self.forth.values(values, 1)))
        reach = 1 / (2 * _PROBE * np.sqrt(curvature.curvatures[flat].clip(_LEAST_CURVATURE)))
        at_bound = self._near_bound[np.abs(curvature.jacobian).argmax(0)]
        bound = at_bound @ curvature.directions[:, flat] ** 2 > 0.5
        return NormalDraws(models, noise, reach, bound, curvature.twins)

    @cached_property
    def _estimates(self) -> pd.Series:
        return entries(self.forth.old, values_of(self.forth.old))

    @cached_property
    def _order(self) -> Int[np.ndarray, " E"]:
        """The fitted position of each entry of the present model."""
        return self.forth.table(pd.DataFrame(index=range(len(self._estimates)))).index.to_numpy()

    @cached_property
    def _loads(self) -> Float[np.ndarray, "E n"]:
        return self.curvature.jacobian @ self.root

    @cached_property
    def _variances(self) -> Float[np.ndarray, " E"]:
        return (self._loads**2).sum(1)

    @cached_property
    def _notes(self) -> Shaped[np.ndarray, " E"]:
        curvature, flat, fixed = self.curvature, self.curvature.flat, self.curvature.task.fixed
        # The Hessian alone judges this, so that every kind of error has the same entries.
        loads = (curvature.jacobian @ curvature.directions) ** 2
        variance = loads[:, ~flat] @ (1 / curvature.curvatures[~flat])
        unknown = loads[:, flat] @ (1 / curvature.curvatures[flat].clip(1e-8)) > variance
        values, still = values_of(self.forth.old), ~loads.any(1)
        held = np.concatenate(
            [fixed.get(p, np.zeros(x.shape, bool)) for p, x in values.items()], None
        )
        on_bound = (still | unknown | (variance < 1e-12)) & self._near_bound
        reasons = [held, on_bound, still, unknown | curvature.twins]
        return np.select(reasons, [FIXED, ON_BOUND, FIXED, UNIDENTIFIED], "")

    @cached_property
    def _near_bound(self) -> Bool[np.ndarray, " E"]:
        """A probability that the data would put at 0 or 1 stops at its floor."""
        value, (lower, upper) = self._estimates.to_numpy(float), self._bounds
        near = np.minimum(value - lower, upper - value) < 5 * PSEUDOCOUNT
        return near & (np.isfinite(upper) | (value <= lower))

    @cached_property
    def _bounds(self) -> Float[np.ndarray, "2 E"]:
        bounds = []
        for path, value in values_of(self.forth.old).items():
            support = self.curvature.task.declared[path].constraint
            support = {
                id(constraints.simplex): constraints.unit_interval,
                id(SHARPNESS): constraints.positive,
            }.get(id(support), support)
            lower, upper = bounds_of(support, value.shape)
            if support is constraints.positive_definite:
                lower = np.where(np.eye(value.shape[-1], dtype=bool), 0, lower)
            bounds.append([lower.ravel(), upper.ravel()])
        return np.hstack(bounds)


def _moved(
    value: np.ndarray, change: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Along the log or the logit of a bounded value, so that it stays within its bounds."""
    with np.errstate(all="ignore"):
        above, width = value - lower, upper - lower
        share = above / width
        between = lower + width * expit(logit(share) + change / (above * (1 - share)))
        ends = [np.isfinite(lower) & np.isfinite(upper), np.isfinite(lower), np.isfinite(upper)]
        moved = [
            between,
            lower + above * np.exp(change / above),
            upper - (upper - value) * np.exp(change / (value - upper)),
        ]
    return np.select(ends, moved, value + change)
