"""The schema of each class of ours that a file may hold, in one file for each area."""

from seqppl.storage._schema import Schema
from seqppl.storage.schemas import (
    _data,
    _decisions,
    _emissions,
    _fits,
    _graphs,
    _learners,
    _models,
    _parameters,
    _prediction,
    _sensors,
    _taggers,
    _windows,
)

_AREAS = (
    *(_data, _parameters, _emissions, _models, _taggers, _fits),
    *(_decisions, _prediction, _sensors, _graphs, _learners, _windows),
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
