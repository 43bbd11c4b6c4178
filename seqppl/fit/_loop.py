"""Iterate on the device, coming back to the host only now and then, to show progress."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from seqppl.fit.checkpoints._checkpointer import Checkpointer, Records
from seqppl.fit.task._task import Problem
from seqppl.runtime._devices import on_cpu

RUNNING, CONVERGED, DIVERGED = range(3)
STATUS = ("max_iter", "converged", "diverged")
PATIENCE = 10  # An optimiser stops after this many small gains in a row.
_MOST = 64

Step = Callable[[Any, Problem, Any, Float[Array, ""]], tuple[Any, Float[Array, ""], Int[Array, ""]]]
"""From settings, problem, state and tolerance: the next state, a number to record, a verdict."""


Advance = Callable[[Problem, Any, int, float], tuple[Any, list[float], int]]
"""Takes one or more steps, up to a count. Returns the state, their records, and the verdict."""


class Tally(NamedTuple):
    """Where a run's progress is kept, and where it is shown."""

    checkpointer: Checkpointer
    bar: Any


def iterate(
    advances: Sequence[Advance], problem: Problem, state: Any, limit: int, tol: float, tally: Tally
) -> tuple[Any, Float[np.ndarray, " n"], str]:
    """Returns the last state, the record of each step that did not diverge, and the status.

    Where one of `advances` diverges, the next takes over.
    """

    def advance(carry: tuple, done: int) -> tuple[tuple, Records]:
        state, failures, _ = carry
        state, recorded, verdict = advances[failures](problem, state, limit - done, tol)
        if verdict == DIVERGED:
            recorded, failures = recorded[:-1], failures + 1
            verdict = RUNNING if failures < len(advances) else verdict
        return (state, failures, verdict), {"steps": np.array(recorded, float)}

    (state, _, verdict), records = tally.checkpointer.loop(
        advance, (state, 0, RUNNING), limit, tally.bar, lambda carry: carry[2] == RUNNING
    )
    cut = verdict == RUNNING and len(records["steps"]) < limit
    return state, records["steps"], "interrupted" if cut else STATUS[verdict]


def on_device(step: Step, settings: Hashable) -> Advance:
    def advance(
        problem: Problem, state: Any, count: int, tol: float
    ) -> tuple[Any, list[float], int]:
        work = problem.batch.steps.real.size * problem.model.num_chain_states()
        count = min(count, max((2**25 if on_cpu() else 2**32) // work, 1), _MOST)
        state, *results = _advance(step, settings, problem, state, count, tol)
        records, done, verdict = jax.device_get(results)
        return state, records[:done].tolist(), int(verdict)

    return advance


def keep_if(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), new, old)


@partial(jax.jit, static_argnums=(0, 1))
def _advance(
    step: Step, settings: Hashable, problem: Problem, state: Any, count: int, tol: Any
) -> tuple[Any, Array, Array, Array]:
    def body(carry: tuple) -> tuple:
        state, records, done, _ = carry
        state, record, verdict = step(settings, problem, state, tol)
        return state, records.at[done].set(record), done + 1, verdict.astype(jnp.int32)

    start = state, jnp.zeros(_MOST, problem.size.dtype), jnp.int32(0), jnp.int32(RUNNING)
    return lax.while_loop(lambda carry: (carry[2] < count) & (carry[3] == RUNNING), body, start)
