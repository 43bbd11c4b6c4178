"""The filter behind an alarm: has the chain been in a state yet, given only the past?"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._forward import predict, update
from seqppl.chain._numerics import normalise
from seqppl.emissions._emission import log_densities
from seqppl.models._fitted import transitions_by_draw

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
    (start, edge, _), substates = transitions_by_draw(draws), draws.substates_per_state()
    inside: Bool[Array, "K 1"] = (jnp.arange(start.shape[1]) // substates == state)[:, None]
    opening = jnp.stack([start, jnp.full_like(start, -jnp.inf)])[..., None] - jnp.log(len(start))
    first = batch.steps.first & (belief is None)

    def with_prediction(belief: Belief) -> tuple[Belief, Belief]:
        """The loop carries both, or XLA would work the prediction out again for each use."""
        return belief, jax.vmap(jax.vmap(predict), (0, None))(belief, edge[..., None])

    def step(carry: tuple[Belief, Belief], now: tuple) -> tuple[tuple, Watched]:
        (old, predicted), (observed, first, real, position) = carry, now
        one = jax.tree.map(lambda x: x[None], observed)._replace(shared=batch.observed.shared)
        node = jax.vmap(lambda emission: log_densities(emission, one)[0])(draws.emission)
        node = jnp.repeat(node, substates, 1)
        waiting, changed = jnp.where(first, opening, predicted)
        # Whatever enters the watched state has changed.
        changed = jnp.where(inside, normalise(jnp.stack([waiting, changed]))[1], changed)
        both = jnp.stack([jnp.where(inside, -jnp.inf, waiting), changed])
        flat, log_scale = update(*(lax.collapse(x, 0, 3) for x in jnp.broadcast_arrays(both, node)))
        new = flat.reshape(old.shape)
        _, (no, yes) = normalise(lax.collapse(new, 1, 3).swapaxes(0, 1))
        regret = jnp.zeros_like(log_scale)
        if outlook is not None:
            regret = (jnp.exp(new[0]) * jnp.moveaxis(outlook[0][position], 0, -1)).sum((0, 1))
        watched = Watched(yes - no, regret, jnp.where(real, log_scale, 0))
        return with_prediction(jnp.where(real, new, old)), watched

    if belief is None:
        belief = jnp.zeros((2, *start.shape, first.shape[1]), start.dtype)
    positions = None if outlook is None else outlook[1]
    steps = batch.observed._replace(shared=None), first, batch.steps.real, positions
    (last, _), watched = lax.scan(step, with_prediction(belief), steps)
    return last, watched


@jax.jit
def earliness(
    draws: Any, state: Int[Array, ""], early: Float[Array, " H"]
) -> Float[Array, "H D K"]:
    """From each step and state, the expected sum of `early` until the chain changes or ends."""
    transition = jnp.exp(transitions_by_draw(draws)[1])
    inside = jnp.arange(transition.shape[1]) // draws.substates_per_state() == state
    unchanged = jnp.where(inside, 0, transition)

    def step(later: Float[Array, "D K"], price: Array) -> tuple[Array, Array]:
        now = price + (unchanged * later[:, None]).sum(2)
        return now, now

    return lax.scan(step, jnp.zeros_like(transition[:, 0]), early, reverse=True)[1]
