"""What the CRF and the MEMM share: their parameters, and how these grow to fit the data."""

import dataclasses
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, Normal, constraints

from seqppl.chain._lanes import Potentials
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array
from seqppl.models._batch import Batch, label_codes, labels_found, require_room
from seqppl.models._model import Model, Order, require_few, state_names
from seqppl.models.tagging import _tagger_data as reading
from seqppl.models.tagging._feature_counts import wanted_weights
from seqppl.models.tagging._feature_origin import (
    CURVATURE,
    NEARLY_CONSTANT,
    PATHS,
    Centring,
    Columns,
    for_fit,
    for_inference,
    warn_of_unused,
    with_every_weight,
)
from seqppl.models.tagging._gauge import CHAIN, MOST_STATES
from seqppl.models.tagging._linear import Linear, given_weights, no_weights
from seqppl.parameters._declaration import Parameter, Values, host_only, parameter, static
from seqppl.parameters._given import checked, require_order, require_shape
from seqppl.parameters._network import Network
from seqppl.parameters._origins import AtCentre, Held
from seqppl.parameters._paths import replace, values_of
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._arguments import counted, generator, listing, warn, whole_number

_PRIOR_SCALE = 2.5
_UNCENTRED = Centring(), Centring()


def _weights(*axes: str) -> Any:
    return parameter(constraints.real, *axes, penalised=True)


def _constant(columns: Columns, features: np.ndarray, chain: tuple, fixed: Any) -> np.ndarray:
    constant = columns.sd == 0
    if any(path in fixed for path in chain):
        constant[np.flatnonzero(constant & (columns.centre != 0))[:1]] = False
    return np.isin(features, columns.features[constant])


