"""How the engine and the wrappers call an emission at one step.

These functions check the shapes of the results, and keep missing steps away from a `log_prob` that
cannot take them: it is given an observed step of the data as a stand-in, and its result is dropped.
Any made-up value might lie outside the support, and make the gradient NaN.

An emission that reads earlier states has an axis for each. Here these are one axis of "cases".
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from seqppl.data._arrays import Arrays
from seqppl.emissions._reading import Observed, Shared, Source, array_module, data_columns
from seqppl.parameters._overrides import (
    call_with_known,
    is_overridden,
    noting_absent_inputs,
    overrides,
    takes,
)
from seqppl.parameters._paths import values_of
from seqppl.runtime._arguments import counted

DRAWS = 2000  # For an emission that lacks a formula for its mean or its cdf.
_DRAWS_AT_ONCE = 50


class Guarded(NamedTuple):
    """An emission's inputs, and a stand-in: an observed step, and whether the data has any."""

    inputs: PyTree
    stand_in: Shared


def handles_missing(part: Any) -> bool:
    return _holds_of_log_prob(part, "handles_missing")


def takes_many_steps(part: Any) -> bool:
    return _holds_of_log_prob(part, "takes_many_steps")


def _holds_of_log_prob(part: Any, flag: str) -> bool:
    """What a class says of its own `log_prob` does not hold of a subclass's."""
    kind: Any = type(part)
    owner = next(x for x in kind.__mro__ if flag in vars(x))
    return not overrides(kind, owner, ("log_prob",)) and bool(getattr(part, flag))


def encoded_inputs(emission: Any, y: Float[Any, "N D"], data: Source) -> PyTree:
    """What the functions below take as `inputs`, for every row of `y`."""
    inputs = emission.encode(y, data)
    if handles_missing(emission) and not is_overridden(emission, "log_prob"):
        return inputs
    y = whole_steps(emission, y, data, emission.observation_origin())
    xp = array_module((y, inputs))
    seen = ~xp.isnan(y).all(1)

    def first_seen(rows: Any) -> Any:
        return xp.asarray(rows)[seen.argmax()] if len(y) else np.ones(rows.shape[1:], rows.dtype)

    step = Observed.of(y, inputs)._replace(shared=None).mapped(first_seen)
    step = step._replace(values=xp.where(seen.any(), step.values, 1))
    return Guarded(inputs, Shared((step, seen.any())))


def whole_steps(emission: Any, y: Float[Any, "N D"], data: Source, origin: Any = 0) -> Any:
    """`y`, unless a step is partly missing and the emission cannot take that.

    Traced data is refused when the code runs.
    """
    if y.shape[1] == 1 or handles_missing(emission):
        return y
    missing = array_module(y).isnan(y)
    partial = ~missing & missing.any(1)[:, None]
    reason = (
        f"is beside a missing value. {emission.describe()} needs all or none, unless its log_prob "
        "takes NaN and its class says handles_missing = True."
    )
    if isinstance(data, Arrays):
        return eqx.error_if(jnp.asarray(y), partial.any(), f"An observation {reason}")
    for row, d in np.argwhere(partial)[:1]:
        place = data.locate(row, data_columns(emission, data)[d])
        raise ValueError(f"{(y[row] + origin)[d]:.10g} at {place} {reason}")
    return y


def step_log_prob(
    emission: Any, y: Float[Array, "*steps D"], inputs: PyTree
) -> Float[Array, "*steps K"]:
    """The log-density in each state, of one step or of two leading axes. A missing step gets 0."""
    if isinstance(inputs, Guarded):
        missing, (stand_in, any_seen) = jnp.isnan(y).all(-1), inputs.stand_in.value
        shared = Observed.of(y, inputs.inputs).shared
        _require_channels(emission, y.shape[-1], stand_in._replace(shared=shared).inputs)
        emission = jax.tree.map(lambda x: jnp.where(any_seen, x, lax.stop_gradient(x)), emission)
        densities = step_log_prob(emission, *_with_stand_in(missing, y, inputs))
        return jnp.where(missing[..., None], 0, densities)
    if y.ndim > 1 and not takes_many_steps(emission):
        return at_each_step(partial(step_log_prob, emission), y, inputs)
    with noting_absent_inputs(emission, "log_prob", inputs):
        return _checked(emission, "log_prob", emission.log_prob(y, inputs), y.shape[:-1])


