"""Many chains laid end to end in parallel lanes: the form that every recursion runs on.

Arrays are `[T, K, B]`: time, state, lane. A recursion takes one step in all lanes at once, and
starts afresh wherever a new chain begins.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._scans import scan

Time = Int[Array, ""]
Message = Float[Array, "K B"]


class Links(NamedTuple):
    """Says that a lane may continue the chain of the lane before it.

    `before` is the log forward message that reaches a lane's first step, and `after` the log
    backward message at its last. They are None until they have been worked out.
    """

    before: Message | None = None
    after: Message | None = None


class Steps(NamedTuple):
    """Where chains begin and end. Each step of padding is both first and last, and not real."""

    first: Bool[Array, "T B"]
    last: Bool[Array, "T B"]
    real: Bool[Array, "T B"]
    links: Links | None = None


class Lanes(NamedTuple):
    """Log-potentials, with start and stop added into `node`. `edge[t]` is the move into step t.

    With `weights`, which are constant within a chain, log Z and the expectations are weighted.
    """

    node: Float[Array, "T K B"]
    edge: Float[Array, "K K"] | Float[Array, "T K K B"]
    steps: Steps
    weights: Float[Array, "T B"] | None = None

    @property
    def shared(self) -> bool:
        return self.edge.ndim == 2

    def weighted(self, t: Time, x: Float[Array, "*shape B"]) -> Float[Array, "*shape B"]:
        return x if self.weights is None else x * at(self.weights, t)

    def edge_into(self, t: Time) -> Float[Array, "K K #B"]:
        """Past the end this repeats the last edge, which `steps.last` makes unused."""
        return self.edge[..., None] if self.shared else at(self.edge, t)

    def edge_to(self, t: Time, state: Int[Array, "*N B"]) -> Float[Array, "K *N B"]:
        """The score of moving from each state at step t to `state` next; 0 where a chain ends."""
        if self.shared and len(self.edge) <= 16:  # Selects vectorise, and a gather does not.
            columns = [column.reshape(-1, *[1] * state.ndim) for column in self.edge.T]
            for bit in range((len(columns) - 1).bit_length()):
                pairs = zip(columns[::2], [*columns[1::2], columns[-1]], strict=False)
                columns = [jnp.where(state & 1 << bit, odd, even) for even, odd in pairs]
            return jnp.where(at(self.steps.last, t), 0, columns[0])
        lane = 0 if self.shared else jnp.arange(state.shape[-1])
        return jnp.where(at(self.steps.last, t), 0, self.edge_into(t + 1)[:, state, lane])

    def scan(
        self, step: Callable[[Any, Time], tuple[Any, Any]], initial: Any, reverse: bool = False
    ) -> tuple[Any, Any]:
        return scan(step, initial, jnp.arange(len(self.node)), reverse=reverse)

    def before(self) -> Message:
        links = self.steps.links
        return self.blank() if links is None else links.before  # type: ignore[return-value]

    def after(self) -> Message:
        links = self.steps.links
        return self.blank() if links is None else links.after  # type: ignore[return-value]

    def blank(self) -> Message:
        return jnp.zeros_like(self.node, shape=self.node.shape[1:])


class Potentials(NamedTuple):
    """What a model builds. Padding may hold anything.

    With a `depth` above 1, each of the model's states is that many of the chain's in a row. These
    count how long the state has lasted, and the last stands for any longer time.
    """

    start: Float[Array, " K"] | Float[Array, "T K B"]
    node: Float[Array, "T K B"]
    edge: Float[Array, "K K"] | Float[Array, "T K K B"]
    stop: Float[Array, " K"] | None
    steps: Steps
    depth: int = 1

    def lanes(self, ending: bool = True) -> Lanes:
        """With `ending=False`, leave out the evidence that each chain stops where it does."""
        first, last, real = (flag[:, None] for flag in self.steps[:3])
        start = self.start[:, None] if self.start.ndim == 1 else self.start
        node = self.node + jnp.where(first, start, 0)
        if ending and self.stop is not None:
            node = node + jnp.where(last, self.stop[:, None], 0)
        edge = self.edge if self.edge.ndim == 2 else jnp.where(first[:, None], 0, self.edge)
        return Lanes(jnp.where(real, node, 0), edge, self.steps)

    def owners(self) -> Int[Array, " K"]:
        """The model's state that each of the chain's belongs to."""
        return jnp.arange(self.node.shape[1]) // self.depth

    def merged(self, x: Array, axis: int = 1) -> Array:
        """Probabilities of the chain's states, as those of the model's."""
        return merged(x, self.depth, axis)

    def repeated(self, x: Array, axis: int = 1) -> Array:
        """A value for each of the model's states, as one for each of the chain's."""
        return x if self.depth == 1 else jnp.repeat(x, self.depth, axis)

    def deepened(self, paths: Int[Array, "T N B"]) -> Int[Array, "T N B"]:
        """The one path of the chain that each path of the model's states stands for."""
        if self.depth == 1:
            return paths
        t = jnp.arange(len(paths))[:, None, None]
        enters = self.steps.first[:, None] | (paths != jnp.roll(paths, 1, 0))
        return paths * self.depth + jnp.minimum(t - lax.cummax(t * enters), self.depth - 1)


def merged(x: Array, depth: int, axis: int = 1) -> Array:
    """Sums over each `depth` entries in a row."""
    if depth == 1:
        return x
    return x.reshape(*x.shape[:axis], -1, depth, *x.shape[axis + 1 :]).sum(axis + 1)


def at(array: Array, t: Time) -> Array:
    """`array[t]`, clamped to the ends."""
    return lax.dynamic_index_in_dim(array, t, keepdims=False, allow_negative_indices=False)


def path_scores(lanes: Lanes, paths: Int[Array, "T N B"]) -> Float[Array, "T N B"]:
    """What each step adds to the score of each of N paths: its node and the move into it."""
    first, real = lanes.steps.first[:, None], lanes.steps.real[:, None]
    length, _, width = lanes.node.shape
    t, lane = jnp.arange(length)[:, None, None], jnp.arange(width)
    before = jnp.roll(paths, 1, axis=0)
    move = lanes.edge[before, paths] if lanes.shared else lanes.edge[t, before, paths, lane]
    return jnp.where(real, lanes.node[t, paths, lane] + jnp.where(first, 0, move), 0)
