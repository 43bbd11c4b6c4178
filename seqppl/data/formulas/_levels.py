"""Categorical variables in formulas: `C(x)`, and columns of text."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float

from seqppl.data.formulas._basis import Basis, module_of
from seqppl.runtime._arguments import listing


class Text(NamedTuple):
    """A column of text, as places among its `levels`. A missing one is NaN."""

    codes: Float[Any, " N"]
    levels: tuple[str, ...]

    def recoded(self, values: Any) -> Float[Any, " N"]:
        """Each row's entry of `values`, which has a number for each level."""
        xp = module_of(self.codes)
        places = xp.where(xp.isnan(self.codes), len(self.levels), self.codes).astype(int)
        return xp.asarray(np.append(np.asarray(values, float), np.nan))[places]

    def cells(self) -> np.ndarray:
        """The text itself, with None where it is missing."""
        places = np.nan_to_num(self.codes, nan=len(self.levels)).astype(int)
        return np.array([*self.levels, None], object)[places]


@dataclass(frozen=True)
class Levels(Basis):
    """`C(x, reference, levels)`: a column for each level. `state` has them, the reference first."""

    reference: Any = None
    levels: tuple | None = None

    reads_levels: ClassVar[bool] = True

    def __post_init__(self) -> None:
        given = self.levels
        if given is not None and (not isinstance(given, tuple) or len(set(given)) < len(given)):
            raise ValueError(f"levels must be a list with no repeats, got {given!r:.60}")

    def learn(self, x: Any) -> tuple:
        levels = levels_in(x) if self.levels is None else list(map(level_name, self.levels))
        if len(levels) < 2:
            raise ValueError(f"it needs two levels or more, and has {listing(levels) or 'none'}")
        if self.reference is None:
            return tuple(levels)
        if (first := place_among(levels, level_name(self.reference))) is None:
            raise ValueError(f"the reference is none of the levels, {listing(levels)}")
        return levels.pop(first), *levels

    def labels(self) -> list[str]:
        return list(self.state)

    def columns(self, x: Any) -> Float[Any, "N C"]:
        return indicators(x, self.state)

    def spans_constant(self) -> bool:
        return True

    def refusal(self) -> str:
        return f"is a level that the fit has not seen. It knows {listing(self.state)}"


def levels_in(x: Text | Float[np.ndarray, " n"]) -> list[str]:
    """Those that occur, sorted."""
    if isinstance(x, Text):
        return sorted(x.levels[int(code)] for code in np.unique(x.codes[~np.isnan(x.codes)]))
    return list(map(level_name, np.unique(x).tolist()))


def indicators(x: Text | Float[Any, " N"], levels: tuple[str, ...]) -> Float[Any, "N C"]:
    """A column for each level, and a row of NaN for any other value."""
    if isinstance(x, Text):
        known = {level: i for i, level in enumerate(levels)}
        places = [known[own] if own in known else place_among(levels, own) for own in x.levels]
        x, marks = x.recoded([np.nan if i is None else i for i in places]), np.arange(len(levels))
    else:
        marks = np.array(list(map(as_number, levels)))
    xp = module_of(x)
    found = x[:, None] == xp.asarray(marks)
    return xp.where(found.any(1, keepdims=True), found, np.nan)


def level_name(value: Any) -> str:
    """3.0 is "3", since a column of whole numbers may come as either type."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def place_among(levels: Any, level: str) -> int | None:
    """By its text or else, so that "3.0" finds "3", by its number."""
    if level in levels:
        return levels.index(level)
    return next((i for i, x in enumerate(levels) if as_number(x) == as_number(level)), None)


def as_number(level: str) -> float:
    try:
        return float({"True": "1", "False": "0"}.get(level, level))
    except ValueError:
        return np.nan
