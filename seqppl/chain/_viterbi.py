"""The best path and the k best paths."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._blocked import in_blocks
from seqppl.chain._forward import predict_best
from seqppl.chain._lanes import Lanes, Message, Time, at
from seqppl.chain._numerics import first_largest, largest, or_zero
from seqppl.chain._scans import fixed_point_scan, traceback_scan


@in_blocks(best=True)
def viterbi(lanes: Lanes) -> Int[Array, "T B"]:
    """delta[t, j] = node[t, j] + max over i of delta[t - 1, i] + edge[i, j].

    It keeps the scores, not back-pointers: one argmax a step going back is cheaper than K going
    forward. The last step of an impossible chain gets -1.
    """
    length, states, width = lanes.node.shape

    def forward(delta: Message, t: Time) -> tuple[Message, Message]:
        best = predict_best(delta, lanes.edge_into(t))
        # Scores are kept near 0, or float32 could not tell paths apart late in a long chain.
        level = or_zero(largest(lambda i: delta[i], states))
        delta = jnp.where(at(lanes.steps.first, t), 0, best - level) + at(lanes.node, t)
        return delta, delta

    deltas = fixed_point_scan(forward, lanes.before(), lambda t: lanes.zeros(), length, logs=True)

    def backtrack(later: Int[Array, " B"], t: Time) -> tuple[Array, Array]:
        onward = lanes.edge_to(t, later)
        if lanes.steps.links is not None:
            onward = jnp.where(t == length - 1, lanes.after(), onward)
        scores = at(deltas, t) + onward
        state = first_largest(scores)
        return state, jnp.where((state == 0) & ~(scores[0] > -jnp.inf), -1, state)

    return traceback_scan(backtrack, (width,), states, length)


def k_best(lanes: Lanes, k: int) -> tuple[Int[Array, "T k B"], Bool[Array, "T k B"]]:
    """The k best paths of each chain, best first, and whether the chain has that many."""
    _, states, width = lanes.node.shape
    lane = jnp.arange(width)
    fresh = jnp.where(jnp.arange(k) == 0, 0, -jnp.inf).astype(lanes.node.dtype)

    def forward(delta: Float[Array, "B K k"], t: Time) -> tuple[Array, tuple[Array, Array, Array]]:
        candidates = delta[:, None] + lanes.edge_into(t).T[..., None]
        best, origin = lax.top_k(candidates.reshape(width, states, -1), k)
        first = at(lanes.steps.first, t)[:, None, None]
        delta = jnp.where(first, fresh, best) + at(lanes.node, t).T[..., None]
        ranked, ending = lax.top_k(delta.reshape(width, -1), k)
        return delta - or_zero(ranked[:, :1, None]), (origin, ending.T, ranked.T > -jnp.inf)

    empty = jnp.zeros((width, states, k), lanes.node.dtype)
    _, (origins, endings, possible) = lanes.scan(forward, empty)

    def backtrack(carry: tuple[Array, Array], t: Time) -> tuple[tuple, tuple]:
        last = at(lanes.steps.last, t)
        slot = jnp.where(last, at(endings, t), carry[0])  # state * k + rank within the state
        exists = jnp.where(last, at(possible, t), carry[1])
        return (at(origins, t)[lane, slot // k, slot % k], exists), (slot // k, exists)

    return lanes.scan(backtrack, (endings[0], possible[0]), reverse=True)[1]
