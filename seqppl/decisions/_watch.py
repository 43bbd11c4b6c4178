"""The filter behind an alarm: has the chain been in a state yet, given only the past?

It follows two copies of the chain's states, for the paths that have not yet changed and those that
have. It reads only log-potentials: a stream's one step at a time, or those of whole chains.
In continuous time the chain may also visit the state between two steps, and leave it again.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._edges import (
    at_source,
    mapped,
    normalise_sources,
    plus_source,
    sum_over_sources,
    transposed,
)
from seqppl.chain._forward import predict, update
from seqppl.chain._lanes import Message, Time, at
from seqppl.chain._numerics import normalise, or_zero, safe_log
from seqppl.models._stream import Step
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._queries import Model
from seqppl.transitions._within_gaps import gaps_of

Belief = Float[np.ndarray, "2 K D"]
"""log P(not yet changed or changed, state, draw of the parameters)."""

Outlook = Float[np.ndarray, "D H K"]
"""From each step and state, the expected sum of `early` until the chain changes or ends."""


def watch_step(before: Belief | None, step: Step, inside: Bool[np.ndarray, " K"]) -> Belief:
    """The belief after one more reading. `inside` marks the chain's states that are watched."""
    if before is None:
        waiting, changed = step.predicted(None), np.full(step.node.shape, -np.inf)
    elif step.visits is not None:
        waiting, changed = _across_gap(np, before, step.edge, *step.visits(inside))
    else:
        waiting, changed = map(step.predicted, before)
    return step.updated(_entered(np, waiting, changed, inside[:, None]))[0]


def log_odds_of(belief: Belief) -> float:
    waiting, changed = np.logaddexp.reduce(belief.reshape(2, -1), 1)
    return float(changed - waiting)


def log_odds(chains: PackedChains, state: int) -> Float[np.ndarray, " N"]:
    """At each step, in order of time, the log odds that `state` has come, given the past."""
    waiting, changed = _over_draws(chains, _changes if chains.timed is None else _visits, state).T
    return changed - waiting


def log_odds_and_regrets(
    chains: PackedChains, state: int, outlook: Outlook
) -> tuple[Float[np.ndarray, " N"], Float[np.ndarray, " N"]]:
    """A step's regret is the expected cost of being early, if the alarm rang there."""
    positions = chains.layout.pack(chains.layout.step, 0)
    # `seeds` is how a query gets an argument of its own draw.
    waiting, changed, regret = _over_draws(chains, _regrets, state, positions, seeds=outlook).T
    return changed - waiting, np.exp(regret - np.logaddexp(waiting, changed))


def earliness(blank: PackedChains, state: int, early: Float[np.ndarray, " H"]) -> Outlook:
    """`blank` is one sequence of H steps, with its inputs and nothing observed."""
    found = blank.run(_earliness, state, blank.layout.pack(early, 0))
    return np.concatenate([outlook for _, outlook in found])


def _entered(xp: Any, waiting: Any, changed: Any, inside: Any) -> Any:
    """Whatever enters the watched state has changed. `xp` is NumPy or its counterpart in JAX."""
    changed = xp.where(inside, xp.logaddexp(waiting, changed), changed)
    return xp.stack([xp.where(inside, -np.inf, waiting), changed])


def _across_gap(xp: Any, belief: Any, edge: Any, avoiding: Any, visiting: Any) -> Any:
    """Both copies, predicted. The last two split the `edge` by whether the state is visited."""
    waiting, changed = belief
    visited = xp.logaddexp(predict(changed, edge), predict(waiting, visiting))
    return xp.stack([predict(waiting, avoiding), visited])


def _over_draws(
    chains: PackedChains, query: Any, *arguments: Any, **options: Any
) -> Float[np.ndarray, "N n"]:
    """The log of a query's sum over the draws, each times the likelihood of the steps so far."""
    total: Any = -np.inf
    for _, (logs, log_scales) in chains.run(query, *arguments, **options):
        chains.require_possible(log_scales)
        if chains.draws is None:
            return logs[0].astype(float)
        for own, log_scale in zip(logs, log_scales, strict=True):
            total = np.logaddexp(total, own + chains.layout.running(log_scale)[:, None])
    return total


