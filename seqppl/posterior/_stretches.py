"""Sample some stretches of the steps, at a cost that follows their length and not the data's.

Given the evidence, a stretch is a short chain of its own. It starts from the forward message at its
first step, and stops with the backward message at its last.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from seqppl.chain import _log_space
from seqppl.chain._edges import mapped
from seqppl.chain._lanes import Potentials, Steps
from seqppl.chain._smoothing import log_forward
from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.posterior._mixture import ChainMixture
from seqppl.posterior._queries import Model

_NEARLY_ALL = 0.8  # Past this share of the steps, it is no more work to sample them all.


def sample_stretches(
    mixture: ChainMixture,
    rows: Int[np.ndarray, " M"],
    lengths: Int[np.ndarray, " S"],
    n: int,
    rng: np.random.Generator,
) -> Int[np.ndarray, "M n"]:
    """The states at `rows`, which are runs of these `lengths`, each within one sequence.

    Each run has its exact distribution, but two runs may be drawn independently of each other.
    """
    whole, chains = mixture.layout, mixture.chains
    # A group's parameters serve only its own lanes.
    if chains.groups is not None or len(rows) > _NEARLY_ALL * whole.size:
        return mixture.sample(n, rng)[rows]
    layout = Layout(lengths)
    layout.devices = whole.devices
    cells: Any = np.arange(whole.cells).reshape(whole.length, whole.width)
    batch = _Batch(chains.batch, layout.steps, layout.pack(whole.unpack(cells)[rows], 0))
    data = Sequences(labels=[[None]])._with(layout=layout, _labels=None)
    short = ChainMixture(
        replace(chains, model=_Stretches(chains.model), batch=batch, tiles=(), data=data),
        mixture.reweight,
    )
    if mixture.reweight:
        short.weights = mixture.weights[:, whole.sequence[rows[layout.starts]]]
    return short.sample(n, rng)


class _Batch(NamedTuple):
    """`cells` has the place of each step among the flattened steps and lanes of the `whole`."""

    whole: Any
    steps: Steps
    cells: Int[Array, "T B"]


class _Stretches(NamedTuple):
    model: Model

    def potentials(self, batch: _Batch) -> Potentials:
        chain = self.model.potentials(batch.whole)
        lanes = chain.lanes()
        t, lane = jnp.divmod(batch.cells, lanes.node.shape[-1])

        def taken(x: Array) -> Array:
            return jnp.moveaxis(x[t, ..., lane], 1, -1)

        log_alpha = log_forward(lanes).log_alpha
        log_beta = _log_space.backward(lanes, lanes.zeros())[0]
        node = jnp.where(batch.steps.first[:, None], taken(log_alpha), taken(lanes.node))
        return chain._replace(
            start=jnp.zeros_like(node[0, :, 0]),
            node=node,
            edge=mapped(taken, lanes.edge) if lanes.by_step else lanes.edge,
            stop=taken(log_beta),
            steps=batch.steps,
            edge_index=None if lanes.edge_index is None else taken(lanes.edge_index),
        )
