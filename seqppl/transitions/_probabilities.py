"""How a chain starts, moves and ends: checking those probabilities, and what follows from them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from numpyro.distributions import constraints

from seqppl.chain._numerics import matmul
from seqppl.parameters._given import checked, require_shape, summing_to_one

_LONGEST = 1_000_000


def checked_initial(initial: Any, states: int) -> Float[np.ndarray, " K"] | None:
    if isinstance(initial, str):
        raise ValueError(f'initial must be probabilities or "stationary", got {initial!r}.')
    initial = checked("initial", initial, constraints.simplex)
    require_shape("initial", initial, (states,))
    return None if initial is None else summing_to_one("initial", initial)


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


def checked_moves(
    transition: Any, final: Any, allowed: np.ndarray | None, states: int
) -> tuple[Float[np.ndarray, "K K"] | None, Float[np.ndarray, " K"] | None]:
    """`final` is None, True or probabilities. True takes what the rows of `transition` leave."""
    transition = checked("transition", transition, constraints.simplex)
    require_shape("transition", transition, (states, states))
    if final is True:
        final = None if transition is None else (1 - transition.sum(1)).clip(0).round(12)
    final = checked("final", final, constraints.simplex)
    require_shape("final", final, (states,))
    if final is not None and not 0 < final.max() <= 1:
        raise ValueError(
            "final must hold probabilities, one of them above 0, or no sequence could end. "
            "Each row of transition and its entry of final sum to 1."
        )
    if allowed is not None:
        if transition is not None and transition[~allowed].any():
            i, j = np.argwhere(~allowed & (transition > 0))[0]
            raise ValueError(
                f"transition[{i}, {j}] is {transition[i, j]:g}, but allowed forbids it."
            )
        if final is not None and (stuck := ~allowed.any(1) & (final < 1)).any():
            raise ValueError(f"State {stuck.argmax()} has no allowed move, so its final must be 1.")
    if transition is None:
        return None, final
    if final is None:
        return summing_to_one("transition", transition), None
    rows = summing_to_one("transition with its final", np.column_stack([transition, final]))
    return rows[:, :-1], rows[:, -1]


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
    """A row of a very high power. Solving a linear system would subtract, and lose rare moves."""

    def square(power: Array, _: None) -> tuple[Array, None]:
        power = matmul(power, power)
        return power / power.sum(1, keepdims=True), None

    # Pausing half the time changes no stationary probability, and breaks any period.
    lazy = (transition + jnp.eye(len(transition), dtype=transition.dtype)) / 2
    return lax.scan(square, lazy, length=48)[0].mean(0)


def draw_lengths(
    initial: np.ndarray, transition: np.ndarray, count: int, rng: np.random.Generator
) -> Int[np.ndarray, " S"]:
    """Invert the probability that a sequence is still going after each step."""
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
