"""The filter behind an alarm: has the chain been in a state yet, given only the past?"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._numerics import normalise
from seqppl.emissions._emission import log_densities
from seqppl.models._fitted import moves_of

Belief = Float[Array, "2 D K B"]
"""log P(not yet changed or changed, draw of the parameters, state)."""


class Watched(NamedTuple):
    """`regret` is the expected cost of being early, if the alarm rang at that step."""

    log_odds: Float[Array, "T B"]
    regret: Float[Array, "T B"]
    log_scale: Float[Array, "T B"]


@jax.jit
def watch(
    draws: Any,
    batch: Any,
    state: Int[Array, ""],
    belief: Belief | None = None,
    outlook: tuple[Float[Array, "H D K"], Int[Array, "T B"]] | None = None,
) -> tuple[Belief, Watched]:
    """Filter on from `belief`, or afresh. `outlook` is `earliness`, and each row's step."""
    (start, edge, _), substates = moves_of(draws), draws.substates_per_state()
    inside: Bool[Array, "K 1"] = (jnp.arange(start.shape[1]) // substates == state)[:, None]
    opening = jnp.stack([start, jnp.full_like(start, -jnp.inf)])[..., None] - jnp.log(len(start))
    first = batch.steps.first & (belief is None)

    def step(old: Belief, now: tuple) -> tuple[Belief, Watched]:
        observed, first, real, position = now
        one = jax.tree.map(lambda x: x[None], observed)._replace(shared=batch.observed.shared)
        node = jax.vmap(lambda emission: log_densities(emission, one)[0])(draws.emission)
        node = jnp.repeat(node, substates, 1)
        _, moved = normalise(jnp.moveaxis(old[:, :, :, None] + edge[..., None], 2, 0))
        waiting, changed = jnp.where(first, opening, moved) + node
        changed = jnp.where(inside, normalise(jnp.stack([waiting, changed]))[1], changed)
        new = jnp.stack([jnp.where(inside, -jnp.inf, waiting), changed])
        flat, log_scale = normalise(new.reshape(-1, new.shape[-1]))
        new = flat.reshape(new.shape)
        _, (no, yes) = normalise(flat.reshape(2, -1, new.shape[-1]).swapaxes(0, 1))
        regret = jnp.zeros_like(log_scale)
        if outlook is not None:
            regret = (jnp.exp(new[0]) * jnp.moveaxis(outlook[0][position], 0, -1)).sum((0, 1))
        return jnp.where(real, new, old), Watched(yes - no, regret, jnp.where(real, log_scale, 0))

    if belief is None:
        belief = jnp.zeros((2, *start.shape, first.shape[1]), start.dtype)
    positions = None if outlook is None else outlook[1]
    steps = batch.observed._replace(shared=None), first, batch.steps.real, positions
    return lax.scan(step, belief, steps)


@jax.jit
def earliness(
    draws: Any, state: Int[Array, ""], early: Float[Array, " H"]
) -> Float[Array, "H D K"]:
    """From each step and state, the expected sum of `early` until the chain changes or ends."""
    moves = jnp.exp(moves_of(draws)[1])
    unchanged = jnp.where(
        jnp.arange(moves.shape[1]) // draws.substates_per_state() == state, 0, moves
    )

    def step(later: Float[Array, "D K"], price: Array) -> tuple[Array, Array]:
        now = price + (unchanged * later[:, None]).sum(2)
        return now, now

    return lax.scan(step, jnp.zeros_like(moves[:, 0]), early, reverse=True)[1]
