"""The masks of allowed transitions, and what follows from a transition matrix."""

from bisect import bisect_right
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._numerics import matmul
from seqppl.parameters._given import checked, require_shape
from seqppl.runtime._compiled import compiled

_LONGEST = 1_000_000


def checked_allowed(allowed: Any, states: int, ends: bool) -> Bool[np.ndarray, "K K"] | None:
    allowed = checked("allowed", allowed)
    if allowed is None:
        return None
    require_shape("allowed", allowed, (states, states))
    require_truths(allowed)
    require_moves(allowed.any(1), ends)
    return allowed.astype(bool)


def require_truths(allowed: np.ndarray) -> None:
    if allowed.dtype != bool and not np.isin(allowed, (0, 1)).all():
        raise ValueError("allowed must hold True for each possible move, and False elsewhere.")


def require_moves(moves: Bool[Any, " K"], ends: bool) -> None:
    if not (ends or moves.all()):
        raise ValueError(
            f"Row {moves.argmin()} of allowed has no move. Let that state stay as it is, "
            "or let sequences end there with final=True."
        )


def require_one_stationary(possible: Any) -> None:
    """`possible` is a matrix, dense or sparse, that is False for an impossible transition."""
    from scipy.sparse.csgraph import connected_components

    count, group = connected_components(possible, connection="strong")
    source, target = (group[x] for x in possible.nonzero())
    if count - len(np.unique(source[source != target])) > 1:
        raise ValueError(
            "These transitions have more than one stationary distribution, because they hold "
            "several sets of states that cannot be left. Give initial as probabilities."
        )


@compiled
def stationary(transition: Float[Array, "K K"]) -> Float[Array, " K"]:
    """The stationary distribution, as a row of a very high power of the matrix.

    Solving the linear system would subtract, and so lose rare transitions.
    """

    def square(power: Array, _: None) -> tuple[Array, None]:
        power = matmul(power, power)
        return power / power.sum(1, keepdims=True), None

    # Pausing half the time changes no stationary probability, and breaks any period.
    lazy = (transition + jnp.eye(len(transition), dtype=transition.dtype)) / 2
    return lax.scan(square, lazy, length=48)[0].mean(0)


def draw_path(
    initial: Float[np.ndarray, " K"],
    transition: Float[np.ndarray, "K K"],
    step: Int[np.ndarray, " N"],
    rng: np.random.Generator,
) -> Int[np.ndarray, " N"]:
    """The states of sequences that lie end to end, each of which begins where `step` is 0."""
    cumulative = np.vstack([transition, initial]).cumsum(1)
    # A search through a row's buffer is many times quicker than a call of NumPy's at each step.
    *rows, start = (row.data for row in cumulative / cumulative[:, -1:])
    path, state = np.empty(len(step), np.int32), 0
    for i, (position, uniform) in enumerate(zip(step, rng.random(len(step)), strict=True)):
        path[i] = state = bisect_right(rows[state] if position else start, uniform)
    return path


def draw_lengths(
    initial: np.ndarray, transition: Any, count: int, rng: np.random.Generator
) -> Int[np.ndarray, " S"]:
    """Lengths of sequences that end by chance, drawn by inverting their survival function."""
    uniforms, alive = 1 - rng.random(count), np.asarray(initial, float)
    least, survival = uniforms.min(), [1.0]
    while survival[-1] >= least:
        if len(survival) > _LONGEST:
            raise ValueError(
                f"A simulated sequence did not end within {_LONGEST:,} steps. Give a length."
            )
        alive = alive @ transition
        survival.append(alive.sum())
    return np.searchsorted(-np.array(survival), -uniforms, side="right")
