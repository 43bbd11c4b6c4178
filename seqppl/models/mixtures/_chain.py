"""The chains of a mixture's components as one, whose transition matrix is block diagonal.

Every state of a chain has as many substates as any other. So a component with fewer repeats its
last, which already stands for any longer visit.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._edges import Edge, is_shared, values_of
from seqppl.chain._numerics import sum_steps
from seqppl.chain._smoothing import Expectations
from seqppl.chain._sparse import Pattern, Sparse, is_sparse
from seqppl.transitions import Transitions

_MOST_DENSE_BY_STEP = 2  # With more components, most of each step's matrix would be zeros.


class Blocks(NamedTuple):
    """A sparse edge. `places` says where each entry lies among all the components', end to end."""

    pattern: Pattern
    places: Int[Any, " E"]


class Piece(NamedTuple):
    """One component's log-potentials, as `transition_potentials` gives them."""

    start: Array
    edge: Edge
    stop: Array | None
    substates: int


def blocks_of(parts: Sequence[Transitions]) -> Blocks | None:
    """None where the whole matrix is small and dense enough to serve as it is."""
    structures = [part._structure or part.chain_structure() for part in parts]
    sizes = [part.num_chain_states() for part in parts]
    by_step = len(parts) > _MOST_DENSE_BY_STEP and any(part.reads_inputs for part in parts)
    uneven = len({part.substates for part in parts}) > 1
    if not (any(structures) or by_step or uneven or is_sparse(sum(sizes), np.square(sizes).sum())):
        return None
    pairs = (
        np.array(x.pattern[:2] if x else np.indices((size, size)), np.int32).tobytes()
        for x, size in zip(structures, sizes, strict=True)
    )
    return _blocks(tuple(zip(pairs, sizes, (part.substates for part in parts), strict=True)))


@lru_cache(8)
def _blocks(components: tuple[tuple[bytes, int, int], ...]) -> Blocks:
    """Each component gives its entries' sources and targets, its chain's size and its substates."""
    most, columns, states, entries = max(x[2] for x in components), [], 0, 0
    for pairs, size, substates in components:
        source, target = np.frombuffer(pairs, np.int32).reshape(2, -1)
        own = np.arange(len(source)), source, target
        place, source, target = own if substates == most else _aged(*own[1:], substates, most)
        columns.append([place + entries, source + states, target + states])
        states, entries = states + size // substates * most, entries + len(own[0])
    places, source, target = np.hstack(columns).astype(np.int32)
    return Blocks(Pattern.of(source, target, states), places)


def _aged(source: np.ndarray, target: np.ndarray, substates: int, most: int) -> tuple:
    """The places, sources and targets of the entries, once each state counts `most` ages."""
    (state, age), (later, later_age) = np.divmod(source, substates), np.divmod(target, substates)
    stays = state == later
    possible = later_age == np.where(stays, np.minimum(age + 1, substates - 1), 0)
    place, age = (possible[:, None] & (age[:, None] == _ages(substates, most))).nonzero()
    later_age = np.where(stays[place], np.minimum(age + 1, most - 1), 0)
    return place, state[place] * most + age, later[place] * most + later_age


def _ages(substates: int, most: int) -> Int[np.ndarray, " most"]:
    """The component's own age that each of the mixture's stands for."""
    return np.minimum(np.arange(most), substates - 1)


