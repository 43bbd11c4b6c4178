"""Some of the inputs as a dense matrix of regressors, with the same columns for any data."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from seqppl.data._inputs import Inputs
from seqppl.data._missing import MissingInput, values_of
from seqppl.data._moments import Moments
from seqppl.data._sequences import Sequences
from seqppl.runtime._arguments import listing, warn, within_memory

_DEPENDENT = 1e-9


class Penalty(NamedTuple):
    """A fit should penalise the weights b of these `columns` in proportion to b' `matrix` b.

    In a term, the columns go by their places. A fit has them by their names.
    """

    name: str
    columns: tuple[Any, ...]
    matrix: Float[np.ndarray, "C C"]

    def places_in(self, names: Sequence[Hashable]) -> Int[np.ndarray, " C"] | None:
        """Where its named columns are among `names`, if all are there."""
        place = {str(name): i for i, name in enumerate(names)}
        found = np.array([place.get(name, -1) for name in self.columns])
        return found if found.min() >= 0 else None


class Term(NamedTuple):
    """The `columns` that one input gives, or one term of a formula, and what they are made of."""

    name: Hashable
    variables: tuple[Hashable, ...]
    columns: Sequence[int]
    penalties: tuple[Penalty, ...] = ()


@dataclass(frozen=True)
class Design:
    """`chosen` is the user's choice, and `names` the columns that it came to.

    A categorical input gives a column, "input:level", for each level but its first: those are in
    `references`. `positions` names the columns of an array, as the fitted data had them.
    `_choice.design_of` makes one from a user's argument, and a `FormulaDesign` from a formula.
    """

    chosen: bool | tuple[Hashable, ...] | str
    names: tuple[Hashable, ...] | None = None
    references: tuple[str, ...] = ()
    positions: tuple[Hashable, ...] = ()

    def argument(self) -> Any:
        return list(self.chosen) if isinstance(self.chosen, tuple) else self.chosen or None

    def labels(self, count: int) -> tuple[Hashable, ...]:
        """The columns' names, as far as they are known before there is data."""
        if self.names is not None:
            return self.names
        named = isinstance(self.chosen, tuple) and count in (0, len(self.chosen))
        return self.chosen if named else tuple(range(count))  # type: ignore[return-value]

    @property
    def variables(self) -> tuple[Hashable, ...]:
        """The inputs that the columns are made of, as far as they are known."""
        return tuple(term.name for term in self.terms)

    @property
    def terms(self) -> tuple[Term, ...]:
        """Which columns belong together."""
        categorical, places = set(map(_column, self.references)), dict[Hashable, list[int]]()
        for i, name in enumerate(self.labels(0)):
            owner = _column(name) if _column(name) in categorical - {""} else name
            places.setdefault(owner, []).append(i)
        return tuple(Term(name, (name,), tuple(own)) for name, own in places.items())

    def variables_in(self, data: Sequences) -> dict[Hashable, np.ndarray]:
        """Each variable's value in each row: a number, or the text of a level."""
        design, matrix = self.resolved(data), self.matrix(data)

        def of(term: Term) -> np.ndarray:
            own = matrix[:, term.columns]
            if not (levels := design.levels(term.name)):
                return own[:, 0]
            codes = np.nan_to_num(own @ np.arange(1, len(levels)), nan=len(levels))
            return np.array([*levels, None], object)[codes.astype(int)]

        return {term.name: of(term) for term in design.terms}

    def columns_at(self, values: Mapping[Any, Any], rest: Any = None) -> Float[np.ndarray, "n F"]:
        """The columns where the variables have these `values`: each one value, or one for each row.

        A term that has none of its variables among them takes its entries of `rest`, `[F]`.
        """
        given = {name: np.atleast_1d(values[name]) for name in self.variables if name in values}
        matrix = np.zeros((max(map(len, given.values()), default=1), len(self.labels(0))))
        for name, _, columns, _ in self.terms:
            if name not in given and rest is None:
                raise ValueError(f"Give a value for the input {name!r}.")
            if name not in given:
                matrix[:, columns] = np.asarray(rest)[list(columns)]
            elif levels := self.levels(name):
                for level in set(map(str, given[name])) - set(levels):
                    raise ValueError(f"{name!r} has the levels {listing(levels)}, not {level!r}.")
                matrix[:, columns] = given[name].astype(str)[:, None] == levels[1:]
            else:
                matrix[:, columns] = given[name][:, None]
        return matrix

    def levels(self, column: Hashable) -> list[str]:
        """Those of a categorical input, with the reference first; none for any other."""
        if str(column) not in map(_column, self.references):
            return []
        names = map(str, (*self.references, *(self.names or ())))
        return [name.partition(":")[2] for name in names if _column(name) == str(column)]

    def picked(self, cells: Mapping[Any, Any]) -> dict[Hashable, Any]:
        """Those of a row's or a frame's columns that it reads, with categories as text."""
        if self.names is None and self.chosen is True:
            return dict(cells.items())
        names = [str(name) for name in self.labels(0)]
        levels = {_column(name) for name in (*names, *self.references)}
        return {
            key: _as_text(x) if str(key) in levels else x
            for key, x in cells.items()
            if str(key) in names or str(key) in levels
        }

    def resolved(self, data: Sequences) -> "Design":
        if self.names is not None or not self.chosen:
            return replace(self, names=self.names or ())
        return data.cached(("design", self), lambda: self._resolve(inputs_of(data)))

    def matrix(self, data: Sequences) -> Float[np.ndarray, "N F"]:
        if not data.layout.size and self.names is None and isinstance(self.chosen, tuple):
            return np.zeros((0, len(self.chosen)))
        design = self.resolved(data)
        size = data.layout.size
        if not design.names or not size or any(len(x.rows) == size for x in design.lacking(data)):
            return np.zeros((data.layout.size, len(design.names or ())))
        return data.cached(("regressors", design), lambda: design._read(data))

    def lacking(self, data: Sequences) -> list[MissingInput]:
        """Those of its inputs that are missing somewhere. `matrix` has stand-ins there."""
        if not (missing := data.missing_inputs()) or not self.chosen:
            return []
        design, given = self.resolved(data), inputs_of(data).names
        names = dict(zip(given, design.names_of(given), strict=True))
        own = ((x, str(names.get(x.name, x.name))) for x in missing)
        return [x for x, name in own if design.picked({name: 0, _column(name) or name: 0})]

    def known_rows(self, data: Sequences, rows: Any = None) -> Float[np.ndarray, "n F"]:
        """The rows of `matrix`, or of another with one for each step, that hold no stand-in."""
        rows, unknown = self.matrix(data) if rows is None else rows, self.lacking(data)
        return np.delete(rows, np.hstack([x.rows for x in unknown]), 0) if unknown else rows

    def _resolve(self, inputs: Inputs) -> "Design":
        levels, dense = _levels(inputs), inputs.names[: inputs.width]
        owner: dict[Hashable, str] = {
            level: column for column, own in levels.items() for level in own
        }
        everything = tuple(dict.fromkeys(owner.get(name, name) for name in inputs.names))
        chosen = everything if self.chosen is True else self.chosen
        names: list[Hashable] = []
        references = []
        for name in chosen:  # type: ignore[union-attr]
            own = levels.get(str(name), [])
            references += own[:1]
            names += own[1:] if own else [name]
        return Design(self.chosen, tuple(names), tuple(references), dense)

    def names_of(self, given: tuple[Hashable, ...]) -> list[str]:
        """The names of the `given` columns. Those of an array are named as in the fitted data."""
        found, positions = list(map(str, given)), list(map(str, self.positions))
        names, numbered = list(map(str, self.names or ())), tuple(range(len(given)))
        if numbered in (given, self.positions) and len(positions) == len(found):
            return found if set(found) == set(positions) else positions
        if given == numbered and not positions and len(names) == len(found):
            return found if set(names) <= set(found) else names
        return found

    def names_in_order(self, given: tuple[Hashable, ...], ordered: bool) -> list[str]:
        """`names_of` traced columns, which may go by position only if they are `ordered`."""
        found, unnamed = self.names_of(given), self.names is None and self.chosen is True
        if not ordered and len(given) > 1 and (unnamed or found != list(map(str, given))):
            raise ValueError(
                "JAX does not keep the order of a dict, so the model must name its inputs, "
                f"as in inputs={list(given)}. Or give the inputs as an array."
            )
        return found

    def traced_columns(
        self, given: tuple[Hashable, ...], table: Float[Any, "T G"], ordered: bool
    ) -> Float[Any, "T F"]:
        """Its columns, from a traced `table` of the `given` inputs."""
        self.names_in_order(given, ordered)
        design = self
        if self.names is None:
            chosen: Any = given if self.chosen is True else self.chosen
            design = replace(self, names=chosen, positions=given)
        found = design.names_of(given)
        for name in design.unknown_levels(found)[:1]:
            raise ValueError(f"The input {name!r} is a level that the fit has not seen.")
        places = np.array(design.places(found, given))
        if np.array_equal(places, np.arange(len(given))):
            return table
        return jnp.where(places < 0, 0, table[:, places])

    def unknown_levels(self, found: list[str]) -> list[str]:
        """Those of `found` that are new levels of a categorical input that it reads."""
        known = set(map(str, (*self.references, *(self.names or ()))))
        columns = filter(None, map(_column, self.references))
        return [x for column in columns for x in found if _column(x) == column and x not in known]

    def places(self, found: list[str], given: tuple[Hashable, ...]) -> list[int]:
        """Where each of its columns is among `found`, with -1 for a level that never occurs."""
        place, columns = {name: i for i, name in enumerate(found)}, set(map(_column, found))
        names, categorical = list(map(str, self.names or ())), set(map(_column, self.references))
        for name in (x for x in names if x not in place):
            if _column(name) not in columns or not (_column(name) or "" in categorical):
                raise ValueError(
                    f"There is no input {_column(name) or name!r}. The inputs are {listing(given)}."
                    + ' A formula is one string that begins with "~".' * bool({*"~+*("} & {*name})
                )
        return [place.get(name, -1) for name in names]

    def _read(self, data: Sequences) -> Float[np.ndarray, "N F"]:
        inputs, names = inputs_of(data), self.names or ()
        within_memory(f"{len(names):,} inputs", 2 * len(names) * data.layout.size)
        found = self.names_of(inputs.names)
        for name in self.unknown_levels(found)[:1]:
            known = [x for x in map(str, (*self.references, *names)) if _column(x) == _column(name)]
            row = int(values_of(inputs, found.index(name)).argmax())
            raise ValueError(
                f"The input {name!r} at {data.locate(row)} is a level that the fit has not "
                f"seen. It knows {listing(known)}."
            )
        matrix = np.zeros((data.layout.size, len(names)))
        for i, place in enumerate(self.places(found, inputs.names)):
            if place >= 0:
                matrix[:, i] = values_of(inputs, place)
        return matrix


