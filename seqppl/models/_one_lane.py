"""The log-likelihood of a batch of one lane, arranged for a CPU. It changes no result.

The emission is fastest with time as the last axis, along which it vectorises. The recursion is
fastest one step after another, which on a single thread beats blocks of time.
"""

from typing import Any

import jax
from jaxtyping import Array, Float

from seqppl.chain._lanes import Lanes
from seqppl.chain._smoothing import log_normalizer
from seqppl.emissions._lanes import log_densities
from seqppl.models._batch import Batch
from seqppl.runtime._devices import on_cpu, time_scan


def suits(model: Any, batch: Batch) -> bool:
    narrow = batch.steps.real.shape[1] == 1
    return narrow and not model.conditional and on_cpu() and time_scan.value == "auto"


def log_prob(model: Any, batch: Batch) -> Float[Array, ""]:
    emission = model.node_emission()
    if emission is None or batch.observed is None or model.has_exact_times:
        chain = model.potentials(batch)
    else:
        chain = model.potentials(batch._replace(observed=None))
        node = log_densities(emission, batch.observed.mapped(_time_for_lanes))
        chain = chain._replace(node=chain.node + chain.repeat_by_case(_time_for_lanes(node)))
    return _sequential_log_normalizer(chain.lanes()._replace(weights=batch.weights))


def _time_for_lanes(x: Array) -> Array:
    return x.swapaxes(0, -1)


@jax.custom_jvp
def _sequential_log_normalizer(lanes: Lanes) -> Float[Array, ""]:
    with time_scan("sequential"):
        return log_normalizer(lanes)


@_sequential_log_normalizer.defjvp
def _(primals: tuple[Lanes], tangents: tuple[Lanes]) -> tuple[Array, Array]:
    """JAX traces a derivative later than its function, when the choice of scan has lapsed."""
    with time_scan("sequential"):
        return jax.jvp(log_normalizer, primals, tangents)
