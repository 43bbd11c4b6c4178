"""Data as a CRF or an MEMM reads it, and the options that say how."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Int, Shaped

from seqppl.data._inputs import Inputs
from seqppl.data._sequences import Sequences
from seqppl.data._tags import SCHEMES, Tags
from seqppl.models._batch import Batch, cut, label_codes, labelled
from seqppl.models.tagging._feature_origin import (
    NO_COLUMNS,
    PATHS,
    Centring,
    Columns,
    Coordinates,
    columns_of,
)
from seqppl.models.tagging._feature_table import Packed, Table
from seqppl.models.tagging._gauge import CHAIN, gauge_of
from seqppl.models.tagging._linear import Linear
from seqppl.models.tagging._token_ids import require_known_ids
from seqppl.parameters._given import require_order
from seqppl.parameters._network import Network
from seqppl.parameters._origins import require_resolved
from seqppl.runtime._arguments import listing, within_memory
from seqppl.transitions import _probabilities as _transitions

Limits = tuple[Bool[Any, " K"], Bool[Any, "K K"], Bool[Any, " K"]]
Origin = tuple[Centring, Centring]
"""For the features of the states, and of the moves."""


@dataclass(frozen=True, eq=False)
class Options:
    """`open_states` says that the states come from the labels.

    `network_reads` names the columns that a fitted scorer takes, in its order. `min_total` is
    CRFsuite's cutoff, on the sum of a feature's values, and takes the place of `min_count`.
    """

    open_states: bool
    allowed: str | Bool[np.ndarray, "K K"] | None
    all_weights: bool
    min_count: int
    drives: bool | frozenset | Callable[[Any], bool]
    network_reads: tuple[Hashable, ...] | None = None
    min_total: float | None = None

    def limits(self, states: tuple[Hashable, ...]) -> Limits:
        if isinstance(self.allowed, str):
            return Tags(states, self.allowed).limits()
        anywhere = np.ones(len(states), bool)
        moves = np.outer(anywhere, anywhere) if self.allowed is None else self.allowed
        return anywhere, moves, anywhere


class ByLane(NamedTuple):
    nodes: Packed
    edges: Packed | None
    network: Shaped[Array, "T *D B"] | None


class Shared(eqx.Module):
    """`complete` says that every step is labelled. `coordinates` are a fit's."""

    nodes: Table
    edges: Table | None
    limits: Limits
    coordinates: Coordinates | None
    complete: bool = eqx.field(static=True)


def checked_allowed(allowed: Any, states: tuple[Hashable, ...]) -> Any:
    if isinstance(allowed, str):
        Tags(states, allowed)
        return allowed
    if allowed is not None and not states:
        raise ValueError(f"allowed needs the states, unless it is one of {listing(SCHEMES)}.")
    require_order("allowed", allowed, states)
    return _transitions.checked_allowed(allowed, len(states), True)


def checked_selection(selection: Any) -> Any:
    if isinstance(selection, bool) or callable(selection):
        return selection
    several = isinstance(selection, Iterable) and not isinstance(selection, str)
    return frozenset(selection if several else [] if selection is None else [selection])


def linear_inputs(
    data: Sequences, network: Network | None, options: Options
) -> tuple[Inputs, Inputs]:
    """Those that score the states, and the moves. A network takes over the dense ones."""
    inputs, drives = data._features(), options.drives
    nodes = inputs if network is None else inputs.only(np.arange(inputs.width, len(inputs.names)))
    if isinstance(drives, bool):
        return nodes, inputs if drives else inputs.only(np.zeros(0, int))
    picks = drives if callable(drives) else drives.__contains__
    return nodes, inputs.only(np.flatnonzero([picks(name) for name in inputs.names]))


def batch(
    data: Sequences,
    states: tuple[Hashable, ...],
    nodes: Linear,
    edges: Linear,
    network: Network | None,
    options: Options,
    origin: Origin,
    clamp: bool,
) -> Batch:
    layout, count = data._layout, len(states)

    def pack() -> tuple[ByLane, tuple]:
        own = linear_inputs(data, network, options)
        packed, table = nodes.pack(own[0], origin[0], layout, count)
        moves = edges.pack(own[1], origin[1], layout, count) if options.drives else (None, None)
        if options.drives:
            within_memory("Scoring every move of every step", 4 * layout.cells * count**2)
        vectors = None if network is None else _network_inputs(data, network, options, count)
        limits = options.limits(states)
        rest = jax.device_put((limits, coordinates(origin, nodes, edges, limits)))
        return ByLane(packed, moves[0], vectors), (table, moves[1], *rest)

    # Only the latest is kept, since each fit has a vocabulary of its own.
    inputs, shared = data._cached("tagger", pack, (states, nodes, edges, network, options, origin))
    codes = label_codes(states, data) if clamp else None
    complete = codes is not None and bool(codes.min() >= 0)
    plain = Batch(None, None, layout.steps, None, inputs, Shared(*shared, complete))  # type: ignore[call-arg]
    return labelled(plain, states, data) if clamp else plain