class Shape(NamedTuple):
    """How regressors lie. `mixing` whitens them once they are standardised, and undoes that.

    The columns of `null` span the sums of the standardised regressors that are constant.
    """

    mean: Float[np.ndarray, " F"]
    sd: Float[np.ndarray, " F"]
    mixing: Float[np.ndarray, "2 F F"]
    null: Float[np.ndarray, "F n"]

    def reach(self, point: Float[np.ndarray, " F"]) -> float:
        """About how many sds lie between 0 and `point`."""
        return float(np.sqrt(1 + ((point / self.sd) ** 2).sum()))

    def warn_if_dependent(self, names: Sequence[Hashable], penalties: Sequence[Penalty]) -> None:
        """A penalty decides among the weights that the data cannot tell apart."""
        null = self.null
        for penalty in penalties:
            if null.size and (own := penalty.places_in(names)) is not None:
                weights, size = null[own] / self.sd[own, None], np.abs(penalty.matrix).max()
                spectrum, axes = np.linalg.eigh(weights.T @ penalty.matrix @ weights)
                null = null @ axes[:, spectrum < _DEPENDENT * size / self.sd[own].max() ** 2]
        dependent = (np.abs(null) > 1e-4).any(1)
        if idle := [name for name, flag in zip(names, dependent, strict=True) if flag]:
            warn(
                f"The inputs {listing(idle)} are "
                "constant or follow from each other, so the data cannot tell their weights. "
                "The model has an intercept of its own. Leave one out."
            )


