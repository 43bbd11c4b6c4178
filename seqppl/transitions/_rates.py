"""A matrix of rates: checked, and guessed from the data."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.data._sample import combined
from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import RATES
from seqppl.parameters._given import checked
from seqppl.parameters._precision import is_traced


def checked_rates(rate: Any) -> Any:
    """With 0 on the diagonal, whatever was given there."""
    if (rate := checked("rate", rate, RATES)) is None:
        return None
    if rate.ndim != 2 or rate.shape[0] != rate.shape[1]:
        raise ValueError(f"rate must have shape (states, states), got {rate.shape}.")
    return jnp.where(np.eye(len(rate), dtype=bool), 0, rate) if is_traced(rate) else rate


def within(rate: Any, allowed: Bool[np.ndarray, "K K"], reason: str) -> Any:
    """Traced rates cannot be refused, so those that are forbidden become 0."""
    if is_traced(rate):
        return jnp.where(allowed, rate, 0)
    for i, j in np.argwhere(~allowed & (rate > 0))[:1]:
        raise ValueError(f"rate[{i}, {j}] is {rate[i, j]:g}, but {reason}.")
    return rate


def follow_up(data: Sequences, unit: Any) -> tuple[float, float, float]:
    """The total time, the number of gaps in which any passes, and of sequences in which it does."""

    def sums(part: Sequences) -> np.ndarray:
        elapsed = part.elapsed(unit)
        return np.array(
            [elapsed.sum(), (elapsed > 0).sum(), (part.layout.totals(elapsed) > 0).sum()]
        )

    time, gaps, sequences = data.cached(("follow-up", unit), lambda: combined(data, sums, np.add))
    if not time:
        raise ValueError("There is nothing to fit: no time passes within any sequence.")
    return float(time), float(gaps), float(sequences)


def crude_rates(
    path: Int[np.ndarray, " N"], data: Sequences, unit: Any, allowed: Bool[np.ndarray, "K K"]
) -> Float[np.ndarray, "K K"]:
    """Changes of state per unit of time at risk, as if each had come just before its visit.

    A change that needs several transitions counts towards each that could begin it.
    """
    states, later = len(allowed), np.flatnonzero(data.layout.step > 0)
    source, target = path[later - 1].astype(int), path[later].astype(int)
    counts = np.bincount(source * states + target, minlength=states**2).reshape(states, states)
    at_risk = np.bincount(source, data.elapsed(unit)[later], states)
    indirect = (counts * ~(allowed | np.eye(states, dtype=bool))).sum(1, keepdims=True)
    shares = (indirect + 1) / allowed.sum(1, keepdims=True).clip(1)
    time, gaps, _ = follow_up(data, unit)
    return allowed * (counts + shares) / (at_risk[:, None] + time / gaps)
