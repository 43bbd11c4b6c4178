"""Origins: where compiled code measures observations and inputs from, to keep float32's digits.

Readings near 1e9 are 64 apart in float32. So the host subtracts an origin from such a column in
float64, and moves the parameters to match. The origin of an ordinary column is 0. Public values
are always in the user's units: `centred` and `uncentred` in `_parameters` carry them across.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import under, values_of
from seqppl.parameters._precision import centred, is_traced

Origin = tuple[float, ...] | None
"""One number for each column, or None if they are all 0."""

FAR = 64  # An origin is used where it makes rounding this many times finer.
_EPSILON = float(np.finfo(np.float32).eps)
_POINTS = 10_000
_COARSE = 0.05  # Rounding by this share of a column's spread would spoil a fit.
_TRUNCATED = (
    distributions.LeftTruncatedDistribution,
    distributions.RightTruncatedDistribution,
    distributions.TwoSidedTruncatedDistribution,
)


class Held(NamedTuple):
    """What a fit's caller has said about the parameters, by path and in the user's units.

    `l1` and `l2` are the penalties on the weights, per observation. `fixed` marks the tied entries
    too, since they must also keep their meaning, and `tied` has the paths that hold any.
    `penalties` are those of the smooths and random effects, which name their columns.
    """

    fixed: Mapping[str, Bool[np.ndarray, "*shape"]]
    priors: Mapping[str, Distribution]
    l1: float = 0
    l2: float = 0
    tied: Collection[str] = ()
    penalties: tuple[Any, ...] = ()

    def under(self, prefix: str) -> "Held":
        fixed, priors = (under(prefix, dict(paths)) for paths in (self.fixed, self.priors))
        return self._replace(fixed=fixed, priors=priors, tied=under(prefix, set(self.tied)))


class AtCentre(distributions.Normal):
    """The default prior of an intercept, which is on the prediction at the inputs' means."""


def origin_of(points: Float[np.ndarray, " n"], spacing: Float[np.ndarray, " n"]) -> float:
    """A round number near the median, if that resolves each point's `spacing` better than 0 does.

    The median alone would ruin a meter that reads 0.001 when off and 1,000,000 when on.
    """
    if (np.abs(points) <= FAR * spacing).all():
        return 0.0
    middle = np.quantile(points, 0.5, method="lower")
    at_zero, at_middle = (
        np.minimum(_EPSILON * (1 + np.abs(points - origin) / spacing), 1).mean()
        for origin in (0, middle)
    )
    if at_zero - at_middle < min(FAR * at_middle, 0.01):
        return 0.0
    grid = 2 ** np.floor(np.log2(np.median(spacing)))
    return float(np.round(middle / grid) * grid)


