"""The paths that a decision may take: those that the model finds possible."""

from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._lanes import Lanes, Steps, Time, at
from seqppl.chain._viterbi import viterbi
from seqppl.posterior import _queries
from seqppl.posterior._posterior import Posterior


class Allowed:
    """A path is allowed if its every state and move is. Without `only_allowed`, all are.

    Forbidden starts and ends, and known labels, rule out states at their steps. Where a state's
    past matters, as with durations that are bounded, each has `depth` substates in a row.
    Nothing is computed until it is needed.
    """

    def __init__(self, posterior: Posterior, only_allowed: bool) -> None:
        self._mixture, self._layout = posterior._mixture, posterior._layout
        self._count, self._only_allowed = len(posterior._states), only_allowed

    @cached_property
    def moves(self) -> Bool[np.ndarray, "W W"]:
        """A forbidden move is a zero that the user gave, so one draw speaks for all."""
        count, chains = self._count, self._mixture.chains
        if not self._only_allowed:
            return np.ones((count, count), bool)
        by_tile = np.asarray(chains.run_first(_queries.possible_moves))[0]
        moves = np.max(by_tile, axis=-1)
        by_age = moves.reshape(count, chains.depth, count, chains.depth).max(3)
        return by_age[:, 0] if (by_age == by_age[:, :1]).all() else moves

    @property
    def depth(self) -> int:
        return len(self.moves) // self._count

    @cached_property
    def states(self) -> Bool[Array, "T W B"]:
        marginals = self._mixture.packed_marginals
        if not self._only_allowed:
            return jnp.ones(marginals.shape, bool)
        first_draw = self._mixture.chains.run_first(_queries.possible_states)
        return _of_any_draw(first_draw, marginals, self.depth)

    @property
    def everything(self) -> bool:
        return not self._only_allowed or bool(self.moves.all() and np.asarray(self.states).all())

    def surely_holds(self, actions: Int[Array, "T B"], stands_for: Bool[np.ndarray, "A K"]) -> bool:
        """A check that needs no pass over the data, and that a model with no zeros passes."""
        if not self._only_allowed:
            return True
        marginals, real = self._mixture.packed_marginals, self._layout.steps.real
        return bool(self.moves.all() and _have_mass(actions, stands_for, marginals, real))

    def best(
        self, node: Float[Array, "T K B"], edge: Float[Array, "T K K B"] | None = None
    ) -> Int[Array, "T B"]:
        """The allowed paths of greatest reward. Without `edge`, an impossible one holds a -1."""
        return _best(self.states, self.moves, self._layout.steps, node, edge, self.depth)

    def most_probable_states(self) -> Int[np.ndarray, " N"]:
        """The allowed paths with the most steps right, in expectation."""
        if self.everything:
            return self._mixture.marginals().argmax(1)
        return self._layout.unpack(self.best(self._mixture.packed_marginals))

    def completed(
        self, marked: Int[np.ndarray, " P"], marks: Int[np.ndarray, " N"]
    ) -> tuple[Int[np.ndarray, " N"], Bool[np.ndarray, " S"]]:
        """`marks`, with the most probable states that are not `marked` in place of each -1.

        The second result says for which sequences there is such an allowed path.
        """
        layout, codes = self._layout, np.arange(self._count)
        fits = np.where(np.isin(codes, marked), codes, -1) == marks[:, None]
        reward = np.where(fits, self._mixture.marginals(), -np.inf)
        if self.everything:
            return reward.argmax(1), np.ones(len(layout.lengths), bool)
        paths = layout.unpack(self.best(layout.pack(reward, 0)))
        return paths, layout.totals(paths < 0) == 0

    @cached_property
    def rows(self) -> Bool[np.ndarray, "N W"]:
        return self._layout.unpack(self.states)

    def of(self, sequence: int) -> "AllowedPaths":
        rows = slice(self._layout.starts[sequence], self._layout.ends[sequence])
        return AllowedPaths(self.rows[rows], self.moves, self.depth)


