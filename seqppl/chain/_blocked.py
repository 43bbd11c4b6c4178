"""Parallel in time: fold long chains into blocks that lie side by side, as lanes.

Each block is summarised as one transition, from the state before it to its last state. A short
recursion over these gives the messages at the blocks' ends, and from those the plain recursions run
in all blocks at once. Summaries and links are in log space, so zeros stay exact.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._edges import dense, mapped, max_product
from seqppl.chain._lanes import Lanes, Links, Message, Steps, Time, at
from seqppl.chain._numerics import first_largest, maximum, normalise, or_zero, total
from seqppl.chain._scans import in_parallel, prefixes, shifted, traceback_scan
from seqppl.runtime._arguments import within_memory
from seqppl.runtime._devices import on_cpu, time_scan

Result = TypeVar("Result")
_WINDOW = 32  # The first guess at how many steps make a chain forget where it was.


class Summary(NamedTuple):
    """The log weight of going from state i to state j is `sizes[i] + rows[i, j]`, less a constant.

    Rows are kept apart from their sizes, or float32 would lose the digits of the lighter ones.
    """

    sizes: Float[Array, "K B"]
    rows: Float[Array, "K K B"]


def block_length(length: int, states: int, width: int, often: bool = False) -> int | None:
    """A power of 2, or None where one step after another is faster.

    Blocks cost compile time and up to K times the arithmetic, and pay where the lanes alone leave
    the device idle. `often` says that the chain will be run many thousands of times.
    """
    if in_parallel():  # Shorter lanes are left to the parallel scans.
        pays, longest = length >= 2048 and states <= 32 and width * states <= 4096, 16
    elif on_cpu():
        pays = width < 16 and states <= (8 if often else 16) and length >= (256 if often else 2**15)
        longest = 512
    else:
        pays, longest = length >= 1024 and states <= 32 and width * states <= 4096, 4 * _WINDOW
    if not {"blocked": True, "sequential": False}.get(time_scan.value, pays):
        return None
    size = min(2 ** (length.bit_length() // 2), longest)
    if not pays:
        within_memory(f"A blocked scan of {states} states", states**3 * width * length // size)
    return size


def fold(x: Any, size: int) -> Any:
    """`[T, ..., B]` as `[size, ..., B * T / size]`: each lane becomes its blocks, in order."""
    blocks = x.reshape(-1, size, *x.shape[1:])
    return blocks.transpose(*range(1, blocks.ndim), 0).reshape(size, *x.shape[1:-1], -1)


def unfold(x: Any, width: int) -> Any:
    lanes = x.reshape(*x.shape[:-1], width, -1)
    return lanes.transpose(x.ndim, *range(x.ndim)).reshape(-1, *x.shape[1:-1], width)


def in_blocks(best: bool = False) -> Callable[[Callable[[Lanes], Result]], Callable[..., Result]]:
    """Let a query run in blocks where that pays. `best` is for Viterbi. Not differentiable."""

    def decorate(query: Callable[[Lanes], Result]) -> Callable[[Lanes], Result]:
        @wraps(query)
        def run(lanes: Lanes) -> Result:
            if (links := lanes.steps.links) is not None:
                if links.before is None:
                    links = link(summarise(lanes, best), best)
                return query(lanes._replace(steps=lanes.steps._replace(links=links)))
            length, states, width = lanes.node.shape
            if (size := block_length(length, states, width)) is None:
                return query(lanes)

            def folded(x: Array, padding: Any = 0) -> Array:
                extra = [(0, -length % size)] + [(0, 0)] * (x.ndim - 1)
                return fold(jnp.pad(x, extra, constant_values=padding), size)

            first, last, real, _ = lanes.steps
            steps = Steps(folded(first, True), folded(last, True), folded(real), Links())
            results = run(_each_step(folded, lanes)._replace(steps=steps))
            return _each_step(lambda x: unfold(x, width)[:length], results, lanes.by_step)

        return run

    return decorate


def unfolded(query: Callable[[Lanes], Result]) -> Callable[[Lanes], Result]:
    """Let a plain query take folded lanes, as one long lane."""

    def run(lanes: Lanes) -> Result:
        if lanes.steps.links is None:
            return query(lanes)
        steps = Steps(*(unfold(flag, 1) for flag in lanes.steps[:3]))
        results = query(_each_step(partial(unfold, width=1), lanes)._replace(steps=steps))
        return _each_step(partial(fold, size=len(lanes.node)), results, lanes.by_step)

    return run


def _each_step(change: Callable[[Array], Array], tree: Any, by_step: bool | None = None) -> Any:
    """Change the arrays of lanes or of a query's results that have a time axis, but not `steps`."""
    kept = {name: getattr(tree, name) for name in ("steps", "edge") if hasattr(tree, name)}
    if not kept:
        return jax.tree.map(change, tree)
    if tree.by_step if by_step is None else by_step:
        kept["edge"] = mapped(change, tree.edge)
    return jax.tree.map(change, tree._replace(**dict.fromkeys(kept)))._replace(**kept)


def summarise(lanes: Lanes, best: bool) -> Summary:
    """Each block as one transition.

    Most chains soon forget their state, so a window of steps at each end of a block is enough. Once
    the rows of a window's product agree, no step beyond it can change them. That is checked, and
    the window grows if need be, at worst to the whole block.
    """
    length = len(lanes.node)
    if length <= 4 * _WINDOW:
        return _product(lanes, best, 0, length)

    def attempt(carry: tuple) -> tuple:
        """The head gives the sizes, and then the tail gives the rows."""
        window, tail, found, _ = carry
        whole = window >= length // 2
        start = jnp.where(tail & ~whole, length - window, 0)
        new = _product(lanes, best, start, jnp.where(tail | whole, length, window))
        enough = _has_forgotten(new.rows)
        ends = Summary(found.sizes, jnp.broadcast_to(new.rows.max(0), new.rows.shape))
        new = jax.tree.map(partial(jnp.where, tail & ~whole), ends, new)
        return jnp.where(enough, window, 4 * window), tail | enough, new, whole | (tail & enough)

    start = jnp.int32(_WINDOW), jnp.array(False), _product(lanes, best, 0, 0), jnp.array(False)
    return lax.while_loop(lambda carry: ~carry[3], attempt, start)[2]


