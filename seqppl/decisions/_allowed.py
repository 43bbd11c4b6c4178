"""The paths that a decision may take: those that the model finds possible."""

from functools import cached_property, partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._edges import (
    Edge,
    at_source,
    at_target,
    best_source,
    dense,
    mapped,
    plus_source,
    values_of,
)
from seqppl.chain._lanes import Lanes, Steps, Time, at
from seqppl.chain._sparse import Pattern, Sparse, is_sparse
from seqppl.chain._viterbi import viterbi
from seqppl.posterior import _queries
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._compiled import compiled


class Allowed:
    """A path is allowed if its every state and transition is. Without `only_allowed`, all are.

    Forbidden starts and ends, and known labels, rule out states at their steps. Where a state's
    past matters, as with durations that are bounded, each has `substates` in a row.
    Nothing is computed until it is needed.
    """

    def __init__(self, posterior: Posterior, only_allowed: bool) -> None:
        self._mixture, self.layout = posterior._mixture, posterior.layout
        self._count, self._only_allowed = len(posterior.state_names), only_allowed

    @cached_property
    def _transitions(self) -> tuple[Edge, Int[np.ndarray, " N"]]:
        """The distinct tables `[G, W, W]` of allowed transitions, and the one into each row."""
        count, chains = self._count, self._mixture.chains
        which = np.broadcast_to(np.int32(0), self.layout.size)
        if not self._only_allowed:
            return np.broadcast_to(True, (1, count, count)), which
        tables, index = chains.possible_transitions()
        if index is not None:
            used = np.unique(index[self.layout.step > 0]) if self.layout.step.any() else [0]
            bits = np.packbits(tables[used].reshape(len(used), -1), 1)
            keys = bits.view(f"V{bits.shape[1]}")[:, 0]
            _, firsts, distinct = np.unique(keys, return_index=True, return_inverse=True)
            tables = tables[used][firsts]
            which = distinct[np.searchsorted(used, index).clip(0, len(used) - 1)].astype(np.int32)
        if tables.ndim == 2:  # The flags of a sparse edge's entries.
            source, target = np.asarray(chains.run_first(_queries.listed_transitions))[0, ..., 0]
            return _sparse_tables(tables, source, target, count, chains.substates), which
        by_age = tables.reshape(-1, count, chains.substates, count, chains.substates).max(4)
        ageless = (by_age == by_age[:, :, :1]).all()
        return by_age[:, :, 0] if ageless else tables, which

    @cached_property
    def moves(self) -> Bool[np.ndarray, "G W W"]:
        return dense(self._transitions[0], 1, fill=False)

    @property
    def _every_move(self) -> bool:
        tables = self._transitions[0]
        return not isinstance(tables, Sparse) and bool(tables.all())

    @property
    def move_index(self) -> Int[np.ndarray, " N"]:
        return self._transitions[1]

    @property
    def substates(self) -> int:
        tables = self._transitions[0]
        states = tables.pattern.states if isinstance(tables, Sparse) else tables.shape[1]
        return states // self._count

    @cached_property
    def states(self) -> Bool[Array, "T W B"]:
        marginals = self._mixture.packed_marginals
        if not self._only_allowed:
            return jnp.ones(marginals.shape, bool)
        first_draw = self._mixture.chains.run_first(_queries.possible_states)
        return _of_any_draw(first_draw, marginals, self.substates)

    @property
    def everything(self) -> bool:
        return not self._only_allowed or bool(self._every_move and np.asarray(self.states).all())

    def surely_holds(
        self, actions: Int[Array, "T B"], stands_for: Bool[np.ndarray, "A K"] | None = None
    ) -> bool:
        """A check that needs no pass over the data, and that a model with no zeros passes.

        Without `stands_for`, the actions are the states.
        """
        if not self._only_allowed:
            return True
        marginals, real = self._mixture.packed_marginals, self.layout.steps.real
        return bool(self._every_move and _have_mass(actions, stands_for, marginals, real))

    def best(
        self, node: Float[Array, "T K B"], edge: Float[Array, "T K K B"] | None = None
    ) -> Int[Array, "T B"]:
        """The allowed paths of greatest reward. Without `edge`, an impossible one holds a -1."""
        layout, tables = self.layout, self._transitions[0]
        index = layout.pack(self.move_index, 0) if len(values_of(tables)) > 1 else None
        return _best(self.states, tables, index, layout.steps, node, edge, self.substates)

    def most_probable_states(self) -> Int[np.ndarray, " N"]:
        """The allowed paths with the most steps right, in expectation."""
        if self.everything:
            return self._mixture.marginals().argmax(1)
        return self.layout.unpack(self.best(self._mixture.packed_marginals))

    def completed(
        self, marked: Int[np.ndarray, " P"], marks: Int[np.ndarray, " N"]
    ) -> tuple[Int[np.ndarray, " N"], Bool[np.ndarray, " S"]]:
        """`marks`, with the most probable states that are not `marked` in place of each -1.

        The second result says for which sequences there is such an allowed path.
        """
        layout, codes = self.layout, np.arange(self._count)
        fits = np.where(np.isin(codes, marked), codes, -1) == marks[:, None]
        reward = np.where(fits, self._mixture.marginals(), -np.inf)
        if self.everything:
            return reward.argmax(1), np.ones(len(layout.lengths), bool)
        paths = layout.unpack(self.best(layout.pack(reward, 0)))
        return paths, layout.totals(paths < 0) == 0

    @cached_property
    def rows(self) -> Bool[np.ndarray, "N W"]:
        return self.layout.unpack(self.states)

    def of(self, sequence: int) -> "AllowedPaths":
        rows = slice(self.layout.starts[sequence], self.layout.ends[sequence])
        moves, index = self.moves, self.move_index[rows]
        if len(moves) > 1:
            used, index = np.unique(index, return_inverse=True)
            moves = moves[used]
        return AllowedPaths(self.rows[rows], moves, index, self.substates)


