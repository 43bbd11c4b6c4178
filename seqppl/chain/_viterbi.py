"""The best path and the k best paths."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._blocked import in_blocks
from seqppl.chain._edges import Edge, at_source, by_target, max_product
from seqppl.chain._lanes import Lanes, Message, Time, at
from seqppl.chain._numerics import first_largest, maximum, or_zero
from seqppl.chain._scans import fixed_point_scan, traceback_scan
from seqppl.chain._sparse import Sparse, Table


@in_blocks(best=True)
def viterbi(lanes: Lanes) -> Int[Array, "T B"]:
    """delta[t, j] = node[t, j] + max over i of delta[t - 1, i] + edge[i, j].

    It keeps the scores, not back-pointers: one argmax a step going back is cheaper than K going
    forward. The last step of an impossible chain gets -1.
    """
    length, states, width = lanes.node.shape

    def forward(delta: Message, t: Time) -> tuple[Message, Message]:
        best = max_product(delta, lanes.edge_into(t))
        # Scores are kept near 0, or float32 could not tell paths apart late in a long chain.
        level = or_zero(maximum(delta))
        delta = jnp.where(at(lanes.steps.first, t), 0, best - level) + at(lanes.node, t)
        return delta, delta

    deltas = fixed_point_scan(forward, lanes.before(), lambda t: lanes.zeros(), length, logs=True)

    def choose(scores: Float[Array, "D B"]) -> tuple[Array, Array]:
        row = first_largest(scores)
        return row, jnp.where((row == 0) & ~(scores[0] > -jnp.inf), -1, row)

    def backtrack(later: Int[Array, " B"], t: Time) -> tuple[Array, Array]:
        return lanes.trace_back(t, at(deltas, t), later, choose)

    return traceback_scan(backtrack, (width,), states, length)


def k_best(lanes: Lanes, k: int) -> tuple[Int[Array, "T k B"], Bool[Array, "T k B"]]:
    """The k best paths of each chain, best first, and whether the chain has that many."""
    _, states, width = lanes.node.shape
    lane = jnp.arange(width)
    fresh = jnp.where(jnp.arange(k) == 0, 0, -jnp.inf).astype(lanes.node.dtype)

    def forward(delta: Float[Array, "B K k"], t: Time) -> tuple[Array, tuple[Array, Array, Array]]:
        best, origin = _best_arrivals(delta, lanes.edge_into(t))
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


def _best_arrivals(
    delta: Float[Array, "B K k"], edge: Edge
) -> tuple[Float[Array, "B K k"], Int[Array, "B K k"]]:
    """The k best scores into each state, and the origin of each as state * k + rank."""
    width, states, k = delta.shape
    if not isinstance(edge, Sparse):
        return lax.top_k((delta[:, None] + edge.T[..., None]).reshape(width, states, -1), k)

    def best(candidates: Float[Array, "D n B k"], table: Table) -> tuple[Array, Array]:
        scores, slot = lax.top_k(lax.collapse(candidates.transpose(1, 2, 0, 3), 2), k)
        if table.neighbour is None:
            return scores, slot
        source = jnp.take_along_axis(table.neighbour.T[:, None], slot // k, 2)
        return scores, source * k + slot % k

    candidates = at_source(edge, delta.swapaxes(0, 1)) + edge.values[..., None]
    scores, origin = by_target(Sparse(candidates, edge.pattern), -jnp.inf, best)
    return scores.swapaxes(0, 1), origin.swapaxes(0, 1)
