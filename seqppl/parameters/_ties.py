"""The argument `tied`: which entries of the parameters share one value."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from numpyro.distributions import constraints

from seqppl.parameters._declaration import SUCCESSOR, Parameter, Values
from seqppl.parameters._fixed import Masks, require_path
from seqppl.parameters._paths import values_of

Groups = dict[str, Int[np.ndarray, "*shape"]]
"""By path, each entry's tie, or 0. Once checked, a tie has two or more entries, all free."""


class Ties(NamedTuple):
    """`shifts` says how far the origins move each tied entry, if they do."""

    groups: Groups
    shifts: Values


def tie_labels(tied: Any, paths: Collection[str]) -> Groups:
    """The argument as arrays of integers. Their shapes are checked once the values are known."""
    if not isinstance(tied, Mapping | None):
        raise TypeError(
            "tied must map paths to integers, as in {'emission.scale': [1, 1, 0]}, "
            f"got {tied!r:.60}."
        )
    found = {}
    for path, given in (tied or {}).items():
        require_path("tied", path, paths)
        try:
            labels = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
        except ValueError:  # Its rows differ in length.
            labels = np.array(None)
        if labels.dtype.kind not in "biuf":
            raise TypeError(f"tied[{path!r}] must be an array of integers, got {given!r:.60}.")
        whole = np.isfinite(labels) & (labels >= 0) & (np.round(labels + 0) == labels)
        for place in np.argwhere(np.atleast_1d(~whole))[:1].tolist():
            raise ValueError(
                f"tied[{path!r}]{place} is {np.atleast_1d(labels)[*place]}. Give 0 for a free "
                "entry, and the same positive integer to the entries that share a value."
            )
        found[path] = labels.astype(np.int64)
    return found


