"""Some of the inputs as a dense matrix of regressors, with the same columns for any data."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from seqppl.data._inputs import Inputs
from seqppl.data._moments import Moments
from seqppl.data._sequences import Sequences
from seqppl.runtime._arguments import listing, warn, within_memory

_DEPENDENT = 1e-9


@dataclass(frozen=True)
class Design:
    """`chosen` is the user's choice, and `names` the columns that it came to.

    A categorical input gives a column, "input:level", for each level but its first: those are in
    `references`. `positions` names the columns of an array, as the fitted data had them.
    """

    chosen: bool | tuple[Hashable, ...]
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
            key: (x.map(str) if hasattr(x, "map") else str(x)) if str(key) in levels else x
            for key, x in cells.items()
            if str(key) in names or str(key) in levels
        }

    def resolved(self, data: Sequences) -> "Design":
        if self.names is not None or not self.chosen:
            return replace(self, names=self.names or ())
        return data.cached(("design", self), lambda: self._resolve(_inputs_of(data)))

    def matrix(self, data: Sequences) -> Float[np.ndarray, "N F"]:
        if not data.layout.size and self.names is None and isinstance(self.chosen, tuple):
            return np.zeros((0, len(self.chosen)))
        design = self.resolved(data)
        if not design.names or not data.layout.size:
            return np.zeros((data.layout.size, len(design.names or ())))
        return data.cached(("regressors", design), lambda: design._read(data))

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
                )
        return [place.get(name, -1) for name in names]

    def _read(self, data: Sequences) -> Float[np.ndarray, "N F"]:
        inputs, names = _inputs_of(data), self.names or ()
        within_memory(f"{len(names):,} inputs", 2 * len(names) * data.layout.size)
        found = self.names_of(inputs.names)
        for name in self.unknown_levels(found)[:1]:
            known = [x for x in map(str, (*self.references, *names)) if _column(x) == _column(name)]
            row = int(_values(inputs, found.index(name)).argmax())
            raise ValueError(
                f"The input {name!r} at {data.locate(row)} is a level that the fit has not "
                f"seen. It knows {listing(known)}."
            )
        matrix = np.zeros((data.layout.size, len(names)))
        for i, place in enumerate(self.places(found, inputs.names)):
            if place >= 0:
                matrix[:, i] = _values(inputs, place)
        return matrix


def design_of(argument: str, chosen: Any) -> Design:
    """True for all the inputs, False for none, or a name or a list of names."""
    if isinstance(chosen, bool | None):
        return Design(bool(chosen))
    names = (
        tuple(chosen) if isinstance(chosen, Iterable) and not isinstance(chosen, str) else (chosen,)
    )
    if isinstance(chosen, set) or not all(isinstance(x, str | int | np.integer) for x in names):
        raise TypeError(f"{argument} must be True, False or a list of columns, got {chosen!r:.60}.")
    if len(set(names)) < len(names):
        raise ValueError(f"{argument} names a column twice: {listing(names)}.")
    return Design(names or False)


class Shape(NamedTuple):
    """How regressors lie. `mixing` whitens them once they are standardised, and undoes that.

    `dependent` marks those that are constant or a sum of others.
    """

    mean: Float[np.ndarray, " F"]
    sd: Float[np.ndarray, " F"]
    mixing: Float[np.ndarray, "2 F F"]
    dependent: np.ndarray

    def reach(self, point: Float[np.ndarray, " F"]) -> float:
        """About how many sds lie between 0 and `point`."""
        return float(np.sqrt(1 + ((point / self.sd) ** 2).sum()))

    def warn_if_dependent(self, names: Sequence[Hashable]) -> None:
        if idle := [name for name, flag in zip(names, self.dependent, strict=True) if flag]:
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
    return Shape(mean, sd, mixing, (np.abs(axes[:, flat]) > 1e-4).any(1))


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


def _inputs_of(data: Sequences) -> Inputs:
    if data._inputs is None:
        raise ValueError(
            "This model needs inputs, and the data has none. Name their columns in "
            "Sequences.from_frame(frame, inputs=...), or give Sequences inputs=."
        )
    return data._inputs


def _column(name: Hashable) -> str:
    """The categorical input that a feature is a level of, or "" for none."""
    return str(name).partition(":")[0] if ":" in str(name) else ""


def _values(inputs: Inputs, place: int) -> Float[np.ndarray, " N"]:
    if place < inputs.width:
        return inputs.numbers[:, place]
    return inputs.sparse[:, [place - inputs.width]].toarray()[:, 0]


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
