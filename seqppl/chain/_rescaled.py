"""The fast forward recursion: exponentiate once, then one product and one rescaling a step.

A state whose probability underflows is lost, and with it any path on which it would have won
later. `is_exact` proves that this made no difference, or says that it may have.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from seqppl.chain._lanes import Lanes, Message, Time, at
from seqppl.chain._numerics import FEW_STATES, apply, divide, largest, matmul, total, unanimous


class RescaledForward(NamedTuple):
    """The counterpart of `LogForward`. Here `lanes` holds potentials of at most 1, not logs."""

    lanes: Lanes
    alphas: Float[Array, "T K B"]
    scale: Float[Array, "T B"]
    log_scale: Float[Array, "T B"]
    least_refill: Float[Array, ""]

    def alpha(self, t: Time) -> Message:
        return at(self.alphas, t)

    def smooth(self) -> tuple[Float[Array, "T K B"], Array]:
        """beta[t, i] = sum over j of edge[i, j] * node[t + 1, j] * beta[t + 1, j], rescaled.

        The marginals are alpha * beta. Returns those of the states and of the moves.
        """
        lanes = self.lanes

        def step(onward: Message, t: Time) -> tuple[Message, tuple[Message, Array]]:
            alpha, last = self.alpha(t), at(lanes.steps.last, t)
            onward = jnp.where(last, 0, onward)
            many = lanes.shared and len(alpha) > FEW_STATES
            share = lanes.weighted(t, alpha)
            moves = matmul(share, onward.T)[..., None] if many else share[:, None] * onward
            beta = jnp.where(last, 1, _pull(lanes, t + 1, onward))
            # The total is 1, but for rounding, which would grow.
            beta = beta * (1 / total(alpha * beta))
            return beta * (at(lanes.node, t) * (1 / at(self.scale, t))), (share * beta, moves)

        marginals, moves = lanes.count_back(step, lanes.blank() + 1, forgets=True)
        return jnp.where(lanes.steps.real[:, None], marginals, 0), lanes.edge * moves

    def ahead(self, t: Time, earlier: Message) -> Message:
        lanes, alpha = self.lanes, self.alpha(t)
        return divide(_push(lanes, t + 1, alpha * earlier), _push(lanes, t + 1, alpha))


def forward(logs: Lanes) -> RescaledForward:
    first, _, real = logs.steps
    node_peak = largest(lambda k: logs.node[:, k], logs.node.shape[1])
    edge_peak = logs.edge.max() if logs.shared else logs.edge.max((1, 2))
    edge = jnp.exp(logs.edge - (edge_peak if logs.shared else edge_peak[:, None, None]))
    lanes = logs._replace(node=jnp.exp(logs.node - node_peak[:, None]), edge=edge)

    # With many states some move is nearly always rare, so watch what each state really receives.
    watched = logs.node.shape[1] > FEW_STATES

    def step(carry: tuple, t: Time) -> tuple[tuple, tuple[Message, Array]]:
        (alpha, scale), least = carry
        arriving = jnp.where(at(first, t), 1, _push(lanes, t, alpha))
        least = jnp.minimum(least, arriving * scale) if watched else None
        weight = arriving * at(lanes.node, t)
        scale = total(weight)
        alpha = weight * (1 / scale)
        return ((alpha, scale if watched else None), least), (alpha, scale)

    ones = lanes.blank() + 1
    start = ((ones, ones[0]), ones) if watched else ((ones, None), None)
    least, (alphas, scale) = lanes.tally(step, *start)
    least = jnp.minimum(least, scale[-1]).min() if watched else edge.min() ** 2
    log_scale = jnp.log(scale) + node_peak + jnp.where(first, 0, edge_peak)
    return RescaledForward(lanes, alphas, scale, jnp.where(real, log_scale, 0), least)


def mixes(result: RescaledForward) -> Bool[Array, ""]:
    """Whether every state is refilled at the very next step with far more than it can have lost.

    Then each single message is exact. `least_refill` bounds from below the weight that arrives at
    any state, times the scale of the step before. In float32, edges that span 27 nats always pass.
    """
    refilled = result.least_refill * _most_gain(result.scale) >= 1
    return unanimous(refilled & jnp.isfinite(result.log_scale).all())


def is_exact(result: RescaledForward) -> Bool[Array, ""]:
    """Whether each chain's log Z and posterior are right to rounding."""
    return lax.cond(
        mixes(result),
        lambda: jnp.array(True),
        lambda: unanimous(_gain(result) <= _most_gain(result.scale)),
    )


def _gain(result: RescaledForward) -> Float[Array, ""]:
    """A bound on the share of Z that one unit of weight, lost at any state and step, would earn.

    That share is the scaled backward message, here rounded up wherever it could underflow itself.
    An impossible chain gives NaN, which fails every comparison.
    """
    tiny = jnp.finfo(result.scale.dtype).tiny
    lanes = result.lanes._replace(edge=result.lanes.edge + tiny)

    def step(later: Message, t: Time) -> tuple[Message, Array]:
        beta = jnp.where(at(lanes.steps.last, t), 1, _pull(lanes, t + 1, later))
        gain = (beta + len(beta) * tiny) / at(result.scale, t)
        return (at(lanes.node, t) + tiny) * gain + tiny, total(gain)

    return lanes.scan(step, lanes.blank(), reverse=True)[1].max()


def _most_gain(like: Array) -> float:
    """Each underflow loses under `tiny`, so at this gain 1 / eps of them cost under eps."""
    limits = jnp.finfo(like.dtype)
    return float(limits.eps) ** 2 / float(limits.tiny)


def _push(lanes: Lanes, t: Time, x: Message) -> Message:
    return apply(lanes.edge.T, x) if lanes.shared else (at(lanes.edge, t) * x[:, None]).sum(0)


def _pull(lanes: Lanes, t: Time, x: Message) -> Message:
    return apply(lanes.edge, x) if lanes.shared else (at(lanes.edge, t) * x).sum(1)
