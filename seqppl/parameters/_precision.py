"""Values as compiled code takes them: measured from their origins, in the working precision."""

from typing import Any

import jax
import numpy as np
from numpyro.distributions import constraints

from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import (
    Module,
    children_of,
    fields_of,
    values_of,
    with_children,
    with_values,
)


def is_traced(tree: Any) -> bool:
    """Whether any array in it is abstract, as under `jit`, `grad` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def as_working_dtype(value: Any) -> Any:
    """In float32, unless JAX is switched to float64. A concrete value stays on the host."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    return value.astype(dtype) if isinstance(value, jax.core.Tracer) else np.asarray(value, dtype)


def centred(part: Any, values: Values, sign: int = 1) -> Values:
    """Values in the user's units as compiled code takes them: measured from the origins."""
    moved = values | part.from_origins(values, sign)
    for child in children_of(part):
        moved |= child.outward(centred(child.part, child.inward(moved), sign))
    return moved


def uncentred(part: Any, values: Values) -> Values:
    """Back in the user's units. What an origin moves comes back in float64."""
    return centred(part, values, -1)


def compiled_form(part: Module) -> Module:
    """The part as compiled code takes it: centred, in the working precision, with no names."""
    if getattr(part, "writes_chain", False):  # A user's `chain` may read any field.
        given = {path: x for path, x in values_of(part).items() if x is not None}
        return with_values(part, {path: as_working_dtype(x) for path, x in given.items()})
    if vars(part).get("_origin") is not None:
        part = with_values(part, part.from_origins(values_of(part), 1))  # type: ignore[attr-defined]
    changes: Values = {}
    for field, value in fields_of(part):
        if field.parameter:
            changes[field.name] = None if value is None else as_working_dtype(value)
        elif "host_only" in field.metadata:
            changes[field.name] = None
    changes |= _structures(part)
    return with_children(part, lambda child: compiled_form(child.part), **changes)


def with_structure(part: Module) -> Module:
    """With the arrays that `compiled_form` would add, so that they can be stacked with the rest."""
    if getattr(part, "writes_chain", False):
        return part
    return with_children(part, lambda child: with_structure(child.part), **_structures(part))


def _structures(part: Any) -> Values:
    lacking = (field for field, x in fields_of(part) if x is None)
    return {
        field.name: part.chain_structure() for field in lacking if "compiled_only" in field.metadata
    }


def require_precision(part: Any) -> None:
    """Refuse values that the working precision cannot hold, with room to add them up."""
    limits, values = np.finfo(jax.dtypes.canonicalize_dtype(float)), values_of(part)
    for path, (constraint, *_) in part.declarations().items():
        value = values[path]
        if constraint is constraints.simplex or isinstance(value, jax.core.Tracer):
            continue
        matrices = constraint is constraints.positive_definite
        sizes = np.abs(np.diagonal(value, 0, -2, -1) if matrices else np.ravel(value))
        least = limits.tiny / limits.eps if matrices or constraint is constraints.positive else 0
        for size in sizes[(sizes < least) | (sizes > limits.max * limits.eps)][:1]:
            raise ValueError(
                f"{path} holds {size:.3g}, which is too extreme for {limits.dtype}. "
                "Rescale the data, or switch JAX to float64."
            )
