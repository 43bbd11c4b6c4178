"""Improve a path under any loss, by changing one step or splicing in a stretch of another path."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

Path = Int[Array, " T"]
Paths = Int[Array, "M T"]
Function = Callable[[Path, Path], Array]

_MOST_ROUNDS = 60


class Search(NamedTuple):
    """One sequence's task. `doubts` lists its steps, the least certain first.

    Unless all paths are allowed, `allowed` has the substates that each step may be in, and which
    table of `transitions` leads into it.
    """

    starts: Int[Array, "C T"]
    truths: Int[Array, "n T"]
    weights: Float[Array, " n"]
    doubts: Int[Array, " T"]
    seed: Int[Array, ""]
    allowed: tuple[Bool[Array, "T W"], Int[Array, " T"]] | None = None
    transitions: Bool[Array, "G W W"] | None = None


@partial(jax.jit, static_argnums=(0, 1))
def search_and_price(
    fn: Function,
    states: int,
    searches: Search,
    fresh: Int[Array, "S n T"],
    transitions: Bool[Array, "G W W"],
) -> tuple[Int[Array, "S T"], Float[Array, "S n"], Bool[Array, " S"]]:
    """Each sequence's action, its cost on each fresh path, and whether its starts' were finite."""

    def one(task: tuple[Search, Array]) -> tuple[Path, Array, Array]:
        search, truths = task[0]._replace(transitions=transitions), task[1]
        priced = _prices(fn, search, search.starts)
        costs = _where_allowed(priced, states, search, search.starts)
        # A short path is cheap to climb, so it gets several tries.
        tries = jnp.argsort(costs)[: 4 if len(search.doubts) <= 64 else 1]
        paths, reached = lax.map(lambda i: _climb(fn, states, search, i, costs[i]), tries)
        best = paths[reached.argmin()]
        return (
            best,
            jax.vmap(fn, (None, 0))(best, truths).astype(costs.dtype),
            jnp.isfinite(priced).all(),
        )

    return lax.map(one, (searches, fresh))


def _prices(fn: Function, search: Search, actions: Paths) -> Float[Array, " M"]:
    def mean(action: Path) -> Array:
        return (jax.vmap(fn, (None, 0))(action, search.truths) * search.weights).sum()

    costs = (
        jax.vmap(mean)(actions)
        if len(actions) * search.truths.size <= 2**22
        else lax.map(mean, actions)
    )
    return jnp.where(jnp.isfinite(costs), costs, jnp.inf)


def _where_allowed(
    costs: Float[Array, " M"], states: int, search: Search, actions: Paths
) -> Float[Array, " M"]:
    """An action that is not allowed costs infinity."""
    if search.allowed is None or search.transitions is None:
        return costs
    (possible, index), tables = search.allowed, search.transitions.astype(costs.dtype)
    width = possible.shape[1]
    state_of = jnp.arange(width) // (width // states)

    def step(arriving: Bool[Array, "M W"], now: tuple[Array, ...]) -> tuple[Array, Array]:
        substates, taken, onward = now
        reached = arriving & substates & (taken[:, None] == state_of)
        return reached.astype(costs.dtype) @ tables[onward] > 0, reached.any(1)

    steps = possible, actions.T, jnp.roll(index, -1)
    alive = lax.scan(step, jnp.ones((len(actions), width), bool), steps)[1]
    return jnp.where(alive[-1], costs, jnp.inf)


def _climb(
    fn: Function, states: int, search: Search, start: Array, cost: Array
) -> tuple[Path, Array]:
    """Take the best move until a whole cycle of moves gains nothing."""
    length = len(search.doubts)
    moves = min(max(2**25 // search.truths.size, 16), 64)
    patience = 1 + min(-(-length * states // moves), 8)
    key = jax.random.fold_in(jax.random.key(search.seed), start)

    def priced(actions: Paths) -> Float[Array, " M"]:
        return _where_allowed(_prices(fn, search, actions), states, search, actions)

    def step(carry: tuple[Path, Array, Array, Array]) -> tuple[Path, Array, Array, Array]:
        path, cost, turn, idle = carry
        which = (turn * moves + jnp.arange(moves)) % (length * states)
        here = jnp.arange(length) == search.doubts[which // states, None]
        changed = jnp.where(here, (which % states).astype(path.dtype)[:, None], path)
        options = jnp.concatenate(
            [changed, _splices(search, path, jax.random.fold_in(key, turn), moves)]
        )
        costs = priced(options)
        joint = _combined(path, options, costs, cost)
        options, costs = (
            jnp.concatenate([options, joint]),
            jnp.append(costs, priced(joint)),
        )
        better = costs.min() < cost - 1e-6 * jnp.abs(cost)
        path, cost = (
            jnp.where(better, options[costs.argmin()], path),
            jnp.where(better, costs.min(), cost),
        )
        return path, cost, turn + 1, jnp.where(better, 0, idle + 1)

    def going(carry: tuple[Path, Array, Array, Array]) -> Array:
        return (carry[2] < _MOST_ROUNDS) & (carry[3] < patience)

    return lax.while_loop(going, step, (search.starts[start], cost, jnp.int32(0), jnp.int32(0)))[:2]


def _splices(search: Search, path: Path, key: PRNGKeyArray, count: int) -> Paths:
    """Stretches near doubtful steps, from a start, a sample, or the path itself moved by a step."""
    length, t = len(path), jnp.arange(len(path))
    where, size, offset, kind, which = jax.random.uniform(key, (5, count))
    span = ((length + 1) ** size).astype(int)
    begin = search.doubts[(length * where**3).astype(int)] - (span * offset).astype(int)
    shifted = jnp.stack([path[jnp.maximum(t - 1, 0)], path[jnp.minimum(t + 1, length - 1)]])
    donors = [
        pool[(len(pool) * which).astype(int)] for pool in (search.starts, search.truths, shifted)
    ]
    donor = jnp.select([kind[:, None] < 0.5, kind[:, None] < 0.75], donors[:2], donors[2])
    return jnp.where((t >= begin[:, None]) & (t < (begin + span)[:, None]), donor, path)


def _combined(
    path: Path, options: Paths, costs: Float[Array, " M"], cost: Array
) -> Int[Array, "3 T"]:
    """The best 2, the best 6 and all the moves that gain, made at once; the better prevails."""
    order = jnp.argsort(costs)
    changes = (options[order] != path) & (costs[order] < cost)[:, None]
    rank = changes.argmax(0)
    value = jnp.take_along_axis(options, order[rank][None], 0)[0]
    return jnp.where(changes.any(0) & (rank < jnp.array([2, 6, len(costs)])[:, None]), value, path)