def joined(
    pieces: Sequence[Piece], log_membership: Array, blocks: Blocks | None
) -> tuple[Array, Edge, Array | None]:
    """The start, edge and stop. `log_membership` is `[C]`, or `[T, C, B]` if it follows inputs."""
    most = max(piece.substates for piece in pieces)
    starts, stops = [], []
    for c, (start, _, stop, substates) in enumerate(pieces):
        axis, share = start.ndim // 2, jnp.take(log_membership, c, log_membership.ndim // 2)
        if substates < most:
            first = np.arange(0, start.shape[axis], substates)[:, None]
            own = (first + _ages(substates, most)).ravel()
            fresh = np.arange(len(own)) % most == 0
            start = jnp.where(fresh[:, None] if axis else fresh, start.take(own, axis), -jnp.inf)
            stop = None if stop is None else stop[own]
        if share.ndim:
            start, share = start if axis else start[:, None], share[:, None]
        starts.append(start + share)
        stops.append(stop)
    starts = _alike(starts, 1)
    start = jnp.concatenate(starts, starts[0].ndim // 2)
    edge = _edge([piece.edge for piece in pieces], blocks)
    return start, edge, None if stops[0] is None else jnp.concatenate(stops)  # type: ignore[arg-type]


def _alike(arrays: list[Array], rank: int) -> list[Array]:
    """If any array has axes for time and lanes around its `rank` others, then all get them."""
    if (like := next((x for x in arrays if x.ndim > rank), None)) is None:
        return arrays
    return [
        x
        if x.ndim > rank
        else jnp.broadcast_to(x[..., None], (len(like), *x.shape, like.shape[-1]))
        for x in arrays
    ]


def _edge(edges: list[Edge], blocks: Blocks | None) -> Edge:
    if blocks is not None:
        flat = _alike([_flat(edge) for edge in edges], 1)
        axis = flat[0].ndim // 2
        return Sparse(jnp.concatenate(flat, axis).take(blocks.places, axis), blocks.pattern)
    matrices = _alike(edges, 2)
    axis = int(matrices[0].ndim > 2)
    ends, rows = np.cumsum([x.shape[axis] for x in matrices]), []
    for matrix, end in zip(matrices, ends, strict=True):
        padding = [(0, 0)] * matrix.ndim
        padding[axis + 1] = end - matrix.shape[axis], ends[-1] - end
        rows.append(jnp.pad(matrix, padding, constant_values=-jnp.inf))
    return jnp.concatenate(rows, axis)


def _flat(edge: Edge) -> Float[Array, " E"] | Float[Array, "T E B"]:
    values = values_of(edge)
    return values.ravel() if is_shared(edge) else values.reshape(len(values), -1, values.shape[-1])


def split(
    expected: Expectations,
    pieces: Sequence[Piece],
    blocks: Blocks | None,
    first: Bool[Array, "T B"],
) -> list[Expectations]:
    """Each component's share of the expectations, in the shapes of its own chain."""
    most, counts = max(piece.substates for piece in pieces), expected.edge
    by_step = not all(is_shared(piece.edge) for piece in pieces)
    entries = [_flat(piece.edge).shape[not is_shared(piece.edge)] for piece in pieces]
    lead = (slice(None),) * by_step
    if blocks is not None:
        shape = (len(counts), sum(entries), counts.shape[-1]) if by_step else sum(entries)
        counts = jnp.zeros(shape, counts.dtype).at[*lead, blocks.places].add(counts)
    shares, state, entry = [], 0, 0
    for (start, edge, _, substates), size in zip(pieces, entries, strict=True):
        span = slice(state, state + start.shape[start.ndim // 2] // substates * most)
        own = counts[*lead, span, span] if blocks is None else counts[*lead, entry : entry + size]
        if by_step and is_shared(edge):
            own = sum_steps(jnp.where(jnp.expand_dims(first, range(1, own.ndim - 1)), 0, own))
        node = _with_fewer_ages(expected.node[:, span], most, substates)
        shares.append(Expectations(expected.log_scale, node, own.reshape(values_of(edge).shape)))
        state, entry = span.stop, entry + size
    return shares


def _with_fewer_ages(node: Float[Array, "T S B"], most: int, substates: int) -> Array:
    if substates == most:
        return node
    ages = node.reshape(len(node), -1, most, node.shape[-1])
    oldest = ages[:, :, substates - 1 :].sum(2, keepdims=True)
    ages = jnp.concatenate([ages[:, :, : substates - 1], oldest], 2)
    return ages.reshape(len(node), -1, node.shape[-1])
