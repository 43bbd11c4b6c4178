"""The compiled passes over a batch of acyclic graphs.

The batch is one graph whose nodes are in order of depth, and whose arcs are in order of target. A
step of a pass takes up to `width` arcs into nodes of one depth, so the work is linear in the arcs.
"""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.ops import segment_max, segment_min, segment_sum
from jaxtyping import Array, Float, Int

from seqppl.chain._numerics import divide, or_zero, safe_log

Values = Float[Array, " size"]
Places = Int[Array, " size"]


class Schedule(eqx.Module):
    """Step t takes the arcs from `cuts[t]` to `cuts[t + 1]`. The first `graphs` nodes are roots.

    Every array is padded to one size, so that it and `width` are all that a pass is compiled for.
    Padding belongs to the last node. `owner` is each arc's graph, and `sinks` each graph's end.
    """

    source: Places
    target: Places
    owner: Places
    sinks: Places
    cuts: Places
    steps: Int[Array, ""]
    graphs: Int[Array, ""]
    width: int = eqx.field(static=True)

    def at(self, t: Array, *arrays: Array) -> tuple[Array, ...]:
        """Which of the step's places hold an arc, and those places of each array."""
        real = jnp.arange(self.width) < self.cuts[t + 1] - self.cuts[t]
        return real, *(lax.dynamic_slice(x, [self.cuts[t]], [self.width]) for x in arrays)


def _roots(plan: Schedule, weights: Values, rows: int = 1) -> Array:
    return jnp.where(jnp.arange(rows * len(weights)) < plan.graphs, 0, -jnp.inf).astype(
        weights.dtype
    )


def _forward(
    plan: Schedule, weights: Values, best: bool, alpha: Array, source: Places, row: Array | int = 0
) -> Array:
    """alpha[node] = the sum, or the `best`, over its arcs of alpha[source] * weight, in logs."""

    def step(t: Array, alpha: Array) -> Array:
        real, before, after, own = plan.at(t, source, plan.target, weights)
        offers = jnp.where(real, alpha[before] + own, -jnp.inf)
        place, local = [row + after[0]], jnp.where(real, after - after[0], 0)
        old = lax.dynamic_slice(alpha, place, [plan.width])  # A node's arcs may span two steps.
        new = old.at[local].max(offers)
        if not best:
            peak = or_zero(lax.stop_gradient(new))
            new = peak + safe_log(jnp.exp(old - peak).at[local].add(jnp.exp(offers - peak[local])))
        return lax.dynamic_update_slice(alpha, new, place)

    return lax.fori_loop(0, plan.steps, step, alpha)


def _backward(plan: Schedule, shares: Values, best: bool) -> Values:
    """From 1 at the sinks, each node passes on what it holds, to each of its arcs its share.

    With `best`, the shares are logs, and a node holds the most that any arc passes it.
    """
    none, whole = (-jnp.inf, 0) if best else (0, 1)

    def passed(held: Array, shares: Array) -> Array:
        return held + shares if best else held * shares

    def step(t: Array, held: Array) -> Array:
        real, before, after, own = plan.at(plan.steps - 1 - t, plan.source, plan.target, shares)
        flow = jnp.where(real, passed(held[after], own), none)
        return held.at[before].max(flow) if best else held.at[before].add(flow)

    held = lax.fori_loop(0, plan.steps, step, jnp.full_like(shares, none).at[plan.sinks].set(whole))
    return passed(held[plan.target], shares)


def _behind(plan: Schedule, offers: Values) -> Values:
    """How far each arc's offer is behind the best to its target."""
    peak = segment_max(lax.stop_gradient(offers), plan.target, len(offers))
    return offers - or_zero(peak)[plan.target]


def _winners(plan: Schedule, offers: Values) -> Places:
    """Each node's best arc, and the first of equals. The last place, for a node that has none."""
    size = len(offers)
    places = jnp.where(_behind(plan, offers) == 0, jnp.arange(size, dtype=jnp.int32), size - 1)
    return jnp.minimum(segment_min(places, plan.target, size), size - 1)


