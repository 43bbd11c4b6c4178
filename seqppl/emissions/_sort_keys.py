"""The numbers that states can be sorted by: the entries of a part's parameters, in order."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpyro.distributions import constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._steps import state_count
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._paths import values_of

_MOST_ENTRIES = 64  # Of one parameter.
ByState = Float[np.ndarray, " K"]
Field = Float[Any, "K *shape"]


class SortKey(NamedTuple):
    """One `entry` of each state's `path`. `assign` gives the parameters at other `values`.

    A key without `assign` sums up a whole state, and is judged by the mean of the observations in
    `channel`. Its `path` is None if it is a subclass's own `sort_key`. For an intercept, `slopes`
    tells how far it moves with the mean of each input of some data, per sd of that input.
    """

    path: str | None
    entry: tuple[int, ...]
    values: ByState
    assign: Callable[[ByState], Values] | None
    channel: int = 0
    slopes: Callable[[Sequences], Float[np.ndarray, "K F"]] | None = None


def summary_key(emission: Any, path: str | None) -> Iterator[SortKey]:
    """The emission's `sort_key`, unless it is None or the same in every state."""
    if (key := emission.sort_key()) is None:
        return
    if (values := np.asarray(key)).shape != (expected := (state_count(emission),)):
        raise ValueError(
            f"{type(emission).__name__}.sort_key must return the shape {expected}, one value for "
            f"each state, got {values.shape}."
        )
    if np.ptp(values) > 0:
        yield SortKey(path, (), values, None)


def entry_keys(part: Any, angle: str | None = None) -> Iterator[SortKey]:
    """Each entry that differs between the states. `angle` names a parameter in radians."""
    values = values_of(part)
    for path, own in part.declarations().items():
        if own.tied or own.axes[:1] != ("state",) or "next_state" in own.axes:
            continue
        for index, key, change in _entries(np.asarray(values[path], float), own, path == angle):
            if np.ptp(key) > 0:
                yield SortKey(path, index, key, partial(_assigned, path, change))


def _assigned(path: str, change: Callable[[ByState], Field], values: ByState) -> Values:
    return {path: change(values)}


def _entries(field: Field, declared: Parameter, is_angle: bool) -> Iterator[tuple]:
    """Each entry's index, its values, and how to change them and keep the field valid."""
    places = np.arange(field[0].size)
    if declared.constraint is constraints.positive_definite:
        *_, row, column = np.unravel_index(places, field.shape[1:])
        places = np.concatenate([places[row == column], places[row < column]])
    elif declared.is_probability:
        places = np.sort(np.argsort(-np.ptp(field, axis=0).ravel(), kind="stable")[:_MOST_ENTRIES])
    for place in places[:_MOST_ENTRIES]:
        index = tuple(map(int, np.unravel_index(place, field.shape[1:])))
        values, change = field[:, *index], partial(_replaced, field, index)
        if declared.constraint is constraints.simplex:
            yield index, values, partial(_with_share, field, index)
        elif declared.constraint is constraints.positive_definite:
            yield index, *_of_covariance(field, index)
        elif is_angle:  # First by the distance from 0, since π may come out as either end.
            angle = np.angle(np.exp(1j * values))
            yield index, abs(angle), lambda x, put=change, sign=angle: put(np.copysign(x, sign))
            yield index, angle, change
        else:
            yield index, values, change


def _replaced(field: Field, index: tuple, values: Any) -> Field:
    field = field.copy()
    field[:, *index] = values
    return field


def _with_share(field: Field, index: tuple[int, ...], values: ByState) -> Field:
    """With other values for one probability. The rest of its row keeps its proportions."""
    rest = _replaced(field, index, 0)[:, *index[:-1]]
    rest *= ((1 - values) / np.maximum(rest.sum(1), 1e-300))[:, None]
    return _replaced(_replaced(field, index[:-1], rest), index, values)


def _of_covariance(field: Field, index: tuple[int, ...]) -> tuple[ByState, Callable]:
    """A variance, which changes no correlation, or a correlation, which changes no variance."""
    *lead, i, j = index
    matrix = field[:, *lead]
    unit = np.sqrt(matrix[:, i, i] * matrix[:, j, j])

    def with_variance(values: ByState) -> Field:
        factor = _replaced(np.ones(matrix.shape[:2]), (i,), np.sqrt(values / unit))
        return _replaced(field, tuple(lead), matrix * factor[:, None] * factor[..., None])

    def with_correlation(values: ByState) -> Field:
        return _replaced(_replaced(field, index, values * unit), (*lead, j, i), values * unit)

    return (unit, with_variance) if i == j else (matrix[:, i, j] / unit, with_correlation)
