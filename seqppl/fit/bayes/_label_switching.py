"""Undo label switching: order each draw's states so that they claim the same steps."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from seqppl.data._sequences import Sequences
from seqppl.fit.bayes._draws import Draws
from seqppl.fit.task._task import Task
from seqppl.parameters._declaration import STATE_AXES
from seqppl.parameters._paths import with_values
from seqppl.posterior import _queries
from seqppl.posterior._chains import PackedChains

_PROBE_ENTRIES = 2000
_FEW = 32


def aligned(draws: Draws, data: Sequences, pivot: int) -> Draws:
    """The draws relabelled to agree with each other, and at first with the draw `pivot`.

    If no chain switches its labels, a few draws of each speak for the rest.
    """
    chains, (count, length) = draws.fitted().chains(data), draws.shape
    if length > _FEW and _states_stay_apart(draws):
        picked = np.arange(count * _FEW) * length // _FEW
        few = alignment(chains, picked, pivot * _FEW // length).reshape(count, _FEW, -1)
        if (few == few[:, :1]).all():
            return draws.reordered(few[:, 0].repeat(length, 0))
    return draws.reordered(alignment(chains, np.arange(draws.count), pivot))


def sorted_together(task: Task, draws: Draws) -> tuple[Draws, str | None]:
    """With one order of the states for all the draws, that of their mean; and what decided it."""
    samples = draws.canonical().samples
    means = {path: np.asarray(x.mean((0, 1), dtype=float)) for path, x in samples.items()}
    order, sorted_by = task.sorting(with_values(task.model, means))
    return draws.reordered(np.tile(order, (draws.count, 1))), sorted_by


def alignment(
    chains: PackedChains, picked: Int[np.ndarray, " D"], pivot: int, assign: Callable | None = None
) -> Int[np.ndarray, "D K"]:
    """For each draw, the order of its states that brings its marginals closest to the mean ones.

    Sorting by one parameter would mix up states that differ only in another. The mean starts as
    the marginals of the draw `picked[pivot]`, and both are refined in turn. `assign` may stand in
    for `assignments`, where only some orders are allowed.
    """
    probes = _probes(chains, picked)
    mean, orders = probes[pivot], np.zeros((len(probes), chains.states), int)
    for _ in range(20):
        overlaps = np.einsum("nk,dnj->dkj", mean, probes, optimize=True)
        before, orders = orders, (assign or assignments)(overlaps)
        if (orders == before).all():
            break
        mean = np.take_along_axis(probes, orders[:, None], axis=2).mean(0)
    return orders


def assignments(overlaps: Float[np.ndarray, "D K K"]) -> Int[np.ndarray, "D K"]:
    """Only rows that want the same column need SciPy's solver, which is slow to import."""
    orders = overlaps.argmax(2)
    for d in np.flatnonzero((np.sort(orders) != np.arange(orders.shape[1])).any(1)):
        from scipy.optimize import linear_sum_assignment

        orders[d] = linear_sum_assignment(-overlaps[d])[1]
    return orders


def _states_stay_apart(draws: Draws) -> bool:
    """Whether, in each chain, any two states have a parameter in which their draws never meet."""
    count, states = draws.shape[0], len(draws.model.state_names)
    below = np.zeros((count, states, states), bool)
    for path, axes in draws.axes().items():
        if axes[:1] == ("state",) and not set(axes[1:]) & set(STATE_AXES):
            x = draws.samples[path].reshape(*draws.shape, states, -1)
            below |= (x.max(1)[:, :, None] < x.min(1)[:, None]).any(-1)
    return bool((below | below.swapaxes(1, 2) | np.eye(states, dtype=bool)).all())


def _probes(chains: PackedChains, picked: Int[np.ndarray, " D"]) -> Float[np.ndarray, "D n K"]:
    """Each draw's marginals at a few steps, chosen so that rare states have their share."""
    rows, probes = None, []
    for _, (marginals, _) in chains.run(_queries.marginals, draws=picked):
        if rows is None:
            share = (marginals[0] / (marginals[0].sum(0) + 1)).sum(1).astype(float)
            count = min(len(share), max(_PROBE_ENTRIES // chains.states, 4 * chains.states))
            rows = np.random.default_rng(0).choice(len(share), count, False, share / share.sum())
        probes.append(marginals[:, rows])
    return np.concatenate(probes)
