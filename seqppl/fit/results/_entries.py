"""The names of a fit's entries, such as `emission.mean[calm, speed]`."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd

from seqppl.fit.task._axes import Axes, axes_of, labels_along
from seqppl.models._model import Model
from seqppl.parameters._declaration import Parameter, Values

SPREAD, GROUP = "spread.", "group."
"""In a pooled fit, the prefixes of a parameter's spread and of its values by group."""

GROUP_AXIS = "group_id"  # ArviZ's plots make an axis called "group" of their own.


def axes_by_path(
    declared: Mapping[str, Parameter], values: Values, batch_axes: int = 0
) -> dict[str, Axes]:
    """The axes that follow those of any draws. `values` may hold spreads and values by group."""

    def axes(path: str, ndim: int) -> Axes:
        if path in declared:
            return axes_of(path, declared[path], ndim)
        if path.startswith(GROUP):
            return (GROUP_AXIS, *axes(path.removeprefix(GROUP), ndim - 1))
        path = path.removeprefix(SPREAD)
        return axes(path, values[path].ndim - batch_axes)[:ndim]

    return {path: axes(path, x.ndim - batch_axes) for path, x in values.items()}


def entries(
    model: Model,
    values: Values,
    groups: tuple = (),
    declared: Mapping[str, Parameter] | None = None,
) -> pd.Series:
    """Every entry of `values`, by name."""
    names, labels = model.axis_names() | {GROUP_AXIS: groups}, []
    for path, axes in axes_by_path(declared or model.declarations(), values).items():
        along = (labels_along(names, *x) for x in zip(axes, values[path].shape, strict=True))
        labels += [f"{path}[{', '.join(map(str, x))}]" if x else path for x in product(*along)]
    # In float32, a table that the user rounds would print 26.13 as 26.129999.
    numbers = np.concatenate([np.ravel(value) for value in values.values()], dtype=float)
    return pd.Series(numbers, labels)
