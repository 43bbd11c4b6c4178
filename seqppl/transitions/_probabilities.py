"""The masks of allowed transitions, and what follows from a transition matrix."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._numerics import matmul
from seqppl.parameters._given import checked, require_shape

_LONGEST = 1_000_000


def left_to_right(name: str, states: int) -> Bool[np.ndarray, "K K"]:
    if name != "left_to_right":
        raise ValueError(f'allowed must be a matrix or "left_to_right", got {name!r}.')
    return np.eye(states, dtype=bool) | np.eye(states, k=1, dtype=bool)


def checked_allowed(allowed: Any, states: int, ends: bool) -> Bool[np.ndarray, "K K"] | None:
    allowed = checked("allowed", allowed)
    if allowed is None:
        return None
    require_shape("allowed", allowed, (states, states))
    if not np.isin(allowed, (0, 1)).all():
        raise ValueError("allowed must hold True for each possible move, and False elsewhere.")
    if not (ends or allowed.any(1).all()):
        raise ValueError(
            f"Row {allowed.any(1).argmin()} of allowed has no move. Let that state stay as it is, "
            "or let sequences end there with final=True."
        )
    return allowed.astype(bool)


def require_one_stationary(possible: Bool[np.ndarray, "K K"]) -> None:
    from scipy.sparse.csgraph import connected_components

    count, group = connected_components(possible, connection="strong")
    leaking = group[(possible & (group[:, None] != group)).any(1)]
    if count - len(set(leaking)) > 1:
        raise ValueError(
            "These transitions have more than one stationary distribution, because they hold "
            "several sets of states that cannot be left. Give initial as probabilities."
        )


@jax.jit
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


def draw_lengths(
    initial: np.ndarray, transition: np.ndarray, count: int, rng: np.random.Generator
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
