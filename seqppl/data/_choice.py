"""What a user may give as `inputs=`: all of them, none, some by name, or a formula."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from jaxtyping import Float

from seqppl.data._design import Design, Term
from seqppl.data._sequences import Sequences
from seqppl.data.formulas._formula import FormulaDesign
from seqppl.data.formulas._parsing import is_formula, parsed
from seqppl.runtime._arguments import listing


def design_of(argument: str, chosen: Any) -> Design:
    """True for all the inputs, False for none, a name or a list of names, or a formula."""
    if isinstance(chosen, bool | None):
        return Design(bool(chosen))
    if is_formula(chosen):
        return FormulaDesign(str(chosen)) if parsed(chosen).terms else Design(False)
    names = (
        tuple(chosen) if isinstance(chosen, Iterable) and not isinstance(chosen, str) else (chosen,)
    )
    if isinstance(chosen, set | Mapping) or not all(
        isinstance(x, str | int | np.integer) for x in names
    ):
        raise TypeError(
            f"{argument} must be True, False, a list of columns or a formula, got {chosen!r:.60}."
        )
    if len(set(names)) < len(names):
        raise ValueError(f"{argument} names a column twice: {listing(names)}.")
    return Design(names or False)


def joined(designs: Sequence[Design], names: tuple[Hashable, ...]) -> Design:
    """One design for what several read. `names` has each of their columns once."""
    known = all(x.names is not None for x in designs)
    if any(isinstance(x, FormulaDesign) for x in designs):
        return JoinedDesign(True, names if known else None, parts=tuple(designs))
    chosen = any(x.chosen is True for x in designs) or union(x.chosen for x in designs)
    if not known:
        return Design(chosen)
    return Design(chosen, names, union(x.references for x in designs), designs[0].positions)


def union(groups: Any) -> tuple:
    return tuple(dict.fromkeys(chain.from_iterable(groups)))


@dataclass(frozen=True)
class JoinedDesign(Design):
    """The columns of several `parts`, some of them formulas. One that they share comes once."""

    parts: tuple[Design, ...] = ()

    @property
    def variables(self) -> tuple[Hashable, ...]:
        return union(part.variables for part in self.parts)

    @property
    def terms(self) -> tuple[Term, ...]:
        found: dict[Any, Term] = {}
        for part in self.parts if self.names is not None else ():
            places = [self.labels(0).index(name) for name in part.labels(0)]
            for term in part.terms:
                columns = tuple(places[i] for i in term.columns)
                penalties = tuple(
                    x._replace(columns=tuple(places[i] for i in x.columns)) for x in term.penalties
                )
                found.setdefault(columns, Term(term.name, term.variables, columns, penalties))
        return tuple(found.values())

    def levels(self, column: Hashable) -> list[str]:
        return next(filter(None, (part.levels(column) for part in self.parts)), [])

    def picked(self, cells: Mapping[Any, Any]) -> dict[Hashable, Any]:
        return {key: x for part in self.parts for key, x in part.picked(cells).items()}

    def resolved(self, data: Sequences) -> Design:
        if self.names is not None:
            return self
        parts = [part.resolved(data) for part in self.parts]
        return joined(parts, union(part.names for part in parts))

    def variables_in(self, data: Sequences) -> dict[Hashable, np.ndarray]:
        return {name: x for part in self.parts for name, x in part.variables_in(data).items()}

    def columns_at(self, values: Mapping[Any, Any], rest: Any = None) -> Float[np.ndarray, "n F"]:
        def of_part(part: Design) -> Float[np.ndarray, "n G"]:
            places = [self.labels(0).index(name) for name in part.labels(0)]
            return part.columns_at(values, None if rest is None else np.asarray(rest)[places])

        return self._side_by_side(list(map(of_part, self.parts)))

    def _read(self, data: Sequences) -> Float[np.ndarray, "N F"]:
        return self._side_by_side([part._read(data) for part in self.parts])

    def _side_by_side(self, matrices: list[np.ndarray]) -> Float[np.ndarray, "n F"]:
        columns: dict[Hashable, np.ndarray] = {}
        for part, matrix in zip(self.parts, matrices, strict=True):
            columns = dict(zip(part.labels(matrix.shape[1]), matrix.T, strict=True)) | columns
        return np.column_stack(np.broadcast_arrays(*map(columns.__getitem__, self.labels(0))))
