"""A graph in the form that is scored, and the same with fewer nodes."""

from typing import NamedTuple

import numpy as np

from seqppl.graphs._order import Indices, grouped
from seqppl.graphs._weights import Weights


class Layers(NamedTuple):
    """A graph's useful arcs, between a new root, which is node 0, and a new sink, the last node.

    The arcs are in order of target. `own` is each one's position in the graph, or -1 for those at
    the root or the sink. A node's `depth` is greater than that of any node before it.
    """

    source: Indices
    target: Indices
    own: Indices
    weights: Weights
    depth: Indices

    def merged(self) -> "Layers":
        """With one node for all those that leave by the same weights to the same targets.

        This is one round of minimisation. It keeps the paths' scores, and so their gradients, but
        not their labels. It pays where a grammar remembers what changes no weight, as CTC's does.
        """
        stand_in = self._stand_ins()
        stays = stand_in == np.arange(len(stand_in))
        if stays.all():
            return self
        number, depth = (stays.cumsum() - 1)[stand_in], np.zeros(stays.sum(), int)
        np.maximum.at(depth, number, self.depth)
        arcs = np.flatnonzero(stays[self.source])
        arcs = arcs[np.argsort(number[self.target[arcs]], kind="stable")]
        source, target = number[self.source[arcs]], number[self.target[arcs]]
        return Layers(source, target, self.own[arcs], self.weights[arcs], depth)

    def _stand_ins(self) -> Indices:
        """For each node, an earlier one with the same arcs out of it, or else itself."""
        nodes, fixed, terms = np.arange(len(self.depth)), self.weights.fixed, self.weights.terms
        # A checksum proposes the candidates, whose arcs are then compared one by one.
        checksum = np.bincount(self.source, np.sqrt(self.target) * (terms.sum(1) + 0.5), len(nodes))
        _, first, group = np.unique(checksum, return_index=True, return_inverse=True)
        if len(first) == len(nodes):
            return nodes
        order, bounds = grouped(self.source, len(nodes))
        degree, source = np.diff(bounds), self.source[order]
        found = np.where(degree[first[group]] == degree, first[group], nodes)
        twin = order[np.arange(len(order)) + (bounds[found] - bounds[:-1])[source]]
        differs = (self.target[order] != self.target[twin]) | (fixed[order] != fixed[twin])
        differs |= (terms[order] != terms[twin]).any(1)
        found[source[differs]] = source[differs]
        return found
