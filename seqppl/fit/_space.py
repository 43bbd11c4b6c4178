"""All of a model's free parameters as one unconstrained vector."""

from collections.abc import Collection, Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Dirichlet, Distribution, Independent, constraints
from scipy.special import gammaln

from seqppl.fit._blocks import Block, Covariances, Entries, Rows
from seqppl.models._model import Model
from seqppl.models._parameters import Values, declarations, values_of, working


class Space(eqx.Module):
    """Each block covers one path or, where a row of probabilities spans two, both."""

    blocks: tuple[Block, ...]
    paths: tuple[tuple[str, ...], ...] = eqx.field(static=True)

    @property
    def size(self) -> int:
        return sum(len(block.index) for block in self.blocks)

    def items(self) -> list[tuple[tuple[str, ...], Block]]:
        return list(zip(self.paths, self.blocks, strict=True))

    def only(self, wanted: Collection[str]) -> "Space":
        kept = [(paths, block) for paths, block in self.items() if paths[0] in wanted]
        return Space(tuple(block for _, block in kept), tuple(paths for paths, _ in kept))

    def constrain(self, u: Float[Array, " n"]) -> Values:
        values: Values = {}
        for (paths, block), part in zip(self.items(), self._split(u), strict=True):
            values |= separate(paths, block.constrain(part))
        return values

    def unconstrain(self, values: Values) -> Float[Array, " n"]:
        return jnp.concatenate(
            [block.unconstrain(join(paths, values)) for paths, block in self.items()]
        )

    def log_prior(self, values: Values) -> Float[Array, ""]:
        return jnp.stack(
            [block.log_prior(join(paths, values)) for paths, block in self.items()]
        ).sum()

    def log_density(self, u: Float[Array, " n"]) -> Float[Array, ""]:
        parts = zip(self.blocks, self._split(u), strict=True)
        return jnp.stack([block.log_density(part) for block, part in parts]).sum()

    def _split(self, u: Array) -> list[Array]:
        return jnp.split(u, np.cumsum([len(block.index) for block in self.blocks])[:-1].tolist())


def join(paths: tuple[str, ...], values: Mapping[str, Any], stack: Any = jnp.column_stack) -> Any:
    return values[paths[0]] if len(paths) == 1 else stack([values[path] for path in paths])


def separate(paths: tuple[str, ...], value: Any) -> Values:
    return (
        {paths[0]: value} if len(paths) == 1 else {paths[0]: value[:, :-1], paths[1]: value[:, -1]}
    )


def space_of(
    model: Model,
    free: Mapping[str, np.ndarray],
    priors: Mapping[str, Distribution],
    floors: Values,
    units: Values,
) -> Space:
    """The space around a model's starting values. Blocks with nothing free are left out."""
    declared, values = declarations(model), values_of(model)
    blocks: dict[tuple[str, ...], Block] = {}
    for path, (constraint, _, joins, _) in declared.items():
        if joins:
            continue
        paths = (path, *(other for other in declared if declared[other].joins == path))
        start, mask = (join(paths, source, np.column_stack) for source in (values, free))
        prior = priors.get(path)
        if constraint is constraints.simplex:
            blocks[paths] = _rows(path, start, mask, prior)
        elif constraint is constraints.positive_definite:
            blocks[paths] = _covariances(path, start, mask, prior, floors[path], units[path])
        else:
            floor, unit = floors.get(path), units.get(path, 1)
            blocks[paths] = _entries(path, start, mask, prior, constraint, floor, unit)
    blocks = {paths: block for paths, block in blocks.items() if len(block.index)}
    return Space(tuple(blocks.values()), tuple(blocks))


def _rows(path: str, start: np.ndarray, mask: np.ndarray, prior: Any) -> Rows:
    free = mask & (start > 0)
    reference = np.where(free, start, -1).argmax(-1)[..., None]
    index = np.flatnonzero(free & (np.arange(start.shape[-1]) != reference))
    concentration, constant = np.ones(start.shape), 0.0
    if prior is not None:
        prior = _plain(prior)
        if not isinstance(prior, Dirichlet):
            raise TypeError(
                f"The prior on {path!r} must be a Dirichlet, got {type(prior).__name__}."
            )
        _require_fit(path, prior, start.shape)
        concentration = np.where(free, np.asarray(prior.concentration), 1)
        totals = (concentration * free).sum(-1)
        constant = gammaln(np.where(totals > 0, totals, 1)).sum() - gammaln(concentration).sum()
    return Rows(working(start), free, index, reference, working(concentration), working(constant))


def _entries(
    path: str, start: np.ndarray, free: np.ndarray, prior: Any, own: Any, floor: Any, unit: Any
) -> Entries:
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
    floored = np.zeros(start.shape, bool) if floor is None else floor > lower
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
    bounds = working(lower) if below else None, working(upper) if above else None
    unit = working(np.broadcast_to(unit, start.shape))
    return Entries(working(start), free, np.flatnonzero(free), *bounds, unit, prior, floored)


def _covariances(
    path: str, start: np.ndarray, free: np.ndarray, prior: Any, floor: np.ndarray, unit: np.ndarray
) -> Covariances:
    if (free.all((1, 2)) != free.any((1, 2))).any():
        raise ValueError(f"{path!r} can be fixed only a whole matrix at a time.")
    if prior is not None:
        if not isinstance(_entrywise(prior.support), type(constraints.positive_definite)):
            raise TypeError(f"The prior on {path!r} must be over covariances, such as a Wishart.")
        _require_fit(path, prior, start.shape)
    index = np.flatnonzero(np.tril(free))
    floor = np.minimum(floor, unit / 4)
    return Covariances(working(start), free, index, working(floor), working(unit), prior)


def bounds_of(support: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    lower = np.asarray(getattr(_entrywise(support), "lower_bound", -np.inf), float)
    upper = np.asarray(getattr(_entrywise(support), "upper_bound", np.inf), float)
    return np.broadcast_to(lower, shape), np.broadcast_to(upper, shape)


def _entrywise(support: Any) -> Any:
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support


def _plain(prior: Distribution) -> Distribution:
    while isinstance(prior, Independent) or type(prior).__name__ == "ExpandedDistribution":
        prior = prior.base_dist
    return prior


def _require_fit(path: str, prior: Distribution, shape: tuple[int, ...]) -> None:
    own = tuple(prior.shape())
    batch = zip(own[::-1], shape[::-1], strict=False)
    events = prior.event_dim and tuple(prior.event_shape) != shape[-prior.event_dim :]
    if len(own) > len(shape) or events or any(a not in (1, b) for a, b in batch):
        raise ValueError(f"The prior on {path!r} has shape {own}, which does not cover {shape}.")