def _has_forgotten(rows: Float[Array, "K K B"]) -> Bool[Array, ""]:
    """Whether all the rows that are possible are the same, to rounding."""
    top = maximum(rows)
    close = (rows == top) | (top - rows <= 8 * jnp.finfo(rows.dtype).eps * (1 - top))
    return (close.all(1) | (rows == -jnp.inf).all(1)).all()


def _product(lanes: Lanes, best: bool, start: Any, stop: Any) -> Summary:
    """The forward recursion from each state at once.

    A step at which every state is impossible is skipped, so that it cannot spoil the next chain in
    its lane. The plain recursion reports it.
    """
    _, states, width = lanes.node.shape

    def step(t: Time, old: Summary) -> Summary:
        node = at(lanes.node, t)
        edge = jnp.where(at(lanes.steps.first, t), 0, dense(lanes.edge_into(t)))
        rows = jax.vmap(partial(_join, edge=edge, best=best))(old.rows)
        rows += node - or_zero(maximum(node))
        peaks = maximum(rows, 1)
        sizes = old.sizes + peaks
        top = maximum(sizes)
        new = Summary(sizes - top, rows - or_zero(peaks)[:, None])
        return jax.tree.map(partial(jnp.where, top > -jnp.inf), new, old)

    stay = jnp.log(jnp.eye(states, dtype=lanes.node.dtype))[..., None]
    nothing = Summary(lanes.zeros(), jnp.broadcast_to(stay, (states, states, width)))
    return lax.fori_loop(start, stop, step, nothing)


def link(summary: Summary, best: bool) -> Links:
    """The messages at the ends of each block. For Viterbi, they allow only the best states."""
    if not on_cpu() and not in_parallel():  # There may be thousands of blocks.
        with time_scan("parallel"):
            return link(summary, best)
    states = len(summary.sizes)
    blocks = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), summary)
    blank = jnp.zeros(states, summary.sizes.dtype)

    def forward(before: Array, block: Summary) -> tuple[Array, Array]:
        entered = _peak_at_zero(before + block.sizes, block.sizes)
        return _peak_at_zero(_join(entered, block.rows, best)), before

    def backward(after: Array, block: Summary) -> tuple[Array, Array]:
        onward = _join(after, block.rows.T, best)
        return _peak_at_zero(block.sizes + onward, block.sizes), after

    def messages(step: Callable, reverse: bool) -> Float[Array, "B K"]:
        """In parallel, each block is joined to all those before it, which leaves one step."""
        if not in_parallel():
            return lax.scan(step, blank, blocks, reverse=reverse)[1]
        compose = jax.vmap(partial(_compose, best=best))
        joined = prefixes(lambda a, b: compose(b, a) if reverse else compose(a, b), blocks, reverse)
        return shifted(jax.vmap(partial(step, blank))(joined)[0], blank, reverse)

    before = messages(forward, reverse=False)

    def trace(state: Int[Array, ""], b: Int[Array, ""]) -> tuple[Array, tuple]:
        """The last block has no state to reach, and gets -1."""
        sizes, rows, last = at(blocks.sizes, b), at(blocks.rows, b), b == len(before) - 1
        onward = jnp.where(last, or_zero(rows.max(1)), rows[:, state])
        earlier = first_largest(at(before, b) + sizes + onward)
        return earlier, (earlier, jnp.where(last, -1, state))

    if best:
        ends, each = traceback_scan(trace, (), states, len(before)), jnp.arange(states)[:, None]
        return Links(*(jnp.where((x < 0) | (x == each), blank[0], -jnp.inf) for x in ends))
    before, after = normalise(before.T)[0], messages(backward, reverse=True).T
    # Scaled as the rescaled recursion has it: alpha times beta sums to 1.
    return Links(before, after - or_zero(normalise(jnp.roll(before, -1, 1) + after)[1]))


def _compose(a: Summary, b: Summary, best: bool) -> Summary:
    """One block and then the next, in one lane. If no path runs through both, the next alone."""
    entered = a.rows + b.sizes
    level = or_zero(maximum(entered, 1))
    rows = jax.vmap(partial(_join, edge=b.rows, best=best))(entered - level[:, None])
    peaks = maximum(rows, 1)
    sizes = a.sizes + level + peaks
    top = maximum(sizes)
    both = Summary(sizes - top, rows - or_zero(peaks)[:, None])
    return jax.tree.map(partial(jnp.where, top > -jnp.inf), both, b)


def _peak_at_zero(message: Message, otherwise: Any = 0) -> Message:
    """With a peak of 0. An impossible chain's is replaced, for the sake of its neighbours."""
    peak = maximum(message)
    return jnp.where(peak > -jnp.inf, message - peak, otherwise)


def _join(x: Float[Array, "K *chains"], edge: Float[Array, "K K *chains"], best: bool) -> Array:
    """The largest of `x[i] + edge[i, j]` over i, or `predict` without its guards for gradients.

    With those guards XLA splits it into more kernels, and stores every term between them.
    """
    peak = max_product(x, edge)
    if best:
        return peak
    return peak + jnp.log(total(jnp.exp(x[:, None] + edge - or_zero(peak))))