class AllowedPaths(NamedTuple):
    """Those of one sequence, for the searches that run in NumPy."""

    states: Bool[np.ndarray, "T W"]
    moves: Bool[np.ndarray, "G W W"]
    move_index: Int[np.ndarray, " T"]
    substates: int

    def best(
        self,
        node: Float[np.ndarray, "n T K"],
        edges: Float[np.ndarray, "E K K"] | None = None,
        which: Int[np.ndarray, "n T"] | None = None,
    ) -> tuple[Int[np.ndarray, "n T"], Float[np.ndarray, " n"]]:
        """Viterbi for n rewards at once. The transition into t earns `edges[which[:, t]]`.

        Returns the paths and their totals, which are `-inf` where no path is allowed.
        """
        node, moves = self._masked(node)
        count, length, _ = node.shape
        if edges is not None:
            edges = edges.repeat(self.substates, 1).repeat(self.substates, 2)
        totals, origins = node[:, 0], np.zeros(node.shape, np.int16)
        for t in range(1, length):
            options = totals[:, :, None] + moves[self.move_index[t]]
            if edges is not None and which is not None:
                options += edges[which[:, t]]
            origins[:, t], totals = options.argmax(1), options.max(1) + node[:, t]
        paths, each = np.zeros((count, length), int), np.arange(count)
        paths[:, -1] = totals.argmax(1)
        for t in range(length - 1, 0, -1):
            paths[:, t - 1] = origins[each, t, paths[:, t]]
        return paths // self.substates, totals.max(1)

    def best_with_count(
        self, node: Float[np.ndarray, "T K"], counted: Bool[np.ndarray, " K"], count: int
    ) -> tuple[Int[np.ndarray, " T"], float]:
        """Viterbi among the paths that have just `count` steps in the `counted` states."""
        (node, moves), counted = self._masked(node), counted.repeat(self.substates)
        arriving = np.full((count + 1, node.shape[1]), -np.inf)
        arriving[0] = 0
        origins = np.zeros((len(node), *arriving.shape), np.int16)
        for t, reward in enumerate(node):
            one_fewer = np.vstack([np.full(node.shape[1], -np.inf), arriving[:-1]])
            totals = np.where(counted, one_fewer, arriving) + reward
            options = totals[:, :, None] + moves[self.move_index[min(t + 1, len(node) - 1)]]
            origins[t], arriving = options.argmax(1), options.max(1)
        path, total = np.full(len(node), totals[count].argmax()), float(totals[count].max())
        for t in range(len(node) - 1, 0, -1) if total > -np.inf else ():
            count -= int(counted[path[t]])
            path[t - 1] = origins[t - 1, count, path[t]]
        return path // self.substates, total

    def _masked(self, node: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        node = np.where(self.states, node.repeat(self.substates, -1), -np.inf)
        return node, np.where(self.moves, 0, -np.inf)


def _sparse_tables(
    tables: Bool[np.ndarray, "G E"],
    source: Int[np.ndarray, " E"],
    target: Int[np.ndarray, " E"],
    count: int,
    substates: int,
) -> Edge:
    """Over the model's states, if a state's age makes no difference to where it may go.

    That is so if each state that some age may go to is one that every age may go to.
    """
    states = count * substates
    table, entry = np.nonzero(tables)
    reach = np.ravel_multi_index(
        (table, source[entry], target[entry] // substates), (len(tables), states, count)
    )
    table, old, new = np.unravel_index(np.unique(reach), (len(tables), states, count))
    pair = old // substates * count + new
    if (np.unique(table * count**2 + pair, return_counts=True)[1] == substates).all() and len(pair):
        pairs, entry = np.unique(pair, return_inverse=True)
        (source, target), states = np.divmod(pairs, count), count
        tables = np.zeros((len(tables), len(pairs)), bool)
        tables[table, entry] = True
    edge = Sparse(tables, Pattern.of(source, target, states))
    return edge if is_sparse(states, len(source)) else edge.dense(1, fill=False)


@partial(compiled, static_argnums=2)
def _of_any_draw(
    first_draw: Bool[Array, "T V B"], marginals: Float[Array, "T K B"], substates: int
) -> Bool[Array, "T W B"]:
    """With `substates` substates to a state. A family's support may move with its parameters."""
    length, count, width = marginals.shape
    by_age = first_draw.reshape(length, count, -1, width)
    at_any_age = by_age.any(2, keepdims=True)
    in_another_draw = (marginals > 0)[:, :, None] & ~at_any_age
    return ((by_age if substates > 1 else at_any_age) | in_another_draw).reshape(length, -1, width)


@compiled
def _have_mass(
    actions: Int[Array, "T B"],
    stands_for: Bool[Array, "A K"] | None,
    marginals: Float[Array, "T K B"],
    real: Bool[Array, "T B"],
) -> Bool[Array, ""]:
    if stands_for is None:
        chosen = actions[:, None] == jnp.arange(marginals.shape[1])[:, None]
    else:
        chosen = stands_for[actions].mT
    return ((chosen & (marginals > 0)).any(1) | ~real).all()


@partial(compiled, static_argnums=6)
def _best(
    states: Bool[Array, "T W B"],
    moves: Edge,
    move_index: Int[Array, "T B"] | None,
    steps: Steps,
    node: Float[Array, "T K B"],
    edge: Float[Array, "T K K B"] | None,
    substates: int,
) -> Int[Array, "T B"]:
    node = jnp.where(states, jnp.repeat(node, substates, 1), -jnp.inf)
    tables = mapped(lambda x: jnp.where(x, 0, -jnp.inf).astype(node.dtype), moves)
    tables = mapped(lambda x: x[0], tables) if move_index is None else tables
    lanes = Lanes(node, tables, steps, None, move_index)
    if edge is None:
        return viterbi(lanes) // substates
    if substates == 1 and not isinstance(moves, Sparse):
        edge = jnp.where(steps.first[:, None, None], 0, edge + lanes.edges_by_step())
        return viterbi(lanes._replace(edge=edge, edge_index=None))
    return _viterbi_of_substates(lanes, edge, substates) // substates


def _viterbi_of_substates(
    lanes: Lanes, edge: Float[Array, "T K K B"], substates: int
) -> Int[Array, "T B"]:
    """`edge` is spread over the substates a step at a time, as all steps' would not fit."""
    lane, state_of = jnp.arange(lanes.node.shape[2]), jnp.arange(lanes.node.shape[1]) // substates

    def ahead(delta: Float[Array, "W B"], t: Time) -> tuple[Array, tuple[Array, Array]]:
        rewards = at(edge, t)[at_source(lanes.edge, state_of), at_target(lanes.edge, state_of)]
        options = plus_source(lanes.edge_into(t), delta - delta.max(0))
        best, origin = best_source(mapped(lambda x: x + rewards, options))
        delta = jnp.where(at(lanes.steps.first, t), 0, best) + at(lanes.node, t)
        return delta, (origin, delta.argmax(0).astype(origin.dtype))

    origins, leaders = lanes.scan(ahead, lanes.zeros())[1]

    def back(origin: Int[Array, " B"], t: Time) -> tuple[Array, Array]:
        state = jnp.where(at(lanes.steps.last, t), at(leaders, t), origin)
        return at(origins, t)[state, lane], state

    return lanes.scan(back, leaders[0], reverse=True)[1]
