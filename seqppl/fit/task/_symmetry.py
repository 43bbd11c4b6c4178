"""Whether anything tells a model's states apart. If not, a fit may sort and relabel them.

Every order of the states is a product of one swap and one rotation, so each check tries only these.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jaxtyping import Array
from numpyro.distributions import Distribution, constraints

from seqppl.chain._sparse import Sparse
from seqppl.fit.task._problem import Problem, perturbed
from seqppl.models._batch import Batch
from seqppl.models._model import Model
from seqppl.models._states import Order
from seqppl.parameters._block_makers import bounds_of
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._joint import joint_log_prior, joint_parts
from seqppl.parameters._overrides import is_overridden
from seqppl.parameters._paths import permuted, values_of, with_values
from seqppl.parameters._precision import compiled_form
from seqppl.parameters._space import Space
from seqppl.runtime._compiled import compiled

Declared = Mapping[str, Parameter]

_LANES = 32  # The lanes of the data on which a model is tried at a time.


@cache
def generators(states: int) -> tuple[Order, ...]:
    """A swap and a rotation, which for two states are the same."""
    return (np.roll(np.arange(states), 1), np.r_[1, 0, 2:states])[: states - 1]


def reordered(declared: Declared, values: Values, order: Order) -> Values:
    return {path: permuted(x, declared[path].axes, order) for path, x in values.items()}


def are_symmetric(declared: Declared, arrays: Values, states: int) -> bool:
    """Whether values or masks stay the same in every order of the states."""
    for path, value in arrays.items():
        # A location may lie so far from 0 that any relative tolerance hides a real difference.
        rtol = 0 if declared[path].constraint is constraints.real else 1e-9
        moved = (permuted(value, declared[path].axes, order) for order in generators(states))
        if not all(np.allclose(value, x, rtol, 0) for x in moved):
            return False
    return True


def priors_are_symmetric(
    problem: Problem,
    declared: Declared,
    priors: Mapping[str, Distribution],
    states: int,
    orders: Sequence[Order] | None,
) -> bool:
    """Whether the `priors` of the problem's space give all `orders`, or all, one density."""
    if not priors or not (space := problem.space.only(priors)).size:
        return True
    values = _jittered(problem, 1)
    # A density need not show its bounds: a Uniform that does not validate is flat everywhere.
    bounds = {path: bounds_of(x.support, values[path].shape) for path, x in priors.items()}
    for end in (0, 1):
        if not are_symmetric(declared, {path: x[end] for path, x in bounds.items()}, states):
            return False
    own = float(_log_prior(space, values))
    orders = orders or generators(states)
    others = (_log_prior(space, reordered(declared, values, x)) for x in orders)
    return all(np.isclose(own, float(x), rtol=2e-6, atol=1e-5) for x in others)


def joint_prior_is_symmetric(problem: Problem, declared: Declared, states: int) -> bool:
    if not any(is_overridden(part, "log_prior") for part, _ in joint_parts(problem.model)):
        return True
    values = _jittered(problem, 1)
    each = [values, *(reordered(declared, values, order) for order in generators(states))]
    own, *others = (float(_joint_log_prior(with_values(problem.model, x))) for x in each)
    return np.allclose(others, own, rtol=2e-6, atol=1e-5)


def potentials_follow_axes(problem: Problem, declared: Declared, start: Model) -> bool:
    """Whether permuting the parameters' state axes permutes the chain's log-potentials alike.

    It is tried at jittered values, since equal ones could hide a difference between the states,
    and on every lane, since the inputs that single out a state may occur in only a few. `start` is
    the problem's model with its names and settings.
    """
    values, width = _jittered(problem, 0.3), problem.batch.steps.real.shape[1]
    states = len(start.state_names)

    def potentials(model: Model, values: Values, batch: Batch) -> tuple[np.ndarray, Any]:
        return jax.device_get(_potentials(with_values(model, values), batch))

    for first in range(0, width, _LANES):
        batch = problem.batch.lanes((first + np.arange(min(width, _LANES))) % width)
        node, edge = potentials(problem.model, values, batch)
        for order in generators(states):
            inner = start.chain_order(order)
            is_sparse = isinstance(edge, Sparse)  # Then the structure must move with the states.
            moved = compiled_form(start.permuted_states(order)) if is_sparse else problem.model
            new_node, new_edge = potentials(moved, reordered(declared, values, order), batch)
            expected = node[:, inner], *_in_order(edge, inner)
            found = new_node, *_in_order(new_edge, np.arange(len(inner)))
            if not all(map(_are_close, expected, found)):
                return False
    return True


def _in_order(edge: Any, order: Order) -> tuple[np.ndarray, ...]:
    """Arrays that describe an edge with its states in `order`, however it lists its entries."""
    if not isinstance(edge, Sparse):
        edge = edge[None] if edge.ndim == 2 else edge
        return (edge[:, order][:, :, order],)
    source, target = (order.argsort()[x] for x in edge.pattern[:2])
    entries = np.lexsort((target, source))
    return source[entries], target[entries], edge.values.take(entries, edge.values.ndim // 2)


def _are_close(one: np.ndarray, other: np.ndarray) -> bool:
    tolerance = 1e-4 * (one.dtype.kind == "f")
    return one.shape == other.shape and np.allclose(one, other, tolerance, tolerance)


def _jittered(problem: Problem, size: float) -> Values:
    noise = size * np.random.default_rng(0).standard_normal(problem.space.size)
    return values_of(perturbed(problem, noise))


@compiled
def _potentials(model: Model, batch: Batch) -> tuple[Array, Any]:
    """The nodes, with the start and stop, and the edges."""
    lanes = model.potentials(batch._replace(labels=None)).lanes()
    return lanes.node, lanes.edge


_log_prior, _joint_log_prior = compiled(Space.log_prior), compiled(joint_log_prior)
