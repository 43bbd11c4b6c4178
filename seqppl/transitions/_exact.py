"""Transitions whose times are known exactly, and so have a density in place of a probability.

Which steps these are follows from the evidence, which is the nodes: observations and labels alike.
So a row at which nothing is known never changes the likelihood.
"""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from seqppl.chain._lanes import Steps
from seqppl.chain._numerics import or_zero, safe_log

Edges = Float[Array, "T K K B"]
Nodes = Float[Array, "T K B"]
Rates = Float[Array, "#T K K #B"]
"""With a diagonal of 0."""


def with_exact_entries(
    edge: Edges, rates: Rates, node: Nodes, steps: Steps, exact: tuple[int, ...]
) -> Edges:
    """P Q in place of P, into the first step of a sequence that must be in an `exact` state."""
    is_exact = np.isin(np.arange(node.shape[1]), exact)
    inside = ((node == -jnp.inf) | is_exact[:, None]).all(1)
    entered = inside & ~_any_before(inside, steps.first)
    for state in exact:
        log_rates = safe_log(rates[:, :, state, None])
        # One term for each state from which the entry could be made.
        ways = [edge[:, :, k] + log_rates[:, k] for k in np.flatnonzero(~is_exact)]
        density = _log_sum(ways or [jnp.full_like(edge[:, :, 0], -jnp.inf)])
        here = entered[:, None, None] & (np.arange(len(is_exact)) == state)[:, None]
        edge = jnp.where(here, density[:, :, None], edge)
    return edge


def with_whole_history(
    edge: Edges, rates: Rates, elapsed: Float[Array, "T B"], node: Nodes, steps: Steps
) -> Edges:
    """Each state lasts until the next step with any evidence, and may jump exactly there.

    After a sequence's last evidence nobody is watching, so `edge` stands.
    """
    recorded = (node != 0).any(1)
    watched = recorded | _any_before(recorded, steps.last, reverse=True)
    jump = jnp.where(recorded[:, None, None], safe_log(rates), -jnp.inf)
    jump = jnp.where(np.eye(node.shape[1], dtype=bool)[..., None], 0, jump)
    survival = -rates.sum(2, keepdims=True) * elapsed[:, None, None]
    return jnp.where(watched[:, None, None], survival + jump, edge)


def _log_sum(terms: list[Array]) -> Array:
    peak = or_zero(lax.stop_gradient(reduce(jnp.maximum, terms)))
    return peak + safe_log(reduce(jnp.add, (jnp.exp(x - peak) for x in terms)))


def _any_before(
    flags: Bool[Array, "T B"], opens: Bool[Array, "T B"], reverse: bool = False
) -> Bool[Array, "T B"]:
    """Whether an earlier step of the same sequence has its flag or, in `reverse`, a later one."""

    def step(seen: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        seen &= ~now[1]
        return seen | now[0], seen

    return lax.scan(step, jnp.zeros_like(flags[0]), (flags, opens), reverse=reverse)[1]
