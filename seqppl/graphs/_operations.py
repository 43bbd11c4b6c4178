"""Union, concatenation, closure and projection."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from seqppl.graphs._graph import Arcs, Graph, require_graph
from seqppl.graphs._order import Indices
from seqppl.graphs._weights import Weights
from seqppl.runtime._arguments import one_of


def union(*graphs: Graph) -> Graph:
    """The paths of any of the graphs."""
    arcs, starts, finals, _ = _side_by_side(graphs)
    return Graph._of(_joined(arcs), np.concatenate(starts), np.concatenate(finals))


def concatenate(*graphs: Graph) -> Graph:
    """A path of each graph in turn, joined by empty arcs."""
    arcs, starts, finals, nodes = _side_by_side(graphs)
    for hub, (final, start) in enumerate(zip(finals, starts[1:], strict=False), nodes):
        arcs += [_empty(final, hub), _empty(hub, start)]
    return Graph._of(_joined(arcs), starts[0], finals[-1])


def closure(graph: Graph) -> Graph:
    """Any number of the graph's paths in turn, or none. It has cycles: compose it, then score."""
    arcs, (start,), (final,), hub = _side_by_side([graph])
    return Graph._of(_joined([*arcs, _empty(final, hub), _empty(hub, start)]), hub, hub)


def project(graph: Graph, side: str = "output") -> Graph:
    """The acceptor of a transducer's "output" labels, or of its "input" ones."""
    one_of("side", side, ("input", "output"))
    labels = getattr(require_graph(graph)._arcs, side)
    return graph._with(input=labels, output=labels)


def _side_by_side(graphs: Sequence[Graph]) -> tuple[list[Arcs], list[Indices], list[Indices], int]:
    """The arcs, starts and finals with no node shared, and the number of nodes."""
    if not graphs:
        raise ValueError("Give at least one graph.")
    arcs, starts, finals, first = [], [], [], 0
    for graph in map(require_graph, graphs):
        own = graph._arcs
        arcs.append(own._replace(source=own.source + first, target=own.target + first))
        starts.append(graph._start + first)
        finals.append(graph._final + first)
        first += graph._nodes
    return arcs, starts, finals, first


def _empty(source: Any, target: Any) -> Arcs:
    source, target = np.broadcast_arrays(source, target)
    labels = np.full(len(source), None)
    return Arcs(source, target, labels, labels, Weights.of(None, len(source)))


def _joined(parts: list[Arcs]) -> Arcs:
    *columns, weights = zip(*parts, strict=True)
    return Arcs._make([*map(np.concatenate, columns), Weights.joined(weights)])
