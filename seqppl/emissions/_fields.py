"""What follows from a family's fields and its distribution."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpyro.distributions import Distribution, constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import by_channel, data_columns
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._paths import values_of, with_values
from seqppl.runtime._arguments import listing


def first_field(family: Any) -> tuple[str, Parameter]:
    """The field that a regression predicts."""
    return next(iter(family.declarations().items()))


def with_channel_axis(family: Any) -> Any:
    """With each field as `[K, D]`, even for one channel, so that it broadcasts with a step."""
    return jax.tree.map(lambda x: x if x.ndim > 1 else by_channel(x), family)


def example_of(family: Any, channels: int = 2) -> Any:
    """One state with values that are valid, to ask about the distribution."""
    ones = np.ones((1, channels))

    def valid(constraint: constraints.Constraint) -> Any:
        if constraint is constraints.positive_definite:
            return np.eye(channels)[None]
        return ones if constraint is constraints.real else constraint.feasible_like(ones)

    return with_values(family, {p: valid(x.constraint) for p, x in family.declarations().items()})


def example_distribution(family: Any, channels: int = 2) -> Distribution:
    """That of `example_of`, with one trial if it has trials."""
    return example_of(family, channels).distribution_at(np.ones(1))


def is_joint(family: Any) -> bool:
    """Whether the distribution is of all channels at once."""
    return example_distribution(family).event_dim > 0


def support_of(family: Any, inputs: Any) -> tuple[Any, Any]:
    """The least and the greatest value of a family that has one state and one channel."""
    support = family.distribution_at(inputs).support
    ends = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    return tuple(jnp.asarray(x, float).reshape(()) for x in ends)  # type: ignore[return-value]


def widths_of(family: Any) -> Float[np.ndarray, "#K #D"]:
    """Roughly how far each state's observations stray: the least of its positive fields."""
    values, widths = values_of(family), []
    for name, own in family.declarations().items():
        if own.constraint is constraints.positive:
            widths.append(by_channel(values[name]))
        elif own.constraint is constraints.positive_definite:
            widths.append(np.sqrt(np.diagonal(values[name], axis1=1, axis2=2)))
    return reduce(np.minimum, widths) if widths else np.ones((1, 1))


def field_shapes(family: Any, states: int, channels: int | None) -> dict[str, tuple[int, ...]]:
    """A single channel has no axis, unless a given value has one or a field is a covariance."""
    declared, width = family.declarations(), channels or 1
    if family.channel_symbols():
        sizes = {axis: len(names) for axis, names in family.axis_names().items()}
        return {p: (states, *(sizes[a] for a in x.axes if a in sizes)) for p, x in declared.items()}
    matrices = [p for p, x in declared.items() if x.constraint is constraints.positive_definite]
    wide = any(x is not None and x.ndim > 1 for x in values_of(family).values())
    shape = (states, width) if matrices or (channels and (wide or width > 1)) else (states,)
    return dict.fromkeys(declared, shape) | dict.fromkeys(matrices, (states, width, width))


def in_field_shapes(family: Any, values: Values, states: int, data: Sequences) -> Values:
    """Values of `[K, D]`, reshaped as the fields are for `data`."""
    shapes = field_shapes(family, states, len(data_columns(family, data)))
    return {name: value.reshape(shapes[name]) for name, value in values.items()}


def untied(family: Any, estimates: Values) -> Values:
    """Those of an M-step's estimates, made state by state, whose fields are not tied."""
    return {name: x for name, x in estimates.items() if name not in family.tied}


def tied_names(tied: Any, fields: list[str]) -> tuple[str, ...]:
    """The argument `tied` as names. True means all but the first."""
    if isinstance(tied, bool) or tied is None:
        return tuple(fields[1:]) if tied else ()
    names = tuple(tied) if isinstance(tied, Iterable) and not isinstance(tied, str) else (tied,)
    for name in names:
        if name not in fields:
            raise ValueError(f"tied names {name!r}, but the fields are {listing(fields)}.")
    return names
