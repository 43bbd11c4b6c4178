"""Read and write the parameters of nested parts by path, such as "emission.rate"."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np

from seqppl.parameters._declaration import STATE_AXES, Parameter, Values

Module = TypeVar("Module", bound=eqx.Module)


class QuickModule(eqx.Module):
    """An Equinox module whose methods are plain ones.

    Equinox makes each method a pytree when it is looked up, which takes longer than most calls.
    """

    if not TYPE_CHECKING:
        __getattribute__ = object.__getattribute__


class Field(NamedTuple):
    """A dataclass field. A parameter's `path` is its name without any leading underscore."""

    name: str
    path: str
    parameter: Parameter | None
    metadata: Mapping[str, Any]


class Child(NamedTuple):
    """A part within `owner`. Its paths gain `prefix`, and then go through the owner's `path_of`."""

    owner: Any
    part: Any
    prefix: str

    def path(self, own: str) -> str:
        return self.owner.path_of(self.prefix + own)

    def outward(self, values: Mapping[str, Any]) -> Values:
        """From the child's paths to the owner's."""
        return {self.path(own): x for own, x in values.items()}

    def inward(self, values: Mapping[str, Any]) -> Values:
        """Those of the owner's `values` that are the child's, by its own paths."""
        paths = {own: self.path(own) for own in values_of(self.part)}
        return {own: values[path] for own, path in paths.items() if path in values}


@cache
def _declared_fields(kind: type, static: bool) -> tuple[Field, ...]:
    """Every call of a model walks these, so they are read once."""
    return tuple(
        Field(x.name, x.name.lstrip("_"), x.metadata.get("parameter"), dict(x.metadata))
        for x in dataclasses.fields(kind)
        if static or not (x.metadata.get("static") or "compiled_only" in x.metadata)
    )


def fields_of(part: Any, static: bool = True) -> list[tuple[Field, Any]]:
    """Static fields and structures hold no parameters or parts, so most walks leave them out."""
    held = vars(part)
    return [
        (field, held[field.name] if field.name in held else getattr(part, field.name))
        for field in _declared_fields(part.__class__, static)
    ]


def children_in(part: Any, field: Field, value: Any) -> list[Child]:
    """The parts that one field holds."""
    if "parts" in field.metadata:
        return [Child(part, x, f"{name}.") for name, x in zip(part._names, value, strict=True)]
    if value is None or field.parameter or field.metadata.get("static"):
        return []
    if _is_part(value):
        return [Child(part, value, "" if "inline" in field.metadata else f"{field.path}.")]
    found = jax.tree.leaves_with_path(value, is_leaf=_is_part)  # Of a list, a tuple or a dict.
    return [
        Child(part, x, f"{field.path}.{jax.tree_util.keystr(key, simple=True, separator='.')}.")
        for key, x in found
        if _is_part(x)
    ]


def _is_part(value: Any) -> bool:
    return hasattr(type(value), "path_of")


def children_of(part: Any) -> list[Child]:
    holders = [pair for pair in fields_of(part, static=False) if not pair[0].parameter]
    return [child for field, value in holders for child in children_in(part, field, value)]


def values_of(part: Any) -> Values:
    """None for a parameter that has no value yet."""
    values = {}
    for field, value in fields_of(part, static=False):
        if field.parameter:
            values[field.path] = value
        else:
            for child in children_in(part, field, value):
                values |= child.outward(values_of(child.part))
    return as_listed(part, values)


def as_listed(part: Any, by_path: Values) -> Values:
    """Without the part's absent paths, and in its order. `by_path` is changed in place."""
    for path in part.absent_paths():
        by_path.pop(path, None)
    for path in part.last_paths:
        if path in by_path:
            by_path[path] = by_path.pop(path)
    return by_path


def replace(module: Module, **changes: Any) -> Module:
    """A copy with some fields changed, unchecked."""
    copy = object.__new__(type(module))
    vars(copy).update({field.name: changes.get(field.name, x) for field, x in fields_of(module)})
    return copy


def with_children(part: Module, change: Callable[[Child], Any], **changes: Any) -> Module:
    """A copy in which each part that it holds is changed, and any other fields too."""
    for field, value in fields_of(part, static=False):
        if not field.parameter and (children := children_in(part, field, value)):
            changes[field.name] = _holding(value, map(change, children))
    return replace(part, **changes)


def _holding(value: Any, parts: Iterator[Any]) -> Any:
    """A field's value with these in place of its parts, in order."""
    if _is_part(value):
        return next(parts)
    return jax.tree.map(lambda x: next(parts) if _is_part(x) else x, value, is_leaf=_is_part)


def with_values(part: Module, values: Mapping[str, Any]) -> Module:
    """A copy with some parameters replaced, unchecked. Paths that it lacks are ignored."""

    def changed(own: Module, path: Callable[[str], str]) -> Module:
        changes = {
            field.name: values.get(path(field.path), value)
            for field, value in fields_of(own, static=False)
            if field.parameter
        }
        return with_children(
            own, lambda child: changed(child.part, lambda x: path(child.path(x))), **changes
        )

    return changed(part, str)


def prefixed(prefix: str, values: Mapping[str, Any]) -> Values:
    return {f"{prefix}.{name}": value for name, value in values.items()}


def under(prefix: str, paths: Any) -> Any:
    """The paths that begin with `prefix`, without it: of a mapping or of a set."""
    own = {path.removeprefix(f"{prefix}."): path for path in paths if path.startswith(f"{prefix}.")}
    return (
        {name: paths[path] for name, path in own.items()} if isinstance(paths, dict) else set(own)
    )


def permuted(value: np.ndarray, axes: Sequence[str], order: np.ndarray) -> np.ndarray:
    """`value` with its states reordered. A leading axis of draws has one `order` per draw."""
    lead = order.ndim - 1
    for axis, name in enumerate(axes, lead):
        if name in STATE_AXES and not lead:
            value = np.take(value, order, axis)
        elif name in STATE_AXES:
            shape = [-1 if i in (axis, *range(lead)) else 1 for i in range(value.ndim)]
            shape[axis] = order.shape[-1]
            value = np.take_along_axis(value, order.reshape(shape), axis)
    return value
