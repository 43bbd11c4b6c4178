"""The fundamental matrix of a set of transient states, found without any subtraction.

Its entry [i, j] is the expected time in j, from i, before the set is left. An ordinary solver
subtracts, and so loses a transition that is rare beside the others. As in the algorithm of
Grassmann, Taksar and Heyman, we eliminate states and add up what leaves each of the rest instead.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import csr_array, diags_array

MOST_DENSE = 4096
_FEW = 128  # So few states are quicker to handle as a dense matrix.


class _Round(NamedTuple):
    """Some eliminated states, none of which leads straight to another."""

    gone: Bool[np.ndarray, " n"]
    stay: Float[np.ndarray, "g 1"]
    outward: csr_array
    inward: csr_array


class Fundamental:
    """`flows` holds the rates or probabilities within the set, and `exits` those out of it.

    The diagonal is not read. It must be possible to leave the set from each of its states.
    """

    def __init__(self, flows: csr_array, exits: Float[np.ndarray, " n"]) -> None:
        self._rounds: list[_Round] = []
        with np.errstate(all="ignore"):
            while len(exits) > _FEW and 16 * flows.nnz < len(exits) ** 2:
                flows = off_diagonal(flows)
                gone = _independent_states(flows)
                outward, kept = flows[gone][:, ~gone], flows[~gone]
                stay, inward = 1 / (exits[gone] + outward.sum(1)), kept[:, gone]
                self._rounds.append(_Round(gone, stay[:, None], outward, inward))
                flows = kept[:, ~gone] + inward @ (diags_array(stay) @ outward)
                exits = exits[~gone] + inward @ (stay * exits[gone])
            if len(exits) > MOST_DENSE:
                raise ValueError(
                    f"This needs a dense matrix of {len(exits):,} states, and the limit is "
                    f"{MOST_DENSE:,}."
                )
            self._core = _inverse(flows.toarray(), exits)

    def times(self, columns: Float[np.ndarray, "n m"], transposed: bool = False) -> np.ndarray:
        """The product of the matrix, or of its transpose, with `columns`."""
        passed = []
        with np.errstate(all="ignore"):
            for gone, stay, outward, inward in self._rounds:
                down, up = (outward.T, inward.T) if transposed else (inward, outward)
                passed.append((gone, stay, up, columns[gone]))
                columns = columns[~gone] + down @ (stay * columns[gone])
            found = (self._core.T if transposed else self._core) @ columns
            for gone, stay, up, own in reversed(passed):
                whole = np.empty((len(gone), found.shape[1]))
                whole[gone], whole[~gone] = stay * (own + up @ found), found
                found = whole
        if not np.isfinite(found).all():
            raise OverflowError("An expected time in this chain is too long for float64.")
        return found


def off_diagonal(matrix: csr_array) -> csr_array:
    entries = matrix.tocoo()
    return with_entries(matrix, entries.row != entries.col)


def with_entries(matrix: csr_array, kept: Bool[np.ndarray, " E"]) -> csr_array:
    """With those stored entries that are marked and are not 0."""
    matrix = matrix.copy()
    matrix.data[~kept] = 0
    matrix.eliminate_zeros()
    return matrix


def _independent_states(flows: csr_array) -> Bool[np.ndarray, " n"]:
    """The states with fewer neighbours than any of their neighbours, so that little fills in."""
    (source, target), count = flows.nonzero(), flows.shape[0]
    neighbours = np.bincount(np.append(source, target), minlength=count)
    rank = neighbours * count + np.random.default_rng(0).permutation(count)
    chosen = np.ones(count, bool)
    chosen[np.where(rank[source] > rank[target], source, target)] = False
    return chosen


def _inverse(flows: Float[np.ndarray, "n n"], exits: Float[np.ndarray, " n"]) -> np.ndarray:
    """By halves: the second half sees the first only as further ways to move and to leave."""
    if len(exits) <= 1:
        return 1 / exits[:, None] * np.eye(len(exits))
    a, b = slice(len(exits) // 2), slice(len(exits) // 2, None)
    first = _inverse(flows[a, a], exits[a] + flows[a, b].sum(1))
    across, back = first @ flows[a, b], flows[b, a] @ first
    found = np.empty_like(flows)
    found[b, b] = _inverse(flows[b, b] + flows[b, a] @ across, exits[b] + back @ exits[a])
    found[a, b], found[b, a] = across @ found[b, b], found[b, b] @ back
    found[a, a] = first + found[a, b] @ back
    return found
