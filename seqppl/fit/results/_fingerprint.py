"""What a saved fit keeps in place of its data: enough to know that data again."""

import hashlib
import zlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from seqppl.data._labels import label_codes
from seqppl.data._sequences import Sequences
from seqppl.data._sets import StateSet
from seqppl.data._values import to_codes
from seqppl.runtime._arguments import plain

_BITS = 32  # Of each number's 53. A trip through text can change the last few.


@dataclass(frozen=True)
class Fingerprint:
    """`size` is as a summary says it. A pooled fit's has one for each group too, in their order.

    `digest` is a SHA-256 of the lengths, observations, inputs, labels and weights, and of the
    groups in a pooled fit and the times in continuous time. Files keep it, so the way that it is
    computed is part of their format.
    """

    size: str
    digest: str
    groups: tuple["Fingerprint", ...] = ()
    labelled: tuple[int, ...] = ()
    """The position of each label's state, in the order that the labels first appear."""

    @classmethod
    def of(cls, data: Sequences, states: tuple[Hashable, ...] = (), pooled: bool = False) -> Self:
        groups = tuple(cls.of(own, states) for own in _each_group(data)) if pooled else ()
        return cls(size_of(data), _digest(data, pooled), groups, _labelled(data, states))

    def reordered(self, order: np.ndarray) -> Self:
        groups = tuple(own.reordered(order) for own in self.groups)
        labelled = tuple(order.argsort()[list(self.labelled)].tolist())
        return replace(self, groups=groups, labelled=labelled)

    def matches(self, data: Sequences) -> bool:
        return self.digest == _digest(data, bool(self.groups))


def size_of(data: Sequences | Fingerprint) -> str:
    if isinstance(data, Fingerprint):
        return data.size
    return repr(data).removeprefix("Sequences(").removesuffix(")")


def is_same_data(held: Sequences | Fingerprint, given: Sequences) -> bool:
    if size_of(held) != size_of(given):
        return False
    return (held if isinstance(held, Fingerprint) else Fingerprint.of(held)).matches(given)


def fitted_data(
    held: Sequences | Fingerprint,
    given: Sequences | None,
    states: tuple[Hashable, ...],
    method: str,
    pooled: bool = False,
) -> Sequences:
    """The data that a fit holds, or else that which `method` was given, if it is the same."""
    if given is None:
        if isinstance(held, Sequences):
            return held
        raise ValueError(
            f"This fit was saved without its data ({held.size}). Give the same again, as "
            f"{method}(data=...), or keep it in the file, with save(fit, path, data=True)."
        )
    known = held if isinstance(held, Fingerprint) else Fingerprint.of(held, states, pooled)
    if not known.matches(given):
        raise ValueError(
            f"{method} needs the data that was fitted ({known.size}), but got other data "
            f"({size_of(given)}). The observations, inputs, labels, weights and any pooled groups "
            f"{'and the times ' * given._timed}must be the same, and in the same order."
        )
    if known.labelled != _labelled(given, states):
        raise ValueError(
            f"{method} needs labels that mean the states that were fitted. After reorder or "
            "rename, give them by the states' present names."
        )
    return given


def _labelled(data: Sequences, states: tuple[Hashable, ...]) -> tuple[int, ...]:
    codes = label_codes(states, data) if states else None
    return () if codes is None else tuple(pd.unique(codes[codes >= 0]).tolist())


def _each_group(data: Sequences) -> Iterator[Sequences]:
    codes, _ = to_codes(data._groups)  # type: ignore[arg-type]
    members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return map(data._only, members)


def _digest(data: Sequences, pooled: bool) -> str:
    found = hashlib.sha256()
    for name, numbers in _contents(data, pooled):
        found.update(f"{name} {len(numbers)}".encode())
        found.update(_rounded(numbers).astype("<f8").tobytes())
    return found.hexdigest()


def _contents(data: Sequences, pooled: bool) -> Iterator[tuple[str, np.ndarray]]:
    """As numbers that depend neither on dtypes nor on the order of the named inputs."""
    yield "lengths", data.lengths
    if data._observations is not None:
        yield from (("channel", _as_numbers(column)) for column in data._observations.T)
    if data._labels is not None:  # By first appearance, since the states may be renamed.
        codes, found = pd.factorize(data._labels)
        yield "labels", codes
        for states in (x for x in found if isinstance(x, StateSet)):
            yield "set", np.array([len(states), *(x in states for x in found)])
    if data._weights is not None:
        yield "weights", data._weights
    if data._timed:  # In any one unit, as the model has its own.
        yield "elapsed", data.elapsed("day")
    if pooled and data._groups is not None:
        yield "groups", _as_numbers(data._groups)
    if (inputs := data._inputs) is not None:
        names = np.array([_as_number(name) for name in inputs.names], float)
        for d in np.argsort(names[: inputs.width]):
            yield f"input {names[d]}", inputs.numbers[:, d]
        cells = inputs.sparse.tocoo()
        rows, columns = cells.row, names[inputs.width :][cells.col]
        order = np.lexsort((cells.data, columns, rows))
        yield from (("features", x[order]) for x in (rows, columns, cells.data))


def _as_numbers(cells: np.ndarray) -> np.ndarray:
    if cells.dtype.kind in "fiub":
        return cells
    codes, names = pd.factorize(cells)
    return np.array([*map(_as_number, names), np.nan])[codes]


def _as_number(name: Any) -> float:
    name = plain(name)
    return float(name) if isinstance(name, Real) else zlib.crc32(ascii(str(name)).encode())


def _rounded(numbers: np.ndarray) -> np.ndarray:
    """With one form of 0, and one of NaN."""
    fraction, exponent = np.frexp(np.asarray(numbers, float))
    rounded = np.ldexp(np.round(np.ldexp(fraction, _BITS)), exponent - _BITS) + 0.0
    return np.where(np.isnan(rounded), np.nan, rounded)