def shape_of(moments: Moments) -> Shape:
    mean, covariance, sd = moments.mean, moments.covariance, _units(moments)
    spectrum, axes = np.linalg.eigh(covariance / sd / sd[:, None])
    flat = spectrum < _DEPENDENT
    root = np.sqrt(np.where(flat, 1, np.maximum(spectrum, 1e-6)))
    mixing = np.stack([axes / root @ axes.T, axes * root @ axes.T])
    return Shape(mean, sd, mixing, axes[:, flat])


def null_directions(moments: Moments, chosen: Bool[np.ndarray, " F"]) -> tuple[int, bool]:
    """How many independent sums of the chosen regressors are constant, and if any is not 0."""
    sd = _units(moments)[chosen]
    spectrum, axes = np.linalg.eigh(moments.covariance[chosen][:, chosen] / sd / sd[:, None])
    null, mean = axes[:, spectrum < _DEPENDENT], moments.mean[chosen] / sd
    return null.shape[1], bool((np.abs(mean @ null) > 1e-7 * (1 + np.abs(mean).sum())).any())


def varying_directions(moments: Moments) -> Float[np.ndarray, "n F"]:
    """Weights give a sum of the regressors that is constant just if they are normal to these."""
    sd = _units(moments)
    spectrum, axes = np.linalg.eigh(moments.covariance / sd / sd[:, None])
    return axes[:, spectrum >= _DEPENDENT].T * sd


