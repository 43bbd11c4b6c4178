"""From one parameter's start, constraint and prior to its block of a `Space`, with checks."""

from typing import Any

import numpy as np
from numpyro.distributions import (
    Dirichlet,
    Distribution,
    ExpandedDistribution,
    Independent,
    constraints,
)
from scipy.special import gammaln

from seqppl.parameters._blocks import Covariances, Entries, Rows
from seqppl.parameters._precision import as_working_dtype


def rows_block(path: str, start: np.ndarray, mask: np.ndarray, prior: Any) -> Rows:
    free = mask & (start > 0)
    reference = np.where(free, start, -1).argmax(-1)[..., None]
    index = np.flatnonzero(free & (np.arange(start.shape[-1]) != reference))
    concentration, constant = np.ones(start.shape), 0.0
    if prior is not None:
        prior = base_distribution(prior)
        if not isinstance(prior, Dirichlet):
            raise TypeError(
                f"The prior on {path!r} must be a Dirichlet, got {type(prior).__name__}."
            )
        _require_fit(path, prior, start.shape)
        concentration = np.where(free, np.asarray(prior.concentration), 1)
        totals = (concentration * free).sum(-1)
        constant = gammaln(np.where(totals > 0, totals, 1)).sum() - gammaln(concentration).sum()
    return Rows(
        as_working_dtype(start),
        free,
        index,
        reference,
        as_working_dtype(concentration),
        as_working_dtype(constant),
    )


def entries_block(
    path: str,
    start: np.ndarray,
    free: np.ndarray,
    prior: Any,
    own: Any,
    floor: Any = None,
    unit: Any = 1,
    mixing: Any = None,
) -> Entries:
    if _entrywise(own).event_dim or own.is_discrete:
        raise TypeError(
            f"{path!r} cannot be fitted within {own}. Declare it as real, within bounds, as a "
            "simplex or as positive definite, and derive what the model needs from that."
        )
    lower, upper = bounds_of(own, start.shape)
    if prior is not None:
        if _entrywise(prior.support).event_dim:
            raise TypeError(
                f"The prior on {path!r} must bound each entry by itself, but its support is "
                f"{prior.support}. To order the states, give each its own prior."
            )
        _require_fit(path, prior, start.shape)
        least, most = bounds_of(prior.support, start.shape)
        lower, upper = np.maximum(lower, least), np.minimum(upper, most)
    if floor is not None:
        floor = np.minimum(floor, np.minimum(start, upper) / 4)
    floored = np.zeros(start.shape, bool) if floor is None else np.asarray(floor > lower)
    lower = lower if floor is None else np.maximum(lower, floor)
    if (lower >= upper).any():
        raise ValueError(f"The prior on {path!r} covers no value that the parameter can take.")
    below, above = np.isfinite(lower).any(), np.isfinite(upper).any()
    if prior is not None:  # A start outside the prior's support moves just inside it.
        margin = 0.05 * (upper - lower if below and above else np.abs(start) + unit)
        inside = np.where(
            start <= lower, lower + margin, np.where(start >= upper, upper - margin, start)
        )
        start = np.where(free, inside, start)
    # Once bounded, a number on the real line is a log or a logit, and has lost its unit.
    unit = 1 if own is constraints.real and (below or above) else unit
    bounds = as_working_dtype(lower) if below else None, as_working_dtype(upper) if above else None
    unit = as_working_dtype(np.broadcast_to(unit, start.shape))
    mixes = mixing is not None and not (below or above) and (free == free[..., :1]).all()
    mixing = as_working_dtype(mixing) if mixes else None
    return Entries(
        as_working_dtype(start), free, np.flatnonzero(free), *bounds, unit, prior, floored, mixing
    )


def covariances_block(
    path: str, start: np.ndarray, free: np.ndarray, prior: Any, floor: Any, unit: Any
) -> Covariances:
    if (free.all((-2, -1)) != free.any((-2, -1))).any():
        raise ValueError(f"{path!r} can be fixed only a whole matrix at a time.")
    if prior is not None:
        if not isinstance(_entrywise(prior.support), type(constraints.positive_definite)):
            raise TypeError(f"The prior on {path!r} must be over covariances, such as a Wishart.")
        _require_fit(path, prior, start.shape)
    index = np.flatnonzero(np.tril(free))
    unit = np.sqrt(start.diagonal(0, -2, -1)) if np.ndim(unit) == 0 else unit
    floor = np.minimum(1e-6 * unit if floor is None else floor, unit / 4)
    return Covariances(
        as_working_dtype(start), free, index, as_working_dtype(floor), as_working_dtype(unit), prior
    )


def bounds_of(support: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    lower = np.asarray(getattr(_entrywise(support), "lower_bound", -np.inf), float)
    upper = np.asarray(getattr(_entrywise(support), "upper_bound", np.inf), float)
    return np.broadcast_to(lower, shape), np.broadcast_to(upper, shape)


def _entrywise(support: Any) -> Any:
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support


def base_distribution(prior: Distribution) -> Distribution:
    while isinstance(prior, Independent | ExpandedDistribution):
        prior = prior.base_dist
    return prior


def _require_fit(path: str, prior: Distribution, shape: tuple[int, ...]) -> None:
    own = tuple(prior.shape())
    batch = zip(own[::-1], shape[::-1], strict=False)
    events = prior.event_dim and tuple(prior.event_shape) != shape[-prior.event_dim :]
    if len(own) > len(shape) or events or any(a not in (1, b) for a, b in batch):
        raise ValueError(f"The prior on {path!r} has shape {own}, which does not cover {shape}.")
