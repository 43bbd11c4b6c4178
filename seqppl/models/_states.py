"""A model's states: their names, and the parameters' axes that run over them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Int

from seqppl.data._labels import label_cells
from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.models._held import held_emission
from seqppl.parameters._given import distinct_names
from seqppl.parameters._overrides import is_overridden
from seqppl.parameters._paths import Child, children_of, values_of, with_children
from seqppl.runtime._arguments import whole_number, within_memory
from seqppl.transitions import Transitions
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
    return _named(states, label_cells(data).mentioned)


def named_by_observations(model: Any, data: Sequences) -> Any:
    """The same, for a model whose emission shows the state."""
    emission = held_emission(model)
    if emission is None or emission.state_symbols() != model.state_names:
        return model
    return with_names(model, _named(model.state_names, emission.states_in(data)))


def with_names(model: Any, names: tuple[Hashable, ...]) -> Any:
    def named(child: Child) -> Any:
        names_states = isinstance(child.part, Emission | Transitions)
        return child.part.with_state_names(names) if names_states else child.part

    return with_children(model, named, state_names=names)


def shows_states(model: Any) -> bool:
    """Whether the observations name some states, or rule them out, and so tell them apart."""
    emission = held_emission(model)
    return emission is not None and bool(emission.state_symbols() or emission.silent_states())


def emitting_states(model: Any) -> Order:
    """The positions of those that are not silent."""
    silent = () if (emission := held_emission(model)) is None else emission.silent_states()
    return np.setdiff1d(np.arange(len(model.state_names)), silent)


def renamed(model: Any, names: tuple[Hashable, ...]) -> Any:
    """Settings that name states follow. What the data calls the states stays."""

    def follows(child: Child) -> Any:
        silent = isinstance(child.part, Emission) and child.part.silent_states()
        names_states = silent or isinstance(child.part, Transitions)
        return child.part.with_state_names(names) if names_states else child.part

    return with_children(model, follows, state_names=names)


def _named(states: tuple[Hashable, ...], found: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    return found if states == tuple(range(len(found))) and set(found) != set(states) else states


def require_few(states: int) -> None:
    within_memory(f"A model of {states:,} states", 64 * states**2)


def component_spans(model: Any) -> list[slice]:
    """Where the states of each of a mixture's components lie among all its states."""
    parts = (child.part for child in model.component_parts())
    sizes = (x.num_chain_states() // x.substates_per_state() for x in parts)
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def custom_parts(part: Any) -> Iterator[list[str]]:
    """The paths of each part in which a user's own method sees all the states at once.

    Such a method may single out a state, whatever the axes say. The package's own never do.
    """
    if is_overridden(
        part, "log_prob", "potentials", "generator", "chain", "default_priors", "log_prior"
    ):
        yield list(values_of(part))
        return
    for child in children_of(part):
        yield from (list(map(child.path, paths)) for paths in custom_parts(child.part))


def rearranged(value: Any, axes: Sequence[str], orders: Mapping[str, Order], lead: int = 0) -> Any:
    """`axes` name those of `value` that follow the first `lead`."""
    for axis, name in enumerate(axes, lead):
        value = np.take(value, orders[name], axis) if name in orders else value
    return value
