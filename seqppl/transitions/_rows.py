"""The rows of a transition matrix and the mask of those allowed: checked, and started."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.sparse import csr_array, issparse

from seqppl.chain._numerics import divide
from seqppl.parameters._given import checked, require_shape, summing_to_one
from seqppl.parameters._precision import is_traced
from seqppl.transitions._probabilities import require_moves, require_truths
from seqppl.transitions._successors import Successors


def left_to_right(name: str, states: int) -> Successors:
    if name != "left_to_right":
        raise ValueError(f'allowed must be a matrix or "left_to_right", got {name!r}.')
    table = np.arange(states)[:, None] + np.arange(2)
    if states <= 2:  # The first row is full, so every state keeps its own column.
        return Successors.of(np.tri(states).T)
    return Successors(np.where(table < states, table, -1))


def checked_successors(allowed: Any) -> Successors | None:
    """From the argument `allowed`, which may be dense or sparse."""
    if is_traced(allowed):
        raise TypeError("allowed is part of the model's structure, and cannot be traced.")
    if allowed is None:
        return None
    is_mask = issparse(allowed) or (isinstance(allowed, np.ndarray) and allowed.dtype == bool)
    allowed = allowed if is_mask else checked("allowed", allowed)
    if allowed.ndim != 2 or allowed.shape[0] != allowed.shape[1]:
        raise ValueError(f"allowed must have shape (states, states), got {allowed.shape}.")
    require_truths(csr_array(allowed).data if issparse(allowed) else allowed)
    return Successors.of(allowed)


def checked_rows(
    probs: Any, final: Any, allowed: Successors | None, states: int, compact: bool, ends: bool
) -> tuple[Any, Any]:
    """`probs` and `final`, which together sum to 1. If `compact`, `allowed` lays them out."""
    shape = allowed.table.shape if allowed and compact else (states, states)
    if allowed and shape != np.shape(probs) == (states, states) and not is_traced(probs):
        probs = allowed.rows_of("transition", probs)
    require_shape("transition", probs, shape)
    require_shape("final", final, (states,))
    known_final = final is not None and not is_traced(final)
    if known_final and not 0 < final.max() <= 1:
        raise ValueError(
            "final must hold probabilities, one of them above 0, or no sequence could end. "
            "Each row of transition and its entry of final sum to 1."
        )
    if allowed is not None:
        require_moves(moves := allowed.listed().any(1), ends)
        if compact and not moves.any():
            raise ValueError("A sparse matrix must allow at least one transition.")
        if probs is not None:
            probs = _within(probs, allowed.listed() if compact else allowed.dense())
        if known_final and (stuck := ~moves & (final < 1)).any():
            raise ValueError(f"State {stuck.argmax()} has no allowed move, so its final must be 1.")
    if probs is None or is_traced((probs, final)):
        return probs, final
    if final is None:
        return summing_to_one("transition", probs), None
    rows = summing_to_one("transition with its final", np.column_stack([probs, final]))
    return rows[:, :-1], rows[:, -1]


def _within(probs: Float[Any, "K W"], allowed: Bool[np.ndarray, "K W"]) -> Float[Any, "K W"]:
    if is_traced(probs):
        return restricted(probs, allowed)
    for i, j in np.argwhere(~allowed & (probs > 0))[:1]:
        raise ValueError(f"transition[{i}, {j}] is {probs[i, j]:g}, but allowed forbids it.")
    return probs


def remainders(probs: Float[Any, "K W"]) -> Float[Any, " K"]:
    """What each row leaves for ending."""
    left = (1 - probs.sum(-1)).clip(0)
    return left if is_traced(left) else left.round(12)


def restricted(probs: Float[Array, "K W"], allowed: Bool[Any, "K W"]) -> Float[Array, "K W"]:
    """Traced values cannot be refused, so what is forbidden goes to the rest of its row."""
    kept = jnp.where(allowed, probs, 0)
    return kept * divide(probs.sum(1, keepdims=True), kept.sum(1, keepdims=True))


def random_rows(
    allowed: Bool[np.ndarray, "K W"],
    staying: Bool[np.ndarray, "K W"],
    attempt: int,
    rng: np.random.Generator,
) -> Float[np.ndarray, "K W"]:
    """States persist, except in every fourth attempt. A row with nothing allowed stays 0."""
    states, width = allowed.shape
    probs = np.full((states, width), 1 / width)
    if attempt:
        probs = rng.dirichlet(np.full(width, 4.0), states)
    stay = 0.8 if attempt == 0 else 0 if attempt % 4 == 2 else rng.uniform(0.6, 0.95)
    probs = allowed * (stay * staying + (1 - stay) * probs)
    return probs / np.maximum(probs.sum(1, keepdims=True), 1e-300)
