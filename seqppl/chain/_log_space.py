"""The forward and backward recursions in log space: exact for any potentials."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from seqppl.chain._edges import (
    Edge,
    at_target,
    mapped,
    normalise_sources,
    plus_source,
    sum_over_sources,
    times_edge,
    transposed,
    values_of,
    with_values,
)
from seqppl.chain._forward import backward_kernel, predict, transition_weights, update
from seqppl.chain._lanes import Lanes, Message, Time, at
from seqppl.chain._numerics import divide, normalise, or_zero, total
from seqppl.chain._scans import fixed_point_scan, scan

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

    def backward_kernel(self, t: Time) -> Edge:
        """log P(state i at t | state j at t + 1, evidence up to t)."""
        return backward_kernel(at(self.log_alpha, t), self.lanes.edge_into(t + 1))

    def smooth(self) -> tuple[Float[Array, "T K B"], Any]:
        """Rabiner's gamma and xi, carried back from each chain's last step.

        xi[t, i, j] = P(i at t - 1 | j at t, evidence up to t - 1) * gamma[t, j], and gamma[t - 1]
        is its sum over j. With a shared edge, xi is summed over the steps.
        """
        lanes = self.lanes

        def step(carried: Message, t: Time) -> tuple[Message, tuple[Message, Any]]:
            first, last, real = (at(flag, t) for flag in lanes.steps[:3])
            gamma = jnp.where(last, self.alpha(t) * real, carried)
            gamma = divide(gamma, total(gamma))
            earlier = at(self.log_alpha, jnp.maximum(t - 1, 0))
            if lanes.steps.links is not None:
                earlier = jnp.where(t == 0, lanes.before(), earlier)
            weights = transition_weights(earlier, lanes.edge_into(t))[0]
            share = jnp.where(first, 0, divide(gamma, sum_over_sources(weights)))
            xi = values_of(weights) * at_target(weights, share)
            counts = lanes.weighted(t, xi)
            counts = counts.sum(-1) if lanes.shared else counts if lanes.by_step else None  # type: ignore[assignment]
            carried = sum_over_sources(transposed(with_values(weights, xi)))
            return carried, (lanes.weighted(t, gamma), counts)

        ending = jnp.exp(normalise(self.log_alpha[-1] + lanes.after())[0])
        return _scan_back_with_counts(lanes, step, ending)

    def mean_over_previous(self, t: Time, earlier: Message) -> Message:
        """The mean of `earlier` over the state at t, given each state at t + 1."""
        return times_edge(earlier, mapped(jnp.exp, self.backward_kernel(t)))


def forward(lanes: Lanes, differentiable: bool = True) -> LogForward:
    """alpha[t, j] = node[t, j] * sum over i of alpha[t - 1, i] * edge[i, j]."""
    node, peak = _subtract_peaks(lanes.node)

    def step(log_alpha: Message, t: Time) -> tuple[Message, tuple[Message, Array]]:
        log_alpha, log_scale = update(_predict(lanes, t, log_alpha), at(node, t))
        return log_alpha, (log_alpha, log_scale)

    log_alpha, log_scale = (
        lanes.scan(step, lanes.before())[1]
        if differentiable
        else fixed_point_scan(step, lanes.before(), lambda t: lanes.zeros(), len(node), logs=True)
    )
    return LogForward(lanes, log_alpha, jnp.where(lanes.steps.real, log_scale + peak, 0))


def predictions(forward: LogForward) -> Float[Array, "T K B"]:
    """The log weight of each state at each step, before that step's node."""
    lanes, log_alpha, _ = forward
    return lanes.scan(lambda _, t: (None, _predict(lanes, t, at(log_alpha, t - 1))), None)[1]


def _predict(lanes: Lanes, t: Time, log_alpha: Message) -> Message:
    """Into step t. A chain's first step has its start in its node, and takes no transition."""
    return jnp.where(at(lanes.steps.first, t), 0, predict(log_alpha, lanes.edge_into(t)))


def backward(lanes: Lanes, stop: Message) -> tuple[Float[Array, "T K B"], Float[Array, "T B"]]:
    """beta[t, i] = sum over j of edge[i, j] * node[t + 1, j] * beta[t + 1, j], from `stop`.

    Returns log beta, normalised at each step, and the log of what was divided out.
    """
    node, peak = _subtract_peaks(lanes.node)

    def step(log_beta: Message, t: Time) -> tuple[Message, tuple[Message, Array]]:
        onward = at(node, t + 1) + log_beta
        _, leaving = normalise_sources(plus_source(transposed(lanes.edge_into(t + 1)), onward))
        last = at(lanes.steps.last, t)
        log_beta, log_scale = normalise(jnp.where(last, stop, leaving))
        return log_beta, (log_beta, log_scale + jnp.where(last, 0, at(peak, t + 1)))

    _, (log_beta, log_scale) = lanes.scan(step, lanes.zeros(), reverse=True)
    return log_beta, jnp.where(lanes.steps.real, log_scale, 0)


def _scan_back_with_counts(
    lanes: Lanes, step: Callable[[Message, Time], tuple[Message, tuple]], initial: Message
) -> tuple[Float[Array, "T K B"], Array]:
    """Scan backwards. `step` gives a message and expected counts, which a shared edge adds up.

    It adds in blocks, as one running sum stops seeing small counts after a million steps.
    """
    if not lanes.shared:
        return lanes.scan(step, initial, reverse=True)[1]
    length = len(lanes.node)

    def add(carry: tuple[Message, Array], t: Time) -> tuple[tuple, Message]:
        state, (message, counts) = step(carry[0], t)
        return (state, carry[1] + jnp.where(t < length, counts, 0)), message

    def block(state: Message, times: Int[Array, " n"]) -> tuple[Message, tuple[Array, Array]]:
        zero = jnp.zeros_like(values_of(lanes.edge))
        (state, counts), messages = scan(add, (state, zero), times, True)
        return state, (messages, counts)

    if length <= _SHORT or lanes.steps.links is not None:
        return block(initial, jnp.arange(length))[1]
    count = -(-length // _BLOCK)
    times = jnp.arange(count * _BLOCK).reshape(count, -1)

    messages, counts = lax.scan(block, initial, times, reverse=True)[1]
    return lax.collapse(messages, 0, 2)[:length], counts.sum(0)


def _subtract_peaks(
    node: Float[Array, "T K B"],
) -> tuple[Float[Array, "T K B"], Float[Array, "T B"]]:
    """Take out each step's largest score, whose size would cost the messages their digits."""
    peak = or_zero(lax.stop_gradient(node).max(1))
    return node - peak[:, None], peak
