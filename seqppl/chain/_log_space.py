"""The forward and backward recursions in log space: exact for any potentials."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from seqppl.chain._lanes import Lanes, Message, Time, at
from seqppl.chain._numerics import divide, normalise, or_zero


class LogForward(NamedTuple):
    """`log_alpha[t, j]` is log P(state j at t | evidence up to t).

    `log_scale[t]` is the log of what was divided out at step t; over a chain it sums to log Z.
    """

    lanes: Lanes
    log_alpha: Float[Array, "T K B"]
    log_scale: Float[Array, "T B"]

    def alpha(self, t: Time) -> Message:
        return jnp.exp(at(self.log_alpha, t))

    def log_reverse(self, t: Time) -> Float[Array, "K K B"]:
        """log P(state i at t | state j at t + 1, evidence up to t)."""
        return normalise(at(self.log_alpha, t)[:, None] + self.lanes.edge_into(t + 1))[0]

    def smooth(self) -> tuple[Float[Array, "T K B"], Array]:
        """The marginals of the states and moves, carried back from each chain's last step."""
        lanes = self.lanes

        def step(later: Message, t: Time) -> tuple[Message, tuple[Message, Array]]:
            last = at(lanes.steps.last, t)
            pairs = jnp.exp(self.log_reverse(t)) * jnp.where(last, 0, later)
            marginal = jnp.where(last, self.alpha(t) * at(lanes.steps.real, t), pairs.sum(1))
            marginal = divide(marginal, marginal.sum(0))
            share, pairs = lanes.weighted(t, marginal), lanes.weighted(t, pairs)
            return marginal, (share, pairs.sum(2, keepdims=True) if lanes.shared else pairs)

        return lanes.count_back(step, lanes.blank())

    def ahead(self, t: Time, earlier: Message) -> Message:
        """The mean of `earlier` over the state at t, given each state at t + 1."""
        return (jnp.exp(self.log_reverse(t)) * earlier[:, None]).sum(0)


def forward(lanes: Lanes) -> LogForward:
    """alpha[t, j] = node[t, j] * sum over i of alpha[t - 1, i] * edge[i, j]."""
    node, peak = _level(lanes.node)

    def step(log_alpha: Message, t: Time) -> tuple[Message, tuple[Message, Array]]:
        log_alpha, log_scale = normalise(arrive(lanes, t, log_alpha) + at(node, t))
        return log_alpha, (log_alpha, log_scale)

    _, (log_alpha, log_scale) = lanes.scan(step, lanes.blank())
    return LogForward(lanes, log_alpha, jnp.where(lanes.steps.real, log_scale + peak, 0))


def arrive(lanes: Lanes, t: Time, log_alpha: Message) -> Message:
    """The log weight of reaching each state at step t, given the forward message of t - 1."""
    _, reached = normalise(log_alpha[:, None] + lanes.edge_into(t))
    return jnp.where(at(lanes.steps.first, t), 0, reached)


def backward(lanes: Lanes, stop: Message) -> tuple[Float[Array, "T K B"], Float[Array, "T B"]]:
    """beta[t, i] = sum over j of edge[i, j] * node[t + 1, j] * beta[t + 1, j], from `stop`.

    Returns log beta, normalised at each step, and the log of what was divided out.
    """
    node, peak = _level(lanes.node)

    def step(log_beta: Message, t: Time) -> tuple[Message, tuple[Message, Array]]:
        onward = at(node, t + 1) + log_beta
        _, leaving = normalise(lanes.edge_into(t + 1).swapaxes(0, 1) + onward[:, None])
        last = at(lanes.steps.last, t)
        log_beta, log_scale = normalise(jnp.where(last, stop, leaving))
        return log_beta, (log_beta, log_scale + jnp.where(last, 0, at(peak, t + 1)))

    _, (log_beta, log_scale) = lanes.scan(step, lanes.blank(), reverse=True)
    return log_beta, jnp.where(lanes.steps.real, log_scale, 0)


def _level(node: Float[Array, "T K B"]) -> tuple[Float[Array, "T K B"], Float[Array, "T B"]]:
    """Take out each step's largest score, whose size would cost the messages their digits."""
    peak = or_zero(lax.stop_gradient(node).max(1))
    return node - peak[:, None], peak
