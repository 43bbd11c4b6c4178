"""The half of a tagger that the engine calls: data as batches, and the scores of a path."""

from functools import partial
from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float
from numpyro.distributions import constraints

from seqppl.chain._histories import Histories, histories_of
from seqppl.chain._lanes import Potentials
from seqppl.data._arrays import Arrays
from seqppl.data._sequences import Sequences
from seqppl.models._batch import Batch, require_room
from seqppl.models._model import Model
from seqppl.models._states import Order
from seqppl.models.tagging import _batches
from seqppl.models.tagging._centring import UNCENTRED, Centrings, Origin
from seqppl.models.tagging._linear import Linear
from seqppl.models.tagging._structure import (
    Options,
    Structure,
)
from seqppl.parameters._declaration import (
    Values,
    host_only,
    parameter,
    static,
)
from seqppl.parameters._network import Network
from seqppl.parameters._paths import values_of

_weights = partial(parameter, constraints.real, penalised=True)


class TaggerScores(Model):
    """A tagger's weights as a chain. `Tagger` adds the constructor, and what a fit asks."""

    weight: Float[Array, " n"] = _weights("feature_and_state")
    initial: Float[Array, " K"] = _weights("state")
    transition: Float[Array, "K K"] = _weights("state", "next_state")
    final: Float[Array, " K"] = _weights("state")
    transition_weight: Float[Array, " m"] = _weights("feature_and_move")
    history: Float[Array, "*earlier K K"] = _weights()
    _scorer: Float[Array, " w"] = _weights("scorer_weight", network=True)
    _absent: tuple[str, ...] = static()
    _network: Network | None = static()
    _nodes: Linear = host_only()
    _edges: Linear = host_only()
    _options: Options = host_only()
    _origin: Origin | None = host_only()

    conditional: ClassVar[bool] = True
    _locally_normalised: ClassVar[bool] = False

    @property
    def order(self) -> int:
        """How many labels before a step's own are scored with it."""
        return 1 if self.history is None else self.history.ndim - self.initial.ndim

    @property
    def _structure(self) -> Structure:
        return Structure(self.state_names, self._nodes, self._edges, self._network, self._options)

    @property
    def _centrings(self) -> Centrings:
        return UNCENTRED if self._origin is None else self._origin.centrings

    # In compiled code.

    def _scores(self, batch: Batch) -> Potentials:
        """The first-order weights as potentials, before any normalising or labels."""
        require_room(batch.steps, self.num_chain_states())
        inputs, shared = batch.inputs, batch.shared
        node = shared.nodes.scores(self.weight, inputs.nodes)
        if self._network is not None:
            node += self._network.scores(self._scorer, inputs.scorer, batch.steps.real)
        own = self.initial, self.transition, self.final
        start, edge, stop = (
            jnp.where(allowed, x, -jnp.inf) for allowed, x in zip(shared.allowed, own, strict=True)
        )
        if shared.edges is not None:
            edge = edge[..., None] + shared.edges.scores(self.transition_weight, inputs.edges)
        return Potentials(start, node, edge, stop, batch.steps)

    def node_scores(self, batch: Batch) -> Float[Array, "T K B"]:
        """What each step's inputs add to each state: before normalising, and without centring."""
        if self.writes_chain:
            return self.potentials(batch).node
        node, shift = self._scores(batch).node, batch.shared.coordinates.shifts.get("weight")
        return node if shift is None else node + shift.held_by_chain(self.weight)[:, None]

    def num_chain_states(self) -> int:
        memory = self.histories()
        return memory.chain_states if memory else len(self.initial)

    def histories(self) -> Histories | None:
        """How the substates hold earlier labels, if the order is above 1."""
        return histories_of(self.initial.shape[-1], self.order)

    def chain_order(self, order: Order) -> Order:
        memory = self.histories()
        return memory.permuted(order) if memory else super().chain_order(order)

    def penalised_values(self, batch: Batch) -> Values:
        values = values_of(self)
        return values | batch.shared.coordinates.apply(values, -1)

    # Reading data.

    def as_sequences(self, data: Any) -> Sequences:
        data = super().as_sequences(data)
        return data._apart() if self._network is not None and self._network.whole else data

    def batches(self, data: Sequences, clamp: bool) -> tuple[Batch, tuple[Batch, ...]]:
        reading = self._structure, self._centrings
        batch = _batches.batch_of_data(*reading, data, clamp)
        if not clamp:
            return batch, ()
        return batch, data.cached("tagger tiles", lambda: _batches.tiles_of(batch), reading)

    def batch_of_arrays(self, arrays: Arrays) -> Batch:
        return _batches.batch_of_arrays(self._structure, arrays)
