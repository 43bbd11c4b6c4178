"""Grows a tagger to fit its data: a state for each label, and weights for the features seen."""

import operator
from collections.abc import Hashable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Int
from scipy.sparse import csr_array

from seqppl.data._inputs import Inputs
from seqppl.data._labels import label_cells, label_codes
from seqppl.data._sample import combined
from seqppl.data._sequences import Sequences
from seqppl.data._tags import Tags
from seqppl.data._vocabulary import Vocabulary
from seqppl.models._states import require_few
from seqppl.models.tagging._structure import Options, Structure
from seqppl.parameters._origins import require_resolved
from seqppl.runtime._arguments import listing, warn, within_memory

Counts: TypeAlias = csr_array | Bool[np.ndarray, "F C"]
"""A row for each feature. A column for each label or transition, and a last one for all of them."""


def grown(old: Structure, data: Sequences) -> tuple[Structure, list[Int[np.ndarray, " n"]]]:
    """Also returns the new places of the old entries of `weight`, and of `transition_weight`."""
    old = old._replace(options=old.options.resolved(data))
    new, options = old._replace(states=_states_for(old, data)), old.options
    inputs = old.linear_inputs(data)
    vocabularies = [x.vocabulary.including(own) for x, own in zip(old.linears, inputs, strict=True)]
    chosen = options.transition_inputs
    if chosen and not vocabularies[1].names:
        raise ValueError(
            f"transition_inputs picks none of the features: {listing(inputs[0].names[:12])}."
        )
    wanted = _wanted_weights(new, vocabularies, data)
    nodes, node_places = old.nodes.including(vocabularies[0], wanted[0])
    edges, edge_places = old.edges.including(vocabularies[1], wanted[1])
    if isinstance(chosen, frozenset) and (absent := chosen - set(inputs[1].names)):
        warn(f"transition_inputs names {listing(sorted(absent, key=str))}, which the data lacks.")
    if old.network is not None:
        _require_resolved_by_scorer(given := data._features())
        if options.scorer_inputs is None:
            options = replace(options, scorer_inputs=given.names[: given.width])
    return new._replace(nodes=nodes, edges=edges, options=options), [node_places, edge_places]


def _states_for(structure: Structure, data: Sequences) -> tuple[Hashable, ...]:
    """States that were only counted take the labels' names, if there are as many."""
    states, found = structure.states, label_cells(data).mentioned
    if structure.options.states_from_labels:
        states += tuple(label for label in found if label not in states)
        require_few(len(states))
    elif states == tuple(range(len(found))) and set(found) != set(states):
        return found
    return states


def _wanted_weights(
    structure: Structure, vocabularies: list[Vocabulary], data: Sequences
) -> list[Bool[np.ndarray, "F *states"]]:
    """Which entries `weight`, and then `transition_weight`, should have.

    A dense feature gets every weight. A sparse one gets those of the labels that it occurs with
    often enough, and all of them if it occurs that often where the label is unknown.
    """
    count, options = len(structure.states), structure.options
    shapes = [(len(x.names), *[count] * axes) for axes, x in enumerate(vocabularies, 1)]
    for shape in shapes:
        within_memory(f"A table of {shape[0]:,} features", 4 * int(np.prod(shape, dtype=float)))

    def counts_of(part: Sequences) -> tuple[Counts, ...]:
        labels = label_codes(structure.states, part)
        labels = np.full(part.layout.size, -1) if labels is None else labels
        _require_allowed(labels, structure, part)
        before = np.roll(labels, 1)
        single = np.where(options.all_weights | (labels < 0), count, labels)
        pair = np.where((single == count) | (before < 0), count**2, before * count + labels)
        columns = single, np.where(part.layout.step > 0, pair, -1)
        inputs = structure.linear_inputs(part)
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
    column = column.astype(np.min_scalar_type(-width)).repeat(entries)
    counted = slice(None) if column.min(initial=0) >= 0 else column >= 0
    cells = features.indices[counted], column[counted]
    if options.min_total is None and options.min_count == 1:
        seen = np.zeros(shape, bool)
        seen[cells] = True
        return seen
    amounts = (features.data != 0).astype(float)
    if options.min_total is not None:
        weights = data.step_weights()
        amounts = features.data * (1 if weights is None else weights.repeat(entries))
    return csr_array((amounts[counted], cells), shape)


def _require_allowed(labels: Int[np.ndarray, " N"], structure: Structure, data: Sequences) -> None:
    (first, transitions, last), states = structure.allowed(), structure.states
    step, before = data.layout.step, np.roll(labels, 1)
    breaks = {
        "come first": (step == 0) & ~first[labels],
        "follow {}": (step > 0) & (before >= 0) & ~transitions[before, labels],
        "come last": (np.roll(step, -1) == 0) & ~last[labels],
    }
    for action, broken in breaks.items():
        for row in np.flatnonzero(broken & (labels >= 0))[:1]:
            raise ValueError(
                f"The label {states[labels[row]]!r} at {data.locate(row)} is not allowed to "
                f"{action.format(repr(states[before[row]]))}. {_advice(labels, structure, data)}"
            )


def _advice(labels: Int[np.ndarray, " N"], structure: Structure, data: Sequences) -> str:
    """Labels that break the scheme that was named often follow another."""
    named = structure.options.allowed
    if isinstance(named, str) and labels.min() >= 0:
        tags = Tags(structure.states)
        spans = tags.spans(labels, data.layout.step == 0)
        if (scheme := tags.scheme_followed(spans)) and tags.well_formed(spans, scheme).all():
            return f"The labels follow {scheme}, so give allowed={scheme!r}, or mend them."
    return "Mend it, or leave out allowed."


def _require_resolved_by_scorer(inputs: Inputs) -> None:
    """Integers reach a scorer exactly, and other columns uncentred in the working precision."""
    if inputs.dense.dtype.kind == "f":
        varying = np.flatnonzero(np.ptp(inputs.numbers, axis=0))
        mean, sd = (f(inputs.numbers, axis=0, dtype=float)[varying] for f in (np.mean, np.std))
        names = [inputs.names[i] for i in varying]
        require_resolved(names, mean, sd, "a scorer takes its inputs as they are")
