"""The posterior of steps that do not depend on each other, as a classifier gives them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from seqppl.chain._lanes import Potentials
from seqppl.data._sequences import Sequences
from seqppl.models._batch import Batch, clamped, labelled, require_room
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._posterior import Posterior


class Independent(NamedTuple):
    """A chain with nothing on its edges. The batch's inputs are each step's log-probabilities."""

    def potentials(self, batch: Batch) -> Potentials:
        require_room(batch.steps, batch.inputs.shape[1])
        zero = jnp.zeros_like(batch.inputs[0, :, 0])
        free = Potentials(zero, batch.inputs, jnp.outer(zero, zero), None, batch.steps)
        return clamped(free, batch.labels)


def independent(
    data: Sequences,
    log_probs: Float[np.ndarray, "N K"],
    states: tuple,
    clamp: bool = False,
    approximate: bool = False,
) -> Posterior:
    batch = Batch(None, None, data.layout.steps, inputs=data.layout.pack(log_probs, 0))
    batch = labelled(batch, states, data) if clamp else batch
    chains = PackedChains(Independent(), batch, (), data, len(states))
    return Posterior(chains, states, approximate=approximate)
