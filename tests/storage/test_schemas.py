"""The schemas account for every attribute, and keep files and digests apart from their names."""

import ast
import dataclasses
import inspect
import textwrap
from functools import cache

import equinox as eqx
import pytest

import seqppl as sp
from seqppl.fit.checkpoints._digest import digest
from seqppl.parameters._part import Part
from seqppl.storage import schemas
from seqppl.storage._schema import Schema
from tests.storage.test_format import HERE, opened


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


def test_every_part_of_ours_has_a_schema():
    def descendants(kind):
        return {kind}.union(*map(descendants, kind.__subclasses__()))

    ours = [x for x in descendants(Part) if x.__module__.startswith("seqppl.")]
    for kind in ours:
        assert schemas.own_schema(kind) or set(ours) & set(kind.__subclasses__())


class Point:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def test_keys_outlive_the_attributes_that_they_came_from():
    base = Schema("Base", "", "name=label", unsaved="cache", defaults={"name": "none"})
    schema = Schema(
        "Point",
        "",
        extends=base,
        derived="x y",
        take=lambda point: dict(zip("xy", point.place, strict=True)),
        unsaved="place",
        make=lambda keys: {"place": (keys["x"], keys["y"])},
        upgrades={1: lambda keys: {"x": keys["row"], "y": 0}, 2: lambda keys: keys | {"y": 7}},
    )
    keys = schema.to_keys(Point(label="a", place=(1, 2), cache=[], colour="red"))
    assert keys == {"name": "a", "x": 1, "y": 2, "colour": "red"}
    assert schema.to_attributes(keys, 3) == {"label": "a", "place": (1, 2), "colour": "red"}
    assert schema.to_attributes({"row": 5}, 1) == {"label": "none", "place": (5, 7)}
    with pytest.raises(TypeError, match=r"attribute 'x'.*Rename"):
        schema.to_keys(Point(place=(1, 2), x=3))


DIGESTS = {
    "gaussian_tied": "112a99c7",
    "categorical": "ca0e50ee",
    "beta": "678d4749",
    "inflated_gamma": "0cc8af50",
    "mixture_full_tied": "39b1ebb9",
    "softmax": "e0f45836",
    "autoregression": "4b2c028b",
    "per_column": "87e10f0d",
    "blank": "0e656406",
    "hsmm": "eafabc9e",
    "memm": "ada65ebc",
    "far tagger": "69741b36",
}
"""How the digests of the models in format 2's fixture began, in the release that wrote it."""


def test_a_model_keeps_the_digest_that_its_checkpoints_know_it_by():
    objects, _ = opened(HERE / "format2.seqppl")
    models = objects | objects["families"]
    assert {name: digest(models[name])[:8] for name in DIGESTS} == DIGESTS


class Scaled(sp.losses.Blend):
    def __init__(self, whole, factor):
        super().__init__(whole)
        self.factor = factor


def test_a_subclass_of_ours_is_checked_as_ours_is(tmp_path):
    sp.save(loss := Scaled(0.5, 3), path := tmp_path / "file")
    assert vars(sp.load(path, classes=[Scaled])) == vars(loss)
    loss._whole = 2
    with pytest.raises(ValueError, match="from 0 to 1"):
        sp.save(loss, path)
