"""Many chains laid end to end in parallel lanes: the form that every recursion runs on.

Arrays are `[T, K, B]`: time, state, lane. A recursion takes one step in all lanes at once, and
starts afresh wherever a new chain begins.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._edges import (
    Edge,
    entries_between,
    mapped,
    neighbours,
    pair_axes,
    rank,
    transposed,
    values_of,
)
from seqppl.chain._histories import Histories
from seqppl.chain._numerics import unanimous
from seqppl.chain._scans import scan
from seqppl.chain._sparse import Sparse

Time = Int[Array, ""]
Message = Float[Array, "K B"]
Edges = Float[Array, "K K"] | Float[Array, "T K K B"] | Float[Array, "G K K"] | Sparse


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
    """Log-potentials, with start and stop added into `node`.

    `edge` is one shared matrix, or has the transition into each step t at `edge[t]`. With
    `edge_index` it is a table of matrices, of which each step names one; expected transitions and
    gradients are then not available. With `weights`, which are constant within a chain, log Z and
    the expectations are weighted. Each kind of edge may be `Sparse`.
    """

    node: Float[Array, "T K B"]
    edge: Edges
    steps: Steps
    weights: Float[Array, "T B"] | None = None
    edge_index: Int[Array, "T B"] | None = None

    @property
    def shared(self) -> bool:
        return rank(self.edge) == 2

    @property
    def by_step(self) -> bool:
        return rank(self.edge) == 4

    def weighted(self, t: Time, x: Float[Array, "*shape B"]) -> Float[Array, "*shape B"]:
        return x if self.weights is None else x * at(self.weights, t)

    def edge_into(self, t: Time) -> Edge:
        """`[K, K, #B]`. Past the end it is the last edge, which `steps.last` makes unused."""

        def into(values: Array) -> Array:
            if self.edge_index is not None:
                return jnp.moveaxis(values.take(at(self.edge_index, t), 0, mode="clip"), 0, -1)
            return values[..., None] if self.shared else at(values, t)

        return mapped(into, self.edge)

    def edges_by_step(self) -> Edge:
        """`[T, K, K, B]`, for results of this size. It is 0 into a first step."""
        edge = mapped(lambda x: x[..., None], self.edge) if self.shared else self.edge
        if self.edge_index is not None:
            edge = mapped(lambda x: jnp.moveaxis(x[self.edge_index], 1, -1), edge)
        return _zero_into(self.steps.first, edge)

    def trace_back(
        self, t: Time, message: Message, later: Int[Array, "*N B"], choose: Callable[[Array], Any]
    ) -> Any:
        """The states at step t that go before `later`, or that end a chain.

        `choose` takes scores `[D, *N, B]`, which are `message` plus the edge to `later`. It returns
        arrays of rows, in which -1 stands for none, and these are returned as states.
        """
        edge, linked = self.edge, self.steps.links is not None
        ending = message if later.ndim == 1 else message[:, None]
        if not isinstance(edge, Sparse):
            onward = self._edge_to(t, later)
            onward = jnp.where(t == len(self.node) - 1, self.after(), onward) if linked else onward
            return choose(ending + onward)
        sources, scores = neighbours(self.edge_into(t + 1), later, message)
        rows = choose(scores)
        inner = jax.tree.map(
            lambda row: jnp.where(row < 0, row, jnp.take_along_axis(sources, row[None], 0)[0]), rows
        )
        last = at(self.steps.last, t)
        if linked:
            last |= t == len(self.node) - 1
            ending += jnp.where(t == len(self.node) - 1, self.after(), 0)
        # Only a chain's last step chooses among all the states.
        return lax.cond(
            unanimous(~last.any()),
            lambda: inner,
            lambda: jax.tree.map(partial(jnp.where, last), choose(ending), inner),
        )

    def _edge_to(self, t: Time, state: Int[Array, "*N B"]) -> Float[Array, "K *N B"]:
        """The dense edge from each state at step t to `state` at t + 1; 0 where a chain ends."""
        edge: Edge = self.edge
        if self.shared and len(edge) <= 16:  # Selects vectorise, and a gather does not.
            columns = [column.reshape(-1, *[1] * state.ndim) for column in edge.T]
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
        """The log forward message that reaches each lane's first step."""
        links = self.steps.links
        return self.zeros() if links is None else links.before  # type: ignore[return-value]

    def after(self) -> Message:
        """The log backward message at each lane's last step."""
        links = self.steps.links
        return self.zeros() if links is None else links.after  # type: ignore[return-value]

    def zeros(self) -> Message:
        return jnp.zeros_like(self.node, shape=self.node.shape[1:])


