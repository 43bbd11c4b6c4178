"""Data as a tagger's compiled code reads it: from `Sequences`, or from one sequence of arrays."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped

from seqppl.data._arrays import Arrays
from seqppl.data._design import Design
from seqppl.data._labels import label_codes
from seqppl.data._sequences import Sequences
from seqppl.data._vocabulary import Vocabulary
from seqppl.models._batch import Batch, cut, labelled
from seqppl.models.tagging._centring import Centrings, Coordinates
from seqppl.models.tagging._feature_table import Packed, Table, packed, packed_dense
from seqppl.models.tagging._gauge import Allowed
from seqppl.models.tagging._linear import Linear
from seqppl.models.tagging._structure import Structure
from seqppl.models.tagging._tile_tables import tile_tables
from seqppl.models.tagging._token_ids import require_known_ids
from seqppl.parameters._network import Network
from seqppl.runtime._arguments import counted, listing, within_memory


class LaneInputs(NamedTuple):
    """A batch's `inputs`: the features of the states and of the transitions, and the scorer's."""

    nodes: Packed
    edges: Packed | None
    scorer: Shaped[Array, "T *D B"] | None


class Shared(eqx.Module):
    """A batch's `shared`. `coordinates` lets a penalty recover the user's values."""

    nodes: Table
    edges: Table | None
    allowed: Allowed
    coordinates: Coordinates | None
    fully_labelled: bool = eqx.field(static=True)


def batch_of_data(
    structure: Structure, centrings: Centrings, data: Sequences, clamp: bool
) -> Batch:
    layout, states = data.layout, len(structure.states)

    def pack() -> tuple[LaneInputs, tuple]:
        given = structure.linear_inputs(data)

        def features(i: int) -> tuple[Packed, Table]:
            linear = structure.linears[i]
            centred = centrings[i].centred(linear.vocabulary.encode(given[i]))
            return packed(*centred, linear.cells, layout, states)

        nodes, node_table = features(0)
        edges = edge_table = scorer = None
        if structure.options.transition_inputs:
            within_memory("Scoring every move of every step", 4 * layout.cells * states**2)
            edges, edge_table = features(1)
        if structure.network is not None:
            scorer = _scorer_inputs(structure, structure.network, data)
        rest = jax.device_put((structure.allowed(), structure.coordinates(centrings)))
        return LaneInputs(nodes, edges, scorer), (node_table, edge_table, *rest)

    # Only the latest is kept, since each fit has a vocabulary of its own.
    inputs, shared = data.cached("tagger", pack, (structure, centrings))
    codes = label_codes(structure.states, data) if clamp else None
    fully_labelled = codes is not None and bool(codes.min() >= 0)
    batch = Batch(None, None, layout.steps, None, inputs, Shared(*shared, fully_labelled))  # type: ignore[call-arg]
    return labelled(batch, structure.states, data) if clamp else batch


def tiles_of(batch: Batch) -> tuple[Batch, ...]:
    """Each tile gets tables of its own features only, which then fit in the processor's cache."""
    parts, shared = cut(batch, len(batch.shared.allowed[0])), jax.device_get(batch.shared)
    if not parts:
        return ()
    nodes = tile_tables(shared.nodes, [part.inputs.nodes for part in parts])
    edges: Iterable[tuple] = [(None, None)] * len(parts)
    if shared.edges is not None:
        edges = tile_tables(shared.edges, [part.inputs.edges for part in parts])
    return tuple(
        jax.device_put(
            part._replace(
                inputs=LaneInputs(node[0], edge[0], part.inputs.scorer),
                shared=Shared(node[1], edge[1], shared.allowed, None, shared.fully_labelled),
            )
        )
        for part, node, edge in zip(parts, nodes, edges, strict=True)
    )


