"""A part's free parameters as one vector, for an optimiser or a sampler of the user's own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import constraints

from seqppl.parameters._blocks import Rows, Tied, untied
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._fixed import checked_fixed, free_entries
from seqppl.parameters._origins import require_resolved_without_origins
from seqppl.parameters._paths import Module, replace, values_of, with_values
from seqppl.parameters._precision import as_working_dtype, is_traced, uncentred
from seqppl.parameters._space import Space, join, space_of
from seqppl.parameters._ties import Ties, checked_ties, tie_labels
from seqppl.runtime._arguments import listing
from seqppl.runtime._compiled import compiled


def unconstrained(
    part: Module, fixed: Any, tied: Any
) -> tuple[Float[Array, " n"], Callable[[Float[Array, " n"]], Module]]:
    values = values_of(part)
    if missing := [path for path, value in values.items() if value is None]:
        raise ValueError(f"There is no value for {listing(missing)}. Give one, or fit first.")
    require_resolved_without_origins(part, "in a vector")
    with jax.ensure_compile_time_eval():
        space = _space_of(part, values, fixed, tied)
        start = space.start() if space.ties() and not is_traced(values) else {}
    # The entries that are not free keep the part's own values, which may be traced.
    blocks = [_holding(block, join(paths, values)) for paths, block in space.items()]
    space = replace(space, blocks=tuple(blocks))

    def constrained(vector: Float[Array, " n"]) -> Module:
        if jnp.shape(vector) != (space.size,):
            raise ValueError(
                f"The vector must have shape ({space.size},), got {jnp.shape(vector)}."
            )
        return with_values(part, _constrain(space, jnp.asarray(vector, float)))

    return _unconstrain(space, jax.tree.map(as_working_dtype, values | start)), constrained


_constrain, _unconstrain = compiled(Space.constrain), compiled(Space.unconstrain)


def _space_of(part: Any, values: Values, fixed: Any, tied: Any) -> Space:
    """The structure comes from concrete values, so a traced one has a stand-in with no zeros."""
    declared = part.declarations()
    known = {
        path: _stand_in(declared[path], x.shape) if is_traced(x) else np.asarray(x, float)
        for path, x in values.items()
    }
    declared = with_values(part, known).declarations()
    for path, own in declared.items():
        unused, allowed = (x() if callable(x) else x for x in (own.unused, own.allowed))
        if allowed is not None and is_traced(values[path]):
            known[path] = known[path] * allowed
        floor = None if callable(own.floor) else own.floor
        scale = None if callable(own.scale) else own.scale
        declared[path] = own._replace(floor=floor, scale=scale, unused=unused, basis=None)
    masks, groups = checked_fixed(fixed, known), tie_labels(tied, known)
    if groups:
        groups, masks = checked_ties(with_values(part, known), declared, groups, known, masks)
    for path in (path for path in groups if path in masks and is_traced(values[path])):
        if declared[path].constraint is constraints.simplex:
            raise TypeError(f"{path!r} has both fixed and tied entries, so it cannot be traced.")
    free, ties = free_entries(declared, known, known, masks), Ties(groups, {})
    # Moved back beforehand, so that the space is in the user's units whatever the origins are.
    space = space_of(with_values(part, uncentred(part, known)), declared, free, {}, {}, ties)
    if not space.size:
        raise ValueError("Every parameter is fixed.")
    return space


def _stand_in(declared: Parameter, shape: tuple[int, ...]) -> np.ndarray:
    if declared.constraint is constraints.unit_interval:
        return np.full(shape, 0.5)
    return np.array(declared.constraint.feasible_like(np.ones(shape)), float)


def _holding(block: Any, value: Any) -> Any:
    inner = untied(block)
    start = as_working_dtype(value[tuple(map(slice, inner.start.shape))])
    free = inner.free & (start > 0) if isinstance(inner, Rows) else inner.free
    inner = replace(inner, start=start, free=free)
    return replace(block, block=inner) if isinstance(block, Tied) else inner