def _ahead(plan: Schedule, weights: Values, best: bool) -> tuple[Values, Values]:
    """The graphs' scores, and each arc's offer to its target, up to a constant for each target."""
    roots = _roots(plan, weights)
    alpha = _forward(plan, lax.stop_gradient(weights), True, roots, plan.source)
    if best:
        return alpha[plan.sinks], alpha[plan.source] + weights
    # Sums are taken relative to the best ways in, or a long graph's small terms would round away.
    # Where even those sums grow large, a second pass is relative to the first.

    def refine(carry: tuple) -> tuple:
        passes, level, alpha, _ = carry
        level = level + or_zero(lax.stop_gradient(alpha))
        own = weights + (level[plan.source] - level[plan.target])
        return passes + 1, level, _forward(plan, own, False, roots, plan.source), own

    def rough(carry: tuple) -> Array:
        return (carry[0] == 0) | (carry[0] == 1) & (or_zero(carry[2]).max() > 256)

    _, level, alpha, own = lax.while_loop(rough, refine, (0, jnp.zeros_like(alpha), alpha, weights))
    return (level + alpha)[plan.sinks], alpha[plan.source] + own


def _shares(plan: Schedule, weights: Values, best: bool) -> tuple[Values, Values]:
    """The graphs' scores, and the chance that a path reaches each arc's target by that arc."""
    found, offers = _ahead(plan, weights, best)
    if best:
        won = _winners(plan, offers)[plan.target] == jnp.arange(len(offers))
        return found, (won & (offers > -jnp.inf)).astype(weights.dtype)
    odds = jnp.exp(_behind(plan, offers))
    return found, divide(odds, segment_sum(odds, plan.target, len(odds))[plan.target])


shares = jax.jit(partial(_shares, best=False))


@partial(jax.jit, static_argnames="best")
def usage(plan: Schedule, weights: Values, best: bool = False) -> tuple[Values, Values]:
    """The scores, and each arc's posterior or, with `best`, 1 on the best path."""
    found, own = _shares(plan, weights, best)
    return found, _backward(plan, own, False)


@jax.custom_vjp
def posteriors(plan: Schedule, weights: Values) -> tuple[Values, Values]:
    """`usage`, for `grad`, which cannot go back through a loop of unknown length."""
    return usage(plan, weights)


@jax.jit
def _pulled_back(given: tuple, cotangents: tuple) -> tuple[None, Values]:
    """The posteriors' Jacobian is a Hessian, and so is its own transpose."""
    plan, weights = given
    used, change = jax.jvp(lambda x: usage(plan, x)[1], [weights], [cotangents[1]])
    return None, change + used * cotangents[0][plan.owner]


posteriors.defvjp(lambda *given: (usage(*given), given), _pulled_back)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _scores(plan: Schedule, weights: Values, best: bool) -> Values:
    return _ahead(plan, weights, best)[0]


@_scores.defjvp
def _scores_jvp(best: bool, primals: tuple, tangents: tuple) -> tuple[Values, Values]:
    plan, weights = primals
    found, used = usage(plan, weights, best)
    return found, segment_sum(used * tangents[1], plan.owner, len(used))


scores = jax.jit(_scores, static_argnums=2)
"""Each graph's forward score or, with `best`, its Viterbi score. The gradient is `usage`."""


@jax.jit
def regrets(plan: Schedule, weights: Values) -> tuple[Values, Values]:
    """The Viterbi scores, and how far below that the best path through each arc is."""
    found, offers = _ahead(plan, weights, True)
    return found, -_backward(plan, _behind(plan, offers), True)


@partial(jax.jit, static_argnames="rows")
def k_best(plan: Schedule, weights: Values, k: int, rows: int) -> tuple[Array, Array, Array]:
    """For each rank and node: the score, the last arc, and the rank and node before it, flattened.

    Pass r finds every node's r-th best way in. An arc offers its source's best that it has not yet
    won with.
    """
    size = len(weights)

    def one(r: Array, carry: tuple) -> tuple:
        alpha, arcs, before, source = carry
        alpha = _forward(plan, weights, True, alpha, source, r * size)
        won = _winners(plan, alpha[source] + weights)
        after = source.at[won].add(jnp.where(won < size - 1, size, 0))
        return alpha, arcs.at[r].set(won), before.at[r].set(source[won]), after

    blank = jnp.zeros((rows, size), jnp.int32)
    start = _roots(plan, weights, rows), blank, blank, plan.source
    alpha, arcs, before, _ = lax.fori_loop(jnp.int32(0), jnp.int32(k), one, start)
    return alpha, arcs.ravel(), before.ravel()
