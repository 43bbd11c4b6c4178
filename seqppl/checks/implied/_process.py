"""`Process`: one Markov chain with constant transitions, in discrete or continuous time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import connected_components, dijkstra

from seqppl.checks.implied._fundamental import off_diagonal, with_entries


@dataclass(frozen=True, eq=False)
class Process:
    """A chain over S substates, each of which belongs to one of the K states that a user sees.

    `matrix` holds one step's probabilities or, if the process is `continuous`, the rates. Only
    what is possible is stored. Time is counted in steps, or in the unit of the rates.
    """

    matrix: csr_array
    initial: Float[np.ndarray, " S"]
    state: Int[np.ndarray, " S"]
    continuous: bool = False

    @cached_property
    def flows(self) -> csr_array:
        """The matrix without its diagonal. Expected times follow from it alike in either time."""
        return off_diagonal(self.matrix)

    @cached_property
    def membership(self) -> csr_array:
        """`[S, K]`: a product with it sums over each state's substates."""
        return indicator(self.state, self.state.max() + 1)

    @cached_property
    def within_states(self) -> csr_array:
        """The entries of the matrix that continue a sojourn."""
        entries = self.matrix.tocoo()
        return with_entries(self.matrix, self.state[entries.row] == self.state[entries.col])

    @cached_property
    def between_states(self) -> csr_array:
        """The entries of the matrix that end a sojourn."""
        entries = self.matrix.tocoo()
        return with_entries(self.matrix, self.state[entries.row] != self.state[entries.col])

    @cached_property
    def closed_class(self) -> Int[np.ndarray, " S"]:
        """The number of each substate's closed communicating class, or -1 if it is transient."""
        count, group = connected_components(self.flows, connection="strong")
        source, target = (group[x] for x in self.flows.nonzero())
        closed = np.ones(count, bool)
        closed[source[source != target]] = False
        return np.where(closed, closed.cumsum() - 1, -1)[group]

    def by_state(self, weights: Float[np.ndarray, " S"]) -> csr_array:
        """`[K, S]`: each state's distribution over its substates, in proportion to `weights`."""
        totals = (weights @ self.membership)[self.state]
        rows = csr_array(self.membership.T @ diags_array(weights / np.where(totals > 0, totals, 1)))
        rows.eliminate_zeros()
        return rows


def indicator(group: Int[np.ndarray, " S"], groups: int) -> csr_array:
    """`[S, groups]`, with a 1 for each member. A group of -1 is none."""
    members = np.flatnonzero(group >= 0)
    return csr_array((np.ones(len(members)), (members, group[members])), (len(group), groups))


def can_reach(flows: csr_array, targets: Bool[np.ndarray, " S"]) -> Bool[np.ndarray, " S"]:
    """The substates from which some path, perhaps of no steps, leads to a target."""
    if not targets.any():
        return targets
    return dijkstra(flows.T, indices=targets.nonzero()[0], unweighted=True, min_only=True) < np.inf
