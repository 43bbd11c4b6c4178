"""The compiled passes over a batch of acyclic graphs.

A step of a pass takes `width` nodes of a `Schedule`, and touches only their slots, so the work is
linear in the arcs. Where a step has fewer nodes, it also computes some later ones too early, and
their own steps overwrite that.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.ops import segment_sum
from jaxtyping import Array, Float, UInt32

from seqppl.chain._numerics import divide, first_largest, maximum, or_zero, safe_log, total
from seqppl.graphs._schedule import Schedule
from seqppl.runtime._compiled import compiled

Scores = Float[Array, " G"]
BySlot = Float[Array, "slots size"]


def _block(plan: Schedule, t: Array, x: Array) -> Array:
    """The part of `x`, along its last axis, that step t takes."""
    return lax.dynamic_slice_in_dim(x, plan.cuts[t], plan.width, -1)


def _peak(x: Float[Array, "slots n"]) -> Float[Array, " n"]:
    """What to subtract before `exp`."""
    return or_zero(maximum(lax.stop_gradient(x)))


def _roots(plan: Schedule, weights: BySlot, ranks: int = 1) -> Array:
    is_root = jnp.arange(ranks * weights.shape[1], dtype=jnp.uint32) < plan.cuts[0]
    return jnp.where(is_root, 0, -jnp.inf).astype(weights.dtype)


def _viterbi(
    plan: Schedule, weights: BySlot, alpha: Array, source: Array, offset: Array | int = 0
) -> Array:
    """alpha[offset + node] = the best, over its arcs, of alpha[source] + weight."""

    def step(t: Array, alpha: Array) -> Array:
        offers = alpha[_block(plan, t, source)] + _block(plan, t, weights)
        return lax.dynamic_update_slice(alpha, offers.max(0), [offset + plan.cuts[t]])

    return lax.fori_loop(jnp.uint32(0), plan.steps, step, alpha)


def _best_offers(plan: Schedule, weights: BySlot) -> tuple[Scores, BySlot]:
    """The Viterbi scores, and the best score with which each arc reaches its target."""
    alpha = _viterbi(plan, weights, _roots(plan, weights), plan.source)
    return alpha[plan.sinks], alpha[plan.source] + weights


def _forward(plan: Schedule, weights: BySlot) -> tuple[Scores, BySlot]:
    """The forward scores, and the chance that a path reaches each arc's target by that arc.

    A node's log alpha is kept as two numbers, the rounded value and what rounding left out, or a
    long graph's small terms would be lost.
    """

    def step(t: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        alpha, shares = carry
        before, own = alpha[_block(plan, t, plan.source)], _block(plan, t, weights)
        base = _peak(before[..., 0] + own)
        offers = (before[..., 0] - base) + own + before[..., 1]
        peak = _peak(offers)
        odds = jnp.exp(offers - peak)
        mass = total(odds)
        gain = peak + safe_log(mass)
        rounded = lax.stop_gradient(base + gain)
        rest = jnp.where(mass == 0, 0, gain - (rounded - base))
        return (
            lax.dynamic_update_slice_in_dim(alpha, jnp.stack([rounded, rest], 1), plan.cuts[t], 0),
            lax.dynamic_update_slice_in_dim(shares, divide(odds, mass), plan.cuts[t], 1),
        )

    roots = _roots(plan, weights)
    start = jnp.stack([roots, jnp.zeros_like(roots)], 1), jnp.zeros_like(weights)
    alpha, shares = lax.fori_loop(jnp.uint32(0), plan.steps, step, start)
    return total(alpha[plan.sinks].T), shares


def _backward(plan: Schedule, shares: BySlot, best: bool) -> BySlot:
    """From 1 at the sinks, each node passes on what it holds, to each of its arcs its share.

    With `best`, the shares are logs, and a node holds the most that any arc passes it.
    """
    none, whole = (-jnp.inf, 0) if best else (0, 1)

    def passed(held: Array, shares: Array) -> Array:
        return held + shares if best else held * shares

    def step(done: Array, held: Array) -> Array:
        t = plan.steps - 1 - done
        real = jnp.arange(plan.width, dtype=jnp.uint32) < plan.cuts[t + 1] - plan.cuts[t]
        # Nodes past the step's own pass to an index out of bounds, which is dropped.
        dropped = jnp.where(real, 0, jnp.uint32(len(held)))
        before = jnp.maximum(_block(plan, t, plan.source), dropped)
        flow = passed(_block(plan, t, held), _block(plan, t, shares))
        # XLA vectorises these only if they are kept apart from the scatter's flattening.
        before, flow = lax.optimization_barrier((before, flow))
        return held.at[before].max(flow) if best else held.at[before].add(flow)

    start = jnp.full_like(shares[0], none).at[plan.sinks].set(whole)
    return passed(lax.fori_loop(jnp.uint32(0), plan.steps, step, start), shares)


@compiled
def shares(plan: Schedule, weights: BySlot) -> tuple[Scores, BySlot]:
    """The forward scores, and the chance that a path reaches each arc's target by that arc."""
    return _forward(plan, weights)


