"""Run a fitter's step until it converges: in a compiled loop, or from the host over parts.

A step is written once. It sums over the data with `data.total`, and loops with this file's
`while_loop`. All its other arithmetic is in jitted functions, so that it is quick on the host too.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from seqppl.fit.checkpoints._checkpointer import Checkpointer, Records
from seqppl.fit.task._data_parts import OneBatch, Parts
from seqppl.fit.task._task import Problem
from seqppl.parameters._precision import is_traced
from seqppl.runtime._devices import on_cpu

RUNNING, CONVERGED, DIVERGED = np.arange(3, dtype=np.int32)
_STATUS_NAMES = ("max_iter", "converged", "diverged")
_MAX_STEPS_PER_CALL = 64  # Between calls the host shows progress and notices an interrupt.

Status = Int[Array, ""]
State = TypeVar("State")


class Progress(NamedTuple):
    """Where a run's progress is kept, and where it is shown."""

    checkpointer: Checkpointer
    bar: Any


Tally = Progress


def iterate(
    steps: Sequence[Partial],
    parts: Parts | None,
    problem: Problem,
    state: State,
    limit: int,
    tol: float,
    progress: Progress,
) -> tuple[State, Float[np.ndarray, " n"], str]:
    """Returns the last state, the record of each step that did not diverge, and the status.

    A step maps `(data, problem, state, tol, is_last)` to the next state, a number to record and a
    `Status`. Where one of `steps` diverges, the next takes over. Without `parts`, the data is the
    problem's batch.
    """

    def take(step: Partial, state: State, remaining: int) -> tuple[State, Any, Any]:
        if parts is not None:
            state, record, status = step(parts, problem, state, tol, np.bool_(remaining == 1))
            return state, np.array([record], float), int(status)
        scores = problem.batch.steps.real.size * problem.model.num_chain_states()
        count = min(remaining, max((2**25 if on_cpu() else 2**32) // scores, 1))
        count = min(count, _MAX_STEPS_PER_CALL)
        state, *results = _compiled_steps(step, problem, state, tol, count)
        records, done, status = jax.device_get(results)
        return state, records[:done].astype(float), int(status)

    def advance(carry: tuple, done: int) -> tuple[tuple, Records]:
        state, failures, _ = carry
        state, records, status = take(steps[failures], state, limit - done)
        if status == DIVERGED:
            records, failures = records[:-1], failures + 1
            status = RUNNING if failures < len(steps) else status
        return (state, failures, status), {"steps": records}

    (state, _, status), records = progress.checkpointer.loop(
        advance, (state, 0, RUNNING), limit, progress.bar, lambda carry: carry[2] == RUNNING
    )
    stopped_early = status == RUNNING and len(records["steps"]) < limit
    return state, records["steps"], "interrupted" if stopped_early else _STATUS_NAMES[status]


@jax.jit
def _compiled_steps(
    step: Partial, problem: Problem, state: State, tol: Array, count: Array
) -> tuple[State, Float[Array, " n"], Int[Array, ""], Status]:
    def body(carry: tuple) -> tuple:
        state, records, done, _ = carry
        state, record, status = step(OneBatch(problem.batch), problem, state, tol, np.False_)
        return state, records.at[done].set(record), done + 1, status

    start = state, np.zeros(_MAX_STEPS_PER_CALL, problem.size.dtype), np.int32(0), RUNNING
    return lax.while_loop(lambda carry: (carry[2] < count) & (carry[3] == RUNNING), body, start)


def while_loop(
    condition: Callable[[State], Any], body: Callable[[State], State], state: State
) -> State:
    """`lax.while_loop` in compiled code, and Python's loop on the host."""
    if is_traced(state):
        return lax.while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state


def select(condition: Bool[Array, ""], if_true: State, if_false: State) -> State:
    """One of two pytrees. On the host, their leaves keep their precision."""
    if is_traced(condition):
        return jax.tree.map(partial(jnp.where, condition), if_true, if_false)
    return if_true if condition else if_false


def status_of(finite: Bool[Array, ""], converged: Bool[Array, ""]) -> Status:
    return jnp.where(finite, jnp.where(converged, CONVERGED, RUNNING), DIVERGED)
