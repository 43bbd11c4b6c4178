"""A start for a pooled fit whose groups differ more than its states do.

EM ignores the groups, so there it spends the states on telling them apart. No sampler finds its
way from such a start to the mode in which every group has each state, at its own level.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float

from seqppl.data._values import to_codes
from seqppl.fit.bayes._pooling import OFFSET
from seqppl.fit.bayes._target import Target
from seqppl.fit.bayes._task import BayesianTask
from seqppl.fit.results._entries import SPREAD
from seqppl.fit.task._axes import may_emit
from seqppl.models._rows import observed_rows
from seqppl.models._starting import started
from seqppl.parameters._blocks import Entries, Tied, untied
from seqppl.parameters._paths import replace, values_of, with_values
from seqppl.parameters._precision import as_working_dtype, centred
from seqppl.parameters._space import Space, _sheared
from seqppl.runtime._compiled import compiled

_STEPS = 300
_CLEARLY = 5.0  # The nats by which the groups' own guesses must win.
_FEWEST = 5  # A group's own guess takes so many observed steps for each state.


def best_starts(task: BayesianTask, usual: list[Target]) -> list[Target]:
    """`usual`, unless each group's own guess leads to a higher density than the first of them.

    That is tried only if the first leaves some group almost without some state.
    """
    if not any(may_emit(task.declared[path]) for path in task.pooled):
        return usual
    data, count = task.data, len(task.model.state_names)
    seen, codes = observed_rows(task.model, data), to_codes(data._groups)[0]  # type: ignore[arg-type]
    steps = np.zeros((len(task.groups), count))
    marginals = task.named(usual[0].problem.model).infer(data, clamp=True)._mixture.marginals()
    np.add.at(steps, codes[data.layout.sequence[seen]], marginals[seen])
    large = np.flatnonzero(steps.sum(1) >= _FEWEST * count)
    if len(large) < 2 or (steps[large].min(1) > 0.1 * steps[large].mean(1)).all():
        return usual
    rival = _from_group_guesses(task, large)
    gain = _optimised_density(rival) - _optimised_density(usual[0])
    return [rival] * len(usual) if gain > _CLEARLY else usual


def _from_group_guesses(task: BayesianTask, groups: np.ndarray) -> Target:
    """Each of `groups` at its own guess. The shared values, and other groups, are at their mean."""
    codes = to_codes(task.data._groups)[0]  # type: ignore[arg-type]
    parts = (task.data._only(np.flatnonzero(codes == g)) for g in groups)
    each = [values_of(started(task.model, part, 0, task.rng)) for part in parts]
    guesses = {path: np.stack([x[path] for x in each]) for path in each[0]}
    shared = {p: np.asarray(x.mean(0)) for p, x in guesses.items() if may_emit(task.declared[p])}
    target = task.target(with_values(task.named(task.first.model), shared))
    assert target.pool is not None
    space = target.problem.space
    pooling: dict[tuple[str, ...], Any] = dict(target.pool.space.items())
    shrinks: dict[str, float] = {}
    own = _sheared(space.shears, centred(task.model, guesses), 1)
    for (path, *_), block in target.pool.varying.items():
        block, spread, offset = untied(block), pooling[SPREAD + path,], pooling[OFFSET + path,]
        if not isinstance(block, Entries) or not may_emit(task.declared[path]):
            continue
        unbounded, first = block._transform().inv, (slice(None), *map(slice, block.free.shape))
        levels = np.nan_to_num(unbounded(as_working_dtype(own[path][first])), posinf=0, neginf=0)
        shifts = np.zeros(offset.free.shape)
        shifts[groups] = levels - np.asarray(unbounded(block.start))
        shifts = np.where(offset.free & np.isfinite(shifts), shifts, 0)
        sizes = np.maximum(np.sqrt((shifts[groups] ** 2).mean(0)), spread.start / 10)
        pooling[SPREAD + path,] = replace(spread, start=as_working_dtype(sizes))
        pooling[OFFSET + path,] = replace(
            offset, start=as_working_dtype(shifts / np.where(sizes, sizes, 1))
        )
        if "state" in (axes := task.declared[path].axes):
            # A first step that suits the spread would throw a group from one state into another.
            gap = np.ptp(levels, axis=1 + axes.index("state")).mean()
            shrink = np.clip(gap / (4 * sizes.max()), 0.01, 1)
            shrinks |= dict.fromkeys([path, SPREAD + path, OFFSET + path], shrink)
    pool_space = replace(target.pool.space, blocks=tuple(pooling.values()))
    return target._replace(
        problem=target.problem._replace(space=_finer(space, shrinks)),
        pool=replace(target.pool, space=_finer(pool_space, shrinks)),
    )


def _finer(space: Space, shrinks: dict[str, float]) -> Space:
    """With smaller units for the coordinates of some paths, which changes no density."""

    def finer(block: Any, shrink: float) -> Any:
        if isinstance(block, Tied):
            return replace(block, block=finer(block.block, shrink))
        return replace(block, unit=as_working_dtype(block.unit * shrink))

    blocks = (finer(x, shrinks[path]) if path in shrinks else x for (path, *_), x in space.items())
    return replace(space, blocks=tuple(blocks))


@compiled
def _optimised_density(target: Target) -> Float[Array, ""]:
    """The log density after a few steps of Adam from the start."""
    adam = optax.adam(optax.cosine_decay_schedule(0.03, _STEPS))

    def step(carry: tuple, _: None) -> tuple[tuple, Array]:
        u, state = carry
        loss, grad = jax.value_and_grad(lambda u: -target.log_density(u))(u)
        change, state = adam.update(grad, state)
        return (u + change, state), -loss

    u = target.start()
    return jnp.nanmax(lax.scan(step, (u, adam.init(u)), length=_STEPS)[1])
