"""One step of the forward recursion, in log space: predict, then update.

    predict:  P(j at t | y[:t])      = sum over i of alpha[t - 1, i] * edge[i, j]
    update:   alpha[t, j] * scale[t] = P(j at t | y[:t]) * node[t, j]

Batch inference, filters, alarms and forecasts all take this step. `_rescaled` is its tuned
counterpart. States are the first axes, and any further axes hold chains that advance together.
NumPy arrays stay in NumPy, so that a stream of readings keeps float64 and compiles nothing.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from seqppl.chain._edges import (
    Edge,
    Message,
    at_target,
    mapped,
    max_product,
    normalise_sources,
    plus_source,
    sum_over_sources,
    values_of,
)
from seqppl.chain._numerics import normalise, or_zero, safe_log
from seqppl.chain._sparse import Sparse


def predict(log_alpha: Message, edge: Edge) -> Message:
    """The log weight of each state at the next step, before its observation."""
    if isinstance(log_alpha, np.ndarray) and isinstance(values_of(edge), np.ndarray):
        return _log_totals(plus_source(edge, log_alpha))
    if log_alpha.ndim > 1 and log_alpha.shape[-1] == 1:
        # JAX 0.10 is many times as slow on a CPU with a last axis of 1.
        return predict(log_alpha[..., 0], mapped(lambda x: x[..., 0], edge))[..., None]
    weights, peak = transition_weights(log_alpha, edge)
    return peak + safe_log(sum_over_sources(weights))


def update(predicted: Message, node: Message) -> tuple[Message, Float[Any, "*chains"]]:
    """The normalised log alpha after a step's observation, and the log of the scale."""
    scores = predicted + node
    if not isinstance(scores, np.ndarray):
        return normalise(scores)
    log_total = _log_totals(scores)
    return scores - np.where(log_total == -np.inf, 0, log_total), log_total


def transition_weights(log_alpha: Message, edge: Edge) -> tuple[Edge, Message]:
    """`alpha[i] * edge[i, j]` divided by its maximum over i, and the log of that maximum."""
    peak = or_zero(max_product(lax.stop_gradient(log_alpha), mapped(lax.stop_gradient, edge)))
    return mapped(lambda x: jnp.exp(x - at_target(edge, peak)), plus_source(edge, log_alpha)), peak


def backward_kernel(log_alpha: Message, edge: Edge) -> Edge:
    """log P(state i at t | state j at t + 1, evidence up to t), with which a smoother goes back."""
    scores = plus_source(edge, log_alpha)
    if not isinstance(values_of(scores), np.ndarray):
        return normalise_sources(scores)[0]
    log_totals = at_target(edge, _log_totals(scores))
    return mapped(lambda x: x - np.where(log_totals == -np.inf, 0, log_totals), scores)


def _log_totals(scores: Edge) -> Message:
    """In NumPy, the log of the sum over the first state."""
    if not isinstance(scores, Sparse):
        return np.logaddexp.reduce(scores, 0)
    totals = np.full((scores.pattern.states, *scores.values.shape[1:]), -np.inf)
    np.logaddexp.at(totals, scores.pattern.target, scores.values)
    return totals
