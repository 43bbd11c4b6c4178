"""The schema of each class of ours that a file may hold, in one file for each area."""

from typing import Any

from seqppl._archive import attributes_of
from seqppl.fit.checkpoints import _digest
from seqppl.storage._schema import Schema
from seqppl.storage.schemas import (
    _calibration,
    _data,
    _decisions,
    _emissions,
    _fits,
    _graphs,
    _guarantees,
    _learners,
    _mixtures,
    _models,
    _parameters,
    _prediction,
    _sensors,
    _taggers,
    _windows,
)

_AREAS = (
    *(_data, _parameters, _emissions, _models, _mixtures, _taggers, _fits),
    *(_decisions, _prediction, _sensors, _graphs, _learners, _windows, _guarantees, _calibration),
)
SCHEMAS = list(dict.fromkeys(x for area in _AREAS for own in area.SCHEMAS for x in own.lineage))
BY_NAME = {schema.name: schema for schema in SCHEMAS if not schema.abstract}
FORMS = _data.FORMS | _parameters.FORMS
"""For the classes that hold functions or placed arrays, and are built again from arguments."""

_BY_LOCATION = {schema.location: schema for schema in SCHEMAS}


def own_schema(kind: type) -> Schema | None:
    """The schema of exactly this class, if a file may hold it."""
    schema = _BY_LOCATION.get((kind.__module__, kind.__qualname__))
    return None if schema is None or schema.abstract else schema


def inherited_schema(kind: type) -> Schema | None:
    """The schema of the class, or else that of its nearest base which has one."""
    found = (_BY_LOCATION.get((base.__module__, base.__qualname__)) for base in kind.__mro__)
    return next(filter(None, found), None)


def identity_of(x: Any) -> tuple[str, dict[str, Any]] | None:
    """The name and the keys that a file gives an object, for a checkpoint's digest.

    A key at its default is left out, so that a class may gain one and keep its digest. The result
    is None for an object that has no schema.
    """
    if (schema := inherited_schema(type(x))) is None:
        return None
    if not isinstance(attributes_of(x), dict):
        return None
    name = schema.name if own_schema(type(x)) else type(x).__name__
    if isinstance(x, tuple):
        return name, schema.to_keys(x)
    keys, defaults = schema.to_keys(x).items(), schema.all_defaults
    return name, {key: value for key, value in keys if not _is_default(value, defaults.get(key))}


def _is_default(value: Any, default: Any) -> bool:
    if value is None or value is False:
        return not default
    return type(value) is type(default) and value == default


_digest.use_schemas(identity_of)
