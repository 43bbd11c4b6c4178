"""Run a fitter's step until it converges: in a compiled loop, or from the host over parts.

A step is written once. It sums over the data with `data.total`, and loops with this file's
`while_loop`. All its other arithmetic is in jitted functions, so that it is quick on the host too.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.fit._rival import FIRST_VERDICT, Rival
from seqppl.fit.checkpoints._checkpointer import Checkpointer, Records
from seqppl.fit.task._data_parts import OneBatch, Parts
from seqppl.fit.task._problem import Problem
from seqppl.parameters._precision import is_traced
from seqppl.runtime._compiled import compiled, is_slow_to_compile
from seqppl.runtime._devices import fast_path_only, on_cpu

RUNNING, CONVERGED, DIVERGED, ABANDONED = np.arange(4, dtype=np.int32)
_STATUS_NAMES = ("max_iter", "converged", "diverged", "abandoned")
_MAX_STEPS_PER_CALL = 64  # Between calls the host shows progress and notices an interrupt.
_FEWEST_STEPS_PER_CALL = 4  # A run that has a rival is judged after so many, or more if tiny.
_SCORES_PER_VERDICT = 2**13
BRIEF_FIT = 2**10  # With fewer numbers, a fit's time is Python's, however its steps are compiled.

Status = Int[Array, ""]
Step = Callable[[Any, Problem, Any], tuple[Any, Float[Array, ""], Status]]
"""A pytree that maps the data, the problem and a state to the next, a record and a status."""


class Progress(NamedTuple):
    """Where a run's progress is kept, where it is shown, and any `rival` that it has to beat."""

    checkpointer: Checkpointer
    bar: Any
    rival: Rival | None = None


class FastPathStep(NamedTuple):
    """A step that leaves its model's rare cases uncompiled. At one of them, it diverges."""

    step: Step

    def __call__(self, data: Any, problem: Problem, old: Any) -> tuple[Any, Array, Status]:
        with fast_path_only(True):
            new, record, status = self.step(data, problem, old)
        numbers = jnp.concatenate([x.ravel() for x in jax.tree.leaves(new)])
        failed = (status == DIVERGED) | jnp.isnan(numbers).any()
        return select(failed, old, new), record, jnp.where(failed, DIVERGED, status)


def fast_path_first(steps: Sequence[Step], parts: Parts | None, problem: Problem) -> Sequence[Step]:
    """For steps that search by `_lbfgs.advance`, if the model's rare cases are slow to compile."""
    pays = parts is None and is_slow_to_compile(jax.tree.structure(problem.model))
    return [FastPathStep(steps[0]), *steps] if pays else steps  # type: ignore[list-item]


def iterate(
    steps: Sequence[Step],
    parts: Parts | None,
    problem: Problem,
    state: Any,
    limit: int,
    progress: Progress,
    objectives: Callable[[np.ndarray], np.ndarray] | None = None,
    watch: Callable[[Any], bool] | None = None,
) -> tuple[Any, Float[np.ndarray, " n"], str]:
    """Returns the last state, the record of each step that did not diverge, and the status.

    Where one of `steps` diverges, the next takes over. Without `parts`, the data is the problem's.
    `objectives` turns the records into the objective after each step. Given that, a run that
    cannot catch up with its rival is abandoned. `watch` sees the state after each step, and ends
    the run as converged by returning True.
    """
    rival = progress.rival if objectives else None
    history = progress.checkpointer.records.get("steps", np.zeros(0))
    scores = problem.batch.steps.real.size * problem.model.num_chain_states()

    def take(step: Step, state: Any, remaining: int) -> tuple[Any, np.ndarray, int]:
        if parts is not None:
            state, record, status = step(parts, problem, state)
            return state, np.array([record], float), int(status)
        affordable = max((2**27 if on_cpu() else 2**32) // scores, 1)
        count = min(remaining, affordable, _MAX_STEPS_PER_CALL)
        if rival:
            unjudged = FIRST_VERDICT - (limit - remaining)
            count = min(count, max(_SCORES_PER_VERDICT // scores, _FEWEST_STEPS_PER_CALL, unjudged))
        state, *results = _compiled_steps(step, problem, state, count)
        records, done, status = jax.device_get(results)
        return state, records[:done].astype(float), int(status)

    def advance(carry: tuple, done: int) -> tuple[tuple, Records]:
        nonlocal history
        state, failures, _ = carry
        state, records, status = take(steps[failures], state, 1 if watch else limit - done)
        if status == DIVERGED:
            records, failures = records[:-1], failures + 1
            status = int(RUNNING) if failures < len(steps) else status
        elif watch and watch(state):
            status = int(CONVERGED)
        if rival and objectives and status == RUNNING:
            history = np.append(history[:done], records)
            status = int(ABANDONED) if rival.is_out_of_reach(objectives(history)) else status
        return (state, failures, status), {"steps": records}

    (state, _, status), records = progress.checkpointer.loop(
        advance, (state, 0, RUNNING), limit, progress.bar, lambda carry: carry[2] == RUNNING
    )
    stopped_early = status == RUNNING and len(records["steps"]) < limit
    return state, records["steps"], "interrupted" if stopped_early else _STATUS_NAMES[status]


@partial(compiled, brief_below=BRIEF_FIT)
def _compiled_steps(step: Step, problem: Problem, state: Any, count: Array) -> tuple:
    def body(carry: tuple) -> tuple:
        state, records, done, _ = carry
        state, record, status = step(OneBatch(problem.batch), problem, state)
        return state, records.at[done].set(record), done + 1, status

    start = state, np.zeros(_MAX_STEPS_PER_CALL, problem.size.dtype), np.int32(0), RUNNING
    return lax.while_loop(lambda carry: (carry[2] < count) & (carry[3] == RUNNING), body, start)


def while_loop(condition: Callable, body: Callable, state: Any) -> Any:
    """`lax.while_loop` in compiled code, and Python's loop on the host."""
    if is_traced(state):
        return lax.while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state


def select(condition: Bool[Array, ""], if_true: Any, if_false: Any) -> Any:
    """One of two pytrees. On the host, their leaves keep their precision."""
    if is_traced(condition):
        return jax.tree.map(partial(jnp.where, condition), if_true, if_false)
    return if_true if condition else if_false


def status_of(finite: Bool[Array, ""], converged: Bool[Array, ""]) -> Status:
    return jnp.where(finite, jnp.where(converged, CONVERGED, RUNNING), DIVERGED)