class Potentials(NamedTuple):
    """What a model builds. Padding may hold anything, and the edges are as in `Lanes`.

    Each of the model's states is `substates` of the chain's states in a row. In a semi-Markov
    model these count how long the state has lasted, and in a model with memory they hold the
    states before it. Either way the start, and then each substate, can reach only one substate of
    any state. So a path of states stands for exactly one path of substates.

    An emission's cases are the states or, if it reads earlier ones too, the runs of states that
    `histories` numbers. Only then do a state's substates differ in what they emit.
    """

    start: Float[Array, " K"] | Float[Array, "T K B"]
    node: Float[Array, "T K B"]
    edge: Edges
    stop: Float[Array, " K"] | Float[Array, "T K B"] | None
    steps: Steps
    substates: int = 1
    edge_index: Int[Array, "T B"] | None = None
    histories: Histories | None = None

    def lanes(self, ending: bool = True) -> Lanes:
        """With `ending=False`, leave out the evidence that each chain stops where it does."""
        first, last, real = (flag[:, None] for flag in self.steps[:3])
        start = self.start[:, None] if self.start.ndim == 1 else self.start
        node = self.node + jnp.where(first, start, 0)
        if ending and self.stop is not None:
            stop = self.stop[:, None] if self.stop.ndim == 1 else self.stop
            node = node + jnp.where(last, stop, 0)
        edge = _zero_into(self.steps.first, self.edge) if rank(self.edge) == 4 else self.edge
        return Lanes(jnp.where(real, node, 0), edge, self.steps, None, self.edge_index)

    def state_of_substate(self) -> Int[Array, " K"]:
        """The model's state that each of the chain's belongs to."""
        return jnp.arange(self.node.shape[1]) // self.substates

    def sum_substates(self, x: Array, axis: int = 1) -> Array:
        """Probabilities of the chain's states, as those of the model's."""
        return sum_substates(x, self.substates, axis)

    def sum_pairs(self, pairs: Edge) -> Float[Array, "K K B"]:
        """Likewise for the probabilities of one step's transitions."""
        if not isinstance(pairs, Sparse):
            return self.sum_substates(self.sum_substates(pairs, 0), 1)
        source, target = (x // self.substates for x in pairs.pattern[:2])
        states, width = pairs.pattern.states // self.substates, pairs.values.shape[1]
        sums = jnp.zeros((states, states, width), pairs.values.dtype)
        return sums.at[source, target].add(pairs.values)

    def repeat_substates(self, x: Array, axis: int = 1) -> Array:
        """A value for each of the model's states, as one for each of the chain's."""
        return x if self.substates == 1 else jnp.repeat(x, self.substates, axis)

    def sum_by_case(self, x: Float[Array, "T K B"]) -> Float[Array, "T J B"]:
        """Probabilities of the chain's states, as those of the emission's cases."""
        return self.sum_substates(x) if self.histories is None else self.histories.to_cases(x)

    def repeat_by_case(self, x: Float[Array, "T J B"]) -> Float[Array, "T K B"]:
        """A value for each of the emission's cases, as one for each of the chain's states."""
        return self.repeat_substates(x) if self.histories is None else self.histories.from_cases(x)

    def cases_of(self, paths: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        """The emission's case in each of these states of the chain."""
        if self.histories is None:
            return paths // self.substates
        return jnp.asarray(self.histories.case, paths.dtype)[paths]

    def state_path_scores(self, paths: Int[Array, "T N B"]) -> Float[Array, "T N B"]:
        """`path_scores` for paths of the model's states, each along its one path of substates."""
        lanes, size = self.lanes(), self.substates
        if size == 1:
            return path_scores(lanes, paths)
        lane = jnp.arange(paths.shape[2])

        def step(before: Int[Array, "N B"], t: Time) -> tuple[Array, Array]:
            state, node, edge = at(paths, t), at(lanes.node, t), lanes.edge_into(t)
            own = state * size + jnp.arange(size, dtype=state.dtype)[:, None, None]
            if isinstance(edge, Sparse):
                targets, moves = neighbours(transposed(edge), before)
                moves = jnp.where(targets // size == state, moves, -jnp.inf)
            else:
                targets, moves = own, edge[before, own, 0 if lanes.shared else lane]
            moved = jnp.take_along_axis(targets, moves.argmax(0)[None], 0)[0]
            begun = state * size + node[own, lane].argmax(0)
            first = at(lanes.steps.first, t)
            now = jnp.where(first, begun, moved).astype(before.dtype)
            return now, node[now, lane] + jnp.where(first, 0, moves.max(0))

        scores = lanes.scan(step, jnp.zeros_like(paths[0]))[1]
        return jnp.where(lanes.steps.real[:, None], scores, 0)


def sum_substates(x: Array, substates: int, axis: int = 1) -> Array:
    """Sums over each `substates` entries in a row."""
    if substates == 1:
        return x
    return x.reshape(*x.shape[:axis], -1, substates, *x.shape[axis + 1 :]).sum(axis + 1)


def _zero_into(first: Bool[Array, "T B"], edge: Edge) -> Edge:
    return mapped(partial(jnp.where, jnp.expand_dims(first, pair_axes(edge, 1)), 0), edge)


def at(array: Array, t: Time) -> Array:
    """`array[t]`, clamped to the ends."""
    return lax.dynamic_index_in_dim(array, t, keepdims=False, allow_negative_indices=False)


def path_scores(lanes: Lanes, paths: Int[Array, "T N B"]) -> Float[Array, "T N B"]:
    """What each step adds to the score of each of N paths: its node and the transition into it."""
    first, real = lanes.steps.first[:, None], lanes.steps.real[:, None]
    length, _, width = lanes.node.shape
    t, lane = jnp.arange(length)[:, None, None], jnp.arange(width)
    before = jnp.roll(paths, 1, axis=0)
    values, pair = values_of(lanes.edge), [before, paths]
    if isinstance(lanes.edge, Sparse):
        pair = [entries_between(lanes.edge.pattern, before, paths)]
    if lanes.edge_index is not None:
        edge = values[lanes.edge_index[:, None], *pair]
    else:
        edge = values[*pair] if lanes.shared else values[t, *pair, lane]
    if isinstance(lanes.edge, Sparse):
        edge = jnp.where(pair[0] < len(lanes.edge.pattern.source), edge, -jnp.inf)
    return jnp.where(real, lanes.node[t, paths, lane] + jnp.where(first, 0, edge), 0)