class AllowedPaths(NamedTuple):
    """Those of one sequence, for the searches that run in NumPy."""

    states: Bool[np.ndarray, "T W"]
    moves: Bool[np.ndarray, "W W"]
    depth: int

    def best(
        self,
        node: Float[np.ndarray, "n T K"],
        edges: Float[np.ndarray, "E K K"] | None = None,
        which: Int[np.ndarray, "n T"] | None = None,
    ) -> tuple[Int[np.ndarray, "n T"], Float[np.ndarray, " n"]]:
        """Viterbi for n rewards at once. The move into step t earns `edges[which[:, t]]`.

        Returns the paths and their totals, which are `-inf` where no path is allowed.
        """
        node, moves = self._masked(node)
        count, length, _ = node.shape
        if edges is None or which is None:
            edges, which = moves[None], np.zeros((1, length), int)
        else:
            edges = moves + edges.repeat(self.depth, 1).repeat(self.depth, 2)
        totals, origins = node[:, 0], np.zeros(node.shape, np.int16)
        for t in range(1, length):
            options = totals[:, :, None] + edges[which[:, t]]
            origins[:, t], totals = options.argmax(1), options.max(1) + node[:, t]
        paths, each = np.zeros((count, length), int), np.arange(count)
        paths[:, -1] = totals.argmax(1)
        for t in range(length - 1, 0, -1):
            paths[:, t - 1] = origins[each, t, paths[:, t]]
        return paths // self.depth, totals.max(1)

    def best_with_count(
        self, node: Float[np.ndarray, "T K"], counted: Bool[np.ndarray, " K"], count: int
    ) -> tuple[Int[np.ndarray, " T"], float]:
        """Viterbi among the paths that have just `count` steps in the `counted` states."""
        (node, moves), counted = self._masked(node), counted.repeat(self.depth)
        arriving = np.full((count + 1, len(moves)), -np.inf)
        arriving[0] = 0
        origins = np.zeros((len(node), *arriving.shape), np.int16)
        for t, reward in enumerate(node):
            one_fewer = np.vstack([np.full(len(moves), -np.inf), arriving[:-1]])
            totals = np.where(counted, one_fewer, arriving) + reward
            options = totals[:, :, None] + moves
            origins[t], arriving = options.argmax(1), options.max(1)
        path, total = np.full(len(node), totals[count].argmax()), float(totals[count].max())
        for t in range(len(node) - 1, 0, -1) if total > -np.inf else ():
            count -= int(counted[path[t]])
            path[t - 1] = origins[t - 1, count, path[t]]
        return path // self.depth, total

    def _masked(self, node: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        node = np.where(self.states, node.repeat(self.depth, -1), -np.inf)
        return node, np.where(self.moves, 0, -np.inf)


@partial(jax.jit, static_argnums=2)
def _of_any_draw(
    first_draw: Bool[Array, "T V B"], marginals: Float[Array, "T K B"], depth: int
) -> Bool[Array, "T W B"]:
    """With `depth` substates to a state. A family's support may move with its parameters."""
    length, count, width = marginals.shape
    by_age = first_draw.reshape(length, count, -1, width)
    at_any_age = by_age.any(2, keepdims=True)
    in_another_draw = (marginals > 0)[:, :, None] & ~at_any_age
    return ((by_age if depth > 1 else at_any_age) | in_another_draw).reshape(length, -1, width)


@jax.jit
def _have_mass(
    actions: Int[Array, "T B"],
    stands_for: Bool[Array, "A K"],
    marginals: Float[Array, "T K B"],
    real: Bool[Array, "T B"],
) -> Bool[Array, ""]:
    return ((stands_for[actions].mT & (marginals > 0)).any(1) | ~real).all()


@partial(jax.jit, static_argnums=5)
def _best(
    states: Bool[Array, "T W B"],
    moves: Bool[Array, "W W"],
    steps: Steps,
    node: Float[Array, "T K B"],
    edge: Float[Array, "T K K B"] | None,
    depth: int,
) -> Int[Array, "T B"]:
    node = jnp.where(states, jnp.repeat(node, depth, 1), -jnp.inf)
    lanes = Lanes(node, jnp.where(moves, 0, -jnp.inf).astype(node.dtype), steps)
    if edge is None:
        return viterbi(lanes) // depth
    if depth == 1:
        edge = jnp.where(steps.first[:, None, None], 0, edge + lanes.edge[..., None])
        return viterbi(lanes._replace(edge=edge))
    return _viterbi_of_substates(lanes, edge, depth) // depth


def _viterbi_of_substates(
    lanes: Lanes, edge: Float[Array, "T K K B"], depth: int
) -> Int[Array, "T B"]:
    """`edge` is spread over the substates a step at a time, as all steps' would not fit."""
    lane = jnp.arange(lanes.node.shape[2])

    def ahead(delta: Float[Array, "W B"], t: Time) -> tuple[Array, tuple[Array, Array]]:
        rewards = jnp.repeat(jnp.repeat(at(edge, t), depth, 0), depth, 1)
        options = (delta - delta.max(0))[:, None] + lanes.edge_into(t) + rewards
        delta = jnp.where(at(lanes.steps.first, t), 0, options.max(0)) + at(lanes.node, t)
        return delta, (options.argmax(0), delta.argmax(0))

    origins, leaders = lanes.scan(ahead, lanes.blank())[1]

    def back(origin: Int[Array, " B"], t: Time) -> tuple[Array, Array]:
        state = jnp.where(at(lanes.steps.last, t), at(leaders, t), origin)
        return at(origins, t)[state, lane], state

    return lanes.scan(back, leaders[0], reverse=True)[1]
