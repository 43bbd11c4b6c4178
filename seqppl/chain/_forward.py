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

from seqppl.chain._numerics import largest, normalise, or_zero, safe_log, total

Message = Float[Any, "K *chains"]
Edge = Float[Any, "K K *#chains"]


def predict(log_alpha: Message, edge: Edge) -> Message:
    """The log weight of each state at the next step, before its observation."""
    if isinstance(log_alpha, np.ndarray) and isinstance(edge, np.ndarray):
        return np.logaddexp.reduce(log_alpha[:, None] + edge, 0)
    if log_alpha.ndim > 1 and log_alpha.shape[-1] == 1:
        # JAX 0.10 is many times as slow on a CPU with a last axis of 1.
        return predict(log_alpha[..., 0], edge[..., 0])[..., None]
    weights, peak = transition_weights(log_alpha, edge)
    return peak + safe_log(total(weights))


def update(predicted: Message, node: Message) -> tuple[Message, Float[Any, "*chains"]]:
    """The normalised log alpha after a step's observation, and the log of the scale."""
    return _normalise(predicted + node)


def predict_best(delta: Message, edge: Edge) -> Message:
    """Viterbi's `predict`: the best transition into each state takes the place of the sum."""
    return largest(lambda i: delta[i] + edge[i], len(delta))


def transition_weights(log_alpha: Message, edge: Edge) -> tuple[Edge, Message]:
    """`alpha[i] * edge[i, j]` divided by its maximum over i, and the log of that maximum."""
    peak = or_zero(predict_best(*lax.stop_gradient((log_alpha, edge))))
    return jnp.exp(log_alpha[:, None] + edge - peak), peak


def backward_kernel(log_alpha: Message, edge: Edge) -> Edge:
    """log P(state i at t | state j at t + 1, evidence up to t), with which a smoother goes back."""
    return _normalise(log_alpha[:, None] + edge)[0]


def _normalise(scores: Any) -> tuple[Any, Any]:
    if not isinstance(scores, np.ndarray):
        return normalise(scores)
    log_total = np.logaddexp.reduce(scores, 0)
    return scores - np.where(log_total == -np.inf, 0, log_total), log_total
