"""`Structure`: the possible transitions of a part, in the form that compiled code takes."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from seqppl.chain._sparse import Pattern
from seqppl.transitions._successors import Successors, Table


class Structure(NamedTuple):
    """`pattern` is the chain's, and `table` lists the successors of each of the model's states.

    `places` says where the entries lie in the flattened rows `[K, W]` of that table. If sequences
    can end, the rows have a further column, whose places come last.
    """

    table: Table
    places: Int[Any, " n"]
    pattern: Pattern


@lru_cache(8)
def plain_structure(successors: Successors, can_end: bool) -> Structure:
    table = successors.table
    (source, column), width = successors.listed().nonzero(), table.shape[1] + can_end
    endings = np.arange(len(table) * can_end) * width + width - 1
    places = np.append(source * width + column, endings).astype(np.int32)
    return Structure(table, places, Pattern.of(source, table[source, column], len(table)))


@lru_cache(8)
def sojourn_structure(successors: Successors, longest: int) -> Structure:
    """The entries are each substate's ageing, and then each change of state from each age."""
    table = successors.table
    source, column = (successors.listed() & ~successors.staying()).nonzero()
    substates = np.arange(len(table) * longest).reshape(-1, longest)
    older = np.minimum(substates + 1, substates[:, -1:])
    entered = np.repeat(table[source, column] * longest, longest)
    pattern = Pattern.of(
        np.append(substates, substates[source]), np.append(older, entered), substates.size
    )
    return Structure(table, (source * table.shape[1] + column).astype(np.int32), pattern)
