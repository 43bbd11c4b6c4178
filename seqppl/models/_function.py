"""A model as a JAX function: `chain` and `log_prob`, on concrete or traced arguments.

Concrete data becomes `Sequences`, and so gets every check and origin. Traced data becomes `Arrays`.
Either way one compiled call does the rest.
"""

from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from inspect import unwrap
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from seqppl.chain._chain import Chain
from seqppl.chain._edges import is_shared, mapped
from seqppl.chain._lanes import Steps
from seqppl.data._arrays import Arrays
from seqppl.data._chunks import Chunks
from seqppl.data._elapsed import signed_elapsed
from seqppl.data._entries import length_of
from seqppl.data._sequences import Sequences
from seqppl.data._values import is_frame, to_array, to_pandas
from seqppl.models import _one_lane
from seqppl.models._batch import Batch, Labels
from seqppl.models._needed_inputs import with_stand_ins
from seqppl.models._rows import (
    bound_columns,
    by_position,
    holds_codes,
    inputs_as_given,
    observation_origin,
    outcomes,
    require_resolvable,
)
from seqppl.models._starting import require_values
from seqppl.parameters._origins import require_resolved_without_origins
from seqppl.parameters._overrides import is_ours
from seqppl.parameters._precision import compiled_form, is_traced
from seqppl.runtime._arguments import whole_number
from seqppl.runtime._compiled import compiled

_IMPOSSIBLE = 2**30  # No state has this code, so as a label it rules them all out.


class Traced(NamedTuple):
    """A sequence that compiled code must pack itself. `model` still has its names."""

    model: Any
    observations: Any
    inputs: Any
    elapsed: Any = None


def chain(model: Any, observations: Any, inputs: Any, length: Any, times: Any) -> Chain:
    size = num_steps(observations, inputs, length, times)
    return _chain(*_prepared(model, observations, inputs, length, times), length, size)


def log_prob(
    model: Any, observations: Any, inputs: Any, labels: Any, length: Any, times: Any
) -> Array:
    if isinstance(observations, Sequences | Chunks):
        if any(x is not None for x in (inputs, labels, length, times)):
            raise TypeError("Sequences carry their own inputs, labels, lengths and times.")
        data = model.as_sequences(observations)
        _require_labels(model, data._labels)
        return _log_prob(*_packed(model, data, True), None, None)
    size = num_steps(observations, inputs, length, times)
    _require_labels(model, labels)
    codes = (
        None if labels is None else _checked_labels(labels, len(model.state_names), size, length)
    )
    return _log_prob(*_prepared(model, observations, inputs, length, times), length, codes)


def inherited_chain(model: Any, observations: Any, inputs: Any, length: Any, times: Any) -> Chain:
    """What `super().chain` gives a subclass of one of the package's models, such as `HMM`."""
    parent: Any = next(filter(is_ours, type(model).__mro__))
    if model._fitted_columns is not None:
        raise TypeError(f"{type(model).__name__} has no base class with a chain to build on.")
    if model.reads_time or times is not None:
        raise TypeError("A chain of your own is not given the times. Subclass Continuous instead.")
    batch = unwrap(parent.batch_of_arrays)(model, _arrays(observations, inputs, length))
    size = num_steps(observations, inputs, length)
    return _as_chain(unwrap(parent.potentials)(model, batch), length, size)


@partial(compiled, static_argnums=3)
def _chain(model: Any, source: Batch | Traced, length: Any, size: int) -> Chain:
    return _as_chain(model.potentials(_first_lane(source, length)), length, size)


@compiled
def _log_prob(model: Any, source: Batch | Traced, length: Any, labels: Any) -> Float[Array, ""]:
    batch = source
    if isinstance(batch, Traced) or labels is not None:
        batch = _first_lane(source, length)
    if labels is not None:
        batch = batch._replace(labels=_in_lane(labels, batch))
    if batch.weights is not None:  # A sequence of weight 0 is padding, even if it is impossible.
        (first, last, real, _), idle = batch.steps, batch.weights == 0
        batch = batch._replace(steps=Steps(first | idle, last | idle, real & ~idle))
    if _one_lane.suits(model, batch):
        return _one_lane.log_prob(model, batch)
    return model.batch_log_prob(batch)


def _in_lane(labels: Array, batch: Batch) -> Labels:
    """Codes `[T]` or a mask `[T, K]`. The batch's own labels mark the steps that are impossible."""
    real = batch.steps.real
    if labels.ndim == 2:
        mask = _resized(labels, len(real))[..., None] | ~real[:, None]
        return mask if batch.labels is None else mask & (batch.labels[:, None] < 0)
    labels = _resized(jnp.where(labels < -1, _IMPOSSIBLE, labels), len(real))
    labels = jnp.where(real, labels[:, None], -1)
    return labels if batch.labels is None else labels.clip(batch.labels)


