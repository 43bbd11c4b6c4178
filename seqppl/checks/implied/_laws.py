"""Long-run shares and mean stays under many draws and settings, in batches where they are small."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from seqppl.checks.implied import _limits
from seqppl.checks.implied._edges import Edges
from seqppl.checks.implied._process import Process
from seqppl.runtime._arguments import within_memory
from seqppl.runtime._progress import tracked

_MOST_BATCHED = 48  # With more substates, one sparse chain at a time is quicker.
_CHUNK = 2**22

Matrices = Float[np.ndarray, "*batch S S"]


def long_run_shares(edges: Edges, progress: bool) -> Float[np.ndarray, "D n K"]:
    """At each setting, as if it lasted for ever."""
    if len(edges.state) > _MOST_BATCHED:
        return _one_by_one(edges, _long_run, progress)
    laws = [_stationary(x, initial) for x, initial in _dense(edges, progress)]
    return _by_state(np.concatenate(laws), edges)


def periodic_shares(edges: Edges, progress: bool) -> Float[np.ndarray, "D n K"]:
    """The settings are the steps of one cycle, and each drives the transition into its own."""
    found = []
    for matrices, initial in _dense(edges, progress):
        steps = np.moveaxis(matrices, 1, 0)
        cycle = np.eye(len(edges.state))
        for matrix in [*steps[1:], steps[0]]:
            cycle = cycle @ matrix
        laws = [_stationary(cycle, initial[:, 0])]
        for matrix in steps[1:]:
            laws.append(np.einsum("di,dij->dj", laws[-1], matrix))
        found.append(np.stack(laws, 1))
    return _by_state(np.concatenate(found), edges)


def mean_stays(edges: Edges, progress: bool) -> Float[np.ndarray, "D n K"]:
    if len(edges.state) > edges.state[-1] + 1:
        return _one_by_one(
            edges, lambda x: _limits.mean_stay(x, _limits.sojourn_starts(x)), progress
        )
    leaving, total = np.zeros((2, *edges.initial.shape))
    sources: Any = ..., edges.source
    np.add.at(total, sources, edges.values)
    np.add.at(leaving, sources, edges.values * (edges.source != edges.target))
    stays = np.full(total.shape, np.inf)
    return np.divide(1 if edges.continuous else total, leaving, out=stays, where=leaving > 0)


def _long_run(process: Process) -> Float[np.ndarray, " K"]:
    return _limits.long_run_shares(process, csr_array(process.initial[None]))[0]


def _one_by_one(edges: Edges, function: Callable[[Process], np.ndarray], show: bool) -> np.ndarray:
    places = tracked([*np.ndindex(shape := edges.values.shape[:2])], "Deriving", show)
    return np.reshape([function(edges.process(*place)) for place in places], (*shape, -1))


def _dense(edges: Edges, progress: bool) -> Iterator[tuple[Matrices, np.ndarray]]:
    """For a few draws at a time: the matrices `[d, n, S, S]`, and the starts `[d, n, S]`."""
    (draws, count), size = edges.values.shape[:2], len(edges.state)
    within_memory(f"A cycle of {count:,} steps among {size:,} substates", 8 * count * size**2)
    places: Any = ..., edges.source, edges.target
    each = max(_CHUNK // (count * size**2), 1)
    for first in tracked(range(0, draws, each), "Deriving", progress):
        values, initial = edges.values[first : first + each], edges.initial[first : first + each]
        matrices = np.zeros((*values.shape[:2], size, size))
        np.add.at(matrices, places, values)
        if not edges.continuous:  # Values that were fitted in float32 do not quite sum to 1.
            matrices += np.eye(size) * ~matrices.any(-1, keepdims=True)
            matrices /= matrices.sum(-1, keepdims=True)
        yield matrices, initial / initial.sum(-1, keepdims=True)


def _stationary(matrices: Matrices, initial: Float[np.ndarray, "*batch S"]) -> np.ndarray:
    """The long run from `initial`. The diagonals do not count, so they may hold rates too."""
    size = matrices.shape[-1]
    flat, starts = matrices.reshape(-1, size, size), initial.reshape(-1, size)

    def process(i: int) -> Process:
        return Process(csr_array(flat[i]), starts[i], np.arange(size))

    classes, laws = process(0).closed_class, np.zeros(starts.shape)
    alike = ((flat > 0) == (flat[0] > 0)).all((1, 2))
    if classes.max():  # The start says how much each closed class gets, unless it can pass between.
        alike &= ~starts[:, classes < 0].any(1)
    for members in (np.flatnonzero(classes == c) for c in range(classes.max() + 1)):
        share = starts[:, members].sum(1, keepdims=True) if classes.max() else 1
        laws[:, members] = share * _by_elimination(flat[:, members[:, None], members])
    for i in np.flatnonzero(~alike | ~np.isfinite(laws).all(1)).tolist():
        laws[i] = _long_run(process(i))
    return laws.reshape(initial.shape)


def _by_elimination(flows: Float[np.ndarray, "n S S"]) -> Float[np.ndarray, "n S"]:
    """Of irreducible chains, by Grassmann, Taksar and Heyman's method, which never subtracts."""
    laws = np.ones(flows.shape[:2])
    with np.errstate(all="ignore"):
        for k in range(flows.shape[1] - 1, 0, -1):
            flows[:, :k, k] /= flows[:, k, :k].sum(1, keepdims=True)
            flows[:, :k, :k] += flows[:, :k, k, None] * flows[:, None, k, :k]
        for k in range(1, flows.shape[1]):
            laws[:, k] = (laws[:, :k] * flows[:, :k, k]).sum(1)
        return laws / laws.sum(1, keepdims=True)


def _by_state(laws: Float[np.ndarray, "D n S"], edges: Edges) -> Float[np.ndarray, "D n K"]:
    return np.add.reduceat(laws, np.flatnonzero(np.diff(edges.state, prepend=-1)), -1)
