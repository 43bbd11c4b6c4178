"""The filter behind an alarm: has the chain been in a state yet, given only the past?"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._edges import Edge, at_target, mapped, rank, sum_over_sources, transposed
from seqppl.chain._forward import predict, update
from seqppl.chain._numerics import normalise
from seqppl.emissions._lanes import log_densities
from seqppl.models._fitted import transitions_by_draw
from seqppl.runtime._compiled import compiled

Belief = Float[Array, "2 D K B"]
"""log P(not yet changed or changed, draw of the parameters, state)."""


class Watched(NamedTuple):
    """`regret` is the expected cost of being early, if the alarm rang at that step."""

    log_odds: Float[Array, "T B"]
    regret: Float[Array, "T B"]
    log_scale: Float[Array, "T B"]


@compiled
def watch(
    draws: Any,
    batch: Any,
    state: Int[Array, ""],
    belief: Belief | None = None,
    outlook: tuple[Float[Array, "H D K"], Int[Array, "T B"]] | None = None,
) -> tuple[Belief, Watched]:
    """Filter on from `belief`, or afresh. `outlook` is `earliness`, and each row's step."""
    first_inputs, substates = (
        jax.tree.map(lambda x: x[0], batch.inputs),
        draws.substates_per_state(),
    )
    at_first = _start_and_edge(draws, first_inputs)
    count, states, _ = at_first[0].shape
    inside: Bool[Array, "K 1"] = (jnp.arange(states) // substates == state)[:, None]
    first = batch.steps.first & (belief is None)

    def with_prediction(belief: Belief, inputs: Any) -> tuple[Belief, Belief]:
        """The loop carries both, or XLA would work the prediction out again for each use."""
        _, edge = at_first if inputs is None else _start_and_edge(draws, inputs)
        return belief, jax.vmap(jax.vmap(predict), (0, None))(belief, edge)

    def step(carry: tuple[Belief, Belief], now: tuple) -> tuple[tuple, Watched]:
        (old, predicted), (observed, inputs, next_inputs, first, real, position) = carry, now
        start, _ = at_first if inputs is None else _start_and_edge(draws, inputs)
        opening = jnp.stack([start - np.log(count), jnp.full_like(start, -jnp.inf)])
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
        return with_prediction(jnp.where(real, new, old), next_inputs), watched

    belief = jnp.zeros((2, count, states, first.shape[1])) if belief is None else belief
    carry = with_prediction(belief, first_inputs)
    observed, positions = batch.observed._replace(shared=None), outlook and outlook[1]
    steps = observed, batch.inputs, _next(batch.inputs), first, batch.steps.real, positions
    (last, _), watched = lax.scan(step, carry, steps)
    return last, watched


@compiled
def earliness(
    draws: Any, state: Int[Array, ""], early: Float[Array, " H"], inputs: Any = None
) -> Float[Array, "H D K"]:
    """From each step and state, the expected sum of `early` until the chain changes or ends.

    `inputs` are those of a batch whose first lane has the H steps.
    """
    inputs = jax.tree.map(lambda x: x[: len(early), ..., :1], inputs)
    start, shared = _start_and_edge(draws, jax.tree.map(lambda x: x[0], inputs))
    inside = jnp.arange(start.shape[1]) // draws.substates_per_state() == state

    def while_unchanged(edge: Edge, later: Float[Array, " K"]) -> Float[Array, " K"]:
        onward = at_target(edge, jnp.where(inside, 0, later))
        terms = mapped(lambda x: jnp.exp(x[..., 0]) * onward, edge)
        return sum_over_sources(transposed(terms), unroll=False)

    def step(later: Float[Array, "D K"], now: tuple) -> tuple[Array, Array]:
        price, next_inputs = now
        edge = shared if inputs is None else _start_and_edge(draws, next_inputs)[1]
        expected = price + jax.vmap(while_unchanged)(edge, later)
        return expected, expected

    return lax.scan(step, jnp.zeros_like(start[..., 0]), (early, _next(inputs)), reverse=True)[1]


def _start_and_edge(draws: Any, inputs: Any) -> tuple[Float[Array, "D K #B"], Edge]:
    """Given one step's inputs. Those of every step and draw at once might not fit in memory.

    The edge is `[D, K, K, #B]`.
    """
    start, edge, _ = transitions_by_draw(draws, jax.tree.map(lambda x: x[None], inputs))
    start = start[..., None] if start.ndim == 2 else start[:, 0]
    return start, mapped(lambda x: x[..., None] if rank(edge) == 3 else x[:, 0], edge)


def _next(inputs: Any) -> Any:
    """Those of each step's successor. The last step, which has none, keeps its own."""
    return jax.tree.map(lambda x: jnp.concatenate([x[1:], x[-1:]]), inputs)
