"""The numbers that states can be sorted by: the entries of the emission's fields, in order."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpyro.distributions import constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._categorical import Categorical
from seqppl.emissions._columns import PerColumn
from seqppl.emissions._continuous import VonMises
from seqppl.emissions._emission import Emission
from seqppl.emissions._inflated import ZeroInflated
from seqppl.emissions._mixture import Mixture
from seqppl.emissions._regression import Regression
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._paths import prefixed, values_of

_MOST = 64  # The entries of one field that are tried.
ByState = Float[np.ndarray, " K"]
Field = Float[Any, "K *shape"]


class Key(NamedTuple):
    """One `entry` of each state's `path`. `assign` gives the fields at other `values`.

    A key without it sums up a whole field, and is the mean of the observations in `channel`.
    """

    path: str
    entry: tuple[int, ...]
    values: ByState
    assign: Callable[[ByState], Values] | None
    channel: int = 0


def sort_keys(emission: Emission) -> Iterator[Key]:
    """Those that are not the same in every state."""
    parts = [("emission", emission, 0)]
    if isinstance(emission, PerColumn):
        each = zip(emission._names, emission._parts, emission._spans(), strict=True)
        parts = [(f"emission.{name}", part, span.start) for name, part, span in each]
    for prefix, part, channel in parts:
        yield from (key for key in _keys_of(prefix, part, channel) if np.ptp(key.values) > 0)


def slopes_of(emission: Emission, key: Key, data: Sequences) -> Float[np.ndarray, "K F"]:
    """How far an intercept at the inputs' means moves with each mean, per sd of that input."""
    parts = [("emission", emission, data)]
    if isinstance(emission, PerColumn):
        each = zip(emission._names, emission._each(data), strict=True)
        parts = [(f"emission.{name}", part, own) for name, (_, part, own) in each]
    for prefix, part, own in parts:
        if isinstance(part, Regression) and key.path == f"{prefix}.intercept" and key.assign:
            weight: Field = np.asarray(part.weight, float)
            return weight[:, *key.entry] * part._shape(own).sd
    return np.zeros((len(key.values), 0))


def _keys_of(prefix: str, part: Emission, channel: int) -> Iterator[Key]:
    """A regression's intercept counts at the inputs' means, and stays there as a weight changes."""
    declared, family = part.declarations(), getattr(part, "family", part)
    first = next(iter(declared))
    fields = {name: np.asarray(x, float) for name, x in values_of(part).items()}
    centre = np.array(part._centre or 0) if isinstance(part, Regression) else None

    def sheared(values: Values, sign: int) -> Values:
        if centre is None:
            return values
        effect = (values["weight"] * centre).sum(-1)
        return values | {"intercept": values["intercept"] + sign * effect}

    fields = sheared(fields, 1)

    def assign(name: str, change: Callable[[ByState], Field], values: ByState) -> Values:
        return prefixed(prefix, sheared(fields | {name: change(values)}, -1))

    if isinstance(part, Mixture | ZeroInflated) or isinstance(family, Categorical):
        yield Key(f"{prefix}.{first}", (), np.asarray(part.sort_key()), None, channel)
    for name in (name for name in fields if not declared[name].tied):
        is_angle = name == first and isinstance(family, VonMises)
        for index, values, change in _entries(fields[name], declared[name], is_angle):
            yield Key(f"{prefix}.{name}", index, values, partial(assign, name, change))


def _entries(field: Field, declared: Parameter, is_angle: bool) -> Iterator[tuple]:
    """Each entry's index, its values, and how to change them and keep the field valid."""
    places = np.arange(field[0].size)
    if declared.constraint is constraints.positive_definite:
        *_, row, column = np.unravel_index(places, field.shape[1:])
        places = np.concatenate([places[row == column], places[row < column]])
    elif declared.is_probability:
        places = np.sort(np.argsort(-np.ptp(field, axis=0).ravel(), kind="stable")[:_MOST])
    for place in places[:_MOST]:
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
    """The rest of the row keeps its proportions."""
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
