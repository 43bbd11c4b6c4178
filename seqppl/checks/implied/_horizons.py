"""Where a process is after a given time, and how long it has been in each state by then.

`starts` is a sparse matrix `[n, S]`, with a distribution over the substates in each row.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import csr_array, diags_array

from seqppl.checks.implied._fundamental import MOST_DENSE
from seqppl.checks.implied._limits import long_run_shares
from seqppl.checks.implied._process import Process
from seqppl.runtime._arguments import within_memory

_MOST_WORK = 10**11  # In sparse multiplications.
_TERMS = 24

Rows = Float[np.ndarray, "n S"]


def probabilities(
    process: Process, starts: csr_array, horizons: Float[np.ndarray, " H"]
) -> Float[np.ndarray, "n H K"]:
    """The probability of each state at each horizon."""
    return _at_horizons(process, starts, horizons, False)


def stay_until(
    process: Process, starts: csr_array, horizons: Float[np.ndarray, " H"]
) -> Float[np.ndarray, "n H K"]:
    """The expected time in each state before each horizon h: in the steps 0 to h - 1."""
    return _at_horizons(process, starts, horizons, True)


def survival(
    process: Process,
    starts: csr_array,
    horizons: Float[np.ndarray, " H"],
    targets: Bool[np.ndarray, " K"],
) -> Float[np.ndarray, "n H"]:
    """The probability that no target state has been reached by each horizon."""
    return probabilities(_stopped(process, targets), starts, horizons) @ (1.0 - targets)


def settling_time(
    process: Process, starts: csr_array, targets: Bool[np.ndarray, " K"] | None = None
) -> float:
    """About when the probabilities have made all but a fiftieth of their change, for a picture.

    With `targets`, the process stops in those. A chain that never settles gets a hundred steps.
    """
    process = process if targets is None else _stopped(process, targets)
    limit, fastest = long_run_shares(process, starts), process.flows.sum(1).max() or 1.0
    distance = np.abs(starts @ process.membership - limit).sum(1).max()
    for scale in 10.0 ** np.arange(6 if len(process.state) <= MOST_DENSE else 3):
        times = np.array([5, 7, 10, 14, 20, 30]) * scale / (fastest if process.continuous else 1)
        left = np.abs(probabilities(process, starts, times) - limit[:, None]).sum(2).max(0)
        for time in times[left <= distance / 50 + 1e-9][:1]:
            return time
    return times[-1] if left[-1] < left[0] * (1 - 1e-6) else 100 / fastest


def _stopped(process: Process, targets: Bool[np.ndarray, " K"]) -> Process:
    """With the target states made absorbing."""
    reached = 1.0 * targets[process.state]
    matrix = diags_array(1 - reached) @ process.matrix
    matrix = matrix if process.continuous else matrix + diags_array(reached)
    return replace(process, matrix=csr_array(matrix))


def _at_horizons(
    process: Process, starts: csr_array, horizons: np.ndarray, cumulative: bool
) -> Float[np.ndarray, "n H K"]:
    count, states = starts.shape[0], process.membership.shape[1]
    within_memory(f"{count:,} starting states", 8 * math.prod(starts.shape))
    times, place = np.unique(horizons, return_inverse=True)
    # The gaps of an even grid differ only by rounding, and can share one matrix.
    gaps = [float(f"{x:.13g}") if process.continuous else x for x in np.diff(times, prepend=0)]
    advance = _method(process, count, gaps, cumulative)
    rows, spent, found = starts.toarray(), np.zeros(starts.shape), []
    for gap in gaps:
        rows, more = advance(rows, gap)
        spent = spent + more
        found.append(spent if cumulative else rows)
        if len(process.state) > states:
            found[-1] = found[-1] @ process.membership
    return np.stack(found, 1)[:, place]


def _method(
    process: Process, count: int, gaps: list[float], cumulative: bool
) -> Callable[[Rows, float], tuple[Rows, Rows | float]]:
    """Single sparse steps or dense powers, whichever is less work."""
    size = len(process.state)
    stepping = sum(gaps) * (count * process.matrix.nnz + 30_000)
    squaring = sum(math.log2(x + 1) + 1 for x in set(gaps)) * (size**3 / 10 + 10_000)
    if not process.continuous and (stepping < squaring or size > MOST_DENSE):
        if stepping > _MOST_WORK:
            raise ValueError(
                f"{sum(gaps):,.0f} steps from {count:,} starting states, among {size:,}, are too "
                "many. Ask for a shorter horizon, or for one start."
            )
        return partial(_by_steps, csr_array(process.matrix.T))
    over = partial(_exponential if process.continuous else _power, process.matrix.toarray())
    over = cache(over) if len(set(gaps)) * size**2 < 2**24 else over  # type: ignore[assignment]

    def advance(rows: Rows, gap: float) -> tuple[Rows, Rows | float]:
        moved, spent = over(gap, cumulative)
        return rows @ moved, 0 if spent is None else rows @ spent

    return advance


def _by_steps(transposed: csr_array, rows: Rows, steps: float) -> tuple[Rows, Rows]:
    columns, spent = rows.T, np.zeros_like(rows.T)
    for _ in range(int(steps)):
        spent += columns
        columns = transposed @ columns
    return columns.T, spent.T


Span = tuple[Float[np.ndarray, "S S"], Float[np.ndarray, "S S"] | None]
"""Over some span of time: the transition probabilities and, if wanted, the time in each state."""


def _joined(first: Span, second: Span) -> Span:
    """One span after another. Rescaling the rows keeps rounding from compounding."""
    moved = first[0] @ second[0]
    spent = None if first[1] is None or second[1] is None else first[1] + first[0] @ second[1]
    return moved / moved.sum(1, keepdims=True), spent


def _power(matrix: Float[np.ndarray, "S S"], steps: float, cumulative: bool) -> Span:
    same = np.eye(len(matrix))
    found: Span = same, 0 * same if cumulative else None
    for bit in f"{int(steps):b}":
        found = _joined(found, found)
        found = _joined(found, (matrix, same)) if bit == "1" else found
    return found


def _exponential(rates: Float[np.ndarray, "S S"], time: float, cumulative: bool) -> Span:
    """By uniformisation over a short span, which is then doubled. No term is negative."""
    fastest, same = -rates.diagonal().min() or 1.0, np.eye(len(rates))
    doublings = max(math.ceil(math.log2(fastest) + math.log2(time)) + 3, 0) if time else 0
    jumps, jump = fastest * math.ldexp(time, -doublings), same + rates / fastest
    poisson = math.exp(-jumps) * np.cumprod([1, *(jumps / np.arange(1, _TERMS))])
    # The expected time between the n-th jump and the next is P(more than n jumps) / fastest.
    waiting = np.append(poisson[::-1].cumsum()[-2::-1], 0) / fastest
    moved, spent = 0 * same, 0 * same
    for chance, wait in zip(poisson[::-1], waiting[::-1], strict=True):
        moved = chance * same + jump @ moved
        spent = wait * same + jump @ spent if cumulative else spent
    found: Span = moved, spent if cumulative else None
    for _ in range(doublings):
        found = _joined(found, found)
    return found
