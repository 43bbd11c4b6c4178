"""`Schema`: how one of our classes is written to a file, and how it is read back and checked."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from seqppl.storage._others import state_of

Keys = dict[str, Any]
"""An object as a file holds it: its values, by key."""


@dataclass(frozen=True, eq=False)
class Schema:
    """The saved form of a class. The `name` and the keys are the format, and the rest is free.

    `place` is the class's module within the package, followed by ":Class" if that is not `name`.
    `keys` are separated by spaces. Each is read from the attribute of the same name or, if it is
    written as "key=attribute", from that one. An attribute that an object lacks is left out.

    - `extends` is a schema whose keys, defaults, functions and checks come before these.
    - `abstract` marks a base class, which is in a file only as part of a subclass.
    - `derived` lists the keys that no attribute holds. `take(object)` returns them in a dict.
    - `unsaved` lists the attributes that no key holds. `make(keys)` returns them in a dict, except
      for any caches that an object can do without.
    - `defaults` has the value of each key that an older format lacks.
    - `upgrades[n]` turns the keys of format n into those of format n + 1.
    - `without_data(object)` gives a copy that holds no training data.
    - `stacked` lists the keys that hold a model whose parameters have a first axis of draws.

    An object is read past its constructor, so these refuse what the constructor would. The objects
    that it holds have been checked already.

    - `check(object)` raises `ValueError`.
    - `check_unstacked(object)` does too, but does not apply within a `stacked` key.
    - `rebuild(kind, object)` calls the class with the arguments that would give the object again.
    """

    name: str
    place: str
    keys: str = ""
    _: KW_ONLY
    extends: "Schema | None" = None
    abstract: bool = False
    derived: str = ""
    take: Callable[[Any], Keys] | None = None
    unsaved: str = ""
    make: Callable[[Keys], dict[str, Any]] | None = None
    defaults: Keys = field(default_factory=dict)
    upgrades: Mapping[int, Callable[[Keys], Keys]] = field(default_factory=dict)
    without_data: Callable[[Any], Any] | None = None
    stacked: str = ""
    check: Callable[[Any], Any] | None = None
    check_unstacked: Callable[[Any], Any] | None = None
    rebuild: Callable[[Any, Any], Any] | None = None

    @property
    def location(self) -> tuple[str, str]:
        """The class's module and its name there."""
        module, _, name = self.place.partition(":")
        return f"seqppl.{module}", name or self.name

    @property
    def kind(self) -> type:
        """The class, which is imported only when a file holds it."""
        module, name = self.location
        return getattr(import_module(module), name)

    @cached_property
    def lineage(self) -> tuple["Schema", ...]:
        """The schemas that this one extends, from the most general, and then itself."""
        return (*(self.extends.lineage if self.extends else ()), self)

    @cached_property
    def sources(self) -> dict[str, str | None]:
        """The attribute that each key is read from, or None for a derived key."""
        sources = dict(self.extends.sources) if self.extends else {}
        for key, _, attribute in (word.partition("=") for word in self.keys.split()):
            sources[key] = attribute or key
        return sources | dict.fromkeys(self.derived.split())

    @cached_property
    def attributes(self) -> frozenset[str]:
        """Every attribute that the schema accounts for, whether or not it is saved."""
        unsaved = (name for schema in self.lineage for name in schema.unsaved.split())
        return frozenset([*filter(None, self.sources.values()), *unsaved])

    @cached_property
    def all_defaults(self) -> Keys:
        return {key: x for schema in self.lineage for key, x in schema.defaults.items()}

    def functions(self, role: str) -> Iterator[Callable[..., Any]]:
        """The function of this role, such as "take", from each of the lineage that has one."""
        return filter(None, (getattr(schema, role) for schema in self.lineage))

    def to_keys(self, x: Any) -> Keys:
        """Attributes that are not ours, such as a subclass's fields, go by their own names."""
        held = state_of(x)
        keys = {key: held[name] for key, name in self.sources.items() if name in held}
        for take in self.functions("take"):
            keys |= take(x)
        others = {name: value for name, value in held.items() if name not in self.attributes}
        for name in others.keys() & self.sources.keys():
            raise TypeError(
                f"{type(x).__name__} has an attribute {name!r}, but a saved {self.name} uses that "
                "name for something else. Rename the attribute."
            )
        return keys | others

    def to_attributes(self, keys: Keys, version: int) -> dict[str, Any]:
        """The inverse of `to_keys`, for a file of the format `version`."""
        for old in sorted({n for schema in self.lineage for n in schema.upgrades if n >= version}):
            for schema in self.lineage:
                keys = schema.upgrades.get(old, dict)(keys)
        keys = self.all_defaults | keys
        names = {key: self.sources.get(key, key) for key in keys}
        attributes = {name: keys[key] for key, name in names.items() if name is not None}
        for make in self.functions("make"):
            attributes |= make(keys)
        return attributes

    def check_loaded(self, x: Any, stacked: bool) -> None:
        for schema in self.lineage:
            if schema.rebuild:
                schema.rebuild(schema.kind, x)
            if schema.check:
                schema.check(x)
            if schema.check_unstacked and not stacked:
                schema.check_unstacked(x)


def require(condition: Any, fault: str) -> None:
    if not np.all(condition):
        raise ValueError(fault)


def are_indices(indices: Any, size: int) -> bool:
    """Whether all are whole numbers from 0 to `size` - 1."""
    indices = np.asarray(indices)
    whole = indices.dtype.kind in "iu" or not indices.size
    return bool(whole and ((indices >= 0) & (indices < size)).all())


def options_of(x: Any, names: str) -> dict[str, Any]:
    """Keyword arguments that the constructor keeps under the same names, with an underscore."""
    return {name: getattr(x, f"_{name}") for name in names.split()}
