"""`Run`: the result of one start, and how the runs of a fit compare."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from seqppl.data._sequences import Sequences
from seqppl.fit.task._collapse import collapsed_states
from seqppl.fit.task._spare import LEAST_STEPS, price_of_states
from seqppl.fit.task._task import Task
from seqppl.models._model import Model
from seqppl.models._rows import observed_rows, outcomes
from seqppl.parameters._joint import has_spare_states

EMPTY = 0.01  # A state that explains fewer steps than this is empty.


class Run(NamedTuple):
    """`occupancy` is the expected number of steps in each state, where the fitter has it.

    A run that was beaten by its rival has the status "abandoned". `is_move` says that it began
    from a split-and-merge move, and not from a fresh start.
    """

    model: Model
    log_likelihood: float
    history: Float[np.ndarray, " iterations"]
    status: str
    occupancy: Float[np.ndarray, " K"] | None
    is_move: bool = False


def rank_of(task: Task, run: Run) -> tuple[bool, float]:
    """The lowest is best. A state that has collapsed onto a point or two scores highly and means
    nothing, so that comes before the objective."""
    level, collapsed = run.history[-1], collapsed_states(task, run.model)
    if has_spare_states(run.model):
        occupancy = occupancy_of(task, run)
        level += price_of_states(task, occupancy >= LEAST_STEPS)
        collapsed &= occupancy > EMPTY
    if not collapsed.any():
        return False, level
    if (emission := run.model.node_emission()) is None:
        enough = outcomes(run.model, task.data).shape[1] + 2
    else:
        enough = emission.min_effective_observations()
    return bool((occupancy_of(task, run) < enough)[collapsed].any()), level


def margin_of(task: Task) -> float:
    """Runs whose objectives differ by less have found the same optimum."""
    return 0.01 + 1e-5 * task.size


def agreeing(task: Task, best: Run, runs: list[Run]) -> int:
    """How many of `runs` ended at the optimum of `best`."""
    return sum(abs(run.history[-1] - best.history[-1]) < margin_of(task) for run in runs)


def occupancy_of(task: Task, run: Run) -> Float[np.ndarray, " K"]:
    """The expected number of observed steps in each state.

    EM's own count includes the missing steps, so it serves only if they could hide no empty state.
    """
    if run.occupancy is not None:
        missing = run.occupancy.sum() - task.size
        if missing < 0.5 or run.occupancy.min() > missing + EMPTY:
            return run.occupancy

    def explained(data: Sequences) -> np.ndarray:
        marginals = run.model.infer(data, clamp=True)._mixture.marginals()
        return marginals[observed_rows(run.model, data)].sum(0, dtype=float)

    return task.summed(explained)
