"""Declare a model's fields, and read and write them by path, such as "emission.rate"."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np
from numpyro.distributions import constraints

from seqppl.data._moments import Moments

Module = TypeVar("Module", bound=eqx.Module)
Values = dict[str, Any]
STATE_AXES = ("state", "next_state")
SHARPNESS = constraints.interval(0.0, 1e8)
"""For a positive field whose best value may be infinite."""


class Part(eqx.Module):
    """A model, or a part of one."""

    def _shifted(self, values: Values, sign: int) -> Values:
        """Those of `values` that the part's `_origin` changes: centred or, with -1, moved back.

        They go by the part's own paths, and may have leading axes of draws.
        """
        raise NotImplementedError

    # Equinox makes each method a pytree when it is looked up, which takes longer than most calls.
    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            return (object if name.startswith("_") else eqx.Module).__getattribute__(self, name)


class Parameter(NamedTuple):
    """A field's declaration. One that `joins` another is the last column of that one's rows.

    `penalised` marks regression and feature weights, to which `l1` and `l2` apply. `tied`
    counts the leading axes along which the value is the same. An axis called "channel" is left out
    of a field that has only one.
    """

    constraint: constraints.Constraint
    axes: tuple[str, ...]
    joins: str | None
    penalised: bool
    tied: int = 0


class Basis(NamedTuple):
    """How an optimiser sees one path of regression weights: as if on uncorrelated inputs.

    `intercept` is a path to be measured at the inputs' `centre`, which lies `reach` standard
    deviations from 0. `mixing` is a matrix that whitens the standardised inputs, and its inverse.
    `acting` gives the moments of the inputs at the steps where the weights count.
    """

    intercept: str | None
    centre: np.ndarray
    reach: float
    mixing: np.ndarray | None
    acting: Callable[[], Moments] | None = None


class Scales(NamedTuple):
    """By path: floors on standard deviations, the size of an optimiser's step of 1, and bases."""

    floors: Values
    units: Values
    bases: dict[str, Basis]

    def under(self, prefix: str) -> "Scales":
        bases = {
            path: basis._replace(intercept=basis.intercept and f"{prefix}.{basis.intercept}")
            for path, basis in self.bases.items()
        }
        return Scales(*(prefixed(prefix, x) for x in (self.floors, self.units, bases)))

    def including(self, other: "Scales") -> "Scales":
        return Scales(
            self.floors | other.floors, self.units | other.units, self.bases | other.bases
        )


def parameter(
    constraint: constraints.Constraint,
    *axes: str,
    joins: str | None = None,
    penalised: bool = False,
) -> Any:
    declared = Parameter(constraint, axes, joins, penalised)
    return eqx.field(default=None, metadata={"parameter": declared})


def static() -> Any:
    """A field that is part of the compiled code."""
    return eqx.field(static=True, default=(), init=False)


def host_only(default: Any = None, init: bool = True) -> Any:
    """A field that compiled code never sees, so that new names compile nothing."""
    return eqx.field(
        static=True, default=default, init=init, kw_only=True, metadata={"host_only": True}
    )


def inline() -> Any:
    """A module whose parameters go by their own names, as if they were its owner's."""
    return eqx.field(default=None, metadata={"inline": True})


def named_parts() -> Any:
    """A tuple of modules, whose paths begin with their owner's `_names`."""
    return eqx.field(default=None, metadata={"parts": True})


class _Field(NamedTuple):
    name: str
    path: str
    parameter: Parameter | None
    metadata: Mapping[str, Any]


@cache
def _declared_fields(kind: type) -> tuple[_Field, ...]:
    """Every call of a model walks these, so they are read once, and their values through `vars`."""
    return tuple(
        _Field(x.name, x.name.lstrip("_"), x.metadata.get("parameter"), x.metadata)
        for x in dataclasses.fields(kind)
    )


def _held(module: Any) -> Iterator[tuple[_Field, Any]]:
    held = vars(module)
    for field in _declared_fields(module.__class__):
        yield field, held[field.name] if field.name in held else getattr(module, field.name)


def _children(module: Any, field: _Field, value: Any) -> list[tuple[str, Any]]:
    """The modules that a field holds, each with the prefix of its paths."""
    if "parts" in field.metadata:
        return [(f"{name}.", part) for name, part in zip(module._names, value, strict=True)]
    if eqx.Module not in type(value).__mro__:
        return []
    return [("" if "inline" in field.metadata else f"{field.name}.", value)]


def _rebuilt(field: _Field, children: list[Any]) -> Any:
    return tuple(children) if "parts" in field.metadata else children[0]


def _fields(module: Any) -> Iterator[tuple[str, Parameter, Any]]:
    """A module may leave out paths as `_unused`, and amend any declaration in `_declared`."""
    amend, unused = getattr(module, "_declared", None), getattr(module, "_unused", ())
    for field, held in _held(module):
        if field.parameter:
            found = [(field.path, field.parameter, held)]
        else:
            found = [
                (prefix + path, declared, value)
                for prefix, child in _children(module, field, held)
                for path, declared, value in _fields(child)
            ]
        for path, declared, value in found:
            if path not in unused:
                yield path, amend(path, declared) if amend else declared, value


