"""Write an object as a tree of JSON values, and the arrays that it names."""

import copyreg
import math
import re
from enum import Enum
from typing import Any

import equinox as eqx
import numpy as np

from seqppl._archive import Arrays, is_named
from seqppl.data._by_sequence import BySequence
from seqppl.storage import _others, _values, schemas
from seqppl.storage._schema import Schema

_ADVICE = "For a result, save its to_frame(), or the model that gave it."


class Writer:
    """Turns objects into nodes, and gathers their `arrays` and the user's `own` classes by name.

    The arrays in `parameters` go by their paths, and all others by a number. Without `data`,
    a fit leaves out the data that it was fitted to, wherever it lies in the object.
    """

    def __init__(self, parameters: Arrays, data: bool) -> None:
        self._data = data
        self.arrays: dict[str, np.ndarray] = {}
        self.own: dict[str, Any] = {}
        # A path may hold the name of a column, which need not suit a file.
        self._paths = {id(x): p for p, x in parameters.items() if re.fullmatch(r"[\w. -]+", p)}
        self._seen: dict[int, tuple[Any, dict[str, Any] | None, int]] = {}

    def node(self, x: Any) -> Any:
        """The JSON value for `x`. An object that is met again refers to its first node."""
        kind = type(x)
        if x is None or kind in (bool, int, str) or (kind is float and math.isfinite(x)):
            return x
        if kind in (list, BySequence):
            return [self.node(item) for item in x]
        if kind is dict and all(type(key) is str and not key.startswith("@") for key in x):
            return self._fields(x)
        if kind is tuple:
            return self._described(x)
        if id(x) in self._seen:
            _, first, number = self._seen[id(x)]
            if first is None:
                raise TypeError(f"A {kind.__name__} that holds itself cannot be saved.")
            first["@id"] = number
            return {"@": "same", "as": number}
        number = len(self._seen)
        self._seen[id(x)] = x, None, number  # It is kept, so that no other takes its id.
        self._seen[id(x)] = x, (described := self._described(x)), number
        return described

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.node(value) for name, value in fields.items()}

    def _described(self, x: Any) -> dict[str, Any]:
        """A node whose key "@" names its form."""
        kind = type(x)
        if isinstance(x, np.ndarray) and not x.dtype.hasobject and not np.ma.isMaskedArray(x):
            if x.dtype.kind == "V" and not x.dtype.names:
                raise TypeError(f"An array of {x.dtype} cannot be saved. Convert it to float32.")
            self.arrays[name := self._paths.get(id(x), f"arrays/{len(self.arrays)}")] = x
            return {"@": "array", "name": name}
        schema = schemas.inherited_schema(kind)
        if schema is not None and not self._data:
            for without_data in schema.functions("without_data"):
                x = without_data(x)
        if own := schemas.own_schema(kind):
            return {"@": own.name} | self._fields(own.to_keys(x))
        for name, form in (_values.FORMS | schemas.FORMS).items():
            if isinstance(x, form.kinds) and not (name == "tuple" and kind is not tuple):
                return {"@": name} | self._fields(form.take(x))
        if kind.__module__.startswith(("polars.", "pyarrow.")):
            raise TypeError("Of frames and columns, only pandas' can be saved. Use to_pandas().")
        if kind.__module__.startswith("seqppl."):
            if isinstance(x, dict):
                return self._described(dict(x))
            raise TypeError(f"A {kind.__name__} cannot be saved. {_ADVICE}")
        if _others.trusted_name(x) or is_named(x):
            return {"@": "named", "name": self._name(x)}
        return {"@": "object", "class": self._name(kind)} | self._fields(_contents(x, schema))

    def _name(self, thing: Any) -> str:
        """The name of a class or a function. One that is not trusted is noted as the user's own."""
        if name := _others.trusted_name(thing):
            return name
        if str(getattr(thing, "__module__", "")).startswith("equinox."):
            raise TypeError(
                f"A layer that holds Equinox's private {thing.__name__!r} cannot be saved."
            )
        if self.own.setdefault(thing.__name__, thing) is not thing:
            raise TypeError(
                f"Two different classes or functions are named {thing.__name__!r}, so load could "
                "not tell them apart. Give each a name of its own."
            )
        return thing.__name__


def _state(x: Any, schema: Schema | None) -> Any:
    """`schema` is for the attributes that a user's class inherits from one of ours."""
    state = _others.state_of(x)
    return schema.to_keys(x) if schema is not None and isinstance(state, dict) else state


def _contents(x: Any, schema: Schema | None) -> dict[str, Any]:
    """The fields of an "object" node. A compiled class says what it holds by `__reduce_ex__`."""
    kind = type(x)
    if isinstance(x, Enum):
        return {"state": x.value}
    if isinstance(x, eqx.Module):
        state, defaults = _state(x, schema), _others.defaults_of(kind).items()
        usual = [
            k for k, v in defaults if k in state and type(state[k]) is type(v) and state[k] == v
        ]
        return {"state": state, "usual": usual}
    if isinstance(x, _others.BUILT) or hasattr(x, "_asdict"):
        return {"state": _state(x, schema)}
    try:
        make, arguments, *rest = x.__reduce_ex__(2)
    except TypeError:
        make, arguments, rest = None, (), []
    plain = len(arguments) == 1 and arguments[0] is kind and not any(rest[1:])
    if plain and make is copyreg.__newobj__ and hasattr(x, "__dict__"):  # type: ignore[attr-defined]
        return {"state": _state(x, schema)}
    if str(_others.trusted_name(kind)).startswith("sklearn.") and (plain or make is kind):
        return {"state": rest[0] if rest else None} | ({} if plain else {"arguments": arguments})
    raise TypeError(
        f"A {kind.__module__}.{kind.__name__} cannot be saved, as it holds more than attributes "
        "that are numbers, text, arrays and such objects."
    )
