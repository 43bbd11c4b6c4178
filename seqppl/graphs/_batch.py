"""Graphs of any shapes, laid out as one for the compiled passes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from seqppl.graphs._graph import Graph, require_graph
from seqppl.graphs._schedule import scheduled
from seqppl.graphs._weights import Weights, traced
from seqppl.runtime._machine import require_unforked


class Batch:
    """`own` is the position in its graph of each slot's arc, or -1. `names` are for errors.

    A `merged` batch may have fewer nodes and arcs, and serves only for the graphs' scores.
    """

    def __init__(
        self, graphs: Any, names: Sequence[str] | None = None, *, merged: bool = False
    ) -> None:
        require_unforked()
        self.single = not isinstance(graphs, Iterable)
        self.graphs: list[Graph] = list(map(require_graph, [graphs] if self.single else graphs))
        count = len(self.graphs)
        if not count:
            raise ValueError("The list of graphs is empty.")
        self.names = names or (
            ["The graph"] if self.single else [f"Graph {i}" for i in range(count)]
        )
        layers = []
        for graph, name in zip(self.graphs, self.names, strict=True):
            try:
                layers.append(graph._merged_layers if merged else graph._layers)
            except ValueError as error:
                raise ValueError(f"{name} {error}") from None
        self.plan: Any
        self.plan, places = scheduled(layers)
        own = np.concatenate([x.own for x in layers])
        self.own = np.full(self.plan.source.shape, -1)
        self.own.put(places[: len(own)], own)
        links = Weights.of(None, len(places) - len(own))
        weights = Weights.joined([*(x.weights for x in layers), links])
        self.recipe = weights.recipe(self.own.shape, places)

    def weights(self) -> Float[Array, "slots size"]:
        found = self.recipe()
        if not traced(found) and not np.asarray(found).max() < np.inf:
            node, slot = np.argwhere(~(np.asarray(found).T < np.inf))[0]
            raise ValueError(
                f"{self.names[self.plan.owner[node]]} has the weight "
                f"{np.asarray(found)[slot, node]} on arc {self.own[slot, node]}. A weight is a "
                "finite number, or -inf."
            )
        return found

    def require_paths(self, scores: Any) -> None:
        """Under `jit` or `grad` this cannot be known, and the score stays `-inf`."""
        if not traced(scores):
            for i in np.flatnonzero(np.asarray(scores)[: len(self.graphs)] == -np.inf)[:1]:
                raise ValueError(f"{self.names[i]} has no path without a weight of -inf.")

    def places(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The slot and the node of each graph's arcs. Those on no path get one in the padding."""
        ends, real = np.cumsum([0, *map(len, self.graphs)]), np.nonzero(self.own >= 0)
        places = np.full((2, ends[-1]), -1)
        places[:, ends[self.plan.owner[real[1]]] + self.own[real]] = real
        return [(slot, node) for slot, node in np.split(places, ends[1:-1], axis=1)]

    def results(self, each: list[Any]) -> Any:
        return each[0] if self.single else each
