"""The columns that a model's weights act on."""

from dataclasses import replace

from seqppl.data._design import Design
from seqppl.data._sequences import Sequences


def resolved(design: Design, data: Sequences, weights: int) -> Design:
    """Data with no steps has no columns to go by, so then there is one for each weight."""
    if data.layout.size or design.names is not None or not design.chosen:
        return design.resolved(data)
    names = design.labels(weights)
    return replace(design, names=names, positions=names if design.chosen is True else ())
