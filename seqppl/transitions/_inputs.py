"""The inputs that drive a chain's start or its transitions, as a part reads them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from seqppl.data._arrays import Arrays
from seqppl.data._choice import joined, union
from seqppl.data._design import Design, Shape, shape_of
from seqppl.data._moments import Moments, moments_of
from seqppl.data._sequences import Sequences
from seqppl.runtime._arguments import within_memory


@dataclass(frozen=True)
class InputEncoder:
    """The columns of `design`, less `centre` and divided by `unit` where these are set."""

    design: Design
    centre: tuple[float, ...] | None = None
    unit: tuple[float, ...] | None = None

    def standardised(self, columns: Float[Any, "N F"]) -> Float[Any, "N F"]:
        return (columns - np.array(self.centre or 0)) / np.array(self.unit or 1)

    def rows(self, data: Sequences) -> Float[np.ndarray, "N F"]:
        """What the part reads in each row of the data."""
        rows = self.standardised(self.design.matrix(data))
        unknown = any(len(x.rows) == len(rows) for x in self.design.lacking(data))
        return 0 * rows if unknown else rows  # With no value to stand in, the centre does.

    def traced_rows(self, arrays: Arrays) -> Float[Any, "T F"]:
        """The same for one sequence of arrays, which may be traced."""
        return self.standardised(arrays.columns(self.design))

    def spread(self, data: Sequences) -> Shape:
        """The means, standard deviations and correlations of the columns, in the user's units."""
        design = self.design.resolved(data)
        count = len(design.names or ())
        within_memory(f"A regression on {count:,} inputs", 16 * count**2)
        return data.cached(("shape", design), lambda: shape_of(moments_of(data, design.known_rows)))

    def moments(self, data: Sequences, at_start: bool) -> Moments:
        """The moments of the encoded inputs at the sequences' first steps, or at all the others."""

        def rows(part: Sequences) -> Float[np.ndarray, "n F"]:
            return self.rows(part)[(part.layout.step == 0) == at_start]

        return data.cached(("moments", self, at_start), lambda: moments_of(data, rows))


@dataclass(frozen=True)
class JoinedEncoder(InputEncoder):
    """What several `parts` read, side by side. `design` has each column once.

    `places` says where each part's columns are among those.
    """

    parts: tuple[InputEncoder, ...] = ()
    places: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def of(cls, parts: Sequence[InputEncoder], names: Sequence[list[Hashable]]) -> "JoinedEncoder":
        """`names` are each part's columns, as far as they are known."""
        every = union(names)
        design = joined([part.design for part in parts], every)
        places = tuple(tuple(map(every.index, own)) for own in names)
        return cls(design, parts=tuple(parts), places=places)

    def standardised(self, columns: Float[Any, "N F"]) -> Float[Any, "N G"]:
        pairs = zip(self.parts, self.places, strict=True)
        return np.hstack([part.standardised(columns[:, list(own)]) for part, own in pairs])

    def rows(self, data: Sequences) -> Float[np.ndarray, "N G"]:
        return np.hstack([part.rows(data) for part in self.parts])

    def traced_rows(self, arrays: Arrays) -> Float[Any, "T G"]:
        return jnp.hstack([part.traced_rows(arrays) for part in self.parts])
