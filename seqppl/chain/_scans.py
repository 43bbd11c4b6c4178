"""Loops over time, in the forms that keep a GPU busy."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from seqppl._devices import on_cpu

_UNROLL_STEPS = 4


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], initial: Any, xs: Any, reverse: bool = False
) -> tuple[Any, Any]:
    """`lax.scan` over time. A GPU pays for each turn of the loop, so it takes several steps."""
    return lax.scan(step, initial, xs, reverse=reverse, unroll=1 if on_cpu() else _UNROLL_STEPS)


def relay(
    run: Callable[[Any, Any], tuple[Any, Any]], initial: Any, blocks: Any, reverse: bool = False
) -> Any:
    """The outputs of `lax.scan(run, initial, blocks)`. A GPU runs all the blocks at once.

    Each block then starts from `initial`, and next from where its neighbour ended, until no start
    changes. A recursion that forgets where it began takes two or three rounds; one that never does
    takes a round for each block. The result is the same either way. Not differentiable.
    """
    if on_cpu():
        return lax.scan(run, initial, blocks, reverse=reverse)[1]
    count = len(jax.tree.leaves(blocks)[0])

    def handed_on(end: Array, first: Array) -> Array:
        return jnp.roll(end, -1 if reverse else 1, 0).at[-1 if reverse else 0].set(first)

    def differs(a: Array, b: Array) -> Bool[Array, ""]:
        return ~jnp.array_equal(a, b, equal_nan=True)

    def again(carry: tuple) -> tuple:
        starts, _, rounds, _ = carry
        ends, outputs = jax.vmap(run)(starts, blocks)
        new = jax.tree.map(handed_on, ends, initial)
        changed = jnp.stack(jax.tree.leaves(jax.tree.map(differs, new, starts))).any()
        return new, outputs, rounds + 1, changed & (rounds + 1 < count)

    starts = jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), initial)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.vmap(run), starts, blocks)[1])
    return lax.while_loop(lambda carry: carry[3], again, (starts, blank, 0, True))[1]