def checked_ties(
    part: Any, declared: Mapping[str, Parameter], labels: Groups, given: Values, fixed: Masks
) -> tuple[Groups, Masks]:
    """The ties at their parameters' shapes, and `fixed` with all that is tied to a fixed entry.

    `part` has a value for every parameter, and `given` those that the user gave.
    """
    values = values_of(part)
    labels = {
        path: _for_every_state(path, declared[path], labels[path], x.shape)
        for path, x in values.items()
        if path in labels
    }
    keys = _keys(labels, declared, values)
    table = _Table(part, declared, keys)
    ties = np.unique(np.append(0, table.column(keys)), return_inverse=True)[1][1:]

    def count(flags: Bool[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        """For each entry, how many of those in its tie are flagged."""
        return np.bincount(ties, flags)[ties]

    idle = table.column({p: _idle(declared[p], values[p], given[p]) for p in keys})
    by_slice = table.column({path: labels[path].shape != keys[path].shape for path in keys})
    distinct = table.column({p: distinct_entries(declared[p], x.shape) for p, x in keys.items()})
    ties = np.where((count(distinct) > 1) & (count(~(idle & by_slice)) > 0), ties, 0)
    for i in np.flatnonzero((ties > 0) & idle)[:1]:
        raise ValueError(
            f"{table.name(i)} cannot be tied, as it is not fitted: it is forbidden, given as a "
            "probability of 0 or 1, a reference for the others, or without effect. Give it a 0 "
            "in tied."
        )
    _, places, which = np.unique(ties, return_index=True, return_inverse=True)
    first = np.where(ties > 0, places[which], np.arange(len(ties)))
    kinds = table.column({path: _kind(declared[path], x.shape) for path, x in keys.items()})
    for i in np.flatnonzero(kinds != kinds[first])[:1]:
        raise ValueError(
            f"{table.name(first[i])} is {kinds[first[i]]} and {table.name(i)} is {kinds[i]}. "
            "Only entries of one kind can be tied, and one integer is one tie under all paths."
        )
    held = table.column({path: fixed.get(path, False) for path in keys}) & (ties > 0)
    _require_own_covariance(table, ties, held)
    pinned = count(held) > 0
    known = table.column({path: np.nan if given[path] is None else given[path] for path in keys})
    anchor = np.zeros(ties.max() + 1, int)
    anchor[ties[held]] = np.flatnonzero(held)
    for i in np.flatnonzero(pinned & ~np.isclose(known, known[anchor[ties]], 1e-9, 0))[:1]:
        raise ValueError(
            f"{table.name(i)} is tied to {table.name(anchor[ties[i]])}, which is fixed at "
            f"{known[anchor[ties[i]]]:.10g}. Give the model that value for both."
        )
    also = {path: x | fixed.get(path, False) for path, x in table.split(pinned).items() if x.any()}
    groups = table.split(np.where(pinned, 0, ties))
    return {path: x for path, x in groups.items() if x.any()}, fixed | also


def homes(declared: Parameter, shape: tuple[int, ...]) -> Int[np.ndarray, "*shape"]:
    """For each entry, the flat place of the first that equals it by the declaration alone."""
    places = np.arange(math.prod(shape)).reshape(shape)
    places = np.broadcast_to(places[(slice(1),) * declared.tied], shape)
    return np.minimum(places, places.mT) if _is_covariance(declared) else places


def distinct_entries(declared: Parameter, shape: tuple[int, ...]) -> Bool[np.ndarray, "*shape"]:
    return homes(declared, shape) == np.arange(math.prod(shape)).reshape(shape)


def entry_name(part: Any, path: str, place: tuple[int, ...]) -> str:
    """Such as `transition[calm, active]`. `place` may stop short, for a whole row."""
    axes, shape = part.declarations()[path].axes, values_of(part)[path].shape
    axes = [x for x in axes if len(axes) <= len(shape) or not x.endswith("channel")]
    names = [part.axis_names().get(axis, ()) for axis in axes] + [()] * len(shape)
    along = zip(names, shape, place, strict=False)
    labels = [str(own[i] if len(own) == size else i) for own, size, i in along]
    return f"{path}[{', '.join(labels)}]" if labels else path


class _Table(NamedTuple):
    """The entries of the paths in `keys`, end to end."""

    part: Any
    declared: Mapping[str, Parameter]
    keys: Groups

    def column(self, by_path: Values) -> np.ndarray:
        return np.concatenate(
            [np.broadcast_to(by_path[path], x.shape).ravel() for path, x in self.keys.items()]
        )

    def split(self, column: np.ndarray) -> Values:
        parts = np.split(column, np.cumsum([x.size for x in self.keys.values()]))
        return {
            p: own.reshape(x.shape) for (p, x), own in zip(self.keys.items(), parts, strict=False)
        }

    def name(self, i: int) -> str:
        flags = self.split(np.arange(sum(x.size for x in self.keys.values())) == i)
        path = next(path for path, x in flags.items() if x.any())
        return entry_name(self.part, path, tuple(np.argwhere(flags[path])[0]))


def _for_every_state(
    path: str, own: Parameter, given: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """A value that the states share may have its integers given once, as the value itself may."""
    if not own.tied or given.shape != shape[own.tied :]:
        return given
    by_state = 0 < given.ndim < len(shape) - _is_covariance(own) and shape[: given.ndim]
    if given.shape == by_state and given.size > 1 and given.all() and not np.ptp(given):
        raise ValueError(
            f"tied[{path!r}] could have an integer for each state, or for each entry of the value "
            f"that the states share. Give it the whole shape, {shape}."
        )
    return np.broadcast_to(given, shape)


def _keys(labels: Groups, declared: Mapping[str, Parameter], values: Values) -> Groups:
    """One integer for each tie. Labels of only the first axes tie slices, entry by entry."""
    ranks = np.unique(np.concatenate([[0], *labels.values()], None))
    most = max(values[path].size for path in labels)
    sizes, keys = np.zeros(len(ranks), int), {}
    for path, given in labels.items():
        own, shape = declared[path], values[path].shape
        _require_shape(path, own, given.shape, shape)
        inner = shape[given.ndim :]
        rank, places = np.searchsorted(ranks, given), np.arange(math.prod(inner)).reshape(inner)
        for clash in ranks[rank][(rank > 0) & ~np.isin(sizes[rank], (0, places.size))].ravel()[:1]:
            raise ValueError(
                f"The integer {clash} stands for {places.size} of the entries of {path!r}, and for "
                "another number of them under an earlier path. Give each its parameter's shape."
            )
        sizes[rank] = places.size
        if _is_covariance(own) and inner:
            places = np.minimum(places, places.mT)
        elif _is_covariance(own):  # One triangle is enough.
            rank = np.where(rank > 0, rank, rank.mT)
        rank = rank.reshape(rank.shape + (1,) * len(inner))
        keys[path] = key = np.where(rank > 0, rank * most + places, 0)
        for place in np.argwhere(np.atleast_1d(key != key.ravel()[homes(own, shape)]))[:1].tolist():
            other = np.array(np.unravel_index(homes(own, shape)[*place], shape)).tolist()
            raise ValueError(
                f"{path}{other} and {path}{place} are one value in this model already, so give "
                "them the same integer in tied."
            )
    return keys


def _require_shape(path: str, own: Parameter, got: tuple[int, ...], shape: tuple[int, ...]) -> None:
    by_move = "next_state" in own.axes or SUCCESSOR in own.axes
    leading = range(1, 0 if by_move else len(shape) - _is_covariance(own))
    shapes = dict.fromkeys([shape, shape[own.tied :], *(shape[:n] for n in leading)])
    if got not in shapes:
        raise ValueError(
            f"tied[{path!r}] must have shape {' or '.join(map(str, shapes))}, got {got}."
        )


def _idle(own: Parameter, value: np.ndarray, given: Any) -> Bool[np.ndarray, "*shape"]:
    idle = np.zeros(value.shape, bool) | (False if own.unused is None else own.unused)
    if own.constraint is constraints.simplex:
        return idle | (value == 0)
    if own.constraint is constraints.unit_interval and given is not None:
        return idle | np.isin(given, (0, 1))
    return idle


def _is_covariance(own: Parameter) -> bool:
    return own.constraint is constraints.positive_definite


def _kind(own: Parameter, shape: tuple[int, ...]) -> Any:
    if own.constraint is constraints.simplex:
        return "a probability in a row"
    if _is_covariance(own):
        return np.where(np.eye(shape[-1]), "a variance", "a covariance of two channels")
    support = own.constraint
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    lower = float(np.min(getattr(support, "lower_bound", -np.inf)))
    upper = float(np.max(getattr(support, "upper_bound", np.inf)))
    usual = {(-np.inf, np.inf): "a real number", (0, np.inf): "a positive number"}
    return usual.get((lower, upper), f"a number between {lower:g} and {upper:g}")


def by_single_entries(groups: Groups, declared: Mapping[str, Parameter]) -> set[str]:
    """The paths of the covariances in which some tie is not of whole matrices, entry by entry."""
    patterns = {
        path: set(map(tuple, x[..., *np.triu_indices(x.shape[-1])].reshape(-1, count).tolist()))
        for path, x in groups.items()
        if _is_covariance(declared[path]) and (count := math.comb(x.shape[-1] + 1, 2))
    }
    uses = Counter(tie for matrix in set().union(*patterns.values()) for tie in matrix)
    return {
        path
        for path, own in patterns.items()
        if any(any(matrix) and not all(tie and uses[tie] == 1 for tie in matrix) for matrix in own)
    }


def _require_own_covariance(table: _Table, ties: Int[np.ndarray, " n"], held: np.ndarray) -> None:
    """Single entries need coordinates that see all their matrices, and those are of one path."""
    places = table.split(np.arange(len(ties)))
    for path in by_single_entries(table.split(ties), table.declared):
        inside = np.isin(np.arange(len(ties)), places[path])
        own = np.isin(ties, ties[inside]) & (ties > 0)
        for i in np.flatnonzero(own & (held | ~inside))[:1]:
            raise ValueError(
                f"Single entries of {path!r} can be tied only to its own free entries, and not "
                f"to {table.name(i)}. Tie whole matrices, with one integer for each."
            )
