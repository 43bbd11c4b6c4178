"""Graphs of any shapes, laid out as one for the compiled passes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from seqppl.graphs._graph import Graph, require_graph
from seqppl.graphs._order import spans
from seqppl.graphs._sweeps import Schedule
from seqppl.graphs._weights import Weights, padded, traced
from seqppl.runtime._machine import require_unforked

_WIDTHS = (32, 256, 2048)
_OVERHEAD = 100  # A step takes about as long as this many arcs.


class Batch:
    """`own` is each laid-out arc's position in its graph, or -1. `names` are for errors."""

    def __init__(self, graphs: Any, names: Sequence[str] | None = None) -> None:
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
                layers.append(graph._layers)
            except ValueError as error:
                raise ValueError(f"{name} {error}") from None
        sources, targets, owns, weights, depths = zip(*layers, strict=True)
        ends, depth = np.cumsum([0, *map(len, depths)]), np.concatenate(depths)
        number = np.empty(len(depth), np.int32)
        number[np.argsort(depth, kind="stable")] = np.arange(len(depth))
        owner = np.repeat(np.arange(count), list(map(len, owns)))
        source, target = (np.concatenate(x) + ends[owner] for x in (sources, targets))
        order, levels = np.argsort(number[target], kind="stable"), np.bincount(depth[target])
        width = min(_WIDTHS, key=lambda x: (-(-levels // x)).sum() * (x + _OVERHEAD))
        width = _WIDTHS[0] if len(order) < padded(0) else width
        step, level = spans(np.zeros_like(levels), -(-levels // width))
        cuts = np.append((levels.cumsum() - levels)[level] + width * step, len(order))
        size = padded(max(len(order), len(depth)) + width + 1)
        arrays = number[source[order]], number[target[order]], owner[order], number[ends[1:] - 1]
        counts = (np.array(x, np.int32) for x in (len(step), count))
        fields: list[Any] = [*(_filled(x, size) for x in (*arrays, cuts)), *counts, width]
        self.plan: Any = Schedule(*fields)
        self.own, self.recipe = (
            np.concatenate(owns)[order],
            Weights.joined(weights)[order].recipe(size),
        )

    def weights(self) -> Float[Array, " size"]:
        found = self.recipe()
        if not traced(found):
            for place in np.flatnonzero(~(np.asarray(found) < np.inf))[:1]:
                raise ValueError(
                    f"{self.names[self.plan.owner[place]]} has the weight "
                    f"{np.asarray(found)[place]} on arc {self.own[place]}. A weight is a finite "
                    "number, or -inf."
                )
        return found

    def require_paths(self, scores: Any) -> None:
        """Under `jit` or `grad` this cannot be known, and the score stays `-inf`."""
        if not traced(scores):
            for i in np.flatnonzero(np.asarray(scores)[: len(self.graphs)] == -np.inf)[:1]:
                raise ValueError(f"{self.names[i]} has no path without a weight of -inf.")

    def places(self) -> list[np.ndarray]:
        """Where each graph's arcs were laid out. Those on no path get a place in the padding."""
        ends, real = np.cumsum([0, *map(len, self.graphs)]), np.flatnonzero(self.own >= 0)
        places = np.full(ends[-1], len(self.plan.owner) - 1)
        places[ends[self.plan.owner[real]] + self.own[real]] = real
        return np.split(places, ends[1:-1])

    def results(self, each: list[Any]) -> Any:
        return each[0] if self.single else each


def _filled(places: np.ndarray, size: int) -> Any:
    return np.pad(places.astype(np.int32), (0, size - len(places)), constant_values=size - 1)
