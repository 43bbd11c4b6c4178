"""The probability of a pattern in the path: staying within bounds, entering a state, a count.

Each carries forward P(pattern so far | state at t, evidence up to t), on which later evidence has
no bearing, and weighs it by the marginals. Each also returns the log scales.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain import _log_space
from seqppl.chain._edges import at_source, at_target, mapped, sum_over_sources
from seqppl.chain._lanes import Lanes, Message, Time, at
from seqppl.chain._numerics import running_sums
from seqppl.chain._smoothing import Forward, expectations, log_scales, with_fallback

Bank = Float[Array, "M K B"]
"""M such probabilities, carried together."""
Result = tuple[Float[Array, "T M B"], Float[Array, "T B"]]


def stays_within(lanes: Lanes, allowed: Bool[Array, "T M K B"]) -> Result:
    """At a chain's last step: for each of M masks, P(every state was one that it allows)."""

    def query(forward: Forward) -> Result:
        def step(kept: Bank, t: Time) -> tuple[Bank, Array]:
            kept = jnp.where(at(lanes.steps.first, t), 1, _carry_forward(forward, t, kept))
            kept = jnp.where(at(allowed, t), kept, 0)
            return kept, (kept * forward.alpha(t)).sum(1)

        blank = jnp.zeros(allowed.shape[1:], lanes.node.dtype)
        return lanes.scan(step, blank)[1], forward.log_scale

    return with_fallback(lanes, query)


def recent_entries(lanes: Lanes, onsets: Bool[Array, "3 K"], width: int) -> Result:
    """`[t, m]` is P(a span begins at a step from t - m to t). A first step can begin one.

    `onsets` has three sets of states. A step in the first begins a span, unless the step before it
    is in the second and it is itself in the third.
    """
    inside, is_open, continues = onsets[..., None]

    def query(forward: Forward) -> Result:
        marginals = forward.smooth()[0]

        def step(before: Bank, t: Time) -> tuple[Bank, Array]:
            arriving = jnp.where(is_open, before, 1)
            both = _carry_forward(forward, t, jnp.concatenate([arriving, before]))
            entered = jnp.where(continues, both[:width], jnp.where(inside, 1, both[width:]))
            entered = jnp.where(at(lanes.steps.first, t), inside, entered)
            older = jnp.concatenate([jnp.zeros_like(entered[:1]), entered[:-1]])
            return older, (entered * at(marginals, t)).sum(1)

        return lanes.scan(step, jnp.stack([lanes.zeros()] * width))[1], forward.log_scale

    return with_fallback(lanes, query)


def segment_counts(
    lanes: Lanes, kind_of: Int[Array, " K"], onsets: Bool[Array, "3 K"], bins: int
) -> Result:
    """At a chain's last step: P(m spans). The last bin takes any more.

    `onsets` is as in `recent_entries`, and a span also ends wherever `kind_of` the state changes.
    """
    forward, (counted, is_open, continues) = _log_space.forward(lanes), onsets
    source, target = partial(at_source, lanes.edge), partial(at_target, lanes.edge)
    joined = source(is_open) & target(continues) & (source(kind_of) == target(kind_of))
    opens = (target(counted) & ~joined)[..., None]
    fresh = (jnp.arange(bins)[:, None] == counted)[..., None]

    def step(counts: Bank, t: Time) -> tuple[Bank, Array]:
        reverse = mapped(jnp.exp, forward.backward_kernel(t - 1))

        def carried(more: Message, same: Message) -> Message:
            before = jnp.where(opens, source(more), source(same))
            return sum_over_sources(mapped(lambda x: before * x, reverse), unroll=False)

        more = jnp.roll(counts, 1, axis=0).at[0].set(0).at[-1].add(counts[-1])
        counts = jnp.where(at(lanes.steps.first, t), fresh, jax.vmap(carried)(more, counts))
        return counts, (counts * forward.alpha(t)).sum(1)

    blank = jnp.zeros((bins, *lanes.node.shape[1:]), lanes.node.dtype)
    return lanes.scan(step, blank)[1], forward.log_scale


def discounted_marginals(lanes: Lanes, price: Float[Array, " K"]) -> Result:
    """`[t, k]` is E[(state t is k) * exp(-the sum of `price` over the whole path)]."""
    plain = log_scales(lanes)
    tilt = jnp.where(lanes.steps.real[:, None], price[:, None], 0)
    tilted = expectations(lanes._replace(node=lanes.node - tilt))
    loss = tilted.log_scale - plain
    before = running_sums(loss, lanes.steps.first)
    after = running_sums(loss, lanes.steps.last, reverse=True)
    return tilted.node * jnp.exp(before + after - loss)[:, None], plain


def _carry_forward(forward: Forward, t: Time, bank: Bank) -> Bank:
    return jax.vmap(lambda earlier: forward.mean_over_previous(t - 1, earlier))(bank)
