"""`Reader`: from inputs to answers."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import equinox as eqx

from seqppl.graphs._answers import Answers, answered, joined
from seqppl.graphs._batch import Batch
from seqppl.graphs._graph import Graph
from seqppl.graphs._transformers import Calibration
from seqppl.runtime._progress import progress_bar

_ARCS = 2**18  # About so many are scored at once.


class Reader(eqx.Module):
    """Transformers in a row. Each takes what the one before gives, and the last gives a `Graph`.

    A transformer is any function or Equinox module, another reader included. `stages` holds them.
    """

    stages: tuple[Any, ...]

    def __init__(self, *stages: Callable[[Any], Any]) -> None:
        if not stages or not all(map(callable, stages)):
            raise TypeError(
                "A Reader takes one or more transformers, as separate arguments. For a graph, that "
                "is Grammar(graph)."
            )
        self.stages = stages

    def __call__(self, x: Any) -> Graph:
        for stage in self.stages:
            x = stage(x)
        return x

    def read(self, inputs: Any, *, candidates: int = 32, progress: bool = True) -> Answers:
        """The most probable answer for each of a list of inputs, as `graphs.read` finds it."""
        found = [answered(x, candidates) for _, x in batches(self, inputs, progress)]
        return joined(found, trust(self))

    def _uncalibrated(self) -> "Reader":
        *first, last = self.stages
        if isinstance(last, Reader):
            return Reader(*first, last._uncalibrated())
        return Reader(*first) if first and isinstance(last, Calibration) else self


def trust(stage: Any) -> float:
    """The share of the probability that no `Calibration` within the stage doubts."""
    if isinstance(stage, Reader):
        return math.prod(map(trust, stage.stages))
    return 1 - stage.doubt if isinstance(stage, Calibration) else 1.0


def listed(name: str, items: Any) -> list[Any]:
    if isinstance(items, str | Graph) or not hasattr(items, "__iter__"):
        raise TypeError(f"{name} must be a list, with one entry for each example.")
    if not (items := list(items)):
        raise ValueError(f"{name} is empty.")
    return items


def graph_of(model: Callable[[Any], Any], inputs: Sequence[Any], i: int) -> Graph:
    try:
        graph = model(inputs[i])
    except ValueError as error:
        raise ValueError(f"Input {i}: {error}") from error
    if not isinstance(graph, Graph):
        raise TypeError(f"The last transformer must give a Graph, got {graph!r:.60}.")
    return graph


def batches(model: Any, inputs: Any, progress: bool) -> Iterator[tuple[list[Any], Batch]]:
    inputs, graphs, arcs = listed("inputs", inputs), [], 0
    with progress_bar("Reading", len(inputs), "input", progress) as bar:
        for i in range(len(inputs)):
            graphs.append(graph_of(model, inputs, i))
            if (arcs := arcs + len(graphs[-1])) > 0.9 * _ARCS or i + 1 == len(inputs):
                own = range(i + 1 - len(graphs), i + 1)
                yield (
                    inputs[own.start : own.stop],
                    Batch(graphs, [f"Input {j}'s graph" for j in own]),
                )
                bar.update(len(graphs))
                graphs, arcs = [], 0