def _usage(plan: Schedule, weights: BySlot, best: bool) -> tuple[Scores, BySlot]:
    """The scores, and each arc's posterior or, with `best`, 1 on the best path."""
    if best:
        found, offers = _best_offers(plan, weights)
        won = first_largest(offers) == jnp.arange(len(offers))[:, None]
        own = (won & (offers > -jnp.inf)).astype(weights.dtype)
    else:
        found, own = _forward(plan, weights)
    return found, _backward(plan, own, False)


@jax.custom_vjp
def _posteriors(plan: Schedule, weights: BySlot) -> tuple[Scores, BySlot]:
    return _usage(plan, weights, False)


def _pulled_back(given: tuple, cotangents: tuple) -> tuple[None, BySlot]:
    """`grad` cannot go back through a loop of unknown length.

    But the posteriors' Jacobian is a Hessian, and so is its own transpose.
    """
    plan, weights = given
    used, change = jax.jvp(lambda x: _usage(plan, x, False)[1], [weights], [cotangents[1]])
    return None, change + used * cotangents[0][plan.owner]


_posteriors.defvjp(lambda plan, x: (_usage(plan, x, False), (plan, x)), _pulled_back)


@compiled
def posteriors(plan: Schedule, weights: BySlot) -> tuple[Scores, BySlot]:
    """The forward scores and the arcs' posteriors, which `grad` can go back through."""
    return _posteriors(plan, weights)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _scores(plan: Schedule, weights: BySlot, best: bool) -> Scores:
    return (_best_offers if best else _forward)(plan, weights)[0]


@_scores.defjvp
def _scores_jvp(best: bool, primals: tuple, tangents: tuple) -> tuple[Scores, Scores]:
    plan, weights = primals
    found, used = _usage(plan, weights, best)
    # Without the barriers, XLA would compute a graph's cotangent again for each of its nodes, and
    # would not vectorise the product.
    by_node = (used * lax.optimization_barrier(tangents[1])).sum(0)
    change = segment_sum(by_node, plan.owner, len(found), mode="promise_in_bounds")
    return found, lax.optimization_barrier(change)


@partial(compiled, static_argnums=2)
def scores(plan: Schedule, weights: BySlot, best: bool) -> Scores:
    """Each graph's forward score or, with `best`, its Viterbi score. The gradient is `_usage`."""
    return _scores(plan, weights, best)


@compiled
def regrets(plan: Schedule, weights: BySlot) -> tuple[Scores, BySlot]:
    """The Viterbi scores, and how far below that the best path through each arc is."""
    found, offers = _best_offers(plan, weights)
    return found, -_backward(plan, offers - or_zero(offers.max(0)), True)


@partial(compiled, static_argnums=3)
def k_best(
    plan: Schedule, weights: BySlot, k: UInt32[Array, ""], ranks: int
) -> tuple[Array, Array, Array]:
    """For each rank and node: the score, the last arc, and the rank and node before it, flattened.

    Pass r finds every node's r-th best way in. An arc offers its source's best that it has not yet
    won with.
    """
    slots, size = weights.shape

    def one(r: Array, carry: tuple) -> tuple:
        alpha, arcs, before, source = carry
        alpha = _viterbi(plan, weights, alpha, source, r * size)
        slot = first_largest(alpha[source] + weights)
        won = slot * size + jnp.arange(size, dtype=jnp.int32)
        after = jnp.where(slot == jnp.arange(slots)[:, None], source + size, source)
        return alpha, arcs.at[r].set(won), before.at[r].set(source.ravel()[won]), after

    blanks = (jnp.zeros((ranks, size), x) for x in (jnp.int32, jnp.uint32))
    start = _roots(plan, weights, ranks), *blanks, plan.source
    alpha, arcs, before, _ = lax.fori_loop(jnp.uint32(0), k, one, start)
    return alpha, arcs.ravel(), before.ravel()
