"""The inputs as the user knows them: one that moves, those that follow it, and those held."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from seqppl.checks.implied._relations import Relations
from seqppl.checks.implied._settings import Setting, checked_setting, number, typical_values
from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.runtime._arguments import listing, plain, warn

_POINTS = 60
_MIXED = "its mix of levels"


class Reader(NamedTuple):
    """The inputs of one part. `centre` has its columns' usual values, if it knows any."""

    design: Design
    centre: Sequence[float] | None


class Scenario(NamedTuple):
    """`values` are those of the inputs that were set or follow: one value each, or one a point.

    `held` has every input that does not change, and `followers` those that were worked out.
    """

    values: dict[Hashable, np.ndarray]
    held: dict[Hashable, Any]
    followers: list[Hashable]

    def settings(self) -> list[Setting]:
        """One for each point."""
        columns = np.broadcast_arrays(np.zeros(1), *self.values.values())
        rows = zip(*columns, strict=True)
        return [dict(zip(self.values, map(plain, row[1:]), strict=True)) for row in rows]

    def held_in_words(self) -> str:
        return ", ".join(
            f"{name} = {x:.5g}" if isinstance(x, float) else f"{name} = {x}"
            for name, x in self.held.items()
        )


class Variables:
    """The inputs of some `readers`, and how they go together in `data`, if there is any."""

    def __init__(self, readers: Sequence[Reader], data: Sequences | None) -> None:
        self._data = data
        self._table: dict[Hashable, np.ndarray] = {}
        self._usual: dict[Hashable, Any] = {}
        if data is not None:
            readers = [x._replace(design=x.design.resolved(data)) for x in readers]
        self._designs = [x.design for x in readers]
        for design, centre in readers:
            own = {} if data is None or not data.layout.size else design.variables_in(data)
            self._table |= own
            self._usual = _at_centre(design, centre, own) | self._usual
        self._typical = typical_values(self._designs)
        self._usual |= self._typical

    def reads(self, name: Hashable) -> bool:
        return any(name in design.variables for design in self._designs)

    def is_factor(self, name: Hashable) -> bool:
        return bool(self._levels(name)) or len(np.unique(self.known_values(name))) == 2

    def column(self, name: Hashable) -> np.ndarray:
        """An input in every row of the data, whether or not it is read."""
        assert self._data is not None
        if name in self._table:
            return self._table[name]
        try:
            return Design((name,)).variables_in(self._data)[name]
        except (ValueError, KeyError):
            raise self.not_driving(name) from None

    def known_values(self, name: Hashable) -> np.ndarray:
        return self.column(name)[self.known_rows([name])]

    def known_rows(self, names: Sequence[Hashable]) -> Bool[np.ndarray, " N"]:
        """Those that lack none of these inputs."""
        assert self._data is not None
        known, wanted = np.ones(self._data.layout.size, bool), set(map(str, names))
        for missing in (x for x in self._data.missing_inputs() if str(x.name) in wanted):
            known[missing.rows] = False
        if not known.any():
            raise ValueError(f"No row of the data has a value for each of {listing(names)}.")
        return known

    def grid(self, name: Hashable, values: Any) -> np.ndarray:
        """The `values` that were asked for, or else the input's levels or its range."""
        if values is not None:
            if np.ndim(values) != 1 or not len(values):
                raise ValueError(f"values must list some values of {name!r}, got {values!r:.60}.")
            if self._levels(name):
                return np.array(list(values), object)
            return np.array([number(name, x) for x in values])
        if levels := self._levels(name):
            return np.array(levels, object)
        if (x := self.known_values(name)).dtype == object:
            raise self.not_driving(name)
        return np.unique(x) if self.is_factor(name) else np.linspace(x.min(), x.max(), _POINTS)

    def scenario(self, inputs: Any, name: Hashable = None, grid: Any = None) -> Scenario:
        """With `inputs` as they are given, and any input `name` at each value of `grid`."""
        fixed = {x: self._checked(x, value) for x, value in checked_setting(inputs).items()}
        moving = {} if grid is None else {name: grid}
        if moving.keys() & fixed.keys():
            raise ValueError(f"{name!r} runs along the curve, so inputs= cannot hold it too.")
        values, followers = self._completed(fixed | moving, moving)
        if moving and not self.reads(name) and not any(values[x].ndim for x in followers):
            raise self.not_driving(name)
        held = self._usual | {x: value.item() for x, value in values.items() if not value.ndim}
        held = {x: value for x, value in held.items() if x not in values or not values[x].ndim}
        # An input that is not read has done its work. Without followers, the caller refuses it.
        spent = [x for x in fixed | moving if followers and not self.reads(x) and self._has(x)]
        values = self._typical | {x: value for x, value in values.items() if x not in spent}
        return Scenario({x: np.asarray(value) for x, value in values.items()}, held, followers)

    def _completed(self, given: dict, moving: dict) -> tuple[dict, list[Hashable]]:
        if not given:
            return given, []
        if self._data is None or not self._data.layout.size:
            self._warn_of_namesakes(given)
            return given, []
        table = self._table | {x: self.column(x) for x in given if self._has(x)}
        table = {x: column for x, column in table.items() if column.dtype != object}
        if len(table) < 2 or table.keys().isdisjoint(given):
            return given, []
        rows = self.known_rows(list(table))
        relations = Relations({x: column[rows] for x, column in table.items()})
        numbers = {x: given[x].astype(float) for x in given if x in table}
        usual = {x: column[rows].mean() for x, column in table.items()}
        usual |= {x: value for x, value in self._usual.items() if isinstance(value, float)}
        known, followers = relations.completed(numbers, usual)
        relations.require_free(known)
        if (alone := {x: numbers[x] for x in moving if x in numbers}) and len(numbers) > 1:
            free, tied = relations.completed(alone, usual, strict=False)
            for x in (x for x in tied if x in numbers and free[x].ndim):
                warn(f"{x!r} follows from {listing(alone)} in the data, but is held still here.")
        return known | given, followers

    def _warn_of_namesakes(self, given: dict) -> None:
        """Without the data, only their names can show that columns belong together."""
        for name in (x for x in given if isinstance(x, str) and len(x) > 2):
            if others := [x for x in self._usual if x not in given and str(x).startswith(name)]:
                warn(
                    f"{listing(others)} stays at its centre while {name!r} is set. If it follows "
                    "from that, give it a value too, or give data= so that it can be worked out."
                )

    def _has(self, name: Hashable) -> bool:
        try:
            return self._data is not None and self.column(name) is not None
        except ValueError:
            return False

    def _checked(self, name: Hashable, value: Any) -> np.ndarray:
        if self._levels(name) or (isinstance(value, str) and not self.reads(name)):
            if np.ndim(value):
                raise ValueError(
                    f"The input {name!r} must be held at one level, got {value!r:.60}."
                )
            return np.array(value, object)
        return np.array(number(name, value))

    def _levels(self, name: Hashable) -> list[str]:
        return next(filter(None, (design.levels(name) for design in self._designs)), [])

    def not_driving(self, name: Hashable) -> ValueError:
        names = dict.fromkeys(x for design in self._designs for x in design.variables)
        return ValueError(f"{name!r} does not drive this quantity. These do: {listing(names)}.")


def _at_centre(
    design: Design,
    centre: Sequence[float] | None,
    table: Mapping[Hashable, Float[np.ndarray, " N"]],
) -> dict[Hashable, Any]:
    """What each plain input is held at by default."""
    found: dict[Hashable, Any] = {}
    for name, variables, columns, _ in design.terms:
        if variables != (name,):
            continue
        if design.levels(name):
            mixed = centre is None or np.take(centre, columns).any()
            found[name] = _MIXED if mixed else design.levels(name)[0]
        elif centre is not None:
            found[name] = float(centre[columns[0]])
        elif name in table:
            found[name] = float(table[name].mean())
    return found
