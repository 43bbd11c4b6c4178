"""The schemas of weighted graphs and of the readers that are made from them."""

from typing import Any

from seqppl.parameters._given import require_shape
from seqppl.runtime._arguments import whole_number
from seqppl.storage._schema import Schema, are_indices, require


def _check_graph(graph: Any) -> None:
    *columns, weights = graph._arcs
    sizes = {len(x) for x in (*columns, weights.fixed, weights.terms)}
    require(len(sizes) == 1, "The parts of a graph's arcs have different lengths")
    for nodes in (*columns[:2], graph._start, graph._final):
        require(are_indices(nodes, graph._nodes), "A graph names a node that it lacks")


def _check_grammar(grammar: Any) -> None:
    whole_number("max_arcs", grammar.max_arcs)
    require_shape("weights", grammar._weights, (len(grammar._graph),))


SCHEMAS = [
    Schema("Graph", "graphs._graph", "_arcs _start _final _nodes", check=_check_graph),
    Schema("Arcs", "graphs._graph", "source target input output weights"),
    Schema("Weights", "graphs._weights", "fixed terms sources"),
    Schema("Source", "graphs._weights", "values rows width factor", defaults={"factor": 1.0}),
    Schema("Reader", "graphs._reader", "stages", rebuild=lambda kind, x: kind(*x.stages)),
    Schema("Grammar", "graphs._transformers", "_graph _weights max_arcs", check=_check_grammar),
    Schema(
        "Recognizer",
        "graphs._transformers",
        "_scorer labels width",
        rebuild=lambda kind, x: kind(x._scorer.network, x.labels, x.width),
    ),
    Schema(
        "Calibration",
        "graphs._transformers",
        "temperature doubt",
        rebuild=lambda kind, x: kind(x.temperature, x.doubt),
    ),
    Schema("_Scorer", "graphs._transformers", "network count normalize"),
    Schema(
        "Segmenter",
        "graphs._transformers",
        "shortest longest cuts",
        rebuild=lambda kind, x: kind(x.shortest, x.longest),
    ),
    Schema(
        "Cascade",
        "graphs._cascade",
        "cheap costly _rule",
        rebuild=lambda kind, x: kind(x.cheap, x.costly, **x._rule),
    ),
    Schema("Training", "graphs._training", "model history"),
]
