"""The axes of each parameter, and what they say about the states."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from seqppl.parameters._declaration import Parameter

Axes = tuple[str, ...]
Names = Mapping[str, Sequence[Hashable]]


def axes_of(path: str, declared: Parameter, ndim: int) -> Axes:
    """One name for each of a value's `ndim` axes. An undeclared one is named after the path."""
    axes = declared.axes
    if len(axes) > ndim:  # A single channel has no axis.
        axes = tuple(axis for axis in axes if not axis.endswith("channel"))
    return (*axes[:ndim], *(f"{path}_dim_{i}" for i in range(len(axes), ndim)))


def labels_along(names: Names, axis: str, size: int) -> Sequence[Hashable]:
    """From a model's `axis_names`. An axis that has none of the right length is numbered."""
    return names[axis] if axis in names and len(names[axis]) == size else range(size)


def may_emit(declared: Parameter) -> bool:
    """Whether a parameter enters the node potentials, or may for all that its model says."""
    return declared.potential not in ("start", "edge")


def any_by_state(flags: Bool[np.ndarray, "*shape"], axes: Axes, states: int) -> Any:
    """For each state, whether one of its entries is True. Without a state axis, all share them."""
    if "state" not in axes:
        return np.full(states, flags.any())
    return np.moveaxis(flags, axes.index("state"), 0).reshape(states, -1).any(1)