def batch_of_arrays(structure: Structure, arrays: Arrays) -> Batch:
    """One lane, with every feature dense and none centred. Its labels may be unknown."""
    given, states, steps = arrays.padded_inputs(), len(structure.states), arrays.steps
    options = structure.options
    if isinstance(given, Mapping):
        names, table = tuple(given), jnp.stack([*given.values()], 1)
    else:
        table = given.reshape(arrays.size, -1)
        names = tuple(range(table.shape[1]))

    def features(linear: Linear, formula: Design | None, pick: Callable) -> tuple[Packed, Table]:
        if formula is not None:
            if formula.names is None:
                raise ValueError(
                    "A tagger with a formula takes traced inputs only once it is fitted."
                )
            places = dict(zip(formula.names, range(len(formula.names)), strict=True))
            _require_features(linear.vocabulary, places, places)
            order = np.array([places[name] for name in linear.vocabulary.names], int)
            return packed_dense(arrays.columns(formula)[:, order], linear.cells, states)
        offered = pick(names)
        places = {names[i]: i for i in offered}
        _require_features(linear.vocabulary, places, given)
        order = np.array([places.get(name, -1) for name in linear.vocabulary.names], int)
        in_order = np.array_equal(order, np.arange(len(names)))
        columns = table if in_order else jnp.where(order < 0, 0, table[:, order])
        return packed_dense(columns, linear.cells, states)

    nodes, node_table = features(structure.nodes, options.formula, lambda x: range(len(x)))
    edges = edge_table = scorer = None
    if structure.edges.size:
        formula = options.transition_formula or options.formula
        edges, edge_table = features(structure.edges, formula, structure.transition_columns)
    if structure.network is not None:
        rows, wanted = given, structure.options.scorer_inputs
        if isinstance(given, Mapping):
            if wanted is None and len(names) > 1 and not isinstance(given, OrderedDict):
                raise ValueError("JAX does not keep a dict's order. Give the scorer an array.")
            wanted = wanted or tuple(x for x in names if x not in structure.nodes.vocabulary.names)
            _require_scorer_inputs(wanted if set(wanted) <= set(names) else names, wanted)
            rows = jnp.stack([given[name] for name in wanted], 1)
        elif wanted is not None:
            _require_scorer_inputs(names, wanted)
        # As in packed data, a scorer that reads the whole sequence sees zeros in the padding.
        real = arrays.real.reshape(-1, *[1] * (rows.ndim - 1))
        scorer = jnp.where(real, rows, jnp.zeros_like(rows))[..., None]
        structure.network.require_scores(scorer, steps.real, states)
    shared = Shared(node_table, edge_table, structure.allowed(), None, False)
    return Batch(None, None, steps, None, LaneInputs(nodes, edges, scorer), shared)


def _require_features(vocabulary: Vocabulary, offered: Collection[Hashable], given: Any) -> None:
    """An `OrderedDict` lists all the features of some `Sequences`, so it may lack sparse ones."""
    wanted, by_name = vocabulary.names, isinstance(given, Mapping)
    needed = wanted[: vocabulary.width] if isinstance(given, OrderedDict) else wanted
    missing = [name for name in needed if name not in offered]
    if not missing and (by_name or len(wanted) in (0, len(offered))):
        return
    if all(type(name) is int for name in wanted):
        found = "named columns" if by_name else counted(len(offered), "column")
        raise ValueError(
            f"The model's inputs are an array of {counted(len(wanted), 'column')}, got {found}."
        )
    if len(needed) > vocabulary.width:
        raise ValueError(
            f"The model reads sparse features by name, and the traced inputs lack "
            f"{listing(missing[:3])}. Give it Sequences, which a jitted function may close over."
        )
    raise ValueError(f"The data lacks the inputs {listing(missing)}. Give a dict of them by name.")


def _require_scorer_inputs(given: tuple[Hashable, ...], wanted: tuple[Hashable, ...]) -> None:
    if set(wanted) != set(given):
        raise ValueError(
            f"The scorer was fitted to the inputs {listing(wanted)}, "
            f"but the data's are {listing(given)}."
        )


def _scorer_inputs(structure: Structure, network: Network, data: Sequences) -> Array:
    inputs = data._features()
    if not inputs.width:
        raise ValueError(
            "A scorer reads numbers, such as vectors or token ids, and there are none."
        )
    given, wanted, rows = (
        inputs.names[: inputs.width],
        structure.options.scorer_inputs,
        inputs.dense,
    )
    if wanted is not None and wanted != given:
        _require_scorer_inputs(given, wanted)
        rows = inputs.numbers[:, list(map(given.index, wanted))]
    lanes = data.layout.pack(rows, 0)
    network.require_scores(lanes, data.layout.steps.real, len(structure.states))
    require_known_ids(network, rows, data)
    return lanes
