"""How the objects in a file of an older format become those of the current one."""

import dataclasses
from typing import Any


def from_format_1(kind: type, attributes: dict[str, Any]) -> dict[str, Any]:
    """A field that a class has gained takes its default, which means what format 1 meant."""
    if not dataclasses.is_dataclass(kind):
        return attributes
    defaults = {
        field.name: field.default
        for field in dataclasses.fields(kind)
        if field.default is not dataclasses.MISSING
    }
    return defaults | attributes
