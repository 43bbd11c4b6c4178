"""A mixture's states and axes go by their component's name, and then by their own."""

from collections.abc import Hashable, Mapping
from typing import Any

from seqppl.data._labels import SEPARATOR
from seqppl.models._states import Order, checked_states
from seqppl.parameters._declaration import Parameter
from seqppl.parameters._given import new_names


def joined(components: Mapping[str, Any]) -> tuple[Hashable, ...]:
    names = [f"{name}{SEPARATOR}{state}" for name, x in components.items() for state in x.states]
    return checked_states(names, dense=False)


def renamed(name: str, component: Any, states: tuple[Any, ...]) -> Any:
    """The component, with any new names that the mixture has since given its `states`."""
    pairs = zip(component.states, (x.removeprefix(name + SEPARATOR) for x in states), strict=True)
    own = [old if str(old) == new else new for old, new in pairs]
    return component if own == component.states else component.rename(own)


def checked(model: Any, names: Any) -> tuple[Hashable, ...]:
    """New names for the mixture's states. Each must stay within its component."""
    for name in (x for x in model.components if isinstance(names, Mapping) and x in names):
        raise ValueError(
            f"{name!r} is a component, whose name is in its parameters' paths, and rename is for "
            "states. Name the components when you build the mixture."
        )
    names = new_names(model.state_names, names)
    for name, span in zip(model.components, model.spans, strict=True):
        for state in names[span]:
            if not (isinstance(state, str) and state.startswith(name + SEPARATOR)):
                raise ValueError(
                    f"A state of component {name!r} needs a name such as "
                    f"{f'{name}{SEPARATOR}{state}'!r}, got {state!r}."
                )
    return names


def inner_orders(model: Any, order: Order) -> list[Order]:
    """The order of each component's states, from that of the mixture's."""
    for span in model.spans:
        if sorted(order[span]) != [*range(span.start, span.stop)]:
            raise ValueError(
                "A mixture's components keep their places. Reorder the states within each."
            )
    return [order[span] - span.start for span in model.spans]


def with_axes_of(path: str, declared: Parameter) -> Parameter:
    """With the name of the path's component, if it has one, before each axis."""
    name, dot, _ = path.partition(".")
    return declared._replace(axes=tuple(f"{name}.{x}" for x in declared.axes)) if dot else declared