def origins_of(rows: Float[np.ndarray, "N D"]) -> Origin:
    """For columns of data, in which the changes from step to step must be resolved."""
    origins = []
    for column in rows.T:
        seen = column[~np.isnan(column)]
        changes = np.abs(np.diff(seen))
        moved = np.flatnonzero(changes)
        moved = moved[:: len(moved) // _POINTS + 1]
        origins.append(origin_of(seen[moved], changes[moved]))
    return as_origin(origins)


def origins_for(centres: Float[np.ndarray, "n D"], widths: Float[np.ndarray, "#n #D"]) -> Origin:
    """For a model's values: each state's centre must be resolved to within its width."""
    if (np.abs(centres) <= FAR * widths).all():
        return None
    widths = np.broadcast_to(widths, centres.shape)
    return as_origin(list(map(origin_of, centres.T, widths.T)))


def as_origin(numbers: Any) -> Origin:
    return tuple(map(float, numbers)) if np.any(numbers) else None


def as_array(origin: Origin) -> Float[np.ndarray, " D"] | float:
    """To add or subtract. A plain 0 leaves an array's dtype as it is."""
    return 0 if origin is None else np.array(origin)


def shifted_by_group(model: eqx.Module, shared: Values, own: Values, sign: int) -> Values:
    """`centred` for the values in `own`, which have an axis of groups after that of the draws."""
    alike = {path: np.expand_dims(shared[path], 1) for path in values_of(model)}
    moved = centred(model, alike | own, sign)
    return {path: moved[path] for path in own}


def moved_prior(prior: Distribution, shift: Float[np.ndarray, "*D"]) -> Distribution | None:
    """The prior of `value + shift`, worked out in float64; None if it has no location to move."""

    def moved(number: Any) -> np.ndarray:
        return np.asarray(number, float) + shift

    if isinstance(prior, distributions.Uniform):
        return distributions.Uniform(moved(prior.low), moved(prior.high))
    if isinstance(prior, distributions.MultivariateNormal):
        return distributions.MultivariateNormal(moved(prior.loc), scale_tril=prior.scale_tril)
    wrappers = distributions.Independent, distributions.ExpandedDistribution, *_TRUNCATED
    if not isinstance(prior, wrappers):
        if prior.support is not constraints.real or "loc" not in prior.arg_constraints:
            return None
        arguments = {name: getattr(prior, name) for name in prior.arg_constraints}
        return type(prior)(**arguments | {"loc": moved(prior.loc)})
    if (base := moved_prior(prior.base_dist, shift)) is None:
        return None
    if isinstance(prior, distributions.Independent):
        return base.to_event(prior.reinterpreted_batch_ndims)
    if isinstance(prior, distributions.ExpandedDistribution):
        return base.expand(np.broadcast_shapes(base.batch_shape, prior.batch_shape))
    ends = {end: moved(getattr(prior, end)) for end in ("low", "high") if hasattr(prior, end)}
    return distributions.TruncatedDistribution(base, **ends)


def can_move(prior: Distribution | None, origin: Float[np.ndarray, " D"]) -> bool:
    """A bounded value is measured from its bounds, so these must lie near the origin too."""
    if prior is None:
        return True
    support = prior.support
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    ends = [
        getattr(support, end) for end in ("lower_bound", "upper_bound") if hasattr(support, end)
    ]
    near = all((np.abs(np.asarray(end) - origin) <= np.abs(origin) / FAR).all() for end in ends)
    return near and moved_prior(prior, np.zeros(())) is not None


def require_resolved(
    names: Sequence[Hashable], mean: np.ndarray, sd: np.ndarray, reason: str
) -> None:
    """Refuse a column that has no origin, and lies so far from 0 that rounding hides its spread."""
    limits = np.finfo(jax.dtypes.canonicalize_dtype(float))
    for d in np.flatnonzero(np.abs(mean) * limits.eps > _COARSE * sd)[:1]:
        raise ValueError(
            f"{names[d]!r} varies by {sd[d]:.3g} around {mean[d]:.10g}, which {limits.dtype} "
            f"cannot resolve, and {reason}. Subtract a constant, or switch JAX to float64."
        )


def require_resolved_without_origins(part: Any, reason: str) -> None:
    """Refuse a part whose origins matter, for a use in which nothing can be measured from them."""
    values, limits = values_of(part), np.finfo(jax.dtypes.canonicalize_dtype(float))
    if is_traced(values):
        return
    scales = [p for p, x in part.declarations().items() if x.constraint is constraints.positive]
    for path, moved in centred(part, values).items():
        size, owner = np.abs(values[path] - moved).max(initial=0), path.rpartition(".")[0]
        width = min((values[p].min() for p in scales if p.rpartition(".")[0] == owner), default=1)
        if size * limits.eps > _COARSE * width:
            raise ValueError(
                f"{path} lies {size:.3g} from 0, too far for {limits.dtype} to resolve {reason}. "
                "Subtract a constant from the data, or switch JAX to float64."
            )


def require_moderate(names: Sequence[Hashable], sizes: np.ndarray, share: float, what: str) -> None:
    """Refuse units that take more than a `share` of the working precision's range of exponents."""
    limits = np.finfo(jax.dtypes.canonicalize_dtype(float))
    most = float(limits.max) ** share
    for d in np.flatnonzero((sizes > most) | ((sizes > 0) & (sizes < 1 / most)))[:1]:
        raise ValueError(
            f"{names[d]!r} is of the size {sizes[d]:.3g}, which is too extreme for a {what} in "
            f"{limits.dtype}. Rescale it, or switch JAX to float64."
        )
