"""Queries about whole paths. Given the evidence, the states are a Markov chain run backwards."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from seqppl.chain import _log_space
from seqppl.chain._edges import mapped, sum_over_sources
from seqppl.chain._lanes import Lanes, Message, Time, at
from seqppl.chain._numerics import or_zero
from seqppl.chain._scans import affine_scan, in_parallel, traceback_scan
from seqppl.chain._smoothing import Forward, expectations, log_forward, smooth, with_fallback


def sample(forward: _log_space.LogForward, key: PRNGKeyArray, n: int) -> Int[Array, "T N B"]:
    """Backward sampling: each chain's last state, then each earlier one given the next."""
    lanes = forward.lanes
    length, states, width = lanes.node.shape
    uniforms = 1 - jax.random.uniform(key, (length, n, width), lanes.node.dtype)

    def draw(t: Time, scores: Float[Array, "D #N B"]) -> Int[Array, "N B"]:
        weights = jnp.exp(scores - or_zero(scores.max(0)))
        # Rounding in the running sum must not make a state of weight 0 drawable.
        reached = jnp.where(weights > 0, jnp.cumsum(weights, 0), -1)
        return (reached >= at(uniforms, t) * reached.max(0)).argmax(0).astype(jnp.int32)

    def step(later: Int[Array, "N B"], t: Time) -> tuple[Array, Array]:
        state = lanes.trace_back(t, at(forward.log_alpha, t), later, partial(draw, t))
        return state, state

    return traceback_scan(step, (n, width), states, length)


def entropies(lanes: Lanes) -> tuple[Float[Array, "T B"], Float[Array, "T B"]]:
    """The entropy of each step's state given the next one's, and the log scales.

    Over a chain these sum to the entropy of its path. Unlike log Z less the expected score, they
    do not cancel.
    """
    forward = _log_space.forward(lanes)
    marginals = smooth(forward).node

    def p_log_p(log_p: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return jnp.exp(log_p) * or_zero(log_p)

    def step(_: None, t: Time) -> tuple[None, Array]:
        given_next = sum_over_sources(mapped(p_log_p, forward.backward_kernel(t)), unroll=False)
        inner = (given_next * at(marginals, t + 1)).sum(0)
        ending = p_log_p(at(forward.log_alpha, t)).sum(0)
        return None, -jnp.where(at(lanes.steps.last, t), ending, inner)

    return jnp.where(lanes.steps.real, lanes.scan(step, None)[1], 0), forward.log_scale


def first_visit(
    lanes: Lanes, states: Bool[Array, " K"]
) -> tuple[Float[Array, "T 2 B"], Float[Array, "T B"]]:
    """P(step t is the first in `states`) and P(none up to t is), and the log scales."""
    inside = states[:, None]

    def query(forward: Forward, marginals: Float[Array, "T K B"]) -> tuple[Array, Array]:
        def step(unvisited: Message, t: Time) -> tuple[Message, Message]:
            # P(no visit before t | state at t), on which later evidence has no bearing.
            carried = forward.mean_over_previous(t - 1, jnp.where(inside, 0, unvisited))
            unvisited = jnp.where(at(lanes.steps.first, t), 1, carried)
            return unvisited, unvisited

        joint = affine_scan(step, lanes.zeros(), len(marginals)) * marginals
        both = jnp.where(inside, joint, 0).sum(1), jnp.where(inside, 0, joint).sum(1)
        return jnp.stack(both, axis=1), forward.log_scale

    if in_parallel():
        return query(log_forward(lanes), expectations(lanes).node)
    return with_fallback(lanes, lambda forward: query(forward, smooth(forward).node))


def cavities(lanes: Lanes) -> Float[Array, "T K B"]:
    """The log weight of each state from every potential but its own step's node."""
    predicted = _log_space.predictions(_log_space.forward(lanes))
    return predicted + _log_space.backward(lanes, lanes.zeros())[0]
