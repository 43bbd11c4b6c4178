"""How the objects in a file of an older format become those of the current one."""

import dataclasses
from typing import Any


def from_format_1(kind: type, attributes: dict[str, Any]) -> dict[str, Any]:
    """A field that a class has gained takes its default, which means what format 1 meant.

    That holds too for the fields that a class of the user's inherits from ours.
    """
    ours = [x for x in kind.__mro__ if x.__module__.startswith("seqppl.")]
    defaults = {
        field.name: field.default
        for base in filter(dataclasses.is_dataclass, reversed(ours))
        for field in dataclasses.fields(base)
        if field.default is not dataclasses.MISSING
    }
    return defaults | attributes
