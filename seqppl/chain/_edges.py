"""What the recursions do with an edge, whether it is a dense matrix or `Sparse`.

A formula over pairs of states is written once, on `values_of(edge)`, with `at_source` and
`at_target` to line messages up with those. One step's edge is `[K, K, *chains]` or `[E, *chains]`.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from seqppl.chain._numerics import apply, largest, matmul, normalise, or_zero, safe_log, total
from seqppl.chain._sparse import Pattern, Sparse, Table

Message = Float[Any, "K *chains"]
Edge = Any
"""An array with two axes of states, or a `Sparse` with one axis of entries in their place."""

_UNROLL_ROWS = 8  # The rows of a table that XLA gathers and combines in one kernel.


def values_of(edge: Edge) -> Any:
    return edge.values if isinstance(edge, Sparse) else edge


def with_values(edge: Edge, values: Any) -> Edge:
    """Other numbers for the same transitions."""
    return Sparse(values, edge.pattern) if isinstance(edge, Sparse) else values


def mapped(change: Callable[[Any], Any], edge: Edge) -> Edge:
    return with_values(edge, change(values_of(edge)))


def dense(edge: Edge, axis: int = 0, fill: Any = -jnp.inf) -> Any:
    return edge.dense(axis, fill) if isinstance(edge, Sparse) else edge


def rank(edge: Edge) -> int:
    """The number of axes that the edge has as a dense array."""
    return values_of(edge).ndim + isinstance(edge, Sparse)


def is_shared(edge: Edge) -> bool:
    """Whether it is one matrix, with no axes of steps or chains."""
    return rank(edge) == 2


def pair_axes(edge: Edge, first: int = 0) -> tuple[int, ...]:
    """The one or two axes, from `first` on, that run over the transitions."""
    return (first,) if isinstance(edge, Sparse) else (first, first + 1)


def with_one_pattern(edge: Edge) -> Edge:
    """From `vmap`, which stacks a copy of the pattern for each set of values."""
    if not isinstance(edge, Sparse):
        return edge
    return Sparse(edge.values, jax.tree.map(lambda x: x[0], edge.pattern))


def transposed(edge: Edge) -> Edge:
    if not isinstance(edge, Sparse):
        return edge.swapaxes(0, 1)
    source, target, incoming, outgoing = edge.pattern
    return Sparse(edge.values, Pattern(target, source, outgoing, incoming))


def at_source(edge: Edge, x: Message) -> Any:
    """`x[i]` for each transition from i to j."""
    return _rows(x, edge.pattern.source) if isinstance(edge, Sparse) else x[:, None]


def at_target(edge: Edge, x: Message) -> Any:
    """`x[j]` for each transition from i to j."""
    return _rows(x, edge.pattern.target) if isinstance(edge, Sparse) else x


def plus_source(edge: Edge, x: Message) -> Edge:
    """`x[i] + edge[i, j]`."""
    return with_values(edge, at_source(edge, x) + values_of(edge))


def sum_over_sources(edge: Edge, unroll: bool = True) -> Message:
    """The sum over i of `edge[i, j]`. A few rows run faster unrolled, and compile more slowly."""
    add = total if unroll else partial(jnp.sum, axis=0)
    return by_target(edge, 0, lambda x, _: add(x)) if isinstance(edge, Sparse) else add(edge)


def best_source(edge: Edge) -> tuple[Message, Int[Array, "K *chains"]]:
    """The maximum over i of `edge[i, j]`, and the first i that reaches it."""
    if not isinstance(edge, Sparse):
        return edge.max(0), edge.argmax(0)

    def best(values: Array, table: Table) -> tuple[Array, Array]:
        row = values.argmax(0)
        if table.neighbour is not None:
            row = jnp.take_along_axis(_leading(table.neighbour, values.ndim), row[None], 0)[0]
        return values.max(0), row.astype(jnp.int32)

    return by_target(edge, -jnp.inf, best)


def normalise_sources(edge: Edge) -> tuple[Edge, Message]:
    """Log-probabilities of i given j, and the log of each total that was divided out."""
    if not isinstance(edge, Sparse):
        return normalise(edge)
    peak = or_zero(by_target(mapped(lax.stop_gradient, edge), -jnp.inf, lambda x, _: x.max(0)))
    scores = with_values(edge, edge.values - at_target(edge, peak))
    log_total = safe_log(sum_over_sources(mapped(jnp.exp, scores)))
    return mapped(lambda x: x - at_target(edge, or_zero(log_total)), scores), peak + log_total


def times_edge(x: Float[Array, "K B"], edge: Edge) -> Float[Array, "K B"]:
    """`x @ edge`, on probabilities. The edge is shared, or has a last axis of lanes."""
    if not isinstance(edge, Sparse):
        return apply(edge.T, x) if is_shared(edge) else (edge * x[:, None]).sum(0)

    def product(values: Array, table: Table) -> Array:
        if table.neighbour is None and is_shared(edge):
            return matmul(values.T, x)
        values = values[..., None] if is_shared(edge) else values
        return _combined(values, table, x, jnp.multiply, jnp.add, jnp.sum)

    return by_target(edge, 0, product)


def edge_times(edge: Edge, x: Float[Array, "K B"]) -> Float[Array, "K B"]:
    """`edge @ x`, likewise."""
    if isinstance(edge, Sparse):
        return times_edge(x, transposed(edge))
    return apply(edge, x) if is_shared(edge) else (edge * x).sum(1)


def max_product(x: Message, edge: Edge) -> Message:
    """The maximum over i of `x[i] + edge[i, j]`."""
    if not isinstance(edge, Sparse):
        return largest(lambda i: x[i] + edge[i], len(x))
    best = partial(_combined, x=x, times=jnp.add, plus=jnp.maximum, over_rows=jnp.max)
    return by_target(edge, -jnp.inf, best)


def by_target(edge: Sparse, missing: float, result: Callable[[Array, Table], PyTree]) -> PyTree:
    """A result `[K, ...]` from the values into each state, which come a table `[D, n]` at a time.

    Where a table is padded its values are `missing`.
    """

    def merged(column: Int[Any, " K"], own: Array, others: Array) -> Array:
        return jnp.where(_leading(column >= 0, own.ndim), _rows(own, column), others)

    first, *further = edge.pattern.incoming
    found = result(_listed(edge, first, missing), first)
    for table in further:
        own = result(_listed(edge, table, missing), table)
        found = jax.tree.map(partial(merged, table.column), own, found)
    return found


def neighbours(
    edge: Sparse, state: Int[Array, "*N B"], message: Float[Array, "K B"] | None = None
) -> tuple[Int[Array, "D *N B"], Float[Array, "D *N B"]]:
    """The states that lead to `state`, in rising order, and the log-potentials from them.

    The edge's values are `[E, #B]`. Any `message` is added at each source, and `-inf` pads.
    """
    sources, scores = [], []
    for table, source, values in _columns(edge, state, -jnp.inf):
        if message is not None and table.neighbour is None:
            values += jnp.expand_dims(message, range(1, state.ndim))
        elif message is not None:
            values += message[source, jnp.arange(state.shape[-1])]
        sources.append(source)
        scores.append(values)
    return jnp.concatenate(sources), jnp.concatenate(scores)


def entries_between(
    pattern: Pattern, source: Int[Array, "T *N B"], target: Int[Array, "T *N B"]
) -> Int[Array, "T *N B"]:
    """The place of each transition among the E, or E if it is not listed."""
    count = len(pattern.source)
    places = Sparse(jnp.arange(count)[:, None], pattern)
    if _depth(pattern.outgoing) < _depth(pattern.incoming):
        places, source, target = transposed(places), target, source

    def find(pair: tuple[Array, Array]) -> Array:
        columns = _columns(places, pair[1], count)
        return reduce(
            jnp.minimum, (jnp.where(i == pair[0], e, count).min(0) for _, i, e in columns)
        )

    return lax.map(find, (source, target))


def _columns(
    edge: Sparse, state: Int[Array, "*N B"], missing: float
) -> Iterator[tuple[Table, Int[Array, "D *N B"], Array]]:
    """Each table, with the sources and the values that it has for `state`, if any."""
    lane = jnp.arange(edge.values.shape[1])
    for table in edge.pattern.incoming:
        column = state if table.column is None else _rows(table.column, state)
        values = jnp.where(column >= 0, _listed(edge, table, missing)[:, column, lane], missing)
        if table.neighbour is None:
            yield table, lax.broadcasted_iota(jnp.int32, values.shape, 0), values
        else:
            yield table, jnp.take(table.neighbour, column, 1, mode="clip"), values


def _listed(edge: Sparse, table: Table, missing: float) -> Float[Array, "D n *chains"]:
    """The values in the places of a table's entries. XLA moves a shared edge's out of the loop."""
    listed = _leading(table.entry < len(edge.values), edge.values.ndim + 1)
    return jnp.where(listed, _rows(edge.values, table.entry), missing)


def _depth(tables: tuple[Table, ...]) -> int:
    return sum(len(table.entry) for table in tables)


def _combined(
    values: Float[Array, "D n *#chains"],
    table: Table,
    x: Message,
    times: Callable,
    plus: Callable,
    over_rows: Callable,
) -> Float[Array, "n *chains"]:
    """The product of a message with one table, in the semiring of `times` and `plus`."""
    if table.neighbour is None:
        return over_rows(times(values, x[:, None]), 0)
    if len(values) > _UNROLL_ROWS:
        return over_rows(times(values, _rows(x, table.neighbour)), 0)
    terms = (times(row, _rows(x, i)) for row, i in zip(values, table.neighbour, strict=True))
    return reduce(plus, terms)


def _rows(x: Any, index: Int[Any, "*shape"]) -> Any:
    """`x[index]`, clamped to the ends. NumPy stays NumPy."""
    take = partial(jnp.take, x) if isinstance(index, jax.Array) else x.take
    return take(index, 0, mode="clip")


def _leading(flags: Any, ndim: int) -> Any:
    return flags.reshape(*flags.shape, *[1] * (ndim - flags.ndim))
