"""Rabiner's scaled forward-backward: exponentiate once, then a product and a rescaling a step.

A state whose probability underflows is lost, and with it any path on which it would have won
later. `is_exact` proves that this made no difference, or says that it may have.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._edges import (
    Edge,
    at_source,
    at_target,
    edge_times,
    mapped,
    pair_axes,
    times_edge,
    values_of,
    with_values,
)
from seqppl.chain._lanes import Lanes, Message, Time, at
from seqppl.chain._numerics import (
    FEW_STATES,
    divide,
    matmul,
    maximum,
    minimum,
    outer_sum,
    total,
    unanimous,
)
from seqppl.chain._scans import fixed_point_scan
from seqppl.chain._sparse import Sparse
from seqppl.runtime._devices import on_cpu

_LONGEST_SUM = 4096  # A longer running sum would lose digits in float32.
_SHORT_SUM = 512


class RescaledForward(NamedTuple):
    """The counterpart of `LogForward`. Here `lanes` holds potentials of at most 1, not logs.

    `predicted[t]` is the weight of each state at step t before its own node. Each loop keeps one
    array and leaves the rest to whole-array arithmetic, as XLA then runs a step as one kernel.
    """

    lanes: Lanes
    predicted: Float[Array, "T K B"]
    scale: Float[Array, "T B"]
    log_scale: Float[Array, "T B"]

    def alpha(self, t: Time) -> Message:
        return at(self.predicted, t) * at(self.lanes.node, t) / at(self.scale, t)

    def alphas(self) -> Float[Array, "T K B"]:
        return self.predicted * self.lanes.node * (1 / self.scale)[:, None]

    def smooth(self) -> tuple[Float[Array, "T K B"], Array | None]:
        """beta[t, i] = sum over j of edge[i, j] * node[t + 1, j] * beta[t + 1, j], rescaled.

        Returns Rabiner's gamma, which is alpha * beta, and xi, as `LogForward.smooth` does.
        """
        # onward[t] is node[t] * beta[t] / scale[t], which both gamma and xi are made of.
        lanes, inverse = self.lanes, 1 / self.scale
        first, last, real, _ = lanes.steps

        def step(later: Message, t: Time) -> tuple[Message, Message]:
            beta = jnp.where(at(last, t), 1, _edge_times(lanes, t + 1, later))
            if lanes.steps.links is not None:
                beta = jnp.where(t == len(last) - 1, ending, beta)
            onward = beta * (at(lanes.node, t) * at(inverse, t))
            return onward, onward

        ending = _ending(lanes)

        def guess(t: Time) -> Message:
            return at(lanes.node, t + 1) * at(inverse, t + 1)

        onward = fixed_point_scan(step, lanes.zeros(), guess, len(last), logs=False, reverse=True)
        # Gamma sums to 1 in exact arithmetic. Normalising again stops rounding from adding up.
        share = real / total((self.predicted * onward).swapaxes(0, 1))
        share = share if lanes.weights is None else share * lanes.weights
        gamma = self.predicted * share[:, None] * onward
        if lanes.edge_index is not None:
            return gamma, None
        products = self._pair_products(onward, jnp.where(first, 0, share))
        return gamma, values_of(lanes.edge) * products

    def _pair_products(self, onward: Float[Array, "T K B"], share: Float[Array, "T B"]) -> Array:
        """alpha[t - 1, i] * onward[t, j] * share[t], summed if the edge is shared."""
        length, states, width = onward.shape
        opening, entering = jnp.exp(self.lanes.before())[None], onward * share[:, None]
        if isinstance(self.lanes.edge, Sparse):
            return self._listed_products(onward, share)
        if not self.lanes.shared:
            return jnp.concatenate([opening, self.alphas()[:-1]])[:, :, None] * entering[:, None]
        products = 0 if self.lanes.steps.links is None else outer_sum(opening, entering[:1])
        if width < 16 or length > _LONGEST_SUM or not on_cpu():
            return products + outer_sum(self.alphas()[:-1], entering[1:])
        # A CPU is faster with one step in its cache than with one product of everything.
        few, factor = states <= FEW_STATES, jnp.roll(share, -1, 0) / self.scale

        def add(t: Time, sums: Array) -> Array:
            earlier = at(self.predicted, t) * at(self.lanes.node, t) * at(factor, t)
            later = at(onward, t + 1)
            return sums + (earlier[:, None] * later if few else matmul(earlier, later.T)[..., None])

        zero = jnp.zeros((states, states, width if few else 1), onward.dtype)
        return products + lax.fori_loop(0, length - 1, add, zero).sum(2)

    def _listed_products(self, onward: Float[Array, "T K B"], share: Float[Array, "T B"]) -> Array:
        """The same for the entries of a sparse edge."""
        lanes, length = self.lanes, len(onward)

        def product(earlier: Message, t: Time) -> Float[Array, "E B"]:
            return at_source(lanes.edge, earlier) * at_target(lanes.edge, at(onward, t))

        def into(t: Time) -> Float[Array, "E B"]:
            return product(self.alpha(t - 1) * at(share, t), t)

        opening = product(jnp.exp(lanes.before()) * share[0], jnp.int32(0))
        if not lanes.shared:
            return jnp.concatenate([opening[None], jax.vmap(into)(jnp.arange(1, length))])

        def add_block(block: Int[Array, ""], sums: Array) -> Array:
            start = 1 + block * _SHORT_SUM
            stop, zero = jnp.minimum(start + _SHORT_SUM, length), jnp.zeros_like(opening)
            return sums + lax.fori_loop(start, stop, lambda t, part: part + into(t), zero)

        return lax.fori_loop(0, -(-length // _SHORT_SUM), add_block, opening).sum(1)

    def mean_over_previous(self, t: Time, earlier: Message) -> Message:
        lanes, alpha = self.lanes, self.alpha(t)
        return divide(_times_edge(lanes, t + 1, alpha * earlier), _times_edge(lanes, t + 1, alpha))


def forward(logs: Lanes) -> RescaledForward:
    """The step of `_forward` on probabilities: update, and then predict the next step."""
    first, last, real, links = logs.steps
    node_peak = maximum(logs.node, 1)
    values, pairs = values_of(logs.edge), pair_axes(logs.edge, 1)
    edge_peak = values.max(None if logs.shared else pairs)
    values = values - (edge_peak if logs.shared else jnp.expand_dims(edge_peak, pairs))
    edge = with_values(logs.edge, jnp.exp(values))
    edge_peak = edge_peak if logs.edge_index is None else edge_peak[logs.edge_index]
    lanes = logs._replace(node=jnp.exp(logs.node - node_peak[:, None]), edge=edge)

    def step(predicted: Message, t: Time) -> tuple[Message, Message]:
        weight = predicted * at(lanes.node, t)
        alpha = weight * (1 / total(weight))
        return jnp.where(at(last, t), 1, _times_edge(lanes, t + 1, alpha)), predicted

    opening = lanes.zeros() + 1
    if links is not None:
        opening = jnp.where(first[0], 1, _times_edge(lanes, jnp.int32(0), jnp.exp(lanes.before())))
    predicted = fixed_point_scan(step, opening, lambda t: lanes.zeros() + 1, len(last), logs=False)
    scale = total((predicted * lanes.node).swapaxes(0, 1))
    log_scale = jnp.log(scale) + node_peak + jnp.where(first, 0, edge_peak)
    return RescaledForward(lanes, predicted, scale, jnp.where(real, log_scale, 0))


def messages_are_exact(result: RescaledForward) -> Bool[Array, ""]:
    """Whether each single forward message is right to rounding.

    It is, if the next prediction gives every state far more weight than underflow can have taken
    from it. In float32 that holds whenever the edges span at most 27 nats.
    """
    predicted, scale = result.predicted, result.scale
    least = minimum(predicted, 1)
    enough = 1 / _safe_sensitivity(scale)
    ends = (least[0] >= enough) & (scale[-1] >= enough * _ending(result.lanes))
    # One reduction over the steps, since each takes XLA long to compile.
    finite = jnp.isfinite(result.log_scale)
    refilled = (least[1:] * scale[:-1] >= enough) & finite[1:]
    return unanimous(refilled.all() & (ends & finite[0]).all())


def is_exact(result: RescaledForward) -> Bool[Array, ""]:
    """Whether each chain's log Z and posterior are right to rounding."""
    return lax.cond(
        messages_are_exact(result),
        lambda: jnp.array(True),
        lambda: unanimous(_sensitivity(result) <= _safe_sensitivity(result.scale)),
    )


