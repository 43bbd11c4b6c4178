"""EM's E-step, and its M-step for the parameters that have a closed form."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax.tree_util import register_static
from jaxtyping import Array, Bool, Float, PyTree

from seqppl.chain import _edges
from seqppl.chain._numerics import sum_steps
from seqppl.chain._smoothing import expectations, rescaled_expectations
from seqppl.models._batch import Batch
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._space import Space, join, separate
from seqppl.runtime._compiled import compiled

Counts = dict[str, Array]
"""The expected count of each entry of the "start", "edge", "stop" and "node" potentials."""


@register_static
@dataclass(frozen=True)
class Plan:
    """`numerical` has the paths with no closed form, and `potentials` those that they enter.

    With `recount`, the counts are by step and the data is in parts, so each use makes them anew.
    With `rescaled_only` the E-step has no fallback to log space, and gives NaN where it needs one.
    """

    numerical: tuple[str, ...]
    potentials: tuple[str, ...]
    recount: bool
    rescaled_only: bool

    def needed(self, counts: Counts) -> Counts:
        return {kind: n for kind, n in counts.items() if kind in self.potentials}


class Sums(NamedTuple):
    """What an E-step finds. `occupancy` is the expected number of steps in each state."""

    occupancy: Float[Array, " K"]
    statistics: PyTree
    counts: Counts


def e_step(plan: Plan, model: Model, batch: Batch) -> tuple[Float[Array, "T B"], Sums]:
    """The terms of the log-likelihood, and those of the sums that the plan's M-step takes."""
    log_scales, sums = expected_sums(plan.rescaled_only, model, batch)
    return log_scales, sums._replace(counts={} if plan.recount else plan.needed(sums.counts))


@partial(compiled, static_argnums=0)
def expected_sums(
    rescaled_only: bool, model: Model, batch: Batch
) -> tuple[Float[Array, "T B"], Sums]:
    """Forward-backward, and every sum that an M-step may take. XLA drops those left unused."""
    chain = model.potentials(batch)
    smooth = rescaled_expectations if rescaled_only else expectations
    expected = smooth(chain.lanes()._replace(weights=batch.weights))

    def at(steps: Bool[Array, "T B"], potential: Array) -> Array:
        by_step = jnp.where(steps[:, None], expected.node, 0)
        return sum_steps(by_step) if potential.ndim == 1 else by_step

    start, edge = at(batch.steps.first, chain.start), expected.edge
    by_state = chain.sum_substates(expected.node)
    alike = chain.histories is None  # A state's substates emit alike.
    counts = {"start": start, "edge": edge, "node": by_state if alike else expected.node}
    if chain.stop is not None:
        counts["stop"] = at(batch.steps.last, chain.stop)
    if start.ndim == 1 and _edges.is_shared(chain.edge):  # Then it takes no pass over the steps.
        arrivals = _edges.sum_over_sources(_edges.with_values(chain.edge, edge), unroll=False)
        occupancy = chain.sum_substates(start + arrivals, 0)
    else:
        occupancy = sum_steps(by_state)
    return expected.log_scale, Sums(occupancy, model.statistics(batch, expected), counts)


@compiled
def closed_forms(model: Model, statistics: PyTree, current: Model) -> Values:
    """Jitted, so that it is traced once for all the parameters."""
    return model.m_step(statistics, current)


def m_step(plan: Plan, space: Space, model: Model, statistics: PyTree) -> Model:
    """Each parameter that has a closed form takes, in turn, its best value given the others."""
    current = model
    for paths, block in space.items():
        if paths[0] not in plan.numerical:
            estimate = join(paths, closed_forms(model, statistics, current))
            value = block.update(estimate, join(paths, values_of(current)))
            current = with_values(current, separate(paths, value))
    return current
