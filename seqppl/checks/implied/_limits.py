"""What a process does in the end: passage times, stays, absorption and long-run shares.

`starts` is a sparse matrix `[n, S]`, with a distribution over the substates in each row.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import csr_array, diags_array

from seqppl.checks.implied._fundamental import Fundamental, off_diagonal
from seqppl.checks.implied._process import Process, can_reach, indicator
from seqppl.runtime._arguments import within_memory


def passage_time(
    process: Process, starts: csr_array, targets: Bool[np.ndarray, " K"]
) -> Float[np.ndarray, " n"]:
    """The expected time until a target state is first reached; infinite if it may never be."""
    outside = ~targets[process.state]
    rows = process.flows[outside]
    return starts[:, outside] @ _time_to_exit(rows[:, outside], rows @ (1.0 - outside))


def mean_stay(process: Process, starts: csr_array) -> Float[np.ndarray, " n"]:
    """The expected time until the state changes. From `sojourn_starts`, it is the dwell time."""
    exits = process.between_states.sum(1)
    return starts @ _time_to_exit(off_diagonal(process.within_states), exits)


def total_stay(process: Process, starts: csr_array) -> Float[np.ndarray, "n K"]:
    """The expected time in each state, for ever. It is infinite in any closed set in reach."""
    closed = _classes(process, np.ones(len(process.state))) @ process.membership
    for_ever = absorption(process, starts) @ closed > 0
    return np.where(for_ever, np.inf, _transient_time(process, starts) @ process.membership)


def absorption(process: Process, starts: csr_array) -> Float[np.ndarray, "n C"]:
    """The probability of ending in each closed class."""
    classes = indicator(process.closed_class, process.closed_class.max() + 1)
    if classes.shape[1] == 1:
        return np.ones((starts.shape[0], 1))
    transient = process.closed_class < 0
    within_memory("Absorption", 4 * classes.shape[1] * max(starts.shape[0], int(transient.sum())))
    entering = (process.flows[transient] @ classes).toarray()
    later = _fundamental(process.flows, transient).times(entering)
    return (starts @ classes).toarray() + starts[:, transient] @ later


def closed_sets(process: Process) -> list[tuple[int, ...]]:
    """The states of each closed class."""
    states = csr_array(_classes(process, np.ones(len(process.state))) @ process.membership)
    return [tuple(sorted(x.tolist())) for x in np.split(states.indices, states.indptr[1:-1])]


def long_run_shares(process: Process, starts: csr_array) -> Float[np.ndarray, "n K"]:
    """Each state's expected share of all time."""
    within = _classes(process, _stationary(process)) @ process.membership
    return absorption(process, starts) @ within


def absorbing_states(process: Process) -> Bool[np.ndarray, " K"]:
    """The states that are never left."""
    return process.between_states.sum(1) @ process.membership == 0


def sojourn_starts(process: Process) -> csr_array:
    """`[K, S]`: the distribution over its substates with which a sojourn in each state begins.

    With durations that is the first age. Where a state can be entered by several substates, as when
    they remember the state before, each counts as often as the chain enters by it, over all time.
    """
    possible = 1.0 * ((process.initial > 0) | (process.between_states.sum(0) > 0))
    first = 1.0 * (np.diff(process.state, prepend=-1) != 0)
    choices = [possible, first]
    if (possible @ process.membership).max() > 1:
        initial = csr_array(process.initial[None])
        shares = absorption(process, initial) @ _classes(process, _stationary(process))
        passing = _transient_time(process, initial)[0] @ process.between_states
        choices = [shares[0] @ process.between_states, process.initial + passing, *choices]
    weights = np.zeros(len(process.state))
    for choice in choices:
        weights = np.where((weights @ process.membership)[process.state] > 0, weights, choice)
    return process.by_state(weights)


def _classes(process: Process, weights: Float[np.ndarray, " S"]) -> csr_array:
    """`[C, S]`: the weights of each closed class's substates."""
    classes = indicator(process.closed_class, process.closed_class.max() + 1)
    return csr_array(classes.T @ diags_array(weights))


def _fundamental(flows: csr_array, inside: Bool[np.ndarray, " S"]) -> Fundamental:
    rows = flows[inside]
    return Fundamental(rows[:, inside], rows @ (1.0 - inside))


def _time_to_exit(flows: csr_array, exits: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    sure = ~can_reach(flows, ~can_reach(flows, exits > 0))
    times = np.full(len(exits), np.inf)
    times[sure] = (
        Fundamental(flows[sure][:, sure], exits[sure]).times(np.ones((sure.sum(), 1))).T[0]
    )
    return times


def _transient_time(process: Process, starts: csr_array) -> Float[np.ndarray, "n S"]:
    within_memory(f"{starts.shape[0]:,} starting states", 8 * starts.shape[0] * starts.shape[1])
    transient, times = process.closed_class < 0, np.zeros(starts.shape)
    given = starts[:, transient].toarray().T
    times[:, transient] = _fundamental(process.flows, transient).times(given, transposed=True).T
    return times


def _stationary(process: Process) -> Float[np.ndarray, " S"]:
    """The stationary distributions of all the closed classes, side by side."""
    closed = process.closed_class >= 0
    flows, group = process.flows[closed][:, closed], process.closed_class[closed]
    # The states' times are measured against that of one state in each class, and would overflow if
    # that one were very rare. So we take the most visited in a long, but finite, run.
    ending = np.full(len(group), 1e-12 * (flows.sum(1).max() or 1))
    visited = Fundamental(flows, ending).times(ending[:, None], transposed=True)[:, 0]
    order = np.argsort(-visited)
    others = np.ones(len(group), bool)
    others[order[np.unique(group[order], return_index=True)[1]]] = False
    times, entering = np.ones(len(group)), ((1.0 - others) @ flows)[others, None]
    times[others] = _fundamental(flows, others).times(entering, transposed=True)[:, 0]
    shares = np.zeros(len(closed))
    shares[closed] = times / np.bincount(group, times)[group]
    return shares