class Tagger(Model):
    weight: Float[Array, " n"] = _weights("feature_and_state")
    initial: Float[Array, " K"] = _weights("state")
    transition: Float[Array, "K K"] = _weights("state", "next_state")
    final: Float[Array, " K"] = _weights("state")
    transition_weight: Float[Array, " m"] = _weights("feature_and_move")
    _scorer: Float[Array, " w"] = parameter(
        constraints.real, "scorer_weight", penalised=True, network=True
    )
    _unused: tuple[str, ...] = static()
    _network: Network | None = static()
    _nodes: Linear = host_only()
    _edges: Linear = host_only()
    _options: reading.Options = host_only()
    _origin: reading.Origin | None = host_only()

    conditional: ClassVar[bool] = True
    _locally_normalised: ClassVar[bool] = False

    def __init__(
        self,
        states: Any = None,
        *,
        allowed: Any = None,
        all_weights: bool = False,
        min_count: int = 1,
        transition_inputs: bool | list[Hashable] | Callable[[Any], bool] = False,
        scorer: Any = None,
        whole_sequence: bool = False,
        weight: Any = None,
        initial: Any = None,
        transition: Any = None,
        final: Any = None,
    ) -> None:
        given = {"initial": initial, "transition": transition, "final": final}
        if states is None and any(x is not None for x in (weight, *given.values())):
            raise ValueError("To give weights, give the states too.")
        if whole_sequence and scorer is None:
            raise ValueError("whole_sequence says how to call the scorer, and there is none.")
        self._states = () if states is None else state_names(states)
        self._options = reading.Options(
            states is None,
            reading.checked_allowed(allowed, self._states),
            bool(all_weights),
            whole_number("min_count", min_count),
            reading.checked_selection(transition_inputs),
        )
        for name, value in given.items():
            require_order(name, value, self._states)
            shape = (len(self._states),) * (1 + (name == "transition"))
            value = np.zeros(shape) if value is None else checked(name, value)
            require_shape(name, value, shape)
            setattr(self, name, value)
        self._network = None if scorer is None else Network(scorer, bool(whole_sequence))
        self._scorer = self._network and self._network.start  # type: ignore[assignment]
        self._nodes, self._edges = no_weights(1), no_weights(2)
        self.transition_weight = np.zeros(0)  # type: ignore[assignment]
        self.weight = None if scorer is None or states is None else np.zeros(0)  # type: ignore[assignment]
        if weight is not None:
            self._nodes, self.weight = given_weights(weight, self._states)  # type: ignore[assignment]
        self._unused = ("transition_weight",) * (not self._options.drives)
        self._unused += ("scorer",) * (scorer is None)

    @property
    def scorer(self) -> Any:
        """The network, with its present weights."""
        return self._network and self._network.at(self._scorer)

    def weights(self) -> pd.DataFrame:
        """Each feature's weights, largest in size first. Zeros are left out.

        The columns are `feature`, `state` and `weight`, and `previous` if inputs drive the moves.
        """
        self.require_values()
        feature, state = self._nodes.labels(self._states)
        frames = [pd.DataFrame({"feature": feature, "state": state, "weight": self.weight})]
        if self._options.drives:
            named = zip(
                ("feature", "previous", "state"), self._edges.labels(self._states), strict=True
            )
            moves = pd.DataFrame(dict(named) | {"weight": self.transition_weight})
            frames = [pd.concat([*frames, moves])[moves.columns]]
        frame = frames[0][frames[0]["weight"] != 0]
        return frame.sort_values("weight", key=lambda x: -x.abs(), kind="stable", ignore_index=True)

    def simulate(self, data: Any, *, seed: int = 0) -> Sequences:
        """The data, with labels drawn from the model given its inputs."""
        posterior = self.infer(data)
        path = posterior._mixture.sample(1, generator(seed))
        return posterior._data._with(_labels=name_array(self._states)[path[:, 0]])

    def rename(self, names: Any) -> Self:
        """The same model with other names for its states: a list, or a dict from old to new."""
        renamed = super().rename(names)
        before, after = (self._options.limits(x._states) for x in (self, renamed))
        if not all(map(np.array_equal, before, after)):
            raise ValueError(
                f"Under allowed={self._options.allowed!r}, the names {listing(renamed._states)} "
                "would change which transitions are legal. Keep each tag's prefix."
            )
        return renamed

    def __repr__(self) -> str:
        fitted = self.weight is not None
        return f"{self.describe().replace(', ', '(', 1)})" if fitted else f"{type(self).__name__}()"

    def _scores(self, batch: Batch) -> Potentials:
        """The weights as potentials, before any normalising or labels."""
        require_room(batch.steps, len(self.initial))
        inputs, shared = batch.inputs, batch.shared
        node = shared.nodes.scores(self.weight, inputs.nodes)
        if self._network is not None:
            node += self._network.scores(self._scorer, inputs.network, batch.steps.real)
        own = self.initial, self.transition, self.final
        start, edge, stop = (
            jnp.where(legal, x, -jnp.inf) for legal, x in zip(shared.limits, own, strict=True)
        )
        if shared.edges is not None:
            edge = edge[..., None] + shared.edges.scores(self.transition_weight, inputs.edges)
        return Potentials(start, node, edge, stop, batch.steps)

    def num_chain_states(self) -> int:
        return len(self.initial)

    def as_sequences(self, data: Any) -> Sequences:
        data = super().as_sequences(data)
        return data._apart() if self._network is not None and self._network.whole else data

    def batches(self, data: Sequences, clamp: bool) -> tuple[Batch, tuple[Batch, ...]]:
        parts = (
            self._states,
            self._nodes,
            self._edges,
            self._network,
            self._options,
            self._centrings(),
        )
        batch = reading.batch(data, *parts, clamp)
        return batch, data._cached(
            "tagger tiles", lambda: reading.tiles(batch), parts
        ) if clamp else ()

    def adapted_to(self, data: Sequences) -> Self:
        """With the states and weights that the data calls for. New weights start at 0."""
        options, found = self._options, labels_found(data)[1]
        if not found:
            raise ValueError(f"A {type(self).__name__} is fitted to labels, and the data has none.")
        states = self._states
        if options.open_states:
            states += tuple(label for label in found if label not in states)
            require_few(len(states))
        elif states == tuple(range(len(found))) and set(found) != set(states):
            states = found
        changes: Values = {
            path: np.pad(getattr(self, path), (0, len(states) - len(self._states)))
            for path in ("initial", "transition", "final")
        }
        inputs = reading.linear_inputs(data, self._network, options)
        vocabularies = [
            linear.vocabulary.including(own)
            for linear, own in zip((self._nodes, self._edges), inputs, strict=True)
        ]
        if options.drives and not vocabularies[1].names:
            raise ValueError(
                f"transition_inputs picks none of the features: {listing(inputs[0].names[:12])}."
            )
        wanted = wanted_weights(data, vocabularies, states, self._network, options)
        for i, (name, path) in enumerate(
            {"_nodes": "weight", "_edges": "transition_weight"}.items()
        ):
            changes[name], places = getattr(self, name).including(vocabularies[i], wanted[i])
            changes[path] = np.zeros(changes[name].cells.shape[1])
            changes[path][places] = 0 if getattr(self, path) is None else getattr(self, path)
        if isinstance(options.drives, frozenset) and (
            absent := options.drives - set(inputs[1].names)
        ):
            warn(
                f"transition_inputs names {listing(sorted(absent, key=str))}, which the data lacks."
            )
        if self._network is not None:
            reading.require_resolved_by_network(data._features())
        if self._network is not None and options.network_reads is None:
            given = data._features()
            changes["_options"] = dataclasses.replace(
                options, network_reads=given.names[: given.width]
            )
        unused = tuple(path for path in self._unused if path != "weight")
        unused += ("weight",) * (not len(changes["weight"]))
        return replace(self, _states=states, _unused=unused, _origin=None, **changes)

    def observed_rows(self, data: Sequences) -> np.ndarray:
        return np.flatnonzero(labels_found(data)[0] >= 0)

    def outcomes(self, data: Sequences) -> np.ndarray:
        return np.asarray(label_codes(self._states, data))[:, None]

    def _columns(self, data: Sequences) -> list[Columns]:
        return reading.columns(data, self._nodes, self._edges, self._network, self._options)

    def with_origins(self, data: Sequences | None) -> Self:
        if data is None or any(centring.gauge for centring in self._centrings()):
            return self
        origin = tuple(map(for_inference, self._columns(data)))
        return replace(self, _origin=None if origin == _UNCENTRED else origin)

    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        if not reading.has_numbers(data._features()):
            return replace(self, _origin=None)
        idle, states, origin = self.unused_entries(), len(self._states), []
        free = {
            path: path not in held.priors and not np.any(held.fixed.get(path, False) & ~idle[path])
            for path in CHAIN
        }
        for (path, chain), linear, columns in zip(
            PATHS.items(), (self._nodes, self._edges), self._columns(data), strict=True
        ):
            fixed = path in held.priors or held.fixed.get(path, False)
            can_pivot = with_every_weight(columns.features, linear.cells, states, fixed)
            centring = for_fit(columns, all(map(free.get, chain)), can_pivot, held.l1, held.l2)
            warn_of_unused(columns, centring, held, linear.vocabulary.names)
            penalised = centring.absorbed and held.l2 and columns.beyond(NEARLY_CONSTANT).any()
            if penalised and all(free.values()) and states <= MOST_STATES:
                unit = min(2 * held.l2 / CURVATURE, 1) ** -0.5
                centring = centring._replace(gauge=(unit, self._locally_normalised))
            if path in held.priors:
                centring = centring.under_prior(held.priors[path], data._layout.size)
            origin.append(centring)
        return replace(self, _origin=tuple(origin))

    def from_origins(self, values: Values, sign: int) -> Values:
        if self._origin is None:
            return {}
        parts = self._nodes, self._edges, self._options.limits(self._states)
        return reading.coordinates(self._centrings(), *parts).shifted(values, sign)

    def _sizes(self, data: Sequences) -> Values:
        inputs = reading.linear_inputs(data, self._network, self._options)
        parts = zip(PATHS, (self._nodes, self._edges), inputs, self._centrings(), strict=True)
        return {path: linear.sizes(own, centring) for path, linear, own, centring in parts}

    def absent_paths(self) -> tuple[str, ...]:
        return self._unused

    def _centrings(self) -> reading.Origin:
        return self._origin or _UNCENTRED

    def penalised_values(self, batch: Batch) -> Values:
        values = values_of(self)
        return values | batch.shared.coordinates.shifted(values, -1)

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        largest = self.weights().head(10)
        return {"largest weights": largest} if len(largest) else {}

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations()
        if self._options is not None:
            for path, unused in self.unused_entries().items():
                declared[path] = declared[path]._replace(unused=unused)
        if data is None:
            return declared
        sizes, states = self._sizes(data), len(self._states)
        parts = PATHS, (self._nodes, self._edges), self._centrings(), self._columns(data)
        for path, linear, centring, columns in zip(*parts, strict=True):
            if path in declared:
                declared[path] = declared[path]._replace(
                    scale=centring.units(sizes[path], linear.cells, states),
                    redundant=partial(_constant, columns, linear.cells[0], PATHS[path]),
                    offset=float(columns.offset()),
                )
        parts = self._nodes, self._edges, self._options.limits(self._states)
        moved = reading.coordinates(self._centrings(), *parts)
        for path, corner in moved.rounded_corners(values_of(self), np.inf).items():
            declared[path] = declared[path]._replace(corner=corner)
        return declared

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        sizes = {path: np.where(size > 0, size, 1) for path, size in self._sizes(data).items()}
        scales = {path: _PRIOR_SCALE / size for path, size in sizes.items()} | {"scorer": 1}
        moved = self.from_origins(values_of(self), 1)
        return {
            path: (AtCentre if path in moved else Normal)(
                0.0, as_working_dtype(scales.get(path, _PRIOR_SCALE))
            )
            for path in values_of(self)
        }

    def unused_entries(self) -> dict[str, np.ndarray]:
        limits = zip(
            ("initial", "transition", "final"), self._options.limits(self._states), strict=True
        )
        return {path: ~legal for path, legal in limits}

    def axis_orders(self, order: Order) -> dict[str, Order]:
        return super().axis_orders(order) | {
            "feature_and_state": self._nodes.reordered(order)[1],
            "feature_and_move": self._edges.reordered(order)[1],
        }

    def permuted_states(self, order: Order) -> Self:
        if self._network is not None:
            raise ValueError("A scorer's outputs fix the order of the states. They can be renamed.")
        options = self._options
        if isinstance(options.allowed, np.ndarray):
            options = dataclasses.replace(options, allowed=options.allowed[order][:, order])
        nodes, edges = self._nodes.reordered(order)[0], self._edges.reordered(order)[0]
        return replace(super().permuted_states(order), _nodes=nodes, _edges=edges, _options=options)

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        names = {"state": self._states, "next_state": self._states}
        for axis, linear in (("feature_and_state", self._nodes), ("feature_and_move", self._edges)):
            labels = zip(*linear.labels(self._states), strict=True)
            names[axis] = tuple(", ".join(map(str, label)) for label in labels)
        return names | {"scorer_weight": tuple(range(len(self._scorer) if self._network else 0))}

    def describe(self) -> str:
        features = counted(len(self._nodes.vocabulary.names), "feature")
        parts = [type(self).__name__, counted(len(self._states), "state"), features]
        if self._network is not None:
            parts.append(f"a scorer of {counted(len(self._scorer), 'weight')}")
        if isinstance(self._options.allowed, str):
            parts.append(self._options.allowed)
        return ", ".join(parts)