def prefixed(prefix: str, values: Mapping[str, Any]) -> Values:
    return {f"{prefix}.{name}": value for name, value in values.items()}


def under(prefix: str, paths: Any) -> Any:
    """The paths that begin with `prefix`, without it: of a mapping or of a set."""
    own = {path.removeprefix(f"{prefix}."): path for path in paths if path.startswith(f"{prefix}.")}
    return (
        {name: paths[path] for name, path in own.items()} if isinstance(paths, dict) else set(own)
    )


def with_own_axes(prefix: str, declared: Parameter) -> Parameter:
    """Axes that cannot be taken for those of another part of the model."""
    axes = (axis if axis in STATE_AXES else f"{prefix}.{axis}" for axis in declared.axes)
    return declared._replace(axes=tuple(axes))


def declarations(module: eqx.Module) -> dict[str, Parameter]:
    return {path: declared for path, declared, _ in _fields(module)}


def values_of(module: eqx.Module) -> Values:
    """None for a parameter that has no value yet."""
    return {path: value for path, _, value in _fields(module)}


def replace(module: Module, **changes: Any) -> Module:
    """A copy with some fields changed, unchecked."""
    copy = object.__new__(type(module))
    vars(copy).update((field.name, changes.get(field.name, x)) for field, x in _held(module))
    return copy


def with_values(module: Module, values: Mapping[str, Any], prefix: str = "") -> Module:
    changes = {}
    for field, value in _held(module):
        if field.parameter:
            changes[field.name] = values.get(prefix + field.path, value)
        elif children := _children(module, field, value):
            changed = [with_values(child, values, prefix + own) for own, child in children]
            changes[field.name] = _rebuilt(field, changed)
    return replace(module, **changes)


def centred(module: eqx.Module, values: Values, sign: int = 1) -> Values:
    """Values in the user's units as compiled code takes them: measured from the origins."""
    moved = dict(values)
    if vars(module).get("_origin") is not None:
        moved |= module._shifted(values, sign)  # type: ignore[attr-defined]
    for field, held in _held(module):
        for prefix, child in () if field.parameter else _children(module, field, held):
            own = {p.removeprefix(prefix): x for p, x in moved.items() if p.startswith(prefix)}
            moved |= {prefix + path: x for path, x in centred(child, own, sign).items()}
    return moved


def uncentred(module: eqx.Module, values: Values) -> Values:
    """Back in the user's units. What an origin moves comes back in float64."""
    return centred(module, values, -1)


def bare(module: Module) -> Module:
    """The module as compiled code takes it: centred, in the working precision, with no names."""
    if vars(module).get("_origin") is not None:
        module = with_values(module, module._shifted(values_of(module), 1))  # type: ignore[attr-defined]
    changes: Values = {}
    for field, value in _held(module):
        if field.parameter:
            changes[field.name] = None if value is None else working(value)
        elif children := _children(module, field, value):
            changes[field.name] = _rebuilt(field, [bare(child) for _, child in children])
        elif "host_only" in field.metadata:
            changes[field.name] = None
    return replace(module, **changes)


def working(value: Any) -> Any:
    return np.asarray(value, jax.dtypes.canonicalize_dtype(float))


def require_precision(module: eqx.Module) -> None:
    """Refuse values that the working precision cannot hold, with room to add them up."""
    limits = np.finfo(jax.dtypes.canonicalize_dtype(float))
    for path, (constraint, *_), value in _fields(module):
        if constraint is constraints.simplex or not value.size:
            continue
        matrices = constraint is constraints.positive_definite
        sizes = np.abs(value.diagonal(0, -2, -1) if matrices else value)
        least = limits.tiny / limits.eps if matrices or constraint is constraints.positive else 0
        for size in sizes[(sizes < least) | (sizes > limits.max * limits.eps)][:1]:
            raise ValueError(
                f"{path} holds {size:.3g}, which is too extreme for {limits.dtype}. "
                "Rescale the data, or switch JAX to float64."
            )


def require_ties(module: eqx.Module) -> None:
    for path, declared, value in _fields(module):
        if declared.tied and value is not None and (value != value[(0,) * declared.tied]).any():
            raise ValueError(f"{path} is tied, so give every state the same value.")


def permuted(value: np.ndarray, axes: Sequence[str], order: np.ndarray) -> np.ndarray:
    """`value` with its states reordered. A leading axis of draws has one `order` per draw."""
    lead = order.ndim - 1
    for axis, name in enumerate(axes, lead):
        if name in STATE_AXES:
            shape = [-1 if i in (axis, *range(lead)) else 1 for i in range(value.ndim)]
            shape[axis] = order.shape[-1]
            value = np.take_along_axis(value, order.reshape(shape), axis)
    return value
