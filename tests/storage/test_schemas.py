"""The schemas account for every attribute, and keep files and digests apart from their names."""

import ast
import dataclasses
import inspect
import textwrap
from functools import cache

import equinox as eqx
import pytest

from seqppl.storage import schemas


@cache
def assigned_in(kind):
    """The attributes that the class's own methods set on `self`."""
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind))))
    stored = [x for x in nodes if isinstance(x, ast.Attribute) and isinstance(x.ctx, ast.Store)]
    return {x.attr for x in stored if getattr(x.value, "id", None) == "self"}


@pytest.mark.parametrize("schema", schemas.SCHEMAS, ids=lambda schema: schema.name)
def test_a_schema_accounts_for_every_attribute_of_its_class(schema):
    kind = schema.kind
    assert (kind.__module__, kind.__qualname__) == schema.location
    fields = [x.name for x in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    names = {*fields, *getattr(kind, "_fields", ())}
    if issubclass(kind, eqx.Module | tuple):
        assert names == schema.attributes
    else:
        ours = [x for x in kind.__mro__ if x.__module__.startswith("seqppl.")]
        assert names.union(*map(assigned_in, ours)) <= schema.attributes
