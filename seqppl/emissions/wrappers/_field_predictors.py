"""A family in which any fields are linear predictors: its distribution and its shapes."""

from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import PyTree

from seqppl.data._sequences import Sequences
from seqppl.emissions import _circular
from seqppl.emissions._family import Family
from seqppl.emissions._fields import first_field
from seqppl.emissions._sort_keys import SortKey, entry_keys, summary_key
from seqppl.emissions._starts import known_sort_key
from seqppl.emissions.wrappers._line import Line
from seqppl.emissions.wrappers._links import Link, link_of
from seqppl.emissions.wrappers._predictor import Predicted, columns_at
from seqppl.parameters._declaration import Parameter, Values, inline, named_parts, static
from seqppl.parameters._overrides import is_overridden, shortcut
from seqppl.parameters._paths import replace, values_of, with_values
from seqppl.runtime._arguments import listing


class FieldInputs(NamedTuple):
    """A step's inputs: each line's columns and its `Shared` floor, and then the family's own."""

    columns: list[Any]
    floors: list[Any]
    own: PyTree


class FieldPredictors(Predicted):
    """The half of `FieldRegression` that reads no data.

    `_names` are the predicted fields, in the family's order, and `_angles` those that are angles.
    """

    _lines: tuple[Line, ...] = named_parts()
    family: Family = inline()
    tied: tuple[str, ...] = static()
    _names: tuple[str, ...] = static()
    _angles: tuple[str, ...] = static()

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in self._names:
            return self._lines[self._names.index(name)]
        return super().__getattr__(name)

    def absent_paths(self) -> tuple[str, ...]:
        return self._names

    @property
    def last_paths(self) -> tuple[str, ...]:  # type: ignore[override]
        """All of them, so that they keep the order of the family's fields."""
        ends = "", ".intercept", ".weight"
        return tuple(name + end for name in values_of(self.family) for end in ends)

    def _each(self) -> list[tuple[str, Line, Link]]:
        links = (
            Link("circular") if name in self._angles else link_of(self.family, name)
            for name in self._names
        )
        return list(zip(self._names, self._lines, links, strict=True))

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        """An intercept has the axes of the field that it predicts."""
        declared, fields = super().declarations(), self.family.declarations()
        for name, line, link in self._each():
            given = line.intercept is not None and line.weight is not None
            for end, more in (("intercept", ()), ("weight", (f"{name}.input",))):
                path = f"{name}.{end}"
                unused: Any = None
                if link.has_reference and given:
                    unused = partial(_of_first_category, getattr(line, end).shape)
                declared[path] = declared[path]._replace(
                    axes=(*fields[name].axes, *more),
                    tied=int(path in self.tied),
                    unused=unused() if unused and data is not None else unused,
                )
        return declared

    def _at(self, inputs: FieldInputs) -> tuple[Family, PyTree]:
        family, first = self.family, first_field(self.family)[0]
        for (name, line, link), x, floor in zip(self._each(), *inputs[:2], strict=True):
            value, rest = link.inverse(line.traced_predictor(link, x, floor and floor.value))
            if name == first:
                family = family.with_prediction(value, rest)
            else:
                family = with_values(family, {name: value})
        return family, inputs.own

    def family_at(self, inputs: Mapping[Hashable, Any] | None = None) -> Family:
        """The family where the named inputs have these values, and the rest are at their means."""
        if inputs is None:
            return self._at_centre()
        known = dict.fromkeys(name for x in self._lines for name in x.design.variables)
        for name in inputs.keys() - known.keys():
            raise ValueError(f"There is no input {name!r}. The inputs are {listing(known)}.")
        fields = {
            name: link.on_host(line.predictor(link, columns_at(line.design, inputs, line.centre)))
            for name, line, link in self._each()
        }
        return with_values(self.family, fields)

    def field_inputs(self) -> dict[str, tuple[Any, Any]]:
        """For each predicted field, its inputs and their columns' mean in a fit's data, if any."""
        return {name: (line.design, line.centre) for name, line, _ in self._each()}

    def field_at(self, name: str, columns: np.ndarray) -> np.ndarray:
        """A predicted field `[n, K, ...]` at each row of its columns `[n, F]`, on the host."""
        _, line, link = self._each()[self._names.index(name)]
        x = np.expand_dims(columns, tuple(range(1, line.weight.ndim)))
        return link.on_host(line.predictor(link, x))

    def scores_per_state(self) -> int:
        given = (x.intercept for x in self._lines if x.intercept is not None)
        return sum(x.size // len(x) for x in given) or 1

    def min_effective_observations(self) -> Any:
        return super().min_effective_observations() + sum(x.weight.shape[-1] for x in self._lines)

    # Shapes.

    def _at_centre(self) -> Family:
        """The family at the means of the columns, where those are known."""
        fields = {name: line.at_centre(link) for name, line, link in self._each()}
        return with_values(self.family, fields)

    def _holding(self, family: Family, states: int) -> Self:
        """With `family`, whose fields give the lines their shapes."""
        fields = values_of(family)
        lines = tuple(line.shaped_as(name, fields[name], states) for name, line, _ in self._each())
        rest = with_values(family, dict.fromkeys(self._names))
        return replace(self, family=rest, _lines=lines, _channels=family.channel_names)

    def num_channels(self) -> int | None:
        return self._at_centre().num_channels()

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        inputs = {f"{name}.input": tuple(line.inputs) for name, line, _ in self._each()}
        return self._at_centre().axis_names() | inputs

    # The order of the states.

    def canonical_form(
        self, values: Values, batch_axes: int, user_given: set[str], fixed: set[str]
    ) -> Values:
        """The intercept of an angle lies within ±π, as the angle itself would."""
        usual = super().canonical_form(values, batch_axes, user_given, fixed)
        for path in (values.keys() - fixed).intersection(f"{x}.intercept" for x in self._angles):
            centre = _circular.mean_direction(values[path], tuple(range(batch_axes)))
            usual[path] = _circular.wrapped(values[path], centre)
        return usual

    def sort_key(self) -> Any:
        return known_sort_key(self._at_centre())

    @shortcut("sort_key")
    def sort_keys(self) -> Iterator[SortKey]:
        """An intercept counts at the columns' means, and stays there as a weight changes."""
        first = first_field(self.family)[0]
        path = f"{first}.intercept" if first in self._names else first
        if is_overridden(self.family, "sort_key"):
            yield from summary_key(self, None)
            return
        if self.channel_symbols():
            yield from summary_key(self, path)
        values = {path: np.asarray(x, float) for path, x in values_of(self).items()}
        values = self._sheared(values, 1)
        for key in entry_keys(with_values(self, values), self.family.first_angle() and path):
            name, _, end = str(key.path).partition(".")
            slopes = (
                partial(_slopes, getattr(self, name), key.entry) if end == "intercept" else None
            )
            assign = partial(self._assigned, values, key.assign)
            yield key._replace(assign=assign, slopes=slopes)

    def _assigned(self, values: Values, put: Any, entries: Any) -> Values:
        return self._sheared(values | put(entries), -1)

    def _sheared(self, values: Values, sign: int) -> Values:
        moved = dict(values)
        for name, line, link in self._each():
            slopes = replace(line, intercept=0, weight=values[f"{name}.weight"])
            effect = slopes.predictor(link, np.array(line.centre or 0))
            moved[f"{name}.intercept"] = values[f"{name}.intercept"] + sign * effect
        return moved


def _of_first_category(shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    mask[:, 0] = True
    return mask


def _slopes(line: Line, entry: tuple[int, ...], data: Sequences) -> np.ndarray:
    weight: Any = np.asarray(line.weight, float)
    return weight[:, *entry] * line.spread(data).sd