def _changes(
    model: Model, batch: Any, state: Int[Array, ""], ahead: Any = None, timed: bool = False
) -> tuple[Float[Array, "T n B"], Float[Array, "T B"]]:
    """The log-probabilities of not yet and of changed, and the forward pass's log scales.

    With `ahead`, which gives a step's outlook, the log of the regret comes third.
    """
    chain = model.potentials(batch)
    lanes, inside = chain.lanes(ending=False), (chain.state_of_substate() == state)[:, None]
    opening = jnp.stack([lanes.zeros(), lanes.zeros() - jnp.inf])
    split = gaps_of(model, batch, chain.node).visits(inside[:, 0]) if timed else ()

    def step(predicted: Float[Array, "2 K B"], t: Time) -> tuple[Array, tuple[Array, Array]]:
        waiting, changed = jnp.where(at(lanes.steps.first, t), opening, predicted)
        both = jax.lax.collapse(_entered(jnp, waiting, changed, inside), 0, 2)
        belief, log_scale = update(both, jnp.tile(at(lanes.node, t), (2, 1)))
        belief = belief.reshape(opening.shape)
        logs = normalise(belief.swapaxes(0, 1))[1]
        if ahead is not None:
            regret = (jnp.exp(belief[0]) * ahead(t)).sum(0, keepdims=True)
            logs = jnp.concatenate([logs, safe_log(regret)])
        edge = lanes.edge_into(t + 1)
        if timed:
            return _across_gap(jnp, belief, edge, *(at(x, t + 1) for x in split)), (logs, log_scale)
        return jax.vmap(predict, (0, None))(belief, edge), (logs, log_scale)

    return lanes.scan(step, opening)[1]


def _visits(model: Model, batch: Any, state: Int[Array, ""]) -> tuple[Array, Array]:
    return _changes(model, batch, state, timed=True)


def _regrets(
    model: Model,
    batch: Any,
    outlook: Float[Array, "H K"],
    state: Int[Array, ""],
    positions: Int[Array, "T B"],
) -> tuple[Float[Array, "T 3 B"], Float[Array, "T B"]]:
    return _changes(model, batch, state, lambda t: outlook[at(positions, t)].T)


def _earliness(
    model: Model, batch: Any, state: Int[Array, ""], early: Float[Array, "T B"]
) -> Float[Array, "T K B"]:
    """A backward pass turns potentials into the chances of each transition, and of ending.

    An HMM's potentials are those chances already, and its backward messages are all 1.
    """
    chain = model.potentials(batch)
    lanes, inside = chain.lanes(ending=False), (chain.state_of_substate() == state)[:, None]

    def step(carry: tuple[Message, Message], t: Time) -> tuple[tuple, Message]:
        log_beta, later = carry
        scores = plus_source(transposed(lanes.edge_into(t + 1)), at(lanes.node, t + 1) + log_beta)
        chances, going_on = normalise_sources(scores)
        onward = at_source(chances, jnp.where(inside, 0, later))
        expected = sum_over_sources(mapped(lambda x: jnp.exp(x) * onward, chances), unroll=False)
        if chain.stop is None:
            log_beta = going_on - or_zero(going_on.max(0))
        else:
            stop = chain.stop[:, None] if chain.stop.ndim == 1 else at(chain.stop, t)
            log_beta = jnp.logaddexp(going_on, stop)
            expected *= jnp.exp(going_on - or_zero(log_beta))
        last = at(lanes.steps.last, t)
        expected = at(early, t) + jnp.where(last, 0, expected)
        return (jnp.where(last, 0, log_beta), expected), expected

    return lanes.scan(step, (lanes.zeros(), lanes.zeros()), reverse=True)[1]
