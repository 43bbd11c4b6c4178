"""Modules that make a graph of an input, or of another graph."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from seqppl.graphs._builders import lattice
from seqppl.graphs._compose import compose
from seqppl.graphs._graph import Graph, as_labels, require_graph
from seqppl.graphs._order import spans
from seqppl.graphs._weights import Source, Weights, traced
from seqppl.runtime._arguments import listing, non_negative, whole_number, within_memory


@dataclass(frozen=True, eq=False, slots=True)
class Segment:
    """The label of an arc that stands for `data`: the input's steps from `start` to `stop`."""

    start: int
    stop: int
    data: np.ndarray

    def __repr__(self) -> str:
        return f"[{self.start}:{self.stop}]"


class Segmenter(eqx.Module):
    """From an array `[steps, ...]`, the lattice of its segments of `shortest` to `longest` steps.

    `cuts(array)` lists the steps that a segment may start at; by default, all. A label has its
    segment's `start`, `stop` and `data`. A graph, such as a cheaper reader's, passes unchanged.
    """

    shortest: int = eqx.field(static=True)
    longest: int = eqx.field(static=True)
    cuts: Callable[[np.ndarray], Any] | None = eqx.field(static=True)

    def __init__(
        self, shortest: int, longest: int, cuts: Callable[[np.ndarray], Any] | None = None
    ) -> None:
        self.shortest = whole_number("shortest", shortest)
        self.longest, self.cuts = whole_number("longest", longest, self.shortest), cuts

    def __call__(self, x: Any) -> Graph:
        if isinstance(x, Graph):
            return x
        if traced(x):
            raise TypeError(
                "A Segmenter cuts data on the host, so no gradient passes it. Put a trained front "
                "end in the Recognizer's network, or make a graph of its outputs with steps."
            )
        x = np.array(x, float)
        if not x.ndim or not np.isfinite(x).all():
            raise ValueError("An input must be an array of steps, without NaN or infinity.")
        cuts = len(x) if self.cuts is None else [0, *np.asarray(self.cuts(x)).tolist(), len(x)]
        if np.max(cuts) > len(x):
            raise ValueError(f"There is a cut at {np.max(cuts)}, in an input of {len(x)} steps.")
        graph = lattice(cuts, self.shortest, self.longest)._trimmed()
        if not graph.start:
            raise ValueError(
                f"An input of shape {x.shape} cannot be cut, along its first axis, into segments "
                f"of {self.shortest} to {self.longest} steps."
            )
        labels = np.fromiter((Segment(a, b, x[a:b]) for a, b in graph._arcs.input), object)
        return graph._with(input=labels, output=labels)


class _Scorer(eqx.Module):
    network: Any
    count: int = eqx.field(static=True)
    normalize: bool = eqx.field(static=True)

    def __call__(self, window: Array) -> Float[Array, " C"]:
        scores = self.network(window)
        if jnp.shape(scores) != (self.count,):
            raise ValueError(
                f"The network must give a score for each of {self.count} labels, but for a window "
                f"of shape {window.shape} it gives the shape {jnp.shape(scores)}."
            )
        return jax.nn.log_softmax(scores) if self.normalize else scores


