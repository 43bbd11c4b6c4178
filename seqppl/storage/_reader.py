"""Read an object from a tree of JSON values and the arrays that it names."""

import dataclasses
import inspect
from collections.abc import Mapping
from enum import Enum
from typing import Any

import equinox as eqx

from seqppl._archive import Arrays, UnreadableError
from seqppl.runtime._arguments import listing
from seqppl.storage import _others, _tree_checks, _values, schemas

_FORMS = _values.FORMS | schemas.FORMS


class Reader:
    """Builds and checks the objects of one file, from the inside out.

    `own` has the user's classes and functions, by name. `version` is the file's format.
    """

    def __init__(self, arrays: Arrays, own: Mapping[str, Any], version: int) -> None:
        self._arrays, self._own, self._version = arrays, own, version
        self._shared: dict[int, Any] = {}

    def value(self, node: Any, stacked: bool = False) -> Any:
        """`stacked` says that `node` is in a model whose parameters have a first axis of draws."""
        if isinstance(node, list):
            return [self.value(item, stacked) for item in node]
        if not isinstance(node, dict):
            return node
        schema = schemas.BY_NAME.get(node.get("@", ""))
        with_draws = schema.stacked.split() if schema else []
        keys = {
            key: self.value(x, stacked or key in with_draws)
            for key, x in node.items()
            if not key.startswith("@")
        }
        if schema is not None:
            made = _instance(schema.kind, schema.to_attributes(keys, self._version))
            schema.check_loaded(made, stacked)
        elif node.get("@") == "object":
            made = self._foreign_object(self._named(keys.pop("class")), stacked, **keys)
        else:
            made = self._plain_value(node["@"], keys) if "@" in node else keys
        if "@id" in node:
            self._shared[node["@id"]] = made
        return made

    def _plain_value(self, form: str, keys: dict[str, Any]) -> Any:
        match form:
            case "same":
                return self._shared[keys["as"]]
            case "array":
                return self._arrays[keys["name"]]
            case "named":
                return self._named(keys["name"])
        if form not in _FORMS:
            raise UnreadableError(
                f"The file holds a {form!r}, which this seqppl lacks. Install a newer seqppl."
            )
        return _FORMS[form].make(**keys)

    def _foreign_object(
        self,
        kind: type,
        stacked: bool,
        state: Any,
        usual: list[str] | None = None,
        arguments: tuple | None = None,
    ) -> Any:
        """An object of the user's or of another library. Its class may extend one of ours."""
        schema = schemas.inherited_schema(kind)
        if schema is not None and isinstance(state, dict):
            state = schema.to_attributes(state, self._version)
        if usual is not None:
            state = _brought_up_to_date(kind, state, usual)
        made = _instance(kind, state, arguments)
        if schema is not None:
            schema.check_loaded(made, stacked)
        if any(base.__module__.startswith("sklearn.") for base in kind.__mro__):
            _tree_checks.check_estimator(made)
        return made

    def _named(self, name: str) -> Any:
        if (found := self._own.get(name, _others.trusted(name))) is None:
            raise UnreadableError(f"The file needs {name!r}, which the installed library lacks.")
        return found


def _brought_up_to_date(kind: type, state: dict[str, Any], usual: list[str]) -> dict[str, Any]:
    """The fields of an Equinox module whose class may have changed since it was saved.

    It may have gained fields that have defaults, or lost `usual` ones, which were at theirs.
    """
    names = {field.name for field in dataclasses.fields(kind)}
    state = _others.defaults_of(kind) | {
        k: x for k, x in state.items() if k in names or k not in usual
    }
    if odd := names ^ set(state):
        raise UnreadableError(
            f"This {kind.__name__} is not the one that was saved: only one of them has "
            f"{listing(sorted(odd))}. Use the same version of the class."
        )
    return state


def _instance(kind: Any, state: Any, arguments: tuple | None = None) -> Any:
    """An object with the attributes in `state`. Most classes' constructors are not called."""
    if issubclass(kind, Enum):
        return kind(state)
    if issubclass(kind, (*_others.BUILT, tuple)):
        return kind(**state)
    if arguments is not None and inspect.isfunction(kind.__init__):
        raise ValueError(f"{kind.__name__} is not a compiled class, and takes no arguments")
    if kind.__module__.startswith("sklearn."):
        _tree_checks.check_state(kind, arguments, state)
    made: Any = kind.__new__(kind) if arguments is None else kind(*arguments)
    names = set(state) if isinstance(state, dict) else set()
    if issubclass(kind, eqx.Module):
        if names != {field.name for field in dataclasses.fields(kind)}:
            raise ValueError(f"{kind.__name__} does not have the fields {sorted(names)}")
    elif methods := [x for x in names if inspect.isfunction(getattr(kind, x, None))]:
        raise ValueError(f"{methods[0]} is a method of {kind.__name__}")
    if hasattr(kind, "__setstate__") and not issubclass(kind, eqx.Module):
        made.__setstate__(state)
    elif state:
        vars(made).update(state)
    return made
