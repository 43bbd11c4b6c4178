"""Batches and potentials for a model that writes its own `chain`.

With concrete values, the chain is tried once for each data set. Where anything is traced, the same
tests run in the compiled code, and raise their errors from there.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from seqppl.chain import _edges
from seqppl.chain._lanes import Potentials
from seqppl.chain._numerics import unanimous
from seqppl.data._arrays import Arrays
from seqppl.data._buckets import Buckets, buckets_of
from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import Observed
from seqppl.models import _probes
from seqppl.models._batch import Batch, clamped, cut, labelled, require_room
from seqppl.models._rows import rows_of, traced_rows
from seqppl.models._starting import started
from seqppl.models._unpacked import over_sequences, packed_potentials
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._precision import compiled_form, is_traced
from seqppl.runtime._arguments import warn
from seqppl.runtime._compiled import compiled

_MOST_LENGTHS = 32  # Without padding, each length is compiled separately.


class Handling(eqx.Module):
    """What is known of the chain on this data. A `fill` of None is decided in compiled code."""

    fill: bool | None = eqx.field(static=True)
    padding_is_safe: bool = eqx.field(static=True)


def potentials(model: Any, batch: Batch) -> Potentials:
    """Without `batch.observed`, a model of the observations has nothing on its nodes."""
    require_room(batch.steps, model.num_chain_states())
    buckets, fill, faults = batch.inputs, batch.shared.fill, {}
    if fill is None:
        fill, faults[_probes.MISSING] = _treatment_if_missing(model, buckets)
    if not batch.shared.padding_is_safe:
        faults[_probes.PADDING] = ~_probes.ignores_padding(model, buckets, fill)
    chain = packed_potentials(model, buckets, batch.steps, fill)
    node = chain.node
    for message, fault in faults.items():
        node = eqx.error_if(node, fault, message.format(type(model).__name__))
    if batch.observed is None and not model.conditional:
        node = jnp.zeros_like(node)
    return clamped(chain._replace(node=node), batch.labels)


def batch_of_arrays(model: Any, arrays: Arrays) -> Batch:
    arrays = traced_rows(model, arrays)
    y = arrays.observations
    stack = jax.tree.map(lambda x: jnp.asarray(x)[None, ..., None], arrays)
    handling = Handling(False if y is None else None, arrays.length is None)
    observed = None if y is None or model.conditional else Observed(y[..., None])
    return Batch(observed, None, arrays.steps, None, Buckets((stack,)), handling)


def batches(model: Any, data: Sequences, clamp: bool) -> tuple[Batch, tuple[Batch, ...]]:
    traced = is_traced(model)

    def plain() -> Batch:
        rows, layout = rows_of(model, data), data.layout
        if traced or not layout.size:
            buckets, handling = _untried(data, rows)
        else:
            start = started(model, data, 0, np.random.default_rng(0))
            buckets, handling = _tried(compiled_form(start), data, rows)
        observed = None if model.conditional else Observed(layout.pack(rows.observations, np.nan))  # type: ignore[arg-type]
        return Batch(observed, None, layout.steps, None, buckets, handling)

    def make() -> tuple[Batch, tuple[Batch, ...]]:
        batch = data.cached(key, plain, structure)
        batch = labelled(batch, model.state_names, data) if clamp else batch
        return batch, jax.device_put(cut(batch, model.num_chain_states()))

    key: Any = "chain", type(model), traced
    structure = jax.tree.structure(with_values(model, dict.fromkeys(values_of(model))))
    return data.cached((key, clamp), make, structure)


def _untried(data: Sequences, rows: Arrays) -> tuple[Buckets, Handling]:
    exact = len(_distinct_lengths(data)) <= 1
    handling = Handling(None if _has_missing(rows) else False, exact)
    return buckets_of(data.layout, *rows[:2], exact), handling


def _tried(model: Any, data: Sequences, rows: Arrays) -> tuple[Buckets, Handling]:
    name, fill = type(model).__name__, False
    buckets = buckets_of(data.layout, *rows[:2], exact=False)
    if not _ignores_padding(model, buckets, True):
        if len(_distinct_lengths(data)) > _MOST_LENGTHS:
            raise ValueError(_probes.PADDING.format(name))
        buckets = buckets_of(data.layout, *rows[:2], exact=True)
    if _has_missing(rows):
        fill, mishandled = map(bool, _treatment_of_missing(model, buckets))
        if mishandled:
            first = data.locate(int(np.isnan(rows.observations).any(1).argmax()))  # type: ignore[arg-type]
            raise ValueError(f"{_probes.MISSING.format(name)} The first is at {first}.")
        if not fill and not _has_gradient(model, buckets):
            warn(_probes.GRADIENT.format(name))
    invalid = data.layout.unpack(_invalid_steps(model, buckets, data.layout.steps, fill))
    for row in np.flatnonzero(invalid)[:1]:
        raise ValueError(
            f"{name}.chain gives NaN or +inf at {data.locate(row)}. A log-potential is finite, "
            "or -inf for what is impossible."
        )
    return buckets, Handling(fill, True)


def _distinct_lengths(data: Sequences) -> np.ndarray:
    return np.setdiff1d(data.layout.lengths, 0)


def _has_missing(rows: Arrays) -> bool:
    return rows.observations is not None and bool(np.isnan(rows.observations).any())


def _treatment_if_missing(model: Any, buckets: Buckets) -> _probes.Missing:
    def is_complete(arrays: Arrays) -> Array:
        return ~(jnp.isnan(arrays.observations).any(1) & arrays.real).any()  # type: ignore[arg-type]

    complete = jnp.stack([x.all() for x in over_sequences(is_complete, buckets)]).all()
    return jax.lax.cond(
        unanimous(complete),
        lambda *_: _probes.Missing(jnp.array(False), jnp.array(False)),
        _probes.treatment_of_missing,
        *jax.lax.stop_gradient((model, buckets)),
    )


@compiled
def _invalid_steps(model: Any, buckets: Buckets, steps: Any, fill: Any) -> Bool[Array, "T B"]:
    lanes = packed_potentials(model, buckets, steps, fill).lanes()
    edge = (_edges.values_of(lanes.edge) < jnp.inf).all(None if lanes.shared else (1, 2))
    return ~((lanes.node < jnp.inf).all(1) & (edge | steps.first))


_ignores_padding = compiled(_probes.ignores_padding)
_treatment_of_missing = compiled(_probes.treatment_of_missing)
_has_gradient = compiled(_probes.has_gradient)
