"""What `fit_gradient` minimises: the misfit, with priors and penalties, per observation."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float

from seqppl.fit._lbfgs import Vector
from seqppl.fit.task._data_parts import Data, OneBatch
from seqppl.fit.task._problem import Problem, model_at, start_of
from seqppl.fit.task._task import Task
from seqppl.models._batch import Batch
from seqppl.models._model import Model
from seqppl.parameters._blocks import Entries, untied
from seqppl.parameters._copies import followers
from seqppl.parameters._declaration import Values
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._compiled import compiled

ValueAndGrad = tuple[Float[Array, ""], Vector]


class Penalty(NamedTuple):
    """`l1_slopes` is what L1 adds to the slope on either side of each coordinate's 0.

    An entry that centring moves has its 0 on no coordinate's. `huber_widths` holds, by path, the
    widths over which L1's corner is rounded off there, as in Huber's loss.
    """

    l1: Float[Array, ""]
    l2: Float[Array, ""]
    l1_slopes: Vector | None
    huber_widths: Values


def penalty_of(
    problem: Problem, l1: float, l2: float, huber_widths: Values | None = None
) -> Penalty:
    widths = jax.tree.map(as_working_dtype, huber_widths or {})
    slopes = as_working_dtype(l1 / problem.size * _l1_units(problem, widths)) if l1 else None
    return Penalty(as_working_dtype(l1), as_working_dtype(l2), slopes, widths)


def _l1_units(problem: Problem, huber_widths: Values) -> Float[np.ndarray, " n"]:
    """The size of a step of 1 in each coordinate at whose 0 L1 has a corner, and otherwise 0."""
    declared, units = problem.model.declarations(), []
    for (path, *_), block in problem.space.items():
        block = untied(block)
        # A prior's bound puts 0 out of reach, or between no two coordinates.
        unbounded = isinstance(block, Entries) and block.lower is None and block.upper is None
        if unbounded and declared[path].penalised:
            units.append(np.ravel(block.unit * (huber_widths.get(path, 0) == 0))[block.index])  # type: ignore[attr-defined]
        else:
            units.append(np.zeros(len(block.index)))
    return np.concatenate(units + [np.zeros(len(x.index)) for x in problem.space.tied_rows])


def regulariser(problem: Problem, penalty: Penalty, model: Model) -> Float[Array, ""]:
    """All of the objective but the misfit: the penalties, less the log prior."""
    total = -problem.log_prior(model)
    values = model.penalised_values(problem.batch)
    for path, follows in followers(problem.space.copies).items():  # A shared value counts once.
        values = values | {path: jnp.where(follows, 0, values[path])}
    for path, declared in model.declarations().items():
        if declared.penalised:
            w = values[path][(0,) * declared.tied]
            total += (w * (penalty.l1 * lax.stop_gradient(jnp.sign(w)) + penalty.l2 * w)).sum()
    for path, width in penalty.huber_widths.items():
        w = values[path]
        inside = jnp.maximum(width - w * lax.stop_gradient(jnp.sign(w)), 0)
        total += penalty.l1 * (inside**2 / jnp.where(width > 0, 2 * width, 1) * (width > 0)).sum()
    return total


def loss(
    problem: Problem, penalty: Penalty, u: Vector, scale: float = 1
) -> tuple[Array, tuple[Model, Array]]:
    """On the problem's batch, which `scale` makes stand for the whole data.

    Also returns the model and its `regulariser`.
    """
    model = problem.at(u)
    extra = regulariser(problem, penalty, model)
    return (extra + scale * problem.misfit(model, problem.batch)) / problem.size, (model, extra)


def likelihood_term(data: Data, problem: Problem, u: Vector) -> ValueAndGrad:
    """The misfit of all the data, per observation, and its gradient."""
    return data.total(Partial(_likelihood_term, problem, u), partial(model_at, problem, u))


def require_gradient(task: Task, problem: Problem, paths: Collection[str]) -> None:
    """Refuse a start at which a user's method gives one of `paths` no gradient."""
    if task.custom_paths is None or not paths:
        return
    terms = likelihood_term(task.parts or OneBatch(problem.batch), problem, start_of(problem))
    owners = [path for path, count in problem.space.owners() for _ in range(count)]
    for path in (owners[i] for i in np.flatnonzero(~np.isfinite(terms[1]))):
        if path in paths and np.isfinite(terms[0]):
            raise ValueError(
                f"The likelihood has no finite gradient in {path}. Look for a log of 0, or for NaN "
                "in the unused arm of a where. Write jnp.where(ok, jnp.log(jnp.where(ok, x, 1)), "
                "-jnp.inf)."
            )


@compiled
@partial(jax.value_and_grad, argnums=1)
def _likelihood_term(problem: Problem, u: Vector, batch: Batch) -> Float[Array, ""]:
    return problem.misfit(problem.at(u), batch) / problem.size


@compiled
def regularised(
    problem: Problem, penalty: Penalty, u: Vector, term: ValueAndGrad
) -> tuple[Float[Array, ""], Vector, Float[Array, ""]]:
    """From the `likelihood_term` at `u`: the loss, its gradient, and the `regulariser`."""
    extra, grad = jax.value_and_grad(lambda u: regulariser(problem, penalty, problem.at(u)))(u)
    return term[0] + extra / problem.size, term[1] + grad / problem.size, extra
