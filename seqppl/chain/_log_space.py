"""The forward and backward recursions in log space: exact for any potentials."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from seqppl.chain._lanes import Lanes, Message, Time, at
from seqppl.chain._numerics import divide, largest, normalise, or_zero, safe_log, total
from seqppl.chain._scans import forgetful_scan, scan

_SHORT, _BLOCK = 1024, 256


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

        def step(carried: Message, t: Time) -> tuple[Message, tuple[Message, Array]]:
            first, last, real = (at(flag, t) for flag in lanes.steps[:3])
            marginal = jnp.where(last, self.alpha(t) * real, carried)
            marginal = divide(marginal, total(marginal))
            earlier = at(self.log_alpha, jnp.maximum(t - 1, 0))
            if lanes.steps.links is not None:
                earlier = jnp.where(t == 0, lanes.before(), earlier)
            ways = _ways(earlier, lanes.edge_into(t))[0]
            pairs = ways * jnp.where(first, 0, divide(marginal, total(ways)))
            moves = lanes.weighted(t, pairs)
            moves = moves.sum(2) if lanes.shared else moves
            return total(pairs.swapaxes(0, 1)), (lanes.weighted(t, marginal), moves)

        ending = jnp.exp(normalise(self.log_alpha[-1] + lanes.after())[0])
        return _count_back(lanes, step, ending)

    def ahead(self, t: Time, earlier: Message) -> Message:
        """The mean of `earlier` over the state at t, given each state at t + 1."""
        return (jnp.exp(self.log_reverse(t)) * earlier[:, None]).sum(0)


def forward(lanes: Lanes, differentiable: bool = True) -> LogForward:
    """alpha[t, j] = node[t, j] * sum over i of alpha[t - 1, i] * edge[i, j]."""
    node, peak = _level(lanes.node)

    def step(log_alpha: Message, t: Time) -> tuple[Message, tuple[Message, Array]]:
        log_alpha, log_scale = normalise(arrive(lanes, t, log_alpha) + at(node, t))
        return log_alpha, (log_alpha, log_scale)

    log_alpha, log_scale = (
        lanes.scan(step, lanes.before())[1]
        if differentiable
        else forgetful_scan(step, lanes.before(), lambda t: lanes.blank(), len(node), logs=True)
    )
    return LogForward(lanes, log_alpha, jnp.where(lanes.steps.real, log_scale + peak, 0))


def arrive(lanes: Lanes, t: Time, log_alpha: Message) -> Message:
    """The log weight of reaching each state at step t, given the forward message of t - 1."""
    given = log_alpha, lanes.edge_into(t)
    # JAX 0.10 is many times as slow on a CPU with a last axis of 1.
    ways, peak = _ways(*(x[..., 0] if log_alpha.shape[-1] == 1 else x for x in given))
    arriving = (peak + safe_log(total(ways))).reshape(log_alpha.shape)
    return jnp.where(at(lanes.steps.first, t), 0, arriving)


def arrivals(forward: LogForward) -> Float[Array, "T K B"]:
    """`arrive`, at every step."""
    lanes, log_alpha, _ = forward
    return lanes.scan(lambda _, t: (None, arrive(lanes, t, at(log_alpha, t - 1))), None)[1]


def _ways(log_alpha: Message, edge: Float[Array, "K K #B"]) -> tuple[Array, Message]:
    """The weight of each move as a share of the heaviest into its state, and the log of that."""
    held, moves = lax.stop_gradient((log_alpha, edge))
    peak = or_zero(largest(lambda i: held[i] + moves[i], len(held)))
    return jnp.exp(log_alpha[:, None] + edge - peak), peak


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


def _count_back(
    lanes: Lanes, step: Callable[[Message, Time], tuple[Message, tuple]], initial: Message
) -> tuple[Float[Array, "T K B"], Array]:
    """Scan backwards. `step` gives a message and the moves, which a shared edge adds up.

    It adds in blocks, as one running sum stops seeing small counts after a million steps.
    """
    if not lanes.shared:
        return lanes.scan(step, initial, reverse=True)[1]
    length = len(lanes.node)

    def add(carry: tuple[Message, Array], t: Time) -> tuple[tuple, Message]:
        state, (message, moves) = step(carry[0], t)
        return (state, carry[1] + jnp.where(t < length, moves, 0)), message

    def block(state: Message, times: Int[Array, " n"]) -> tuple[Message, tuple[Array, Array]]:
        (state, moves), messages = scan(add, (state, jnp.zeros_like(lanes.edge)), times, True)
        return state, (messages, moves)

    if length <= _SHORT or lanes.steps.links is not None:
        return block(initial, jnp.arange(length))[1]
    count = -(-length // _BLOCK)
    times = jnp.arange(count * _BLOCK).reshape(count, -1)

    messages, moves = lax.scan(block, initial, times, reverse=True)[1]
    return lax.collapse(messages, 0, 2)[:length], moves.sum(0)


def _level(node: Float[Array, "T K B"]) -> tuple[Float[Array, "T K B"], Float[Array, "T B"]]:
    """Take out each step's largest score, whose size would cost the messages their digits."""
    peak = or_zero(lax.stop_gradient(node).max(1))
    return node - peak[:, None], peak
