"""A model's states: their names, and the parameters' axes that run over them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Int

from seqppl.data._labels import labels_found
from seqppl.data._sequences import Sequences
from seqppl.parameters._given import distinct_names
from seqppl.parameters._overrides import is_overridden
from seqppl.parameters._paths import children_of, values_of
from seqppl.runtime._arguments import whole_number, within_memory
from seqppl.transitions._successors import require_sparse

Order = Int[np.ndarray, " n"]
"""For each new position along an axis, the old one."""


def checked_states(states: Any, dense: bool = True) -> tuple[Hashable, ...]:
    """From a count or a list of names. There may be more if the transitions need not be `dense`."""

    def require_room(count: int) -> None:
        if dense:
            require_few(count)
        require_sparse(f"A model of {count:,} states", count)

    if isinstance(states, Real):
        require_room(count := whole_number("states", states))
        states = range(count)
    require_room(len(names := distinct_names("states", states)))
    return names


def named_by_labels(states: tuple[Hashable, ...], data: Sequences) -> tuple[Hashable, ...]:
    """States that are only numbered take the names of the data's labels, if there are as many."""
    found = labels_found(data)[1]
    return found if states == tuple(range(len(found))) and set(found) != set(states) else states


def require_few(states: int) -> None:
    within_memory(f"A model of {states:,} states", 64 * states**2)


def custom_parts(part: Any) -> Iterator[list[str]]:
    """The paths of each part in which a user's own method sees all the states at once.

    Such a method may single out a state, whatever the axes say. The package's own never do.
    """
    if is_overridden(part, "log_prob", "potentials", "chain", "default_priors"):
        yield list(values_of(part))
        return
    for child in children_of(part):
        yield from (list(map(child.path, paths)) for paths in custom_parts(child.part))


def rearranged(value: Any, axes: Sequence[str], orders: Mapping[str, Order], lead: int = 0) -> Any:
    """`axes` name those of `value` that follow the first `lead`."""
    for axis, name in enumerate(axes, lead):
        value = np.take(value, orders[name], axis) if name in orders else value
    return value