def tiles(batch: Batch) -> tuple[Batch, ...]:
    """Each with tables of its own features only, which then fit in the processor's cache."""
    parts, shared = cut(batch, len(batch.shared.limits[0])), jax.device_get(batch.shared)
    if not parts:
        return ()
    nodes = shared.nodes.narrowed([part.inputs.nodes for part in parts])
    edges = [(None, None)] * len(parts)
    if shared.edges is not None:
        edges = shared.edges.narrowed([part.inputs.edges for part in parts])
    return tuple(
        jax.device_put(
            part._replace(
                inputs=ByLane(node[0], edge[0], part.inputs.network),
                shared=Shared(node[1], edge[1], shared.limits, None, shared.complete),
            )
        )
        for part, node, edge in zip(parts, nodes, edges, strict=True)
    )


def _network_inputs(data: Sequences, network: Network, options: Options, states: int) -> Array:
    inputs = data._features()
    if not inputs.width:
        raise ValueError(
            "A scorer reads numbers, such as vectors or token ids, and there are none."
        )
    given, wanted, dense = inputs.names[: inputs.width], options.network_reads, inputs.dense
    if wanted is not None and wanted != given:
        if set(wanted) != set(given):
            raise ValueError(
                f"The scorer was fitted to the inputs {listing(wanted)}, "
                f"but the data's are {listing(given)}."
            )
        dense = inputs.numbers[:, list(map(given.index, wanted))]
    vectors = data._layout.pack(dense, 0)
    network.require_scores(vectors, data._layout.steps.real, states)
    require_known_ids(network, dense, data)
    return vectors


def columns(
    data: Sequences, nodes: Linear, edges: Linear, network: Network | None, options: Options
) -> list[Columns]:
    """The numeric features of the states, and of the moves."""

    def make() -> list[Columns]:
        inputs = linear_inputs(data, network, options)
        return [
            columns_of(linear.vocabulary.encode(own)) if has_numbers(own) else NO_COLUMNS
            for linear, own in zip((nodes, edges), inputs, strict=True)
        ]

    return data._cached("tagger columns", make, (nodes, edges, network, options))


def has_numbers(inputs: Inputs) -> bool:
    """Whether any feature is more than an indicator."""
    return bool(inputs.width or (inputs.sparse.data != 1).any())


def coordinates(origin: Origin, nodes: Linear, edges: Linear, limits: Limits) -> Coordinates:
    legal, levels = dict(zip(CHAIN, limits, strict=True)), {}
    for (path, chain), centring, linear in zip(PATHS.items(), origin, (nodes, edges), strict=True):
        if centring.features:
            levels[path] = centring.level(linear.cells, {name: legal[name] for name in chain})
    gauge = origin[0].gauge or origin[1].gauge
    return Coordinates(levels, None if gauge is None else gauge_of(limits, *gauge))


def require_resolved_by_network(inputs: Inputs) -> None:
    """Whole numbers reach a network exactly, and other columns in the working precision."""
    if inputs.dense.dtype.kind == "f":
        varying = np.flatnonzero(np.ptp(inputs.numbers, axis=0))
        mean, sd = (f(inputs.numbers, axis=0, dtype=float)[varying] for f in (np.mean, np.std))
        names = [inputs.names[i] for i in varying]
        require_resolved(names, mean, sd, "a scorer takes its inputs as they are")


def require_legal(
    labels: Int[np.ndarray, " N"], states: tuple[Hashable, ...], options: Options, data: Sequences
) -> None:
    first, moves, last = options.limits(states)
    step, before = data._layout.step, np.roll(labels, 1)
    breaks = {
        "come first": (step == 0) & ~first[labels],
        "follow {}": (step > 0) & (before >= 0) & ~moves[before, labels],
        "come last": (np.roll(step, -1) == 0) & ~last[labels],
    }
    for action, broken in breaks.items():
        for row in np.flatnonzero(broken & (labels >= 0))[:1]:
            raise ValueError(
                f"The label {states[labels[row]]!r} at {data._locate(row)} is not allowed to "
                f"{action.format(repr(states[before[row]]))}. Mend it, or leave out allowed."
            )