def at_each_step(function: Callable[..., Any], y: Float[Array, "M N D"], inputs: PyTree) -> Any:
    """`function(y, inputs)` of one step, along two leading axes of steps."""
    axes: Any = (Observed(0, 0, None),)  # type: ignore[arg-type]
    each = jax.vmap(lambda step: function(step.values, step.inputs), axes)
    return jax.vmap(each, axes)(Observed.of(y, inputs))


def step_statistics(
    emission: Any, y: Float[Array, "*steps D"], weights: Float[Array, "*steps K"], inputs: PyTree
) -> PyTree:
    """`statistics` of one step or, with two leading axes, `total_statistics` of many."""
    method = emission.statistics if y.ndim == 1 else emission.total_statistics
    if emission.num_state_lags():
        method = partial(_with_state_axes, method, _state_shape(emission))
    if not isinstance(inputs, Guarded):
        return method(y, weights, inputs)
    missing, (_, any_seen) = jnp.isnan(y).all(-1), inputs.stand_in.value
    y, inputs = _with_stand_in(missing, y, inputs)
    sums = method(y, jnp.where(missing[..., None], 0, weights), inputs)
    return jax.tree.map(lambda x: jnp.where(any_seen, x, 0), sums)


def step_sample(
    emission: Any, key: PRNGKeyArray, state: Int[Any, ""], inputs: PyTree, given: Array | None
) -> Float[Array, " D"]:
    """A draw from one state. `given` is the step's observation, which may be partly missing."""
    emission = jax.tree.map(jnp.asarray, emission)
    if emission.num_state_lags():
        state = jnp.stack(jnp.unravel_index(state, _state_shape(emission)))
    with noting_absent_inputs(emission, "sample", _own(inputs)):
        draw = jnp.asarray(call_with_known(emission.sample, key, state, _own(inputs), given=given))
    if draw.ndim != 1 or (given is not None and draw.shape != given.shape):
        expected = "(channels,)" if given is None else given.shape
        raise ValueError(
            f"{type(emission).__name__}.sample must return the shape {expected}, one value for "
            f"each channel, got {draw.shape}."
        )
    return draw.astype(float)


def step_mean(emission: Any, inputs: PyTree, given: Float[Array, " D"] | None) -> PyTree:
    """Each state's `expected_value`."""
    mean = call_with_known(emission.expected_value, _own(inputs), given=given)
    if given is not None and is_overridden(emission, "mean") and not emission.circular_channels():
        return _checked(emission, "mean", mean, (), len(given))
    if lags := emission.num_state_lags():
        return jax.tree.map(lambda x: lax.collapse(x, 0, 1 + lags), mean)
    return mean


def step_cdf(
    emission: Any, y: Float[Array, " D"], inputs: PyTree, strict: bool
) -> Float[Array, "K D"]:
    """Each channel's probability of not lying above `y` or, if `strict`, of lying below it."""
    inputs = _own(inputs)
    if strict and not takes(emission.cdf, "strict") and draws_whole_numbers(emission, inputs):
        below = step_cdf(emission, y - 1, inputs, False)
        return jnp.where((y <= 0) & jnp.isnan(below), 0, below)
    cdf = call_with_known(emission.cdf, y, inputs, strict=strict)
    return _checked(emission, "cdf", cdf, (), len(y))


def step_log_tails(emission: Any, y: Float[Array, " D"], inputs: PyTree) -> tuple[Array, Array]:
    """Each channel's log P(Y <= y) and log P(Y > y), both `[K, D]`."""
    lower, upper = emission.log_tails(y, _own(inputs))
    return tuple(_checked(emission, "log_tails", x, (), len(y)) for x in (lower, upper))  # type: ignore[return-value]


def following_inputs(emission: Any, inputs: PyTree, y_before: Array, before: PyTree) -> PyTree:
    """A step's inputs, with the lags that the data lacks taken from the step before."""
    filled = emission.with_lags(_own(inputs), y_before, _own(before))
    return inputs._replace(inputs=filled) if isinstance(inputs, Guarded) else filled


def sum_over_draws(emission: Any, inputs: PyTree, function: Callable[[Array], Array]) -> Array:
    """For each state, the sum of `function` over `DRAWS` draws, which are always the same."""
    shape = _state_shape(emission)

    def block(keys: PRNGKeyArray) -> Array:
        def term(state: Array, key: PRNGKeyArray) -> Array:
            return function(step_sample(emission, key, state, inputs, None)).astype(float)

        each = jax.vmap(jax.vmap(term, (None, 0)), (0, None))
        return each(jnp.arange(math.prod(shape)), keys).sum(1)

    keys = jax.random.split(jax.random.key(0), DRAWS).reshape(-1, _DRAWS_AT_ONCE)
    sums = lax.map(block, keys).sum(0)
    return sums.reshape(*shape, *sums.shape[1:])


