"""A window of inputs around each step, as one row of a table."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array, hstack, issparse, vstack

from seqppl.data._sequences import Sequences
from seqppl.data._vocabulary import Vocabulary
from seqppl.models.tagging._centring_choice import numeric_of
from seqppl.runtime._arguments import within_machine, within_memory

Table: TypeAlias = Float[np.ndarray, "N columns"] | csr_array
Place = tuple[Hashable | None, int]
"""A column's input, or None for a flag, and its offset."""


@dataclass(frozen=True, eq=False)
class Window:
    """Each offset gives a column for each input and, unless it is 0, a flag for lying outside.

    Outside the sequence, inputs hold `outside` or, without it, `fill` for numbers and 0 for named
    features. A number that is fed back is `fill` where it is unknown.
    """

    vocabulary: Vocabulary
    offsets: range
    fill: float
    sparse: bool
    outside: Float[np.ndarray, " F"] | None = None

    def filled(self, data: Sequences, fill: float | None) -> "Window":
        """With `fill` for each numeric input or, by default, its centre in `data`.

        For an input far from 0, a fill of 0 would be an outlier that dominates its column.
        """
        features, centre, sd = numeric_of(self.vocabulary.encode(data._features()))
        numeric = (features < self.vocabulary.width) | ((sd > 0) & (centre != 0))
        outside = np.zeros(len(self.vocabulary.names))
        outside[features[numeric]] = centre[numeric] if fill is None else fill
        return replace(self, outside=outside)

    def names(self) -> list[str]:
        return [f"{'outside' if name is None else name}[{at}]" for name, at in self.places()]

    def places(self) -> list[Place]:
        return [
            (name, offset)
            for offset in self.offsets
            for name in (*self.vocabulary.names, *[None] * bool(offset))
        ]

    def table(self, data: Sequences) -> Table:
        numbers, named = self.vocabulary.encode(data._features())
        size, width = numbers.shape
        within_machine("A table of windows", len(self.offsets) * (2**10 + 4 * named.nnz))
        if not self.sparse:
            within_memory("A dense table of windows", 2 * size * len(self.offsets) * named.shape[1])
        outside = self.outside
        if outside is None:
            outside = np.where(np.arange(named.shape[1]) < width, self.fill, 0)
        numbers = np.vstack([numbers, outside[:width]])
        named = vstack([named, csr_array(outside[None])], "csr")[:, width:]
        steps, parts = self.joined([numbers, named]), []
        for offset in self.offsets:
            rows = data.layout.shifted(np.arange(size), offset, size, size)
            parts += [steps[rows], *[(rows == size)[:, None]] * bool(offset)]
        return self.joined(parts)

    def joined(self, parts: Iterable[Any]) -> Table:
        if not self.sparse:
            return np.hstack([x.toarray() if issparse(x) else x for x in parts], dtype=float)
        table = hstack([csr_array(x) for x in parts], "csr", float)
        # scikit-learn's trees and liblinear take no other indices.
        indices = (x.astype(np.int32) for x in (table.indices, table.indptr))
        return csr_array((table.data, *indices), table.shape)