def _units(moments: Moments) -> Float[np.ndarray, " F"]:
    """Each regressor's sd or, if it is constant, its size."""
    size = np.where(moments.mean == 0, 1, np.abs(moments.mean))
    return np.where(moments.varies, np.sqrt(np.diag(moments.covariance)), size)


def inputs_of(data: Sequences) -> Inputs:
    if data._inputs is None:
        raise ValueError(
            "This model needs inputs, and the data has none. Name their columns in "
            "Sequences.from_frame(frame, inputs=...), or give Sequences inputs=."
        )
    return data._with_stand_ins()


def _as_text(cells: Any) -> Any:
    """A column or one value. What is missing stays so."""
    if hasattr(cells, "map"):
        return cells.map(str, na_action="ignore")
    return np.nan if np.all(pd.isna(cells)) else str(cells)


def _column(name: Hashable) -> str:
    """The categorical input that a feature is a level of, or "" for none."""
    return str(name).partition(":")[0] if ":" in str(name) else ""


def _levels(inputs: Inputs) -> dict[str, list[str]]:
    """The sorted features of each input that has exactly one of them at every step."""
    groups: dict[str, list[int]] = {}
    for i, name in enumerate(inputs.names[inputs.width :]):
        if isinstance(name, str):
            groups.setdefault(_column(name), []).append(i)
    levels = {}
    for column, members in groups.items():
        cells = inputs.sparse[:, members]
        if (column or len(members) > 1) and (cells.data == 1).all() and (cells.sum(1) == 1).all():
            levels[column] = sorted(str(inputs.names[inputs.width + i]) for i in members)
    return levels
