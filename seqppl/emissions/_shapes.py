"""The shapes of an emission's parameters, from the axes that they are declared with."""

from typing import Any

from numpyro.distributions import constraints

from seqppl.parameters._declaration import STATE_AXES, Values
from seqppl.parameters._given import require_shape, spread_to, summing_to_one
from seqppl.parameters._paths import fields_of

_CHANNEL_AXES = ("channel", "other_channel")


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


def at_declared_shapes(emission: Any, states: int, channels: int | None) -> Values:
    """The emission's own values, with one number, or one per state, repeated over the rest."""
    known = dict.fromkeys(STATE_AXES, states) | dict.fromkeys(_CHANNEL_AXES, channels)
    values = {}
    for field, value in fields_of(emission):
        if not (own := field.parameter) or value is None or own.network:
            continue
        name, sizes = f"emission.{field.path}", [known.get(axis) for axis in own.axes]
        if value.ndim == len(sizes):
            shape = tuple(wanted or size for wanted, size in zip(sizes, value.shape, strict=True))
            require_shape(name, value, shape)
        elif value.ndim > len(sizes) or not known.keys() >= set(own.axes):
            raise ValueError(
                f"{name} has the shape {value.shape}, but {type(emission).__name__} declares the "
                f"axes {own.axes}. Name each axis, as in parameter(constraints.real, 'state')."
            )
        elif None in sizes:  # The data will tell the number of channels.
            continue
        else:
            value = spread_to(name, value, tuple(sizes))  # type: ignore[arg-type]
        is_row = own.constraint is constraints.simplex
        values[field.path] = summing_to_one(name, value) if is_row else value
    return values
