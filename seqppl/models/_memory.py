"""An HMM whose transitions or emission read earlier states, as a chain over their histories."""

from typing import Any

from jaxtyping import Array

from seqppl.chain._edges import dense, is_shared
from seqppl.chain._histories import Histories, histories_of
from seqppl.chain._lanes import sum_substates
from seqppl.chain._smoothing import Expectations
from seqppl.emissions._emission import Emission
from seqppl.parameters._precision import with_structure
from seqppl.transitions import Transitions

Chain = tuple[Array, Any, Array | None]
"""A start, an edge and a stop."""


def histories(transitions: Transitions, emission: Emission) -> Histories | None:
    order, lags = transitions.markov_order(), emission.num_state_lags()
    if transitions.reads_time and (order > 1 or lags):
        raise ValueError(
            "A memory of earlier states counts rows, so it cannot go with transitions that read "
            "time. Put the data on a regular grid, and use a transition matrix."
        )
    return histories_of(transitions._num_states, order, lags, transitions.substates)


def with_histories(memory: Histories | None, plain: Chain) -> Chain:
    """`plain` is what the start and the transitions give by themselves."""
    if memory is None:
        return plain
    start, edge, stop = plain
    table = dense(edge, int(not is_shared(edge)))
    return memory.start(start), memory.edge(table), memory.stop(stop)


def without_histories(
    memory: Histories | None, transitions: Transitions, expected: Expectations
) -> Expectations:
    """The expectations in the layout of the plain chain, as the parts' statistics take them."""
    if memory is None:
        return expected
    counts = memory.counts(expected.edge)
    part = with_structure(transitions) if transitions.is_compact else transitions
    if part._structure is not None:
        counts = counts[*[slice(None)] * (counts.ndim > 2), *part._structure.pattern[:2]]
    return expected._replace(node=sum_substates(expected.node, memory.slots), edge=counts)
