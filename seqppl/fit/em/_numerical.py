"""EM's M-step for the parameters that have no closed form: a few steps of L-BFGS."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float

from seqppl.chain import _edges
from seqppl.fit._lbfgs import MAX_STEP, Curvature, Search, Vector, advance
from seqppl.fit._loop import while_loop
from seqppl.fit.em._steps import Counts, Plan, expected_sums
from seqppl.fit.task._data_parts import Data
from seqppl.fit.task._problem import Problem
from seqppl.models._batch import Batch
from seqppl.models._model import Model
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._precision import as_working_dtype
from seqppl.parameters._space import Space
from seqppl.runtime._compiled import compiled

_MAX_EVALUATIONS = 12
# L-BFGS stops when it predicts under this share of its gain so far. An E-step is then worth more.
_NEGLIGIBLE = 0.02


class Q(NamedTuple):
    """The expected complete-data log-likelihood, as a function of the plan's numerical parameters.

    `model` took the E-step, which gave the `counts`. `current` has the other parameters' values.
    """

    plan: Plan
    problem: Problem
    model: Model
    current: Model
    counts: Counts

    def ascended(self, data: Data, curvature: Curvature, wanted: Array) -> tuple[Model, Curvature]:
        """Q changes little from one iteration of EM to the next, so its curvature is kept."""

        def attempt(carry: tuple) -> tuple:
            of_batch = Partial(Q._recounted, self, carry[0].trial)
            recounted = data.total(of_batch, lambda: self.model) if self.plan.recount else (0, 0)
            return self._after_trial(*carry[:3], recounted)

        start = Search.starting_at(self._start(), curvature), as_working_dtype(0), np.int32(0)
        search, *_ = while_loop(lambda carry: carry[3], attempt, (*start, wanted))
        return self._at(search.u), search.curvature

    def _space(self) -> Space:
        return self.problem.space.only(self.plan.numerical)

    @compiled
    def _start(self) -> Vector:
        return self._space().unconstrain(values_of(self.current))

    @compiled
    def _at(self, u: Vector) -> Model:
        return with_values(self.current, self._space().constrain(u))

    def _loss(self, model: Model, counts: Counts, batch: Batch) -> Float[Array, ""]:
        """-Q per observation, as far as `counts` has its terms."""
        chain = model.potentials(batch)
        node = chain.node
        if chain.histories is None:
            # Substates emit alike. XLA cancels a mean against their repetition, and not a slice.
            node = chain.sum_substates(node) / chain.substates
        scores = chain._asdict() | {"node": node, "edge": _edges.values_of(chain.edge)}
        terms = ((n * jnp.where(n > 0, scores[kind], 0)).sum() for kind, n in counts.items())
        return -sum(terms) / self.problem.size

    def _recounted(self, u: Vector, batch: Batch) -> tuple[Float[Array, ""], Vector]:
        """The loss on one part of the data, and its gradient."""
        _, sums = expected_sums(self.plan.rescaled_only, self.model, batch)
        counts = self.plan.needed(sums.counts)
        return jax.value_and_grad(lambda u: self._loss(self._at(u), counts, batch))(u)

    @compiled
    def _after_trial(
        self, old: Search, gained: Array, evaluations: Array, recounted: tuple
    ) -> tuple[Search, Array, Array, Bool[Array, ""]]:
        """The search, its gain and evaluations so far, and whether it goes on."""

        def loss(u: Vector) -> Float[Array, ""]:
            model = self._at(u)
            own = self._loss(model, self.counts, self.problem.batch) if self.counts else 0
            prior = self._space().log_prior(values_of(model)) + self.problem.joint_log_prior(model)
            return own - prior / self.problem.size

        value, grad = jax.value_and_grad(loss)(old.trial)
        search, gain = advance(old, value + recounted[0], grad + recounted[1], MAX_STEP)
        negligible = jnp.maximum(_NEGLIGIBLE * (gained + gain), jnp.finfo(gain.dtype).eps ** 2)
        goes_on = (search.predicted_gain > negligible) & (evaluations + 1 < _MAX_EVALUATIONS)
        return search, gained + gain, evaluations + 1, goes_on & jnp.isfinite(search.value)
