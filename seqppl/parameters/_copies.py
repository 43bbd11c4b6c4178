"""Ties outside rows of probabilities: one entry of each is fitted, and the others copy it.

That leader has the tie's coordinate, bounds, prior and penalty, so each of these counts once.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpyro.distributions import constraints

from seqppl.parameters._blocks import Tensor
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._paths import QuickModule
from seqppl.parameters._precision import as_working_dtype, is_traced
from seqppl.parameters._ties import Ties, by_single_entries, homes


class Copy(QuickModule):
    """An entry of `target` is that of `source` at the flat place `index`, unless this is -1.

    `offset` is added, where the two are measured from different origins.
    """

    index: Int[Tensor, "*shape"]
    offset: Float[Array, "*shape"]
    source: str = eqx.field(static=True)
    target: str = eqx.field(static=True)


def copied(copies: Iterable[Copy], values: Values, prefix: str = "") -> Values:
    """The values may have leading axes, and their paths a `prefix`."""
    values = dict(values)
    for copy in copies:
        source, target = values[prefix + copy.source], values[prefix + copy.target]
        xp: Any = jnp if is_traced((copy, source, target)) else np
        flat = xp.reshape(source, (*target.shape[: target.ndim - copy.index.ndim], -1))
        taken = flat[..., copy.index] + copy.offset
        values[prefix + copy.target] = xp.where(copy.index >= 0, taken, target)
    return values


def followers(copies: Iterable[Copy]) -> dict[str, Bool[Any, "*shape"]]:
    """By path, the entries that copy another."""
    found: Values = {}
    for copy in copies:
        found[copy.target] = (copy.index >= 0) | found.get(copy.target, False)
    return found


def copies_of(
    ties: Ties, declared: Mapping[str, Parameter], with_priors: Collection[str]
) -> tuple[Copy, ...]:
    """The leader is a tie's first entry that has a prior or else a penalty, or just its first."""
    paths = [path for path in ties.groups if declared[path].constraint is not constraints.simplex]
    paths = [path for path in paths if path not in by_single_entries(ties.groups, declared)]
    paths.sort(key=lambda path: (path not in with_priors, not declared[path].penalised))
    led, copies = np.zeros(0, int), []
    for source in paths:
        labels, places = np.unique(ties.groups[source], return_index=True)
        leads = (labels > 0) & ~np.isin(labels, led)
        place_of = np.full(1 + max(ties.groups[path].max() for path in paths), -1)
        place_of[labels[leads]], led = places[leads], np.append(led, labels)
        for target in paths:
            index = place_of[ties.groups[target]]
            if target == source:
                index = np.where(index == homes(declared[source], index.shape), -1, index)
            if (index >= 0).any():
                own, theirs = (_shift(ties, path) for path in (target, source))
                offset = as_working_dtype((own - theirs.ravel()[index]) * (index >= 0))
                copies.append(Copy(np.asarray(index), offset, source, target))
    return tuple(copies)


def averaged(copies: Iterable[Copy], declared: Mapping[str, Parameter], values: Values) -> Values:
    """The start of a fit, in which each tie takes the mean of its entries."""
    moved = dict(values)
    for source in dict.fromkeys(copy.source for copy in copies):
        own = np.asarray(values[source], float)
        excess, counts = np.zeros(own.size), np.zeros(own.size)
        for copy in (x for x in copies if x.source == source):
            follows = copy.index >= 0
            gaps = (values[copy.target] - copy.offset)[follows] - own.ravel()[copy.index[follows]]
            np.add.at(excess, copy.index[follows], gaps)
            np.add.at(counts, copy.index[follows], 1)
        home = homes(declared[source], own.shape)
        moved[source] = own + excess[home] / (counts[home] + np.bincount(home.ravel())[home])
    return copied(copies, moved)


def with_finest_scales(
    copies: Iterable[Copy], declared: Mapping[str, Parameter], values: Values
) -> dict[str, Parameter]:
    """A leader's step must suit every entry that it moves, as the weight of a wider input."""
    found = dict(declared)
    for copy in copies:
        own, other = found[copy.source], declared[copy.target]
        if own.constraint is constraints.real and other.scale is not None:
            shape, follows = values[copy.source].shape, copy.index >= 0
            scale = np.array(np.broadcast_to(1 if own.scale is None else own.scale, shape), float)
            theirs = np.broadcast_to(other.scale, follows.shape)[follows]
            np.minimum.at(scale.reshape(-1), copy.index[follows], theirs)
            found[copy.source] = own._replace(scale=scale.ravel()[homes(own, shape)])
    return found


def _shift(ties: Ties, path: str) -> Float[np.ndarray, "*shape"]:
    return np.broadcast_to(ties.shifts.get(path, 0.0), ties.groups[path].shape)
