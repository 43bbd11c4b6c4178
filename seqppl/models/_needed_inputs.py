"""The steps at which a model needs each input. At any other step the input may be missing."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool

from seqppl.data._arrays import Arrays
from seqppl.data._design import Design
from seqppl.data._filling import refusal
from seqppl.data._missing import StepRoles
from seqppl.data._sample import Sample
from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import Source, read_once


class Need(NamedTuple):
    """The inputs of `design` are needed at the `rows`. `reader` says by what, for an error."""

    design: Design
    rows: Bool[Any, " N"]
    reader: str


def require_inputs(model: Any, data: Sequences, emitting: Any = False) -> None:
    """Refuse a missing input that is needed. Observations are to be drawn at the rows `emitting`.

    A sample of chunks has lost steps, so there it is the chunks themselves that are checked.
    """
    if not data.missing_inputs() or isinstance(data, Sample):
        return
    roles = data._roles or roles_of(model, data)
    for design, rows, reader in _needs(model, data, roles, emitting):
        needed = np.broadcast_to(rows, data.layout.size)
        for missing in design.lacking(data):
            if needed[missing.rows].any():
                raise ValueError(refusal(data, missing, needed, reader))


def roles_of(model: Any, data: Sequences, starts: Any = True) -> StepRoles:
    """`starts` is False for each sequence that continues another."""
    layout = data.layout
    first = (layout.step == 0) & np.broadcast_to(starts, len(data))[layout.sequence]
    last = layout.step == layout.lengths[layout.sequence] - 1
    return StepRoles(first, ~last if model.reads_time else ~first)


def with_start_inputs(model: Any, given: Any) -> Any:
    """Named inputs of later steps, with NaN for any that only a start reads and that they lack."""
    chains = [child.part for child in model.component_parts()] or [model]
    starts = [x.initial_part for x in (model, *chains) if x.initial_part.reads_inputs]
    if not starts or not isinstance(given, Mapping | pd.DataFrame):
        return given
    later = [x.transitions.input_design for x in chains if x.transitions.reads_inputs]
    later += model.emission.input_designs()
    wanted = {name for design in later for name in design.variables}
    named = {str(name).partition(":")[0] for name in given}
    if not set(map(str, wanted)) <= named:  # They may go by position.
        return given
    own = (name for part in starts for name in part.input_design.variables)
    absent = {name: np.nan for name in own if isinstance(name, str) and name not in named}
    return given.assign(**absent) if isinstance(given, pd.DataFrame) else {**given, **absent}


def with_stand_ins(model: Any, arrays: Arrays) -> Arrays:
    """Traced. A NaN that is needed cannot be refused, so it stays, and the result is NaN."""
    if arrays.inputs is None or not model.input_designs():
        return arrays
    first, last, real = (x[:, 0] for x in arrays.steps[:3])
    roles = StepRoles(first, ~last if model.reads_time else ~first)
    lacking = jnp.zeros(arrays.size, bool)
    for design, rows, _ in _needs(model, arrays, roles, False):
        lacking |= rows & real & jnp.isnan(arrays.columns(design)).any(1)

    def completed(x: Any) -> Array:
        if (x := jnp.asarray(x)).dtype.kind != "f":
            return x
        by_step = (slice(None), *[None] * (x.ndim - 1))
        known = ~jnp.isnan(x) & real[by_step]
        stand_in = jnp.take_along_axis(x, known.argmax(0, keepdims=True), 0)
        stand_in = jax.lax.stop_gradient(jnp.where(known.any(0), stand_in, 1))
        return jnp.where(jnp.isnan(x) & ~lacking[by_step], stand_in, x)

    return arrays._replace(inputs=jax.tree.map(completed, arrays.inputs))


def _needs(model: Any, data: Source, roles: StepRoles, emitting: Any) -> Iterator[Need]:
    if model.writes_chain or model.node_emission() is None:
        yield from (Need(x, True, "this model needs") for x in model.input_designs())
        return
    if model.initial_part.reads_inputs:
        yield Need(model.initial_part.input_design, roles.start, "the start needs")
    if components := model.component_parts():
        for child in components:
            yield from _needs(child.part, data, roles, emitting)
        return
    if model.transitions.reads_inputs:
        rows = roles.transitions | (roles.start & model.initial_part.at_first_step)
        yield Need(model.transitions.input_design, rows, "the transitions need")
    for part, channels in model.emission.independent_parts():
        for design in part.input_designs():
            explained = _explained(model.emission, data, part, channels) & roles.emission
            yield Need(design, explained | emitting, "the emission needs")


def _explained(emission: Any, data: Source, part: Any, channels: slice) -> Bool[Any, " N"]:
    """The steps with an observation in the part's channels that is not taken as given."""
    if isinstance(data, Sequences):
        return ~np.isnan(read_once(emission, data).rows[:, channels]).all(1)
    missing = jnp.isnan(emission.read(data).values[:, channels])
    lags = range(1, part.num_required_lags() + 1)
    earlier = (jnp.pad(~missing.any(1), (lag, 0))[: data.size] for lag in lags)
    return reduce(jnp.logical_and, earlier, ~missing.all(1))
