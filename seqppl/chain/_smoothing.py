"""Log Z and marginals, on the rescaled kernel where it is exact and in log space elsewhere."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from seqppl.chain import _log_space, _rescaled
from seqppl.chain._blocked import in_blocks, unfolded
from seqppl.chain._edges import values_of
from seqppl.chain._lanes import Lanes
from seqppl.runtime._devices import is_brief

Forward = _rescaled.RescaledForward | _log_space.LogForward
Result = TypeVar("Result")


class Expectations(NamedTuple):
    """Rabiner's gamma and xi: the marginals of states and transitions, shaped as the potentials.

    For a sparse edge, `edge` is an array in the shape of its values.
    """

    log_scale: Float[Array, "T B"]
    node: Float[Array, "T K B"]
    edge: Float[Array, "*pairs"] | Float[Array, "T *pairs B"]


def with_fallback(lanes: Lanes, query: Callable[[Forward], Result]) -> Result:
    """Answer `query` from the fastest forward pass that is exact. Not differentiable."""
    if is_brief.value:  # One kernel compiles in half the time of two and their guard.
        return query(_log_space.forward(lanes, differentiable=False))
    fast = _rescaled.forward(lanes)
    return lax.cond(
        _rescaled.is_exact(fast),
        lambda: query(fast),
        lambda: query(_log_space.forward(lanes, differentiable=False)),
    )


def log_forward(lanes: Lanes) -> _log_space.LogForward:
    """The forward pass in log space, in blocks where that pays. Not differentiable."""
    messages = in_blocks()(lambda part: _log_space.forward(part, differentiable=False)[1:])
    return _log_space.LogForward(lanes, *messages(lanes))


def smooth(forward: Forward) -> Expectations:
    return Expectations(_weighted_scales(forward), *forward.smooth())


def _weighted_scales(forward: Forward) -> Float[Array, "T B"]:
    weights = forward.lanes.weights
    return forward.log_scale if weights is None else weights * forward.log_scale


@jax.custom_jvp
def expectations(lanes: Lanes) -> Expectations:
    return _expectations(lanes)


@in_blocks()
def _expectations(lanes: Lanes) -> Expectations:
    return with_fallback(lanes, smooth)


@in_blocks()
def rescaled_expectations(lanes: Lanes) -> Expectations:
    """On the rescaled kernel alone, which compiles faster. If inexact, the log scales are NaN."""
    if is_brief.value:
        return with_fallback(lanes, smooth)
    fast = _rescaled.forward(lanes)
    found = smooth(fast)
    return found._replace(log_scale=jnp.where(_rescaled.is_exact(fast), found.log_scale, jnp.nan))


@expectations.defjvp
def _(primals: tuple[Lanes], tangents: tuple[Lanes]) -> tuple[Expectations, Expectations]:
    plain = unfolded(lambda lanes: smooth(_log_space.forward(lanes)))
    # Under vmap, JAX expects the batch axis of these results where the function has it: first.
    # A scan puts it second, and flattening moves it back.
    return jax.tree.map(lambda x: x.ravel().reshape(x.shape), jax.jvp(plain, primals, tangents))


@in_blocks()
def log_scales(lanes: Lanes) -> Float[Array, "T B"]:
    """Terms that sum, over each chain, to its log Z. Not differentiable."""
    return with_fallback(lanes, _weighted_scales)


@jax.custom_jvp
def log_normalizer(lanes: Lanes) -> Float[Array, ""]:
    """The sum of log Z over all chains. Its gradient is the marginals."""
    return log_scales(lanes).sum()


@log_normalizer.defjvp
def _(primals: tuple[Lanes], tangents: tuple[Lanes]) -> tuple[Array, Array]:
    (lanes,), (change,) = primals, tangents
    expected = expectations(lanes)
    node = expected.node * jnp.where(lanes.node == -jnp.inf, 0, change.node)
    edge = expected.edge * jnp.where(values_of(lanes.edge) == -jnp.inf, 0, values_of(change.edge))
    return expected.log_scale.sum(), node.sum() + edge.sum()


@in_blocks()
def filtered(lanes: Lanes) -> tuple[Float[Array, "T K B"], Float[Array, "T B"]]:
    """P(state at t | evidence up to t), and the log weight of each step given those before it."""
    fast = _rescaled.forward(lanes)

    def exact() -> tuple[Array, Array]:
        forward = _log_space.forward(lanes, differentiable=False)
        return jnp.exp(forward.log_alpha), forward.log_scale

    return lax.cond(
        _rescaled.messages_are_exact(fast), lambda: (fast.alphas(), fast.log_scale), exact
    )
