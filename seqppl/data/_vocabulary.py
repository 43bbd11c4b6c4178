"""The features that a model knows, and new data in its terms."""

import struct
from collections.abc import Hashable, Iterable
from functools import cached_property, reduce
from itertools import compress, repeat
from operator import iconcat
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array, hstack

from seqppl.data._inputs import Inputs, are_indicators, ones
from seqppl.runtime._arguments import counted, listing, warn

_SURPRISING = 8  # This many features, all unknown, look like a mistake.
_RUN = 256  # The features of so many steps stay in the processor's cache while they are looked up.


class Vocabulary:
    """The first `width` names are dense: data must have them. The others it may lack."""

    _latest: tuple[Any, Any] = None, None

    def __init__(self, dense: Iterable[Hashable] = (), sparse: Iterable[Hashable] = ()) -> None:
        dense = tuple(dense)
        self.names, self.width = (*dense, *sparse), len(dense)

    def __getstate__(self) -> dict[str, Any]:
        return {"names": self.names, "width": self.width}

    @cached_property
    def _places(self) -> dict[Hashable, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    def places(self, names: tuple[Hashable, ...]) -> Int[np.ndarray, " n"]:
        """-1 for a name that is unknown. A fit asks for the same names several times."""
        if not names or not self.names:
            return np.full(len(names), -1, np.int32)
        asked, found = self._latest
        if asked is not names:
            found = np.fromiter(map(self._places.get, names, repeat(-1)), np.int32, len(names))
            self._latest = names, found
        return found

    def known_features(self, steps: list[Any]) -> Inputs | None:
        """Each step's list of names, less the unknown ones, with one look-up for each name.

        It is None for steps in any other form, or with no known name. These are left to
        `read_inputs` and `encode`, which also say what is wrong with them.
        """
        if self.width or not set(map(type, steps)) <= {list, tuple} or not self._is_text:
            return None
        starts = np.append(0, np.fromiter(map(len, steps), int, len(steps)).cumsum())
        columns = np.empty(starts[-1], np.int32)
        for first in range(0, len(steps), _RUN):
            names: list[Any] = reduce(iconcat, steps[first : first + _RUN], [])
            found = columns[starts[first] :][: len(names)]
            try:
                pack = struct.Struct(f"{len(names)}i").pack
                found[:] = np.frombuffer(pack(*map(self._places.get, names, repeat(-1))), np.int32)
            except TypeError:
                return None
            unknown = map(names.__getitem__, np.flatnonzero(found < 0).tolist())
            if not set(map(type, unknown)) <= {str}:
                return None
        starts = starts.astype(np.int32 if len(columns) < 2**31 else int)
        sparse = _without_unknown(None, columns, starts, len(self.names))
        return Inputs(self.names, np.zeros((len(steps), 0)), sparse) if sparse.nnz else None

    @cached_property
    def _is_text(self) -> bool:
        return set(map(type, self.names)) == {str}

    def including(self, inputs: Inputs) -> "Vocabulary":
        """With the new features too. Dense ones keep the data's order, and the rest are sorted."""
        self._require_same_form(inputs)
        new = np.flatnonzero(self.places(inputs.names) < 0)
        if not len(new):
            return self
        names = [inputs.names[i] for i in new.tolist()]
        dense = names[: np.searchsorted(new, inputs.width)]
        sparse = [*self.names[self.width :], *names[len(dense) :]]
        by_text: Any = None if len(set(map(type, sparse))) == 1 else str
        grown = Vocabulary([*self.names[: self.width], *dense], sorted(sparse, key=by_text))
        grown.places(inputs.names)
        del grown._places  # A fit asks for no other names, and needs the memory.
        return grown

    def only(self, wanted: Bool[np.ndarray, " F"]) -> tuple["Vocabulary", Int[np.ndarray, " F"]]:
        """Some of the sparse features, and their new places. A matrix keeps all its columns."""
        if wanted.all() or _by_position(self.names):
            return self, np.arange(len(wanted))
        names = list(compress(self.names, wanted.tolist()))
        return Vocabulary(names[: self.width], names[self.width :]), np.cumsum(wanted) - 1

    def encode(self, inputs: Inputs) -> tuple[Float[np.ndarray, "N D"], csr_array]:
        """The dense columns, and the others at their places among all the names."""
        if inputs.names is self.names:  # As from `known_features`.
            return inputs.numbers.astype(float), inputs.sparse
        rows, places = len(inputs.dense), self.places(inputs.names)
        self._require_same_form(inputs)
        missing = np.setdiff1d(np.arange(self.width), places[places < self.width])
        if rows and len(missing):
            raise ValueError(
                f"The data lacks the inputs {listing(self.names[i] for i in missing)}."
            )
        for name in (inputs.names[i] for i in np.flatnonzero(places[: inputs.width] < 0)):
            if any(str(own).startswith(f"{name}:") for own in self.names):
                raise ValueError(
                    f"The input {name!r} holds numbers, but was categorical in the fit. "
                    "Give the column the same dtype as then."
                )
        if self.names and len(places) >= _SURPRISING and places.max() < 0:
            warn(
                f"None of the data's features, such as {listing(inputs.names[:3])}, is among the "
                f"model's, such as {listing(self.names[:3])}. Extract them as for the fit."
            )
        if inputs.names[: inputs.width] == self.names[: self.width]:
            sparse = moved(inputs.sparse, places[inputs.width :], len(self.names))
            return inputs.numbers.astype(float), sparse
        if not inputs.width and _by_position(self.names):  # A sparse matrix stays sparse.
            return inputs.numbers, moved(inputs.sparse, places, len(self.names))
        whole = hstack([csr_array(inputs.numbers, dtype=float), inputs.sparse], "csr")
        dense = moved(whole, np.where(places < self.width, places, -1), self.width).toarray()
        return dense, moved(whole, np.where(places < self.width, -1, places), len(self.names))

    def _require_same_form(self, inputs: Inputs) -> None:
        if not self.names or not inputs.names:
            return
        own, given = _by_position(self.names), _by_position(inputs.names)
        if (own or given) and (own != given or len(self.names) != len(inputs.names)):
            forms = [
                f"an array of {counted(len(names), 'column')}"
                if positional
                else f"named features ({listing(names[:3])})"
                for names, positional in ((self.names, own), (inputs.names, given))
            ]
            raise ValueError(f"The model's inputs are {forms[0]}, but the data's are {forms[1]}.")


def moved(matrix: csr_array, places: Int[np.ndarray, " F"], width: int) -> csr_array:
    """Each column at its new place, or dropped where that is -1."""
    values = None if are_indicators(matrix) else matrix.data
    return _without_unknown(values, places[matrix.indices], matrix.indptr, width)


def _without_unknown(
    values: Float[np.ndarray, " n"] | None,
    columns: Int[np.ndarray, " n"],
    starts: Int[np.ndarray, " N+1"],
    width: int,
) -> csr_array:
    """The entries whose column is not -1. With no `values`, they are indicators."""
    if not (kept := columns >= 0).all():
        columns, values = columns[kept], None if values is None else values[kept]
        starts = (starts - np.searchsorted(np.flatnonzero(~kept), starts)).astype(starts.dtype)
    values = ones(len(columns)) if values is None else values
    return csr_array((values, columns, starts), (len(starts) - 1, width))


def _by_position(names: tuple[Hashable, ...]) -> bool:
    return all(type(name) is int for name in names)
