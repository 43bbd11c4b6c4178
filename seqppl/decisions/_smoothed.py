"""Smoothed losses, which `fit_gradient` minimises: the labels' cost under a softened decision.

`decide` takes the action of least expected cost, which has no gradient. A softened decision takes
every action with some probability, and the cheaper ones with more. An unlabelled step is free.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._differentiable import Beliefs
from seqppl.chain._lanes import Steps
from seqppl.chain._numerics import running_sums

Labels = Int[Array, "T B"]
Terms = Float[Array, "T B"]

SHARPNESS = 4  # An action with twice the expected regret is taken 2 ** SHARPNESS times less often.
_NEGLIGIBLE = 1e-12  # An expected regret, in units of the mean mistake.


class Smoothed(NamedTuple):
    """`terms(beliefs, labels, prices)` sum, over each sequence, to its cost in units of `unit`.

    `unit` is the mean price of a mistake. `prices` are in that unit already and, if they vary by
    step, are packed as `[T, ..., B]`.
    """

    terms: Partial
    prices: Any
    unit: float


def mean_mistake(regrets: Any) -> float:
    """The mean of those that are above 0."""
    positive = np.extract(np.asarray(regrets) > 0, regrets)
    if not positive.size:
        raise ValueError("Under this loss all actions cost the same, so there is nothing to train.")
    return float(positive.mean(dtype=float))


def _preferences(regrets: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The logits of the actions. Regret is cost beyond that of the best action for the truth.

    Through the log, a sure model decides as `decide` does, and no temperature depends on the costs.
    """
    return -SHARPNESS * jnp.log(regrets + _NEGLIGIBLE)


def one_hot(labels: Labels, states: int) -> Bool[Array, "T K B"]:
    return labels[:, None] == jnp.arange(states)[:, None]


def cost_matrix_terms(beliefs: Beliefs, labels: Labels, costs: Float[Array, "#T A K #B"]) -> Terms:
    def expected(table: Array, chances: Float[Array, "T K B"]) -> Float[Array, "T A B"]:
        if len(table) == 1:
            return jnp.einsum("ak,tkb->tab", table[0, ..., 0], chances, precision="highest")
        return (table * chances[:, None]).sum(2)

    marginals = beliefs.marginals()
    regrets = expected(costs - costs.min(1, keepdims=True), marginals)
    realised = expected(costs, one_hot(labels, beliefs.states).astype(marginals.dtype))
    return (jax.nn.softmax(_preferences(regrets), 1) * realised).sum(1)


def hamming_terms(beliefs: Beliefs, labels: Labels, _: None) -> Terms:
    marginals = beliefs.marginals()
    # One less the largest marginal would round to 0, so the others are added up instead.
    likeliest = one_hot(marginals.argmax(1), beliefs.states)
    others = jnp.where(likeliest, 0, marginals).sum(1, keepdims=True)
    policy = jax.nn.softmax(_preferences(jnp.where(likeliest, others, 1 - marginals)), 1)
    wrong = ~one_hot(labels, beliefs.states) & (labels >= 0)[:, None]
    return (policy * wrong).sum(1)


def change_time_terms(
    state: Int[Array, ""], beliefs: Beliefs, labels: Labels, prices: Float[Array, "#T 2 #B"]
) -> Terms:
    """`prices` are those of being early and late. The truth is the first label of `state`."""
    steps = beliefs.lanes.steps

    def costs(visited: Float[Array, "T 2 B"]) -> Float[Array, "2 T B"]:
        """Of acting at t, and at t + 1."""
        early, late = (prices * visited).swapaxes(0, 1)
        early = running_sums(early, steps.last, reverse=True)
        after = running_sums(late, steps.first) + jnp.where(steps.last, 0, jnp.roll(early, -1, 0))
        return jnp.stack([early, after])

    expected = costs(beliefs.visited(jnp.arange(beliefs.states) == state))
    happened = lax.cummax(jnp.where(labels == state, _times(steps), -1)) >= _starts(steps)
    realised = costs(jnp.stack([~happened, happened], 1) & (labels >= 0)[:, None])
    # A sequence's actions are its first step, and the step after each of its steps.
    is_action = jnp.stack([steps.first, jnp.ones_like(steps.first)])
    logits = jnp.where(is_action, _preferences(expected), -jnp.inf)
    sequence = _starts(steps) * labels.shape[1] + jnp.arange(labels.shape[1])
    peaks = jnp.full(labels.size, -jnp.inf).at[sequence].max(lax.stop_gradient(logits).max(0))
    odds = jnp.exp(logits - peaks[sequence])
    totals = jnp.zeros(labels.size, odds.dtype).at[sequence].add(odds.sum(0))
    return (odds * realised).sum(0) / totals[sequence]


def events_terms(
    onsets: Bool[Array, "3 K"],
    beliefs: Beliefs,
    labels: Labels,
    prices: tuple[Float[Array, ""], Float[Array, ""], Float[Array, " W"]],
) -> Terms:
    """`prices` are a miss's, a false alarm's, and what a match saves at each offset.

    Each step weighs an alarm against silence by the chances of an event in its window, and takes
    its own share of that alarm. These fractions of alarms are then matched to the labels' events,
    so that neither an alarm nor an event is used more than once.
    """
    (miss, false_alarm, worth), steps = prices, beliefs.lanes.steps
    nearby = _times(steps) + (jnp.arange(len(worth)) - len(worth) // 2)[:, None, None]
    rows, starts = nearby[..., 0].clip(0, len(labels) - 1), _starts(steps)
    within = (nearby == rows[..., None]) & (starts[rows] == starts)

    def windowed(x: Float[Array, "T B"], kernel: Any = 1) -> Float[Array, "T B"]:
        return (jnp.where(within, x[rows], 0) * jnp.reshape(kernel, (-1, 1, 1))).sum(0)

    inside, is_open, continues = onsets
    entering = beliefs.pair_marginals(~is_open[None])[:, 0]
    always = steps.first[:, None] | ~continues[:, None]
    chances = (jnp.where(always, beliefs.marginals(), entering) * inside[:, None]).sum(1)
    some, gains = jnp.minimum(windowed(chances), 1), worth - false_alarm
    silent = windowed(chances, jnp.maximum(gains, 0))
    alarming = windowed(chances, jnp.maximum(-gains, 0)) + false_alarm * (1 - some)
    wanted = jax.nn.sigmoid(_preferences(alarming) - _preferences(silent))

    before = jnp.roll(labels, 1, 0)
    may_join = continues[labels] & ~steps.first
    known = (labels >= 0) & (~may_join | (before >= 0))
    events = (known & inside[labels] & ~(may_join & is_open[before])).astype(chances.dtype)
    alarms = known * wanted * chances / (some + _NEGLIGIBLE)
    offered = alarms / jnp.maximum(windowed(events), 1)
    saved = windowed(offered, worth) / jnp.maximum(windowed(offered), 1)
    return false_alarm * alarms + events * (miss - saved)


def _times(steps: Steps) -> Int[Array, "T 1"]:
    return jnp.arange(len(steps.first))[:, None]


def _starts(steps: Steps) -> Int[Array, "T B"]:
    """The time at which each step's sequence begins in its lane."""
    return lax.cummax(_times(steps) * steps.first)
