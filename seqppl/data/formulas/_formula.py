"""`FormulaDesign`: the columns of a formula, with the same knots and levels for any data."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from jaxtyping import Float

from seqppl.data._design import Design, Term, inputs_of
from seqppl.data._sample import combined
from seqppl.data._sequences import Sequences
from seqppl.data.formulas import _variables
from seqppl.data.formulas._basis import Basis, module_of
from seqppl.data.formulas._expressions import (
    Call,
    Variable,
    argument_of,
    calls_in,
    evaluated,
    variables_of,
)
from seqppl.data.formulas._levels import Levels, Text
from seqppl.data.formulas._parsing import Factor, parsed
from seqppl.data.formulas._terms import Plan, block_columns, planned
from seqppl.data.formulas._variables import Values, numbers_of
from seqppl.runtime._arguments import within_memory


@dataclass(frozen=True)
class FormulaDesign(Design):
    """`chosen` is the formula's text. The rest is set once it has met data, in plain tuples.

    `states` has the text of each call, such as "bs(x, df=4)", with what its basis learned.
    `typical` has each variable with its mean or, if it is categorical, its commonest value.
    """

    chosen: str
    states: tuple[tuple[str, tuple], ...] | None = None
    typical: tuple[tuple[str, float | str], ...] = ()

    def argument(self) -> str:
        return self.chosen

    @property
    def variables(self) -> tuple[str, ...]:
        return parsed(self.chosen).variables

    @property
    def terms(self) -> tuple[Term, ...]:
        return () if self.states is None else _plan(self).terms

    def bases(self) -> dict[str, Basis]:
        """The learned basis of each call and each variable of text, by the way it is written."""
        return _bases(self)

    def levels(self, column: Hashable) -> list[str]:
        """Numbers have levels too, if the formula makes them a factor."""
        if self.states is None:
            return []
        calls = (x for x in self._calls() if x.argument == Variable(str(column)))
        return next((_bases(self)[x.text].labels() for x in calls if x.basis.reads_levels), [])

    def picked(self, cells: Mapping[Any, Any]) -> dict[Hashable, Any]:
        return self._of_variables().picked(cells)

    def resolved(self, data: Sequences) -> Design:
        if self.names is not None:
            return self
        return data.cached(("design", self), lambda: self._learned_from(data))

    def variables_in(self, data: Sequences) -> dict[Hashable, np.ndarray]:
        values = self._values(data).items()
        return {name: x.cells() if isinstance(x, Text) else x for name, x in values}

    def columns_at(self, values: Mapping[Any, Any], rest: Any = None) -> Float[np.ndarray, "n F"]:
        given = {str(name): x for name, x in values.items() if str(name) in self.variables}
        cells = dict(self.typical) | given
        for name in (x for x in self.variables if x not in cells):
            raise ValueError(f"Give a value for {name!r}, which {self.chosen!r} reads.")
        numeric = {name: not isinstance(x, str) for name, x in self.typical}
        found = _variables.from_cells(cells, numeric)
        design = self._without_data(found)
        matrix = design._checked_columns(found, lambda row: "")
        for term in design.terms if rest is not None else ():
            if given.keys().isdisjoint(term.variables):
                matrix[:, term.columns] = np.asarray(rest)[term.columns]
        return matrix

    def traced_columns(
        self, given: tuple[Hashable, ...], table: Float[Any, "T G"], ordered: bool
    ) -> Float[Any, "T F"]:
        found = self._of_variables().names_in_order(given, ordered)
        values = _variables.from_table(self.variables, found, table)
        return self._without_data(values)._columns(values)

    def require_sound(self) -> None:
        """Refuse what no formula and no data could have given, as a doctored file may hold."""
        if not isinstance(self.chosen, str) or not self.variables:
            raise ValueError("A formula must be text that names a column")
        if not _is_plain((self.states or (), self.typical)):
            raise ValueError("A formula keeps nothing but text and finite numbers")
        if self.states is None:
            return
        found = self._columns(_variables.from_cells(dict(self.typical), {}))
        if _plan(self).names != self.names or found.shape != (1, len(self.names)):
            raise ValueError(f"The columns are not those of the formula {self.chosen!r:.80}")

    # Learning.

    def _learned_from(self, data: Sequences) -> "FormulaDesign":
        values, inputs, bases = self._values(data), inputs_of(data), dict[str, Basis]()
        for missing in self._of_variables().lacking(data):  # Stand-ins must not move the knots.
            if str(missing.name) in values and len(missing.rows) < data.layout.size:
                numbers_of(values[str(missing.name)])[missing.rows] = np.nan
        calls = (x for term in parsed(self.chosen).terms for x in _calls_of(term))
        factors = {name for x in calls if x.basis.reads_levels for name in variables_of(x)}
        typical = tuple((k, _variables.typical_value(x, k in factors)) for k, x in values.items())
        design = replace(self, positions=inputs.names[: inputs.width], typical=typical)

        def argument(call: Call, values: Values) -> Any:
            x = argument_of(call, values, bases)
            return x if isinstance(x, Text) else x[np.isfinite(x)]

        def every_level(call: Call) -> Float[np.ndarray, " n"]:
            """A sample of chunks has each level of text, but may miss a rare number."""
            return combined(
                data, lambda x: np.unique(argument(call, design._values(x))), np.union1d
            )

        for call in design._calls():
            with _blaming(self, call.text):
                x = argument(call, values)
                if call.basis.reads_levels and not isinstance(x, Text):
                    x = every_level(call)
                bases[call.text] = replace(call.basis, state=call.basis.learn(x))
        return design._with_states(bases)

    def _without_data(self, values: Values) -> "FormulaDesign":
        """For values that are traced, or too few to learn from."""
        if self.states is not None:
            return self
        typical = tuple((name, "" if isinstance(x, Text) else 0.0) for name, x in values.items())
        design, bases = replace(self, typical=typical), {}
        for call in design._calls():
            try:
                bases[call.text] = replace(call.basis, state=call.basis.learn(np.zeros(0)))
            except ValueError:
                raise ValueError(
                    f"{call.text} takes its knots, centre or levels from data, which this model "
                    "has not met. Fit it, or call model.matched_to(data) with Sequences, first."
                ) from None
        return design._with_states(bases)

    def _with_states(self, bases: Mapping[str, Basis]) -> "FormulaDesign":
        design = replace(self, states=tuple((text, x.state) for text, x in bases.items()))
        with _blaming(self):
            return replace(design, names=_plan(design).names)

    def _factors(self) -> list[tuple[Factor, ...]]:
        """Those of each term. A variable of text that stands alone is read as `C` reads it."""
        text = {name for name, x in self.typical if isinstance(x, str)}

        def coded(factor: Factor) -> Factor:
            if isinstance(factor.expression, Variable) and factor.expression.name in text:
                return Factor(factor.text, Call(factor.text, Levels(), factor.expression))
            return factor

        return [tuple(map(coded, term)) for term in parsed(self.chosen).terms]

    def _calls(self) -> list[Call]:
        calls = (call for term in self._factors() for call in _calls_of(term))
        return list({call.text: call for call in calls}.values())

    # Reading.

    def _of_variables(self) -> Design:
        """The plain choice of its variables, which knows how to find them by name or position."""
        text = tuple(f"{name}:" for name, x in self.typical if isinstance(x, str))
        return Design(self.variables, self.variables, text, self.positions)

    def _values(self, data: Sequences) -> Values:
        found = self._of_variables().names_of((inputs := inputs_of(data)).names)
        values = _variables.from_inputs(self.variables, found, inputs)
        for name, usual in self.typical:  # Levels such as 1 and 2 may come back as numbers.
            if isinstance(usual, str) and not isinstance(values[name], Text):
                values |= _variables.from_cells({name: values[name]}, {name: False})
        return values

    def _read(self, data: Sequences) -> Float[np.ndarray, "N F"]:
        count = len(self.names or ())
        within_memory(f"A formula of {count:,} columns", 4 * count * data.layout.size)
        values, lacking = self._values(data), self.lacking(data)
        stand_ins = np.hstack([x.rows for x in lacking]) if lacking else None
        return self._checked_columns(values, lambda row: f" at {data.locate(row)}", stand_ins)

    def _evaluated(self, expression: Any, values: Values) -> Any:
        return evaluated(expression, values, _bases(self))

    def _columns(self, values: Values) -> Float[Any, "N F"]:
        @cache
        def of_factor(factor: Factor) -> Any:
            with _blaming(self, factor.text):
                if isinstance(found := self._evaluated(factor.expression, values), Text):
                    raise ValueError("it was fitted to numbers, and is now text")
            return found

        with np.errstate(all="ignore"):
            blocks = [block_columns(block, of_factor) for block in _plan(self).blocks]
        return module_of(*blocks).hstack(blocks)

    def _checked_columns(
        self, values: Values, locate: Any, stand_ins: Any = None
    ) -> Float[np.ndarray, "N F"]:
        """A term is NaN where one of its variables is missing. Anywhere else that is an error.

        The rows with `stand_ins` for missing inputs never count, and need only be finite.
        """
        matrix = self._columns(values)
        if stand_ins is not None:
            matrix[stand_ins] = np.nan_to_num(matrix[stand_ins], posinf=0, neginf=0)
        if np.isfinite(matrix).all():
            return matrix
        for term, factors in zip(self.terms, self._factors(), strict=True):
            missing = np.any([np.isnan(numbers_of(values[x])) for x in term.variables], 0)
            for row in np.flatnonzero(~np.isfinite(matrix[:, term.columns]).all(1) & ~missing)[:1]:
                raise ValueError(self._refusal(term, factors, values, row, locate(row)))
            matrix[np.ix_(missing, term.columns)] = np.nan
        return matrix

    def _refusal(self, term: Term, factors: Any, values: Values, row: int, place: str) -> str:
        def cell(x: Any) -> str:
            return repr(x.cells()[row]) if isinstance(x, Text) else f"{x[row]:.10g}"

        def is_finite(expression: Any) -> bool:
            return np.isfinite(numbers_of(self._evaluated(expression, values))[row]).all()

        reason, names = Basis().refusal(), term.variables
        for call in _calls_of(factors):
            if is_finite(call.argument) and not is_finite(call):
                reason, names = _bases(self)[call.text].refusal(), variables_of(call)
        shown = ", ".join(f"{name} = {cell(values[name])}" for name in names)
        return f"In the term {term.name}, {shown}{place} {reason}."


def _calls_of(term: tuple[Factor, ...]) -> Iterator[Call]:
    return (call for factor in term for call in calls_in(factor.expression))


@contextmanager
def _blaming(design: FormulaDesign, part: str = "") -> Iterator[None]:
    """Adds the formula, and the part of it, to an error."""
    try:
        yield
    except ValueError as error:
        subject = f"{part} in the formula" if part else "the formula"
        reason = str(error).rstrip(".")
        raise ValueError(f"Cannot use {subject} {design.chosen!r:.120}: {reason}.") from None


@lru_cache(256)
def _bases(design: FormulaDesign) -> dict[str, Basis]:
    states = dict(design.states or ())
    return {call.text: replace(call.basis, state=states[call.text]) for call in design._calls()}


@lru_cache(256)
def _plan(design: FormulaDesign) -> Plan:
    return planned(design._factors(), _bases(design))


def _is_plain(x: Any) -> bool:
    if type(x) is tuple:
        return all(map(_is_plain, x))
    return type(x) in (str, int) or (type(x) is float and np.isfinite(x))
