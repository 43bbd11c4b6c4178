"""The predictive distribution of some steps, as a mixture that can be evaluated at any point.

A component is a draw of the parameters and a case of the emission, which as a rule is a state.
Where a step depends on observations that are still to come, it is a sampled history of those too.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from jaxtyping import Array, Float, Int, PyTree

from seqppl.data._packing import round_up
from seqppl.emissions._reading import Observed
from seqppl.emissions._steps import following_inputs, state_count, step_log_prob, step_log_tails
from seqppl.emissions.wrappers._hamilton import Hamilton
from seqppl.posterior._groups import ByGroup
from seqppl.runtime._compiled import compiled

_TERMS = 2**15  # So many components times points are evaluated in one call.
_FEWEST_ROWS, _FEWEST_POINTS = 32, 256  # Less is padded, so that small requests share a program.


class Components(NamedTuple):
    """For N steps and C draws: the J cases or, with `cases` and `before`, J sampled histories.

    `before` has the values and the inputs of the step before, `[N, C, J, ...]`. `groups` has each
    step's group, if some parameters are `ByGroup`.
    """

    log_weights: Float[Any, "N C J"]
    groups: Int[Any, " N"] | None = None
    cases: Int[Any, "N C J"] | None = None
    before: Observed | None = None


class Mixture:
    """Each leaf of `emission` has a first axis of draws, and `steps` has each step's inputs.

    Points are measured from the emission's origin.
    """

    def __init__(self, emission: Any, components: Components, steps: Observed) -> None:
        self._emission, self._components = jax.device_put(emission), _padded(components)
        self._steps = _padded_steps(steps)
        rows, draws, width = self._components.log_weights.shape
        most = round_up(max(_TERMS // (draws * width * steps.values.shape[1]), 8))
        self._points = min(most, max(8 * rows, _FEWEST_POINTS))

    def log_tails(
        self, rows: Int[np.ndarray, " Q"], points: Float[np.ndarray, "Q D"]
    ) -> Float[np.ndarray, "Q 2 D"]:
        """At one point for each of `rows`, each channel's log P(Y <= y) and log P(Y > y)."""
        return self._in_chunks(False, self._steps, rows, points)

    def log_density(self, steps: Observed, rows: Int[np.ndarray, " Q"]) -> Float[np.ndarray, " Q"]:
        """Of the values in `steps`, whose inputs may depend on them."""
        return self._in_chunks(True, _padded_steps(steps), rows, np.asarray(steps.values)[rows])

    def _in_chunks(
        self, density: bool, steps: Observed, rows: np.ndarray, points: np.ndarray
    ) -> np.ndarray:
        count, size = len(rows), self._points
        index = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
        rows, points = rows.astype(np.int32), points.astype(self._components.log_weights.dtype)
        parts = [
            _evaluated(density, self._emission, self._components, steps, rows[i], points[i])
            for i in index
        ]
        return np.concatenate(parts, dtype=float)[:count]


def _padded(by_row: PyTree) -> PyTree:
    def pad(x: np.ndarray) -> np.ndarray:
        return x[np.minimum(np.arange(round_up(max(len(x), _FEWEST_ROWS))), len(x) - 1)]

    return jax.device_put(jax.tree.map(pad, by_row))


def _padded_steps(steps: Observed) -> Observed:
    return _padded(steps._replace(shared=None))._replace(shared=steps.shared)


@partial(compiled, static_argnums=0)
def _evaluated(
    density: bool,
    emission: Any,
    components: Components,
    steps: Observed,
    rows: Int[Array, " Q"],
    points: Float[Array, "Q D"],
) -> Array:
    def by_case(own: Any, y: Array, inputs: PyTree) -> Float[Array, "J *shape"]:
        if density:
            return step_log_prob(own, y, inputs)
        return jnp.stack(step_log_tails(own, y, inputs), 1)

    def at_point(row: Array, y: Array) -> Array:
        log_weights, group, cases, before = jax.tree.map(lambda x: x[row], components)
        inputs = steps.mapped(lambda x: x[row]).inputs

        def in_history(own: Any, case: Array, before: Observed) -> Array:
            earlier = before._replace(shared=steps.shared).inputs
            filled = following_inputs(own, inputs, before.values, earlier)
            if type(own) is not Hamilton:
                return by_case(own, y, filled)[case]
            # Its cases are many, and all but one would be thrown away.
            run = jnp.stack(jnp.unravel_index(case, (state_count(own),) * (1 + own.order)))
            lags = getattr(filled, "inputs", filled)
            terms = by_case(own.family_along(run, lags), y, None)[0]
            return jnp.where(jnp.isnan(lags).any(), jnp.nan, terms)

        def in_draw(own: Any, cases: Any, before: Any, _: Array) -> Array:
            own = jax.tree.map(lambda x: x.values[group] if _varies(x) else x, own, is_leaf=_varies)
            if cases is None:
                return by_case(own, y, inputs)
            return jax.vmap(partial(in_history, own))(cases, before)

        terms = jax.vmap(in_draw)(emission, cases, before, log_weights)
        log_weights = jnp.expand_dims(log_weights, range(2, terms.ndim))
        return logsumexp(jnp.where(log_weights == -jnp.inf, -jnp.inf, log_weights + terms), (0, 1))

    return jax.vmap(at_point)(rows, points)


def _varies(leaf: Any) -> bool:
    return isinstance(leaf, ByGroup)
