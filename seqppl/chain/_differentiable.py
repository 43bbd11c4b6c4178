"""Forward-backward for objectives that differentiate the marginals themselves.

It runs in log space, so that a very sure chain keeps its small probabilities and their gradients.
The gradient works each step out again, and so stores nothing of size T·K·K.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PyTree

from seqppl.chain._edges import Edge, mapped, times_edge, transposed, values_of, with_values
from seqppl.chain._forward import backward_kernel, predict
from seqppl.chain._lanes import Lanes, Message, sum_substates
from seqppl.chain._numerics import divide, normalise, or_zero
from seqppl.chain._scans import scan


class Beliefs(NamedTuple):
    """The filtered and the smoothed log-probabilities of the chain's own states.

    The methods' results are about the model's states, each of which is `substates` of those.
    """

    lanes: Lanes
    substates: int
    log_alpha: Float[Array, "T S B"]
    log_gamma: Float[Array, "T S B"]

    @property
    def states(self) -> int:
        return self.log_gamma.shape[1] // self.substates

    def log_marginals(self) -> Float[Array, "T K B"]:
        if self.substates == 1:
            return self.log_gamma
        length, _, width = self.log_gamma.shape
        by_state = self.log_gamma.reshape(length, -1, self.substates, width)
        return normalise(jnp.moveaxis(by_state, 2, 0))[1]

    def marginals(self) -> Float[Array, "T K B"]:
        return sum_substates(jnp.exp(self.log_gamma), self.substates)

    def pair_marginals(self, groups: Bool[Array, "G K"]) -> Float[Array, "T G K B"]:
        """P(a state of group g at t - 1, and state k at t). It is 0 at a first step."""
        members = self._spread(groups).astype(self.log_gamma.dtype)

        def step(_: None, means: Callable, first: Array) -> tuple[None, Array]:
            return None, jnp.where(first, 0, means(members))

        return sum_substates(self._joint(step, None), self.substates, 2)

    def visited(self, inside: Bool[Array, " K"]) -> Float[Array, "T 2 B"]:
        """P(no state that is `inside` up to and including t), and P(some such state)."""
        entered = self._spread(inside)
        not_yet, already = jnp.eye(2, dtype=self.log_gamma.dtype)[..., None, None]

        def step(old: Array, means: Callable, first: Array) -> tuple[Array, Array]:
            new = jnp.where(entered, already, jnp.where(first, not_yet, means(old)))
            new = divide(new, new.sum(0))
            return new, new

        return self._joint(step, jnp.broadcast_to(not_yet, (2, *entered.shape))).sum(2)

    def _spread(self, flags: Bool[Array, "*G K"]) -> Bool[Array, "*G S B"]:
        repeated = jnp.repeat(flags, self.substates, -1)[..., None]
        return jnp.broadcast_to(repeated, (*flags.shape[:-1], *self.log_gamma.shape[1:]))

    def _joint(self, step: Callable, initial: Any) -> Float[Array, "T G S B"]:
        """`step` gives the chances of G things in the past, given each state at its own step.

        It is handed the function that takes such chances from the step before to its own.
        """

        def with_means(carry: Any, edge: Edge, now: tuple[Array, Array]) -> tuple[Any, Array]:
            earlier, first = now
            kernel = mapped(jnp.exp, backward_kernel(earlier, edge))
            return step(carry, jax.vmap(lambda x: times_edge(x, kernel)), first)

        steps = jnp.roll(self.log_alpha, 1, 0), self.lanes.steps.first
        given_state = _over_steps(self.lanes, with_means, initial, steps)
        return given_state * jnp.exp(self.log_gamma)[:, None]


def beliefs(lanes: Lanes, substates: int = 1) -> Beliefs:
    """Of lanes that hold whole chains, and so are not folded."""
    node = lanes.node - or_zero(lax.stop_gradient(lanes.node).max(1, keepdims=True))

    def forward(log_alpha: Message, edge: Edge, now: tuple) -> tuple[Message, Message]:
        node, first = now
        log_alpha = normalise(node + jnp.where(first, 0, predict(log_alpha, edge)))[0]
        return log_alpha, log_alpha

    def backward(carried: Message, edge: Edge, now: tuple) -> tuple[Message, Message]:
        node, last = now
        log_beta = jnp.where(last, 0, carried)
        return predict(normalise(node + log_beta)[0], transposed(edge)), log_beta

    log_alpha = _over_steps(lanes, forward, lanes.zeros(), (node, lanes.steps.first))
    log_beta = _over_steps(lanes, backward, lanes.zeros(), (node, lanes.steps.last), reverse=True)
    log_gamma = normalise((log_alpha + log_beta).swapaxes(0, 1))[0].swapaxes(0, 1)
    return Beliefs(lanes, substates, log_alpha, log_gamma)


def _over_steps(
    lanes: Lanes, step: Callable, initial: Any, arrays: PyTree, reverse: bool = False
) -> Array:
    """The outputs of `step(carry, the edge into t, the arrays at t)`.

    The scan itself slices the arrays. Indexed by t, each would cost the gradient T steps a step.
    """

    def one(carry: Any, now: tuple) -> tuple[Any, Array]:
        t, values, own = now
        edge = lanes.edge_into(t) if values is None else with_values(lanes.edge, values)
        return step(carry, edge, own)

    steps = jnp.arange(len(lanes.node)), values_of(lanes.edge) if lanes.by_step else None, arrays
    return scan(jax.checkpoint(one, prevent_cse=False), initial, steps, reverse)[1]
