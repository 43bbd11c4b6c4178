"""`Graph`: a weighted acceptor or transducer."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Shaped

from seqppl.graphs._layers import Layers
from seqppl.graphs._order import Indices, depths, on_a_cycle, reached
from seqppl.graphs._weights import Weights, padded, part_of, traced
from seqppl.runtime._arguments import counted, plain, whole_number, within_memory

Labels = Shaped[np.ndarray, " A"]
"""Objects, with None for an empty label."""

_DRAWN_NODES, _DRAWN_PAIRS = 60, 200


class Arcs(NamedTuple):
    source: Indices
    target: Indices
    input: Labels
    output: Labels
    weights: Weights

    def take(self, arcs: Indices) -> "Arcs":
        return Arcs._make(x[arcs] for x in self)


class Graph:
    """Numbered nodes, and arcs `(source, target, label)` or `(source, target, input, output)`.

    A label is any hashable value, and None is the empty one. A path leads from a `start` node to a
    `final` one, by default the highest. Its score is the sum of its arcs' `weights`, which are 0 by
    default: higher is better, and `-inf` is impossible. Gradients reach weights in JAX arrays.

    >>> Graph([(0, 1, "a"), (0, 1, "b"), (1, 2, None, "!")], [0.5, -1, 0])
    Graph(3 nodes, 3 arcs)
    """

    def __init__(
        self, arcs: Iterable[Any], weights: Any = None, *, start: Any = 0, final: Any = None
    ) -> None:
        rows = list(arcs)
        for i, arc in enumerate(rows):
            if not isinstance(arc, tuple | list | np.ndarray) or len(arc) not in (3, 4):
                raise ValueError(
                    f"Arc {i} must be (source, target, label) or (source, target, input, output), "
                    f"got {arc!r}. Weights are a separate argument."
                )
        source, target = (_nodes("A node", [arc[i] for arc in rows]) for i in (0, 1))
        read, written = (as_labels(arc[i] for arc in rows) for i in (2, -1))
        if any(
            isinstance(b, float) and not isinstance(a, float)
            for a, b in zip(read, written, strict=True)
        ):
            raise ValueError(
                "An arc's fourth entry is its output. Weights are a separate argument."
            )
        first = _nodes("start", start)
        last = np.concatenate([source, target, first]).max(initial=0) if final is None else final
        own = Arcs(source, target, read, written, Weights.of(weights, len(rows)))
        self._set(own, first, _nodes("final", last))

    @classmethod
    def _of(cls, arcs: Arcs, start: Any, final: Any, is_trim: bool = False) -> "Graph":
        graph = cls.__new__(cls)
        graph._is_trim = is_trim
        graph._set(arcs, np.array(start, int, ndmin=1), np.array(final, int, ndmin=1))
        return graph

    def _set(self, arcs: Arcs, start: Indices, final: Indices) -> None:
        self._arcs, self._start, self._final = arcs, np.unique(start), np.unique(final)
        self._nodes = 1 + int(max(x.max(initial=-1) for x in (*arcs[:2], start, final)))
        within_memory("The highest node's number", 16 * self._nodes)

    @property
    def arcs(self) -> list[tuple[int, int, Hashable, Hashable]]:
        """Each arc's source, target, input and output."""
        return list(zip(*(x.tolist() for x in self._arcs[:4]), strict=True))

    @property
    def start(self) -> list[int]:
        return self._start.tolist()

    @property
    def final(self) -> list[int]:
        return self._final.tolist()

    @property
    def weights(self) -> Float[Array, " A"]:
        recipe = self._arcs.weights.recipe((padded(len(self)),), np.arange(len(self)))
        return part_of(recipe(), slice(len(self)))

    def reweighted(self, weights: Any, *, add: bool = False) -> "Graph":
        """The same arcs with other weights or, with `add`, with these added to their own."""
        new = Weights.of(weights, len(self))
        return self._with(weights=self._arcs.weights + new if add else new)

    def to_frame(self) -> pd.DataFrame:
        """A row for each arc."""
        columns = dict(zip(Arcs._fields[:4], self._arcs[:4], strict=True))
        return pd.DataFrame(columns | {"weight": np.asarray(self.weights)})

    def plot(self, ax: Any = None) -> Any:
        """Draw the graph, as a notebook does by itself. Returns the Matplotlib axes."""
        from seqppl.drawing import _graphs

        if not self._drawable():
            raise ValueError(
                f"{self} is too large to draw: the limit is {_DRAWN_NODES} nodes, and "
                f"{_DRAWN_PAIRS} pairs of them with arcs. Prune it, or see to_frame()."
            )
        depth = depths(*self._arcs[:2], self._nodes)
        return _graphs.graph(ax, self.to_frame(), depth, self.start, self.final)

    def __len__(self) -> int:
        """The number of arcs."""
        return len(self._arcs.source)

    def __repr__(self) -> str:
        return f"Graph({counted(self._nodes, 'node')}, {counted(len(self), 'arc')})"

    def _repr_png_(self) -> bytes | None:
        from seqppl.drawing import _graphs

        return _graphs.png(self.plot()) if self._nodes and self._drawable() else None

    def _drawable(self) -> bool:
        pairs = self._arcs.source * self._nodes + self._arcs.target
        return self._nodes <= _DRAWN_NODES and len(np.unique(pairs)) <= _DRAWN_PAIRS

    def _with(self, **changes: Any) -> "Graph":
        """With other labels or weights."""
        return Graph._of(self._arcs._replace(**changes), self._start, self._final, self._is_trim)

    @cached_property
    def _is_trim(self) -> bool:
        """Whether every node is known to lie on a path. Like any cache, it is not saved."""
        return False

    def _useful(self, accessible: bool = False) -> tuple[Indices, Indices]:
        """The arcs that lie on a path, and the nodes' numbers among such nodes, or -1.

        `accessible` says that a start is known to lead to every node.
        """
        if self._is_trim:
            return np.arange(len(self)), np.arange(self._nodes)
        source, target = self._arcs[:2]
        kept = reached(target, source, self._final, self._nodes)
        if not accessible:
            kept &= reached(source, target, self._start, self._nodes)
        return np.flatnonzero(kept[source] & kept[target]), np.where(kept, kept.cumsum() - 1, -1)

    def _trimmed(self, accessible: bool = False) -> "Graph":
        own, number = self._useful(accessible)
        arcs, start, final = self._arcs.take(own), number[self._start], number[self._final]
        arcs = arcs._replace(source=number[arcs.source], target=number[arcs.target])
        return Graph._of(arcs, start[start >= 0], final[final >= 0], is_trim=True)

    @cached_property
    def _layers(self) -> Layers:
        own, number = self._useful()
        start, final = (x[x > 0] for x in (number[self._start] + 1, number[self._final] + 1))
        if not len(start):
            raise ValueError(
                "has no path from a start node to a final one. If it is a composition, check that "
                "its parts have a string in common, and that labels agree: '1' is not 1."
            )
        sink, (source, target) = number.max() + 2, (number[x[own]] + 1 for x in self._arcs[:2])
        source = np.concatenate([source, np.zeros_like(start), final])
        target = np.concatenate([target, start, np.full_like(final, sink)])
        depth = depths(source, target, sink + 1)
        if (depth < 0).any():
            node = np.flatnonzero(number + 1 == on_a_cycle(source, target, depth))[0]
            raise ValueError(
                f"has a cycle through node {node}, and so endless paths. Compose it with an "
                "acyclic graph first. A cycle of empty labels outlasts even that."
            )
        order = np.argsort(target, kind="stable")
        own = np.append(own, np.full(len(source) - len(own), -1))[order]
        return Layers(source[order], target[order], own, self._arcs.weights[own], depth)

    @cached_property
    def _merged_layers(self) -> Layers:
        return self._layers.merged()


