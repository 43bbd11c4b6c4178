"""The shapes of an emission's parameters, from the axes that they are declared with."""

from typing import Any

from seqppl.parameters._declaration import STATE_AXES, Values
from seqppl.parameters._given import spread_to
from seqppl.parameters._paths import fields_of


def axis_sizes(emission: Any, axis: str) -> set[int]:
    """The sizes that the emission's own values have along one axis."""
    return {
        value.shape[own.axes.index(axis)]
        for field, value in fields_of(emission)
        if (own := field.parameter) and axis in own.axes
        if value is not None and value.ndim == len(own.axes)
    }


def declared_channels(emission: Any) -> int | None:
    """The size of the axis "channel". It is 1 if every parameter has a value that leaves it out."""
    own = [(field.parameter, value) for field, value in fields_of(emission) if field.parameter]
    single = any("channel" in x.axes for x, _ in own) and all(x is not None for _, x in own)
    return max(axis_sizes(emission, "channel"), default=1 if single else None)


def over_channels(emission: Any, channels: int | None) -> Values:
    """The emission's own values, with one number, or one per state, repeated for each channel."""
    known = dict.fromkeys(STATE_AXES, emission._state_count)
    known |= dict.fromkeys(("channel", "other_channel"), channels)
    values = {}
    for field, value in fields_of(emission):
        if not (own := field.parameter) or value is None or own.network:
            continue
        name, sizes = f"emission.{field.path}", [known.get(axis) for axis in own.axes]
        if value.ndim > len(sizes) or (value.ndim < len(sizes) and set(own.axes) - set(known)):
            raise ValueError(
                f"{name} has the shape {value.shape}, but {type(emission).__name__} declares the "
                f"axes {own.axes}. Name each axis, as in parameter(constraints.real, 'state')."
            )
        if None not in sizes:
            values[field.path] = spread_to(name, value, tuple(sizes))  # type: ignore[arg-type]
    return values