def _first_lane(source: Batch | Traced, length: Any) -> Batch:
    if isinstance(source, Batch):
        return source.lanes(slice(1))
    model, arrays = source.model, _arrays(source.observations, source.inputs, length)
    if source.elapsed is not None:
        arrays = arrays._replace(elapsed=_resized(source.elapsed, arrays.size))
    if model.conditional:
        return model.batch_of_arrays(arrays)
    infinite = jnp.isinf(arrays.observations) & ~bound_columns(model, arrays)  # type: ignore[arg-type]
    arrays = arrays._replace(observations=jnp.where(infinite, jnp.nan, arrays.observations))  # type: ignore[arg-type]
    labels = jnp.where(infinite.any(1, keepdims=True), _IMPOSSIBLE, -1)
    return model.batch_of_arrays(with_stand_ins(model, arrays))._replace(labels=labels)


def _as_chain(lane: Any, length: Any, size: int) -> Chain:
    edge = lane.edge if is_shared(lane.edge) else mapped(lambda x: _resized(x, size), lane.edge)
    return Chain.from_potentials(lane._replace(node=_resized(lane.node, size), edge=edge), length)


def _resized(steps: Array, size: int) -> Array:
    return jnp.pad(steps[:size], [(0, max(size - len(steps), 0))] + [(0, 0)] * (steps.ndim - 1))


def _arrays(observations: Any, inputs: Any, length: Any) -> Arrays:
    """An empty sequence gets one step of padding."""
    arrays = Arrays(observations, inputs, length)
    if not arrays.size:
        rows = jax.tree.map(lambda x: jnp.zeros((1, *x.shape[1:]), x.dtype), arrays[:2])
        arrays = Arrays(rows[0], rows[1], jnp.array(0))
    if arrays.observations is None:
        return arrays
    y = jnp.asarray(arrays.observations, float).reshape(arrays.size, -1)
    padded = y if arrays.length is None else jnp.where(arrays.real[:, None], y, jnp.nan)
    return arrays._replace(observations=padded)


def _prepared(
    model: Any, observations: Any, inputs: Any, length: Any, times: Any
) -> tuple[Any, Batch | Traced]:
    if times is not None and not model.reads_time:
        raise ValueError("This model is in discrete time, so it would ignore times.")
    traced = is_traced((observations, inputs, length, times))
    if not traced and not holds_codes(model, observations):
        if isinstance(inputs, Mapping):
            inputs = pd.DataFrame({name: _first(x, None) for name, x in inputs.items()})
        given = (None if x is None else [_first(x, length)] for x in (observations, inputs, times))
        return _packed(model, model.as_sequences(_in_order(*given)), False)
    require_values(model)
    if observations is None and not model.conditional:
        raise ValueError("This model needs observations. A missing one is NaN.")
    if is_frame(observations):
        observations = by_position(model, _in_order([observations], None))
    if is_frame(inputs):
        inputs = inputs_as_given(_in_order(None, [inputs]), missing=True)
    if isinstance(inputs, Mapping):
        kind = OrderedDict if isinstance(inputs, OrderedDict) else dict
        inputs = kind((name, _numbers(name, x)) for name, x in inputs.items())
    else:
        inputs = _numbers("inputs", inputs)
    require_resolved_without_origins(model, "in traced data")  # By the origins of its fit,
    model = model.with_origins(None)
    require_resolved_without_origins(model, "in traced data")  # and by those of its values.
    elapsed = None if times is None else _elapsed(times, length, model.time_unit)
    observations = _numbers("observations", observations)
    return compiled_form(model), Traced(model, observations, inputs, elapsed)


def _elapsed(times: Any, length: Any, unit: Any) -> Float[Any, " T"]:
    """Traced times cannot be refused, so if they are out of order the result is NaN."""
    if not is_traced((times, length)):
        return Sequences(times=[_first(times, length)]).elapsed(unit)
    if is_traced(times):
        times = jnp.asarray(times)
        gaps = jnp.diff(times, prepend=times[:1]).astype(float)
    else:  # Any of the steps may be padding.
        gaps = jnp.asarray(signed_elapsed(times, unit), float)
    return jnp.where(gaps < 0, jnp.nan, gaps)


def _in_order(observations: Any, inputs: Any, times: Any = None) -> Sequences:
    """Labels, `length` and a chain's steps go by position, so no dates may move the rows."""
    if (data := Sequences(observations, inputs, times=times))._listed is not None:
        raise ValueError("The rows' dates are not in order. Sort them, or give Sequences.")
    return data


def _packed(model: Any, data: Sequences, clamp: bool) -> tuple[Any, Batch]:
    require_values(model)
    model = model.with_origins(data)
    batch = model.batches(data, clamp)[0]
    if is_traced(model) and not model.writes_chain:
        _require_near_origins(model, data)
    return compiled_form(model), batch