def as_labels(values: Iterable[Any]) -> Labels:
    """A JAX or NumPy number becomes Python's, so that it equals the same label typed by hand."""
    if not isinstance(values, Iterable):
        raise TypeError(f"Expected a string or a list of labels, got {values!r}.")
    if traced(values):
        raise TypeError("Labels shape a graph, so they cannot be arguments of jit or vmap.")
    if isinstance(values, str | range):
        return np.fromiter(values, object)
    listed = values.tolist() if hasattr(values, "tolist") else values
    labels = np.fromiter((plain(x) for x in listed), object)
    for label in labels:
        if not isinstance(label, Hashable):
            raise TypeError(f"A label must be hashable, such as a string, got {label!r:.60}.")
    if any(label is not None for label in labels[pd.isna(labels)]):
        raise ValueError("A label is NaN or missing. The empty label is None.")
    return labels


def require_graph(graph: Any) -> Graph:
    if not isinstance(graph, Graph):
        raise TypeError(f"Expected a Graph, got {graph!r:.60}.")
    return graph


def _nodes(name: str, nodes: Any) -> Indices:
    nodes = nodes if isinstance(nodes, Iterable) and not isinstance(nodes, str) else [nodes]
    return np.array([whole_number(name, x, 0) for x in nodes], int)
