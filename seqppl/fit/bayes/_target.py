"""The posterior density that NUTS and SVI work on."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqppl.fit._lbfgs import Vector
from seqppl.fit.bayes._pooling import Pool
from seqppl.fit.results._entries import GROUP
from seqppl.fit.task._problem import Problem
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import under, values_of, with_values
from seqppl.posterior._groups import ByGroup, by_lane
from seqppl.runtime._compiled import compiled

MOST_DENSE = 100  # Beyond this many coordinates, their correlations are too many to learn.


class Target(NamedTuple):
    """The coordinates are those of the problem, and then of the pool. `groups` is by lane.

    `at_start` marks the coordinates that only the first step of a sequence informs. The problem's
    batch stands for `factor` times as much data.
    """

    problem: Problem
    at_start: Bool[Array | np.ndarray, " n"]
    pool: Pool | None = None
    groups: Int[Array | np.ndarray, " B"] | None = None
    factor: Float[Array, ""] | float = 1.0

    @property
    def size(self) -> int:
        return self.problem.space.size + (self.pool.space.size if self.pool else 0)

    def start(self) -> Vector:
        u = self.problem.start()
        if self.pool is None:
            return u
        space = self.pool.space
        return jnp.append(u, space.unconstrain(space.start()))

    def variances(self) -> Float[np.ndarray, " n"]:
        """A guess at the posterior's, times the number of observations. On the host."""
        steps = self.problem.batch.steps
        sequences = (np.asarray(steps.first) & np.asarray(steps.real)).sum()
        return np.where(self.at_start, float(self.problem.size) / sequences, 1)

    def values(self, u: Vector) -> Values:
        size = self.problem.space.size
        values = values_of(self.problem.at(u[:size]))
        if self.pool is None:
            return values
        return values | self.pool.reported(values, self.pool.space.constrain(u[size:]))

    def log_density(self, u: Vector, lanes: Int[Array, " b"] | None = None) -> Float[Array, ""]:
        """With `lanes`, an unbiased estimate from those alone."""
        problem, groups, scale = self.problem, self.groups, self.factor
        batch, size = problem.batch, problem.space.size
        if lanes is not None:
            batch, scale = batch.lanes(lanes), scale * batch.steps.real.shape[1] / len(lanes)
        prior, model = problem.space.log_density(u[:size]), problem.at(u[:size])
        prior += problem.joint_log_prior(model, hierarchical=True)
        if self.pool is None or groups is None:
            return prior + scale * model.batch_log_prob(batch)
        own = {path: ByGroup(x) for path, x in under(GROUP[:-1], self.values(u)).items()}
        terms = by_lane(
            lambda model, batch, _: model.batch_log_prob(batch),
            with_values(model, own),
            batch,
            jnp.asarray(groups if lanes is None else groups[lanes]),
        )
        return prior + self.pool.space.log_density(u[size:]) + scale * terms.sum()


start_of = compiled(Target.start)
