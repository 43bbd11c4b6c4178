"""The engine: an emission's methods for one step, mapped over the steps of every lane."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from seqppl.chain._numerics import sum_steps
from seqppl.data._packing import round_up
from seqppl.emissions._channels import SMALL
from seqppl.emissions._reading import Observed, across
from seqppl.emissions._steps import (
    following_inputs,
    step_cdf,
    step_log_prob,
    step_mean,
    step_sample,
    step_statistics,
)
from seqppl.runtime._compiled import compiled
from seqppl.runtime._devices import on_cpu

_BLOCK = 64  # Steps added at once, so that narrow lanes still fill a vector.


def log_densities(emission: Any, observed: Observed) -> Float[Array, "T K B"]:
    """The log-density of each step in each state. A step that is missing gets 0."""
    steps = observed.mapped(_lanes_second)
    return _lanes_last(step_log_prob(emission, steps.values, steps.inputs))


def summed_statistics(emission: Any, observed: Observed, weights: Float[Array, "T K B"]) -> PyTree:
    """What the emission's M-step needs, added up over the steps."""
    steps = observed.mapped(_lanes_second)
    return step_statistics(emission, steps.values, _lanes_second(weights), steps.inputs)


def sum_over_steps(
    function: Callable[..., PyTree], y: Float[Array, "M N D"], weights: Array, inputs: PyTree
) -> PyTree:
    """The sum of `function(y, weights, inputs)` over two leading axes of steps.

    On a CPU, large data is added a block of steps at a time, so that no term is stored for all.
    """
    observed, weights = Observed.of(y, inputs).mapped(_lanes_last), _lanes_last(weights)

    def terms(block: Observed, weights: Array) -> PyTree:
        block = block._replace(shared=observed.shared)
        return across(lambda step, own: function(step.values, own, step.inputs), block, weights)

    def add(sums: PyTree, block: tuple) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, sums, terms(*block)), None

    length, states, width = len(weights), math.prod(weights.shape[1:-1]), weights.shape[-1]
    if not on_cpu() or y.size * states <= SMALL:
        return jax.tree.map(sum_steps, terms(observed, weights))
    size = math.gcd(length, round_up(max(_BLOCK // width, 1)))
    steps = observed._replace(shared=None), weights
    blocks = jax.tree.map(lambda x: x.reshape(length // size, size, *x.shape[1:]), steps)
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), blocks)
    zero = jax.tree.map(lambda x: jnp.zeros(x.shape, weights.dtype), jax.eval_shape(terms, *one))
    return jax.tree.map(sum_steps, lax.scan(add, zero, blocks)[0])


def state_means(emission: Any, step: Observed) -> PyTree:
    """The expectation of one step in each state, with the states as the first axis."""
    return step_mean(emission, step.inputs, step.values)


def state_cdfs(emission: Any, step: Observed) -> Float[Array, "K 2 D"]:
    """In each state, each channel's probability of lying below its value, and of not above."""
    return jnp.stack([step_cdf(emission, step.values, step.inputs, x) for x in (True, False)], 1)


def completed(
    emission: Any,
    observed: Observed,
    first: Bool[Array, "T B"],
    fill: Callable[..., tuple[Float[Array, " D"], PyTree]],
    *more: Any,
) -> PyTree:
    """Run `fill` on every step. It gives values for later steps to use as lags, and a result."""
    if not emission.num_lags():
        return across(lambda *step: fill(*step)[1], observed, *more)

    def advance(before: Observed, now: tuple) -> tuple[Observed, PyTree]:
        own, is_first, *rest = now
        inputs, earlier = (x._replace(shared=observed.shared).inputs for x in (own, before))
        later = Observed.of(own.values, following_inputs(emission, inputs, before.values, earlier))
        by_step = jax.tree.map(lambda a, b: jnp.where(is_first, a, b), own.by_step, later.by_step)
        values, result = fill(Observed(own.values, by_step, observed.shared), *rest)
        return Observed(jnp.where(jnp.isnan(own.values), values, own.values), by_step), result

    def lane(steps: Observed, *rest: Any) -> PyTree:
        return lax.scan(advance, steps.mapped(lambda x: x[0]), (steps, *rest))[1]

    return jax.vmap(lane, -1, -1)(observed._replace(shared=None), first, *more)


@compiled
def emitted(
    emission: Any,
    observed: Observed,
    first: Bool[Array, "T B"],
    path: Int[Array, "T B"],
    key: PRNGKeyArray,
) -> Float[Array, "T D B"]:
    """A draw at each step from its case on `path`, given the channels that are observed."""

    def fill(step: Observed, state: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        values = step_sample(emission, key, state, step.inputs, step.values)
        return values, values

    return completed(emission, observed, first, fill, path, jax.random.split(key, path.shape))


def require_finite(rows: np.ndarray, emission: Any = None) -> np.ndarray:
    """Only the silent states of an `emission` may give NaN."""
    if not (
        np.isfinite(rows) | (np.isnan(rows) & bool(emission and emission.silent_states()))
    ).all():
        raise ValueError(
            "The model predicts values that are not finite. An autoregression may be explosive, a "
            "family may have no mean, or a Multinomial may need its trials."
        )
    return rows


# XLA cancels these two against each other, so neither copies the data.


def _lanes_second(x: Array) -> Array:
    return jnp.moveaxis(x, -1, 1)


def _lanes_last(x: Array) -> Array:
    return jnp.moveaxis(x, 1, -1)