def _require_near_origins(model: Any, data: Sequences) -> None:
    """Traced values are rounded already, so no origin can give their digits back."""
    traced = is_traced(emission := model.node_emission())
    origin, designs = (0, emission.input_designs()) if traced else (observation_origin(model), [])

    def check() -> None:
        reason = "traced parameters cannot be measured from an origin"
        if model.conditional:
            require_resolvable(data._features().names, data._features().numbers, reason)
        else:
            require_resolvable(data.channel_names(), outcomes(model, data) - origin, reason)
        for design in designs:
            require_resolvable(design.resolved(data).names, design.matrix(data), reason)

    data.cached(("resolved", model.conditional, *designs), check, np.ravel(origin).tolist())


def _first(steps: Any, count: Any) -> Any:
    """The first `count` steps, or all, on the host: under `jit`, a slice would be traced."""
    steps = np.asarray(steps) if isinstance(steps, jax.Array) else steps
    if count is None:
        return steps
    return to_pandas(steps).iloc[: int(count)] if is_frame(steps) else steps[: int(count)]


def _numbers(name: Any, steps: Any) -> Any:
    """An argument as an array, where another argument is traced."""
    if steps is None or is_traced(steps):
        return steps if steps is None else jnp.asarray(steps)
    array = to_array(steps)
    if array.dtype == object:
        raise TypeError(f"Beside traced data, {name} must hold numbers. Give symbols as codes.")
    if array.size:
        columns = array.reshape(len(array), -1)
        require_resolvable([name] * columns.shape[1], columns, "other data is traced")
    return array


def num_steps(observations: Any, inputs: Any, length: Any, times: Any = None) -> int:
    """The number of steps, once the arguments' shapes are found to agree."""
    if isinstance(observations, Sequences):
        raise TypeError("A Chain is of one sequence, given as arrays. For Sequences, use infer.")
    named = dict(inputs) if isinstance(inputs, Mapping) else {"inputs": inputs}
    given = [(name, x) for name, x in [("observations", observations), *named.items()]]
    given = [(name, x) for name, x in given if x is not None]
    if not given:
        raise TypeError("Give the observations or the inputs of one sequence.")
    given += [] if times is None else [("times", times)]
    for name, x in given:
        most = {"observations": 2, "inputs": np.inf}.get(name, 1)
        if np.isscalar(x) or not 1 <= getattr(x, "ndim", 1) <= most:
            shapes = {"observations": "(steps,) or (steps, channels)", "inputs": "(steps, ...)"}
            raise ValueError(
                f"{name} must have shape {shapes.get(name, '(steps,)')}, got {np.shape(x)}. For "
                "several sequences, use jax.vmap or Sequences."
            )
    sizes = [length_of(x) for _, x in given]
    if len(set(sizes)) > 1:
        found = ", ".join(f"{name} {size}" for (name, _), size in zip(given, sizes, strict=True))
        raise ValueError(f"The arguments must have the same number of steps, got {found}.")
    if is_traced(length):
        if length.shape or not jnp.issubdtype(length.dtype, jnp.integer):
            raise TypeError(f"length must be one integer, got {length.dtype}{list(length.shape)}.")
    elif length is not None and whole_number("length", np.asarray(length)[()], 0) > sizes[0]:
        raise ValueError(f"length must be from 0 to {sizes[0]}, got {length}.")
    return sizes[0]


def _require_labels(model: Any, labels: Any) -> None:
    if model.conditional and labels is None:
        raise ValueError(
            f"A {type(model).__name__} gives the probability of labels, and there are none. "
            "Call it as log_prob(inputs=..., labels=...), or on labelled Sequences."
        )


def _checked_labels(labels: Any, states: int, size: int, length: Any) -> Any:
    codes = jnp.asarray(labels) if is_traced(labels) else np.asarray(labels)
    if codes.shape == (size, states) and codes.dtype == bool:
        return codes
    if codes.shape != (size,):
        raise ValueError(
            f"labels must have shape ({size},), got {codes.shape}. For sets of states, give a "
            f"boolean mask of shape ({size}, {states})."
        )
    if size and not jnp.issubdtype(codes.dtype, jnp.integer):
        raise TypeError(
            f"labels must be integer codes, with -1 for unknown, got {codes.dtype}. "
            "For the states' names, give Sequences."
        )
    if not is_traced((codes, length)):
        used = _first(codes, length)
        for step in np.flatnonzero((used < -1) | (used >= states))[:1]:
            raise ValueError(
                f"The label {codes[step]} at step {step} is not a code from 0 to {states - 1}, "
                "or -1 for unknown."
            )
    return codes.astype(np.int32)
