"""The chains of a mixture's components as one, whose transition matrix is block diagonal.

Every state of a chain has as many substates as any other. So a component that has fewer gets more,
which nothing leads to.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._edges import Edge, is_shared, values_of
from seqppl.chain._lanes import Potentials
from seqppl.chain._numerics import sum_steps
from seqppl.chain._smoothing import Expectations
from seqppl.chain._sparse import Pattern, Sparse, is_sparse

_MOST_DENSE_BY_STEP = 2  # With more components, most of each step's matrix would be zeros.


class Piece(NamedTuple):
    """One component's log-potentials, as `transition_potentials` gives them."""

    start: Array
    edge: Edge
    stop: Array | None
    substates: int


class Cases(NamedTuple):
    """Stands for `Histories` in a mixture: each of the chain's states has one of `size` cases."""

    case: Int[np.ndarray, " S"]
    size: int

    def from_cases(self, x: Float[Array, "T J B"]) -> Float[Array, "T S B"]:
        return jnp.take(x, self.case, 1, mode="clip")

    def to_cases(self, x: Float[Array, "T S B"]) -> Float[Array, "T J B"]:
        return jnp.zeros((len(x), self.size, x.shape[2]), x.dtype).at[:, self.case].add(x)


def pattern_of(components: Sequence[Any]) -> Pattern | None:
    """The components' entries, end to end. None if the whole matrix serves better."""
    if components[0].transitions.reads_time:  # What happens between rows takes a whole matrix.
        return None
    patterns, sizes = (
        list(map(_own_pattern, components)),
        [x.num_chain_states() for x in components],
    )
    substates = [x.substates_per_state() for x in components]
    varies = any(x.transitions.reads_inputs for x in components)
    if not (
        any(patterns)
        or len(set(substates)) > 1
        or (varies and len(components) > _MOST_DENSE_BY_STEP)
        or is_sparse(sum(sizes), np.square(sizes).sum())
    ):
        return None
    pairs = (
        np.array(x[:2] if x else np.indices((size, size)), np.int32).tobytes()
        for x, size in zip(patterns, sizes, strict=True)
    )
    return _pattern(tuple(zip(pairs, sizes, substates, strict=True)))


def _own_pattern(component: Any) -> Pattern | None:
    if (memory := component.histories()) is not None:
        return memory.pattern if memory.is_sparse else None
    structure = component.transitions._structure or component.transitions.chain_structure()
    return structure and structure.pattern


@lru_cache(8)
def _pattern(components: tuple[tuple[bytes, int, int], ...]) -> Pattern:
    """Each component gives its entries' sources and targets, its chain's size and its substates."""
    most, columns, states = max(x[2] for x in components), [], 0
    for pairs, size, substates in components:
        state, inner = np.divmod(np.frombuffer(pairs, np.int32).reshape(2, -1), substates)
        columns.append(states + state * most + inner)
        states += size // substates * most
    source, target = np.hstack(columns)
    return Pattern.of(source, target, states)


def joined(
    pieces: Sequence[Piece], log_membership: Array, pattern: Pattern | None
) -> tuple[Array, Edge, Array | None]:
    """The start, edge and stop. `log_membership` is `[C]`, or `[T, C, B]` if it follows inputs."""
    most, starts, stops = max(piece.substates for piece in pieces), [], []
    for c, (start, _, stop, substates) in enumerate(pieces):
        start = _widened(start, start.ndim // 2, substates, most, -jnp.inf)
        if log_membership.ndim == 1:
            starts.append(start + log_membership[c])
        else:
            starts.append((start[:, None] if start.ndim == 1 else start) + log_membership[:, [c]])
        stops += [] if stop is None else [_widened(stop, 0, substates, most, -jnp.inf)]
    starts, edge = _alike(starts, 1), _edge([piece.edge for piece in pieces], pattern)
    start = jnp.concatenate(starts, starts[0].ndim // 2)
    return start, edge, jnp.concatenate(stops) if stops else None


def joined_chains(
    chains: Sequence[Potentials], log_membership: Array, pattern: Pattern | None
) -> Potentials:
    start, edge, stop = joined(list(map(piece_of, chains)), log_membership, pattern)
    most = max(chain.substates for chain in chains)
    node = jnp.concatenate([_widened(x.node, 1, x.substates, most) for x in chains], 1)
    cases: Any = _cases(chains, most) if any(x.histories for x in chains) else None
    return Potentials(start, node, edge, stop, chains[0].steps, most, histories=cases)


def piece_of(chain: Potentials) -> Piece:
    return Piece(chain.start, chain.edge, chain.stop, chain.substates)


def _cases(chains: Sequence[Potentials], most: int) -> Cases:
    each, size = [], 0
    for chain in chains:
        plain = np.arange(chain.node.shape[1]) // chain.substates
        case = plain if chain.histories is None else chain.histories.case
        each.append(
            size
            + np.pad(
                case.reshape(-1, chain.substates), ((0, 0), (0, most - chain.substates)), "edge"
            )
        )
        size += int(case.max()) + 1
    return Cases(np.concatenate(each, None), size)


def _widened(x: Array, axis: int, substates: int, most: int, fill: Any = None) -> Array:
    """With `most` substates to a state. Without a `fill`, the new ones repeat the last."""
    if substates == most:
        return x
    by_state = x.reshape(*x.shape[:axis], -1, substates, *x.shape[axis + 1 :])
    padding = [(0, (most - substates) * (i == axis + 1)) for i in range(by_state.ndim)]
    how = {"mode": "edge"} if fill is None else {"constant_values": fill}
    return jnp.pad(by_state, padding, **how).reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])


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


def _edge(edges: list[Edge], pattern: Pattern | None) -> Edge:
    if pattern is not None:
        flat = _alike([_flat(edge) for edge in edges], 1)
        return Sparse(jnp.concatenate(flat, flat[0].ndim // 2), pattern)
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
    expected: Expectations, pieces: Sequence[Piece], sparse: bool, first: Bool[Array, "T B"]
) -> list[Expectations]:
    """Each component's share of the expectations, in the shapes of its own chain."""
    most, (length, _, width) = max(piece.substates for piece in pieces), expected.node.shape
    by_step = not all(is_shared(piece.edge) for piece in pieces)
    shares, state, entry, lead = [], 0, 0, (slice(None),) * by_step
    for start, edge, _, substates in pieces:
        states = slice(state, state + start.shape[start.ndim // 2] // substates * most)
        entries = slice(entry, entry + _flat(edge).shape[not is_shared(edge)])
        own = expected.edge[*lead, entries] if sparse else expected.edge[*lead, states, states]
        if by_step and is_shared(edge):
            own = sum_steps(jnp.where(jnp.expand_dims(first, range(1, own.ndim - 1)), 0, own))
        node = expected.node[:, states].reshape(length, -1, most, width)[:, :, :substates]
        node, own = node.reshape(length, -1, width), own.reshape(values_of(edge).shape)
        shares.append(Expectations(expected.log_scale, node, own))
        state, entry = states.stop, entries.stop
    return shares
