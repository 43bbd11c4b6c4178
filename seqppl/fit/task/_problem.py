"""`Problem`: one start of a fit, in the form that compiled code takes."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from seqppl.models._batch import Batch
from seqppl.models._model import Model
from seqppl.parameters._joint import joint_log_prior
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._roughness import Roughness, rough_log_prior
from seqppl.parameters._space import Space
from seqppl.runtime._compiled import compiled


class Problem(NamedTuple):
    """`space` maps the free parameters to one vector, and `size` counts the observations.

    `criterion(model, batch)`, if there is one, takes the place of the negative log-likelihood.
    `roughness` has the penalties of any smooths and random effects.
    """

    model: Model
    space: Space
    batch: Batch
    size: Float[Array, ""]
    criterion: Partial | None = None
    roughness: Roughness | None = None

    def at(self, u: Float[Array, " n"]) -> Model:
        return with_values(self.model, self.space.constrain(u))

    def start(self) -> Float[Array, " n"]:
        return self.space.unconstrain(values_of(self.model))

    def log_prior(self, model: Model) -> Float[Array, ""]:
        return self.space.log_prior(values_of(model)) + self.joint_log_prior(model)

    def joint_log_prior(self, model: Model, hierarchical: bool = False) -> Float[Array, ""]:
        """The priors that no one block of the space holds. A sampler's are `hierarchical`."""
        rough = rough_log_prior(self.roughness, values_of(model), hierarchical)
        return joint_log_prior(model) + rough

    def misfit(self, model: Model, batch: Batch) -> Float[Array, ""]:
        if self.criterion is None:
            return -model.batch_log_prob(batch)
        return self.criterion(model, batch)


def perturbed(problem: Problem, noise: Float[np.ndarray, " n"]) -> Model:
    """The start with `noise` added to its unconstrained coordinates, on the host."""
    return jax.device_get(_perturbed(problem._replace(batch=None), noise))  # type: ignore[arg-type]


@compiled
def _perturbed(problem: Problem, noise: Float[Array, " n"]) -> Model:
    return problem.at(problem.start() + noise)


@partial(compiled, brief_below=2**12)
def node_potentials(model: Model, batch: Batch) -> Float[Array, "T K B"]:
    """Those of each state's first substate."""
    chain = model.potentials(batch)
    return chain.node[:, :: chain.substates]


model_at, start_of = (compiled(x, brief_below=2**12) for x in (Problem.at, Problem.start))
