"""Undo label switching: order each draw's states so that they claim the same steps."""

import numpy as np
from jaxtyping import Float, Int

from seqppl.data._sequences import Sequences
from seqppl.fit.bayes._draws import Draws
from seqppl.fit.task._task import Task
from seqppl.parameters._paths import with_values
from seqppl.posterior import _queries
from seqppl.posterior._chains import PackedChains

_PROBE_ENTRIES = 2000


def aligned(draws: Draws, data: Sequences, pivot: int) -> Draws:
    """The draws relabelled to agree with each other."""
    return draws.reordered(alignment(draws.fitted().chains(data), pivot))


def sorted_together(task: Task, draws: Draws) -> tuple[Draws, str | None]:
    """With one order of the states for all the draws, that of their mean; and what decided it."""
    samples = draws.canonical().samples
    means = {path: np.asarray(x.mean((0, 1), dtype=float)) for path, x in samples.items()}
    order, sorted_by = task.sorting(with_values(task.model, means))
    return draws.reordered(np.tile(order, (draws.count, 1))), sorted_by


def alignment(chains: PackedChains, pivot: int) -> Int[np.ndarray, "D K"]:
    """For each draw, the order of its states that brings its marginals closest to the mean ones.

    Sorting by one parameter would mix up states that differ only in another. The mean starts as
    the marginals of the draw `pivot`, and both are refined in turn.
    """
    from scipy.optimize import linear_sum_assignment

    probes = _probes(chains)
    mean, orders = probes[pivot], np.zeros((len(probes), chains.states), int)
    for _ in range(20):
        overlaps = np.einsum("nk,dnj->dkj", mean, probes, optimize=True)
        before, orders = orders, np.stack([linear_sum_assignment(-x)[1] for x in overlaps])
        if (orders == before).all():
            break
        mean = np.take_along_axis(probes, orders[:, None], axis=2).mean(0)
    return orders


def _probes(chains: PackedChains) -> Float[np.ndarray, "D n K"]:
    """Each draw's marginals at a few steps, chosen so that rare states have their share."""
    rows, probes = None, []
    for _, (marginals, _) in chains.run(_queries.marginals):
        if rows is None:
            share = (marginals[0] / (marginals[0].sum(0) + 1)).sum(1).astype(float)
            count = min(len(share), max(_PROBE_ENTRIES // chains.states, 4 * chains.states))
            rows = np.random.default_rng(0).choice(len(share), count, False, share / share.sum())
        probes.append(marginals[:, rows])
    return np.concatenate(probes)