def _sensitivity(result: RescaledForward) -> Float[Array, ""]:
    """A bound on the share of Z that one unit of weight, lost at any state and step, would earn.

    That share is the scaled backward message, here rounded up wherever it could underflow itself.
    The transitions that a sparse edge leaves out are exactly 0, and need no rounding up. An
    impossible chain gives NaN, which fails every comparison.
    """
    tiny = jnp.finfo(result.scale.dtype).tiny
    lanes = result.lanes._replace(edge=mapped(lambda x: x + tiny, result.lanes.edge))

    def step(beta: Message, t: Time) -> tuple[Message, Array]:
        gain = (beta + len(beta) * tiny) / at(result.scale, t)
        earlier = _edge_times(lanes, t, (at(lanes.node, t) + tiny) * gain + tiny)
        return jnp.where(at(lanes.steps.first, t), 1, earlier), total(gain)

    opening, gains = lanes.scan(step, _ending(lanes), reverse=True)
    return jnp.maximum(gains.max(), opening.max())


def _ending(lanes: Lanes) -> Message:
    """The scaled backward message at each lane's last step."""
    return jnp.where(lanes.steps.last[-1], 1, jnp.exp(lanes.after()))


def _safe_sensitivity(like: Array) -> float:
    """Each underflow loses under `tiny`, so at this sensitivity 1 / eps of them cost under eps."""
    limits = jnp.finfo(like.dtype)
    return float(limits.eps) ** 2 / float(limits.tiny)


def _times_edge(lanes: Lanes, t: Time, x: Message) -> Message:
    """`x @ edge`, with the transition into step t."""
    return times_edge(x, _edge_into(lanes, t))


def _edge_times(lanes: Lanes, t: Time, x: Message) -> Message:
    """`edge @ x`, likewise."""
    return edge_times(_edge_into(lanes, t), x)


def _edge_into(lanes: Lanes, t: Time) -> Edge:
    """A shared edge stays a matrix, whose products are faster."""
    return lanes.edge if lanes.shared else lanes.edge_into(t)
