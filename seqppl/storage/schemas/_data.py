"""The schemas of data, of what reads its inputs, and of a chain."""

from typing import Any

import pandas as pd

from seqppl.chain._chain import check_chain
from seqppl.data._packing import Layout
from seqppl.data._per_sequence import checked_weights
from seqppl.data._templates import Template, affixes, bias, ends, ngrams, shape
from seqppl.parameters._given import checked
from seqppl.runtime._arguments import whole_number
from seqppl.storage._schema import Schema, are_indices, require
from seqppl.storage._values import Form


def _check_sequences(data: Any) -> None:
    lengths, inputs = data.layout.lengths, data._inputs
    require(are_indices(lengths, 2**62), "A sequence's length must be a whole number from 0")
    by_step = data._observations, data._labels, data._times, data._rows, *(inputs or ())[1:]
    for parts, size in ((by_step, lengths.sum()), ((data._ids, data._groups), len(lengths))):
        sizes = {part.shape[0] for part in parts if part is not None}
        require(sizes <= {size}, "The parts of the data have different lengths")
    if data._weights is not None:
        checked_weights(data._weights, len(lengths))
    if inputs is not None:
        width = inputs.width + inputs.sparse.shape[1]
        require(width == len(inputs.names), "The inputs have more or fewer names than columns")
        for values in (inputs.dense, inputs.sparse.data):
            checked("The inputs", values[~pd.isna(values)])


def _check_chain(chain: Any) -> None:
    whole_number("substates", chain.substates)
    check_chain(chain)


def _make_template(maker: str, **arguments: Any) -> Template:
    makers: dict[str, Any] = {x.__name__: x for x in (affixes, bias, ends, ngrams, shape)}
    return makers[maker](**arguments)


SCHEMAS = [
    Schema(
        "Sequences",
        "data._sequences",
        "_layout=layout _observations _channels _labels _inputs _weights _ids _times _groups _rows "
        "_cache _levels _frequency _listed _refusal _warning _filled _timed _interpolated",
        defaults=dict.fromkeys(["_levels", "_frequency", "_listed", "_refusal", "_warning"])
        | {"_filled": False, "_timed": False, "_interpolated": False},
        check=_check_sequences,
    ),
    Schema("Inputs", "data._inputs", "names dense sparse"),
    Schema("Design", "data._design", "chosen names references positions"),
    Schema(
        "FormulaDesign",
        "data.formulas._formula",
        "chosen names references positions states typical",
        check=lambda x: x.require_sound(),
    ),
    Schema("JoinedDesign", "data._choice", "chosen names references positions parts"),
    Schema("Vocabulary", "data._vocabulary", "names width", unsaved="_latest"),
    Schema(
        "Chain",
        "chain._chain",
        "start node edge stop length substates",
        defaults={"substates": 1},
        check=_check_chain,
    ),
]
FORMS = {
    "Layout": Form(
        Layout, lambda x: {"lengths": x.lengths, "apart": x.apart, "groups": x.groups}, Layout
    ),
    "Template": Form(Template, lambda x: {"maker": x.maker} | x.arguments, _make_template),
}
