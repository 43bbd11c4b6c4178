"""Which of a tagger's weights the data calls for, from each feature's count with each label."""

import operator
from collections.abc import Hashable
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Int
from scipy.sparse import csr_array

from seqppl.data._sample import combined
from seqppl.data._sequences import Sequences
from seqppl.data._vocabulary import Vocabulary
from seqppl.models._batch import label_codes
from seqppl.models.tagging._tagger_data import Options, linear_inputs, require_legal
from seqppl.parameters._network import Network
from seqppl.runtime._arguments import within_memory

Counts: TypeAlias = csr_array | Bool[np.ndarray, "F C"]
"""A row for each feature. A column for each label or move, and a last one for all of them."""


def wanted_weights(
    data: Sequences,
    vocabularies: list[Vocabulary],
    states: tuple[Hashable, ...],
    network: Network | None,
    options: Options,
) -> list[Bool[np.ndarray, "F *states"]]:
    """For the features of the states, and then for those of the moves. Labels must be legal.

    A dense feature gets every weight. A sparse one gets those of the labels that it occurs with
    often enough, and all if it occurs so often where a label is unknown.
    """
    count = len(states)
    shapes = [(len(x.names), *[count] * axes) for axes, x in enumerate(vocabularies, 1)]
    for shape in shapes:
        within_memory(f"A table of {shape[0]:,} features", 4 * int(np.prod(shape, dtype=float)))

    def counts_of(part: Sequences) -> tuple[Counts, ...]:
        labels = label_codes(states, part)
        labels = np.full(part._layout.size, -1) if labels is None else labels
        require_legal(labels, states, options, part)
        before = np.roll(labels, 1)
        single = np.where(options.all_weights | (labels < 0), count, labels)
        move = np.where((single == count) | (before < 0), count**2, before * count + labels)
        columns = single, np.where(part._layout.step > 0, move, -1)
        inputs = linear_inputs(part, network, options)
        return tuple(
            _counts(own.encode(given)[1], column, count**axes + 1, part, options)
            for axes, own, given, column in zip((1, 2), vocabularies, inputs, columns, strict=True)
        )

    totals = combined(data, counts_of, lambda a, b: tuple(map(operator.add, a, b)))
    found = []
    for total, vocabulary, shape in zip(totals, vocabularies, shapes, strict=True):
        if isinstance(total, csr_array):
            total = (total >= (options.min_total or options.min_count)).toarray()
        wanted = total[:, :-1] | total[:, -1:]
        wanted[: vocabulary.width] = True
        found.append(wanted.reshape(shape))
    return found


def _counts(
    features: csr_array,
    column: Int[np.ndarray, " N"],
    width: int,
    data: Sequences,
    options: Options,
) -> Counts:
    """A step whose `column` is -1 is skipped. Without a cutoff, only presence is noted."""
    shape, entries = (features.shape[1], width), np.diff(features.indptr)
    column = column.repeat(entries)
    counted = slice(None) if column.min(initial=0) >= 0 else column >= 0
    cells = features.indices[counted], column[counted]
    if options.min_total is None and options.min_count == 1:
        seen = np.zeros(shape, bool)
        seen[cells] = True
        return seen
    amounts = (features.data != 0).astype(float)
    if options.min_total is not None:
        weights = data._step_weights()
        amounts = features.data * (1 if weights is None else weights.repeat(entries))
    return csr_array((amounts[counted], cells), shape)
