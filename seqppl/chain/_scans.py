"""Loops over time, which under `execution(scan="parallel")` run blocks of steps side by side.

A step is so little work for a GPU that its time goes into launching kernels. Each scan here gives
the outputs of `lax.scan` over the times 0 to `length - 1`, and takes fewer steps in a row in the
way that its kind of recursion allows. Only the plain `scan` is differentiable.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from seqppl.chain._numerics import or_zero, unanimous
from seqppl.runtime._devices import on_cpu, time_scan

Step = Callable[[Any, Int[Array, ""]], tuple[Any, Any]]

_UNROLL_STEPS = 4
_SHORTEST_BLOCK = 16  # Most chains forget their start within one or two such blocks.
_IDLE_WORK = 2**24  # A guess at the operations that a GPU can do in the time of one launch.
_FEWEST_BLOCKS = 4
_ROUNDING = 16  # Two messages are the same if they agree to this many units in the last place.


def scan(step: Step, initial: Any, xs: Any, reverse: bool = False) -> tuple[Any, Any]:
    """`lax.scan` over time. A GPU pays for each turn of the loop, so it takes several steps."""
    return lax.scan(step, initial, xs, reverse=reverse, unroll=1 if on_cpu() else _UNROLL_STEPS)


def fixed_point_scan(
    step: Step,
    initial: Float[Array, "K B"],
    guess: Callable[[Int[Array, ""]], Float[Array, "K B"]],
    length: int,
    *,
    logs: bool,
    reverse: bool = False,
) -> PyTree:
    """For a recursion on messages whose scale does not matter. `logs` says that they are logs.

    The block that begins at step t starts from `guess(t)`, and next from where its neighbour ended,
    until no start changes by more than rounding. A chain that forgets where it began takes two or
    three rounds, and one that never does takes a round for each block, as long as a plain scan.
    """
    blocks = _blocks(step, length, initial.size * len(initial), reverse, _SHORTEST_BLOCK)
    if blocks is None:
        return scan(step, initial, jnp.arange(length), reverse)[1]

    def one_round(carry: tuple) -> tuple:
        starts, _, rounds, _ = carry
        ends, outputs = jax.vmap(blocks.run)(starts, blocks.times)
        handed_on = shifted(ends, initial, reverse)
        settled = unanimous(_proportional(handed_on, starts, logs))
        return handed_on, outputs, rounds + 1, settled | (rounds + 1 == len(starts))

    starts = jax.vmap(guess)(blocks.times[:, -1 if reverse else 0])
    starts = starts.at[-1 if reverse else 0].set(initial)
    shapes = jax.eval_shape(jax.vmap(blocks.run), starts, blocks.times)[1]
    first = starts, jax.tree.map(jnp.zeros_like, shapes), 0, False
    return blocks.joined(lax.while_loop(lambda carry: ~carry[3], one_round, first)[1])


def traceback_scan(step: Step, shape: tuple[int, ...], states: int, length: int) -> PyTree:
    """For a backward recursion on an array of states, each of which follows from its own alone.

    Each block is run from every state, which gives a table, and the tables are composed.
    """
    initial = jnp.zeros(shape, jnp.int32)
    if (blocks := _blocks(step, length, initial.size * states**2, reverse=True)) is None:
        return scan(step, initial, jnp.arange(length), reverse=True)[1]
    tables = blocks.ends_from(lax.broadcasted_iota(jnp.int32, (states, *shape), 0))
    tables = prefixes(lambda a, b: jnp.take_along_axis(b, a, 1, mode="clip"), tables, reverse=True)
    return blocks.outputs_from(shifted(tables[:, 0], initial, reverse=True))


def affine_scan(step: Step, initial: Float[Array, "K B"], length: int) -> PyTree:
    """For a recursion that is an affine function of its message, with weights from 0 to 1.

    Each block is run from 0 and from every unit vector, which gives its offset and its matrix.
    """
    states = len(initial)
    if (blocks := _blocks(step, length, initial.size * states**2, reverse=False)) is None:
        return scan(step, initial, jnp.arange(length))[1]

    def applied(maps: tuple[Array, Array], x: Float[Array, "n *rows K B"]) -> Array:
        return (maps[0][:, None] * x[:, :, :, None]).sum(2)

    def compose(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return applied(b, a[0]), applied(b, a[1]) + b[1]

    basis = jnp.eye(states + 1, states, dtype=initial.dtype)[..., None]
    ends = blocks.ends_from(jnp.broadcast_to(basis, (states + 1, *initial.shape)))
    maps = prefixes(compose, (ends[:, :-1] - ends[:, -1:], ends[:, -1:]))
    reached = applied(maps, initial[None, None]) + maps[1]
    return blocks.outputs_from(shifted(reached[:, 0], initial))


def prefixes(
    compose: Callable[[PyTree, PyTree], PyTree], items: PyTree, reverse: bool = False
) -> PyTree:
    """What `lax.associative_scan` gives. Its levels differ in shape, and here one is compiled."""
    count = len(jax.tree.leaves(items)[0])
    place = jnp.arange(count)[::-1] if reverse else jnp.arange(count)

    def level(i: Int[Array, ""], items: PyTree) -> PyTree:
        reach = 1 << i
        source = jnp.arange(count) + (reach if reverse else -reach)
        composed = compose(jax.tree.map(lambda x: x.take(source, 0, mode="clip"), items), items)
        return jax.tree.map(partial(jax.vmap(jnp.where), place >= reach), composed, items)

    return lax.fori_loop(0, (count - 1).bit_length(), level, items)


def shifted(ends: Array, initial: Array, reverse: bool = False) -> Array:
    """Where each block starts, given where each ends."""
    return jnp.concatenate([ends[1:], initial[None]] if reverse else [initial[None], ends[:-1]])


def in_parallel() -> bool:
    return time_scan.value == "parallel"


class _Blocks(NamedTuple):
    """The block that a plain scan would reach last is padded, with steps that nothing reads."""

    step: Step
    times: Int[Array, "n size"]
    length: int
    reverse: bool

    def run(self, start: Any, times: Int[Array, " size"]) -> tuple[Any, PyTree]:
        return scan(self.step, start, times, self.reverse)

    def ends_from(self, starts: Array) -> Array:
        """Where each block ends, `[n, starts, ...]`, from each of the same starts."""
        from_each = jax.vmap(lambda start, times: self.run(start, times)[0], (0, None))
        return jax.vmap(from_each, (None, 0))(starts, self.times)

    def outputs_from(self, starts: Array) -> PyTree:
        return self.joined(jax.vmap(self.run)(starts, self.times)[1])

    def joined(self, outputs: PyTree) -> PyTree:
        real = slice(-self.length, None) if self.reverse else slice(self.length)
        return jax.tree.map(lambda x: lax.collapse(x, 0, 2)[real], outputs)


def _blocks(step: Step, length: int, work: int, reverse: bool, shortest: int = 1) -> _Blocks | None:
    """As many blocks as a GPU can run at once, where one step takes `work` operations."""
    count = min(length // shortest, _IDLE_WORK // max(work, 1))
    if count < _FEWEST_BLOCKS or not in_parallel():
        return None
    size = -(-length // count)
    padding = -length % size
    times = jnp.arange(length + padding) - padding * reverse
    return _Blocks(step, times.clip(0, length - 1).reshape(-1, size), length, reverse)


def _proportional(
    a: Float[Array, "n K B"], b: Float[Array, "n K B"], logs: bool
) -> Bool[Array, ""]:
    """Whether two sets of messages are the same, but for their scales and for rounding."""
    a, b = (
        x - or_zero(x.max(1, keepdims=True)) if logs else x / x.max(1, keepdims=True)
        for x in (a, b)
    )
    tolerance = _ROUNDING * float(np.finfo(a.dtype).eps)
    return jnp.isclose(a, b, rtol=tolerance, atol=tolerance * logs, equal_nan=True).all()