class Recognizer(eqx.Module):
    """Replaces each segment's arc with one for each of `labels`, weighted by `network`.

    `network` maps one window `[width, ...]`, which has the segment in its middle and zeros around,
    to a score for each label; `normalize` makes them log-probabilities. An arc that already has a
    label, from a cheaper recogniser, gains only that label's score. The label None writes nothing.
    """

    _scorer: _Scorer
    labels: tuple[Hashable, ...] = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(
        self, network: Any, labels: Iterable[Hashable], width: int, *, normalize: bool = False
    ) -> None:
        self.labels, self.width = tuple(as_labels(labels)), whole_number("width", width)
        if not self.labels or len(set(self.labels)) < len(self.labels):
            raise ValueError(f"labels must be one or more that differ, got {listing(self.labels)}.")
        if not callable(network):
            raise TypeError(
                f"network must be an Equinox module or a function, got {network!r:.60}."
            )
        self._scorer = _Scorer(network, len(self.labels), bool(normalize))

    @property
    def network(self) -> Any:
        return self._scorer.network

    def __call__(self, graph: Graph) -> Graph:
        arcs, count = require_graph(graph)._arcs, len(self.labels)
        row, segments = pd.factorize(arcs.input)
        if not len(segments):
            return graph
        codes = {label: i for i, label in enumerate(self.labels)}
        fresh = (arcs.input == arcs.output) & (row >= 0)
        known = (row >= 0) & ~fresh
        if unknown := set(arcs.output[known]) - set(codes):
            raise ValueError(f"The graph has labels that the recogniser lacks: {listing(unknown)}.")
        first = np.zeros(len(graph), int)
        first[known] = [codes[label] for label in arcs.output[known]]
        code, own = spans(first, np.where(fresh, count, 1))
        arcs, row = arcs.take(own), row[own]
        source = Source(self._scorer, self._windows(segments), count)
        weights = arcs.weights + Weights.taken(source, np.where(row < 0, -1, row * count + code))
        output = np.where(row < 0, arcs.output, as_labels(self.labels)[code])
        arcs = arcs._replace(output=output, weights=weights)
        return Graph._of(arcs, graph._start, graph._final, graph._is_trim)

    def _windows(self, segments: np.ndarray) -> Float[np.ndarray, "S width ..."]:
        if not all(isinstance(segment, Segment) for segment in segments):
            raise TypeError("A Recognizer takes a Segmenter's graph, whose labels are segments.")
        shape = len(segments), self.width, *segments[0].data.shape[1:]
        within_memory(f"A width of {self.width:,}", int(np.prod(shape, dtype=float)))
        windows = np.zeros(shape, jnp.result_type(float))
        for window, segment in zip(windows, segments, strict=True):
            if (spare := self.width - len(segment.data)) < 0:
                raise ValueError(f"The segment {segment} is longer than the width, {self.width}.")
            window[spare // 2 :][: len(segment.data)] = segment.data
        return windows


class Grammar(eqx.Module):
    """Composes with `graph`, and so keeps only what that reads, with its weights and outputs.

    With `learn`, training changes the weights of `graph`.
    """

    _graph: Graph = eqx.field(static=True)
    _weights: Float[Array, " A"] | None
    max_arcs: int = eqx.field(static=True)

    def __init__(self, graph: Graph, *, learn: bool = False, max_arcs: int = 5_000_000) -> None:
        own = require_graph(graph).weights
        self._weights = own if learn or traced(own) else None
        self._graph = graph.reweighted(None if traced(own) else np.asarray(own))
        self.max_arcs = whole_number("max_arcs", max_arcs)

    @property
    def graph(self) -> Graph:
        return self._graph if self._weights is None else self._graph.reweighted(self._weights)

    def __call__(self, graph: Graph) -> Graph:
        return compose(graph, self.graph, max_arcs=self.max_arcs)


class Calibration(eqx.Module):
    """A reader's last stage, as `calibrate` fits it. It divides every score by `temperature`.

    `doubt` is the chance that the scores say nothing of the truth, as when pruning has lost it.
    `read` takes that share from each answer's probability.
    """

    temperature: float = eqx.field(static=True)
    doubt: float = eqx.field(static=True)

    def __init__(self, temperature: float = 1.0, doubt: float = 0.0) -> None:
        self.temperature = float(non_negative("temperature", temperature))
        self.doubt = float(non_negative("doubt", doubt))
        if not self.temperature or self.doubt >= 1:
            raise ValueError(
                f"temperature must be above 0 and doubt below 1, got {temperature} and {doubt}."
            )

    def __call__(self, graph: Graph) -> Graph:
        weights = require_graph(graph)._arcs.weights
        return graph._with(weights=weights * (1 / self.temperature))