def cases_along(emission: Any, path: Int[np.ndarray, " N"], step: np.ndarray) -> np.ndarray:
    """The emission's case at each row of a path of states. `step` counts within each sequence."""
    if not (lags := emission.num_state_lags()):
        return path
    recent = (path[np.arange(len(path)) - np.minimum(step, lag)] for lag in range(1 + lags))
    return np.ravel_multi_index(tuple(recent), _state_shape(emission)).astype(np.int32)


def drawn_shape(emission: Any, inputs: PyTree) -> jax.ShapeDtypeStruct:
    """The shape and the dtype of what `sample` returns, without drawing."""

    def draw(emission: Any, state: Array, inputs: PyTree) -> Array:
        with noting_absent_inputs(emission, "sample", inputs):
            return jnp.asarray(emission.sample(jax.random.key(0), state, inputs))

    lags = emission.num_state_lags()
    return jax.eval_shape(
        draw, emission, np.zeros(1 + lags if lags else (), np.int32), _own(inputs)
    )


def state_count(emission: Any) -> int | None:
    """None if the emission is in no model yet, and has no value with an axis of states."""
    values = values_of(emission)
    sizes = (
        len(values[path])
        for path, own in emission.declarations().items()
        if own.axes[:1] == ("state",) and getattr(values[path], "ndim", 0)
    )
    return emission._state_count or next(sizes, None)


def one_state(emission: Any, state: Int[Any, ""], keep_axis: bool = False) -> Any:
    """Each parameter's value in one state, for an emission whose first axis is always the state."""
    index = (state, None) if keep_axis else state
    return jax.tree.map(lambda x: jnp.asarray(x)[index] if x.ndim else x, emission)


def _state_shape(emission: Any) -> tuple[int, ...]:
    return (state_count(emission) or 1,) * (1 + emission.num_state_lags())


def _with_state_axes(method: Callable, shape: tuple, y: Array, weights: Array, inputs: Any) -> Any:
    return method(y, weights.reshape(*weights.shape[:-1], *shape), inputs)


def _own(inputs: PyTree) -> PyTree:
    return inputs.inputs if isinstance(inputs, Guarded) else inputs


def _with_stand_in(missing: Bool[Array, "*steps"], y: Array, guarded: Guarded) -> tuple:
    def chosen(own: Array, stand_in: Array) -> Array:
        where = missing.reshape(missing.shape + (1,) * stand_in.ndim)
        return jnp.where(where, lax.stop_gradient(stand_in), own)

    own, (stand_in, _) = Observed.of(y, guarded.inputs), guarded.stand_in.value
    filled = jax.tree.map(chosen, own._replace(shared=None), stand_in)._replace(shared=own.shared)
    return filled.values, filled.inputs


def _checked(emission: Any, method: str, result: Any, steps: tuple, *channels: int) -> Array:
    result = jnp.asarray(result)
    states = state_count(emission) or (*result.shape[len(steps) :], 1)[0]
    lags = emission.num_state_lags()
    expected = (*steps, *[states] * (1 + lags), *channels)
    if result.shape != expected:
        each = ("run of states" if lags else "state") + " and channel" * bool(channels)
        raise ValueError(
            f"{type(emission).__name__}.{method} must return the shape {expected}, one value for "
            f"each {each}, got {result.shape}."
        )
    return lax.collapse(result.astype(float), len(steps), len(steps) + 1 + lags)


def _require_channels(emission: Any, channels: int, inputs: PyTree) -> None:
    """A `log_prob` that was written for fewer channels could ignore the others without a sign."""
    try:
        shape = drawn_shape(emission, inputs).shape
    except NotImplementedError:
        return
    if shape != (channels,):
        raise ValueError(
            f"{type(emission).__name__}.sample must return the shape {(channels,)}, as the data "
            f"has {counted(channels, 'channel')}, got {shape}."
        )


def draws_whole_numbers(emission: Any, inputs: PyTree) -> bool:
    """Whether the emission says that it is discrete, or a user's `sample` gives integers."""
    if emission.is_discrete() or not is_overridden(emission, "sample", "distribution", "cdf"):
        return emission.is_discrete()
    return drawn_shape(emission, inputs).dtype.kind in "biu"
