"""The values at which a part's inputs are held, so that its transitions are constant."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from seqppl.data._choice import JoinedDesign
from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.data.formulas._formula import FormulaDesign
from seqppl.data.formulas._levels import level_name, place_among
from seqppl.runtime._arguments import listing

Setting = Mapping[Hashable, Any]
"""A value for some of the inputs, by name. That of a categorical input is a level."""


def checked_setting(setting: Any) -> Setting:
    if not isinstance(setting, Mapping | None):
        raise TypeError(f"inputs must be a dict from names to values, got {setting!r:.60}.")
    return setting or {}


def typical_values(designs: Iterable[Design]) -> dict[Hashable, Any]:
    """The variables of any formulas, each at its mean or its commonest level in the fitted data."""
    found: dict[Hashable, Any] = {}
    for design in designs:
        if isinstance(design, JoinedDesign):
            found |= typical_values(design.parts)
        for name, x in design.typical if isinstance(design, FormulaDesign) else ():
            levels = [] if isinstance(x, str) else design.levels(name)
            found[name] = levels[place_among(levels, level_name(x)) or 0] if levels else x
    return found


def input_row(part: Any, setting: Setting, data: Sequences | None) -> Float[np.ndarray, " F"]:
    """The columns that a part reads: from `setting`, its centre, or the data's means."""
    design, names, held = part.input_design, part.input_names, part.input_centre
    if not held and data is not None:
        design = design.resolved(data)
        names = list(design.names)
        held = dict(zip(names, design.known_rows(data).mean(0), strict=True))
    names = names or list(setting)
    if isinstance(design, FormulaDesign | JoinedDesign):
        rest = np.array(list(held.values()), float) if held else None
        return design.columns_at(typical_values([design]) | dict(setting), rest)[0]
    row = np.array([held.get(name, np.nan) for name in names], float)
    for name, value in setting.items():
        if not (levels := design.levels(name)):
            row[place_of(names, name)] = number(name, value)
        elif str(value) in levels:
            places = [names.index(f"{name}:{level}") for level in levels[1:]]
            row[places] = [level == str(value) for level in levels[1:]]
        else:
            raise ValueError(f"The levels of {name!r} are {listing(levels)}, got {value!r}.")
    if not names or np.isnan(row).any():
        missing = listing(x for x, value in zip(names, row, strict=True) if np.isnan(value))
        raise ValueError(f"Give inputs= a value for {missing or 'each input'}, to hold it at.")
    return row


def reads(part: Any, name: Hashable) -> bool:
    """Whether the part is known to read the input."""
    if not part.reads_inputs:
        return False
    if isinstance(design := part.input_design, FormulaDesign | JoinedDesign):
        return name in design.variables
    return bool(name in part.input_names or design.levels(name))


def shared_out(groups: Sequence[Sequence[Any]], setting: Setting) -> list[Setting]:
    """For each group of parts, the inputs that it reads.

    A part that was told to read every input, and has seen no data, gets them all.
    """
    driven = [part for group in groups for part in group if part.reads_inputs]
    if setting and not driven:
        raise ValueError("No input drives this model's transitions. Leave inputs out.")

    def takes(parts: Sequence[Any], name: Hashable) -> bool:
        return any(reads(x, name) or (x.reads_inputs and not _known(x)) for x in parts)

    for name in (name for name in setting if not takes(driven, name)):
        raise not_driving(name, list(dict.fromkeys(x for part in driven for x in _known(part))))
    return [{name: x for name, x in setting.items() if takes(group, name)} for group in groups]


def _known(part: Any) -> Sequence[Hashable]:
    return part.input_design.variables or part.input_names


def not_driving(name: Hashable, names: list[Hashable]) -> ValueError:
    return ValueError(f"{name!r} does not drive the transitions. These do: {listing(names)}.")


def place_of(names: list[Hashable], name: Hashable) -> int:
    if name not in names:
        raise not_driving(name, names)
    return names.index(name)


def number(name: Hashable, value: Any) -> float:
    if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf" or np.isinf(value):
        raise ValueError(f"The input {name!r} must be held at a finite number, got {value!r}.")
    return float(value)
